"""A process that ends Pulumi's command in good order if `servefit run` is killed.

Left alone, Pulumi would die at its next line of output, and its plugins would run on without it.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from servefit.runner.stopping import POLL_S, Stopper


@contextlib.contextmanager
def watched(pulumi: "subprocess.Popen[str]", verb: str, folder: Path) -> Iterator[None]:
    """Keep a watchdog beside the command for as long as the block runs."""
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


def main(pid: str, verb: str, folder: str, *pipes: str) -> None:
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
    main(*sys.argv[1:])
