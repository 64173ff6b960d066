"""Ten public bug reports on other LLM load generators. In `receive`, read number n arrives at second n."""

import signal
import time

import pytest

from servefit.load.config.errors import RequestFailed
from servefit.load.traffic.tokenizer import load_tokenizer
from tests.load.runs import requests
from tests.load.servers import DONE_EVENT, ROLE_EVENT, chat_event, openai, serving, sse, usage_event
from tests.load.wire import HEAD, chunk, measure, receive, receive_events


def said(*words, key="content"):
    return [chat_event({key: word}) for word in words]


def test_the_role_chunk_is_not_the_first_token():
    """https://github.com/vllm-project/vllm/pull/3768"""
    row, gaps = measure(receive_events(ROLE_EVENT, *said("", "a", "b"), usage_event(2), DONE_EVENT))
    assert (row.ttft, gaps) == (3, [1])


@pytest.mark.parametrize("key", ["reasoning", "reasoning_content"])
def test_reasoning_is_output_and_the_answer_is_timed_apart(key):
    """https://github.com/vllm-project/guidellm/issues/737"""
    events = ROLE_EVENT, *said("hm", "hm", "so", key=key), *said("4", "2"), usage_event(5), DONE_EVENT
    row, _ = measure(receive_events(*events))
    assert (row.ttft, row.first_answer, row.tpot) == (2, 5, 1)


def test_a_chunk_is_not_a_token():
    """https://github.com/vllm-project/vllm/issues/27485"""
    row, gaps = measure(receive_events(*said("a", " b c d e", " f g h i"), usage_event(9), DONE_EVENT))
    assert (row.output_tokens, row.tpot, gaps) == (9, 0.25, [1, 1])


def test_a_stream_that_ends_in_an_error_is_in_no_success_figure(start):
    """https://github.com/vllm-project/vllm/pull/57519"""

    def every_other_fails(request):
        if request.body and len(server.bodies) % 2:
            return iter([*said("a", "b"), usage_event(2), sse({"error": {"message": "died"}}), DONE_EVENT])
        return openai(request)

    with serving(every_other_fails) as server:
        (stage,) = start(server.url, requests(6, users=1)).result().stages
    assert [(each.cause, each.count, each.sample) for each in stage.failures] == [("error_object", 3, "died")]
    assert (stage.output_tokens, stage.ttft_ms.count, stage.latency_ms.count, stage.itl_ms.count) == (
        15,
        3,
        3,
        12,
    )
    assert stage.throughput.output_tokens_per_s * stage.duration_s == pytest.approx(15, rel=1e-4)


def test_without_usage_the_whole_text_is_counted_once_with_no_bos(start, tokenizer):
    """https://github.com/kubernetes-sigs/inference-perf/pull/566"""
    assert load_tokenizer(tokenizer)("") == 0
    with serving(lambda _: iter([*said("wa", "ter", " fa", "ll"), DONE_EVENT])) as server:
        (stage,) = start(server.url, requests(3, tokenizer=tokenizer), target={"model": "m"}).result().stages
    assert (stage.output_tokens, stage.token_source) == (3 * 2, "tokenizer")


def test_an_event_split_at_any_byte_is_healthy():
    """https://github.com/modelscope/evalscope/issues/1638"""
    whole = HEAD + b"".join(map(chunk, [*said("a", "b"), DONE_EVENT, b""]))
    assert {receive([whole[:at], whole[at:]], parse_after={1}).text() for at in range(1, len(whole))} == {
        "ab"
    }


def test_a_character_split_between_reads_is_kept():
    """https://github.com/vllm-project/vllm/pull/50868"""
    body = b"".join([*said("時計", "🙂"), DONE_EVENT])
    assert receive_events(*(bytes([byte]) for byte in body)).text() == "時計🙂"
    with pytest.raises(RequestFailed, match="truncated"):
        receive_events(body[: body.index("時".encode()) + 1])


def test_a_backlog_shows_in_the_latency_from_the_intended_time(start):
    """https://github.com/vllm-project/guidellm/issues/1048"""
    with serving(openai) as server:
        run = start(server.url, {"stages": [{"rate": 20, "requests": 40, "arrivals": "constant"}]})
        run.until(lambda: server.bodies)
        run.process.send_signal(signal.SIGSTOP)
        time.sleep(1)
        run.process.send_signal(signal.SIGCONT)
        result = run.result()
    (stage,) = result.stages
    assert [
        float(row["intended_s"]) for row in sorted(run.rows, key=lambda row: float(row["intended_s"]))
    ] == [number / 20 for number in range(40)]
    assert (
        min(stage.send_lag_ms.p99, stage.ttft_from_intended_ms.p99, stage.latency_from_intended_ms.p99) > 900
    )
    assert stage.latency_from_intended_ms.mean == pytest.approx(
        stage.latency_ms.mean + stage.send_lag_ms.mean, rel=1e-4
    )
    assert "generator_lag" in [mark.kind for mark in stage.marks]
    assert not result.verdict.trusted


def openings(server):
    return [tuple(body["messages"][0]["content"].split()[:6]) for body in server.bodies]


def test_no_prompt_comes_again_in_another_stage_or_run_even_with_the_same_seed(start):
    """https://github.com/vllm-project/vllm/issues/52884"""

    def with_cache_figures(request):
        usage = usage_event(1, prompt_tokens_details={"cached_tokens": 2})
        return iter([*said("a"), usage, DONE_EVENT]) if request.body else openai(request)

    stages = [{"users": 1, "requests": 10}] * 2
    with serving(with_cache_figures) as server:
        first = start(
            server.url, {"stages": stages, "prompts": {"promptTokens": {"min": 8, "max": 99}}}
        ).result()
        prompts = first.run.workload["prompts"] | {"seed": first.run.seed}
        start(server.url, first.run.workload | {"prompts": prompts}).result()
    rests = [body["messages"][0]["content"].split()[6:] for body in server.bodies]
    assert (len(set(openings(server))), rests[:20]) == (40, rests[20:])
    assert first.stages[0].cached_prompt_tokens == 10 * 2


def test_workers_send_different_prompts(start):
    """https://github.com/kubernetes-sigs/inference-perf/pull/340"""
    with serving(openai) as server:
        run = start(server.url, requests(60, prompts={"promptTokens": 16, "seed": 1}), workers=2)
        run.result()
    assert {row["worker"] for row in run.rows} == {"0", "1"}
    rests = {tuple(body["messages"][0]["content"].split()[6:]) for body in server.bodies}
    assert (len(set(openings(server))), len(rests)) == (60, 60)
