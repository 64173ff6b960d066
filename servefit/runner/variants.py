"""The variants of a stack: which values its keys take, what each variant is called, and its config. Pure."""

import itertools
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from servefit.plan.names import digest
from servefit.problems import InputError, did_you_mean
from servefit.report.text import plain
from servefit.spec.stack import SECRET_KEYS, Spec
from servefit.stackfile.config import NAMESPACE
from servefit.stackfile.keys import fields_of, nearest, paths_in
from servefit.stackfile.pulumi_yaml import as_text, resolve, texts_within_limits

MACHINE_KEY = "resource.instanceType"
MAX_VARIANTS = 200
MAX_NAME_LENGTH = 160
FIXED_KEYS = {
    "cluster": "all runs share one cluster, and a change to this key would replace it or move the runs elsewhere. "
    "Write a stack file for each value, and name them all in one `servefit run`.",
    "allowChanges": "it does not affect a result, and an experiment needs no permission to replace its pool.",
    **dict.fromkeys(
        SECRET_KEYS,
        "it is a secret, and varied values are printed and stored as plain text. Use `pulumi config set --secret`.",
    ),
}


@dataclass(frozen=True)
class Setting:
    key: str  # a path, such as loadTest.stages.0.users
    text: str  # the value in JSON, so that a setting can be hashed

    @classmethod
    def of(cls, key: str, value: object) -> "Setting":
        return cls(key, json.dumps(value, ensure_ascii=False))

    @property
    def value(self) -> Any:
        return json.loads(self.text)


Variant = tuple[Setting, ...]
Axis = Sequence[Variant]  # alternatives, of which each run takes one


def axis_of(key: str, values: Sequence[object]) -> Axis:
    return [(Setting.of(key, value),) for value in values]


def parse_axis(text: str) -> Axis:
    """From KEY=A,B. The values are the items of a YAML list, so that they may be lists or mappings too."""
    written, _, listed = text.partition("=")
    key = _checked_key(written)
    example = f"Give values as in --vary {key}=A,B, and quote any that holds a comma, a bracket or a colon."
    try:
        values = _value_of(yaml.compose(f"[{listed}]", _PlainLoader))
    except (yaml.YAMLError, RecursionError):
        raise _vary_error(key, f"its values are not valid YAML. {example}", code="invalid-yaml") from None
    if not values or not isinstance(values, list):
        raise _vary_error(key, f"it has no values. {example}", code="missing-value")
    texts_within_limits(values, f"--vary {key}")
    return axis_of(key, values)


def combine(axes: Sequence[Axis]) -> list[Variant]:
    """Without axes there is one variant, which changes nothing."""
    keys = [{setting.key for variant in axis for setting in variant} for axis in axes]
    for first, second in itertools.permutations(keys, 2):
        for outer, inner in itertools.product(first, second):
            if f"{inner}.".startswith(f"{outer}."):
                raise _vary_error(
                    inner,
                    f"another option also sets {outer}. Give all its values in one option.",
                    code="conflicting-settings",
                )
    if (count := math.prod(map(len, axes))) > MAX_VARIANTS:
        message = (
            f"these values make {count:,} combinations, and the limit is {MAX_VARIANTS}. Try fewer at once."
        )
        raise InputError.at("--vary", message, code="too-large")
    return [tuple(itertools.chain(*chosen)) for chosen in itertools.product(*axes)]


def name_of(stack: str, variant: Variant) -> str:
    """It does not depend on the order of the options, so that a later run finds the result."""
    ordered = sorted(variant, key=lambda setting: (setting.key != MACHINE_KEY, setting.key))
    name = "-".join([stack, *map(_in_a_name, ordered)])
    return f"{name[:MAX_NAME_LENGTH]}-{digest(name, 6)}" if variant and len(name) > MAX_NAME_LENGTH else name


def changes_for(config: Mapping[str, str], variant: Variant) -> dict[str, str]:
    """The entries of Pulumi's flat config that differ in the variant."""
    changes: dict[str, str] = {}
    for setting in variant:
        section, *steps = setting.key.split(".")
        text = {**config, **changes}.get(NAMESPACE + section, "").strip()
        value = _with(json.loads(text) if steps and text.startswith("{") else None, steps, setting)
        changes[NAMESPACE + section] = "" if value is None else as_text(value)
    return changes


def _with(container: Any, steps: list[str], setting: Setting) -> Any:
    if not steps:
        return setting.value
    step, *rest = steps
    if isinstance(container, list) and step.isdecimal() and int(step) < len(container):
        container[int(step)] = _with(container[int(step)], rest, setting)
        return container
    if not isinstance(container, dict | None) or (container is None and step.isdecimal()):
        parent = setting.key.rsplit(".", len(steps))[0]
        raise _vary_error(
            setting.key,
            f"the stack file has no {step} in {parent}. Vary {parent} as a whole, or add it there. "
            "The items of a list are numbered from 0.",
            code="unknown-key",
        )
    mapping = container or {}
    mapping[step] = _with(mapping.get(step), rest, setting)
    return {key: value for key, value in mapping.items() if key != step or value is not None}


def _checked_key(written: str) -> str:
    key = re.sub(r"\[(\d+)]", r".\1", written.strip().removeprefix(NAMESPACE))
    section = key.partition(".")[0]
    if reason := FIXED_KEYS.get("cluster" if ":" in section else section):  # gcp:project is like `cluster`
        raise _vary_error(key, f"it cannot be varied: {reason}", code="fixed-key")
    if section not in fields_of(Spec) or not re.fullmatch(r"[\w-]+(\.[\w/-]+){0,20}", key):
        paths = {path.rpartition(".")[2]: path for path in paths_in(Spec) if path.count(".") < 3}
        paths |= {path.partition(".")[2]: path for path in paths_in(Spec) if path.count(".") == 1}
        meant = nearest(key.rpartition(".")[2], paths)
        hint = f" Did you mean {paths[meant]}?" if meant else did_you_mean(section, fields_of(Spec))
        raise _vary_error(
            key, f"it is not a key of a stack file, such as inference.maxNumSeqs.{hint}", code="unknown-key"
        )
    return key


class _PlainLoader(yaml.BaseLoader):
    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if event.anchor or getattr(event, "tag", None):  # else a value such as &a or !a would be lost
            raise yaml.YAMLError
        return super().compose_node(parent, index)


def _value_of(node: Any) -> Any:
    if isinstance(node, yaml.SequenceNode):
        return [_value_of(item) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        return {as_text(_value_of(key)): _value_of(item) for key, item in node.value}
    value = node.value if node.style else resolve(node.value)
    # A number that would change its spelling stays text: 0.10 may be a version, and the spec knows which.
    return value if value is None or isinstance(value, bool) or as_text(value) == node.value else node.value


def _in_a_name(setting: Setting) -> str:
    text = as_text(setting.value)
    if setting.key == MACHINE_KEY:
        return re.sub(r"[^a-z0-9_.-]+", "-", text.lower())
    if not re.fullmatch(r"[A-Za-z0-9_.-]{1,48}", text):
        readable = "-".join(re.findall("[A-Za-z0-9]+", text))[:32] or ("" if setting.value else "empty")
        text = f"{readable}-{digest(text, 6)}".lstrip("-")
    return f"{setting.key.rpartition('.')[2].replace('/', '-')}-{text}"


def _vary_error(key: str, message: str, *, code: str) -> InputError:
    return InputError.at(plain(f"--vary {key[:100]}"), plain(message), code=code)
