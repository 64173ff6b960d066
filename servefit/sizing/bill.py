"""What a user's traffic costs on one kind of machine, whether its capacity was predicted or measured."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from statistics import fmean
from typing import NamedTuple

from servefit.catalog.clusters import HOURS_PER_MONTH
from servefit.load.traffic.stream import Traffic
from servefit.sizing.candidate import Candidate
from servefit.sizing.day import HOUR_S, AutoscaledDay, Day, ReplicaLoad, autoscale
from servefit.sizing.fleet import BatchJob, Fleet, JobCost, StartTime, start_time
from servefit.spec.clouds import COMMITMENTS, SPOT
from servefit.speed.forecast import Scenario

MONTH_S = HOURS_PER_MONTH * HOUR_S
MOST_STEPS = 30
MOST_SCALED_REPLICAS = 1000  # the limit of `autoscale.max`


class RequestTokens(NamedTuple):
    """The means of a request."""

    prompt: float
    output: float
    cached: float = 0  # of the prompt's


class ApiPrice(NamedTuple):
    """US dollars for a million tokens."""

    input: float
    output: float
    cached: float | None = None

    def usd_a_request(self, tokens: RequestTokens) -> float:
        cached = self.input if self.cached is None else self.cached
        usd = (tokens.prompt - tokens.cached) * self.input + tokens.cached * cached
        return (usd + tokens.output * self.output) / 1e6


@dataclass(frozen=True)
class Usage:
    """What is to be paid for: a steady rate, a day's curve, or a job."""

    rate: float  # requests per second, at the peak
    tokens: RequestTokens
    day: Day | None = None
    job: BatchJob | None = None
    api: ApiPrice | None = None

    @property
    def requests(self) -> float:
        """Those of a month, or of the job."""
        return self.job.requests if self.job else MONTH_S * (self.day.mean_rate if self.day else self.rate)

    @property
    def api_usd(self) -> float | None:
        return self.api.usd_a_request(self.tokens) * self.requests if self.api else None

    def times(self, factor: float) -> "Usage":
        job = self.job and self.job._replace(requests=max(1, round(self.job.requests * factor)))
        return replace(self, rate=self.rate * factor, day=self.day and self.day.times(factor), job=job)


class Mix(NamedTuple):
    """An autoscaled day's price, with the base on committed machines where that is cheaper."""

    usd_month: float
    committed_nodes: int = 0


@dataclass(frozen=True)
class Bill:
    usage: Usage
    peak: Fleet  # that sustains the usage
    smallest: Fleet  # or any other of these machines, with its requests per second
    start: StartTime
    latencies_s: tuple[float, float] | None = None  # idle and at the capacity; a day needs them
    on_demand_usd_hour: float | None = None  # of a node, where the fleets' price is a commitment's
    is_spot: bool = False
    target: int | None = None  # fixes the autoscaler's requests for each replica

    @cached_property
    def autoscaled(self) -> AutoscaledDay | None:
        if not (self.usage.day and self.latencies_s) or self.peak.replicas > MOST_SCALED_REPLICAS:
            return None
        replica = ReplicaLoad(self.smallest.capacity / self.smallest.replicas, *self.latencies_s)
        return autoscale(self.usage.day, replica, self.smallest, self.peak.replicas, self.start, self.target)

    @cached_property
    def mix(self) -> Mix | None:
        """A node is worth committing to if it runs for more of the time than its price is of the on-demand one."""
        if not self.autoscaled or self.smallest.usd_hour is None:
            return None
        nodes, price = sorted(self.autoscaled.nodes), self.smallest.usd_hour / self.smallest.nodes
        if not (on_demand := self.on_demand_usd_hour):
            return Mix(fmean(nodes) * price * HOURS_PER_MONTH)
        base = (
            nodes[min(len(nodes) - 1, int(len(nodes) * (1 - price / on_demand)))] if price < on_demand else 0
        )
        usd_hour = base * price + fmean(max(0, each - base) for each in nodes) * on_demand
        return Mix(usd_hour * HOURS_PER_MONTH, base)

    @property
    def job(self) -> JobCost | None:
        return self.usage.job and self.usage.job.on(self.peak, self.start, self.is_spot)

    @property
    def usd(self) -> float | None:
        """The job's price, or else that of a month, autoscaled where there is a day."""
        return self.job.usd if self.job else self.mix.usd_month if self.mix else self.peak.usd_month

    def times(self, factor: float) -> "Bill":
        """Returns the bill for more or less of the same traffic, on the same kind of machine."""
        usage = self.usage.times(factor)
        peak = self.smallest.with_nodes(self.smallest.for_load(usage.rate).nodes)
        target = self.autoscaled.requests_per_replica if self.autoscaled else None
        return replace(self, usage=usage, peak=peak, target=target)

    @cached_property
    def break_even(self) -> float | None:
        """The least multiple of the usage at which an API costs as much as the machines. None if it never does."""
        api_usd, smallest = self.usage.api_usd, self.smallest
        if not api_usd or smallest.usd_hour is None:
            return None
        if smallest.usd_hour / HOUR_S / smallest.capacity >= api_usd / self.usage.requests:
            return None
        # The machines' price only grows with the usage, so from below these steps end at the first crossing.
        factor = 1e-9
        for _ in range(MOST_STEPS):
            before, factor = factor, (self.times(factor).usd or 0) / api_usd
            if factor <= before * 1.002:
                return factor
        return None


def tokens_of(traffic: Traffic) -> RequestTokens:
    (prompt, output, reusable, _), batch = traffic.means, traffic.workload.batch_size or 1
    return RequestTokens(prompt * batch, output, min(prompt, reusable) * batch)


def usage_of(candidate: Candidate, day: Day | None = None, api: ApiPrice | None = None) -> Usage:
    assert candidate.forecast
    tokens = tokens_of(candidate.forecast.traffic)
    return Usage(candidate.requests_per_s, tokens, day, candidate.request.job, api)


def bill_of(candidate: Candidate, usage: Usage) -> Bill:
    """Returns the predicted bill. A candidate that was not simulated gets no autoscaled day."""
    request, price, capacity = candidate.request, candidate.price, candidate.capacity
    is_committed = bool(price and price.purchase in COMMITMENTS)
    on_demand = candidate.machine.price_in(request.location) if is_committed else None
    return Bill(
        usage,
        candidate.fleet,
        candidate.smallest(capacity.requests_per_s),
        start_time(request.model.weights_gib),
        _latencies_s(candidate) if usage.day and candidate.is_simulated else None,
        on_demand.usd_hour if on_demand else None,
        request.purchase == SPOT,
    )


def _latencies_s(candidate: Candidate) -> tuple[float, float]:
    assert candidate.forecast
    return _simulated_latencies_s(
        candidate.forecast.among(candidate.fleet.replicas), candidate.capacity.amount
    )


@lru_cache(maxsize=64)
def _simulated_latencies_s(scenario: Scenario, capacity: float) -> tuple[float, float]:
    outcomes = (
        scenario._replace(replicas=1).with_users(1, 20),
        scenario._replace(requests=scenario.requests // 3).at_rate(capacity * scenario.replicas),
    )
    idle, busy = (fmean(each.times("latency")) for each in outcomes)
    return idle, busy
