"""A component's typed arguments, as the spec that a stack file with the same keys would give."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypedDict

import pulumi
from pydantic import BaseModel, ValidationError
from pydantic.alias_generators import to_camel, to_snake

from servefit.problems import Diagnostics, InputError, Problem, did_you_mean
from servefit.spec.cluster import Cluster
from servefit.spec.inference import Inference
from servefit.spec.load_test import LoadTest
from servefit.spec.resource import Resource
from servefit.spec.stack import Spec
from servefit.stackfile.errors import problems_of

Document = dict[str, Any]  # as under a stack file's `servefit:` keys

SECTIONS: dict[str, type[BaseModel]] = {
    "loadTest": LoadTest,
    "inference": Inference,
    "resource": Resource,
    "cluster": Cluster,
}


class FitArgs(TypedDict, total=False):
    """What decides whether a model fits. docs/config.md describes each key."""

    instance_type: str
    count: int
    spot: bool
    flex_start: bool
    preset: str
    model: str
    revision: str
    engine: str
    engine_version: str
    max_model_len: int
    dtype: str
    kv_cache_dtype: str
    quantization: str
    gpu_memory_utilization: float
    max_num_seqs: int
    max_num_batched_tokens: int
    enforce_eager: bool
    tensor_parallel: int
    pipeline_parallel: int
    extra_args: list[str]
    acceptance_rate: float
    adapters: list[dict[str, Any]]
    skip_fit: bool
    gpus: int
    catalog: dict[str, Any]
    max_hourly_usd: float
    allow_changes: list[str]


def check_arguments(args: Mapping[str, Any], declared: type, inputs: Iterable[str]) -> None:
    """Raises for unknown and missing arguments, and for an Output in any but `inputs`."""
    diagnostics, known = Diagnostics(), declared.__annotations__
    lists = [key for key in inputs if key in known and getattr(known[key], "__origin__", None) is list]
    for key, value in args.items():
        if key not in known:
            hint = did_you_mean(to_snake(str(key)), known) or f" It takes {', '.join(known)}."
            diagnostics.error(key, f"is not an argument of this component.{hint}", code="unknown-key")
        elif key not in inputs and holds_output(value):
            diagnostics.error(
                key,
                "decides the plan, so it cannot be an Output. Give a plain value.",
                code="output-not-allowed",
            )
        elif key in lists and not isinstance(value, list | tuple | None):
            diagnostics.error(key, "must be a plain list. Its items may be Outputs.", code="invalid-value")
    for key in sorted(getattr(declared, "__required_keys__", ())):
        if args.get(key) is None:
            diagnostics.error(key, "is required.", code="missing-value")
    diagnostics.raise_errors()


def holds_output(value: object) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return any(map(holds_output, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, pulumi.Output) or hasattr(value, "__await__")


def document_of(args: Mapping[str, Any], base: Mapping[str, Any], *sections: str) -> Document:
    """Returns `args` laid over `base`, each in the first of `sections` that has its key."""
    document = {key: dict(value) if key in SECTIONS else value for key, value in base.items()}
    for key, value in args.items():
        home = next((name for name in sections if key in SECTIONS[name].model_fields), None)
        if key == "labels":  # those of the stack, which reach more than those of `inference`
            home = None
        if key == "pods" and value is not None:  # a component takes the patch of its own pods
            value = {**document.get("pods", {}), "loadTest" if "loadTest" in sections else "server": value}
        elif key == "router_pods" and value is not None:
            key, value = "pods", {**document.get("pods", {}), "router": value}
        if value is not None:
            (document.setdefault(home, {}) if home else document)[to_camel(key)] = value
    return document


def spec_of(document: Mapping[str, Any]) -> Spec:
    try:
        return Spec.model_validate(document)
    except ValidationError as error:
        raise InputError(*problems_of(error, Spec)) from None


def as_argument(problem: Problem) -> Problem:
    """Returns the same problem, at the name that the argument has."""
    section, _, rest = problem.path.partition(".")
    key, dot, inner = (rest if section in SECTIONS and rest else problem.path).partition(".")
    return replace(problem, path=to_snake(key) + dot + inner)
