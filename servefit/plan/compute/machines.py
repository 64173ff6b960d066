"""The machine and the layout of a stack: those that it names or has deployed, or else `choose`'s."""

import re
from dataclasses import replace

from servefit.catalog import Machine
from servefit.catalog.hardware import FROZEN_SERIES
from servefit.fit import EngineArgs
from servefit.plan.context import Context
from servefit.plan.deployed import Deployed
from servefit.plan.purchases import KEYS, other_ways
from servefit.problems import Diagnostics, did_you_mean
from servefit.sizing import Candidate, SizingRequest, choose
from servefit.spec.clouds import CLOUD_OF, FLEX_START, ON_DEMAND, RESERVATION, SPOT
from servefit.spec.resource import Resource

PATH = "resource.instanceType"


def plan_machine(
    context: Context, request: SizingRequest | None, most_usd_hour: float
) -> tuple[str, Machine | None]:
    """Returns the type's name, and the machine if the catalog has it. Without a model there is no request."""
    spec, name, machine = context.spec, context.spec.resource.instance_type, None
    if context.computer:
        machine = context.catalog.machine(context.computer.machine.name)  # with the user's price
        machine = machine and replace(machine, name=context.computer.machine.name, runs_images=False)
    elif not spec.resource.is_auto:
        machine = look_up(context, name)
    elif kept := _deployed_machine(context, request):
        name, machine = kept, context.catalog.machine(kept)
    elif spec.inference.skip_fit:
        name = "auto"
        if spec.cluster.cloud or spec.inference.gpus is None:
            message = "`auto` chooses by the fit, which `skipFit` turns off. Name the machine type."
            context.diagnostics.error(PATH, message, code="auto-cannot-choose")
    elif request and spec.cluster.cloud and not spec.resource.existing_pool:
        name, machine = "auto", _best_machine(context, request, most_usd_hour)
    else:
        name = "auto"
        if request or spec.cluster.cloud:
            why = "nodes that exist already" if request else "without a `preset` or `model`"
            context.diagnostics.error(
                PATH,
                f"`auto` cannot choose {why}. Name their machine type, or describe them under `catalog.machines`.",
                code="auto-cannot-choose",
            )
    return (machine.name if machine else name), machine


def plan_layout(request: SizingRequest, machine: Machine, deployed: EngineArgs | None) -> EngineArgs:
    """Returns the launch of the best candidate on the machine. A `deployed` layout stands while it can."""
    request = replace(request, machines=[machine])
    kept = choose(replace(request.without_traffic(), launch=deployed)).best if deployed else None
    candidate = kept or choose(request).nearest
    return candidate.launch if candidate else request.launch


def machines_that_fit(request: SizingRequest) -> list[Machine]:
    return [candidate.machine for candidate in choose(request.without_traffic()).candidates]


def _best_machine(context: Context, request: SizingRequest, most_usd_hour: float) -> Machine | None:
    """Returns the cheapest within the price limit that sustains the load, or else the cheapest that fits."""
    test = context.spec.load_test
    has_targets = bool(test and test.slo and test.slo.targets)
    # Without a target, users only wait, which is no reason to rent a dearer machine.
    loads = {unit: load for unit, load in request.loads.items() if has_targets or unit == "rate"}
    for_the_load = [replace(request, loads=loads)] if request.traffic and (loads or has_targets) else []
    first = None
    for each in (*for_the_load, request.without_traffic()):
        ranked = choose(each).candidates
        first = first or next(iter(ranked), None)
        candidate = next((one for one in ranked if _ceiling_usd_hour(one) <= most_usd_hour), None)
        if candidate and not candidate.is_simulated:
            affordable = [one.machine for one in ranked if _ceiling_usd_hour(one) <= most_usd_hour]
            candidate = choose(replace(each, machines=affordable)).best
        if candidate and first:
            _warn_if_not_first(context.diagnostics, candidate, first)
            _warn_if_frozen(context.stack.deployed, context.diagnostics, candidate.machine)
            return candidate.machine
    if first:  # the plan's check of the price says by how much even the cheapest is too dear
        return next(iter(machines_that_fit(request)), first.machine)
    rejected = choose(request.without_traffic()).rejected
    reasons = "; ".join(dict.fromkeys(each.reason for each in rejected)) or "none is offered"
    context.diagnostics.error(
        PATH,
        f"no {context.spec.cluster.cloud} machine in {request.location} fits {request.model.name} with these "
        f"settings on {request.nodes} node(s): {reasons}. Name a machine to see the arithmetic, or raise "
        "`resource.count`.",
        code="no-machine-fits",
        misfit=True,
    )
    return None


def _ceiling_usd_hour(candidate: Candidate) -> float:
    return candidate.price.ceiling_usd_hour * candidate.fleet.nodes if candidate.price else float("inf")


def _warn_if_not_first(diagnostics: Diagnostics, chosen: Candidate, first: Candidate) -> None:
    if chosen.machine != first.machine:
        diagnostics.warn(
            "maxHourlyUsd",
            f"`auto` would have chosen {first.machine.name}, which could cost more than this, and takes "
            f"{chosen.machine.name}.",
            code="best-machine-too-dear",
        )


def _deployed_machine(context: Context, request: SizingRequest | None) -> str | None:
    """Returns the machine that `auto` keeps whatever the prices do. With leave to change, it must still fit."""
    spec, before = context.spec, context.stack.deployed
    if not before or not before.has(provider=spec.cluster.provider, endpoint=False):
        return None
    name: str = before.guarded["instanceType"]
    if "instanceType" not in spec.allow_changes:
        return name
    machine = context.catalog.machine(name)
    if not (before.auto_machine and machine and request) or spec.inference.skip_fit:
        return None
    return name if machines_that_fit(replace(request, machines=[machine])) else None


def look_up(context: Context, name: str) -> Machine | None:
    """Returns None for a type that the catalog lacks, after an error or a warning."""
    cloud, diagnostics = context.spec.cluster.cloud, context.diagnostics
    machine = context.catalog.machine(name)
    likely = (
        each.name for each in CLOUD_OF.values() if re.fullmatch(each.machine_types, name, re.IGNORECASE)
    )
    seller = machine.cloud if machine else next(likely, None)
    known = [
        m.name for m in context.catalog.machines.values() if cloud in (None, m.cloud) and not m.successor
    ]
    if not machine and not seller:
        diagnostics.error(
            PATH,
            f"{name} is not a supported machine type.{did_you_mean(name, known)} Describe your own under "
            f"`catalog.machines`, or choose from: {', '.join(known)}.",
            code="unknown-machine",
        )
    elif cloud and seller != cloud:
        owner = f"is sold by {seller}" if seller else "names no `cloud` in your catalog"
        message = f"{name} {owner}, but this stack runs on {cloud}. Try `instanceType: auto`."
        diagnostics.error(PATH, message, code="machine-of-other-cloud")
    elif not machine:
        diagnostics.warn(
            PATH,
            f"{name} is not in the catalog, so the fit was not checked.{did_you_mean(name, known)} "
            "To have it checked, describe the machine under `catalog.machines`.",
            code="fit-not-checked",
        )
    elif not context.spec.resource.existing_pool and (cloud or machine.successor):
        _check_sold(context.spec.resource, context.stack.deployed, diagnostics, machine)
    return machine


def _check_sold(
    resource: Resource, before: Deployed | None, diagnostics: Diagnostics, machine: Machine
) -> None:
    purchase = resource.purchase
    if machine.successor:
        message = f"{machine.name} is retired. Its successor is {machine.successor}."
        diagnostics.error(PATH, message, code="machine-retired")
    elif machine.reservation_only:
        message = (
            f"{machine.name} is sold only by reservation. Create its pool, and name it as `existingPool`."
        )
        diagnostics.error(PATH, message, code="machine-not-sold")
    elif machine.is_sold(purchase):
        if purchase != RESERVATION:
            _warn_if_frozen(before, diagnostics, machine)
    elif purchase == RESERVATION:  # the user may hold one whatever the catalog says, and `up` reads it
        message = f"{machine.name} is not known to be sold by reservation. Check that yours is for it."
        diagnostics.warn("resource.reservation", message, code="machine-not-sold")
    else:
        sold = {ON_DEMAND: "on demand", SPOT: "as spot", FLEX_START: "as flex-start"}[purchase]
        message = f"{machine.name} is not sold {sold}. {other_ways(machine, purchase)}"
        diagnostics.error(f"resource.{KEYS.get(purchase, 'spot')}", message, code="machine-not-sold")


def _warn_if_frozen(before: Deployed | None, diagnostics: Diagnostics, machine: Machine) -> None:
    """Warns of a series that is sold only where some are free. A stack that has such machines keeps them."""
    newer = FROZEN_SERIES.get(machine.quota or "")
    if newer and not (before and before.has(instanceType=machine.name)):
        diagnostics.warn(
            PATH,
            f"{machine.name} gets no new capacity, so quota and machines are hard to get. The series of {newer} does.",
            code="machine-scarce",
        )
