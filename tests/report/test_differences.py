import pytest

from servefit.report.differences import labels_of
from tests.report.results import SERVER, reading_of


def run(name, machine="g2-standard-8", **config):
    stack = {"name": "qwen", "provider": "gke", "config": {"cluster": {"provider": "gke"}, **config}}
    return reading_of(name, stack=stack, server=SERVER | {"machine": machine})


def serving(name, **inference):
    return run(name, inference=inference)


@pytest.mark.parametrize(
    ("runs", "labels"),
    [
        (
            [serving("a", maxNumSeqs=64), serving("b", maxNumSeqs=256, kvCacheDtype="fp8")],
            ["kvCacheDtype=default maxNumSeqs=64", "kvCacheDtype=fp8 maxNumSeqs=256"],
        ),
        (
            [
                serving("a", preset={"name": "x"}, args=["-a"]),
                serving("b", preset={"name": "y"}, args=["-a"]),
            ],
            ["preset=x", "preset=y"],
        ),
        (
            [run("a"), run("b", "g2-standard-12", resource={"zones": ["z"]}, allowChanges=["zones"])],
            ["g2-standard-8 (L4)", "g2-standard-12 (L4)"],
        ),
        ([run("a"), run("b", resource={"zones": ["z"]})], ["zones=default", 'zones=["z"]']),
        (
            [run("a", resource={"spot": True}, loadTest={"spot": True}), run("b")],
            ["loadTest.spot=true resource.spot=true", "loadTest.spot=default resource.spot=default"],
        ),
        ([run("monday"), run("friday")], ["monday", "friday"]),
        ([serving("a", n=1), serving("b", n=1), serving("c", n=2)], ["n=1 (a)", "n=1 (b)", "n=2"]),
        ([serving("a", n=1), serving("b", n=2), reading_of("bench")], ["n=1", "n=2", "bench"]),
    ],
)
def test_runs_are_named_by_what_differs(runs, labels):
    assert [each.label for each in labels_of(runs)] == labels


def test_a_label_is_short_but_every_difference_is_kept():
    first, _ = labels_of([serving(name, **dict.fromkeys("abcde", name), engine=name) for name in "xy"])
    assert (first.label, len(first.settings)) == ("engine=x (x)", 6)
