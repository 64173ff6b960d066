import math
import random

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from servefit.load.result import PERCENTILES
from servefit.load.worker.histogram import Histogram

times = st.lists(st.just(0.0) | st.floats(1e-6, 1e5), max_size=120)


def of(seconds):
    histogram = Histogram()
    histogram.extend(seconds)
    return histogram


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(times, min_size=1, max_size=6).filter(any))
def test_merged_percentiles_are_those_of_all_the_samples(workers):
    merged = Histogram()
    for seconds in workers:  # as Locust carries them
        merged.merge(msgpack.loads(msgpack.dumps(of(seconds).pack()), strict_map_key=False))
    ranked = sorted(seconds * 1000 for worker in workers for seconds in worker)
    summary, whole = merged.summary(), of([seconds for worker in workers for seconds in worker]).summary()
    for name, percent in PERCENTILES.items():
        assert getattr(summary, name) == getattr(whole, name)
        exact = ranked[math.ceil(percent * len(ranked) / 100) - 1]
        assert getattr(summary, name) == pytest.approx(exact, rel=0.001)
    assert summary.count == len(ranked)
    assert (summary.mean, summary.max) == pytest.approx((sum(ranked) / len(ranked), ranked[-1]), rel=1e-5)


@pytest.mark.parametrize(
    ("count", "marked"),
    [(9, "p50 p90 p95 p99"), (10, "p90 p95 p99"), (99, "p95 p99"), (100, "p99"), (499, "p99"), (500, "")],
)
def test_a_percentile_needs_five_samples_beyond_it(count, marked):
    assert of([1.0] * count).summary().too_few_samples == marked.split()


def test_no_samples_give_no_figures():
    assert of([]).summary().model_dump(exclude_defaults=True) == {}


def test_its_size_depends_on_the_range_alone():
    rng = random.Random(1)
    bins, *_ = of([rng.uniform(0.01, 0.02) for _ in range(100_000)]).pack()
    assert len(bins) < 700
