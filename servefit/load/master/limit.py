"""Estimates a server's limit from the stages that a search has run. Pure."""

import math
from collections.abc import Callable
from typing import NamedTuple

from ..config.sampling import MIXED
from ..config.workload import LEAST_WINDOW_S
from ..result import QUEUE_GROWTH, StageResult

WIDE = 1.25  # loads that are so many times apart differ by more than noise
MOST_GROWTH = 4
CLIFF = 12  # a latency that grew so many times between two loads did not grow evenly
POISSON_USE = 0.9  # of a server's ceiling; random arrivals rarely meet a target above it
# The limit under real traffic is lower than under a repeating round, by these multiples of how much the work of
# a round would vary by chance. A queue remembers a heavy spell for long, and the pace of tokens does not.
QUEUE_HEADROOM, PACE_HEADROOM, MOST_HEADROOM = 0.75, 0.4, 0.2
PACE_TARGETS = ("tpot", "itl")


class Point(NamedTuple):
    """What one stage showed."""

    load: float
    met: bool
    full: bool
    strain: dict[str, float]  # each latency target's figure, as a share of its limit
    ceiling: float  # the rate that the server kept up with, if it fell behind
    stage: StageResult

    @property
    def is_long(self) -> bool:
        return self.stage.duration_s >= LEAST_WINDOW_S

    @property
    def worst(self) -> float:
        return max(self.strain.values(), default=0)

    @property
    def is_rough(self) -> bool:
        """Whether it missed only by falling behind for a few seconds, as a server may at a new load."""
        targets = [check.target for check in self.stage.missed]
        return targets == [QUEUE_GROWTH] and not self.full and not self.is_long


def point_of(stage: StageResult) -> Point:
    strain, ceiling = {}, math.inf
    for check in stage.checks:
        if check.target == QUEUE_GROWTH:
            if stage.probe and (check.observed or 0) < 2 * check.limit and stage.duration_s < LEAST_WINDOW_S:
                continue  # a burst may explain it
            ceiling = min(
                (stage.load.rate or 0) * (1 - (check.observed or 0)), stage.throughput.requests_per_s
            )
        elif check.target != "maxErrorRate" and check.observed:
            strain[check.target] = check.observed / check.limit
    # Users that were never served do not count as sustained, however fast the others were.
    met = bool(stage.met) and not any(mark.kind == "not_served" for mark in stage.marks)
    return Point(stage.load.users or stage.load.rate or 0, met, not stage.probe, strain, ceiling, stage)


def refutes(later: Point, probe: Point) -> bool:
    """Whether a probe passed only by being short, as the server then fell behind or did worse at a lower load."""
    if probe.full or not probe.met:
        return False
    return probe.load > later.ceiling or (
        later.full and probe.load > later.load and later.worst > probe.worst
    )


def bracket(points: dict[float, Point]) -> tuple[Point | None, Point | None]:
    """Returns the highest load that was met below the lowest that was missed, and that one."""
    met = None
    for load in sorted(points):
        if not points[load].met:
            return met, points[load]
        met = points[load]
    return met, None


def estimate(points: dict[float, Point], random_arrivals: bool) -> float:
    """Returns the load at which the first target is reached, going by the latencies on either side of it."""
    met, missed = bracket(points)
    if not missed:
        assert met
        earlier = bracket({load: point for load, point in points.items() if load * WIDE <= met.load})[0]
        strain = max(met.strain.values(), default=0.5)  # latency grows ever faster as it nears its limit
        growth = min(strain ** (-1.3 if strain > 0.8 else -2), MOST_GROWTH)
        return min([met.load * growth, *(_crossings(earlier, met, math.log) if earlier else ())])
    ceiling = min(point.ceiling for point in points.values()) * (POISSON_USE if random_arrivals else 1)
    if not met:
        strain = missed.worst
        return max(min(missed.load / (strain if strain > 1 else 2), ceiling), missed.load / MOST_GROWTH)
    # Latency that grew by much has probably stayed flat, and then shot up.
    is_cliff = any(missed.strain.get(target, 0) > CLIFF * strain for target, strain in met.strain.items())
    crossings = _crossings(met, missed, math.log if is_cliff or missed.load > 2 * met.load else float)
    if missed.load > WIDE * met.load and (above := [load for load in points if load >= WIDE * missed.load]):
        crossings += [max(load, met.load) for load in _crossings(missed, points[min(above)], float)]
    inside = [load for load in (*crossings, max(ceiling, met.load)) if met.load <= load <= missed.load]
    return min(inside, default=math.sqrt(met.load * missed.load))


def _crossings(lower: Point, higher: Point, scale: Callable[[float], float]) -> list[float]:
    """Where each latency reaches its limit, if on this scale it grows in a straight line with the load."""
    return [
        lower.load + (higher.load - lower.load) * (scale(1) - scale(before)) / (scale(after) - scale(before))
        for target, before in lower.strain.items()
        if (after := higher.strain.get(target, 0)) > before
    ]


def headroom(missed: Point, round_size: int, length_variance: float, random_arrivals: bool) -> float:
    """Returns how many times real traffic's limit a rate can be and still pass, as every round is equally heavy."""
    of_lengths, of_arrivals = length_variance / min(round_size, MIXED), random_arrivals / round_size
    if all(check.target.startswith(PACE_TARGETS) for check in missed.stage.missed):
        by_chance = PACE_HEADROOM * math.sqrt(of_lengths)
    else:
        by_chance = QUEUE_HEADROOM * math.sqrt(of_lengths + of_arrivals)
    return 1 + min(by_chance, MOST_HEADROOM)
