"""Puts words to the stream of requests. Pure.

A few words at the start of a text decide what the server finds in its prefix cache. A common system prompt
gets the same words for a whole run, and a logged request or a trace's piece for one pass through the
file, so they share what they really share. Any other prompt gets words of its own.
"""

import io
import random
from array import array
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote

from ..config.prompts import UNIQUE_WORDS
from ..config.workload import Workload
from .chat import SYSTEM_ROLES, begin_with, last_question
from .rows import HAS_TEXT, SHARES, PromptPool, added_tokens, in_pairs
from .stream import Opening, RequestSource
from .texts import load
from .tokenizer import estimate_tokens
from .values import Json

Question = tuple[str, int, int]  # a user's text, its tokens, and the tokens to ask for


class Prompt(NamedTuple):
    text: str  # with `messages`, only what the user said last
    tokens: int  # of all its text and tools, before the chat template
    output_tokens: int
    messages: list[Json] | None = None  # None for one user's text alone
    fields: Json | None = None  # the rest of a logged request's body, such as tools and temperature
    turn: int = 1
    later: tuple[Question | None, ...] = ()  # the conversation's other turns; None is made when it is due
    session: str = ""  # its conversation's id, fit for a header; empty for a request that stands alone
    model: str = ""  # in place of the run's own


class PromptMaker:
    """One worker's prompts in one stage."""

    def __init__(
        self, workload: Workload, pool: PromptPool, seed: int, stage: int, worker: int = 0, workers: int = 1
    ) -> None:
        self._source = RequestSource(workload, pool, seed, stage, worker, workers)
        self._salt, self._common, self._texts = pool.salt, frozenset(pool.common), io.BytesIO(pool.texts)
        self._words = pool.words
        self._stage, self._rng = stage, random.Random(f"prompts {seed} {stage} {worker}")
        self._unseeded = random.Random()  # even a run with the same seed must miss the prefix cache
        shared = workload.prompts.shared_prefix_tokens
        self._prefix = random.Random(f"prefix {seed}").choices(pool.words, k=shared)

    def make(self) -> Prompt:
        """Returns a request that stands alone, or the first of a conversation."""
        return self._worded(self._source.opening())

    def follow(self, prompt: Prompt, reply: str, reply_tokens: int) -> Prompt:
        """Returns the next turn after a prompt that has `later` ones, given what the server answered."""
        text, tokens, output_tokens = prompt.later[0] or self._any_turn()
        history = prompt.messages or [{"role": "user", "content": prompt.text}]
        return prompt._replace(
            text=text,
            tokens=prompt.tokens + reply_tokens + tokens,
            output_tokens=self._source.output_tokens(output_tokens),
            messages=[*history, {"role": "assistant", "content": reply}, {"role": "user", "content": text}],
            turn=prompt.turn + 1,
            later=prompt.later[1:],
        )

    def replay(self) -> Iterator[tuple[float, Prompt]]:
        """Yields this worker's share of the file in order of time, each with its seconds after the first row."""
        return ((opening.row.at, self._worded(opening)) for opening in self._source.replay())

    def _worded(self, opening: Opening) -> Prompt:
        row, messages, fields = opening.row, None, None
        if row.flags & HAS_TEXT:
            messages, fields, asked, _ = load(self._texts, row.text)
            self._mark(messages, opening)
            text = last_question(messages)
            if messages == [{"role": "user", "content": text}]:
                messages = None
        else:
            text = " ".join(self._prefix + self._traced(opening))
            asked = [" ".join(self._made_up(tokens)) for tokens in row.later[::2]]
        later = (
            tuple(zip(asked, row.later[::2], row.later[1::2], strict=True)) or (None,) * opening.open_turns
        )
        tokens = len(self._prefix) + row.tokens + added_tokens(row.flags, row.system)
        session = quote(opening.session, safe="/:@+=,|")
        return Prompt(text, tokens, row.output_tokens, messages, fields, 1, later, session, opening.model)

    def _mark(self, messages: list[Json], opening: Opening) -> None:
        row, of_lap = opening.row, self._shared(self._stage, opening.lap)
        first = next((at for at, each in enumerate(messages) if each["role"] not in SYSTEM_ROLES), 0)
        begin_with(messages[first], " ".join(of_lap if row.flags & SHARES else self._unique()))
        start = self._prefix
        if row.system:  # one that is rare may hold a document, which a repeat must not find
            start = start + (self._shared("system") if row.system in self._common else of_lap)
        if start:
            begin_with(messages[0], " ".join(start))

    def _any_turn(self) -> Question:
        row = self._source.any_turn()
        if not row.flags & HAS_TEXT:
            return " ".join(self._made_up(row.tokens)), row.tokens, row.output_tokens
        messages = load(self._texts, row.text).messages
        text = last_question(messages)
        return text, row.tokens if len(messages) == 1 else estimate_tokens(text), row.output_tokens

    def _traced(self, opening: Opening) -> list[str]:
        words: list[str] = []
        for piece, size in in_pairs(opening.row.prefixes):
            name = (piece,) if piece in self._common else (piece, self._stage, opening.lap)
            words += self._shared(*name, size=min(size, opening.row.tokens - len(words)))
        return words + self._made_up(opening.row.tokens - len(words))

    def _made_up(self, tokens: int) -> list[str]:
        return self._unique()[:tokens] + self._draw(self._rng, max(tokens - UNIQUE_WORDS, 0))

    def _unique(self) -> list[str]:
        return self._draw(self._unseeded, UNIQUE_WORDS)

    def _shared(self, *name: object, size: int = UNIQUE_WORDS) -> list[str]:
        """Returns the same words for the same name, on every worker of this run."""
        return self._draw(random.Random(f"{self._salt} {name}"), size + size % 2)[:size]

    def _draw(self, rng: random.Random, size: int) -> list[str]:
        """Draws faster than `choices`. Fewer words are the start of more only if `size` is even."""
        words, count = self._words, len(self._words)
        return [words[number % count] for number in array("H", rng.randbytes(2 * size))]
