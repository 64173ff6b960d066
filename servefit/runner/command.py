"""Pulumi's command line, out of the reach of signals.

A second Ctrl-C ends Pulumi at once, and what it was creating then bills outside its state. So Pulumi runs in
a session of its own, an update is asked to stop just once and between its steps on a cloud, and a destroy never.
"""

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from pulumi.automation import CommandResult, OnOutput, PulumiCommand
from pulumi.automation.errors import create_command_error

from servefit.runner.stopping import EVENT_LOG, POLL_S, STOP_FILE, STOP_FILE_VARIABLE, Stopper, watched

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
LOCKING = ("up", "destroy")
LONG = (*LOCKING, "preview")
HEARTBEAT_S = 30


class ShieldedCommand(PulumiCommand):
    signals = 0  # how many have come within `catching_signals`
    limit_reached: Callable[[], bool] = staticmethod(bool)  # ends an update as a signal does

    @property
    def stopping(self) -> bool:
        return bool(self.signals) or self.limit_reached()

    @contextlib.contextmanager
    def catching_signals(self) -> Iterator[None]:
        def count(*_: object) -> None:
            self.signals += 1

        under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        caught = [number for number in ENDING_SIGNALS if not (under_nohup and number == signal.SIGHUP)]
        before = {number: signal.signal(number, count) for number in caught}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def run(
        self,
        args: list[str],
        cwd: str,
        additional_env: Mapping[str, str],
        on_output: OnOutput | None = None,
        on_error: OnOutput | None = None,
    ) -> CommandResult:
        with tempfile.TemporaryDirectory(prefix="servefit-") as name:
            folder, env = Path(name), dict(additional_env)
            if args[0] == "up":
                args = [*args, "--event-log", str(folder / EVENT_LOG)]
                env |= {STOP_FILE_VARIABLE: str(folder / STOP_FILE), "PULUMI_DEBUG_COMMANDS": "true"}
            result = self._run(args, cwd, env, folder, on_output, on_error)
            if result.code < 0 and args[0] in LOCKING and "--stack" in args:
                # It was killed, and its lock would stop the destroy.
                self._run(["cancel", "--yes", "--stack", args[args.index("--stack") + 1]], cwd, env, folder)
        if result.code:
            raise create_command_error(result)
        return result

    def _run(
        self,
        args: list[str],
        cwd: str,
        env: Mapping[str, str],
        folder: Path,
        on_output: OnOutput | None = None,
        on_error: OnOutput | None = None,
    ) -> CommandResult:
        stdout: list[str] = []
        stderr: list[str] = []
        with subprocess.Popen(
            [self.command, "--non-interactive", *args],
            cwd=cwd,
            env={**os.environ, **env, "PULUMI_AUTOMATION_API": "true"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        ) as process:
            streams = ((process.stdout, stdout, on_output), (process.stderr, stderr, on_error))
            readers = [threading.Thread(target=_read, args=each) for each in streams]
            for reader in readers:
                reader.start()
            with watched(process, args[0], folder) if args[0] in LONG else contextlib.nullcontext():
                self._wait(process, args[0], folder, on_output or (lambda _: None))
            for reader in readers:
                reader.join()
        return CommandResult("\n".join(stdout), "\n".join(stderr), process.returncode)

    def _wait(self, process: "subprocess.Popen[str]", verb: str, folder: Path, tell: OnOutput) -> None:
        began, beats, answered = time.monotonic(), 1, self.signals
        stopper = Stopper(process.pid, verb, folder)
        while process.poll() is None:
            if self.signals > answered:
                answered = self.signals
                tell(
                    f"Stopping once Pulumi (process {process.pid}) ends its step, so that nothing is left billing."
                )
            if self.stopping:
                stopper.poll()
            if time.monotonic() - began > beats * HEARTBEAT_S:
                minutes, seconds = divmod(beats * HEARTBEAT_S, 60)
                tell(f"`pulumi {verb}` has run for {minutes}m{seconds:02}s")
                beats += 1
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(POLL_S)


def _read(stream: Iterable[str], lines: list[str], tell: OnOutput | None) -> None:
    for line in stream:
        lines.append(line.rstrip())
        if tell:
            tell(lines[-1])
