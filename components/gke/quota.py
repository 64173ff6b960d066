"""Checks Compute Engine's quotas and the user's reservation, less what the stack's nodes hold of them."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from servefit.catalog import Catalog
from servefit.plan import Nodes
from servefit.plan.clouds.cloud import STACK_TAG
from servefit.plan.clouds.gke.plan import Gke
from servefit.plan.clouds.gke.quota import (
    ALSO_NAMED,
    RESERVATION_PATH,
    RunningNode,
    by_catalog_names,
    held_by,
    reservation_mismatch,
    reservation_of,
)
from servefit.plan.clouds.preflight import Quota, QuotaNeed, cause_of, check_quota
from servefit.problems import Diagnostics
from servefit.providers import google_api

from .account import Deployer

if TYPE_CHECKING:
    from google.auth.credentials import Credentials


def check_live_quota(plan: Nodes, gke: Gke, deployer: Deployer, diagnostics: Diagnostics) -> None:
    if not deployer.token:
        return
    project = deployer.project
    credentials = google_api.with_token(deployer.token, project)
    held: list[QuotaNeed] = []  # filled along with the quotas, as neither is of use without the other

    def read() -> dict[str, Quota]:
        quotas = read_quotas(credentials, project, gke.region)
        nodes = read_nodes(credentials, project, gke.region, {STACK_TAG: gke.name})
        held.extend(held_by(nodes, Catalog(plan.spec.catalog)))
        return by_catalog_names(quotas)

    advice = f"Ask for more at https://console.cloud.google.com/iam-admin/quotas?project={project}"
    ignored = plan.spec.cluster.ignore_quota
    ignored += tuple(ours for ours, other in ALSO_NAMED.items() if other in ignored)
    place = f"{project}, {gke.region}"
    check_quota(diagnostics, gke.quota, read, held=held, ignored=ignored, place=place, suggestion=advice)


def read_quotas(credentials: "Credentials", project: str, region: str) -> dict[str, Quota]:
    """The project's own, such as GPUS_ALL_REGIONS, and the region's."""
    places = (f"compute/v1/projects/{project}", f"compute/v1/projects/{project}/regions/{region}")
    return {
        each["metric"]: Quota(each.get("limit", 0), each.get("usage", 0))
        for place in places
        for each in google_api.call(credentials, "compute", place).get("quotas", [])
    }


def read_nodes(
    credentials: "Credentials", project: str, region: str, labels: dict[str, str]
) -> Iterator[RunningNode]:
    """Ask the cloud for the stack's nodes. The state knows neither what was autoscaled nor a half-made pool."""
    found = google_api.in_all_zones(credentials, project, "instances", labels)
    return (_node(instance) for zone, instance in found if zone.startswith(f"{region}-"))


def _node(instance: dict[str, Any]) -> RunningNode:
    gpus: dict[str, Any] = next(iter(instance.get("guestAccelerators", [])), {})
    return RunningNode(
        machine_type=instance["machineType"].rpartition("/")[2],
        accelerator=gpus.get("acceleratorType", "").rpartition("/")[2],
        gpus=gpus.get("acceleratorCount", 0),
        spot=instance.get("scheduling", {}).get("provisioningModel") in ("SPOT", "FLEX_START"),
        disk_gib=sum(int(disk["diskSizeGb"]) for disk in instance.get("disks", []) if disk.get("boot")),
        reservation=_reservation_used_by(instance),
    )


def _reservation_used_by(instance: dict[str, Any]) -> str | None:
    return next(iter(instance.get("reservationAffinity", {}).get("values", [])), None)


def check_reservation(gke: Gke, deployer: Deployer, diagnostics: Diagnostics) -> None:
    pool = gke.pools.gpu
    if not (pool and deployer.token and (reservation := reservation_of(pool.reservation))):
        return
    from google.api_core.exceptions import NotFound

    credentials = google_api.with_token(deployer.token, deployer.project)
    name, owner = reservation.name, reservation.owner or deployer.project
    tell = diagnostics.warn if pool.deployed else diagnostics.error  # a pool that stands may still be updated

    def held() -> Counter[str]:
        """Count the stack's nodes by zone. They either stay, or are deleted before their successors are made."""
        nodes = google_api.in_all_zones(credentials, deployer.project, "instances", {STACK_TAG: gke.name})
        used = ((zone, reservation_of(_reservation_used_by(each))) for zone, each in nodes)
        return Counter(zone for zone, its in used if its and its.name == name)

    for zone in pool.zones:
        path = f"compute/v1/projects/{owner}/zones/{zone}/reservations/{name}"
        try:
            found = google_api.call(credentials, "compute", path)
            mismatched = reservation_mismatch(found, pool, pool.count // len(pool.zones) - held()[zone])
        except NotFound:
            mismatched = (
                f"is not in the project {owner}. Set `resource.zones` to its zone, which "
                f"`gcloud compute reservations list --project {owner}` shows."
            )
        except Exception as error:  # those who share a reservation may not be allowed to read it
            diagnostics.warn(
                RESERVATION_PATH,
                f"{name} could not be read in {zone}, so it is not checked: {cause_of(error)}",
                code="not-checked",
            )
            continue
        if mismatched:
            tell(RESERVATION_PATH, f"{name} in {zone} {mismatched}", code="reservation-mismatch")
