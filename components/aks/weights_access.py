"""Lets the server's pods read the folders that hold their weights, and nothing else of those containers."""

import pulumi

from servefit.plan.names import digest
from servefit.plan.server.weights import BucketAccess
from servefit.spec.buckets import Folder

from .account import Account, OwnGroup, Role
from .preflight import Found
from .results_store import pod_identity

BLOBS = "Microsoft.Storage/storageAccounts/blobServices/containers/blobs"


class WeightsAccess(pulumi.ComponentResource):
    values: dict[str, pulumi.Input[str]]  # for the plan's placeholders

    def __init__(
        self,
        name: str,
        access: BucketAccess,
        account: Account,
        found: Found,
        group: OwnGroup,
        issuer: pulumi.Input[str],
        opts: pulumi.ResourceOptions,
    ) -> None:
        super().__init__("servefit:index:AksWeightsAccess", name, None, opts)
        children = pulumi.ResourceOptions(parent=self)
        identity = pod_identity(name, "weights", group, issuer, access.namespace, access.account, children)
        # Azure gives an identity a role only once on a container.
        by_container: dict[tuple[str, str], list[Folder]] = {}
        for folder in dict.fromkeys(access.folders.values()):
            by_container.setdefault((folder.account, folder.bucket), []).append(folder)
        for container, folders in by_container.items():
            own_name, scope = f"{name}-{digest(container, 6)}", found.containers[folders[0]]
            only = _within(folders)
            account.grant(own_name, Role.BLOB_READER, scope, identity.principal_id, children, condition=only)
        self.values = {"weights_client_id": identity.client_id}
        self.register_outputs(self.values)


def _within(folders: list[Folder]) -> str | None:
    """A listing has no path, so this denies it too. None where a model takes the whole container."""
    if not all(folder.path for folder in folders):
        return None
    paths = " OR ".join(f"@Resource[{BLOBS}:path] StringStartsWith '{each.prefix}'" for each in folders)
    return f"((!(ActionMatches{{'{BLOBS}/read'}})) OR ({paths}))"
