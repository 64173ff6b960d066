"""Runs stages and searches against servers of known capacity on a simulated clock, with the real judges."""

import heapq
import itertools
import math
import random
from collections import deque
from dataclasses import dataclass

from servefit.load.config.sampling import MIXED, even_order, numbered
from servefit.load.config.workload import Workload
from servefit.load.master.judge import check_targets, give_verdict
from servefit.load.master.marks import stage_marks
from servefit.load.master.search import Searcher, listed_step
from servefit.load.master.stage_stats import StageStats
from servefit.load.master.steady_state import SteadyStateDetector
from servefit.load.result import Result, Run
from servefit.load.worker import schedule
from servefit.load.worker.histogram import Histogram
from servefit.load.worker.messages import Report, Row, window_includes_drain

NOTHING = Histogram().pack()
PATTERNS = 2  # of each size; one takes a second to shape


@dataclass
class Request:
    sent: float
    tokens: int
    user: int | None
    first: float | None = None  # never, if it stalls
    end: float = math.inf


@dataclass
class Server:
    """It has `slots`, reads one prompt at a time, and makes each reply's tokens at a pace of its own."""

    slots: int = 1000
    prefill_s: float = 0
    token_s: float = 0.05
    tokens: tuple[int, int] | list[int] = (8, 8)  # a range, or a file's lengths
    slow_until: float = 0  # three times slower until then
    streamed: bool = True
    hangs: tuple[int, ...] = ()  # the numbers of the requests that stall
    stalls: tuple[float, float] = (math.inf, 0)  # in every so many seconds, it starts nothing for so many

    def start(self):
        self._free, self._reader_free, self._ending = [0.0] * self.slots, 0.0, []
        self._numbers = itertools.count()

    def take(self, request):
        if (number := next(self._numbers)) in self.hangs:
            request.end = request.sent + 120
        else:
            start = max(request.sent, heapq.heappop(self._free), self._reader_free)
            self._reader_free = start + max(self.stalls[1] - start % self.stalls[0], 0) + self.prefill_s
            step = self.token_s * (3 if request.sent < self.slow_until else 1)
            request.first, request.end = self._reader_free + step, self._reader_free + request.tokens * step
            heapq.heappush(self._free, request.end)
        heapq.heappush(self._ending, (request.end, number, request))

    def next_ended(self, until):
        return heapq.heappop(self._ending)[2] if self._ending and self._ending[0][0] <= until else None


@dataclass
class BatchingServer(Server):
    """Each step gives every running request a token, and takes longer for each of them and for a new prompt."""

    per_request_s: float = 0

    def start(self):
        self._waiting, self._running, self._ended = deque(), [], deque()
        self._now, self._step, self._in_step = 0.0, 0, False

    def take(self, request):
        self._waiting.append(request)

    def next_ended(self, until):
        while not self._ended:
            if not self._in_step:
                if not self._running and not self._waiting:
                    return None
                self._begin_step()
            if self._now > until:
                return None
            self._in_step = False
            while self._running and self._running[0][0] == self._step:
                self._ended.append(request := heapq.heappop(self._running)[2])
                request.end = self._now
            if self._running or self._waiting:
                self._begin_step()
        return self._ended.popleft()

    def _begin_step(self):
        self._step, self._in_step, admitted = self._step + 1, True, []
        while self._waiting and len(self._running) < self.slots and not (admitted and self.prefill_s):
            admitted.append(request := self._waiting.popleft())
            heapq.heappush(self._running, (self._step + request.tokens - 1, id(request), request))
            self._now = max(self._now, request.sent)
        self._now += self.token_s + self.per_request_s * len(self._running) + self.prefill_s * len(admitted)
        for request in admitted:
            request.first = self._now


class Simulation:
    """Does what a worker and the master's loop do, with a report each second."""

    def __init__(self, server, workload, seed):
        self.server, self.workload, self.seed, self.now = server, workload, seed, 0.0
        self.searcher, self._in_flight, self._users = None, 0, set()
        rng, tokens = random.Random(seed), server.tokens
        lengths = sorted(tokens) if isinstance(tokens, list) else [*range(tokens[0], tokens[1] + 1)] * MIXED
        self._lengths = itertools.chain.from_iterable(
            even_order(sorted(lengths), rng) for _ in itertools.count()
        )
        server.start()

    def run(self, step, index=0):
        stage, workload, began = step.stage, self.workload, self.now
        stats = StageStats(index, stage, workload, self.server.streamed)
        detector = SteadyStateDetector(step, workload, stats, self.searcher and self.searcher.has_told_enough)
        due, left, stopped, now = self._due(step), stage.requests or math.inf, None, 0
        self._users = {user for user in self._users if user < (stage.users or 0)}
        while stopped is None or self._in_flight:
            now += 1
            while True:
                sent = due[0][0] if due and left and due[0][0] < stats.stops else math.inf
                if request := self.server.next_ended(began + min(sent, now)):
                    self._in_flight -= 1
                    stats.add(row := self._row(request, began, stage, stats, stopped))
                    detector.add(row)
                    if request.user in self._users:
                        heapq.heappush(due, (row.end, request.user, False))
                elif sent <= now:
                    _, user, is_start = heapq.heappop(due)
                    if not (is_start and user in self._users):
                        self._send(began + sent, user)
                        left, last_sent = left - (sent >= stats.opens), sent
                else:
                    break
            if stopped is None and (not left or now >= stats.stops):
                stopped = stats.stops if left else max(last_sent, 1e-3)
            report = Report(index, [], NOTHING, NOTHING, self._in_flight, now, 0, 0)
            stats.add_report(
                "worker", report._replace(stopped_sending_at=None if self._in_flight else stopped)
            )
            if stopped is None and detector.decide(now) == "hand over":
                stats.add_report("worker", report._replace(stopped_sending_at=now))
                break
        else:
            self._users.clear()
        self.now += now
        outcome = stats.result()
        outcome.searched, outcome.probe = step.searched, step.probe
        check_targets(outcome, workload.slo, stats.growth())
        outcome.marks = list(stage_marks(outcome, stage, workload, stats))
        return outcome

    def _due(self, step):
        if step.stage.users:
            return [
                (at, user, True)
                for user, at in numbered(schedule.user_starts(step.stage, self.workload, 0, 1))
            ]
        times = schedule.arrivals(
            step.stage, self.workload, str(self.seed), 0, 1, step.pattern(self.seed % PATTERNS)
        )
        return [(at, None, False) for at in times]

    def _send(self, at, user):
        self._in_flight += 1
        if user is not None:
            self._users.add(user)
        self.server.take(Request(at, next(self._lengths), user))

    def _row(self, request, began, stage, stats, stopped):
        sent, latency, tokens = request.sent - began, request.end - request.sent, request.tokens
        row = Row(sent, latency, warmup=sent < stats.opens, at_end=sent + latency > (stopped or stats.stops))
        if request.first is None:
            return row._replace(cause="stalled").counted_from(stats.opens)
        if self.server.streamed:
            row = row._replace(ttft=request.first - request.sent, last_token=latency)
        closes = math.inf if window_includes_drain(stage, self.server.streamed, stats.opens) else stats.stops
        first = row.sent + (row.ttft or 0)
        inside = min(row.end, closes) - max(first, stats.opens)
        share = max(inside, 0) / (row.end - first) if row.end > first + 1e-9 else float(inside >= -1e-9)
        return row._replace(share=share, asked_tokens=tokens, output_tokens=tokens).counted_from(stats.opens)


def simulate(server, stage, seed=0, **settings):
    workload = Workload.model_validate({"stages": [stage], **settings})
    return Simulation(server, workload, seed).run(listed_step(workload.stages[0], workload))


def simulate_run(server, test, seed=0, prediction=None, result=None):
    """Returns the result of the test's stages and its search, and the server's seconds that they took."""
    workload = Workload.model_validate(test)
    result = result or Result(
        run=Run(
            id="1", started_at="", url="", protocol="openai-chat", seed=seed, workload={}, status="completed"
        )
    )
    simulation = Simulation(server, workload, seed)
    for stage in workload.stages:
        result.stages.append(simulation.run(listed_step(stage, workload), len(result.stages)))
    searcher = simulation.searcher = workload.search and Searcher(workload, prediction)
    while searcher and (step := searcher.next_step()):
        result.stages.append(simulation.run(step, len(result.stages)))
        searcher.learn(result.stages[-1])
    result.verdict = give_verdict(result, workload, searcher and searcher.outcome(), [])
    return result, simulation.now
