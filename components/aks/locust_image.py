"""The Locust image, built by a container registry."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple, Required, Self, TypedDict

import pulumi
from pulumi.dynamic import Resource
from pulumi_azure_native import authorization, containerregistry

from servefit.plan.clouds.aks.plan import STEM_LIMIT, region_of
from servefit.plan.clouds.cloud import cloud_labels
from servefit.plan.names import unique_name
from servefit.problems import Diagnostics
from servefit.providers.acr_build import AcrBuildProvider
from servefit.providers.azure_api import MANAGEMENT, AzureError
from servefit.providers.build_context import IMAGE_NAME, content_tag
from servefit.spec.clouds import AZURE

from ..arguments import check_arguments
from ..part import labels_in, refusing, registered
from ..planning import stack_for
from ..steps import Steps
from .account import Account, Naming, OwnGroup, Role, sign_in
from .preflight import Registry, find_registry

TYPE = "servefit-aks:index:LocustImage"


class AcrBuild(Resource, module="servefit", name="AcrBuild"):
    image: pulumi.Output[str]


class _Target(NamedTuple):
    """A registry to build in. Its id is an Output by itself, which stays known when the registry is updated."""

    id: pulumi.Output[str]
    server: pulumi.Output[str]
    pull_role: pulumi.Input[str] | None = None  # None for a registry that the program creates

    @classmethod
    def of(cls, found: pulumi.Output[Registry]) -> Self:
        return cls(found.id, found.login_server, found.pull_role)

    def let_pull(
        self, name: str, account: Account, reader: pulumi.Input[str], opts: pulumi.ResourceOptions
    ) -> list[pulumi.Resource]:
        """Azure chooses, and may later change, which of two roles a new registry heeds. So it gets both."""
        roles: dict[str, pulumi.Input[str]] = {
            name: Role.ACR_PULL,
            f"{name}-by-repository": Role.REPOSITORY_READER,
        }
        if self.pull_role is not None:
            roles = {name: self.pull_role}
        return [account.grant(key, role, self.id, reader, opts) for key, role in roles.items()]


class LocustImageArgs(TypedDict, total=False):
    location: Required[str]
    """The region of a new registry."""
    registry: pulumi.Input[str]
    """The name, login server or resource id of a registry that exists. Default: a new one."""
    readers: list[pulumi.Input[str]]
    """The object ids of the managed identities or service principals that may pull the image."""
    labels: dict[str, str]
    """Tags for the registry and the resource group that it creates."""


class LocustImage(pulumi.ComponentResource):
    """Builds the load test's image with ACR Tasks, so this computer needs no Docker."""

    reference: pulumi.Output[str]
    """By digest."""

    def __init__(self, name: str, args: LocustImageArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        what = f'the LocustImage "{name}"'
        with refusing(what):
            naming = _check(name, args)
            account = sign_in(opts)
        given = args.get("registry")
        registry = None if given is None else account.look_up(what, given, _find)
        watched = pulumi.ResourceOptions(transformations=[Steps(f"{name}-image").watch])
        super().__init__(TYPE, name, None, pulumi.ResourceOptions.merge(opts, watched))
        children = pulumi.ResourceOptions(parent=self)
        target = (
            self._new_registry(name, OwnGroup(naming, children)) if registry is None else _Target.of(registry)
        )
        grants = [
            grant
            for index, reader in enumerate(args.get("readers") or ())
            for grant in target.let_pull(f"{name}-pull-{index}", account, reader, children)
        ]
        self._build(name, account, target, grants)

    @classmethod
    def within(
        cls,
        name: str,
        account: Account,
        existing: Registry | None,
        group: OwnGroup | None,
        opts: pulumi.ResourceOptions,
        *,
        builds: bool,
    ) -> tuple[Self, _Target | None]:
        """Create the image inside a stack. Given a `group`, also create and return a registry."""
        image = registered(cls, TYPE, name, opts, was="servefit:index:AcrImage")
        new = image._new_registry(name, group) if group else None
        target = _Target.of(pulumi.Output.from_input(existing)) if existing else new
        if builds and target:
            image._build(name, account, target)
        else:  # the registry outlives the need to build
            image.register_outputs({})
        return image, new

    def _new_registry(self, name: str, group: OwnGroup) -> _Target:
        registry = containerregistry.Registry(
            f"{name}-registry",
            resource_group_name=group.name,
            registry_name=group.global_name("images"),
            location=group.naming.region,
            sku={"name": "Basic"},
            admin_user_enabled=False,
            anonymous_pull_enabled=False,
            tags=group.naming.tags,
            opts=pulumi.ResourceOptions(parent=self),
        )
        usual = pulumi.Output.concat(group.global_name("images"), ".azurecr.io")
        return _Target(registry.id, registry.login_server.apply(lambda server: server or usual))

    def _build(
        self, name: str, account: Account, registry: _Target, grants: Sequence[pulumi.Resource] = ()
    ) -> None:
        if registry.pull_role is None:
            # With permissions by repository, not even a registry's owner may push without this role.
            role = Role.REPOSITORY_WRITER
            # It stays with the first deployer, so that a colleague's `up` assigns no role.
            children = pulumi.ResourceOptions(parent=self, ignore_changes=["principalId", "principalType"])
            push = account.grant(
                f"{name}-push", role, registry.id, account.principal, children, account.principal_type
            )
            grants = [*grants, push]
        # Asked for only when the build can start, because one may have just minutes left.
        token: Any = registry.id.apply(
            lambda _: authorization.get_client_token_output(opts=pulumi.InvokeOptions(parent=self)).token
        )
        inputs = {
            "management_url": MANAGEMENT,
            "registry": registry.id,
            "login_url": pulumi.Output.concat("https://", registry.server),
            "tag": content_tag(),
            "token": pulumi.Output.secret(token),
            "image": None,
        }
        # After the grants, so that whatever uses the reference can pull it.
        opts = pulumi.ResourceOptions(parent=self, depends_on=list(grants))
        build = AcrBuild(AcrBuildProvider(), f"{name}-build", inputs, opts)
        by_tag = pulumi.Output.concat(registry.server, f"/{IMAGE_NAME}:{inputs['tag']}")
        self.reference = build.image.apply(lambda by_digest: by_digest or by_tag)
        self.register_outputs({"reference": self.reference})


def _check(name: str, args: LocustImageArgs) -> Naming:
    check_arguments(args, LocustImageArgs, ["registry", "readers"])
    diagnostics = Diagnostics()
    region = region_of(str(args["location"]).lower(), diagnostics)
    stack = stack_for(f"{name}-image")
    label = stack.resource_name
    tags = cloud_labels(labels_in(args), label, AZURE, diagnostics)
    diagnostics.raise_errors()
    return Naming(label, unique_name(f"sf{stack.name}", label, STEM_LIMIT, ""), region, tags)


def _find(account: Account, written: str, diagnostics: Diagnostics) -> Registry | None:
    """A registry's name is unique in all of Azure, and has neither a dot nor a hyphen."""
    name = re.split("[-.]", written.strip().rstrip("/").rpartition("/")[2].lower())[0]
    try:
        return find_registry(account, name)
    except AzureError as error:
        diagnostics.error(
            "registry",
            f"{error}. Name another, or leave this out to get a new one.",
            code="registry-unreadable",
        )
        return None
