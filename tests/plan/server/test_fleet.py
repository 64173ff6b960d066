"""Several replicas in production: routed, autoscaled, updated in turn, and not open by accident."""

import asyncio
import json
import shlex
import subprocess
import sys

import pytest

from servefit.plan.objects import all_objects
from servefit.plan.patches.fields import field_errors
from servefit.plan.patches.workloads import pods_in
from servefit.spec.autoscale import POLICY
from tests.plan.rules.servers import ON_AKS, ON_GKE, admitted, main, planned, stack
from tests.plan.server.servers import LLAMA, TRITON, container_of, env_of, served
from tests.stacks import codes_of, config_of, errors_in, plan_of, the

FLEETS = {"Deployment": 2, "LeaderWorkerSet": 4, "KServe": 2}  # the nodes of two replicas
AUTOSCALE = {"autoscale": {"max": 2, "requestsPerReplica": 48}}
KEY = "sk-not-a-real-key"
each_kind = pytest.mark.parametrize("kind", FLEETS)


def fleet(kind="Deployment", inference=None, **changes):
    return stack(kind, **{"resource": {"count": FLEETS[kind]}, "inference": inference or {}} | changes)


def door_of(plan):
    name = plan.server.target.url.split("/")[2].split(".")[0]
    return the([each for each in plan.server.objects if each["metadata"]["name"] == name], "Service")


def selected(selector, plan):
    """The first container of each pod template that has these labels. LeaderWorkerSet adds its own."""
    own = {key: value for key, value in selector.items() if "leaderworkerset" not in key}
    pods = [pod for pod in pods_in(all_objects(plan)) if own.items() <= pod["metadata"]["labels"].items()]
    return {pod["spec"]["containers"][0]["name"] for pod in pods}


def router_of(plan):
    (pod,) = pods_in(plan.server.by_role["router"])
    return pod


@each_kind
def test_the_test_and_the_clients_reach_the_router_and_it_the_pods_that_answer(kind):
    plan = plan_of(fleet(kind, {"routing": "prefix"}))
    assert selected(door_of(plan)["spec"]["selector"], plan) == {"router"}
    command = router_of(plan)["spec"]["containers"][0]["command"]
    wanted = dict(word.split("=") for word in command[command.index("--selector") + 1 :])
    assert selected(wanted, plan) == {"server"}
    assert (plan.server.watch.metrics.labels, plan.server.target.metrics_url) == (wanted, None)
    assert ("leaderworkerset.sigs.k8s.io/worker-index" in wanted) == (kind == "LeaderWorkerSet")
    assert the(plan.server.objects, "Role")["rules"] == [
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch"]}
    ]
    assert [error for pod in pods_in(plan.server.objects[1:]) for error in field_errors(pod, "pod")] == []


def test_the_router_has_its_own_patch_and_policy():
    pods = {
        "all": {"spec": {"priorityClassName": "all"}},
        "server": main(env=[{"name": "FOR", "value": "server"}]),
        "router": main(env=[{"name": "FOR", "value": "router"}]),
    }
    plan = plan_of(fleet(inference={"routing": "least-busy"}, pods=pods, cluster={"networkPolicy": True}))
    objects = all_objects(plan)
    by_name = {pod["spec"]["containers"][0]["name"]: pod for pod in pods_in(objects)}
    assert by_name["router"]["spec"]["priorityClassName"] == "all"
    assert by_name["router"]["spec"]["containers"][0]["env"] == [{"name": "FOR", "value": "router"}]
    labels = {name: pod["metadata"]["labels"] for name, pod in by_name.items()}
    reach = {to: {by for by in labels if admitted(objects, labels[by], labels[to])} for to in labels}
    assert (reach["server"], reach["router"]) == ({"server", "router", "locust"}, {"locust"})


def test_another_routing_is_tested_again():
    plans = [plan_of(fleet(inference={"routing": each})) for each in ("service", "least-busy", "prefix")]
    assert len({plan.run.settings_hash for plan in plans}) == 3
    assert plans[1].server.workload == plans[2].server.workload


@pytest.mark.parametrize(
    ("inference", "code", "key"),
    [
        ({"routing": "prefix", "engine": "tgi"}, "engine-not-routable", "routing"),
        ({"routing": "prefix", "extraArgs": ["--no-enable-prefix-caching"]}, "key-conflict", "routing"),
        (
            {"routing": "prefix", "adapters": [{"name": "a", "path": "/a", "rank": 8}]},
            "key-conflict",
            "routing",
        ),
        ({"routing": "prefix", "kserve": {"mode": "Knative"}}, "key-conflict", "routing"),
        (AUTOSCALE | {"kserve": {"mode": "Knative"}}, "key-conflict", "autoscale"),
        (AUTOSCALE | {"kserve": {"maxReplicas": 2}}, "key-conflict", "autoscale"),
        (AUTOSCALE | {"engine": "tgi"}, "engine-not-scalable", "autoscale"),
        ({"autoscale": {"max": 3, "requestsPerReplica": 1}}, "too-few-nodes", "autoscale.max"),
        ({"autoscale": {"min": 0, "max": 2, "requestsPerReplica": 1}}, "invalid-value", "autoscale.min"),
        ({"autoscale": {"min": 3, "max": 2, "requestsPerReplica": 1}}, "invalid-value", "autoscale"),
        ({"expose": True, "sourceRanges": ["10.0.0.1/8"]}, "invalid-value", "sourceRanges[0]"),
        ({"expose": True}, "open-server", "expose"),
        ({"expose": "internal"}, "open-server", "expose"),
    ],
)
def test_what_could_not_work_is_an_error(inference, code, key):
    assert errors_in(fleet(inference=inference)) == {(code, f"inference.{key}")}


@each_kind
def test_keda_scales_the_workload_by_its_requests_and_pulumi_leaves_the_count_alone(kind):
    plan = plan_of(fleet(kind, AUTOSCALE))
    scaler, workload = the(plan.server.objects, "ScaledObject")["spec"], plan.server.workload
    assert scaler["scaleTargetRef"]["name"] == workload["metadata"]["name"] + (
        "-predictor" if kind == "KServe" else ""
    )
    assert "replicas" not in workload["spec"]
    assert (scaler["minReplicaCount"], scaler["maxReplicaCount"]) == (1, 2)
    modifiers, triggers = scaler["advanced"]["scalingModifiers"], scaler["triggers"]
    assert (modifiers["formula"].split(" + "), modifiers["target"]) == (
        [each["name"] for each in triggers],
        "48",
    )
    (url,) = {each["metadata"]["url"] for each in triggers}
    named = [each for each in plan.server.objects if f"//{each['metadata']['name']}." in url]
    assert selected(the(named, "Service")["spec"]["selector"], plan) == {"server"}
    behavior = scaler["advanced"]["horizontalPodAutoscalerConfig"]["behavior"]
    assert behavior["scaleDown"]["stabilizationWindowSeconds"] == POLICY.down_window_s
    assert "keda" in plan.server.add_ons
    assert plan.server.watch.ready_pods == FLEETS[kind] // 2
    assert plan.server.switch.plural == ("inferenceservices" if kind == "KServe" else "scaledobjects")


def test_without_a_count_the_pool_holds_the_most_replicas():
    plan = planned(inference={"autoscale": {"min": 2, "max": 5, "requestsPerReplica": 8}}, **ON_GKE)
    assert (plan.cloud.pools.gpu.count, plan.server.record.nodes, plan.server.record.min_replicas) == (
        5,
        5,
        2,
    )
    assert plan.run.settings.context["server"]["autoscaled"] is plan.server.watch.autoscaled is True


def test_every_data_parallel_rank_counts():
    inference = AUTOSCALE | {"extraArgs": ["--data-parallel-size=2"]}
    plan = planned(inference=inference, resource={"instanceType": "g2-standard-24", "count": 2})
    triggers = the(plan.server.objects, "ScaledObject")["spec"]["triggers"]
    assert len({each["metadata"]["valueLocation"] for each in triggers}) == 4


def test_the_price_limit_counts_the_most_replicas_and_the_policy_admits_keda():
    config = fleet(inference=AUTOSCALE, **ON_GKE, maxHourlyUsd=1.5)
    assert [path for _, path in errors_in(config)] == ["maxHourlyUsd"]
    plan = plan_of(fleet(inference=AUTOSCALE, cluster={"networkPolicy": True}))
    assert '"keda"' in json.dumps(the(plan.server.objects, "NetworkPolicy"))


@each_kind
def test_several_replicas_are_replaced_in_turn_and_finish_their_requests(kind):
    plan = plan_of(fleet(kind))
    spec = plan.server.workload["spec"]
    if kind != "LeaderWorkerSet":  # whose default it is
        strategy = spec.get("strategy") or spec["predictor"]["deploymentStrategy"]
        assert strategy["rollingUpdate"] == {"maxSurge": 0, "maxUnavailable": 1}
    budget = the(plan.server.objects, "PodDisruptionBudget")["spec"]
    assert (budget["maxUnavailable"], selected(budget["selector"]["matchLabels"], plan)) == (1, {"server"})
    pod = pods_in(plan.server.objects)[0]["spec"]
    (draining,) = (word for word in container_of(plan)["command"] if word.startswith("--shutdown-timeout="))
    pause = container_of(plan)["lifecycle"]["preStop"]["exec"]["command"][1]
    assert pod["terminationGracePeriodSeconds"] > int(pause) + int(draining.partition("=")[2])
    assert "PodDisruptionBudget" not in [each["kind"] for each in planned(kind).server.objects]


@pytest.mark.parametrize(("cloud", "kind"), [("gke", "PodMonitoring"), ("aks", "PodMonitor")])
def test_a_managed_prometheus_gets_its_monitor(cloud, kind):
    plan = plan_of(fleet(inference={"managedPrometheus": cloud}))
    assert selected(the(plan.server.objects, kind)["spec"]["selector"]["matchLabels"], plan) == {"server"}


def test_a_new_aks_cluster_has_no_prometheus_yet():
    config = stack(**ON_AKS, inference={"managedPrometheus": "aks"})
    assert errors_in(config) == {("missing-add-on", "inference.managedPrometheus")}


@each_kind
def test_the_service_can_be_named_internal_and_limited(kind):
    door = {"serviceName": "chat", "expose": "internal", "sourceRanges": ["10.0.0.0/8"]}
    plan = plan_of(fleet(kind, door, apiKey=KEY, **ON_GKE))
    service = door_of(plan)
    assert (service["metadata"]["name"], service["spec"]["loadBalancerSourceRanges"]) == (
        "chat",
        ["10.0.0.0/8"],
    )
    assert service["metadata"]["annotations"]["networking.gke.io/load-balancer-type"] == "Internal"


@pytest.mark.parametrize(
    ("inference", "variable"),
    [
        ({}, "VLLM_API_KEY"),
        ({"engine": "sglang"}, "SERVEFIT_API_KEY"),
        ({"engine": "tgi"}, "API_KEY"),
        (LLAMA, "LLAMA_API_KEY"),
    ],
)
def test_an_exposed_engine_gets_the_key_by_reference(inference, variable):
    plan = plan_of(served(inference | {"expose": True}, apiKey=KEY))
    reference = env_of(plan)[variable]["secretKeyRef"]
    assert (reference["name"], reference["key"]) == (plan.server.secrets.name, *plan.server.secrets.keys)
    assert ("--api-key=$(SERVEFIT_API_KEY)" in container_of(plan)["command"]) == (
        variable == "SERVEFIT_API_KEY"
    )
    assert KEY not in repr(plan)


@pytest.mark.parametrize(
    "inference", [TRITON, {"command": "./mine"}, {"kserve": {"modelFormat": "huggingface"}}]
)
def test_a_server_that_cannot_be_given_the_key_is_open_only_when_asked(inference):
    assert errors_in(served(inference | {"expose": True}, apiKey=KEY)) == {
        ("open-server", "inference.expose")
    }
    plan = plan_of(served(inference | {"expose": True, "unauthenticated": True}))
    assert ("public-server", "inference.expose") in codes_of(plan.warnings)


def test_a_router_requires_the_key_for_any_command():
    plan = plan_of(fleet(inference={"routing": "prefix", "expose": True, "command": "./mine"}, apiKey=KEY))
    (router,) = router_of(plan)["spec"]["containers"]
    assert f"--api-key=$({router['env'][0]['name']})" in router["command"]


@pytest.fixture
def vllm_door(monkeypatch, tmp_path):
    """Calls the middleware that the pod gives vLLM, and returns the status and the headers."""
    command = container_of(plan_of(fleet(inference={"expose": True}, apiKey=KEY)))["command"]
    show = [sys.executable, *command[1:3], "sh", "-c", 'cat "$PYTHONPATH/servefit_door.py"']
    source = subprocess.check_output(show, env={"TMPDIR": str(tmp_path), "PATH": "/usr/bin:/bin"}, text=True)
    monkeypatch.setenv("VLLM_API_KEY", KEY)
    exec(source, module := {})

    async def engine(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})

    app = engine
    for flag in (word for word in command if word.startswith("--middleware=")):
        app = module[flag.rpartition(".")[2]](app)

    def call(path, *authorization):
        sent = []

        async def send(message):
            sent.append(message)

        headers = [(b"authorization", each.encode()) for each in authorization]
        asyncio.run(app({"type": "http", "path": path, "headers": headers}, None, send))
        return sent[0]["status"], dict(sent[0]["headers"])

    return call


def test_vllm_requires_the_key_on_every_path_but_its_health_and_metrics(vllm_door):
    for path in ("/v1/completions", "/invocations", "/pooling", "/score", "/tokenize", "/health/../score"):
        assert [vllm_door(path, *each)[0] for each in ([], ["Bearer é"], [f"Bearer {KEY}"])] == [
            401,
            401,
            200,
        ]
    assert vllm_door("/health")[0] == vllm_door("/metrics")[0] == 200


def test_behind_a_plain_service_no_connection_stays_with_its_replica(vllm_door):
    assert vllm_door("/v1/completions", f"Bearer {KEY}")[1][b"connection"] == b"close"


def test_on_this_computer_each_replica_has_its_own_gpus_behind_the_router(tmp_path, monkeypatch):
    cards = "\n".join(f"{n}, GPU-{n}, NVIDIA L40S, 46068, 609, 45460, 8.9, [N/A]" for n in range(4))
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho {shlex.quote(cards)}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    local = {"inference": {"preset": "qwen2.5-7b-instruct", "engine": "vllm", "routing": "prefix"}}
    server = plan_of(config_of(local, inference={"tensorParallel": 2})).server
    assert [each.env["CUDA_VISIBLE_DEVICES"] for each in server.replica_processes] == ["0,1", "2,3"]
    assert [f"{url}/health" for url in server.process.command[-2:]] == [
        each.ready_url for each in server.replica_processes
    ]
    assert server.process.ready_url.startswith(server.target.url)
    assert errors_in(config_of(local, inference={"tensorParallel": 4})) == {
        ("too-few-gpus", "inference.routing")
    }
