"""Turns pydantic's errors into problems at config paths. No message quotes a value, unless a validator does."""

import re
from collections.abc import Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from servefit.problems import Problem
from servefit.stackfile.keys import fields_of, nearest, paths_in

MAX_PROBLEMS = 50
MAX_MESSAGE = 1000
INVALID = "invalid-value"

_SEPARATOR = re.compile(r"(?<=\S)[:=]|\s")  # in a key, what follows it is a value, and may be a secret
_EXPECTED = {
    kind: expected
    for kinds, expected in {
        "model_type model_attributes_type dict_type": "a mapping, with its `key: value` lines indented below",
        "tuple_type list_type set_type frozen_set_type": "a list, as in [one, two]",
        "int_type int_parsing int_from_float int_parsing_size": "a whole number in plain digits, as in 4096",
        "float_type float_parsing finite_number": "a number with no unit or comma, as in 0.5",
        "bool_type bool_parsing": "true or false",
        "string_type": "text, in quotes if necessary",
        "string_too_short": "text that is not empty",
        "string_too_long": "text of at most {max_length:,} characters",
        "too_short": "a list of at least {min_length:,}",
        "too_long": "a list of at most {max_length:,}, which is the limit",
        "greater_than": "above {gt:,}",
        "greater_than_equal": "at least {ge:,}",
        "less_than": "below {lt:,}",
        "less_than_equal": "at most {le:,}",
        "multiple_of": "a multiple of {multiple_of}",
        "byte_size byte_size_unit byte_size_type": "a size, as in 24Gi or 16.1GB",
        "literal_error": "{expected}",
    }.items()
    for kind in kinds.split()
}


def problems_of(error: ValidationError, model: type[BaseModel]) -> list[Problem]:
    by_path: dict[str, list[tuple[ErrorDetails, Any]]] = {}
    found = error.errors(include_url=False)
    for details in found[:MAX_PROBLEMS]:
        path, holder = _follow(model, details["loc"])
        by_path.setdefault(path, []).append((details, holder))
    # What fails inside a value says more than the forms of a union that the value does not have at all.
    inner = [
        path for path in by_path if not any(each.startswith((f"{path}.", f"{path}[")) for each in by_path)
    ]
    problems = []
    for path in inner:
        code, message = _explained(by_path[path], path, model)
        problems.append(Problem(path, _shortened(message), code=code))
    if len(found) > MAX_PROBLEMS:
        message = f"has {len(found) - MAX_PROBLEMS:,} more problems. Fix these first."
        problems.append(Problem("config", message, code="too-many-errors"))
    return problems


def _follow(annotation: Any, location: Sequence[int | str]) -> tuple[str, Any]:
    """The path without pydantic's names for the forms of a union, and the type that holds its last step."""
    path, holder = "", annotation
    for step in location:
        forms = _forms(annotation)
        if len(forms) > 1:
            named = (form for form in forms if getattr(form, "__name__", "?").lower() in str(step).lower())
            annotation = next(named, Any)
        elif step != "[key]":
            holder = forms[0]
            if isinstance(holder, type) and issubclass(holder, BaseModel):
                annotation = fields_of(holder).get(str(step), Any)
            else:
                annotation = (get_args(holder) or (Any, Any))[get_origin(holder) is dict]
            path += f"[{step}]" if isinstance(step, int) else f".{_SEPARATOR.split(step.strip())[0][:100]}"
    return path.removeprefix(".") or "config", holder


def _forms(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Annotated:
        return _forms(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [form for part in get_args(annotation) if part is not NoneType for form in _forms(part)]
    return [annotation]


def _explained(errors: list[tuple[ErrorDetails, Any]], path: str, root: type[BaseModel]) -> tuple[str, str]:
    """Returns the code and the message for all the errors at one path."""
    for details, holder in errors:
        if details["type"] == "extra_forbidden":
            return "unknown-key", f"is not a known key. {_hint(str(details['loc'][-1]), path, holder, root)}"
        if details["loc"][-1:] == ("[key]",) and _SEPARATOR.search(str(details["input"])):
            return INVALID, "is not written as `key: value`, with a colon and a space after a key of one word"
        if details["type"] == "missing":
            return "missing-value", "is required; add it, or check its spelling and indentation"
        if details["type"] not in _EXPECTED:
            return INVALID, details["msg"].removeprefix("Value error, ")
    expected = ", or ".join(dict.fromkeys(_expected(details) for details, _ in errors))
    details = errors[0][0]
    if details["input"] is None:
        return INVALID, f"is empty; remove it, or give {expected}"
    choices = re.findall("'(.*?)'", expected) if details["type"] == "literal_error" else []
    meant = choices and nearest(str(details["input"]), choices)
    return INVALID, f"must be {expected}" + (f". Did you mean {meant}?" if meant else "")


def _expected(details: ErrorDetails) -> str:
    bounds = details.get("ctx", {})
    whole = {
        name: int(each) for name, each in bounds.items() if isinstance(each, float) and each.is_integer()
    }
    return _EXPECTED[details["type"]].format_map(bounds | whole)


def _hint(key: str, path: str, holder: type[BaseModel], root: type[BaseModel]) -> str:
    known = list(fields_of(holder))
    if key.lower().partition(".")[0] == "servefit":
        return "Write each key in full under `config:`, as in servefit:inference."
    if re.search("[:=]", key):
        return "Write it as `key: value`, with a colon and a space, and no namespace inside a section."
    first, dot, _ = key.replace("[", ".").partition(".")
    if dot and (section := nearest(first, known)):
        return (
            f"Keys cannot contain dots. Indent the rest under {section}, or use `pulumi config set --path`."
        )
    meant = nearest(key, known, cutoff=0.85)
    if not meant and (elsewhere := _elsewhere(key, path, root)):
        return f"Did you mean {' or '.join(elsewhere)}? Check the indentation."
    meant = meant or nearest(key, known)
    return f"Did you mean {meant}?" if meant else f"The valid keys here are {', '.join(known)}."


def _elsewhere(key: str, path: str, root: type[BaseModel]) -> list[str]:
    """Up to three places that have this key: those in the same section first, then the shallowest."""
    paths = list(paths_in(root))
    name = nearest(key, (each.rpartition(".")[2] for each in paths), cutoff=0.9)
    places = [each for each in paths if each.rpartition(".")[2] == name]
    section = re.split(r"[.\[]", path)[0]
    return sorted(places, key=lambda place: (not place.startswith(f"{section}."), place.count(".")))[:3]


def _shortened(message: str) -> str:
    end = MAX_MESSAGE // 5
    return message if len(message) <= MAX_MESSAGE else f"{message[:end]} ... {message[-end:]}"
