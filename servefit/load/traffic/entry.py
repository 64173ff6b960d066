"""Finds the request in one record of a prompt file: a log's, a dataset's or a trace's. Pure."""

import contextlib
import json
from typing import Any, NamedTuple

from . import chat
from .chat import Json
from .columns import NUMBERS, SET_BY_THE_TEST, SETTING_NAMES, Keys, Layout, layout_of, no_prompt
from .values import (
    Clock,
    Fault,
    plain,
    sendable,
    shown,
    strings_in,
    to_length,
    to_number,
    to_runs,
    to_text,
    traced_output,
    unpacked,
)

EMPTY: tuple[Any, ...] = (None, "", [])
TEXTS = ("user", "stop", "suffix", "cache_salt", "prompt_cache_key", "safety_identifier")  # even if digits
LISTS_OF_PROMPTS = ("prompts", "input", "inputs", "text")  # a list under another name is a user's turns
LISTS_OF_RECORDS = ("data", "rows", "records", "requests", "examples", "train")


class Entry(NamedTuple):
    prompt: str = ""  # empty where `messages` or `tokens` stand for it
    reply: str = ""  # its length is the output length, unless that is given
    output_tokens: int = 0
    tokens: int = 0  # of a trace's prompt
    blocks: list[int] | None = None  # as in Row
    at: float = 0
    messages: list[Json] | None = None
    fields: Json | None = None
    later: tuple[str, ...] = ()  # the user's next turns, to which the file has no answers
    is_logged: bool = False  # it was sent like this once, so it is never reshaped

    @property
    def is_empty(self) -> bool:
        return not (self.tokens or self.messages or self.prompt.strip())


class Reader:
    """Reads the records of one file. With a clock, it reads their times too."""

    def __init__(self, column: str | None = None, clock: Clock | None = None) -> None:
        self._column, self.clock = column, clock
        self.unused: dict[str, None] = {}  # the columns that went into no request

    def entries(self, record: Any) -> list[Entry]:
        if type(record) is dict:
            return self._of_object(record, self._column, None)
        if (
            isinstance(record, list)
            and record
            and isinstance(record[0], dict)
            and not chat.is_turn(record[0])
        ):
            return [entry for each in record for entry in self.entries(each)]
        return self._of_object({"turns" if isinstance(record, list) else "prompt": record}, None, None)

    def _of_object(self, record: Json, column: str | None, outer: Entry | None) -> list[Entry]:
        """`outer` holds what a log says of the request that `record` is the body of."""
        layout = layout_of(tuple(record), column)
        if layout.has_only_lengths and not outer:
            return [_traced(record, layout, self._time(record, layout))]
        if body := _body_in(record, layout):
            return self._of_object(body, None, self._envelope(record, layout, outer))
        for key in layout.groups:
            if isinstance(group := unpacked(record[key]), dict):
                record = group | record
                layout = layout_of(tuple(record), column)
        if not (layout.has_text or layout.input_lengths):
            lists = [record[key] for key in LISTS_OF_RECORDS if isinstance(record.get(key), list)]
            if not lists or not all(isinstance(each, dict) for each in lists[0]):
                raise Fault(no_prompt(column, record))
            return [entry for each in lists[0] for entry in self.entries(each)]
        if layout.unused and layout.has_text and not outer:
            self._note_unused(layout.unused)
        at = outer.at if outer else self._time(record, layout)
        if layout.input_lengths and not (layout.has_text and _has_text(record, layout)):
            return [_traced(record, layout, at)]
        entries = self._asked(record, layout, outer is not None)
        fields = _fields(record, layout, outer is not None)
        reply, measured = _answer(record, layout)
        limit = _limit(record, layout)
        outer = outer or Entry()
        return [
            entry._replace(
                reply=entry.reply or reply or outer.reply,
                output_tokens=(entry.is_logged and limit) or measured or limit or outer.output_tokens,
                at=at,
                fields=fields,
            )
            for entry in entries
        ]

    def _envelope(self, record: Json, layout: Layout, outer: Entry | None) -> Entry:
        reply, measured = _answer(record, layout)
        return outer or Entry(reply=reply, output_tokens=measured, at=self._time(record, layout))

    def _time(self, record: Json, layout: Layout) -> float:
        if not self.clock:
            return 0
        return self.clock.seconds(
            _first(record, layout.times), layout.named_time_unit, layout.usual_time_unit
        )

    def _note_unused(self, keys: Keys) -> None:
        if len(self.unused) < 100:
            self.unused.update(dict.fromkeys(keys))

    def _asked(self, record: Json, layout: Layout, is_body: bool) -> list[Entry]:
        key = _prompt_key(record, layout)
        value = _turns_in(record[key]) if key in layout.conversations else record.get(key) if key else None
        later: tuple[str, ...] = ()
        if isinstance(value, list) and value and all(isinstance(each, str) for each in value):
            if is_body or plain(key) in LISTS_OF_PROMPTS:
                return [Entry(to_text(each), is_logged=is_body) for each in value]
            value, later = value[0], tuple(strings_in(value[1:]))
        is_logged = is_body
        if isinstance(value, list) and all(isinstance(each, dict) and "type" in each for each in value):
            value = value if any(map(chat.is_turn, value)) else [{"role": "user", "content": value}]
        if isinstance(value, list):
            messages = list(map(chat.to_message, value))
            as_sent = layout.is_request or messages[-1]["role"] != "assistant"
            is_logged = is_body or (as_sent and plain(key) == "messages" and "role" in value[0])
        else:
            text = _with_passages(to_text(value), record, layout, key)
            if not text.strip() or plain(str(record.get("role"))) in chat.ANSWERERS:
                return [Entry()]
            messages = [*_history(record, layout), {"role": "user", "content": text}]
        system = _first(record, layout.system) or (is_body and record.get("instructions"))
        if system and messages[0]["role"] not in chat.SYSTEM_ROLES:
            messages.insert(0, chat.to_message({"role": "system", "content": system}))
        self._attach_images(messages, record, layout)
        return [_of_messages(messages, is_logged)._replace(later=later)]

    def _attach_images(self, messages: list[Json], record: Json, layout: Layout) -> None:
        given = _first(record, layout.images)
        question = next((message for message in messages if message["role"] == "user"), None)
        if not (given and question):
            return None
        images = [chat.image_part(each) for each in (given if isinstance(given, list) else [given])]
        if not all(images):
            return self._note_unused(layout.images)
        content = question.get("content") or ""
        parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
        question["content"] = [part for part in parts if part["type"] != "image"] + images  # a placeholder
        return None


def _first(record: Json, keys: Keys) -> Any:
    for key in keys:
        if (value := record[key]) or value not in EMPTY:
            return value
    return None


def _has_text(record: Json, layout: Layout) -> bool:
    return _first(record, layout.conversations + layout.prompts + layout.before) is not None


def _body_in(record: Json, layout: Layout) -> Json | None:
    """The request that a log's record wraps. A prompt may be JSON too, so beside one it must be plainly that."""
    for key in layout.requests:
        if isinstance(body := unpacked(record[key]), dict):
            inner = layout_of(tuple(body), None)
            is_plainly_one = inner.conversations or (inner.has_text and inner.limits)
            if is_plainly_one and not _first(record, layout.conversations):
                return body
            is_alone = not _has_text(record, layout) or (layout.prompts == (key,) and body is record[key])
            if is_alone and (inner.has_text or inner.input_lengths or inner.requests):
                return body
    return None


def _prompt_key(record: Json, layout: Layout) -> str:
    given = [key for key in layout.conversations + layout.prompts if record[key] not in EMPTY]
    return min(given, key=lambda key: isinstance(record[key], dict), default="")


def _turns_in(value: Any) -> Any:
    value = unpacked(value)
    if isinstance(value, str) and value.lstrip().startswith(("[{", "['", '["')):
        raise Fault(f"the conversation {shown(value)} is not JSON; save the file as JSON Lines or Parquet")
    return value or None


def _with_passages(question: str, record: Json, layout: Layout, own_key: str) -> str:
    def texts(keys: Keys) -> list[str]:
        return ["\n".join(strings_in(record[key])) for key in keys if key != own_key]

    # A column may repeat what the prompt already holds, as Alpaca's `text` repeats the whole record.
    repeats_record = "instruction" in record and question.strip() in str(record.get("text"))
    before = texts(tuple(key for key in layout.before if not (key == "text" and repeats_record)))
    before = [text for text in before if text and (len(text) < 40 or text not in question)]
    return "\n\n".join(filter(None, [*before, question, *texts(layout.after)]))


def _history(record: Json, layout: Layout) -> list[Json]:
    """Earlier messages, or pairs of a question and its answer."""
    earlier, messages = unpacked(_first(record, layout.history)), []
    for each in earlier if isinstance(earlier, list) else ():
        if chat.is_turn(each):
            messages.append(chat.to_message(each))
        else:
            pair = zip(("user", "assistant"), strings_in(each), strict=False)
            messages += [{"role": role, "content": text} for role, text in pair]
    return messages


def _of_messages(messages: list[Json], is_logged: bool) -> Entry:
    reply = ""
    if not is_logged:
        messages = [{key: each[key] for key in chat.MESSAGE_KEYS if key in each} for each in messages]
        while messages and messages[-1]["role"] == "assistant":
            answer = messages.pop()
            reply = " ".join(strings_in([chat.text_of(answer), answer.get("tool_calls")]))
        if all(message["role"] != "user" for message in messages):
            return Entry()
    only = messages[0]
    is_one_text = len(messages) == 1 and only["role"] == "user" and only.keys() <= {"role", "content"}
    if (
        is_one_text
        and not chat.media_in(messages)
        and (not is_logged or isinstance(only.get("content"), str))
    ):
        return Entry(to_text(chat.text_of(only)), reply, is_logged=is_logged)
    return Entry(reply=reply, messages=sendable(messages), is_logged=is_logged)


def _fields(record: Json, layout: Layout, is_body: bool) -> Json | None:
    """All the other keys of a request's body, but only the known settings of any other record."""
    if is_body:
        taken = {
            _prompt_key(record, layout),
            *layout.system,
            *layout.limits,
            *SET_BY_THE_TEST,
            "instructions",
        }
        given = {key: value for key, value in record.items() if key not in taken}
    else:
        given = {SETTING_NAMES[plain(key)]: record[key] for key in layout.settings}
    fields = {key: _setting(key, value) for key, value in given.items() if value not in EMPTY}
    if isinstance(fields.get("extra_body"), dict):  # as OpenAI's client merges it
        fields |= fields.pop("extra_body")
    return sendable({key: value for key, value in fields.items() if value not in EMPTY}) or None


def _setting(name: str, value: Any) -> Any:
    if name == "tools":
        return chat.to_tools(value)
    if name in NUMBERS and type(value) is not int:
        return to_number(value, name)
    if isinstance(value, str) and name in SETTING_NAMES.values() and name not in TEXTS:
        with contextlib.suppress(ValueError):  # a table's cells are all text
            return json.loads(value.lower() if value.isalpha() else value)
    return unpacked(value) if name == "stop" else value


def _limit(record: Json, layout: Layout) -> int:
    limit = _first(record, layout.limits)
    return 0 if limit == -1 else to_length(limit, "output")  # llama.cpp takes -1 for no limit


def _answer(record: Json, layout: Layout) -> tuple[str, int]:
    """The reply that the record holds, and its tokens if they are given."""
    reply, usage = _first(record, layout.replies), record.get("usage")
    if isinstance(response := unpacked(reply), dict):
        response = response["body"] if isinstance(response.get("body"), dict) else response
        if "choices" in response or "usage" in response:
            reply, usage = response.get("choices"), response.get("usage") or usage
    if isinstance(reply, list) and reply and isinstance(reply[0], dict):
        message = reply[0].get("message") or reply[0]
        reply = (message.get("content") or message.get("text")) if isinstance(message, dict) else message
    tokens = to_length(_first(record, layout.output_lengths), "output", 1 - bool(layout.conversations))
    if not tokens and isinstance(usage, dict):
        tokens = to_length(usage.get("completion_tokens") or usage.get("output_tokens"), "output", 0)
    return next(strings_in(reply), ""), tokens


def _traced(record: Json, layout: Layout, at: float) -> Entry:
    tokens = to_length(_first(record, layout.input_lengths), "prompt", 0)
    output = traced_output(_first(record, layout.output_lengths or layout.limits))
    blocks = to_runs(record[layout.blocks[0]]) if layout.blocks else None
    return Entry(output_tokens=output, tokens=tokens, blocks=blocks, at=at)
