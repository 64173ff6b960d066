import itertools
import random
import statistics

import pytest

from servefit.load.config.prompts import Length
from servefit.load.config.sampling import by_length, even_lengths, even_order, typical_arrivals, with_burst_at


@pytest.mark.parametrize("size", [1, 2, 6, 210, 1000])
def test_each_row_is_sent_once_in_a_pass(size):
    assert sorted(even_order(by_length([1] * size, range(size)), random.Random(size))) == list(range(size))


def test_a_window_of_a_file_has_both_of_its_mean_lengths():
    rng = random.Random(1)
    columns = [[min(int(rng.lognormvariate(mean, 1.1)), 20_000) for _ in range(10_000)] for mean in (6, 4)]
    ordered = by_length(*columns)
    windows = [
        list(itertools.islice(even_order(ordered, random.Random(seed)), 50, 650)) for seed in range(20)
    ]
    for column in columns:
        means = [statistics.fmean(column[row] for row in window) for window in windows]
        assert statistics.pstdev(means) < 0.6 * statistics.pstdev(column) / 600**0.5


@pytest.mark.parametrize("distribution", ["normal", "lognormal"])
def test_synthetic_lengths_have_their_mean_and_spread(distribution):
    curve = Length(min=1, max=9000, mean=500, stddev=150, distribution=distribution)
    drawn = itertools.islice(even_lengths(Length(min=3, max=5), curve, random.Random(1)), 256)
    prompts, outputs = zip(*drawn, strict=True)
    assert set(prompts) == {3, 4, 5}
    assert statistics.fmean(outputs) == pytest.approx(500, rel=0.01)
    assert statistics.pstdev(outputs) == pytest.approx(150, rel=0.07)


def test_a_round_of_arrivals_is_as_bursty_as_poissons_and_no_smoother():
    pattern = typical_arrivals(150, "1")
    times = [150 * (lap + share) for lap in (0, 1) for share in pattern]
    gaps = [times[n + 1] - times[n] for n in range(150)]
    assert (statistics.fmean(gaps), statistics.pstdev(gaps)) == (pytest.approx(1), pytest.approx(1, abs=0.03))
    for run, gamma_p5 in ((10, 5.43), (30, 21.6)):
        assert sorted(times[n + run] - times[n] for n in range(150))[7] == pytest.approx(gamma_p5, rel=0.1)


def test_a_round_can_be_turned_to_its_burst():
    assert with_burst_at([0, 0.3, 0.6, 0.61, 0.62], 2, 0.1) == pytest.approx([0.1, 0.11, 0.12, 0.5, 0.8])
