"""The Locust user, and one worker's part of the load."""

import functools
import math
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import ClassVar, Protocol

import gevent
from gevent.event import Event
from locust import User, task
from locust.exception import StopUser
from locust.runners import Runner

from ..config.errors import RequestFailed, printable
from ..config.sampling import numbered
from ..config.stages import MAX_USERS
from ..protocols.call import Call, call_class
from ..traffic.maker import Prompt, PromptMaker
from ..transport.address import Address, secret_headers
from ..transport.http_client import HttpClient
from . import schedule
from .conversation import Conversations, OpenConversation
from .measure import CallMeasurer
from .messages import MANUAL_STAGE, UNFINISHED, Row, Setup, StageCommand, window_includes_drain
from .reporter import Reporter

PAUSE_AFTER_FAILURE_S = 0.1  # or a dead server would be asked thousands of times a second
CATCH_UP_S = 1.0  # how long past a stage's end a late request may still be sent
STREAMING_WITHIN_S = 2.0  # or five of its usual gaps; a reply that has been silent for longer may be stuck


class Client(Protocol):
    def open(self) -> None: ...
    def close(self) -> None: ...
    def send(self, call: Call) -> None: ...


def make_client(setup: Setup) -> Client:
    workload = setup.workload
    address = Address.parse(setup.url, workload.proxy)
    arguments = address, secret_headers(), workload.request_timeout, workload.stall_timeout
    if workload.request_type == "grpc":
        from ..transport.grpc_client import GrpcClient  # slow to import

        return GrpcClient(*arguments)
    return HttpClient(*arguments)


class LlmUser(User):
    """In a closed loop it sends one request after another. In an open loop it is one arrival."""

    sender: ClassVar["Sender"]
    arrival: Callable[[], None] | None = None
    number: int | None = None  # among this worker's users of a closed loop
    conversation: OpenConversation

    def on_start(self) -> None:
        if self.arrival is None:
            self.conversation = self.sender.join()

    @task
    def generate(self) -> None:
        if self.arrival:
            self.arrival()
        else:
            # Locust's own loop would switch greenlets each time.
            while self.sender.needs(self.number) and self.sender.send_next(self.conversation):
                pass
        raise StopUser


class Sender:
    """Sends one stage, and any later ones that take its load over."""

    def __init__(self, runner: Runner, setup: Setup, command: StageCommand) -> None:
        self._runner, self._setup = runner, setup
        self.client = make_client(setup)
        self._call = call_class(setup.protocol)
        self._prompts = PromptMaker(
            setup.workload, setup.pool, setup.seed, command.index, command.worker, command.workers
        )
        self._think_s = setup.workload.think_time or 0.0
        self._conversations = Conversations(self._prompts, self._think_s, command.worker, command.workers)
        self._stopped = Event()
        self._alarm = self._driver = gevent.Greenlet()
        self._reporter = Reporter(runner)
        self._users: set[int] = set()  # the numbers of those that are running
        self._cut_off_by = "interrupt"
        self._begin(command)

    def _begin(self, command: StageCommand) -> None:
        workload = self._setup.workload
        self._command, self._began = command, perf_counter()
        self._quota = schedule.request_quota(command.stage, command.worker, command.workers)
        self._starts = schedule.user_starts(command.stage, workload, command.worker, command.workers)
        self._reporter.open(command.index, self._began)
        self._measurer = CallMeasurer(self._setup, self._began, (0.0, math.inf))
        if command.index == MANUAL_STAGE:
            self._set_window(0.0, math.inf)
        else:
            self._set_window(opens := workload.warmup_s(command.stage), opens + command.stage.sending_limit_s)

    def run(self) -> None:
        """Sends, then lets the requests in flight end. Killing this greenlet ends the stage at once."""
        self._driver = gevent.spawn(self._drive)
        try:
            while self._driver:  # a stage that takes over replaces it
                self._driver.join()
        finally:
            self._driver.kill()
            self._alarm.kill()
            self._stop()
            self._runner.user_greenlets.kill()
            self.client.close()
            self._reporter.close(self._stops)

    def _drive(self) -> None:
        if self._command.stage.users:
            self._closed_loop()
        else:
            self._open_loop()
        self._stopped.wait(self._stops - self._now())
        patience = self._command.stop_timeout or self._setup.workload.drain_limit_s
        self._runner.user_greenlets.join(max(self._stops + patience - self._now(), 0))
        self._cut_off_by = "stopTimeout"

    def hand_over(self) -> None:
        """Ends the stage's reports, and keeps its load on until the next stage takes over."""
        self._reporter.close(min(self._now(), self._stops))

    def take_over(self, command: StageCommand) -> bool:
        """Changes the load without emptying the server. Returns False if the load has already stopped."""
        if self._stopped.is_set() or self._now() >= self._stops:
            return False
        self._alarm.kill(block=False)
        self._driver.kill(block=False)
        self._begin(command)
        self._driver = gevent.spawn(self._drive)
        return True

    def move_window(self, opens: float, stops: float) -> None:
        """The master has seen the load settle, or has seen enough."""
        if not self._stopped.is_set():
            self._set_window(opens, stops)
            self._alarm.kill(block=False)
            self._alarm = gevent.spawn_later(max(stops - self._now(), 0), self._stopped.set)

    def _set_window(self, opens: float, stops: float) -> None:
        self._opens, self._stops = opens, stops
        to_the_end = window_includes_drain(self._command.stage, self._setup.options.stream, opens)
        self._measurer.window = opens, math.inf if to_the_end else stops

    def join(self) -> OpenConversation:
        """Connects a new user of a closed loop, and returns its conversations."""
        self.client.open()
        return self._conversations.new(self._now() < self._opens)

    def needs(self, user: int | None) -> bool:
        """Whether a user goes on. One does not if a stage with fewer users has taken over."""
        if user is None or user < len(self._starts):
            return True
        self._users.discard(user)
        return False

    def send_next(self, conversation: OpenConversation) -> bool:
        now = self._now()
        if now >= self._stops:
            return False
        warmup = now < self._opens
        if self._quota and not warmup:
            self._quota -= 1
            if not self._quota:
                self._stop()
        row = self._send(conversation, None, warmup)
        if row.cause:
            gevent.sleep(max(PAUSE_AFTER_FAILURE_S - row.latency, 0))
        if self._think_s:
            return self._now() + self._think_s < self._stops and not self._stopped.wait(self._think_s)
        return True

    def _arrive(self, intended: float) -> None:
        """A rate counts requests, so an arrival is the next turn of any conversation that is ready."""
        warmup = intended < self._opens
        conversation = self._conversations.take(self._now(), warmup)
        self._send(conversation, intended, warmup)
        self._conversations.rest(conversation, self._now())

    def _replay(self, intended: float, prompt: Prompt) -> None:
        conversation = OpenConversation(self._prompts, opening=prompt)
        self._send(conversation, intended, intended < self._opens)
        while conversation.has_more:
            gevent.sleep(self._think_s)
            self._send(conversation, None, self._now() < self._opens)

    def _now(self) -> float:
        return perf_counter() - self._began

    def _stop(self) -> None:
        self._stops = min(self._stops, self._now())
        self._stopped.set()

    def _start_user(self, arrival: Callable[[], None] | None = None, number: int | None = None) -> None:
        user = LlmUser(self._runner.environment)
        user.arrival, user.number = arrival, number
        user.start(self._runner.user_greenlets)

    def _closed_loop(self) -> None:
        if self._quota == 0:
            self._stopped.wait(self._opens)
            return self._stop()
        for number, due in numbered(self._starts):
            if due >= self._stops or (due > self._now() and self._stopped.wait(due - self._now())):
                break
            if number not in self._users:
                self._users.add(number)
                self._start_user(number=number)
        return None

    def _arrivals(self) -> Iterator[tuple[float, Callable[[], None]]]:
        command, seed = self._command, f"arrivals {self._setup.seed} {self._command.index}"
        if speed := command.stage.replay:
            for at, prompt in self._prompts.replay():
                yield at / speed, functools.partial(self._replay, at / speed, prompt)
                gevent.sleep(0)  # lets it leave before the next prompt is made, which may take long
            return
        workload = self._setup.workload
        for due in schedule.arrivals(
            command.stage, workload, seed, command.worker, command.workers, command.pattern
        ):
            yield due, functools.partial(self._arrive, due)

    def _open_loop(self) -> None:
        for due, arrival in self._arrivals():
            if due > self._now():
                self._stopped.wait(min(due, self._stops) - self._now())
            else:
                gevent.sleep(0)
            if due >= self._stops:
                break
            while self._runner.user_count >= MAX_USERS and self._now() < self._stops + CATCH_UP_S:
                gevent.sleep(0.01)
            if self._now() >= self._stops + CATCH_UP_S:
                self._reporter.fell_behind = True
                break
            self._start_user(arrival)
        gevent.sleep(0)  # lets the last one leave
        if self._command.stage.requests or self._command.stage.replay:
            self._stop()

    def _send(self, conversation: OpenConversation, intended: float | None, warmup: bool) -> Row:
        prompt = conversation.say()
        others = [self._prompts.make() for _ in range(1, self._setup.workload.batch_size or 1)]
        call = self._call(self._setup.options, prompt, *others)

        began = self._began

        def row(ended_at: float, cause: str | None = None, detail: str = "") -> Row:
            sent_at, handed_over_at = call.sent_at or ended_at, self._began - began
            at_end = cause == UNFINISHED or ended_at - self._began > self._stops
            return Row(
                sent_at - self._began,
                ended_at - sent_at,
                None if intended is None else intended - handed_over_at,
                warmup or handed_over_at > 0,
                at_end,
                cause,
                detail,
                resent=call.resent,
                sent_tokens=call.prompt.tokens,
                turn=prompt.turn if prompt.later or prompt.turn > 1 else 0,
                turns_left=len(prompt.later),
                streaming=cause == UNFINISHED and _is_streaming(call, ended_at),
            )

        gaps: list[float] = []
        measured = None
        self._reporter.in_flight += 1
        try:
            try:
                self.client.send(call)
            except RequestFailed as error:
                call = self._with_other_length_key(call, error)
                self.client.send(call)
            measured, gaps = self._measurer.measure(call, row(call.ended_at))
        except RequestFailed as failure:
            if failure.cause == "timeout" and _is_streaming(call, perf_counter()):
                measured = row(perf_counter(), UNFINISHED, "requestTimeout")
            else:
                measured = row(perf_counter(), failure.cause, printable(failure.detail))
        except Exception as error:  # Locust would only log it, and the request would be in no count
            measured = row(perf_counter(), "generator", printable(repr(error)))
        finally:
            self._reporter.in_flight -= 1
            measured = (measured or row(perf_counter(), UNFINISHED, self._cut_off_by)).counted_from(
                self._opens
            )
            self._reporter.add(measured, [] if measured.warmup else gaps)
        conversation.hear(None if measured.cause else call)
        return measured

    def _with_other_length_key(self, call: Call, error: RequestFailed) -> Call:
        """Returns the call again if the server asked for another length key, which the run then keeps."""
        if not (options := call.options_after(error)):
            raise error
        self._setup.options = options
        self._reporter.notes.add(
            f"The server refused {call.options.length_key}, so the first requests were sent again with "
            f"{options.length_key}, which the later ones used too."
        )
        return self._call(options, call.prompt)


def _is_streaming(call: Call, now: float) -> bool:
    if not (stamps := call.stamps):
        return False
    return now - stamps[-1] <= max(STREAMING_WITHIN_S, 5 * (stamps[-1] - stamps[0]) / len(stamps))
