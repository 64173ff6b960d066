"""What tokens, requests and a month of a given load cost. Pure."""

import math
from dataclasses import dataclass, replace
from statistics import fmean

from servefit.catalog import Price
from servefit.catalog.clusters import cpu_machines
from servefit.load.config.context import PriceRecord, RunContext, StackRecord
from servefit.load.config.slo import DEFAULT_MAX_ERROR_RATE
from servefit.load.result import ReplicaCount, Result, Run, StageResult
from servefit.sizing import Fleet
from servefit.sizing.bill import ApiPrice, RequestTokens
from servefit.sizing.day import Day
from servefit.sizing.fleet import BatchJob
from servefit.spec.clouds import CLOUD_OF, COMMITMENTS, ON_DEMAND, ORDERS, SPOT

RATE_TOLERANCE = 0.02  # requests at the edges of a stage's window, and the few that may fail
WIDEST_NOISE = 0.99


@dataclass(frozen=True)
class RequiredLoad:
    """The load that the user wants to serve."""

    rate: float | None = None  # requests per second; None stands for what the tested server sustains
    headroom: float = 0  # spare capacity, as a share of that rate
    day: Day | None = None  # of which the rate is the peak
    job: BatchJob | None = None  # whose deadline the rate meets
    api: ApiPrice | None = None
    tokens: RequestTokens | None = None  # of the user's log; None stands for those of the test


@dataclass(frozen=True)
class MeasuredCapacity:
    """The requests per second that a run showed its server to sustain, and where the true limit lies."""

    rate: float
    low: float
    high: float
    is_upper_bound: bool  # only users were tested, who never arrive in bursts as a rate's requests do
    replicas: int | None = None  # the most that were ready meanwhile, where they were counted


@dataclass(frozen=True)
class Quote:
    """The fleet that serves a rate, and the smallest and the largest that the run leaves possible."""

    rate: float
    fleet: Fleet
    smallest: Fleet
    largest: Fleet
    is_lower_bound: bool
    next_rate: float | None  # the load on the tested server that would narrow the range most

    @property
    def usd_month(self) -> float | None:
        return self.fleet.usd_month


def token_kind(run: Run) -> str:
    """The tokens in which the server's work is counted."""
    return "input" if run.embeds else "output"


def tokens_per_s(run: Run, stage: StageResult) -> float:
    return stage.tokens_per_s(run.embeds)


def kept_its_rate(stage: StageResult) -> bool:
    """Whether an open loop's requests were served as fast as they were sent."""
    tolerance = RATE_TOLERANCE + (stage.throughput.uncertainty or 0)
    return bool(stage.load.rate and abs(stage.throughput.requests_per_s / stage.load.rate - 1) <= tolerance)


def sustained_rate(stage: StageResult) -> float:
    """Return the stage's requests per second: 10 if it kept up with 10, even where the window saw 9.97 end."""
    return stage.load.rate if stage.load.rate and kept_its_rate(stage) else stage.throughput.requests_per_s


def full_stages(result: Result) -> dict[str, StageResult]:
    """Return the stages by load, without probes. Where a search ran a load again, the later stage counts."""
    return {str(stage.load): stage for stage in result.stages if not stage.probe}


def was_sustained(stage: StageResult) -> bool:
    if stage.met is not None:
        return stage.met
    return stage.requests.succeeded > 0 and stage.error_rate <= DEFAULT_MAX_ERROR_RATE


def limit_shares(result: Result) -> tuple[float, float] | None:
    """Return the ends of a search's range as shares of its answer, if that answer is the best load."""
    search, best = result.verdict.search, result.best
    if not (search and search.limit_range and best and best.load == search.highest_met):
        return None
    answer = best.load.rate or best.load.users or 1
    return min(search.limit_range[0] / answer, 1), max(search.limit_range[1] / answer, 1)


def throughput_shares(result: Result) -> tuple[float, float]:
    """Return how far the true throughput at the limit may lie from the best stage's, as shares of that."""
    noise, (low, high) = _noise(result.best), limit_shares(result) or (1, 1)
    return min(1 - noise, low), max(1 + noise, high)


def measured_capacity(result: Result) -> MeasuredCapacity | None:
    """Return the highest rate that a stage sustained or, without one, what the best stage's users made."""
    if not (best := result.best):
        return None
    rates = [stage for stage in full_stages(result).values() if stage.load.rate]
    shown = best if best.load.rate else max(filter(was_sustained, rates), key=sustained_rate, default=best)
    missed = [
        (stage.load.rate or 0) * (1 - 1e-6)  # the limit lies below it
        for stage in rates
        if not was_sustained(stage) and (stage.load.rate or 0) > (shown.load.rate or 0)
    ]
    rate = sustained_rate(shown) if shown.load.rate else min([sustained_rate(shown), *missed])
    if rate <= 0:
        return None
    noise = 0 if kept_its_rate(shown) else _noise(shown)
    low, high = rate * (1 - noise), rate * (1 + noise)
    if shown is best and (shares := limit_shares(result)):
        low, high = min(low, rate * shares[0]), max(high, rate * shares[1])
    elif shown.load.rate:
        ceilings = missed if shown is best else [*missed, sustained_rate(best)]
        high = max(high, min(ceilings, default=0))
    return MeasuredCapacity(rate, low, high, not shown.load.rate, most_ready(shown))


def tested_fleet(context: RunContext, price: PriceRecord | None) -> Fleet:
    """Return the fleet that was tested. A server of unknown make counts as one node."""
    server = context.server
    replicas, nodes = (max(server.replicas, 1), max(server.nodes, 1)) if server else (1, 1)
    return Fleet(replicas, nodes, 0, price.usd_hour if price else None)


def counts_in_window(stage: StageResult) -> list[tuple[ReplicaCount, float]]:
    """Return each count of replicas that held after the warm-up, with the seconds for which it did."""
    counts, closes = stage.replica_counts or [], stage.warmup_s + stage.duration_s
    ends = [*(each.at_s for each in counts[1:]), closes]
    spans = (
        (each, min(end, closes) - max(each.at_s, stage.warmup_s))
        for each, end in zip(counts, ends, strict=False)
    )
    return [(each, seconds) for each, seconds in spans if seconds > 0]


def most_ready(stage: StageResult) -> int | None:
    return max((each.ready for each, _ in counts_in_window(stage)), default=None)


def replica_range(stage: StageResult) -> str | None:
    """Return how many replicas were ready in the stage's window, as in "2" or "1 to 3"."""
    counts = sorted(each.ready for each, _ in counts_in_window(stage))
    return " to ".join(dict.fromkeys(map(str, (counts[0], counts[-1])))) if counts else None


def stage_price(
    context: RunContext, price: PriceRecord | None, stage: StageResult | None
) -> PriceRecord | None:
    """Return the price of an autoscaled stage by the nodes that its replicas needed, averaged over its window."""
    spans = counts_in_window(stage) if stage else []
    if not (price and spans and context.server and context.server.autoscaled):
        return price
    most = tested_fleet(context, price)
    fleets = [most.with_replicas(min(max(each.existing, 1), most.replicas)) for each, _ in spans]
    usd_hour = fmean([fleet.usd_hour or 0 for fleet in fleets], [seconds for _, seconds in spans])
    return price.model_copy(update={"usd_hour": usd_hour})


def quote(load: RequiredLoad, capacity: MeasuredCapacity, tested: Fleet) -> Quote:
    if capacity.replicas and capacity.replicas < tested.replicas:
        tested = tested.with_replicas(capacity.replicas)
    rate = load.rate or capacity.rate / (1 + load.headroom)
    needed = rate * (1 + load.headroom)
    ends = (capacity.high, capacity.low) if load.rate else (capacity.rate, capacity.rate)
    fleet, smallest, largest = (
        replace(tested, capacity=each).for_load(needed) for each in (capacity.rate, *ends)
    )
    next_rate = None
    if smallest.nodes < largest.nodes and not capacity.is_upper_bound:
        middle = tested.with_nodes((smallest.nodes + largest.nodes) // 2)
        next_rate = _rounded_up(needed * tested.replicas / middle.replicas)
    return Quote(rate, fleet, smallest, largest, bool(load.rate and capacity.is_upper_bound), next_rate)


def usd_per(count: float, per_second: float, price: PriceRecord | None) -> float | None:
    """Return the price of `count` tokens or requests, of which the tested nodes serve `per_second`."""
    return tested_fleet(RunContext(), price).usd_per(count, per_second)


def price_basis(price: PriceRecord) -> str:
    purchase = price.purchase or (SPOT if price.spot else ON_DEMAND)
    if {purchase, price.stands_for or purchase} - {*ORDERS, *COMMITMENTS}:  # a newer release wrote it
        return ", ".join(filter(None, [purchase, price.region, price.date]))
    return Price(
        price.usd_hour, price.region, price.date, purchase, price.stands_for, price.unlisted_region
    ).basis


def cluster_usd_month(stack: StackRecord | None) -> float | None:
    """Return the fee and the system node of a cluster that the stack created, which do not grow with the load."""
    cloud = CLOUD_OF.get(stack.provider) if stack else None
    cluster = stack.config.get("cluster") if stack else None
    if not stack or not cloud or not isinstance(cluster, dict) or cluster.get("existing"):
        return None
    machines = cpu_machines(cloud.name)
    name = str(cluster.get("cpuInstanceType") or machines[0].name).lower()
    price = next((each.price_in(stack.location) for each in machines if each.name.lower() == name), None)
    return Fleet(1, 1, usd_hour=cloud.cluster_usd_hour + price.usd_hour).usd_month if price else None


def _noise(stage: StageResult | None) -> float:
    return min(max((stage and stage.throughput.uncertainty) or 0, 0), WIDEST_NOISE)


def _rounded_up(rate: float) -> float:
    """Return the rate with three digits."""
    step = 10 ** (math.floor(math.log10(rate)) - 2)
    return float(f"{math.ceil(round(rate / step, 6)) * step:.3g}")
