"""Reads the single values of a prompt file: names, texts, lengths, and JSON inside a cell. Pure."""

import ast
import contextlib
import json
import re
import unicodedata
import zlib
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import orjson

from ..config.prompts import MAX_TOKENS

Json = dict[str, Any]

UNKNOWN = -1  # a count that the record does not give
EMPTY: tuple[Any, ...] = (None, "", [], {})
# As databases and spreadsheets write them.
NULLS = frozenset(("", "null", "none", "nan", "n/a", "na", "#n/a", "-", "\\n"))


class RecordError(Exception):
    """Says what is wrong with the file, and how to fix it."""


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """Returns a name without its letter case, spaces and punctuation."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).lower()))


def names(text: str) -> tuple[str, ...]:
    return tuple(map(plain, text.split()))


@lru_cache(maxsize=1024)
def _plain_keys(keys: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(plain, keys))


def folded(value: Any) -> Json:
    """Returns an object, which may be JSON text, with plain keys. Anything else gives an empty one."""
    if type(value) is not dict and (value is None or type(value := unpacked(value)) is not dict):
        return {}
    return dict(zip(_plain_keys(tuple(value)), value.values()))  # noqa: B905, as checking takes a third longer


def whole_object(value: Any, what: str) -> Json:
    """Returns an object with plain keys, as `folded` does. A cell that was cut or garbled is an error."""
    keys = folded(value)
    if not keys and is_broken_json(value):
        raise RecordError(f"the {what} {shown(value)} is not whole JSON; export the file again")
    return keys


def is_broken_json(value: Any) -> bool:
    return (
        type(value) is str and bool(re.match(r"""\s*\[?\s*\{\s*["']""", value)) and unpacked(value) is value
    )


def first(record: Json, *keys: str) -> Any:
    """Returns the first value under these keys that is not empty."""
    for key in keys:
        if (value := record.get(key)) or (value is not None and value not in EMPTY):
            return value
    return None


def listed(value: Any) -> list[Any]:
    """Returns a list, which may be JSON text. A value that stands alone is its only item."""
    value = unpacked(value)
    return value if isinstance(value, list) else [] if value in EMPTY else [value]


def are_texts(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(each, str) for each in value)


def shown(value: Any) -> str:
    return json.dumps(value, default=str)[:60]


def to_text(value: Any) -> str:
    if not isinstance(value, str | None):
        raise RecordError(f"a prompt must be text, not {shown(value)}")
    return (value or "").removeprefix("\ufeff")


def to_name(value: Any) -> str:
    """Returns the name of a session or a model, or nothing for an empty cell."""
    return "" if value is None else _name(str(value))


@lru_cache(maxsize=1024)
def _name(text: str) -> str:
    name = text.strip()[:256].encode(errors="replace").decode()
    return "" if name.lower() in NULLS else name


def strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        if value.strip():
            yield to_text(value)
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)


def unpacked(value: Any) -> Any:
    """Returns the list or object that a cell holds as JSON, or as Python prints it. Other values stay."""
    if type(value) is not str or not value[:20].lstrip().startswith(("[", "{")):
        return value
    with contextlib.suppress(ValueError):
        return orjson.loads(value)
    with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError):
        if value.startswith(("[{'", "{'", "['")):  # as pandas saves it
            return json.loads(json.dumps(ast.literal_eval(value)))
        return json.loads(value)  # which takes half a character
    return value


def to_json(value: Any) -> bytes:
    """Returns JSON in which any half of a character is replaced. Logs that shorten their texts leave those."""
    try:
        return orjson.dumps(value)
    except TypeError:
        try:
            return orjson.dumps(json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace")))
        except TypeError as error:
            raise RecordError(f"the request cannot be sent as JSON ({error}); remove that value") from None


def to_length(value: Any, what: str, least: int = 0) -> int:
    """Returns a number of tokens, or UNKNOWN for an empty value."""
    if type(value) is str and len(value) < 8 and value.isdecimal():
        value = int(value)
    if type(value) is int and least <= value <= MAX_TOKENS:
        return value
    if value is None or (written := unicodedata.normalize("NFKC", str(value)).strip()).lower() in NULLS:
        return UNKNOWN
    # A count is whole, so 1,200 has a thousands separator. 1.200 and 300,000 may have three decimals.
    if re.fullmatch(r"(?!\d{3},000$)[1-9]\d{0,2}([, '\u2019]\d{3})+(\.0{1,2}|,0{1,2})?", written):
        written = re.sub(r"[, '\u2019](?=\d{3})", "", written)
    is_number = re.fullmatch(r"\+?\d{1,7}([.,]0{1,2}|([.,]\d+)?[eE]\+?\d{1,2})?", written)
    tokens = float(written.replace(",", ".")) if is_number else -1
    if tokens % 1 or not least <= tokens <= MAX_TOKENS:
        raise RecordError(
            f"the {what} length {written[:40]!r} is not a whole number from {least} to {MAX_TOKENS}; "
            "write it in digits alone, or leave it empty"
        )
    return int(tokens)


def to_limit(value: Any) -> int:
    """Returns a request's limit on its output, or 0. For none, llama.cpp takes -1 and Langfuse logs `inf`."""
    return 0 if value in (None, -1, "-1", "inf") else max(to_length(value, "output", 1), 0)


def to_number(value: Any, what: str) -> float:
    if type(value) is float and -1e20 < value < 1e20:
        return value
    written = value
    if isinstance(value, str) and not value.replace(".", "").isdecimal():
        # Between thousands.
        value = re.sub(r"(?<=\d)([\s'\u2019](?=\d{3}\b)|,(?=\d{3}(,\d{3})*\.))", "", value)
        value = value if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", written) else value.replace(",", ".")
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        if -1e20 < (number := float(value)) < 1e20:
            return number
    raise RecordError(f"the {what} {shown(written)} is not a number; write it as 1234.5")


def to_runs(ids: Any) -> list[int] | None:
    """Returns a trace's blocks as pairs of a first id and a count, since most ids follow one another."""
    if not ids:
        return None
    if type(ids) is not list and type(ids := unpacked(ids)) is not list:
        raise RecordError(f"hash_ids must be a list, not {shown(ids)}")
    runs: list[int] = []
    start = following = -1
    for block in ids:
        if block != following or not runs:
            runs += start, following - start
            is_small = type(block) is int and 0 <= block < 1 << 53
            start = following = block if is_small else zlib.crc32(ascii(block).encode())
        following += 1
    return [*runs[2:], start, following - start] if runs else None


def to_pairs(pieces: Any, least: int) -> list[int]:
    """Returns the pairs of numbers in servefit's own trace as one flat list."""
    flat: list[int] = []
    for piece in listed(pieces):
        is_pair = type(piece) is list and list(map(type, piece)) == [int, int]
        if not (is_pair and least <= piece[0] < 1 << 32 and 0 <= piece[1] <= MAX_TOKENS):
            raise RecordError(f"{shown(piece)} is not a pair of whole numbers")
        flat += piece
    return flat
