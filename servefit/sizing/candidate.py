"""One answer to a request: a machine, the layout of its replicas, and the fleet that follows."""

import math
import sys
from dataclasses import dataclass, field, replace
from functools import cached_property

from servefit.catalog import Machine, Price
from servefit.catalog.hardware import FROZEN_SERIES
from servefit.fit import EngineArgs, FitResult
from servefit.sizing.fleet import Fleet, JobCost, start_time
from servefit.sizing.request import SizingRequest
from servefit.spec.clouds import SPOT
from servefit.speed import Capacity, Forecast, Unit


@dataclass(frozen=True)
class Candidate:
    request: SizingRequest = field(repr=False)
    machine: Machine
    launch: EngineArgs  # the request's, with the layout that was chosen and any longer context that it needs
    verdict: FitResult  # of one replica
    replicas_per_node: int
    forecast: Forecast | None = None  # None without traffic
    too_close_to_call: bool = False  # within the prediction's error, it may be the cheapest

    @cached_property
    def price(self) -> Price | None:
        """The price of one machine."""
        return self.request.price_of(self.machine)

    @property
    def is_frozen(self) -> bool:
        """Whether its series takes no new capacity, so that nobody should plan a load on it."""
        return bool(self.request.loads) and self.machine.quota in FROZEN_SERIES

    @property
    def capacity(self) -> Capacity:
        """What one replica sustains. Only a candidate for traffic has it."""
        assert self.forecast
        # Where no number of replicas is enough, it is a large fleet that shows why.
        return self.forecast.capacity(self.request.unit, self._size[0] if self.needed else sys.maxsize)

    @property
    def is_simulated(self) -> bool:
        """False where a bound has shown that it cannot win. Its figures are then the best that could be."""
        return not (self.forecast and self.forecast.is_bound)

    def simulated(self) -> "Candidate":
        return replace(self, forecast=self.forecast and replace(self.forecast, is_bound=False))

    def smallest(self, replica_capacity: float = 0) -> Fleet:
        """Returns one node full of replicas, or the nodes of one replica."""
        replicas, nodes = self.replicas_per_node, self.verdict.nodes
        usd_hour = self.price.usd_hour * nodes if self.price else None
        return Fleet(replicas, nodes, replicas * replica_capacity, usd_hour)

    def fleet_for(self, load: float, replica_capacity: float) -> Fleet | None:
        """Returns the fewest replicas for a load, or None if no number of them is enough."""
        return self.smallest(replica_capacity).for_load(load) if replica_capacity else None

    @cached_property
    def needed(self) -> Fleet | None:
        """The fewest replicas for every load of the request, or None if an idle one misses a target."""
        fleets = [self.smallest().with_replicas(1)]
        for unit, load in self.request.loads.items() if self.forecast else ():
            if not (fleet := self.forecast and fleet_needed(self.forecast, self.smallest(), unit, load)):
                return None
            fleets.append(fleet)
        return max(reversed(fleets), key=lambda each: each.replicas)

    @cached_property
    def _size(self) -> tuple[int, int]:
        """The replicas and the nodes that run."""
        request, smallest = self.request, self.smallest()
        wanted = smallest.with_replicas(request.replicas) if request.replicas else self.needed or smallest
        filled = smallest.with_nodes(request.nodes or wanted.nodes)
        return request.replicas or filled.replicas, filled.nodes

    @cached_property
    def fleet(self) -> Fleet:
        """What runs: the request's nodes, or else those needed, with as many replicas as they hold."""
        return self.smallest(self.capacity.amount if self.forecast else 0).scaled(*self._size)

    @property
    def sustains_the_load(self) -> bool:
        return self.needed is not None and self.needed.replicas <= self.fleet.replicas

    def job_on(self, fleet: Fleet) -> JobCost | None:
        request = self.request
        start = start_time(request.model.weights_gib)
        return request.job and request.job.on(fleet, start, request.purchase == SPOT)

    @property
    def usd(self) -> float | None:
        """The price of the request's job, or else of a month of the fleet."""
        job = self.job_on(self.fleet)
        return job.usd if job else self.fleet.usd_month

    def usd_at(self, replica_capacity: float) -> float:
        """Returns that price at another capacity, which may be infinite."""
        needed = self.fleet_for(self.request.loads[self.request.unit], replica_capacity)
        if not needed:
            return math.inf
        job = self.job_on(fleet := self.smallest(replica_capacity).with_nodes(needed.nodes))
        return (job.usd if job else fleet.usd_month) or math.inf

    def nodes_at(self, replica_capacity: float) -> float:
        """Returns the nodes that the load would need at another capacity, which may be infinitely many."""
        fleet = self.fleet_for(self.request.loads[self.request.unit], replica_capacity)
        return fleet.nodes if fleet else math.inf

    @property
    def nodes_range(self) -> tuple[float, float]:
        low, high = self.capacity.range
        return self.nodes_at(high), self.nodes_at(low)

    @property
    def requests_per_s(self) -> float:
        """What the fleet serves at the request's load."""
        assert self.forecast
        load = self.request.loads[self.request.unit]
        if self.request.unit == "rate":
            return load
        busy = min(self.fleet.replicas, load)
        return busy * self.forecast.speed(load / busy, self.fleet.replicas).requests_per_s

    @property
    def usd_per_million_tokens(self) -> float | None:
        """The price of output tokens at the request's load, or of input tokens for an embedder."""
        assert self.forecast
        means = self.forecast.traffic.means
        tokens = (means.output_tokens or means.prompt_tokens) * self.forecast.batch
        return self.fleet.usd_per(1e6, self.requests_per_s * tokens)


def fleet_needed(forecast: Forecast, smallest: Fleet, unit: Unit, load: float) -> Fleet | None:
    """Returns the fewest replicas for a load, or None if no number of them is enough.

    A replica's capacity depends on how many run, since they split the prefix cache between them.
    """
    running, too_few = smallest.replicas, 0
    if not forecast.is_bound and (
        least := fleet_needed(replace(forecast, is_bound=True), smallest, unit, load)
    ):
        running = smallest.with_nodes(least.nodes).replicas
    while amount := forecast.capacity(unit, running).amount:
        fleet = replace(smallest, capacity=amount * smallest.replicas).for_load(load)
        if fleet.replicas <= too_few:  # it owes that capacity to being larger
            fleet = fleet.with_replicas(too_few + 1)
        before, running = running, max(running, smallest.with_nodes(fleet.nodes).replicas)
        if forecast.among(running) == forecast.among(before):
            return fleet
        too_few = before
    return None
