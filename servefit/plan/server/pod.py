"""The server's pod template and labels, whatever kind of object then runs it."""

import copy
import re
from dataclasses import dataclass, replace
from typing import Any

from servefit.engines import ENGINES
from servefit.load.config.settings import API_KEY_VARIABLE
from servefit.plan.compute.compute import Compute
from servefit.plan.context import Context
from servefit.plan.manifests import Manifest, Placement, env_list, placeholder, without_empty
from servefit.plan.model.source import Source
from servefit.plan.names import digest
from servefit.plan.purchases import queue_seconds
from servefit.plan.roles import ROLES
from servefit.plan.secrets import PodSecrets, is_secret, plan_secrets
from servefit.plan.server.container import Container, add_defaults, engine_container, template_container
from servefit.plan.server.startup import (
    NODE_AND_IMAGE_S,
    loading_seconds,
    most_replicas,
    preamble,
    provide_for_clients,
    provide_for_engine,
    requires_key,
)
from servefit.plan.server.volumes import CACHE, plan_volumes
from servefit.plan.server.weights import account_name, with_identity
from servefit.problems import Diagnostics
from servefit.spec.inference import Inference

SERVER_LABEL = ROLES["server"].label
REVISION_LABEL = "servefit.dev/revision"

RESERVED_KEYS = {
    r"servefit\.dev/.*|app\.kubernetes\.io/managed-by": "servefit sets it",
    r"pulumi\.com/.*": "it would change how Pulumi waits for the server",
    r"pod-template-hash|controller-revision-hash|serving\.kserve\.io/inferenceservice"
    r"|leaderworkerset\.sigs\.k8s\.io/(name|size|replicas|.*-index)": "a controller finds its pods by it",
    r"serving\.kserve\.io/deploymentMode": "`kserve.mode` sets it",
    r"serving\.kserve\.io/stop": "`keepFor` sets it",
    r"networking\.(kserve\.io|knative\.dev)/visibility": "`expose` sets it",
    r"serving\.kserve\.io/autoscalerClass|autoscaling\.knative\.dev/(class|metric|target"
    r"|(min|max|initial|activation)(-s|S)cale)": "the scaling keys of `kserve` set it, so that the replicas fit",
}
_RESERVED_VARIABLES = {
    "HF_TOKEN|HUGGING_FACE_HUB_TOKEN": "it would be stored as plain text; `servefit:hfToken` is kept secret",
    "(CUDA|NVIDIA)_VISIBLE_DEVICES": "it would change which GPUs the server sees; `gpus` sets their number",
}


@dataclass(frozen=True)
class Pod:
    name: str
    namespace: str
    template: Manifest
    container: Container  # its manifest is the template's first
    config_maps: tuple[Manifest, ...]
    secrets: PodSecrets
    startup_s: int  # to download and load the weights
    queue_s: int  # that it may wait before its node is even started
    preamble: tuple[str, ...]  # the first words of the container's command, before the engine's own
    most_replicas: int

    @property
    def ready_s(self) -> int:
        """How long one replica may take to be ready."""
        return self.queue_s + NODE_AND_IMAGE_S + self.startup_s

    @property
    def selector(self) -> dict[str, str]:
        """Matches every revision."""
        return {SERVER_LABEL: self.name}

    @property
    def current(self) -> dict[str, str]:
        """Matches the pods of these very settings."""
        return self.selector | {REVISION_LABEL: self.template["metadata"]["labels"][REVISION_LABEL]}


def plan_pod(context: Context, source: Source, compute: Compute, placement: Placement) -> Pod:
    inference, diagnostics = context.spec.inference, context.diagnostics
    name, startup_s, queue_s = context.server_name, loading_seconds(source), queue_seconds(context.spec)
    _check_reserved_keys(inference, diagnostics)
    own: Manifest = copy.deepcopy(inference.template or {"spec": {"containers": []}})
    if inference.template:
        container = template_container(inference, diagnostics, own)
    else:
        container = engine_container(context, source, compute)
    # A replica's first pod is running, and being probed, while the other nodes are still on their way.
    peers_s = queue_s + NODE_AND_IMAGE_S if compute.nodes_per_replica > 1 else 0
    add_defaults(container, inference, compute, peers_s + startup_s)
    if first_words := preamble(inference, source, compute, queued=bool(queue_s)):
        container.manifest["command"] = [*first_words, *container.manifest["command"]]
    secrets = plan_secrets(context.spec, f"{name}-secrets", hf_token=True)
    if requires_key(inference):  # the pod's own variables follow from who checks it
        secrets = replace(secrets, keys=(*secrets.keys, API_KEY_VARIABLE))
    mounts = container.manifest.get("volumeMounts", [])
    volumes = plan_volumes(context, source.copy, compute, name, {mount.get("mountPath") for mount in mounts})
    container.manifest["volumeMounts"] = mounts + volumes.mounts
    container.manifest["env"] = _env(inference, compute, placement, container, secrets)

    spec = _pod_spec(inference, diagnostics, own["spec"], placement)
    spec["containers"] = [container.manifest, *spec["containers"][1:]]
    spec["volumes"] = spec.get("volumes", []) + volumes.volumes
    if volumes.init_containers:
        spec["initContainers"] = volumes.init_containers
    if source.copy:
        spec["serviceAccountName"] = account_name(context)
    if inference.istio and not inference.version:
        diagnostics.error(
            "inference.istio", "Istio routes by version. Set `inference.version` too.", code="missing-value"
        )
    metadata = _metadata(
        inference, own.get("metadata") or {}, name, with_identity(placement, source.copy), secrets
    )
    template = {"metadata": metadata, "spec": spec}
    provide_for_clients(inference, compute, container, template, secrets.name)
    provide_for_engine(context.spec, diagnostics, compute, container, template)
    config_maps = tuple(volumes.config_maps)
    metadata["labels"][REVISION_LABEL] = digest([metadata, spec, config_maps])
    return Pod(
        name,
        context.namespace,
        template,
        container,
        config_maps,
        secrets,
        startup_s,
        queue_s,
        first_words,
        most_replicas(inference, compute),
    )


def _env(
    inference: Inference, compute: Compute, placement: Placement, container: Container, secrets: PodSecrets
) -> list[Manifest]:
    defaults = dict(placement.env)
    if not inference.template:
        defaults |= {"HF_HOME": f"{CACHE}/huggingface", "LLAMA_CACHE": f"{CACHE}/llama.cpp"}
        if ENGINES[compute.launch.engine].keeps_library_path:
            defaults.pop("LD_LIBRARY_PATH", None)
    if not compute.gpus and (compute.machine or inference.gpus == 0):
        defaults["NVIDIA_VISIBLE_DEVICES"] = "void"  # or a CUDA image sees every GPU of its node
    entries = [
        *env_list(defaults),
        *secrets.env,
        *container.manifest.get("env", []),
        *env_list(inference.env),
    ]
    return list({entry["name"]: entry for entry in entries}.values())


def _pod_spec(
    inference: Inference, diagnostics: Diagnostics, own: Manifest, placement: Placement
) -> Manifest:
    selector = dict(placement.node_selector)
    for path, labels in (("template.spec", own.get("nodeSelector", {})), ("", inference.node_selector)):
        for key, value in labels.items():
            if selector.setdefault(key, value) != value:
                diagnostics.error(
                    ".".join(filter(None, ["inference", path, "nodeSelector"])),
                    f"wants {key}={value}, but the server's nodes have {key}={selector[key]}. Remove it.",
                    code="selector-conflict",
                )
    pull_secrets = [
        *inference.image_pull_secrets,
        *(inference.preset.image_pull_secrets if inference.preset else ()),
    ]
    tolerations = [*map(dict, placement.tolerations), *(each.manifest() for each in inference.tolerations)]
    added = {
        "nodeSelector": selector,
        "tolerations": own.get("tolerations", []) + tolerations,
        "imagePullSecrets": own.get("imagePullSecrets", []) + [{"name": name} for name in pull_secrets],
        "serviceAccountName": inference.service_account,
    }
    # A Service named like the engine would inject variables such as VLLM_PORT=tcp://...
    defaults: Manifest = {"enableServiceLinks": False}
    if not inference.template and not inference.service_account:
        defaults["automountServiceAccountToken"] = False
    return defaults | own | without_empty(added)


def _metadata(
    inference: Inference, own: Manifest, name: str, placement: Placement, secrets: PodSecrets
) -> Manifest:
    labels = {**own.get("labels", {}), **placement.labels, **shared_labels(inference, name)}
    annotations = {**own.get("annotations", {}), **inference.annotations}
    if inference.istio:
        labels = {"app": name, **labels, "sidecar.istio.io/inject": "true"}
    if secrets.keys:
        annotations["servefit.dev/secret"] = placeholder("secret_uid")  # a new token restarts the server
    return without_empty({"labels": labels, "annotations": annotations})


def shared_labels(inference: Inference, name: str) -> dict[str, str]:
    """Returns the labels of the server's objects and its pods alike."""
    version = {"version": inference.version} if inference.version else {}
    return {"app.kubernetes.io/managed-by": "servefit", **inference.labels, **version, SERVER_LABEL: name}


def _check_reserved_keys(inference: Inference, diagnostics: Diagnostics) -> None:
    reserved = dict(RESERVED_KEYS)
    if inference.version:
        reserved["version"] = "`inference.version` sets it"
    if inference.istio:
        reserved[r"sidecar\.istio\.io/inject"] = "`inference.istio` sets it"
    own: Any = (inference.template or {}).get("metadata") or {}
    places = {
        "labels": (inference.labels, reserved),
        "annotations": (inference.annotations, reserved),
        "template.metadata.labels": (own.get("labels", {}), reserved),
        "template.metadata.annotations": (own.get("annotations", {}), reserved),
        "env": (inference.env, _RESERVED_VARIABLES),
    }
    for place, (keys, reasons) in places.items():
        for key in keys:
            if reason := next((why for form, why in reasons.items() if re.fullmatch(form, key)), None):
                diagnostics.error(
                    f"inference.{place}",
                    f"{key} cannot be set here: {reason}. Remove it.",
                    code="reserved-key",
                )
    for name in (name for name, value in inference.env.items() if is_secret(name, value)):
        diagnostics.warn(
            f"inference.env.{name}",
            "it looks like a secret, and is stored as plain text in Pulumi's state and in the pod. "
            "Take it from a Secret, with `valueFrom` in a patch under `pods.server`.",
            code="plain-secret",
        )
