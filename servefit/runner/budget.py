"""How long runs take and what they cost: estimated before they start, and metered while they go on."""

import itertools
import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from servefit.load.config.stages import Stage
from servefit.load.config.workload import LEAST_WINDOW_S, Workload
from servefit.plan import Plan
from servefit.plan.clouds.costs import server_usd_hour
from servefit.sizing.fleet import NODE_START_S, start_time

MINUTE, HOUR = 60, 3600


@dataclass(frozen=True)
class Estimate:
    """In seconds or in US dollars."""

    likely: float = 0.0
    highest: float = 0.0

    def __add__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.likely + other.likely, self.highest + other.highest)

    def at(self, usd_hour: float) -> "Estimate":
        """The cost of this time."""
        return Estimate(self.likely * usd_hour / HOUR, self.highest * usd_hour / HOUR)


# Allowances, not measurements. docs/experiments.md lists them.
NEW_CLUSTER = Estimate(15 * MINUTE, 45 * MINUTE)
EXISTING_CLUSTER = Estimate(8 * MINUTE, 30 * MINUTE)  # Locust's pool, image and bucket
NEW_POOL = Estimate(NODE_START_S, 45 * MINUTE)
POOL_REMOVAL = Estimate(5 * MINUTE, 15 * MINUTE)
CLOUD_DESTROY = Estimate(12 * MINUTE, 30 * MINUTE)
OTHER_DESTROY = Estimate(10, 5 * MINUTE)
PULUMI = Estimate(10, 5 * MINUTE)
PROCESS_START_S = 15
REQUEST_S = 3
SEARCH_STAGES = 8


@dataclass(frozen=True)
class RunEstimate:
    """The time and the price of one run."""

    usd_hour: float | None  # of the whole stack; None if a price is unknown
    pool: str | None  # runs with the same one share their GPUs
    first: Estimate  # the time to create what all runs of the stack share
    test: Estimate  # the time to start the server and test it
    destroy: Estimate

    def time_after(self, before: "RunEstimate | None") -> Estimate:
        """`before` is the run that the stack held last."""
        return self.test + (Estimate() if before else self.first) + self._pool_time(before)

    def cost_after(self, before: "RunEstimate | None") -> Estimate:
        cost = self.time_after(before).at(self.usd_hour or 0)
        return cost + POOL_REMOVAL.at(self.surcharge_after(before))

    def surcharge_after(self, before: "RunEstimate | None") -> float:
        """Per hour, while a more expensive pool is being removed."""
        return max(0, (before.usd_hour or 0) - (self.usd_hour or 0)) if before else 0

    @property
    def destroy_cost(self) -> Estimate:
        return self.destroy.at(self.usd_hour or 0)

    def _pool_time(self, before: "RunEstimate | None") -> Estimate:
        old = before.pool if before else None
        if old == self.pool:
            return Estimate()
        return (POOL_REMOVAL if old else Estimate()) + (NEW_POOL if self.pool else Estimate())


UNKNOWN_RUN = RunEstimate(None, None, Estimate(), Estimate(), Estimate())


def estimate_run(plan: Plan) -> RunEstimate:
    assert plan.run
    cloud, compute = plan.cloud, plan.compute
    start_s: float = PROCESS_START_S if compute else 0
    if compute and not plan.spec.cluster.is_local:
        start_s = start_time(compute.download_gib or 0).pod_s
    first = EXISTING_CLUSTER if plan.spec.cluster.existing else NEW_CLUSTER
    return RunEstimate(
        usd_hour=cloud.max_usd_hour if cloud else server_usd_hour(plan.spec, compute),
        pool=cloud.pools.gpu.name if cloud and cloud.pools.gpu else None,
        first=first if cloud else Estimate(),
        test=PULUMI + Estimate(start_s + _likely_test_s(plan.run.test), plan.run.deadline_s),
        destroy=CLOUD_DESTROY if cloud else OTHER_DESTROY,
    )


def total_of(stacks: Iterable[Sequence[RunEstimate]]) -> tuple[Estimate, Estimate]:
    """The time and the cost of each stack's runs in their order, and of its destroy."""
    seconds = usd = Estimate()
    for runs in stacks:
        for before, run in zip([None, *runs], runs, strict=False):
            seconds, usd = seconds + run.time_after(before), usd + run.cost_after(before)
        seconds, usd = seconds + runs[-1].destroy, usd + runs[-1].destroy_cost
    return seconds, usd


def _likely_test_s(test: Workload) -> float:
    searched = [test.search.stage(test.search.max)] * test.search.max_stages if test.search else []
    return sum(
        _likely_stage_s(test, stage) for stage in itertools.chain(test.stages, searched[:SEARCH_STAGES])
    )


def _likely_stage_s(test: Workload, stage: Stage) -> float:
    sending_s = stage.duration or 2 * LEAST_WINDOW_S
    if stage.requests:
        per_second = stage.rate or (stage.users or 1) / REQUEST_S
        sending_s = min(stage.requests / per_second, stage.duration or math.inf)
    warmup_s = LEAST_WINDOW_S if test.warms_up_by_itself(stage) else test.warmup_s(stage)
    return warmup_s + min(sending_s, stage.sending_limit_s) + REQUEST_S


class Meter:
    """Charges each run's whole time at its stack's full list price, as if every node ran from the start.

    It reads the wall clock, because a cloud goes on billing while this computer sleeps.
    """

    def __init__(self, max_usd: float | None = None) -> None:
        self.max_usd = max_usd
        self.held: RunEstimate | None = None  # the run whose resources the stack has now
        self._before: RunEstimate | None = None  # the run whose pool is being replaced
        self._settled_usd, self._since = 0.0, time.time()
        self._reached = False

    @property
    def spent_usd(self) -> float:
        if not self.held:
            return self._settled_usd
        seconds = max(0, time.time() - self._since)
        for_old_pool = min(seconds, POOL_REMOVAL.highest) * self.held.surcharge_after(self._before)
        return self._settled_usd + (seconds * (self.held.usd_hour or 0) + for_old_pool) / HOUR

    def highest_total_with(self, run: RunEstimate) -> float:
        """If this run were the last."""
        return self.spent_usd + (run.cost_after(self.held) + run.destroy_cost).highest

    def allows(self, run: RunEstimate) -> bool:
        return self.max_usd is None or self.highest_total_with(run) <= self.max_usd

    def limit_reached(self) -> bool:
        """Whether only the cost of the destroy is left. Once true, it stays so."""
        if self.max_usd is not None and self.held:
            self._reached |= self.spent_usd + self.held.destroy_cost.highest >= self.max_usd
        return self._reached

    def hold(self, run: RunEstimate | None) -> None:
        """Call it when a run begins, and with None once the stack is destroyed."""
        self._settled_usd, self._since = self.spent_usd, time.time()
        self._before, self.held = self.held, run

    def failed(self) -> None:
        """The update may have created no pool, or may have left the previous one."""
        if self.held:
            usd_hour = (self.held.usd_hour or 0) + self.held.surcharge_after(self._before)
            self.hold(replace(self.held, usd_hour=usd_hour, pool=self.held.pool and "unknown"))
