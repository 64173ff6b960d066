"""A pool that failed is made anew, a stock-out is named, and a pool has the same outputs, on any cloud."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import pulumi

from servefit.catalog import Machine
from servefit.plan import Nodes
from servefit.plan.clouds import stock
from servefit.plan.clouds.pools import Pool
from servefit.providers.notices import Notice, post
from servefit.spec.clouds import CLOUD_OF

FAILED_CREATION = "#initerror"  # what the engine counts as changed in a resource that was left half made


def cloud_name(plan: Nodes, pool: Pool) -> str:
    """A pool that the cloud reports as failed takes the other of its two names, and so is replaced."""
    health, other = plan.stack.pool_health, f"{pool.name[:-1]}x"
    now, spare = (other, pool.name) if other in health else (pool.name, other)
    return spare if health.get(now) is False else now


def pool_outputs(
    plan: Nodes, pool: Pool, resource: pulumi.Resource, **more: pulumi.Input[str]
) -> dict[str, pulumi.Output[Any]]:
    """Return what a GpuPool gives a server."""
    assert plan.cloud
    values: dict[str, Any] = {
        "node_selector": dict(plan.cloud.server.node_selector),
        "tolerations": [dict(each) for each in plan.cloud.server.tolerations],
        "env": dict(plan.cloud.server.env),
        "pool_name": cloud_name(plan, pool),
        **more,
    }
    # By way of the URN, so that they are known in a preview and whatever uses them waits for the pool.
    return {key: pulumi.Output.all(value, resource.urn)[0] for key, value in values.items()}


def pool_options(
    name: str,
    plan: Nodes,
    pool: Pool,
    other_zones: Sequence[str] = (),
    offered: Callable[[Machine], bool] = lambda _: True,
    ask: Callable[[], str] = lambda: "",
) -> pulumi.ResourceOptions:
    """`offered` tells the region's machines. `ask` gives the cloud's words, which a provider may leave out."""
    cloud, compute = plan.cloud, plan.compute
    assert cloud

    def explain(failure: pulumi.ErrorHookArgs) -> bool:
        said = ask()
        if not re.search(CLOUD_OF[plan.spec.cluster.provider].sold_out, f"{failure.errors[0]} {said}"):
            if said:
                pulumi.log.warn(f"The cloud says of the pool {pool.name}: {said}")
            return False
        if compute and pool is cloud.pools.gpu:
            zones = () if pool.reservation else tuple(other_zones)
            machines = filter(offered, compute.machines_that_fit())
            notice = Notice("sold-out", stock.sold_out(pool, cloud.region, zones, machines), zones)
        else:
            notice = Notice("sold-out", stock.cpus_sold_out(pool, cloud.region))
        pulumi.log.error(notice.message)
        post(notice)
        return False

    return pulumi.ResourceOptions(
        delete_before_replace=True,  # or both pools would need quota at once
        # Once it has had GPUs, a failed update is no reason to give them up.
        replace_on_changes=None if pool.deployed else [FAILED_CREATION],
        hooks=pulumi.ResourceHookBinding(on_error=[pulumi.ErrorHook(f"{name}-stock", explain)]),
    )
