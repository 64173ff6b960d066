"""Whether the verdict on a server of known capacity is true, or says that it may not be."""

import random
import statistics

import pytest

from servefit.load.config.stages import WINDOW_CAP_S
from servefit.load.config.workload import DRAIN_CAP_S, WARMUP_CAP_S, Workload
from servefit.load.master import drain
from servefit.load.master.marks import generator_marks, stage_marks
from servefit.load.master.stage_stats import StageStats
from servefit.load.master.trend import MAX_BINS, Series
from servefit.load.result import Mark, ServerMetrics
from servefit.load.worker.messages import UNFINISHED, Report, Row
from tests.load.figures import lags, ok, result_of, stage_of, workload_of
from tests.load.simulation import NOTHING, BatchingServer, Server, simulate

TEN_A_SECOND = Server(slots=4)
SLOW_PREFILL = Server(prefill_s=0.2, token_s=0.1, tokens=(64, 64))
STALLING = Server(tokens=(16, 16), stalls=(20, 6))
TTFT = {"ttftP95": "3s"}


def kinds(stage):
    return [mark.kind for mark in stage.marks]


def test_the_opening_is_left_out_by_default_and_marked_where_it_decides():
    stage = simulate(SLOW_PREFILL, {"users": 24}, slo={"ttftP95": "1s"})
    assert (stage.met, stage.marks, stage.ttft_ms.count >= 100) == (True, [], True)
    stage = simulate(SLOW_PREFILL, {"users": 24, "duration": "40s"}, slo={"ttftP95": "1s"}, warmup="0s")
    assert (stage.met, kinds(stage), stage.warmup_s, stage.duration_s) == (False, ["unsettled"], 0, 40)


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_neither_slow_replies_nor_the_seed_change_the_rate(seed, streamed):
    server = Server(token_s=0.5, tokens=(20, 20), streamed=streamed)
    stage = simulate(server, {"rate": 1}, seed, slo={"latencyP95": "15s"})
    assert (stage.met, stage.marks) == (True, [])
    assert stage.throughput.requests_per_s == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize("arrivals", ["constant", "poisson"])
@pytest.mark.parametrize("seed", range(3))
def test_a_rate_is_met_only_if_the_queue_does_not_grow(arrivals, seed):
    under, over = (
        simulate(TEN_A_SECOND, {"rate": rate, "arrivals": arrivals}, seed, slo={"ttftP95": "1m"})
        for rate in (8, 11)
    )
    assert (under.met, under.marks, over.marks) == (True, [], [])
    assert [check.target for check in over.missed] == ["queueGrowth"]


def test_an_engine_that_admits_everything_shows_its_queue_as_slower_streams():
    workload = workload_of({"rate": 2, "duration": "60s", "arrivals": "constant", "warmup": "0s"})
    stats = StageStats(0, workload.stages[0], workload, streamed=True)
    for sent in range(100):
        stats.add(Row(sent / 2, 1 + sent / 10, ttft=0.1, last_token=1 + sent / 10, output_tokens=10))
    assert stats.growth().certain


@pytest.mark.parametrize(
    ("server", "stage", "settings", "kind"),
    [
        (TEN_A_SECOND, {"users": 2, "requests": 99}, {"slo": TTFT}, "too_few_samples"),
        (Server(token_s=1), {"users": 1}, {"slo": TTFT}, "too_few_samples"),  # even at the cap
        (SLOW_PREFILL, {"users": 8, "requests": 8}, {}, "unsettled"),
        (Server(token_s=1), {"rate": 4, "duration": "30s"}, {"warmup": "0s"}, "unsettled"),
        (Server(slow_until=20), {"users": 4, "duration": "30s"}, {}, "unsettled"),
        (STALLING, {"users": 16, "duration": "30s"}, {}, "uncertain"),
        (Server(hangs=tuple(range(4, 20, 2))), {"users": 16}, {"slo": {"maxErrorRate": 0.1}}, "not_served"),
        (TEN_A_SECOND, {"rate": 20}, {}, "unsettled"),
        (Server(), {"users": 8, "duration": "10s", "spawnRate": 1}, {}, "load_not_reached"),
    ],
)
def test_what_a_stage_did_not_show_is_marked(server, stage, settings, kind):
    assert kinds(simulate(server, stage, **settings)) == [kind]


def test_requests_that_hang_since_the_warm_up_count_as_failed():
    stage = simulate(Server(token_s=0.2, hangs=tuple(range(4, 20, 2))), {"users": 16}, slo=TTFT)
    assert (stage.met, stage.requests.failed) == (False, 8)


@pytest.mark.parametrize(("server", "tokens_per_s"), [(STALLING, 230), (Server(slow_until=20), 80)])
def test_an_uneven_stage_runs_on_until_its_throughput_is_known(server, tokens_per_s):
    stage = simulate(server, {"users": 16 if server is STALLING else 4})
    assert (stage.marks, stage.duration_s > 60) == ([], True)
    assert stage.throughput.output_tokens_per_s == pytest.approx(tokens_per_s, rel=0.08)


@pytest.mark.parametrize(("share", "seed"), [(0.7, 0), (1.08, 0), (1.08, 2)])
def test_heavy_tailed_lengths_are_met_only_below_the_ceiling(share, seed):
    rng = random.Random(7)
    lengths = [min(1500, 1 + int(rng.lognormvariate(3.5, 1.1))) for _ in range(5000)]
    rate = round(share * 24 / (statistics.mean(lengths) * 0.04), 2)
    stage = simulate(
        BatchingServer(24, token_s=0.04, tokens=lengths), {"rate": rate}, seed, slo={"ttftP95": "8s"}
    )
    assert (stage.met and not stage.marks) == (share < 1)


def test_a_false_alarm_that_ends_a_stage_of_uneven_lengths_early_leaves_it_untrusted(monkeypatch):
    alarms = iter([True])
    monkeypatch.setattr(StageStats, "clearly_missed", lambda *_: next(alarms, False))
    server = BatchingServer(24, token_s=0.04, tokens=[10] * 9 + [200])
    stage = simulate(server, {"rate": 10}, slo={"ttftP95": "8s"})
    assert (stage.met, round(stage.duration_s), kinds(stage)) == (True, 30, ["unsettled"])


@pytest.mark.parametrize(("counted", "differ"), [(110, False), (101, False), (60, True), (300, True)])
def test_the_tokens_are_checked_against_the_servers_own_counter(counted, differ):
    workload = workload_of()
    stats = StageStats(0, workload.stages[0], workload, streamed=True)
    stats.add_report("worker", Report(0, [], NOTHING, NOTHING, 0, 10, 0, 0, stopped_sending_at=10))
    for number in range(10):
        stats.add(ok(number // 2 * 2))
    stage = stats.result()
    stage.server = ServerMetrics(output_tokens=counted)
    stage.marks = list(stage_marks(stage, workload.stages[0], workload, stats))
    assert kinds(stage) == (["counts_differ"] if differ else [])


def test_a_clear_miss_needs_no_more_samples():
    stage = simulate(Server(token_s=0.5), {"users": 1}, slo={"latencyP99": "1s"})
    assert (stage.met, stage.marks, stage.duration_s < 35) == (False, [], True)


@pytest.mark.parametrize(
    ("more", "ran"), [({"requests": 12}, 12), ({"duration": "9500ms", "spawnRate": 1}, 10)]
)
def test_a_stage_is_named_for_the_users_that_started(more, ran):
    stage = simulate(Server(), {"users": 48, **more})
    assert (stage.load.users, "load_not_reached" in kinds(stage)) == (ran, True)


@pytest.mark.parametrize("load", [{"users": 8}, {"rate": 4}])
def test_the_uncertainty_is_about_the_spread_between_runs(load):
    server = Server(prefill_s=0.1, tokens=(2, 40))
    runs = [simulate(server, load, seed).throughput for seed in range(10)]
    mean = sum(run.output_tokens_per_s for run in runs) / len(runs)
    assert sum(abs(run.output_tokens_per_s / mean - 1) <= run.uncertainty < 0.2 for run in runs) >= 8


@pytest.mark.parametrize(
    ("facts", "settings", "expected"),
    [
        ({}, {"slo": {"tpotP50": "1s"}}, []),
        ({"resent": 1}, {}, ["resent"]),
        ({"buffered": True}, {"slo": {"tpotP50": "1s"}}, ["buffered"]),
        ({"buffered": True}, {"slo": {"latencyP50": "9s"}}, []),
        ({"asked_tokens": 64}, {}, ["less_work"]),
        ({"asked_tokens": 64}, {"prompts": {"ignoreEos": False}}, []),
        ({"asked_tokens": 12}, {}, []),
        ({"sent_tokens": 4000}, {}, ["less_work"]),
        ({"sent_tokens": 130}, {}, []),
        ({"odd_usage": True}, {}, ["counts_differ"]),
    ],
)
def test_what_the_requests_say_of_the_server(facts, settings, expected):
    workload = workload_of(**settings)
    stats = StageStats(0, workload.stages[0], workload, streamed=True)
    stats.add_report("worker", Report(0, [], NOTHING, NOTHING, 0, 10, 0, 0, stopped_sending_at=10))
    for number in range(10):
        stats.add(ok(number // 2 * 2, **facts))
    stats.add(ok(**facts | {"resent": 1}))  # one idle close is no error
    assert [
        mark.kind for mark in stage_marks(stats.result(), workload.stages[0], workload, stats)
    ] == expected


@pytest.mark.parametrize(
    ("slo", "marked"),
    [
        ({"ttftP95": "3s"}, False),
        ({"ttftP95": "1010ms"}, True),
        ({"tpotP95": "200ms"}, False),
        ({"itlP95": "40ms"}, True),
    ],
)
def test_lag_counts_where_it_could_decide_a_target(slo, marked):
    workload = workload_of(slo=slo)
    stage = stage_of([ok()], workload, loop_lags=lags(0.05), gaps=lags(0.02))
    assert bool(list(generator_marks(stage, workload.slo))) == marked


@pytest.mark.parametrize(("marked", "trusted"), [(0, True), (1, False), (2, False), (3, True)])
def test_a_mark_counts_unless_the_verdict_stands_without_its_stage(marked, trusted):
    stages = []
    for index, ttft in enumerate([1, 1, 5, 5]):
        workload = workload_of({"users": index + 1, "duration": "10s"}, slo=TTFT)
        stages.append(stage_of([ok(ttft=ttft)] * (index + 1), workload, index))
    stages[marked].marks = [Mark(kind="too_few_samples", message="")]
    assert result_of(stages, workload).verdict.trusted == trusted


def test_single_requests_tell_a_busy_server_from_an_idle_and_a_dead_one():
    stages = [stage_of([ok()]), stage_of([ok(ttft=9), Row(0, 1, cause=UNFINISHED)])]
    assert [drain.may_be_busy(stage, set()) for stage in stages] == [False, True]
    assert [drain.is_idle(ok(ttft=ttft), stages) for ttft in (1.2, 5)] == [True, False]
    assert [drain.is_dead([Row(0, 1, cause=f"http_{code}")] * 5) for code in (502, 429)] == [True, False]


def test_the_deadline_follows_the_caps():
    fixed = Workload.model_validate({"stages": [{"users": 1, "duration": "1s"}]}).planned_seconds
    assert fixed == 1 + 601 + 30 + DRAIN_CAP_S
    assert Workload().planned_seconds == 3 * (fixed - 1 + WARMUP_CAP_S + WINDOW_CAP_S)


def test_fixing_a_time_that_was_automatic_changes_what_the_hash_is_taken_of():
    automatic = {"search": {}, "slo": TTFT}
    settings = [automatic, automatic | {"warmup": "0s"}, automatic | {"search": {"duration": "30s"}}]
    assert (
        len({Workload.model_validate(each).model_dump_json(exclude_defaults=True) for each in settings}) == 3
    )


def test_a_long_series_keeps_its_sums_in_few_bins():
    series = Series()
    for second in range(9000):
        series.add(second, second)
    assert [part.mean for part in series.parts(3)] == pytest.approx([1500, 4500, 7500], rel=0.01)
    assert (series.whole.size, len(series._bins) <= MAX_BINS) == (9000, True)
