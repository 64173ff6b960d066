"""Draws traffic so that a short stretch of it is as hard as the whole, in its lengths and its bursts. Pure."""

import functools
import itertools
import math
import operator
import random
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import NormalDist, fmean
from typing import TypeVar

from .prompts import Length

T = TypeVar("T")

GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples cover the interval from 0 to 1 most evenly
MIXED = 128  # requests; within so many the order is random, so long ones still come close together at times
SHAPED = range(50, 3001)  # arrivals in a round; fewer hold no rare burst, and more are typical by themselves
SHAPING_WORK = 300_000  # arrivals times attempts, which takes about a second
# Bursts are compared with Poisson's at these quantiles, with these weights.
CROWDED = {0.01: 1, 0.05: 4, 0.25: 1}
# An engine reads prompts in turn, so bursts are compared as they leave queues that are this busy.
QUEUES = (0.3, 0.6, 0.85)
REFERENCE_ARRIVALS = 300_000
REFERENCE_EVERY = 30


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

    return ordered(list(range(len(prompts))), depth=12)


def even_order(rows: Sequence[int], rng: random.Random) -> Iterator[int]:
    """Yields each row of `by_length` once. Any few hundred in a row have the lengths of the whole file."""
    size, start = len(rows), rng.randrange(len(rows))
    near = [step for step in range(int(size * GOLDEN) - 20, int(size * GOLDEN) + 21) if step > 0]
    step = min((step for step in near if math.gcd(step, size) == 1), key=lambda step: _unevenness(step, size))
    return _mixed((rows[(start + n * step) % size] for n in range(size)), rng)


def numbered(starts: Sequence[float]) -> Iterator[tuple[int, float]]:
    """Numbers users' start times so that those above any number, which come or go together, are spread out."""
    return zip(sorted(range(len(starts)), key=lambda number: number * GOLDEN % 1), starts, strict=True)


@functools.lru_cache(maxsize=64)
def typical_arrivals(count: int, seed: str, pause: Callable[[], None] = lambda: None) -> list[float]:
    """Returns the times of one round of random arrivals, as shares of the round, the first being 0.

    A few hundred arrivals that are left to chance are much burstier or smoother than a Poisson process is in
    the long run. So their gaps, which are exponential, are reordered until runs of every length are as crowded
    as Poisson's: no more, and no less. It calls `pause` about once a millisecond.
    """
    rng = random.Random(seed)
    gaps = [-math.log(1 - (n + 0.5) / count) for n in range(count)]
    scale = count / sum(gaps)
    gaps = [gap * scale for gap in gaps]
    rng.shuffle(gaps)
    runs = sorted({round(2 * 1.2**power) for power in range(40) if 2 * 1.2**power <= count / 3})
    usual = {(busy, run): _poisson_spans(busy, run, pause) for busy in QUEUES for run in runs}
    error = _burst_error(gaps, usual)
    for _ in range(min(SHAPING_WORK // count, 16 * count)):
        # Short stretches swap places, so a good order is only changed a little.
        size = rng.randint(1, max(count // 32, 1))
        first, second = sorted(rng.sample(range(count - size + 1), 2))
        changed = gaps.copy()
        for offset in range(size):
            here, there = first + offset, second + offset
            changed[here], changed[there] = changed[there], changed[here]
        if (new_error := _burst_error(changed, usual)) < error:
            gaps, error = changed, new_error
        pause()
    return [time / count for time in itertools.accumulate(gaps[:-1], initial=0.0)]


def with_burst_at(pattern: list[float], run: int, share: float) -> list[float]:
    """Returns the same round, turned so that its most crowded run of arrivals begins at this share of it."""
    run, twice = min(run, len(pattern)), pattern + [1 + time for time in pattern]
    first = min(range(len(pattern)), key=lambda number: twice[number + run] - twice[number])
    return sorted((time - pattern[first] + share) % 1 for time in pattern)


def _burst_error(gaps: list[float], usual: dict[tuple[float, int], list[float]]) -> float:
    """How far the times that runs of so many arrivals take are from Poisson's, as the round repeats."""
    count, error = len(gaps), 0.0
    arrivals = list(itertools.accumulate(gaps + gaps))
    served = {busy: _after_queue(arrivals, busy)[count // 2 :] for busy in QUEUES}
    for (busy, run), quantiles in usual.items():
        spans = sorted(map(operator.sub, served[busy][run : run + count], served[busy]))
        for (share, weight), quantile in zip(CROWDED.items(), quantiles, strict=True):
            error += weight * (spans[int(share * count)] - quantile) ** 2 / run
    return error


def _after_queue(arrivals: Iterable[float], service: float, free: float = 0.0) -> list[float]:
    return [free := (arrival if arrival > free else free) + service for arrival in arrivals]


@functools.cache
def _poisson_spans(busy: float, run: int, pause: Callable[[], None]) -> list[float]:
    times = _poisson_after_queue(busy, pause)
    spans = sorted(map(operator.sub, times[run::REFERENCE_EVERY], times[::REFERENCE_EVERY]))
    pause()
    return [spans[int(share * len(spans))] for share in CROWDED]


@functools.cache
def _poisson_after_queue(busy: float, pause: Callable[[], None]) -> "array[float]":
    rng, times, now = random.Random(0), array("d", [0.0]), 0.0
    while len(times) < REFERENCE_ARRIVALS:
        arrivals = [now := now - math.log(1 - rng.random()) for _ in range(5000)]
        times.extend(_after_queue(arrivals, busy, times[-1]))
        pause()
    return times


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
