"""Azure Kubernetes Service."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from servefit.catalog import Machine
from servefit.plan.clouds.aks import reservations
from servefit.plan.clouds.cloud import Cloud, check_contradictions, images_without_login, plan_shared
from servefit.plan.clouds.pools import POOL_LABEL, Pool, plan_pools
from servefit.plan.clouds.preflight import QuotaNeed, unknown_quota
from servefit.plan.compute.compute import Compute
from servefit.plan.context import NAME_LIMIT, Context, Stack
from servefit.plan.manifests import GPU_TOLERATION, NO_WAIT, Manifest, manifest, placeholder
from servefit.plan.names import unique_name
from servefit.plan.patches.workloads import labelled
from servefit.problems import Diagnostics
from servefit.spec.clouds import AZURE
from servefit.spec.cluster import Cluster
from servefit.spec.load_test import LoadTest
from servefit.spec.resource import Resource
from servefit.spec.stack import Spec

MAX_DISK_GIB = 2048
STEM_LIMIT = 15  # a storage account takes 24 characters, and each gets a suffix of 9
NODES_GROUP_ENDING = "-nodes"  # Azure's own name for that group can be longer than it allows
# AKS leaves a pod's client id as it is set, so any service account will do.
IDENTITY_ENV = {"AZURE_CLIENT_ID": placeholder("client_id")}

PLUGIN_IMAGE = "nvcr.io/nvidia/k8s-device-plugin:v0.18.0"
PLUGIN_SOCKETS = "/var/lib/kubelet/device-plugins"
LOGIN_SERVER = r"(?P<name>[a-z0-9]{5,50})(-[a-z0-9]+)?\.azurecr\.io"
SUBNET = r"/subscriptions/[^/]+/resourceGroups/[^/]+/providers/Microsoft\.Network/virtualNetworks/[^/]+/subnets/[^/]+"


@dataclass(frozen=True, kw_only=True)
class Aks(Cloud):
    cluster_name: str  # of a new cluster
    stem: str  # of the names that are global, and may hold only letters and digits
    reservation_scope: str | None  # where the cluster's identity must be a Contributor
    own_registry: str | None  # the name of the user's, to build into
    pulled_from: tuple[str, ...]  # the user's registries that the nodes must be let into
    named_registries: tuple[str, ...]  # every one that the stack file names, under any key


def plan_aks(context: Context, compute: Compute | None, labels: dict[str, str]) -> Aks:
    spec, stack, diagnostics = context.spec, context.stack, context.diagnostics
    check_contradictions(spec, diagnostics)
    _check_cluster(spec.cluster, diagnostics)
    reservation_scope = _reservation_scope(spec.resource, diagnostics)
    pools = plan_pools(context, AZURE, compute, labels, _zones(spec.resource, diagnostics))
    gpu, load = pools.gpu, pools.load
    if gpu and gpu.disk_gib > MAX_DISK_GIB:
        diagnostics.error(
            "resource.diskSize",
            f"{gpu.disk_gib} GiB is more than the {MAX_DISK_GIB} that an AKS node can have. Set it lower.",
            code="disk-too-large",
        )
    if gpu and gpu.machine and not gpu.machine.has_driver:
        (diagnostics.warn if gpu.deployed else diagnostics.error)(
            "resource.instanceType",
            f"AKS installs no driver for {gpu.machine_type}, so its nodes would offer no GPU. Choose another "
            "size, or make a pool with the driver yourself and name it in `resource.existingPool`.",
            code="no-gpu-driver",
        )
    needs = [need for pool in pools.created for need in _needs(pool)]
    cloud = plan_shared(context, compute, region_of(spec.cluster.location, diagnostics), pools, needs)
    server = replace(cloud.server, tolerations=(*cloud.server.tolerations, GPU_TOLERATION))
    cloud = replace(cloud, server=server)  # the toleration is for a pool that someone else made
    if load:
        cloud = replace(cloud, load=replace(cloud.load, env=IDENTITY_ENV, labels=AZURE.identity_labels))
    if reservation_scope:
        cloud = replace(cloud, notes=(*cloud.notes, _grant_note(spec.cluster, reservation_scope)))
    if gpu and gpu.has_gpus:
        cloud = replace(cloud, device_plugin=labelled(_device_plugin(stack.resource_name, gpu), spec.labels))
    own_registry = _own_registry(spec.load_test, diagnostics)
    return Aks(
        **vars(cloud),
        cluster_name=_cluster_name(spec.cluster, stack),
        stem=unique_name(f"sf{stack.name}", stack.resource_name, STEM_LIMIT, separator=""),
        reservation_scope=reservation_scope,
        own_registry=own_registry,
        pulled_from=_pulled_from(spec, diagnostics, own_registry),
        named_registries=_named_registries(spec, own_registry),
    )


def region_of(written: str | None, diagnostics: Diagnostics) -> str:
    region = (written or "").replace(" ", "")  # the portal writes East US 2
    if not re.fullmatch("[a-z]{4,}[0-9]?[a-z]*", region):
        cause = f"{written} is not an Azure region" if written else "is required on `aks`"
        diagnostics.error("cluster.location", f"{cause}. Give one, such as eastus.", code="bad-location")
    return region


def _cluster_name(cluster: Cluster, stack: Stack) -> str:
    """AKS cannot move a cluster to another network. With another name, it is replaced."""
    network = [cluster.subnet and cluster.subnet.lower(), cluster.private_nodes is False]
    return unique_name(stack.name, [stack.resource_name, *network], NAME_LIMIT)


def _check_cluster(cluster: Cluster, diagnostics: Diagnostics) -> None:
    if cluster.existing:
        if not cluster.existing.resource_group:
            example = f"{{name: {cluster.existing.name}, resourceGroup: GROUP}}"
            diagnostics.error(
                "cluster.existing.resourceGroup",
                f"is required on `aks`. Write `existing: {example}`.",
                code="missing-key",
            )
        return
    if cluster.subnet and not re.fullmatch(SUBNET, cluster.subnet, re.IGNORECASE):
        diagnostics.error(
            "cluster.subnet",
            "give the subnet's resource id, which `az network vnet subnet show` prints.",
            code="invalid-value",
        )


def _reservation_scope(resource: Resource, diagnostics: Diagnostics) -> str | None:
    scope = reservations.scope_of(resource.reservation)
    if resource.reservation and not scope:
        diagnostics.error(
            reservations.PATH,
            "give the id of a capacity reservation group, which `az capacity reservation group show` prints.",
            code="bad-reservation",
        )
    return scope


def _grant_note(cluster: Cluster, scope: str) -> str:
    role = f"the Contributor role on the resource group {scope.rpartition('/')[2]}"
    if cluster.existing:
        return f"To use the reservation, your cluster's identity needs {role}. servefit does not assign it."
    return f"To use the reservation, the cluster's identity gets {role}."


def _zones(resource: Resource, diagnostics: Diagnostics) -> tuple[str, ...]:
    zones = tuple(sorted(set(resource.zones)))
    if not all(re.fullmatch("[1-9]", zone) for zone in zones):
        diagnostics.error(
            "resource.zones", "Azure numbers its zones. Write them like [1, 2].", code="bad-zone"
        )
    elif zones and not resource.reservation:
        diagnostics.warn(
            "resource.zones",
            "GPU sizes are often missing from some zones, which `up` then refuses. Without this key, Azure "
            "places the nodes where the size is.",
            code="machine-not-offered",
        )
    return zones


def _needs(pool: Pool) -> Iterator[QuotaNeed]:
    if pool.reservation:  # it holds the quota of its machines already
        return
    if not pool.machine or not (pool.spot or pool.machine.quota):
        yield unknown_quota(pool)
    if pool.machine:
        yield from needs_of(pool.machine, pool.count, pool.spot)


def needs_of(machine: Machine, count: int, spot: bool) -> list[QuotaNeed]:
    """Azure counts vCPUs: of spot machines together, and of the others by family and in total."""
    metrics = ["lowPriorityCores"] if spot else [machine.quota, "cores"]
    return [QuotaNeed(metric, machine.vcpu * count) for metric in metrics if metric]


def _own_registry(test: LoadTest | None, diagnostics: Diagnostics) -> str | None:
    written = test and test.registry
    if not written:
        return None
    server = written.strip().lower().removeprefix("https://").rstrip("/")
    if match := re.fullmatch(LOGIN_SERVER, server if "." in server else f"{server}.azurecr.io"):
        return match["name"]
    diagnostics.error(
        "loadTest.registry", "give a container registry, as in NAME.azurecr.io.", code="bad-registry"
    )
    return None


def _named_registries(spec: Spec, own_registry: str | None) -> tuple[str, ...]:
    written = spec.model_dump_json(include={"inference", "load_test", "pods"}).lower()
    found = (match["name"] for match in re.finditer(LOGIN_SERVER, written))
    return tuple(sorted({*found, *filter(None, [own_registry])}))


def _pulled_from(spec: Spec, diagnostics: Diagnostics, own_registry: str | None) -> tuple[str, ...]:
    """Return the registries to let the nodes into.

    The user's cluster gets none: Azure holds a grant only once, so `destroy` could take away theirs.
    """
    if existing := spec.cluster.existing:
        if own_registry:
            diagnostics.warn(
                "loadTest.registry",
                "servefit gives your cluster no rights in your registry. If it has none, run `az aks update "
                f"-n {existing.name} -g {existing.resource_group} --attach-acr {own_registry}` first.",
                code="registry-access",
            )
        return ()
    found = (re.match(f"{LOGIN_SERVER}/", image.lower()) for image in images_without_login(spec))
    return tuple(sorted({*(match["name"] for match in found if match), *filter(None, [own_registry])}))


def _device_plugin(stack_name: str, pool: Pool) -> Manifest:
    """AKS installs the driver, but without NVIDIA's device plugin no node offers a GPU."""
    name = f"{stack_name}-device-plugin"
    labels = {"servefit.dev/device-plugin": name}
    container = {
        "name": "device-plugin",
        "image": PLUGIN_IMAGE,
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [{"name": "sockets", "mountPath": PLUGIN_SOCKETS}],
    }
    pod = {
        "nodeSelector": {POOL_LABEL: pool.name},
        "tolerations": [taint.toleration() for taint in pool.taints],
        "priorityClassName": "system-node-critical",
        "automountServiceAccountToken": False,
        "containers": [container],
        "volumes": [{"name": "sockets", "hostPath": {"path": PLUGIN_SOCKETS}}],
    }
    # No pod security policy forbids host paths in kube-system.
    metadata = {"name": name, "namespace": "kube-system", "annotations": NO_WAIT}
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    return manifest("apps/v1", "DaemonSet", metadata, spec=spec)
