"""Ranks the machines of a request by the price of the fleet that each needs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from servefit.catalog import Machine
from servefit.catalog.model import GIB
from servefit.fit.launch import AUTO
from servefit.sizing.candidate import Candidate
from servefit.sizing.layouts import Layouts
from servefit.sizing.request import SizingRequest
from servefit.spec.clouds import CLOUD_OF

TIE = 1.25  # two predictions within this factor cannot be told apart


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
        for each in self.candidates:
            best.setdefault((each.machine.cloud, each.machine.gpu and each.machine.gpu.speed), each)
        return list(best.values())


def choose(request: SizingRequest) -> MachineRanking:
    """Returns each machine in its best layout, the cheapest for the load first."""
    if len(request.machines) > 1 and request.launch.max_model_len == AUTO:
        # The cheapest machine would otherwise be one with a useless context.
        request = replace(request, launch=replace(request.launch, max_model_len=None))
    layouts, candidates, rejected = Layouts(request), [], []
    for machine in request.machines:
        found = layouts.on(machine) if _may_hold(request, machine) else "the model does not fit"
        if isinstance(found, str):
            rejected.append(Rejected(machine, found))
        elif (best := min(found, key=_layout_rank)).needed:
            candidates.append(best)
        else:
            rejected.append(Rejected(machine, best.capacity.reason, best))
    candidates.sort(key=_machine_rank)
    clouds = {None, *(each.name for each in CLOUD_OF.values())}  # None has the user's own machines
    if not any(machine.cloud in clouds for machine in request.machines):
        return MachineRanking(_with_ties(candidates), rejected)
    return MachineRanking(
        _with_ties([each for each in candidates if each.machine.cloud in clouds]),
        [each for each in rejected if each.machine.cloud in clouds],
        _with_ties([each for each in candidates if each.machine.cloud not in clouds]),
    )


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
    one = candidate.capacity if forecast.targets else forecast.capacity("rate")
    fleet, needed = candidate.fleet, candidate.needed
    return (
        not candidate.sustains_the_load,
        max(fleet.nodes, needed.nodes) if needed else math.inf,
        len(forecast.replica.uncertainties),
        -fleet.replicas * one.amount,
        -fleet.replicas * one.range[1],
    )


def _machine_rank(candidate: Candidate) -> tuple[bool, bool, float, float, str]:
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
    # The same GPUs in the same layout share their error, so their prices settle it.
    error = 1 if other.forecast.replica == best.forecast.replica else math.sqrt(TIE)
    least = other.price.usd_hour * other.nodes_at(other.capacity.amount * error)
    return least <= best.price.usd_hour * best.nodes_at(best.capacity.amount / error)
