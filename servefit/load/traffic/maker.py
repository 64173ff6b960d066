"""Makes each request's prompt. Pure.

A few words at the start of a text decide what the server finds in its prefix cache. A common system prompt
gets the same words for a whole run, and a logged request or a trace's block for one pass through the
file, so they share what they really share. Any other prompt gets words of its own.
"""

import itertools
import math
import random
from array import array
from collections.abc import Iterator
from typing import NamedTuple

from ..config.prompts import UNIQUE_WORDS, Length
from ..config.sampling import even_lengths, even_order
from ..config.workload import Workload
from .chat import SYSTEM_ROLES, Json, begin_with, last_question
from .rows import PromptPool, Row, Rows, Turn
from .tokenizer import estimate_tokens

REDRAWS = 100


class Prompt(NamedTuple):
    text: str  # with `messages`, only what the user said last
    tokens: int  # of all its text and tools, before the chat template
    output_tokens: int
    messages: list[Json] | None = None  # None for one user's text alone
    fields: Json | None = None  # the rest of a logged request's body, such as tools and temperature
    turn: int = 1
    later: tuple[Turn | None, ...] = ()  # the conversation's other turns; None is made when it is due
    session: str = ""  # its conversation's id, fit for a header; empty for a request that stands alone
    model: str = ""  # in place of the run's own


def draw_length(length: Length, rng: random.Random) -> int:
    if not (length.mean and length.stddev):
        return rng.randint(length.min, length.max)
    sigma = math.sqrt(math.log1p((length.stddev / length.mean) ** 2))
    for _ in range(REDRAWS):
        if length.distribution == "normal":
            drawn = round(rng.gauss(length.mean, length.stddev))
        else:
            drawn = round(rng.lognormvariate(math.log(length.mean) - sigma**2 / 2, sigma))
        if length.min <= drawn <= length.max:
            return drawn
    return rng.randint(length.min, length.max)  # so wide a curve is flat between the bounds


class PromptMaker:
    """One worker's prompts in one stage."""

    def __init__(
        self, workload: Workload, pool: PromptPool, seed: int, stage: int, worker: int = 0, workers: int = 1
    ) -> None:
        self._pool, self._rows = pool, Rows(pool.rows)
        self._words = list(itertools.islice(itertools.cycle(pool.words), 1 << 16))
        self._stage, self._worker, self._workers = stage, worker, workers
        self._rng = random.Random(f"prompts {seed} {stage} {worker}")
        lengths = even_lengths(
            workload.prompt_length, workload.output_length, random.Random(f"lengths {seed} {stage}")
        )
        self._lengths = itertools.islice(lengths, worker, None, workers)
        self._unseeded = random.Random()  # even a run with the same seed must miss the prefix cache
        shared = workload.prompts.shared_prefix_tokens
        self._prefix = random.Random(f"prefix {seed}").choices(pool.words, k=shared)
        self._open_turns = (None,) * ((pool.turns or 1) - 1)
        # Workers take turns through one order, so that each row is used equally often.
        size, rng = len(self._rows), random.Random(f"order {seed} {stage}")
        order = (
            (lap, number)
            for lap in itertools.count()
            for number in (range(size) if pool.in_order else even_order(array("I", pool.by_length), rng))
        )
        self._order = itertools.islice(order, worker, None, workers) if pool.rows else None

    def make(self) -> Prompt:
        """A request that stands alone, or the first of a conversation."""
        if self._order:
            lap, number = next(self._order)
            return self._from_row(self._rows[number], lap)
        tokens, output = next(self._lengths)
        return Prompt(
            " ".join(self._prefix + self._made_up(tokens)),
            len(self._prefix) + tokens,
            output,
            later=self._open_turns,
        )

    def follow(self, prompt: Prompt, reply: str, reply_tokens: int) -> Prompt:
        """The next turn after a prompt that has `later` ones, given what the server answered."""
        text, tokens, output_tokens = prompt.later[0] or self._any_turn()
        history = prompt.messages or [{"role": "user", "content": prompt.text}]
        return Prompt(
            text,
            prompt.tokens + reply_tokens + tokens,
            self._asked(output_tokens),
            [*history, {"role": "assistant", "content": reply}, {"role": "user", "content": text}],
            prompt.fields,
            prompt.turn + 1,
            prompt.later[1:],
        )

    def replay(self) -> Iterator[tuple[float, Prompt]]:
        """This worker's share of the file in order of time, each with its seconds after the first row."""
        first_at = self._rows[0].at
        for number in range(self._worker, len(self._rows), self._workers):
            row = self._rows[number]
            yield row.at - first_at, self._from_row(row, 0)

    def _from_row(self, row: Row, lap: int) -> Prompt:
        tokens, messages = len(self._prefix) + row.tokens + row.added_tokens, row.messages
        start = self._shared(self._stage, lap) if row.shares else self._unique()
        if row.text is None:
            text = " ".join(self._prefix + self._traced(row, lap))
        elif not messages:
            text = " ".join([*self._prefix, *start, row.text])
        else:  # they were parsed for this request alone, so they may be changed
            first = next((at for at, each in enumerate(messages) if each["role"] not in SYSTEM_ROLES), 0)
            opening, system = self._prefix, row.system
            if system is not None:  # one that is rare may hold a document, which a repeat must not find
                is_common = system in self._pool.common_systems
                opening = opening + (self._shared("system") if is_common else self._shared(self._stage, lap))
            begin_with(messages[first], " ".join(start))
            if opening:
                begin_with(messages[0], " ".join(opening))
            text = last_question(messages)
        later = tuple(row.later) if row.later else self._open_turns
        return Prompt(text, tokens, self._asked(row.output_tokens), messages, row.fields, 1, later)

    def _any_turn(self) -> Turn:
        if not self._order:
            tokens, output = next(self._lengths)
            return " ".join(self._made_up(tokens)), tokens, output
        row = self._rows[next(self._order)[1]]
        if row.text is None:
            return " ".join(self._made_up(row.tokens)), row.tokens, row.output_tokens
        if row.messages:
            text = last_question(row.messages)
            return text, estimate_tokens(text), row.output_tokens
        return row.text, row.tokens, row.output_tokens

    def _traced(self, row: Row, lap: int) -> list[str]:
        words: list[str] = []
        runs = iter(row.blocks or ())
        for first, count in zip(runs, runs, strict=True):
            for block in range(first, first + count):
                size = min(self._pool.block_tokens, row.tokens - len(words))
                words += self._shared(self._stage, lap, block, size=size)
        return words + self._made_up(row.tokens - len(words))

    def _made_up(self, tokens: int) -> list[str]:
        return self._unique()[:tokens] + self._draw(self._rng, max(tokens - UNIQUE_WORDS, 0))

    def _unique(self) -> list[str]:
        return self._draw(self._unseeded, UNIQUE_WORDS)

    def _shared(self, *name: object, size: int = UNIQUE_WORDS) -> list[str]:
        """The same words for the same name, on every worker of this run."""
        return self._draw(random.Random(f"{self._pool.salt} {name}"), size + size % 2)[:size]

    def _draw(self, rng: random.Random, size: int) -> list[str]:
        """Five times as fast as `choices`. Fewer words are the start of more only if `size` is even."""
        words = self._words
        return [words[number] for number in array("H", rng.randbytes(2 * size))]

    def _asked(self, output_tokens: int) -> int:
        return output_tokens or next(self._lengths)[1]
