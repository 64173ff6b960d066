"""A test's traffic as the simulator takes it, for one replica of a fleet."""

import itertools
import random
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from servefit.speed.simulation import Conversation, SimulatedTurn

if TYPE_CHECKING:  # pydantic is slow to import
    from servefit.load.traffic.stream import Request, Traffic

SAMPLE = 2000  # requests, for the means and for finding the prefixes that many share
KEPT_TRACES = 8
WIDELY_SHARED = 8  # conversations in the sample
BALANCED_GAPS = 2000  # the mean of this many random gaps is exactly that of the rate


@dataclass(frozen=True)
class TraceMeans:
    """Of a request."""

    prompt: float
    output: float
    new: float  # the prompt tokens that a cache of any size would lack
    common: float  # those that every replica holds once for all its requests


class Trace:
    """Keeps the conversations that it has made, since many simulations go through the same ones.

    In a fleet, a conversation's next turn may go to another replica. One simulated replica stands for `scatter`
    such replicas when each turn finds only what turns with the same one of `scatter` random labels have left.
    """

    def __init__(self, traffic: "Traffic") -> None:
        self.traffic = traffic
        self._batch, self.think_time = traffic.workload.batch_size or 1, traffic.workload.think_time or 0
        self._made: dict[int, tuple[list[Conversation], Iterator[Conversation]]] = {}
        self._means: dict[int, TraceMeans] = {}

    def conversations(self, scatter: int = 1) -> Iterator[Conversation]:
        if scatter not in self._made:
            self._made[scatter] = [], self._scattered(scatter) if scatter > 1 else self._source()
        made, source = self._made[scatter]
        for number in itertools.count():
            if number == len(made):
                made.append(next(source))
            yield made[number]

    def replay(self, speed: float) -> Iterator[tuple[float, Conversation]]:
        return ((requests[0].at / speed, self._turns(requests)) for requests in self.traffic.replay())

    def means(self, scatter: int = 1) -> TraceMeans:
        if scatter not in self._means:
            self._means[scatter] = self._means_of(_sample(self.conversations(scatter)))
        return self._means[scatter]

    @cached_property
    def varies(self) -> bool:
        """Tell whether the requests differ in their lengths."""
        return len({turn[:2] for each in _sample(self.conversations()) for turn in each}) > 1

    @cached_property
    def scatters(self) -> bool:
        """Tell whether it matters to the cache which replica a request goes to."""
        return self.means(2).new > 1.02 * self.means().new if set(self._uses) - self._common else False

    @cached_property
    def _uses(self) -> Counter[Hashable]:
        pieces = (
            {key for turn in each for key, _ in turn.prefixes} for each in _sample(self.conversations())
        )
        return Counter(itertools.chain.from_iterable(pieces))

    @cached_property
    def _common(self) -> frozenset[Hashable]:
        least = min(WIDELY_SHARED, max(2, len(_sample(self.conversations()))))
        return frozenset(key for key, count in self._uses.items() if count >= least)

    def _source(self) -> Iterator[Conversation]:
        return map(self._turns, self.traffic.sessions())

    def _turns(self, requests: Sequence["Request"]) -> Conversation:
        turns: list[SimulatedTurn] = []
        for request, following in itertools.zip_longest(requests, requests[1:]):
            prefixes = request.prefixes if self._batch == 1 else ()
            # A log's pieces end with the prompt before, and leave out its reply.
            if turns and turns[-1].extends:
                key, size = turns[-1].prefixes[-1]
                if (grown := size + turns[-1].output) > prefixes[-1][1]:
                    prefixes = (*prefixes[:-1], (key, grown))
            gap = following.at - request.at if following else 0
            extends = _holds_reply(request, following) if following else request.turn > 1
            prompt, output = request.prompt_tokens * self._batch or 1, request.output_tokens or 1
            pause = 0 if gap else self.think_time
            turns.append(SimulatedTurn(prompt, output, prefixes, extends and bool(prefixes), pause, gap))
        return turns

    def _scattered(self, scatter: int) -> Iterator[Conversation]:
        common, draw = self._common, random.Random(scatter).randrange
        for conversation in self.conversations():
            yield [
                turn._replace(
                    prefixes=tuple(
                        (key if key in common else (key, label), size) for key, size in turn.prefixes
                    )
                )
                for turn, label in ((turn, draw(scatter)) for turn in conversation)
            ]

    def _means_of(self, sample: Sequence[Conversation]) -> TraceMeans:
        turns = [turn for each in sample for turn in each]
        longest: dict[Hashable, int] = {}
        found = common = 0
        for turn in turns:
            for key, size in turn.prefixes:
                found += size if key in self._common else min(size, longest.get(key, 0))
                common += size if key in self._common else 0
                longest[key] = max(longest.get(key, 0), size)
            if turn.extends:
                longest[turn.prefixes[-1][0]] += turn.output
        prompt = sum(turn.prompt for turn in turns)
        output = sum(turn.output for turn in turns)
        count = len(turns)
        return TraceMeans(prompt / count, output / count, max(1, (prompt - found) / count), common / count)


def _holds_reply(request: "Request", following: "Request") -> bool:
    """Tell whether the next request of a session repeats this one's whole prompt, and has room for its reply."""
    in_pieces = sum([size for _, size in request.prefixes])
    if not (request.prefixes and following.prefixes) or in_pieces < request.prompt_tokens:
        return False
    (key, size), (next_key, next_size) = request.prefixes[-1], following.prefixes[-1]
    grew = following.prompt_tokens >= request.prompt_tokens + request.output_tokens
    return key == next_key and next_size >= size and grew


def arrival_times(rate: float, arrivals: str = "poisson") -> Iterator[float]:
    """Yield the same pattern of arrivals at every rate, so that a search compares loads and not luck."""
    gaps = itertools.repeat(1.0) if arrivals == "constant" else _random_gaps()
    return (time / rate for time in itertools.accumulate(gaps))


def _random_gaps() -> Iterator[float]:
    draw = random.Random(0).expovariate
    while True:
        gaps = [draw(1) for _ in range(BALANCED_GAPS)]
        mean = sum(gaps) / BALANCED_GAPS
        yield from (gap / mean for gap in gaps)


def _sample(conversations: Iterator[Conversation]) -> list[Conversation]:
    sample, requests = [], 0
    while requests < SAMPLE:
        sample.append(next(conversations))
        requests += len(sample[-1])
    return sample


_traces: dict[Hashable, Trace] = {}


def trace_of(traffic: "Traffic") -> Trace:
    """Return the same trace for the same requests, so that simulations of it can be kept."""
    if traffic.key not in _traces:
        if len(_traces) >= KEPT_TRACES:
            del _traces[next(iter(_traces))]
        _traces[traffic.key] = Trace(traffic)
    return _traces[traffic.key]
