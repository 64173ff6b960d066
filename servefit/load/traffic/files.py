"""Opens a prompt file, checks its size, and reads it a record at a time. Pure."""

import bz2
import contextlib
import gzip
import io
import lzma
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

from ..config.errors import RunFailed
from ..config.places import is_bucket
from ..config.prompts import MAX_PROMPT_FILE_BYTES, PromptFormat, Prompts, extensions
from ..store import explained, open_bucket
from .entry import Entry, Reader
from .formats import Records, read_csv, read_json, read_text
from .parquet import read_parquet
from .traces import batches, read_alike
from .values import Fault

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_LINES = 10_000_000
MAX_REPLAY_LINES = 2_000_000
LFS_POINTER = b"version https://git-lfs"
FORMATS: dict[str, PromptFormat] = {
    ".txt": "text",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "sharegpt",
    ".csv": "csv",
    ".tsv": "csv",
    ".parquet": "parquet",
}
TEXT_READERS: dict[PromptFormat, Callable[[TextIO, str | None], Records]] = {
    "text": read_text,
    "jsonl": read_json,
    "sharegpt": read_json,
    "csv": read_csv,
}


def _open_zip(path: Path, _: str) -> Any:
    with zipfile.ZipFile(path) as archive:
        members = [each for each in archive.namelist() if not each.endswith("/") and "__MACOSX" not in each]
        if len(members) != 1:
            raise Fault(f"as an archive, holds {len(members)} files; unpack it and name one")
        try:
            return archive.open(members[0])
        except RuntimeError:
            raise Fault("as an archive, is encrypted or packed in an unknown way; unpack it first") from None


OPENERS: dict[str, Callable[..., Any]] = {
    "": open,
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
    ".zstd": zstd.open,
    ".zip": _open_zip,
}


@contextlib.contextmanager
def local_copy(file: str) -> Iterator[Path]:
    if not is_bucket(file):
        yield Path(file).expanduser()
        return
    folder, _, name = file.rpartition("/")
    with tempfile.NamedTemporaryFile() as copy:
        with explained(f"read {file}"):
            found = open_bucket(folder).get(name)
            _check_size(file, found.meta["size"])
            copy.writelines(found.stream())
            copy.flush()
        yield Path(copy.name)


def read_entries(prompts: Prompts, path: Path, reader: Reader | None = None) -> Iterator[Entry]:
    name, reader = prompts.file or str(path), reader or Reader(prompts.column)
    extension, compression = (each.lower() for each in extensions(name))
    kind = prompts.format or FORMATS.get(extension)
    if not kind:
        raise RunFailed(
            f"{name}: cannot tell the format from the file extension; set format to text, jsonl, sharegpt, "
            "csv or parquet."
        )
    if kind == "text" and prompts.column:
        raise RunFailed(f"{name}: a text file has no columns; remove column, or set format.")
    most_lines = MAX_REPLAY_LINES if reader.clock else MAX_LINES
    with explained(f"read {name}"):
        _check_size(name, path.stat().st_size)
        try:
            if kind == "parquet":  # its compression is inside it, whatever its name says
                unit, records = "row", read_parquet(path, most_lines)
            else:
                _measure(name, path, compression, most_lines)
                unit, records = "line", _read_text_file(path, compression, kind, prompts.column)
            for batch in batches(records, prompts.column):
                alike = read_alike([record for _, record in batch], prompts.column, reader.clock)
                yield from alike or _one_by_one(batch, reader, unit)
        except UnicodeError:
            raise RunFailed(f"{name} is not UTF-8 text; save it as UTF-8.") from None
        except RecursionError:
            raise RunFailed(f"{name} is nested too deeply to be a prompt file.") from None
        except (EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile) as error:
            raise RunFailed(f"{name} cannot be unpacked ({error}); download or compress it again.") from None
        except Fault as fault:
            raise RunFailed(f"{name}, {fault}.") from None


def _one_by_one(records: list[tuple[int, Any]], reader: Reader, unit: str) -> Iterator[Entry]:
    for number, record in records:
        try:
            yield from reader.entries(record)
        except Fault as fault:
            raise Fault(f"{unit} {number}: {fault}") from None


def _read_text_file(path: Path, compression: str, kind: PromptFormat, column: str | None) -> Records:
    with io.TextIOWrapper(OPENERS[compression](path, "rb"), encoding="utf-8-sig") as file:
        yield from TEXT_READERS[kind](file, column)


def _measure(name: str, path: Path, compression: str, most_lines: int) -> None:
    """Counting takes a second where reading would take minutes."""
    size = feeds = returns = 0
    with OPENERS[compression](path, "rb") as file:
        while block := file.read(1 << 20):
            if not size and block.startswith(LFS_POINTER):
                raise RunFailed(f"{name} is only a pointer to the file; get that with `git lfs pull`.")
            size, feeds, returns = size + len(block), feeds + block.count(b"\n"), returns + block.count(b"\r")
            _check_size(name, size)
            if max(feeds, returns) > most_lines + 1:  # and a header
                purpose = " for a replay" if most_lines == MAX_REPLAY_LINES else ""
                raise RunFailed(
                    f"{name} has more than the {most_lines:,} lines allowed{purpose}; use a part of it."
                )


def _check_size(name: str, size: int) -> None:
    if size > MAX_PROMPT_FILE_BYTES:
        raise RunFailed(
            f"{name} is larger than {MAX_PROMPT_FILE_BYTES // 1024**3} GiB, unpacked; use a part of it."
        )
