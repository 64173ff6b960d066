"""A Locust worker. `python -m servefit.load.worker.process HOST PORT` runs one until its standard input closes."""

import contextlib
import gc
import os
import resource
import sys
import time

import gevent
import gevent.socket
from locust.env import Environment
from locust.rpc import Message
from locust.runners import STATE_INIT, STATE_RUNNING, Runner, WorkerRunner

from ..config.errors import RunFailed
from ..config.stages import MAX_USERS, Stage
from ..transport.address import secret_headers
from . import messages
from .messages import MANUAL_STAGE, Setup, StageCommand
from .sender import LlmUser, Sender, make_client

OPEN_FILES = 2 * MAX_USERS
JOIN_TIMEOUT_S = 1800.0
MASTER_SILENCE_S = 30.0


class Worker:
    """Runs the master's commands, in a worker process or in the master's own."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._stage = gevent.Greenlet()
        runner.register_message(messages.SETUP, self._on_setup)
        runner.register_message(messages.COMMAND, self._on_command)
        runner.register_message(messages.WINDOW, self._on_window)
        runner.register_message(messages.HAND_OVER, self._on_hand_over)
        runner.register_message(messages.HALT, self._on_halt)
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):  # then connections fail, and say why
            resource.setrlimit(resource.RLIMIT_NOFILE, (most if most > 0 else OPEN_FILES, most))
        runner.send_message(messages.HELLO)

    def _on_setup(self, environment: Environment, msg: Message) -> None:
        self._setup = Setup.model_validate(msg.data)
        make_client(self._setup).close()  # imports what it needs before any clock runs
        if not self._setup.workload.autostart:
            manual = StageCommand(
                index=MANUAL_STAGE, stage=Stage(users=1, duration="1s"), worker=0, workers=1
            )
            LlmUser.sender = Sender(self._runner, self._setup, manual)
        gc.freeze()  # a full collection would otherwise stop the loop for tens of milliseconds
        self._runner.send_message(messages.PREPARED)

    def _on_command(self, environment: Environment, msg: Message) -> None:
        command = StageCommand.model_validate(msg.data)
        if command.takes_over and self._stage and LlmUser.sender.take_over(command):
            return
        self._stage.kill()
        LlmUser.sender = Sender(self._runner, self._setup, command)
        self._show(STATE_RUNNING)
        self._stage = self._runner.greenlet.spawn(LlmUser.sender.run)
        self._stage.link(lambda _: self._show(STATE_INIT))

    def _on_window(self, environment: Environment, msg: Message) -> None:
        LlmUser.sender.move_window(*msg.data)

    def _on_hand_over(self, environment: Environment, msg: Message) -> None:
        LlmUser.sender.hand_over()

    def _on_halt(self, environment: Environment, msg: Message) -> None:
        self._stage.kill(block=False)

    def _show(self, state: str) -> None:
        if isinstance(self._runner, WorkerRunner):
            self._runner.worker_state = state


def run_worker(host: str, port: int) -> None:
    """Work until the master says to quit. Raises RunFailed if it never appears, or vanishes."""
    secret_headers()
    _await_master(host, port)
    try:
        runner = Environment(user_classes=[LlmUser]).create_worker_runner(host, port)
    except ConnectionError:
        raise RunFailed(f"What listens at {host}:{port} does not answer as a Locust master.") from None
    joined = time.time()
    try:
        Worker(runner)
        while not runner.greenlet.join(timeout=1):
            if time.time() - (runner.last_heartbeat_timestamp or joined) > MASTER_SILENCE_S:
                raise RunFailed(f"The master at {host}:{port} has been silent for {MASTER_SILENCE_S:g}s.")
    finally:
        runner.greenlet.kill()
        runner.user_greenlets.kill()
        runner.client.close(linger=0)  # type: ignore[no-untyped-call]


def _await_master(host: str, port: int) -> None:
    """Locust's own wait is five minutes, which a master's pod can take just to pull its image."""
    began = time.monotonic()
    while True:
        try:
            gevent.socket.create_connection((host, port), timeout=5).close()
        except OSError as error:
            if (waited := time.monotonic() - began) > JOIN_TIMEOUT_S:
                raise RunFailed(f"No master at {host}:{port} after {JOIN_TIMEOUT_S:g}s: {error}") from None
            gevent.sleep(0.05 if waited < 5 else 1)
        else:
            return


def _exit_with_parent() -> None:
    """The pipe closes however the parent ends, also by SIGKILL."""
    gevent.socket.wait_read(sys.stdin.fileno())
    os._exit(0)


if __name__ == "__main__":
    gevent.spawn(_exit_with_parent)
    try:
        run_worker(sys.argv[1], int(sys.argv[2]))
    except RunFailed as failure:
        sys.exit(failure.cause)
