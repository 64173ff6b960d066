"""Whether the subscription may order the pools: its quota, its reservation, and the sizes that it is offered."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import quote

from servefit.catalog import Catalog, Machine
from servefit.catalog.clusters import cpu_machines
from servefit.plan import Nodes
from servefit.plan.clouds.aks import reservations
from servefit.plan.clouds.aks.plan import Aks, needs_of
from servefit.plan.clouds.cloud import STACK_TAG
from servefit.plan.clouds.pools import Pool
from servefit.plan.clouds.preflight import QUOTA_PATH, Quota, QuotaNeed, check_quota
from servefit.plan.compute.compute import Compute
from servefit.problems import Diagnostics
from servefit.providers.azure_api import AKS_VERSION, AzureError, Json, Management

from ..pool_care import cloud_name
from .account import Account

VERSIONS = {
    "usage": "2024-07-01",
    "provider": "2021-04-01",
    "sizes": "2021-07-01",
    "reservations": "2024-07-01",
}
MOST_NAMED = 5
QUOTA_ADVICE = (
    "Ask for more in the portal, under Quotas > Compute, or choose another `cluster.location`, "
    "`resource.instanceType` or `cluster.cpuInstanceType`."
)


@dataclass(frozen=True)
class Size:
    withheld: str | None  # Azure's reason, if that holds for the whole region
    zones: frozenset[str]  # those that are open
    spot: bool


Sizes = dict[str, Size] | None  # a region's, by name in lower case; None if they were not read


def check_capacity(plan: Nodes, account: Account, cluster_id: str | None, diagnostics: Diagnostics) -> Sizes:
    """`cluster_id` is where the plan's pools may stand already."""
    cloud, azure = plan.cloud, account.azure
    assert isinstance(cloud, Aks)
    compute = f"{account.subscription}/providers/Microsoft.Compute"
    if not (azure and cloud.pools.created and _is_registered(azure, compute, diagnostics)):
        return None
    catalog, standing = Catalog(plan.spec.catalog), _standing(azure, cluster_id, cloud)
    healthy = {
        (each.get("name"), each["properties"]["vmSize"].lower())
        for each in standing
        if each["properties"].get("provisioningState") != "Failed"
    }
    # A pool that stands keeps working when Azure withdraws its size.
    new = [
        pool
        for pool in cloud.pools.created
        if (cloud_name(plan, pool), pool.machine_type.lower()) not in healthy
    ]
    sizes = _read_sizes(azure, compute, cloud.region, diagnostics) if new else None
    if sizes is not None:
        _check_sizes(diagnostics, cloud, new, sizes, plan.compute)
    if cloud.pools.gpu and cloud.pools.gpu.reservation:
        _check_reservation(azure, account.subscription, cloud.pools.gpu, cloud.region, diagnostics)
    check_quota(
        diagnostics,
        cloud.quota,
        lambda: {
            usage["name"]["value"]: Quota(float(usage["limit"]), float(usage["currentValue"]))
            for usage in azure.list(f"{compute}/locations/{cloud.region}/usages", VERSIONS["usage"])
        },
        held=_held(standing, cloud, catalog),
        ignored=plan.spec.cluster.ignore_quota,
        place=cloud.region,
        suggestion=QUOTA_ADVICE,
    )
    return sizes


def is_open(sizes: Sizes, machine: Machine) -> bool:
    """Whether the subscription may use the machine. True where the sizes were not read."""
    return sizes is None or bool((size := sizes.get(machine.cloud_type.lower())) and not size.withheld)


def _is_registered(azure: Management, compute: str, diagnostics: Diagnostics) -> bool:
    """Pulumi registers the resource providers that it calls itself. Without this one, Azure lists no quota."""
    try:
        state: str = azure.call("GET", compute, VERSIONS["provider"])["registrationState"]
    except AzureError:  # the checks that follow say what they cannot read
        return True
    if state != "Registered":
        diagnostics.error(
            QUOTA_PATH,
            f"Microsoft.Compute is {state} in this subscription, which therefore shows no quota. Run "
            "`az provider register --wait --namespace Microsoft.Compute`.",
            code="provider-not-registered",
        )
    return state == "Registered"


def _check_reservation(
    azure: Management, subscription: str, pool: Pool, region: str, diagnostics: Diagnostics
) -> None:
    group, path = pool.reservation or "", reservations.PATH
    if not group.lower().startswith(f"{subscription.lower()}/"):
        diagnostics.error(
            path,
            f"is not in {subscription}, where the stack is. Name a group that is.",
            code="reservation-mismatch",
        )
        return
    try:
        found = azure.list(f"{group}/capacityReservations", VERSIONS["reservations"])
        mismatched = reservations.mismatch(found, pool, region)
    except AzureError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            diagnostics.warn(path, f"could not be read, so it is not checked: {error}.", code="not-checked")
            return
        mismatched = "does not exist. Check its id with `az capacity reservation group list`."
    if mismatched:  # a pool that stands may still be updated
        (diagnostics.warn if pool.deployed else diagnostics.error)(
            path, f"{group.rpartition('/')[2]} {mismatched}", code="reservation-mismatch"
        )


def _standing(azure: Management, cluster_id: str | None, cloud: Aks) -> list[Json]:
    try:
        pools = azure.list(f"{cluster_id}/agentPools", AKS_VERSION) if cluster_id else []
    except AzureError:  # as for a cluster that was deleted by hand
        return []
    return [each for each in pools if (each["properties"].get("tags") or {}).get(STACK_TAG) == cloud.name]


def _held(pools: list[Json], cloud: Aks, catalog: Catalog) -> Iterator[QuotaNeed]:
    """Yield the quota that the running nodes hold. A pool that has emptied holds none."""
    known = {machine.name.lower(): machine for machine in cpu_machines("azure")}
    known |= {pool.machine_type.lower(): pool.machine for pool in cloud.pools.created if pool.machine}
    for pool in (each["properties"] for each in pools):
        machine = known.get(pool["vmSize"].lower()) or catalog.machine(pool["vmSize"])
        if machine and not pool.get("capacityReservationGroupID"):  # that quota stays with the reservation
            yield from needs_of(machine, pool["count"], pool.get("scaleSetPriority") == "Spot")


def _read_sizes(azure: Management, compute: str, region: str, diagnostics: Diagnostics) -> Sizes:
    query = quote(f"location eq '{region}'")
    try:
        skus = azure.list(f"{compute}/skus?$filter={query}", VERSIONS["sizes"])
    except AzureError as error:
        message = (
            f"the sizes that this subscription can use could not be read, so they are not checked: {error}."
        )
        diagnostics.warn("resource.instanceType", message, code="not-checked")
        return None
    return {sku["name"].lower(): _size(sku) for sku in skus if sku.get("resourceType") == "virtualMachines"}


def _check_sizes(
    diagnostics: Diagnostics,
    cloud: Aks,
    pools: Sequence[Pool],
    sizes: dict[str, Size],
    compute: Compute | None,
) -> None:
    told = set()
    for pool in pools:
        is_gpu_pool, name = pool is cloud.pools.gpu, pool.machine_type
        size = sizes.get(name.lower())
        key = "resource.instanceType" if is_gpu_pool else "cluster.cpuInstanceType"
        if (key, name) in told:
            continue
        told.add((key, name))
        if size is None or size.withheld:
            cause = f"is withheld from this subscription ({size.withheld})" if size else "is not offered"
            others = compute.machines_that_fit() if is_gpu_pool and compute else cpu_machines("azure")
            diagnostics.error(
                key,
                f"{name} {cause} in {cloud.region}. {_advice(others, sizes, is_gpu_pool)}",
                code="machine-not-offered",
            )
        elif pool.spot and not size.spot:
            diagnostics.error(
                "resource.spot",
                f"{name} is not sold as spot in {cloud.region}. Set `spot: false`.",
                code="machine-not-sold",
            )
        elif closed := sorted(set(pool.zones) - size.zones):
            choice = f", or choose from [{', '.join(sorted(size.zones))}]" if size.zones else ""
            diagnostics.error(
                "resource.zones",
                f"this subscription cannot have {name} in zone {', '.join(closed)} of {cloud.region}. "
                f"Remove this key{choice}.",
                code="machine-not-offered",
            )


def _size(sku: Json) -> Size:
    zones = {zone for place in sku.get("locationInfo") or () for zone in place.get("zones") or ()}
    withheld = None
    for restriction in sku.get("restrictions") or ():
        if restriction["type"] == "Location":
            withheld = restriction.get("reasonCode") or "restricted"
        else:
            zones -= set(restriction["restrictionInfo"].get("zones") or ())
    spot = {"name": "LowPriorityCapable", "value": "False"} not in (sku.get("capabilities") or ())
    return Size(withheld, frozenset(zones), spot)


def _advice(others: Iterable[Machine], sizes: dict[str, Size], with_gpus: bool) -> str:
    names = [each.name for each in others if is_open(sizes, each)]
    elsewhere = "another `cluster.location`, or ask Azure's support for the size."
    if not names:
        return f"Choose a size that `az vm list-skus` shows, or {elsewhere}"
    fitting = " and that fit the model" if with_gpus else ""
    return f"Sizes that it can use there{fitting}: {', '.join(names[:MOST_NAMED])}. Choose one of these or {elsewhere}"
