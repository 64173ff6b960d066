"""The table of APIs, and the reading of any one's request, reply or messages into chat's form. Pure."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from .. import chat
from ..entry import FAILED, FileEntry
from ..values import (
    EMPTY,
    Json,
    RecordError,
    first,
    folded,
    is_broken_json,
    listed,
    names,
    plain,
    shown,
    strings_in,
    to_limit,
    to_name,
    unpacked,
    whole_object,
)
from . import anthropic, bedrock, gemini, openai
from .api import ApiFormat, PartReader

# The first that recognises an object reads it, so the one with the fewest marks of its own comes last.
APIS = (
    gemini.GENERATE_CONTENT,
    bedrock.CONVERSE,
    openai.RESPONSES,
    anthropic.MESSAGES,
    openai.CHAT,
    openai.COMPLETIONS,
)
USAGES = (openai.CHAT, *APIS)  # a gateway may add Anthropic's counts to OpenAI's

# OpenTelemetry's parts, by its schema of gen_ai.input.messages.
_OTEL_PARTS: dict[str, PartReader] = {
    "toolcall": lambda part: chat.tool_call(part.get("id"), part.get("name"), part.get("arguments")),
    "toolcallresponse": lambda part: chat.tool_result(
        part.get("id"), chat.as_text(first(part, "response", "result") or "")
    ),
    "blob": lambda part: chat.media_part(part.get("mimetype") or part.get("modality"), part.get("content")),
    "uri": lambda part: chat.media_part(part.get("mimetype") or part.get("modality"), url=part.get("uri")),
}
PARTS = {kind: read for api in APIS for kind, read in api.parts.items()} | _OTEL_PARTS
AS_THEY_ARE = ("input_audio", "audio_url", "video_url", "file", "image_embeds")  # chat's own other parts
CHAT_ROLES = ("user", "assistant", "tool", "function", *chat.SYSTEM_ROLES)
ANSWERERS = names("gpt assistant chatgpt bing bard model bot ai function_call")
SET_BY_THE_TEST = names("model stream stream_options")
REPLY_KEYS = frozenset(names("choices usage usageMetadata candidates"))
REDACTED = re.compile(
    r"\W*(redacted.{0,24}|redacted by litellm.*|default-message-value|\w* ?(masked|omitted|redacted)|null|n/a|"
    r"(sha\d*:|md5:)?[0-9a-f]{32,64})\W*"
    r"|[<\[*]+(hidden|removed|filtered|scrubbed|truncated).{0,40}|\*{3,}|\{\}|\[\]",
    re.IGNORECASE,
)
_REPLY = re.compile(
    r"""\s*\[?\{\s*["'](id\W+(chatcmpl|cmpl|msg|resp)|object\W+(chat|response|text_c)|type\W+message|"""
    r"output\W+message|choices|candidates|sdk_http_response|ResponseMetadata)"
)


def is_redacted(text: Any) -> bool:
    return type(text) is str and len(text) < 80 and REDACTED.fullmatch(text.strip()) is not None


def api_of(body: Json) -> ApiFormat | None:
    for api in APIS:
        if api.is_request(body):
            return api
    return None


def read_request(entry: FileEntry, given: Json, api: ApiFormat, *, is_whole: bool = True) -> None:
    """Reads a request into the entry. `is_whole` says that it does not stand among a log's other keys."""
    body = folded(given)
    entry.format, entry.is_logged = api.name, True
    entry.model = entry.model or to_name(first(body, "model", "modelid"))
    try:
        request = api.read_request(body)
        entry.limit, entry.fields, entry.others = to_limit(request.limit), request.fields, request.others
        entry.session = entry.session or to_name(request.session)
        entry.messages = to_messages(request.turns)
    except RecordError as error:
        entry.text_error = str(error)
        return
    if request.missing_text:
        entry.text_error = f"it lacks {request.missing_text}"
    if is_whole and (others := _other_keys(tuple(given), api.keys)):
        if api in (openai.CHAT, openai.COMPLETIONS):  # the server may know what OpenAI does not
            entry.fields |= {key: given[key] for key in others if given[key] not in EMPTY}
        else:
            entry.unused += others


@lru_cache(maxsize=256)
def _other_keys(given: tuple[str, ...], known: frozenset[str]) -> tuple[str, ...]:
    return tuple(key for key in given if plain(key) not in known and plain(key) not in SET_BY_THE_TEST)


def read_reply(entry: FileEntry, value: Any) -> bool:
    """Reads a reply, or the chunks of a streamed one, into the entry. Returns whether it was any API's."""
    counts = value.get("usage") if type(value) is dict else None
    if type(counts) is dict and entry.model and read_usage(entry, folded(counts)) and entry.output_tokens > 0:
        entry.time = entry.time or first(value, "created", "created_at")  # the usual case, which must be fast
        return True
    if type(value) is str and value.startswith(("data:", "event:")):
        value = [line[5:] for line in value.splitlines() if line.startswith("data:")]
    elif type(value) is str and entry.output_tokens < 0 and _REPLY.match(value) and unpacked(value) is value:
        raise RecordError(f"the reply {shown(value)} is not whole JSON; map a column to output_tokens")
    chunks = [inner for chunk in listed(value) if (inner := _unwrapped(folded(chunk)))]
    usage: Json = {}
    for chunk in chunks:
        counts = whole_object(first(chunk, "usage", "usagemetadata"), "usage")
        usage |= {key: count for key, count in counts.items() if count is not None}
    is_counted = read_usage(entry, usage)
    if len(chunks) == 1 and chunks[0].get("error") and not is_counted:
        entry.left_out = FAILED
        return True
    for chunk in chunks[:1]:
        entry.model = entry.model or to_name(first(chunk, "model", "modelversion"))
        entry.time = entry.time or first(chunk, "created", "createdat", "createtime")
        entry.session = entry.session or to_name(folded(chunk.get("conversation")).get("id"))
    if entry.output_tokens > 0:
        return is_counted or any(not REPLY_KEYS.isdisjoint(chunk) for chunk in chunks)
    turns = [turn for chunk in chunks for api in APIS[:-1] for turn in api.turns_of_reply(chunk)]
    entry.reply = "".join(map(reply_text, turns))
    return is_counted or bool(turns)


def _unwrapped(reply: Json) -> Json:
    """Batch results and stream events hold the reply under one of these keys."""
    while REPLY_KEYS.isdisjoint(reply) and "role" not in reply:
        if not (inner := folded(first(reply, "body", "message", "response", "metadata"))):
            break
        reply = inner
    return reply


def read_usage(entry: FileEntry, usage: Json) -> bool:
    """Reads an API's token counts, given with plain keys. Returns whether they were any API's."""
    api = next((api for api in USAGES if api.is_usage(usage)), None) if usage else None
    if api:
        api.read_usage(entry, usage)
    return api is not None


def reply_text(turn: Any) -> str:
    try:
        text = " ".join(map(chat.written_by, to_messages([turn])))
    except RecordError:
        return ""
    return "" if is_redacted(text) else text


def to_messages(turns: list[Any]) -> list[Json]:
    """Returns turns of any API or dataset as chat messages. One in chat's own form stays as it is."""
    messages: list[Json] = []
    for turn in turns:
        if type(turn) is dict and turn.get("role") in CHAT_ROLES:  # the usual cases, which must be fast
            content = turn.get("content")
            if type(content) is str and (len(turn) == 2 or _is_chats_own(turn)):
                messages.append(turn)
                continue
            part = content[0] if len(turn) == 2 and type(content) is list and len(content) == 1 else None
            if type(part) is dict and type(text := part.get("text")) is str:
                messages.append({"role": turn["role"], "content": text})
                continue
        for message in _converted(turn):
            last = messages[-1] if messages else {}
            if last.get("role") == "assistant" and "tool_calls" in message and not message.get("content"):
                messages[-1] = last | {
                    "tool_calls": [*listed(last.get("tool_calls")), *message["tool_calls"]]
                }
            else:
                messages.append(message)
    return messages


def _is_chats_own(turn: Json) -> bool:
    calls = listed(turn.get("tool_calls"))
    return (
        "type" not in turn and "additional_kwargs" not in turn and all(_call(each) is each for each in calls)
    )


def _call(call: Any) -> Any:
    """LangChain writes a call with no `function` around it."""
    keys = folded(call)
    return chat.tool_call(keys.get("id"), keys.get("name"), keys["args"]) if "args" in keys else call


def _converted(turn: Any) -> Iterator[Json]:
    keys = folded(turn)
    if not (speaker := plain(str(keys.get("from") or keys.get("role") or ""))):
        raise RecordError("each turn needs `from` and `value`, or `role` and `content`")
    role = speaker if speaker in CHAT_ROLES else "assistant" if speaker in ANSWERERS else "user"
    message = {"role": role} | {
        key: keys[plain(key)] for key in (*chat.MESSAGE_KEYS[2:], "reasoning_content") if keys.get(plain(key))
    }
    content = first(keys, "content", "parts", "value", "text")
    calls = list(map(_call, listed(message.pop("tool_calls", None))))
    if isinstance(content, dict) and "parts" in keys:
        content = [content]
    if not isinstance(content, list):
        if not isinstance(content, str | None):
            raise RecordError(f"a message must be text or a list of parts, not {shown(content)}")
        yield (
            message
            | {"content": content if calls else content or ""}
            | ({"tool_calls": calls} if calls else {})
        )
    else:
        yield from _in_parts(message, content, calls)


def _in_parts(message: Json, content: list[Any], calls: list[Any]) -> Iterator[Json]:
    role = message["role"]
    shown_parts: list[Json] = []
    are_listed, is_result = bool(calls), role == "tool" and "tool_call_id" not in message
    for part in filter(None, map(_part, content)):
        if part.get("role") == "tool":
            is_result = True
            yield _tool_message(part, shown_parts)
        elif part["type"] != "function":
            shown_parts.append(part)
        elif not are_listed:  # LangChain has Anthropic's calls in both places
            calls.append(part)
    if calls:
        yield message | {"content": _joined(shown_parts) or None, "tool_calls": calls}
    elif shown_parts:
        yield message | {"role": "user" if is_result else role, "content": _joined(shown_parts)}


def _tool_message(result: Json, media: list[Json]) -> Json:
    """A tool's message holds only text, so its images are added to `media`, which follow it."""
    content = result["content"]
    parts = list(filter(None, map(_part, content))) if isinstance(content, list) else []
    media += [part for part in parts if part.get("type") == "image_url"]
    texts = [part["text"] for part in parts if part.get("type") == "text"]
    return result | {"content": "\n".join(texts) if parts else chat.as_text(content or "")}


def _joined(parts: list[Json]) -> str | list[Json]:
    media = [part for part in parts if part["type"] != "text"]
    if any(map(chat.is_placeholder, strings_in(media))):
        raise RecordError("the log left out the bytes of an image or another file")
    return parts if media else "\n".join(part["text"] for part in parts)


def _part(part: Any) -> Json | None:
    if isinstance(part, str):
        return chat.text_part(part)
    keys = folded(part)
    if kind := keys.get("type"):
        if read := PARTS.get(plain(str(kind))):
            return read(keys)
        if kind in AS_THEY_ARE and kind in part:
            return dict(part)
    elif keys.get("text") is not None:
        return None if keys.get("thought") else chat.text_part(keys["text"])
    elif "json" in keys:
        return chat.text_part(chat.as_text(keys["json"]))
    else:
        for key, value in keys.items():
            if value is not None and (read := PARTS.get(f".{key}")):
                return read(folded(value))
        if keys.get("thoughtsignature"):
            return None
    raise RecordError(f"a chat request cannot carry the part {shown(kind or part)}")


def read_input(entry: FileEntry, value: Any) -> None:
    """Reads what a log recorded of a request: its whole body, its messages, or one text."""
    value = unpacked(value)
    if isinstance(value, dict) and not chat.is_turn(value):
        if api := api_of(folded(value)):
            read_request(entry, value, api, is_whole=False)
        elif value:
            entry.text_error = f"the input {shown(value)} is no request of an API that servefit knows"
    elif is_broken_json(value):
        entry.text_error = f"the request {shown(value)} is not whole JSON"
    elif value not in EMPTY:
        turns = listed(value)
        is_text = not any(map(chat.is_turn, turns[:2]))
        body = {"messages": [{"role": "user", "content": value}]} if is_text else {"input": turns}
        read_request(entry, body, openai.CHAT if is_text else openai.RESPONSES)


def read_output(entry: FileEntry, value: Any) -> None:
    """Reads what a log recorded of a reply: its whole body, its message, or its text."""
    if not read_reply(entry, value) and type(value) is str and not is_redacted(value):
        entry.reply = value
