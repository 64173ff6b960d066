"""The arithmetic from a capacity, predicted or measured, to replicas, nodes and cost."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from servefit.catalog.clusters import HOURS_PER_MONTH
from servefit.problems import InputError

# Allowances, not measurements.
NODE_START_S = 300
POD_START_S, START_S_PER_GIB = 240, 6  # to pull the image and warm up, and to fetch and load the weights
SPOT_LIFE_S = 4 * 3600  # for which a spot machine works before it is taken back, and another has to start


class StartTime(NamedTuple):
    """The seconds until a new replica serves."""

    node_s: float
    pod_s: float

    @property
    def seconds(self) -> float:
        return self.node_s + self.pod_s


def start_time(weights_gib: float) -> StartTime:
    return StartTime(NODE_START_S, POD_START_S + START_S_PER_GIB * weights_gib)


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


class JobCost(NamedTuple):
    hours: float  # from ordering the machines to the last reply
    usd: float | None
    start_hours: float
    preemption_hours: float


class BatchJob(NamedTuple):
    requests: int
    deadline_s: float

    def rate(self, start: StartTime, is_spot: bool) -> float:
        """Returns the requests per second that meet the deadline. Raises InputError if starting takes longer."""
        working_s = (self.deadline_s - start.seconds) / (1 + _lost_share(start, is_spot))
        if working_s <= 0:
            message = (
                f"a replica takes about {start.seconds / 60:.0f} minutes to start. Give a later deadline."
            )
            raise InputError.at("--deadline", message, code="deadline-too-soon")
        return self.requests / working_s

    def on(self, fleet: Fleet, start: StartTime, is_spot: bool) -> JobCost:
        working = self.requests / fleet.capacity / 3600
        starting, lost = start.seconds / 3600, working * _lost_share(start, is_spot)
        hours = starting + working + lost
        return JobCost(hours, None if fleet.usd_hour is None else fleet.usd_hour * hours, starting, lost)


def _lost_share(start: StartTime, is_spot: bool) -> float:
    return start.seconds / SPOT_LIFE_S if is_spot else 0
