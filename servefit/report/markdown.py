"""A run's verdict for a pull request. Pure."""

import re
from collections.abc import Iterator

from servefit.load.config.summary import stage_table
from servefit.report.cost import RequiredLoad
from servefit.report.gate import Gate
from servefit.report.reading import LoadedResult
from servefit.report.recommendation import monthly_lines
from servefit.report.tables import Table, change_table
from servefit.report.text import plain
from servefit.report.verdict import verdict_lines


def report_markdown(reading: LoadedResult, demand: RequiredLoad, gate: Gate | None) -> str:
    verdict = verdict_lines(reading.result, reading.price, monthly_lines(reading, demand))
    if reading.outdated and not gate:
        verdict.insert(0, f"The result is out of date. {reading.outdated}")
    headline, *lines = [gate.headline, *gate.details, *verdict] if gate else verdict
    blocks = [
        [f"### {_text(headline)}"],
        [_text(f"{reading.name}: {reading.subject}. Targets: {reading.targets_text}.")],
        list(_table(change_table(gate))) if gate and gate.changes else [],
        [f"- {_text(line)}" for line in (*lines, *reading.remarks)],
    ]
    if reading.result.stages:
        stages = [
            f"    {plain(line)}" for line in stage_table(reading.result)
        ]  # indented text is never markup
        blocks += [["<details><summary>Stages</summary>"], stages, ["</details>"]]
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def _table(table: Table) -> Iterator[str]:
    rule = ["---" if heading in table.wordy else "--:" for heading in table.headings]
    for cells in (table.headings, rule, *([_text(cell) for cell in row] for row in table.rows)):
        yield f"| {' | '.join(cells)} |"


def _text(text: str) -> str:
    """An escaped @ would still notify the person whom it names, so a word joiner follows it."""
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", plain(text)).replace("@", "@&#8288;")
