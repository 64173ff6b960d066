"""Says what a file's requests are like, and writes them as a trace with no text. Pure."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

import orjson

from .clock import covered_s, peak
from .rows import RequestTable, in_pairs
from .selection import Selection, shown_time
from .sessions import reusable_tokens
from .values import Json

HOUR_S = 3600
MOST_MODELS = 50


def summarize(selection: Selection) -> Json:
    """Returns the document that `servefit traffic --json` prints."""
    table, log = selection.table(), selection.log
    prompts, outputs, history = _lengths(table)
    requests, times = prompts.total(), table.column("at")
    if table.has("cached"):  # a row without a count had none, since gateways leave out a zero
        cached = sum(map(min, (max(each - 1, 0) for each in table.column("cached")), _logged(table)))
        share = cached / sum(_logged(table))
    else:
        share = (reusable_tokens(table) + history) / sum(tokens * count for tokens, count in prompts.items())
    models = Counter(map(table.models.__getitem__, filter(None, table.column("model"))))
    is_timed = times[-1] > times[0]
    peak_at, peak_rate = peak(times) if is_timed else (0, None)
    return {
        "format": ", ".join(name for name, _ in log.formats.most_common()),
        "requests": requests,
        "with_text": sum(map(bool, table.column("fewest_tokens"))),
        "sessions": len(set(table.column("session")) - {0}),
        "models": dict(models.most_common(MOST_MODELS)),
        "prompt_tokens": _spread(prompts),
        "output_tokens": _spread(outputs),
        "without_output_length": requests - outputs.total(),
        "reusable_share": round(share, 4),
        "reusable_share_is_logged": table.has("cached"),
        "start": shown_time(times[0], log) if is_timed else None,
        "duration_s": round(times[-1] - times[0], 3) if is_timed else None,
        "mean_rate": round(requests / covered_s(times), 4) if is_timed else None,
        "peak_rate": peak_rate and round(peak_rate * requests / len(table), 4),
        "peak_start": shown_time(peak_at, log) if is_timed else None,
        "by_hour": _by_hour(selection, times) if is_timed else [],
        "left_out": dict(selection.left_out),
        "shortened": dict(selection.shortened),
        "notes": selection.notes,
    }


def _logged(table: RequestTable) -> Iterator[int]:
    return (
        logged or own
        for logged, own in zip(table.column("logged_tokens"), table.column("tokens"), strict=True)
    )


def _lengths(table: RequestTable) -> tuple[Counter[int], Counter[int], int]:
    """Returns how often each prompt length and each output length occurs, and the tokens of repeated turns."""
    prompts, outputs, history = Counter(table.column("tokens")), Counter(table.column("output_tokens")), 0
    for row in table if table.has("later") else ():
        tokens = row.tokens + row.output_tokens
        for asked, output in in_pairs(row.later):
            prompts[tokens + asked] += 1
            outputs[output] += 1
            history, tokens = history + tokens, tokens + asked + output
    del outputs[0]
    return prompts, outputs, history


def _spread(counts: Counter[int]) -> Json:
    lengths, total = sorted(counts), counts.total()
    ranks = list(itertools.accumulate(map(counts.__getitem__, lengths)))
    spread: Json = {"mean": round(sum(each * counts[each] for each in lengths) / total, 1) if total else None}
    for name, share in ("p50", 0.5), ("p90", 0.9), ("p95", 0.95), ("p99", 0.99), ("max", 1):
        spread[name] = next(
            (each for each, rank in zip(lengths, ranks, strict=True) if rank >= share * total), None
        )
    return spread


def _by_hour(selection: Selection, times: Sequence[float]) -> list[Json]:
    """Returns the hours that have requests."""
    log = selection.log
    origin = -log.zone.utcoffset(None).total_seconds() if log.zone else log.table.column("at")[0]
    hours = Counter(int((time - origin) // HOUR_S) for time in times)
    first = min(hours)
    return [
        {"hour": hour - first, "start": shown_time(origin + hour * HOUR_S, log), "requests": count}
        for hour, count in hours.items()
    ]


def trace_lines(selection: Selection) -> Iterator[bytes]:
    """Yields a line for each request. Sessions and pieces are numbered, so nothing of the text can be told."""
    table, log = selection.table(), selection.log
    uses = Counter(piece for pieces in table.lists("prefixes") for piece in pieces[::2])
    pieces: dict[int, int] = {}
    sessions: dict[int, int] = {}
    for row in table:
        line: dict[str, Any] = {}
        if "time" not in log.errors:
            line = {"timestamp": _date(row.at, selection)} if log.zone else {"timestamp_s": round(row.at, 4)}
        line |= {"prompt_tokens": row.tokens, "output_tokens": row.output_tokens or None}
        if table.has("cached"):
            share = (row.cached - 1) / (row.logged_tokens or row.tokens)
            line["cached_tokens"] = round(min(share, 1) * row.tokens) if row.cached else None
        if table.has("session"):
            line["session_id"] = sessions.setdefault(row.session, len(sessions) + 1) if row.session else None
        if table.has("model"):
            line["model"] = table.models[row.model] or None
        shared = list(in_pairs(row.prefixes))
        while shared and uses[shared[-1][0]] == 1 and shared[-1][0] not in log.common:
            shared.pop()
        line["prefixes"] = [
            ((-1 if piece in log.common else 1) * pieces.setdefault(piece, len(pieces) + 1), size)
            for piece, size in shared
        ]
        if table.has("later"):
            line["later_turns"] = list(in_pairs(row.later))
        yield orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE)


def _date(seconds: float, selection: Selection) -> str:
    return datetime.fromtimestamp(seconds, selection.log.zone).isoformat(timespec="microseconds")
