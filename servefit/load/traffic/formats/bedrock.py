"""Bedrock's Converse, by https://docs.aws.amazon.com/bedrock/latest/APIReference/API_runtime_Converse.html. Pure."""

from typing import Any

from .. import chat
from ..entry import FileEntry, total
from ..values import Json, folded, listed, names, unpacked
from .api import ApiFormat, ApiRequest, left_out, renamed, system_turns

OWN_KEYS = names("inferenceConfig toolConfig additionalModelRequestFields")
OWN_COUNTS = frozenset(names("cacheWriteInputTokens cacheWriteInputTokenCount cacheReadInputTokenCount"))


def _is_request(body: Json) -> bool:
    if "messages" not in body:
        return False
    if "modelid" in body and not any(map(body.get, OWN_KEYS)):  # other logs have it too
        return any(isinstance(folded(turn).get("content"), list) for turn in listed(body["messages"])[:1])
    return any(map(body.get, OWN_KEYS)) or "textformat" in folded(body.get("outputconfig"))


def _request(body: Json) -> ApiRequest:
    config, tools = folded(body.get("inferenceconfig")), folded(body.get("toolconfig"))
    fields = renamed(config, temperature="temperature", top_p="topP", stop="stopSequences")
    if specs := [
        spec for tool in listed(tools.get("tools")) if (spec := folded(folded(tool).get("toolspec")))
    ]:
        schemas = [{"inputschema": folded(spec.get("inputschema")).get("json") or {}} for spec in specs]
        fields["tools"] = chat.to_tools([spec | schema for spec, schema in zip(specs, schemas, strict=True)])
    for kind, choice in folded(tools.get("toolchoice")).items():
        fields["tool_choice"] = chat.tool_choice(kind, folded(choice).get("name")) or "auto"
    if shape := folded(folded(body.get("outputconfig")).get("textformat")):
        schema = folded(folded(shape.get("structure")).get("jsonschema"))
        fields["response_format"] = chat.json_format(unpacked(schema.get("schema")), schema.get("name"))
    turns = system_turns(listed(body.get("system"))) + listed(body["messages"])
    return ApiRequest(turns, fields, config.get("maxtokens") or config.get("maxnewtokens"))


def _usage(entry: FileEntry, usage: Json) -> None:
    """`inputTokens` leaves out what was read from the cache and what was written to it."""
    read = usage.get("cachereadinputtokens", usage.get("cachereadinputtokencount"))
    written = usage.get("cachewriteinputtokens", usage.get("cachewriteinputtokencount"))
    entry.count(total(usage.get("inputtokens"), read, written), usage.get("outputtokens"), read)


def _reply(reply: Json) -> list[Any]:
    return listed(folded(reply.get("output")).get("message"))


def _image(part: Json) -> Json:
    return chat.media_part(f"image/{part.get('format')}", folded(part.get("source")).get("bytes"))


CONVERSE = ApiFormat(
    "Bedrock Converse",
    is_request=_is_request,
    read_request=_request,
    keys=frozenset(names("messages system modelId inferenceConfig toolConfig outputConfig")),
    is_usage=lambda usage: not OWN_COUNTS.isdisjoint(usage),
    read_usage=_usage,
    turns_of_reply=_reply,
    parts={
        ".image": _image,
        ".tooluse": lambda part: chat.tool_call(part.get("tooluseid"), part.get("name"), part.get("input")),
        ".toolresult": lambda part: chat.tool_result(part.get("tooluseid"), part.get("content")),
        ".guardcontent": lambda part: chat.text_part(folded(part.get("text")).get("text")),
        ".reasoningcontent": left_out,
        ".cachepoint": left_out,
    },
)
