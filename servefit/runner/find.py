"""From what the user typed to results: a folder, a file, a bucket URL or a stack's name."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from servefit.load.config.context import PriceRecord
from servefit.load.config.places import is_bucket
from servefit.load.result import RESULT_FILE
from servefit.problems import Diagnostics, InputError, did_you_mean
from servefit.report.loaded import LoadedResult, input_error, read_bucket, read_path


def find_results(sources: Sequence[str], prices: Sequence[str] = ()) -> list[LoadedResult]:
    """`prices` are the values of --usd-hour. Raises one InputError for all that cannot be read."""
    diagnostics, found = Diagnostics(), {}
    for source in sources:
        try:
            found[source] = _find(source)
        except InputError as error:
            diagnostics.problems += error.problems
    diagnostics.raise_errors()
    names = [loaded.name for loaded in found.values()]
    for source, loaded in found.items():
        if names.count(loaded.name) > 1:
            found[source] = replace(loaded, name=source.partition("?")[0])
    # A price for one run overrides a price for all, whichever comes first.
    for text in sorted(prices, key=lambda text: "=" in text):
        name, _, amount = text.rpartition("=")
        chosen = [source for source, loaded in found.items() if name in ("", source, loaded.name)]
        if not chosen:
            known = [loaded.name for loaded in found.values()]
            raise input_error(
                "--usd-hour", f"{name} is not one of the runs: {', '.join(known)}.", code="unknown-run"
            )
        for source in chosen:
            found[source] = replace(found[source], price=PriceRecord(usd_hour=_dollars(amount)))
    return list(found.values())


def _find(source: str) -> LoadedResult:
    if is_bucket(source):
        return read_bucket(source)
    path = Path(source)
    # Unlike Path's methods, os.path's answer no to a name that is too long.
    if os.sep in source or os.path.isfile(path) or os.path.isfile(path / RESULT_FILE):  # noqa: PTH113
        return read_path(path)
    from servefit.runner.collect import read_stack  # Pulumi's SDK is slow to import
    from servefit.runner.project import Project

    project = Project.find()
    stacks = project.file.stack_names if project else []
    if project and source in stacks:
        return read_stack(project, source)
    for folder in (path, *([project.results_folder(source)] if project else [])):
        if os.path.isdir(folder):  # noqa: PTH112
            return read_path(folder)
    raise input_error(
        source,
        f"is not a folder, a file, a bucket URL or a stack here.{did_you_mean(source, stacks)}",
        code="unknown-run",
    )


def _dollars(text: str) -> float:
    try:
        amount = float(text.strip().removeprefix("$"))
    except ValueError:
        amount = math.nan
    if not 0 < amount < 1e6:
        raise input_error(
            "--usd-hour",
            f"{text!r} is not a price. Give dollars an hour for all the nodes, as in 0.85.",
            code="invalid-value",
        )
    return amount
