"""Reads a whole prompt file, once, into a table of its requests."""

import gc
import itertools
import math
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import timezone
from pathlib import Path
from typing import IO, Any

from ..config.errors import RunFailed, printable
from ..config.prompts import Prompts
from . import chat
from .dialogue import Dialogue, shape
from .entry import NO_PROMPT, SUMMARY_ROW, FileEntry
from .files import open_records
from .formats.apis import is_redacted
from .formats.columns import mapping_advice
from .reader import RecordReader
from .records import Records
from .rows import (
    EMBEDS,
    HAS_MEDIA,
    HAS_PREFIXES,
    HAS_TEXT,
    IN_BLOCKS,
    SHARES,
    RequestTable,
    TableRow,
    first_tokens,
)
from .sessions import shared_by_sessions
from .texts import StoredText, TextTree
from .tokenizer import estimate_tokens
from .values import RecordError

FIRST_RECORDS, BATCH_RECORDS = 64, 256
MOST_NAMED_COLUMNS = 60
MOONCAKE_BLOCK_TOKENS = 512
COMMON_SHARE = 0.05  # of the rows with a system prompt
WIDE_FACTOR, WIDE_TOKENS = 2, 100  # by which a text and its logged length disagree widely
FIRST_PIECE = 1 << 40  # above the ids that traces give


@dataclass
class TrafficLog:
    """What a file holds. Its rows are in order of time, if it has times."""

    table: RequestTable = field(default_factory=RequestTable)
    formats: Counter[str] = field(default_factory=Counter)
    left_out: Counter[str] = field(default_factory=Counter)  # by reason
    shortened: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    errors: dict[str, str] = field(default_factory=dict)  # by a field that not every test needs
    has_times: bool = False  # even if `errors` says that they cannot be used
    zone: timezone | None = None  # that of its dates; without one, its times start anywhere
    parts: set[str] = field(default_factory=set)  # what requests have besides one text
    common: set[int] = field(default_factory=set)  # the pieces that a server would always have in its cache
    text_bytes: int = 0  # about as many as it takes to hold each shared text once
    has_history: bool = False  # so the order of its rows decides what a cache finds
    has_dialogues: bool = False  # so its rows depend on the turns and the protocol


def scan(
    prompts: Prompts, path: Path, turns: int | None, is_chat: bool, spool: IO[bytes] | None = None
) -> TrafficLog:
    """Reads the file, and writes its texts to `spool`. Raises RunFailed."""
    scanner, was_collecting = Scanner(prompts, turns, is_chat, spool), gc.isenabled()
    gc.disable()  # records have no cycles, and looking for some takes a third of the time
    try:
        with open_records(prompts, path) as (unit, records):
            scanner.read(records, unit)
    finally:
        if was_collecting:
            gc.enable()
    log = scanner.finish()
    log.errors = {name: f"{prompts.file}, {message}." for name, message in log.errors.items()}
    return log


def nothing_to_send(file: str | None, left_out: Counter[str]) -> RunFailed:
    reasons = ", ".join(f"{number:,} {reason}" for reason, number in left_out.items())
    return RunFailed(f"{file} has no prompt to send: {reasons or 'it is empty'}.")


class Scanner:
    def __init__(self, prompts: Prompts, turns: int | None, is_chat: bool, spool: IO[bytes] | None) -> None:
        self._reader, self._log = RecordReader(prompts), TrafficLog()
        self._turns, self._is_chat, self._lengths_only = turns, is_chat, prompts.lengths_only
        self._new_piece = itertools.count(FIRST_PIECE).__next__
        self._tree = TextTree(spool, self._new_piece)
        self._sessions, self._models = _numbering(), _numbering()
        self._rows: list[TableRow] = []
        self._unused: dict[str, None] = {}
        self._systems: Counter[tuple[int, ...]] = Counter()
        self._without_text: list[str] = []
        self._by_limit = 0

    def read(self, records: Records, unit: str) -> None:
        reader, size = self._reader, FIRST_RECORDS
        while batch := list(itertools.islice(records, size)):
            values = [record for _, record in batch]
            if columns := reader.trace_columns(values):
                self._add_trace(columns)
                continue
            reader.look_at(values)
            for number, record in batch:
                reader.place = f"{unit} {number}"
                try:
                    for entry in reader.entries(record):
                        self._add(entry)
                except RecordError as error:
                    raise RecordError(f"{reader.place}: {error}") from None
            is_large = any(row.flags & HAS_TEXT for row in self._rows)
            size = 16 if is_large or len(self._rows) > len(batch) else BATCH_RECORDS
            self._log.table.append(self._rows)
            self._rows.clear()

    def _add_trace(self, found: dict[str, list[Any]]) -> None:
        columns = {
            "tokens": found["prompt_tokens"],
            "output_tokens": [tokens or 1 for tokens in found["output_tokens"]],
            "at": found["time"],
            "cached": [tokens + 1 for tokens in found.get("cached_tokens", ())],
            "session": list(map(self._sessions.__getitem__, found.get("session", ()))),
            "model": list(map(self._models.__getitem__, found.get("model", ()))),
            "prefixes": [blocks or () for blocks in found.get("blocks", ())],
            "flags": [IN_BLOCKS if blocks else 0 for blocks in found.get("blocks", ())],
        }
        self._log.table.extend(columns)
        self._log.formats["trace"] += len(found["time"])

    def _add(self, entry: FileEntry) -> None:
        log = self._log
        if entry.unused and len(self._unused) <= MOST_NAMED_COLUMNS:
            self._unused.update(dict.fromkeys(entry.unused))
        dialogue = None if entry.left_out else self._text_of(entry)
        if not (dialogue or (entry.prompt_tokens > 0 and not entry.left_out)):
            log.left_out[entry.left_out or NO_PROMPT] += 1
            return
        log.formats[entry.format] += 1
        # A request that failed has no output, but its prompt still loaded the server.
        output = max(entry.output_tokens // _sequences(entry, dialogue), 1) if entry.output_tokens >= 0 else 0
        self._by_limit += bool(entry.limit and entry.is_logged and not (output or entry.reply))
        output = output or (0 if entry.reply else entry.limit)
        place = self._reader.seconds(entry), self._sessions[entry.session], self._models[entry.model]
        if dialogue:
            self._rows.append(self._with_text(entry, dialogue, output, place))
            return
        row = TableRow(
            entry.prompt_tokens,
            output or estimate_tokens(entry.reply),
            *place,
            (EMBEDS if entry.embeds else 0) | _kind_of_prefixes(entry),
            cached=entry.cached_tokens + 1,
            reasoning_tokens=max(entry.reasoning_tokens, 0),
            prefixes=entry.blocks or entry.prefixes or (),
            later=entry.later_lengths or (),
        )
        self._rows.append(row)

    def _text_of(self, entry: FileEntry) -> Dialogue | None:
        """Returns the text to send, or None where the lengths are the traffic."""
        has_length = entry.prompt_tokens > 0
        if has_length and (self._lengths_only or entry.text_error):
            if not self._lengths_only:
                self._without_text.append(
                    "" if self._without_text else f"{self._reader.place}: {entry.text_error}"
                )
            return None
        if entry.text_error:
            raise RecordError(entry.text_error)
        if self._lengths_only and entry.messages:
            raise RecordError("it gives no length for its prompt, which lengthsOnly needs")
        if not entry.messages or is_redacted(entry.messages[-1].get("content")):
            return None
        dialogue = shape(entry, self._turns, self._is_chat)
        self._log.has_dialogues |= not entry.is_logged and (len(entry.messages) > 1 or bool(entry.later))
        return dialogue

    def _with_text(
        self, entry: FileEntry, dialogue: Dialogue, output: int, place: tuple[float, int, int]
    ) -> TableRow:
        messages, fields, log = dialogue.messages, entry.fields or {}, self._log
        head, last = self._tree.add(messages, fields)
        # A row that repeats an earlier one would be found whole in the prefix cache, so it shares nothing.
        shares, last.ends_request = entry.is_logged and not last.ends_request, entry.is_logged
        flags = (EMBEDS if entry.embeds else 0) | HAS_TEXT | (SHARES if shares else 0)
        media = chat.media_in(messages)
        if system := head.piece if messages[0]["role"] in chat.SYSTEM_ROLES else 0:
            self._systems[head.prefixes] += 1
        log.parts.update(fields, media)
        if dialogue.later or len(messages) > 1 or messages[0]["role"] != "user":
            log.parts.add("messages")
        if dialogue.cuts:
            log.shortened.update(dialogue.cuts)
        replies, later = dialogue.replies, list[int]()
        for turn, question in enumerate(dialogue.later, 1):
            later += estimate_tokens(question), output or estimate_tokens(replies[turn])
        return TableRow(
            max(last.tokens, 1),
            output or estimate_tokens(replies[0]),
            *place,
            flags | (HAS_MEDIA if media else 0),
            self._tree.store(last, StoredText(messages, fields, dialogue.later, [] if output else replies)),
            system,
            last.fewest_tokens,
            0 if dialogue.cuts or dialogue.later else max(entry.prompt_tokens, 0),
            entry.cached_tokens + 1,
            max(entry.reasoning_tokens, 0),
            last.prefixes if shares else head.prefixes,
            later,
        )

    def finish(self) -> TrafficLog:
        log, reader = self._log, self._reader
        log.table.sessions, log.table.models = list(self._sessions), list(self._models)
        log.errors, log.has_times = reader.errors, reader.has_times
        if reader.first_untimed:
            _drop_sums(log)
            if any(map(math.isnan, log.table.column("at"))):
                advice = "remove that row" if reader.has_times else mapping_advice("time", ())
                log.errors.setdefault("time", f"{reader.first_untimed}: it has no time; {advice}")
        self._settle_times()
        _settle_counts(log)
        _size_prefixes(log)
        common = min(max(self._systems.total() * COMMON_SHARE, 2), self._systems.total())
        log.common = {piece for path, rows in self._systems.items() if rows >= common for piece in path[::2]}
        log.has_history, log.text_bytes = self._tree.has_history, self._tree.text_bytes
        share_by_sessions(log, self._new_piece)
        if self._without_text:
            log.notes.append(
                f"The text of {len(self._without_text):,} requests cannot be sent, so made-up text of the logged "
                f"length stands in. The first is at {printable(self._without_text[0])}."
            )
        if self._by_limit:
            log.notes.append(
                f"{self._by_limit:,} requests have no logged reply, so their token limit is their output length. "
                "If real replies are shorter, set outputTokens, or turn ignoreEos off."
            )
        if unused := [printable(name)[:40] for name in self._unused if name]:
            more = ", and more" if len(unused) > MOST_NAMED_COLUMNS else ""
            log.notes.append(f"These columns were not used: {', '.join(unused[:MOST_NAMED_COLUMNS])}{more}.")
        return log

    def _settle_times(self) -> None:
        log, clock = self._log, self._reader.clock
        try:
            times = () if "time" in log.errors else clock.finish(log.table.column("at"))
        except RecordError as error:
            log.errors["time"], times = f"as a whole: {error}", ()
        log.table.replace("at", times)
        if times:
            log.notes += clock.notes
            log.zone = clock.zone if clock.has_dates else None
        if any(map(operator.gt, times, itertools.islice(times, 1, None))):
            is_newest_first = times[0] > times[-1]  # then so are the rows of one moment
            numbers = range(len(times))[:: -1 if is_newest_first else 1]
            log.table = log.table.take(sorted(numbers, key=times.__getitem__))


def _kind_of_prefixes(entry: FileEntry) -> int:
    return IN_BLOCKS if entry.blocks else 0 if entry.prefixes is None else HAS_PREFIXES


def _numbering() -> defaultdict[str, int]:
    return defaultdict(itertools.count(1).__next__, {"": 0})


def _sequences(entry: FileEntry, dialogue: Dialogue | None) -> int:
    """Returns how many replies the logged output tokens are the sum of, if as many will be asked for."""
    copies = (entry.fields or {}).get("n") if dialogue else 1
    return copies if type(copies) is int and copies > 1 else 1


def _drop_sums(log: TrafficLog) -> None:
    """Leaves out a first or last row that has no time and adds up the others, whatever its label."""
    table = log.table
    columns = [table.column(name) for name in ("tokens", "output_tokens")]
    for number in (len(table) - 1, 0) if len(table) > 2 and not table.has("fewest_tokens") else ():
        is_untimed = math.isnan(table.column("at")[number])
        if is_untimed and all(0 < 2 * column[number] == sum(column) for column in columns):
            log.table = table.take(range(1, len(table)) if number == 0 else range(number))
            log.left_out[SUMMARY_ROW] += 1
            log.formats[next(iter(log.formats))] -= 1
            return


def _settle_counts(log: TrafficLog) -> None:
    """A count that often exceeds the one that it could be a part of is counted apart, in the whole file."""
    table = log.table

    def is_apart(parts: Sequence[int], wholes: Sequence[int]) -> bool:
        return sum(map(operator.gt, parts, wholes)) > 0.01 * sum(map(bool, parts))

    if table.has("reasoning_tokens"):
        thought, outputs = table.column("reasoning_tokens"), table.column("output_tokens")
        if apart := is_apart(thought, outputs):
            table.replace("output_tokens", map(operator.add, outputs, thought))
        table.replace("reasoning_tokens", ())
        log.notes.append(
            f"The reasoning tokens were {'added to' if apart else 'taken as part of'} the output's."
        )
    if table.has("cached"):
        rows = zip(table.column("flags"), table.column("tokens"), table.column("logged_tokens"), strict=True)
        wholes = [logged if flags & HAS_TEXT else tokens for flags, tokens, logged in rows]
        cached = [
            max(each - 1, 0) if whole else 0
            for each, whole in zip(table.column("cached"), wholes, strict=True)
        ]
        if is_apart(cached, wholes):
            for name, kind in ("tokens", 0), ("logged_tokens", HAS_TEXT):
                rows = zip(table.column(name), cached, table.column("flags"), strict=True)
                table.replace(
                    name, [own + more if flags & HAS_TEXT == kind else own for own, more, flags in rows]
                )
            log.notes.append("The cached tokens often exceed the prompt's, so they were added to those.")


def _size_prefixes(log: TrafficLog) -> None:
    """Counts each prefix in tokens, where it was in blocks or in estimated tokens."""
    table, has_blocks = log.table, any(flags & IN_BLOCKS for flags in set(log.table.column("flags")))
    block = _block_tokens(table) if has_blocks else 1
    ratio = _take_logged_lengths(log) if table.has("logged_tokens") else 1

    def sized(flags: int, tokens: int, prefixes: Sequence[int]) -> list[int]:
        return first_tokens(
            prefixes, tokens, block if flags & IN_BLOCKS else ratio if flags & HAS_TEXT else 1
        )

    if table.has("prefixes"):
        table.replace(
            "prefixes", map(sized, table.column("flags"), table.column("tokens"), table.lists("prefixes"))
        )


def _block_tokens(table: RequestTable) -> int:
    """Blocks come in powers of two, and all but the last of a prompt's are full."""
    blocks = room = 0
    for flags, tokens, runs in zip(
        table.column("flags"), table.column("tokens"), table.lists("prefixes"), strict=True
    ):
        if flags & IN_BLOCKS and (whole := sum(runs[1::2]) - 1):
            blocks, room = blocks + whole, room + tokens - 1
    fitting = max(room // blocks, 1) if blocks else MOONCAKE_BLOCK_TOKENS
    return min(1 << fitting.bit_length() - 1, MOONCAKE_BLOCK_TOKENS)


def _take_logged_lengths(log: TrafficLog) -> float:
    """Puts each logged length in the place of a text's estimate, unless it is far off. Returns their ratio."""
    table = log.table
    columns = [table.column(name) for name in ("flags", "tokens", "logged_tokens")]
    near, apart = [0, 0], [0, 0, 0]
    for flags, tokens, logged in zip(*columns, strict=True):
        if logged and not flags & HAS_MEDIA and _disagree(tokens, logged):
            apart = [apart[0] + tokens, apart[1] + logged, apart[2] + 1]
        elif logged and not flags & HAS_MEDIA:
            near = [near[0] + tokens, near[1] + logged]
    ratio = near[1] / near[0] if near[0] else 1

    def length(flags: int, tokens: int, logged: int) -> int:
        if not logged:
            return math.ceil(tokens * ratio) if flags & HAS_TEXT else tokens
        return logged if flags & HAS_MEDIA or not _disagree(tokens, logged) else tokens

    table.replace("tokens", map(length, *columns))
    if count := apart[2]:
        log.notes.append(
            f"The text of {count:,} requests disagrees with their logged length: it has about "
            f"{apart[0] / count:,.0f} tokens on average, and the log says {apart[1] / count:,.0f}. The text is what "
            "is sent. If the log left some of it out, set lengthsOnly (--lengths-only)."
        )
    return ratio


def _disagree(tokens: int, logged: int) -> bool:
    low, high = (tokens, logged) if tokens < logged else (logged, tokens)
    return high > WIDE_FACTOR * low and high > low + WIDE_TOKENS


def share_by_sessions(log: TrafficLog, new_piece: Callable[[], int]) -> None:
    """Gives prefixes to the rows that have only lengths."""
    table = log.table
    kinds = {flags & (HAS_TEXT | HAS_PREFIXES | IN_BLOCKS) for flags in set(table.column("flags"))}
    if 0 in kinds and (table.has("cached") or table.has("session")):
        were_given = table.has("prefixes")
        table.replace("prefixes", shared_by_sessions(table, new_piece))
        if table.has("prefixes") and not (were_given or table.has("cached")):
            log.notes.append(
                "The file gives no cached tokens, so a request that is longer than the one before it in its "
                "session was taken to start with all of that one."
            )
    if table.has("prefixes") and kinds != {HAS_TEXT}:
        for flags, pieces in zip(table.column("flags"), table.lists("prefixes"), strict=True):
            if pieces and not flags & HAS_TEXT:
                log.has_history |= pieces[-2] >= 0
                if pieces[0] < 0:
                    log.common.update(piece for piece in pieces[::2] if piece < 0)
    if table.has("later"):
        log.parts.add("messages")
