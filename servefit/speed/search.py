"""Finds the load at which a simulated stage begins to miss its targets, in few runs."""

import math
from collections.abc import Callable
from typing import NamedTuple

MOST_RUNS = 7
CLOSE = 0.04  # of the load, or of a target
COLLAPSE = 0.9


class Attempt(NamedTuple):
    """What one simulated load showed."""

    load: float
    room: float  # the tightest target's limit over its figure, less 1. It falls about linearly with the load.
    limit: str  # that target's key
    served: float | None = None  # the load that the server kept up with, if its queue grew
    cached_share: float = 0

    @property
    def is_met(self) -> bool:
        return self.room >= 0 and self.served is None

    @property
    def has_collapsed(self) -> bool:
        """Tell whether it fell so far behind that it may have lost its cache, and so says little of the limit."""
        return self.served is not None and self.served < COLLAPSE * self.load


def find_limit(
    run: Callable[[float], Attempt], idle: Attempt, first: float, ceiling: float
) -> tuple[float, Attempt, Attempt]:
    """Return the limit, the highest attempt that met the targets, and the one that set the limit."""
    low, high, load = idle, None, min(first, ceiling)
    for _ in range(MOST_RUNS):
        before, above, attempt = low, high, run(max(load, low.load))
        low, high = (attempt, high) if attempt.is_met else (low, attempt)
        if not high:
            if low.load >= ceiling or low.room < CLOSE / 2:
                break
            load = min(ceiling, max(_crossing(before, low), low.load * (1 + CLOSE)))
        elif high.load <= low.load * (1 + CLOSE):
            break
        elif high.has_collapsed:
            load = (max(low.load, high.served or 0) + high.load) / 2 if low is not idle else high.served or 0
        else:
            load = _between(low, high)
            # A line from the idle server is too long to trust, unless it ends right at the target.
            if abs(load / attempt.load - 1) < CLOSE and (low is not idle or attempt.room > -CLOSE):
                break
            if above and high is attempt and high.room < 0:  # two misses show the slope near the limit
                load = max(
                    min(load, _crossing(high, above), high.load * (1 - CLOSE)), (low.load + high.load) / 2
                )
    return (_between(low, high), low, high) if high else (low.load, low, low)


def _between(low: Attempt, high: Attempt) -> float:
    if high.has_collapsed and low.load:
        return low.load
    load = _crossing(low, high) if high.room < 0 else high.load
    return max(low.load, min(load, high.served or load))


def _crossing(one: Attempt, other: Attempt) -> float:
    """Return the load at which the line through two attempts has no room left."""
    if math.isinf(one.room) or one.room <= other.room:
        return math.inf
    return one.load + (other.load - one.load) * one.room / (one.room - other.room)
