"""A run or a comparison, for people at a terminal."""

from rich.console import Console

from servefit.load.config.summary import stage_table
from servefit.report.cost import RequiredLoad
from servefit.report.gate import Gate
from servefit.report.loaded import LoadedResult
from servefit.report.ranking import Comparison
from servefit.report.recommendation import caption, monthly_lines, reasons, recommendation
from servefit.report.tables import change_table, ranking_table
from servefit.report.text import plain
from servefit.report.verdict import verdict_lines
from servefit.report.warnings import warnings_of
from servefit.report.workload import workload_facts


def _print(*lines: str, style: str | None = None) -> None:
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    for line in lines:
        console.print(plain(line), style=style)


def show_gate(gate: Gate) -> None:
    _print(gate.headline, style="bold green" if gate.passed else "bold red")
    _print(*gate.details, "")
    if gate.changes:
        _print(*change_table(gate).lines(), "")


def show_result(loaded: LoadedResult, demand: RequiredLoad) -> None:
    if loaded.outdated:
        _print(f"OUT OF DATE. {loaded.outdated}", style="bold yellow")
    headline, *rest = verdict_lines(loaded.result, loaded.price, monthly_lines(loaded, demand))
    _print(headline, style="bold green" if loaded.vouched_for else "bold red")
    _print(*rest, *loaded.remarks, "", f"{loaded.name}: {loaded.subject}")
    if loaded.result.stages:
        _print(*stage_table(loaded.result))


def show_ranking(ranking: Comparison) -> None:
    _print(recommendation(ranking), style="bold green" if ranking.vouched_for else "bold red")
    _print(*reasons(ranking), "")
    _print(*(f"{heading + ':':<9} {text}" for heading, text in workload_facts(ranking.results).items()), "")
    _print(*ranking_table(ranking).lines(), caption(ranking))
    if (winner := ranking.winner) and winner.label != winner.loaded.name:
        _print(f"The result of run 1 is in {winner.loaded.source}.")
    if warnings := warnings_of(ranking):
        _print("", *(f"Warning: {warning}" for warning in warnings), style="yellow")
