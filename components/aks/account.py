"""Who deploys and where: the subscription, its resource groups, and the roles that are given out."""

import base64
import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, NamedTuple, Self, TypeVar

import pulumi
from pulumi_azure_native import authorization, managedidentity, resources

from servefit.plan.clouds.aks.plan import Aks
from servefit.plan.clouds.preflight import cause_of
from servefit.plan.names import digest
from servefit.problems import Diagnostics, InputError
from servefit.providers.azure_api import Management

from ..arguments import holds_output
from ..part import looked_up
from ..providers import callers_provider

T = TypeVar("T")

PACKAGE = "azure-native"
SUFFIX_LENGTH = 9
UNKNOWN = "unknown"  # stands in for what the provider did not answer


class Role(StrEnum):
    """Built into Azure, with the same id in every subscription."""

    ACR_PULL = "7f951dda-4ed3-4680-a7ca-43fe172d538d"
    REPOSITORY_READER = "b93aa761-3e63-49ed-ac28-beffa264f7ac"
    REPOSITORY_WRITER = "2a1e307c-b015-4ebd-883e-5b7698a07328"
    BLOB_READER = "2a2b9908-6ea1-4ae2-8e65-a410df84e7d1"
    BLOB_CONTRIBUTOR = "ba92f5b4-2d11-453d-a403-e96b0029c9fe"
    CONTRIBUTOR = "b24988ac-6180-42a0-ab88-20f7382dd24c"
    NETWORK_CONTRIBUTOR = "4d97b98b-1d4f-4787-a291-c67834d212e7"


@dataclass(frozen=True)
class Account:
    subscription: str  # its resource id
    principal: str
    token: str | None = field(repr=False)  # None where the provider gave no answer
    provider: pulumi.ProviderResource | None  # the caller's

    @property
    def azure(self) -> Management | None:
        return Management(self.token) if self.token else None

    @property
    def principal_type(self) -> str:
        """Tell a person from a service principal: only a person's token has scopes."""
        claims = self.token and json.loads(base64.urlsafe_b64decode(self.token.split(".")[1] + "=="))
        return "User" if claims and "scp" in claims else "ServicePrincipal"

    def id_of(self, group: str, kind: str, name: str) -> str:
        return f"{self.subscription}/resourceGroups/{group}/providers/{kind}/{name}"

    def look_up(
        self, what: str, value: pulumi.Input[str], find: Callable[["Account", str, Diagnostics], T | None]
    ) -> pulumi.Output[T]:
        """Calls `find` with a new token if the value is an Output, since the first may have expired by then."""

        def signed_in(text: str, diagnostics: Diagnostics) -> T | None:
            return find(
                replace(self, token=_token(self.provider)) if holds_output(value) else self, text, diagnostics
            )

        return looked_up(what, value, signed_in)

    def grant(
        self,
        name: str,
        role: pulumi.Input[str],
        scope: pulumi.Input[str],
        principal: pulumi.Input[str],
        opts: pulumi.ResourceOptions,
        principal_type: str = "ServicePrincipal",  # which spares a new identity the wait for Entra ID
        condition: str | None = None,
    ) -> pulumi.Resource:
        roles = f"{self.subscription}/providers/Microsoft.Authorization/roleDefinitions/"
        return authorization.RoleAssignment(
            name,
            scope=scope,
            principal_id=principal,
            principal_type=principal_type,
            role_definition_id=pulumi.Output.concat(roles, role),
            condition=condition,
            condition_version="2.0" if condition else None,
            opts=opts,
        )


def sign_in(opts: pulumi.ResourceOptions | None) -> Account:
    """Signs in as the provider that the component's resources will get."""
    provider = callers_provider(opts, PACKAGE)
    settings = _settings_of(provider)
    environment = settings.get("environment") or os.environ.get("ARM_ENVIRONMENT")
    if environment and environment.lower() not in ("public", "azurecloud", "azurepubliccloud"):
        message = (
            f"is {environment}, and servefit knows only Azure's public cloud. Use `provider: kubernetes`."
        )
        raise InputError.at(f"{PACKAGE}:environment", message, code="unsupported-cloud")
    try:
        client = authorization.get_client_config(pulumi.InvokeOptions(provider=provider))
        token = _token(provider)
    except Exception as error:  # the SDK has no narrower type
        message = f"cannot sign in to Azure: {cause_of(error)} Run `az login`, or set the ARM_ variables."
        raise InputError.at("cluster.provider", message, code="sign-in") from None
    if not token:
        pulumi.log.warn(
            "The Azure provider gave no access token, so the quota, the VM sizes and your existing resources "
            "are not checked."
        )
    subscription = settings.get("subscriptionId") or client.subscription_id or UNKNOWN
    return Account(f"/subscriptions/{subscription}", client.object_id or UNKNOWN, token, provider)


def _token(provider: pulumi.ProviderResource | None) -> str | None:
    return authorization.get_client_token(opts=pulumi.InvokeOptions(provider=provider)).token


def _settings_of(provider: pulumi.ProviderResource | None) -> dict[str, Any]:
    """Azure's provider class declares no outputs, so the engine is asked for its state."""
    if provider is None:
        return {key: pulumi.Config(PACKAGE).get(key) for key in ("environment", "subscriptionId")}
    return dict(pulumi.runtime.invoke("pulumi:pulumi:getResource", {"urn": provider.urn}).value["state"])


class Naming(NamedTuple):
    """How a stack, or a component that stands alone, names and tags its resources."""

    name: str
    stem: str  # of the names that are global
    region: str
    tags: dict[str, str]

    @classmethod
    def of(cls, cloud: Aks) -> Self:
        return cls(cloud.name, cloud.stem, cloud.region, cloud.labels)


class OwnGroup:
    """Pulumi gives its name a random suffix, so it is neither a colleague's nor one that `destroy` left."""

    def __init__(self, naming: Naming, opts: pulumi.ResourceOptions, purpose: str = "") -> None:
        prefix = f"{naming.name}-{purpose}-" if purpose else f"{naming.name}-"
        group = resources.ResourceGroup(prefix, location=naming.region, tags=naming.tags, opts=opts)
        self.id, self.name, self.naming = group.id, name_in(group.id), naming

    def identity(
        self, name: str, purpose: str, opts: pulumi.ResourceOptions
    ) -> "managedidentity.UserAssignedIdentity":
        return managedidentity.UserAssignedIdentity(
            f"{name}-identity",
            resource_group_name=self.name,
            resource_name_=f"{self.naming.name}-{purpose}",
            location=self.naming.region,
            tags=self.naming.tags,
            opts=opts,
        )

    def global_name(self, purpose: str) -> pulumi.Output[str]:
        """Name a registry or a storage account, whose name must be unique in all of Azure."""
        return self.id.apply(lambda id_: self.naming.stem + digest([id_.lower(), purpose], SUFFIX_LENGTH))


def name_in(resource_id: pulumi.Output[str]) -> pulumi.Output[str]:
    """An id stays known in the preview of an update, where other outputs make their users look replaced."""
    return resource_id.apply(lambda id_: id_.rpartition("/")[2])


def group_of(resource_id: str) -> str:
    parts = resource_id.split("/")
    return parts[4] if len(parts) > 4 else UNKNOWN
