"""The prediction against the public measurements in measurements/."""

import csv
from statistics import median

import pytest

from scripts.tune_speed import MEASUREMENTS, compare, read_cases, summary
from servefit.speed.constants import SAMPLING_S, STEP_S, TUNED
from servefit.speed.server import server_of
from tests.speed.helpers import lengths_of, predict, replica
from tests.stacks import ROOT


@pytest.fixture(scope="module")
def cases():
    return read_cases()


def test_the_errors_are_those_that_the_docs_publish(cases):
    figures = summary("", compare(cases, TUNED)).removeprefix("|  ")
    assert figures in (ROOT / "docs/speed.md").read_text(encoding="utf-8")


def test_the_constants_are_those_that_the_docs_publish():
    text = (ROOT / "docs/development.md").read_text(encoding="utf-8")
    assert [name for name, value in TUNED._asdict().items() if f"| `{name}` | {value:g} |" not in text] == []


def test_a_steps_time_is_near_that_of_plain_pytorch_on_an_h100():
    """These steps had no server around them, and played no part in the tuning."""
    errors = []
    for row in csv.DictReader((MEASUREMENTS / "h100-steps.csv").read_text().splitlines()):
        step = server_of(replica(row["preset"], max_model_len=16384)).step
        decodes, context, prompt = (int(row[key]) for key in ("decodes", "context", "prompt_tokens"))
        attention_s = decodes * step.decoding_s(context, 0, 0)[0] + step.attention_s(0, prompt)
        seconds = step.seconds(decodes + prompt, decodes or 1, attention_s) - STEP_S - decodes * SAMPLING_S
        errors.append(abs(1000 * seconds / float(row["ms"]) - 1))
    assert median(errors) < 0.1 and max(errors) < 0.3


# No measurement reaches the assumptions below, so these tests hold them to what docs/speed.md says of them.


def test_a_second_pipeline_stage_adds_less_than_a_second_gpu_would():
    one, two = replica("qwen3-8b"), replica("qwen3-8b", gpus=2, tensor_parallel=1, pipeline_parallel=2)
    single, staged = (predict(each, lengths_of(3000, 1), 64).requests_per_s for each in (one, two))
    assert staged / single == pytest.approx(1.7, abs=0.1)


def test_without_cuda_graphs_a_small_model_waits_for_each_kernels_launch():
    eager = replica("qwen3-0.6b", enforce_eager=True)
    assert predict(eager, lengths_of(16, 100), 1).tpot_ms == pytest.approx(
        eager.work.kernels * 0.040, rel=0.05
    )
