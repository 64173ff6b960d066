"""The load test on a cluster: the variables that its templates are rendered with."""

import base64
from dataclasses import dataclass
from typing import Any

from servefit.load.config.cluster import JobSettings, KeepForSettings
from servefit.load.config.settings import RunSettings
from servefit.load.config.workload import LEAST_WINDOW_S, Workload
from servefit.plan.clouds.cloud import Cloud
from servefit.plan.clouds.pools import POD_CPU, POD_MEMORY_MIB
from servefit.plan.context import Context, Stack
from servefit.plan.loadtest.run import RunPlan, with_prompts_at
from servefit.plan.manifests import LOAD_IMAGE, Manifest, Placement, env_list, placeholder
from servefit.plan.names import plain_ending
from servefit.plan.roles import Role
from servefit.plan.secrets import PodSecrets, plan_secrets
from servefit.plan.server.server import Server
from servefit.plan.server.volumes import MAX_CONFIG_MAP_BYTES
from servefit.problems import Diagnostics, InputError

SETTINGS_FOLDER = "/etc/servefit"
PORTS = {"master_port": 5557, "web_port": 8089, "metrics_port": 9646}
SHARED_CLUSTER_CPU = 0.25  # on nodes that were not sized for it; the result says if that was too little
JOB_TO_END_S = 120


@dataclass(frozen=True)
class LoadJob:
    name: str
    variables: dict[str, Any]  # docs/templates.md lists them
    secrets: PodSecrets
    creates_account: bool
    user_objects: tuple[Manifest, ...]  # rendered from `templatesPath`
    keep_for: KeepForSettings | None

    def objects(self, role: Role) -> tuple[Manifest, ...]:
        """Returns the objects of the test or of `keepFor`, before labels and patches."""
        from servefit.plan.loadtest.templates import render_built_in  # Jinja is slow to import

        if role == "keepFor":
            return render_built_in("keep-for", self.variables) if self.keep_for else ()
        return self.user_objects or render_built_in("load-test", self.variables)


def plan_load_job(context: Context, run: RunPlan, server: Server, cloud: Cloud | None) -> LoadJob:
    spec, stack, diagnostics = context.spec, context.stack, context.diagnostics
    test, name = run.test, context.load_name
    if not test.image and not cloud:
        diagnostics.error(
            "loadTest.image",
            "on `kubernetes`, nothing builds the Locust image. Build and push it, as with "
            "`docker build -t IMAGE servefit/load`, and name it here.",
            code="missing-value",
        )
    settings, prompt_files = _pod_settings(stack, diagnostics, run, cloud)
    switch = server.switch if spec.keep_for is not None else None
    job = JobSettings(namespace=context.namespace, job=name, run=settings, watch=server.watch, switch=switch)
    keep_for = None
    if switch:
        keep_for = KeepForSettings.model_validate(
            {
                "namespace": context.namespace,
                "job": name,
                "deadline": f"{run.deadline_s}s",
                "keep_for": f"{spec.keep_for:f}s",
                "switch": switch,
            }
        )
    placement = cloud.load if cloud else Placement()
    tokenizer = test.tokenizer or server.target.tokenizer
    secrets = plan_secrets(
        spec, f"{name}-secrets", hf_token=bool(tokenizer), api_key=True, headers=bool(spec.headers)
    )
    variables = {
        "name": name,
        "namespace": context.namespace,
        "service_account": context.load_account,
        "image": test.image or LOAD_IMAGE,
        "image_pull_secrets": [{"name": secret} for secret in test.image_pull_secrets],
        "labels": {**placement.labels, "sidecar.istio.io/inject": "false"},  # a proxy would be measured too
        "node_selector": dict(placement.node_selector),
        "tolerations": [dict(each) for each in placement.tolerations],
        "env": [*env_list(placement.env), *secrets.env],
        "requests": {"cpu": str(POD_CPU if cloud else SHARED_CLUSTER_CPU), "memory": f"{POD_MEMORY_MIB}Mi"},
        "workers": test.workers,
        "settings": job.model_dump_json(exclude_none=True),  # an older image would refuse a newer key
        "settings_hash": run.settings_hash,
        "prompt_files": prompt_files,
        "deadline_seconds": run.deadline_s,
        "timeout_seconds": run.deadline_s + JOB_TO_END_S,
        "switch": switch
        and {key: getattr(switch, key) for key in ("api_group", "plural", "resource", "name")},
        "keep_for_settings": keep_for and keep_for.model_dump_json(),
        "target": settings.target.model_dump(mode="json") | {"protocol": settings.protocol},
        "test": _with_fixed_times(settings.workload) | {"tokenizer": tokenizer},
        "results_url": settings.out,
        "project": stack.provider_config.get("gcp:project"),
        **PORTS,
    }
    user_objects = (
        _render_own(stack, diagnostics, test.templates_path, variables) if test.templates_path else ()
    )
    named = [(each["kind"], each["metadata"]["name"]) for each in user_objects]
    if keep_for and named and ("Job", name) not in named:
        message = "it counts from the end of a Job named {{ name }}, which your templates lack. Add one, or remove it."
        diagnostics.error("keepFor", message, code="templates-lack-job")
    return LoadJob(name, variables, secrets, not spec.cluster.service_account, user_objects, keep_for)


def _with_fixed_times(workload: Workload) -> dict[str, Any]:
    """Returns the test with every duration set, since a user's templates may start another load generator."""
    test, least = workload.model_dump(mode="json"), f"{LEAST_WINDOW_S:g}s"
    for stage in filter(None, [*test["stages"], test["search"]]):
        stage["duration"] = stage["duration"] or (None if stage.get("requests") else least)
    return test | {"warmup": test["warmup"] or "0s"}


def _render_own(
    stack: Stack, diagnostics: Diagnostics, written: str, variables: dict[str, Any]
) -> tuple[Manifest, ...]:
    from servefit.plan.loadtest.templates import ENDINGS, render_folder  # Jinja is slow to import

    folder = stack.path(written)
    try:
        if objects := render_folder(folder, variables):
            return objects
        cause = f"no file in {folder} that ends in {', '.join(ENDINGS)} holds an object."
    except OSError as error:
        cause = f"cannot read the folder {folder}: {error.strerror}."
    except InputError as error:
        cause = str(error)
    diagnostics.error("loadTest.templatesPath", cause, code="bad-template")
    return ()


def _pod_settings(
    stack: Stack, diagnostics: Diagnostics, run: RunPlan, cloud: Cloud | None
) -> tuple[RunSettings, dict[str, str]]:
    """Returns the settings as seen from a pod, and the files that a ConfigMap must bring it."""
    out = cloud.results_url if cloud else run.test.output_bucket
    settings = run.settings.model_copy(update={"bind_host": "0.0.0.0", "out": out, **PORTS})
    tokenizer, file = run.test.tokenizer, run.prompts_file
    if tokenizer and stack.path(tokenizer).exists():
        message = "pods cannot see files on this computer. Give a Hugging Face id."
        diagnostics.error("loadTest.tokenizer", message, code="local-file-on-cluster")
    if file is None:
        return settings, {}
    if cloud:
        return with_prompts_at(settings, placeholder("prompts_url")), {}
    if file.stat().st_size > MAX_CONFIG_MAP_BYTES:
        diagnostics.error(
            "loadTest.prompts.file",
            f"on `kubernetes` a file may take {MAX_CONFIG_MAP_BYTES // 1024} KiB. Shorten it, or give a bucket URL.",
            code="too-large",
        )
        return settings, {}
    name = "prompts" + plain_ending(file)
    return with_prompts_at(settings, f"{SETTINGS_FOLDER}/{name}"), {
        name: base64.b64encode(file.read_bytes()).decode()
    }
