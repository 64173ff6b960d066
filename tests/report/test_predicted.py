import pytest

from servefit.report.page import report_page
from servefit.report.predicted import band_of
from servefit.report.verdict import verdict_lines
from tests.report.results import SERVER, reading_of, stage

# One request alone gives 50 tokens/s, and at most 32 run at once.
CURVE = [
    {
        "in_flight": users,
        "requests_per_s": (rate / 1.4, rate, rate * 1.4),
        "tpot_ms": (tpot / 1.4, tpot, tpot * 1.4),
    }
    for users, rate, tpot in ((1, 0.5, 20), (8, 2.5, 32), (32, 4, 80))
]
PREDICTION = {"prompt_tokens": 512, "output_tokens": 100, "limit": "", "curve": CURVE}
PREDICTION |= {"users": (8, 16, 24), "rate": (2, 3, 4)}


def run(scale, more=None, **record):
    stages = [
        stage(users, scale * tokens, 100, mean_concurrency=users, prompt_tokens=51_200, output_tokens=10_000)
        | (more or {})
        for users, tokens in ((1, 50), (4, 140), (64, 400))
    ]
    return reading_of("run", stages, **{"prediction": PREDICTION} | record)


def is_called_slow(loaded):
    return any("far slower than predicted" in line for line in verdict_lines(loaded.result))


def test_the_page_draws_the_range_where_there_is_one():
    page = report_page(run(1))
    assert page.count('id="predicted"') == 2
    assert "predicted range of the mean, not measured" in page
    assert "predicted range" not in report_page(run(1, prediction=None))
    band = band_of(run(1).result, "latency")
    assert band.slow[1] == pytest.approx((50 / 1.4, 2800))
    assert band.fast[-1] == pytest.approx((560, 32_000 / 5.6))


@pytest.mark.parametrize(("scale", "expected"), [(3, False), (1, False), (0.6, False), (0.4, True)])
def test_only_a_server_far_below_the_range_is_pointed_out(scale, expected):
    assert is_called_slow(run(scale)) == expected


@pytest.mark.parametrize(
    "loaded",
    [
        run(0.2, {"output_tokens": 50_000}),
        run(0.2, {"prompt_tokens": 300_000}),
        run(0.2, {"marks": [{"kind": "generator_cpu", "message": "busy"}]}),
        run(0.2, server=SERVER | {"autoscaled": True}),
    ],
)
def test_the_server_is_not_blamed_for_another_cause(loaded):
    assert not is_called_slow(loaded)


def test_the_prediction_adds_a_note_and_changes_nothing_else():
    lines = verdict_lines(run(0.2).result)
    assert [line for line in lines if "predicted" not in line] == verdict_lines(
        run(0.2, prediction=None).result
    )
