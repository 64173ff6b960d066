"""The arithmetic from a capacity, predicted or measured, to replicas, nodes and cost."""

import math
from dataclasses import dataclass

from servefit.catalog.clusters import HOURS_PER_MONTH


@dataclass(frozen=True)
class Fleet:
    """Equal replicas on equal nodes. Each method returns another fleet with as many replicas to a node."""

    replicas: int
    nodes: int
    capacity: float = 0  # of all the replicas, in requests per second or in users
    usd_hour: float | None = None  # of all the nodes

    def for_load(self, load: float) -> "Fleet":
        """Returns the fewest replicas that sustain the load, and at least one. The capacity must not be 0."""
        # Rounded first, or 2.1 / 0.7 would need four replicas.
        return self.with_replicas(max(1, math.ceil(round(load / self.capacity * self.replicas, 9))))

    def with_replicas(self, replicas: int) -> "Fleet":
        """Returns that many replicas on the fewest nodes that hold them."""
        return self.scaled(replicas, math.ceil(replicas * self.nodes / self.replicas))

    def with_nodes(self, nodes: int) -> "Fleet":
        """Returns that many nodes with all the replicas that they hold."""
        return self.scaled(nodes * self.replicas // self.nodes, nodes)

    def scaled(self, replicas: int, nodes: int) -> "Fleet":
        usd_hour = None if self.usd_hour is None else self.usd_hour / self.nodes * nodes
        return Fleet(replicas, nodes, self.capacity / self.replicas * replicas, usd_hour)

    @property
    def usd_month(self) -> float | None:
        return None if self.usd_hour is None else self.usd_hour * HOURS_PER_MONTH

    def usd_per(self, count: float, per_second: float) -> float | None:
        """Returns the price of `count` tokens or requests, of which the fleet serves `per_second`."""
        if self.usd_hour is None or per_second <= 0:
            return None
        return self.usd_hour / (per_second * 3600) * count
