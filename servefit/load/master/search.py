"""Chooses each load to try, to find the highest that meets the slo. Pure."""

import math
from typing import Literal

from ..config.prediction import Prediction
from ..config.stages import Search, Stage
from ..result import Load, SearchOutcome, StageResult

BELOW_THE_PREDICTION = 0.7  # so that one doubling spans the usual error


class Searcher:
    """Multiplies or divides the load until one is met and one missed, then halves the ratio between them."""

    def __init__(self, search: Search, prediction: Prediction | None = None) -> None:
        """A prediction only chooses the first load."""
        self._search = search
        expected = getattr(prediction, search.by).likely if prediction else 0
        self._first = self._within_bounds(BELOW_THE_PREDICTION * expected)
        self._results: dict[float, bool] = {}  # whether each load met the targets
        self._unproven: set[float] = set()  # met in passing, on too few samples
        self._growth, self._tried = 2, 0
        self._failed_at: Load | None = None

    @property
    def _missed(self) -> float | None:
        return min((load for load, met in self._results.items() if not met), default=None)

    @property
    def _met(self) -> float | None:
        return max((load for load, met in self._results.items() if met), default=None)

    @property
    def climbing(self) -> bool:
        """If the next load is met, a higher one follows it, so it need not gather many samples."""
        room = self._tried + 2 < self._search.max_stages
        return room and self._missed is None and (self._next_load() or math.inf) < self._search.max

    def next_stage(self) -> Stage | None:
        load, left = self._next_load(), self._search.max_stages - self._tried
        if self._met in self._unproven and (load is None or left == 1):
            load = self._met  # the answer is run again, in full
        return None if load is None or left <= 0 else self._search.stage(load)

    def learn(self, stage: StageResult) -> None:
        load = stage.load.users or stage.load.rate or 0
        thin = any(mark.kind == "too_few_samples" for mark in stage.marks)
        self._unproven.discard(load)
        if thin and self.climbing and self._search.duration is None:
            self._unproven.add(load)
        self._tried += 1
        self._results[load] = bool(stage.met)
        if stage.met:
            roomy = all((check.observed or 0) <= check.limit / 2 for check in stage.checks)
            self._growth = 4 if roomy else 2

    def give_up(self, stage: StageResult) -> None:
        """The server died in this stage, which says nothing of its limit."""
        self.learn(stage)
        self._failed_at = stage.load

    def outcome(self) -> SearchOutcome | None:
        outcome: Literal["found", "none_met", "ceiling_not_reached", "out_of_stages"]
        if self._met is None:
            if (self._missed or 0) > self._search.min:
                return None  # it was cut off, and lower loads may meet the targets
            outcome = "none_met"
        elif self._missed is None:
            outcome = "ceiling_not_reached"
        else:
            outcome = "found" if self._next_load() is None and not self._failed_at else "out_of_stages"
        met, missed = (self._search.stage(x).load if x else None for x in (self._met, self._missed))
        return (
            SearchOutcome(
                outcome=outcome, highest_met=met, lowest_missed=missed, server_failed_at=self._failed_at
            )
            if self._tried
            else None
        )

    def _next_load(self) -> float | None:
        search, met, missed = self._search, self._met, self._missed
        if met is None:
            return self._first if missed is None else self._lower_than(missed)
        if missed is None:
            return min(met * self._growth, search.max) if met < search.max else None
        middle = self._within_bounds(math.sqrt(met * missed))
        return middle if met < middle < missed and missed > met * (1 + search.precision) else None

    def _lower_than(self, missed: float) -> float | None:
        """An overloaded stage is slow, so the steps grow. The last that is left tries the lowest load."""
        if missed <= self._search.min:
            return None
        is_last = self._tried + 1 >= self._search.max_stages
        return self._within_bounds(0 if is_last else missed / 2 ** min(self._tried, 2))

    def _within_bounds(self, load: float) -> float:
        load = round(load) if self._search.by == "users" else float(f"{load:.4g}")
        return min(max(load, self._search.min), self._search.max)
