"""The one description of a test's traffic: a stream of requests, with their times, lengths and sharing. Pure."""

import itertools
import random
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ..config.workload import Workload
from .maker import draw_length
from .rows import PromptPool, Row, Rows

PEAK_S = 300
CHAT_TEMPLATE_TOKENS = 64  # that a server may add to a prompt
MEANS_OF = 20_000  # requests


class Request(NamedTuple):
    prompt_tokens: int  # with its history and shared prefix
    output_tokens: int
    at: float = 0  # seconds after a replay's first request
    prefixes: tuple[tuple[int, int], ...] = ()  # its first pieces, each an id and a number of tokens
    session: str = ""
    turn: int = 1
    model: str = ""  # in place of the served one


class RequestMeans(NamedTuple):
    prompt_tokens: float
    output_tokens: float
    reusable_tokens: float  # those that a cache of any size finds
    turns: float  # requests in a conversation


class Traffic:
    def __init__(self, workload: Workload, pool: PromptPool) -> None:
        self.workload, self._pool, self._rows = workload, pool, Rows(pool.rows)
        self.size, self.span_s = len(self._rows), pool.span_s

    def conversations(self, seed: int = 0) -> Iterator[tuple[Request, ...]]:
        """Yields without end what a stage of users or a rate sends."""
        rng = random.Random(seed)
        for number in itertools.count(1):
            yield self._requests(self._opening(rng), number, rng)

    def replay(self) -> Iterator[tuple[Request, ...]]:
        """Yields the file once, in order of time."""
        rng = random.Random(0)
        return (self._requests(self._rows[number], number + 1, rng) for number in range(self.size))

    @cached_property
    def means(self) -> RequestMeans:
        every = list(itertools.islice(self.conversations(), MEANS_OF // (self.workload.turns or 1)))
        requests = [request for each in every for request in each]
        shared = self.workload.prompts.shared_prefix_tokens
        reused = sum(
            shared + sum(one.prompt_tokens + one.output_tokens for one in each[:-1]) for each in every
        )
        sums = (
            sum(each.prompt_tokens for each in requests),
            sum(each.output_tokens for each in requests),
            reused,
        )
        return RequestMeans(*(total / len(requests) for total in sums), len(requests) / len(every))  # type: ignore[call-arg]

    @cached_property
    def longest(self) -> int:
        test = self.workload
        output = 0 if test.embeds else test.output_length.max
        rows = (self._rows[number].longest_request(output) for number in range(self.size))
        return test.longest_request_tokens or test.prompts.shared_prefix_tokens + max(rows)

    @cached_property
    def peak_rate(self) -> float:
        times = [self._rows[number].at for number in range(self.size)] if self.span_s else []
        first = most = 0
        for last, time in enumerate(times):
            while times[first] <= time - PEAK_S:
                first += 1
            most = max(most, last - first + 1)
        return most / min(PEAK_S, self.span_s or PEAK_S)

    def _opening(self, rng: random.Random) -> Row:
        if self.size:
            return self._rows[rng.randrange(self.size)]
        return Row(draw_length(self.workload.prompt_length, rng))

    def _requests(self, row: Row, number: int, rng: random.Random) -> tuple[Request, ...]:
        test, shared = self.workload, self.workload.prompts.shared_prefix_tokens
        more = [self._opening(rng) for _ in range(1, test.turns or 1)]
        later = [turn[1:] for turn in row.later or ()] or [(each.tokens, each.output_tokens) for each in more]
        requests, own = [], 0
        for turn, (tokens, output) in enumerate(
            [(row.tokens + row.added_tokens, row.output_tokens), *later], 1
        ):
            output = 0 if test.embeds else output or draw_length(test.output_length, rng)
            own += tokens
            pieces = [(0, shared), (number, own if later else 0)]
            at, session = row.at - (self._rows[0].at if self.size else 0), str(number) if later else ""
            prefixes = tuple(piece for piece in pieces if piece[1])
            requests.append(Request(shared + own, output, at, prefixes, session, turn))
            own += output
        return tuple(requests)


def traffic_of(workload: Workload, path: Path | None = None) -> Traffic:
    """Describes what the test sends. `path` is its prompt file on this computer. Raises RunFailed."""
    if not path:
        return Traffic(workload, PromptPool([]))
    from .pool import build_pool  # most tests have no file

    prompts = workload.prompts.model_copy(update={"file": str(path)})
    chat, local = workload.protocol in (None, "openai-chat"), workload.model_copy(update={"prompts": prompts})
    pool, _ = build_pool(local, None, prompts.seed or 0, turns=local.turns, replay=local.replays, chat=chat)
    return Traffic(workload, pool)
