"""What tokens, requests and a month of a given load cost. Pure."""

import math
from dataclasses import dataclass

from servefit.catalog.clusters import CLUSTER_USD_HOUR, HOURS_PER_MONTH, cpu_machines
from servefit.catalog.hardware import STAND_IN_PRICES
from servefit.load.config.context import PriceRecord, ServerRecord, StackRecord
from servefit.load.result import Run, StageResult
from servefit.spec.providers import CLOUDS

RATE_TOLERANCE = 0.02  # requests at the edges of a stage's window, and the few that may fail


@dataclass(frozen=True)
class Demand:
    """The load that the user wants to serve."""

    rate: float | None = None  # requests per second; None stands for what the tested server carries
    headroom: float = 0  # spare capacity, as a share of that rate


@dataclass(frozen=True)
class Fleet:
    replicas: int
    nodes: int
    usd_hour: float | None


@dataclass(frozen=True)
class Quote:
    """The fleet that serves a demand."""

    rate: float
    fleet: Fleet

    @property
    def usd_month(self) -> float | None:
        return None if self.fleet.usd_hour is None else self.fleet.usd_hour * HOURS_PER_MONTH


def token_kind(run: Run) -> str:
    """The tokens in which the server's work is counted."""
    return "input" if run.embeds else "output"


def tokens_per_s(run: Run, stage: StageResult) -> float:
    return stage.tokens_per_s(run.embeds)


def kept_its_rate(stage: StageResult) -> bool:
    """Whether an open loop's requests were served as fast as they were sent."""
    tolerance = RATE_TOLERANCE + (stage.throughput.uncertainty or 0)
    return bool(stage.load.rate and abs(stage.throughput.requests_per_s / stage.load.rate - 1) <= tolerance)


def carried_rate(stage: StageResult) -> float:
    """A server that kept up with 10 requests/s carries 10, even if the window saw 9.97 of them end."""
    return stage.load.rate if stage.load.rate and kept_its_rate(stage) else stage.throughput.requests_per_s


def usd_per(count: float, per_second: float, price: PriceRecord | None) -> float | None:
    """The price of `count` tokens or requests, of which the nodes serve `per_second`."""
    return price.usd_hour / (per_second * 3600) * count if price and per_second > 0 else None


def price_basis(price: PriceRecord) -> str:
    if not price.region and not price.date:
        return ", ".join(filter(None, ["your price", "spot" if price.spot else price.stands_for]))
    kind = "spot" if price.spot else STAND_IN_PRICES.get(price.stands_for or "", "on demand")
    return ", ".join(filter(None, [kind, price.region, price.date]))


def quote(
    demand: Demand, capacity: float, server: ServerRecord | None, price: PriceRecord | None
) -> Quote | None:
    """`capacity` is the tested server's, in requests per second. A server of unknown make is one node."""
    if capacity <= 0:
        return None
    tested_replicas, tested_nodes = (max(server.replicas, 1), max(server.nodes, 1)) if server else (1, 1)
    usable = capacity / (1 + demand.headroom)
    rate = demand.rate or usable
    # Rounded first, or 2.1 / 0.7 would need four replicas.
    replicas = max(1, math.ceil(round(rate / usable * tested_replicas, 9)))
    nodes = math.ceil(replicas * tested_nodes / tested_replicas)
    return Quote(rate, Fleet(replicas, nodes, price.usd_hour / tested_nodes * nodes if price else None))


def cluster_usd_month(stack: StackRecord | None) -> float | None:
    """The fee and the system node of a cluster that the stack created. They do not grow with the load."""
    cloud = CLOUDS.get(stack.provider) if stack else None
    cluster = stack.config.get("cluster") if stack else None
    if not cloud or not isinstance(cluster, dict) or cluster.get("existing"):
        return None
    machines = cpu_machines(cloud)
    name = str(cluster.get("cpuInstanceType") or machines[0].name).lower()
    price = next((each.price() for each in machines if each.name.lower() == name), None)
    return (CLUSTER_USD_HOUR[cloud] + price.usd_hour) * HOURS_PER_MONTH if price else None
