"""Containers for results and prompts, and the identities by which pods reach them and their weights."""

from pathlib import Path

import pulumi
from pulumi_azure_native import managedidentity, storage

from servefit.plan import Plan
from servefit.plan.clouds.aks.plan import Aks
from servefit.plan.names import digest, plain_ending
from servefit.plan.server.weights import BucketAccess
from servefit.spec.buckets import Folder

from .account import Account, Naming, OwnGroup, Role, name_in
from .preflight import Found

BLOBS = "Microsoft.Storage/storageAccounts/blobServices/containers/blobs"


class ResultsStore(pulumi.ComponentResource):
    values: dict[str, pulumi.Input[str]]  # client_id, results_url, and prompts_url for an uploaded file

    def __init__(
        self,
        name: str,
        plan: Plan,
        cloud: Aks,
        account: Account,
        found: Found,
        group: OwnGroup,
        issuer: pulumi.Input[str],
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("servefit:index:AksStorage", name, None, opts)
        self._name, self._cloud, self._account = name, cloud, account
        self._children = pulumi.ResourceOptions(parent=self)
        identity = pod_identity(
            name, "load", group, issuer, plan.namespace, cloud.load_account, self._children
        )
        self.values = {"client_id": identity.client_id}
        results: pulumi.Input[str]
        if folder := cloud.own_results:
            results = found.containers[folder]
            self.values["results_url"] = f"{_url(folder.account, folder.bucket)}/{folder.path}".rstrip("/")
        else:
            results = self._new_results(group.naming)
        account.grant(f"{name}-write", Role.BLOB_CONTRIBUTOR, results, identity.principal_id, self._children)
        prompts: pulumi.Input[str] | None = found.containers[cloud.own_prompts] if cloud.own_prompts else None
        if plan.run and plan.run.prompts_file:
            prompts = self._upload(group, plan.run.prompts_file)
        if prompts is not None:
            account.grant(f"{name}-read", Role.BLOB_READER, prompts, identity.principal_id, self._children)
        self.register_outputs(self.values)

    def _new_results(self, naming: Naming) -> pulumi.Output[str]:
        """Create the results' container in a group of its own, because deleting a group deletes all that is in it."""
        retained = pulumi.ResourceOptions(parent=self, retain_on_delete=True)
        group = OwnGroup(naming, retained, "results")
        owner, container = self._container("results", group, retained, keys=False)
        self.values["results_url"] = owner.apply(lambda name: _url(name, "results"))
        # Owning a subscription gives no right to its blobs. Azure would refuse the same grant a second time.
        once = retained.merge(pulumi.ResourceOptions(ignore_changes=["principalId", "principalType"]))
        me = self._account
        me.grant(f"{self._name}-download", Role.BLOB_READER, container, me.principal, once, me.principal_type)
        return container

    def _upload(self, group: OwnGroup, file: Path) -> pulumi.Output[str]:
        """Pulumi uploads with an account's key, so prompts get an account apart from the results."""
        owner, container = self._container("prompts", group, self._children, keys=True)
        blob_name = "prompts" + plain_ending(file)
        storage.Blob(
            f"{self._name}-prompts",
            resource_group_name=group.name,
            account_name=owner,
            container_name=name_in(container),
            blob_name=blob_name,
            source=pulumi.FileAsset(file),
            opts=pulumi.ResourceOptions(parent=self, delete_before_replace=True),
        )
        self.values["prompts_url"] = owner.apply(lambda name: f"{_url(name, 'prompts')}/{blob_name}")
        return container

    def _container(
        self, purpose: str, group: OwnGroup, opts: pulumi.ResourceOptions, *, keys: bool
    ) -> tuple[pulumi.Output[str], pulumi.Output[str]]:
        """The name of a new account, and the id of its one container."""
        account = storage.StorageAccount(
            f"{self._name}-{purpose}",
            resource_group_name=group.name,
            account_name=group.global_name(purpose),
            location=self._cloud.region,
            kind="StorageV2",
            sku={"name": "Standard_LRS"},
            allow_blob_public_access=False,
            allow_shared_key_access=keys,
            enable_https_traffic_only=True,
            minimum_tls_version="TLS1_2",
            tags=self._cloud.labels,
            opts=opts,
        )
        container = storage.BlobContainer(
            f"{self._name}-{purpose}",
            resource_group_name=group.name,
            account_name=name_in(account.id),
            container_name=purpose,
            public_access=storage.PublicAccess.NONE,
            opts=opts,
        )
        return name_in(account.id), container.id


def pod_identity(
    name: str,
    purpose: str,
    group: OwnGroup,
    issuer: pulumi.Input[str],
    namespace: str,
    account: str,
    opts: pulumi.ResourceOptions,
) -> managedidentity.UserAssignedIdentity:
    """Create an identity that only the pods of this Kubernetes service account can sign in as."""
    identity = group.identity(name, purpose, opts)
    managedidentity.FederatedIdentityCredential(
        f"{name}-trust",
        resource_group_name=group.name,
        resource_name_=name_in(identity.id),
        federated_identity_credential_resource_name="load-test" if purpose == "load" else purpose,
        issuer=issuer,
        subject=f"system:serviceaccount:{namespace}:{account}",
        audiences=["api://AzureADTokenExchange"],
        opts=opts,
    )
    return identity


def _url(account: str, container: str) -> str:
    return f"az://{container}@{account}.blob.core.windows.net"


class WeightsAccess(pulumi.ComponentResource):
    """Lets the server's pods read the folders that hold their weights, and nothing beside them."""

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
