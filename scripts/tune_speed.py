"""Fits the speed prediction's constants to measurements, and prints the error that docs/speed.md publishes.

.venv/bin/python -m scripts.tune_speed [CASES.csv]

docs/speed.md describes the file. `models.json` must lie beside it.
"""

import argparse
import csv
import json
import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from servefit.catalog import Catalog, Machine, model_from_config
from servefit.fit import Launch, check_fit
from servefit.load.traffic.stream import RequestMeans
from servefit.speed import Replica, predict, replica_of
from servefit.speed.constants import TUNED, Constants

MEASUREMENTS = Path(__file__).parents[1] / "tests/speed/measurements/cases.csv"
FIGURES = ("output_tokens_per_s", "tpot_ms")
FLAGS = {"util": "gpu_memory_utilization", "seqs": "max_num_seqs", "batched": "max_num_batched_tokens"}
# Round guesses. A constant that the measurements say nothing about stays at its guess.
GUESS = Constants(
    bandwidth_share=0.8,
    pcie_share=0.5,
    compute_share=0.7,
    fp8_factor=0.7,
    unpacking_factor=0.9,
    experts_factor=0.5,
    kernel_s=5e-6,
    all_reduce_s=5e-6,
)
PULL_TO_GUESS = 0.1
OUTLIER = 0.15  # an error beyond this counts less and less
ROUNDS = 8


@dataclass(frozen=True)
class Case:
    source: str
    replica: Replica
    means: RequestMeans
    users: int
    measured: dict[str, float]


def read_cases(file: Path) -> list[Case]:
    catalog, models, cases = Catalog(), json.loads(file.with_name("models.json").read_bytes()), []
    for row in csv.DictReader(file.read_text().splitlines()):
        name, gpus, flags = row["model"], int(row["tp"]), dict(f.split("=") for f in row["flags"].split())
        model = model_from_config(name, name, models[name]["config"], models[name]["checkpoint_gib"])
        prompt, output = round(float(row["prompt_tokens"])), round(float(row["output_tokens"]))
        launch = Launch(
            engine_version=row["engine_version"] or None,
            kv_cache_dtype=row["kv_dtype"] or "auto",
            quantization="fp8" if row["quantization"] == "fp8" and not model.quantization else None,
            max_model_len=int(flags.get("maxlen", prompt + output + 64)),
            tensor_parallel=gpus,
            enforce_eager="eager" in flags,
            **{field: json.loads(flags[flag]) for flag, field in FLAGS.items() if flag in flags},
        )
        machine = Machine("", None, catalog.gpu(row["gpu"]), gpus, vcpu=16 * gpus, ram_gib=128 * gpus)
        verdict = check_fit(model, machine, 1, launch)
        # In a burst, a token's time depends on when its request got its turn.
        figures = FIGURES[:1] if row["load"] == "burst" else FIGURES
        measured = {figure: float(row[figure]) for figure in figures if row[figure]}
        if not (replica := replica_of(model, machine, verdict)):
            print(f"Left out: {name} on {machine.hardware}.", *verdict.problems)
        elif measured:
            users = int(row["concurrency"])
            cases.append(Case(row["source"], replica, RequestMeans(prompt, output, 0, 1), users, measured))
    return cases


def compare(cases: list[Case], constants: Constants) -> list[tuple[str, str, float, bool]]:
    """Returns for each measured figure its source, its name, predicted / measured, and whether it is in range."""
    found = []
    for case in cases:
        speed = predict(replace(case.replica, constants=constants), case.means, case.users)
        low, high = speed.output_tokens_per_s_range
        for figure, value in case.measured.items():
            found.append((case.source, figure, getattr(speed, figure) / value, low <= value <= high))
    return found


def tune(cases: list[Case]) -> Constants:
    """Fits by reweighted least squares on the logarithms. A source weighs as the square root of its size."""
    names, guess = Constants._fields, np.log(GUESS)
    most = np.array([0 if name.endswith(("_share", "_factor")) else np.inf for name in names])
    sources = [case.source for case in cases for _ in case.measured]
    weights = np.array([sources.count(source) ** -0.5 for source in sources])

    def constants(logs: np.ndarray) -> Constants:
        return Constants(*np.exp(logs).tolist())

    def errors(logs: np.ndarray) -> np.ndarray:
        return np.log([ratio for _, _, ratio, _ in compare(cases, constants(logs))])

    logs, unit = guess, np.eye(len(names))
    for _ in range(ROUNDS):
        error = errors(logs)
        slopes = np.array([(errors(logs + 0.02 * step) - error) / 0.02 for step in unit])
        weighted = slopes * weights / np.hypot(1, error / OUTLIER)
        pull = weighted @ error + PULL_TO_GUESS * (logs - guess)
        logs = np.minimum(
            most, logs - 0.7 * np.linalg.solve(weighted @ slopes.T + PULL_TO_GUESS * unit, pull)
        )
    return constants(logs)


def summary(label: str, found: list[tuple[str, str, float, bool]]) -> str:
    cells = []
    for figure in FIGURES:
        errors = sorted(abs(ratio - 1) for _, name, ratio, _ in found if name == figure)
        p90 = math.ceil(0.9 * len(errors)) - 1
        cells.append(f"{np.median(errors):.0%} / {errors[p90]:.0%} ({len(errors)})" if errors else "")
    inside = [is_inside for _, name, _, is_inside in found if name == FIGURES[0]]
    return f"| {label} | {' | '.join(cells)} | {f'{np.mean(inside):.0%}' if inside else ''} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, nargs="?", default=MEASUREMENTS)
    cases = read_cases(parser.parse_args().cases)
    print("Tuned on every source:")
    for name, value in tune(cases)._asdict().items():
        print(f"    {name}={value:.2g},")
    print("| Median / 90th percentile (cases) | Output tokens per second | Time per token | In the range |")
    print(summary("The shipped constants", compare(cases, TUNED)))
    left_out = []
    for source in sorted({case.source for case in cases}):
        constants = tune([case for case in cases if case.source != source])
        left_out += (found := compare([case for case in cases if case.source == source], constants))
        print(summary(f"{source}, left out of the tuning", found), flush=True)
    print(summary("All, each left out of the tuning", left_out))


if __name__ == "__main__":
    main()
