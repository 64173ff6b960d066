import pytest

from tests.fit.replay import TITLES, accuracy, replays, table_rows
from tests.stacks import ROOT


@pytest.mark.parametrize(
    ("name", "count", "median", "p90", "gib_over"),
    [
        ("first", 72, 1, 5, 0.3),
        ("second", 24, 1, 6, 0.3),
        ("third", 3, 3, 10, 0.3),
        ("gemma4", 5, 3, 15, 0.5),
    ],
)
def test_public_launches_are_predicted(name, count, median, p90, gib_over):
    runs, found = replays(name), accuracy(name)
    assert len(runs) == count
    assert [run.logged for run in runs if not run.agrees] == []
    assert found.median <= median
    assert found.p90 <= p90
    assert found.gib_over < gib_over


def test_launches_that_ran_out_of_memory_in_warm_up_get_a_warning():
    warned = [{each["code"] for each in run.predicted["warnings"]} for run in replays("warm-up")]
    assert ["warm-up-may-run-out" in codes for codes in warned] == [True] * 3


def test_the_manual_gives_the_figures_of_the_replay():
    lines = (ROOT / "docs/fit.md").read_text(encoding="utf-8").splitlines()
    assert [row for row in table_rows() if row not in lines] == []


def test_the_readme_gives_the_figures_of_the_replay():
    words = (ROOT / "README.md").read_text(encoding="utf-8").split()
    untuned, launches = accuracy("second", untuned=True), sum(len(replays(name)) for name in TITLES)
    assert {str(launches), f"{untuned.median:.1f}%", f"{untuned.p90:.1f}%"} <= {*words}
