"""`make bench`: servefit beside the floor and the fastest peer, and its search beside guidellm's.

docs/metrics.md gives the method.
"""

import argparse
import contextlib
import ctypes
import os
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from . import search
from .clients import CLIENTS, LOG, OUTPUT_TOKENS, STREAMS, Client
from .known_server import metronome, truth

SHORT, LONG = STREAMS, 5 * STREAMS  # requests
PR_SET_CHILD_SUBREAPER = 36
COLUMNS = {
    "CPU s per million tokens": ".0f",
    "Times the floor": ".2f",
    "First-token error, ms": "+.2f",
    "Per-token error, ms": "+.3f",
    "Memory, MB": ".0f",
    "First request, s": ".2f",
}


class Run(NamedTuple):
    cpu_s: float
    memory_mb: float
    start_s: float
    ttft_error_ms: float
    tpot_error_ms: float | None


def children_cpu_s() -> float:
    while os.waitpid(-1, os.WNOHANG)[0]:  # orphans count once they are reaped; the server is still running
        pass
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def peak_memory_mb(process: psutil.Popen) -> float:
    peak = 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            tree = [process, *process.children(recursive=True)]
            peak = max(peak, sum(each.memory_full_info().pss for each in tree))
        time.sleep(0.2)
    return peak / 1e6


def run(client: Client, requests: int, watch_memory: bool = False) -> Run:
    with metronome("--ttft-ms 100 --itl-ms 10") as url, tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        command = list(map(str, client.command(url, requests, folder)))
        cpu_before, launched = children_cpu_s(), time.time()
        with (folder / LOG).open("w") as log:
            process = psutil.Popen(command, stdout=log, stderr=log)
        memory_mb = peak_memory_mb(process) if watch_memory else 0
        status, true = process.wait(), truth(url)
        if status or true["completed_tokens"] != requests * OUTPUT_TOKENS:
            sys.exit(
                f"{command[0]} did not finish its {requests} requests:\n{(folder / LOG).read_text()[-2000:]}"
            )
        ttft_ms, tpot_ms = client.medians(folder)
        return Run(
            children_cpu_s() - cpu_before,
            memory_mb,
            true["first_arrival_unix"] - launched,
            ttft_ms - true["ttft_p50_ms"],
            tpot_ms and tpot_ms - true["tpot_p50_ms"],
        )


def one_round() -> dict[str, list[float | None]]:
    """Each client's figures, in the order of COLUMNS."""
    rows: dict[str, list[float | None]] = {}
    for name, client in CLIENTS.items():
        short, long = run(client, SHORT, watch_memory=True), run(client, LONG)
        cost = (long.cpu_s - short.cpu_s) / ((LONG - SHORT) * OUTPUT_TOKENS / 1e6)
        floor = rows["floor"][0] if rows else cost
        ratio = cost / floor if floor else None
        rows[name] = [cost, ratio, long.ttft_error_ms, long.tpot_error_ms, short.memory_mb, long.start_s]
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m scripts.bench", description=__doc__)
    parser.add_argument(
        "--rounds", type=int, default=3, choices=range(1, 10), help="each figure is their median"
    )
    parser.add_argument("--only", choices=("cost", "search"), help="print only this one of the two tables")
    options = parser.parse_args()
    if sys.platform != "linux":
        sys.exit("The benchmark needs Linux.")
    if options.only != "search":
        compare_costs(options.rounds)
    if options.only != "cost":
        search.compare_searches()


def compare_costs(count: int) -> None:
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    load = os.getloadavg()[0]
    print("Filling the caches", file=sys.stderr)
    for client in CLIENTS.values():
        run(client, SHORT)
    rounds = []
    for number in range(1, count + 1):
        print(f"Round {number} of {count}", file=sys.stderr)
        rounds.append(one_round())

    print(f"| Client | {' | '.join(COLUMNS)} |\n|{'---|' * (len(COLUMNS) + 1)}")
    for name in CLIENTS:
        columns = zip(*(each[name] for each in rounds), strict=True)
        cells = [
            "-" if None in values else format(statistics.median(values), style)
            for values, style in zip(columns, COLUMNS.values(), strict=True)
        ]
        print(f"| {name} | {' | '.join(cells)} |")
    print(f"\n{os.cpu_count()} cores; load average {load:.1f} before, {os.getloadavg()[0]:.1f} after.")


if __name__ == "__main__":
    main()
