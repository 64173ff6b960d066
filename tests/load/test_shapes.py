"""What reaches the server, and what the result says, for each shape of load."""

import itertools
import json
from collections import Counter

import pytest

from servefit.load.config.summary import headline_lines, summary_lines, verdict_lines
from tests.load.runs import marks, requests
from tests.load.servers import (
    DONE_EVENT,
    MODEL,
    Refused,
    chat_event,
    embeddings,
    openai,
    serving,
    usage_event,
)

SECRET = "s3cret-of-the-team"


def numbered_replies():
    """It reasons, answers with its reply's number, and has all but the last message in its cache."""
    numbers = itertools.count()

    def answer(request):
        if not request.body:
            return openai(request)
        sizes = [len(message["content"].split()) for message in request.body["messages"]]
        deltas = [{"reasoning": "hmm"}, {"content": f"reply{next(numbers)}"}, {"content": " café"}]
        usage = usage_event(3, sum(sizes), prompt_tokens_details={"cached_tokens": sum(sizes[:-1])})
        return iter([*map(chat_event, deltas), usage, DONE_EVENT])

    return answer


def test_headers_and_an_extra_body_reach_every_worker_and_no_value_is_kept(start):
    def echoing(request):
        if len(server.bodies) == 3:
            raise Refused(403, {"error": f"{request.headers['X-Team']} is over its quota"})
        return openai(request)

    extra = {"chat_template_kwargs": {"enable_thinking": False}, "ignore_eos": None}
    env = {
        "SERVEFIT_HEADERS": f"x-team: {SECRET}\nAuthorization: Basic abcdefg\nX-Model: {MODEL}",
        "SERVEFIT_API_KEY": "unused",
    }
    with serving(echoing) as server:
        run = start(server.url, requests(8, extraBody=extra), workers=2, env=env)
        result = run.result()
    assert {(each.headers["X-Team"], each.headers["Authorization"]) for each in server.requests} == {
        (SECRET, "Basic abcdefg")
    }
    for body in server.bodies:
        assert body.keys() == {
            "model",
            "messages",
            "max_tokens",
            "stream",
            "stream_options",
            "chat_template_kwargs",
        }
    assert result.stages[0].failures[0].sample == "[hidden] is over its quota"
    assert not [file for file in run.out.parent.rglob("*.*") if SECRET in file.read_text()]


def test_a_server_that_refuses_max_tokens_gets_the_newer_key_and_the_verdict_says_so(start):
    def strict(request):
        if "max_tokens" in (request.body or {}):
            message = "Unsupported parameter: 'max_tokens' is not supported with this model."
            raise Refused(400, {"error": {"message": message}})
        return openai(request)

    with serving(strict) as server:
        result = start(server.url, {"stages": [{"users": 1, "requests": 2}] * 2}).result()
    assert [body.get("max_completion_tokens") for body in server.bodies] == [None, 5, 5, 5, 5]
    assert [stage.requests.succeeded for stage in result.stages] == [2, 2]
    assert "The server refused max_tokens" in result.verdict.notes[0]


def test_conversations_hold_what_the_server_answered_with_two_workers(start):
    workload = requests(12, turns=3, thinkTime="50ms", prompts={"promptTokens": 200, "outputTokens": 3})
    with serving(numbered_replies()) as server:
        run = start(server.url, workload, workers=2)
        result = run.result()
    histories = [body["messages"] for body in server.bodies]
    assert Counter(map(len, histories)) == {1: 4, 3: 4, 5: 4}
    assert all(history[:-2] in histories for history in histories if len(history) > 1)
    replies = {history[-2]["content"] for history in histories if len(history) > 1}
    assert len(replies) == 8 and replies < {f"reply{number} café" for number in range(12)}
    (stage,) = result.stages
    assert [
        (each.turn, each.requests, each.mean_prompt_tokens, each.cached_share) for each in stage.turns
    ] == [
        (1, 4, 200, 0),
        (2, 4, 402, round(202 / 402, 4)),
        (3, 4, 604, round(404 / 604, 4)),
    ]
    assert stage.cached_share == pytest.approx(606 / 1206, abs=1e-5) and "less_work" not in marks(stage)
    text = "\n".join(summary_lines(result))
    assert "Median time to first token by turn" in text and "50% of the prompt tokens." in text
    rows = sorted((row for row in run.rows if row["worker"] == "0"), key=lambda row: float(row["sent_s"]))
    assert [row["turn"] for row in rows] == list("123123")
    for row, following in itertools.pairwise(rows):  # timers may fire a little early
        assert float(following["sent_s"]) - float(row["sent_s"]) > 0.02


def test_a_stage_that_never_reaches_the_last_turn_is_not_trusted(start):
    with serving(numbered_replies()) as server:
        result = start(server.url, requests(2, users=1, turns=3)).result()
    assert "too few conversations reached their last turn" in " ".join(result.verdict.reasons)


def test_an_embedding_server_is_judged_in_input_tokens(start):
    workload = {
        "protocol": "openai-embeddings",
        "batchSize": 4,
        "prompts": {"promptTokens": 12},
        "stages": [{"users": 1, "requests": 10}, {"users": 2, "requests": 10}],
        "slo": {"latencyP50": "1m"},
    }
    with serving(embeddings) as server:
        result = start(server.url + "/v1/embeddings", workload, workers=2).result()
    texts = [text for body in server.bodies for text in body["input"]]
    assert len(server.bodies) == 20 and len(set(texts)) == 80
    assert [(stage.prompt_tokens, stage.output_tokens) for stage in result.stages] == [(480, 0)] * 2
    rates = [stage.throughput.prompt_tokens_per_s for stage in result.stages]
    assert result.verdict.met and result.verdict.prompt_tokens_per_s == max(rates)
    assert f"{max(rates):,.1f} input tokens/s" in "\n".join(summary_lines(result))


def test_an_embedding_that_is_missing_is_a_failure(start):
    with serving(lambda _: {"data": [{"embedding": [0.5]}]}) as server:
        workload = requests(1, protocol="openai-embeddings", batchSize=2, prompts={})
        run = start(server.url, workload, target={"model": MODEL})
        assert "1 embeddings came for 2 texts" in run.failure()


def test_a_reply_that_never_answers_misses_a_target_for_the_first_answer(start):
    def reasoning(request):
        answers = len(server.bodies) % 4
        deltas = [{"reasoning": "hmm"}, {"content": "Yes"} if answers else {"reasoning": "hmm"}]
        return iter([*map(chat_event, deltas), usage_event(2), DONE_EVENT])

    slo = {"firstAnswerP50": "1m", "firstAnswerP90": "1m"}
    with serving(reasoning) as server:
        result = start(server.url, requests(20, users=1, slo=slo), target={"model": MODEL}).result()
    (stage,) = result.stages
    assert [(check.target, check.met) for check in stage.checks[:2]] == [
        ("firstAnswerP50", True),
        ("firstAnswerP90", False),
    ]
    assert (stage.requests.unanswered, stage.first_answer_ms.count, stage.goodput.share) == (5, 15, 0.75)
    assert "5 replies ended while the model was still reasoning" in " ".join(result.verdict.notes)


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return {"file": str(path)}


TOOL = {"type": "function", "function": {"name": "track", "parameters": {"type": "object"}}}
LOGGED = {
    "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Where is it?"}],
    "tools": [TOOL],
    "temperature": 0.2,
    "max_completion_tokens": 9,
}


def test_a_logged_request_goes_out_whole_and_its_tools_may_end_the_reply(start, tmp_path):
    prompts = write_lines(tmp_path / "log.jsonl", [LOGGED])
    with serving(numbered_replies()) as server:
        result = start(server.url, requests(2, prompts=prompts, extraBody={"temperature": 1})).result()
    for body in server.bodies:
        assert [each["role"] for each in body["messages"]] == ["system", "user"]
        assert (body["tools"], body["temperature"], body["max_tokens"]) == ([TOOL], 1, 9)
        assert not body.keys() & {"ignore_eos", "max_completion_tokens"}
    assert result.stages[0].requests.stopped_early == 2 and "less_work" not in marks(result.stages[0])


def test_nothing_is_sent_if_the_protocol_or_the_server_cannot_take_the_file(start, tmp_path):
    logged = write_lines(tmp_path / "log.jsonl", [LOGGED])
    long = write_lines(tmp_path / "long.jsonl", [{"prompt": "sea " * 900}])
    with serving(lambda _: {"data": [{"id": MODEL, "max_model_len": 512}]}) as server:
        runs = {
            "have messages, tools, which openai-completions cannot carry": start(
                server.url, requests(1, prompts=logged, protocol="openai-completions")
            ),
            "more than the server's 512 tokens": start(server.url, requests(1, prompts=long)),
            "the server accepts 512": start(server.url, requests(1, prompts={})),
        }
        for cause, run in runs.items():
            assert cause in run.failure()
    assert not server.bodies


def test_a_file_is_judged_by_its_own_lengths_and_not_by_the_bounds_on_them(start, tmp_path):
    def limited(request):
        return openai(request) if request.body else {"data": [{"id": MODEL, "max_model_len": 512}]}

    short = write_lines(tmp_path / "short.jsonl", [{"prompt": "Hi"}])
    with serving(limited) as server:
        result = start(server.url, requests(2, prompts=short, maxPromptLen=4000, maxOutputLen=8)).result()
    assert result.stages[0].requests.succeeded == 2


def test_the_line_after_the_headline_says_that_much_of_the_file_was_left_out(start, tmp_path):
    prompts = write_lines(
        tmp_path / "mixed.jsonl",
        [
            {"prompt": "sea " * words, "rationale": "It is a long column of text, and not sent."}
            for words in (5, 900, 900, 900)
        ],
    )
    with serving(openai) as server:
        result = start(server.url, requests(1, prompts=prompts, maxPromptLen=100)).result()
    assert headline_lines(result)[1].startswith("Left out: 75% of the file's 4 prompts")
    assert "rationale" in " ".join(result.verdict.notes)


def test_two_workers_replay_each_row_once_at_its_own_time_and_at_each_speed(start, tmp_path):
    times = [0, 200, 200, 3000, 9000]
    rows = [{"timestamp": at, "input_length": 20 + n, "output_length": 2} for n, at in enumerate(times)]
    prompts = write_lines(tmp_path / "trace.jsonl", rows) | {"timeUnit": "ms"}
    stages = [{"replay": 10}, {"replay": 5, "duration": "1s"}]
    with serving(openai) as server:
        run = start(server.url, {"prompts": prompts, "stages": stages}, workers=2)
        result = run.result()
    sent = [(int(row["prompt_tokens"]), float(row["intended_s"])) for row in run.rows]
    assert sorted(sent[:5]) == [(20 + n, at / 10_000) for n, at in enumerate(times)]
    assert sorted(sent[5:]) == [(20 + n, at / 5_000) for n, at in enumerate(times[:4])]
    whole = result.stages[0]
    assert (str(whole.load), whole.worst_minute.requests, whole.over_time[0].requests) == ("10x replay", 5, 5)
    text = "\n".join(verdict_lines(result))
    assert "Worst minute of the 10x replay" in text and "Stage 2 replays only the first 5s" in text
