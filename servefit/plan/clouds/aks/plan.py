"""Azure Kubernetes Service."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from servefit.catalog import Machine
from servefit.catalog.clusters import CLUSTER_USD_HOUR
from servefit.plan.clouds import managed, policies, storage
from servefit.plan.clouds.aks import reservations
from servefit.plan.clouds.aks.device_plugin import device_plugin
from servefit.plan.clouds.costs import Need, plan_costs, summed, unknown_quota
from servefit.plan.clouds.labels import AZURE_TAGS, cloud_labels
from servefit.plan.clouds.managed import Managed
from servefit.plan.clouds.pools import Pool, PoolRules, plan_pools
from servefit.plan.context import NAME_LIMIT, Context, Stack
from servefit.plan.manifests import GPU_TOLERATION, Manifest, Placement, later
from servefit.plan.names import unique_name
from servefit.plan.patches.workloads import labelled
from servefit.plan.sizing.compute import Compute
from servefit.problems import Diagnostics
from servefit.spec.buckets import AZURE_URLS
from servefit.spec.cluster import Cluster
from servefit.spec.load_test import LoadTest
from servefit.spec.resource import Resource
from servefit.spec.stack import Spec

MAX_DISK_GIB = 2048
STEM_LIMIT = 15  # a storage account takes 24 characters, and each gets a suffix of 9
NODES_GROUP_ENDING = "-nodes"  # Azure's own name for that group can be longer than it allows
# With this label AKS gives a pod its token. It leaves a client id that is set, so any service account will do.
IDENTITY_LABELS = {"azure.workload.identity/use": "true"}
IDENTITY_ENV = {"AZURE_CLIENT_ID": later("client_id")}

POOLS = PoolRules(
    cloud="azure",
    name_label="kubernetes.azure.com/agentpool",
    reserved_labels=r"(.*\.)?(kubernetes\.io|k8s\.io|kubernetes\.azure\.com)/.*"
    "|agentpool|accelerator|storageprofile|storagetier",
    gpu_taint="sku=gpu",
    spot_taint="kubernetes.azure.com/scalesetpriority=spot",
    cpu_disk_gib=64,
)
LOGIN_SERVER = r"(?P<name>[a-z0-9]{5,50})(-[a-z0-9]+)?\.azurecr\.io"
SUBNET = r"/subscriptions/[^/]+/resourceGroups/[^/]+/providers/Microsoft\.Network/virtualNetworks/[^/]+/subnets/[^/]+"


@dataclass(frozen=True, kw_only=True)
class Aks(Managed):
    cluster_name: str  # of a new cluster
    stem: str  # of the names that are global, and may hold only letters and digits
    device_plugin: Manifest | None
    reservation_scope: str | None  # where the cluster's identity must be a Contributor
    own_registry: str | None  # the name of the user's, to build into
    pulled_from: tuple[str, ...]  # the user's registries that the nodes must be let into
    named_registries: tuple[str, ...]  # every one that the stack file names, under any key


def plan_aks(context: Context, compute: Compute | None, labels: dict[str, str]) -> Aks:
    spec, stack, diagnostics = context.spec, context.stack, context.diagnostics
    managed.refuse_contradictions(spec, diagnostics)
    _check_cluster(spec.cluster, diagnostics)
    reservation_scope = _reservation_scope(spec.resource, diagnostics)
    pools = plan_pools(context, POOLS, compute, labels, _zones(spec.resource, diagnostics))
    gpu, load = pools.gpu, pools.load
    if gpu and gpu.disk_gib > MAX_DISK_GIB:
        diagnostics.error(
            "resource.diskSize",
            f"{gpu.disk_gib} GiB is more than the {MAX_DISK_GIB} that an AKS node can have. Set it lower.",
        )
    if gpu and gpu.machine and not gpu.machine.has_driver:
        (diagnostics.warn if gpu.deployed else diagnostics.error)(
            "resource.instanceType",
            f"AKS installs no driver for {gpu.machine_type}, so its nodes would offer no GPU. Choose another "
            "size, or make a pool with the driver yourself and name it in `resource.existingPool`.",
            code="no-gpu-driver",
        )
    quota = summed(need for pool in pools.created for need in _needs(pool))
    costs = plan_costs(spec, compute, pools, CLUSTER_USD_HOUR["azure"], quota)
    own_registry = _own_registry(spec.load_test, diagnostics)
    tolerations = (*pools.server.tolerations, GPU_TOLERATION)  # for a pool that someone else made
    enforces = policies.enforces_policies(context)
    return Aks(
        server=replace(pools.server, tolerations=tolerations),
        load=replace(load.placement, env=IDENTITY_ENV, labels=IDENTITY_LABELS) if load else Placement(),
        results_url=later("results_url"),
        max_usd_hour=costs.max_usd_hour,
        notes=(*costs.notes, *([_grant_note(spec.cluster, reservation_scope)] if reservation_scope else [])),
        billing=costs.billing,
        remembered={**pools.remembered, **(policies.REMEMBERED if enforces else {})},
        name=stack.resource_name,
        region=_region(spec.cluster, diagnostics),
        labels=cloud_labels(spec.labels, stack.resource_name, AZURE_TAGS, diagnostics),
        enforces_policies=enforces,
        pools=pools,
        quota=quota,
        load_account=context.load_account,
        builds_image=managed.builds_image(spec.load_test),
        own_results=storage.own_results(spec, diagnostics, AZURE_URLS),
        own_prompts=storage.own_prompts(spec, diagnostics, AZURE_URLS),
        cluster_name=_cluster_name(spec.cluster, stack),
        stem=unique_name(f"sf{stack.name}", stack.resource_name, STEM_LIMIT, separator=""),
        device_plugin=labelled(device_plugin(stack.resource_name, gpu), spec.labels)
        if gpu and gpu.has_gpus
        else None,
        reservation_scope=reservation_scope,
        own_registry=own_registry,
        pulled_from=_pulled_from(spec, diagnostics, own_registry),
        named_registries=_named_registries(spec, own_registry),
    )


def _region(cluster: Cluster, diagnostics: Diagnostics) -> str:
    written = cluster.location
    region = (written or "").replace(" ", "")  # the portal writes East US 2
    if not re.fullmatch("[a-z]{4,}[0-9]?[a-z]*", region):
        cause = f"{written} is not an Azure region" if written else "is required on `aks`"
        diagnostics.error("cluster.location", f"{cause}. Give one, such as eastus.")
    return region


def _cluster_name(cluster: Cluster, stack: Stack) -> str:
    """AKS cannot move a cluster to another network. With another name, it is replaced."""
    network = [cluster.subnet and cluster.subnet.lower(), cluster.private_nodes is False]
    return unique_name(stack.name, [stack.resource_name, *network], NAME_LIMIT)


def _check_cluster(cluster: Cluster, diagnostics: Diagnostics) -> None:
    refuse = diagnostics.error
    if cluster.existing:
        if not cluster.existing.resource_group:
            example = f"{{name: {cluster.existing.name}, resourceGroup: GROUP}}"
            refuse("cluster.existing.resourceGroup", f"is required on `aks`. Write `existing: {example}`.")
        return
    if cluster.network:
        refuse("cluster.network", "would have no effect: on `aks`, `cluster.subnet` names it too. Remove it.")
    if cluster.subnet and not re.fullmatch(SUBNET, cluster.subnet, re.IGNORECASE):
        refuse("cluster.subnet", "give the subnet's resource id, which `az network vnet subnet show` prints.")


def _reservation_scope(resource: Resource, diagnostics: Diagnostics) -> str | None:
    scope = reservations.scope_of(resource.reservation)
    if resource.reservation and not scope:
        diagnostics.error(
            reservations.PATH,
            "give the id of a capacity reservation group, which `az capacity reservation group show` prints.",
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
        diagnostics.error("resource.zones", "Azure numbers its zones. Write them like [1, 2].")
    elif zones and not resource.reservation:
        diagnostics.warn(
            "resource.zones",
            "GPU sizes are often missing from some zones, which `up` then refuses. Without this key, Azure "
            "places the nodes where the size is.",
        )
    return zones


def _needs(pool: Pool) -> Iterator[Need]:
    if pool.reservation:  # it holds the quota of its machines already
        return
    if not pool.machine or not (pool.spot or pool.machine.quota):
        yield unknown_quota(pool)
    if pool.machine:
        yield from needs_of(pool.machine, pool.count, pool.spot)


def needs_of(machine: Machine, count: int, spot: bool) -> list[Need]:
    """Azure counts vCPUs: of spot machines together, and of the others by family and in total."""
    metrics = ["lowPriorityCores"] if spot else [machine.quota, "cores"]
    return [Need(metric, machine.vcpu * count) for metric in metrics if metric]


def _own_registry(test: LoadTest | None, diagnostics: Diagnostics) -> str | None:
    written = test and test.registry
    if not written:
        return None
    server = written.strip().lower().removeprefix("https://").rstrip("/")
    if match := re.fullmatch(LOGIN_SERVER, server if "." in server else f"{server}.azurecr.io"):
        return match["name"]
    diagnostics.error("loadTest.registry", "give a container registry, as in NAME.azurecr.io.")
    return None


def _named_registries(spec: Spec, own_registry: str | None) -> tuple[str, ...]:
    written = spec.model_dump_json(include={"inference", "load_test", "pods"}).lower()
    found = (match["name"] for match in re.finditer(LOGIN_SERVER, written))
    return tuple(sorted({*found, *filter(None, [own_registry])}))


def _pulled_from(spec: Spec, diagnostics: Diagnostics, own_registry: str | None) -> tuple[str, ...]:
    """None on the user's cluster: Azure holds a grant only once, so `destroy` could take away theirs."""
    if existing := spec.cluster.existing:
        if own_registry:
            diagnostics.warn(
                "loadTest.registry",
                "servefit gives your cluster no rights in your registry. If it has none, run `az aks update "
                f"-n {existing.name} -g {existing.resource_group} --attach-acr {own_registry}` first.",
            )
        return ()
    found = (re.match(f"{LOGIN_SERVER}/", image.lower()) for image in managed.images_without_login(spec))
    return tuple(sorted({*(match["name"] for match in found if match), *filter(None, [own_registry])}))
