"""A ranking simulates only the machines that a bound leaves a chance."""

from dataclasses import replace

import pytest

from servefit.fit import EngineArgs
from servefit.load.config.workload import Workload
from servefit.sizing import SizingRequest, choose, machines_for
from tests.fit.helpers import CATALOG, model

CHAT = {
    "prompts": {"promptTokens": 56, "outputTokens": 200, "sharedPrefixTokens": 1500},
    "turns": 6,
    "thinkTime": "5s",
}
MIXED = {"prompts": {"promptTokens": {"min": 100, "max": 6000}, "outputTokens": {"min": 10, "max": 600}}}
MACHINES = [each for each in machines_for(CATALOG, "gcp") if each.gpu_count <= 2]


@pytest.mark.parametrize(
    ("preset", "test", "loads"),
    [
        ("qwen3-8b", CHAT | {"slo": {"ttftP95": "1s", "tpotP95": "40ms"}}, {"rate": 40}),
        ("qwen3-30b-a3b", MIXED | {"slo": {"tpotP50": "30ms"}}, {"rate": 25}),
        ("gemma-3-12b-instruct", MIXED | {"slo": {"latencyP50": "15s"}}, {"users": 300}),
        ("qwen3-4b", MIXED, {"rate": 100}),
    ],
)
def test_the_bound_never_drops_the_winner(preset, test, loads):
    request = SizingRequest(model(preset), EngineArgs(), MACHINES).with_test(
        Workload.model_validate(test), loads
    )
    quick, full = choose(request), choose(replace(request, finalists=len(MACHINES)))
    assert all(each.is_simulated for each in full.candidates) and not quick.candidates[-1].is_simulated
    assert (quick.best.machine, quick.best.fleet) == (full.best.machine, full.best.fleet)
    true_prices = {each.machine: each.fleet.usd_hour for each in full.candidates}
    assert all(
        each.fleet.usd_hour <= true_prices.get(each.machine, each.fleet.usd_hour) for each in quick.candidates
    )
