"""Ranks the machines of a request by the price of the fleet that each needs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from heapq import heappop, heappush
from itertools import takewhile
from typing import NamedTuple

from servefit.catalog import Machine
from servefit.catalog.model import GIB
from servefit.fit.launch import AUTO
from servefit.sizing.candidate import Candidate
from servefit.sizing.layouts import Layouts
from servefit.sizing.request import SizingRequest
from servefit.spec.clouds import CLOUD_OF

TIE = 1.25  # two predictions within this factor cannot be told apart
NEAR = 1.1  # nor can two prices within this one, as whole machines leave some capacity unused

MachineRank = tuple[bool, bool, float, float, str]


class Rejected(NamedTuple):
    machine: Machine
    reason: str  # a clause
    nearest: Candidate | None = None  # its best layout, if the model fits but misses a target at any load


@dataclass(frozen=True)
class MachineRanking:
    candidates: Sequence[Candidate]  # one for each machine: the best first, and those without a price last
    rejected: Sequence[Rejected] = ()
    elsewhere: Sequence[Candidate] = ()  # on clouds where servefit creates nothing, unless there is no other

    @property
    def best(self) -> Candidate | None:
        return next(iter(self.candidates), None)

    @property
    def nearest(self) -> Candidate | None:
        """The best candidate, or else one that fits but misses a target."""
        return self.best or next((each.nearest for each in self.rejected if each.nearest), None)

    @property
    def finalists(self) -> list[Candidate]:
        """The best candidate with each GPU on each cloud. These are the ones worth measuring."""
        best: dict[object, Candidate] = {}
        for each in takewhile(lambda each: each.is_simulated, self.candidates):
            best.setdefault((each.machine.cloud, each.machine.gpu and each.machine.gpu.speed), each)
        return list(best.values())


def choose(request: SizingRequest) -> MachineRanking:
    """Returns each machine in its best layout, the cheapest for the load first."""
    if len(request.machines) > 1 and request.launch.max_model_len == AUTO:
        # The cheapest machine would otherwise be one with a useless context.
        request = replace(request, launch=replace(request.launch, max_model_len=None))
    clouds = {None, *(each.name for each in CLOUD_OF.values())}  # None has the user's own machines
    ours = [machine for machine in request.machines if machine.cloud in clouds]
    others, layouts = (
        [machine for machine in request.machines if machine.cloud not in clouds],
        Layouts(request),
    )
    ranking = _ranked(request, layouts, ours or others, request.finalists)
    return replace(ranking, elsewhere=_ranked(request, layouts, others, 1).candidates) if ours else ranking


def _ranked(
    request: SizingRequest, layouts: Layouts, machines: Sequence[Machine], finalists: int
) -> MachineRanking:
    """Ranks by bounds at first, and simulates whatever then comes first, until the finalists have no rival left."""
    rejected: list[Rejected] = []
    queue: list[tuple[MachineRank, list[Candidate]]] = []

    def offer(found: list[Candidate]) -> None:
        found.sort(key=_layout_rank)
        if found[0].needed:
            heappush(queue, (_machine_rank(found[0]), found))
        else:
            rejected.append(Rejected(found[0].machine, found[0].capacity.reason, found[0]))

    for machine in machines:
        found = layouts.on(machine) if _may_hold(request, machine) else "the model does not fit"
        if isinstance(found, str):
            rejected.append(Rejected(machine, found))
        else:
            offer(found)
    ranked: list[Candidate] = []
    while queue:
        _, (best, *rest) = heappop(queue)
        if best.is_simulated or not _is_finalist(best, ranked, finalists):
            ranked.append(best)
        else:
            offer([best.simulated(), *rest])
    return MachineRanking(_with_ties(ranked), rejected)


def _is_finalist(candidate: Candidate, ahead: Sequence[Candidate], finalists: int) -> bool:
    if not ahead or not ahead[-1].is_simulated:
        return not ahead
    is_near = finalists > 1 and (candidate.fleet.usd_hour or math.inf) <= NEAR * (
        ahead[0].fleet.usd_hour or 0
    )
    return is_near or len(MachineRanking(ahead).finalists) < finalists


def _may_hold(request: SizingRequest, machine: Machine) -> bool:
    """Says whether the GPUs have room for the layers at their smallest. It only saves time."""
    if not machine.gpu:
        return True
    model, gpus = request.model, machine.gpu_count * request.nodes_per_replica
    least_gib = model.layer_parameters * (model.quantization.bits / 8 if model.quantization else 1) / GIB
    return gpus * (machine.gpu.memory_gib + request.launch.features.offload_gib) >= least_gib


def _layout_rank(candidate: Candidate) -> tuple[float, ...]:
    """Returns a key by which the best layout is the lowest. An unmeasured one must save nodes to win."""
    if not (forecast := candidate.forecast):
        return ()
    # Without a target, more users only wait longer, so it is the rate that tells which layout is faster.
    fleet, needed = candidate.fleet, candidate.needed
    one = candidate.capacity if forecast.targets else forecast.capacity("rate", fleet.replicas)
    return (
        not candidate.sustains_the_load,
        max(fleet.nodes, needed.nodes) if needed else math.inf,
        len(forecast.replica.uncertainties),
        -fleet.replicas * one.amount,
        -(candidate.launch.tensor_parallel or 1),
    )


def _machine_rank(candidate: Candidate) -> MachineRank:
    """Returns a key by which the best is the lowest. Too few nodes count at the price of enough of them."""
    fleet, needed = candidate.fleet, candidate.needed or candidate.fleet
    usd_hour = candidate.price.usd_hour * max(fleet.nodes, needed.nodes) if candidate.price else math.inf
    request = candidate.request
    spans_nodes = bool(request.prefers_one_node and request.loads) and candidate.verdict.nodes > 1
    return spans_nodes, not candidate.sustains_the_load, usd_hour, -fleet.capacity, candidate.machine.name


def _with_ties(ranked: list[Candidate]) -> list[Candidate]:
    return [
        replace(each, too_close_to_call=True) if place and _is_too_close(each, ranked[0]) else each
        for place, each in enumerate(ranked)
    ]


def _is_too_close(other: Candidate, best: Candidate) -> bool:
    if not (best.request.loads and other.price and best.price and other.forecast and best.forecast):
        return False
    if not other.is_simulated:
        return False
    # The same GPUs in the same layout share their error, so their prices settle it.
    if other.forecast.replica == best.forecast.replica:
        return (other.fleet.usd_hour or 0) <= (best.fleet.usd_hour or 0)
    # The error may be either's, or shared between them. A little can cost a whole machine.
    return any(
        other.price.usd_hour * other.nodes_at(other.capacity.amount * error)
        <= best.price.usd_hour * best.nodes_at(best.capacity.amount * error / TIE)
        for error in (1, math.sqrt(TIE), TIE)
    ) or (other.fleet.usd_hour or 0) <= NEAR * (best.fleet.usd_hour or 0)
