"""Kubernetes objects as plain data, with placeholders for what only a deployment can tell."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

Manifest = dict[str, Any]

PlaceholderName = Literal[
    "load_image", "results_url", "prompts_url", "client_id", "weights_client_id", "secret_uid"
]
PLACEHOLDER = re.compile(f"⟦({'|'.join(get_args(PlaceholderName))})⟧")
NO_WAIT = {"pulumi.com/waitFor": "jsonpath={.metadata.uid}"}  # unlike skipAwait, it still waits in `destroy`
GPU_TOLERATION = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}


def placeholder(name: PlaceholderName) -> str:
    """Returns a placeholder for the value of this name in `Site.values`."""
    return f"⟦{name}⟧"


LOAD_IMAGE = placeholder("load_image")


@dataclass(frozen=True)
class Placement:
    """What a pod needs in order to run on its nodes."""

    node_selector: Mapping[str, str] = field(default_factory=dict)
    tolerations: tuple[Mapping[str, str], ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)


def manifest(api_version: str, kind: str, metadata: Mapping[str, Any], **body: Any) -> Manifest:
    return {"apiVersion": api_version, "kind": kind, "metadata": without_empty(metadata), **body}


def without_empty(values: Mapping[str, Any]) -> Manifest:
    return {key: value for key, value in values.items() if value not in (None, {}, [])}


def literal(text: str) -> str:
    """Escapes `$(NAME)` and `$$`, which Kubernetes expands in commands and variables."""
    return re.sub(r"\$(?=[$(])", "$$", text)


def env_list(values: Mapping[str, str]) -> list[Manifest]:
    return [{"name": name, "value": literal(value)} for name, value in values.items()]


def env_from_secret(name: str, secret: str, key: str) -> Manifest:
    return {"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}
