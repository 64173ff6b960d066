"""Finds the subcommand and turns its errors into an exit status."""

import argparse
import errno
import gc
import importlib
import io
import json
import signal
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any, TextIO

from servefit.problems import InputError, did_you_mean

# Each names a module here with `add_arguments(parser)` and `run(args) -> int`.
COMMANDS = {
    "traffic": "say what a log or a Prometheus server holds, and write a trace with no text",
    "check": "plan stack files, without Pulumi or credentials",
    "fit": "tell whether a model fits a GPU, or list the machines it fits",
    "list": "print the presets, machines or GPUs of the catalog",
    "bench": "load-test any endpoint",
    "report": "show a run's verdict and write its HTML page",
    "compare": "rank runs by cost within their targets",
    "run": "test stacks or their variants, compare the results, and destroy the stacks",
    "init": "start a Pulumi project that uses servefit",
    "demo-model": "write the small model that the local stack serves",
}


class _Output(io.FileIO):
    """A command finishes its work and keeps its exit status even if its output cannot be written."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            reader_left = error.errno in (errno.EPIPE, errno.EIO)  # as `head` or a closed terminal does
            if self.fileno() == 1 and not reader_left:
                _Output.failure = error
            return len(data)


def _tolerant(stream: TextIO) -> TextIO:
    if stream not in (sys.__stdout__, sys.__stderr__) or not isinstance(stream, io.TextIOWrapper):
        return stream
    return io.TextIOWrapper(
        io.BufferedWriter(_Output(stream.fileno(), "w", closefd=False)),
        stream.encoding,
        errors="backslashreplace",  # for a terminal that is not UTF-8
        line_buffering=stream.line_buffering or stream.write_through,
    )


def main(argv: Sequence[str] | None = None) -> int:
    sys.stdout, sys.stderr = _tolerant(sys.stdout), _tolerant(sys.stderr)
    try:
        status = _run(_parse(list(sys.argv[1:] if argv is None else argv)))
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    finally:
        sys.stdout.flush()
    if _Output.failure:
        print(f"Cannot write to standard output: {_Output.failure.strerror}.", file=sys.stderr)
        return max(status, 2)
    return status


def _parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="servefit", epilog="Exit status: 0 success, 1 no fit or a missed target, 2 bad input."
    )
    parser.add_argument("--version", action="version", version=_version() if "--version" in words else "")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:  # importing every command would slow each down
            command = _import_command(name)
            command.add_arguments(subparser)
            subparser.set_defaults(run=command.run)
    if not words:
        parser.exit(2, parser.format_help())
    if words[0] not in COMMANDS and (hint := did_you_mean(words[0], COMMANDS)) and words[0][0] != "-":
        parser.error(f"{words[0]} is not a command.{hint}")
    args, unknown = parser.parse_known_args(words)
    if unknown and "more_flags" not in args:  # a command sets this default to read them itself
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    args.more_flags = unknown
    return args


def _version() -> str:
    from importlib.metadata import version  # it would add 20 ms to every command

    return f"servefit {version('servefit')}"


def _import_command(name: str) -> ModuleType:
    """Imports make objects that stay. Sparing the collector them saves a sixth of a short command's time."""
    gc.disable()
    try:
        return importlib.import_module(f"servefit.cli.{name.replace('-', '_')}")
    finally:
        gc.freeze()
        gc.enable()


def _run(args: argparse.Namespace) -> int:
    try:
        return int(args.run(args))
    except InputError as error:
        if getattr(args, "json", False):
            problems = [problem.as_json() for problem in error.problems]
            warnings = [warning.as_json() for warning in error.warnings]
            print(json.dumps({"ok": False, "problems": problems, "warnings": warnings}))
        print(error, file=sys.stderr)
        return error.exit_status
