"""Reads the user's cluster, and refuses one that the stack would fail on."""

import re
from dataclasses import dataclass
from typing import Any

import pulumi_gcp as gcp

from servefit.plan import Plan
from servefit.plan.clouds.gke.plan import EFFECTS, Gke
from servefit.plan.clouds.own_cluster import (
    PATH,
    OwnPool,
    check_pool,
    check_version,
    check_version_for,
    identity_use,
)
from servefit.plan.clouds.preflight import cause_of
from servefit.problems import Diagnostics
from servefit.spec.clouds import GCP
from servefit.spec.kubernetes import Taint

from .account import UNKNOWN, Deployer

CLUSTER_ID = re.compile(
    "projects/(?P<project>[^/]+)/(locations|zones)/(?P<location>[^/]+)/clusters/(?P<name>[^/]+)"
)


@dataclass(frozen=True)
class UsersCluster:
    id: str
    name: str
    host: str
    authority: str | None  # None with a DNS endpoint, whose certificate is a public one
    workload_pool: str | None


def read_users_cluster(
    plan: Plan, gke: Gke, deployer: Deployer, diagnostics: Diagnostics
) -> UsersCluster | None:
    if plan.spec.cluster.existing is None:
        return None
    name, project = plan.spec.cluster.existing.name, deployer.project
    path = cluster_path(project, gke.location, name)
    advice = "`cluster.location` must be the cluster's zone or region"
    cluster = _read(name, project, gke.location, deployer, diagnostics, PATH, advice)
    if cluster is None:
        return UsersCluster(path, name, UNKNOWN, None, f"{project}.svc.id.goog")
    workload_pool = _first(cluster.workload_identity_configs).get("workload_pool") or None
    if (use := identity_use(plan.run is not None, plan.server.weights is not None)) and not workload_pool:
        diagnostics.error(
            PATH,
            f"{name} has no workload identity, by which {use}. Run `gcloud container "
            f"clusters update {name} --location {gke.location} --workload-pool {project}.svc.id.goog`.",
            code="no-workload-identity",
        )
    if plan.run:
        check_version(diagnostics, name, cluster.master_version)
    check_version_for(diagnostics, gke.pools.gpu, cluster.master_version)
    if pool := plan.spec.resource.existing_pool:
        described = {each["name"]: _described(_first(each["node_configs"])) for each in cluster.node_pools}
        check_pool(diagnostics, pool, described, GCP.pools, plan.compute, gke.server)
        if plan.server.weights and any(
            each["name"] == pool and _lacks_identity(each) for each in cluster.node_pools
        ):
            diagnostics.error(
                "resource.existingPool",
                f"{pool} has no workload identity, by which the server reads its weights. Run `gcloud container "
                f"node-pools update {pool} --cluster {name} --location {gke.location} --workload-metadata "
                "GKE_METADATA`.",
                code="no-workload-identity",
            )
    dns = _first(_first(cluster.control_plane_endpoints_configs).get("dns_endpoint_configs"))
    if dns.get("allow_external_traffic") or dns.get("endpoint") == cluster.endpoint:
        return UsersCluster(path, name, dns["endpoint"], None, workload_pool)
    authority = _first(cluster.master_auths)["cluster_ca_certificate"]
    return UsersCluster(path, name, cluster.endpoint, authority, workload_pool)


def checked_cluster_id(gke: Gke, deployer: Deployer, given: str, diagnostics: Diagnostics) -> str:
    """The full id of a cluster that can take a pool. Any other text is looked up as a cluster's name."""
    location = gke.location
    here = {"project": deployer.project, "location": location, "name": given}
    parts = match.groupdict() if (match := CLUSTER_ID.fullmatch(given)) else here
    advice = "Give its full id, projects/PROJECT/locations/LOCATION/clusters/NAME, with its zone or region"
    cluster = _read(
        parts["name"], parts["project"], parts["location"], deployer, diagnostics, "cluster_id", advice
    )
    if cluster is None:
        return given
    check_version_for(diagnostics, gke.pools.gpu, cluster.master_version)
    if parts["location"] != location:
        diagnostics.error(
            "location",
            f"is {location}, but the cluster is in {parts['location']}. Give that.",
            code="cluster-elsewhere",
        )
    if parts["project"] != deployer.project:
        diagnostics.error(
            "cluster_id",
            f"is in the project {parts['project']}, but the provider deploys to {deployer.project}. "
            "Give the pool a gcp.Provider for the cluster's project.",
            code="cluster-elsewhere",
        )
    return cluster_path(**parts)


def cluster_path(project: str, location: str, name: str) -> str:
    return f"projects/{project}/locations/{location}/clusters/{name}"


def _read(
    name: str,
    project: str,
    location: str,
    deployer: Deployer,
    diagnostics: Diagnostics,
    key: str,
    advice: str,
) -> Any:
    """Return the cluster, or None after an error and where the provider gave no answer."""
    try:
        cluster = gcp.container.get_cluster(
            name=name, location=location, project=project, opts=deployer.invoke
        )
    except Exception as error:  # an invoke has no narrower type
        cause = f"{name} cannot be read in {location}: {cause_of(error)}"
        diagnostics.error(
            key, f"{cause} {advice}, as `gcloud container clusters list` shows it.", code="cluster-unreadable"
        )
        return None
    if cluster.enable_autopilot:
        diagnostics.error(
            key,
            f"{name} is an Autopilot cluster, which takes no node pools. Name a Standard one.",
            code="autopilot-cluster",
        )
    return cluster if cluster.master_version else None


def _lacks_identity(pool: Any) -> bool:
    """Whether the pool's pods sign in as their node, and not by workload identity."""
    metadata = _first(_first(pool["node_configs"]).get("workload_metadata_configs"))
    return bool(metadata.get("mode") != "GKE_METADATA")


def _described(nodes: Any) -> OwnPool:
    effects = {theirs: ours for ours, theirs in EFFECTS.items()}
    taints = [
        Taint.model_validate({"key": each["key"], "value": each.get("value") or "", "effect": effect})
        for each in nodes.get("effective_taints") or []
        if (effect := effects.get(each["effect"]))
    ]
    listed = _first(nodes.get("guest_accelerators"))
    gpus = (listed["type"], int(listed["count"])) if listed else None
    return OwnPool(nodes["machine_type"], nodes.get("labels") or {}, taints, gpus)


def _first(blocks: Any) -> Any:
    """The provider gives every nested block as a list."""
    return blocks[0] if blocks else {}
