"""Every way of asking "which machines, and how many?" gives one answer."""

import json
from pathlib import Path

import pytest

from servefit.runner.project import Project
from servefit.runner.shortlist import shortlist

MODELS = ["llama-3.1-8b-instruct", "qwen3-32b", "llama-3.3-70b-instruct", "gpt-oss-120b"]
LOADS = [
    "--rate 10",
    "--rate 4 --prompt-tokens 9k --output-tokens 300 --slo tpotP95=50ms",
    "--users 200 --slo ttftP95=2s,tpotP95=100ms",
]
GRID = [f"{model} {load} --cloud {cloud}" for model in MODELS for load in LOADS for cloud in ("gcp", "azure")]
OTHERS = [
    "all-minilm-l6-v2 --rate 3000 --cloud gcp",
    "qwen3-32b --rate 30 --spot --kv-cache-dtype fp8 --cloud gcp",
    "qwen3-32b --rate 30 --tensor-parallel 2 --cloud azure",
    "llama-3.3-70b-instruct --rate 10 --nodes 2 --cloud gcp",
    "deepseek-r1 --rate 2 --nodes 2 --cloud gcp",
]


def of_row(row):
    return row["instance_type"], row["nodes"], row["replicas"], row["launch"]


def of_plan(plan):
    compute = plan.compute
    return compute.instance_type, compute.count, plan.server.record.replicas, compute.verdict.launch.as_json()


@pytest.mark.parametrize("words", GRID + OTHERS)
def test_fit_the_written_stack_auto_and_the_shortlist_agree(fit, words):
    _, ranking = fit(f"{words} --write-stack {Path('stacks/Pulumi.mine.yaml')} --json")
    best, project = ranking["machines"][0], Project.find()
    for row in ranking["machines"][:3]:
        _, alone = fit(f"{words.partition(' --cloud')[0]} --instance-type {row['instance_type']} --json")
        assert list(map(of_row, alone["machines"])) == [of_row(row)]
        assert alone["launch"] == row["launch"]

    written = project.plan("mine")
    assert of_plan(written) == of_row(best)
    predicted = written.prediction.users if "--users" in words else written.prediction.rate
    assert predicted.likely == pytest.approx(best["capacity"], rel=1e-3)

    spec = written.spec.model_dump(mode="json", exclude_unset=True)
    left_open = {
        "servefit:resource": json.dumps(spec["resource"] | {"instanceType": "auto"}),
        "servefit:inference": json.dumps(spec["inference"] | {"replicas": None, "gpus": None}),
    }
    assert of_plan(project.plan("mine", changes=left_open)) == of_row(best)

    first, *_ = shortlist(project, "mine", 3, None, lambda _: None)
    assert of_plan(project.plan("mine", changes=project.changes("mine", first))) == of_row(best)
