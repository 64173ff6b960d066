"""How pods get secrets by reference, and how those written as plain text are found and hidden."""

import re
from dataclasses import dataclass
from typing import Any

from servefit.load.config.settings import API_KEY_VARIABLE, HEADERS_VARIABLE, HF_TOKEN_VARIABLE
from servefit.plan.manifests import Manifest, env_from_secret
from servefit.spec.stack import Spec

HIDDEN = "(hidden)"
PLACEHOLDER = "REPLACE_WITH_THE_VALUE"  # in a stack that was written from a result, which lacks that value
_NAME = re.compile(r"(.*_)?(TOKEN|SECRET|PASSWORD|(API|ACCESS|SECRET|LICENSE|ACCOUNT)_?KEY)", re.IGNORECASE)
# Neither a port before a path, nor an image's tag before its digest.
_LOGIN = re.compile(r"(^|://)[^/\s:@]+:(?!\d+/|//)\S+@(?!sha256:)")
_FLAG = re.compile(r"(--(?:api[-_]key|hf[-_]token)(?:=|\s+))(?![-$]|\\?\"\$)(\\?\"[^\"]*\"|[^\s\"]+)")
_JSON_PAIR = re.compile(r'"(\w+)": ?"((?:[^"\\]|\\.)*)"')  # the test's ConfigMap records the stack's config


@dataclass(frozen=True)
class PodSecrets:
    name: str  # of the Secret that the stack creates, if it has any keys
    keys: tuple[str, ...]
    env: tuple[Manifest, ...]


def plan_secrets(
    spec: Spec, name: str, *, hf_token: bool, api_key: bool = False, headers: bool = False
) -> PodSecrets:
    kept = spec.hf_token_from if hf_token else None
    keys = [API_KEY_VARIABLE] if api_key and spec.api_key else []
    if headers:
        keys.append(HEADERS_VARIABLE)
    env = []
    if kept and kept.kubernetes_secret:
        env.append(env_from_secret(HF_TOKEN_VARIABLE, kept.kubernetes_secret, kept.key))
    elif kept or (hf_token and spec.hf_token):
        keys.append(HF_TOKEN_VARIABLE)
    return PodSecrets(name, tuple(keys), (*env, *(env_from_secret(key, name, key) for key in keys)))


def is_secret(name: str, value: str) -> bool:
    """Tells whether a variable looks like a secret. A path, a switch or a reference does not."""
    if value.lower() in ("", "0", "1", "true", "false") or value.startswith("/") or "$(" in value:
        return False
    return bool(_NAME.fullmatch(name) or _LOGIN.search(value))


def hidden(node: Any) -> Any:
    """Returns a copy of Kubernetes objects without what looks like a secret."""
    if isinstance(node, list):
        return list(map(hidden, node))
    if isinstance(node, dict):
        name, value = node.get("name"), node.get("value")
        if isinstance(name, str) and isinstance(value, str) and is_secret(name, value):
            return node | {"value": HIDDEN}
        return {key: hidden(item) for key, item in node.items()}
    if isinstance(node, str):
        return _FLAG.sub(rf"\1{HIDDEN}", _JSON_PAIR.sub(_hidden_pair, node))
    return node


def _hidden_pair(pair: re.Match[str]) -> str:
    return f'"{pair[1]}":"{HIDDEN}"' if is_secret(pair[1], pair[2]) else pair[0]
