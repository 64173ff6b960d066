import statistics

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scripts.bench.known_server import metronome
from servefit.load.config.prediction import Prediction
from servefit.load.config.workload import Workload
from servefit.load.master.search import Searcher
from servefit.load.result import Check, Requests, StageResult
from tests.load.rate_limits import searched
from tests.load.simulation import BatchingServer, Server, simulate_run

SLO = {"ttftP95": "1s"}
# A latency as a share of its limit, from the load as a share of the capacity.
SHAPES = {
    "cliff": lambda share: 0.1 if share <= 1 else 9.9,
    "line": lambda share: 0.3 + 0.7 * share,
    "knee": lambda share: max(0.1, 1 + 8 * (share - 1)),
}


def predicting(amount):
    both = dict.fromkeys(("users", "rate"), (amount / 1.4, amount, amount * 1.4))
    return Prediction(prompt_tokens=512, output_tokens=128, limit="", **both)


def searcher_of(predicted=None, **options):
    workload = Workload.model_validate({"search": options, "slo": SLO})
    return Searcher(workload, None if predicted is None else predicting(predicted))


def search(capacity, shape="cliff", predicted=None, **options):
    """Returns the outcome, the loads in order, and those that ran in full."""
    searcher, loads, in_full = searcher_of(predicted, **options), [], []
    while step := searcher.next_step():
        loads.append(load := step.stage.users or step.stage.rate)
        if not step.probe:
            in_full.append(load)
        met = load <= capacity
        check = Check(target="ttftP95", limit=1, observed=SHAPES[shape](load / capacity), met=met)
        figures = {"met": met, "checks": [check], "requests": Requests(succeeded=500)}
        searcher.learn(StageResult(index=0, load=step.stage.load, probe=step.probe, **figures))
    return searcher.outcome(), loads, in_full


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(
    st.sampled_from(["users", "rate"]),
    st.floats(1, 255),
    st.sampled_from(list(SHAPES)),
    st.none() | st.floats(-1, 1),
    st.sampled_from([None, "20s"]),
)
def test_the_answer_ran_in_full_within_a_tenth_below_the_limit(by, capacity, shape, error, duration):
    predicted = None if error is None else capacity * 5**error
    arrivals = {"arrivals": "constant"} if by == "rate" else {}
    outcome, _, in_full = search(capacity, shape, predicted, by=by, duration=duration, **arrivals)
    best, answer = int(capacity) if by == "users" else capacity, getattr(outcome.highest_met, by)
    assert (outcome.outcome, answer in in_full) == ("found", True)
    assert best / 1.1 <= answer <= best < getattr(outcome.lowest_missed, by)
    assert outcome.limit_range[0] <= answer <= best <= outcome.limit_range[1]


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(
    st.floats(1.5, 255),
    st.sampled_from(list(SHAPES)),
    st.none() | st.floats(-1, 1),
    st.sampled_from([None, "20s"]),
)
def test_with_random_arrivals_the_answer_is_lower_by_the_headroom(capacity, shape, error, duration):
    predicted = None if error is None else capacity * 5**error
    outcome, _, in_full = search(capacity, shape, predicted, by="rate", duration=duration)
    answer, best = outcome.highest_met.rate, capacity / (1 + outcome.headroom)
    assert (outcome.outcome, answer in in_full, outcome.headroom > 0) == ("found", True, True)
    assert best / 1.101 <= answer <= capacity < outcome.lowest_missed.rate
    assert outcome.limit_range[0] <= answer and best <= outcome.limit_range[1]


@pytest.mark.parametrize(
    ("capacity", "options", "expected", "in_full"),
    [
        (3, {"min": 4}, "none_met", [4]),
        (3, {"min": 4, "predicted": 100}, "none_met", [4]),
        (0.1, {"max_stages": 2, "predicted": 100}, "none_met", [70, 1]),
        (0.1, {"predicted": 0}, "none_met", [1]),
        (999, {"max": 100}, "ceiling_not_reached", [100]),
        (999, {"predicted": 5000}, "ceiling_not_reached", [256]),
        (9, {"max_stages": 3}, "out_of_stages", [4, 16]),
    ],
)
def test_a_search_that_finds_no_limit_says_why(capacity, options, expected, in_full):
    outcome, _, ran = search(capacity, **options)
    assert (outcome.outcome, ran) == (expected, in_full)


def test_latencies_and_a_good_prediction_each_save_stages():
    by_verdicts, by_latencies, predicted = (
        len(search(90, *more)[1]) for more in (["cliff"], ["line"], ["line", 90])
    )
    assert by_verdicts > by_latencies > predicted


def test_one_hiccup_in_a_probe_does_not_become_the_limit():
    searcher, loads = searcher_of(20), []
    while step := searcher.next_step():
        loads.append(step.stage.users)
        strain = 2 if len(loads) == 1 or loads[-1] > 18 else 0.1
        check = Check(target="ttftP95", limit=1, observed=strain, met=strain < 1)
        searcher.learn(
            StageResult(index=0, load=step.stage.load, probe=step.probe, met=check.met, checks=[check])
        )
    assert searcher.outcome().highest_met.users > loads[0], loads


def test_a_search_that_is_cut_off_on_its_way_down_claims_no_load():
    searcher = searcher_of(100)
    searcher.give_up(StageResult(index=0, load=searcher.next_step().stage.load, met=False))
    outcome = searcher.outcome()
    assert (outcome.outcome, outcome.highest_met, outcome.limit_range) == ("out_of_stages", None, None)


# Each limit is from 12,000 requests at each load, with arrivals and lengths that were left to chance.
SLOWING = (
    BatchingServer(128, 0.04, 0.02, (100, 400), per_request_s=0.0003),
    {"ttftP95": "500ms", "tpotP95": "50ms"},
)
UNEVEN = BatchingServer(token_s=0.02, tokens=(20, 200), per_request_s=0.001), {"latencyP95": "10s"}
QUEUEING = Server(64, 0.005, 0.005, (20, 80)), {"ttftP99": "100ms"}


@pytest.mark.parametrize(
    ("case", "by", "limit"),
    [(SLOWING, "users", 63), (SLOWING, "rate", 4.4), (UNEVEN, "users", 32), (QUEUEING, "users", 61)],
)
def test_a_simulated_servers_limit_is_found_and_is_the_headline(case, by, limit):
    server, slo = case
    result, _ = simulate_run(server, {"search": {"by": by}, "slo": slo}, seed=1)
    verdict, found = result.verdict, result.verdict.search
    assert (verdict.trusted, verdict.load, result.best.probe) == (True, found.highest_met, False)
    assert 0.9 <= getattr(verdict.load, by) / limit <= 1.03
    assert found.limit_range[0] <= limit <= found.limit_range[1] <= 1.3 * found.limit_range[0]


@pytest.mark.parametrize(
    ("name", "limit"),
    [("a patient queue", 16.0), ("exponential lengths", 19.3), ("heavy tails, few slots", 10.6)],
)
def test_a_rate_that_only_even_traffic_sustains_is_not_the_answer(name, limit):
    """Each limit is what `rate_limits.true_rate` gives. Single answers scatter, so their range must hold it."""
    verdicts = [searched(name, seed) for seed in range(4)]
    assert 0.9 <= statistics.fmean(verdict.load.rate for verdict in verdicts) / limit <= 1.01
    for verdict in verdicts:
        low, high = verdict.search.limit_range
        assert verdict.trusted and low <= limit <= high


def test_a_probe_that_took_over_a_heavier_loads_long_replies_is_repeated():
    """With this seed, a probe at three quarters of the limit of 10 misses, straight after one far above it."""
    assert searched("heavy tails, latency", 8).load.rate >= 8.5


def test_on_a_plateau_the_headline_is_the_answer_and_probes_leave_the_server_loaded():
    server = Server(20, token_s=0.02, tokens=(40, 60))
    result, seconds = simulate_run(server, {"stages": [{"users": 20}], "search": {}, "slo": SLO})
    assert result.verdict.load == result.verdict.search.highest_met
    assert result.verdict.load.users > 30
    assert not any(stage.drain_s for stage in result.stages if stage.probe)
    assert seconds < 180


def test_users_that_are_never_served_are_not_found_to_be_carried():
    """The server takes eight connections, and every further one waits until it stalls."""

    class EightAtOnce(Server):
        def take(self, request):
            self.hangs = range(10**9) if request.user >= 8 else ()
            super().take(request)

    result, _ = simulate_run(EightAtOnce(token_s=0.002), {"search": {}, "slo": SLO})
    assert result.verdict.load.users == 8


def test_a_run_starts_its_search_from_the_prediction_in_its_settings_and_stores_it(start):
    workload = {"search": {"max": 5, "duration": "500ms"}, "slo": {"ttftP95": "1m"}}
    with metronome("--ttft-ms 20") as url:
        result = start(url, workload, context={"prediction": predicting(4).model_dump()}).result()
    assert [stage.load.users for stage in result.stages] == [3, 5]
    assert Prediction.of(result.run.context) == predicting(4)
