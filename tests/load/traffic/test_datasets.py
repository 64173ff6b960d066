"""What is made of logs, datasets and traces."""

import json
from datetime import datetime, timedelta

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from servefit.load.config.errors import RunFailed
from servefit.load.traffic import pool as pools
from servefit.load.traffic.lengths import check_server_limit, survey_file
from tests.load.traffic.logs import count_words, said, unmarked, unmarked_chat

TOOL = {"type": "function", "function": {"name": "track", "parameters": {"type": "object"}}}
CALL = {"id": "c", "type": "function", "function": {"name": "track", "arguments": "{}"}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/gif;base64,R0lGODlh"}}
CHAT = [
    said("system", "Be brief."),
    said("user", "Where is parcel 17?\n", name="ann"),
    said("assistant", None, tool_calls=[CALL]),
    said("tool", "In Leeds.", tool_call_id="c"),
]
SETTINGS = {"tools": [TOOL], "temperature": 0, "response_format": {"type": "json_object"}, "seed": 4}
BODY = {"model": "other", "stream": False, "messages": CHAT, "max_completion_tokens": 5000, **SETTINGS}
DIALOGUE = [("system", "Be kind."), ("human", "Q1"), ("gpt", "a"), ("human", "Q2"), ("gpt", "b b")]
SHAREGPT = {"id": 1, "conversations": [{"from": who, "value": text} for who, text in DIALOGUE]}


@pytest.mark.parametrize(
    "record",
    [
        BODY,
        BODY | {"id": "r1", "latency_ms": 80},
        {"custom_id": "1", "method": "POST", "url": "/v1/chat/completions", "body": BODY},
        {"request": {"body": json.dumps(BODY)}, "response": None},
        BODY | {"messages": json.dumps(CHAT), "tools": json.dumps([TOOL["function"]]), "temperature": "0,0"},
        {"prompt": "Where is par...", "request": BODY},
        {"messages": CHAT, "params": {"maxTokens": 5000, **SETTINGS}},
    ],
    ids=[
        "bare",
        "among a log's keys",
        "batch file",
        "nested text",
        "a table's cells",
        "with a preview",
        "grouped",
    ],
)
def test_a_logged_request_is_kept_whole(load, record):
    loaded = load([record])
    prompt = loaded.first
    assert (unmarked_chat(prompt.messages), prompt.fields, prompt.output_tokens) == (CHAT, SETTINGS, 5000)
    assert loaded.pool.parts == tuple(sorted(["messages", *SETTINGS]))
    assert load([record], chat=False).pool.parts == loaded.pool.parts
    assert survey_file(loaded.workload, loaded.path, 0, False).parts == loaded.pool.parts


def test_a_body_keeps_keys_that_are_not_known_and_a_last_message_of_the_assistant(load):
    messages = [said("user", "Count."), said("assistant", "1, 2,")]
    prompt = load([{"body": {"messages": messages, "vendor_option": 1}}]).first
    assert (unmarked_chat(prompt.messages), prompt.fields) == (messages, {"vendor_option": 1})


def test_a_request_asks_for_what_its_logged_reply_had_before_its_limit(load):
    request = {"messages": [said("user", "Hi")], "max_tokens": 1024}
    choices = [{"index": 0, "finish_reason": "stop", "message": said("assistant", "a b c")}]
    replies = [{"choices": choices, "usage": {"completion_tokens": 9}}, {"choices": choices}]
    assert [load([{"request": request, "response": each}]).first.output_tokens for each in replies] == [9, 3]


def test_an_image_arrives_and_never_comes_first(load):
    question = {"type": "text", "text": "What is it?"}
    loaded = load([{"messages": [said("user", [IMAGE, question])]}])
    mark, *rest = loaded.first.messages[0]["content"]
    assert (mark["type"], rest, loaded.pool.parts) == ("text", [IMAGE, question], ("image_url",))
    dataset = load([{"question": "What is it?", "image": {"bytes": b"GIF89a", "path": None}}], "p.parquet")
    assert dataset.first.messages[0]["content"][1] == IMAGE


def test_parquet_adds_no_keys_to_messages(load):
    assert unmarked_chat(load([{"messages": CHAT}], "p.parquet").first.messages) == CHAT


def test_half_a_character_does_not_stop_a_log(load):
    assert load([{"messages": [CHAT[0], said("user", "cut \ud83d")]}]).first.text.endswith("cut ?")


@pytest.mark.parametrize(
    ("record", "text"),
    [
        ({"instruction": "Who?", "context": "Monks did.", "response": "x"}, "Monks did.\n\nWho?"),
        ({"question": "Who?", "text": "Monks did."}, "Monks did.\n\nWho?"),
        ({"input": "Who?", "context": "Monks did.", "answers": ["x"]}, "Monks did.\n\nWho?"),
        ({"question": "Who?", "context": {"title": ["Mill"], "sentences": [["Old."]]}}, "Mill\nOld.\n\nWho?"),
        ({"instruction": "Add.", "input": "1 2", "output": "3", "text": "### Add. 1 2 3"}, "Add.\n\n1 2"),
        ({"question": "Who?", "choices": ["Monks", "Nuns"], "answer": 0}, "Who?\n\nMonks\nNuns"),
        ({"instruction": "Mend.", "input": '{"text": 1}'}, 'Mend.\n\n{"text": 1}'),
        ({"article": "Long.", "highlights": "Short."}, "Long."),
        ({"prompt": "Write.", "text": "What was written."}, "Write."),
    ],
    ids=["Dolly", "text", "LongBench", "HotpotQA", "Alpaca", "MMLU", "JSON", "summaries", "Cosmopedia"],
)
def test_a_passage_goes_with_its_question(load, record, text):
    loaded = load([record])
    assert (unmarked(loaded.first.text), loaded.pool.parts) == (text, ())


def test_columns_that_are_not_sent_are_named_and_can_be_joined(load):
    records = [{"id": 1, "question": "Who?", "source_text": "Monks did."}]
    assert load(records).report.notes == ["These columns were not used: id, source_text."]
    joined = load(records, prompts={"column": "source_text, question"})
    assert (unmarked(joined.first.text), joined.report.notes) == (
        "Monks did.\n\nWho?",
        ["These columns were not used: id."],
    )


def test_a_datasets_conversation_is_sent_up_to_its_last_answer(load):
    prompt = load([SHAREGPT]).first
    expected = [said("system", "Be kind."), said("user", "Q1"), said("assistant", "a"), said("user", "Q2")]
    assert (unmarked_chat(prompt.messages), prompt.output_tokens, prompt.later) == (expected, 2, ())
    assert prompt.tokens == sum(count_words(message["content"]) for message in prompt.messages)


def test_with_turns_the_servers_answers_replace_the_files(load):
    maker = load([SHAREGPT], turns=5).maker()
    first = maker.make()
    second = maker.follow(first, "really said", 2)
    assert second.messages == [*first.messages, said("assistant", "really said"), said("user", "Q2")]
    assert (len(first.messages), first.output_tokens, second.output_tokens) == (2, 1, 2)
    assert (second.turn, second.later, second.tokens) == (2, (), first.tokens + 3)


def test_a_conversation_that_is_cut_is_counted(load):
    loaded = load([SHAREGPT], chat=False)
    assert (unmarked(loaded.first.text), loaded.pool.parts) == ("Be kind.\n\nQ1", ())
    assert loaded.report.shortened == {"cut after turn 1, as the protocol has no chat": 1}
    split = load([{"conversations": SHAREGPT["conversations"][2:]}])
    assert (unmarked(split.first.text), sum(split.report.shortened.values())) == ("Q2", 1)


@pytest.mark.parametrize("record", [{"turns": ["Plan.", "Cheaper."]}, {"prompt": ["Plan.", "Cheaper."]}])
def test_a_list_of_turns_is_a_conversation(load, record):
    maker = load([record]).maker()
    second = maker.follow(maker.make(), "Go.", 1)
    assert unmarked_chat(second.messages) == [
        said("user", "Plan."),
        said("assistant", "Go."),
        said("user", "Cheaper."),
    ]


def test_a_line_that_is_a_list_of_messages_is_one_request(load):
    loaded = load([CHAT[:1] + [said("user", "Hi")]] * 2)  # noqa: RUF005
    assert (loaded.report.used, len(loaded.first.messages)) == (2, 2)


def test_single_prompts_follow_one_another_as_turns(load):
    maker = load([{"prompt": "one"}, {"prompt": "two"}], turns=2).maker()
    second = maker.follow(first := maker.make(), "x", 1)
    assert ({unmarked(first.text), second.text}, second.later) == ({"one", "two"}, ())


def test_a_log_shares_what_it_really_shares_and_nothing_else(load):
    opening = [CHAT[0], said("user", "Hi")]
    records = [
        {"messages": each} for each in (opening, [*opening, said("assistant", "Yes?"), said("user", "Bye")])
    ]
    loaded = load(records)
    sent = loaded.make(2, worker=0, workers=2) + loaded.make(2, worker=1, workers=2) + loaded.make(2, stage=1)
    assert len({prompt.messages[0]["content"] for prompt in sent}) == 1
    starts = [prompt.messages[1]["content"] for prompt in sent]
    assert (starts[0], starts[1], starts[4], len(set(starts))) == (starts[2], starts[3], starts[5], 3)
    assert load(records).first.messages[0] != sent[0].messages[0]
    assert len({prompt.text for prompt in load(records[:1] * 5).make(10)}) == 10


def test_a_document_in_a_system_prompt_is_not_found_again_on_the_next_pass(load):
    records = [{"messages": [said("system", f"Use page {page}."), said("user", "Hi")]} for page in range(3)]
    assert len({prompt.messages[0]["content"] for prompt in load(records).make(9)}) == 9


NAMES = st.sampled_from(
    """messages conversations turns body request params role from content value type text prompt question context
    input system history image image_url tools tool_calls temperature stop extra_body max_tokens usage response
    choices message input_length hash_ids timestamp data""".split()  # noqa: SIM905
)
WORDS = st.sampled_from(
    ["user", "assistant", "system", "tool", "text", "image", "", " ", "a b", "[", "{}", "\ud83d"]
)
VALUES = st.recursive(
    WORDS | st.sampled_from([None, True, 0, 7, -1, 1.5, 10**30, CHAT, CHAT[0], CHAT[2], IMAGE, SHAREGPT]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=4),
    max_leaves=8,
)


@settings(max_examples=150, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.dictionaries(NAMES, VALUES, max_size=4),
    st.sampled_from([{}, {"turns": 2}, {"chat": False}, {"replay": True}]),
)
def test_any_record_is_sent_or_refused_with_its_cause(load, record, how):
    try:
        maker = load([record], **how).maker()
    except RunFailed as failure:
        assert "line 1" in failure.cause or "no prompt to send" in failure.cause
    else:
        prompt = maker.make()
        assert (maker.follow(prompt, "x", 1) if prompt.later else prompt).output_tokens > 0


def test_nothing_is_left_out_or_capped_unless_asked(load):
    records = [{"prompt": "word " * 5000, "max_tokens": 3000}] + [{"prompt": "a"}] * 1500
    report = load(records).report
    assert (report.used, report.filtered, report.shortened, report.longest_tokens) == (1501, {}, {}, 8006)
    assert load(records, workload={"maxOutputLen": 9}).report.shortened == {
        "capped by maxOutputLen (9 tokens)": 1
    }


def test_a_file_beyond_what_workers_hold_is_sampled_evenly_but_never_replayed(load, monkeypatch):
    for limit in ("MAX_SAMPLE_BYTES", "MAX_REPLAY_BYTES"):
        monkeypatch.setattr(pools, limit, 8000)
    records = [{"timestamp": n, "prompt": f"text {n}", "output_tokens": n} for n in range(1, 2001)]
    loaded = load(records)
    lengths = [prompt.output_tokens for prompt in loaded.sent]
    assert sum(lengths) / len(lengths) == pytest.approx(1000, rel=0.15)
    assert loaded.report.used + sum(loaded.report.filtered.values()) == 2000
    assert 8100 > len(loaded.pool.texts) > 7900
    assert load(records, replay=True, prompts={"busiest": "1m"}).report.used == 60
    with pytest.raises(RunFailed, match="too large to replay"):
        load(records, replay=True)


def test_prompts_too_long_for_the_server_are_reported(load):
    def check(short, limit):
        loaded = load([{"prompt": "word " * 900, "max_tokens": 94}] + [{"prompt": "a"}] * short)
        return check_server_limit(loaded.workload, loaded.pool, loaded.report, limit)

    assert check(1, 1000) is None
    assert "1 of the 201 prompts" in check(200, 999)
    with pytest.raises(RunFailed, match=r"1 of the 2 prompts .* server's 999 tokens .* about 1,000"):
        check(1, 999)


START = datetime(2026, 1, 5, 9)
TRACED = [(0, 470, 18), (2.5, 30, 0), (1, 0, 0), (1.5, 1090, 7)]
TRACES = {
    "burstgpt.csv": "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type\n"
    + "".join(f"{at + 5},Small,{asked},{got},{asked + got},API log\n" for at, asked, got in TRACED),
    "azure.csv": "TIMESTAMP,ContextTokens,GeneratedTokens\n"
    + "".join(f"2026-01-05 09:00:{at:010.7f},{asked},{got}\n" for at, asked, got in TRACED),
    "mooncake.jsonl": [
        {"timestamp": at * 1000, "input_length": i, "output_length": o} for at, i, o in TRACED
    ],
    "bailian.jsonl": [
        {"chat_id": 1, "timestamp": at, "input_length": i, "output_length": o} for at, i, o in TRACED
    ],
    "unix.jsonl": [
        {"created": (1.8e9 + at) * 1000, "usage": {"prompt_tokens": i, "completion_tokens": o}}
        for at, i, o in TRACED
    ],
    "named.jsonl": [{"time_ms": at * 1000, "input_tokens": i, "output_tokens": o} for at, i, o in TRACED],
    "trace.parquet": pa.table(
        {
            "timestamp": pa.array(
                [START + timedelta(seconds=each[0]) for each in TRACED], pa.timestamp("ns")
            ),
            "ContextTokens": [each[1] for each in TRACED],
            "GeneratedTokens": [each[2] for each in TRACED],
        }
    ),
}


@pytest.mark.parametrize("name", TRACES)
def test_a_trace_gives_its_lengths_at_its_times(load, name):
    loaded = load(TRACES[name], name, replay=True)
    shares = [
        [(at, count_words(prompt.text), prompt.output_tokens) for at, prompt in maker.replay()]
        for maker in (loaded.maker(worker=worker, workers=2) for worker in (0, 1))
    ]
    assert shares == [[(0, 470, 18), (2.5, 30, 1)], [(1.5, 1090, 7)]]
    assert (loaded.pool.span_s, loaded.report.filtered) == (2.5, {"with no prompt": 1})
    assert survey_file(loaded.workload, loaded.path, 0, False).span_s == 2.5


def test_a_unit_of_time_that_was_assumed_is_said_and_can_be_set(load):
    records = TRACES["mooncake.jsonl"]
    assert "read as milliseconds" in load(records, replay=True).report.notes[0]
    loaded = load(records, prompts={"timeUnit": "s"}, replay=True)
    assert (loaded.pool.span_s, loaded.report.notes) == (2500, [])


@pytest.mark.parametrize(
    ("time", "message"),
    [
        (None, "has no time"),
        ("yesterday at 9", "not a date"),
        ("1,500", "not a number"),
        ("nan", "not a number"),
    ],
)
def test_times_matter_only_to_a_replay(load, time, message):
    records = [{"prompt": "a", "timestamp": time}]
    assert load(records).report.used == 1
    with pytest.raises(RunFailed, match=f"line 1: .*{message}"):
        load(records, replay=True)


@pytest.mark.parametrize("block", [16, 512])
def test_a_trace_shares_the_blocks_that_it_names(load, block):
    ids = [[0, 1, 2], [0, 1, 7], ["a", "b", "c"]]
    loaded = load([{"input_length": 3 * block - 5, "output_length": 1, "hash_ids": each} for each in ids])
    first, second, third, again = (prompt.text.split() for prompt in loaded.make(4))
    shared = 2 * block
    assert (len(first), first[:shared]) == (3 * block - 5, second[:shared])
    assert first[shared : shared + 6] != second[shared : shared + 6]
    assert (
        len({tuple(words[:6]) for words in (first, third, again, loaded.make(1, stage=1)[0].text.split())})
        == 4
    )
    assert loaded.make(1, worker=1, workers=2)[0].text.split() == second
