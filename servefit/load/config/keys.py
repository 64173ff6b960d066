"""The keys of settings: the value at a path, and messages that a command can say with its flags."""

from collections.abc import Callable, Mapping
from string import Formatter
from typing import Any


def dig(node: Any, *keys: str) -> Any:
    """Returns the value under these keys, or None. A list's keys are its indexes, as text."""
    for key in keys:
        if isinstance(node, list):
            node = {str(index): item for index, item in enumerate(node)}
        node = node.get(key) if isinstance(node, Mapping) else None
    return node


class KeyedText(str):
    """Text written with each key in braces, as in "give {prompts.file} too". It reads as with plain keys.

    Raise it as `ValueError(KeyedText(...))`. The template must hold no text of the user's.
    """

    template: str

    def __new__(cls, template: str) -> "KeyedText":
        text = super().__new__(cls, _fill(template, str))
        text.template = template
        return text


def worded(text: str, name_of: Callable[[str], str]) -> str:
    """Returns the text with `name_of(key)` for each of its keys. Plain text has none."""
    return _fill(text.template, name_of) if isinstance(text, KeyedText) else text


def _fill(template: str, name_of: Callable[[str], str]) -> str:
    return "".join(words + (name_of(key) if key else "") for words, key, *_ in Formatter().parse(template))
