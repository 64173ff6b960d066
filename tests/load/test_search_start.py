"""A search that starts from a prediction."""

import functools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scripts.bench.known_server import metronome
from servefit.load.config.prediction import Prediction
from servefit.load.config.stages import Search
from servefit.load.master.search import Searcher
from servefit.load.result import StageResult
from tests.report.simulated import simulated


def predicting(amount):
    both = dict.fromkeys(("users", "rate"), (amount / 1.4, amount, amount * 1.4))
    return Prediction(prompt_tokens=512, output_tokens=128, limit="", **both)


def search(capacity, predicted, **options):
    searcher, loads = Searcher(Search(**options), predicting(predicted)), []
    while stage := searcher.next_stage():
        loads.append(stage.users or stage.rate)
        searcher.learn(StageResult(index=0, load=stage.load, met=loads[-1] <= capacity))
    return searcher.outcome(), loads


@settings(derandomize=True, deadline=None, database=None)
@given(st.sampled_from(["users", "rate"]), st.floats(1, 255.9), st.floats(-1, 1))
def test_the_answer_does_not_depend_on_the_prediction(by, capacity, error):
    outcome, loads = search(capacity, capacity * 5**error, by=by)
    best = int(capacity) if by == "users" else capacity
    assert outcome.outcome == "found"
    assert best / 1.1 <= getattr(outcome.highest_met, by) <= best < getattr(outcome.lowest_missed, by)
    assert len(set(loads)) == len(loads) <= 8


@pytest.mark.parametrize(
    ("capacity", "predicted", "options", "expected", "loads"),
    [
        (3, 100, {"min": 4}, "none_met", [70, 35, 9, 4]),
        (0, 100, {"max_stages": 2}, "none_met", [70, 1]),
        (999, 5000, {}, "ceiling_not_reached", [256]),
        (0, 0, {}, "none_met", [1]),
    ],
)
def test_it_keeps_to_its_bounds_and_tries_the_lowest_before_giving_up(
    capacity, predicted, options, expected, loads
):
    outcome, tried = search(capacity, predicted, **options)
    assert (outcome.outcome, tried) == (expected, loads)


def test_a_search_that_is_cut_off_on_its_way_down_claims_nothing():
    searcher = Searcher(Search(), predicting(100))
    searcher.give_up(StageResult(index=0, load=searcher.next_stage().load, met=False))
    assert searcher.outcome() is None


@functools.cache
def on_a_simulated_server(by, predicted=None):
    test = {"search": {"by": by}, "slo": {"ttftP95": "1s"}}
    result = simulated(test, seed=1, slots=32, prediction=predicted and predicting(predicted)).result
    assert result.verdict.search.outcome == "found"
    return getattr(result.verdict.search.highest_met, by), len(result.stages)


@pytest.mark.parametrize("by", ["users", "rate"])
@pytest.mark.parametrize("error", [1 / 5, 1, 5])
def test_a_real_search_finds_the_same_load_and_a_good_prediction_saves_stages(by, error):
    unaided, stages_unaided = on_a_simulated_server(by)
    found, stages = on_a_simulated_server(by, unaided * error)
    assert found == pytest.approx(unaided, rel=0.15)
    assert error != 1 or stages < stages_unaided


def test_a_run_starts_its_search_from_the_prediction_in_its_settings_and_stores_it(start):
    workload = {"search": {"max": 5, "duration": "500ms"}, "slo": {"ttftP95": "1m"}}
    with metronome("--ttft-ms 20") as url:
        result = start(url, workload, context={"prediction": predicting(4).model_dump()}).result()
    assert [stage.load.users for stage in result.stages] == [3, 5]
    assert Prediction.of(result.run.context) == predicting(4)
