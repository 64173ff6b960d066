"""How a run's capacity and latencies changed against a baseline, and how much of that may be chance. Pure."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from servefit.load.config.slo import LatencyTarget
from servefit.load.result import PERCENTILES, QUEUE_GROWTH, Distribution, StageResult
from servefit.report.cost import (
    full_stages,
    kept_its_rate,
    limit_shares,
    sustained_rate,
    tokens_per_s,
    was_sustained,
)
from servefit.report.loaded import LoadedResult

CAPACITY = "capacity"
Z_99 = 2.58  # stricter than usual, as a run is compared at several loads and for several targets
# The next two are set so that reruns of a simulated server pass; see tests/report/test_regression.py.
ALIKE_REQUESTS = 4  # those that share a batch or a queue wait alike, so this many count as one sample
BURST_REQUESTS = 150  # in a stage with no more than this, all the queueing may come from one chance burst
CLEARLY_SLOWER = 0.1  # bursts move a median by less


@dataclass(frozen=True)
class Change:
    figure: str  # capacity, or a target's key
    load: str
    unit: str
    baseline: float
    value: float
    uncertainty: float  # of the difference, as a share of the baseline

    @property
    def share(self) -> float:
        return self.value / self.baseline - 1

    @property
    def worse_by(self) -> float:
        return -self.share if self.figure == CAPACITY else self.share

    def exceeds(self, max_regression: float) -> bool:
        return round(self.worse_by, 9) > max(max_regression, self.uncertainty)


def changes(loaded: LoadedResult, baseline: LoadedResult) -> list[Change]:
    """Capacity, and then each target's latency at every load that the baseline sustained and both runs tried."""
    pair = _Pair(loaded, baseline)
    sustained = sorted(filter(was_sustained, full_stages(baseline.result).values()), key=_level, reverse=True)
    targets = baseline.targets or _medians(baseline)
    found = [
        pair.capacity(),
        *(pair.latency(target, str(old.load)) for target in targets for old in sustained),
    ]
    return list(filter(None, found))


class _Pair:
    def __init__(self, loaded: LoadedResult, baseline: LoadedResult) -> None:
        self._loaded, self._baseline = loaded, baseline
        self._new, self._old = full_stages(loaded.result), full_stages(baseline.result)

    def capacity(self) -> Change | None:
        """An open loop's is in requests, as its tokens vary with the lengths that were drawn."""
        new, old = self._loaded.result.best, self._baseline.result.best
        if not old:
            return None

        def output(stage: StageResult) -> float:
            return sustained_rate(stage) if old.load.rate else tokens_per_s(self._baseline.result.run, stage)

        before, value = output(old), output(new) if new else 0
        if before <= 0:
            return None
        noisy = [stage for stage in (new, old) if stage and not kept_its_rate(stage)]
        noise = math.hypot(*(stage.throughput.uncertainty or 0 for stage in noisy))
        # A load at the edge of a target is met in one run and missed in the next, which moves capacity a step.
        reach = min(max(map(output, self._perhaps_carried(old)), default=0), before) if new else 0
        edge = max(reach - value, 0) / before
        ranges = [limit_shares(each.result) for each in (self._loaded, self._baseline)]
        if ranges[0] and ranges[1]:  # both answers err low, so half of each range counts
            edge = math.hypot(*((high - low) / 2 for low, high in filter(None, ranges)))
        now = str(new.load) if new else "none"
        return Change(
            figure=CAPACITY,
            load=now if now == str(old.load) else f"{old.load}, now {now}",
            unit="requests/s" if old.load.rate else f"{self._baseline.token_kind} tokens/s",
            baseline=before,
            value=value,
            uncertainty=noise + edge,
        )

    def latency(self, target: LatencyTarget, load: str) -> Change | None:
        """Bursts explain nothing if both runs had the same ones, or if the medians show a slower server."""
        has_other_bursts = self._loaded.result.run.seed != self._baseline.result.run.seed
        return self._latency(target, load, has_other_bursts and not self._is_slower)

    @cached_property
    def _is_slower(self) -> bool:
        """Judged at the lightest load of each kind, where queues are shortest."""
        common = sorted(
            (old for load, old in self._old.items() if load in self._new), key=_level, reverse=True
        )
        lightest = {bool(stage.load.rate): str(stage.load) for stage in common}.values()
        medians = (self._latency(each, load, False) for each in _medians(self._baseline) for load in lightest)
        return any(change and change.exceeds(CLEARLY_SLOWER) for change in medians)

    def _latency(self, target: LatencyTarget, load: str, with_bursts: bool) -> Change | None:
        new, old = self._new.get(load), self._old.get(load)
        if not new or not old:
            return None
        value, before = _figure(target, new), _figure(target, old)
        if value is None or before is None or before <= 0:
            return None
        side = 1 if value >= before else -1  # each figure's error counts in the direction of the other
        errors = [_sampling_error(target, new, -side), _sampling_error(target, old, side)]
        if with_bursts:
            errors.append(_burst_error(target, *((new, self._new) if side > 0 else (old, self._old))))
        return Change(target.key, load, "ms", before, value, math.hypot(*errors) / before)

    def _perhaps_carried(self, old_best: StageResult) -> Iterator[StageResult]:
        """The run's stages up to the baseline's best load, until one clearly missed a target."""
        alike = [stage for stage in self._new.values() if bool(stage.load.rate) == bool(old_best.load.rate)]
        for stage in sorted(alike, key=_level):
            if _level(stage) <= _level(old_best) and self._clearly_missed(stage):
                return
            yield stage
            if _level(stage) >= _level(old_best):
                return

    def _clearly_missed(self, stage: StageResult) -> bool:
        targets = {target.key: target for target in self._loaded.targets}
        for check in stage.missed:
            if check.observed is None:
                return True
            if not (target := targets.get(check.target)):
                # The limit of a queue's growth is what chance explains in one run, and here are two.
                clear = check.target != QUEUE_GROWTH or check.observed > math.sqrt(2) * check.limit
            elif change := self.latency(target, str(stage.load)):
                clear = change.exceeds(0)
            else:
                errors = _sampling_error(target, stage, -1), _burst_error(target, stage, self._new)
                clear = check.observed - math.hypot(*errors) > check.limit
            if clear:
                return True
        return stage.met is None and not was_sustained(stage)


def _medians(loaded: LoadedResult) -> list[LatencyTarget]:
    metrics = ("ttft", "tpot") if loaded.result.run.streamed else ("latency",)
    return [LatencyTarget(metric, "p50", math.inf) for metric in metrics]


def _sampling_error(target: LatencyTarget, stage: StageResult, side: int) -> float:
    """How many milliseconds the true percentile may lie above (1) or below (-1) the measured one."""
    times, share = _times(target, stage), PERCENTILES[target.percentile] / 100
    samples = max(min(times.count, stage.requests.succeeded), 1)
    rank = share + side * Z_99 * math.sqrt(share * (1 - share) * ALIKE_REQUESTS / samples)
    if target.percentile != "p99":  # or one stray request, as the maximum, could hide any change
        rank = min(rank, 0.99)
    sampling = _quantile(times, rank, samples) - (_figure(target, stage) or 0)
    gaps = max(stage.output_tokens / samples - 1, 1) if target.metric == "tpot" else 1
    return math.hypot(sampling, stage.generator.loop_lag_p99_ms / gaps)


def _burst_error(target: LatencyTarget, stage: StageResult, stages: dict[str, StageResult]) -> float:
    """The milliseconds of queueing that random arrivals may have caused by chance."""
    if stage.load.arrivals != "poisson" or target.metric in ("tpot", "itl"):
        return 0
    wait = target._replace(metric="ttft" if stage.ttft_ms.count else "latency")
    unqueued = min(filter(None, (_times(wait, each).p50 for each in stages.values())), default=0)
    queued = max((_figure(wait, stage) or 0) - unqueued, 0)
    return queued * math.sqrt(BURST_REQUESTS / max(stage.requests.succeeded, BURST_REQUESTS))


def _figure(target: LatencyTarget, stage: StageResult) -> float | None:
    figure: float | None = getattr(_times(target, stage), target.percentile)
    return figure


def _quantile(times: Distribution, share: float, samples: int) -> float:
    """Between the recorded percentiles, the tail is taken to thin out exponentially."""
    known = {percent / 100: getattr(times, name) for name, percent in PERCENTILES.items()}
    known[1 - 1 / min(max(2 * samples, 200), 10**9)] = times.max
    points = [(-math.log1p(-at), value) for at, value in known.items() if value is not None]
    if len(points) < 2:
        return float(points[0][1]) if points else 0
    x = -math.log1p(-min(max(share, 0), max(known)))
    index = min(max(sum(at < x for at, _ in points), 1), len(points) - 1)
    (x0, y0), (x1, y1) = points[index - 1 : index + 1]
    return float(max(y0 + (y1 - y0) * (x - x0) / (x1 - x0), 0))


def _times(target: LatencyTarget, stage: StageResult) -> Distribution:
    return getattr(stage, f"{target.metric}_ms") or Distribution()


def _level(stage: StageResult) -> float:
    return stage.load.rate or stage.load.users or 0
