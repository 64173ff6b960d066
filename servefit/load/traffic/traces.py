"""Reads a trace a column at a time, since it has millions of rows that all look alike. Pure."""

import itertools
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any

from .columns import Keys, Layout, layout_of
from .entry import Entry
from .formats import Records
from .values import Clock, Fault, to_length, to_runs, traced_output

BATCH_ROWS = 128
KNOWN_LENGTHS = 1 << 15

_prompt_tokens = lru_cache(KNOWN_LENGTHS, typed=True)(partial(to_length, what="prompt", least=0))
_output_tokens = lru_cache(KNOWN_LENGTHS, typed=True)(traced_output)


def batches(records: Records, column: str | None) -> Iterator[list[tuple[int, Any]]]:
    """A record that has text may be large, so it comes alone."""
    for first in records:
        yield [first, *itertools.islice(records, BATCH_ROWS - 1)] if _layout(first[1], column) else [first]


def read_alike(records: list[Any], column: str | None, clock: Clock | None) -> list[Entry] | None:
    """What `Reader` would find in them, or None if they must be read one by one, as to name a faulty one."""
    if not (layout := _layout(records[0], column)):
        return None
    outputs, nothing = layout.output_lengths or layout.limits, itertools.repeat(None)
    if max(map(len, (layout.input_lengths, outputs, layout.times))) > 1:
        return None

    def cells(keys: Keys) -> Iterable[Any]:
        return map(itemgetter(keys[0]), records) if keys else [None] * len(records)

    try:
        if len(set(map(tuple, records))) > 1:
            return None
        columns: dict[str, Iterable[Any]] = {
            "tokens": map(_prompt_tokens, cells(layout.input_lengths)),
            "output_tokens": map(_output_tokens, cells(outputs)),
            "blocks": map(to_runs, cells(layout.blocks)) if layout.blocks else nothing,
        }
        if clock:
            times = list(cells(layout.times))
            columns["at"] = clock.all_seconds(times, layout.named_time_unit, layout.usual_time_unit)
        fields = (columns.get(name, itertools.repeat(usual)) for name, usual in Entry._field_defaults.items())
        return list(map(tuple.__new__, itertools.repeat(Entry), zip(*fields, strict=False)))
    except (Fault, TypeError):
        return None


def _layout(record: Any, column: str | None) -> Layout | None:
    layout = layout_of(tuple(record), column) if type(record) is dict else None
    return layout if layout and layout.has_only_lengths else None
