"""`servefit bench`: the load test, against any endpoint."""

import argparse
import json
import os
import re
import sys
from typing import Any

from pydantic import ValidationError

from servefit.load.config.errors import RunFailed
from servefit.load.config.headers import parse_headers
from servefit.load.config.protocols import PROTOCOLS, unsupported_options
from servefit.load.config.proxy import split_login
from servefit.load.config.settings import API_KEY_VARIABLE, HEADERS_VARIABLE, RunSettings
from servefit.load.config.slo import Slo
from servefit.load.config.stages import MAX_STAGES
from servefit.load.config.summary import summary_lines
from servefit.load.config.workload import DEFAULT_USERS
from servefit.load.result import Result
from servefit.problems import InputError, Problem, did_you_mean

ENGINES = sorted({engine for traits in PROTOCOLS.values() for engine in traits.engines})

# Flags that set one key each: the flag, that key's place in the settings, its value's name, and its help.
PLAIN_FLAGS = {
    "server": [
        ("--model", "target.model", "NAME", "its name in requests (default: the first of /v1/models)"),
        ("--protocol", "target.protocol", "NAME", f"{', '.join(PROTOCOLS)} (default: the first)"),
        ("--request-type", "workload.requestType", "TYPE", "http, or grpc for jetstream"),
        ("--sax-model", "workload.saxModel", "PATH", "the model's path in SAX"),
        (
            "--tokenizer",
            "workload.tokenizer",
            "NAME",
            "a Hugging Face id or a tokenizer.json, for exact lengths",
        ),
        ("--health-path", "target.healthPath", "PATH", "wait until this answers 200"),
        ("--ready-timeout", "readyTimeout", "TIME", "how long to wait for that (default: 30m)"),
        ("--metrics-url", "target.metricsUrl", "URL", "its Prometheus metrics, to sample beside the load"),
        ("--gpu-metrics-url", "workload.gpuMetricsUrl", "URL", "those of a DCGM exporter"),
    ],
    "prompts": [
        (
            "--prompts",
            "workload.prompts.file",
            "FILE",
            "prompts, logged requests or a trace: a path or a bucket URL",
        ),
        (
            "--format",
            "workload.prompts.format",
            "NAME",
            "text, jsonl, sharegpt, csv or parquet (default: from the file extension)",
        ),
        ("--time-unit", "workload.prompts.timeUnit", "UNIT", "of a trace's times: s, ms, us or ns"),
        ("--column", "workload.prompts.column", "NAME", "the column or key that holds the prompt"),
        (
            "--max-num-prompts",
            "workload.maxNumPrompts",
            "N",
            "send only a random sample of the file (default: all)",
        ),
        ("--max-prompt-len", "workload.maxPromptLen", "N", "leave out longer prompts"),
        ("--max-output-len", "workload.maxOutputLen", "N", "the most tokens to ask for"),
        (
            "--shared-prefix-tokens",
            "workload.prompts.sharedPrefixTokens",
            "N",
            "the same before every prompt",
        ),
        ("--seed", "workload.prompts.seed", "N", "repeats prompts, lengths and arrival times"),
        ("--turns", "workload.turns", "N", "requests in each conversation (default: the file's, else 1)"),
        ("--think-time", "workload.thinkTime", "TIME", "between a reply and the user's next request"),
        ("--batch-size", "workload.batchSize", "N", "texts in each request of openai-embeddings"),
        ("--best-of", "workload.bestOf", "N", "sequences for each request, or the beam's width"),
    ],
    "load": [
        (
            "--warmup",
            "workload.warmup",
            "TIME",
            "not counted, at each stage's start (default: until settled, at most 3m)",
        ),
        (
            "--stop-timeout",
            "workload.stopTimeout",
            "TIME",
            "for requests in flight at a stage's end (default: 2m)",
        ),
        ("--request-timeout", "workload.requestTimeout", "TIME", "for a whole request (default: 10m)"),
        ("--stall-timeout", "workload.stallTimeout", "TIME", "for a silent stream (default: 2m)"),
        ("--workers", "workers", "N", "worker processes (default: 0, this process sends)"),
    ],
    "output": [
        ("--out", "out", "DIR", "a folder or bucket URL for result.json and the records"),
        ("--web-port", "webPort", "PORT", "serve Locust's page on 127.0.0.1"),
        ("--metrics-port", "metricsPort", "PORT", "serve Prometheus metrics on 127.0.0.1"),
    ],
}
FLAG_OF_KEY = {key: flag for flags in PLAIN_FLAGS.values() for flag, key, *_ in flags} | {
    "target.url": "URL",
    "workload.protocol": "--protocol",
    "workload.prompts.promptTokens": "--prompt-tokens",
    "workload.prompts.outputTokens": "--output-tokens",
    "workload.prompts.ignoreEos": "--ignore-eos",
    "workload.useBeamSearch": "--use-beam-search",
    "workload.stream": "--stream",
    "workload.extraBody": "--extra-body",
    "workload.proxy": "--proxy",
    "workload.slo": "--slo",
    "workload.search": "--search",
    "workload.search.duration": "--duration",
    "workload.search.arrivals": "--arrivals",
    "workload.stages.spawnRate": "--spawn-rate",
    **{
        f"workload.stages.{key}": f"--{key}"
        for key in ("users", "rate", "replay", "duration", "requests", "arrivals")
    },
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"{API_KEY_VARIABLE} holds the API key, and HF_TOKEN that of a gated tokenizer."
    parser.add_argument("url", metavar="URL", help="the server, with any path prefix; /v1 may be left out")
    server, prompts, load, output = groups = [parser.add_argument_group(title) for title in PLAIN_FLAGS]
    switch = argparse.BooleanOptionalAction
    prompts.add_argument(
        "--prompt-tokens", metavar="N", help="of synthetic prompts, or MIN-MAX (default: 512)"
    )
    prompts.add_argument("--output-tokens", metavar="N", help="to ask for, or MIN-MAX (default: 128)")
    level = load.add_mutually_exclusive_group()
    level.add_argument("--users", metavar="N,...", help="closed loop, a stage for each (default: 1,4,16)")
    level.add_argument("--rate", metavar="N,...", help="open loop: requests per second, a stage for each")
    level.add_argument(
        "--replay", metavar="SPEED,...", help="send --prompts at its own times; 2 is twice as fast"
    )
    load.add_argument(
        "--duration", metavar="TIME", help="of each stage (default: 30s, and up to 5m for enough samples)"
    )
    load.add_argument("--requests", metavar="N", help="in each stage, over all users")
    load.add_argument(
        "--spawn-rate",
        metavar="N",
        help="users started per second (default: within 5s of an automatic warm-up, else all at once)",
    )
    load.add_argument("--arrivals", metavar="KIND", help="poisson (the default) or constant")
    load.add_argument("--slo", action="append", metavar="KEY=LIMIT", help="as in ttftP95=500ms,tpotP95=50ms")
    load.add_argument("--search", metavar="BY[=MIN-MAX]", help="for the most users, or rate, within the slo")
    for group, flags in zip(groups, PLAIN_FLAGS.values(), strict=True):
        for flag, key, metavar, text in flags:
            group.add_argument(flag, dest=key, metavar=metavar, help=text)
    server.add_argument(
        "--engine", type=str.lower, choices=ENGINES, help="refuse options that it would ignore"
    )
    server.add_argument(
        "--header",
        action="append",
        metavar="'NAME: VALUE'",
        help=f"to send with every request; {HEADERS_VARIABLE} takes them too, one on each line",
    )
    server.add_argument(
        "--proxy", metavar="URL", help="reach it through http://[USER:PASSWORD@]HOST:PORT (default: directly)"
    )
    prompts.add_argument("--extra-body", metavar="JSON", help="merged into every request; null removes a key")
    server.add_argument("--stream", action=switch, help="default: yes, where the protocol can")
    prompts.add_argument("--ignore-eos", action=switch, help="write all the tokens asked for (default: yes)")
    prompts.add_argument("--use-beam-search", action="store_true", help="with --best-of as its width")
    output.add_argument("--json", action="store_true", help="print result.json in place of the table")


def run(args: argparse.Namespace) -> int:
    settings = read_settings(args)
    login = split_login(args.proxy or "")[1]
    _export_headers([*(args.header or []), *([login] if login else [])])
    from servefit.load.master.local import run_locally  # importing Locust patches the process

    try:
        result = run_locally(settings)
    except RunFailed as failure:
        if failure.result:  # what was measured is shown even if it could not be stored
            _show(failure.result, args.json)
            if args.json:  # standard output holds one document
                print(f"bench: {failure.cause}", file=sys.stderr)
                return 2
        raise InputError(Problem("bench", failure.cause)) from None
    _show(result, args.json)
    if result.run.status == "interrupted":
        return 130
    return 0 if result.best else 1


def _export_headers(headers: list[str]) -> None:
    """Workers inherit the environment, so the values are in no settings and on no command line of theirs."""
    try:
        parse_headers(text := "\n".join(headers))
    except ValueError as error:
        raise InputError(Problem("--header", f"{error}.")) from None
    if headers:
        os.environ[HEADERS_VARIABLE] = f"{os.environ.get(HEADERS_VARIABLE, '')}\n{text}"


def _extra_body(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        message = f"""is not JSON ({error}). Give an object, as in '{{"temperature": 0}}'."""
        raise InputError(Problem("--extra-body", message)) from None


def _show(result: Result, as_json: bool) -> None:
    print(result.model_dump_json() if as_json else "\n".join(summary_lines(result)))


def read_settings(args: argparse.Namespace) -> RunSettings:
    values = {key: value for key, value in vars(args).items() if key in FLAG_OF_KEY} | {
        "target.url": args.url,
        "target.engine": args.engine,
        "workload.stream": args.stream,
        "workload.extraBody": args.extra_body and _extra_body(args.extra_body),
        "workload.proxy": args.proxy and split_login(args.proxy)[0],
        "workload.useBeamSearch": args.use_beam_search,
        "workload.prompts.ignoreEos": args.ignore_eos,
        "workload.prompts.promptTokens": args.prompt_tokens and _bounds(args.prompt_tokens),
        "workload.prompts.outputTokens": args.output_tokens and _bounds(args.output_tokens),
        "workload.stages": _stages(args),
        "workload.search": _search(args),
        "workload.slo": args.slo and _slo(args.slo),
    }
    given: dict[str, Any] = {}
    for key, value in values.items():
        *parents, name = key.split(".")
        section = given
        for parent in parents:
            section = section.setdefault(parent, {})
        if value is not None:
            section[name] = value
    try:
        settings = RunSettings.model_validate(given)
    except ValidationError as error:
        faults = [(".".join(p for p in e["loc"] if isinstance(p, str)), e["msg"]) for e in error.errors()]
    else:
        refused = unsupported_options(settings.workload, settings.protocol, settings.target.engine)
        if not refused:
            return settings
        faults = [(f"workload.{key}", reason) for key, reason in refused]
    raise InputError(*dict.fromkeys(_problem(key, message) for key, message in faults))


def _problem(key: str, message: str) -> Problem:
    """Name the flags, in place of the stack file's keys."""
    while key and key not in FLAG_OF_KEY:
        key = key.rpartition(".")[0]
    for other, flag in FLAG_OF_KEY.items():
        if not (name := other.rpartition(".")[2]).islower():
            message = re.sub(rf"\b(prompts\.)?{name}\b", flag, message)
    message = message.removeprefix("Value error, ").replace("prompts.file", "--prompts")
    return Problem(FLAG_OF_KEY.get(key, "bench"), message)


def _bounds(text: str) -> str | dict[str, str]:
    low, dash, high = text.partition("-")
    return {"min": low, "max": high} if dash and low else text


def _stages(args: argparse.Namespace) -> list[dict[str, Any]]:
    key = next((key for key in ("rate", "replay") if getattr(args, key) is not None), "users")
    listed = getattr(args, key)
    if listed is None and args.search:
        if args.requests or args.spawn_rate:
            raise InputError(
                Problem("--search", "its stages take --duration, not --requests or --spawn-rate")
            )
        return []
    common = {
        "duration": args.duration,
        "requests": args.requests,
        "spawnRate": args.spawn_rate,
        "arrivals": args.arrivals,
    }
    levels = DEFAULT_USERS if listed is None else listed.split(",")
    if len(levels) > MAX_STAGES:
        message = (
            f"lists {len(levels)} stages, and a run has at most {MAX_STAGES}. List fewer, or use --search."
        )
        raise InputError(Problem(f"--{key}", message))
    return [common | {key: level} for level in levels]


def _search(args: argparse.Namespace) -> dict[str, Any] | None:
    if not args.search:
        return None
    by, _, span = args.search.partition("=")
    bounds = _bounds(span) if span else {}
    search = {"by": by, "duration": args.duration, "arrivals": args.arrivals}
    return search | (bounds if isinstance(bounds, dict) else {"max": bounds})


def _slo(flags: list[str]) -> dict[str, str]:
    known = {name.replace("_", ""): field.alias or name for name, field in Slo.model_fields.items()}
    targets = {}
    for pair in ",".join(flags).split(","):
        name, _, limit = pair.partition("=")
        if not (key := known.get(re.sub(r"[\s_-]", "", name.lower()))):
            hint = did_you_mean(name, known.values()) or " Give one as in ttftP95=500ms."
            raise InputError(Problem("--slo", f"{name!r} is not a target.{hint}"))
        targets[key] = limit
    return targets
