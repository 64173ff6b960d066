"""Splits a text file into records: lines, JSON values or the rows of a table. Pure."""

import contextlib
import csv
import io
import itertools
import json
import re
from collections.abc import Generator, Iterator
from typing import Any, TextIO

import orjson

from ..config.prompts import Prompts
from .reader import header_score
from .values import RecordError

MAX_RECORD_LETTERS = 16_000_000
BLOCK_LETTERS = 1 << 20
HEADER_SEARCH_LINES = 20
DELIMITERS = ",;\t|"
NO_DELIMITER = "\x1f"
CODE_FENCE = "```"
NUL_ERROR = "it holds a NUL byte, as UTF-16 does; save it as UTF-8 text"

Records = Iterator[tuple[int, Any]]  # each with the line that it starts on


def _lines(file: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_RECORD_LETTERS), ""), 1):
        if "\0" in line:
            raise RecordError(f"line {number}: {NUL_ERROR}")
        if len(line) == MAX_RECORD_LETTERS:
            raise RecordError(f"line {number}: it is longer than {MAX_RECORD_LETTERS:,} characters; split it")
        yield line


def read_text(file: TextIO, _: Prompts) -> Records:
    return ((number, line.strip()) for number, line in enumerate(_lines(file), 1) if line.strip())


def read_json(file: TextIO, _: Prompts) -> Records:
    """Yields the items of one list, or values one after another. A whole data set would not fit in memory."""
    parse, gap = json.JSONDecoder().raw_decode, re.compile(rf"(?:[\s,\ufeff]|{CODE_FENCE}\w*)*+")
    text, at, line = file.read(BLOCK_LETTERS), 0, 1
    if "\0" in text:
        raise RecordError(f"near its start: {NUL_ERROR}")
    if in_list := _opens_list_of_records(text[gap.match(text).end() :]):  # type: ignore[union-attr]
        text = text.replace("[", " ", 1)
    in_lines = not in_list
    while True:
        if in_lines:
            at, line, in_lines = yield from _json_lines(text, at, line)
        start = end = gap.match(text, at).end()  # type: ignore[union-attr]
        line += text.count("\n", at, start)
        if in_list and text.startswith("]", start):
            in_list, at = False, start + 1
            continue
        try:
            record, end = parse(text, start)
        except json.JSONDecodeError as error:
            if len(text) - start < MAX_RECORD_LETTERS and (more := file.read(BLOCK_LETTERS)):
                text, at = text[start:] + more, 0
                continue
            if start == len(text) and not in_list:
                return
            line += text.count("\n", start, error.pos)
            reason = "the list is never closed" if start == len(text) else error.msg.removesuffix(" at")
            raise RecordError(f"line {line}: this is not JSON ({reason}); fix it, or set format") from None
        yield line, record
        line, at = line + text.count("\n", start, end), end


def _json_lines(text: str, at: int, line: int) -> Generator[tuple[int, Any], None, tuple[int, int, bool]]:
    """Reads fast for as long as each line is one value. Returns where it stopped, and whether they all were."""
    while (end := text.find("\n", at)) >= 0:
        try:
            yield line, orjson.loads(text[at:end])
        except orjson.JSONDecodeError:
            if text[at:end].strip():
                return at, line, False
        at, line = end + 1, line + 1
    return at, line, True


def _opens_list_of_records(text: str) -> bool:
    """A list of messages is one record."""
    with contextlib.suppress(ValueError):
        first = json.JSONDecoder().raw_decode(text[1:].lstrip())[0]
        if isinstance(first, dict) and first.keys() in ({"role", "content"}, {"from", "value"}):
            return False
    return text.startswith("[")


def read_csv(file: TextIO, prompts: Prompts) -> Records:
    lines = _lines(file)
    top = list(itertools.islice(lines, HEADER_SEARCH_LINES))
    if not any(map(str.strip, top)) and len(top) < HEADER_SEARCH_LINES:
        return
    skipped, delimiter, header = _find_header(top, prompts)
    csv.field_size_limit(MAX_RECORD_LETTERS)
    body = itertools.chain(top[skipped:], lines)
    delimiter = delimiter if len(header) > 1 else NO_DELIMITER  # a lone column's commas are text
    rows = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True)
    line, width, no_records = skipped + 1, len(header), (header, [CODE_FENCE])
    try:
        for row in rows:
            cells = list(map(str.strip, row))
            if len(cells) > width and any(cells[width:]):
                raise RecordError(
                    f"line {line}: it has more cells than the header; quote a prompt that holds {delimiter!r}"
                )
            if any(cells) and cells not in no_records:
                yield line, dict(zip(header, cells if len(cells) == width else cells + [""] * width))  # noqa: B905
            line = skipped + rows.line_num + 1
    except csv.Error as error:
        raise RecordError(f'line {line}: this is not CSV ({error}); write a " inside quotes as ""') from None


def _find_header(top: list[str], prompts: Prompts) -> tuple[int, str, list[str]]:
    """Returns the lines up to and with the header, its delimiter and its names. A title may stand above it."""
    found = []
    for (number, line), delimiter in itertools.product(enumerate(top, 1), DELIMITERS):
        cells = next(csv.reader(io.StringIO(line[:16384]), delimiter=delimiter, skipinitialspace=True), [])
        cells = [cell.strip() for cell in cells]
        known, width = header_score(cells, prompts), sum(map(bool, cells))
        # A title such as "Prompts" looks like a header of one column.
        found.append(
            ((known > 0 and width > 1, known > 0, 0 if known else width, -number, known), delimiter, cells)
        )
    (*_, before, _), delimiter, header = max(found, key=lambda each: each[0])
    if twice := [name for name in header if header.count(name) > 1 and header_score([name], prompts)]:
        raise RecordError(f"line {-before}: two columns are named {twice[0]}; rename one")
    return -before, delimiter, header
