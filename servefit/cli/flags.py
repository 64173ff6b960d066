"""Reads the flags of spec/flags.py into the keys of a stack file, and those into a model."""

import argparse
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from servefit.fit import ENGINES
from servefit.fit.counts import count, count_or_auto
from servefit.problems import InputError, Problem, did_you_mean
from servefit.spec.flags import FLAGS, LEVELS, SEARCH_KEYS, CommandFlag, FlagNames, Kind

if TYPE_CHECKING:  # pydantic is slow to import
    from pydantic import BaseModel

Model = TypeVar("Model", bound="BaseModel")
Config = dict[str, Any]


def add_flags(group: argparse._ActionsContainer, flags: Iterable[CommandFlag]) -> None:
    levels = None
    for flag in flags:
        options: dict[str, Any] = {"dest": flag.key, "help": flag.help, "default": None}
        if flag.kind in ("on", "on-off"):
            options["action"] = "store_true" if flag.kind == "on" else argparse.BooleanOptionalAction
        else:
            options |= {"metavar": flag.metavar, "action": "append" if flag.kind == "targets" else "store"}
        if flag.key == "inference.engine":
            options |= {"type": str.lower, "choices": ENGINES}
        if flag.kind == "list":
            levels = levels or group.add_mutually_exclusive_group()
            levels.add_argument(flag.name, **options)
        else:
            group.add_argument(flag.name, **options)


def positive(
    expected: str, kind: Callable[[str], float] = float, most: float = 1e9
) -> Callable[[str], float]:
    """Returns an argparse type for a number above zero."""

    def read(text: str) -> float:
        with suppress(ValueError):
            if 0 < (number := kind(text.strip().removeprefix("$"))) <= most:
                return number
        raise argparse.ArgumentTypeError(f"{text!r} is not {expected}")

    return read


def config_of(args: argparse.Namespace) -> Config:
    """Returns the sections of a stack file with the keys that the flags set, and no others."""
    config: Config = {}
    errors = []
    for flag in FLAGS.values():
        if (given := getattr(args, flag.key, None)) is None:
            continue
        *parents, name = flag.key.split(".")
        section = config
        for parent in parents:
            section = section.setdefault(parent, {})
        try:
            section[name] = READERS[flag.kind](given)
        except ValueError as error:
            errors.append(Problem(flag.name, str(error), code="invalid-value"))
    if errors:
        raise InputError(*errors)
    if "stages" in config.get("loadTest", {}):
        _list_stages(config["loadTest"])
    return config


def validated(model: type[Model], config: Config, section: str = "") -> Model:
    """Returns the model of a config, or of its `section`. Errors are worded as for a stack file."""
    from pydantic import ValidationError

    from servefit.stackfile.errors import problems_of

    try:
        return model.model_validate(config)
    except ValidationError as error:
        raised = (each.get("ctx", {}).get("error") for each in error.errors())
        keyed = {str(each): each.args[0] for each in raised if isinstance(each, ValueError) and each.args}
        problems = (
            replace(each, path=f"{section}{each.path}", message=keyed.get(each.message, each.message))
            for each in problems_of(error, model)
        )
        raise InputError(*problems) from None


@contextmanager
def errors_in_flags(names: FlagNames) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        problems = dict.fromkeys(map(names.in_flags, error.problems))
        raise InputError(*problems, warnings=map(names.in_flags, error.warnings)) from None


def _list_stages(test: Config) -> None:
    """Turns the flags of a stage into one stage for each level, and gives a search its share of them."""
    from servefit.load.config.stages import MAX_STAGES
    from servefit.load.config.workload import DEFAULT_USERS

    stage = test.pop("stages")
    key = next(filter(stage.__contains__, LEVELS), None)
    if "search" in test:
        test["search"] |= {name: stage[name] for name in SEARCH_KEYS if name in stage}
        if not key and stage.keys() - SEARCH_KEYS:
            message = "its stages take --duration, not --requests or --spawn-rate"
            raise InputError.at("--search", message, code="conflicting-flags")
        if not key:
            return
    levels = stage[key] if key else DEFAULT_USERS
    if len(levels) > MAX_STAGES:
        message = (
            f"lists {len(levels)} stages, and a run has at most {MAX_STAGES}. List fewer, or use --search."
        )
        raise InputError.at(f"--{key}", message, code="too-many-stages")
    test["stages"] = [stage | {key or "users": level} for level in levels]


def _reader(read: Callable[[str], object], expected: str) -> Callable[[str], object]:
    def reader(text: str) -> object:
        try:
            return read(text)
        except ValueError:
            raise ValueError(f"{text!r:.40} is not {expected}.") from None

    return reader


_tokens = _reader(count, "a number of tokens, such as 512 or 2k")


def _lengths(text: str) -> object:
    if text.lstrip().startswith("{"):  # as in a stack file, for a distribution
        return _json(text)
    low, dash, high = text.partition("-")
    return {"min": _tokens(low), "max": _tokens(high)} if dash and low else _tokens(text)


def _search(text: str) -> Config:
    by, _, span = text.partition("=")
    low, dash, high = span.rpartition("-")
    return {"by": by} | ({"min": low} if dash else {}) | ({"max": high} if span else {})


def _json(text: str) -> Config:
    example = """Give an object, as in '{"temperature": 0}'."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"is not JSON ({error}). {example}") from None
    if not isinstance(value, dict):
        raise ValueError(f"is not a JSON object. {example}")
    return value


def _targets(texts: list[str]) -> Config:
    from servefit.load.config.slo import Slo

    known = {name.replace("_", ""): field.alias or name for name, field in Slo.model_fields.items()}
    limits: Config = {}
    for pair in ",".join(texts).split(","):
        name, _, limit = pair.partition("=")
        if not (key := known.get(re.sub(r"[\s_-]", "", name.lower()))):
            hint, keys = did_you_mean(name, known.values()), ", ".join(known.values())
            raise ValueError(f"{name!r:.40} is not a target.{hint} Write KEY=LIMIT with one of: {keys}.")
        if limits.setdefault(key, limit) != limit:
            raise ValueError(f"{key} is given twice with different limits. Keep one.")
    return limits


READERS: dict[Kind, Callable[[Any], object]] = {
    "text": str,
    "choice": str.lower,
    "number": _reader(float, "a number"),
    "whole": _reader(int, "a whole number"),
    "tokens": _tokens,
    "context": _reader(count_or_auto, "a number of tokens, such as 8192 or 32k, or auto"),
    "lengths": _lengths,
    "list": lambda text: text.split(","),
    "search": _search,
    "targets": _targets,
    "json": _json,
    "on": bool,
    "on-off": bool,
}
