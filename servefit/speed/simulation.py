"""Sends traffic to simulated replicas as the load test would, and measures what comes back."""

import gc
import itertools
import math
import random
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from heapq import heappop, heappush
from typing import NamedTuple

from servefit.spec.routing import LEAST_MATCH, MOST_EXCESS, MOST_FACTOR
from servefit.speed.prefix_cache import Prefixes
from servefit.speed.scheduler import NEVER, Job, Scheduler, SimulatedServer

LEAST_WARM_UP = 20  # conversations
GAPS_KEPT = 2000  # evenly spaced ranks stand for all the gaps between tokens


class SimulatedTurn(NamedTuple):
    prompt: int
    output: int
    prefixes: Prefixes = ()
    extends: bool = False  # the next turn holds this one's reply
    pause: float = 0  # until the next turn, from this one's reply
    logged_gap: float = 0  # and at least this long from its start


Conversation = Sequence[SimulatedTurn]
Router = Callable[[Job], int]


@dataclass
class SimulatedStage:
    """The measured requests, in the order of their replies."""

    jobs: list[Job] = field(default_factory=list)
    gaps: list[tuple[float, int]] = field(default_factory=list)
    seconds: float = 0  # in which they were sent
    replies: int = 0  # in that time, to any request
    queue_growth: int = 0  # in that time
    simulated: int = 0  # requests in all

    @property
    def cached_share(self) -> float:
        return sum(job.cached for job in self.jobs) / sum(job.prompt for job in self.jobs)

    def times(self, metric: str) -> list[float]:
        """Return a metric's seconds in order, where the metric is named as in a latency target."""
        jobs = self.jobs
        if metric == "tpot":
            return sorted([(job.ended - job.first) / (job.output - 1) for job in jobs if job.output > 1])
        if metric == "latency":
            return sorted([job.ended - job.sent for job in jobs])
        if metric != "itl":
            return sorted([job.first - job.sent for job in jobs])
        gaps = sorted(self.gaps)
        ranks = list(itertools.accumulate(count for _, count in gaps))
        places = (
            bisect_left(ranks, (step + 0.5) / GAPS_KEPT * ranks[-1])
            for step in range(GAPS_KEPT if gaps else 0)
        )
        return [gaps[place][0] for place in places]


def percentile(ordered: Sequence[float], name: str) -> float:
    """Return the nearest-rank percentile with a name such as p95, or 0 of nothing."""
    return ordered[math.ceil(int(name[1:]) / 100 * len(ordered)) - 1] if ordered else 0


def router_of(routing: str, replicas: Sequence[Scheduler]) -> Router:
    """Return the policy that a stack deploys for `inference.routing`."""
    count, draw = len(replicas), random.Random(0)
    seen: list[dict[Hashable, int]] = [{} for _ in replicas]  # the router does not learn of evictions

    def less_busy_of_two(_: Job) -> int:
        return min(draw.sample(range(count), 2), key=lambda number: replicas[number].load)

    def by_prefix(job: Job) -> int:
        loads = [replica.load for replica in replicas]
        chosen = longest = 0
        for number, known in enumerate(seen):
            matched = 0
            for key, size in job.prefixes:
                there = known.get(key, 0)
                matched += size if size < there else there
            if matched > longest or (matched == longest and loads[number] < loads[chosen]):
                chosen, longest = number, matched
        load, mean = loads[chosen], sum(loads) / count
        if longest < LEAST_MATCH * job.prompt or (load > MOST_FACTOR * mean and load > mean + MOST_EXCESS):
            chosen = min(range(count), key=lambda number: (loads[number], len(seen[number])))
        seen[chosen].update(job.prefixes)
        return chosen

    if count == 1:
        return lambda _: 0
    policies = {
        "service": lambda _: int(draw.random() * count),
        "least-busy": less_busy_of_two,
        "prefix": by_prefix,
    }
    return policies[routing]


@contextmanager
def _without_collector() -> Iterator[None]:
    """A simulation makes many objects and no cycles, so looking for garbage would only cost time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # with the next line, this moves them to the oldest generation without a look at each
        gc.unfreeze()
        if was_enabled:
            gc.enable()


class Simulation:
    """One stage of a load test."""

    def __init__(self, server: SimulatedServer, replicas: int = 1, routing: str = "service") -> None:
        self._replicas = [Scheduler(server) for _ in range(replicas)]
        self._route = router_of(routing, self._replicas)

    def replay(self, timed: Iterable[tuple[float, Conversation]]) -> SimulatedStage:
        """Measure every request of conversations that start at the given times."""
        times, conversations = itertools.tee(timed)
        return self._run(
            "replay", (each[0] for each in times), (each[1] for each in conversations), 0, math.inf
        )

    def at_rate(
        self,
        times: Iterator[float],
        conversations: Iterator[Conversation],
        requests: int,
        longest_pause: float = NEVER,
    ) -> SimulatedStage:
        """Measure an open loop. Each arrival continues a conversation whose pause is over, or starts one."""
        return self._run("rate", times, conversations, LEAST_WARM_UP, requests, longest_pause)

    def with_users(
        self, starts: Sequence[float], pause: float, conversations: Iterator[Conversation], requests: int
    ) -> SimulatedStage:
        """Measure a closed loop, whose users hold one conversation after another and pause after each reply."""
        return self._run("users", iter(starts), conversations, len(starts), requests, pause)

    @_without_collector()
    def _run(  # noqa: C901 - one loop with its state in locals, as it runs for every event
        self,
        kind: str,
        times: Iterator[float],
        conversations: Iterator[Conversation],
        warm_up: int,
        requests: float,
        pause: float = NEVER,  # that of users, or else the longest of any turn
    ) -> SimulatedStage:
        """The warm-up lasts until as many conversations have ended as are under way, and at least `warm_up`."""
        replicas, route, outcome = self._replicas, self._route, SimulatedStage()
        at_rate, has_users, is_ramping = kind == "rate", kind == "users", kind != "replay"
        due: list[tuple[float, int, Conversation, int]] = []  # later turns, by the end of their pause
        wakes, measured, marks = [NEVER] * len(replicas), outcome.jobs, []
        first, last = (math.inf, math.inf) if warm_up else (0, requests)  # the measured requests' numbers
        sent = replied = begun = ended = 0
        start, now = next(times, NEVER), 0.0
        while len(measured) < requests:
            wake, later = min(wakes), due[0][0] if due else NEVER
            if wake <= start and (at_rate or wake <= later):
                if wake == NEVER:
                    break
                replica = replicas[number := wakes.index(now := wake)]
                for job in replica.advance():
                    replied += 1
                    index, conversation, place = job.origin
                    if first <= index < last:
                        measured.append(job)
                    if place + 1 == len(conversation):
                        ended += 1
                        if has_users:
                            heappush(due, (now + pause, index, next(conversations), 0))
                        continue
                    turn = conversation[place]
                    then = max(now + turn.pause, job.sent + turn.logged_gap)
                    if has_users or then > now + pause:
                        then = now + pause
                    heappush(due, (then, index, conversation, place + 1))
                wakes[number] = replica.wake
                continue
            if later < start:
                now, _, conversation, place = heappop(due)
                is_ramping = is_ramping and has_users
            else:
                conversation, place = next(conversations), 0
                if is_ramping:  # or all the first conversations would stay in step
                    conversation = conversation[: 1 + begun % len(conversation)]
                begun += 1
            if at_rate or later >= start:
                now, start = start, next(times, NEVER)
            if first > sent and ended >= warm_up and (2 * ended >= begun or self._is_swamped(begun - ended)):
                first, last = sent, sent + requests
            if sent in (first, last):
                marks.append(self._mark(now, replied))
            prompt, output, prefixes, extends, _, _ = conversation[place]
            job = Job(prompt, output, prefixes, extends, now, (sent, conversation, place))
            sent += 1
            replica = replicas[number := route(job)]
            replica.submit(job)
            wakes[number] = replica.wake
            if sent > last and at_rate and self._is_swamped(begun - ended):
                start = NEVER  # later arrivals would only queue behind the measured ones
        marks += [self._mark(now, replied)] * 2
        (began, before, queued, gaps), (until, after, queue, ends) = marks[:2]
        outcome.seconds, outcome.replies, outcome.queue_growth = until - began, after - before, queue - queued
        outcome.gaps = [
            gap for each, a, b in zip(replicas, gaps, ends, strict=True) for gap in each.gaps[a:b]
        ]
        outcome.simulated = sent
        return outcome

    def _mark(self, now: float, replied: int) -> tuple[float, int, int, list[int]]:
        replicas = self._replicas
        return (
            now,
            replied,
            sum(len(each.waiting) for each in replicas),
            [len(each.gaps) for each in replicas],
        )

    def _is_swamped(self, under_way: int) -> bool:
        """Tell whether most conversations wait in a queue, so that the load will never settle."""
        return 2 * sum(len(each.waiting) for each in self._replicas) > under_way + LEAST_WARM_UP
