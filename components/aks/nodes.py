"""What all node pools share, their health, and the CPU pool for Locust."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pulumi
from pulumi_azure_native import containerservice

from servefit.plan import Nodes
from servefit.plan.clouds.pools import POOL_LABEL, Pool
from servefit.providers.aks_sweep import OWNER_TAG

from ..pool_care import cloud_name, pool_options
from .account import group_of, name_in
from .quota import Sizes, is_open

NODE_POOL_TYPE = "servefit:index:AksNodePool"
SPOT = {"scale_set_priority": "Spot", "scale_set_eviction_policy": "Delete", "spot_max_price": -1}


@dataclass(frozen=True)
class NodeSettings:
    """What every pool of one cluster is told."""

    tags: Mapping[str, pulumi.Input[str]]
    node_subnet: pulumi.Input[str | None] = None
    pod_subnet: pulumi.Input[str | None] = None
    public: bool = False

    def of(self, pool: Pool) -> dict[str, Any]:
        return {
            "type": "VirtualMachineScaleSets",
            "os_type": "Linux",
            "vm_size": pool.machine_type,
            "count": pool.count,
            "os_disk_size_gb": pool.disk_gib,
            "enable_node_public_ip": self.public,
            "vnet_subnet_id": self.node_subnet,
            "pod_subnet_id": self.pod_subnet,
            "tags": self.tags,
        }


@dataclass(frozen=True)
class Host:
    """A cluster, as its pools see it."""

    id: pulumi.Output[str]
    settings: NodeSettings
    ready: Sequence[pulumi.Resource] = ()  # what every pool waits for

    def add_pool(
        self,
        name: str,
        plan: Nodes,
        pool: Pool,
        parent: pulumi.Resource,
        after: Sequence[pulumi.Resource] = (),
        sizes: Sizes = None,
        **scaling: Any,
    ) -> pulumi.Resource:
        """Add a pool that starts with all its nodes, so that a shortage of them fails `up`."""
        settings: dict[str, Any] = self.settings.of(pool) | (SPOT if pool.spot else {}) | scaling
        # An update to add the owner's tag would send the first count again, and refill a pool that has emptied.
        settled = ["count", f'tags["{OWNER_TAG}"]'] if OWNER_TAG in self.settings.tags else ["count"]
        return containerservice.AgentPool(
            name,
            resource_group_name=self.id.apply(group_of),
            resource_name_=name_in(self.id),
            agent_pool_name=cloud_name(plan, pool),
            mode="User",
            node_labels=pool.labels,
            node_taints=[f"{taint.key}={taint.value}:{taint.effect}" for taint in pool.taints],
            capacity_reservation_group_id=pool.reservation,
            availability_zones=list(pool.zones) or None,
            gpu_profile={"driver": "Install"} if pool.has_gpus else None,
            **settings,
            opts=pulumi.ResourceOptions(
                parent=parent,
                depends_on=[*self.ready, *after],
                ignore_changes=settled if pool.deployed else None,
            ).merge(pool_options(name, plan, pool, offered=partial(is_open, sizes))),
        )


class LoadPool(pulumi.ComponentResource):
    def __init__(self, name: str, plan: Nodes, pool: Pool, host: Host, opts: pulumi.ResourceOptions) -> None:
        super().__init__(NODE_POOL_TYPE, name, None, opts)
        host.add_pool(name, plan, pool, self)
        self.register_outputs({"pool_name": cloud_name(plan, pool)})


def pool_health(state: Mapping[str, Any]) -> dict[str, bool]:
    """Say which of servefit's pools work. A `refresh` forgets a failed creation, but records Azure's status."""
    return {
        pool["name"]: pool.get("provisioningState") != "Failed" or bool(pool.get("count"))
        for each in state.values()
        if each["type"] == "azure-native:containerservice:AgentPool"
        and POOL_LABEL in ((pool := each["outputs"]).get("nodeLabels") or {})
    }
