"""Google Kubernetes Engine."""

import re
from dataclasses import dataclass, replace

from servefit.catalog import Machine, zones_with
from servefit.fit.engines import ENGINES
from servefit.plan.clouds.cloud import Cloud, check_contradictions, plan_shared
from servefit.plan.clouds.gke.quota import ALSO_NAMED, RESERVATION_PATH, pool_needs, reservation_of
from servefit.plan.clouds.gke.repositories import Repository, own_registry, pulled_from
from servefit.plan.clouds.pools import Pool, Pools, plan_pools, recalled
from servefit.plan.compute.compute import Compute
from servefit.plan.context import Context
from servefit.plan.deployed import Deployed
from servefit.plan.manifests import Placement
from servefit.plan.model.weights import copied_folders
from servefit.plan.names import unique_name
from servefit.plan.purchases import FLEX_START_RUN_S, queue_seconds
from servefit.problems import Diagnostics
from servefit.spec.clouds import GCP
from servefit.spec.cluster import Cluster
from servefit.spec.stack import Spec

ACCOUNT_STEM_LIMIT = 24  # a service account's id takes 30 characters
# GKE mounts the driver here, and CUDA images no longer look there by themselves.
DRIVER_PATH = {"LD_LIBRARY_PATH": "/usr/local/nvidia/lib64:/usr/local/cuda/lib64"}
POOL_APIS = ("cloudresourcemanager", "compute", "container", "iam", "logging", "monitoring")
ADDED_TAINTS = ("nvidia.com/gpu", "kubernetes.io/arch")  # by GKE itself, to GPU and Arm nodes
FLEX_START_LABEL, QUEUED_TAINT = "cloud.google.com/gke-flex-start", "cloud.google.com/gke-queued"
EFFECTS = {"NoSchedule": "NO_SCHEDULE", "PreferNoSchedule": "PREFER_NO_SCHEDULE", "NoExecute": "NO_EXECUTE"}

# Cloud NAT, through which private nodes download. From https://cloud.google.com/nat/pricing.
NAT_USD_GIB = 0.045
NAT_NODE_USD_HOUR = 0.0014
NAT_MOST_NODES_BILLED = 32
NAT_ADDRESS_USD_HOUR = 0.005
COMPRESSED_SHARE = 0.25  # of the disk that an engine's image takes while it is pulled. An estimate

LOCATION = re.compile(r"(?P<region>[a-z]+-[a-z]+[0-9]+)(?P<zone>-[a-z])?")


@dataclass(frozen=True, kw_only=True)
class Gke(Cloud):
    location: str  # of the cluster: a zone or a region
    private_nodes: bool
    other_zones: tuple[str, ...]  # of the region, that offer the server's machine too
    apis: tuple[str, ...]
    account_stem: str
    bucket_stem: str  # Pulumi adds a random suffix, as the names of buckets are global
    own_registry: Repository | None  # the user's, to build into
    pulled_from: tuple[Repository, ...]  # where the user's own images lie


def plan_gke(context: Context, compute: Compute | None, labels: dict[str, str]) -> Gke:
    spec, stack, diagnostics = context.spec, context.stack, context.diagnostics
    check_contradictions(spec, diagnostics)
    _check_network(spec.cluster, diagnostics)
    region, zone = region_and_zone(spec.cluster.location, diagnostics)
    _check_purchase(spec, diagnostics, region, zone)
    # Pinned, or a regional cluster would triple every pool. Every region has a zone b.
    cpu_zone = zone or f"{region}-b"
    gpu_zones = _gpu_zones(spec, stack.deployed, diagnostics, compute, region, zone) if compute else ()
    pools = plan_pools(context, GCP, compute, labels, gpu_zones, (cpu_zone,))
    if compute and pools.gpu:
        _check_gpus(diagnostics, compute, pools.gpu)
    if compute and spec.resource.flex_start and compute.nodes_per_replica > 1:
        _check_arrival(diagnostics, compute, pools.gpu)
    has_nat = spec.cluster.private_nodes is not False and not spec.cluster.existing
    own_nat = _nat_usd_hour(pools) if has_nat and not spec.cluster.network else 0.0
    needs = [need for pool in pools.created for need in pool_needs(pool)]
    cloud = plan_shared(context, compute, region, pools, needs, own_nat)
    metrics = {name for need in needs for name in (need.metric, need.fallback)}
    bucket_stem = "servefit-" + re.sub("g[o0]{2,}g", "g", stack.resource_name)  # Google keeps its name
    for key, folder in cloud.granted_folders(None).items():
        if folder and folder.bucket.startswith(f"{bucket_stem}-work-"):
            message = f"{folder.bucket} is the stack's scratch bucket, which it deletes. Name one of yours."
            diagnostics.error(key, message, code="names-own-resource")
    notes = (
        *cloud.notes,
        *([_download_note(compute)] if compute and has_nat else []),
        *(f"Google may list {name} as {other}." for name, other in ALSO_NAMED.items() if name in metrics),
        *([f"Zones of the GPUs: {', '.join(gpu_zones)}."] if gpu_zones else []),
        *([_queue_note(spec)] if spec.resource.flex_start else []),
    )
    return Gke(
        **vars(
            replace(cloud, server=_server_placement(pools, compute, spec.resource.flex_start), notes=notes)
        ),
        location=zone or region,
        private_nodes=spec.cluster.private_nodes is not False,
        other_zones=tuple(
            each for each in zones_in(region, compute.machine if compute else None) if each not in gpu_zones
        ),
        apis=(
            *(POOL_APIS if pools.created else ()),
            *(("iamcredentials", "storage") if spec.load_test or copied_folders(spec.inference) else ()),
            *(("artifactregistry", "cloudbuild") if cloud.builds_image else ()),
        ),
        account_stem=unique_name(stack.name, stack.resource_name, ACCOUNT_STEM_LIMIT),
        bucket_stem=bucket_stem,
        own_registry=own_registry(spec.load_test, diagnostics),
        pulled_from=pulled_from(spec) if pools.created else (),
    )


def zones_in(region: str, machine: Machine | None) -> list[str]:
    """Return the region's zones that are known to offer the machine."""
    return sorted(each for each in (zones_with(machine) if machine else ()) if each.startswith(f"{region}-"))


def region_and_zone(written: str | None, diagnostics: Diagnostics) -> tuple[str, str | None]:
    if match := LOCATION.fullmatch(written or ""):
        return match["region"], written if match["zone"] else None
    cause = f"{written} is not a GCP zone or region" if written else "is required on `gke`"
    diagnostics.error(
        "cluster.location", f"{cause}. Give one, such as us-central1-a or us-central1.", code="bad-location"
    )
    return "", None


def _check_network(cluster: Cluster, diagnostics: Diagnostics) -> None:
    if cluster.existing:
        return
    if cluster.subnet and not cluster.network:
        diagnostics.error(
            "cluster.network", "is needed with `subnet`. Name the subnet's network.", code="missing-key"
        )
    elif cluster.network and cluster.private_nodes is not False:
        diagnostics.warn(
            "cluster.network",
            "private nodes need Cloud NAT to download images and weights, and servefit adds none to your "
            "network. If it has none in this region, set `cluster.privateNodes: false`.",
            code="needs-nat",
        )


def _check_purchase(spec: Spec, diagnostics: Diagnostics, region: str, zone: str | None) -> None:
    resource, test = spec.resource, spec.load_test
    if resource.reservation and not reservation_of(resource.reservation):
        diagnostics.error(
            RESERVATION_PATH,
            f"{resource.reservation} is not a reservation's name. Give its name, or "
            "projects/OWNER/reservations/NAME for a shared one, and its zone in `resource.zones`.",
            code="bad-reservation",
        )
    elif resource.reservation and region and not (zone or resource.zones or resource.existing_pool):
        diagnostics.error(
            "resource.zones",
            f"is needed: a reservation is in one zone of {region}. Name that.",
            code="missing-key",
        )
    if resource.flex_start and test and test.autostart and test.planned_seconds > FLEX_START_RUN_S:
        message = (
            "a flex-start node runs for at most 7 days, and the test may take longer. Shorten its stages."
        )
        diagnostics.error("resource.flexStart", message, code="test-outlasts-nodes")


def _check_arrival(diagnostics: Diagnostics, compute: Compute, pool: Pool | None) -> None:
    """The user's own pool may have queued provisioning, and one that stands may have its nodes already."""
    (diagnostics.error if pool and not pool.deployed else diagnostics.warn)(
        "resource.flexStart",
        f"one replica needs {compute.nodes_per_replica} nodes at once, and without queued provisioning "
        "flex-start nodes come one by one, so the first would bill while it waits for the others. Use a machine "
        "that holds the model alone, a reservation, or an `existingPool` whose nodes arrive together.",
        code="flex-start-across-nodes",
    )


def _queue_note(spec: Spec) -> str:
    return (
        f"Flex-start: the server waits up to {queue_seconds(spec) / 60:g} min for its nodes "
        "(`inference.schedulingTimeout`). Each node runs for at most 7 days."
    )


def _check_gpus(diagnostics: Diagnostics, compute: Compute, pool: Pool) -> None:
    """Report a pool that would get no GPUs, and so would bill while the server waits for a node."""
    if compute.machine is None and compute.gpus and not pool.has_gpus:
        diagnostics.error(
            "resource.instanceType",
            f"{compute.instance_type} comes without GPUs. Choose a machine from the catalog, such as "
            "n1-standard-8-t4x1, or describe yours under `catalog.machines`.",
            code="machine-has-no-gpu",
        )
    elif compute.machine and pool.has_gpus and not compute.machine.gke_accelerator:
        diagnostics.error(
            f"catalog.machines.{compute.instance_type}.gkeAccelerator",
            "is needed to create a pool. Give GKE's name for the GPU, such as nvidia-l4.",
            code="missing-key",
        )
    elif compute.machine and not compute.machine.is_suggested:
        diagnostics.warn(
            "resource.instanceType",
            f"{compute.instance_type} has a part of a GPU, which pods can use only on GKE "
            f"{compute.machine.oldest_kubernetes} or later. `up` checks that before it adds the pool.",
            code="cluster-version",
        )


def _gpu_zones(
    spec: Spec,
    before: Deployed | None,
    diagnostics: Diagnostics,
    compute: Compute,
    region: str,
    zone: str | None,
) -> tuple[str, ...]:
    if not region or spec.resource.existing_pool:
        return ()
    asked = tuple(sorted(set(spec.resource.zones)))
    offered = zones_with(compute.machine) if compute.machine else frozenset()
    nearby = zones_in(region, compute.machine)
    zones = asked or _chosen_zones(spec.cluster, before, compute, zone or next(iter(nearby), f"{region}-b"))
    if strays := [each for each in zones if not re.fullmatch(f"{region}-[a-z0-9]+", each)]:
        message = f"{', '.join(strays)} is not a zone in {region}, where the cluster is. Write them like {region}-b."
        diagnostics.error("resource.zones", message, code="bad-zone")
    elif (
        offered
        and not spec.resource.reservation
        and (lacking := [each for each in zones if each not in offered])
    ):
        elsewhere = sorted({each.rpartition("-")[0] for each in offered})
        remedy = (
            f"Set `resource.zones` to one of {', '.join(nearby)}" if nearby else f"Try {', '.join(elsewhere)}"
        )
        diagnostics.warn(
            "resource.zones" if asked else "cluster.location",
            f"{compute.instance_type} is not known to be offered in {', '.join(lacking)}. {remedy}.",
            code="machine-not-offered",
        )
    if compute.count % len(zones) and not spec.resource.flex_start:  # which starts with no nodes
        diagnostics.error(
            "resource.zones",
            f"GKE starts as many nodes in each zone, and {compute.count} do not divide among {len(zones)}. "
            "Name fewer zones, or change `resource.count`.",
            code="uneven-zones",
        )
    return zones


def _chosen_zones(cluster: Cluster, before: Deployed | None, compute: Compute, best: str) -> tuple[str, ...]:
    """A zone that the plan chose stands when the table of zones changes."""
    kept = recalled(cluster, before, "gpu", "zones")
    if before and before.has(instanceType=compute.instance_type, zones=[]) and isinstance(kept, list):
        return tuple(kept)
    return (best,)


def _server_placement(pools: Pools, compute: Compute | None, flex_start: bool) -> Placement:
    keys = (*ADDED_TAINTS, QUEUED_TAINT) if flex_start else ADDED_TAINTS
    added = tuple({"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in keys)
    selector = {**pools.server.node_selector, **({FLEX_START_LABEL: "true"} if flex_start else {})}
    env = DRIVER_PATH if compute and compute.gpus else {}
    return replace(
        pools.server, node_selector=selector, tolerations=(*pools.server.tolerations, *added), env=env
    )


def _nat_usd_hour(pools: Pools) -> float:
    return NAT_ADDRESS_USD_HOUR + NAT_NODE_USD_HOUR * min(
        NAT_MOST_NODES_BILLED, sum(each.count for each in pools.created)
    )


def _download_note(compute: Compute) -> str:
    """Price a start: each node pulls the image once, and each pod downloads the weights for itself."""
    rate = f"Cloud NAT bills ${NAT_USD_GIB} for each GiB that the nodes download"
    remedy = "`cluster.privateNodes: false` avoids that, and gives the nodes public addresses."
    if compute.download_gib is None:
        return f"{rate}, such as images and weights. {remedy}"
    image_gib = ENGINES.get(compute.launch.engine, ENGINES["vllm"]).image_gib * COMPRESSED_SHARE
    gib = compute.count * (image_gib + compute.download_gib * compute.pods_per_node)
    return f"{rate}: about ${gib * NAT_USD_GIB:.2f} for each start, with {gib:,.0f} GiB of images and weights. {remedy}"
