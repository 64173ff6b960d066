"""`servefit report --write-stack`: from a result to the stack that serves."""

import json

import pytest
import yaml

from servefit.cli.main import main
from servefit.plan.check import check
from servefit.plan.secrets import PLACEHOLDER
from servefit.stackfile.file import read_stack_file
from tests.plan.server.servers import GKE
from tests.report.results import result_of, stage
from tests.stacks import LOAD_TEST, codes_of, config_of, errors_in, plan_of

# The tested replicas sustain 4 requests/s, with 26 at a time.
STAGES = [
    stage(0, 100 * rate, ttft, load={"rate": rate}, mean_concurrency=at_once)
    for rate, ttft, at_once in ((2, 100, 9), (4, 400, 26), (6, 3000, 90))
]


@pytest.fixture
def report(tmp_path, capsys):
    """Runs the command on a made-up result of a real plan, and returns that plan, the status and the JSON."""

    def run(config, *flags, stages=STAGES):
        plan = plan_of(config)
        context = {key: plan.run.settings.context[key] for key in ("stack", "server", "price")}
        (tmp_path / "result.json").write_text(result_of(stages, **context).model_dump_json())
        status = main(
            ["report", str(tmp_path), "--no-html", "--json", "--write-stack", str(run.file), *flags]
        )
        return plan, status, json.loads(capsys.readouterr().out)

    run.file = tmp_path / "Pulumi.serving.yaml"
    return run


def engine_flags(plan):
    return [
        word for word in plan.server.record.command if not word.startswith(("--middleware", "--shutdown"))
    ]


def test_the_stack_serves_what_was_measured_with_the_measured_threshold(report):
    config = config_of(
        **GKE,
        resource={"instanceType": "auto", "count": 2},
        inference={"maxModelLen": None, "routing": "prefix", "replicas": 2},
        loadTest={"stages": [{"rate": 4}]},
        keepFor="10m",
        maxHourlyUsd=30,
    )
    tested, status, _ = report(config, "--rate", "10", "--headroom", "30%")
    serving = check(report.file).plan
    assert (status, serving.run, serving.spec.keep_for, serving.spec.inference.routing) == (
        0,
        None,
        None,
        "prefix",
    )
    scale = serving.spec.inference.autoscale
    assert (scale.min, scale.max, scale.requests_per_replica) == (2, 7, 10)  # 13 / 2 a replica; 26 / 2 / 1.3
    assert engine_flags(serving) == engine_flags(tested)
    assert (serving.server.record.image, serving.compute.instance_type) == (
        tested.server.record.image,
        tested.compute.instance_type,
    )
    assert serving.compute.count == serving.server.record.nodes


@pytest.mark.parametrize(
    "inference",
    [
        {"engine": "sglang", "enforceEager": True},
        {"engine": "tgi"},
        {"kserve": {}},
        {"kserve": {"mode": "Knative", "modelFormat": "vLLM"}},
        {"extraArgs": ["-tp=1", "--max_num_seqs", "8"]},
        {"command": "vllm serve Qwen/Qwen2.5-7B-Instruct --max-model-len 4096", "maxModelLen": None},
    ],
)
def test_every_kind_of_server_gets_a_stack_that_passes_check(report, inference):
    tested, _, _ = report(config_of(inference=inference, loadTest=LOAD_TEST), "--rate", "10")
    checked = check(report.file)
    assert checked.problems == ()
    assert (checked.plan.server.record.replicas, engine_flags(checked.plan)) == (3, engine_flags(tested))


def test_a_value_that_the_result_lacks_gets_a_placeholder_that_cannot_be_deployed(report):
    env = {"DB_PASS": "hunter2", "VLLM_USE_DEEP_GEMM": "1"}
    _, _, printed = report(config_of(inference={"env": env}, loadTest=LOAD_TEST), "--rate", "10")
    written = yaml.safe_load(report.file.read_text())["config"]["servefit:inference"]["env"]
    assert written == env | {"DB_PASS": PLACEHOLDER}
    assert "inference.env.DB_PASS" in str(printed["stack"]["notes"])
    assert ("placeholder", "inference") in codes_of(check(report.file).warnings)
    assert errors_in(read_stack_file(report.file).config, deploying=True) == {("placeholder", "inference")}


def test_nothing_is_written_without_a_rate_or_a_capacity_and_nothing_is_overwritten(report):
    config = config_of(loadTest=LOAD_TEST)
    assert report(config)[1] == report(config, "--rate", "10", stages=STAGES[2:])[1] == 2
    assert not report.file.exists()
    report.file.write_text("mine")
    assert (report(config, "--rate", "10")[1], report.file.read_text()) == (2, "mine")
