"""A run on this machine: the master in this process, and its workers as child processes."""

import os
import socket
import subprocess
import sys
from pathlib import Path

from ..config.settings import RunSettings
from ..result import Result
from .master import run_master

LOOPBACK = "127.0.0.1"


class _Workers:
    """As the master's watcher, it keeps the master from waiting for a worker that has died."""

    def __init__(self, count: int, host: str, port: int) -> None:
        # The path is this package's own, since it may not be installed.
        path = os.pathsep.join(filter(None, [str(Path(__file__).parents[3]), os.environ.get("PYTHONPATH")]))
        self._processes = [
            subprocess.Popen(
                [sys.executable, "-P", "-m", "servefit.load.worker.process", host, str(port)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": path},
                start_new_session=True,  # Ctrl-C is for the master, which then gathers their last reports
            )
            for _ in range(count)
        ]

    def failure(self) -> str | None:
        ended = [process.returncode for process in self._processes if process.poll() is not None]
        return f"A worker process ended with status {ended[0]}." if ended else None

    def ready(self) -> bool:
        return True

    def disruptions(self) -> list[str]:
        return []

    def replicas(self) -> None:
        return None

    def end(self) -> None:
        for process in self._processes:
            process.kill()
            process.wait()


def run_locally(settings: RunSettings) -> Result:
    if not settings.workers:
        return run_master(settings)
    port = settings.master_port or _free_port()
    host = LOOPBACK if settings.bind_host in ("*", "0.0.0.0", "::") else settings.bind_host
    workers = _Workers(settings.workers, host, port)
    try:
        return run_master(settings.model_copy(update={"master_port": port}), workers)
    finally:
        workers.end()


def _free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])
