"""Opens a prompt file, checks its size, and reads it a record at a time."""

import bz2
import contextlib
import gzip
import io
import lzma
import math
import sys
import tempfile
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

from ..config.errors import RunFailed, printable
from ..config.places import is_bucket
from ..config.prompts import MAX_PROMPT_FILE_BYTES, PromptFormat, Prompts, extensions
from ..store import explained, open_bucket
from .parquet import read_parquet
from .records import Records, read_csv, read_json, read_text
from .values import RecordError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_LINES = 10_000_000
PROGRESS_AFTER_S, PROGRESS_EVERY_S = 0.5, 0.2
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
TEXT_READERS: dict[PromptFormat, Callable[[TextIO, Prompts], Records]] = {
    "text": read_text,
    "jsonl": read_json,
    "sharegpt": read_json,
    "csv": read_csv,
}


def _open_zip(path: Path, _: str) -> Any:
    with zipfile.ZipFile(path) as archive:
        members = [each for each in archive.namelist() if not each.endswith("/") and "__MACOSX" not in each]
        if len(members) != 1:
            raise RecordError(f"as an archive, holds {len(members)} files; unpack it and name one")
        try:
            return archive.open(members[0])
        except RuntimeError:
            raise RecordError(
                "as an archive, is encrypted or packed in an unknown way; unpack it first"
            ) from None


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


@contextlib.contextmanager
def open_records(prompts: Prompts, path: Path) -> Iterator[tuple[str, Records]]:
    """Yields what the file's places are called, and its records. Errors within become RunFailed."""
    name = prompts.file or str(path)
    extension, compression = (each.lower() for each in extensions(name))
    if not (kind := prompts.format or FORMATS.get(extension)):
        raise RunFailed(
            f"{name}: cannot tell the format from the file extension; set format to text, jsonl, sharegpt, "
            "csv or parquet."
        )
    if kind == "text" and (prompts.column or prompts.columns):
        raise RunFailed(f"{name}: a text file has no columns; name none, or set format.")
    with explained(f"read {name}"), contextlib.closing(ProgressBar(path.name)) as bar:
        _check_size(name, path.stat().st_size)
        try:
            if kind == "parquet":  # its compression is inside it, whatever its name says
                yield "row", read_parquet(path, MAX_LINES, bar.show)
                return
            size = _measure(name, path, compression)
            with io.TextIOWrapper(OPENERS[compression](path, "rb"), encoding="utf-8-sig") as file:
                records = TEXT_READERS[kind](file, prompts)
                yield "line", bar.following(records, lambda: file.buffer.tell() / size)
        except UnicodeError:
            raise RunFailed(f"{name} is not UTF-8 text; save it as UTF-8.") from None
        except RecursionError:
            raise RunFailed(f"{name} is nested too deeply to be a prompt file.") from None
        except (EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile) as error:
            raise RunFailed(f"{name} cannot be unpacked ({error}); download or compress it again.") from None
        except RecordError as error:
            raise RunFailed(f"{name}, {error}.") from None


class ProgressBar:
    """Shows on a terminal how much of a file has been read, once that takes a while."""

    def __init__(self, name: str) -> None:
        self._name = printable(name)[:30]
        self._due = time.monotonic() + PROGRESS_AFTER_S if sys.stderr.isatty() else math.inf
        self._is_shown = False

    def following(self, records: Records, share: Callable[[], float]) -> Records:
        def followed() -> Records:
            for record in records:
                if time.monotonic() >= self._due:
                    self.show(share())
                yield record

        return records if self._due == math.inf else followed()

    def show(self, share: float) -> None:
        if (now := time.monotonic()) >= self._due:
            self._due, self._is_shown = now + PROGRESS_EVERY_S, True
            bar = ("#" * round(share * 30)).ljust(30, "-")
            print(f"\rReading {self._name} [{bar}] {share:4.0%}", end="", file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._is_shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def _measure(name: str, path: Path, compression: str) -> int:
    """Returns the unpacked size. Counting takes a second where reading past a limit would take minutes."""
    size = lines = 0
    with OPENERS[compression](path, "rb") as file:
        while block := file.read(1 << 20):
            if not size and block.startswith(LFS_POINTER):
                raise RunFailed(f"{name} is only a pointer to the file; get that with `git lfs pull`.")
            size, lines = size + len(block), lines + (block.count(b"\n") or block.count(b"\r"))
            _check_size(name, size)
            if lines > MAX_LINES + 1:  # and a header
                raise RunFailed(f"{name} has more than the {MAX_LINES:,} lines allowed; use a part of it.")
    return size


def _check_size(name: str, size: int) -> None:
    if size > MAX_PROMPT_FILE_BYTES:
        raise RunFailed(
            f"{name} is larger than {MAX_PROMPT_FILE_BYTES // 1024**3} GiB, unpacked; use a part of it."
        )
