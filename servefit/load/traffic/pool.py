"""Chooses the words, and the rows of the prompt file, that a run's prompts are made of."""

import dataclasses
import hashlib
import itertools
import os
import pickle
import random
import secrets
import tempfile
from array import array
from pathlib import Path

from ..config.errors import RunFailed, without_url_secrets
from ..config.prompts import LOG_CACHE_VARIABLE, LOGGED_MODELS
from ..config.sampling import by_length
from ..config.workload import Workload
from ..result import PromptReport
from .files import local_copy
from .rows import HAS_TEXT, SHARES, PromptPool, RequestTable, request_tokens
from .scan import TrafficLog, nothing_to_send, scan
from .selection import Selection
from .texts import TextCopy
from .tokenizer import CountTokens, estimate_tokens
from .words import WORDS

MAX_ROWS = 2_000_000  # every worker holds the rows and their texts
MAX_SAMPLE_BYTES = 64 * 1024**2
MAX_REPLAY_BYTES = 256 * 1024**2
MIN_WORDS = 64  # fewer would not keep prompts unique
MOST_SORTED_FINELY = 100_000  # rows; more would delay the start by seconds
MOST_KNOWN_LOGS = 8

_known_logs: dict[str, TrafficLog] = {}


def build_pool(
    workload: Workload, count: CountTokens | None, seed: int, *, chat: bool = True
) -> tuple[PromptPool, PromptReport]:
    """Returns what the workers need, and the result's report on it. Raises RunFailed."""
    single = [word for word in WORDS if count and count(word) == 1 and count(f"{word} {word}") == 2]
    words = single if len(single) >= MIN_WORDS else WORDS
    if not (file := workload.prompts.file):
        parts = ("messages",) if (workload.turns or 1) > 1 else ()
        pool = PromptPool(words, salt=secrets.token_hex(8), parts=parts, shares_prefixes=bool(parts))
        return pool, PromptReport(exact_lengths=words is single)
    with local_copy(file) as path, tempfile.TemporaryFile() as spool:
        selection = Selection(scan(workload.prompts, path, workload.turns, chat, spool), workload)
        texts = TextCopy(spool, count or estimate_tokens)
        table = _with_texts(selection, texts, workload, random.Random(seed))
    pool = pool_of(selection, table, workload)
    return dataclasses.replace(pool, words=words, texts=texts.lines.getvalue()), PromptReport(
        source=without_url_secrets(file),
        exact_lengths=count is not None,
        read=len(table) + selection.left_out.total(),
        used=len(table),
        filtered=selection.left_out,
        shortened=selection.shortened,
        longest_tokens=max(request_tokens(table, workload)),
        notes=selection.notes,
    )


def pool_of(selection: Selection, table: RequestTable, workload: Workload) -> PromptPool:
    """Returns a pool of the rows, with no words and no texts."""
    log, times = selection.log, table.column("at")
    if not table:
        raise nothing_to_send(workload.prompts.file, selection.left_out)
    has_turns = (workload.turns or 1) > 1
    parts = {*log.parts, "messages"} if has_turns else log.parts
    is_shuffled = not log.has_history and (
        workload.search or not all(each.replay for each in workload.stages)
    )
    shares = table.has("prefixes") or any(flags & SHARES for flags in set(table.column("flags")))
    return PromptPool(
        [],
        table.packed(),
        salt=secrets.token_hex(8),
        parts=tuple(sorted(parts)),
        shares_prefixes=shares or "messages" in parts,
        common=tuple(log.common),
        by_length=array("I", _by_length(table)).tobytes() if is_shuffled else b"",
        models=tuple(table.models[1:]) if workload.prompts.models == LOGGED_MODELS else (),
        span_s=round(times[-1] - times[0], 4),
    )


def _by_length(table: RequestTable) -> list[int]:
    prompts, outputs = table.column("tokens"), table.column("output_tokens")
    if table.has("later"):
        prompts = [own + sum(later[::2]) for own, later in zip(prompts, table.lists("later"), strict=True)]
        outputs = [own + sum(later[1::2]) for own, later in zip(outputs, table.lists("later"), strict=True)]
    if len(table) <= MOST_SORTED_FINELY:
        return by_length(prompts, outputs)
    return sorted(range(len(table)), key=(outputs if any(outputs) else prompts).__getitem__)


def check_replay_size(selection: Selection, workload: Workload, text_bytes: int) -> None:
    if workload.replays and (len(selection.numbers) > MAX_ROWS or text_bytes > MAX_REPLAY_BYTES):
        raise RunFailed(
            f"{workload.prompts.file} is too large to replay: a worker holds {MAX_ROWS:,} requests and "
            f"{MAX_REPLAY_BYTES // 1024**2} MiB of text that is not repeated. Pick a window, as with busiest, or "
            "replay the trace that `servefit traffic --out` writes."
        )


def _with_texts(
    selection: Selection, texts: TextCopy, workload: Workload, rng: random.Random
) -> RequestTable:
    """Copies the texts of as many rows as a worker holds, and counts their tokens."""
    whole = selection.log.table
    places, tokens = whole.column("text"), whole.column("tokens")
    selection.limit(lambda row: texts.measure(places[row])[0] if places[row] else tokens[row], rng)
    check_replay_size(selection, workload, 0)
    if len(selection.numbers) > MAX_ROWS:
        selection.keep(
            sorted(selection.shuffled(rng)[:MAX_ROWS]), f"beyond the {MAX_ROWS:,} that a worker holds"
        )
    if not whole.has("text"):
        return selection.settle_outputs(selection.table())
    copies: dict[int, int] = {}
    for number in selection.numbers if workload.replays else selection.shuffled(rng):
        check_replay_size(selection, workload, size := texts.lines.tell())
        if size > MAX_SAMPLE_BYTES and not workload.replays:
            break
        copies[number] = texts.copy(places[number]) if places[number] else 0
    selection.keep(
        sorted(copies), f"beyond the {MAX_SAMPLE_BYTES // 1024**2} MiB of text that a worker holds"
    )
    table = RequestTable({"sessions": whole.sessions, "models": whole.models})
    for numbers in (selection.numbers[at : at + 1024] for at in range(0, len(selection.numbers), 1024)):
        rows = []
        for number, row in zip(numbers, map(whole.__getitem__, numbers), strict=True):
            if row.flags & HAS_TEXT:
                prompt, asked, replies = texts.measure(row.text)
                outputs = replies or [row.output_tokens, *row.later[1::2]]
                later = list(itertools.chain.from_iterable(zip(asked, outputs[1:], strict=True)))
                row = row._replace(tokens=prompt, output_tokens=outputs[0], text=copies[number], later=later)
            rows.append(row)
        table.append(rows)
    return selection.settle_outputs(table)


def known_log(workload: Workload, path: Path, chat: bool) -> TrafficLog:
    """Returns the file's requests without their text. A command reads the file once, however often it plans."""
    prompts = workload.prompts
    try:
        found = path.stat()
    except OSError:
        return scan(prompts, path, workload.turns, chat)  # which words the error
    reading = (prompts.format, prompts.column, prompts.columns, prompts.time_unit, prompts.lengths_only)
    key = repr((path.resolve(), found.st_mtime_ns, found.st_size, reading))
    shaped_key = repr((key, workload.turns, chat))
    if log := _recall(key) or _recall(shaped_key):
        return log
    log = scan(prompts, path, workload.turns, chat)
    key = shaped_key if log.has_dialogues else key
    if len(_known_logs) >= MOST_KNOWN_LOGS:
        _known_logs.clear()
    _known_logs[key] = log
    if file := _cache_file(key):
        file.write_bytes(pickle.dumps(log))
    return log


def _recall(key: str) -> TrafficLog | None:
    if key not in _known_logs and (file := _cache_file(key)) and file.exists():
        _known_logs[key] = pickle.loads(file.read_bytes())
    return _known_logs.get(key)


def _cache_file(key: str) -> Path | None:
    """`servefit run` makes a private folder, in which the programs that it starts find what it has read."""
    folder = os.environ.get(LOG_CACHE_VARIABLE)
    return Path(folder, hashlib.sha256(key.encode()).hexdigest()) if folder else None
