"""What all node pools share: their settings, their health, and the sweep that finds a lost one."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pulumi
import pulumi_gcp as gcp

from servefit.plan import Nodes
from servefit.plan.clouds.gke.plan import EFFECTS, Gke, zones_in
from servefit.plan.clouds.pools import Pool
from servefit.plan.purchases import FLEX_START_RUN_S
from servefit.providers import google_api
from servefit.providers.gke_sweep import GkeSweepProvider

from ..pool_care import cloud_name, pool_options
from ..teardown import Sweep
from .account import GoogleProject

# The provider would try for two hours. GKE itself gives up on a stock-out after about 35 minutes.
CREATE_TIMEOUT = pulumi.CustomTimeouts(create="45m")
POOL_TYPE = "gcp:container/nodePool:NodePool"
POOL_LABEL = "goog-k8s-node-pool-name"  # GKE gives it to each node


@dataclass(frozen=True)
class Host:
    """The cluster that a pool is added to, and the account that its nodes run as."""

    project: GoogleProject
    cluster_id: pulumi.Input[str]
    account: pulumi.Input[str]
    workload_identity: bool = False  # without it, a pool follows its cluster


def node_pool(
    name: str, plan: Nodes, pool: Pool, host: Host, opts: pulumi.ResourceOptions
) -> "gcp.container.NodePool":
    gke, project = plan.cloud, host.project
    assert isinstance(gke, Gke)
    per_zone = pool.count // len(pool.zones)
    size: dict[str, Any] = {"node_count": per_zone}
    if pool is gke.pools.gpu:
        # It starts full, so that a lack of quota or machines fails here and not as a pod that never starts.
        limits = {"total_min_node_count": 0, "total_max_node_count": pool.count, "location_policy": "ANY"}
        # Flex-start nodes are queued for by the autoscaler alone.
        size = {"initial_node_count": 0 if pool.flex_start else per_zone, "autoscaling": limits}
    usual = pulumi.ResourceOptions(
        depends_on=[*project.node_grants, *project.sweep],
        # A resize changes it, and that would replace the pool. A new pool must not inherit it.
        ignore_changes=["initialNodeCount"] if pool.deployed else None,
        custom_timeouts=CREATE_TIMEOUT,
    )
    pool_name, known_id = cloud_name(plan, pool), list[str]()
    cluster_id = pulumi.Output.from_input(host.cluster_id)
    cluster_id.apply(known_id.append)  # by the time that the pool can fail
    care = pool_options(
        name,
        plan,
        pool,
        gke.other_zones,
        offered=lambda machine: bool(zones_in(gke.region, machine)),
        ask=lambda: _complaint(project.id, gke.location, known_id[0], pool_name),
    )
    return gcp.container.NodePool(
        name,
        project=project.id,
        location=gke.location,
        cluster=cluster_id,
        name=pool_name,
        node_locations=list(pool.zones),
        node_config=node_config(pool, gke, host.account, workload_identity=host.workload_identity),
        management={"auto_repair": not pool.flex_start, "auto_upgrade": True},
        # A surge would need a spare GPU. For flex-start GKE sets a strategy that the provider would try to undo.
        upgrade_settings=None if pool.flex_start else {"max_surge": 0, "max_unavailable": 1},
        **size,
        opts=opts.merge(usual).merge(care),
    )


def node_config(pool: Pool, gke: Gke, account: pulumi.Input[str], *, workload_identity: bool) -> Any:
    """The disk's type is left to GKE, which knows the machines that need Hyperdisk."""
    machine = pool.machine
    config: dict[str, Any] = {
        "machine_type": pool.machine_type,
        "image_type": "COS_CONTAINERD",
        "disk_size_gb": pool.disk_gib,
        "spot": pool.spot,
        "labels": pool.labels,
        "taints": [
            {"key": each.key, "value": each.value, "effect": EFFECTS[each.effect]} for each in pool.taints
        ],
        "resource_labels": gke.labels,
        "service_account": account,
        "oauth_scopes": ["https://www.googleapis.com/auth/cloud-platform"],  # its roles set the limits
    }
    if pool.reservation:
        config["reservation_affinity"] = {
            "consume_reservation_type": "SPECIFIC_RESERVATION",
            "key": "compute.googleapis.com/reservation-name",
            "values": [pool.reservation],
        }
    if pool.flex_start:
        config |= {
            "flex_start": True,
            "max_run_duration": f"{FLEX_START_RUN_S}s",
            "reservation_affinity": {"consume_reservation_type": "NO_RESERVATION"},
        }
    if workload_identity:
        config["workload_metadata_config"] = {"mode": "GKE_METADATA"}
    if pool.has_gpus:
        config["gvnic"] = {"enabled": True}  # the newer machines require it
    if machine and machine.gke_accelerator:
        # From the start, as a change of driver replaces the pool. The default one may be too old for CUDA 13.
        driver = {"gpu_driver_version": "LATEST"}
        config["guest_accelerators"] = [
            {
                "type": machine.gke_accelerator,
                "count": machine.gpu_count,
                "gpu_driver_installation_config": driver,
            }
        ]
    if machine and machine.local_ssds:
        config["ephemeral_storage_local_ssd_config"] = {"local_ssd_count": machine.local_ssds}
    return config


def add_sweep(name: str, gke: Gke, host: Host, opts: pulumi.ResourceOptions) -> None:
    """Add the cleanup of lost pools that run as the host's account. Call it before anything gets the label."""
    inputs = {
        "label": gke.name,
        "project": host.project.id,
        "region": gke.region,
        "cluster": host.cluster_id,
        "owns_cluster": bool(gke.pools.system),
        "account": host.account,
        "apis": list(gke.apis),
    }
    host.project.sweep = [Sweep(GkeSweepProvider(), name, inputs, opts)]


def pool_health(state: Mapping[str, Any]) -> dict[str, bool]:
    """Asks GKE about servefit's pools in a state, as the provider does not tell. No answer counts as healthy."""
    ours = (each for urn, each in state.items() if re.search("servefit(-gke)?:index:", urn))
    pools = (each["outputs"] for each in ours if each["type"] == POOL_TYPE)
    return {pool["name"]: _is_healthy(pool) for pool in pools}


def _complaint(project: str, location: str, cluster: str, name: str) -> str:
    """Return GKE's error for a pool, or nothing if it has none or cannot be asked."""
    try:
        pool = _read(google_api.sign_in(project), project, location, cluster, name)
    except Exception:  # the provider's own error still stands
        return ""
    said = [pool.get("statusMessage"), *(each.get("message") for each in pool.get("conditions", []))]
    return " ".join(dict.fromkeys(filter(None, said)))


def _is_healthy(pool: Mapping[str, Any]) -> bool:
    """A pool that has nodes is kept whatever its status: they may be the last GPUs of the zone."""
    from google.api_core.exceptions import NotFound

    project, name = pool["project"], pool["name"]
    try:
        credentials = google_api.sign_in(project)
        try:
            status = _read(credentials, project, pool["location"], pool["cluster"], name).get("status")
        except NotFound:
            return False
        if status not in ("ERROR", "RUNNING_WITH_ERROR"):
            return True
        return any(google_api.in_all_zones(credentials, project, "instances", {POOL_LABEL: name}))
    except Exception:  # a failed sign-in is reported by the checks that follow
        return True


def _read(credentials: Any, project: str, location: str, cluster: str, name: str) -> Any:
    path = f"v1/projects/{project}/locations/{location}/clusters/{cluster.rpartition('/')[2]}"
    return google_api.call(credentials, "container", f"{path}/nodePools/{name}")
