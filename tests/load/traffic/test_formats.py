"""One exchange, as each API and each log writes it, must be sent as the same chat request."""

import contextlib
import csv
import io
import json
import random

import orjson
import pytest

from servefit.load.config.errors import RunFailed
from tests.load.traffic.logs import said, unmarked_chat

SYSTEM, QUESTION, RESULT = "Answer as a porter.", "Which room is this?", '{"room":12}'
PIXEL, DATA = "data:image/png;base64,iVBORw0K", "iVBORw0K"
SCHEMA = {"type": "object", "properties": {"floor": {"type": "integer"}}}
TOOL = {"type": "function", "function": {"name": "find", "parameters": SCHEMA}}
CALL = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": '{"floor":1}'}}
IMAGE = {"type": "image_url", "image_url": {"url": PIXEL}}
CHAT = [
    said("system", SYSTEM),
    said("user", [{"type": "text", "text": QUESTION}, IMAGE]),
    said("assistant", None, tool_calls=[CALL]),
    said("tool", RESULT, tool_call_id="c1"),
]
# Each reply has 900 prompt tokens, of which 600 were cached, and 70 of output, of which 50 were reasoning.
OPENAI = (
    {"model": "m", "messages": CHAT, "tools": [TOOL], "temperature": 0.5, "max_tokens": 999},
    {
        "object": "chat.completion",
        "choices": [{"message": said("assistant", "Twelve.")}],
        "usage": {
            **{"prompt_tokens": 900, "completion_tokens": 70, "total_tokens": 970},
            "prompt_tokens_details": {"cached_tokens": 600},
            "completion_tokens_details": {"reasoning_tokens": 50},
        },
    },
)
RESPONSES = (
    {
        **{"model": "m", "instructions": SYSTEM, "temperature": 0.5, "max_output_tokens": 999},
        "tools": [{"type": "function", "name": "find", "parameters": SCHEMA}],
        "input": [
            said(
                "user",
                [{"type": "input_text", "text": QUESTION}, {"type": "input_image", "image_url": PIXEL}],
            ),
            {"type": "reasoning", "summary": []},
            {"type": "function_call", "call_id": "c1", "name": "find", "arguments": '{"floor":1}'},
            {"type": "function_call_output", "call_id": "c1", "output": RESULT},
        ],
    },
    {
        **{"object": "response", "instructions": SYSTEM, "text": {"format": {"type": "text"}}, "output": []},
        "usage": {"input_tokens": 900, "output_tokens": 70, "input_tokens_details": {"cached_tokens": 600}},
    },
)
ANTHROPIC = (
    {
        **{"model": "m", "temperature": 0.5, "max_tokens": 999},
        "system": [{"type": "text", "text": SYSTEM, "cache_control": {"type": "ephemeral"}}],
        "tools": [{"name": "find", "input_schema": SCHEMA}],
        "messages": [
            said(
                "user",
                [
                    {"type": "text", "text": QUESTION},
                    {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": DATA}},
                ],
            ),
            said(
                "assistant",
                [
                    {"type": "thinking", "thinking": "Hm.", "signature": "s"},
                    {"type": "tool_use", "id": "c1", "name": "find", "input": {"floor": 1}},
                ],
            ),
            said(
                "user",
                [{"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "text", "text": RESULT}]}],
            ),
        ],
    },
    {
        **{"type": "message", "role": "assistant", "content": [{"type": "text", "text": "Twelve."}]},
        "usage": {
            **{"input_tokens": 100, "output_tokens": 70},
            **{"cache_read_input_tokens": 600, "cache_creation_input_tokens": 200},
        },
    },
)
CAPITALS = {"type": "OBJECT", "properties": {"floor": {"type": "INTEGER"}}}
GEMINI = (
    {
        "systemInstruction": {"parts": [{"text": SYSTEM}]},
        "generationConfig": {"temperature": 0.5, "maxOutputTokens": 999},
        "tools": [{"functionDeclarations": [{"name": "find", "parameters": CAPITALS}]}],
        "contents": [
            {"parts": [{"text": QUESTION}, {"inline_data": {"mime_type": "image/png", "data": DATA}}]},
            {
                "role": "model",
                "parts": [{"functionCall": {"id": "c1", "name": "find", "args": {"floor": 1}}}],
            },
            {
                "role": "user",
                "parts": [{"functionResponse": {"id": "c1", "name": "find", "response": {"room": 12}}}],
            },
        ],
    },
    {
        "candidates": [{"content": {"role": "model", "parts": [{"text": "Twelve."}]}}],
        "usageMetadata": {
            **{"promptTokenCount": 900, "cachedContentTokenCount": 600},
            **{"candidatesTokenCount": 20, "thoughtsTokenCount": 50},
        },
    },
)
CONVERSE = (
    {
        "system": [{"text": SYSTEM}, {"cachePoint": {"type": "default"}}],
        "inferenceConfig": {"temperature": 0.5, "maxTokens": 999},
        "toolConfig": {"tools": [{"toolSpec": {"name": "find", "inputSchema": {"json": SCHEMA}}}]},
        "messages": [
            said("user", [{"text": QUESTION}, {"image": {"format": "png", "source": {"bytes": DATA}}}]),
            said("assistant", [{"toolUse": {"toolUseId": "c1", "name": "find", "input": {"floor": 1}}}]),
            said("user", [{"toolResult": {"toolUseId": "c1", "content": [{"json": {"room": 12}}]}}]),
        ],
    },
    {
        **{"output": {"message": said("assistant", [{"text": "Twelve."}])}, "stopReason": "end_turn"},
        "usage": {
            "inputTokens": 100,
            "outputTokens": 70,
            "cacheReadInputTokens": 600,
            "cacheWriteInputTokens": 200,
        },
    },
)
APIS = {"chat": OPENAI, "Responses": RESPONSES, "Messages": ANTHROPIC, "Gemini": GEMINI, "Converse": CONVERSE}
AT = "2026-03-02T09:00:00.25Z"
WRAPPERS = {
    "wrapper keys": lambda asked, got: {"timestamp": AT, "request": asked, "response": got},
    "as text": lambda asked, got: {"request_body": json.dumps(asked), "response_body": json.dumps(got)},
    "batch": lambda asked, got: {
        "custom_id": "1",
        "body": asked,
        "response": {"status_code": 200, "body": got},
    },
    "LiteLLM": lambda asked, got: {
        **{"call_type": "acompletion", "startTime": AT, "messages": "{}"},
        **{"proxy_server_request": asked, "response": got},
    },
    "Langfuse": lambda asked, got: {
        "traceId": "t",
        "type": "GENERATION",
        "startTime": AT,
        "input": asked,
        "output": got,
    },
    "Bedrock": lambda asked, got: {
        **{"schemaType": "ModelInvocationLog", "modelId": "m", "timestamp": AT},
        **{"input": {"inputBodyJson": asked}, "output": {"outputBodyJson": got}},
    },
}
OTEL_TURNS = [
    {
        "role": "user",
        "parts": [
            {"type": "text", "content": QUESTION},
            {"type": "blob", "mime_type": "image/png", "content": DATA},
        ],
    },
    {
        "role": "assistant",
        "parts": [{"type": "tool_call", "id": "c1", "name": "find", "arguments": {"floor": 1}}],
    },
    {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": {"room": 12}}]},
]
ATTRIBUTES = {
    "gen_ai.operation.name": "chat",
    "gen_ai.system_instructions": json.dumps([{"type": "text", "content": SYSTEM}]),
    "gen_ai.input.messages": json.dumps(OTEL_TURNS),
    "gen_ai.tool.definitions": json.dumps([{"type": "function", **TOOL["function"]}]),
    "gen_ai.request.temperature": 0.5,
    "gen_ai.request.max_tokens": 999,
    "gen_ai.usage.input_tokens": 900,
    "gen_ai.usage.output_tokens": 70,
    "gen_ai.usage.cache_read.input_tokens": 600,
}
SETTINGS = {"temperature": 0.5, "max_tokens": 999, "tools": [TOOL]}


def otlp(*spans):
    def typed(value):
        return {{str: "stringValue", int: "intValue", float: "doubleValue"}[type(value)]: str(value)}

    written = [
        {
            **{"spanId": "1", "startTimeUnixNano": "1772442000250000000"},
            "attributes": [{"key": key, "value": typed(value)} for key, value in span.items()],
        }
        for span in spans
    ]
    return {"resourceSpans": [{"resource": {}, "scopeSpans": [{"scope": {}, "spans": written}]}]}


OWN_SCHEMAS = {
    "span": {"span_id": "1", "start_time": AT, "attributes": ATTRIBUTES},
    "span in columns": {"start_time": AT} | {f"attributes.{key}": value for key, value in ATTRIBUTES.items()},
    "OTLP": otlp(ATTRIBUTES | {"gen_ai.operation.name": "invoke_agent"}, ATTRIBUTES, {"http.method": "POST"}),
    "Langfuse": {
        **{
            "trace_id": "t",
            "type": "GENERATION",
            "start_time": AT,
            "input": CHAT,
            "model_parameters": SETTINGS,
        },
        "usage_details": {
            **{"input": 300, "input_cached_tokens": 600},
            **{"output": 20, "output_reasoning_tokens": 50, "total": 970},
        },
    },
    "LiteLLM": {
        **{
            "call_type": "acompletion",
            "startTime": 1772442000.25,
            "messages": CHAT,
            "model_parameters": SETTINGS,
        },
        **{"prompt_tokens": 900, "completion_tokens": 70, "metadata": {"usage_object": OPENAI[1]["usage"]}},
    },
}
RECORDS = OWN_SCHEMAS | {
    f"{api} in {wrapper}": wrap(*exchange)
    for api, exchange in APIS.items()
    for wrapper, wrap in WRAPPERS.items()
}


def as_csv(records, delimiter=",", spelled=str, cell=json.dumps):
    writer = csv.writer(text := io.StringIO(), delimiter=delimiter)
    writer.writerow(map(spelled, records[0]))
    for record in records:
        writer.writerow(cell(each) if isinstance(each, dict | list) else each for each in record.values())
    return text.getvalue()


def assert_whole(prompt, output):
    system, question, *rest = prompt.messages
    text, image = question["content"]
    assert system["content"].endswith(SYSTEM) and text["text"].endswith(QUESTION)
    assert (image, rest) == (IMAGE, CHAT[2:])
    assert (prompt.fields, prompt.output_tokens) == ({"tools": [TOOL], "temperature": 0.5}, output)


@pytest.mark.parametrize("name", RECORDS)
def test_an_exchange_arrives_in_chats_form(load, name):
    record = RECORDS[name]
    saved = [(json.dumps(record), "p.jsonl"), (json.dumps(record, indent=1), "p.json")]
    if name != "OTLP":
        saved += [
            (as_csv([record], ";", str.upper), "p.csv"),
            (f"Export\n\n{as_csv([record], cell=repr)}", "p.csv"),
            (json.dumps(record), "p.txt"),
        ]
    for text, file in saved:
        loaded = load(text, file)
        (prompt,) = loaded.sent
        assert_whole(prompt, 70)
        summary = loaded.summary
        assert (summary["prompt_tokens"]["mean"], summary["reusable_share"]) == (900, 0.6667)


@pytest.mark.parametrize("api", APIS)
def test_a_request_or_a_reply_may_stand_alone(load, api):
    request, reply = APIS[api]
    assert_whole(load([request]).first, 999)
    assert_whole(load([request | {"timestamp": AT, "usage": OPENAI[1]["usage"]}]).first, 70)
    for record in (
        reply,
        {"response": reply},
        {"custom_id": "1", "result": {"type": "succeeded", "message": reply}},
    ):
        assert load([record]).lengths == [(900, 70)]


@pytest.mark.parametrize("api", APIS)
def test_a_reply_without_counts_is_measured(load, api):
    request, reply = APIS[api]
    reply = {key: value for key, value in reply.items() if not key.startswith("usage")}
    if api == "Responses":
        reply["output"] = [
            {"type": "message", **said("assistant", [{"type": "output_text", "text": "Twelve."}])}
        ]
    assert load([{"request": request, "response": reply}]).first.output_tokens == 1


def test_a_streamed_reply_is_read_from_its_events(load):
    chunks = [{"choices": [{"delta": {"content": word}}]} for word in ("One ", "two ", "three")]
    events = [{"type": "message_start", "message": ANTHROPIC[1]}, {"usage": {"output_tokens": 8}}]
    replies = ["".join(f"data: {json.dumps(each)}\n\n" for each in chunks) + "data: [DONE]", events]
    loaded = load([{"request": OPENAI[0], "response": reply} for reply in replies])
    assert [prompt.output_tokens for prompt in loaded.sent] == [3, 8]


def test_a_page_of_langfuses_api_without_counts_or_a_limit(load):
    observation = {"traceId": "t", "type": "GENERATION", "startTime": AT, "input": {"messages": CHAT}}
    observation |= {"output": said("assistant", "a b c"), "modelParameters": {"max_tokens": "inf"}}
    page = {"data": [observation | {"usage": {"input": 0, "output": 0, "unit": "TOKENS"}}], "meta": {}}
    assert load([page]).first.output_tokens == 3


def test_the_older_attributes_of_a_span(load):
    turns = {"0.role": "system", "0.content": SYSTEM, "1.role": "user", "1.content": QUESTION}
    span = {f"gen_ai.prompt.{key}": value for key, value in turns.items()} | {
        "gen_ai.usage.completion_tokens": 9
    }
    prompt = load([span]).first
    assert (unmarked_chat(prompt.messages), prompt.output_tokens) == ([CHAT[0], said("user", QUESTION)], 9)


LITELLM = {"call_type": "acompletion", "startTime": AT, "prompt_tokens": 700, "completion_tokens": 40}


@pytest.mark.parametrize(
    "messages",
    [
        None,
        "{}",
        "sha256:" + "9f" * 32,
        [said("user", "redacted-by-litellm")],
        [said("system", SYSTEM), said("user", "[REDACTED]")],
        [said("user", "Sum up... (litellm_truncated 2000 chars) ...the end")],
        '[{"role": "user", "content": "cut o',
        [said("user", [{"type": "document", "source": {"type": "base64", "media_type": "application/pdf"}}])],
        {"ticket": 17},
    ],
)
def test_without_its_text_a_request_is_its_lengths(load, messages):
    (prompt,) = load([LITELLM | {"messages": messages}]).sent
    assert (len(prompt.text.split()), prompt.output_tokens, prompt.messages) == (700, 40, None)


@pytest.mark.parametrize(
    "record",
    [
        {"prompt": '{"messages": [{"role": "user", "content": "cut o'},
        {"request": {"ticket": 17}},
        {"prompt": "Hi", "usage": '{"completion_tok'},
        {"prompt": "Hi", "response": '{"id": "chatcmpl-1", "choi'},
        {"model": "m", "input": "And then?", "previous_response_id": "resp_1"},
    ],
)
def test_a_cut_or_unknown_part_with_nothing_to_stand_in_stops_the_run(load, record):
    with pytest.raises(RunFailed, match="line 1"):
        load([record])


def test_a_text_far_from_its_logged_length_is_reported(load):
    records = [LITELLM | {"messages": [said("user", QUESTION)]}]
    assert ["700" in note for note in load(records).report.notes] == [True]
    assert load(records, prompts={"lengthsOnly": True}).lengths == [(700, 40)]
    assert not load([records[0] | {"prompt_tokens": 14}]).report.notes


def test_what_never_reached_a_model_is_left_out_and_counted(load):
    others = [
        LITELLM | {"status": "failure"},
        LITELLM | {"cache_hit": "True"},
        LITELLM | {"call_type": "aimage_generation"},
        LITELLM | {"call_type": "aembedding", "prompt_tokens": 9},
        {"trace_id": "t", "type": "SPAN", "start_time": AT, "input": CHAT},
        {"custom_id": "1", "response": None, "error": {"code": "expired"}},
    ]
    loaded = load([LITELLM, *others])
    assert (loaded.lengths, sorted(loaded.report.filtered.values())) == ([(700, 40)], [1, 1, 2, 2])
    assert load([LITELLM, *others], workload={"protocol": "openai-embeddings"}).lengths == [(9, 0)]


def test_settings_that_chat_lacks_are_named(load):
    request = ANTHROPIC[0] | {"thinking": {"type": "enabled"}}
    assert "thinking" in load([{"request": request, "response": ANTHROPIC[1]}]).report.notes[-1]


def test_a_request_for_several_completions_is_one_for_each(load):
    loaded = load(
        [
            {"body": {"prompt": ["One.", "Two."], "max_tokens": 5}},
            {"custom_id": "1", "body": {"input": ["A", "B"]}},
        ]
    )
    assert [prompt.text.split()[-1] for prompt in loaded.sent] == ["One.", "Two.", "A", "B"]


JUNK = (
    None,
    True,
    0,
    -1,
    1.5,
    10**30,
    "",
    "x",
    "[",
    "{}",
    "\ud83d",
    [],
    [None],
    [[1]],
    {},
    {"a": {}},
    {"role": []},
)


def damaged(value, rng):
    """A copy in which one value, at any depth, is replaced or removed."""
    if isinstance(value, str) and value.startswith(("[{", "{")) and value != "{}":
        return json.dumps(damaged(json.loads(value), rng))
    if not (isinstance(value, dict | list) and value) or rng.random() < 0.12:
        return rng.choice(JUNK)
    copy, key = value.copy(), rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    copy[key] = damaged(value[key], rng)
    if rng.random() < 0.05:
        del copy[key]
    return copy


@pytest.mark.parametrize("name", RECORDS)
def test_a_damaged_record_is_sent_or_named(load, name):
    rng = random.Random(name)
    for _ in range(8):
        with contextlib.suppress(RunFailed):
            loaded = load([damaged(RECORDS[name], rng)])
            assert all(orjson.dumps(prompt[:5]) and prompt.output_tokens > 0 for prompt in loaded.sent)
            assert loaded.summary["requests"] == loaded.report.used
