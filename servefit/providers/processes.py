"""Processes that outlive Pulumi, known by a pid file. The start time in it tells a reused pid apart."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from servefit.load.config.server_log import first_error

GRACE_S = 20
LOG_LINES = 15


@dataclass(frozen=True)
class Daemon:
    """`stem` is the path of its pid file and its log, less the ending."""

    stem: str

    @property
    def pid_file(self) -> Path:
        return Path(f"{self.stem}.pid")

    @property
    def log_file(self) -> Path:
        return Path(f"{self.stem}.log")

    def start(self, command: Sequence[str], env: Mapping[str, str], folder: str) -> str:
        self.stop()  # one that an interrupted `up` never recorded
        self.pid_file.parent.mkdir(parents=True, exist_ok=True)
        with self.log_file.open("wb") as log:
            child = subprocess.Popen(
                command,
                cwd=folder,
                env={**os.environ, **env},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Pulumi kills the provider's process group when it exits
            )
        identity = _identity(psutil.Process(child.pid))
        self.pid_file.write_text(identity)
        return identity

    def find(self) -> psutil.Process | None:
        with contextlib.suppress(FileNotFoundError, ValueError, psutil.Error):
            recorded = self.pid_file.read_text()
            process = psutil.Process(int(recorded.partition("@")[0]))
            if _identity(process) == recorded and _is_running(process):
                return process
        return None

    def stop(self) -> None:
        members: set[psutil.Process] = set()  # one that is ending closes its log before it frees its port
        for ending in (signal.SIGTERM, signal.SIGKILL):
            members.update(self._group())
            for process in members:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.send_signal(ending)
            deadline = time.monotonic() + GRACE_S
            while (any(map(_is_running, members)) or self._group()) and time.monotonic() < deadline:
                time.sleep(0.05)
        self.pid_file.unlink(missing_ok=True)

    def log_tail(self) -> str:
        log = self.log_file.read_text(errors="replace")
        return first_error(log) or "\n".join(log.splitlines()[-LOG_LINES:])

    def _group(self) -> list[psutil.Process]:
        """Children can outlive the process and keep its GPUs. Then its log, which they hold open, marks them."""
        members, is_alive, log = [], bool(self.find()), str(self.log_file.resolve())
        leader = self.pid_file.read_text().partition("@")[0] if self.pid_file.exists() else None
        for process in psutil.process_iter() if leader else ():
            with contextlib.suppress(ProcessLookupError, psutil.Error):
                if str(os.getpgid(process.pid)) != leader or not _is_running(process):
                    continue
                if is_alive or log in (file.path for file in process.open_files()):
                    members.append(process)
        return members


def _is_running(process: psutil.Process) -> bool:
    # Linux calls it a zombie once its main thread has ended, while other threads still hold its port and GPUs.
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    return False


def _identity(process: psutil.Process) -> str:
    # On Linux the start time is reckoned from the boot time, which moves when the clock is set.
    started = process.create_time() - psutil.boot_time() if psutil.LINUX else process.create_time()
    return f"{process.pid}@{started:.2f}"
