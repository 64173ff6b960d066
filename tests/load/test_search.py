import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from servefit.load.config.stages import Search
from servefit.load.master.search import Searcher
from servefit.load.result import Check, Mark, StageResult


def search(capacity, roomy=True, **options):
    searcher, loads = Searcher(Search(**options)), []
    while stage := searcher.next_stage():
        loads.append(load := stage.users or stage.rate)
        met = load <= capacity
        check = Check(target="ttftP95", limit=10, observed=(1 if roomy else 9) if met else 99, met=met)
        searcher.learn(StageResult(index=0, load=stage.load, met=met, checks=[check]))
    return searcher.outcome(), loads


@settings(derandomize=True, deadline=None, database=None)
@given(st.sampled_from(["users", "rate"]), st.floats(1, 255.9), st.booleans())
def test_the_default_search_lands_within_a_tenth_and_repeats_no_load(by, capacity, roomy):
    outcome, loads = search(capacity, roomy, by=by)
    best = int(capacity) if by == "users" else capacity
    assert outcome.outcome == "found"
    assert best / 1.1 <= getattr(outcome.highest_met, by) <= best < getattr(outcome.lowest_missed, by)
    assert len(set(loads)) == len(loads) <= (10 if roomy else 12)


@pytest.mark.parametrize(
    ("capacity", "options", "expected", "loads"),
    [
        (3, {"min": 4}, "none_met", [4]),
        (999, {"max": 100}, "ceiling_not_reached", [1, 4, 16, 64, 100]),
        (9, {"max_stages": 3}, "out_of_stages", [1, 4, 16]),
    ],
)
def test_a_search_that_finds_no_limit_says_why(capacity, options, expected, loads):
    outcome, tried = search(capacity, **options)
    assert (outcome.outcome, tried) == (expected, loads)


def test_an_answer_that_was_met_in_passing_is_run_again_in_full():
    searcher, loads = Searcher(Search()), []
    while stage := searcher.next_stage():
        loads.append(stage.users)
        thin = [Mark(kind="too_few_samples", message="")] * searcher.climbing
        searcher.learn(StageResult(index=0, load=stage.load, met=stage.users <= 4, marks=thin))
    assert (loads, searcher.outcome().outcome) == ([1, 4, 16, 8, 6, 5, 4], "found")
