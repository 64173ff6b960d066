"""Who deploys and to which project, and the APIs, service accounts and grants that are made there."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pulumi
import pulumi_gcp as gcp
from pulumi.runtime.sync_await import _sync_await

from servefit.plan.clouds.gke.repositories import Repository
from servefit.plan.clouds.preflight import cause_of
from servefit.plan.names import digest
from servefit.problems import InputError
from servefit.providers import google_api

from ..providers import callers_provider
from ..steps import Steps

API_TIMEOUTS = pulumi.CustomTimeouts(create="30m", update="40m")
UNKNOWN = "unknown"  # what a provider has not told, as in a preview before it can be configured
FRESH = (
    "gcp:projects/service:Service",
    "gcp:serviceaccount/account:Account",
    "gcp:container/cluster:Cluster",
)
# Only a request that was refused outright. After an operation that failed, Pulumi would retry with an update.
NOT_YET_KNOWN = (
    "Error 40[03]: .*(has not been used in project|API is not enabled"
    "|(service account|identity pool).*(does not exist|not found))"
)


@dataclass(frozen=True)
class Deployer:
    project: str
    number: str
    provider: pulumi.ProviderResource | None  # the caller's
    token: str | None = field(repr=False)  # None where the provider gave no answer

    @property
    def invoke(self) -> pulumi.InvokeOptions:
        return pulumi.InvokeOptions(provider=self.provider)


def find_deployer(opts: pulumi.ResourceOptions | None, project: str | None = None) -> Deployer:
    """A caller's provider decides the project. Without one, `project` comes before the stack's config."""
    provider = callers_provider(opts, "gcp")
    invoke = pulumi.InvokeOptions(provider=provider)
    configured = provider_setting(provider, "project", "gcp:project")
    named = configured if provider else project or configured
    try:
        found = gcp.organizations.get_project(project_id=named, opts=invoke)
        token = gcp.organizations.get_client_config(opts=invoke).access_token
    except Exception as error:  # an invoke has no narrower type
        naming = "in your gcp.Provider" if provider else "with `pulumi config set gcp:project ID`"
        advice = f"Name it {naming}. If you are not signed in: {google_api.SIGN_IN}"
        raise InputError.at(
            "gcp:project", f"cannot be read: {cause_of(error)} {advice}", code="project-unreadable"
        ) from None
    return Deployer(found.project_id or named or UNKNOWN, found.number or UNKNOWN, provider, token)


def provider_setting(provider: pulumi.ProviderResource | None, attribute: str, key: str) -> str | None:
    """Return a setting of the caller's provider, or else the default one's, which is `key` in the config."""
    if provider is None:
        return pulumi.runtime.get_config(key) or None
    output = getattr(provider, attribute, None)
    return _sync_await(output.future()) if output is not None else None  # as a plain invoke waits


def watched(
    name: str, parent: pulumi.Resource | None = None, *, first: bool = False
) -> pulumi.ResourceOptions:
    """Options under which steps wait for a new API or account, and do not begin after Ctrl-C."""
    steps = Steps(name, NOT_YET_KNOWN, FRESH, first=first)
    return pulumi.ResourceOptions(parent=parent, transformations=[steps.watch])


class GoogleProject(pulumi.ComponentResource):
    """The project's APIs, and with `nodes_stem` the nodes' account, which may pull from `pulled_from`."""

    def __init__(
        self,
        name: str,
        deployer: Deployer,
        apis: Sequence[str],
        opts: pulumi.ResourceOptions,
        nodes_stem: str | None = None,
        pulled_from: Sequence[Repository] = (),
    ) -> None:
        super().__init__("servefit:index:GcpProject", name, None, opts)
        self.id, self.number = deployer.project, deployer.number
        self.sweep: list[pulumi.Resource] = []  # what has the stack's label depends on it
        self.node_grants: list[pulumi.Resource] = []
        self.apis = [
            gcp.projects.Service(
                f"{name}-{api}",
                project=self.id,
                service=f"{api}.googleapis.com",
                disable_on_destroy=False,
                opts=pulumi.ResourceOptions(parent=self, custom_timeouts=API_TIMEOUTS),
            )
            for api in apis
        ]
        if nodes_stem:
            # The default account is either an editor of the whole project or, in newer ones, without any role.
            self.nodes = nodes = self.account(f"{name}-nodes", f"{nodes_stem}-nodes", self)
            self.node_grants = [
                self.grant(f"{name}-nodes", "roles/container.defaultNodeServiceAccount", nodes, self),
                *(
                    repository_grant(
                        f"{name}-pull-{digest(each.path, 6)}", each, "reader", nodes.member, self
                    )
                    for each in pulled_from
                ),
            ]
        self.register_outputs({})

    def enabled(self, parent: pulumi.Resource) -> pulumi.ResourceOptions:
        """Options for a resource that needs the APIs, or has the stack's label."""
        return pulumi.ResourceOptions(parent=parent, depends_on=[*self.apis, *self.sweep])

    def account(self, name: str, account_id: str, parent: pulumi.Resource) -> "gcp.serviceaccount.Account":
        return gcp.serviceaccount.Account(
            name, project=self.id, account_id=account_id, opts=self.enabled(parent)
        )

    def grant(
        self, name: str, role: str, account: "gcp.serviceaccount.Account", parent: pulumi.Resource
    ) -> pulumi.Resource:
        opts = pulumi.ResourceOptions(parent=parent)
        return gcp.projects.IAMMember(name, project=self.id, role=role, member=account.member, opts=opts)


def repository_grant(
    name: str,
    repository: pulumi.Input[Repository],
    role: str,
    member: pulumi.Input[str],
    parent: pulumi.Resource,
    after: Sequence[pulumi.Resource] = (),
) -> pulumi.Resource:
    known = pulumi.Output.from_input(repository)
    return gcp.artifactregistry.RepositoryIamMember(
        name,
        project=known.project,
        location=known.location,
        repository=known.name,
        role=f"roles/artifactregistry.{role}",
        member=member,
        opts=pulumi.ResourceOptions(parent=parent, depends_on=list(after)),
    )
