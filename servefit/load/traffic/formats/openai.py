"""OpenAI's chat, completions and Responses, by https://platform.openai.com/docs/api-reference. Pure."""

import contextlib
import json
from typing import Any

from .. import chat
from ..entry import FileEntry, total
from ..values import EMPTY, Json, are_texts, first, folded, listed, names, plain, to_number, unpacked
from .api import ApiFormat, ApiRequest, left_out, renamed, system_turns

LIMITS = names("max_completion_tokens max_tokens max_output_tokens max_new_tokens")
TOOLS = ("tools", "functions", "parallel_tool_calls")
NUMBERS = ("temperature", "top_p", "min_p", "frequency_penalty", "presence_penalty", "repetition_penalty")
_SETTINGS = """
    add_generation_prompt add_special_tokens allowed_token_ids bad_words best_of cache_salt chat_template
    chat_template_kwargs continue_final_message dimensions encoding_format extra_body function_call
    guided_choice guided_grammar guided_json guided_regex ignore_eos include_reasoning
    include_stop_str_in_output length_penalty logit_bias min_tokens mm_processor_kwargs modalities
    prompt_cache_key prompt_logprobs reasoning_effort response_format safety_identifier service_tier
    skip_special_tokens stop stop_token_ids structured_outputs tool_choice top_k top_logprobs
    truncate_prompt_tokens verbosity web_search_options
"""
SETTINGS = (*NUMBERS, *_SETTINGS.split())  # OpenAI's and vLLM's
SETTINGS_OF_REQUESTS = ("n", "seed", "user", "logprobs", "echo", "suffix", "prediction", "priority", "store")
SETTING_NAMES = {plain(name): name for name in (*TOOLS, *SETTINGS, *SETTINGS_OF_REQUESTS)}
TEXTS = ("user", "stop", "suffix", "cache_salt", "prompt_cache_key", "safety_identifier")  # even if digits
OWN_KEYS = (*names("messages prompt input system model stream stream_options"), *LIMITS)  # never settings
AS_IN_CHAT = names("temperature top_p user tools tool_choice parallel_tool_calls prompt_cache_key")


def settings_in(given: Json) -> Json:
    """Returns the settings that OpenAI and vLLM define, from an object with plain keys."""
    fields = {
        name: _setting(name, value)
        for key, value in given.items()
        if (name := SETTING_NAMES.get(key)) and value not in EMPTY
    }
    if isinstance(fields.get("extra_body"), dict):  # as OpenAI's client merges it
        fields |= fields.pop("extra_body")
    return fields and {name: value for name, value in fields.items() if value not in EMPTY}


def _setting(name: str, value: Any) -> Any:
    if name == "tools":
        return chat.to_tools(value)
    if name in NUMBERS:
        return value if type(value) is int else to_number(value, name)
    if (
        name == "tool_choice"
        and (keys := folded(value))
        and keys.keys().isdisjoint(("function", "allowedtools"))
    ):
        return chat.tool_choice(keys.get("type"), keys.get("name"))  # as Responses and Anthropic write it
    if isinstance(value, str) and name not in TEXTS:
        with contextlib.suppress(ValueError):  # a table's cells are all text
            return json.loads(value.lower() if value.isalpha() else value)
    return unpacked(value) if name == "stop" or name not in TEXTS else value


def _chat_request(body: Json) -> ApiRequest:
    turns = system_turns(body.get("system")) + listed(body["messages"])
    return ApiRequest(turns, settings_in(body), first(body, *LIMITS))


def _completions_request(body: Json) -> ApiRequest:
    prompt = first(body, "prompt", "input")  # the second is for embeddings
    prompt, *others = prompt if are_texts(prompt) else [prompt]
    return _chat_request(body | {"messages": [{"role": "user", "content": prompt}]})._replace(
        others=tuple(others)
    )


def _chat_usage(entry: FileEntry, usage: Json) -> None:
    cached = folded(usage.get("prompttokensdetails")).get("cachedtokens")
    if cached is None:  # as DeepSeek and LiteLLM give it
        cached = first(usage, "promptcachehittokens", "cachereadinputtokens", "cachedtokens")
    prompt, output = usage.get("prompttokens"), usage.get("completiontokens")
    thought = folded(usage.get("completiontokensdetails")).get("reasoningtokens")
    if thought and total(prompt, output, thought) == total(usage.get("totaltokens")):  # xAI counts it apart
        output = total(output, thought)
    entry.count(prompt, output, cached)


def _chat_reply(reply: Json) -> list[Any]:
    choices = [folded(each) for each in listed(reply.get("choices"))[:1]]
    turns = [first(each, "message", "delta") or {"content": each.get("text")} for each in choices]
    return [turn | {"role": "assistant"} for turn in turns if isinstance(turn, dict)]


def _is_responses(body: Json) -> bool:
    if "input" not in body or "messages" in body:
        return False
    own = (
        "instructions",
        "maxoutputtokens",
        "previousresponseid",
        "reasoning",
        "tools",
        "conversation",
        "prompt",
    )
    items = body["input"] if isinstance(body["input"], list) else []
    return any(isinstance(item, dict) for item in items[:1]) or ("model" in body and any(map(body.get, own)))


def _responses_request(body: Json) -> ApiRequest:
    given = unpacked(body["input"])
    fields = settings_in({key: body.get(key) for key in AS_IN_CHAT})
    fields |= renamed(folded(body.get("reasoning")), reasoning_effort="effort")
    if (shape := folded(folded(body.get("text")).get("format"))).get("type", "text") != "text":
        fields["response_format"] = chat.json_format(shape.get("schema"), shape.get("name"))
    turns = _items(given) if isinstance(given, list) else [{"role": "user", "content": body["input"]}]
    conversation = folded(body.get("conversation")).get("id") or body.get("conversation")
    is_stored = body.get("previousresponseid") or conversation or folded(body.get("prompt")).get("id")
    stored = "the history or the template that OpenAI stored" if is_stored else ""
    turns = system_turns(body.get("instructions")) + turns
    return ApiRequest(turns, fields, body.get("maxoutputtokens"), stored, conversation)


def _items(items: list[Any]) -> list[Any]:
    """A call, its output and reasoning are items of their own, where chat has them in a turn."""
    return [item if chat.is_turn(item) else {"role": "assistant", "content": [item]} for item in items]


def _responses_usage(entry: FileEntry, usage: Json) -> None:
    cached = folded(usage.get("inputtokensdetails")).get("cachedtokens")
    entry.count(usage.get("inputtokens"), usage.get("outputtokens"), cached)


def _image(part: Json) -> Json:
    image = part.get("imageurl")
    if isinstance(image, dict) and "url" in image:
        return {"type": "image_url", "image_url": image}
    made = chat.media_part(None, url=image)
    made["image_url"] |= {"detail": part["detail"]} if part.get("detail") in ("low", "high") else {}
    return made


def _text(part: Json) -> Json:
    return chat.text_part(first(part, "text", "content", "refusal"))  # OpenTelemetry's key is `content`


CHAT = ApiFormat(
    "OpenAI chat",
    is_request=lambda body: "messages" in body,
    read_request=_chat_request,
    keys=frozenset((*OWN_KEYS, *SETTING_NAMES)),
    is_usage=lambda usage: "prompttokens" in usage or "completiontokens" in usage,
    read_usage=_chat_usage,
    turns_of_reply=_chat_reply,
    parts={"text": _text, "refusal": _text, "imageurl": _image},
)
COMPLETIONS = CHAT._replace(
    name="OpenAI completions",
    is_request=lambda body: "prompt" in body or "input" in body,
    read_request=_completions_request,
    parts={},
)
RESPONSES = ApiFormat(
    "OpenAI Responses",
    is_request=_is_responses,
    read_request=_responses_request,
    keys=frozenset(
        AS_IN_CHAT
        + names("input instructions max_output_tokens reasoning text conversation previous_response_id")
    ),
    is_usage=lambda usage: "inputtokensdetails" in usage,  # Anthropic has output_tokens_details too
    read_usage=_responses_usage,
    turns_of_reply=lambda reply: (
        _items(listed(reply.get("output"))) if reply.get("object") == "response" else []
    ),
    parts={
        "inputtext": _text,
        "outputtext": _text,
        "inputimage": _image,
        "inputfile": lambda _: chat.media_part("input_file"),
        "functioncall": lambda part: chat.tool_call(
            part.get("callid"), part.get("name"), part.get("arguments")
        ),
        "functioncalloutput": lambda part: chat.tool_result(part.get("callid"), part.get("output")),
        "customtoolcall": lambda part: chat.tool_call(
            part.get("callid"), part.get("name"), part.get("input")
        ),
        "customtoolcalloutput": lambda part: chat.tool_result(part.get("callid"), part.get("output")),
        "reasoning": left_out,
    },
)
