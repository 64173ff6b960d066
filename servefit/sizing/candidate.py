"""One answer to a request: a machine, the layout of its replicas, and the fleet that follows."""

import math
from dataclasses import dataclass, field
from functools import cached_property

from servefit.catalog import Machine, Price
from servefit.fit import Launch, Verdict
from servefit.sizing.fleet import Fleet
from servefit.sizing.request import SizingRequest
from servefit.speed import Capacity, Forecast, Unit


@dataclass(frozen=True)
class Candidate:
    request: SizingRequest = field(repr=False)
    machine: Machine
    launch: Launch  # the request's, with the layout that was chosen and any longer context that it needs
    verdict: Verdict  # of one replica
    replicas_per_node: int
    forecast: Forecast | None = None  # None without traffic
    too_close_to_call: bool = False  # within the prediction's error, it may be the cheapest

    @cached_property
    def price(self) -> Price | None:
        """The price of one machine."""
        return self.request.price_of(self.machine)

    @property
    def capacity(self) -> Capacity:
        """What one replica sustains. Only a candidate for traffic has it."""
        assert self.forecast
        return self.forecast.capacity(self.request.unit)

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
        replicas = 1
        for unit, load in self.request.loads.items() if self.forecast else ():
            if not (fleet := self.fleet_for(load, self._amount(unit))):
                return None
            replicas = max(replicas, fleet.replicas)
        return self.smallest(self._amount(self.request.unit)).with_replicas(replicas)

    @cached_property
    def fleet(self) -> Fleet:
        """What runs: the request's nodes, or else those needed, with as many replicas as they hold."""
        smallest = self.smallest(self._amount(self.request.unit))
        filled = smallest.with_nodes(self.request.nodes or (self.needed or smallest).nodes)
        return smallest.scaled(self.request.replicas or filled.replicas, filled.nodes)

    @property
    def sustains_the_load(self) -> bool:
        return self.needed is not None and self.needed.replicas <= self.fleet.replicas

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
        return busy * self.forecast.speed(load / busy).requests_per_s

    @property
    def usd_per_million_tokens(self) -> float | None:
        """The price of output tokens at the request's load, or of input tokens for an embedder."""
        assert self.forecast
        means = self.forecast.traffic.means
        tokens = (means.output_tokens or means.prompt_tokens) * self.forecast.batch
        return self.fleet.usd_per(1e6, self.requests_per_s * tokens)

    def _amount(self, unit: Unit) -> float:
        return self.forecast.capacity(unit).amount if self.forecast else 0
