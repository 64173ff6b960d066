"""From `resource.instanceType` to a machine."""

import re

from servefit.catalog import Catalog, Machine, Model
from servefit.catalog.hardware import FLEX_START, FROZEN_SERIES, ON_DEMAND, RESERVATION, SPOT
from servefit.fit import Launch, rank_machines
from servefit.plan.context import Context
from servefit.plan.deployed import Deployed
from servefit.plan.orders import KEYS, other_ways
from servefit.problems import Diagnostics, did_you_mean
from servefit.spec.providers import PROVIDERS
from servefit.spec.resource import Resource
from servefit.spec.stack import Spec

PATH = "resource.instanceType"
UNLISTED_WITH_GPU = re.compile(r"standard_n|[ag][0-9]", re.IGNORECASE)


def that_fit(spec: Spec, catalog: Catalog, model: Model, launch: Launch, min_gpus: int) -> list[Machine]:
    """Those of the stack's cloud, cheapest first."""
    resource, cloud = spec.resource, spec.cluster.cloud
    offers = rank_machines(model, launch, catalog, cloud, resource.spot, resource.count, min_gpus)
    # Every node is billed, so the machine's price counts, not that of a replica.
    offers.sort(key=lambda offer: offer.price.usd_hour if offer.price else float("inf"))
    return [offer.machine for offer in offers if spec.inference.gpus in (None, offer.verdict.gpus_per_node)]


def cheapest_that_fits(context: Context, model: Model, launch: Launch, min_gpus: int) -> Machine | None:
    if found := that_fit(context.spec, context.catalog, model, launch, min_gpus):
        _warn_if_frozen(context.stack.deployed, context.diagnostics, found[0])
        return found[0]
    resource, cloud = context.spec.resource, context.spec.cluster.cloud
    context.diagnostics.error(
        PATH,
        f"no {cloud} machine fits {model.name} with these settings on {resource.count} node(s). Name a machine "
        "to see the arithmetic, or raise `resource.count`.",
        misfit=True,
    )
    return None


def look_up(context: Context, name: str) -> Machine | None:
    """None for a type that the catalog lacks, which is then either refused or warned of."""
    cloud, diagnostics = context.spec.cluster.cloud, context.diagnostics
    machine = context.catalog.machine(name)
    likely = (
        each.cloud for each in PROVIDERS.values() if re.fullmatch(each.machine_types, name, re.IGNORECASE)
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
        )
    elif cloud and seller != cloud:
        owner = f"is sold by {seller}" if seller else "names no `cloud` in your catalog"
        diagnostics.error(PATH, f"{name} {owner}, but this stack runs on {cloud}. Try `instanceType: auto`.")
    elif not machine:
        diagnostics.warn(
            PATH,
            f"{name} is not in the catalog, so the fit was not checked.{did_you_mean(name, known)} "
            "To have it checked, describe the machine under `catalog.machines`.",
        )
    elif not context.spec.resource.existing_pool and (cloud or machine.successor):
        _check_orderable(context.spec.resource, context.stack.deployed, diagnostics, machine)
    return machine


def _check_orderable(
    resource: Resource, before: Deployed | None, diagnostics: Diagnostics, machine: Machine
) -> None:
    order, refuse = resource.order, diagnostics.error
    if machine.successor:
        refuse(PATH, f"{machine.name} is retired. Its successor is {machine.successor}.")
    elif machine.reservation_only:
        refuse(
            PATH,
            f"{machine.name} is sold only by reservation. Create its pool, and name it as `existingPool`.",
        )
    elif order == RESERVATION:  # the user may hold one whatever the catalog says, and `up` reads it
        if order not in machine.orders:
            message = f"{machine.name} is not known to be sold by reservation. Check that yours is for it."
            diagnostics.warn("resource.reservation", message)
    elif order not in machine.orders:
        sold = {ON_DEMAND: "on demand", SPOT: "as spot", FLEX_START: "as flex-start"}[order]
        refuse(
            f"resource.{KEYS.get(order, 'spot')}",
            f"{machine.name} is not sold {sold}. {other_ways(machine, order)}",
        )
    else:
        _warn_if_frozen(before, diagnostics, machine)


def _warn_if_frozen(before: Deployed | None, diagnostics: Diagnostics, machine: Machine) -> None:
    """Such machines are still sold where some are free, and a stack that has them keeps them."""
    newer = FROZEN_SERIES.get(machine.quota or "")
    if newer and not (before and before.has(instanceType=machine.name)):
        diagnostics.warn(
            PATH,
            f"{machine.name} gets no new capacity, so quota and machines are hard to get. The series of {newer} does.",
        )
