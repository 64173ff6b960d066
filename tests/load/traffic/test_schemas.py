"""Records as the owners' SDKs and gateways write them, where that differs from the usual exchange."""

import json

import pytest

from servefit.load.config.errors import RunFailed
from tests.load.traffic.logs import said

AT = "2026-03-02T09:00:01Z"
ASKED = [said("user", "Which room is this?")]
PIXEL = "data:image/png;base64,iVBORw0K"
SCHEMA = {"type": "object", "properties": {"floor_no": {"type": "array", "maxItems": 2}}}
TOOL = {"type": "function", "function": {"name": "find", "parameters": SCHEMA}}
FORCED = {"type": "function", "function": {"name": "find"}}
CALL = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": '{"floor":1}'}}
LITELLM = {"call_type": "acompletion", "startTime": AT, "prompt_tokens": 900, "completion_tokens": 70}
LANGFUSE = {"traceId": "t", "type": "GENERATION", "startTime": AT}
BEDROCK = {"schemaType": "ModelInvocationLog", "timestamp": AT}
SPAN = {"gen_ai.usage.input_tokens": 900, "gen_ai.usage.output_tokens": 70}
CLAUDE = {"input_tokens": 100, "cache_read_input_tokens": 600, "cache_creation_input_tokens": 200}


def langfuse(**usage):
    return LANGFUSE | {"usageDetails": usage | {"total": 970}}


def image(url):
    return [said("user", [{"type": "image_url", "image_url": {"url": url}}])]


COUNTED = {
    "Anthropic with thinking": {
        "type": "message",
        "usage": CLAUDE | {"output_tokens": 70, "output_tokens_details": {"thinking_tokens": 50}},
    },
    "Anthropic's events with nulls": {
        "response": [
            {"type": "message_start", "message": {"usage": CLAUDE | {"output_tokens": 1}}},
            {"type": "message_delta", "usage": dict.fromkeys(CLAUDE) | {"output_tokens": 70}},
        ]
    },
    "a whole reply of Responses": {
        **{"object": "response", "prompt": None, "text": {"format": {"type": "text"}}},
        "usage": {"input_tokens": 900, "output_tokens": 70, "input_tokens_details": {"cached_tokens": 600}},
    },
    "Nova": {
        "response": {"usage": {"inputTokens": 300, "outputTokens": 70, "cacheReadInputTokenCount": 600}}
    },
    "LangChain's priority tier": langfuse(
        input=300,
        input_cache_read=600,
        input_priority=300,
        output=20,
        output_reasoning=50,
        output_priority=20,
    ),
    "LangChain's Gemini": langfuse(
        input=0, input_modality_1=300, cached_modality_1=600, cached_content_token_count=600, output=70
    ),
    "LiteLLM in Langfuse": langfuse(
        input=300, cache_read_input_tokens=600, cache_creation_input_tokens=200, output=70
    ),
    "LiteLLM's span": SPAN
    | {"gen_ai.operation.name": "acompletion", "gen_ai.usage.cache_read.input_tokens": 600},
}


@pytest.mark.parametrize("name", COUNTED)
def test_each_token_is_counted_once(load, name):
    loaded = load([COUNTED[name]] * 2)
    assert loaded.lengths == [(900, 70)] * 2
    assert (loaded.summary["reusable_share"], loaded.report.notes) == (0.6667, [])


@pytest.mark.parametrize(
    "messages",
    [
        "redacted by litellm. 'litellm.turn_off_message_logging=True'",
        "default-message-value",
        "[{'content': 'Sum up...truncated by litellm, this logger does not support large content",
        image("data:image/png;base64,[base64_data truncated: 1.2MB]"),
        image(f"{PIXEL}{'A' * 300}... (litellm_truncated skipped 900 chars) ...AAAA"),
        image("@@@langfuseMedia:type=image/jpeg|id=1|source=base64_data_uri@@@"),
        [said("user", [{"image": {"format": "png", "source": {"bytes": "b'\\x89PNG'"}}}])],
        [{"role": "user", "parts": [{"type": "file", "modality": "image", "file_id": "f"}]}],
        {"model": "m", "input": "Go.", "prompt": {"id": "pmpt_1"}},
    ],
)
def test_a_placeholder_is_never_sent(load, messages):
    (prompt,) = load([LITELLM | {"messages": messages}]).sent
    assert (len(prompt.text.split()), prompt.messages) == (900, None)


def test_calls_that_are_no_generation_are_left_out(load):
    asked = {"gen_ai.input.messages": json.dumps(ASKED)}
    others = [
        LITELLM | {"call_type": "aget_responses"},
        BEDROCK | {"modelId": "stability.sd3-5-large-v1:0", "input": {"inputBodyJson": {"prompt": "A cat"}}},
        {"spanId": "1", "startTimeUnixNano": "1772442000000000000", "name": "GET"},
        {"start_time": AT, "attributes": SPAN | {"llm.request.type": "embedding"}},
        {"start_time": AT, "attributes": asked, "status": {"code": 2}},
        {"start_time": AT, "attributes": asked, "status": {"status_code": "ERROR"}},
    ]
    loaded = load([LITELLM, *others])
    assert (loaded.lengths, sorted(loaded.report.filtered.values())) == ([(900, 70)], [1, 2, 3])


@pytest.mark.parametrize(
    "content", ["", [{"type": "tool_use", "id": "c1", "name": "find", "input": {"floor": 1}}]]
)
def test_langchains_tools_in_langfuse(load, content):
    call = {"name": "find", "args": {"floor": 1}, "id": "c1", "type": "tool_call"}
    result = said("tool", "12", tool_call_id="c1")
    turns = [*ASKED, said("assistant", content, tool_calls=[call]), result, said("tool", TOOL)]
    prompt = load([LANGFUSE | {"input": turns}]).first
    assert (prompt.messages[1]["tool_calls"], prompt.messages[2:]) == ([CALL], [result])
    assert prompt.fields == {"tools": [TOOL]}


def test_a_request_as_googles_sdk_dumps_it(load):
    schema = {"type": "OBJECT", "any_of": None, "properties": {"floor_no": {"type": "ARRAY", "max_items": 2}}}
    config = {
        "tools": [{"function_declarations": [{"name": "find", "parameters": schema}], "retrieval": None}],
        "tool_config": {"function_calling_config": {"mode": "ANY", "allowed_function_names": ["find"]}},
    }
    parts = [
        {"text": None, "inline_data": {"mime_type": "image/jpeg", "data": "_9j-"}},
        {"thought_signature": "s"},
    ]
    prompt = load([{"contents": [{"role": "user", "parts": parts}], "config": config}]).first
    assert prompt.messages[0]["content"][1]["image_url"] == {"url": "data:image/jpeg;base64,/9j+"}
    assert prompt.fields == {"tools": [TOOL], "tool_choice": FORCED}


def test_an_image_that_a_tool_returns_is_shown_by_the_user(load):
    output = [{"type": "input_image", "image_url": PIXEL, "detail": "low"}]
    items = [*ASKED, {"type": "function_call_output", "call_id": "c1", "output": output}]
    last = load([{"model": "m", "input": items}]).first.messages[-1]
    assert last == said("user", [{"type": "image_url", "image_url": {"url": PIXEL, "detail": "low"}}])


CONVERSE_FORMAT = {
    "type": "json_schema",
    "structure": {"jsonSchema": {"name": "n", "schema": json.dumps(SCHEMA)}},
}


@pytest.mark.parametrize(
    ("record", "fields"),
    [
        (
            {
                "system": "S",
                "max_tokens": 9,
                "tool_choice": {"type": "any", "disable_parallel_tool_use": True},
            },
            {"tool_choice": "required", "parallel_tool_calls": False},
        ),
        (
            LITELLM | {"model_parameters": {"tool_choice": {"type": "tool", "name": "find"}}},
            {"tool_choice": FORCED},
        ),
        (
            {"outputConfig": {"textFormat": CONVERSE_FORMAT}},
            {"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}}},
        ),
    ],
)
def test_settings_arrive_in_chats_form(load, record, fields):
    assert load([record | {"messages": ASKED}]).first.fields == fields


def test_a_reply_of_responses_names_its_conversation(load):
    assert load([COUNTED["a whole reply of Responses"] | {"conversation": {"id": "c"}}]).first.session == "c"


def test_a_reply_without_counts_is_measured_with_its_reasoning(load):
    reply = {"choices": [{"message": said("assistant", "Twelve.", reasoning="It is twelve.")}]}
    assert load([{"request": {"messages": ASKED}, "response": reply}]).first.output_tokens == 4


@pytest.mark.parametrize(
    "record",
    [
        {"prompt": "Hi", "response": '{"type": "message", "content": [{"te'},
        {"prompt": "Hi", "response": "{'output': {'message': {'con"},
        {"custom_id": "1", "body": '{"max_tokens": 5, "messages": [{"ro'},
        BEDROCK | {"modelId": "m", "input": '{"inputBodyJson": {"mess'},
        {"span_id": "1", "attributes": '{"gen_ai.input.messages": "[{'},
    ],
)
def test_a_cell_that_a_spreadsheet_cut_stops_the_run(load, record):
    with pytest.raises(RunFailed, match="line 2"):
        load([LITELLM, record])
