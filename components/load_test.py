"""The load test."""

import json
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Required, Self, TypedDict

import pulumi
from pulumi.dynamic import Resource

from servefit.load.config.cluster import RESULT_ANNOTATION
from servefit.load.result import Result
from servefit.plan import Plan
from servefit.plan.loadtest.job import LoadJob
from servefit.plan.loadtest.run import LocalRun
from servefit.plan.objects import account_objects, load_objects
from servefit.problems import Diagnostics
from servefit.providers.local import LoadRunProvider

from .arguments import check_arguments, document_of
from .inference_server import InferenceServer, Origin
from .keep_for import keep_for
from .local_process import start_process
from .objects import Objects, secret_values, with_namespace
from .part import PLACEHOLDERS, plan_part, refusing, registered
from .planning import stack_for
from .site import Site, configured_site

TYPE = "servefit:index:LoadTest"
ON_KUBERNETES = {"cluster": {"provider": "kubernetes"}}
OF_AN_ENDPOINT = ("served_model_name", "engine", "health_path", "namespace", "hf_token", "network_policy")


class LoadTestArgs(TypedDict, total=False):
    """The keys of a stack file's `loadTest`, and what to test: an `endpoint` or a `server`."""

    image: Required[pulumi.Input[str]]
    """The Locust image, as a LocustImage's `reference`."""
    server: Any
    """An InferenceServer of this program. The result then has its price, and a changed server is tested again."""
    keep_for: str
    """Scales that server to zero this long after the test."""
    endpoint: pulumi.Input[str]
    served_model_name: pulumi.Input[str]
    engine: str
    health_path: str
    namespace: pulumi.Input[str]
    """One that exists. Default: the server's, or else a new one."""
    service_account: str
    pods: dict[str, Any]
    """A patch of Locust's pods and the `keep_for` pod, as under a stack file's `pods.loadTest`."""
    labels: dict[str, str]
    """For its objects and pods. Default: the server's."""
    network_policy: bool
    api_key: pulumi.Input[str]
    headers: pulumi.Input[str]
    """HTTP headers, each on a line as `Name: value`. They are kept secret."""
    hf_token: pulumi.Input[str]
    output_bucket: pulumi.Input[str]
    prompts: dict[str, Any]
    stages: list[dict[str, Any]]
    search: dict[str, Any]
    slo: dict[str, Any]
    workers: int
    run_id: str
    warmup: str
    max_num_prompts: int
    max_prompt_len: int
    max_output_len: int
    turns: int
    think_time: str
    batch_size: int
    extra_body: dict[str, Any]
    proxy: str
    protocol: str
    request_type: str
    stream: bool
    best_of: int
    use_beam_search: bool
    sax_model: str
    tokenizer: str
    stop_timeout: str
    request_timeout: str
    stall_timeout: str
    autostart: bool
    gpu_metrics_url: str
    image_pull_secrets: list[str]
    templates_path: str


if TYPE_CHECKING:
    ArgsOrPlan = LoadTestArgs | Plan
else:  # Pulumi derives the schema for other languages from the annotation, and cannot read a union
    ArgsOrPlan = LoadTestArgs


class LoadRun(Resource, module="servefit", name="LoadRun"):
    result: pulumi.Output[str]


class LoadTest(pulumi.ComponentResource):
    """Load-tests a server with Locust, as a Job on the cluster of its Kubernetes provider."""

    result: pulumi.Output[dict[str, Any] | None]
    """result.json, once a run with these settings has ended."""
    verdict: pulumi.Output[list[str] | None]
    """The result in a few lines of text."""

    def __init__(self, name: str, args: ArgsOrPlan, opts: pulumi.ResourceOptions | None = None) -> None:
        if isinstance(args, Plan):
            if args.run is None:
                raise pulumi.RunError("a LoadTest needs a plan with a `loadTest`.")
            if args.cloud:
                raise pulumi.RunError(
                    "a LoadTest builds no image or store. For `gke` and `aks`, build a ServeFit."
                )
            super().__init__(TYPE, name, None, opts)
            self._test(name, args, configured_site(name, args, self))
            return
        what, server = f'the LoadTest "{name}"', args.get("server")
        own = {key: value for key, value in args.items() if key != "server"}
        with refusing(what):
            check_arguments(own, LoadTestArgs, PLACEHOLDERS)
            origin = _origin_of(args) or Origin(ON_KUBERNETES, stack_for(f"{name}-test"), ())
        document = document_of(own, origin.document, "loadTest", "cluster", "inference")
        planned = plan_part(what, document, origin.stack)
        super().__init__(TYPE, name, None, opts)
        plan = planned.plan
        site = Site(settled=planned.settled, **planned.secrets, ready=origin.namespace)
        if server:
            site = replace(site, provider=server.get_provider("kubernetes:core/v1:Pod"))
            site = site.after(server, *keep_for(name, plan, site, self))
        else:
            site = with_namespace(name, plan, site, self)
        self._test(name, plan, site)

    @classmethod
    def within(cls, name: str, plan: Plan, site: Site, opts: pulumi.ResourceOptions) -> Self:
        """Creates the test of a ServeFit."""
        test = registered(cls, TYPE, name, opts)
        test._test(name, plan, site)
        return test

    def _test(self, name: str, plan: Plan, site: Site) -> None:
        stored: pulumi.Input[str | None] = None
        if plan.job:
            stored = self._on_cluster(name, plan, plan.job, site)
        elif plan.local_run:
            stored = self._locally(name, plan, plan.local_run, site)
        current = site.settle(plan, lambda plan: plan.run and plan.run.settings_hash)
        self.result = pulumi.Output.all(stored, current).apply(lambda known: _current_result(*known))
        self.verdict = self.result.apply(_tell_verdict)
        self.register_outputs({"result": self.result, "verdict": self.verdict})

    def _on_cluster(self, name: str, plan: Plan, job: LoadJob, site: Site) -> pulumi.Input[str | None]:
        objects, after = Objects(name, self, site), [*site.load_needs, *site.ready]
        after += objects.add_secret(plan, job.secrets, site.ready)
        after += [objects.add(account, site.ready) for account in objects.planned(plan, account_objects)]
        added = objects.add_all(objects.planned(plan, load_objects), after)
        if ("Job", job.name) not in added:  # a user's templates need not have one
            return None
        return added["Job", job.name].metadata.apply(
            lambda data: data.get("annotations", {}).get(RESULT_ANNOTATION)
        )

    def _locally(self, name: str, plan: Plan, run: LocalRun, site: Site) -> pulumi.Input[str | None]:
        opts = pulumi.ResourceOptions(parent=self, depends_on=list(site.ready))
        secrets = secret_values(plan, site)
        if run.out is None:
            start_process(name, plan, run.process, secrets, opts)
            return None
        inputs = {
            "revision": run.process.revision,
            "command": list(run.process.command),
            "files": run.process.files,
            "secrets": pulumi.Output.secret(secrets),
            "folder": str(plan.stack.root),
            "out": run.out,
            "result": None,
        }
        return LoadRun(LoadRunProvider(), f"{name}-run", inputs, opts).result


def _origin_of(args: LoadTestArgs) -> Origin | None:
    server, diagnostics = args.get("server"), Diagnostics()
    origin = getattr(server, "origin", None) if isinstance(server, InferenceServer) else None
    if (server is None) == (args.get("endpoint") is None):
        diagnostics.error(
            "endpoint", "give either this, a URL, or `server`, an InferenceServer.", code="missing-value"
        )
    elif server is not None and origin is None:
        diagnostics.error(
            "server",
            "must be an InferenceServer with typed arguments. For any other, give `endpoint`.",
            code="invalid-value",
        )
    elif origin:
        for key in (key for key in OF_AN_ENDPOINT if args.get(key) is not None):
            diagnostics.error(key, "is taken from `server`. Remove it.", code="key-conflict")
    diagnostics.raise_errors()
    return origin


def _current_result(text: str | None, settings_hash: str) -> dict[str, Any] | None:
    result = json.loads(text) if text else None
    return result if result and result["run"].get("settings_hash") == settings_hash else None


def _tell_verdict(result: dict[str, Any] | None) -> list[str] | None:
    if result is None:
        return None
    from servefit.report.verdict import verdict_lines

    lines = verdict_lines(Result.model_validate(result))
    if not pulumi.runtime.is_dry_run():
        pulumi.log.info("\n".join(lines))
    return lines
