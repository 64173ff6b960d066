"""The table of logs that wrap requests, and a reader for each, written from its owner's schema. Pure."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from .. import chat
from ..entry import FAILED, NO_MODEL_CALL, FileEntry, total
from ..values import (
    Json,
    RecordError,
    first,
    folded,
    listed,
    names,
    plain,
    to_limit,
    to_name,
    unpacked,
    whole_object,
)
from . import apis, openai


class LogFormat(NamedTuple):
    name: str
    is_record: Callable[[frozenset[str]], bool]  # by its plain keys
    read: Callable[[FileEntry, Json], None]  # gets the record with plain keys


def _add_settings(entry: FileEntry, settings: Json) -> None:
    """Takes the settings that a log keeps apart from the messages."""
    entry.limit = entry.limit or to_limit(first(settings, *openai.LIMITS) or None)
    try:
        entry.fields = openai.settings_in(settings) | (entry.fields or {})
    except RecordError as error:
        entry.text_error = str(error)


def _batch(entry: FileEntry, record: Json) -> None:
    """OpenAI's, Anthropic's and Bedrock's files of requests, and of their results."""
    entry.embeds = "embeddings" in str(record.get("url"))
    body = unpacked(first(record, "body", "params", "modelinput"))
    if isinstance(body, dict) and (api := apis.api_of(folded(body))):
        apis.read_request(entry, body, api)
    else:
        apis.read_input(entry, body)
    result = first(record, "response", "result", "modeloutput")
    apis.read_reply(entry, result)
    if record.get("error") or folded(result).get("type") in ("errored", "canceled", "expired"):
        entry.left_out = FAILED


# LiteLLM's call types, which it also gives its spans, and OpenTelemetry's operations.
MODEL_CALLS = re.compile(
    "(?!a?(get|delete|cancel|list)).*(chat|completion|responses|messages|generatecontent|embedding|passthrough)|$"
)


def _litellm(entry: FileEntry, record: Json) -> None:
    """https://docs.litellm.ai/docs/proxy/logging_spec, and the table LiteLLM_SpendLogs."""
    call, metadata = plain(str(record.get("calltype") or "")), folded(record.get("metadata"))
    entry.time, entry.embeds = record.get("starttime"), "embedding" in call
    entry.model = to_name(first(record, "modelgroup", "model"))
    entry.session = to_name(record.get("sessionid") or metadata.get("sessionid"))
    request = folded(record.get("proxyserverrequest"))
    request = folded(request.get("body")) or request
    apis.read_input(entry, request if apis.api_of(request) else record.get("messages"))
    _add_settings(entry, folded(record.get("modelparameters")))
    texts = map(chat.written_by, entry.messages or ())
    if any("litellm_truncated" in text or "truncated by litellm" in text for text in texts):
        entry.text_error = "LiteLLM shortened its text"
    entry.count(record.get("prompttokens"), record.get("completiontokens"))
    apis.read_output(entry, record.get("response"))
    for key in ("additionalusagevalues", "usageobject"):
        openai.CHAT.read_usage(entry, folded(metadata.get(key)))
    if not MODEL_CALLS.match(call):
        entry.left_out = NO_MODEL_CALL
    elif "failure" in (str(record.get("status")).lower(), metadata.get("status")):
        entry.left_out = FAILED
    elif str(record.get("cachehit")).lower() == "true":
        entry.left_out = "that LiteLLM answered from its own cache"


def _langfuse(entry: FileEntry, record: Json) -> None:
    """https://langfuse.com/docs/api-and-data-platform/features/blob-storage-export-fields, and its API."""
    kind = plain(str(record.get("type") or "generation"))
    if kind not in ("generation", "embedding"):
        entry.left_out = NO_MODEL_CALL
        return
    entry.time, entry.embeds = record.get("starttime"), kind == "embedding"
    entry.model = to_name(first(record, "providedmodelname", "model"))
    entry.session = to_name(record.get("sessionid"))
    given, tools = unpacked(record.get("input")), []
    if isinstance(given, list):  # its LangChain handler adds each tool's definition as a turn
        tools = [turn["content"] for turn in given if _is_tool_definition(turn)]
        given = [turn for turn in given if not _is_tool_definition(turn)]
    apis.read_input(entry, given)
    _add_settings(entry, {"tools": tools} | folded(record.get("modelparameters")))
    entry.count(first(record, "inputusage", "prompttokens"), first(record, "outputusage", "completiontokens"))
    usage = whole_object(record.get("usagedetails"), "usage") or whole_object(record.get("usage"), "usage")
    if "input" in usage or "output" in usage:
        _langfuse_usage(entry, usage)
    else:
        apis.read_usage(entry, usage)
    if entry.output_tokens <= 0:
        apis.read_output(entry, record.get("output"))
    if str(record.get("level")).upper() == "ERROR" and entry.prompt_tokens <= 0:
        entry.left_out = FAILED


def _is_tool_definition(turn: Any) -> bool:
    is_tools = type(turn) is dict and turn.get("role") == "tool" and "tool_call_id" not in turn
    return is_tools and type(turn.get("content")) is dict


def _langfuse_usage(entry: FileEntry, usage: Json) -> None:
    """Each token should be under one key, but clients repeat some of the input's, so the total comes first."""

    def counts(pattern: str) -> list[int]:
        own = (
            key for key in usage if re.search(pattern, key) and not re.search("cost|priority|details", key)
        )
        return [count for key in own if (count := total(usage[key])) is not None]

    prompt, output, whole = (total(usage.get(key)) for key in ("input", "output", "total"))
    cached, plain_sum = max(counts("cached|cacheread"), default=None), total(prompt, output) or 0
    if whole != plain_sum or (cached or 0) > (prompt or 0):
        output, prompt = total(*counts("output|reasoning|thought")), total(*counts("input|cache"))
        if prompt and (whole or 0) > plain_sum:
            prompt = min(prompt, max((whole or 0) - (output or 0), cached or 0, 1))
    entry.count(prompt, output, cached)


_INDEXED = re.compile(
    r"genai(prompt|completion)(\d+)(role|content|toolcallid|toolcalls(\d+)(id|name|arguments))"
)


def _opentelemetry(entry: FileEntry, span: Json) -> None:
    """https://opentelemetry.io/docs/specs/semconv/gen-ai/gen-ai-spans/."""
    found = _attributes(span)
    operation = plain(str(first(found, "genaioperationname", "llmrequesttype") or ""))
    entry.time = first(span, "starttimeunixnano", "starttime", "timestamp", "time")
    entry.embeds = "embedding" in operation
    entry.model = to_name(first(found, "genairequestmodel", "genairesponsemodel"))
    entry.session = to_name(first(found, "genaiconversationid", "sessionid"))
    indexed = _indexed_turns(found)
    turns = unpacked(first(found, "genaiinputmessages", "genaiprompt")) or indexed["prompt"]
    if isinstance(turns, list) and (system := found.get("genaisysteminstructions")) and turns:
        turns = [{"role": "system", "content": listed(system)}, *turns]
    apis.read_input(entry, turns)
    settings = {
        key.removeprefix("genairequest"): found[key] for key in found if key.startswith("genairequest")
    }
    others = {"stop": settings.get("stopsequences"), "n": settings.get("choicecount")}
    _add_settings(entry, settings | others | {"tools": found.get("genaitooldefinitions")})
    entry.count(
        first(found, "genaiusageinputtokens", "genaiusageprompttokens"),
        first(found, "genaiusageoutputtokens", "genaiusagecompletiontokens"),
        first(found, "genaiusagecachereadinputtokens", "genaiusagecachedtokens"),
    )
    if entry.output_tokens <= 0:
        answers = listed(found.get("genaioutputmessages")) or indexed["completion"]
        entry.reply = "".join(map(apis.reply_text, answers[:1]))
    if not MODEL_CALLS.match(operation) or not any(key.startswith("genai") for key in found):
        entry.left_out = NO_MODEL_CALL  # an agent's span repeats the tokens of the calls within it
    elif entry.prompt_tokens <= 0 and (found.get("errortype") or _has_failed(span)):
        entry.left_out = FAILED


def _has_failed(span: Json) -> bool:
    code = first(folded(span.get("status")) | span, "code", "statuscode", "status")
    return str(code).upper() in ("2", "ERROR", "STATUS_CODE_ERROR")


def _attributes(span: Json) -> Json:
    """Returns them from an object, from OTLP's list of typed values, or from columns of their own."""
    given = unpacked(first(span, "attributes", "spanattributes", "tags"))
    if isinstance(given, list):
        given = _typed({"kvlistvalue": {"values": given}})
    return {key.removeprefix("attributes"): value for key, value in span.items()} | whole_object(
        given, "attributes"
    )


def _typed(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    kind, inner = next(iter(folded(value).items()), ("", None))
    if kind not in ("arrayvalue", "kvlistvalue"):
        return inner
    items = listed(folded(inner).get("values"))
    if kind == "arrayvalue":
        return list(map(_typed, items))
    return {str(pair.get("key")): _typed(pair.get("value")) for pair in map(folded, items)}


def _indexed_turns(found: Json) -> dict[str, list[Json]]:
    """Returns the turns of the older convention, which has attributes such as gen_ai.prompt.0.content."""
    turns: defaultdict[tuple[str, int], Json] = defaultdict(lambda: {"role": "user"})
    calls: defaultdict[tuple[str, int, int], Json] = defaultdict(dict)
    for match in filter(None, map(_INDEXED.fullmatch, found)):
        turn = turns[match[1], int(match[2])]
        if match[4]:
            calls[match[1], int(match[2]), int(match[4])][match[5]] = found[match[0]]
        else:
            turn[match[3]] = found[match[0]]
    for (side, number, _), call in sorted(calls.items()):
        made = chat.tool_call(call.get("id"), call.get("name"), call.get("arguments"))
        turns[side, number].setdefault("tool_calls", []).append(made)
    return {
        side: [turns[key] for key in sorted(turns) if key[0] == side] for side in ("prompt", "completion")
    }


def _bedrock(entry: FileEntry, record: Json) -> None:
    """https://docs.aws.amazon.com/bedrock/latest/userguide/model-invocation-logging.html."""
    asked, answered = (whole_object(record.get(key), key) for key in ("input", "output"))
    entry.time, entry.model = record.get("timestamp"), to_name(record.get("modelid"))
    entry.embeds = "embed" in entry.model
    apis.read_input(entry, asked.get("inputbodyjson"))
    read = asked.get("cachereadinputtokencount")
    prompt = total(asked.get("inputtokencount"), read, asked.get("cachewriteinputtokencount"))
    entry.count(prompt, answered.get("outputtokencount"), read)
    apis.read_reply(entry, answered.get("outputbodyjson"))
    if record.get("errorcode"):
        entry.left_out = FAILED
    elif re.search(r"stability\.|image-generator|nova-(canvas|reel)|rerank", entry.model):
        entry.left_out = NO_MODEL_CALL  # their requests have a prompt too


def _is_span(keys: frozenset[str]) -> bool:
    if not keys.isdisjoint(("prompt", "messages", "text", "question", "prompttokens", "inputtokens")):
        return False
    has_attributes = not keys.isdisjoint(("attributes", "spanattributes")) or {"tags", "spanid"} <= keys
    has_attributes |= "starttimeunixnano" in keys  # OTLP leaves out an empty list
    return has_attributes or any(key.startswith(("genai", "attributesgenai")) for key in keys)


def _is_langfuse(keys: frozenset[str]) -> bool:
    is_observation = {"traceid", "starttime", "type"} <= keys and not keys.isdisjoint(("input", "usage"))
    return is_observation or not keys.isdisjoint(("usagedetails", "inputusage"))


def _is_batch(keys: frozenset[str]) -> bool:
    has_text = keys & {"prompt", "messages", "request"}
    wraps = keys & {"body", "params", "response", "result", "modelinput"}
    return bool(keys & {"customid", "recordid"} and wraps and not has_text)


LOGS = (
    LogFormat("LiteLLM", lambda keys: "calltype" in keys and bool(keys & {"starttime", "spend"}), _litellm),
    LogFormat("Langfuse", _is_langfuse, _langfuse),
    LogFormat("OpenTelemetry GenAI spans", _is_span, _opentelemetry),
    LogFormat("Bedrock invocation log", lambda keys: {"schematype", "modelid"} <= keys, _bedrock),
    LogFormat("batch file", _is_batch, _batch),
)
# An export or an API's page holds its records under these keys, one inside the other for OTLP.
CONTAINERS = names(
    "data rows records requests examples train resourceSpans batches scopeSpans spans observations"
)


@lru_cache(maxsize=256)
def log_of(keys: tuple[str, ...]) -> LogFormat | None:
    plain_keys = frozenset(map(plain, keys))
    return next((log for log in LOGS if log.is_record(plain_keys)), None)


def records_in(container: Json) -> Iterator[Any] | None:
    """Returns the records that an object holds in a list, or None if it is a record itself."""
    for key, value in container.items():
        if type(value) is list and plain(key) in CONTAINERS and all(isinstance(each, dict) for each in value):
            return iter(value)
    return None
