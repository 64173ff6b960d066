"""`servefit report`: a run's verdict, and its page."""

import argparse
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from servefit.cli.demand import add_cost_arguments, read_demand
from servefit.cli.flags import positive
from servefit.load.config.places import is_bucket
from servefit.report import export, terminal
from servefit.report.gate import DEFAULT_MAX_REGRESSION, Rules, judge
from servefit.report.loaded import LoadedResult, input_error
from servefit.report.markdown import report_markdown
from servefit.report.page import report_page
from servefit.report.text import plain
from servefit.runner.find import find_results

SOURCES = "a folder, a result.json, a bucket URL or a stack's name"
PAGE_FILE = "report.html"
_rate = positive("a number of requests per second, such as 50")
_users = positive("a number of users, such as 32", int)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Exit status 1: no load met the targets, the run "
        "did not finish or is out of date, or the gate failed."
    )
    parser.add_argument("source", metavar="RUN", help=SOURCES)
    parser.add_argument(
        "--usd-hour", metavar="USD", help="your own price, for all the server's nodes together"
    )
    add_demand_arguments(parser)
    add_cost_arguments(parser)
    add_output_arguments(parser, f"{PAGE_FILE} beside the result")
    parser.add_argument(
        "--markdown", type=Path, metavar="FILE", help="also write the verdict for a pull request"
    )
    parser.add_argument(
        "--write-stack", type=Path, metavar="FILE", help="write the stack that serves --rate, to a new file"
    )
    gate = parser.add_argument_group("a gate for CI, which a run that cannot be trusted never passes")
    gate.add_argument(
        "--baseline", metavar="RUN", help="fail if capacity or a target's latency is worse than here"
    )
    gate.add_argument(
        "--max-regression",
        type=_share,
        metavar="PERCENT",
        help=f"how much worse it may be (default: {DEFAULT_MAX_REGRESSION * 100:g}%%)",
    )
    gate.add_argument("--require-rate", type=_rate, metavar="N", help="fail if it sustains fewer requests/s")
    gate.add_argument("--require-users", type=_users, metavar="N", help="fail if it sustains fewer users")
    status = parser.add_mutually_exclusive_group()
    status.add_argument("--strict", action="store_true", help="also exit 1 if the run cannot be trusted")
    status.add_argument("--exit-zero", action="store_true", help="exit 0 whatever the verdict")


def add_demand_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rate", type=_rate, metavar="N", help="size and price a fleet for N requests/s")
    parser.add_argument(
        "--headroom",
        type=_share,
        default=0.0,
        metavar="PERCENT",
        help="spare capacity on top of the load, as in 30%%",
    )


def add_output_arguments(parser: argparse.ArgumentParser, default_page: str) -> None:
    page = parser.add_mutually_exclusive_group()
    page.add_argument("--html", type=Path, metavar="FILE", help=f"the page (default: {default_page})")
    page.add_argument("--no-html", action="store_true", help="write no page")
    parser.add_argument("--csv", type=Path, metavar="FILE", help="also write a row for each stage")
    parser.add_argument("--json", action="store_true", help="print an object in place of the text")


def run(args: argparse.Namespace) -> int:
    rules = _rules(args)  # first, as reading a stack replaces the copy of its last result
    found = find_results([args.source], [] if args.usd_hour is None else [args.usd_hour])
    (loaded,), demand = read_demand(found, args)
    gate = judge(loaded, rules)
    steps = []
    if args.write_stack:
        from servefit.runner.production import write_serving_stack  # the plan is slow to import

        steps = write_serving_stack(args.write_stack, loaded, demand)
    if not args.json:
        if gate:
            terminal.show_gate(gate)
        terminal.show_result(loaded, demand)
    if args.markdown:
        write(args.markdown, report_markdown(loaded, demand, gate))
    written = write_files(args, [loaded], default_page(loaded), lambda: report_page(loaded, demand, gate))
    if steps and not args.json:
        print("\n".join(map(plain, [f"Wrote the serving stack {args.write_stack}.", *steps])))
    ok = gate.passed if gate else loaded.passed
    if args.json:
        more = {
            "ok": ok,
            "stack": {"file": str(args.write_stack), "notes": steps} if steps else None,
            "gate": gate and export.gate_summary(gate),
            "result": loaded.result.model_dump(mode="json"),
        }
        print(json.dumps(export.summary(loaded, demand) | written | more))
    passed = ok and (loaded.result.verdict.trusted or not args.strict)
    return 0 if passed or args.exit_zero else 1


def _rules(args: argparse.Namespace) -> Rules:
    if args.baseline is None and args.max_regression is not None:
        raise input_error(
            "--max-regression", "needs a run to compare with. Give one with --baseline.", code="missing-value"
        )
    if args.baseline == "":  # as from a variable that a CI job did not set
        raise input_error("--baseline", f"is empty. Give {SOURCES}.", code="missing-value")
    baseline = find_results([args.baseline])[0] if args.baseline else None
    limit = DEFAULT_MAX_REGRESSION if args.max_regression is None else args.max_regression
    return Rules(baseline, limit, args.require_rate, args.require_users)


def default_page(loaded: LoadedResult) -> Path:
    source = Path(loaded.source)
    if is_bucket(loaded.source) or not source.exists():
        return Path("results", PAGE_FILE)
    return source / PAGE_FILE if source.is_dir() else source.with_name(f"{source.stem}-{PAGE_FILE}")


def write_files(
    args: argparse.Namespace, results: Sequence[LoadedResult], page: Path, render: Callable[[], str]
) -> dict[str, str | None]:
    """Returns the paths written, by format."""
    html = None if args.no_html else args.html or page
    if args.csv:
        write(args.csv, export.stages_csv(results))
    if html:
        write(html, render())
    if not args.json and (
        files := [str(file) for file in (html, args.csv, getattr(args, "markdown", None)) if file]
    ):
        print("\nWrote", plain(" and ".join(files)))
    return {"html": str(html) if html else None, "csv": str(args.csv) if args.csv else None}


def write(file: Path, text: str) -> None:
    try:
        if file.suffix == ".json" and file.is_file():
            raise input_error(
                file,
                "may hold a result, so it is not overwritten. Name another file.",
                code="would-overwrite",
            )
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")
    except OSError as error:
        raise input_error(
            file, f"cannot be written: {error.strerror}. Name another file.", code="unwritable-file"
        ) from None


def _share(text: str) -> float:
    """A bare 10 is refused: taken as a share, it would let anything pass."""
    is_percentage = text.strip().endswith("%")
    with suppress(ValueError):
        share = float(text.strip().removesuffix("%")) / (100 if is_percentage else 1)
        if 0 <= share < (100 if is_percentage else 1):
            return share
    raise argparse.ArgumentTypeError(f"{text!r} is not a percentage such as 10%, or a share such as 0.1")
