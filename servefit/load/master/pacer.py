"""Decides, from the replies so far, when a stage's warm-up ends and when it has run long enough. Pure."""

import math

from ..config.stages import Stage
from ..config.workload import LEAST_WINDOW_S, Workload
from ..result import samples_needed
from ..worker.messages import Row
from .series import Part, Series, joined
from .tally import Tally
from .trend import NOTICEABLE_S

NOTICE_S = 0.5  # for a decision to reach the workers
DECIDE_WITHIN_S = 3.0  # of the end of a round of arrivals
LEAST_SPAN_S = 2.5
SETTLED_SHARE = 0.1
OVERLOAD_AFTER_S = 20.0
WINDOW_REPLIES = 3  # a window lasts at least this many times a reply's time


class Pacer:
    """Moves the edges of the tally's window forward from their caps. Those that the user set stay."""

    def __init__(self, stage: Stage, workload: Workload, tally: Tally, climbing: bool = False) -> None:
        self._stage, self._workload, self._tally = stage, workload, tally
        self._climbing = climbing  # a search will try a higher load if this one is met
        self._warming = workload.warms_up_by_itself(stage)
        self._running_on = stage.runs_until_sure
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

    def decide(self, now: float) -> bool:
        """Whether it moved an edge. `now` is in seconds since the stage began."""
        tally, soon = self._tally, now + NOTICE_S
        if self._warming:
            self._warming = soon < tally.opens
            if self._warming and (self._settled(now) or self._overloaded(now)):
                self._warming, tally.settled = False, True
                tally.move_window(soon, soon + self._stage.sending_limit_s)
                return True
        elif self._running_on and (stops := self._next_stop(soon)) < tally.stops and self._sure(now, stops):
            self._running_on = False
            tally.move_window(tally.opens, stops)
            return True
        return False

    def _settled(self, now: float) -> bool:
        """The last two spans, each at least a reply long and both at the full load, took the same times."""
        loaded = now - self._ramp_s
        if loaded < 2 * LEAST_SPAN_S:
            return False
        if self._failed.parts(2, (0, now))[1].mean > 0.5:  # there is nothing to wait for
            return True
        # By Little's law, since the replies so far are the shorter ones.
        in_flight = self._stage.users or (self._stage.rate or 0) * now - self._latency.whole.size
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
        opens = self._tally.opens
        if not self._stage.rate:
            return soon if soon >= opens + LEAST_WINDOW_S else math.inf
        round_s = self._workload.arrival_round_s(self._stage)
        stops = opens + round_s * max(math.ceil((soon - opens) / round_s), 1)
        return stops if stops - soon <= DECIDE_WITHIN_S else math.inf

    def _backlog(self, now: float, window: float) -> float:
        """How many more requests arrived than ended, in the latest whole rounds that have been reported."""
        end = min((report.elapsed_s for report in self._tally.latest.values()), default=now)
        (ended,) = self._latency.parts(1, (end - window, end))
        return (self._stage.rate or 0) * window - ended.size if self._tally.settled else 0

    def _sure(self, now: float, stops: float) -> bool:
        tally = self._tally
        stage, window = tally.result(), stops - tally.opens
        due, backlog = (self._stage.rate or 0) * window, self._backlog(now, window)
        growth = tally.trend.growth(due, backlog, stage.mean_concurrency)
        # The count is rough until the last reply is in, so a near thing runs on too.
        unclear = tally.trend.growth(due, 1.5 * backlog, stage.mean_concurrency)
        if tally.clearly_missed(stage) or (growth and growth.certain):
            return True
        ended = stage.requests.succeeded + stage.requests.failed
        if unclear or not ended or tally.turns.incomplete:
            return False
        if window < WINDOW_REPLIES * (stage.latency_ms.p50 or 0) / 1000:
            return False
        with_those_in_flight = 1 + tally.in_flight / ended
        for target in self._workload.slo.targets if self._workload.slo else []:
            times = getattr(stage, f"{target.metric}_ms")
            samples, needed = times.count * with_those_in_flight, samples_needed(target.percentile)
            reachable = samples * self._stage.sending_limit_s / window >= 0.8 * needed
            passing_through = self._climbing and (times.max or 0) <= target.limit_ms
            if samples < needed and reachable and not passing_through:
                return False
        return True


def _alike(earlier: Part, later: Part) -> bool:
    both = joined([earlier, later])
    noise = earlier.noise(later) if min(earlier.size, later.size) >= 3 else math.sqrt(both.variance)
    return abs(later.mean - earlier.mean) <= max(SETTLED_SHARE * both.mean, NOTICEABLE_S, 2 * noise)
