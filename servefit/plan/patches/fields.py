"""The fields of a pod template, as Kubernetes 1.34 describes them. scripts/pod_fields.py writes the table.

A type is `[key]Item` for a list that merges by that key, `[]Item` for one that is replaced whole, `{}Value` for
a map, `A|B|` for a choice, or a name.
"""

import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from servefit.problems import Problem
from servefit.spec.units import QUANTITY
from servefit.stackfile.keys import nearest

TABLE = Path(__file__).with_name("pod_fields.json")
ROOT_TYPE = "PodTemplateSpec"
DIRECTIVE = "$patch"

_SCALARS: dict[str, tuple[tuple[type, ...], str]] = {
    "string": ((str,), "text. Put it in quotes"),
    "integer": ((int,), "a whole number, without quotes"),
    "boolean": ((bool,), "true or false, without quotes"),
    "IntOrString": ((int, str), "a number or a name"),
}


@functools.cache
def _table() -> dict[str, Any]:
    return dict(json.loads(TABLE.read_text(encoding="utf-8")))


def list_parts(kind: str) -> tuple[str, str]:
    """Returns a list's merge key, which may be empty, and its items' type."""
    key, _, item = kind[1:].partition("]")
    return key, item


def child_type(kind: str, key: str) -> str:
    """Returns the type of a field, or nothing for an unknown key."""
    return kind[2:] if kind.startswith("{}") else _table().get(kind, {}).get(key, "")


def field_errors(value: Any, path: str, kind: str = ROOT_TYPE) -> Iterator[Problem]:
    """Yields the unknown keys and wrong types in a patch. No message quotes a value, since it may be a secret."""
    if kind.startswith("["):
        yield from _in_list(value, path, kind)
    elif kind.startswith("{}") or kind in _table():
        yield from _in_mapping(value, path, kind)
    elif kind == "Quantity":
        if not QUANTITY.fullmatch(str(value)):
            yield Problem(path, "must be a quantity, as in 2, 500m or 24Gi.", code="invalid-value")
    elif "|" in kind:
        if value not in (choices := kind.split("|")[:-1]):
            yield Problem(path, f"must be one of {', '.join(filter(None, choices))}.", code="invalid-value")
    elif type(value) not in _SCALARS[kind][0]:
        yield Problem(path, f"must be {_SCALARS[kind][1]}.", code="invalid-value")


def _in_list(value: Any, path: str, kind: str) -> Iterator[Problem]:
    if not isinstance(value, list):
        yield Problem(path, "must be a list, as in [one, two].", code="invalid-value")
        return
    key, item_type = list_parts(kind)
    for index, item in enumerate(value):
        place = f"{path}[{index}]"
        if key and item == {DIRECTIVE: "replace"}:
            continue
        if isinstance(item, dict) and key and item.get(key) is None:
            yield Problem(place, f"needs a `{key}`, by which this list is merged.", code="missing-value")
        elif isinstance(item, dict) and DIRECTIVE in item and (not key or item[DIRECTIVE] == "replace"):
            yield Problem(place, f"cannot take this `{DIRECTIVE}`. Remove it.", code="bad-patch-directive")
        else:
            yield from field_errors(item, place, item_type)


def _in_mapping(value: Any, path: str, kind: str) -> Iterator[Problem]:
    if not isinstance(value, dict):
        yield Problem(
            path, "must be a mapping, with its `key: value` lines indented below.", code="invalid-value"
        )
        return
    for key, item in value.items():
        place = f"{path}.{str(key)[:100]}"
        if key == DIRECTIVE:
            yield from field_errors(item, place, "delete|replace|")
        elif not (inner := child_type(kind, key)):
            yield Problem(
                place, f"is not a field of Kubernetes' {kind}. {_hint(str(key), kind)}", code="unknown-key"
            )
        elif item is not None:
            yield from field_errors(item, place, inner)


def _hint(key: str, kind: str) -> str:
    known = _table()[kind]
    if (kind, key) == ("PodSpec", "template"):
        return "A patch is for the pod's template itself, so leave out the outer `spec` and `template`."
    if meant := nearest(key, known):
        return f"Did you mean {meant}?"
    for holder, place in (("PodSpec", "`spec`"), ("ObjectMeta", "`metadata`"), ("Container", "a container")):
        if kind in (ROOT_TYPE, "PodSpec") and child_type(holder, key):
            return f"It belongs under {place}."
    return f"The valid keys here are {', '.join(known)}."
