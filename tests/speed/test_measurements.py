"""The prediction against the public measurements in measurements/cases.csv."""

import math
from statistics import fmean

import pytest

from scripts.tune_speed import MEASUREMENTS, compare, read_cases, summary
from servefit.speed import predict
from servefit.speed.constants import TUNED
from tests.speed.helpers import means, replica
from tests.stacks import ROOT


@pytest.fixture(scope="module")
def cases():
    return read_cases(MEASUREMENTS)


def test_the_errors_are_those_that_the_docs_publish(cases):
    figures = summary("", compare(cases, TUNED)).removeprefix("|  ")
    assert figures in (ROOT / "docs/speed.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("factor", [0.5, 2])
@pytest.mark.parametrize("name", TUNED._fields)
def test_each_tuned_constant_predicts_better_than_its_half_or_its_double(cases, name, factor):
    def error(constants):
        return fmean(abs(math.log(ratio)) for _, _, ratio, _ in compare(cases, constants))

    assert error(TUNED) < error(TUNED._replace(**{name: factor * getattr(TUNED, name)}))


# No measurement reaches the assumptions below, so these tests hold them to what docs/speed.md says of them.


def test_a_second_pipeline_stage_adds_less_than_a_second_gpu_would():
    one, two = replica("qwen3-8b"), replica("qwen3-8b", gpus=2, tensor_parallel=1, pipeline_parallel=2)
    single, staged = (predict(each, means(3000, 1), 64).requests_per_s for each in (one, two))
    assert staged / single == pytest.approx(1.7, abs=0.1)


def test_without_cuda_graphs_a_small_model_waits_for_each_kernels_launch():
    eager = replica("qwen3-0.6b", enforce_eager=True)
    assert predict(eager, means(16, 100), 1).tpot_ms == pytest.approx(eager.work.kernels * 0.040, rel=0.05)
