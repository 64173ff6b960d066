"""A log's load over time, and the replicas that servefit's autoscaler would run for it."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from statistics import fmean
from typing import TYPE_CHECKING

from servefit.load.traffic.clock import PEAK_S
from servefit.sizing.fleet import Fleet, StartTime
from servefit.spec.autoscale import POLICY

if TYPE_CHECKING:
    from servefit.load.traffic.stream import Traffic

HOUR_S = 3600
STEP_S = POLICY.period_s
STEPS_AN_HOUR = HOUR_S // STEP_S
LONGEST_S = 92 * 24 * HOUR_S
IDLE_NODE_S = 600  # for which the node autoscalers of GKE and AKS keep an empty node
LOAD_SHARES = (0.8, 0.65, 0.5)  # of a replica's capacity, for the autoscaler to aim at
LONGEST_SMOOTHING_S = 1800


@dataclass(frozen=True, eq=False)
class Day:
    """The requests per second at each of the autoscaler's readings. It may be shorter or longer than a day."""

    rates: Sequence[float]
    scale: float = 1  # against the log

    @property
    def hours(self) -> float:
        return len(self.rates) / STEPS_AN_HOUR

    @cached_property
    def mean_rate(self) -> float:
        return fmean(self.rates)

    @cached_property
    def sustained(self) -> list[float]:
        """The mean rate of the five minutes before each reading. Shorter bursts are part of a capacity."""
        return trailing_means(self.rates, PEAK_S)

    @cached_property
    def peak_rate(self) -> float:
        return max(self.sustained)

    def times(self, factor: float) -> "Day":
        return Day([rate * factor for rate in self.rates], self.scale * factor)

    def with_peak(self, rate: float) -> "Day":
        """Returns the same curve at another height. It is smoothed first, or its noise would grow with it."""
        seconds = min(LONGEST_SMOOTHING_S, PEAK_S * rate / self.peak_rate)
        day = Day(trailing_means(self.rates, seconds), self.scale) if seconds > 1.1 * PEAK_S else self
        return day.times(rate / day.peak_rate)


def day_of(traffic: "Traffic") -> Day | None:
    """Returns None unless the file's times span from an hour to three months."""
    if not HOUR_S <= traffic.span_s <= LONGEST_S:
        return None
    times, each = traffic.times, traffic.means.turns / STEP_S
    first = times[0]
    rates = [0.0] * (int((times[-1] - first) // STEP_S) + 1)
    for time in times:
        rates[int((time - first) // STEP_S)] += each
    return Day(rates)


def trailing_means(values: Sequence[float], seconds: float) -> list[float]:
    """Returns the mean of the window that ends at each value. The first values share the first window."""
    steps = min(len(values), max(1, round(seconds / STEP_S)))
    sums = [0.0, *accumulate(values)]
    means = [(end - start) / steps for start, end in zip(sums, sums[steps:], strict=False)]
    return means[:1] * (steps - 1) + means


def by_hour(values: Sequence[float]) -> list[Sequence[float]]:
    """Splits readings into hours. Up to five minutes that are left over count to the last hour."""
    hours = max(1, math.ceil((len(values) - PEAK_S / STEP_S) / STEPS_AN_HOUR))
    edges = [*range(0, hours * STEPS_AN_HOUR, STEPS_AN_HOUR), len(values)]
    return [values[start:end] for start, end in pairwise(edges)]


@dataclass(frozen=True)
class ReplicaLoad:
    """How the requests in flight on one replica, which the autoscaler reads, follow its rate."""

    capacity: float  # requests per second
    idle_s: float  # that a request takes on an idle replica
    busy_s: float  # and at the capacity

    def in_flight(self, rate: float) -> float:
        """Applies Little's law to a latency that grows in a line with the requests in flight."""
        rate, idle_s = min(rate, self.capacity), min(self.idle_s, self.busy_s)
        return rate * idle_s / (1 - rate / self.capacity * (1 - idle_s / self.busy_s))


@dataclass(frozen=True)
class AutoscaledDay:
    """What ran at each reading, and the keys of `inference.autoscale` that gave it."""

    least: int
    most: int
    requests_per_replica: int
    replicas: Sequence[int]  # with those that are starting
    nodes: Sequence[int]  # that are billed
    missed_s: float  # for which the load was more than the ready replicas sustain
    missed_share: float  # of the requests, those that came in that time

    @property
    def replicas_by_hour(self) -> list[int]:
        return [int(max(hour)) for hour in by_hour(self.replicas)]


def autoscale(
    day: Day, replica: ReplicaLoad, smallest: Fleet, most: int, start: StartTime, target: int | None = None
) -> AutoscaledDay:
    """Returns the day with `target` requests for each replica, or else with the most that miss no target."""
    shares = (replica.in_flight(share * replica.capacity) for share in LOAD_SHARES)
    tried = []
    for each in [target] if target else dict.fromkeys(max(1, math.floor(each)) for each in shares):
        tried.append(_follow(day, replica, smallest, most, start, each))
        if not tried[-1].missed_s:
            return tried[-1]
    fewest = min(each.missed_share for each in tried)
    return next(each for each in tried if each.missed_share <= 2 * fewest)


def _follow(
    day: Day, replica: ReplicaLoad, smallest: Fleet, most: int, start: StartTime, target: int
) -> AutoscaledDay:
    """Steps through the day by POLICY. It begins with the replicas that its first minutes need."""
    nodes_for = [0, *(smallest.with_replicas(count).nodes for count in range(1, most + 1))]
    ready = count = min(most, max(1, math.ceil(day.sustained[0] / replica.capacity / LOAD_SHARES[0])))
    up, down = (deque([count], window // STEP_S + 1) for window in (POLICY.up_window_s, POLICY.down_window_s))
    held = deque([nodes_for[count]], IDLE_NODE_S // STEP_S + 1)
    starting: list[float] = []  # when each is ready
    replicas, nodes = [], []
    queued = missed_steps = missed_rates = shrunk_at = 0.0
    for step, (rate, sustained) in enumerate(
        zip(trailing_means(day.rates, replica.busy_s), day.sustained, strict=True)
    ):
        now = step * STEP_S
        while starting and starting[0] <= now:
            ready, starting = ready + 1, starting[1:]
        room = ready * replica.capacity
        queued = max(0, queued + (rate - room) * STEP_S)
        if ready < most and (sustained > room or queued > room * PEAK_S / 5):
            missed_steps, missed_rates = missed_steps + 1, missed_rates + day.rates[step]
        asked = (ready * replica.in_flight(room if queued else rate / ready) + queued) / target
        wanted = count if abs(asked / count - 1) <= POLICY.tolerance else min(most, max(1, math.ceil(asked)))
        up.append(wanted)
        down.append(wanted)
        if wanted > count and (grown := min(up)) > count:
            for number in range(count + 1, grown + 1):
                starting.append(now + start.pod_s + (start.node_s if nodes_for[number] > max(held) else 0))
            starting, count = sorted(starting), grown
        elif wanted < count and now - shrunk_at >= POLICY.down_period_s and (kept := max(down)) < count:
            count, shrunk_at = max(kept, count - POLICY.down_step), now
            ready = min(ready, count)
            starting = starting[: count - ready]
        held.append(nodes_for[count])
        replicas.append(count)
        nodes.append(max(held))
    return AutoscaledDay(
        1, most, target, replicas, nodes, missed_steps * STEP_S, missed_rates / sum(day.rates)
    )
