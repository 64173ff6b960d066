"""Reads a record of a plain table: a dataset's, a trace's, or one with a request or a reply in it. Pure."""

import re
from typing import Any

from .. import chat
from ..entry import FileEntry, total
from ..values import (
    EMPTY,
    UNKNOWN,
    Json,
    RecordError,
    are_texts,
    first,
    folded,
    listed,
    plain,
    shown,
    strings_in,
    to_length,
    to_limit,
    to_name,
    to_pairs,
    to_runs,
    to_text,
    unpacked,
)
from . import apis, openai
from .api import ApiFormat
from .columns import NAMES, Keys, TableColumns, mapping_advice

DATASET, TRACE, REPLIES = "dataset", "trace", "replies"
LISTS_OF_PROMPTS = ("prompts", "input", "inputs", "text")  # a list under another name is a user's turns
REFERENCE_ANSWERS = ("answer", "answers", "solution", "summary", "highlights", "target", "targets")
KINDS_OF_REPLY = ("response", "message", "chat.completion", "text_completion")
_REQUEST = re.compile(r"""\s*\[?\s*\{\s*["'](role|from|messages|model|contents)["']\s*:""")


def read_record(record: Json, columns: TableColumns) -> FileEntry:
    entry, keys = FileEntry(TRACE, unused=columns.unused), folded(record)
    is_reply = not columns.is_mapped and _is_reply(keys)
    if is_reply:
        entry.format, entry.unused = REPLIES, ()
    else:
        _read_asked(entry, record, keys, columns)
    if is_reply or columns["usage"] or (entry.is_logged and "choices" in keys):
        apis.read_reply(entry, {key: keys[key] for key in keys if is_reply or key in apis.REPLY_KEYS})
    # A dataset's reference answer is no logged reply, so a limit comes before it.
    if (replies := columns["reply"]) and (entry.limit or first(record, *columns["max_tokens"])):
        replies = tuple(key for key in replies if plain(key) not in REFERENCE_ANSWERS)
    if (response := first(record, *columns["response"], *replies)) is not None:
        _read_answer(entry, response)
    if not (entry.messages or entry.text_error or entry.prompt_tokens > 0) and "prompt" in columns.errors:
        raise RecordError(columns.errors["prompt"])
    read_columns(entry, record, columns)
    if entry.format == TRACE and columns["response"] and not columns["prompt_tokens"]:
        entry.format = REPLIES
    return entry


def read_columns(entry: FileEntry, record: Json, columns: TableColumns) -> None:
    """Reads the columns that hold one value each. They come before what a request or a reply says."""
    entry.named_time_unit, entry.usual_time_unit = columns.named_time_unit, columns.usual_time_unit
    if (time := first(record, *columns["time"])) is not None:
        entry.time = f"{first(record, *columns['date'])} {time}" if columns["date"] else time
    if keys := columns["session"]:
        entry.session = to_name(first(record, *keys)) or entry.session
    if keys := columns["model"]:
        entry.model = to_name(first(record, *keys)) or entry.model
    entry.limit = entry.limit or to_limit(first(record, *columns["max_tokens"]))
    if columns.has_lengths:
        _read_lengths(entry, record, columns)


def _read_lengths(entry: FileEntry, record: Json, columns: TableColumns) -> None:
    prompt, output, cached, written, thought, whole = (
        _length(record, columns, f"{name}_tokens")
        for name in ("prompt", "output", "cached", "written", "reasoning", "total")
    )
    if columns.cache_is_apart:
        prompt = total(prompt, cached, written)
    if (
        prompt is not None
        and whole is not None
        and (output is None or whole == total(prompt, output, thought))
    ):
        output, thought = max(whole - prompt, 0), None
    entry.count(prompt, output, cached)
    if output == 0 and entry.output_tokens < 0 and not entry.reply:
        entry.output_tokens = 0
    if thought is not None and whole is None:
        entry.reasoning_tokens = thought
    if columns["blocks"]:
        entry.blocks = to_runs(record[columns["blocks"][0]])
    if columns["prefixes"]:
        entry.prefixes = to_pairs(record[columns["prefixes"][0]], -(1 << 32))
        entry.later_lengths = to_pairs(first(record, *columns["later"]), 0)


def _length(record: Json, columns: TableColumns, name: str) -> int | None:
    if not (keys := columns[name]):
        return None
    found = {to_length(record[key], name.removesuffix("_tokens")) for key in keys} - {UNKNOWN}
    if len(found) > 1:
        raise RecordError(f"{' and '.join(keys)} differ; {mapping_advice(name, keys)}")
    return found.pop() if found else None


def _is_reply(keys: Json) -> bool:
    """Says whether the record is an API's reply that stands alone."""
    if "messages" in keys or "input" in keys or "contents" in keys:
        return False
    if "prompt" in keys:  # a reply of the Responses API repeats its request's, which is a template or null
        return keys.get("object") == "response" and not (
            keys["prompt"] and type(unpacked(keys["prompt"])) is str
        )
    kind, is_counted = keys.get("object") or keys.get("type"), "usage" in keys or "usagemetadata" in keys
    return (is_counted and kind in KINDS_OF_REPLY) or "stopreason" in keys or "usagemetadata" in keys


def _read_answer(entry: FileEntry, value: Any) -> None:
    if not apis.read_reply(entry, value) and not entry.reply:
        text = next(strings_in(first(folded(value), "text", "content") or value), "")
        entry.reply = "" if apis.is_redacted(text) else text


def _read_asked(entry: FileEntry, record: Json, keys: Json, columns: TableColumns) -> None:
    """Reads the request or the prompt."""
    if wrapped := _wrapped(entry, record, columns):
        apis.read_request(entry, *wrapped)
    elif (
        not columns.is_mapped and (api := apis.api_of(keys)) and api not in (openai.CHAT, openai.COMPLETIONS)
    ):
        apis.read_request(entry, record, api, is_whole=False)
        entry.unused = tuple(key for key in entry.unused if plain(key) not in api.keys)
    elif columns.has_text:
        try:
            _read_dataset(entry, record, columns)
        except RecordError as error:
            entry.text_error = str(error)


def _wrapped(entry: FileEntry, record: Json, columns: TableColumns) -> tuple[Json, ApiFormat] | None:
    """Returns the request under a wrapper key, or in the place of the prompt, with its API."""
    if columns["messages"] and (value := first(record, *columns["messages"])) is not None:
        is_object = isinstance(value, dict) or (isinstance(value, str) and value.startswith("{"))
        return (unpacked(value), api) if is_object and (api := apis.api_of(folded(value))) else None
    for key in columns["request"]:
        value = unpacked(record[key])
        while isinstance(value, dict):
            if api := apis.api_of(keys := folded(value)):
                return value, api
            value = unpacked(first(keys, *NAMES["request"]))
        if not (columns.has_text or record[key] in EMPTY or apis.is_redacted(record[key])):
            advice = f"if it is text, {mapping_advice('prompt', [key])}"
            entry.text_error = f"{shown(record[key])} is no request of an API that servefit knows; {advice}"
    for key in columns["prompt"][:1]:  # a prompt may be JSON too, so it must be plainly a request
        keys = folded(value := unpacked(record[key]))
        is_plainly_one = value is record[key] or not keys.keys().isdisjoint(("messages", "contents", "model"))
        if keys and is_plainly_one and (api := apis.api_of(keys)):
            return value, api
    return None


def _read_dataset(entry: FileEntry, record: Json, columns: TableColumns) -> None:
    key = next((key for key in columns["messages"] + columns["prompt"] if record[key] not in EMPTY), "")
    value = _asked_in(record.get(key) if key else None, key in columns["messages"])
    if are_texts(value):
        value, rest = value[0], tuple(strings_in(value[1:]))
        entry.others, entry.later = (rest, ()) if plain(key) in LISTS_OF_PROMPTS else ((), rest)
    if isinstance(value, list):
        is_parts = all(isinstance(each, dict) and "type" in each and not chat.is_turn(each) for each in value)
        messages = apis.to_messages([{"role": "user", "content": value}] if is_parts else value)
        as_sent = columns.is_request or columns["usage"] or (messages and messages[-1]["role"] != "assistant")
        entry.is_logged = (
            bool(as_sent) and plain(key) not in NAMES["messages"][:2] and "role" in folded(value[0])
        )
    else:
        text = _with_passages(to_text(value), record, columns, key)
        if not text.strip() or plain(str(record.get("role"))) in apis.ANSWERERS:
            return
        messages = [*_history(record, columns), {"role": "user", "content": text}]
        is_log = columns["usage"] or columns["time"] or (columns["model"] and columns.is_request)
        entry.is_logged = bool(is_log) and not (entry.later or columns["system"] or columns["history"])
    if (
        messages
        and (system := first(record, *columns["system"]))
        and messages[0]["role"] not in chat.SYSTEM_ROLES
    ):
        messages[:0] = apis.to_messages([{"role": "system", "content": system}])
    _attach_images(entry, messages, record, columns)
    settings = {plain(key): record[key] for key in columns.settings}
    for group in columns["groups"]:
        settings = folded(record[group]) | settings
    entry.format = (
        DATASET
        if not entry.is_logged
        else (openai.CHAT if isinstance(value, list) else openai.COMPLETIONS).name
    )
    entry.messages, entry.fields = messages, openai.settings_in(settings)
    entry.limit = to_limit(first(settings, *openai.LIMITS))


def _asked_in(value: Any, is_conversation: bool) -> Any:
    """Returns a text, or a list of texts, turns or parts. JSON stays text unless it is a conversation."""
    if not isinstance(value, str):
        return value
    parsed = unpacked(value)
    if isinstance(parsed, list) and (is_conversation or any(map(chat.is_turn, parsed[:1]))):
        return parsed or None
    if parsed is value and (_REQUEST.match(value) or (is_conversation and value[:2] in ("[{", '["'))):
        raise RecordError(
            f"the conversation {shown(value)} is not JSON; save the file as JSON Lines or Parquet"
        )
    return [parsed] if chat.is_turn(parsed) and "content" in parsed else value


def _with_passages(question: str, record: Json, columns: TableColumns, own_key: str) -> str:
    def texts(keys: Keys) -> list[str]:
        return ["\n".join(strings_in(record[key])) for key in keys if key != own_key]

    if not (columns["before"] or columns["after"]):
        return question
    # A column may repeat what the prompt already holds, as Alpaca's `text` repeats the whole record.
    is_repeated = "instruction" in record and question.strip() in str(record.get("text"))
    before = texts(tuple(key for key in columns["before"] if not (key == "text" and is_repeated)))
    before = [text for text in before if text and (len(text) < 40 or text not in question)]
    is_answered = any("message" in folded(each) for each in listed(record.get("choices"))[:1])
    return "\n\n".join(filter(None, [*before, question, *([] if is_answered else texts(columns["after"]))]))


def _history(record: Json, columns: TableColumns) -> list[Json]:
    """Returns the earlier messages, which may be pairs of a question and its answer."""
    earlier, messages = unpacked(first(record, *columns["history"])), []
    for each in earlier if isinstance(earlier, list) else ():
        if chat.is_turn(each):
            messages += apis.to_messages([each])
        else:
            pair = zip(("user", "assistant"), strings_in(each), strict=False)
            messages += [{"role": role, "content": text} for role, text in pair]
    return messages


def _attach_images(entry: FileEntry, messages: list[Json], record: Json, columns: TableColumns) -> None:
    given = first(record, *columns["images"])
    question = next((message for message in messages if message["role"] == "user"), None) if given else None
    if not question:
        return
    images = [chat.image_part(each) for each in (given if isinstance(given, list) else [given])]
    if not all(images):
        entry.unused += columns["images"]
        return
    content = question.get("content") or ""
    parts = [chat.text_part(content)] if isinstance(content, str) else content
    question["content"] = [part for part in parts if part["type"] != "image"] + images  # a placeholder
