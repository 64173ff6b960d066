"""Replays public vLLM start-up logs. `python -m tests.fit.replay` prints the table in docs/fit.md.

A language model read each row of launches.csv from the log that it cites. `untuned` is what servefit predicted
before its constants had seen that log, in the log's unit: at commit 5dd804d for the second set, and at 00e9f89
for Gemma 4.
"""

import contextlib
import csv
import io
import json
import math
import statistics
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from servefit.cli.main import main

TITLES = {"first": "First set", "second": "Second set", "third": "Third set", "gemma4": "Gemma 4"}


@dataclass(frozen=True)
class Replay:
    logged: dict
    predicted: dict

    @property
    def agrees(self):
        return self.predicted["fits"] == (self.logged["outcome"] == "starts")

    @property
    def logged_cache(self):
        """The cache in tokens if the log counts them, else in GiB, and 0 if the log shows none."""
        return float(self.logged["kv_tokens"] or self.logged["kv_gib"] or 0)

    @property
    def predicted_cache(self):
        return self.predicted["kv_tokens" if self.logged["kv_tokens"] else "kv_gib_per_gpu"]

    def gib_of(self, cache):
        return cache * self.predicted["kv_gib_per_gpu"] / self.predicted_cache


@dataclass(frozen=True)
class Accuracy:
    median: float  # of the errors, in percent
    p90: float
    gib_over: float  # the largest overestimate, which is the only error that can make a false fit


def replay(row):
    words = ["fit", row["preset"], "--gpu", row["gpu"], "--gpus", row["gpus"], *row["flags"].split()]
    with contextlib.redirect_stdout(io.StringIO()) as output:
        main([*words, "--json", *(["--engine-version", row["vllm"]] if row["vllm"] else [])])
    return Replay(row, json.loads(output.getvalue()))


@cache
def replays(name):
    with Path(__file__).with_name("launches.csv").open(encoding="utf-8", newline="") as file:
        return [replay(row) for row in csv.DictReader(file) if row["set"] == name]


def accuracy(name, untuned=False):
    runs = [run for run in replays(name) if run.logged_cache]
    pairs = [(run, float(run.logged["untuned"]) if untuned else run.predicted_cache) for run in runs]
    errors = sorted(abs(cache / run.logged_cache - 1) * 100 for run, cache in pairs)
    over = max(run.gib_of(cache - run.logged_cache) for run, cache in pairs)
    return Accuracy(statistics.median(errors), errors[math.ceil(0.9 * len(errors)) - 1], over)


def table_rows():
    for name, title in TITLES.items():
        has_untuned = any(run.logged["untuned"] for run in replays(name))
        for untuned in (True, False) if has_untuned else (False,):
            found, label = accuracy(name, untuned), f"{title}, before tuning on it" if untuned else title
            figures = f"{found.median:.1f}% | {found.p90:.1f}% | {found.gib_over:.2f} GiB"
            yield f"| {label} | {len(replays(name))} | {figures} |"


if __name__ == "__main__":
    print(*table_rows(), sep="\n")
