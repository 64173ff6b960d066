"""The sending side's answers to the master's messages."""

import contextlib
import gc
import resource

import gevent
from locust.env import Environment
from locust.rpc import Message
from locust.runners import STATE_INIT, STATE_RUNNING, Runner, WorkerRunner

from ..config.stages import MAX_USERS, Stage
from . import messages
from .messages import MANUAL_STAGE, Order, Setup
from .sender import LlmUser, Sender, make_client

OPEN_FILES = 2 * MAX_USERS


class Generator:
    """Lives in a worker, or in the master's own process."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._stage = gevent.Greenlet()
        runner.register_message(messages.SETUP, self._on_setup)
        runner.register_message(messages.ORDER, self._on_order)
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
            manual = Order(index=MANUAL_STAGE, stage=Stage(users=1, duration="1s"), worker=0, workers=1)
            LlmUser.sender = Sender(self._runner, self._setup, manual)
        gc.freeze()  # a full collection would otherwise stop the loop for tens of milliseconds
        self._runner.send_message(messages.PREPARED)

    def _on_order(self, environment: Environment, msg: Message) -> None:
        order = Order.model_validate(msg.data)
        if order.takes_over and self._stage and LlmUser.sender.take_over(order):
            return
        self._stage.kill()
        LlmUser.sender = Sender(self._runner, self._setup, order)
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
