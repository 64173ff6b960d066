"""Draws traffic so that a short stretch of it is as hard as the whole, in its lengths and its bursts. Pure."""

import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from statistics import NormalDist, fmean
from typing import TypeVar

from .prompts import Length

T = TypeVar("T")

GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples cover the interval from 0 to 1 most evenly
MIXED = 32  # requests; within so many the order is random, so long ones still come close together at times


def even_lengths(prompt: Length, output: Length, rng: random.Random) -> Iterator[tuple[int, int]]:
    """Yields prompt and output lengths without end. Any few hundred in a row follow both distributions."""
    first, second = rng.random(), rng.random()
    pairs = (
        (_quantile(prompt, (first + n * math.sqrt(2)) % 1), _quantile(output, (second + n * GOLDEN) % 1))
        for n in itertools.count()
    )
    return _mixed(pairs, rng)


def by_length(prompts: Sequence[int], outputs: Sequence[int]) -> list[int]:
    """Returns the rows' numbers in an order in which neighbours are alike in both lengths."""
    columns = [(column, fmean(column) or 1) for column in (outputs, prompts) if column]

    def ordered(rows: list[int], depth: int) -> list[int]:
        if len(rows) < 2 or not depth:
            return rows
        spreads = [
            (max(map(column.__getitem__, rows)) - min(map(column.__getitem__, rows))) / mean
            for column, mean in columns
        ]
        rows.sort(key=columns[spreads.index(max(spreads))][0].__getitem__)
        return ordered(rows[: len(rows) // 2], depth - 1) + ordered(rows[len(rows) // 2 :], depth - 1)

    return ordered(list(range(len(prompts))), depth=8)


def even_order(rows: Sequence[int], rng: random.Random) -> Iterator[int]:
    """Yields each row of `by_length` once. Any few hundred in a row have the lengths of the whole file."""
    size, start = len(rows), rng.randrange(len(rows))
    near = [step for step in range(int(size * GOLDEN) - 20, int(size * GOLDEN) + 21) if step > 0]
    step = min((step for step in near if math.gcd(step, size) == 1), key=lambda step: _unevenness(step, size))
    return _mixed((rows[(start + n * step) % size] for n in range(size)), rng)


def _unevenness(step: int, size: int) -> int:
    """The largest term of the continued fraction of step / size. A large one makes the steps fall in clumps."""
    largest = 0
    while step:
        largest, size, step = max(largest, size // step), step, size % step
    return largest


def _mixed(items: Iterator[T], rng: random.Random) -> Iterator[T]:
    while block := list(itertools.islice(items, MIXED)):
        rng.shuffle(block)
        yield from block


def _quantile(length: Length, share: float) -> int:
    """The length that this share of requests stay below."""
    if length.mean and length.stddev:
        scale: Callable[[float], float] = float
        back: Callable[[float], float] = float
        curve = NormalDist(length.mean, length.stddev)
        if length.distribution != "normal":
            sigma = math.sqrt(math.log1p((length.stddev / length.mean) ** 2))
            curve, scale, back = NormalDist(math.log(length.mean) - sigma**2 / 2, sigma), math.log, math.exp
        low, high = (curve.cdf(scale(edge)) for edge in (length.min - 0.5, length.max + 0.5))
        if 0 < (inside := low + share * (high - low)) < 1 and high - low > 1e-9:
            return min(max(round(back(curve.inv_cdf(inside))), length.min), length.max)
    return length.min + int(share * (length.max - length.min + 1))
