"""A run or a comparison, for people at a terminal."""

from rich.console import Console

from servefit.load.config.summary import stage_table
from servefit.report.cost import RequiredLoad
from servefit.report.gate import Gate
from servefit.report.ranking import Comparison
from servefit.report.reading import LoadedResult
from servefit.report.recommendation import caption, monthly_lines, reasons, recommendation
from servefit.report.tables import Table, change_table, ranking_table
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
        _print(*_lines(change_table(gate)), "")


def show_reading(reading: LoadedResult, demand: RequiredLoad) -> None:
    if reading.outdated:
        _print(f"OUT OF DATE. {reading.outdated}", style="bold yellow")
    headline, *rest = verdict_lines(reading.result, reading.price, monthly_lines(reading, demand))
    _print(headline, style="bold green" if reading.vouched_for else "bold red")
    _print(*rest, *reading.remarks, "", f"{reading.name}: {reading.subject}")
    if reading.result.stages:
        _print(*stage_table(reading.result))


def show_ranking(ranking: Comparison) -> None:
    _print(recommendation(ranking), style="bold green" if ranking.vouched_for else "bold red")
    _print(*reasons(ranking), "")
    _print(*(f"{heading + ':':<9} {text}" for heading, text in workload_facts(ranking.readings).items()), "")
    _print(*_lines(ranking_table(ranking)), caption(ranking))
    if (winner := ranking.winner) and winner.label != winner.reading.name:
        _print(f"The result of run 1 is in {winner.reading.source}.")
    if warnings := warnings_of(ranking):
        _print("", *(f"Warning: {warning}" for warning in warnings), style="yellow")


def _lines(table: Table) -> list[str]:
    rows = [[plain(cell) for cell in row] for row in (table.headings, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligns = [str.ljust if heading in table.wordy else str.rjust for heading in table.headings]
    return [
        "  ".join(align(cell, width) for align, cell, width in zip(aligns, row, widths, strict=True)).rstrip()
        for row in rows
    ]
