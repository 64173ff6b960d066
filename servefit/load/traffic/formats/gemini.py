"""Gemini's generateContent, by https://ai.google.dev/api/generate-content. Pure."""

import re
from typing import Any

from .. import chat
from ..entry import FileEntry, total
from ..values import Json, first, folded, listed, names, unpacked
from .api import ApiFormat, ApiRequest, renamed, system_turns


def _is_request(body: Json) -> bool:
    return "contents" in body and ("model" in body or isinstance(unpacked(body["contents"]), list | dict))


def _request(body: Json) -> ApiRequest:
    config = folded(first(body, "generationconfig", "config"))
    body = config | body  # the SDKs put the system prompt and the tools among the settings
    fields = renamed(config, temperature="temperature", top_p="topP", top_k="topK", stop="stopSequences")
    fields |= renamed(config, n="candidateCount", seed="seed")
    fields |= renamed(config, presence_penalty="presencePenalty", frequency_penalty="frequencyPenalty")
    if config.get("responsemimetype") == "application/json":
        schema = config.get("responsejsonschema") or _json_schema(config.get("responseschema"))
        fields["response_format"] = chat.json_format(schema)
    if tools := listed(body.get("tools")):
        declared = (listed(folded(tool).get("functiondeclarations") or tool) for tool in tools)
        fields["tools"] = chat.to_tools([_function(each) for functions in declared for each in functions])
    calling = folded(folded(body.get("toolconfig")).get("functioncallingconfig"))
    mode, allowed = str(calling.get("mode") or "").lower(), listed(calling.get("allowedfunctionnames"))
    if choice := chat.tool_choice(mode, allowed[0] if mode == "any" and len(allowed) == 1 else None):
        fields["tool_choice"] = choice
    system = folded(body.get("systeminstruction")).get("parts") or body.get("systeminstruction")
    turns = [_turn(each) for each in listed(body["contents"])]
    stored = "the content that Gemini cached" if body.get("cachedcontent") else ""
    return ApiRequest(system_turns(system) + turns, fields, config.get("maxoutputtokens"), stored)


def _turn(content: Any) -> Json:
    keys = folded(content) if isinstance(content, dict) else {}
    return {"role": keys.get("role") or "user", "parts": keys.get("parts", [content])}


def _function(declaration: Any) -> Any:
    keys = folded(declaration)
    schema = keys.get("parametersjsonschema") or _json_schema(keys.get("parameters"))
    return keys | {"parameters": schema} if schema else declaration


def _json_schema(schema: Any) -> Any:
    """Gemini writes its types in capitals, and its SDK writes `any_of` and a null for each unset keyword."""
    if isinstance(schema, list):
        return list(map(_json_schema, schema))
    if not isinstance(schema, dict):
        return schema
    made: Json = {}
    for key, value in schema.items():
        if key == "properties" and isinstance(value, dict):
            made[key] = {name: _json_schema(each) for name, each in value.items()}
        elif value is not None:
            keyword = re.sub("_(.)", lambda found: found[1].upper(), key)
            made[keyword] = (
                str(value).lower() if key == "type" and type(value) is str else _json_schema(value)
            )
    return made


def _usage(entry: FileEntry, usage: Json) -> None:
    prompt = total(usage.get("prompttokencount"), usage.get("tooluseprompttokencount"))
    output = total(usage.get("candidatestokencount"), usage.get("thoughtstokencount"))
    entry.count(prompt, output, usage.get("cachedcontenttokencount") or 0)  # a zero is never written


def _call(part: Json) -> Json:
    return chat.tool_call(part.get("id"), part.get("name"), part.get("args"))


def _result(part: Json) -> Json:
    return chat.tool_result(part.get("id") or f"call_{part.get('name')}", chat.as_text(part.get("response")))


GENERATE_CONTENT = ApiFormat(
    "Gemini",
    is_request=_is_request,
    read_request=_request,
    keys=frozenset(
        names("contents system_instruction generation_config config tools tool_config cached_content")
    ),
    is_usage=lambda usage: "prompttokencount" in usage or "candidatestokencount" in usage,
    read_usage=_usage,
    turns_of_reply=lambda reply: [
        _turn(folded(each).get("content") or "") | {"role": "model"}
        for each in listed(reply.get("candidates"))[:1]
    ],
    parts={
        ".inlinedata": lambda part: chat.media_part(part.get("mimetype"), part.get("data")),
        ".filedata": lambda part: chat.media_part(part.get("mimetype"), url=part.get("fileuri")),
        ".functioncall": _call,
        ".functionresponse": _result,
        ".executablecode": lambda part: chat.text_part(part.get("code")),
        ".codeexecutionresult": lambda part: chat.text_part(part.get("output")),
    },
)
