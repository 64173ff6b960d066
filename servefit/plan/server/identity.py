"""The server's labels, and the keys that a user's labels, annotations and variables may not take."""

import re
from typing import Any

from servefit.plan.plain_secrets import is_secret
from servefit.problems import Diagnostics
from servefit.spec.inference import Inference

SERVER_LABEL = "servefit.dev/server"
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


def shared_labels(inference: Inference, name: str) -> dict[str, str]:
    """For the server's objects and its pods alike."""
    version = {"version": inference.version} if inference.version else {}
    return {"app.kubernetes.io/managed-by": "servefit", **inference.labels, **version, SERVER_LABEL: name}


def refuse_reserved_keys(inference: Inference, diagnostics: Diagnostics) -> None:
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
                diagnostics.error(f"inference.{place}", f"{key} cannot be set here: {reason}. Remove it.")
    for name in (name for name, value in inference.env.items() if is_secret(name, value)):
        diagnostics.warn(
            f"inference.env.{name}",
            "it looks like a secret, and is stored as plain text in Pulumi's state and in results. "
            "Take it from a Secret, with `valueFrom` in a patch under `pods.server`.",
        )
