"""From requests with known times to a stage's figures, and from those to the verdict."""

import json

import pytest

from servefit.load.config.stages import MAX_STAGES
from servefit.load.config.summary import summary_lines
from servefit.load.master.judge import shrink
from servefit.load.master.marks import generator_marks, shortfall_marks
from servefit.load.result import MAX_RESULT_BYTES, Mark
from servefit.load.worker.messages import UNFINISHED, Row
from tests.load.figures import TEN_SECONDS, lags, ok, result_of, stage_of, workload_of
from tests.load.servers import DONE_EVENT, chat_event, usage_event
from tests.load.wire import measure, receive_events


def test_the_warm_up_is_in_no_count_or_time():
    rows = [ok(0, ttft=3, warmup=True, share=0), Row(1, 1, warmup=True, cause="http_500"), ok(5), ok(6)]
    stage = stage_of(rows, workload_of(warmup="5s"))
    assert stage.requests.model_dump(exclude_defaults=True) == {"succeeded": 2, "warmup": 2}
    assert (stage.output_tokens, stage.duration_s, stage.failures) == (22, 10, [])
    assert (stage.ttft_ms.max, stage.tpot_ms.max, stage.latency_ms.max) == (1000, 100, 2000)
    assert (stage.throughput.output_tokens_per_s, stage.mean_concurrency) == (2.2, 0.4)


def test_throughput_takes_only_the_output_that_arrived_in_the_window():
    call = receive_events(*[chat_event({"content": "a"})] * 8, usage_event(8), DONE_EVENT)
    assert measure(call, window=(2.5, 6.5))[0].share == 0.5
    stage = stage_of([ok(8.5, share=0.5, at_end=True)])
    assert (stage.output_tokens, stage.requests.in_flight_at_end, stage.drain_s) == (11, 1, 0.5)
    assert (stage.throughput.output_tokens_per_s, stage.throughput.requests_per_s) == (0.55, 0.05)


@pytest.mark.parametrize(("stage", "streamed"), [({"users": 1, "requests": 1}, True), (TEN_SECONDS, False)])
def test_otherwise_the_window_lasts_until_the_last_reply(stage, streamed):
    assert stage_of([ok(9, ttft=10)], workload_of(stage), streamed=streamed).duration_s == 20


def test_goodput_counts_requests_that_keep_every_limit():
    slo = {"ttftP50": "1s", "ttftP95": "2s", "itlP99": "1s"}
    rows = [ok(ttft=1.5), ok(ttft=3), ok(gap=2), Row(0, 1, cause="stalled")]
    goodput = stage_of(rows, workload_of(slo=slo)).goodput
    assert (goodput.share, goodput.requests_per_s, goodput.output_tokens_per_s) == (0.25, 0.1, 1.1)


def test_unfinished_requests_and_those_of_a_lost_worker_count_against_the_targets():
    rows, workload = [ok(), Row(9, 5, cause=UNFINISHED, at_end=True)], workload_of(slo={"ttftP95": "9s"})
    stage = stage_of(rows, workload, in_flight=2, stopped_sending_at=None)
    assert (stage.requests.unfinished, stage.requests.in_flight_at_end) == (3, 3)
    assert [(check.target, check.observed) for check in stage.missed] == [("maxErrorRate", 0.75)]


def test_a_target_that_could_not_be_measured_is_missed():
    stage = stage_of([ok(tokens=1)], workload := workload_of(slo={"tpotP95": "1s"}))
    assert "tpotP95 could not be measured" in "\n".join(summary_lines(result_of([stage], workload)))


def test_rare_causes_are_grouped_but_all_counted():
    stage = stage_of([Row(0, 1, cause=f"http_{500 + n}") for n in range(9) for _ in range(9 - n)])
    assert [each.count for each in stage.failures] == [9, 8, 7, 6, 5, 4 + 3 + 2 + 1]


@pytest.mark.parametrize(
    ("rows", "report", "expected"),
    [
        ([ok()], {"cpu_s": 8, "loop_lags": lags(0.05)}, []),
        ([ok()], {"cpu_s": 9}, ["generator_cpu"]),
        ([ok(ttft=0.1)], {"loop_lags": lags(0.05)}, ["generator_lag"]),
        ([ok(sent=1, intended=0.5)], {}, ["generator_lag"]),
    ],
)
def test_the_generator_marks_its_own_strain(rows, report, expected):
    assert [mark.kind for mark in generator_marks(stage_of(rows, **report))] == expected


@pytest.mark.parametrize(
    ("sent", "fell_behind", "marked"), [(2, False, 0), (2, True, 1), (1, False, 1), (0, False, 1)]
)
def test_a_stage_that_sent_less_than_it_should_is_marked(sent, fell_behind, marked):
    workload = workload_of({"rate": 1, "requests": 2})
    assert (
        len(list(shortfall_marks(stage_of([ok()] * sent, workload), workload.stages[0], fell_behind)))
        == marked
    )


def test_the_verdict_is_the_busiest_stage_within_the_targets():
    workload = workload_of(slo={"ttftP95": "2s"})
    loads = [[ok()], [ok()] * 3, [ok(ttft=5)] * 9, [ok()] * 2]
    stages = [stage_of(rows, workload, index) for index, rows in enumerate(loads)]
    verdict = result_of(stages, workload).verdict
    assert (verdict.met, verdict.best_stage, verdict.output_tokens_per_s, verdict.trusted) == (
        True,
        1,
        3.3,
        True,
    )

    stages[2].marks = [Mark(kind="generator_cpu", message="busy")]
    assert result_of(stages, workload).verdict.reasons == ["stage 3: busy"]
    stages[1].marks = [Mark(kind="interrupted", message="")]
    verdict = result_of(stages, workload, "interrupted").verdict
    assert (verdict.best_stage, verdict.trusted) == (3, False)


def test_without_targets_a_failing_stage_is_not_the_best():
    stages = [stage_of([ok()]), stage_of([*[ok()] * 9, Row(0, 1, cause="http_503")], index=1)]
    verdict = result_of(stages, workload_of()).verdict
    assert (verdict.met, verdict.best_stage) == (None, 0)


def test_the_largest_result_fits_in_an_annotation():
    slo = {
        f"{metric}P{percent}": "1s" for metric in ("ttft", "tpot", "latency") for percent in (50, 90, 95, 99)
    }
    workload = workload_of({"rate": 1, "duration": "10s"}, slo=slo)
    rows = [Row(0, 1, cause=f"http_50{n}", detail="時" * 300) for n in range(9)]
    rows += [ok(1, ttft=1 / 3, intended=1 / 7, first_answer=2 / 3)]
    stages = [stage_of(rows, workload, index) for index in range(MAX_STAGES)]
    for stage in stages:
        stage.marks = [Mark(kind="server_disrupted", message="x" * 300) for _ in range(4)]
    shrink(result := result_of(stages, workload))
    assert len(json.dumps(result.model_dump(mode="json"), separators=(",", ":"))) <= MAX_RESULT_BYTES
