"""The first half of a plan: the model, the machine and the cloud's pools. A pool by itself needs no more."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from servefit.catalog import Catalog
from servefit.engines import ENGINES
from servefit.fit import EngineArgs
from servefit.load.traffic.stream import Traffic
from servefit.plan.applicability import check_ignored_keys, engine_of
from servefit.plan.clouds import Cloud, plan_cloud
from servefit.plan.clouds.costs import ceiling_note, server_usd_hour
from servefit.plan.compute.compute import Compute, plan_compute
from servefit.plan.compute.machines import look_up
from servefit.plan.computer import find_computer
from servefit.plan.context import Context, Stack
from servefit.plan.deployed import Deployed, guard, guarded_values
from servefit.plan.model.source import Source, plan_served, with_real_size
from servefit.problems import Diagnostics, Problem
from servefit.spec.inference import Inference
from servefit.spec.resource import Resource
from servefit.spec.stack import GuardedField, Spec


@dataclass(frozen=True)
class Nodes:
    spec: Spec
    stack: Stack
    compute: Compute | None  # None for an endpoint
    cloud: Cloud | None
    deployed: Deployed  # for the next plan of this stack
    warnings: tuple[Problem, ...]


class Sized(NamedTuple):
    source: Source | None  # None after a problem
    labels: dict[str, str]
    compute: Compute | None
    cloud: Cloud | None
    deployed: Deployed


def plan_nodes(spec: Spec, stack: Stack) -> Nodes:
    """Plans a pool, and checks the fit if there is a model. Raises one InputError with every error found."""
    context = context_of(spec, stack)
    sized = size_nodes(context, plan_served(context, served=False))
    check_price(context.spec, context.diagnostics, sized.compute, sized.cloud)
    context.diagnostics.raise_errors()
    return Nodes(spec, stack, sized.compute, sized.cloud, sized.deployed, tuple(context.diagnostics.warnings))


def context_of(spec: Spec, stack: Stack) -> Context:
    is_served_here = spec.cluster.is_local and not spec.inference.endpoint
    computer = find_computer(spec) if is_served_here else None
    catalog = Catalog(spec.catalog, *([computer.machine] if computer else ()))
    return Context(spec, stack, catalog, Diagnostics(), computer)


def size_nodes(context: Context, source: Source | None, traffic: Traffic | None = None) -> Sized:
    spec, stack, diagnostics = context.spec, context.stack, context.diagnostics
    check_ignored_keys(spec, diagnostics)
    labels = _plan_labels(spec.resource, diagnostics)
    decided: dict[GuardedField, Any] = {"labelSelector": labels, **_model_identity(spec.inference)}
    asked, compute, source = _plan_model(context, source, decided, traffic, labels)
    if compute:
        decided |= {"instanceType": compute.instance_type, "diskSize": compute.disk_gib}
    elif stack.deployed and not source:  # already refused, and nothing was decided to compare
        decided |= {name: stack.deployed.guarded.get(name) for name in ("instanceType", "diskSize")}
    guarded = guarded_values(spec, decided)
    if stack.deployed:
        guard(spec, stack.deployed, guarded, diagnostics, stack.has_lost_its_gpus)
    cloud = plan_cloud(context, compute, labels) if spec.cluster.cloud else None
    launch = compute.launch.as_json() if compute else {}
    # The next `up` asks for the recorded values, so those that no flag carries are not recorded.
    left_to_engine = compute.verdict.defaults if compute and compute.verdict else ()
    deployed = Deployed(
        guarded=guarded,
        auto_machine=spec.resource.is_auto,
        disk_gib=compute and compute.disk_gib,
        asked_launch=asked.as_json(),
        launch={key: value for key, value in launch.items() if key not in left_to_engine},
        cloud=cloud.remembered if cloud else {},
    )
    return Sized(source, labels, compute, cloud, deployed)


def _model_identity(inference: Inference) -> dict[GuardedField, Any]:
    choice = inference.preset
    preset = choice and choice.model_dump(mode="json", exclude_defaults=True) | {
        "name": choice.name.strip().lower()
    }
    return {"preset": preset, "model": inference.model}


def _plan_model(
    context: Context,
    source: Source | None,
    decided: dict[GuardedField, Any],
    traffic: Traffic | None,
    labels: dict[str, str],
) -> tuple[EngineArgs, Compute | None, Source | None]:
    spec, before, diagnostics = context.spec, context.stack.deployed, context.diagnostics
    if spec.inference.endpoint is not None:
        return EngineArgs(), None, source
    if context.computer:
        runnable = sorted(name for name, engine in ENGINES.items() if engine.local_program)
        if engine_of(spec) not in runnable:
            message = f"`local` runs {' or '.join(runnable)}. Choose one of them, or set `cluster.provider`."
            diagnostics.error("inference.engine", message, code="engine-not-local")
            return EngineArgs(), None, None
    asked = source.launch if source else EngineArgs()
    if source is None:
        if not spec.resource.is_auto:
            look_up(context, spec.resource.instance_type)  # its problems are worth telling now
        return asked, None, None
    if context.computer:
        source = with_real_size(context.spec.inference, context.stack, source)
    same_model = bool(before and before.has(preset=decided["preset"], model=decided["model"]))
    compute = plan_compute(context, source, asked, same_model, traffic, _usd_hour_left(context, labels))
    return asked, compute, source


def _usd_hour_left(context: Context, labels: dict[str, str]) -> float:
    """Returns what `maxHourlyUsd` leaves for an `auto` machine once the rest of the stack is paid for."""
    spec = context.spec
    if not (spec.max_hourly_usd and spec.resource.is_auto and spec.cluster.cloud):
        return math.inf
    rest = plan_cloud(replace(context, diagnostics=Diagnostics()), None, labels)
    return spec.max_hourly_usd - ((rest and rest.max_usd_hour) or 0)


def _plan_labels(resource: Resource, diagnostics: Diagnostics) -> dict[str, str]:
    """Returns `resource.labelSelector` as plain labels, which is all that a node pool can be given."""
    selector = resource.label_selector
    labels = dict(selector.match_labels)
    for index, expression in enumerate(selector.match_expressions):
        path = f"resource.labelSelector.matchExpressions[{index}]"
        if expression.operator != "In" or len(set(expression.values)) != 1:
            message = "does not reduce to a label. Use `In` with exactly one value."
            diagnostics.error(path, message, code="selector-not-labels")
        elif labels.setdefault(expression.key, expression.values[0]) != expression.values[0]:
            message = f"gives {expression.key} a second value. Keep one."
            diagnostics.error(path, message, code="selector-not-labels")
    return labels


def check_price(spec: Spec, diagnostics: Diagnostics, compute: Compute | None, cloud: Cloud | None) -> None:
    limit = spec.max_hourly_usd
    if limit is None or spec.cluster.is_local:
        return
    most = cloud.max_usd_hour if cloud else server_usd_hour(spec, compute)
    if most is None:
        message = "a machine's price is unknown, so the limit cannot be kept. Give it under `catalog.prices`."
        diagnostics.error("maxHourlyUsd", message, code="unknown-price")
    elif most > limit:
        cost = f"this stack can cost ${most:.2f} an hour, above ${limit:g}."
        parts = (cost, ceiling_note(spec, compute), "Raise the limit, or use cheaper nodes.")
        message = " ".join(filter(None, parts))
        diagnostics.error("maxHourlyUsd", message, code="over-price-limit")
