"""Replays public vLLM start-up logs. `python -m tests.fit.replay` prints the figures in docs/fit.md.

The rows of launches.csv are model-labelled: a language model read each from the log that it cites.
"""

import contextlib
import csv
import io
import json
import math
import statistics
from dataclasses import dataclass
from pathlib import Path

from servefit.cli.main import main


@dataclass(frozen=True)
class Replay:
    logged: dict
    predicted: dict

    @property
    def agrees(self):
        return self.predicted["fits"] == (self.logged["outcome"] == "starts")

    @property
    def share_off(self):
        """Above zero where more cache was predicted than logged; None where the log shows none."""
        if tokens := self.logged["kv_tokens"]:
            return self.predicted["kv_tokens"] / int(tokens) - 1
        gib = self.logged["kv_gib"]
        return self.predicted["kv_gib_per_gpu"] / float(gib) - 1 if gib else None

    @property
    def gib_over(self):
        return self.predicted["kv_gib_per_gpu"] * (1 - 1 / (1 + self.share_off))


def replay(row):
    words = ["fit", row["preset"], "--gpu", row["gpu"], "--gpus", row["gpus"], *row["flags"].split()]
    with contextlib.redirect_stdout(io.StringIO()) as output:
        main([*words, "--json", *(["--engine-version", row["vllm"]] if row["vllm"] else [])])
    return Replay(row, json.loads(output.getvalue()))


def replays(name):
    with Path(__file__).with_name("launches.csv").open(encoding="utf-8", newline="") as file:
        return [replay(row) for row in csv.DictReader(file) if row["set"] == name]


def percent_errors(runs):
    """The median and the 90th percentile."""
    errors = sorted(abs(run.share_off) * 100 for run in runs if run.share_off is not None)
    return statistics.median(errors), errors[math.ceil(0.9 * len(errors)) - 1]


if __name__ == "__main__":
    for name in ("first", "second", "third", "gemma4"):
        runs = replays(name)
        median, p90 = percent_errors(runs)
        wrong = sum(not run.agrees for run in runs)
        over = max(run.gib_over for run in runs if run.share_off is not None)
        print(
            f"{name}: {len(runs)} launches, {wrong} wrong verdicts, cache error {median:.1f}% (median), "
            f"{p90:.1f}% (p90), at most {over:.2f} GiB too high"
        )
