"""Adds up the workers' reports of one stage. Pure."""

import math
from collections import Counter, defaultdict

from ..config.stages import Stage
from ..config.workload import Workload
from ..result import (
    PERCENTILES,
    TAIL_SAMPLES,
    Failure,
    Generator,
    Goodput,
    Load,
    Requests,
    StageResult,
    Throughput,
)
from ..worker.histogram import Histogram, rounded
from ..worker.messages import UNFINISHED, Report, Row, window_includes_drain
from .breakdown import ByTurn, OverTime
from .trend import Growth, Series, Trend

MAX_CAUSES = 6
CUT_PROMPT_SHARE = 0.5  # of the tokens sent; another tokenizer, or none, may be off by less
CUT_PROMPT_TOKENS = 64


class StageStats:
    def __init__(self, index: int, stage: Stage, workload: Workload, streamed: bool) -> None:
        # A probe's load goes on into the next stage, so its figures are of the requests that have ended.
        self.is_probe = self.is_open_ended = False
        self.counts_for_s = math.inf  # a probe's later arrivals only keep the load on while these end
        self._index, self._stage, self._slo = index, stage, workload.slo
        self._streamed, self._spawn_rate = streamed, workload.spawn_rate(stage)
        self.move_window(opens := workload.warmup_s(stage), opens + stage.sending_limit_s)
        self.settled = False  # an automatic warm-up ended before its cap
        self.ended_before_sure = False  # as a miss, which its last replies may not bear out
        self.trend, self.turns = Trend(stage, workload.think_time or 0), ByTurn()
        self._think_s = workload.think_time or 0
        self._over_time = OverTime(streamed) if stage.replay else None
        self._targets = {t.key: t for t in self._slo.targets} if self._slo else {}
        self._over: defaultdict[str, Series] = defaultdict(Series)  # by target: 1 for each request above it
        self.asked_tokens = self.cut_prompts = self.odd_usages = 0
        self.sent = 0  # in the window
        # Of the whole stage, and of requests that were handed to it.
        self.all_tokens = self.earlier_tokens = 0
        self.lengths_were_even = True  # as drawn; see config/sampling.py
        # Of a metric's several targets, the highest percentile's is the limit for one request.
        self._limits = {t.metric: t.limit_ms / 1000 for t in self._slo.targets} if self._slo else {}
        self._requests = Requests()
        self._times = defaultdict(Histogram, {metric: Histogram() for metric in self._limits})
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._ended_latency = Histogram()
        self._causes: Counter[str] = Counter()
        self._cut_off: Counter[str] = Counter()
        self._lags: defaultdict[str, Histogram] = defaultdict(Histogram)
        self._last_end = self._memory_mb = 0.0
        self.samples: dict[str, str] = {}  # the first text of each cause, also in the warm-up
        self.latest: dict[str, Report] = {}  # by worker
        self.any_success = False

    def move_window(self, opens: float, stops: float) -> None:
        """Moves the window's edges, to times that have not yet come."""
        self.opens, self.stops = opens, stops
        self._closes = math.inf if window_includes_drain(self._stage, self._streamed, opens) else stops

    @property
    def in_flight(self) -> int:
        return sum(report.in_flight for report in self.latest.values())

    @property
    def has_fixed_window(self) -> bool:
        return self._closes < math.inf

    @property
    def served(self) -> float:
        """The requests that the server dealt with in the window, well or not."""
        return self._sums["all_requests"] + self._sums["failed"]

    @property
    def users_lost(self) -> float:
        """The mean number of users that were waiting on a request that came to nothing."""
        window = max(self._stopped if self.has_fixed_window else self._last_end, self._stopped) - self.opens
        return (self._sums["busy_s"] - self._sums["served_s"]) / window if window > 0 else 0.0

    @property
    def keeps_up(self) -> bool:
        """Whether nothing has failed, and the requests in flight are as many as Little's law expects."""
        window = self._stopped - self.opens
        expected = self._sums["ended_s"] / window if window > 0 else 0.0
        chance = 2 * math.sqrt(expected) if self._stage.rate or self._think_s else 0
        return not self._requests.errors and self.in_flight <= 1.3 * expected + chance + 1

    def add_report(self, worker: str, report: Report) -> None:
        """Adds all of a report but its rows, which come through `add`."""
        self.latest[worker] = report._replace(rows=[])
        self._times["itl"].merge(report.gaps)
        self._lags[worker].merge(report.loop_lags)
        self._memory_mb = max(self._memory_mb, report.memory_mb)

    def add(self, row: Row) -> None:
        requests, sums = self._requests, self._sums
        self._last_end = max(self._last_end, row.end)
        busy_s = max(min(row.end, self._closes) - max(row.sent, self.opens), 0)
        sums["busy_s"] += busy_s
        ended_inside = self.opens <= row.end < self._closes
        if row.cause is None or row.streaming:
            sums["served_s"] += busy_s
        if row.cause is None:
            self._add_work(row, busy_s, ended_inside)
        elif row.cause != UNFINISHED:
            sums["failed"] += ended_inside
            self.samples.setdefault(row.cause, row.detail)
        if row.warmup or row.due >= self.opens + self.counts_for_s:
            requests.warmup += 1
        else:
            self._count(row)

    def _add_work(self, row: Row, busy_s: float, ended_inside: bool) -> None:
        """Takes each request that succeeded, also in the warm-up."""
        self.all_tokens += row.output_tokens
        if row.sent < 0:
            self.earlier_tokens += row.output_tokens
        if ended_inside and self.is_probe:
            self._ended_latency.add(row.latency)
            self._sums["ended_s"] += row.latency
            self._add_throughput(row._replace(share=1.0), "ended_")
        if not self._streamed and self.has_fixed_window:
            # Users' replies may end in step, while an open loop's time may be spent in a queue.
            row = row._replace(share=float(ended_inside) if self._stage.rate else busy_s / row.latency)
        self._add_throughput(row)
        if row.end >= self.opens:
            self.trend.add(row, row.due >= self.opens)

    def _count(self, row: Row) -> None:
        requests = self._requests
        if self._over_time:
            self._over_time.add(row)
        self.sent += row.due >= self.opens
        requests.in_flight_at_end += row.at_end
        requests.resent += row.resent
        if row.intended is not None:
            self._times["send_lag"].add(row.sent - row.intended)
        if row.cause == UNFINISHED:
            requests.unfinished += 1
            requests.still_streaming += row.streaming
            self._cut_off[row.detail] += 1
            if row.streaming and row.latency > self._limits.get("latency", math.inf):
                self._times["latency"].add(row.latency)  # it missed the target, whenever it would have ended
        elif row.cause:
            requests.failed += 1
            self._causes[row.cause] += 1
        else:
            self._add_success(row)

    def _is_good(self, row: Row) -> bool:
        own = {"ttft": row.ttft, "tpot": row.tpot, "itl": row.gap, "latency": row.latency}
        own["first_answer"] = math.inf if row.unanswered else row.first_answer
        return all((own[metric] or 0) <= limit for metric, limit in self._limits.items())

    def _add_throughput(self, row: Row, prefix: str = "") -> None:
        """A request counts for the share of its output that arrived in the window, whenever it was sent."""
        self.any_success = True
        for kind in ("all", "good") if self._is_good(row) else ("all",):
            self._sums[f"{prefix}{kind}_requests"] += row.share
            self._sums[f"{prefix}{kind}_output"] += row.share * row.output_tokens
            self._sums[f"{prefix}{kind}_prompt"] += row.share * row.prompt_tokens

    def _add_success(self, row: Row) -> None:
        sums = self._sums
        self._requests.succeeded += 1
        self._requests.stopped_early += row.output_tokens < row.asked_tokens
        self._requests.buffered += row.buffered
        self._requests.unanswered += row.unanswered
        self.odd_usages += row.odd_usage
        self.turns.add(row)
        self.asked_tokens += row.output_tokens if row.may_stop_early else row.asked_tokens
        self.cut_prompts += row.prompt_tokens < min(
            CUT_PROMPT_SHARE * row.sent_tokens, row.sent_tokens - CUT_PROMPT_TOKENS
        )
        sums["good"] += self._is_good(row)
        sums["output"] += row.output_tokens
        sums["prompt"] += row.prompt_tokens
        sums["tokenized"] += row.text is not None
        if row.cached_tokens is not None:
            sums["cached"] += row.cached_tokens
        times = {"ttft": row.ttft, "tpot": row.tpot, "latency": row.latency, "first_answer": row.first_answer}
        if row.intended is not None:
            lag = row.sent - row.intended
            times["latency_from_intended"] = row.latency + lag
            times["ttft_from_intended"] = None if row.ttft is None else row.ttft + lag
        for name, seconds in times.items():
            if seconds is not None:
                self._times[name].add(seconds)
        for key, target in self._targets.items():
            if (seconds := times.get(target.metric)) is not None:
                self._over[key].add(row.sent, seconds * 1000 > target.limit_ms)

    def clearly_missed(self, stage: StageResult, planned: int = 0) -> bool:
        """So many requests were beyond a limit that it would be missed even with enough, or the planned, samples."""
        for target in self._targets.values():
            over = self._histogram(target.metric).count_above(target.limit_ms / 1000)
            never = self._never(target.metric)
            count = getattr(stage, f"{target.metric}_ms").count + never
            count *= max(planned / (self._requests.counted or 1), 1)
            if over + never > max(count * (1 - PERCENTILES[target.percentile] / 100), TAIL_SAMPLES):
                return True
        failed = self._requests.errors
        return bool(
            self._slo and failed > max(self._slo.max_error_rate * self._requests.counted, TAIL_SAMPLES)
        )

    def _histogram(self, metric: str) -> Histogram:
        """Returns a metric's times. An open-ended stage takes the latencies that ended in it, long ones too."""
        return self._ended_latency if metric == "latency" and self.is_open_ended else self._times[metric]

    def _never(self, metric: str) -> int:
        """A reply that ends while the model is still reasoning is beyond any limit on its first answer."""
        return self._requests.unanswered if metric == "first_answer" and metric in self._limits else 0

    def missed_only_at_first(self, key: str) -> bool:
        """The later half of the window met the target, and the earlier half was far from it."""
        if key not in self._over:
            return False
        earlier, later = self._over[key].parts(2)
        allowed = 1 - PERCENTILES[self._targets[key].percentile] / 100
        return earlier.total >= 3 and later.mean <= min(allowed, earlier.mean / 4)

    def growth(self) -> Growth | None:
        reports, sent = self.latest.values(), self.sent
        window = self._stopped - self.opens
        if self.is_probe:
            return self.trend.shortfall(self._sums["ended_all_requests"], window)
        # Until the last reply is in, and without a warm-up, requests on their way would pass for a backlog.
        whole = all(report.stopped_sending_at is not None for report in reports) and self._closes < math.inf
        backlog = sent - self.served if whole and self.settled else None
        return self.trend.growth(sent, backlog, self._sums["busy_s"] / window if window > 0 else 0)

    @property
    def _stopped(self) -> float:
        return max((r.stopped_sending_at or r.elapsed_s for r in self.latest.values()), default=0.0)

    def _load(self) -> Load:
        """Returns the stage's load, with only the users that started."""
        stage = self._stage
        if stage.replay:  # a trace whose rows all have one time has no rate of its own
            seconds = max(self._stopped - self.opens, 1)
            return Load(replay=stage.replay, rate=rounded(self.sent / seconds))
        if not stage.users:
            return stage.load
        started = 1 + self._spawn_rate * self._stopped if self._spawn_rate < math.inf else math.inf
        with_work = stage.requests if stage.requests and not self.opens else math.inf
        return Load(users=int(min(stage.users, started, with_work)))

    def result(self) -> StageResult:
        sums, requests, reports = self._sums, self._requests.model_copy(), self.latest.values()
        # What a lost worker had in flight will never be heard of.
        lost = sum(report.in_flight for report in reports if report.stopped_sending_at is None)
        if self.is_open_ended:
            lost = 0
        requests.unfinished += lost
        requests.in_flight_at_end += lost
        cut_off = self._cut_off + Counter({"lost worker": lost})
        stopped = self._stopped
        window = max((max(stopped, self._last_end) if self._closes == math.inf else stopped) - self.opens, 0)

        def per_second(name: str) -> float:
            if self.is_open_ended:
                name = "ended_s" if name == "busy_s" else f"ended_{name}"
            return rounded(sums[name] / window) if window else 0.0

        result = StageResult(
            index=self._index,
            load=self._load(),
            probe=self.is_probe,
            warmup_s=rounded(self.opens),
            duration_s=rounded(window),
            drain_s=rounded(max(self._last_end - stopped, 0)),
            requests=requests,
            output_tokens=int(sums["output"]),
            prompt_tokens=int(sums["prompt"]),
            cached_prompt_tokens=int(sums["cached"]) if "cached" in sums else None,
            cached_share=rounded(sums["cached"] / (sums["prompt"] or 1)) if "cached" in sums else None,
            throughput=Throughput(
                requests_per_s=per_second("all_requests"),
                output_tokens_per_s=per_second("all_output"),
                prompt_tokens_per_s=per_second("all_prompt"),
            ),
            mean_concurrency=per_second("busy_s"),
            length_variation=round(math.sqrt(self.trend.length_variance), 3) if requests.succeeded else None,
            turns=self.turns.result(),
            failures=self._failures(),
            cut_off=dict(cut_off),
            generator=self._generator(),
        )
        for name in {*self._times, "latency"}:
            setattr(result, f"{name}_ms", self._histogram(name).summary(self._never(name)))
        if self._over_time:
            result.over_time, result.worst_minute = self._over_time.spans(), self._over_time.worst_minute()
        growth = self.growth()
        is_even = (
            self.lengths_were_even and not result.turns and requests.stopped_early <= requests.succeeded / 10
        )
        if window and not self.is_open_ended:
            share = self.trend.uncertainty(result, self.served, bool(growth and growth.certain), is_even)
            result.throughput.uncertainty = share and round(share, 4)
        if requests.succeeded:
            counted = sums["tokenized"]
            result.token_source = (
                "tokenizer" if counted == requests.succeeded else "mixed" if counted else "server"
            )
        if self._slo:
            result.goodput = Goodput(
                share=rounded(sums["good"] / (requests.counted or 1)),
                requests_per_s=per_second("good_requests"),
                output_tokens_per_s=per_second("good_output"),
                prompt_tokens_per_s=per_second("good_prompt"),
            )
        return result

    def _failures(self) -> list[Failure]:
        ranked = [Failure(cause=c, count=n, sample=self.samples[c]) for c, n in self._causes.most_common()]
        if len(ranked) <= MAX_CAUSES:
            return ranked
        rest = ranked[MAX_CAUSES - 1 :]
        causes = ", ".join(failure.cause for failure in rest[:20])
        return [
            *ranked[: MAX_CAUSES - 1],
            Failure(cause="other", count=sum(f.count for f in rest), sample=causes),
        ]

    def _generator(self) -> Generator:
        return Generator(
            cpu_share=round(max((r.cpu_s / r.elapsed_s for r in self.latest.values()), default=0), 3),
            loop_lag_p99_ms=round(
                max((lags.summary().p99 or 0 for lags in self._lags.values()), default=0), 3
            ),
            memory_mb=round(self._memory_mb, 1),
        )
