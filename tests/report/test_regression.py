"""The gate against a simulated server, whose reruns differ only by their seeds."""

import pytest

from servefit.report.gate import Rules, judge
from tests.report.simulated import simulated

SLO = {"ttftP95": "1s", "tpotP95": "50ms"}
FIRST_TOKEN = {"ttftP95": "1s"}
TESTS = {
    "users": {"stages": [{"users": 4}, {"users": 8}, {"users": 16}], "slo": SLO},
    "users at the edge of a target": {"stages": [{"users": 4}, {"users": 12}], "slo": {"ttftP95": "930ms"}},
    "random arrivals": {"stages": [{"rate": 3}, {"rate": 5}], "slo": SLO},
    "random arrivals with a first-token target": {"stages": [{"rate": 3}, {"rate": 5}], "slo": FIRST_TOKEN},
    "no targets": {"stages": [{"rate": 3}]},
    "a search by users": {"search": {"by": "users", "min": 4, "max": 64}, "slo": FIRST_TOKEN},
    "a search by rate": {"search": {"by": "rate", "min": 2, "max": 16}, "slo": FIRST_TOKEN},
}


def regressions(loaded, baseline):
    gate = judge(loaded, Rules(baseline))
    return [change for change in gate.changes if gate.outcome(change) == "fails"]


@pytest.mark.parametrize("test", TESTS.values(), ids=TESTS)
def test_ten_reruns_pass_and_a_server_that_is_30_percent_slower_fails(test):
    baseline, *reruns = (simulated(test, seed) for seed in range(11))
    assert [judge(rerun, Rules(baseline)).failures for rerun in reruns] == [[]] * 10
    for seed in (0, 11, 12):
        assert regressions(simulated(test, seed, slowdown=1.3), baseline)


def test_a_server_that_lost_only_capacity_fails():
    test = TESTS["a search by users"]
    assert regressions(simulated(test, 1, slots=6), simulated(test, 0))[0].figure == "capacity"


def test_a_faster_server_passes():
    test = TESTS["users"]
    gate = judge(simulated(test, 1, slowdown=0.7), Rules(simulated(test, 0)))
    assert (gate.passed, gate.outcome(gate.changes[0])) == (True, "better")
