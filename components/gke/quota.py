"""Checks Compute Engine's quotas, less what the stack's nodes hold of them."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from servefit.catalog import Catalog
from servefit.plan import Nodes
from servefit.plan.clouds.cloud import STACK_TAG
from servefit.plan.clouds.gke.plan import Gke
from servefit.plan.clouds.gke.quota import ALSO_NAMED, RunningNode, by_catalog_names, held_by
from servefit.plan.clouds.preflight import Quota, QuotaNeed, check_quota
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
        reservation=reservation_used_by(instance),
    )


def reservation_used_by(instance: dict[str, Any]) -> str | None:
    return next(iter(instance.get("reservationAffinity", {}).get("values", [])), None)
