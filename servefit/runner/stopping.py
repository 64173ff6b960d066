"""How `servefit run` stops an update without abandoning an operation that a cloud has begun.

A signal makes Pulumi cancel its providers' calls, while the cloud carries on. So the run first leaves a
file, by which the program begins no further step on a cloud, and signals once none is under way.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from servefit.spec.clouds import CLOUD_OF

STOP_FILE_VARIABLE = "SERVEFIT_STOP_FILE"
STOP_FILE, EVENT_LOG = "stop", "events"
STOPPABLE = ("up", "preview")
POLL_S = 0.2
BEGUN, ENDED = "resourcePreEvent", ("resOutputsEvent", "resOpFailedEvent")


class Stopper:
    """Asks one Pulumi command to stop, once and between its steps on a cloud. It never stops a destroy."""

    def __init__(self, pid: int, verb: str, folder: Path) -> None:
        self._pid, self._verb, self._folder = pid, verb, folder
        self._asked: set[int] = set()

    def poll(self) -> None:
        """Take the next step towards stopping. Call it until the command has ended."""
        if self._verb not in STOPPABLE:
            return
        if not (self._folder / STOP_FILE).exists():
            (self._folder / STOP_FILE).touch()  # a step that has just begun gets one poll to reach the log
        elif not cloud_steps_under_way(self._folder / EVENT_LOG):
            for pid in {self._pid, *self._local_load_tests()} - self._asked:
                self._asked.add(pid)
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGINT)

    def _local_load_tests(self) -> Iterator[int]:
        """Yield their pids. Pulumi cannot cancel a dynamic provider's step, and would wait for the whole test."""
        with contextlib.suppress(psutil.Error):
            for child in psutil.Process(self._pid).children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    if child.cmdline()[1:3] == ["-m", "servefit.load"]:
                        yield child.pid


def is_cloud_type(token: str) -> bool:
    return any(token.startswith(cloud.resource_types) for cloud in CLOUD_OF.values())


def stop_is_asked() -> bool:
    file = os.environ.get(STOP_FILE_VARIABLE)
    return file is not None and Path(file).exists()


def cloud_steps_under_way(event_log: Path) -> list[str]:
    """Return the names of the resources that a cloud is working on, from Pulumi's `--event-log`."""
    steps: set[tuple[str, str]] = set()
    lines = event_log.read_bytes().split(b"\n")[:-1] if event_log.exists() else []  # the last is unfinished
    for event in map(json.loads, lines):
        for kind in event.keys() & {BEGUN, *ENDED}:
            step = event[kind]["metadata"]
            if kind == BEGUN and is_cloud_type(step["type"]) and step["op"] not in ("same", "replace"):
                steps.add((step["urn"], step["op"]))
            else:
                steps.discard((step["urn"], step["op"]))
    return sorted(urn.rpartition("::")[2] for urn, _ in steps)


@contextlib.contextmanager
def watched(pulumi: "subprocess.Popen[str]", verb: str, folder: Path) -> Iterator[None]:
    """Keep a process beside the command, which ends it in good order if `servefit run` is killed.

    Left alone, Pulumi would die at its next line of output, and its plugins would run on without it.
    """
    pipes = [stream.fileno() for stream in (pulumi.stdout, pulumi.stderr) if stream]
    command = [sys.executable, "-m", __name__, str(pulumi.pid), verb, str(folder), *map(str, pipes)]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, pass_fds=pipes, start_new_session=True
    ) as watchdog:
        try:
            yield
        finally:
            if pulumi.poll() is not None:
                watchdog.kill()


def _watch(pid: str, verb: str, folder: str, *pipes: str) -> None:
    sys.stdin.read()  # ends when `servefit run` does
    readers = [threading.Thread(target=_discard, args=[int(pipe)]) for pipe in pipes]
    for reader in readers:
        reader.start()
    stopper = Stopper(int(pid), verb, Path(folder))
    while any(reader.is_alive() for reader in readers):
        stopper.poll()
        time.sleep(POLL_S)
    shutil.rmtree(folder, ignore_errors=True)


def _discard(pipe: int) -> None:
    while os.read(pipe, 1 << 16):
        pass


if __name__ == "__main__":
    _watch(*sys.argv[1:])
