import subprocess

import pytest

from servefit.spec.units import to_number
from tests.plan.server.servers import (
    MINE,
    by_kserve,
    container_of,
    flags_of,
    mounts_of,
    predictor_of,
    runner_of,
)
from tests.stacks import LOAD_TEST, TOKEN, codes_of, errors_in, plan_of, problems_in, warnings_in

KNATIVE = {"mode": "Knative"}
VLLM, HUGGING_FACE = {"modelFormat": "vllm"}, {"modelFormat": "huggingface"}
HUB_ID = "Qwen/Qwen2.5-7B-Instruct"
NO_MODEL = {"preset": None, "maxModelLen": None}
SKLEARN = {"modelFormat": "sklearn", "storageUri": "gs://bucket/iris"}
A10 = {"instanceType": "Standard_NV36ads_A10_v5"}


def annotations_of(config):
    return runner_of(plan_of(config))["metadata"]["annotations"]


@pytest.mark.parametrize(
    ("kserve", "prefix", "model", "health"),
    [
        ({}, "", HUB_ID, "/health"),
        (KNATIVE, "", HUB_ID, "/health"),
        (VLLM, "", HUB_ID, "/health"),
        (HUGGING_FACE, "/openai", "chat", "/v1/models/chat"),
    ],
)
def test_the_load_test_finds_the_address_the_path_and_the_name(kserve, prefix, model, health):
    config = by_kserve(kserve, {"name": "chat"}, cluster=MINE, loadTest=LOAD_TEST)
    plan = plan_of(config)
    target, flags = plan.run.settings.target, flags_of(config)
    assert (target.url, target.health_path) == (f"http://chat-predictor.team.svc:80{prefix}", health)
    assert target.model == model == flags.get("--served-model-name", flags.get("--model_name"))
    assert container_of(plan)["readinessProbe"]["httpGet"]["path"] == health
    assert plan.server.watch.labels.items() <= predictor_of(plan)["labels"].items()


@pytest.mark.parametrize(
    ("written", "mode"), [("rawdeployment", "Standard"), ("Serverless", "Knative"), ("knative", "Knative")]
)
def test_the_mode_is_always_named_and_changing_it_replaces_the_service(written, mode):
    config = by_kserve({"mode": written})
    assert annotations_of(config)["serving.kserve.io/deploymentMode"] == mode
    assert "deploymentMode" in plan_of(config).server.replace_on[0]


def test_pulumi_waits_until_ready_unless_the_master_does():
    assert '"Ready")].status}=True' in annotations_of(by_kserve())["pulumi.com/waitFor"]
    assert "uid" in annotations_of(by_kserve(loadTest=LOAD_TEST))["pulumi.com/waitFor"]


def test_kserves_own_route_stays_private_in_standard_mode():
    labels = runner_of(plan_of(by_kserve({}, {"expose": True, "unauthenticated": True})))["metadata"][
        "labels"
    ]
    assert labels["networking.kserve.io/visibility"] == "cluster-local"


def test_the_default_name_leaves_room_for_the_namespace():
    plan = plan_of(by_kserve(), name="llama-3.1-8b-instruct-kserve-gke")
    assert len(f"{runner_of(plan)['metadata']['name']}-predictor-{plan.namespace}") <= 63


@pytest.mark.parametrize("kserve", [{}, VLLM])
def test_limits_keep_out_kserves_defaults(kserve):
    resources = container_of(plan_of(by_kserve(kserve)))["resources"]
    for name, default in (("cpu", "1"), ("memory", "2Gi")):
        assert (
            to_number(resources["limits"][name])
            >= to_number(resources["requests"][name])
            > to_number(default)
        )
    assert set(problems_in(by_kserve(kserve, resource={"instanceType": "g9-unknown-8"}))) == {
        "inference.cpu",
        "inference.memory",
    }


@pytest.mark.parametrize(
    ("kserve", "version"),
    [(VLLM, "0.35.0"), (HUGGING_FACE, "0.24.0"), (VLLM | {"runtimeVersion": "v0.19.0"}, "0.19.0")],
)
def test_a_runtime_is_checked_as_its_version_of_vllm_and_started_with_those_values(kserve, version):
    plan, flags = plan_of(by_kserve(kserve)), flags_of(by_kserve(kserve))
    assert plan.compute.launch.engine_version == version
    assert (flags["--max-model-len"], flags["--gpu-memory-utilization"]) == (
        "4096",
        str(plan.compute.launch.gpu_memory_utilization),
    )
    assert plan.server.record.fit
    assert "name" not in container_of(plan)
    assert "containers" not in predictor_of(plan)
    assert mounts_of(plan)["/dev/shm"]["name"] == "devshm"


def test_the_vllm_runtime_runs_the_engines_own_command_without_the_runtimes_arguments():
    model, custom = (
        container_of(plan_of(by_kserve(keys, {"engineVersion": "0.37.0", "port": 8080})))
        for keys in (VLLM, {})
    )
    marker, *command = model["args"]
    assert command == custom["command"]
    merged = [
        *model["command"],
        "--port=8080",
        "--model=/mnt/models",
        marker,
        "printf",
        "%s,",
        "a b",
        "--",
        "$c",
    ]
    assert subprocess.check_output(merged, text=True) == "a b,--,$c,"


@pytest.mark.parametrize("kserve", [{}, VLLM, KNATIVE])
def test_keep_for_and_the_test_do_not_reach_the_pods(kserve):
    def pod_annotations(**sections):
        plan = plan_of(by_kserve(kserve, **sections))
        return runner_of(plan)["metadata"]["annotations"] | predictor_of(plan)["annotations"]

    assert pod_annotations() == pod_annotations(loadTest=LOAD_TEST)
    assert pod_annotations() == pod_annotations(loadTest=LOAD_TEST, keepFor="5m")


def test_istio_is_given_the_servers_name_in_a_label_that_kserve_leaves_alone():
    labels = predictor_of(plan_of(by_kserve({}, {"istio": True, "version": "v1", "name": "chat"})))["labels"]
    assert labels["service.istio.io/canonical-name"] == "chat"
    assert "app" not in labels


@pytest.mark.parametrize(
    ("inference", "sections", "path"),
    [
        ({"labels": {"component": "a"}}, {}, "inference.labels"),
        ({}, {"labels": {"app": "a"}}, "labels"),
        ({}, {"pods": {"server": {"metadata": {"labels": {"app": "a"}}}}}, "pods.server"),
    ],
)
def test_a_label_that_kserve_overwrites_is_warned_of(inference, sections, path):
    assert ("label-overwritten", path) in codes_of(plan_of(by_kserve({}, inference, **sections)).warnings)


@pytest.mark.parametrize(("metric", "percent"), [("concurrency", "100"), ("rps", "100"), ("cpu", None)])
def test_knative_scales_at_the_target_and_not_at_a_share_of_it(metric, percent):
    plan = plan_of(by_kserve(KNATIVE | {"scaleMetric": metric, "scaleTarget": 16}, resource={"count": 2}))
    annotations = predictor_of(plan)["annotations"]
    assert annotations.get("autoscaling.knative.dev/target-utilization-percentage") == percent


def test_the_vllm_runtime_does_not_run_latest():
    model = container_of(plan_of(by_kserve(VLLM)))
    assert (model["image"], model["modelFormat"]) == ("vllm/vllm-openai:v0.35.0", {"name": "vLLM"})


@pytest.mark.parametrize(
    ("kserve", "inference", "version"),
    [
        (VLLM, {"preset": "qwen2.5-0.5b", "gpuMemory": 10}, "v0.35.0"),  # or it would get the CPU image
        (HUGGING_FACE, {"image": "example.com:5000/own:1"}, "1"),  # or own:1-gpu
        (HUGGING_FACE, {"image": "example.com:5000/own"}, None),
        (HUGGING_FACE, {"image": "example.com/own@sha256:abc"}, None),
    ],
)
def test_kserve_is_kept_from_renaming_an_image(kserve, inference, version):
    assert container_of(plan_of(by_kserve(kserve, inference))).get("runtimeVersion") == version


def test_the_server_downloads_the_weights_itself_unless_told_otherwise():  # kserve/kserve#5326
    model = container_of(plan_of(by_kserve(VLLM)))
    assert (HUB_ID in model["args"], model["storage"]) == (True, {})
    assert flags_of(by_kserve(HUGGING_FACE))["--model_id"] == HUB_ID
    stored = plan_of(by_kserve(VLLM | {"storageUri": f"hf://{HUB_ID}"}, hfToken=TOKEN))
    assert ("downloader-memory", "inference.kserve.storageUri") in codes_of(stored.warnings)
    assert predictor_of(stored)["annotations"]["serving.kserve.io/secretName"] == stored.server.secrets.name
    assert stored.server.record.fit


def test_stored_weights_are_served_but_not_vouched_for():
    plan = plan_of(
        by_kserve({"storageUri": "s3://bucket/model"}, {"preset": "llama-3.1-8b-instruct"}), deploying=True
    )
    assert container_of(plan)["command"][:3] == ["vllm", "serve", "/mnt/models"]
    assert ("fit-not-checked", "inference.kserve.storageUri") in codes_of(plan.warnings)
    assert plan.server.record.fit is None


def test_any_other_format_is_served_without_engine_flags_or_probes():
    plan = plan_of(by_kserve(SKLEARN, NO_MODEL | {"gpus": 0}))
    assert not {"image", "command", "args", "startupProbe", "readinessProbe"} & set(container_of(plan))
    assert ("fit-not-checked", "inference.kserve.modelFormat") in codes_of(plan.warnings)


def test_a_runtime_of_the_users_is_tested_by_the_protocol_that_they_name():
    kserve, test = VLLM | {"runtime": "mine"}, LOAD_TEST | {"protocol": "tgi"}
    plan = plan_of(by_kserve(kserve, {"maxModelLen": None}, loadTest=test))
    assert (container_of(plan)["runtime"], plan.run.settings.protocol, plan.server.record.fit) == (
        "mine",
        "tgi",
        None,
    )


@pytest.mark.parametrize(
    ("kserve", "least", "most", "autoscaler"),
    [
        ({}, 3, 3, "none"),
        ({"maxReplicas": 2}, 1, 2, "hpa"),
        ({"minReplicas": 2}, 2, 3, "hpa"),
        ({"scaleTarget": 50}, 1, 3, "hpa"),
    ],
)
def test_replicas_default_to_what_the_pool_holds(kserve, least, most, autoscaler):
    config = by_kserve(kserve, resource={"count": 3})
    predictor = predictor_of(plan_of(config))
    assert (predictor["minReplicas"], predictor["maxReplicas"]) == (least, most)
    assert annotations_of(config)["serving.kserve.io/autoscalerClass"] == autoscaler


def test_knative_scales_by_cpu_only_with_its_other_autoscaler():
    config = by_kserve(KNATIVE | {"scaleMetric": "cpu"}, resource={"count": 2})
    assert annotations_of(config)["autoscaling.knative.dev/class"] == "hpa.autoscaling.knative.dev"


def test_the_price_of_an_autoscaled_test_is_marked_as_an_upper_bound():
    fixed, scaled = (
        plan_of(by_kserve(keys, resource={"count": 2}, loadTest=LOAD_TEST))
        for keys in ({}, {"minReplicas": 1})
    )
    assert scaled.run.settings.context["price"] == fixed.run.settings.context["price"]
    assert (scaled.server.record.autoscaled, fixed.server.record.autoscaled) == (True, False)
    assert ("test-autoscaled", "inference.kserve.maxReplicas") in codes_of(scaled.warnings)


def test_a_test_from_zero_replicas_waits_for_the_one_that_it_wakes():
    plan = plan_of(by_kserve(KNATIVE | {"minReplicas": 0}, loadTest=LOAD_TEST))
    assert (plan.server.watch.ready_pods, plan.server.target.health_path) == (1, "/health")


def test_keep_for_sets_the_stop_annotation_and_an_up_takes_it_back():
    plan = plan_of(by_kserve(loadTest=LOAD_TEST, keepFor="5m"))
    switch = plan.job.keep_for.switch
    assert (switch.api_group, switch.resource) == ("serving.kserve.io", "inferenceservices")
    assert switch.off == {"metadata": {"annotations": {"serving.kserve.io/stop": "true"}}}
    assert switch.on["metadata"]["annotations"].items() <= runner_of(plan)["metadata"]["annotations"].items()


def test_knative_gets_what_it_accepts_and_the_user_is_told_its_settings():
    plan = plan_of(by_kserve(KNATIVE | {"timeout": "20m"}, {"dataDirs": ["/ssd"]}))
    assert container_of(plan)["ports"] == [{"containerPort": 8000}]
    assert mounts_of(plan)["/ssd"]["readOnly"] is True
    for setting in ("podspec-tolerations", "podspec-volumes-hostpath", "max-revision-timeout-seconds"):
        assert setting in warnings_in(plan)["inference.kserve.mode"]


@pytest.mark.parametrize(
    ("kserve", "inference", "path", "code"),
    [
        ({"mode": "ModelMesh"}, {}, "kserve.mode", "invalid-value"),
        ({"minReplicas": -1}, {}, "kserve.minReplicas", "invalid-value"),
        ({"minReplicas": 2, "maxReplicas": 1}, {}, "kserve.minReplicas", "replica-range"),
        ({"maxReplicas": 3}, {}, "kserve.maxReplicas", "too-few-nodes"),
        ({"minReplicas": 3}, {}, "kserve.minReplicas", "too-few-nodes"),
        ({"maxReplicas": 2}, {"replicas": 1}, "replicas", "key-conflict"),
        ({"scaleTarget": 50}, {"replicas": 1}, "kserve.scaleTarget", "no-effect"),
        ({"scaleTarget": 101}, {}, "kserve.scaleTarget", "scale-target"),
        ({"scaleMetric": "memory"}, {}, "kserve.scaleTarget", "missing-key"),
        ({"scaleMetric": "gpu"}, {}, "kserve.scaleMetric", "invalid-value"),
        (KNATIVE | {"scaleMetric": "cpu", "minReplicas": 0}, {}, "kserve.minReplicas", "scale-to-zero"),
        (KNATIVE | {"scaleTarget": 9, "containerConcurrency": 8}, {}, "kserve.scaleTarget", "scale-target"),
        (KNATIVE | {"containerConcurrency": 1001}, {}, "kserve.containerConcurrency", "invalid-value"),
        (KNATIVE | {"timeout": 60}, {}, "kserve.timeout", "invalid-value"),
        (KNATIVE | {"timeout": "2h"}, {}, "kserve.timeout", "invalid-value"),
        (KNATIVE, {"port": 8012}, "port", "port-taken"),
        (KNATIVE, {"env": {"PORT": 1}}, "env", "reserved-key"),
        ({}, {"name": "a" * 48}, "name", "name-too-long"),
        ({}, {"env": {"PYTHONPATH": "/a"}}, "env", "reserved-key"),
        ({}, {"env": {"PROTOCOL": "http"}}, "env", "reserved-key"),
        ({}, {"env": {"STORAGE_URI": "gs://a"}}, "env", "reserved-key"),
        ({}, {"labels": {"app": "a"}}, "labels", "label-overwritten"),
        ({}, {"annotations": {"serving.kserve.io/autoscalerClass": "kpa"}}, "annotations", "reserved-key"),
        ({"storageUri": "ftp://host/model"}, {}, "kserve.storageUri", "invalid-value"),
        ({"storageUri": "pvc://weights/a"}, {}, "kserve.storageUri", "missing-key"),
        (
            {"storageUri": "gs://a"},
            {"dataDirs": ["/mnt/models"]},
            "kserve.storageUri",
            "mount-conflict",
        ),
        ({"storageUri": "gs://a"}, {"weightsPath": "/w"}, "weightsPath", "no-effect"),
        (SKLEARN, NO_MODEL, "kserve.modelFormat", "runtime-protocol"),
        (SKLEARN, {}, "maxModelLen", "no-effect"),
        ({"modelFormat": "sklearn"}, {"maxModelLen": None}, "kserve.storageUri", "missing-key"),
        ({"modelFormat": "vLLM:2"}, {}, "kserve.modelFormat", "runtime-version"),
        (VLLM, {"engine": "sglang"}, "engine", "key-conflict"),
        (VLLM, {"env": {"A": "{{.Name}}"}}, "env", "runtime-template"),
        (VLLM | {"protocolVersion": "v2"}, {}, "kserve.protocolVersion", "no-effect"),
        (HUGGING_FACE | {"protocolVersion": "grpc-v2"}, {}, "kserve.protocolVersion", "runtime-protocol"),
        (VLLM | {"runtimeVersion": "latest"}, {}, "kserve.runtimeVersion", "runtime-version"),
        (VLLM | {"runtimeVersion": "v0.19.0"}, {"image": "a:1"}, "kserve.runtimeVersion", "key-conflict"),
        (HUGGING_FACE | {"runtimeVersion": "v0.20.0"}, {}, "kserve.runtimeVersion", "runtime-version"),
        (HUGGING_FACE, {"engineVersion": "0.19.0"}, "engineVersion", "no-effect"),
        (HUGGING_FACE, {"servedModelName": "a/b"}, "servedModelName", "invalid-name"),
    ],
)
def test_what_kserve_would_reject_or_ignore_is_an_error(kserve, inference, path, code):
    errors = errors_in(by_kserve(kserve, inference, resource={"count": 2}, loadTest=LOAD_TEST))
    assert (code, f"inference.{path}") in errors


def test_a_runtime_must_run_on_the_machine_as_it_was_checked():
    assert ("runtime-driver", "inference.kserve.modelFormat") in errors_in(
        by_kserve(HUGGING_FACE, resource=A10)
    )
    old_driver = by_kserve(VLLM | {"runtimeVersion": "v0.24.0"}, resource=A10)
    assert "v0.24.0-cu129" in problems_in(old_driver)["inference.kserve.runtimeVersion"]
    stages = by_kserve(HUGGING_FACE, {"pipelineParallel": 2}, resource={"instanceType": "g2-standard-24"})
    assert ("runtime-layout", "inference.kserve.modelFormat") in errors_in(stages)


def test_the_fit_covers_kserve():
    assert ("weights-do-not-fit", "resource.instanceType") in errors_in(
        by_kserve(VLLM, {"preset": "qwen3-32b"})
    )
