"""`servefit compare`: runs ranked by cost within their targets."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from servefit.cli.demand import add_cost_arguments, read_demand
from servefit.cli.report import SOURCES, add_demand_arguments, add_output_arguments, write_files
from servefit.report import export, terminal
from servefit.report.cost import RequiredLoad
from servefit.report.loaded import LoadedResult
from servefit.report.page import comparison_page
from servefit.report.ranking import rank
from servefit.runner.find import find_results

PAGE_FILE = Path("results", "compare.html")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit status 1: no run finished with a load within its targets."
    parser.add_argument("sources", nargs="+", metavar="RUN", help=SOURCES)
    parser.add_argument(
        "--usd-hour",
        action="append",
        default=[],
        metavar="[RUN=]USD",
        help="your own price for all of a run's nodes; without RUN=, for every run",
    )
    add_ranking_arguments(parser)
    add_cost_arguments(parser)


def add_ranking_arguments(parser: argparse.ArgumentParser) -> None:
    add_demand_arguments(parser)
    add_output_arguments(parser, str(PAGE_FILE))


def run(args: argparse.Namespace) -> int:
    results, demand = read_demand(find_results(args.sources, args.usd_hour), args)
    document = compare(results, args, PAGE_FILE, demand)
    if args.json:
        print(json.dumps(document))
    return 0 if document["ok"] else 1


def compare(
    results: Sequence[LoadedResult], args: argparse.Namespace, page: Path, demand: RequiredLoad | None = None
) -> dict[str, Any]:
    """Prints the ranking, unless JSON is wanted, and writes its files."""
    ranking = rank(results, demand or RequiredLoad(args.rate, args.headroom))
    if not args.json:
        terminal.show_ranking(ranking)
    return export.comparison(ranking) | write_files(args, results, page, lambda: comparison_page(ranking))
