"""Looks at the subscription before anything is created in it: its quota, and what the stack names there."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from servefit.plan import Plan
from servefit.plan.clouds.aks.plan import NODES_GROUP_ENDING, Aks
from servefit.plan.clouds.cloud import STACK_TAG
from servefit.problems import Diagnostics
from servefit.providers.acr_build import REGISTRY_VERSION, is_abac
from servefit.providers.azure_api import CLUSTERS, AzureError, Json
from servefit.spec.buckets import Folder

from ..planning import read_state
from ..site import checking
from .account import UNKNOWN, Account, Role
from .existing import UsersCluster, check_for_stack, read_cluster
from .quota import Sizes, check_capacity

REGISTRIES = "Microsoft.ContainerRegistry/registries"
STORAGE_ACCOUNTS, STORAGE_VERSION = "Microsoft.Storage/storageAccounts", "2024-01-01"


@dataclass(frozen=True)
class Registry:
    id: str
    login_server: str
    abac: bool  # it gives permissions by repository, and ignores AcrPull

    @property
    def pull_role(self) -> str:
        return Role.REPOSITORY_READER if self.abac else Role.ACR_PULL


@dataclass(frozen=True)
class Found:
    """The user's resources that the stack names."""

    cluster: UsersCluster | None
    registries: dict[str, Registry]  # by name
    containers: dict[Folder, str]  # their ids
    keeps_registry: bool  # the stack names the registry that it created, as if that were the user's
    sizes: Sizes


@dataclass(frozen=True)
class Created:
    """What earlier updates of the stack created, including those that then failed."""

    cluster: tuple[str, str] | None  # its group and name
    registry: str | None  # the names of these two
    prompts_account: str | None


def survey(plan: Plan, cloud: Aks, account: Account) -> Found:
    """Raises one InputError with every problem found."""
    created, existing = _created_by(cloud), plan.spec.cluster.existing
    cluster = cluster_id = None
    if place := (existing.resource_group, existing.name) if existing else created.cluster:
        group, name = (quote(part or "", safe="") for part in place)
        cluster_id = account.id_of(group, CLUSTERS, name)
    with checking() as diagnostics:
        _check_names_created(plan, cloud, created, diagnostics)
        if existing and cluster_id:
            if not account.azure:
                cluster = UsersCluster(cluster_id)
            elif cluster := read_cluster(account.azure, cluster_id, cloud, diagnostics):
                check_for_stack(plan, cloud, cluster, diagnostics)
        sizes = check_capacity(plan, account, cluster_id, diagnostics)
        registries = _registries(cloud, account, created, diagnostics)
        containers = _containers(cloud.granted_folders(plan.server.weights), account, diagnostics)
    return Found(cluster, registries, containers, created.registry in cloud.named_registries, sizes)


def find_registry(account: Account, name: str) -> Registry:
    registry = _named(account, REGISTRIES, name, REGISTRY_VERSION)
    about = registry.get("properties", {"loginServer": f"{name}.azurecr.io"})
    return Registry(registry["id"], about["loginServer"], is_abac(registry))


def _created_by(cloud: Aks) -> Created:
    state = read_state()

    def find(kind: str, suffix: str = "") -> dict[str, Any]:
        alike = (
            each["outputs"] for urn, each in state.items() if each["type"] == kind and urn.endswith(suffix)
        )
        return next((each for each in alike if (each.get("tags") or {}).get(STACK_TAG) == cloud.name), {})

    cluster = find("azure-native:containerservice:ManagedCluster")
    return Created(
        (cluster["nodeResourceGroup"].removesuffix(NODES_GROUP_ENDING), cluster["name"]) if cluster else None,
        find("azure-native:containerregistry:Registry").get("name"),
        find("azure-native:storage:StorageAccount", "-prompts").get("name"),
    )


def _check_names_created(plan: Plan, cloud: Aks, created: Created, diagnostics: Diagnostics) -> None:
    """Report the stack's own resources that are named as the user's, which the update would delete."""
    existing, prompts = plan.spec.cluster.existing, cloud.own_prompts
    if existing and ((existing.resource_group or "").lower(), existing.name.lower()) == created.cluster:
        message = "is the cluster that this stack created, and naming it would delete it. Remove this key."
        diagnostics.error("cluster.existing", message, code="names-own-resource")
    if prompts and prompts.account == created.prompts_account:
        message = "is this stack's upload, and naming it would delete it. Name the local file, or a copy."
        diagnostics.error("loadTest.prompts.file", message, code="names-own-resource")


def _registries(
    cloud: Aks, account: Account, created: Created, diagnostics: Diagnostics
) -> dict[str, Registry]:
    found = {}
    for name in sorted({*cloud.pulled_from, *filter(None, [cloud.own_registry])} - {created.registry}):
        try:
            found[name] = find_registry(account, name)
        except AzureError as error:
            if name == cloud.own_registry:
                diagnostics.error(
                    "loadTest.registry",
                    f"{error}. Name another, or remove this key.",
                    code="registry-unreadable",
                )
            else:  # it may well be public
                cause = f"the nodes get no access to the registry {name}: {error}."
                diagnostics.warn(
                    "cluster", f"{cause} If it is private, add `imagePullSecrets`.", code="registry-access"
                )
    return found


def _containers(folders: dict[str, Folder], account: Account, diagnostics: Diagnostics) -> dict[Folder, str]:
    found = {}
    for key, folder in folders.items():
        try:
            owner = _named(account, STORAGE_ACCOUNTS, folder.account, STORAGE_VERSION)
            found[folder] = f"{owner['id']}/blobServices/default/containers/{folder.bucket}"
            if account.azure:
                account.azure.call("GET", found[folder], STORAGE_VERSION)
        except AzureError as error:
            diagnostics.error(
                key, f"{error}. Name a container that exists in this subscription.", code="bucket-unreadable"
            )
    return found


def _named(account: Account, kind: str, name: str, version: str) -> Json:
    """An address names no resource group, so the subscription is searched."""
    if not account.azure:
        return {"id": account.id_of(UNKNOWN, kind, name)}
    for resource in account.azure.list(f"{account.subscription}/providers/{kind}", version):
        if resource["name"].lower() == name:
            return resource
    raise AzureError(f"{name} is not in this subscription", 404)
