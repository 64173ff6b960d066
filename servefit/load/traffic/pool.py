"""Chooses the words, and the rows of the prompt file, that a run's prompts are made of. Pure."""

import dataclasses
import io
import itertools
import random
import secrets
from array import array
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import orjson

from ..config.errors import RunFailed, printable, without_url_secrets
from ..config.sampling import by_length
from ..config.workload import Workload
from ..result import PromptReport
from .entry import Entry, Reader
from .files import local_copy, read_entries
from .rows import PromptPool, Row, Rows, shuffled
from .shaping import Shaper, parts_of, usual_output
from .tokenizer import CountTokens, estimate_tokens
from .values import Clock
from .words import WORDS

MAX_POOL_BYTES = 64 * 1024**2  # every worker holds the pool
POOL_LIMIT = f"the {MAX_POOL_BYTES // 1024**2} MiB that a worker holds"
COUNTS_BYTES = 4  # how much longer a row may be with its tokens counted than with them estimated
MIN_WORDS = 64  # fewer would not keep prompts unique
COMMON_SHARE = 0.05  # of the rows with a system prompt
MOONCAKE_BLOCK_TOKENS = 512
MOST_NAMED_COLUMNS = 8


def build_pool(
    workload: Workload,
    count: CountTokens | None,
    seed: int,
    *,
    turns: int | None = None,
    replay: bool = False,
    chat: bool = True,
) -> tuple[PromptPool, PromptReport]:
    single = [word for word in WORDS if count and count(word) == 1 and count(f"{word} {word}") == 2]
    exact = len(single) >= MIN_WORDS
    parts = ("messages",) if (turns or 1) > 1 else ()
    pool = PromptPool(single if exact else WORDS, parts=parts, shares_prefixes=bool(parts), turns=turns)
    if not (file := workload.prompts.file):
        return pool, PromptReport(exact_lengths=exact)

    with local_copy(file) as path:
        source = Source(workload, path, turns, replay, chat)
        count_text = count or estimate_tokens
        shaper, kept = source.shaper(count_text), Collector(workload)
        if workload.max_num_prompts or not kept.take(source.entries(), shaper, MAX_POOL_BYTES):
            if replay and not workload.max_num_prompts:
                raise RunFailed(too_large_to_replay(file))
            chosen, filtered = _sample(source, count_text, random.Random(seed))
            shaper, kept = source.shaper(count_text), Collector(workload)
            kept.take(itertools.compress(source.entries(), chosen), shaper, 2 * MAX_POOL_BYTES)
            shaper.filtered += filtered
    if not kept.times:
        raise RunFailed(nothing_to_send(file, shaper.filtered))
    return kept.fill(pool), PromptReport(
        source=without_url_secrets(file),
        exact_lengths=count is not None,
        read=len(kept.times) + shaper.filtered.total(),
        used=len(kept.times),
        filtered=shaper.filtered,
        shortened=shaper.shortened,
        longest_tokens=workload.prompts.shared_prefix_tokens + kept.longest,
        notes=source.notes(),
    )


def nothing_to_send(file: str, filtered: Counter[str]) -> str:
    reasons = ", ".join(f"{number:,} {reason}" for reason, number in filtered.items())
    return f"{file} has no prompt to send: {reasons or 'it is empty'}."


def too_large_to_replay(file: str) -> str:
    return f"{file} is too large to replay: its requests take more than {POOL_LIMIT}. Use a part of it."


class Source:
    """A prompt file as one test reads it."""

    def __init__(self, workload: Workload, path: Path, turns: int | None, replay: bool, chat: bool) -> None:
        self.workload, self._path, self._turns, self._chat = workload, path, turns, chat
        self._reader = Reader(workload.prompts.column, Clock(workload.prompts.time_unit) if replay else None)

    def entries(self) -> Iterable[Entry]:
        return read_entries(self.workload.prompts, self._path, self._reader)

    def shaper(self, count: CountTokens) -> Shaper:
        return Shaper(self.workload, count, self._turns, self._chat)

    def notes(self) -> list[str]:
        notes, clock = [], self._reader.clock
        if unused := [printable(name)[:30] for name in self._reader.unused]:
            more = ", and more" if len(unused) > MOST_NAMED_COLUMNS else ""
            notes.append(
                f"These columns of the file were not sent: {', '.join(unused[:MOST_NAMED_COLUMNS])}{more}."
            )
        if clock and clock.assumed:
            notes.append(f"The file's times were read as {clock.assumed}; timeUnit sets another unit.")
        return notes


class Collector:
    """Gathers rows, and what a pool says of them."""

    def __init__(self, workload: Workload) -> None:
        self._usual_output = usual_output(workload)[1]
        self._lines = io.BytesIO()
        self._parts: set[str] = set()
        self._seen: set[int] = set()
        self._systems: Counter[int] = Counter()
        self._shares = self._has_blocks = False
        self._whole_blocks = self._block_room = 0
        self.times = array("d")
        self.longest = 0

    def take(self, entries: Iterable[Entry], shaper: Shaper, room: int) -> bool:
        """False as soon as they take more than `room` bytes."""
        for row in filter(None, map(shaper.to_row, entries)):
            if row.blocks:
                self._measure_blocks(row.tokens, sum(row.blocks[1::2]))
            room -= self._lines.write((row if row.text is None else self._noted(row)).to_line())
            if room < 0:
                return False
            self.times.append(row.at)
            if (tokens := row.longest_request(self._usual_output)) > self.longest:
                self.longest = tokens
        return True

    def fill(self, pool: PromptPool) -> PromptPool:
        lines, times = self._lines.getvalue(), self.times
        if any(earlier > later for earlier, later in itertools.pairwise(times)):
            rows, ordered = Rows(lines), io.BytesIO()
            ordered.writelines(map(rows.line, sorted(range(len(times)), key=times.__getitem__)))
            lines = ordered.getvalue()
        rows = list(map(Rows(lines).__getitem__, range(len(times))))  # type: ignore
        # Blocks come in powers of two, and all but the last of a prompt's are full.
        fitting = self._block_room // self._whole_blocks if self._whole_blocks else MOONCAKE_BLOCK_TOKENS
        common = min(max(self._systems.total() * COMMON_SHARE, 2), self._systems.total())
        return dataclasses.replace(
            pool,
            rows=lines,
            by_length=array(
                "I", by_length([row.tokens for row in rows], [row.output_tokens for row in rows])
            ).tobytes(),
            salt=secrets.token_hex(8),
            parts=tuple(sorted({*pool.parts, *self._parts})),
            shares_prefixes=pool.shares_prefixes or self._shares or self._has_blocks,
            common_systems=tuple(system for system, rows in self._systems.items() if rows >= common),
            in_order=self._has_blocks,
            block_tokens=min(1 << max(fitting, 1).bit_length() - 1, MOONCAKE_BLOCK_TOKENS),
            span_s=max(times) - min(times),
        )

    def _measure_blocks(self, tokens: int, blocks: int) -> None:
        self._has_blocks = True
        if blocks > 1:
            self._whole_blocks += blocks - 1
            self._block_room += tokens - 1

    def _noted(self, row: Row) -> Row:
        """A row that repeats an earlier one would be found whole in the prefix cache, so it shares nothing."""
        parts = parts_of(row)
        self._parts |= parts
        self._shares |= row.shares or "messages" in parts
        if (system := row.system) is not None:
            self._systems[system] += 1
        if not row.shares:
            return row
        content, known = hash(orjson.dumps(row.messages or row.text)), len(self._seen)
        self._seen.add(content)
        return row._replace(shares=len(self._seen) > known)


def _sample(source: Source, count: CountTokens, rng: random.Random) -> tuple[bytearray, Counter[str]]:
    """Which entries are in a uniform sample, and why the others are not."""
    most = source.workload.max_num_prompts
    shaper = source.shaper(count if source.workload.max_prompt_len else estimate_tokens)  # counting is slow
    rows = map(shaper.to_row, source.entries())
    sizes = array("I", (len(row.to_line()) + COUNTS_BYTES if row else 0 for row in rows))
    chosen, room = bytearray(len(sizes)), MAX_POOL_BYTES
    for number in itertools.islice(filter(sizes.__getitem__, shuffled(len(sizes), rng)), most):
        if (room := room - sizes[number]) < 0:
            break
        chosen[number] = True
    reason = f"beyond {POOL_LIMIT}" if room < 0 else f"beyond maxNumPrompts ({most})"
    return chosen, shaper.filtered + Counter({reason: chosen.count(0) - shaper.filtered.total()})
