"""The master's view of its workers, over a Locust runner."""

import sys
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

from gevent.queue import Queue
from locust import runners
from locust.env import Environment
from locust.exception import RPCError
from locust.rpc import Message

from ..config.errors import RunFailed
from ..config.settings import RunSettings
from ..config.stages import Stage
from ..worker import messages
from ..worker.messages import Report, Row, Setup, StageCommand
from ..worker.process import Worker
from ..worker.sender import LlmUser

WORKER_SILENCE_S = 10  # Locust's 3 would drop a worker that is only busy
SENDING_BYTES = 64 * 1024**2  # each setup on its way to a worker is another copy of the prompts


class WorkerPool:
    """Without workers, the master's own process is the one member."""

    def __init__(self, settings: RunSettings) -> None:
        self.reports: Queue[tuple[str, Report]] = Queue()
        self._setup: dict[str, Any] | None = None
        self._setups_at_once = 0
        self._waiting: deque[str] = deque()  # for their setup
        self._receiving: set[str] = set()
        self._prepared: list[str] = []
        self.runner = _make_runner(settings)
        self.runner.register_message(messages.HELLO, self._on_hello)
        self.runner.register_message(messages.PREPARED, self._on_prepared)
        self.runner.register_message(messages.REPORT, self._on_report)
        if not settings.workers:
            Worker(self.runner)

    @property
    def members(self) -> list[str]:
        """The workers that are set up and alive. One that joins late takes part from the next stage."""
        return self._alive(self._prepared)

    def set_up(self, setup: Setup) -> None:
        self._setup = setup.model_dump()
        self._setups_at_once = max(SENDING_BYTES // (setup.pool.size_bytes or 1), 1)
        self.send_setups()

    def send_setups(self) -> None:
        """Sends to as many workers as memory allows. Call it again at times, in case one of them died."""
        while self._waiting and len(self._alive(self._receiving)) < self._setups_at_once:
            self._receiving.add(worker := self._waiting.popleft())
            self.runner.send_message(messages.SETUP, self._setup, worker)

    def start(
        self,
        index: int,
        stage: Stage,
        stop_timeout: float | None = None,
        pattern: Sequence[float] = (),
        takes_over: bool = False,
    ) -> list[str]:
        members = self.members
        self.runner.update_state(runners.STATE_RUNNING)
        for place, worker in enumerate(members):
            command = StageCommand(
                index=index,
                stage=stage,
                worker=place,
                workers=len(members),
                stop_timeout=stop_timeout,
                pattern=list(pattern),
                takes_over=takes_over,
            )
            self.runner.send_message(messages.COMMAND, command.model_dump(), worker)
        return members

    def hand_over(self, members: list[str]) -> None:
        for worker in set(members).intersection(self.members):
            self.runner.send_message(messages.HAND_OVER, None, worker)

    def move_window(self, members: list[str], opens: float, stops: float) -> None:
        for worker in set(members).intersection(self.members):
            self.runner.send_message(messages.WINDOW, (opens, stops), worker)

    def halt(self) -> None:
        self.runner.send_message(messages.HALT)

    def close(self) -> None:
        self.runner.quit()
        if isinstance(self.runner, runners.MasterRunner):
            self.runner.server.close(linger=1000)  # type: ignore[no-untyped-call]

    def _alive(self, workers: Iterable[str]) -> list[str]:
        if not isinstance(self.runner, runners.MasterRunner):
            return list(workers)
        alive = {node.id for node in self.runner.clients.all if node.state != runners.STATE_MISSING}
        return [worker for worker in workers if worker in alive]

    def _on_hello(self, environment: Environment, msg: Message) -> None:
        self._waiting.append(msg.node_id)
        self.send_setups()

    def _on_prepared(self, environment: Environment, msg: Message) -> None:
        self._prepared.append(msg.node_id)
        self._receiving.discard(msg.node_id)
        self.send_setups()

    def _on_report(self, environment: Environment, msg: Message) -> None:
        report = Report(*msg.data)
        self.reports.put((msg.node_id, report._replace(rows=[Row(*row) for row in report.rows])))


def _make_runner(settings: RunSettings) -> runners.Runner:
    environment = Environment(user_classes=[LlmUser])
    if not settings.workers:
        return environment.create_local_runner()
    runners.HEARTBEAT_LIVENESS = WORKER_SILENCE_S
    if settings.workload.autostart:
        # A minute after losing a worker, Locust would deal out its own user count again, which is 0.
        runners.HEARTBEAT_DEAD_INTERNAL = -sys.maxsize
    try:
        return environment.create_master_runner(settings.bind_host, settings.master_port or 0)
    except (RPCError, SystemExit):  # Locust exits if the port is busy
        raise RunFailed(
            f"Cannot listen for workers on {settings.bind_host}:{settings.master_port}."
        ) from None
