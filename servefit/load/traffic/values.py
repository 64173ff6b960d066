"""Reads the single values of a prompt file: texts, lengths, times, and JSON inside a cell. Pure."""

import json
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import orjson

from ..config.prompts import MAX_TOKENS

EPOCH = datetime(1970, 1, 1)
EPOCH_IN_UTC = EPOCH.replace(tzinfo=UTC)
TICKS_PER_S = 10_000  # finer times would only make the pool larger
SECONDS_IN = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
UNIT_NAMES = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
UNIX_TIMES = (1.4e9, 2.6e9)  # from 2014 to 2052


class Fault(Exception):
    """What is wrong with the file, and how to fix it."""


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).lower()))


def shown(value: Any) -> str:
    return json.dumps(value, default=str)[:60]


def to_text(value: Any) -> str:
    if not isinstance(value, str | None):
        raise Fault(f"a prompt must be text, not {shown(value)}")
    return (value or "").encode(errors="replace").decode().removeprefix("\ufeff")


def strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        if value.strip():
            yield to_text(value)
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)


def unpacked(value: Any) -> Any:
    """Tables and logs often hold a list or an object as JSON text."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        try:
            return json.loads(value)
        except ValueError:
            pass
    return value


def sendable(value: Any) -> Any:
    """The value, with any half of a character replaced. Logs that shorten their texts leave those."""
    try:
        orjson.dumps([[value]])
    except TypeError:
        try:
            value = json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
            orjson.dumps([[value]])
        except TypeError as error:
            raise Fault(f"the request cannot be sent as JSON ({error}); remove that value") from None
    return value


def to_length(value: Any, what: str, least: int = 1) -> int:
    """0 for an empty value."""
    if type(value) is str and len(value) < 8 and value.isdecimal():
        value = int(value)
    if type(value) is int and least <= value <= MAX_TOKENS:
        return value
    written = unicodedata.normalize("NFKC", str("" if value is None else value)).strip()
    if not written:
        return 0
    # 1.000 and 1,000 are refused, since either may mean one or a thousand.
    is_number = re.fullmatch(r"\+?\d{1,7}([.,]0{1,2}|([.,]\d+)?[eE]\+?\d{1,2})?", written)
    tokens = float(written.replace(",", ".")) if is_number else -1
    if tokens % 1 or not least <= tokens <= MAX_TOKENS:
        raise Fault(
            f"the {what} length {written[:40]!r} is not a whole number from {least} to {MAX_TOKENS}; "
            "write it in digits alone, or leave it empty"
        )
    return int(tokens)


def traced_output(value: Any) -> int:
    """A request that failed has no output, but its prompt still loaded the server."""
    return 0 if value in (None, "") else to_length(value, "output", 0) or 1


def to_runs(ids: Any) -> list[int] | None:
    """Traces number their blocks as they meet them, so most ids follow one another."""
    if not ids:
        return None
    if type(ids) is not list and type(ids := unpacked(ids)) is not list:
        raise Fault(f"hash_ids must be a list, not {shown(ids)}")
    runs: list[int] = []
    first = following = -1
    for block in ids:
        if block != following or not runs:
            runs += first, following - first
            is_small = type(block) is int and 0 <= block < 1 << 53
            first = following = block if is_small else zlib.crc32(ascii(block).encode())
        following += 1
    return [*runs[2:], first, following - first]


def to_number(value: Any, what: str = "time") -> float:
    if isinstance(value, str) and "," in value and not re.search(r",\d{3}\b", value):
        value = value.replace(",", ".")
    try:
        if -1e20 < (number := float(value)) < 1e20:
            return number
    except (ValueError, TypeError, OverflowError):
        pass
    raise Fault(f"the {what} {shown(value)} is not a number; write it as 1234.5")


class Clock:
    """Turns a file's times into seconds after its first record, whose time settles the unit of them all."""

    def __init__(self, unit: str | None) -> None:
        self._unit = unit
        self._read: Callable[[Any], float] = to_number
        self._origin = self._ticks = 0.0  # the ticks in one of the file's units
        self.assumed: str | None = None  # the unit, where the file did not tell it

    def seconds(self, value: Any, named_unit: str | None, usual_unit: str) -> float:
        return self.all_seconds([value], named_unit, usual_unit)[0]

    def all_seconds(self, values: list[Any], named_unit: str | None, usual_unit: str) -> list[float]:
        if None in values:
            raise Fault("a replay needs the time of each request; add a `timestamp`")
        if not self._ticks:
            self._start(values[0], named_unit, usual_unit)
        origin, ticks = self._origin, self._ticks
        return [round((time - origin) * ticks) / TICKS_PER_S for time in map(self._read, values)]

    def _start(self, value: Any, named_unit: str | None, usual_unit: str) -> None:
        if re.search(r"\d[-/:]\d", str(value)):
            self._read, self._unit = _date_seconds, "s"
        self._origin, (earliest, latest) = self._read(value), UNIX_TIMES
        unix = (unit for unit, size in SECONDS_IN.items() if earliest < self._origin * size < latest)
        unit = self._unit or named_unit or next(unix, None)
        self.assumed = None if unit else UNIT_NAMES[usual_unit]
        self._ticks = SECONDS_IN[unit or usual_unit] * TICKS_PER_S


def _date_seconds(value: Any) -> float:
    try:
        date = value
        if not isinstance(date, datetime):
            date = datetime.fromisoformat(value.strip().removesuffix(" UTC").replace("/", "-"))
        return (date - (EPOCH_IN_UTC if date.tzinfo else EPOCH)).total_seconds()
    except (ValueError, AttributeError):
        raise Fault(
            f"the time {shown(value)} is not an ISO date; write it as 2026-01-05 09:00:00.1"
        ) from None
