"""Fits the speed prediction's constants to measurements, and prints the errors that docs/speed.md publishes.

.venv/bin/python -m scripts.tune_speed

The measurements are in tests/speed/measurements, which docs/development.md describes.
"""

import csv
import itertools
import json
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

from servefit.catalog import Catalog, model_from_config
from servefit.fit import EngineArgs, check_fit
from servefit.fit.features import Features
from servefit.load.config.workload import Workload
from servefit.load.traffic.stream import traffic_of
from servefit.sizing.layouts import gpus_alone
from servefit.speed import Replica, replica_of
from servefit.speed.constants import TUNED, Constants
from servefit.speed.forecast import Scenario
from servefit.speed.server import server_of
from servefit.speed.simulation import Conversation, SimulatedTurn, percentile
from servefit.speed.trace import Trace
from servefit.speed.uncertainty import spread

MEASUREMENTS = Path(__file__).parents[1] / "tests/speed/measurements"
FIGURES = ("output tokens/s", "time per token", "first token")
FLAGS = {"util": "gpu_memory_utilization", "seqs": "max_num_seqs", "batched": "max_num_batched_tokens"}
SHAPES = {
    "uniform:0.5": lambda share: 0.5 + share,
    "sharegpt": lambda share: min(4, -math.log(1 - share)) / 0.98,
}
BELOW_THE_KNEE_MS = 700  # past this mean first-token time, a sweep's figures depend on how long it ran
REQUESTS = 600
# Round guesses. A constant that the measurements say nothing about stays at its guess.
GUESS = Constants(0.8, 0.9, 0.7, 0.7, 0.7, 0.7, 0.8, 0.6, 0.5, 64, 0.7, 3e-6, 6e-6, 20e-6, 10e-3, 2e-6)
PULL_TO_GUESS = 0.5
OUTLIER = 0.15  # an error beyond this counts less and less
NUDGE = 0.1  # wide enough to see past the simulation's own chance
ROUNDS = 2

Row = dict[str, str]


class MeasuredTrace(Trace):
    """The requests of a measurement: lengths around their means, and perhaps only a few different prompts."""

    def __init__(self, prompt: float, output: float, shape: str, prefix: int, distinct: int) -> None:
        super().__init__(traffic_of(Workload()))
        self._facts = prompt, output, SHAPES.get(shape, lambda _: 1), prefix, distinct

    def _source(self) -> Iterator[Conversation]:
        (*means, shape, prefix, distinct), draw = self._facts, random.Random(1)
        for number in itertools.count():
            prompt, output = (max(1, round(mean * shape(draw.random()))) for mean in means)
            pieces = (("common", prefix), (number % distinct, prompt - prefix)) if distinct else ()
            yield [SimulatedTurn(prompt, output, pieces)]


@dataclass(frozen=True)
class Case:
    source: str
    replica: Replica
    trace: Trace
    row: Row
    measured: tuple[tuple[str, float], ...]  # each a figure of `predicted`


class Comparison(NamedTuple):
    source: str
    figure: str
    ratio: float  # predicted over measured
    is_in_range: bool


def read_cases() -> list[Case]:
    catalog, models = Catalog(), json.loads((MEASUREMENTS / "models.json").read_bytes())
    cases, traces = [], dict[tuple[float, float, str, int, int], Trace]()
    files = (MEASUREMENTS / name for name in ("throughput.csv", "latency.csv"))
    for row in (
        row for file in files for row in csv.DictReader(file.read_text(encoding="utf-8").splitlines())
    ):
        name, flags = row["model"], dict(each.split("=") for each in row["flags"].split())
        if name in models:
            model = model_from_config(name, name, models[name]["config"], models[name]["checkpoint_gib"])
        else:
            model = catalog.presets[name].model
        prompt, output, gpus = float(row["prompt_tokens"]), float(row["output_tokens"]), int(row["tp"])
        engine, shape = row.get("engine", "vllm"), row.get("length_spread", "fixed")
        launch = EngineArgs(
            engine=engine,
            engine_version=(engine == "vllm" and row["engine_version"]) or None,
            kv_cache_dtype=row.get("kv_dtype") or "auto",
            quantization="fp8" if row.get("quantization") == "fp8" and not model.quantization else None,
            max_model_len=int(flags.get("maxlen", (prompt + output) * (1 if shape == "fixed" else 1.5) + 64)),
            tensor_parallel=gpus,
            enforce_eager="eager" in flags,
            features=Features(prefix_caching="prefix_caching" not in flags),
            **{field: json.loads(flags[flag]) for flag, field in FLAGS.items() if flag in flags},
        )
        machine = gpus_alone("", catalog.gpu(row["gpu"]), gpus)
        replica = replica_of(model, machine, check_fit(model, machine, 1, launch))
        facts = prompt, output, shape, int(row.get("prefix_tokens") or 0), int(flags.get("distinct", 0))
        if replica and (
            measured := tuple((key, float(text)) for key, text in _measured(row).items() if text)
        ):
            if facts not in traces:
                traces[facts] = MeasuredTrace(*facts)
            cases.append(Case(row["source"], replica, traces[facts], row, measured))
    return cases


def _measured(row: Row) -> dict[str, str]:
    tpot = row.get("tpot_ms") or row.get("tpot_mean_ms") or row.get("tpot_p50_ms") or ""
    if not row.get("rate"):  # in a burst, a token's time depends on when its request got its turn
        return {FIGURES[0]: row["output_tokens_per_s"], FIGURES[1]: "" if row["load"] == "burst" else tpot}
    if row["scored"] == "range" or float(row["ttft_mean_ms"]) > BELOW_THE_KNEE_MS:
        return {}
    firsts = {name: row[f"ttft_{name}_ms"] for name in ("p50", "p90")} if row["scored"] == "all" else {}
    return {FIGURES[1]: tpot, **firsts}


def predicted(case: Case, constants: Constants) -> dict[str, float]:
    scenario = Scenario(
        server_of(replace(case.replica, constants=constants)), case.trace, arrivals=case.row["load"]
    )
    if rate := float(case.row.get("rate") or 0):
        outcome = scenario._replace(requests=REQUESTS).at_rate(rate)
    else:
        outcome = scenario.with_users(users := int(case.row["concurrency"]))
        rate = scenario.requests_per_s(outcome, users)
    return {
        FIGURES[0]: rate * fmean(job.output for job in outcome.jobs),
        FIGURES[1]: 1000 * fmean(outcome.times("tpot") or [0]),
        **{name: 1000 * percentile(outcome.times("ttft"), name) for name in ("p50", "p90")},
    }


def compare(cases: list[Case], constants: Constants) -> list[Comparison]:
    found = []
    for case in cases:
        figures, widest = predicted(case, constants), math.log(spread(case.replica.uncertainties))
        for name, value in case.measured:
            ratio = figures[name] / value
            found.append(
                Comparison(
                    case.source,
                    name if name in FIGURES else FIGURES[2],
                    ratio,
                    abs(math.log(ratio)) <= widest,
                )
            )
    return found


class Linearized:
    """The errors near some constants, as a linear function of their logarithms. A simulation is too slow to repeat."""

    def __init__(self, cases: list[Case], constants: Constants) -> None:
        found, self._start = compare(cases, constants), np.log(constants)
        self._errors = np.log([each.ratio for each in found])
        nudged = (Constants(*np.exp(self._start + NUDGE * step).tolist()) for step in np.eye(len(constants)))
        self._slopes = (
            np.log([[one.ratio for one in compare(cases, each)] for each in nudged]) - self._errors
        ) / NUDGE
        self._kinds = [each[:2] for each in found]

    def best(self, without: str | None = None) -> Constants:
        """Return the reweighted least squares. A source's figure weighs as the square root of its count."""
        weights = np.array(
            [0 if kind[0] == without else self._kinds.count(kind) ** -0.5 for kind in self._kinds]
        )
        most = np.array([0 if name.endswith(("_share", "_factor")) else np.inf for name in Constants._fields])
        logs, unit = self._start, np.eye(len(GUESS))
        for _ in range(30):
            error = self._errors + (logs - self._start) @ self._slopes
            weighted = self._slopes * weights / np.hypot(1, error / OUTLIER) / OUTLIER
            pull = weighted @ error + PULL_TO_GUESS * (logs - np.log(GUESS))
            step = np.linalg.solve(weighted @ self._slopes.T + PULL_TO_GUESS * unit, pull)
            logs = np.minimum(most, logs - 0.7 * step)
        return Constants(*(float(f"{each:.2g}") for each in np.exp(logs)))


def summary(label: str, found: list[Comparison]) -> str:
    cells = []
    for figure in FIGURES:
        errors = sorted(abs(each.ratio - 1) for each in found if each.figure == figure)
        cells.append(
            f"{median(errors):.0%} / {percentile(errors, 'p90'):.0%} ({len(errors)})" if errors else ""
        )
    inside = [each.is_in_range for each in found if each.figure == FIGURES[0]]
    return f"| {label} | {' | '.join(cells)} | {f'{fmean(inside):.0%}' if inside else ''} |"


def main() -> None:
    cases, constants = read_cases(), TUNED
    print(summary("The shipped constants", compare(cases, TUNED)), flush=True)
    for _ in range(ROUNDS):
        constants = (errors := Linearized(cases, constants)).best()
    print(constants, summary("Tuned on every source", compare(cases, constants)), sep="\n")
    left_out = []
    for source in sorted({case.source for case in cases}):
        left_out += (found := compare([case for case in cases if case.source == source], errors.best(source)))
        print(summary(f"Left out: {source}", found))
    print(summary("Each source left out of the tuning", left_out))


if __name__ == "__main__":
    main()
