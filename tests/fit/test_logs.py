import pytest

from tests.fit.replay import percent_errors, replays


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
    runs = replays(name)
    assert len(runs) == count
    assert [run.logged for run in runs if not run.agrees] == []
    errors = percent_errors(runs)
    assert errors[0] <= median
    assert errors[1] <= p90
    # Only an estimate that is too high can make a false fit.
    assert max(run.gib_over for run in runs if run.share_off is not None) < gib_over
