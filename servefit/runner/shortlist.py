"""The machines that the speed prediction ranks best for a stack, as variants to measure."""

import math
from collections.abc import Callable

from servefit.catalog import Machine
from servefit.plan import Stack
from servefit.plan.capacity.demand import Demand, Level, demand_of
from servefit.plan.capacity.forecast import Forecast
from servefit.plan.capacity.picks import is_offered
from servefit.plan.context import Context
from servefit.plan.model.source import plan_served
from servefit.plan.nodes import context_of
from servefit.problems import InputError, Problem
from servefit.report.text import counted, usd
from servefit.runner.project import Project
from servefit.runner.variants import MACHINE_KEY, Axis, Setting, Variant
from servefit.spec.load_test import LoadTest
from servefit.spec.stack import Spec
from servefit.speed import Choice, Load, Ranking, rank_for_load

AMPLE_RATE = 1e6  # so many nodes carry it that only the price of a request counts
BY_HAND = "Find machines with `servefit fit`, and name them with --instance-types."


def shortlist(
    project: Project, stack: str, most: int, rate: float | None, tell: Callable[[str], None]
) -> Axis:
    """Ranked for `rate`, else for the test's highest stage. Each has the nodes that its test needs."""
    spec = project.spec(stack)
    test = _test_of(spec)
    context = context_of(spec, Stack(stack, root=project.root, deploying=False))
    demand, rank = _ranker(context)
    # A search finds the capacity of however many nodes it is given.
    peak = None if test.search else min(demand.peaks, key=lambda peak: peak.unit != "rate", default=None)
    is_in_flight = peak and (peak.unit == "rate" or not demand.think_s)
    wanted = peak if peak and is_in_flight and not rate else Level("--rate", rate or AMPLE_RATE, "rate")
    offered = [machine for machine in context.catalog.machines.values() if is_offered(spec, machine)]
    ranked = rank(offered, wanted).shortlist
    chosen, passed_over = dict[Variant, str](), list[str]()
    for choice in (each for best in ranked for each in rank([best.machine], peak or wanted).choices):
        placement = choice.placement
        needed = Forecast(demand, placement.replica, 1).replicas_for(peak).likely if peak else 1
        if math.isinf(needed):
            continue
        groups = math.ceil(needed / placement.replicas_per_node)
        nodes = groups * placement.verdict.nodes
        forecast = Forecast(demand, placement.replica, groups * placement.replicas_per_node)
        variant = _variant(spec, choice, nodes)
        try:
            project.plan(stack, changes=project.changes(stack, variant))
        except InputError as refusal:  # such as for `maxHourlyUsd`
            passed_over.append(f"{choice.machine.name} is left out. {str(refusal).splitlines()[0]}")
            continue
        chosen[variant] = _describe(choice, nodes, forecast)
        if len(chosen) == most:
            break
    if not chosen and passed_over:
        raise _refusal(passed_over[0])
    if not chosen:
        raise _refusal(
            f"no machine in {spec.cluster.location} is predicted to fit the model and meet its targets. "
            "Relax `loadTest.slo`, or raise `resource.count` to let a replica span nodes.",
            misfit=True,
        )
    lengths = f"{demand.lengths.prompt:,.0f} prompt and {demand.lengths.output:,.0f} output tokens"
    purpose = "per request" if wanted.amount == AMPLE_RATE else f"for {_amount(wanted.amount, wanted.unit)}"
    tell(f"Predicted to be cheapest {purpose}, with {lengths} (one machine for each kind of GPU):")
    for line in (*chosen.values(), *passed_over):
        tell(f"  {line}")
    if len(chosen) < most:
        tell(f"  No other GPU in {spec.cluster.location} is predicted to meet the targets.")
    return list(chosen)


def _test_of(spec: Spec) -> LoadTest:
    if not spec.cluster.cloud or spec.resource.existing_pool or not spec.load_test:
        raise _refusal("it needs a stack on `gke` or `aks` that creates its GPU pool and has a `loadTest`.")
    if spec.resource.reservation:
        raise _refusal("a reservation holds one machine type. Remove `resource.reservation` to try others.")
    return spec.load_test


def _ranker(context: Context) -> tuple[Demand, Callable[[list[Machine], Level], Ranking]]:
    resource, source = context.spec.resource, plan_served(context)
    context.diagnostics.raise_errors()
    if not (source and (model := source.model)):
        raise _refusal(f"a prediction needs a `preset` or a `model` whose fit is checked. {BY_HAND}")
    launch = source.launch
    if not (demand := demand_of(context, source)):
        cause = (
            "nothing is predicted for `loadTest.bestOf`, or for a `prompts.file` that cannot be read here."
        )
        raise _refusal(f"{cause} {BY_HAND}")

    def rank(machines: list[Machine], level: Level) -> Ranking:
        load = Load(level.amount * demand.batch, level.unit, demand.bounds[1], demand.targets)
        return rank_for_load(
            model, launch, machines, load, spot=resource.spot, span=resource.count, min_gpus=source.min_gpus
        )

    return demand, rank


def _variant(spec: Spec, choice: Choice, nodes: int) -> Variant:
    """It leaves out what the stack would have anyway, which keeps the result's name short."""
    verdict, inference = choice.placement.verdict, spec.inference
    values: dict[str, object] = {MACHINE_KEY: choice.machine.name}
    if nodes != spec.resource.count:
        values["resource.count"] = nodes
    if choice.machine.gpu_count * nodes > 1:
        values["inference.tensorParallel"] = verdict.launch.tensor_parallel
        values["inference.pipelineParallel"] = verdict.launch.pipeline_parallel
    values |= {f"inference.{key}": None for key in ("replicas", "gpus") if getattr(inference, key)}
    return tuple(Setting.of(key, value) for key, value in values.items())


def _describe(choice: Choice, nodes: int, forecast: Forecast) -> str:
    unit = choice.load.unit
    low, _, high = forecast.carried(unit)
    price = f", {usd(choice.price.usd_hour * nodes)} an hour" if choice.price else ""
    carries = f"{low:,.{1 if unit == 'rate' else 0}f} to {_amount(high, unit)}"
    return f"{nodes} x {choice.machine.label}, {counted(forecast.replicas, 'replica')}{price}: {carries}"


def _amount(amount: float, unit: str) -> str:
    return f"{amount:,.1f} requests/s" if unit == "rate" else counted(round(amount), "user")


def _refusal(message: str, misfit: bool = False) -> InputError:
    return InputError(Problem("--shortlist", message, misfit))
