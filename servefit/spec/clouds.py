"""Each cloud's facts, in one record. No field has a default, so a record that lacks one fails on import."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

from servefit.spec.buckets import AZURE_URLS, GOOGLE_URLS, UrlRules

Purchase = str  # how a machine is bought: one of ORDERS or COMMITMENTS
ON_DEMAND, SPOT, RESERVATION, FLEX_START = ORDERS = ("on-demand", "spot", "reservation", "flex-start")
# A commitment changes only the price: the machine is ordered on demand, or from a reservation.
ONE_YEAR, THREE_YEARS = COMMITMENTS = ("1y", "3y")


LOCAL_SSD_GIB = 375


def _tiered(amount: float, *tiers: tuple[float, float]) -> float:
    """Each tier is where it ends, and the share of it that counts."""
    starts = [0, *(end for end, _ in tiers)]
    return sum(
        max(0, min(amount, end) - start) * share for start, (end, share) in zip(starts, tiers, strict=False)
    )


def _usual_reserved_cpu(vcpu: int) -> float:
    return _tiered(vcpu, (1, 0.06), (2, 0.01), (4, 0.005), (math.inf, 0.0025))


def _gke_disk_gib(disk_gib: float, local_ssds: int) -> float:
    if local_ssds:  # these hold the ephemeral storage in place of the boot disk
        return local_ssds * LOCAL_SSD_GIB * 0.9 - min(100, 25 + 25 * local_ssds)
    return disk_gib * 0.9 - min(0.5 * disk_gib, 6 + 0.35 * disk_gib, 100)


@dataclass(frozen=True, kw_only=True)
class NodeRules:
    """What a cloud's Kubernetes service keeps of a node."""

    visible_ram: float  # the share of the nominal RAM that the kernel and the firmware leave
    reserved_cpu: Callable[[int], float]  # by vCPUs
    reserved_gib: Callable[[float, int], float]  # by RAM and vCPUs
    disk_gib: Callable[[float, int], float]  # what is left for pods, by the disk's size and the local SSDs
    gpu_pods_cpu: float  # left for its own pods on a GPU node, beyond what any node leaves them
    gpu_pods_gib: float


@dataclass(frozen=True, kw_only=True)
class Seller:
    """A cloud whose machines the catalog lists."""

    name: str  # as the catalog and `--cloud` spell it
    title: str
    provider: str  # the name of its Kubernetes service
    usual_region: str  # whose prices are shown when no location is given
    zone_suffix: str  # a pattern for what a zone's name adds to its region's
    purchases: tuple[Purchase, ...]  # the ways in which it sells machines
    nodes: NodeRules

    def region_of(self, location: str) -> str:
        return re.sub(f"{self.zone_suffix}$", "", location.lower().replace(" ", ""))


@dataclass(frozen=True, kw_only=True)
class LabelRules:
    """What a cloud asks of its resources' labels, beyond Kubernetes' own rules."""

    key: str  # a pattern, as are `value` and `reserved`
    value: str
    described: str
    reserved: str
    most: int


@dataclass(frozen=True, kw_only=True)
class PoolRules:
    name_label: str  # the node label that the cloud gives a pool's name
    reserved_labels: str  # a pattern
    gpu_taint: str
    spot_taint: str | None
    cpu_disk_gib: int


@dataclass(frozen=True, kw_only=True)
class CloudFacts(Seller):
    """A cloud that servefit creates machines in. `provider` names its folders in plan/clouds and components."""

    resource_types: str  # what the types of its Pulumi resources start with
    required_config: dict[str, str]  # its Pulumi provider's keys that a stack must set, with placeholders
    machine_types: str  # a pattern for the types that it may have although the catalog lacks them
    gpu_machine_types: str  # a pattern for the start of those that come with GPUs
    # For system pods and Locust, with each one's quota; the first is the default.
    cpu_machines: dict[str, str]
    cluster_usd_hour: float
    existing_cluster_keys: tuple[str, ...]  # the keys of `cluster.existing` that name a cluster
    pools: PoolRules
    labels: LabelRules
    bucket_urls: UrlRules
    identity_labels: dict[str, str]  # what a pod needs in order to get its workload identity
    sold_out: str  # a pattern for its errors that say that it has no such machine left


GCP = CloudFacts(
    name="gcp",
    title="Google Cloud",
    provider="gke",
    usual_region="us-central1",
    zone_suffix="-(ai[0-9])?[a-z]",
    purchases=ORDERS,
    nodes=NodeRules(
        visible_ram=0.97,
        reserved_cpu=_usual_reserved_cpu,
        reserved_gib=lambda ram, _: _tiered(
            ram, (4, 0.25), (8, 0.2), (16, 0.1), (128, 0.06), (math.inf, 0.02)
        ),
        disk_gib=_gke_disk_gib,
        # The device plugin asks for 150m and the DCGM exporter for 100m. The rest is a margin.
        gpu_pods_cpu=0.4,
        gpu_pods_gib=0.5,
    ),
    resource_types="gcp:",
    required_config={"gcp:project": "my-project"},
    machine_types=r"[a-z]{1,3}[0-9][a-z]{0,2}(-[a-z0-9]+){1,4}",
    gpu_machine_types="[ag][0-9]",
    cpu_machines={"e2-standard-4": "CPUS", "n2-standard-4": "N2_CPUS", "n2d-standard-4": "N2D_CPUS"},
    cluster_usd_hour=0.10,
    existing_cluster_keys=("name",),
    pools=PoolRules(
        name_label="cloud.google.com/gke-nodepool",
        reserved_labels=r"(.*\.)?(kubernetes|k8s|gke)\.io/.*|cloud\.google\.com/(gke-|machine-).*",
        # GKE's own taint is tolerated by every pod that asks for a GPU, and others' pods would keep the pool billing.
        gpu_taint="servefit.dev/server=true",
        spot_taint=None,
        cpu_disk_gib=50,
    ),
    labels=LabelRules(
        key="[a-z][-a-z0-9_]{0,62}",
        value="[-a-z0-9_]{0,63}",
        described="only lowercase letters, digits, hyphens and underscores, and a key starts with a letter",
        reserved="goog-.*",
        most=64,
    ),
    bucket_urls=GOOGLE_URLS,
    identity_labels={},
    sold_out="GCE_STOCKOUT|RESOURCE_POOL_EXHAUSTED|does not have enough resources available"
    "|[Rr]eservation.* not have available resources",
)
AZURE = CloudFacts(
    name="azure",
    title="Azure",
    provider="aks",
    usual_region="eastus",
    zone_suffix="-[1-3]",
    purchases=(ON_DEMAND, SPOT, RESERVATION),
    nodes=NodeRules(
        visible_ram=0.97,
        reserved_cpu=lambda vcpu: _tiered(vcpu, (1, 0.06), (2, 0.04), (4, 0.02), (math.inf, 0.01)),
        # For 250 pods, the default with Azure CNI Overlay and the most that a node allows.
        reserved_gib=lambda ram, _: min((20 * 250 + 50) / 1024, 0.25 * ram),
        disk_gib=lambda disk, _: max(0, disk * 0.9 - 30),  # the node image lies on the OS disk
        # For the agents that a user's cluster may add. servefit's device plugin asks for nothing.
        gpu_pods_cpu=0.4,
        gpu_pods_gib=0.5,
    ),
    resource_types="azure-native:",
    required_config={},
    machine_types=r"standard_[nd]\w+",
    gpu_machine_types="standard_n",
    cpu_machines={
        "Standard_D4s_v5": "standardDSv5Family",
        "Standard_D4as_v5": "standardDASv5Family",
        "Standard_D4s_v6": "StandardDsv6Family",
        "Standard_D4as_v6": "standardDav6Family",
        "Standard_D4as_v7": "StandardDasv7Family",
        "Standard_D4ads_v7": "StandardDadsv7Family",
        "Standard_D4s_v7": "StandardDsv7Family",
        "Standard_D4ds_v7": "StandardDdsv7Family",
        "Standard_D4s_v4": "standardDSv4Family",
        "Standard_D4s_v3": "standardDSv3Family",
    },
    cluster_usd_hour=0.0,  # on the Free tier
    existing_cluster_keys=("name", "resourceGroup"),
    pools=PoolRules(
        name_label="kubernetes.azure.com/agentpool",
        reserved_labels=r"(.*\.)?(kubernetes\.io|k8s\.io|kubernetes\.azure\.com)/.*"
        "|agentpool|accelerator|storageprofile|storagetier",
        gpu_taint="sku=gpu",
        spot_taint="kubernetes.azure.com/scalesetpriority=spot",
        cpu_disk_gib=64,
    ),
    labels=LabelRules(
        key="[^/]+",
        value=".*",
        described="no slash in a key",
        reserved="(microsoft|azure|windows|aks-managed).*",
        most=50,
    ),
    bucket_urls=AZURE_URLS,
    identity_labels={"azure.workload.identity/use": "true"},
    sold_out="AllocationFailed|Overconstrained(Zonal)?AllocationRequest|SkuNotAvailable",
)
AWS = Seller(
    name="aws",
    title="AWS",
    provider="eks",
    usual_region="us-east-1",
    zone_suffix="(?<=[0-9])[a-z]",
    purchases=(ON_DEMAND, SPOT),
    nodes=NodeRules(
        visible_ram=0.925,  # what Karpenter, AWS's autoscaler, counts on
        reserved_cpu=_usual_reserved_cpu,
        # For the most pods that a managed node group allows.
        reserved_gib=lambda _, vcpu: (11 * (110 if vcpu < 30 else 250) + 255) / 1024,
        disk_gib=lambda disk, _: max(0, disk * 0.9 - 1),
        gpu_pods_cpu=0,
        gpu_pods_gib=0,
    ),
)

SELLERS: dict[str, Seller] = {each.name: each for each in (GCP, AZURE, AWS)}
# By the value of `cluster.provider`.
CLOUD_OF = {each.provider: each for each in SELLERS.values() if isinstance(each, CloudFacts)}


def comes_with_gpus(machine_type: str) -> bool:
    """Judge a type that the catalog lacks by its name."""
    return any(re.match(each.gpu_machine_types, machine_type, re.IGNORECASE) for each in CLOUD_OF.values())
