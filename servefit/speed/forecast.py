"""What a fleet's replicas are predicted to do with a test's traffic."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from servefit.speed.bound import Bound
from servefit.speed.constants import PEAK
from servefit.speed.replica import Replica
from servefit.speed.scheduler import SimulatedServer
from servefit.speed.search import CLOSE, Attempt, find_limit
from servefit.speed.server import server_of
from servefit.speed.simulation import SimulatedStage, Simulation, percentile
from servefit.speed.trace import Trace, arrival_times, trace_of
from servefit.speed.uncertainty import (
    EARLY_ENDS,
    NEAR_IDLE,
    OVERFLOW,
    REASONING,
    Uncertainty,
    spread,
    weightiest,
)

if TYPE_CHECKING:  # pydantic is slow to import
    from servefit.load.config.slo import LatencyTarget
    from servefit.load.traffic.stream import Traffic

Unit = Literal["users", "rate"]  # a rate is in requests per second, which arrive at random
RATE_REQUESTS = 3000  # fewer overstate the capacity, as queues take long to build
FEW_REQUESTS, IDLE_REQUESTS = 300, 100
QUEUE_GROWTH = 0.02  # of the requests; a queue that gains more will not settle
# A fleet is simulated at the next of these sizes, so that a ranking can use one search for several fleets.
POOLS = (1, 2, 4)  # replicas behind a router; more would share their bursts only a little better
SCATTERS = (1, 2, 4, 8, 32)
MOST_PAUSED = 5000  # conversations of one replica; so many have pushed each other out of its cache already
BOUND_MARGIN = 1.05  # a percentile can be a little better than the mean that the bound holds to a target
LIMITS = {
    "cache": "the cache has room for about {:,.0f} at a time",
    "maxNumSeqs": "maxNumSeqs lets {:,.0f} run at a time",
    "compute": "every step is full of prompt tokens",
}


@dataclass(frozen=True)
class Capacity:
    """The highest load that one replica sustains within the targets."""

    amount: float  # 0 when even an idle server misses a target
    range: tuple[float, float]
    unit: Unit
    limit: str  # a target's key, such as tpotP95, or else one of LIMITS
    reason: str  # the same as a clause
    requests_per_s: float
    most_running: int  # requests of these lengths that can run at once
    uncertainties: tuple[str, ...]
    cached_share: float | None = None

    def as_json(self) -> dict[str, Any]:
        return _as_json(self)


@dataclass(frozen=True)
class Speed:
    """Of a number of users. Each range is (lowest, highest). An embedder has no output tokens."""

    users: float
    running: float  # the others wait in the queue, or think
    in_flight: float
    requests_per_s: float
    requests_per_s_range: tuple[float, float]
    output_tokens_per_s: float
    output_tokens_per_s_range: tuple[float, float]
    tpot_ms: float
    tpot_ms_range: tuple[float, float]
    idle_ttft_ms: float  # on an idle server; under load it is longer
    uncertainties: tuple[str, ...]

    def as_json(self) -> dict[str, Any]:
        return _as_json(self)


class Scenario(NamedTuple):
    """What a simulation of one replica's share of a load depends on."""

    server: SimulatedServer
    trace: Trace
    routing: str = "service"
    replicas: int = 1  # that are simulated
    scatter: int = 1  # see Trace
    arrivals: str = "poisson"
    requests: int = RATE_REQUESTS  # that are measured at a rate

    @property
    def bound(self) -> Bound:
        return _bound(self.server, self.trace, self.scatter)

    def at_rate(self, rate: float) -> SimulatedStage:
        simulation = Simulation(self.server, self.replicas, self.routing)
        times, conversations = arrival_times(rate, self.arrivals), self.trace.conversations(self.scatter)
        return simulation.at_rate(times, conversations, self.requests, MOST_PAUSED * self.replicas / rate)

    def with_users(self, users: int, requests: int = FEW_REQUESTS) -> SimulatedStage:
        """Return the outcome of users who start evenly over the time of one request."""
        users, pause = self._closed_loop(users)
        each = users / self.replicas
        cycle = pause + max(1, each) / self.bound.requests_per_s(each)
        simulation = Simulation(self.server, self.replicas, self.routing)
        requests = max(requests, 2 * users) if self.trace.varies else max(20, 2 * users)
        starts = [cycle * user / users for user in range(users)]
        return simulation.with_users(starts, pause, self.trace.conversations(self.scatter), requests)

    def requests_per_s(self, outcome: SimulatedStage, users: int) -> float:
        """Return the users' rate by Little's law, which a window's edges do not disturb."""
        latency = sum(job.ended - job.sent for job in outcome.jobs) / len(outcome.jobs)
        users, pause = self._closed_loop(users)
        return users / (latency + pause)

    def _closed_loop(self, users: int) -> tuple[int, float]:
        """Return the users to simulate and their pause. Very many become fewer, who send as often in all."""
        pause, running = self.trace.think_time, max(1, self.bound.most_running)
        fewer = int(MOST_PAUSED + running) * self.replicas
        latency = running / self.bound.requests_per_s(running)
        shorter = (pause + latency) * fewer / users - latency
        return (fewer, shorter) if 0 < shorter < pause else (users, pause)


@dataclass(frozen=True)
class Forecast:
    """Its figures count the test's own requests and users, and are those of one replica of the fleet."""

    replica: Replica
    traffic: "Traffic"
    routing: str = "service"
    is_bound: bool = False  # nothing is simulated, and the figures are the most that could be

    @property
    def batch(self) -> int:
        return self.traffic.workload.batch_size or 1

    @cached_property
    def targets(self) -> tuple["LatencyTarget", ...]:
        return tuple(self.traffic.workload.slo.targets) if self.traffic.workload.slo else ()

    @cached_property
    def alone(self) -> Scenario:
        """The scenario of a single replica."""
        test = self.traffic.workload
        kinds = {
            each.arrivals for each in (*test.stages, test.search) if each and not getattr(each, "users", None)
        }
        arrivals = "constant" if kinds == {"constant"} else "poisson"
        return Scenario(
            self._server(self.replica), trace_of(self.traffic), arrivals=arrivals, requests=RATE_REQUESTS
        )

    def among(self, replicas: int) -> Scenario:
        """Return the scenario of a replica in a fleet of this many."""
        pooled = 1 if self.routing == "service" else _next_size(POOLS, replicas)
        scatters = (
            self.routing != "prefix" and self.alone.server.cache.reuses_prefixes and self.alone.trace.scatters
        )
        scatter = _next_size(SCATTERS, replicas / pooled) if scatters else 1
        return self.alone._replace(
            routing=self.routing if pooled > 1 else "service", replicas=pooled, scatter=scatter
        )

    def capacity(self, unit: Unit, replicas: int = 1) -> Capacity:
        """Return what each of this many replicas sustains. Users who would only queue do not count."""
        scenario = self.among(replicas)
        found = _limit(scenario, unit, self.targets, self.is_bound)
        uncertainties = (*self.replica.uncertainties, *found.uncertainties, *self._uncertainties())
        factor = spread(uncertainties)
        most = _most_possible(self._at_peak(scenario), unit, self.targets).amount
        low, high = found.amount / factor, max(found.amount, min(found.amount * factor, most))
        if NEAR_IDLE in found.uncertainties and not found.amount and not self.is_bound:
            high = _limit(
                scenario,
                unit,
                tuple(t._replace(limit_ms=t.limit_ms * NEAR_IDLE.error) for t in self.targets),
                False,
            ).amount
        return replace(
            found.capacity,
            range=(math.floor(low), math.floor(high)) if unit == "users" else (low, high),
            uncertainties=weightiest(uncertainties),
        )

    def speed(self, users: float, replicas: int = 1) -> Speed:
        """Return the speed of each of this many replicas, which has `users` of its own."""
        scenario = self.among(replicas)._replace(replicas=1)
        rate, in_flight, tpot = (
            _bound_speed(scenario, users) if self.is_bound else _speed(scenario, max(1, round(users)))
        )
        rate *= min(1, users)
        output = scenario.trace.means().output if self.replica.work.generates else 0
        factor, peak = spread(self.replica.uncertainties), self._at_peak(scenario)
        most = max(rate, min(rate * factor, _bound_speed(peak, users)[0]))
        least_s = min(tpot, max(tpot / factor, peak.server.step.seconds(1, 1, 0) / peak.server.gained_tokens))
        return Speed(
            users=users,
            running=min(in_flight, scenario.bound.most_running),
            in_flight=in_flight,
            requests_per_s=rate,
            requests_per_s_range=(rate / factor, most),
            output_tokens_per_s=rate * output,
            output_tokens_per_s_range=(rate * output / factor, most * output),
            tpot_ms=tpot * 1000,
            tpot_ms_range=(least_s * 1000, tpot * 1000 * factor),
            idle_ttft_ms=0 if self.is_bound else 1000 * percentile(_idle(self.alone).times("ttft"), "p50"),
            uncertainties=weightiest(self.replica.uncertainties),
        )

    def _at_peak(self, scenario: Scenario) -> Scenario:
        return scenario._replace(server=self._server(replace(self.replica, constants=PEAK)))

    def _server(self, replica: Replica) -> SimulatedServer:
        return server_of(replica, self.traffic.means.prompt_tokens if self.batch > 1 else math.inf)

    def _uncertainties(self) -> Iterator[Uncertainty]:
        if self.traffic.workload.prompts.ignore_eos is False:
            yield EARLY_ENDS
        if any(target.metric == "first_answer" for target in self.targets):
            yield REASONING


class _Limit(NamedTuple):
    capacity: Capacity  # without its range
    uncertainties: tuple[Uncertainty, ...] = ()

    @property
    def amount(self) -> float:
        return self.capacity.amount


def _next_size(sizes: Sequence[int], least: float) -> int:
    return next((size for size in sizes if size >= least), sizes[-1])


@lru_cache(maxsize=1024)
def _bound(server: SimulatedServer, trace: Trace, scatter: int) -> Bound:
    return Bound(server, trace.means(scatter))


@lru_cache(maxsize=256)
def _idle(scenario: Scenario) -> SimulatedStage:
    return scenario.with_users(1, IDLE_REQUESTS)


@lru_cache(maxsize=1024)
def _speed(scenario: Scenario, users: int) -> tuple[float, float, float]:
    """Return the requests per second, the mean number in flight and the mean seconds for a token."""
    outcome = _idle(scenario) if users == 1 else scenario.with_users(users)
    rate, tpots = scenario.requests_per_s(outcome, users), outcome.times("tpot")
    return rate, users - rate * scenario.trace.think_time, sum(tpots) / (len(tpots) or 1)


def _bound_speed(scenario: Scenario, users: float) -> tuple[float, float, float]:
    pause, users = scenario.trace.think_time, max(1, users)
    rate = users / (users / scenario.bound.requests_per_s(users) + pause)
    return rate, users - rate * pause, 0


def _most_possible(scenario: Scenario, unit: Unit, targets: Sequence["LatencyTarget"]) -> Capacity:
    bound = scenario.bound
    running = min(bound.most_running, BOUND_MARGIN * bound.most_within(targets))
    rate = BOUND_MARGIN * bound.requests_per_s(running)
    users = math.floor(running + rate * scenario.trace.think_time)
    reason = LIMITS[bound.limit].format(bound.most_running)
    return Capacity(
        rate if unit == "rate" else users,
        (0, 0),
        unit,
        bound.limit,
        reason,
        rate,
        int(bound.most_running),
        (),
    )


@lru_cache(maxsize=1024)
def _limit(scenario: Scenario, unit: Unit, targets: Sequence["LatencyTarget"], is_bound: bool) -> _Limit:
    """Search for the capacity by simulation. A plan is made several times, so the answers are kept."""
    most, count = _most_possible(scenario, unit, targets), scenario.replicas
    idle_outcome = _idle(scenario._replace(replicas=1))
    idle = _judged(idle_outcome, targets, 1 if unit == "users" else 0)
    near_idle = [NEAR_IDLE] if abs(math.log1p(idle.room)) < math.log(NEAR_IDLE.error) else []
    by_key = {target.key: target for target in targets}
    if not idle.is_met:
        limit_ms = by_key[idle.limit].limit_ms
        idle_ms = limit_ms / (1 + idle.room)
        reason = f"{idle.limit} is about {idle_ms:,.0f} ms on an idle server, against {limit_ms:,g} ms"
        return _Limit(
            replace(most, amount=0, limit=idle.limit, reason=reason, requests_per_s=0), tuple(near_idle)
        )
    if is_bound:
        return _Limit(most)
    rates = {1.0: scenario.requests_per_s(idle_outcome, 1)}

    def at_rate(rate: float) -> Attempt:
        outcome = scenario.at_rate(rate * count)
        attempt = _judged(outcome, targets, rate)
        if outcome.queue_growth > QUEUE_GROWTH * len(outcome.jobs):
            return attempt._replace(
                served=min(rate * (1 - QUEUE_GROWTH), outcome.replies / outcome.seconds / count)
            )
        return attempt

    def with_users(each: float) -> Attempt:
        users = math.floor(each * count)
        outcome = scenario.with_users(users, scenario.requests // 3)
        rates[users / count] = scenario.requests_per_s(outcome, users) / count
        return _judged(outcome, targets, users / count)

    first = most.amount * (0.75 if targets and unit == "rate" else 1)
    amount, met, missed = find_limit(at_rate if unit == "rate" else with_users, idle, first, most.amount)
    if missed.room < CLOSE and (missed.served is None or amount < missed.served):
        most = replace(
            most, limit=missed.limit, reason=f"{missed.limit} reaches {by_key[missed.limit].limit_ms:,g} ms"
        )
    if unit == "users":  # the bound counts on a cache of any size, so some of its users may only queue
        served = scenario.bound.most_running + rates.get(met.load, math.inf) * scenario.trace.think_time
        amount = served if BOUND_MARGIN * served < met.load else amount
    means = scenario.trace.means(scenario.scatter)
    overflows = (
        scenario.server.cache.reuses_prefixes
        and 1 - missed.cached_share > 1.2 * means.new / means.prompt + 0.02
    )
    capacity = replace(
        most,
        amount=amount if unit == "rate" else math.floor(amount),
        requests_per_s=amount if unit == "rate" else rates.get(met.load, 0),
        cached_share=met.cached_share,
    )
    return _Limit(capacity, (*near_idle, OVERFLOW) if overflows else tuple(near_idle))


def _judged(outcome: SimulatedStage, targets: Sequence["LatencyTarget"], load: float) -> Attempt:
    times = {metric: outcome.times(metric) for metric in {target.metric for target in targets}}
    figures = ((target, percentile(times[target.metric], target.percentile)) for target in targets)
    rooms = [(target.limit_ms / 1000 / seconds - 1, target.key) for target, seconds in figures if seconds]
    return Attempt(load, *min(rooms, default=(math.inf, "")), cached_share=outcome.cached_share)


def _as_json(figures: Capacity | Speed) -> dict[str, Any]:
    def rounded(value: object) -> object:
        if isinstance(value, tuple):
            return list(map(rounded, value))
        return float(f"{value:.4g}") if isinstance(value, float) else value

    return {
        "doubts" if name == "uncertainties" else name: rounded(value) for name, value in vars(figures).items()
    }
