"""The machines and layouts that suit a stack's load test, for the choices that the stack leaves open."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from servefit.catalog import Machine, Model, zones_with
from servefit.fit import Launch
from servefit.fit.launch import AUTO
from servefit.plan.capacity.demand import Demand
from servefit.plan.capacity.forecast import Forecast
from servefit.plan.context import Context
from servefit.plan.loadtest.traffic import CHAT_TEMPLATE_TOKENS
from servefit.plan.model.source import Source
from servefit.plan.sizing.compute import plan_compute
from servefit.plan.sizing.fitting import replicas_asked
from servefit.plan.sizing.pick import Pick
from servefit.problems import Diagnostics
from servefit.spec.stack import Spec
from servefit.speed import Load, Placement, placements


@dataclass(frozen=True)
class Option:
    machine: Machine
    placement: Placement
    forecast: Forecast  # of the replicas that the stack would run

    @property
    def pick(self) -> Pick:
        launch = self.placement.verdict.launch
        return Pick(self.machine.name, launch.tensor_parallel, launch.pipeline_parallel)

    @property
    def meets_the_load(self) -> bool:
        return self.forecast.replicas_needed <= self.forecast.replicas

    @property
    def nodes_needed(self) -> float:
        """Infinite if even an idle server misses a target."""
        if math.isinf(replicas := self.forecast.replicas_needed):
            return math.inf
        return math.ceil(replicas / self.placement.replicas_per_node) * self.placement.verdict.nodes

    @property
    def rank(self) -> tuple[float, ...]:
        """Of a machine's layouts, the lowest is best. An unmeasured layout must do more than carry more."""
        _, likely, high = self.forecast.carried(self.forecast.demand.units[0])
        shortfall = 0 if self.meets_the_load else self.nodes_needed
        return shortfall, len(self.placement.replica.doubts), -likely, -high


def picks(context: Context, source: Source | None, demand: Demand | None) -> Iterator[Pick]:
    """The best first. There is none where the fit alone should choose."""
    context = replace(context, diagnostics=Diagnostics())  # the plan will find these again
    spec, inference, before = context.spec, context.spec.inference, context.stack.deployed
    is_ours = not (inference.command or inference.triton or inference.skip_fit or inference.gpu_memory)
    if not (source and (model := source.model) and is_ours) or spec.cluster.is_local:
        return
    name, asked = spec.resource.instance_type, source.launch
    if name.lower() == "auto" and before:
        by_fit = plan_compute(context, source, asked, same_model=False).instance_type
        name = by_fit if before.has(instanceType=by_fit) else name
    if machine := context.catalog.machine(name):
        if machine.gpu_count < 2 or inference.gpus is not None:
            return
        yield from _deployed_layout(context, machine, asked)
    if not (demand and (spec.load_test or replicas_asked(spec.inference) > spec.resource.count)):
        return

    def best_on(machine: Machine) -> Option | None:
        options = _options(spec, model, source.min_gpus, machine, asked, demand)
        return min(options, key=lambda option: option.rank, default=None)

    if machine:
        yield from (option.pick for option in [best_on(machine)] if option)
    elif name.lower() == "auto" and demand.targets and not spec.resource.existing_pool:
        found = map(best_on, (each for each in context.catalog.machines.values() if _may_order(spec, each)))
        able = [option for option in found if option and math.isfinite(option.nodes_needed)]
        yield from (option.pick for option in sorted(able, key=lambda option: _cost(spec, option)))


def is_offered(spec: Spec, machine: Machine) -> bool:
    """In the stack's location. A machine whose zones are unknown counts as offered."""
    if not spec.cluster.cloud or machine.cloud != spec.cluster.cloud:
        return False
    zones, places = zones_with(machine), spec.resource.zones or [spec.cluster.location]
    return not zones or all(any(f"{zone}-".startswith(f"{place}-") for zone in zones) for place in places)


def _may_order(spec: Spec, machine: Machine) -> bool:
    price, limit = machine.price(spec.resource.spot), spec.max_hourly_usd or math.inf
    is_affordable = bool(price and price.usd_hour * spec.resource.count <= limit)
    is_sold = machine.can_be_ordered(spec.resource.spot) and not machine.arm
    return is_affordable and is_sold and is_offered(spec, machine)


def _cost(spec: Spec, option: Option) -> tuple[bool, float, tuple[float, ...], str]:
    """If no machine carries the load on the stack's nodes, the best is the cheapest with enough of them."""
    price, nodes = option.machine.price(spec.resource.spot), max(spec.resource.count, option.nodes_needed)
    usd_hour = price.usd_hour * nodes if price else math.inf
    return not option.meets_the_load, usd_hour, option.rank, option.machine.name


def _deployed_layout(context: Context, machine: Machine, asked: Launch) -> Iterator[Pick]:
    """It stands when the test, the number of nodes or the prediction changes."""
    before, inference = context.stack.deployed, context.spec.inference
    if not before or not before.has(instanceType=machine.name, model=inference.model):
        return
    preset = (before.guarded.get("preset") or {}).get("name")
    sizes = ("tensor_parallel", "pipeline_parallel")
    is_as_asked = all(before.asked_launch.get(size) == getattr(asked, size) for size in sizes)
    features = asked.as_json()["features"]
    is_as_asked &= before.asked_launch.get("features", features) == features
    if is_as_asked and preset == (inference.preset and inference.preset.name.strip().lower()):
        yield Pick(machine.name, *map(before.launch.get, sizes))


def _options(
    spec: Spec, model: Model, min_gpus: int, machine: Machine, asked: Launch, demand: Demand
) -> Iterator[Option]:
    count, replicas = spec.resource.count, replicas_asked(spec.inference)
    load = Load(0, demand.units[0], demand.bounds[1], demand.targets)
    longest = min(demand.longest + CHAT_TEMPLATE_TOKENS, model.max_context)
    span = 1 if spec.inference.kserve else count
    for placement in placements(model, machine, asked, load, span, min_gpus)[0]:
        verdict = placement.verdict
        held = count // verdict.nodes * placement.replicas_per_node
        is_chosen = asked.max_model_len in (None, AUTO)
        is_too_short = is_chosen and (verdict.launch.max_model_len or 0) < longest
        if held >= replicas and not is_too_short and spec.inference.gpus in (None, verdict.gpus_per_node):
            yield Option(machine, placement, Forecast(demand, placement.replica, replicas or held))
