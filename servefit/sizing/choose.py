"""Ranks the machines of a request by the price of the fleet that each needs."""

import math
from bisect import insort
from collections.abc import Sequence
from dataclasses import dataclass, replace
from heapq import heappop, heappush
from typing import NamedTuple

from servefit.catalog import Machine, Model
from servefit.catalog.model import GIB
from servefit.fit.launch import AUTO
from servefit.sizing.candidate import Candidate
from servefit.sizing.layouts import Layouts
from servefit.sizing.request import SizingRequest
from servefit.sizing.settings import least_usd, other_settings, with_routing
from servefit.spec.clouds import CLOUD_OF

TIE = 1.25  # two predictions within this factor cannot be told apart
NEAR = 1.1  # nor can two prices within this one, as whole machines leave some capacity unused
LEAST_ROWS = 3  # that are simulated and tuned, where rivals are asked for
CLEARLY_CHEAPER = 0.8  # only then is a cloud worth simulating on which servefit creates nothing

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
        ended = set[Model]()  # the models of which a machine that was not simulated may be the next best
        for each in self.candidates:
            model, gpu = each.request.model, each.machine.gpu and each.machine.gpu.speed
            if best and each.is_frozen:
                continue
            if not each.is_simulated:
                ended.add(model)
            elif model not in ended:
                best.setdefault((model, each.machine.cloud, gpu), each)
        return list(best.values())


def choose(request: SizingRequest) -> MachineRanking:
    """Returns each machine in its best layout, the cheapest for the load first."""
    if len(request.machines) > 1 and request.launch.max_model_len == AUTO:
        # The cheapest machine would otherwise be one with a useless context.
        request = replace(request, launch=replace(request.launch, max_model_len=None))
    request = with_routing(request)
    clouds = {None, *(each.name for each in CLOUD_OF.values())}  # None has the user's own machines
    ours = [machine for machine in request.machines if machine.cloud in clouds]
    others = [machine for machine in request.machines if machine.cloud not in clouds]
    layouts = Layouts(request)
    ranking = _ranked(request, layouts, ours or others, request.finalists)
    if not ours:
        return ranking
    if ranking.best and request.rival_factor < math.inf:
        request = replace(request, most_usd=min(request.most_usd, CLEARLY_CHEAPER * _price(ranking.best)))
    return replace(ranking, elsewhere=_ranked(request, layouts, others, 1).candidates)


def _ranked(
    request: SizingRequest, layouts: Layouts, machines: Sequence[Machine], finalists: int
) -> MachineRanking:
    """Ranks by bounds at first, and simulates whatever then comes first, until the finalists have no rival left."""
    rejected: list[Rejected] = []
    queue: list[tuple[MachineRank, list[Candidate]]] = []

    untuned = {machine.name for machine in machines}

    def least_price(found: Sequence[Candidate]) -> float:
        hopes = (least_usd(one) for one in found if one.machine.name in untuned and one.is_simulated)
        return min([_price(found[0]), *hopes])

    def offer(found: list[Candidate]) -> None:
        best, *_ = found = sorted(found, key=_layout_rank)
        if not best.needed:
            rejected.append(Rejected(best.machine, best.capacity.reason, best))
            return
        rank, least = _machine_rank(best), least_price(found)
        price = rank[2] * least / _price(best) if least < _price(best) else rank[2]
        heappush(queue, ((rank[0], rank[1], price, rank[3], rank[4]), found))

    for machine in machines:
        found = layouts.on(machine) if _may_hold(request, machine) else "the model does not fit"
        if isinstance(found, str):
            rejected.append(Rejected(machine, found))
        else:
            offer(found)
    ranked: list[Candidate] = []
    frozen: list[Candidate] = []
    while queue:
        _, (best, *rest) = heappop(queue)
        price = least_price([best, *rest])
        if best.is_frozen and ranked:
            is_finalist = len(ranked) + len(frozen) < min(finalists, LEAST_ROWS)
        else:
            is_finalist = price <= request.most_usd and _is_finalist(price, ranked, finalists, request)
        if is_finalist and not best.is_simulated:
            offer([best.simulated(), *rest])
        elif price < _price(best):
            untuned.remove(best.machine.name)
            offer([_tuned(best)] if is_finalist else [best, *rest])
        else:
            insort(frozen if best.is_frozen else ranked, best, key=_machine_rank)
    return MachineRanking(_in_order([*ranked, *frozen]), rejected)


def together(rankings: Sequence[MachineRanking]) -> MachineRanking:
    """Returns the rankings of several models as one."""
    candidates = [replace(one, too_close_to_call=False) for each in rankings for one in each.candidates]
    return MachineRanking(
        _in_order(candidates),
        [one for each in rankings for one in each.rejected],
        sorted((one for each in rankings for one in each.elsewhere), key=_machine_rank),
    )


def _in_order(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Returns the cheapest first, except that a frozen series leads only where no other machine would do."""
    ranked = sorted(candidates, key=_machine_rank)
    for place, each in enumerate(ranked):
        if not each.is_frozen and _machine_rank(each)[:2] == _machine_rank(ranked[0])[:2]:
            return _with_ties([each, *ranked[:place], *ranked[place + 1 :]])
    return _with_ties(ranked)


def _tuned(candidate: Candidate) -> Candidate:
    """Returns the candidate with the other setting that saves the most machines, or else as it is."""
    tuned = candidate
    for request in other_settings(candidate):
        found = Layouts(request).on(candidate.machine)
        layouts = [] if isinstance(found, str) else found
        shape = candidate.launch.tensor_parallel, candidate.launch.pipeline_parallel
        same = (one for one in layouts if (one.launch.tensor_parallel, one.launch.pipeline_parallel) == shape)
        if any(_saves(one, tuned) and _saves(one.simulated(), tuned) for one in same):
            # A stack with this setting chooses among all layouts again.
            while not (best := min(layouts, key=_layout_rank)).is_simulated:
                layouts = [one.simulated() if one is best else one for one in layouts]
            tuned = best
    return tuned


def _saves(one: Candidate, other: Candidate) -> bool:
    return bool(one.needed and one.needed.nodes < other.fleet.nodes)


def _price(candidate: Candidate) -> float:
    return math.inf if candidate.usd is None else candidate.usd


def _is_finalist(price: float, ahead: Sequence[Candidate], finalists: int, request: SizingRequest) -> bool:
    """Says whether a machine that costs at least `price` is worth a closer look."""
    if not ahead or not ahead[-1].is_simulated:
        return not ahead
    kinds, best = len(MachineRanking(ahead).finalists), ahead[0].usd or 0
    # Conversations take several times as long to simulate, so a machine that is far behind keeps its bound.
    has_enough = request.routing == "prefix" or (len(ahead) >= LEAST_ROWS and kinds > 1)
    if has_enough and price > request.rival_factor * best:
        return False
    return kinds < finalists or (finalists > 1 and not request.job and price <= NEAR * best)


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
    price = _price(candidate) if request.job else usd_hour
    return spans_nodes, not candidate.sustains_the_load, price, -fleet.capacity, candidate.machine.name


def _with_ties(ranked: list[Candidate]) -> list[Candidate]:
    return [
        replace(each, too_close_to_call=True) if place and _is_too_close(each, ranked[0]) else each
        for place, each in enumerate(ranked)
    ]


def _is_too_close(other: Candidate, best: Candidate) -> bool:
    if not (best.request.loads and other.price and best.price and other.forecast and best.forecast):
        return False
    if not other.is_simulated or other.is_frozen:
        return False
    # The same GPUs in the same layout share their error, so their prices settle it.
    if other.forecast.replica == best.forecast.replica:
        return _price(other) <= _price(best)
    # The error may be either's, or shared between them. A little can cost a whole machine.
    return any(
        other.usd_at(other.capacity.amount * error) <= best.usd_at(best.capacity.amount * error / TIE)
        for error in (1, math.sqrt(TIE), TIE)
    ) or _price(other) <= NEAR * _price(best)
