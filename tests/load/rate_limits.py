"""Simulated servers, and their highest rates under traffic that is left to chance.

`python -m tests.load.rate_limits` compares the search's answers with those rates.
"""

import math
import random
import statistics

from tests.load.simulation import BatchingServer, Request, Server, simulate_run

SEEDS = 12
REQUESTS = 60_000  # at each rate


def lognormal(mu, sigma, most):
    rng = random.Random(1)
    return [min(most, 1 + int(rng.lognormvariate(mu, sigma))) for _ in range(20_000)]


def batching(slots, prefill_s, token_s, tokens, per_request_s=0):
    return BatchingServer(slots, prefill_s, token_s, list(tokens), per_request_s=per_request_s)


EXPONENTIAL = [1 + int(-150 * math.log(1 - (n + 0.5) / 20_000)) for n in range(20_000)]
# Each has a server, and its p95 targets in seconds.
CASES = {
    "equal lengths": (batching(999, 0.05, 0.025, [64] * 999), {"ttft": 1, "tpot": 0.054}),
    "a patient queue": (batching(32, 0, 0.03, [64] * 999), {"ttft": 2}),
    "a plateau": (batching(48, 0, 0.04, [*range(30, 71)] * 300), {"ttft": 0.5}),
    "uniform lengths": (batching(32, 0.02, 0.015, [*range(10, 300)] * 60, 0.0002), {"ttft": 1}),
    "exponential lengths": (Server(64, 0.002, 0.02, EXPONENTIAL), {"ttft": 1}),
    "two lengths": (batching(48, 0.02, 0.015, [30] * 18_000 + [600] * 2_000, 0.0002), {"ttft": 1}),
    "heavy tails, few slots": (Server(32, 0, 0.05, lognormal(3.3, 1.2, 2000)), {"ttft": 5}),
    "heavy tails, no waiting": (Server(32, 0, 0.05, lognormal(3.3, 1.2, 2000)), {"ttft": 0.5}),
    "heavy tails, pace": (
        batching(256, 0.01, 0.015, lognormal(5, 1, 4000), 0.0005),
        {"ttft": 2, "tpot": 0.04},
    ),
    "heavy tails, latency": (batching(128, 0.02, 0.015, lognormal(4, 1, 1000), 0.0004), {"latency": 10}),
}


def true_rate(name):
    low, high = 1, 32
    for _ in range(9):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if _meets(*CASES[name], middle) else (low, middle)
    return math.sqrt(low * high)


def searched(name, seed):
    """Returns the verdict of a search by rate."""
    server, limits = CASES[name]
    slo = {f"{metric}P95": f"{seconds * 1000:.0f}ms" for metric, seconds in limits.items()}
    return simulate_run(server, {"search": {"by": "rate"}, "slo": slo}, seed)[0].verdict


def _meets(server, limits, rate):
    rng, now, sent = random.Random(5), 0, []
    server.start()
    for _ in range(REQUESTS):
        now += rng.expovariate(rate)
        while server.next_ended(now):
            pass
        sent.append(Request(now, rng.choice(server.tokens), None))
        server.take(sent[-1])
    while server.next_ended(math.inf):
        pass
    times = {
        "ttft": (each.first - each.sent for each in sent),
        "tpot": ((each.end - each.first) / (each.tokens - 1) for each in sent if each.tokens > 1),
        "latency": (each.end - each.sent for each in sent),
    }
    return all(statistics.quantiles(times[metric], n=20)[-1] <= limit for metric, limit in limits.items())


if __name__ == "__main__":
    print("| Server | Answer, as a share of the limit | Ranges that hold the limit |\n|---|---|---|")
    for case in CASES:
        limit, verdicts = true_rate(case), [searched(case, seed) for seed in range(SEEDS)]
        shares = [verdict.load.rate / limit for verdict in verdicts]
        held = sum(low <= limit <= high for low, high in (each.search.limit_range for each in verdicts))
        spread = f"{statistics.median(shares):.2f} ({min(shares):.2f} to {max(shares):.2f})"
        print(f"| {case} | {spread} | {held} of {SEEDS} |", flush=True)
