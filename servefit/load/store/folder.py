"""A folder of results. The newest run's files are at the top, and each earlier run has a subfolder."""

import contextlib
import fcntl
import itertools
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from ..result import RESULT_FILE

# The result comes last, so that a move that was cut short is taken up again.
RUN_FILES = ("requests/stage-*-part-*.csv", "timeline.csv", "report.html", RESULT_FILE)
UNKNOWN_RUN = "earlier"


def subfolder_name(run_id: str) -> str:
    """An id may come from someone else's file, so it must not act as a path."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", run_id)[:100] or UNKNOWN_RUN


class RunFolder:
    """One run's part of the folder. If a later run begins meanwhile, this one goes on in its subfolder."""

    def __init__(self, top: Path, run_id: str) -> None:
        self._top, self._subfolder = top, top / subfolder_name(run_id)

    @property
    def path(self) -> Path:
        return self._subfolder if os.path.isdir(self._subfolder) else self._top  # noqa: PTH112  # never raises

    def begin(self, result: str) -> None:
        with self._locked(), _replacing(self.path / RESULT_FILE, result):
            if self.path == self._top:
                self._move_earlier_run()

    def write(self, name: str, text: str) -> None:
        with self._locked(), _replacing(self.path / name, text):
            pass

    def _move_earlier_run(self) -> None:
        files = [file for pattern in RUN_FILES for file in self._top.glob(pattern)]
        try:
            name = subfolder_name(json.loads((self._top / RESULT_FILE).read_bytes())["run"]["id"])
        except (OSError, ValueError, LookupError, TypeError, RecursionError):
            name = UNKNOWN_RUN
        if not files or name == self._subfolder.name:
            return
        choices = (self._top / (f"{name}-{number}" if number > 1 else name) for number in itertools.count(1))
        place = next(each for each in choices if not each.is_file() and not (each / RESULT_FILE).exists())
        for file in files:
            moved = place / file.relative_to(self._top)
            moved.parent.mkdir(parents=True, exist_ok=True)
            file.rename(moved)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        self._top.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self._top, os.O_RDONLY)
        try:
            with contextlib.suppress(OSError):  # some network file systems cannot lock a folder
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            # gevent's os.close leaves a folder to the thread's event loop, which may never run, and so keeps the lock.
            os.closerange(descriptor, descriptor + 1)


@contextlib.contextmanager
def _replacing(path: Path, text: str) -> Iterator[None]:
    """The text is on the disk before the block runs, and gets its name after. No reader sees half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.new")
    try:
        draft.write_bytes(text.encode())
        yield
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
