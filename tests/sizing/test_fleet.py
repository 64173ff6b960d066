import pytest

from servefit.sizing import Fleet


@pytest.mark.parametrize(
    ("known", "load", "replicas", "nodes"),
    [
        (Fleet(1, 1, 0.7), 2.1, 3, 3),
        (Fleet(4, 1, 8), 9, 5, 2),
        (Fleet(1, 2, 3), 7, 3, 6),
        (Fleet(3, 2, 30), 0.001, 1, 1),
    ],
)
def test_a_load_takes_the_fewest_replicas_and_whole_nodes(known, load, replicas, nodes):
    fleet = known.for_load(load)
    assert (fleet.replicas, fleet.nodes) == (replicas, nodes)


def test_nodes_hold_only_whole_replicas():
    assert [Fleet(*each).with_nodes(3).replicas for each in ((4, 1), (1, 2), (1, 4))] == [12, 1, 0]


def test_the_price_follows_the_nodes_and_the_capacity_the_replicas():
    fleet = Fleet(4, 1, 8, usd_hour=3.6).for_load(9)
    assert (fleet.capacity, fleet.usd_hour, fleet.usd_month) == (10, 7.2, 7.2 * 730)
    assert fleet.usd_per(1000, per_second=2) == pytest.approx(1)
    assert Fleet(1, 1, 1).for_load(2).usd_month is None
