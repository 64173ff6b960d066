"""A run's verdict for a pull request. Pure."""

import re
from collections.abc import Iterator

from servefit.load.config.summary import stage_table
from servefit.report.cost import RequiredLoad
from servefit.report.gate import Gate
from servefit.report.loaded import LoadedResult
from servefit.report.recommendation import monthly_lines
from servefit.report.tables import change_table
from servefit.report.text import Table, plain
from servefit.report.verdict import verdict_lines


def report_markdown(loaded: LoadedResult, demand: RequiredLoad, gate: Gate | None) -> str:
    verdict = verdict_lines(loaded.result, loaded.price, monthly_lines(loaded, demand))
    if loaded.outdated and not gate:
        verdict.insert(0, f"The result is out of date. {loaded.outdated}")
    headline, *lines = [gate.headline, *gate.details, *verdict] if gate else verdict
    blocks = [
        [f"### {_text(headline)}"],
        [_text(f"{loaded.name}: {loaded.subject}. Targets: {loaded.targets_text}.")],
        list(_table(change_table(gate))) if gate and gate.changes else [],
        [f"- {_text(line)}" for line in (*lines, *loaded.remarks)],
    ]
    if loaded.result.stages:
        # Indented text is never markup.
        stages = [f"    {plain(line)}" for line in stage_table(loaded.result)]
        blocks += [["<details><summary>Stages</summary>"], stages, ["</details>"]]
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def _table(table: Table) -> Iterator[str]:
    rule = ["---" if heading in table.wordy else "--:" for heading in table.headings]
    for cells in (table.headings, rule, *([_text(cell) for cell in row] for row in table.rows)):
        yield f"| {' | '.join(cells)} |"


def _text(text: str) -> str:
    """An escaped @ would still notify the person whom it names, so a word joiner follows it."""
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", plain(text)).replace("@", "@&#8288;")
