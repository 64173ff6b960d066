"""A run with several replicas, whose number may change."""

import pytest

from servefit.report.cost import RequiredLoad
from servefit.report.page import report_page
from servefit.report.tables import replica_table, stage_table
from servefit.report.verdict import is_priced_at_most, verdict_lines
from tests.report.results import LIST_PRICE, SERVER, reading_of, stage

COUNTS = [(0, 1, 1), (40, 2, 1), (55, 2, 2), (75, 4, 4)]  # the window is from 10 s to 70 s
REPLICAS = [
    {"name": "old", "requests": 80, "share": 0.8, "server": {"prefix_cache_hit_rate": 0.5}},
    {"name": "new", "requests": 20, "share": 0.2, "start_s": 15},
]


def scaled(counts=COUNTS, **server):
    listed = [{"at_s": at_s, "existing": existing, "ready": ready} for at_s, existing, ready in counts]
    return reading_of(
        "a",
        [stage(8, 1000, 100, warmup_s=10, replicas=REPLICAS, replica_counts=listed)],
        server=SERVER | {"replicas": 4, "nodes": 4, "autoscaled": True} | server,
        price=LIST_PRICE | {"usd_hour": 36},
    )


@pytest.mark.parametrize(
    ("loaded", "usd_hour"),
    [
        (scaled(), 13.5),  # one node for half of the window, and two for the rest
        (scaled(nodes=2), 18),  # two replicas share a node
        (scaled(autoscaled=False), 36),
        (scaled([]), 36),
    ],
)
def test_an_autoscaled_stage_is_priced_by_the_nodes_that_its_replicas_needed(loaded, usd_hour):
    assert loaded.usd_per_million == pytest.approx(usd_hour / 3.6)
    assert f"${usd_hour:.2f} an hour" in " ".join(verdict_lines(loaded.result))


def test_only_an_uncounted_run_is_priced_at_its_largest_size():
    assert (is_priced_at_most(scaled().result), is_priced_at_most(scaled([]).result)) == (False, True)


def test_a_fleet_is_sized_from_the_replicas_that_served():
    """Two replicas served 10 requests a second."""
    fleet = scaled().quote(RequiredLoad(rate=50)).fleet
    assert (fleet.replicas, fleet.usd_hour) == (10, 90)


def test_the_page_shows_each_replica_and_their_number_over_time():
    loaded = scaled()
    assert replica_table(loaded.result.stages[0]).rows == [
        ["old", "80%", "80", "50%", "-"],
        ["new", "20%", "20", "-", "15"],
    ]
    assert "1 to 2" in stage_table(loaded).rows[0]
    page = report_page(loaded)
    assert 'aria-label="Replicas over time"' in page
    assert "took 15 s" in page
    assert "Replicas over time" not in report_page(scaled([(0, 2, 2)]))
