"""What the course of a stage shows that its totals do not: a growing queue, drift and noise. Pure."""

import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

from ..config.sampling import MIXED
from ..config.stages import Stage
from ..result import StageResult
from ..worker.messages import Row

NOTICEABLE_S = 0.02  # a smaller change of a time is jitter
LEAST_GROWTH = 0.01  # of the rate
LEAST_BACKLOG = 0.02  # of the window's requests
DRIFT_SHARE = 0.25  # of a request's time
DRIFT_OVER_S = 10.0
LEAST_UNCERTAINTY = 0.01
STUDENT_95 = {2: 12.71, 3: 4.30, 4: 3.18, 5: 2.78}  # by the number of parts
MAX_BINS = 1024
FIRST_BIN_S = 1 / 256


class Part(NamedTuple):
    """The values of a span of time."""

    size: float = 0
    total: float = 0
    squares: float = 0

    @property
    def mean(self) -> float:
        return self.total / self.size if self.size else 0.0

    @property
    def variance(self) -> float:
        return max(self.squares - self.total * self.mean, 0) / (self.size - 1) if self.size > 1 else 0.0

    def noise(self, other: "Part") -> float:
        """The standard error of the difference between the two means."""
        return math.sqrt(sum(part.variance / part.size for part in (self, other) if part.size))


def joined(parts: Iterable[Part]) -> Part:
    return Part(*map(sum, zip(*parts, strict=True)))


class Series:
    """A figure over time, in bounded memory: its bins double in width whenever there would be too many."""

    def __init__(self) -> None:
        self._bins: dict[int, Part] = {}
        self._width = FIRST_BIN_S

    def add(self, at: float, value: float) -> None:
        self._merge(int(at / self._width), 1, value, value * value)
        while len(self._bins) > MAX_BINS:
            narrow, self._bins, self._width = self._bins, {}, 2 * self._width
            for place, part in narrow.items():
                self._merge(place // 2, *part)

    @property
    def span(self) -> tuple[float, float]:
        """From the first value to the last."""
        return min(self._bins, default=0) * self._width, (max(self._bins, default=0) + 1) * self._width

    @property
    def whole(self) -> Part:
        return joined(self._bins.values())

    def parts(self, count: int, span: tuple[float, float] | None = None) -> list[Part]:
        """Cuts a span, by default its own, into equal times."""
        start, end = span or self.span
        groups: list[list[Part]] = [[] for _ in range(count)]
        for place, part in self._bins.items():
            if start <= (middle := (place + 0.5) * self._width) < end:
                groups[int((middle - start) / (end - start) * count)].append(part)
        return [joined(group) for group in groups]

    def _merge(self, place: int, size: float, total: float, squares: float) -> None:
        old = self._bins.get(place) or Part()
        self._bins[place] = Part(old.size + size, old.total + total, old.squares + squares)


class Growth(NamedTuple):
    share: float  # of the arrivals, which the server fell behind by
    chance: float  # the share that random arrivals and lengths could explain

    @property
    def certain(self) -> bool:
        return self.share > self.chance


class Trend:
    """Takes the successful requests of a stage's window."""

    def __init__(self, stage: Stage, think_s: float = 0) -> None:
        self._stage, self._think_s = stage, think_s
        self._wait = Series()  # by when it was sent
        # These are by when it ended, and leave out the drain, in which the server has less to do.
        self._pace, self._latency, self._tokens = Series(), Series(), Series()

    def add(self, row: Row, sent_inside: bool) -> None:
        if sent_inside:
            self._wait.add(row.sent, row.latency if row.ttft is None else row.ttft)
        if not row.at_end:
            self._latency.add(row.end, row.latency)
            self._tokens.add(row.end, row.output_tokens or row.prompt_tokens)  # an embedding has no output
            if row.tpot is not None:
                self._pace.add(row.end, row.tpot)

    def growth(self, sent: float, backlog: float | None, concurrency: float) -> Growth | None:
        """In an open loop, whether requests pile up. `backlog` is how many more were sent than served, if known."""
        if not self._stage.rate or not sent:
            return None
        tokens = self._tokens.whole
        # An engine either queues what it cannot sustain, or admits it and slows every stream.
        slope = _steady_rise(self._wait, 1)
        rise = max(slope / (1 + slope), _steady_rise(self._pace, tokens.mean))
        behind = (
            backlog / sent
            if backlog and backlog > max(LEAST_BACKLOG * sent, 2 + math.sqrt(concurrency))
            else 0
        )
        random_arrivals = self._stage.arrivals != "constant"

        def chance(of_arrivals: float) -> float:
            variance = self.length_variance + (of_arrivals if random_arrivals else 0)
            return max(1.2 * math.sqrt(variance / sent), LEAST_GROWTH)

        if backlog is not None and not behind and rise <= chance(1):
            return None  # a burst came late in the window, and the server served all that it was sent
        # Arrivals repeat in rounds, so a burst at the window's end is mostly matched by one before its start.
        signs = [Growth(min(rise, 1), chance(1)), Growth(min(behind, 1), chance(0.4))]
        signs = [sign for sign in signs if sign.share > LEAST_GROWTH]
        return max(signs, key=lambda sign: sign.share / sign.chance, default=None)

    def shortfall(self, served: float, window_s: float) -> Growth | None:
        """Returns how far the server is below the rate itself, as a probe's queue may only be in a burst."""
        due = (self._stage.rate or 0) * window_s
        if not (served and _steady_rise(self._wait, 1) + _steady_rise(self._pace, self._tokens.whole.mean)):
            return None
        variance = self.length_variance + (0 if self._stage.arrivals == "constant" else 0.4)
        chance = max(1.2 * math.sqrt(variance / served), 2 / served, LEAST_GROWTH)
        return Growth(1 - served / due, chance) if served < due * (1 - LEAST_GROWTH) else None

    def drift(self) -> float | None:
        """By what share the server's times changed from the first third to the last, if by much."""
        series, share, scale = self._latency, DRIFT_SHARE, 1.0
        if self._stage.load.arrivals == "poisson":  # its bursts move the waits, and the pace a little
            series, share, scale = self._pace, 2 * DRIFT_SHARE, self._tokens.whole.mean
        (start, end), (first, _, last) = series.span, series.parts(3)
        if end - start < DRIFT_OVER_S or min(first.size, last.size) < 3:
            return None
        change = last.mean - first.mean
        allowed = max(share * max(first.mean, last.mean), NOTICEABLE_S / scale) + 2 * first.noise(last)
        return change / first.mean if abs(change) > allowed else None

    def uncertainty(self, stage: StageResult, served: float, overloaded: bool, is_even: bool) -> float | None:
        """Returns the share by which the output tokens per second may be off, at 95% confidence."""
        if not served or self._stage.replay:  # a trace's load is given, and is not a sample of one
            return None
        if self._stage.rate and not overloaded:
            # The number of arrivals is fixed, which leaves their lengths and the window's edges.
            edges = max(abs(served / (self._stage.rate * stage.duration_s) - 1), 1 / served)
            # Lengths that were drawn evenly are left to chance only at those edges.
            by_chance = min(served, MIXED / 3) if is_even else served
            lengths = 2 * math.sqrt(self.length_variance * by_chance) / served
            return max(math.hypot(lengths, edges), LEAST_UNCERTAINTY)
        return self._spread()

    def noise(self) -> float:
        """How much chance is in the window so far, as a share of its work at 95% confidence."""
        if not self._stage.rate:
            return self._spread() or 0.0
        served = self._tokens.whole.size or 1
        return math.hypot(2 * math.sqrt(self.length_variance / served), 1 / served)

    def _spread(self) -> float | None:
        """The uncertainty of the throughput, from how it differs between fifths of the window."""
        parts = zip(self._tokens.parts(5), self._latency.parts(5), strict=True)
        if self._stage.rate:
            speeds = [tokens.total for tokens, _ in parts]
        else:  # every user is always waiting or thinking, so throughput follows the speed of one
            cycles = [
                (tokens.total, latency.total + latency.size * self._think_s) for tokens, latency in parts
            ]
            speeds = [tokens / seconds for tokens, seconds in cycles if seconds]
        if len(speeds) < 2 or not (mean := sum(speeds) / len(speeds)):
            return None
        variance = sum((speed / mean - 1) ** 2 for speed in speeds) / (len(speeds) - 1)
        return max(STUDENT_95[len(speeds)] * math.sqrt(variance / len(speeds)), LEAST_UNCERTAINTY)

    @property
    def length_variance(self) -> float:
        tokens = self._tokens.whole
        return tokens.variance / tokens.mean**2 if tokens.mean else 0.0


def _steady_rise(series: Series, scale: float) -> float:
    """Seconds gained each second, if each third is clearly above the last. One step up is no growth."""
    parts, (start, end) = series.parts(3), series.span
    if min(part.size for part in parts) < 3:
        return 0.0
    rise = parts[2].mean - parts[0].mean
    for earlier, later in itertools.pairwise(parts):
        step = later.mean - earlier.mean
        if step * scale < NOTICEABLE_S or step < max(2 * earlier.noise(later), rise / 6):
            return 0.0
    return rise * scale / ((end - start) * 2 / 3)
