"""Reads and writes YAML as Pulumi does. The syntax is left to libyaml, from which Pulumi's parser was ported.

No error quotes the file, which may hold a secret.
"""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any, NoReturn

import yaml

from servefit.problems import InputError

# How large a stack's config may be. The load test's own limits are in `servefit.load`.
MAX_BYTES = 1024 * 1024
MAX_DEPTH = 40
MAX_VALUES = 20_000

TOO_LARGE = (
    f"is larger than the limit of {MAX_BYTES // 2**20} MiB or {MAX_VALUES:,} values, after YAML aliases are expanded. "
    "Keep long content in files, as with loadTest.prompts.file or inference.configFiles."
)
TOO_DEEP = f"is nested deeper than the limit of {MAX_DEPTH} levels. Check its brackets and indentation."

Steps = tuple[str | int, ...]
Scalar = str | int | float | bool | None

_WORDS: dict[str, Scalar] = {
    spelling: value
    for word, value in {"true": True, "false": False, "null": None, "~": None, "": None}.items()
    for spelling in (word, word.title(), word.upper())
}
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_INTEGER = re.compile(
    r"[-+]?(0x[0-9a-f]{1,16}|0b[01]{1,64}|0o?[0-7]{1,22}|0|[1-9][0-9]{0,18})", re.IGNORECASE
)
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_TIME = re.compile(
    r"(\d{4})-(\d\d?)-(\d\d?)(?:([Tt ])(\d\d?):(\d\d?):(\d\d?)(\.\d+)?(Z|[-+]\d\d:\d\d)?)?", re.ASCII
)
_QUOTE_IT = "Put the value in quotes."
_HINTS = {  # by a part of libyaml's message
    "tab character": "Indent with spaces, not tabs.",
    "cannot start any token": "Indent with spaces, not tabs. Remove ``` lines. Quote a value that starts with @ or %.",
    "mapping values are not allowed": "Check the indentation, and quote a value that holds a colon and a space.",
    "expected ':'": "Write each line as `key: value`, with a space after the colon.",
    "unexpected ':'": "Give the key a value, or remove it.",
    "escape": "Write a backslash within 'single quotes'.",
    "expected ','": "Close the bracket, and separate its items with commas.",
    "nesting depth": f"The file {TOO_DEEP}",
    "end of stream": "Close the quotes.",
}


@dataclass
class Document:
    value: Any = None
    respelled: dict[Steps, str] = field(default_factory=dict)  # words, such as 1.10, that Pulumi changes
    ignored_from: int | None = None  # the line of a second document


def read_yaml(path: Path) -> Document:
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        message = f"cannot be read: {error.strerror}. Give a file's path, as in stacks/Pulumi.local.yaml."
        raise InputError.at(path, message, code="unreadable-file") from None
    if len(content) > MAX_BYTES:
        raise InputError.at(path, TOO_LARGE, code="too-large")
    try:
        return _Reader(path, yaml.parse(content, yaml.CSafeLoader)).read()
    except yaml.reader.ReaderError as error:
        lines = content[: error.position].split(b"\n")
        place = f"line {len(lines)}, column {len(lines[-1]) + 1}"
        message = f"{place} is not readable text ({error.reason}). Save the file as UTF-8."
    except yaml.MarkedYAMLError as error:
        hint = next((text for part, text in _HINTS.items() if part in str(error.problem)), None)
        start = f", {error.context} from {_place(error.context_mark)}" if error.context_mark else ""
        message = f"{_place(error.problem_mark)} is not valid YAML: {error.problem}{start}. "
        message += hint or "Check the indentation, quotes and brackets there."
    raise InputError.at(path, message, code="invalid-yaml")


def texts_within_limits(value: object, path: str) -> list[str]:
    """Every key and text at any depth. It stops at the first limit, however far YAML's aliases would go on."""
    texts, letters = [], 0
    pending = [(value, 0)]
    for each, depth in pending:  # grows as it is walked
        if isinstance(each, str):
            texts.append(each)
            letters += len(each)
        elif isinstance(each, dict | list):
            items = [*each, *each.values()] if isinstance(each, dict) else each
            pending += [(item, depth + 1) for item in items]
        if depth > MAX_DEPTH or len(pending) > MAX_VALUES or letters > MAX_BYTES:
            raise InputError.at(path, TOO_DEEP if depth > MAX_DEPTH else TOO_LARGE, code="too-large")
    return texts


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def as_yaml(value: object) -> str:
    return yaml.dump(
        value, Dumper=_Dumper, default_flow_style=None, sort_keys=False, allow_unicode=True, width=100
    )


class _Dumper(yaml.SafeDumper):
    """Also quotes the texts, such as 1e3 and 09, that are numbers to Pulumi and not to PyYAML."""

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        ambiguous = tag.endswith(":str") and resolve(value) != value
        return super().represent_scalar(tag, value, "'" if ambiguous else style)


def _place(mark: Any) -> str:
    return f"line {mark.line + 1}, column {mark.column + 1}"


class _Reader:
    """Builds the values from libyaml's events. PyYAML's own loader has no limits, and crashes on deep nesting."""

    def __init__(self, path: Path, events: Iterator[Any]) -> None:
        self._path, self._events = path, events
        self._document = Document()
        self._anchors: dict[str, Any] = {}
        self._values = 0

    def read(self) -> Document:
        next(self._events)
        start = next(self._events)
        if isinstance(start, yaml.DocumentStartEvent):
            if start.version not in (None, (1, 1)):
                self._refuse(start, "names a YAML version that Pulumi does not read. Remove the line.")
            self._document.value = self._node(next(self._events), (), in_flow=False)
            texts_within_limits(self._document.value, str(self._path))
            next(self._events)
            if isinstance(following := next(self._events), yaml.DocumentStartEvent):
                self._document.ignored_from = following.start_mark.line + 1  # type: ignore[union-attr]
        return self._document

    def _node(self, event: Any, steps: Steps, in_flow: bool) -> Any:
        self._count(event, 1)
        if len(steps) > MAX_DEPTH:
            self._refuse(event, TOO_DEEP)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                self._refuse(
                    event, f"starts with *, but no &anchor with that name is defined above it. {_QUOTE_IT}"
                )
            return self._anchors[event.anchor]
        self._anchors.pop(event.anchor, None)  # it cannot hold itself
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event, steps, in_flow)
        elif isinstance(event, yaml.MappingStartEvent):
            value = self._mapping(steps, bool(event.flow_style))
        else:
            items = enumerate(self._items())
            value = [self._node(item, (*steps, index), bool(event.flow_style)) for index, item in items]
        self._anchors[event.anchor] = value
        return value

    def _count(self, event: Any, values: int) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            self._refuse(event, f"is where the file {TOO_LARGE}")

    def _items(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _mapping(self, steps: Steps, in_flow: bool) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        keys: dict[str, Any] = {}  # their events
        for event in self._items():
            name = self._node(event, (*steps, ""), in_flow)
            if isinstance(name, dict | list):
                self._refuse(
                    event,
                    f"has a mapping or a list as a key, which is how YAML reads {{{{ name }}}}. {_QUOTE_IT}",
                )
            key = "<nil>" if name is None else as_text(name)
            if keys.setdefault(key, event) is not event:
                self._refuse(
                    event, f"repeats the key of {_place(keys[key].start_mark)}. Keep one, or merge the two."
                )
            mapping[key] = self._node(next(self._events), (*steps, key), in_flow)
        merges = mapping.pop("<<", [])
        for merged in merges if isinstance(merges, list) else [merges]:
            if not isinstance(merged, dict):
                self._refuse(keys["<<"], "merges with <<, which takes a mapping or a list of mappings.")
            self._count(keys["<<"], len(merged))
            mapping.update({key: value for key, value in merged.items() if key not in mapping})
        return mapping

    def _scalar(self, event: Any, steps: Steps, in_flow: bool) -> object:
        word = event.value
        if in_flow and not event.style and "?" in word:
            self._refuse(event, f"holds a ?, which Pulumi does not read between brackets. {_QUOTE_IT}")
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            self._refuse(event, f"starts with !, which makes it a YAML tag. {_QUOTE_IT}")
        if event.tag or event.style:
            return word
        value = resolve(word)
        if isinstance(value, float) and math.isnan(value):
            self._refuse(event, "is not a finite number, so Pulumi refuses it. Give one, or remove the key.")
        if value is not None and not isinstance(value, bool) and as_text(value) != word:
            self._document.respelled[steps] = word
        return value

    def _refuse(self, event: Any, message: str) -> NoReturn:
        raise InputError.at(self._path, f"{_place(event.start_mark)} {message}", code="invalid-yaml")


def resolve(word: str) -> Scalar:
    """Returns what an unquoted word means to Pulumi, whose Go library follows neither YAML 1.1 nor 1.2."""
    if word in _WORDS:
        return _WORDS[word]
    if _NOT_FINITE.fullmatch(word):
        return math.nan
    if word[0] not in "+-.0123456789":
        return word
    digits = word.replace("_", "")
    if _INTEGER.fullmatch(digits):
        whole = int(digits, 8 if re.match("[-+]?0[0-7]", digits) else 0)
        return whole if abs(whole) < 2**63 else _number(float(whole))
    if _FLOAT.fullmatch(digits) and math.isfinite(float(digits)):
        return _number(float(digits))
    return _time(word) or word


def _number(value: float) -> int | float:
    """Go's JSON writes 2.0 as 2."""
    return int(Decimal(repr(value))) if value.is_integer() and abs(value) < 1e21 else value


def _time(word: str) -> str | None:
    """A date reaches the program as Go prints it."""
    match = _TIME.fullmatch(word)
    if not match or bool(match[9]) != (match[4] in ("T", "t")):
        return None
    year, month, day, hour, minute, second = (int(match[group] or 0) for group in (1, 2, 3, 5, 6, 7))
    try:
        moment = datetime(year, month, day, hour, minute, second)
    except ValueError:
        return None
    offset = (match[9] or "Z").replace(":", "")
    zone = "+0000 UTC" if offset[1:] in ("", "0000") else f"{offset} {offset}"
    return f"{moment}{(match[8] or '')[:10].rstrip('0').rstrip('.')} {zone}"
