"""Follows each replica through one stage: its share of the work, and when it was there. Pure."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from ..result import Mark, ReplicaCount, ReplicaResult, StageResult
from ..worker.histogram import rounded
from .server_metrics import ANSWERED, COUNTERS, Sample, summarize, was_reset
from .watcher import ReplicaPod

# Load is uneven where a replica is this far from its fair share, and further than chance would put it.
UNEVEN_SHARE, UNEVEN_DEVIATIONS = 0.2, 3.0
_SUMMED = ("requests_running", "requests_waiting")
_AVERAGED = ("kv_cache_usage", "gpu_utilization")
_OF_ONE = ("kv_cache_capacity_tokens", "gpu_memory_used_gib", "gpu_memory_total_gib")


@dataclass
class _History:
    first: Sample
    samples: list[tuple[float, Sample]] = field(default_factory=list)  # each with its time
    start_s: float | None = None
    fair_work: float = 0  # what an even split among the ready replicas would have given it

    @property
    def last(self) -> Sample:
        return self.samples[-1][1] if self.samples else self.first

    def grown(self, counter: str) -> float:
        return self.last.get(counter, 0) - self.first.get(counter, 0)

    @property
    def work(self) -> float:
        return self.grown("requests" if "requests" in self.last else "output_tokens")


class ReplicaLog:
    def __init__(self) -> None:
        self._histories: dict[str, _History] = {}
        self._counts: list[ReplicaCount] = []
        self._ready_at_first: set[str] | None = None

    def wanted(self, replicas: Sequence[ReplicaPod]) -> dict[str, str]:
        """Returns the addresses to read, by name. A replica that is stopping still finishes its requests."""
        return {
            each.name: each.metrics_url
            for each in replicas
            if each.metrics_url and (each.ready or each.name in self._histories)
        }

    def add(self, at_s: float, replicas: Sequence[ReplicaPod], samples: Mapping[str, Sample]) -> Sample:
        """Takes one reading of all the replicas, and returns it as the sample of one server."""
        ready = {each.name: each for each in replicas if each.ready}
        if self._ready_at_first is None:
            self._ready_at_first = set(ready)
        counts = (len(replicas), len(ready))
        if not self._counts or counts != (self._counts[-1].existing, self._counts[-1].ready):
            self._counts.append(ReplicaCount(at_s=round(at_s, 1), existing=counts[0], ready=counts[1]))

        work_before = self._work()
        samples = {name: sample for name, sample in samples.items() if sample}
        for name, sample in samples.items():
            first = sample if name in self._ready_at_first else {ANSWERED: 1.0}  # a new one counts from zero
            self._histories.setdefault(name, _History(first)).samples.append((at_s, sample))
        sharing = ready.keys() & self._histories.keys()
        done = self._work() - work_before
        for name in sharing:
            self._histories[name].fair_work += done / len(sharing)
            self._histories[name].start_s = ready[name].start_s
        return self._combined(list(samples.values()))

    @property
    def was_reset(self) -> bool:
        return any(was_reset([sample for _, sample in each.samples]) for each in self._histories.values())

    def describe(self, stage: StageResult) -> None:
        """Gives the stage its replicas, and a mark if they were loaded unevenly."""
        stage.replica_counts = self._counts
        opens, closes, total = stage.warmup_s, stage.warmup_s + stage.duration_s, self._work()
        stage.replicas = []
        for name, history in sorted(self._histories.items()):
            reset = was_reset([sample for _, sample in history.samples])
            during = [sample for at_s, sample in history.samples if opens <= at_s <= closes]
            counted = "requests" in history.last and not reset
            stage.replicas.append(
                ReplicaResult(
                    name=name,
                    requests=round(history.grown("requests")) if counted else None,
                    share=rounded(history.work / total) if total > 0 and not self.was_reset else None,
                    start_s=history.start_s,
                    server=summarize(history.first, during, history.last, reset),
                )
            )
        if message := self._unevenness(stage):
            stage.marks.append(Mark(kind="uneven_load", message=message))

    def _unevenness(self, stage: StageResult) -> str | None:
        total, requests = self._work(), stage.requests.counted + stage.requests.warmup
        # With fewer requests in flight than replicas, some are idle whatever the routing.
        if total <= 0 or not requests or self.was_reset or stage.mean_concurrency < len(self._histories):
            return None
        gaps = []
        for name, history in self._histories.items():
            got, fair = history.work / total, history.fair_work / total
            allowed = max(UNEVEN_SHARE * fair, UNEVEN_DEVIATIONS * math.sqrt(fair * (1 - fair) / requests))
            if abs(got - fair) > allowed + 1 / requests:
                gaps.append((abs(got - fair), fair > got, name, got, fair))
        if not gaps:
            return None
        *_, name, got, fair = max(gaps)
        return (
            f"the load was uneven, so the replicas may sustain more: {name} got {got:.0%} of the requests, where an "
            f"even split gives it {fair:.0%}; `inference.routing` decides the split"
        )

    def _work(self) -> float:
        return sum(history.work for history in self._histories.values())

    def _combined(self, now: list[Sample]) -> Sample:
        """Counters are the growth of all replicas so far, including those that have gone."""
        histories = self._histories.values()
        combined: Sample = {ANSWERED: 1} if histories else {}
        for name in COUNTERS:
            if any(name in history.last for history in histories):
                combined[name] = sum(history.grown(name) for history in histories)
        for names, combine in ((_SUMMED, math.fsum), (_AVERAGED, fmean), (_OF_ONE, max)):
            for name in names:
                if values := [sample[name] for sample in now if name in sample]:
                    combined[name] = combine(values)
        return combined
