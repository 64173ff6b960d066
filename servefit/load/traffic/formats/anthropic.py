"""Anthropic's Messages, by https://docs.claude.com/en/api/messages. Pure."""

from .. import chat
from ..entry import FileEntry, total
from ..values import Json, folded, listed, names
from .api import ApiFormat, ApiRequest, left_out, renamed, system_turns

OWN_KEYS = names("anthropic_version stop_sequences thinking output_config")


def _is_request(body: Json) -> bool:
    if "messages" not in body:
        return False
    has_own_tools = "tools" in body and any(
        "inputschema" in folded(tool) for tool in listed(body["tools"])[:1]
    )
    return has_own_tools or any(map(body.get, OWN_KEYS)) or ("system" in body and "maxtokens" in body)


def _request(body: Json) -> ApiRequest:
    fields = renamed(body, temperature="temperature", top_p="top_p", top_k="top_k", stop="stop_sequences")
    if body.get("tools"):
        fields["tools"] = chat.to_tools(body["tools"])
    if choice := folded(body.get("toolchoice")):
        fields["tool_choice"] = chat.tool_choice(choice.get("type"), choice.get("name")) or "auto"
    if choice.get("disableparalleltooluse"):
        fields["parallel_tool_calls"] = False
    if schema := folded(folded(body.get("outputconfig")).get("format")).get("schema"):
        fields["response_format"] = chat.json_format(schema)
    return ApiRequest(
        system_turns(body.get("system")) + listed(body["messages"]), fields, body.get("maxtokens")
    )


def _usage(entry: FileEntry, usage: Json) -> None:
    """`input_tokens` leaves out what was read from the cache and what was written to it."""
    read = usage.get("cachereadinputtokens")
    prompt = total(usage.get("inputtokens"), read, usage.get("cachecreationinputtokens"))
    entry.count(prompt, usage.get("outputtokens"), read)


def _media(part: Json) -> Json:
    if not (source := folded(part.get("source"))):
        return {"type": "image"}  # a dataset's placeholder for the image in another column
    if source.get("type") == "text":
        return chat.text_part(source.get("data"))
    kind = source.get("mediatype") or part["type"]
    return chat.media_part(kind, source.get("data"), source.get("url"))


MESSAGES = ApiFormat(
    "Anthropic Messages",
    is_request=_is_request,
    read_request=_request,
    keys=frozenset(
        names(
            "messages system max_tokens temperature top_p top_k stop_sequences tools tool_choice output_config "
            "anthropic_version"
        )
    ),
    is_usage=lambda usage: "inputtokens" in usage or "outputtokens" in usage,
    read_usage=_usage,
    turns_of_reply=lambda reply: [reply] if reply.get("role") == "assistant" else [],
    parts={
        "image": _media,
        "document": _media,
        "tooluse": lambda part: chat.tool_call(part.get("id"), part.get("name"), part.get("input")),
        "toolresult": lambda part: chat.tool_result(part.get("tooluseid"), part.get("content")),
        "thinking": left_out,
        "redactedthinking": left_out,
    },
)
