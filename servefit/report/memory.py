"""The memory of one replica, and the machines that a model fits, for a terminal."""

import json
from collections.abc import Sequence
from itertools import accumulate

from rich.console import Console
from rich.table import Table
from rich.text import Text

from servefit.catalog import Machine, Model
from servefit.fit.result import FitResult
from servefit.problems import Problem
from servefit.report.machines import elsewhere_text
from servefit.sizing import MachineRanking

BAR_WIDTH = 60


def _parts(verdict: FitResult) -> list[tuple[str, float, str, str]]:
    """Returns each part's name, GiB, glyph and colour. The glyphs differ so that the bar reads without colour."""
    budget = verdict.budget
    short, rest = max(0, -budget.spare), "cache" if budget.request else "unused"
    parts = [
        ("weights", budget.weights, "█", "blue"),
        ("overhead", budget.overhead, "▓", "yellow"),
        ("cache needed", budget.needed, "▒", "red") if short else (rest, budget.cache, "▒", "green"),
        ("left free", 0 if short else budget.total - budget.usable, "·", "dim"),
    ]
    return [part for part in parts if part[1] > 0]


def memory_bar(verdict: FitResult, width: int = BAR_WIDTH) -> Text:
    """Draws one GPU's memory. On a misfit the bar runs past a mark where the usable memory ends."""
    parts, budget = _parts(verdict), verdict.budget
    ends = list(accumulate(gib for _, gib, _, _ in parts))
    bar = Text()
    for (_, _, glyph, colour), end in zip(parts, ends, strict=True):
        bar.append(glyph * max(1, round(end / ends[-1] * width) - len(bar)), colour)
    if budget.spare < 0:
        mark = " " * int(max(0, budget.usable) / ends[-1] * width)
        label = f"{budget.usable:.1f} GiB usable"
        bar.append(f"\n{mark}^ {label}" if len(mark) < width / 2 else f"\n{label:>{len(mark) - 1}} ^")
    return bar


def _console() -> Console:
    return Console(markup=False, highlight=False, emoji=False)


def _notes(console: Console, title: str, style: str, notes: Sequence[Problem | str]) -> None:
    if notes:
        console.print(f"\n{title}", style=style)
    for note in notes:
        console.print(f"  {note}", soft_wrap=True)


def show_verdict(model: Model, machine: Machine, verdict: FitResult, suggestions: Sequence[str]) -> None:
    console, launch = _console(), verdict.launch
    where = machine.label if verdict.nodes == 1 else f"{verdict.nodes} x {machine.label}"
    outcome, colour = ("fits", "green") if verdict.fits else ("does not fit", "red")
    console.print(f"{model.name} {outcome} {where}\n", style=f"bold {colour}", soft_wrap=True)
    if console.is_terminal:
        console.print(memory_bar(verdict, min(BAR_WIDTH, console.width - 4)))
    sizes = (
        Text.assemble((f"{glyph} " if console.is_terminal else "", style), f"{name} {gib:.2f}")
        for name, gib, glyph, style in _parts(verdict)
    )
    console.print(
        Text("  ").join(sizes).append(f"  of {verdict.total_gib_per_gpu:.2f} GiB per GPU"), soft_wrap=True
    )
    if verdict.fits:
        error = "" if verdict.conservative else f", give or take {verdict.budget.error:.1f} GiB per GPU"
        holds = (
            f"The cache holds {verdict.kv_tokens:,} tokens{error}" if model.has_cache else "It needs no cache"
        )
        console.print(
            f"\n{holds}. Checked for {launch.engine} "
            f"{launch.engine_version or '(any version)'} with:\n"
            f"  context {launch.max_model_len}, {launch.dtype}, utilization {launch.gpu_memory_utilization}, "
            f"{launch.max_num_seqs} sequences, {launch.max_num_batched_tokens} batched tokens,\n"
            f"  tensor parallel {launch.tensor_parallel}, pipeline parallel {launch.pipeline_parallel}"
            + "".join(
                f"\n  {flag} {json.dumps(value)}".removesuffix(" true")
                for flag, value in launch.as_json()["features"].items()
            ),
            soft_wrap=True,
        )
    _notes(console, "Errors", "red", verdict.problems)
    _notes(console, "Warnings", "yellow", verdict.warnings)
    _notes(console, "Suggested fixes (each was checked)", "bold", suggestions)


def show_machines(
    model: Model, ranking: MachineRanking, problems: Sequence[Problem], warnings: Sequence[Problem]
) -> None:
    console, candidates = _console(), ranking.candidates
    if not candidates:
        console.print(f"{model.name} fits no machine", style="bold red", soft_wrap=True)
        _notes(console, "Errors", "red", problems)
        return
    table = Table("Machine", "GPUs", "Cloud", box=None, pad_edge=False)
    for heading in ("$/hour", "Context", "Cache tokens"):
        table.add_column(heading, justify="right")
    for candidate in candidates:
        verdict = candidate.verdict
        table.add_row(
            candidate.machine.name if verdict.nodes == 1 else f"{verdict.nodes} x {candidate.machine.name}",
            candidate.machine.hardware,
            candidate.machine.cloud,
            "unknown" if candidate.fleet.usd_hour is None else f"{candidate.fleet.usd_hour:.2f}",
            f"{verdict.launch.max_model_len:,}",
            f"{'*' if verdict.close_call else ''}{verdict.kv_tokens:,}",
        )
    console.print(f"{model.name} fits these, cheapest first\n", style="bold", soft_wrap=True)
    console.width = max(console.width, 100)  # a name cut short could not be pasted
    console.print(table)
    dates = sorted(
        candidate.price.date[:7] for candidate in candidates if candidate.price and candidate.price.date
    )
    if dates:
        console.print(f"\nList prices in US regions, from {dates[0]} or later.", style="dim")
    if any(candidate.verdict.close_call for candidate in candidates):
        console.print("* fits only within the estimate's error.", style="dim")
    if candidates[0].verdict.conservative:
        console.print("The estimate for this engine is conservative, not calibrated.", style="dim")
    if other := next((each for each in ranking.elsewhere if each.price), None):
        console.print(
            elsewhere_text(other, f"${other.fleet.usd_hour:.2f} an hour"), style="dim", soft_wrap=True
        )
    _notes(console, "Warnings", "yellow", warnings)
