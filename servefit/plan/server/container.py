"""The server's container: the engine's or the template's, with the user's options and safe defaults."""

import copy
from dataclasses import dataclass, replace

from servefit.engines import ENGINES, Launcher, Start
from servefit.engines.checks import checked_start
from servefit.engines.llama_cpp import is_file
from servefit.engines.runtimes import RUNTIME_PORT, has_other_runtime, runtime_health_path
from servefit.plan.compute.compute import Compute
from servefit.plan.context import Context
from servefit.plan.deployed import Deployed
from servefit.plan.manifests import Manifest, literal, without_empty
from servefit.plan.model.source import Source
from servefit.plan.model.user_template import GPU, gpus_in
from servefit.problems import Diagnostics
from servefit.spec.inference import Inference

PROBE_PERIOD_S = 2
IMAGE_KINDS = ("-cuda-", "-trtllm-")  # parts of a tag that follow from settings, not from the version


@dataclass(frozen=True)
class Container:
    manifest: Manifest
    port: int
    health_path: str | None
    start: Start | None = None  # None for a template
    engine_image: str | None = None  # set when the plan chose the image


def engine_start(context: Context, source: Source, compute: Compute, host: str, port: int) -> Start:
    """Returns what the engine starts with, and reports what it would not start with."""
    spec, diagnostics = context.spec, context.diagnostics
    inference, launch, engine = spec.inference, compute.launch, ENGINES[compute.launch.engine]
    if not compute.verdict and not launch.pipeline_parallel:
        all_gpus = compute.gpus // launch.features.data_parallel
        launch = replace(launch, tensor_parallel=launch.tensor_parallel or all_gpus or None)
    start = Start(
        inference=inference,
        launch=launch,
        version=launch.engine_version or engine.version,
        model=source.loaded,
        machine=compute.machine,
        verdict=compute.verdict,
        weights=source.weights,
        served_name=inference.served_model_name or source.served_name or context.server_name,
        host=host,
        port=port,
        gpus=compute.gpus,
        nodes=compute.nodes_per_replica,
        pooling=source.pooling,
    )
    start = checked_start(spec, start, source.args, diagnostics)
    if not inference.command and not has_other_runtime(inference):
        start = _reporting_cached_tokens(context, engine, start)
    if spec.load_test and start.pooling == "classify":
        message = f"{source.name} is a classifier or reranker, which the load test cannot drive. Remove this."
        diagnostics.error("loadTest", message, code="classifier-not-testable")
    return start


def _reporting_cached_tokens(context: Context, engine: Launcher, start: Start) -> Start:
    """Adds the flag that counts cached tokens for a test of conversations, unless another component serves."""
    test, flag = context.spec.load_test, engine.cached_tokens_flag
    if not (flag and test and (test.turns or 1) > 1) or context.stack.server_labels is not None:
        return start
    return start if engine.has_flag(start, flag) else replace(start, extra_args=(*start.extra_args, flag))


def engine_container(context: Context, source: Source, compute: Compute) -> Container:
    inference, engine = context.spec.inference, ENGINES[compute.launch.engine]
    by_runtime = bool(inference.kserve and inference.kserve.model_format)
    port = inference.port or (RUNTIME_PORT if by_runtime else engine.port)
    start = engine_start(context, source, compute, "0.0.0.0", port)
    health_path = runtime_health_path(inference, context.server_name) if by_runtime else engine.health_path
    if inference.gguf and is_file(inference.gguf) and not inference.gguf.startswith("/"):
        message = "the server cannot see files on this computer. Mount the file, and give its path in the container."
        context.diagnostics.error("inference.gguf", message, code="local-file-on-cluster")
    engine_image = None if inference.own_image else _engine_image(context.stack.deployed, compute, start)
    own_command = inference.command and [inference.shell or "sh", "-c", inference.command]
    manifest = {
        "name": "server",
        "image": inference.own_image or engine_image,
        "imagePullPolicy": "IfNotPresent",
        "command": list(map(literal, own_command or engine.command_line(start))),
        "ports": [{"name": "http", "containerPort": start.port}],
    }
    return Container(manifest, start.port, inference.health_path or health_path, start, engine_image)


def _engine_image(before: Deployed | None, compute: Compute, start: Start) -> str:
    """Returns the engine's image. A deployed stack keeps its own when servefit pins a newer one."""
    launch = compute.launch
    image = ENGINES[launch.engine].image(start)
    if not before or not before.image or not before.has(instanceType=compute.instance_type):
        return image
    same_engine = all(before.launch.get(key) == getattr(launch, key) for key in ("engine", "engine_version"))
    same_kind = all((kind in image) == (kind in before.image) for kind in IMAGE_KINDS)
    return before.image if same_engine and same_kind else image


def template_container(inference: Inference, diagnostics: Diagnostics, template: Manifest) -> Container:
    manifest = copy.deepcopy(template["spec"]["containers"][0])
    port = inference.port or next((each["containerPort"] for each in manifest.get("ports", [])), 0)
    if not port:
        diagnostics.error(
            "inference.port",
            "the template's first container lists no port. Give it here.",
            code="missing-value",
        )
    probed = (manifest.get("readinessProbe") or {}).get("httpGet") or {}
    names = [each.get("name") for each in manifest.get("ports", []) if each["containerPort"] == port]
    on_port = bool(probed) and probed["port"] in (port, *names)  # the Service leads to no other port
    return Container(manifest, port, inference.health_path or (probed.get("path", "/") if on_port else None))


def add_defaults(container: Container, inference: Inference, compute: Compute, startup_s: int) -> None:
    """Adds probes and resources. What a template sets stands, unless a key of `inference` says otherwise."""
    manifest, port = container.manifest, container.port
    if inference.image_pull_policy:
        manifest["imagePullPolicy"] = inference.image_pull_policy
    manifest.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
    path = container.health_path
    check = {"httpGet": {"path": path, "port": port}} if path else {"tcpSocket": {"port": port}}
    probe = {**check, "timeoutSeconds": 10}
    startup = {"periodSeconds": PROBE_PERIOD_S, "failureThreshold": startup_s // PROBE_PERIOD_S}
    manifest.setdefault("startupProbe", probe | startup)
    # Patient, and with no liveness probe: an overloaded server is what a load test is there to see.
    manifest.setdefault("readinessProbe", probe | {"periodSeconds": 10, "failureThreshold": 6})
    manifest["resources"] = _resources(manifest.get("resources") or {}, inference, compute)


def _resources(own: Manifest, inference: Inference, compute: Compute) -> Manifest:
    requests, limits = dict(own.get("requests") or {}), dict(own.get("limits") or {})
    if (sized := compute.requests) and not inference.template and not inference.gpu_memory:
        requests |= {"cpu": f"{sized.cpu_millis}m", "memory": f"{sized.memory_mib}Mi"}
        if sized.ephemeral_gib:
            requests["ephemeral-storage"] = f"{sized.ephemeral_gib}Gi"
    asked: Manifest = without_empty({"cpu": inference.cpu, "memory": inference.memory})
    if inference.gpu_memory:
        shares = {
            "aliyun.com/gpu-mem": inference.gpu_memory,
            "aliyun.com/gpu-core.percentage": inference.gpu_core,
        }
        asked |= {name: str(amount) for name, amount in shares.items() if amount}
    elif inference.gpus is not None or (compute.gpus and gpus_in(inference.template) is None):
        asked[GPU] = str(compute.gpus)
    return without_empty(own | {"requests": requests | asked, "limits": limits | asked})
