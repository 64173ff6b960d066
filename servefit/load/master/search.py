"""Chooses each load to try, to find the highest that meets the slo. Pure.

Short probes locate the limit from their latencies, each taking over the load of the last. Once a load just above
the limit has missed, a load just below it runs in full, and that is the answer. A rate's answer also leaves
headroom for the bursts of real traffic that outlast a stage.
"""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

from ..config.prediction import Prediction
from ..config.sampling import SHAPED, typical_arrivals, with_burst_at
from ..config.stages import WINDOW_CAP_S, Stage
from ..config.workload import WARMUP_CAP_S, Workload
from ..result import Load, SearchOutcome, StageResult
from .limit import MOST_GROWTH, WIDE, Point, bracket, estimate, headroom, point_of, refutes

BELOW_THE_PREDICTION = 0.7  # so that one doubling spans the usual error
# As shares of the estimated limit, at the default precision: the last probe is aimed so far above it, and the
# answer so far below it, but at least so far.
ABOVE, BELOW, LEAST_BELOW = 0.03, 0.05, 0.035
FAR = 1.12  # a probe that is this many times from the estimated limit has no more to tell
ROUND_GRAIN = 20  # arrivals
ROUND_REPLIES = 6  # a round of random arrivals lasts so many replies, or it has too few bursts
PROBE_REPLIES, SETTLED_REPLIES = 1.5, 2.5  # the warm-ups of a probe and of the answer, in a reply's time
LEAST_NOISE = 0.05
POISSON_NOISE, STEADY_NOISE = 1.4, 0.8  # a limit's error as a share, times the root of the number of requests
VARIATION_SAMPLES = 50


class Step(NamedTuple):
    """A stage, and how it is to be run."""

    stage: Stage
    searched: bool = False
    probe: bool = False
    may_hand_over: bool = False  # another stage is sure to follow
    round_size: int = 0  # random arrivals repeat after so many
    # By the end of its warm-up, as the last stage held almost the same load for long.
    is_settled: bool = False

    def pattern(self, seed: int, pause: Callable[[], None] = lambda: None) -> list[float]:
        """Returns one round of random arrivals, or nothing if the workers can leave them to chance."""
        if self.round_size not in SHAPED:
            return []
        pattern, stage = typical_arrivals(self.round_size, str(seed), pause), self.stage
        if not (self.probe and stage.rate and stage.warmup):
            return pattern
        # A probe meets the round's worst burst first, or a lull could end it as clearly met.
        in_flight = stage.rate * stage.warmup / PROBE_REPLIES
        lead = stage.rate * stage.warmup + in_flight / 3
        return with_burst_at(pattern, math.ceil(1.3 * in_flight) + 1, lead / self.round_size)


def listed_step(stage: Stage, workload: Workload) -> Step:
    is_random = stage.rate and stage.arrivals != "constant"
    return Step(
        stage, round_size=round(workload.arrival_round_s(stage) * (stage.rate or 0)) if is_random else 0
    )


class Searcher:
    def __init__(self, workload: Workload, prediction: Prediction | None = None) -> None:
        """A prediction only chooses the first load."""
        assert workload.search
        self._workload, self._search = workload, workload.search
        self._random = self._search.by == "rate" and self._search.arrivals != "constant"
        self._fineness = min(self._search.precision / 0.1, 1)
        expected = getattr(prediction, self._search.by).likely if prediction else 0
        self._first = self._allowed(BELOW_THE_PREDICTION * expected)
        self._points: dict[float, Point] = {}  # by load; a later stage replaces an earlier one
        self._last: Point | None = None
        self._loads: list[float] = []
        self._round_size = 0
        self._length_variance = 0.0  # over the mean squared
        self._failed_at: Load | None = None

    def next_step(self) -> Step | None:
        if not (choice := self._choose()):
            return None
        load, full = choice
        stage, probe = self._search.stage(load), not full and self._may_probe
        step = Step(stage, True, probe, probe and not self._answer, self._round_for(stage, probe))
        is_automatic = self._search.duration is None and self._workload.warmup is None
        return self._paced(step, self._last) if self._last and is_automatic else step

    def learn(self, stage: StageResult) -> None:
        self._last = point = point_of(stage)
        self._loads.append(point.load)
        if stage.load.rate and stage.requests.succeeded >= VARIATION_SAMPLES:
            # Short stages lack the longest replies, so the highest figure is the truest.
            self._length_variance = max(self._length_variance, (stage.length_variation or 0) ** 2)
        kept = [each for each in self._points.values() if not refutes(point, each)]
        self._points = {each.load: each for each in (*kept, point)}

    def give_up(self, stage: StageResult) -> None:
        """The server died in this stage, which says nothing of its limit."""
        self.learn(stage)
        self._failed_at = stage.load

    def has_told_enough(self, probe: StageResult) -> bool:
        """Whether a probe, which has clearly met or missed the targets, puts the limit far from its own load."""
        point, answer = point_of(probe), self._answer
        if answer and not point.met and not point.is_rough and self._near_below(point.load) <= answer.load:
            return True  # a miss is all that the search still needs
        limit = estimate(self._points | {point.load: point}, self._random)
        return limit >= FAR * point.load if point.met else limit * FAR <= point.load

    def outcome(self) -> SearchOutcome | None:
        """Returns None until the search has shown something."""
        answer, missed = self._answer, bracket(self._points)[1]
        outcome: Literal["found", "none_met", "ceiling_not_reached", "out_of_stages"] = "out_of_stages"
        if not answer and not missed:
            return None
        if not missed:
            outcome = "ceiling_not_reached"
        elif not answer and missed.load <= self._search.min and missed.full:
            outcome = "none_met"
        elif answer and answer.load >= self._near_below(missed.load) and not self._failed_at:
            outcome = "found"
        return SearchOutcome(
            outcome=outcome,
            highest_met=answer.stage.load if answer else None,
            lowest_missed=missed.stage.load if missed else None,
            server_failed_at=self._failed_at,
            headroom=round(self._headroom - 1, 3),
            limit_range=self._range(answer, missed) if answer and missed and not self._failed_at else None,
        )

    @property
    def _answer(self) -> Point | None:
        """The highest load that passed in full and leaves the headroom, or in the end the one nearest to that."""
        missed = bracket(self._points)[1]
        passed = [
            point
            for point in self._points.values()
            if point.full and (not missed or point.load < missed.load)
        ]
        most = max(self._limit / self._headroom, self._search.min) if missed else math.inf
        if missed and len(self._loads) >= self._search.max_stages:
            return min(passed, key=lambda point: abs(point.load - most), default=None)
        safe = [point for point in passed if point.load <= most]
        return max(safe, key=lambda point: point.load, default=None)

    @property
    def _limit(self) -> float:
        return estimate(self._points, self._random)

    @property
    def _headroom(self) -> float:
        missed = bracket(self._points)[1]
        if not missed or self._search.by == "users":
            return 1
        size = self._round_size or missed.stage.requests.counted or 1
        return headroom(missed, size, self._length_variance, self._random)

    @property
    def _may_probe(self) -> bool:
        """The last two stages are kept for the answer."""
        return self._search.duration is None and self._search.max_stages - len(self._loads) > 2

    def _choose(self) -> tuple[float, bool] | None:
        """Returns the next load, and whether it must run in full."""
        (met, missed), left = bracket(self._points), self._search.max_stages - len(self._loads)
        if left <= 0 or self._failed_at:
            return None
        if missed:
            return self._narrow(met, missed, left)
        return self._climb(met, left) if met else (self._first, False)

    def _climb(self, met: Point, left: int) -> tuple[float, bool] | None:
        if met.load >= self._search.max or (left == 1 and not self._answer):
            return None if met.full else (met.load, True)
        # The steps grow if the estimate keeps falling short.
        near = sum(point.load * 1.5 > met.load for point in self._points.values())
        least = max(met.load * (1 + ABOVE * self._fineness * near**1.5), self._above(met.load))
        aimed = min(self._limit * (1 + ABOVE * self._fineness), met.load * MOST_GROWTH)
        return self._allowed(max(aimed, least)), False

    def _narrow(self, met: Point | None, missed: Point, left: int) -> tuple[float, bool] | None:
        search, answer, limit = self._search, self._answer, self._limit
        if missed.load <= search.min:
            return None if missed.full else (missed.load, True)
        near_below = self._near_below(missed.load)
        safe = self._allowed(limit / self._headroom * (1 - BELOW * self._fineness), down=True)
        if met and met.load * FAR >= missed.load and left > 3 and self._needs_repeat(met, missed):
            return missed.load, False
        if left > 3 and self._is_out_of_line(missed):
            return missed.load, False
        if answer and answer.load >= near_below:
            return None
        if not met and left == 1:
            return search.min, True
        # While probes are cheap, a nearer miss is worth one, as it lets the answer lie further below the limit.
        is_final = met and (met.is_long or left <= 3 or self._above(met.load) >= missed.load)
        if limit / self._headroom * (1 - LEAST_BELOW * self._fineness) >= near_below or (
            met and is_final and met.load / self._headroom >= near_below
        ):
            return self._allowed(min(max(safe, near_below), self._below(missed.load))), True
        near = [point for point in self._points.values() if limit / FAR <= point.load <= limit * FAR]
        is_known = sum(point.is_long and point.worst >= 0.7 for point in near) >= 2
        if not answer and search.duration is None and (left <= 2 or is_known):
            return (min(safe, self._allowed(met.load / FAR)) if met and left == 1 else safe), True
        if not met:  # an overloaded stage is slow, so the steps grow
            return self._allowed(min(safe, missed.load / 2 ** (min(len(self._points), 3) - 1))), False
        return self._between(met, missed), False

    def _needs_repeat(self, met: Point, missed: Point) -> bool:
        """Whether a short probe's miss, which the load just below gives no sign of, may have been a hiccup."""
        is_jump = any(
            missed.strain.get(target, 0) > max(3 * strain, 1) for target, strain in met.strain.items()
        )
        is_only_one = self._loads.count(missed.load) == 1
        return missed.is_rough or (is_jump and is_only_one and not missed.full and not missed.is_long)

    def _is_out_of_line(self, missed: Point) -> bool:
        """Whether a probe did worse than a much heavier load, as when it took over that load's long replies."""
        return (
            not missed.full
            and self._loads.count(missed.load) == 1
            and any(
                point.load >= WIDE * missed.load
                and point.is_long
                and point.ceiling == math.inf
                and point.worst < missed.worst
                for point in self._points.values()
            )
        )

    def _between(self, met: Point, missed: Point) -> float:
        search, answer, limit = self._search, self._answer, self._limit
        # A load close to either end of the bracket would hardly narrow it.
        ratio = missed.load / met.load
        aimed = min(max(limit * (1 + ABOVE * self._fineness), met.load * ratio**0.2), met.load * ratio**0.9)
        if ratio > WIDE and self._loads[-1] == missed.load < self._loads[-2]:  # the estimates run high
            aimed = min(aimed, met.load * ratio**0.5)
        if answer:  # of the loads whose miss would end the search, the highest is the likeliest to miss
            aimed = max(
                aimed, self._allowed(answer.load * self._headroom * (1 + search.precision), down=True)
            )
        return min(max(self._allowed(aimed), self._above(met.load)), self._below(missed.load))

    def _paced(self, step: Step, last: Point) -> Step:
        """Spreads new users over one reply's time, and sets the warm-up where the last stage tells its length."""
        stage = step.stage
        known = last if last.met or stage.users else bracket(self._points)[0] or last
        if not (reply_ms := known.stage.latency_ms.mean):
            return step
        # The replies in flight are mostly the long ones, and it is they that must build up.
        reply_s = reply_ms / 1000 * (1 + self._length_variance)
        cycle_s = min(max(reply_s, 1) + (self._workload.think_time or 0), WARMUP_CAP_S / SETTLED_REPLIES)
        is_near = abs(math.log((stage.users or stage.rate or 1) / last.load)) <= math.log(FAR)
        is_calm = last.ceiling == math.inf and max(last.strain.values(), default=math.inf) <= WIDE
        warmup, is_settled = None, False
        if step.probe and not last.stage.turns:
            warmup = round(PROBE_REPLIES * cycle_s, 3)
        elif is_near and is_calm and last.is_long and not last.stage.turns:
            warmup, is_settled = round(SETTLED_REPLIES * cycle_s, 3), True
        spawn_rate = stage.users / cycle_s if stage.users else None
        stage = stage.model_copy(update={"spawn_rate": spawn_rate, "warmup": warmup})
        return step._replace(stage=stage, is_settled=is_settled)

    def _round_for(self, stage: Stage, probe: bool) -> int:
        """Nearby rates share one pattern of arrivals, so that chance does not differ between them."""
        wanted = listed_step(stage, self._workload).round_size
        if not wanted or self._search.duration:
            return wanted
        rate, met = stage.rate or 0, bracket(self._points)[0]
        in_replies = ROUND_REPLIES * rate * (met.stage.latency_ms.p90 or 0) / 1000 if met else 0
        ample = ROUND_GRAIN * math.ceil(max(1.05 * wanted, in_replies) / ROUND_GRAIN)
        if not max(wanted, 0.7 * in_replies) <= self._round_size <= ample * (1.2 if probe else 1.6):
            self._round_size = ample
        return max(min(self._round_size, math.floor(rate * WINDOW_CAP_S)), 1)

    def _range(self, answer: Point, missed: Point) -> tuple[float, float]:
        limit, stage = self._limit / self._headroom, answer.stage
        requests, latency = stage.requests.succeeded or 1, stage.latency_ms
        chance = STEADY_NOISE / math.sqrt(requests)
        if self._random:  # uneven lengths add to the bursts; a normal p95 is 1.65 deviations above the mean
            unevenness = ((latency.p95 or 1) / (latency.mean or 1) - 1) / 1.65
            chance = (
                POISSON_NOISE
                * math.hypot(1, unevenness)
                / math.sqrt(min(requests, self._round_size or requests))
            )
        noise = 1 + max(math.hypot(chance, stage.throughput.uncertainty or 0), LEAST_NOISE)
        if self._search.by == "users":
            return min(answer.load, max(int(limit / noise), 1)), max(missed.load - 1, int(limit * noise))
        too_far_to_interpolate = (
            missed.load / self._headroom > answer.load * (1 + self._search.precision) ** 2
        )
        if too_far_to_interpolate:
            limit = answer.load
        low, high = (float(f"{each:.3g}") for each in (limit / noise, limit * noise))
        return min(answer.load, low), max(missed.load, high)

    def _near_below(self, missed: float) -> float:
        """The lowest load that ends the search if it is met."""
        least = missed / self._headroom / (1 + self._search.precision)
        if self._search.by == "users":
            return min(math.ceil(least), missed - 1)
        return min(self._above(least * (1 - 1e-5)), self._below(missed))

    def _above(self, load: float) -> float:
        return self._allowed(load + self._grain(load), down=True)

    def _below(self, load: float) -> float:
        return self._allowed(load - self._grain(load * 0.9999))

    def _grain(self, load: float) -> float:
        """A rate has three digits."""
        return 1 if self._search.by == "users" else 10.0 ** (math.floor(math.log10(load)) - 2)

    def _allowed(self, load: float, down: bool = False) -> float:
        load = min(max(load, self._search.min), self._search.max)
        if self._search.min < load < self._search.max:
            grain = self._grain(load)
            load = round(math.floor(load / grain + (1e-6 if down else 0.5)) * grain, 9)
        return min(max(load, self._search.min), self._search.max)
