"""The one description of a test's traffic: a stream of requests, with their times, lengths and sharing.

`RequestSource` decides what comes next. The generator puts words to that, and `Traffic` gives it to the prediction.
"""

import itertools
import random
from array import array
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ..config.sampling import even_lengths, even_order
from ..config.workload import Workload
from .clock import PEAK_S, peak
from .rows import PromptPool, RequestTable, TableRow, in_pairs, request_tokens
from .sessions import reusable_tokens

CHAT_TEMPLATE_TOKENS = 64  # that a server may add to a prompt
MEANS_OF = 5_000  # requests, where conversations are too many to go through
SYNTHETIC_MEANS_OF = 512  # whose lengths are drawn evenly


class Request(NamedTuple):
    prompt_tokens: int  # with its history and shared prefix
    output_tokens: int
    at: float = 0  # seconds after a replay's first request
    # The pieces that it starts with, each an id and a number of tokens. The same id stands for the same text
    # after the same pieces, so a conversation is one piece that grows.
    prefixes: tuple[tuple[int, int], ...] = ()
    session: str = ""
    turn: int = 1
    model: str = ""  # in place of the served one


class RequestMeans(NamedTuple):
    prompt_tokens: float
    output_tokens: float
    reusable_tokens: float  # those that a cache of any size finds
    turns: float  # requests in a conversation


class Opening(NamedTuple):
    """A request that stands alone, or the first of a conversation."""

    row: TableRow  # with its output length, and its time after the first row's
    lap: int  # the pass through the file
    session: str
    model: str
    open_turns: int  # that follow, each from `RequestSource.any_turn`


class RequestSource:
    """One worker's share of one stage. Workers take turns through one order, so each row is used equally."""

    def __init__(
        self, workload: Workload, pool: PromptPool, seed: int, stage: int, worker: int = 0, workers: int = 1
    ) -> None:
        self.table, self._pool, self._workload = RequestTable(pool.rows), pool, workload
        self._share, self._name = slice(worker, None, workers), f"{pool.salt[:8]}-{stage}-{worker}"
        self._conversations, self._rng = itertools.count(1), random.Random(f"models {seed} {stage} {worker}")
        lengths = even_lengths(
            workload.prompt_length, workload.output_length, random.Random(f"lengths {seed} {stage}")
        )
        self._lengths = itertools.islice(lengths, worker, None, workers)
        ordered, rng = array("I", pool.by_length), random.Random(f"order {seed} {stage}")
        order = (
            (lap, number)
            for lap in itertools.count()
            for number in (even_order(ordered, rng) if ordered else range(len(self.table)))
        )
        self._order = itertools.islice(order, worker, None, workers)
        mix = workload.prompts.models if isinstance(workload.prompts.models, dict) else {}
        self._mix, self._weights = list(mix), list(itertools.accumulate(mix.values()))
        self._logged_models = frozenset(pool.models)

    def opening(self) -> Opening:
        if not self.table:
            return self._opening(TableRow(*next(self._lengths)), 0)
        lap, number = next(self._order)
        return self.opening_at(number, lap)

    def opening_at(self, number: int, lap: int = 0) -> Opening:
        return self._opening(self.table[number], lap)

    def replay(self) -> Iterator[Opening]:
        """Yields the file once, in order of time."""
        return map(self.opening_at, range(len(self.table))[self._share])

    def any_turn(self) -> TableRow:
        """Returns the row that supplies a conversation's next question."""
        return (
            self._with_output(self.table[next(self._order)[1]])
            if self.table
            else TableRow(*next(self._lengths))
        )

    def output_tokens(self, given: int) -> int:
        return 0 if self._workload.embeds else given or next(self._lengths)[1]

    def _with_output(self, row: TableRow) -> TableRow:
        output = self.output_tokens(row.output_tokens)
        return row if output == row.output_tokens else row._replace(output_tokens=output)

    def _opening(self, row: TableRow, lap: int) -> Opening:
        open_turns = 0 if row.later else (self._workload.turns or 1) - 1
        session = self.table.sessions[row.session]
        if not session and (row.later or open_turns):
            session = f"{self._name}-{next(self._conversations)}"
        if self.table.has("at"):
            row = row._replace(at=round(row.at - self.table.column("at")[0], 4))
        return Opening(self._with_output(row), lap, session, self._model(row), open_turns)

    def _model(self, row: TableRow) -> str:
        if not self._mix:
            logged = self.table.models[row.model]
            return logged if logged in self._logged_models else ""
        # A logged conversation stays with one model, whichever worker sends its requests.
        piece = row.prefixes[-2] if row.prefixes and row.prefixes[-2] not in self._pool.common else 0
        rng = random.Random(f"model {row.session or piece}") if row.session or piece else self._rng
        return rng.choices(self._mix, cum_weights=self._weights)[0]


class Traffic:
    """What a test sends, without the text."""

    def __init__(self, workload: Workload, pool: PromptPool) -> None:
        self.workload, self._pool, self._table = workload, pool, RequestTable(pool.rows)
        self._common = frozenset(pool.common)
        self.size, self.span_s = len(self._table), pool.span_s

    @cached_property
    def key(self) -> Hashable:
        """A value that is equal for traffic with the same `sessions`, whatever its load and targets."""
        shaping = {"prompts", "turns", "think_time", "batch_size", "max_prompt_len", "max_output_len"}
        test = self.workload
        return test.model_dump_json(include=shaping), test.embeds, self if self.size else None

    def conversations(self, seed: int = 0) -> Iterator[tuple[Request, ...]]:
        """Yields without end what a stage of users or a rate sends. A later turn waits for the reply."""
        source = RequestSource(self.workload, self._pool, seed, 0)
        return (self._requests(source.opening(), number, source) for number in itertools.count())

    def sessions(self) -> Iterator[tuple[Request, ...]]:
        """Yields without end what the prediction sends: `conversations`, or else a log's sessions, each whole.

        A test that only replays the log is judged by the sessions that begin in its busiest five minutes.
        """
        test = self.workload
        at_peak = bool(self.span_s) and not test.search and all(stage.replay for stage in test.stages)
        if not (at_peak or (self.span_s and self._table.has("session"))):
            yield from self.conversations()
        times, sessions = self._table.column("at"), defaultdict[int, list[int]](list)
        for number, session in enumerate(self._table.column("session")):
            sessions[session or -1 - number].append(number)
        chosen, start = list(sessions.values()), peak(times)[0]
        if at_peak:
            chosen = [rows for rows in chosen if 0 <= times[rows[0]] - start < PEAK_S] or chosen
        source, numbers = RequestSource(test, self._pool, 0, 0), itertools.count()
        random.Random(0).shuffle(chosen)
        for lap, rows in ((lap, rows) for lap in itertools.count() for rows in chosen):
            openings = (source.opening_at(number, lap) for number in rows)
            yield tuple(
                each for opening in openings for each in self._requests(opening, next(numbers), source)
            )

    def replay(self) -> Iterator[tuple[Request, ...]]:
        """Yields the file once, in order of time."""
        source = RequestSource(self.workload, self._pool, 0, 0)
        return (self._requests(opening, number, source) for number, opening in enumerate(source.replay()))

    @cached_property
    def means(self) -> RequestMeans:
        test, size = self.workload, self.size
        varies = any(each.min < each.max for each in (test.prompt_length, test.output_length))
        count = min(size or (SYNTHETIC_MEANS_OF if varies else 1), MEANS_OF // (test.turns or 1))
        source = RequestSource(test, self._pool, 0, 0)
        spread = (source.opening_at(number * size // count) for number in range(count))
        openings = spread if size else (source.opening() for _ in range(count))
        every = [self._requests(opening, number, source) for number, opening in enumerate(openings)]
        requests = [request for each in every for request in each]
        prompt, output = (sum(column) for column in list(zip(*requests, strict=True))[:2])
        reused: float = sum(one.prompt_tokens + one.output_tokens for each in every for one in each[:-1])
        reused += count * (test.prompts.shared_prefix_tokens + reusable_tokens(self._table) / (size or 1))
        return RequestMeans(
            prompt / len(requests), output / len(requests), reused / len(requests), len(requests) / count
        )

    @cached_property
    def longest(self) -> int:
        """The tokens of the longest request, with its output."""
        return self.workload.longest_request_tokens or max(request_tokens(self._table, self.workload))

    @property
    def times(self) -> Sequence[float]:
        """When each of the file's conversations begins, in seconds and in order. Empty without times."""
        return self._table.column("at") if self.span_s else ()

    @cached_property
    def peak_rate(self) -> float:
        """The conversations that begin each second in the file's busiest five minutes, or 0 without times."""
        return peak(self._table.column("at"))[1] if self.span_s else 0

    def _requests(self, opening: Opening, number: int, source: RequestSource) -> tuple[Request, ...]:
        row, shared = opening.row, self.workload.prompts.shared_prefix_tokens
        key = hash(tuple(opening.model.encode()))  # each model has a cache of its own
        pieces = [(key, shared)] if shared else []
        for piece, size in in_pairs(row.prefixes):
            lap = 0 if piece in self._common else opening.lap + 1
            pieces.append((key := hash((key, pieces[-1][1] if pieces else 0, 2 * piece, lap)), size))
        first = Request(
            shared + row.tokens, row.output_tokens, row.at, tuple(pieces), opening.session, 1, opening.model
        )
        later = [(asked, source.output_tokens(output)) for asked, output in in_pairs(row.later)]
        later += [source.any_turn()[:2] for _ in range(opening.open_turns)]
        if not later:
            return (first,)
        requests, tokens, before = [], shared, sum(size for _, size in pieces)
        for turn, (asked, output) in enumerate([row[:2], *later], 1):
            tokens += asked
            prefixes = (*pieces, (hash((key, number)), tokens - before)) if tokens > before else tuple(pieces)
            requests.append(Request(tokens, output, row.at, prefixes, opening.session, turn, opening.model))
            tokens += output
        return tuple(requests)


def traffic_of(workload: Workload, path: Path | None = None) -> Traffic:
    """Describes what the test sends. `path` is its prompt file on this computer. Raises RunFailed."""
    if not path:
        return Traffic(workload, PromptPool([]))
    from .pool import known_log, pool_of  # most tests have no file
    from .selection import Selection

    selection = Selection(known_log(workload, path, workload.protocol in (None, "openai-chat")), workload)
    selection.limit(
        selection.log.table.column("tokens").__getitem__, random.Random(workload.prompts.seed or 0)
    )
    return Traffic(workload, pool_of(selection, selection.settle_outputs(selection.table()), workload))
