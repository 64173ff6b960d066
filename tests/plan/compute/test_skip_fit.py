import json

import pytest

from servefit.plan.describe import as_lines
from tests.plan.server.servers import container_of, flags_in, runner_of, served
from tests.stacks import LOAD_TEST, codes_of, plan_of, problems_in

PATH = "inference.skipFit"


@pytest.fixture
def unreadable(tmp_path):
    """A stack that serves a model whose config says nothing of its layers, on 4 L4s."""
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "novel"}))
    (tmp_path / "model.safetensors").write_bytes(b"0" * 100)
    model = {"preset": None, "maxModelLen": None, "model": str(tmp_path), "weightsPath": "/weights"}

    def config(resource=None, /, **keys):
        resource = {"instanceType": "g2-standard-48", **(resource or {})}
        return served(model | {"skipFit": True} | keys, resource=resource, loadTest=LOAD_TEST)

    return config


def test_the_error_for_an_unreadable_model_names_it(unreadable):
    assert "`inference.skipFit: true`" in problems_in(unreadable(skipFit=None))["inference.model"]


@pytest.mark.parametrize(
    "keys", [{}, {"kserve": {}}, {"command": "vllm serve /weights -tp 4", "weightsPath": None}]
)
def test_it_serves_on_all_the_gpus_of_a_node_and_never_says_fits(unreadable, keys):
    plan = plan_of(unreadable(**keys))
    assert container_of(plan)["resources"]["limits"]["nvidia.com/gpu"] == "4"
    assert ("fit-not-checked", PATH) in codes_of(plan.warnings)
    assert (plan.compute.verdict, plan.server.record.fit) == (None, None)
    assert "Fits" not in " ".join(as_lines(plan))


def test_only_the_values_that_were_given_are_passed(unreadable):
    plan = plan_of(unreadable(maxNumSeqs=8, tensorParallel=2, extraArgs=["--kv-cache-memory-bytes=1G"]))
    flags = flags_in(container_of(plan)["command"])
    assert (flags["--max-num-seqs"], flags["--tensor-parallel-size"]) == ("8", "2")
    assert "--kv-cache-memory-bytes" in flags
    assert "--max-model-len" not in flags
    assert (plan.compute.gpus, plan.server.record.replicas) == (2, 2)


def test_the_disk_holds_the_checkpoint(unreadable, tmp_path):
    (tmp_path / "model.safetensors.index.json").write_text(
        json.dumps({"metadata": {"total_size": 500 * 2**30}})
    )
    in_an_image = unreadable(image="example.com/vllm-with-weights:1")
    assert 500 < plan_of(in_an_image).compute.requests.ephemeral_gib < 600


def test_pipeline_stages_span_nodes(unreadable):
    plan = plan_of(unreadable({"count": 2}, pipelineParallel=2))
    flags = flags_in(container_of(plan)["command"])
    assert runner_of(plan)["kind"] == "LeaderWorkerSet"
    assert (flags["--tensor-parallel-size"], flags["--nnodes"]) == ("4", "2")


@pytest.mark.parametrize(
    ("resource", "keys", "path"),
    [
        ({"instanceType": "auto"}, {}, "resource.instanceType"),
        ({"instanceType": "n1-standard-8-v100x1"}, {}, "resource.instanceType"),
        ({}, {"extraArgs": ["--cpu-offload-gb=100"]}, "resource.instanceType"),
        ({}, {"model": "not a name"}, "inference.model"),
        ({}, {"tensorParallel": 8}, "inference.tensorParallel"),
        ({}, {"tensorParallel": 4, "pipelineParallel": 2}, "inference.pipelineParallel"),
        ({}, {"maxNumSeqs": 64, "maxNumBatchedTokens": 8}, "inference.maxNumBatchedTokens"),
        ({}, {"extraArgs": ["--swap-space=4"]}, "inference.extraArgs"),
        ({}, {"extraArgs": ["--port=1"]}, "inference.extraArgs"),
        ({}, {"engine": "sglang", "pipelineParallel": 2}, "inference.pipelineParallel"),
        ({}, {"extraArgs": ["-dp=5"]}, "inference.extraArgs"),
        ({}, {"replicas": 2}, "inference.replicas"),
        ({}, {"weightsPath": None}, "inference.weightsPath"),
    ],
)
def test_everything_else_is_still_checked(unreadable, resource, keys, path):
    assert path in problems_in(unreadable(resource, **keys))


@pytest.mark.parametrize(("preset", "doomed"), [("qwen2.5-7b-instruct", False), ("qwen3-32b", True)])
def test_a_model_that_can_be_sized_gets_no_verdict_but_a_misfit_is_told(preset, doomed):
    plan = plan_of(served({"preset": preset, "skipFit": True}))
    assert plan.server.record.fit is None
    assert (("predicted-not-to-start", PATH) in codes_of(plan.warnings)) == doomed


@pytest.mark.parametrize(("length", "doomed"), [(None, True), (8192, False)])
def test_the_prediction_is_for_the_context_that_the_engine_takes(length, doomed):
    plan = plan_of(served({"preset": "qwen3-8b", "maxModelLen": length, "skipFit": True}))
    assert any("40,960" in warning.message for warning in plan.warnings) == doomed
