"""Reads the user's reservation, and refuses one that the pool could not be made from."""

from collections import Counter

from servefit.plan.clouds.cloud import STACK_TAG
from servefit.plan.clouds.gke.plan import Gke
from servefit.plan.clouds.gke.quota import RESERVATION_PATH, reservation_mismatch, reservation_of
from servefit.plan.clouds.preflight import cause_of
from servefit.problems import Diagnostics
from servefit.providers import google_api

from .account import Deployer
from .quota import reservation_used_by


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
        used = ((zone, reservation_of(reservation_used_by(each))) for zone, each in nodes)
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
