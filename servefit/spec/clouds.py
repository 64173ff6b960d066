"""Each cloud's facts, in one record. No field has a default, so a record that lacks one fails on import."""

import re
from dataclasses import dataclass

from servefit.spec.buckets import AZURE_URLS, GOOGLE_URLS, UrlRules

Purchase = str  # how a machine is bought: one of ORDERS or COMMITMENTS
ON_DEMAND, SPOT, RESERVATION, FLEX_START = ORDERS = ("on-demand", "spot", "reservation", "flex-start")
# A commitment changes only the price: the machine is ordered on demand, or from a reservation.
ONE_YEAR, THREE_YEARS = COMMITMENTS = ("1y", "3y")


@dataclass(frozen=True, kw_only=True)
class Seller:
    """A cloud whose machines the catalog lists."""

    name: str  # as the catalog and `--cloud` spell it
    title: str
    provider: str  # the name of its Kubernetes service
    usual_region: str  # whose prices are shown when no location is given
    zone_suffix: str  # a pattern for what a zone's name adds to its region's
    purchases: tuple[Purchase, ...]  # the ways in which it sells machines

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
class CloudFacts(Seller):
    """A cloud that servefit creates machines in. `provider` names its folders in plan/clouds and components."""

    resource_types: str  # what the types of its Pulumi resources start with
    required_config: dict[str, str]  # its Pulumi provider's keys that a stack must set, with placeholders
    machine_types: str  # a pattern for the types that it may have although the catalog lacks them
    cpu_machines: dict[
        str, str
    ]  # for system pods and Locust, with each one's quota; the first is the default
    cluster_usd_hour: float
    existing_cluster_keys: tuple[str, ...]  # the keys of `cluster.existing` that name a cluster
    labels: LabelRules
    bucket_urls: UrlRules
    sold_out: str  # a pattern for its errors that say that it has no such machine left


GCP = CloudFacts(
    name="gcp",
    title="Google Cloud",
    provider="gke",
    usual_region="us-central1",
    zone_suffix="-(ai[0-9])?[a-z]",
    purchases=ORDERS,
    resource_types="gcp:",
    required_config={"gcp:project": "my-project"},
    machine_types=r"[a-z]{1,3}[0-9][a-z]{0,2}(-[a-z0-9]+){1,4}",
    cpu_machines={"e2-standard-4": "CPUS", "n2-standard-4": "N2_CPUS", "n2d-standard-4": "N2D_CPUS"},
    cluster_usd_hour=0.10,
    existing_cluster_keys=("name",),
    labels=LabelRules(
        key="[a-z][-a-z0-9_]{0,62}",
        value="[-a-z0-9_]{0,63}",
        described="only lowercase letters, digits, hyphens and underscores, and a key starts with a letter",
        reserved="goog-.*",
        most=64,
    ),
    bucket_urls=GOOGLE_URLS,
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
    resource_types="azure-native:",
    required_config={},
    machine_types=r"standard_[nd]\w+",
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
    labels=LabelRules(
        key="[^/]+",
        value=".*",
        described="no slash in a key",
        reserved="(microsoft|azure|windows|aks-managed).*",
        most=50,
    ),
    bucket_urls=AZURE_URLS,
    sold_out="AllocationFailed|Overconstrained(Zonal)?AllocationRequest|SkuNotAvailable",
)
AWS = Seller(
    name="aws",
    title="AWS",
    provider="eks",
    usual_region="us-east-1",
    zone_suffix="(?<=[0-9])[a-z]",
    purchases=(ON_DEMAND, SPOT),
)

SELLERS: dict[str, Seller] = {each.name: each for each in (GCP, AZURE, AWS)}
# By the value of `cluster.provider`.
CLOUD_OF = {each.provider: each for each in SELLERS.values() if isinstance(each, CloudFacts)}
