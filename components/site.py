"""What a cloud, or a kubeconfig, gives the server and the load test."""

import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TypeVar

import pulumi
import pulumi_kubernetes

from servefit.plan import Plan
from servefit.problems import Diagnostics, InputError

from .planning import refused
from .providers import callers_provider

T = TypeVar("T")


@dataclass(frozen=True)
class Site:
    provider: pulumi.ProviderResource | None = None  # of Kubernetes; default: the parent's
    values: Mapping[str, pulumi.Input[str]] = field(default_factory=dict)  # for the plan's placeholders
    hf_token: pulumi.Input[str] | None = None  # one that the cloud keeps, or another resource gives
    gpu_pool: Sequence[pulumi.Resource] = ()  # what the server waits for
    load_needs: Sequence[pulumi.Resource] = ()  # what the load test waits for
    outputs: Mapping[str, pulumi.Input[object]] = field(default_factory=dict)  # more stack outputs
    ready: Sequence[pulumi.Resource] = ()  # what every object waits for, such as its namespace
    cluster: pulumi.Resource | None = None  # if the stack made it. Charts are deleted with it
    objects_go_with_cluster: bool = False  # so that `destroy` needs no answer from Kubernetes
    api_key: pulumi.Input[str] | None = None
    settled: pulumi.Output[Plan] | None = None  # where the plan was made with stand-ins; see `Planned`
    headers: pulumi.Input[str] | None = None

    def settle(self, plan: Plan, pick: Callable[[Plan], T]) -> pulumi.Input[T]:
        return pick(plan) if self.settled is None else self.settled.apply(pick)

    def after(self, *resources: pulumi.Resource) -> "Site":
        return replace(self, ready=(*self.ready, *resources))


Build = Callable[[str, pulumi.Resource], Site]
"""Registers a site's resources, given a name and their parent."""


@contextmanager
def checking() -> Iterator[Diagnostics]:
    """Gather problems. At the end, log the warnings and raise one InputError with all the problems."""
    diagnostics = Diagnostics()
    yield diagnostics
    for warning in diagnostics.warnings:
        pulumi.log.warn(str(warning))
    diagnostics.raise_errors()


def prepare_site(plan: Plan, opts: pulumi.ResourceOptions | None) -> Build:
    """Does the checks that need the cloud, and registers nothing."""
    provider = plan.spec.cluster.provider
    if provider == "kubernetes":
        callers = None if _names_cluster(plan) else callers_provider(opts, "kubernetes")
        return lambda name, parent: Site(callers or _provider(name, plan, parent))
    if not plan.cloud:
        return lambda name, parent: Site()
    try:
        build: Build = importlib.import_module(f".{provider}", __package__).prepare(plan, opts)
    except ModuleNotFoundError as error:
        message = f"{provider} needs {error.name}. Run `pip install 'servefit[{provider}]'`."
        raise refused(InputError.at("cluster.provider", message, code="missing-package")) from None
    except InputError as error:
        raise refused(error) from None
    pulumi.log.warn(plan.cloud.billing)  # Pulumi repeats warnings at the end, also of a failed `up`
    return build


def configured_site(name: str, plan: Plan, parent: pulumi.Resource) -> Site:
    """The cluster that the plan names, or else that of the parent's provider."""
    return Site(_provider(name, plan, parent) if _names_cluster(plan) else None)


def _names_cluster(plan: Plan) -> bool:
    return bool(plan.spec.cluster.kubeconfig or plan.spec.cluster.context)


def _provider(name: str, plan: Plan, parent: pulumi.Resource) -> pulumi.ProviderResource:
    cluster = plan.spec.cluster
    return pulumi_kubernetes.Provider(
        f"{name}-kubernetes",
        kubeconfig=cluster.kubeconfig and str(plan.stack.path(cluster.kubeconfig)),
        context=cluster.context,
        opts=pulumi.ResourceOptions(parent=parent),
    )
