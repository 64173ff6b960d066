"""What an AKS stack has left in its subscription."""

import secrets
import time
from collections.abc import Iterator
from functools import partial

from pulumi.dynamic import CreateResult

from servefit.load.store.logins import arm_credential
from servefit.plan.clouds.aks.plan import NODES_GROUP_ENDING
from servefit.plan.clouds.cloud import STACK_TAG
from servefit.providers.azure_api import AKS_VERSION, CLUSTERS, MANAGEMENT, AzureError, Json, Management
from servefit.providers.base import Properties
from servefit.providers.sweep import Stray, SweepProvider

OWNER_TAG = "servefit-owner"  # a colleague's stack of the same name has the same label, and another owner
GROUPS_VERSION = "2021-04-01"
POLL_S = 15.0
DELETE_S = 1800


class AksSweepProvider(SweepProvider):
    """Takes the id of the stack's `group` or of the user's `cluster`, and its own id is the `owner`."""

    def create(self, props: Properties) -> CreateResult:
        return CreateResult(secrets.token_hex(8), props)

    def delete(self, _id: str, props: Properties) -> None:
        super().delete(_id, props | {"owner": _id})

    def strays(self, props: Properties) -> Iterator[Stray]:
        if group := props.get("group"):
            for cluster in _listed(f"{group}/providers/{CLUSTERS}", AKS_VERSION):
                yield Stray(f"the cluster {cluster['name']}", partial(_remove, cluster["id"]))
        for pool in _pools_of(props["owner"], props):
            yield Stray(f"the pool {pool['name']}", partial(_remove, pool["id"]))

    def left(self, props: Properties) -> Iterator[str]:
        """The stack's group is deleted next, with all that it holds. The nodes' group is AKS's to delete."""
        if group := props.get("group"):
            yield from (
                each["id"] for each in _listed(f"{group}{NODES_GROUP_ENDING}/resources", GROUPS_VERSION)
            )
        yield from (f"the pool {pool['name']}" for pool in _pools_of(None, props))


def _pools_of(owner: str | None, props: Properties) -> Iterator[Json]:
    for pool in _listed(f"{props['cluster']}/agentPools", AKS_VERSION) if props.get("cluster") else ():
        tags = pool["properties"].get("tags") or {}
        if (tags.get(STACK_TAG), tags.get(OWNER_TAG)) == (props["label"], owner):
            yield pool


def _sign_in() -> Management:
    """A token in the state would have run out by now."""
    from azure.identity import AzureCliCredential

    return Management((arm_credential() or AzureCliCredential()).get_token(f"{MANAGEMENT}/.default").token)


def _listed(path: str, version: str) -> list[Json]:
    try:
        return _sign_in().list(path, version)
    except AzureError as error:
        # As to another tenant's login.
        if error.status != 404 or str(error).startswith("SubscriptionNotFound"):
            raise
        return []


def _remove(resource_id: str) -> None:
    """AKS answers 409 while it is still creating what a killed `up` asked for."""
    azure, deadline = _sign_in(), time.monotonic() + DELETE_S
    while time.monotonic() < deadline:
        try:
            if azure.call("GET", resource_id, AKS_VERSION)["properties"]["provisioningState"] != "Deleting":
                azure.call("DELETE", resource_id, AKS_VERSION)
                azure.call("GET", resource_id, AKS_VERSION)
        except AzureError as error:
            if error.status == 404:
                return
            if error.status != 409:
                raise
        time.sleep(POLL_S)
    raise AzureError(f"it was not gone after {DELETE_S // 60} minutes")
