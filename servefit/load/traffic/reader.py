"""Hands each record of a file to the reader of its format, and keeps what the whole file leaves open. Pure."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any

from ..config.prompts import NO_COLUMN, Prompts, RecordField
from . import chat
from .clock import Clock
from .entry import SUMMARY_ROW, FileEntry
from .formats import logs, tables
from .formats.columns import SOURCES, TableColumns, find_columns
from .values import (
    EMPTY,
    UNKNOWN,
    Json,
    RecordError,
    folded,
    plain,
    to_length,
    to_name,
    to_runs,
    to_text,
    unpacked,
)

MOST_LAYOUTS = 1000
SUMMARY = re.compile(
    r"\W*((\S+ )?(sub-?)?totals?( \(.*\))?|sum|summe|gesamt\w*|average|avg|mean|median|min|max|count|p\d\d|"
    r"overall|summary)\W*",
    re.IGNORECASE,
)
NESTED = re.compile(
    r"(usage\w*|request|response|body|params|metadata|input|output|model_?parameters)\.", re.I
)
TRACE_COLUMNS = ("prompt_tokens", "output_tokens", "cached_tokens", "session", "model", "time", "blocks")
TEXT_MAPPINGS = ("prompt", "messages", "request", "response")

_length = lru_cache(1 << 15, typed=True)(partial(to_length, what="token"))


def mapping_of(prompts: Prompts) -> dict[RecordField, str]:
    return (
        {"prompt": prompts.column, **(prompts.columns or {})}
        if prompts.column
        else dict(prompts.columns or {})
    )


def header_score(cells: list[str], prompts: Prompts) -> int:
    """Returns how many of a line's cells name a column that a request can be read from."""
    if any(len(cell) > 200 or cell.startswith(("{", "[{")) for cell in cells):
        return 0
    mapped = {plain(name) for column in mapping_of(prompts).values() for name in (column, *column.split(","))}
    known = sum(name in SOURCES or name in mapped for name in map(plain, cells))
    return len(cells) if logs.log_of(tuple(cells)) else known


class RecordReader:
    """Reads the records of one file."""

    def __init__(self, prompts: Prompts) -> None:
        self._mapping = mapping_of(prompts)
        self._is_table = not self._mapping.keys().isdisjoint(TEXT_MAPPINGS)
        self._paths = tuple(column for column in self._mapping.values() if "." in column)
        self._layouts: dict[tuple[str, ...], TableColumns] = {}
        self._sample: Sequence[Any] = ()
        self.clock = Clock(prompts.time_unit)
        self.place = ""  # of the record at hand, for messages
        self.errors: dict[str, str] = {}  # by a field that not every test needs
        self.first_untimed = ""  # the place of the first request without a time
        self.has_times = False  # even if they cannot be read

    def look_at(self, records: Sequence[Any]) -> None:
        """Takes the records that come next, so that a column is judged by more than one value."""
        self._sample = records

    def entries(self, record: Any) -> Iterator[FileEntry]:
        if isinstance(record, list):
            if record and isinstance(record[0], dict) and not chat.is_turn(record[0]):
                yield from self._each(record)
            else:
                yield from self._of_table(
                    {"messages" if record and chat.is_turn(record[0]) else "turns": record}, {}
                )
        elif not isinstance(record, dict):
            if _holds_log_record(text := to_text(record)):  # a log that was saved as .txt
                yield from self.entries(unpacked(text))
            elif text.isdecimal() and all(str(each).isdecimal() for each in self._sample):
                raise RecordError(
                    "it holds numbers, not prompts; for lengths, save a .csv with prompt_tokens on top"
                )
            else:
                yield FileEntry(tables.DATASET, [{"role": "user", "content": text}])
        elif not any(record.values()) and all(value in EMPTY for value in record.values()):
            return
        elif _is_summary(record):
            yield FileEntry(left_out=SUMMARY_ROW)
        else:
            yield from self._of_object(self._nested(record))

    def _each(self, records: list[Any]) -> Iterator[FileEntry]:
        self._sample = records[:100]
        for record in records:
            yield from self.entries(record)

    def _of_object(self, record: Json) -> Iterator[FileEntry]:
        if not self._is_table and (log := logs.log_of(tuple(record))):
            entry = FileEntry(log.name)
            log.read(entry, folded(record))
            entry.format = log.name
            if self._mapping and not entry.left_out:
                tables.read_columns(entry, record, self._only_mapped(record))
            yield from _one_for_each_prompt(entry)
        elif (inner := logs.records_in(record)) is not None and not self._holds_request(record):
            yield from self._each(list(inner))
        else:
            yield from self._of_table(record, self._mapping)

    def _holds_request(self, record: Json) -> bool:
        columns = find_columns([record], {})
        return columns.has_text or bool(columns["prompt_tokens"])

    def _of_table(self, record: Json, mapping: dict[RecordField, str]) -> Iterator[FileEntry]:
        columns = self._columns(record, mapping)
        entry = tables.read_record(record, columns)
        for name, message in columns.errors.items():
            if name == "time" or (name == "output_tokens" and entry.output_tokens < 0):
                self.errors.setdefault(name, f"{self.place}: {message}")
                self.has_times |= name == "time"
        return _one_for_each_prompt(entry)

    def _columns(self, record: Json, mapping: dict[RecordField, str]) -> TableColumns:
        keys = tuple(record)
        if (columns := self._layouts.get(keys)) is None:
            mapping = {name: self._if_present(column, record) for name, column in mapping.items()}
            alike = (each for each in self._sample if type(each) is dict and tuple(each) == keys)
            columns = find_columns([*(each for each in alike if not _is_summary(each))] or [record], mapping)
            if len(self._layouts) < MOST_LAYOUTS:
                self._layouts[keys] = columns
        return columns

    def _if_present(self, column: str, record: Json) -> str:
        """Returns `none` for a mapped column that this record lacks, if other records have it."""
        wanted = plain(column)
        if wanted in folded(record):
            return column
        others = [*self._layouts, *(self._nested(each) for each in self._sample if type(each) is dict)]
        return NO_COLUMN if any(wanted in map(plain, keys) for keys in others) else column

    def _only_mapped(self, record: Json) -> TableColumns:
        found = self._columns(record, self._mapping)
        columns = TableColumns()
        columns.update({name: found[name] for name in self._mapping})
        return columns

    def _nested(self, record: Json) -> Json:
        """Returns the record with `usage.prompt_tokens` inside `usage`, and each mapped path as a key."""
        for path in self._paths:
            value: Any = record
            for step in path.split(".") if path not in record else ():
                value = folded(value).get(plain(step))
            if value is not record and value is not None:
                record = record | {path: value}
        if not (flat := _flattened(tuple(record), self._paths)):
            return record
        nested = {key: value for key, value in record.items() if key not in flat}
        for key in flat:
            *outer, last = key.split(".")
            inner = nested
            for step in outer:
                given = unpacked(inner.get(step))
                inner[step] = given if isinstance(given, dict) else {}
                inner = inner[step]
            if record[key] not in EMPTY:
                inner[last] = record[key]
        return nested

    def seconds(self, entry: FileEntry) -> float:
        """Returns the entry's time, or NaN. An error is kept for later, unless earlier times could be read."""
        if "time" in self.errors:
            return math.nan
        if entry.time in EMPTY:
            self.first_untimed = self.first_untimed or self.place
            return math.nan
        self.has_times = True
        try:
            return self.clock.seconds([entry.time], entry.named_time_unit, entry.usual_time_unit)[0]
        except RecordError as error:
            if self.clock.has_started:
                raise
            self.errors["time"] = f"{self.place}: {error}"
            return math.nan

    def trace_columns(self, records: Sequence[Any]) -> dict[str, list[Any]] | None:
        """Reads a trace a column at a time, since it has millions of rows that all look alike.

        Returns what `entries` would find, or None if the rows must be read one by one.
        """
        columns = self._layouts.get(tuple(records[0])) if type(records[0]) is dict else None
        if not (columns and _is_plain_trace(columns)):
            return None
        if columns["time"] and not (self.clock.has_started or "time" in self.errors):
            return None
        try:
            if len(set(map(tuple, records))) > 1 or logs.log_of(tuple(records[0])):
                return None
            cells = {
                name: list(map(itemgetter(columns[name][0]), records))
                for name in TRACE_COLUMNS
                if columns[name]
            }
            is_timed, leftmost = "time" in cells and "time" not in self.errors, next(iter(records[0]))
            labels = (
                () if is_timed and columns["time"][0] == leftmost else set(map(itemgetter(leftmost), records))
            )
            if any(label in EMPTY or SUMMARY.fullmatch(str(label)) for label in labels):
                return None
            read: dict[str, Callable[[Any], Any]] = {"blocks": to_runs, "session": to_name, "model": to_name}
            found = {
                name: list(map(read.get(name, _length), each))
                for name, each in cells.items()
                if name != "time"
            }
            if min(found["prompt_tokens"]) <= 0 or UNKNOWN in found["output_tokens"]:
                return None
            found["time"] = (
                self.clock.seconds(cells["time"], None, "s") if is_timed else [math.nan] * len(records)
            )
        except (RecordError, TypeError):
            return None
        return found


def _one_for_each_prompt(entry: FileEntry) -> Iterator[FileEntry]:
    if entry.others:
        entry.prompt_tokens = entry.cached_tokens = UNKNOWN  # they are those of all the prompts together
        entry.output_tokens //= len(entry.others) + 1
    yield entry
    for text in entry.others:
        yield replace(entry, messages=[{"role": "user", "content": text}])


def _holds_log_record(text: str) -> bool:
    keys = folded(text)
    return bool(keys and (not SOURCES.isdisjoint(keys) or logs.log_of(tuple(keys))))


def _is_plain_trace(columns: TableColumns) -> bool:
    others = (name for name, keys in columns.items() if keys and name not in (*TRACE_COLUMNS, "total_tokens"))
    has_both = len(columns["prompt_tokens"]) == len(columns["output_tokens"]) == 1
    is_single = all(len(columns[name]) < 2 for name in TRACE_COLUMNS)
    return has_both and is_single and not (columns.cache_is_apart or any(others))


@lru_cache(maxsize=256)
def _flattened(keys: tuple[str, ...], mapped: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(key for key in keys if NESTED.match(key) and key not in mapped)


def _is_summary(record: Json) -> bool:
    """Says whether the row is a spreadsheet's total or average: such a label, and then only numbers."""
    label = next(filter(None, record.values()), None)
    if not (type(label) is str and len(label) < 40 and SUMMARY.fullmatch(label)):
        return False
    rest = [value for value in record.values() if value is not label and value not in EMPTY]
    return bool(rest) and all(re.fullmatch(r"[\d\W]*(E\+\d+)?", str(value)) for value in rest)
