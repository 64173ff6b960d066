import csv
import io

import pytest

from servefit.report.export import stages_csv
from tests.report.results import SERVER, reading_of, replay_of_conversations, stage


def rows_of(*results):
    return list(csv.DictReader(io.StringIO(stages_csv(results))))


def test_a_row_for_each_stage_of_each_run():
    rows = rows_of(reading_of("a"), reading_of("b", [stage(1, 50, 100)], price=None))
    columns = ("run", "stage", "users", "best", "met", "missed", "usd_per_million_tokens", "ttft_p95_ms")
    assert [[row[column] for column in columns] for row in rows] == [
        ["a", "1", "1", "False", "True", "", "5.0", "100.0"],
        ["a", "2", "8", "True", "True", "", "1.0", "400.0"],
        ["a", "3", "32", "False", "False", "ttftP95", "0.833333", "3000.0"],
        ["b", "1", "1", "True", "True", "", "", "100.0"],
    ]


@pytest.mark.parametrize("formula", ['=HYPERLINK("a","b")', "+1+1", "-1+1", "@SUM(1)", "\t=1+1", "\r\n =1+1"])
def test_a_formula_stays_text(formula):
    failed = stage(1, 50, 100, failures=[{"cause": formula, "count": 1, "sample": f"x\n{formula}"}])
    server = SERVER | {"model": formula, "machine": formula}
    (row,) = rows_of(reading_of(formula, [failed], server=server))
    for column in ("run", "model", "hardware", "failures"):
        assert row[column].startswith("'" + formula.strip())


def test_a_replay_of_conversations_fills_the_later_columns():
    (row,) = rows_of(reading_of("a", [replay_of_conversations()]))
    columns = (
        "replay",
        "worst_minute_ttft_p95_ms",
        "cached_share",
        "first_answer_p95_ms",
        "ttft_p50_ms_by_turn",
    )
    assert [row[column] for column in columns] == ["2.0", "910.0", "0.62", "1800.0", "1: 90.0; 2: 61.5"]
