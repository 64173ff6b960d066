"""The highest load that one replica is predicted to sustain within latency targets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, Literal

from servefit.speed.batching import Batching
from servefit.speed.prediction import with_range
from servefit.speed.replica import Replica

if TYPE_CHECKING:  # pydantic is slow to import
    from servefit.load.config.slo import LatencyTarget
    from servefit.load.traffic.stream import RequestMeans

Unit = Literal["users", "rate"]  # a rate is in requests per second, which arrive at random
FEWEST_REQUESTS = 0.01  # in flight on average; a lower rate counts as none
HALVINGS = 13
QUEUE_UNCERTAINTY = (
    "First-token time under load is estimated from queueing theory, which no measurement backs."
)
ANSWER_UNCERTAINTY = "The time to the first answer token is predicted without any reasoning before it."
LIMITS = {
    "cache": "the cache has room for about {:,.0f} at a time",
    "maxNumSeqs": "maxNumSeqs lets {:,.0f} run at a time",
    "compute": "every step is full of prompt tokens",
}


@dataclass(frozen=True)
class Capacity:
    amount: float  # 0 when even an idle server misses a target
    range: tuple[float, float]
    unit: Unit
    limit: str  # a target's key, such as tpotP95, or else one of LIMITS
    reason: str  # the same as a clause
    requests_per_s: float
    most_running: int  # requests of these lengths that can run at once
    uncertainties: tuple[str, ...]

    def as_json(self) -> dict[str, Any]:
        figures = dict(vars(self))
        figures["doubts"] = figures.pop("uncertainties")
        return figures


def capacity_of(
    replica: Replica, means: "RequestMeans", unit: Unit, targets: Sequence["LatencyTarget"] = ()
) -> Capacity:
    """Returns the capacity for requests that share nothing. Users who would only queue do not count."""
    slow, server, fast = with_range(replica, means)
    requests, missed = _most_requests(server, unit, targets)
    if not missed:
        reason = LIMITS[server.limit].format(server.most_running)
    elif requests:
        reason = f"{missed.key} reaches {missed.limit_ms:,g} ms"
    else:
        idle_ms = 1000 * latency_s(server, 1, "users", missed)
        reason = f"{missed.key} is about {idle_ms:,.0f} ms on an idle server, against {missed.limit_ms:,g} ms"

    def amount(server: Batching, requests: float) -> float:
        return math.floor(requests) if unit == "users" else _rate(server, requests)

    low, high = (amount(each, _most_requests(each, unit, targets)[0]) for each in (slow, fast))
    metrics = {target.metric for target in targets}
    uncertainties = list(map(str, replica.uncertainties))
    if metrics - {"tpot", "itl"}:
        uncertainties.append(QUEUE_UNCERTAINTY)
    if "first_answer" in metrics:
        uncertainties.append(ANSWER_UNCERTAINTY)
    return Capacity(
        amount=amount(server, requests),
        range=(low, high),
        unit=unit,
        limit=missed.key if missed else server.limit,
        reason=reason,
        requests_per_s=_rate(server, requests),
        most_running=int(server.most_running),
        uncertainties=tuple(uncertainties),
    )


def _rate(server: Batching, requests: float) -> float:
    """Returns the requests per second. Below one in flight, the server idles for the rest of the time."""
    return server.at(requests).requests_per_s * min(1, requests)


def _most_requests(
    server: Batching, unit: Unit, targets: Sequence["LatencyTarget"]
) -> tuple[float, "LatencyTarget | None"]:
    """Returns the most requests in flight on average, and the target that more would miss."""

    def first_missed(requests: float) -> "LatencyTarget | None":
        return next((t for t in targets if 1000 * latency_s(server, requests, unit, t) > t.limit_ms), None)

    low, high = 1 if unit == "users" else FEWEST_REQUESTS, server.most_running
    if missed := first_missed(low):
        return 0, missed
    if not (missed := first_missed(high)):
        return high, None
    for _ in range(HALVINGS):
        middle = math.sqrt(low * high)
        if found := first_missed(middle):
            high, missed = middle, found
        else:
            low = middle
    return low, missed


def latency_s(server: Batching, requests: float, unit: Unit, target: "LatencyTarget") -> float:
    """Returns the target's percentile, with this many requests in flight on average."""
    share, mean = int(target.percentile[1:]) / 100, server.at(requests)
    # At a rate, their number varies more than a Poisson count, since each request slows the others down.
    in_flight = (
        NormalDist(requests, math.sqrt(requests / (1 - mean.prefill_share))) if unit == "rate" else None
    )
    busy = server.at(1 + in_flight.inv_cdf(share)) if in_flight and target.metric != "ttft" else mean
    if target.metric == "tpot":
        return busy.tpot
    if target.metric == "itl":
        return (busy.mixed_step if mean.mixed_share > 1 - share else busy.plain_step) if busy.tpot else 0
    others, for_a_place = requests - 1, 0.0
    if in_flight:
        is_full = min(1, 2 * (1 - in_flight.cdf(server.most_running)))
        spare_rate = server.most_requests_per_s - mean.requests_per_s * min(1, requests)
        others, for_a_place = requests, _wait_s(is_full, spare_rate, share)
    is_reading = mean.prefill_share * others / max(1, requests)
    for_prompts = _wait_s(is_reading, (1 - is_reading) / mean.prefill, share)
    for_the_step = min(1, others) * mean.plain_step / 2
    ttft = for_a_place + for_prompts + for_the_step + mean.prefill
    return ttft + busy.tpot * (server.output - 1) if target.metric == "latency" else ttft


def _wait_s(chance: float, spare_rate: float, share: float) -> float:
    """Returns a percentile of the wait in a queue with fixed service times, which is met by this chance."""
    if spare_rate <= 0:
        return math.inf
    return math.log(max(1, chance / (1 - share))) / (2 * spare_rate)
