"""Checked access to the values of a Hugging Face config."""

from collections.abc import Mapping
from typing import Any

Config = Mapping[str, Any]

MAX_LAYERS = 1024
MAX_SIZE = 2**31


class Unreadable(Exception):
    """Completes the sentence "X cannot be sized: ..."."""


def size(config: Config, *keys: str, default: int | None = None, limit: int = MAX_SIZE) -> int:
    """Returns the first of `keys` that is set. Zero counts as unset."""
    for key in keys:
        if value := config.get(key):
            if type(value) not in (int, float) or not 1 <= value <= limit:
                raise Unreadable(f"{key} is {value!r:.40}, not a number from 1 to {limit}")
            return int(value)
    if default is None:
        raise Unreadable(f"its config has no {keys[0]}")
    return default


def factor(config: Config, key: str, default: float = 1) -> float:
    value = config.get(key) or default
    if type(value) not in (int, float) or not 0 < value <= MAX_SIZE:
        raise Unreadable(f"{key} is {value!r:.40}, not a positive number")
    return float(value)


def section(config: Config, *keys: str) -> Config:
    """Returns the first of `keys` that is set, without its nulls."""
    for key in keys:
        if value := config.get(key):
            if not isinstance(value, Mapping):
                raise Unreadable(f"{key} is {value!r:.40}, not an object")
            return {name: each for name, each in value.items() if each is not None}
    return {}


def listed(config: Config, key: str, at_least: int = 0) -> list[Any]:
    """Returns the list at `key`. One with an entry for each layer may go on to describe the draft layers."""
    value = config.get(key) or []
    if not isinstance(value, list):
        raise Unreadable(f"{key} is {value!r:.40}, not a list")
    if 0 < len(value) < at_least:
        raise Unreadable(f"{key} does not list its {at_least} layers")
    return value
