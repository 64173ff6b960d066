"""The prompts of a file, in the compact form that the master sends to every worker. Pure."""

import itertools
import random
import zlib
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO
from typing import NamedTuple

import orjson

from ..config.prompts import UNIQUE_WORDS
from .chat import SYSTEM_ROLES, Json, text_of

Turn = tuple[str, int, int]  # a user's text, its tokens, and the tokens to ask for


class Row(NamedTuple):
    """One record of the file. Without `text`, it is a trace's, and has only lengths."""

    tokens: int
    output_tokens: int = 0  # 0 where the file gives none
    at: float = 0  # seconds after the file's first record; only for a replay
    blocks: list[int] | None = None  # a trace's prefix blocks, as pairs of a first id and a count
    text: str | None = None  # empty beside `messages`
    shares: bool = False  # its start may be found in the prefix cache, if another row has the same
    messages: list[Json] | None = None
    fields: Json | None = None
    later: list[Turn] | None = None

    @property
    def system(self) -> int | None:
        """Its system prompt's checksum."""
        has_one = self.messages and self.messages[0]["role"] in SYSTEM_ROLES
        return zlib.crc32(text_of(self.messages[0]).encode()) if self.messages and has_one else None

    @property
    def added_tokens(self) -> int:
        """The words that keep it out of the prefix cache."""
        if self.text is None:
            return 0
        return UNIQUE_WORDS * (2 if self.messages and self.messages[0]["role"] in SYSTEM_ROLES else 1)

    def longest_request(self, usual_output: int) -> int:
        """The tokens of its last turn, with their output. `usual_output` is asked for where it gives none."""
        tokens = self.tokens + self.added_tokens + (self.output_tokens or usual_output)
        for _, question, output in self.later or ():
            tokens += question + (output or usual_output)
        return tokens

    def to_line(self) -> bytes:
        used = 9 if self.text is not None else 4 if self.blocks else 3
        return orjson.dumps(self[:used], option=orjson.OPT_APPEND_NEWLINE)


@dataclass(frozen=True)
class PromptPool:
    """What the master prepares, so that workers need neither a tokenizer nor the prompt file."""

    words: list[str]  # of one token each
    rows: bytes = b""  # a JSON array on each line; as objects, a million rows would take ten times the memory
    salt: str = ""  # differs from run to run, even with the same seed
    parts: tuple[str, ...] = ()  # what requests have besides one text: "messages", "image_url", "tools", ...
    shares_prefixes: bool = False  # so hits in the server's prefix cache are part of the traffic
    common_systems: tuple[int, ...] = ()  # the system prompts that a server would always have in its cache
    in_order: bool = False  # the rows are never shuffled
    by_length: bytes = b""  # an array of the rows' numbers
    block_tokens: int = 0
    turns: int | None = None  # the most that a conversation has, if the user set that
    span_s: float = 0  # of a replay: from the first row to the last, at the file's own speed

    @property
    def size_bytes(self) -> int:
        return len(self.rows)

    @property
    def size(self) -> int:
        return self.rows.count(b"\n")


class Rows:
    """Finds a pool's rows by number."""

    def __init__(self, lines: bytes) -> None:
        self._lines = lines
        self._starts = array("I", itertools.accumulate(map(len, BytesIO(lines)), initial=0))

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, number: int) -> Row:
        return Row(*orjson.loads(self.line(number)))

    def line(self, number: int) -> bytes:
        return self._lines[self._starts[number] : self._starts[number + 1]]


def shuffled(size: int, rng: random.Random) -> Iterator[int]:
    """The numbers below `size`. Shuffling as it goes spares a stage a pause at its start."""
    rest = array("I", range(size))
    while rest:
        place = rng.randrange(len(rest))
        rest[place], rest[-1] = rest[-1], rest[place]
        yield rest.pop()
