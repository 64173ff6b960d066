"""`servefit traffic`: says what a log or a Prometheus server holds, and writes it as a trace with no text."""

import argparse
import contextlib
import json
import os
import re
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from servefit.cli.flags import Config, add_flags, config_of, errors_in_flags, validated
from servefit.load.config.errors import RunFailed, printable
from servefit.load.config.keys import dig
from servefit.load.config.prompts import extensions
from servefit.load.config.section import parse_duration
from servefit.load.config.workload import HttpUrl, Workload
from servefit.load.store import explained
from servefit.load.traffic.clock import parse_date, seconds_of
from servefit.load.traffic.files import OPENERS, local_copy
from servefit.load.traffic.prometheus import PrometheusRange, read_prometheus
from servefit.load.traffic.scan import nothing_to_send, scan
from servefit.load.traffic.selection import Selection
from servefit.load.traffic.summary import summarize, trace_lines
from servefit.problems import InputError
from servefit.spec.flags import FLAGS, FlagNames

TOKEN_VARIABLE = "PROMETHEUS_TOKEN"
DEFAULT_RANGE = "24h"
FILE_FLAGS = [FLAGS[name] for name in ("--format", "--column", "--columns", "--time-unit", "--lengths-only")]
WINDOW_FLAGS = [FLAGS[name] for name in ("--busiest", "--start", "--end")]
BAR_WIDTH, MOST_BARS, MOST_DAYS = 40, 36, 31
LEVELS = " .:-=+*#%@"
_error = partial(InputError.at, code="invalid-value")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"{TOKEN_VARIABLE} holds a bearer token for Prometheus."
    parser.add_argument(
        "source", metavar="SOURCE", help="a file, a bucket URL, or a Prometheus server's address"
    )
    parser.add_argument(
        "--out", metavar="FILE", help="write a .jsonl trace with times, lengths and sharing, and no text"
    )
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    add_flags(parser.add_argument_group("window"), WINDOW_FLAGS)
    add_flags(parser.add_argument_group("file"), FILE_FLAGS)
    prometheus = parser.add_argument_group("Prometheus")
    prometheus.add_argument(
        "--range", metavar="TIME", help=f"how far back from --end or now (default: {DEFAULT_RANGE})"
    )
    prometheus.add_argument(
        "--selector", metavar="LABELS", help="""which series, as in 'job="vllm"' (default: all)"""
    )


def run(args: argparse.Namespace) -> int:
    if args.out:
        _check_out(args)
    try:
        read = _of_prometheus if re.match("https?://", args.source, re.IGNORECASE) else _of_file
        selection = read(args, dig(config_of(args), "loadTest", "prompts") or {})
        if not selection.numbers:
            raise nothing_to_send(args.source, selection.left_out)
        if args.out:
            with (
                explained(f"write {args.out}"),
                OPENERS[extensions(args.out)[1].lower()](Path(args.out), "wb") as out,
            ):
                out.writelines(trace_lines(selection))
    except RunFailed as failure:
        raise InputError.at("traffic", failure.cause, code="unreadable-traffic") from None
    summary = summarize(selection)
    print(json.dumps(summary) if args.json else "\n".join(_lines(summary, args.out)))
    return 0


def _check_out(args: argparse.Namespace) -> None:
    kind, compression = (each.lower() for each in extensions(args.out))
    if kind not in (".jsonl", ".ndjson", ".json") or compression == ".zip":
        raise _error("--out", "a trace is JSON Lines, so end its name with .jsonl or .jsonl.gz.")
    if Path(args.out).resolve() == Path(args.source).resolve():
        raise _error("--out", "this would overwrite the log itself. Give another name.")


def _workload(prompts: Config) -> Workload:
    with errors_in_flags(FlagNames("traffic", [*FILE_FLAGS, *WINDOW_FLAGS])):
        return validated(Workload, {"prompts": prompts}, "loadTest.")


def _of_file(args: argparse.Namespace, prompts: Config) -> Selection:
    if args.range or args.selector:
        raise _error(
            "--range" if args.range else "--selector", "is for Prometheus. Use --start and --end for a file."
        )
    workload = _workload(prompts | {"file": args.source})
    with local_copy(args.source) as path:
        log = scan(workload.prompts, path, None, True)
    if log.has_times and "time" in log.errors:
        raise RunFailed(log.errors["time"])
    return Selection(log, workload)


def _of_prometheus(args: argparse.Namespace, prompts: Config) -> Selection:
    for flag in FILE_FLAGS:
        if getattr(args, flag.key):
            raise _error(flag.name, "describes a file, and the source is a Prometheus server. Remove it.")
    try:
        url = TypeAdapter(HttpUrl).validate_python(args.source)
    except ValidationError:
        raise _error("SOURCE", f"give an address with no login; {TOKEN_VARIABLE} holds a token.") from None
    workload = _workload({"file": url, "busiest": prompts.get("busiest")})
    times = _range(args.range, prompts.get("start"), prompts.get("end"))
    source = PrometheusRange(url, args.selector or "", *times, os.environ.get(TOKEN_VARIABLE, "").strip())
    return Selection(read_prometheus(source), workload)


def _range(span: str | None, first: str | None, last: str | None) -> tuple[float, float]:
    def date(flag: str, text: str) -> float:
        with contextlib.suppress(ValueError):
            if re.search(r"\d{4}", text):
                return float(text) if re.fullmatch(r"\d{10}(\.\d+)?", text) else seconds_of(parse_date(text))
        raise _error(flag, "for Prometheus, give a date and time in UTC, as in 2026-01-05T09:00.")

    try:
        length = parse_duration(span or DEFAULT_RANGE)
    except ValueError as error:
        raise _error("--range", f"{error}.") from None
    if span and first and last:
        raise _error("--range", "--start and --end already set the range. Remove one of the three.")
    end = date("--end", last) if last else time.time()
    start = date("--start", first) if first else end - length
    end = start + length if first and span else end
    if start >= end:
        raise _error("--start" if first else "--range", "the range is empty. Give a start before its end.")
    return start, end


def _lines(summary: dict[str, Any], out: str | None) -> Iterator[str]:
    yield from (f"{label:<15}{text}" for label, text in _figures(summary))
    if summary["by_hour"]:
        yield from ("", "Requests by hour", *_chart(summary["by_hour"]))
    if notes := [*summary["notes"], *([f"The trace is in {out}. Give it to --prompts."] if out else [])]:
        yield from ("", *notes)


def _figures(summary: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield ("Format", summary["format"])
    sessions = f", in {summary['sessions']:,} sessions" if summary["sessions"] else ""
    yield ("Requests", f"{summary['requests']:,}{sessions}; {summary['with_text']:,} have their text")
    if models := summary["models"]:
        yield ("Models", ", ".join(f"{printable(name)} ({count:,})" for name, count in models.items()))
    for label, key in ("Prompt tokens", "prompt_tokens"), ("Output tokens", "output_tokens"):
        spread = {name: summary[key][name] for name in ("mean", "p50", "p95", "max")}
        yield (
            label,
            ", ".join(f"{name} {n:,.0f}" for name, n in spread.items()) if spread["max"] else "not given",
        )
    if 0 < (missing := summary["without_output_length"]) < summary["requests"]:
        yield ("", f"{missing:,} requests give none")
    source = (
        "as the logged cache hits say" if summary["reusable_share_is_logged"] else "with a cache of any size"
    )
    yield ("Reusable", f"{summary['reusable_share']:.0%} of the prompt tokens, {source}")
    if summary["peak_rate"]:
        yield ("Rate", f"{summary['mean_rate']:.3g}/s on average, over {summary['duration_s']:,.0f}s")
        yield ("Peak", f"{summary['peak_rate']:.3g}/s in the five minutes from {summary['peak_start']}")
    else:
        yield ("Rate", "unknown, since the requests have no times")
    for label, key in ("Left out", "left_out"), ("Shortened", "shortened"):
        if summary[key]:
            yield label, ", ".join(f"{count:,} {reason}" for reason, count in summary[key].items())


def _chart(hours: list[dict[str, Any]]) -> Iterator[str]:
    """Yields a bar for each hour that has requests, or for a long log a line for each day."""
    most = max(hour["requests"] for hour in hours)
    if len(hours) <= MOST_BARS:
        for before, hour in zip([hours[0], *hours], hours, strict=False):
            if hour["hour"] > before["hour"] + 1:
                yield f"  (none for {hour['hour'] - before['hour'] - 1:,}h)"
            bar = "#" * max(round(BAR_WIDTH * hour["requests"] / most), 1)
            yield f"  {hour['start'][:-3]:>16}  {bar:<{BAR_WIDTH}}  {hour['requests']:,}"
        return
    is_dated = ":" in hours[0]["start"]
    first = int(hours[0]["start"][11:13]) if is_dated else 0
    days: dict[str, list[int]] = {}
    for hour in hours:
        day, place = divmod(first + hour["hour"], 24)
        days.setdefault(hour["start"][:10] if is_dated else f"day {day + 1}", [0] * 24)[place] = hour[
            "requests"
        ]
    yield f"  {'':<10}  {'0h':<12}{'12h':<12}{'24h':<5}(@ is {most:,})"
    for day, counts in list(days.items())[:MOST_DAYS]:
        marks = "".join(LEVELS[-(-count * (len(LEVELS) - 1) // most)] for count in counts)
        yield f"  {day:<10}  {marks}  {sum(counts):,}"
    if len(days) > MOST_DAYS:
        yield f"  and {len(days) - MOST_DAYS:,} more days, which --json lists"
