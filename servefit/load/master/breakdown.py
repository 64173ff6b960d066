"""A stage's requests by the turn of their conversation, and by their time in a replay. Pure."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence

from ..result import Span, Turn
from ..worker.histogram import Histogram, nearest_rank, rounded
from ..worker.messages import Row

MAX_TURN_ROWS = 10  # the result must fit an annotation
OPEN_SHARE = 1 / 3  # of the conversations that a stage begins
MAX_SPANS = 60
MINUTE_S = 60
SPAN_WIDTHS_S = (1, 2, 5, 10, 15, 30, 60)  # and then whole minutes


class ByTurn:
    """Takes the successful requests."""

    def __init__(self) -> None:
        self._ttft: defaultdict[int, Histogram] = defaultdict(Histogram)
        self._sums: defaultdict[int, Counter[str]] = defaultdict(Counter)
        self._highest = self._begun = self._ended = 0

    @property
    def incomplete(self) -> bool:
        """Far fewer conversations ended than began, so the late turns, which are the heaviest, are too rare."""
        allowed = max(OPEN_SHARE * self._begun, 2 * math.sqrt(self._begun))
        return bool(self._sums) and (not self._ended or self._begun - self._ended > allowed)

    def add(self, row: Row) -> None:
        if not row.turn:
            return
        self._highest = max(self._highest, row.turn)
        self._begun += row.turn == 1
        self._ended += not row.turns_left
        turn = min(row.turn, MAX_TURN_ROWS)
        self._sums[turn].update(requests=1, prompt=row.prompt_tokens)
        if row.cached_tokens is not None:
            self._sums[turn].update(cached=row.cached_tokens)
        if row.ttft is not None:
            self._ttft[turn].add(row.ttft)

    def result(self) -> list[Turn] | None:
        return [self._turn(turn, sums) for turn, sums in sorted(self._sums.items())] or None

    def _turn(self, turn: int, sums: Counter[str]) -> Turn:
        ttft, told = self._ttft[turn].summary(), any("cached" in each for each in self._sums.values())
        return Turn(
            turn=turn,
            last_turn=self._highest if self._highest > turn == MAX_TURN_ROWS else None,
            requests=sums["requests"],
            mean_prompt_tokens=round(sums["prompt"] / sums["requests"], 1),
            ttft_p50_ms=ttft.p50,
            ttft_p95_ms=ttft.p95,
            cached_share=round(sums["cached"] / (sums["prompt"] or 1), 4) if told else None,
        )


class OverTime:
    """Takes every counted request, at 12 bytes each. A failure's times are infinite."""

    def __init__(self, streamed: bool) -> None:
        self._due, self._ttft, self._latency = array("I"), array("f"), array("f")
        self._streamed = streamed

    def add(self, row: Row) -> None:
        self._due.append(int(row.sent if row.intended is None else row.intended))
        self._ttft.append(math.inf if row.cause else row.ttft or row.latency)
        self._latency.append(math.inf if row.cause else row.latency)

    def spans(self) -> list[Span]:
        seconds = max(self._due, default=0) + 1
        least = seconds / MAX_SPANS
        width = next(
            (each for each in SPAN_WIDTHS_S if each >= least), MINUTE_S * math.ceil(least / MINUTE_S)
        )
        groups = self._grouped(width)
        places = range(min(groups, default=0), max(groups, default=-1) + 1)
        return [self._span(place * width, width, groups[place]) for place in places]

    def worst_minute(self) -> Span | None:
        """Returns the minute with the longest wait at p95, where a request that failed waits for ever."""
        groups = self._grouped(MINUTE_S)

        def badness(place: int) -> tuple[float, int]:
            waits = sorted(map(self._ttft.__getitem__, groups[place]))
            return waits[nearest_rank(95, len(waits)) - 1], waits.count(math.inf)

        worst = max(groups, key=badness, default=None)
        return None if worst is None else self._span(worst * MINUTE_S, MINUTE_S, groups[worst])

    def _grouped(self, width: int) -> "defaultdict[int, array[int]]":
        groups: defaultdict[int, array[int]] = defaultdict(lambda: array("I"))
        for number, second in enumerate(self._due):
            groups[second // width].append(number)
        return groups

    def _span(self, start: int, width: int, numbers: Sequence[int]) -> Span:
        ttft, latency = (
            sorted(filter(math.isfinite, map(times.__getitem__, numbers)))
            for times in (self._ttft, self._latency)
        )
        return Span(
            start_s=start,
            duration_s=width,
            requests=len(numbers),
            failed=len(numbers) - len(latency),
            ttft_p50_ms=_percentile_ms(ttft, 50) if self._streamed else None,
            ttft_p95_ms=_percentile_ms(ttft, 95) if self._streamed else None,
            latency_p50_ms=_percentile_ms(latency, 50),
            latency_p95_ms=_percentile_ms(latency, 95),
        )


def _percentile_ms(ordered: list[float], percent: int) -> float | None:
    return rounded(1000 * ordered[nearest_rank(percent, len(ordered)) - 1]) if ordered else None
