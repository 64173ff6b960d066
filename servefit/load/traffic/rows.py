"""A file's requests without their text, held by column. As objects they would take ten times the memory. Pure."""

import itertools
import math
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..config.prompts import UNIQUE_WORDS
from ..config.workload import Workload

# What a row's `flags` say.
SHARES = 1  # its text may be found in the prefix cache, if another row starts alike
HAS_TEXT = 2
HAS_PREFIXES = 4  # the file gave them, even if they are none
HAS_MEDIA = 8
EMBEDS = 16
IN_BLOCKS = 32  # its prefixes are counted in blocks, until their size is known


Pairs = Sequence[int]  # flat


class TableRow(NamedTuple):
    """One request, or the first of a conversation."""

    tokens: int
    output_tokens: int = 0  # 0 where the file gives none
    at: float = 0
    session: int = 0  # these two index the table's names, of which the first is empty
    model: int = 0
    flags: int = 0
    text: int = 0  # where its text is stored
    system: int = 0  # the piece that its system prompt ends in
    fewest_tokens: int = 0  # of its text, where `tokens` is only an estimate
    logged_tokens: int = 0  # of a prompt whose text is there too
    cached: int = 0  # one more than the logged cached tokens, or 0 where the file gives none
    reasoning_tokens: int = 0
    prefixes: Pairs = ()  # the pieces that it starts with, each an id and its tokens
    later: Pairs = ()  # the tokens that each later turn asks and gets


TYPES = dict(zip(TableRow._fields, "IIdIIBqqIIIIqI", strict=True))
LISTS = ("prefixes", "later")


class RequestTable:
    """A column that holds only zeros takes no memory."""

    def __init__(self, packed: Mapping[str, Any] | None = None) -> None:
        packed = packed or {}
        self._columns = {name: array(kind, packed.get(name, b"")) for name, kind in TYPES.items()}
        self._ends = {name: array("I", packed.get(f"{name} ends", b"")) for name in LISTS}
        self.sessions: list[str] = packed.get("sessions", [""])
        self.models: list[str] = packed.get("models", [""])
        self._size = len(self._columns["tokens"])

    def packed(self) -> dict[str, Any]:
        """Returns the table in a form that can be sent to a worker."""
        arrays = self._columns | {f"{name} ends": ends for name, ends in self._ends.items()}
        stored = {name: each.tobytes() for name, each in arrays.items()}
        return stored | {"sessions": self.sessions, "models": self.models}

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, number: int) -> TableRow:
        values = [
            column[number] if column else 0 for name, column in self._columns.items() if name not in LISTS
        ]
        return TableRow._make([*values, *(self.pairs(name, number) for name in LISTS)])

    def __iter__(self) -> Iterator[TableRow]:
        columns = (self.lists(name) if name in LISTS else self.column(name) for name in TYPES)
        return map(TableRow._make, zip(*columns, strict=True))

    def has(self, name: str) -> bool:
        return bool(self._columns[name])

    def column(self, name: str) -> Sequence[Any]:
        return self._columns[name] or bytes(self._size)

    def pairs(self, name: str, number: int) -> Pairs:
        ends = self._ends[name]
        return self._columns[name][ends[number - 1] if number else 0 : ends[number]] if ends else ()

    def lists(self, name: str) -> Iterator[Pairs]:
        if not (ends := self._ends[name]):
            return itertools.repeat((), self._size)
        return map(self._columns[name].__getitem__, map(slice, itertools.chain([0], ends), ends))

    def append(self, rows: Sequence[TableRow]) -> None:
        if rows:
            self.extend(dict(zip(TYPES, zip(*rows, strict=True), strict=True)))

    def extend(self, columns: Mapping[str, Sequence[Any]]) -> None:
        """Adds rows. A column that is not given gets zeros."""
        added = len(columns["tokens"])
        for name, column in self._columns.items():
            values = columns.get(name, ())
            if not (column or name == "tokens" or any(values)):
                continue
            if name in LISTS:
                ends = self._ends[name]
                ends.extend(itertools.repeat(0, self._size - len(ends)))
                sizes = map(len, values) if values else itertools.repeat(0, added)
                ends.extend(itertools.islice(itertools.accumulate(sizes, initial=len(column)), 1, None))
                column.extend(itertools.chain.from_iterable(values))
            else:
                column.extend(itertools.repeat(0, self._size - len(column)))
                column.extend(values or itertools.repeat(0, added))
        self._size += added

    def replace(self, name: str, values: Iterable[Any]) -> None:
        """Gives a column new values. Those of a table that this one was copied from stay."""
        column = array(TYPES[name])
        if name in LISTS:
            ends = array("I")
            for pairs in values:
                column.extend(iter(pairs))
                ends.append(len(column))
            self._ends[name] = ends if column else array("I")
        else:
            column.extend(iter(values))
        self._columns[name] = column if name in LISTS or name == "tokens" or any(column) else column[:0]

    def take(self, numbers: Sequence[int]) -> "RequestTable":
        """Returns a table of these rows, in this order."""
        taken = RequestTable({"sessions": self.sessions, "models": self.models})
        taken._size = len(numbers)
        if numbers == range(self._size):
            taken._columns, taken._ends = dict(self._columns), dict(self._ends)
            return taken
        for name, column in self._columns.items():
            if column and name in LISTS:
                taken.replace(name, map(self.pairs, itertools.repeat(name), numbers))
            elif column:
                taken.replace(name, map(column.__getitem__, numbers))
        return taken


@dataclass(frozen=True)
class PromptPool:
    """What the master prepares, so that workers need neither a tokenizer nor the prompt file."""

    words: list[str]  # of one token each
    rows: dict[str, Any] = field(default_factory=dict)  # a packed RequestTable
    texts: bytes = b""
    salt: str = ""  # differs from run to run, even with the same seed
    parts: tuple[str, ...] = ()  # what requests have besides one text: "messages", "image_url", "tools", ...
    shares_prefixes: bool = False  # so hits in the server's prefix cache are part of the traffic
    common: tuple[int, ...] = ()  # the pieces that a server would always have in its cache
    by_length: bytes = b""  # an array of the rows' numbers; without it, the rows are sent in their own order
    models: tuple[str, ...] = ()  # those of the logged ones that are asked for
    span_s: float = 0  # from the first row to the last, at the file's own speed

    @property
    def size_bytes(self) -> int:
        return len(self.texts) + sum(map(len, self.rows.values()))


def added_tokens(flags: int, system: int) -> int:
    """Returns how many words keep a row's text out of the prefix cache."""
    return (2 * UNIQUE_WORDS if system else UNIQUE_WORDS) if flags & HAS_TEXT else 0


def request_tokens(table: RequestTable, workload: Workload, *, fewest: bool = False) -> Sequence[int]:
    """Returns the tokens of each row's last request with its output: the likely ones, or the fewest possible."""
    length, prompts = workload.output_length, table.column("tokens")
    usual = 0 if workload.embeds else length.min if fewest else length.max
    if table.has("fewest_tokens"):
        if fewest:
            prompts = [
                least or own for least, own in zip(table.column("fewest_tokens"), prompts, strict=True)
            ]
        added = map(added_tokens, table.column("flags"), table.column("system"))
        prompts = [own + more for own, more in zip(prompts, added, strict=True)]
    if table.has("later"):
        turns = (
            sum(later[::2]) + sum(each or usual for each in later[1::2]) for later in table.lists("later")
        )
        prompts = [own + more for own, more in zip(prompts, turns, strict=True)]
    shared = workload.prompts.shared_prefix_tokens
    rows = zip(prompts, table.column("output_tokens"), strict=True)
    return array("I", (shared + own + (output or usual) for own, output in rows))


def in_pairs(flat: Pairs) -> Iterator[tuple[int, int]]:
    return zip(flat[::2], flat[1::2], strict=True)


def first_tokens(pieces: Pairs, tokens: int, scale: float = 1) -> list[int]:
    """Returns the pieces that hold a prompt's first tokens, with each one's size multiplied by `scale`."""
    kept: list[int] = []
    for at in range(0, len(pieces), 2):
        if tokens <= 0:
            break
        size = math.ceil(pieces[at + 1] * scale)
        kept += pieces[at], size if size < tokens else tokens
        tokens -= size
    return kept
