"""vLLM's scheduler for one replica, in virtual time.

Decodes go first and prompts follow in order, in chunks. A request is admitted only if its whole prompt fits, and
the newest is preempted when the cache is full. Steps in which the batch does not change are summed at once.
What runs for every request here and in the cache uses conditionals, since `min` and `max` take five times as long.
"""

import math
from collections import deque
from dataclasses import dataclass
from heapq import heapify, heappop, heappush
from typing import Any

from servefit.speed.prefix_cache import CacheLayout, PrefixCache, Prefixes
from servefit.speed.step import StepTime

INSTANT = 1e-9
NEVER = math.inf


@dataclass(frozen=True)
class SimulatedServer:
    """Everything about a replica that decides its speed. Times are in seconds."""

    step: StepTime
    cache: CacheLayout
    max_sequences: int
    max_tokens: int  # of one step
    schedules_ahead: bool = True  # a step is chosen while the one before it runs
    chunks_prompts: bool = True
    checked_tokens: int = 1  # of each sequence in a step, with its drafts
    gained_tokens: float = 1  # of those, on average
    delay: float = 0  # from the client to the scheduler and back
    per_request: float = 0  # the API server works on one request at a time
    per_prompt_token: float = 0


class Job:
    """One request, on its way through a replica."""

    __slots__ = (
        *("prompt", "output", "prefixes", "extends", "origin", "sent", "ready", "first", "ended", "cached"),
        *(
            "tokens",
            "left",
            "own",
            "shared",
            "blocks",
            "growth",
            "read",
            "slope",
            "steps",
            "last_step",
            "preemptions",
        ),
    )
    ready: float
    ended: float
    own: int  # of `tokens`, those after its prefixes
    shared: int
    blocks: float  # that it holds alone, when it starts to decode
    growth: float  # of those, in each step
    read: float  # the seconds to read its cache, when it starts to decode
    slope: float
    steps: int
    last_step: int

    def __init__(
        self, prompt: int, output: int, prefixes: Prefixes, extends: bool, sent: float, origin: Any
    ) -> None:
        """`extends` says that a later request may continue after this one's reply."""
        self.tokens = self.prompt = prompt  # `tokens` and `left` change when it is preempted
        self.left = self.output = output
        self.prefixes, self.extends, self.sent, self.origin = prefixes, extends, sent, origin
        self.first, self.cached, self.preemptions = 0.0, -1, 0


class Scheduler:
    """Call `advance` at the time `wake`, and `submit` for each request that arrives before then."""

    def __init__(self, server: SimulatedServer) -> None:
        self.wake, self.load = NEVER, 0
        self.waiting: deque[Job] = deque()
        self.gaps: list[tuple[float, int]] = []  # times between tokens, each with how often it occurred
        self._server, self._step, self._layout = server, server.step, server.cache
        self._cache = PrefixCache(server.cache)
        self._decoding: list[tuple[int, int, Job]] = []  # a heap by last step, and then by admission
        self._admitted = self._clock = 0  # requests and steps so far
        self._growth = self._read = self._slope = 0.0  # the sums of the decoding requests' own
        self._partial: Job | None = None  # the one whose prompt is partly read
        self._position = 0  # of its next chunk
        self._api_free = 0.0
        # What is running: a number of steps, the first one's start and length, and the prompts that it completes.
        self._steps, self._start, self._length = 0, 0.0, 0.0
        self._completed: list[Job] = []

    def submit(self, job: Job) -> None:
        server = self._server
        began = job.sent if job.sent > self._api_free else self._api_free
        self._api_free = began + server.per_request + server.per_prompt_token * job.prompt
        job.ready = self._api_free + server.delay
        self.load += 1
        self.waiting.append(job)
        if len(self.waiting) > 1:
            return
        if not self._steps:
            self.wake = job.ready
        elif self._steps > 1 and job.ready < self.wake:
            self._run(self._steps_until(job.ready, self._steps))

    def advance(self) -> list[Job]:
        """End the steps that are running and begin the next. Returns the requests that have ended."""
        now = horizon = self.wake
        ended: list[Job] = []
        cache, server, decoding = self._cache, self._server, self._decoding
        used, sequences = cache.used, 0
        if steps := self._steps:
            if decoding:
                self.gaps.append(((now - self._start) / steps, steps * len(decoding)))
            self._clock += steps
            cache.used = used = used + steps * self._growth
            self._read += steps * self._slope
            while decoding and decoding[0][0] <= self._clock:
                ended.append(job := heappop(decoding)[2])
                self._stop_decoding(job, job.steps)
            if self._completed:
                self._start_decoding(now, ended)
            for job in ended:
                job.ended = now
                self._release(job, job.own + job.left - 1)
            self.load -= len(ended)
            if server.schedules_ahead and (decoding or self._partial):
                # The next step was chosen when the last began, and what ended with that still held its place.
                horizon, sequences = now - self._length - (steps - 1) * self._slope, len(ended)
        self._start = now
        self._schedule(horizon + INSTANT, sequences, used - cache.used if sequences else 0)
        return ended

    def _schedule(self, horizon: float, lagging: int, lagging_blocks: float) -> None:
        cache, server, step, waiting = self._cache, self._server, self._step, self.waiting
        is_full = cache.used + self._growth > self._layout.blocks and self._preempt()
        sequences = len(self._decoding)
        tokens = decodes = sequences * server.checked_tokens
        seconds = self._read
        while tokens < server.max_tokens:
            if not (job := self._partial):
                if is_full or not waiting or waiting[0].ready > horizon:
                    break
                too_long = (
                    not server.chunks_prompts and tokens and tokens + waiting[0].tokens > server.max_tokens
                )
                if (
                    too_long
                    or sequences + lagging >= server.max_sequences
                    or not self._admit(waiting[0], lagging_blocks)
                ):
                    break
                job = waiting.popleft()
            position = self._position
            unread, room = job.tokens - position, server.max_tokens - tokens
            chunk = unread if unread < room else room
            seconds += step.attention_s(position, chunk)
            tokens += chunk
            sequences += 1
            self._position = position = position + chunk
            self._partial = job if position < job.tokens else None
            if not self._partial:
                self._completed.append(job)
        if not tokens:
            self._steps, self.wake = 0, waiting[0].ready if waiting else NEVER
            return
        self._length = step.seconds(tokens, sequences, seconds)
        if tokens > decodes or is_full or (lagging and waiting):
            self._steps, self.wake = 1, self._start + self._length
            return
        steps = self._decoding[0][0] - self._clock
        if self._growth * steps > (free := self._layout.blocks - cache.used) and sequences > 1:
            steps = max(1, int(free / self._growth))
        if waiting and waiting[0].ready > horizon:
            steps = self._steps_until(waiting[0].ready, steps)
        self._run(steps)

    def _run(self, steps: int) -> None:
        self._steps = steps
        self.wake = self._start + steps * (self._length + self._slope * (steps - 1) / 2)

    def _steps_until(self, time: float, most: int) -> int:
        """Return how many of the present decoding steps pass before a request that is ready then can join."""
        ahead, first = time - self._start if time > self._start else 0, self._length - self._slope / 2
        steps = math.ceil(2 * ahead / (first + math.sqrt(first * first + 2 * self._slope * ahead)))
        steps = steps + 1 if self._server.schedules_ahead else steps or 1
        return steps if steps < most else most

    def _admit(self, job: Job, lagging_blocks: float) -> bool:
        cache, layout = self._cache, self._layout
        whole = layout.held(job.tokens)
        is_alone = not (self._decoding or self._completed)  # the fit has made sure that one request has room
        room = NEVER if is_alone else layout.blocks - cache.used - self._growth - lagging_blocks
        job.own, cached, job.shared = job.tokens, 0, 0
        if job.prefixes and layout.reuses_prefixes:
            if not (
                found := cache.acquire(job.prefixes, job.tokens, room - whole + job.tokens * layout.per_token)
            ):
                return False
            cached, job.shared = found
            for _, size in job.prefixes:
                job.own -= size
        elif whole > room:
            return False
        job.blocks = whole - (job.tokens - job.own) * layout.per_token
        cache.used += job.blocks
        if job.cached < 0:
            job.cached = cached
        self._position = cached
        return True

    def _start_decoding(self, now: float, ended: list[Job]) -> None:
        step, layout = self._step, self._layout
        for job in self._completed:
            job.first = job.first or now
            if job.left <= 1:
                self._cache.used -= job.blocks
                ended.append(job)
                continue
            tokens, left = job.tokens, job.left
            job.steps = steps = math.ceil((left - 1) / self._server.gained_tokens)
            job.last_step = self._clock + steps
            job.read, job.slope = step.decoding_s(tokens, left, job.shared)
            job.slope /= steps
            job.growth = layout.growth(tokens, left) / steps
            self._growth += job.growth
            self._read += job.read
            self._slope += job.slope
            self._admitted += 1
            heappush(self._decoding, (job.last_step, self._admitted, job))
        self._completed.clear()

    def _stop_decoding(self, job: Job, steps: int) -> None:
        self._cache.used -= job.blocks + steps * job.growth
        self._growth -= job.growth
        self._read -= job.read + steps * job.slope
        self._slope -= job.slope

    def _release(self, job: Job, own: int) -> None:
        if self._layout.reuses_prefixes:
            self._cache.release(job.prefixes, own, job.extends)

    def _preempt(self) -> bool:
        """Send the newest requests back to the queue until the others can take a step. Their blocks stay cached."""
        decoding, count = self._decoding, len(self.waiting)
        while (
            self._cache.used + self._growth > self._layout.blocks and len(decoding) + bool(self._partial) > 1
        ):
            if job := self._partial:
                self._partial, made = None, 0
                self._cache.used -= job.blocks
            else:
                newest = max(decoding, key=lambda entry: entry[1])
                decoding.remove(newest)
                heapify(decoding)
                job = newest[2]
                steps = job.steps - (job.last_step - self._clock)
                self._stop_decoding(job, steps)
                made = min(job.left - 1, 1 + int(steps * self._server.gained_tokens))
            self._requeue(job, made)
        return len(self.waiting) > count

    def _requeue(self, job: Job, made: int) -> None:
        own = job.own + made
        job.tokens, job.left, job.preemptions = job.tokens + made, job.left - made, job.preemptions + 1
        if self._layout.reuses_prefixes and made:
            if not job.extends:  # its own tokens become a piece, which it may find again
                self._cache.acquire(private := ((object(), 0),), 1, NEVER)
                job.prefixes, job.extends = job.prefixes + private, True
            self._release(job, own)
            *rest, (key, size) = job.prefixes
            job.prefixes = (*rest, (key, size + own))
        else:
            self._release(job, 0)
        self.waiting.appendleft(job)
