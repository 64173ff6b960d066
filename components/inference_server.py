"""The server under test."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import pulumi

from servefit.plan import Plan, Stack
from servefit.plan.names import unique_name
from servefit.plan.server.replicas import SCALER_REPLACED_ON

from .add_ons import add_ons
from .arguments import Document, FitArgs, check_arguments, document_of
from .keep_for import keep_for
from .local_process import start_process
from .objects import Objects, secret_values, with_namespace
from .part import PLACEHOLDERS, plan_part, refusing, registered
from .planning import remember, remember_serving, stack_for
from .site import Site, configured_site

TYPE = "servefit:index:InferenceServer"
NAME_LIMIT = 24  # KServe joins it to a namespace's


class Origin(NamedTuple):
    """What a server was planned from, so that a LoadTest can plan itself with it."""

    document: Document
    stack: Stack
    namespace: Sequence[pulumi.Resource]


class InferenceServerArgs(FitArgs, total=False):
    """The keys of a stack file's `inference`. `instance_type` and `count` say what nodes the server will find."""

    node_selector: pulumi.Input[dict[str, pulumi.Input[str]]]
    tolerations: pulumi.Input[list[pulumi.Input[dict[str, pulumi.Input[str]]]]]
    env: pulumi.Input[dict[str, pulumi.Input[str]]]
    image: pulumi.Input[str]
    hf_token: pulumi.Input[str]
    namespace: pulumi.Input[str]
    """One that exists. Default: a new one."""
    install: list[str]
    pods: dict[str, Any]
    """A patch of the server's pods, as under a stack file's `pods.server`."""
    network_policy: bool
    template: dict[str, Any]
    kserve: dict[str, Any]
    triton: dict[str, Any]
    name: str
    version: str
    served_model_name: str
    weights_path: str
    gguf: str
    image_pull_policy: str
    image_pull_secrets: list[str]
    command: str
    shell: str
    port: int
    health_path: str
    gpu_memory: int
    gpu_core: int
    cpu: str
    memory: str
    replicas: int
    scheduling_timeout: str
    """With `flex_start`: how long to wait for nodes."""
    istio: bool
    service_name: str
    routing: str
    router_image: str
    router_pods: dict[str, Any]
    """A patch of the router's pod, as under a stack file's `pods.router`."""
    autoscale: dict[str, Any]
    managed_prometheus: str
    expose: Any
    """True, or "internal". It needs `api_key`."""
    api_key: pulumi.Input[str]
    source_ranges: list[str]
    unauthenticated: bool
    labels: dict[str, str]
    annotations: dict[str, str]
    service_account: str
    data: list[str]
    data_dirs: list[str]
    config_files: list[str]


if TYPE_CHECKING:
    ArgsOrPlan = InferenceServerArgs | Plan
else:  # Pulumi derives the schema for other languages from the annotation, and cannot read a union
    ArgsOrPlan = InferenceServerArgs


class InferenceServer(pulumi.ComponentResource):
    """Serves a model on the cluster of its Kubernetes provider. A model that does not fit is refused first."""

    url: pulumi.Output[str]
    """Its address inside the cluster."""
    namespace: pulumi.Output[str]

    def __init__(self, name: str, args: ArgsOrPlan, opts: pulumi.ResourceOptions | None = None) -> None:
        if isinstance(args, Plan):
            if args.cloud:
                message = "an InferenceServer creates no cluster. For `gke` and `aks`, build a ServeFit."
                raise pulumi.RunError(message)
            super().__init__(TYPE, name, None, opts)
            self._serve_alone(name, args, configured_site(name, args, self))
            return
        what = f'the InferenceServer "{name}"'
        with refusing(what):
            check_arguments(args, InferenceServerArgs, PLACEHOLDERS)
            stack = stack_for(f"{name}-server")
        own_name = unique_name(name, [stack.project, stack.name, name], NAME_LIMIT)
        base = {"cluster": {"provider": "kubernetes"}, "inference": {"name": own_name}}
        document = document_of(args, base, "inference", "resource", "cluster")
        planned = plan_part(what, document, stack)
        super().__init__(TYPE, name, None, opts)
        site = self._serve_alone(name, planned.plan, Site(settled=planned.settled, **planned.secrets))
        self.origin = Origin(document, replace(stack, server_labels=planned.plan.spec.labels), site.ready)

    @classmethod
    def within(cls, name: str, plan: Plan, site: Site, opts: pulumi.ResourceOptions) -> Self:
        """Creates the server of a ServeFit, which has seen to the namespace, the add-ons and `keepFor`."""
        server = registered(cls, TYPE, name, opts)
        server._serve(name, plan, site)
        return server

    def _serve_alone(self, name: str, plan: Plan, site: Site) -> Site:
        """Creates the server and all that it needs, and returns the site with its namespace."""
        site = site.after(remember(plan, self))
        site = with_namespace(name, plan, site, self)
        first = [*add_ons(name, plan, site, self), *keep_for(name, plan, site, self)]
        remember_serving(plan, self, self._serve(name, plan, site.after(*first))[:1])
        return site

    def _serve(self, name: str, plan: Plan, site: Site) -> list[pulumi.Resource]:
        server, after = plan.server, [*site.gpu_pool, *site.ready]
        made: list[pulumi.Resource] = []
        if server.process:
            secrets = secret_values(plan, site)
            children = pulumi.ResourceOptions(parent=self, depends_on=after)
            made = [
                start_process(f"{name}-{each.name}", plan, each, secrets, children)
                for each in server.replica_processes
            ]
            children = children.merge(pulumi.ResourceOptions(depends_on=list(made)))
            made = [start_process(name, plan, server.process, secrets, children)]
        if server.objects:
            objects = Objects(name, self, site)
            others = objects.planned(plan, lambda plan: plan.server.objects)
            workload = others.pop(server.objects.index(server.workload))
            scalers = [body for body in others if body["kind"] == "ScaledObject"]
            others = [body for body in others if body["kind"] != "ScaledObject"]
            after += objects.add_secret(plan, server.secrets, after)
            added = objects.add_all(others, after)
            needs = [each for (kind, _), each in added.items() if kind in ("ConfigMap", "ServiceAccount")]
            replacing = {"replace_on_changes": list(server.replace_on), "delete_before_replace": True}
            running = objects.add(workload, [*after, *needs], **(replacing if server.replace_on else {}))
            renewing = {"replace_on_changes": list(SCALER_REPLACED_ON), "delete_before_replace": True}
            made = [running, *added.values(), *(objects.add(each, [running], **renewing) for each in scalers)]
        # By way of their URNs, so that whatever uses the address waits for the server.
        url = site.settle(plan, lambda plan: plan.server.target.url)
        self.url = pulumi.Output.all(url, *(each.urn for each in made)).apply(lambda known: known[0])
        self.namespace = pulumi.Output.from_input(site.settle(plan, lambda plan: plan.namespace))
        self.register_outputs({"url": self.url, "namespace": self.namespace})
        return made
