"""The server's pod as a KServe predictor: a custom container, or a model for a runtime."""

import copy
import math
import re
from dataclasses import dataclass, field
from typing import Any

from servefit.catalog import allocatable
from servefit.engines import Start, vllm
from servefit.engines.launcher import flags
from servefit.engines.runtimes import HUGGING_FACE, VLLM_SERVER, runtime_of
from servefit.load.config.cluster import KEEP_FOR_ANNOTATION
from servefit.plan.compute.compute import Compute
from servefit.plan.context import Context
from servefit.plan.kserve.runtime_errors import runtime_errors
from servefit.plan.manifests import Manifest, env_list, literal, without_empty
from servefit.plan.server.pod import Pod
from servefit.plan.server.volumes import SHM_VOLUME
from servefit.problems import Diagnostics
from servefit.spec.kserve import KServe, ModelFormat

RUNTIME_SHM_VOLUME = "devshm"  # under another name theirs would stay unmounted, which Knative refuses
# KServe copies a service's annotations to its pods unless the predictor has them too. These change with
# `keepFor` and `loadTest`, which must not reload the model.
NOT_FOR_PODS = (KEEP_FOR_ANNOTATION, "pulumi.com/waitFor", "pulumi.com/timeoutSeconds")
# KServe puts a runtime's own arguments first, and `vllm serve` would take the model from them.
WITHOUT_RUNTIME_ARGS = ["sh", "-c", 'until [ "$1" = -- ]; do shift; done; shift; exec "$@"', "sh"]


@dataclass(frozen=True)
class Predictor:
    manifest: Manifest
    container: Manifest  # within it
    health_path: str | None
    path_prefix: str = ""
    target: dict[str, Any] = field(default_factory=dict)


def plan_predictor(context: Context, kserve: KServe, compute: Compute, pod: Pod) -> Predictor:
    spec = copy.deepcopy(pod.template["spec"])
    (container,) = spec.pop("containers")
    # Knative would read a port's name as its protocol.
    container["ports"] = [{"containerPort": pod.container.port}]
    _limit_to_node(context.diagnostics, compute, container["resources"])
    spec |= copy.deepcopy(pod.template["metadata"])
    spec["annotations"] = spec.get("annotations", {}) | dict.fromkeys(NOT_FOR_PODS, "")
    if context.spec.inference.istio and kserve.mode == "Standard":
        # KServe overwrites the label app, so Istio gets the workload's name from the label that it prefers.
        spec["labels"].setdefault("service.istio.io/canonical-name", spec["labels"].pop("app"))
    if kserve.model_format and pod.container.start:
        return _for_runtime(context, kserve, kserve.model_format, pod, pod.container.start, spec, container)
    container["name"] = "kserve-container"
    container["env"] += env_list(without_empty({"STORAGE_URI": kserve.storage_uri}))
    return Predictor(spec | {"containers": [container]}, container, pod.container.health_path)


def _limit_to_node(diagnostics: Diagnostics, compute: Compute, resources: Manifest) -> None:
    """Where a limit is missing, KServe sets 1 CPU and 2Gi."""
    limits = resources.setdefault("limits", {})
    if compute.machine:
        room, pods = allocatable(compute.machine, 0), compute.pods_per_node
        limits.setdefault("cpu", f"{math.ceil(room.cpu)}")
        limits.setdefault("memory", f"{math.ceil(1024 * room.memory_gib / pods)}Mi")
    for key in sorted({"cpu", "memory"} - set(limits)):
        message = "KServe would limit the server to 1 CPU and 2Gi, and the nodes' size is not known. Set it."
        diagnostics.error(f"inference.{key}", message, code="missing-key")


def _for_runtime(
    context: Context,
    kserve: KServe,
    form: ModelFormat,
    pod: Pod,
    start: Start,
    spec: Manifest,
    model: Manifest,
) -> Predictor:
    inference, runtime = context.spec.inference, runtime_of(context.spec.inference)
    del model["name"]
    for each in (*spec["volumes"], *model["volumeMounts"]):
        if each["name"] == SHM_VOLUME:
            each["name"] = RUNTIME_SHM_VOLUME
    # The vLLM runtime's own image is `latest`, so the plan's stands unless a version is named.
    if pod.container.engine_image and (not runtime or runtime.vllm_version or kserve.runtime_version):
        del model["image"]
    if not pod.container.health_path:  # merged with a runtime's own, a probe would have two handlers
        del model["startupProbe"], model["readinessProbe"]
    name = inference.served_model_name or (pod.name if runtime is HUGGING_FACE else start.served_name)
    if not inference.command:
        command = model.pop("command")
        if runtime is HUGGING_FACE:
            model["args"] = _hugging_face_args(start, name)
        elif runtime:  # its own command starts a module that vLLM 0.37 no longer has
            model |= {"command": list(WITHOUT_RUNTIME_ARGS), "args": ["--", *command]}
    if runtime is VLLM_SERVER and not kserve.storage_uri:
        model["storage"] = {}  # or KServe takes it for a server of many models, and puts its agent in the pod
    model |= without_empty(
        {
            "modelFormat": without_empty(
                {"name": runtime.model_format if runtime else form.name, "version": form.version}
            ),
            "runtime": kserve.runtime or (runtime and runtime.name),
            "runtimeVersion": kserve.runtime_version or _tag_of(model.get("image", "")),
            "protocolVersion": kserve.protocol_version,
            "storageUri": kserve.storage_uri,
        }
    )
    context.diagnostics.problems += runtime_errors(context.spec, kserve, form, start, model)
    target: dict[str, Any] = {"model": name} if runtime else {"model": inference.served_model_name}
    target |= {} if runtime else {"engine": None, "metrics_url": None}
    prefix = runtime.path_prefix if runtime else ""
    return Predictor(spec | {"model": model}, model, pod.container.health_path, prefix, target)


def _tag_of(image: str) -> str | None:
    """Unless its tag is also the `runtimeVersion`, KServe adds -gpu or -cpu to an image's name."""
    return None if "@" in image else image.rpartition("/")[2].partition(":")[2] or None


def _hugging_face_args(start: Start, name: str) -> list[str]:
    """KServe appends these to the runtime's own, and of two values for a flag the later counts."""
    own = {
        "--backend": "vllm",  # or it falls back to transformers, which the fit does not describe
        "--model_name": name,
        "--model_dir" if start.weights.startswith("/") else "--model_id": start.weights,
        "--model_revision": start.inference.revision,
        "--http_port": start.port,
    }
    # It decides on the backend before vLLM's parser, which knows both spellings, is added.
    extra = [re.sub("^--trust-remote-code$", "--trust_remote_code", word) for word in start.extra_args]
    return list(map(literal, [*flags(own), *vllm.checked_flags(start), *extra]))
