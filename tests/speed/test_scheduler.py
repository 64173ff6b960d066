"""The simulator against the recorded answers of vLLM's real scheduler."""

import json
from pathlib import Path

import pytest

from servefit.catalog import model_from_config
from servefit.fit import EngineArgs, check_fit
from servefit.speed.scheduler import SimulatedServer
from servefit.speed.server import layout_of
from servefit.speed.simulation import SimulatedTurn, Simulation
from servefit.speed.step import StepTime
from tests.fit.helpers import node
from tests.speed import scheduler_cases as cases

RECORD = json.loads(Path(__file__).with_name("vllm-scheduler.json").read_text())


def simulated(case):
    model = model_from_config("case", "case", case["config"], 0.1)
    verdict = check_fit(model, node("H100-80GB", 1), 1, EngineArgs(max_model_len=cases.MAX_LENGTH))
    server = SimulatedServer(
        step=StepTime(**cases.STEP),
        cache=layout_of(verdict.budget.cost, case["blocks"]),
        max_sequences=case.get("sequences", cases.MAX_SEQUENCES),
        max_tokens=cases.MAX_TOKENS,
        schedules_ahead=case.get("ahead", True),
    )
    timed = (
        (start, [SimulatedTurn(*turn) for turn in turns])
        for start, turns in cases.conversations(**case["traffic"])
    )
    jobs = Simulation(server).replay(timed).jobs
    return cases.figures(
        [
            (job.sent, job.first, job.ended, job.prompt, job.output, job.cached, job.preemptions)
            for job in jobs
        ]
    )


@pytest.mark.parametrize("name", cases.CASES)
def test_the_simulator_schedules_as_vllm_does(name):
    ours, theirs = simulated(cases.CASES[name]), RECORD[name]
    assert ours["cached_share"] == pytest.approx(theirs["cached_share"], abs=0.01)
    assert ours["ttft_p95"] == pytest.approx(theirs["ttft_p95"], rel=0.05)
    assert ours["tpot_mean"] == pytest.approx(theirs["tpot_mean"], rel=0.03)
    assert ours["tpot_p95"] == pytest.approx(theirs["tpot_p95"], rel=0.03)
    assert ours["preemptions"] == pytest.approx(theirs["preemptions"], rel=0.25, abs=3)
