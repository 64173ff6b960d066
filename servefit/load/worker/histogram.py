"""Percentiles to within 0.1%, in bounded memory, that merge without loss. Pure."""

import bisect
import itertools
import math
from collections import Counter
from collections.abc import Sequence

from ..result import PERCENTILES, Distribution, samples_needed

BINS_PER_E = 1000  # each bin is 0.1% wider than the last, so its middle is at most 0.05% off

Packed = tuple[dict[int, int], float, float]


def rounded(value: float) -> float:
    return float(f"{value:.6g}")


def nearest_rank(percent: int, count: int) -> int:
    return -(-percent * count // 100)


class Histogram:
    """Takes seconds, and gives milliseconds."""

    def __init__(self) -> None:
        self._bins: Counter[int] = Counter()
        self._total = self._max = 0.0

    def add(self, seconds: float) -> None:
        self.extend([max(seconds, 0.0)])

    def extend(self, seconds: Sequence[float]) -> None:
        if seconds:
            log1p, floor = math.log1p, math.floor
            self._bins.update([floor(log1p(each * 1e9) * BINS_PER_E) for each in seconds])
            self._total += sum(seconds)
            self._max = max(self._max, max(seconds))

    def pack(self) -> Packed:
        return dict(self._bins), self._total, self._max

    def merge(self, packed: Packed) -> None:
        bins, total, longest = packed
        self._bins.update(bins)
        self._total += total
        self._max = max(self._max, longest)

    def count_above(self, seconds: float) -> int:
        edge = math.floor(math.log1p(seconds * 1e9) * BINS_PER_E)
        return sum(count for place, count in self._bins.items() if place > edge)

    def summary(self, never: int = 0) -> Distribution:
        """`never` counts samples that are beyond any time. A percentile that falls among them is null."""
        bins = sorted(self._bins)
        if not bins:
            return Distribution()
        ranks = list(itertools.accumulate(map(self._bins.__getitem__, bins)))
        count = ranks[-1]
        seconds = {"mean": self._total / count, "max": self._max}
        for name, percent in PERCENTILES.items():
            if (rank := nearest_rank(percent, count + never)) > count:
                break
            found = bins[bisect.bisect_left(ranks, rank)]
            seconds[name] = min(found and math.expm1((found + 0.5) / BINS_PER_E) / 1e9, self._max)
        thin = [name for name in PERCENTILES if count < samples_needed(name)]
        figures = {name: rounded(value * 1000) for name, value in seconds.items()}
        return Distribution.model_validate({"count": count, "too_few_samples": thin, **figures})
