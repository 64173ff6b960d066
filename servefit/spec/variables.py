"""Which environment variables a result may show. Any other may hold a secret, and people forward results."""

import re
from collections.abc import Collection
from typing import Any

from servefit.load.config.context import RunContext

HIDDEN = "(hidden)"
_OF_AN_ENGINE = re.compile(
    r"(VLLM|SGLANG|SGL|LLAMA_ARG|GGML|TRTLLM|NCCL|GLOO|CUDA|PYTORCH|TORCH[A-Z]*|OMP)_\w+"
)
_OF_TGI = re.compile(r"ATTENTION|PREFIX_CACHING|MAX_(BATCH|INPUT|TOTAL|WAITING|CONCURRENT)_\w+")
# The engines also have variables for keys, addresses and paths. Those that tune take a number or name a choice.
_NUMBER = re.compile(r"true|false|-?\d{1,12}(\.\d+)?", re.IGNORECASE)
_CHOICE = re.compile(
    r"ATTENTION|\w+_(ALGO|BACKEND|CONF|DEBUG|DEVICES|D?TYPE|HCA|IFNAME|LAYOUT|LEVEL|METHOD|MODE|POLICY|PROTO)"
)
_CREDENTIAL = re.compile(r"\w+_(KEY|TOKEN|SECRET|PASS|PASSWORD|PIN)")
_ASSIGNMENT = re.compile(r"""(?<![^\s;&(])([A-Z_][A-Z0-9_]*)=((?:'[^']*'|"(?:[^"\\]|\\.)*"|[^\s;&'"])+)""")


def is_tuning(name: str, value: str) -> bool:
    """Return whether this is a variable that tunes an engine or a library under it."""
    if not (_OF_AN_ENGINE.fullmatch(name) or _OF_TGI.fullmatch(name)) or _CREDENTIAL.fullmatch(name):
        return False
    return bool(_NUMBER.fullmatch(value) or _CHOICE.fullmatch(name))


def context_to_show(context: RunContext) -> RunContext:
    """Return a copy of what a stack adds to a result, without the values that may be secret."""
    context = context.model_copy(deep=True)
    if context.stack:
        context.stack.config = without_values(context.stack.config, context.stack.varied)
    if context.server:
        context.server.command = without_values(context.server.command, path="command")
    return context


def without_values(node: Any, varied: Collection[str] = (), path: str = "") -> Any:
    """Return a copy of a config with the values of variables hidden: in `env`, in pods and in shell commands.

    Tuning variables keep theirs, and so does whatever lies under one of the dotted keys in `varied`.
    """
    if path in varied:
        return node
    parent, _, key = path.rpartition(".")
    if isinstance(node, str):
        is_command = {"command", "args"} & {key, parent.rpartition(".")[2]}
        return (
            _ASSIGNMENT.sub(lambda found: f"{found[1]}={_shown(*found.groups())}", node)
            if is_command
            else node
        )
    if isinstance(node, list):
        return [without_values(item, varied, f"{path}.{index}") for index, item in enumerate(node)]
    if not isinstance(node, dict):
        return node
    if parent.endswith(".env") and "value" in node and f"{path}.value" not in varied:  # a container's
        return node | {"value": _shown(str(node.get("name")), node["value"])}
    if path == "inference.env":
        return {
            name: value if f"{path}.{name}" in varied else _shown(name, value) for name, value in node.items()
        }
    return {name: without_values(item, varied, f"{path}.{name}".lstrip(".")) for name, item in node.items()}


def _shown(name: str, value: Any) -> Any:
    return value if is_tuning(name, str(value).strip("'\"")) else HIDDEN
