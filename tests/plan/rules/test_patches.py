"""`servefit:pods`."""

import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from servefit.plan.objects import all_objects, load_objects
from servefit.plan.patches.workloads import requested
from servefit.problems import InputError
from tests.plan.rules.servers import KINDS, ON_GKE, main, planned, pods_of, sidecar, stack
from tests.stacks import ROOT, codes_of, errors_in, plan_of, problems_in, the, warnings_in

TOLERATION = {"key": "team", "operator": "Exists"}
PROXY = {"name": "HTTPS_PROXY", "value": "http://proxy.example.com:3128"}


@pytest.mark.parametrize("kind", KINDS)
def test_each_pod_gets_its_patches_and_keeps_the_rest(kind):
    everywhere = {"tolerations": [TOLERATION], "priorityClassName": "low"}
    pods = {
        "all": {"spec": everywhere | main(env=[PROXY])["spec"], "metadata": {"annotations": {"a": "b"}}},
        "server": {"spec": {"priorityClassName": "high"} | sidecar(cpu=0.1)["spec"]},
        "loadTest": {"spec": {"containers": [{"name": "locust", "resources": {"limits": {"cpu": 3}}}]}},
    }
    (servers, locust, keeper), (old_servers, *old) = pods_of(planned(kind, pods=pods)), pods_of(planned(kind))
    assert len(servers) == 1 + (kind == "LeaderWorkerSet")
    for pod, before in zip([*servers, locust, keeper], [*old_servers, *old], strict=True):
        (container,), (was,) = pod["spec"]["containers"], before["spec"]["containers"]
        assert pod["spec"]["tolerations"] == [*before["spec"].get("tolerations", []), TOLERATION]
        assert pod["spec"]["priorityClassName"] == ("high" if pod in servers else "low")
        assert pod["metadata"]["annotations"]["a"] == "b"
        assert ("initContainers" in pod["spec"]) == (pod in servers)
        assert container["env"] == [*was.get("env", []), PROXY]
        assert (container["resources"] == was["resources"]) == (pod is not locust)
        assert container | {"env": 0, "resources": 0} == was | {"env": 0, "resources": 0}
    assert locust["spec"]["containers"][0]["resources"]["limits"] == {"cpu": "3", "memory": "4Gi"}


@pytest.mark.parametrize(
    ("kind", "names"), [("KServe", ["kserve-container", "b"]), ("KServe runtime", ["b"])]
)
def test_a_predictor_keeps_the_form_that_kserve_reads(kind, names):
    containers = [{"name": "b", "image": "b"}, {"name": "server", "workingDir": "/cache"}]
    plan = planned(kind, pods={"server": {"spec": {"containers": containers}}})
    predictor = the(plan.server.objects, "InferenceService")["spec"]["predictor"]
    assert [each["name"] for each in predictor["containers"]] == names
    assert predictor.get("model", predictor["containers"][0])["workingDir"] == "/cache"
    assert "name" not in predictor.get("model", {})
    assert "metadata" not in predictor


@pytest.mark.parametrize("kind", KINDS)
def test_a_patch_reruns_the_test_and_only_the_servers_restarts_the_server(kind):
    patch = {"spec": {"priorityClassName": "a"}}
    plain, server, load = (planned(kind, pods=each) for each in ({}, {"server": patch}, {"loadTest": patch}))
    assert len({each.run.settings_hash for each in (plain, server, load)}) == 3
    assert load.server == plain.server
    assert server.server.watch.labels != plain.server.watch.labels
    assert all(
        server.server.watch.labels.items() <= each["metadata"]["labels"].items()
        for each in pods_of(server)[0]
    )
    assert (server.server.stable_revision != plain.server.stable_revision) == (kind == "Knative")


@pytest.mark.parametrize(
    ("patch", "path", "code"),
    [
        ({"spec": {"toleratons": []}}, ".spec.toleratons", "unknown-key"),
        ({"tolerations": []}, ".tolerations", "unknown-key"),
        ({"spec": {"env": []}}, ".spec.env", "unknown-key"),
        ({"spec": {"template": {}}}, ".spec.template", "unknown-key"),
        (
            {"spec": {"tolerations": [{"effect": "noschedule"}]}},
            ".spec.tolerations[0].effect",
            "invalid-value",
        ),
        ({"spec": {"tolerations": [{"$patch": "replace"}]}}, ".spec.tolerations[0]", "bad-patch-directive"),
        ({"spec": {"containers": [{"image": "a"}]}}, ".spec.containers[0]", "missing-value"),
        ({"spec": {"volumes": {"name": "a"}}}, ".spec.volumes", "invalid-value"),
        (main(env=[{"name": "A", "value": 1}]), ".spec.containers[0].env[0].value", "invalid-value"),
        (
            main(securityContext={"runAsUser": True}),
            ".spec.containers[0].securityContext.runAsUser",
            "invalid-value",
        ),
        (
            main(resources={"limits": {"memory": "4GB"}}),
            ".spec.containers[0].resources.limits.memory",
            "invalid-value",
        ),
        ({"spec": {"containers": [{"name": "sever"}]}}, "", "unknown-container"),
        (main(env=[{"name": "HF_TOKEN", "value": "hf_a"}]), "", "plain-secret"),
        (main(env=[PROXY | {"value": "http://me:hf_a@proxy"}]), "", "plain-secret"),
        (main(env=[PROXY | {"value": "http://me:hf_a/b@proxy"}]), "", "plain-secret"),
        (main(env=[{"name": "DD_API_KEY", "value": "hf_a"}]), "", "plain-secret"),
        (main(volumeMounts=None), "", "patch-removes-part"),
    ],
)
def test_an_error_in_a_patch_is_reported_at_its_place(patch, path, code):
    assert errors_in(stack(pods={"all": patch})) == {(code, f"pods.all{path}")}
    assert "hf_a" not in str(problems_in(stack(pods={"all": patch})))


@pytest.mark.parametrize(
    ("patch", "hint"),
    [
        ({"spec": {"toleratons": []}}, "tolerations"),
        ({"tolerations": []}, "`spec`"),
        ({"spec": {"tolerations": [{"effect": "noschedule"}]}}, "NoSchedule"),
        ({"spec": {"containers": [{"name": "sever"}]}}, "keep-for, locust, server"),
    ],
)
def test_a_mistyped_patch_is_told_what_is_valid(patch, hint):
    (message,) = problems_in(stack(pods={"all": patch})).values()
    assert hint in message


@pytest.mark.parametrize("kind", ["Deployment", "LeaderWorkerSet", "KServe runtime"])
@pytest.mark.parametrize(
    ("patch", "code"),
    [
        (main(command=["sh"]), "patch-changes-fixed-field"),
        (main(args=["--max-model-len=1"]), "patch-changes-fixed-field"),
        (main(image="other"), "patch-changes-fixed-field"),
        (main(resources={"limits": {"nvidia.com/gpu": 3}}), "patch-changes-gpus"),
        (main(resources=None), "patch-changes-gpus"),
        (sidecar(**{"nvidia.com/gpu": 1}), "patch-changes-gpus"),
        (main(env=[{"name": "CUDA_VISIBLE_DEVICES", "value": "0"}]), "patch-changes-variable"),
        (main(env=[{"name": "VLLM_ALLOW_LONG_MAX_MODEL_LEN", "value": "0"}]), "patch-changes-variable"),
        (main(**{"$patch": "delete"}), "patch-removes-part"),
        ({"spec": None}, "patch-removes-part"),
        ({"spec": {"tolerations": None}}, "patch-moves-pod"),
        ({"metadata": {"labels": {"servefit.dev/server": "a"}}}, "reserved-key"),
        ({"metadata": None}, "reserved-key"),
    ],
)
def test_what_the_fit_checked_cannot_change(kind, patch, code):
    assert errors_in(stack(kind, pods={"server": patch})) == {(code, "pods.server")}


def test_a_variable_that_the_engine_reads_as_a_checked_flag_is_refused():
    pods = {"server": main(env=[{"name": "MAX_TOTAL_TOKENS", "value": "9"}])}
    assert errors_in(stack(inference={"engine": "tgi"}, pods=pods)) == {
        ("patch-changes-variable", "pods.server")
    }


@pytest.mark.parametrize(
    ("spec", "code"),
    [
        ({"schedulingGates": [{"name": "queue"}]}, "patch-changes-fixed-field"),
        ({"serviceAccountName": "other"}, "patch-changes-fixed-field"),
        ({"containers": [{"name": "keep-for", "args": ["test"]}]}, "patch-changes-fixed-field"),
        (main(livenessProbe={"tcpSocket": {"port": 80}})["spec"], "patch-keeps-billing"),
        (
            main(resources={key: {"memory": "512m"} for key in ("requests", "limits")})["spec"],
            "patch-keeps-billing",
        ),
        ({"automountServiceAccountToken": False}, "patch-keeps-billing"),
        ({"containers": [{"name": "agent", "image": "a"}]}, "patch-keeps-billing"),
    ],
)
def test_what_would_keep_the_gpus_billing_is_refused(spec, code):
    assert errors_in(stack(pods={"loadTest": {"spec": spec}})) == {(code, "pods.loadTest")}


@pytest.mark.parametrize(
    ("patch", "code"),
    [
        (main(env=None), "patch-removes-part"),
        ({"spec": {"nodeName": "a"}}, "patch-moves-pod"),
        (main(resources={key: {"memory": "1Gi"} for key in ("requests", "limits")}), "limit-too-low"),
        (
            main(resources={key: {"ephemeral-storage": "5Gi"} for key in ("requests", "limits")}),
            "limit-too-low",
        ),
    ],
)
def test_what_would_keep_the_server_from_starting_is_refused(patch, code):
    assert errors_in(stack(**ON_GKE, pods={"server": patch})) == {(code, "pods.server")}


def test_too_little_memory_for_a_gpu_server_is_warned_of():
    assert "inference.memory" in warnings_in(planned(inference={"memory": "512Mi"}))


@pytest.mark.parametrize(
    "value", ["http://proxy:3128/a@b", "image:1@sha256:ab", "http://$(USER):$(PASSWORD)@proxy", "https://a@b"]
)
def test_what_only_looks_like_a_password_is_taken(value):
    planned(pods={"all": main(env=[PROXY | {"value": value}, {"name": "CA_SECRET", "value": "/etc/ca"}])})


def test_the_objects_for_review_hide_secrets_that_were_written_as_plain_text():
    env = {"HTTPS_PROXY": "http://me:hunter2@proxy", "AWS_SECRET_ACCESS_KEY": "hunter2", "A": "shown"}
    plan = planned(inference={"env": env, "command": "serve --api-key hunter2 --port 8000"})
    text = json.dumps(all_objects(plan))
    assert "hunter2" not in text
    assert "shown" in text
    assert "--port 8000" in text
    assert {"inference.env.HTTPS_PROXY", "inference.env.AWS_SECRET_ACCESS_KEY"} <= warnings_in(plan).keys()
    assert json.dumps(plan.server.objects).count("hunter2") == 3


def test_a_sidecars_exit_code_does_not_restart_a_failed_master():
    def rule(**changes):
        return the(load_objects(planned(**changes)), "Job")["spec"]["podFailurePolicy"]["rules"][1]

    assert rule(pods={"all": sidecar()})["onExitCodes"]["containerName"] == "locust"
    assert "containerName" not in rule()["onExitCodes"]


@pytest.mark.parametrize(("resource", "fits", "too_much"), [("cpu", 0.5, 2), ("memory", "1Gi", "8Gi")])
def test_a_sidecar_needs_room_beside_the_server(resource, fits, too_much):
    planned(pods={"server": sidecar(**{resource: fits})})
    large = sidecar(**{resource: too_much})
    with pytest.raises(InputError) as raised:
        planned(pods={"server": large})
    assert codes_of(raised.value.problems) == {("pod-exceeds-node", "pods.server")}
    assert raised.value.exit_status == 1
    planned(
        pods={
            "all": main(resources={"requests": {resource: "0.1" if resource == "cpu" else "64Mi"}}),
            "server": large,
        }
    )


def test_a_model_without_a_gpu_needs_its_memory_limit():
    cpu = {
        "catalog": {"machines": {"cpu": {"gpuCount": 0, "vcpu": 8, "memory": "64Gi"}}},
        "resource": {"instanceType": "cpu"},
        "inference": {"engine": "llama.cpp", "gguf": "/models/a.gguf"},
    }
    small = main(resources={"requests": {"memory": "1Gi"}, "limits": {"memory": "1Gi"}})
    assert errors_in(stack(**cpu, pods={"server": small})) == {("limit-too-low", "pods.server")}


def test_requests_add_up_as_the_scheduler_adds_them():
    def asks(cpu, part="requests", **more):
        return {"resources": {part: {"cpu": cpu}}, **more}

    always = asks("500m", restartPolicy="Always")
    assert requested({"containers": [asks(1), asks("2", "limits")], "initContainers": [always]}, "cpu") == 3.5
    assert requested({"containers": [asks(1)], "initContainers": [always, asks(4), always]}, "cpu") == 4.5


def test_the_load_pool_grows_with_the_patched_pods():
    def on_gke(pods):
        return stack(**ON_GKE, loadTest={"workers": 5}, pods=pods)

    assert [
        plan_of(on_gke(each)).cloud.pools.load.count for each in ({}, {"loadTest": sidecar(cpu=0.3)})
    ] == [2, 3]
    assert "cluster.cpuInstanceType" in problems_in(on_gke({"loadTest": sidecar(cpu=3)}))["pods.loadTest"]
    elsewhere = {"all": {"spec": {"nodeSelector": {"team": "a"}}}}
    assert "team=a" in problems_in(on_gke(elsewhere))["pods.all.spec.nodeSelector"]


def test_knative_is_told_to_allow_the_patched_fields():
    pods = {"server": {"spec": {"securityContext": {"runAsUser": 1}}}}
    serving = the(all_objects(planned("Knative", **ON_GKE, pods=pods)), "KnativeServing")
    features = serving["spec"]["config"]["features"]
    assert {"kubernetes.podspec-securitycontext", "kubernetes.podspec-tolerations"} <= set(features)
    assert "podspec-securitycontext" in warnings_in(planned("Knative", pods=pods))["pods"]


def test_check_needs_no_pulumi_and_without_patches_no_templates(tmp_path):
    script = (
        "import sys; from servefit.cli.main import main; assert not main(sys.argv[1:]); print(*sys.modules)"
    )
    for pods in ({}, {"all": sidecar()}):
        config = {key: json.loads(text) if text[0] == "{" else text for key, text in stack(pods=pods).items()}
        (file := tmp_path / "Pulumi.a.yaml").write_text(json.dumps({"config": config}))
        words = subprocess.check_output(
            [sys.executable, "-c", script, "check", file], cwd=ROOT, text=True
        ).split()
        assert ("pulumi" in words, "jinja2" in words) == (False, bool(pods))


KEYS = st.sampled_from(
    [
        "name",
        "image",
        "env",
        "value",
        "resources",
        "requests",
        "limits",
        "cpu",
        "volumeMounts",
        "mountPath",
        "labels",
        "$patch",
        "key",
    ]
)
LEAVES = st.sampled_from([None, 1, True, "main", "locust", "delete", "replace", ""])
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3)
)
EMPTIED = st.sampled_from(
    [None, {}, [], {"$patch": "delete"}, {"$patch": "replace"}, [{"$patch": "replace"}]]
)
CONTAINERS = st.builds(
    lambda name, rest: [{"name": name, **rest}],
    st.sampled_from(["main", "locust", "new"]),
    st.dictionaries(KEYS, VALUES | EMPTIED, max_size=2),
)
FIELDS = st.sampled_from(
    ["containers", "initContainers", "volumes", "tolerations", "nodeSelector", "resources", "$patch"]
)
SPECS = st.dictionaries(FIELDS, CONTAINERS | EMPTIED, max_size=2) | EMPTIED


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    st.dictionaries(st.sampled_from(["all", "server", "loadTest"]), st.fixed_dictionaries({"spec": SPECS})),
    st.sampled_from(["Deployment", "KServe runtime"]),
)
def test_any_patch_is_refused_or_leaves_the_server_its_gpu(pods, kind):
    try:
        plan = planned(kind, **ON_GKE, pods=pods)
    except InputError:
        return
    (server,), _, _ = pods_of(plan)
    assert server["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "1"
