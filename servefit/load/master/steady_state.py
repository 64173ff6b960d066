"""Decides, from the replies so far, when a stage's warm-up ends and when it has run long enough. Pure."""

import math
from collections.abc import Callable
from typing import Literal

from ..config.workload import LEAST_WINDOW_S, Workload
from ..result import StageResult, samples_needed
from ..worker.messages import Row
from .judge import check_targets
from .search import Step
from .stage_stats import StageStats
from .trend import NOTICEABLE_S, Part, Series, joined

NOTICE_S = 0.5  # for a decision to reach the workers
DECIDE_WITHIN_S = 3.0  # of the end of a round of arrivals
LEAST_SPAN_S = 2.5
SETTLED_SHARE = 0.1
OVERLOAD_AFTER_S = 20.0
WINDOW_REPLIES = 3  # a window lasts at least this many times a reply's time
WANTED_UNCERTAINTY = 0.08  # a stage runs on until then
PROBE_LEAST_S = 2.0
RATE_PROBE_LEAST_S = 4.0  # a queue takes time to show
PROBE_WINDOW_S = 10.0  # of a closed loop near the limit
QUEUE_SHARE = 0.25  # of a reply's time
PROBE_GROWTH = 0.15  # of the rate; less may only be the server's getting used to the new load


class SteadyStateDetector:
    """Moves the edges of the stage's window forward from their caps. Those that the user set stay."""

    def __init__(
        self,
        step: Step,
        workload: Workload,
        stats: StageStats,
        has_told_enough: Callable[[StageResult], bool] | None = None,
    ) -> None:
        """`has_told_enough` says whether the search can do without the rest of a probe whose outcome is clear."""
        stage = self._stage = step.stage
        self._step, self._workload, self._stats = step, workload, stats
        self._has_told_enough = has_told_enough
        self._warming = workload.warms_up_by_itself(stage)
        self._running_on = stage.runs_until_sure
        self._round_s = step.round_size / (stage.rate or 1) or workload.arrival_round_s(stage)
        stats.is_probe = stats.is_open_ended = step.probe
        stats.settled = step.is_settled
        if step.probe and step.round_size:
            stats.counts_for_s = self._round_s
        self._latency, self._ttft, self._failed = Series(), Series(), Series()  # by when it ended
        self._turn = Series()
        self._ramp_s = workload.ramp_s(stage)

    def add(self, row: Row) -> None:
        if self._warming or self._running_on:
            self._latency.add(row.end, row.latency)
        if self._warming:
            self._failed.add(row.end, row.cause is not None)
            self._turn.add(row.end, row.turn)
            if row.ttft is not None:
                self._ttft.add(row.end, row.ttft)

    def decide(self, now: float) -> Literal["moved", "hand over"] | None:
        """Returns "moved" if it moved an edge, and "hand over" to end a probe at once.

        `now` is in seconds since the stage began.
        """
        stats, soon = self._stats, now + NOTICE_S
        if self._warming:
            self._warming = soon < stats.opens
            if self._warming and (self._settled(now) or self._overloaded(now)):
                self._warming, stats.settled = False, True
                stats.move_window(soon, soon + self._stage.sending_limit_s)
                return "moved"
        elif self._running_on and self._step.probe:
            if soon >= stats.stops - DECIDE_WITHIN_S or self._probe_is_over():
                self._running_on = False
                if self._step.may_hand_over and stats.keeps_up and not self._has_queue():
                    return "hand over"
                # A backlog or stuck requests would spoil the next stage, and this one must count them.
                stats.is_open_ended = False
                stats.move_window(stats.opens, min(soon, stats.stops))
                return "moved"
        elif self._running_on and (stops := self._next_stop(soon)) < stats.stops and self._sure(now, stops):
            self._running_on = False
            stats.move_window(stats.opens, stops)
            return "moved"
        return None

    def _probe_is_over(self) -> bool:
        """A probe ends as soon as it is clearly far from the limit. Near it, a precise figure is worth the time."""
        stats, stage = self._stats, self._stats.result()
        window, reply_s = stage.duration_s, (stage.latency_ms.mean or 0) / 1000
        ended, growth = stage.requests.succeeded + stage.requests.failed, stats.growth()
        least_s = (
            max(RATE_PROBE_LEAST_S, 2 * reply_s) if self._stage.rate else max(PROBE_LEAST_S, 1.5 * reply_s)
        )
        if not ended or window < least_s:
            return False
        if self._stage.rate:
            is_whole = window >= max(self._round_s + reply_s, WINDOW_REPLIES * reply_s)
        else:
            enough = window >= LEAST_WINDOW_S or (window >= PROBE_WINDOW_S and self._has_samples(stage, 1))
            is_whole = enough and window >= WINDOW_REPLIES * reply_s
        if is_whole:
            return True
        check_targets(stage, self._workload.slo, growth)
        if stage.met:
            is_clear = ended >= 2 and not growth and stats.keeps_up
        else:
            is_behind = bool(growth and growth.share > max(2 * growth.chance, PROBE_GROWTH))
            is_clear = is_behind or stats.clearly_missed(stage, self._step.round_size)
        return bool(is_clear and self._has_told_enough and self._has_told_enough(stage))

    def _has_queue(self) -> bool:
        """Near its ceiling, a server takes long to work off a queue while requests keep arriving."""
        stage = self._stats.result()
        wait = stage.ttft_ms.p95 or (stage.latency_ms.p95 or 0) - (stage.latency_ms.p50 or 0)
        return bool(self._stage.rate) and wait > QUEUE_SHARE * (stage.latency_ms.mean or 0)

    def _settled(self, now: float) -> bool:
        """The last two spans, each at least a reply long and both at the full load, took the same times."""
        loaded = now - self._ramp_s
        if loaded < 2 * LEAST_SPAN_S:
            return False
        if self._failed.parts(2, (0, now))[1].mean > 0.5:  # there is nothing to wait for
            return True
        # By Little's law, since the replies so far are the shorter ones.
        in_flight = self._stage.users or self._stats.in_flight
        recent = self._latency.parts(2, (self._ramp_s, now))[1]
        reply_s = in_flight * (loaded / 2) / recent.size if recent.size else math.inf
        span = max(LEAST_SPAN_S, loaded / 3, reply_s, recent.mean)
        # The first conversations are spread over their turns only once the longest has had time to end.
        turn_s = max(reply_s, recent.mean + (self._workload.think_time or 0))
        if loaded < max(2 * span, turn_s * (self._workload.turns or 0)):
            return False
        halves = [
            series.parts(2, (now - 2 * span, now)) for series in (self._latency, self._ttft, self._turn)
        ]
        return all(part.size for part in halves[0]) and all(_alike(*pair) for pair in halves)

    def _overloaded(self, now: float) -> bool:
        """An open loop above the server's capacity never settles, and waiting would only grow its queue."""
        if not self._stage.rate or now < OVERLOAD_AFTER_S:
            return False
        first, middle, last = (self._ttft if self._ttft.whole.size else self._latency).parts(3)
        steps = middle.mean - first.mean, last.mean - middle.mean
        return min(steps) > max(NOTICEABLE_S, max(steps) / 2) and last.mean > 2 * first.mean > 0

    def _next_stop(self, soon: float) -> float:
        """An open loop stops only after whole rounds of arrivals, whose number is fixed."""
        opens = self._stats.opens
        if not self._stage.rate:
            return soon if soon >= opens + LEAST_WINDOW_S else math.inf
        stops = opens + self._round_s * max(math.ceil((soon - opens) / self._round_s), 1)
        return stops if stops - soon <= DECIDE_WITHIN_S else math.inf

    def _backlog(self, now: float, window: float) -> float | None:
        """How many more requests arrived than ended, in the latest whole rounds that have been reported."""
        end = min((report.elapsed_s for report in self._stats.latest.values()), default=now)
        (ended,) = self._latency.parts(1, (end - window, end))
        return (self._stage.rate or 0) * window - ended.size if self._stats.settled else None

    def _sure(self, now: float, stops: float) -> bool:
        stats = self._stats
        stage, window = stats.result(), stops - stats.opens
        due, backlog = (self._stage.rate or 0) * window, self._backlog(now, window)
        growth = stats.trend.growth(due, backlog, stage.mean_concurrency)
        # The count is rough until the last reply is in, so a near thing runs on too.
        unclear = stats.trend.growth(due, backlog and 1.5 * backlog, stage.mean_concurrency)
        if stats.clearly_missed(stage) or (growth and growth.certain):
            stats.ended_before_sure = stats.trend.noise() > WANTED_UNCERTAINTY
            return True
        ended = stage.requests.succeeded + stage.requests.failed
        if unclear or not ended or stats.turns.incomplete:
            return False
        if window < WINDOW_REPLIES * (stage.latency_ms.p50 or 0) / 1000:
            return False
        return stats.trend.noise() <= WANTED_UNCERTAINTY and self._has_samples(
            stage, 1 + stats.in_flight / ended
        )

    def _has_samples(self, stage: StageResult, with_those_in_flight: float) -> bool:
        """Whether each target has the samples that it needs, or cannot get them in time."""
        for target in self._workload.slo.targets if self._workload.slo else []:
            samples = getattr(stage, f"{target.metric}_ms").count * with_those_in_flight
            needed = samples_needed(target.percentile)
            if samples < needed <= samples * self._stage.sending_limit_s / stage.duration_s / 0.8:
                return False
        return True


def _alike(earlier: Part, later: Part) -> bool:
    both = joined([earlier, later])
    noise = earlier.noise(later) if min(earlier.size, later.size) >= 3 else math.sqrt(both.variance)
    return abs(later.mean - earlier.mean) <= max(SETTLED_SHARE * both.mean, NOTICEABLE_S, 2 * noise)
