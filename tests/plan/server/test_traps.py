"""Faults that public reports describe, under each way of serving."""

import pytest

from servefit.spec.units import to_number
from tests.plan.server.servers import (
    GKE,
    across_nodes,
    by_kserve,
    container_of,
    env_of,
    mounts_of,
    pod_of,
    predictor_of,
    runner_of,
    served,
)
from tests.stacks import LOAD_TEST, TOKEN, plan_of, problems_in, the

LARGE = {"resource": {"instanceType": "a2-ultragpu-4g"}}
WAYS = {
    "Deployment": served(),
    "LeaderWorkerSet": across_nodes(),
    "Standard": by_kserve(),
    "Knative": by_kserve({"mode": "Knative", "modelFormat": "vLLM"}),
}


@pytest.fixture(params=WAYS.values(), ids=WAYS)
def plan(request):
    return plan_of(request.param)


def test_shared_memory_grows_with_the_gpus_and_counts_as_memory(plan):  # llm-d/llm-d#352
    volume, requests = mounts_of(plan)["/dev/shm"]["emptyDir"], container_of(plan)["resources"]["requests"]
    assert volume["medium"] == "Memory"
    assert plan.compute.gpus * 2**30 <= to_number(volume["sizeLimit"]) < to_number(requests["memory"])


def test_no_service_injects_variables(plan):  # vllm-project/vllm#15613
    assert pod_of(plan)["enableServiceLinks"] is False


def test_the_download_goes_to_a_volume_that_the_pod_asks_room_for(plan):  # kubernetes-engine-samples#1581
    assert env_of(plan)["HF_HOME"].startswith("/cache/")
    assert mounts_of(plan)["/cache"]["emptyDir"] == {}
    weights = plan.compute.verdict.weights_gib_per_gpu * plan.compute.gpus * 2**30
    assert to_number(container_of(plan)["resources"]["requests"]["ephemeral-storage"]) > weights


def test_a_disk_that_the_weights_would_fill_is_refused():
    config = served(
        {"preset": "qwen2.5-72b-instruct"},
        resource={"instanceType": "g2-standard-96", "diskSize": "150Gi"},
        **GKE,
    )
    assert "GiB or more" in problems_in(config)["resource.diskSize"]


def test_nothing_kills_a_loading_or_overloaded_server(plan):
    container = container_of(plan)
    assert "livenessProbe" not in container
    assert container["startupProbe"]["periodSeconds"] * container["startupProbe"]["failureThreshold"] > 800


def test_every_clock_grows_with_the_weights_and_outlasts_the_startup_probe():
    def clocks(preset):
        plan = plan_of(served({"preset": preset}, **LARGE))
        probe, deployment = container_of(plan)["startupProbe"], runner_of(plan)
        waits = [
            int(each["metadata"]["annotations"]["pulumi.com/timeoutSeconds"]) for each in plan.server.objects
        ]
        return (
            probe["periodSeconds"] * probe["failureThreshold"],
            deployment["spec"]["progressDeadlineSeconds"],
            *waits,
        )

    small, large = clocks("qwen2.5-7b-instruct"), clocks("qwen2.5-72b-instruct")
    assert len(large) == 4
    assert all(longer > shorter + 1800 for shorter, longer in zip(small, large, strict=True))
    assert large[0] < min(large[1:])


def test_knatives_own_clock_is_as_long():
    plan = plan_of(WAYS["Knative"])
    assert (
        predictor_of(plan)["annotations"]["serving.knative.dev/progress-deadline"]
        == f"{plan.server.ready_s}s"
    )


def test_an_update_never_waits_for_the_gpu_that_the_old_pod_holds():  # defilantech/LLMKube#192
    assert runner_of(plan_of(served()))["spec"]["strategy"] == {"type": "Recreate"}
    assert predictor_of(plan_of(by_kserve()))["deploymentStrategy"] == {"type": "Recreate"}


@pytest.mark.parametrize(("nodes", "replaced"), [(1, True), (2, False)])
def test_knative_is_replaced_unless_a_gpu_is_spare(nodes, replaced):
    config = by_kserve({"mode": "Knative"}, {"replicas": 1}, resource={"count": nodes})
    plan = plan_of(config, deployed=plan_of(config).deployed)
    assert ("spec" in plan.server.replace_on) == replaced
    assert "deploymentStrategy" not in predictor_of(plan)  # the webhook refuses it


def test_gke_gets_the_drivers_folder_on_the_library_path():  # vllm-project/vllm#23935
    assert "/usr/local/nvidia/lib64" in env_of(plan_of(served(**GKE)))["LD_LIBRARY_PATH"]


def test_an_image_that_needs_its_own_library_path_keeps_it():
    assert "LD_LIBRARY_PATH" not in env_of(plan_of(served({"engine": "tgi"}, **GKE)))


def test_the_token_is_a_reference_and_a_new_one_restarts_the_server():
    plan = plan_of(served(hfToken=TOKEN))
    assert env_of(plan)["HF_TOKEN"]["secretKeyRef"]["name"] == plan.server.secrets.name
    assert "servefit.dev/secret" in pod_of(plan)["annotations"]
    assert TOKEN not in str(plan.server)


def test_a_pod_without_gpus_sees_none():
    keys = {"engine": "llama.cpp", "preset": "qwen2.5-0.5b", "gguf": "/m.gguf", "gpus": 0}
    plan = plan_of(served(keys))
    assert env_of(plan)["NVIDIA_VISIBLE_DEVICES"] == "void"
    assert "cuda" not in container_of(plan)["image"]


def test_an_edited_config_file_restarts_the_server_and_reruns_the_test(tmp_path):
    def planned(text):
        (tmp_path / "a.json").write_text(text)
        return plan_of(served({"configFiles": ["a.json"]}, loadTest=LOAD_TEST), root=tmp_path)

    first, second = planned("1"), planned("2")
    assert pod_of(first)["labels"] != pod_of(second)["labels"]
    assert first.run.settings_hash != second.run.settings_hash


def test_nodes_beyond_one_replica_serve_more():
    plan = plan_of(served(resource={"count": 3}))
    assert (
        runner_of(plan)["spec"]["replicas"] == plan.server.watch.ready_pods == plan.server.record.nodes == 3
    )
    assert the(plan.server.objects, "Service")["spec"]["selector"].items() <= pod_of(plan)["labels"].items()
