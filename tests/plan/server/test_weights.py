"""Weights that a pod copies from a bucket, or finds on a volume."""

import pytest

from servefit.plan.objects import all_objects
from servefit.plan.patches.fields import field_errors
from servefit.plan.patches.workloads import pods_in
from tests.buckets import NEEDED, fill_buckets
from tests.plan.rules.servers import ON_AKS, ON_GKE, pods_of, stack
from tests.stacks import config_of, errors_in, plan_of, problems_in, the

GS, AZ = "gs://models/llama/v3", "az://models@data.blob.core.windows.net/llama/v3"
OWN_ACCOUNT = {"serviceAccount": "reader"}
ON_THEIRS = {"cluster": {"provider": "kubernetes", "namespace": "team"}}


@pytest.fixture(autouse=True)
def buckets(monkeypatch):
    fill_buckets(monkeypatch)


def from_bucket(url=GS, where=ON_GKE, kind="Deployment", inference=None, **more):
    return stack(kind, **where, **more, inference={"preset": None, "model": url} | (inference or {}))


def copier_of(pod):
    (copier,) = pod["spec"]["initContainers"]
    return copier


def disk_request(config):
    (pod,) = pods_in(plan_of(config).server.objects)
    return pod["spec"]["containers"][0]["resources"]["requests"]["ephemeral-storage"]


@pytest.mark.parametrize("kind", ["Deployment", "KServe", "KServe runtime", "Knative"])
def test_every_server_copies_only_the_files_that_it_loads_as_its_own_account(kind):
    plan = plan_of(from_bucket(kind=kind))
    (pod,), locust, _ = pods_of(plan)
    copier, server = copier_of(pod), pod["spec"]["containers"][0]
    assert copier["args"][2:] == [f"llama/v3/{name}" for name in sorted(NEEDED)]
    (written,) = copier["volumeMounts"]
    (read,) = (each for each in server["volumeMounts"] if each["name"] == written["name"])
    assert written["mountPath"] == f"{copier['args'][1]}/llama/v3"
    assert read["mountPath"] in " ".join([*server.get("command", []), *server.get("args", [])])
    account = the(plan.server.objects, "ServiceAccount")["metadata"]["name"]
    assert pod["spec"]["serviceAccountName"] == account == plan.server.weights.account
    assert locust["spec"]["serviceAccountName"] != account
    assert plan.server.record.fit.kv_tokens > 0


def test_every_pod_of_a_replica_that_spans_nodes_has_a_copy():
    resource = {"instanceType": "g2-standard-8", "count": 2}
    pods, *_ = pods_of(plan_of(from_bucket(inference={"pipelineParallel": 2}, resource=resource)))
    assert [copier_of(pod)["name"] for pod in pods] == ["weights", "weights"]


def test_a_canary_is_let_into_its_own_folder():
    kserve = {"mode": "Knative", "canary": {"model": "gs://models/llama/v4", "trafficPercent": 10}}
    plan = plan_of(from_bucket(inference={"kserve": kserve}, resource={"count": 2}, keepFor=None))
    assert [each.path for each in plan.server.weights.folders.values()] == ["llama/v3", "llama/v4"]


def test_the_copier_is_restricted_and_takes_patches_and_labels():
    mirror = {"name": "weights", "image": "example.com/rclone:1", "env": [{"name": "A", "value": "b"}]}
    pods = {"server": {"spec": {"initContainers": [mirror]}}}
    plan = plan_of(from_bucket(pods=pods, labels={"team": "ml"}))
    (pod,), *_ = pods_of(plan)
    copier = copier_of(pod)
    assert (copier["image"], copier["env"][-1]) == (mirror["image"], mirror["env"][0])
    assert copier["securityContext"] == {
        "runAsNonRoot": True,
        "runAsUser": 65534,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    assert copier["resources"]["limits"].keys() == copier["resources"]["requests"].keys() == {"cpu", "memory"}
    assert list(field_errors(pod, "pod")) == []
    assert [each["kind"] for each in all_objects(plan) if "team" not in each["metadata"]["labels"]] == []


@pytest.mark.parametrize("url", [GS, AZ])
@pytest.mark.parametrize("provider", [ON_THEIRS, ON_GKE, ON_AKS], ids=["kubernetes", "gke", "aks"])
def test_the_users_own_account_is_used_as_it_is(provider, url):
    where = provider | {"cluster": provider["cluster"] | {"namespace": "default"}}
    plan = plan_of(from_bucket(url, where, inference=OWN_ACCOUNT))
    (pod,) = pods_in(plan.server.objects)
    assert plan.server.weights is None
    assert "ServiceAccount" not in [each["kind"] for each in plan.server.objects]
    assert pod["spec"]["serviceAccountName"] == "reader"
    assert ("azure.workload.identity/use" in pod["metadata"]["labels"]) == (url == AZ)
    assert "AZURE_CLIENT_ID" not in [each["name"] for each in copier_of(pod)["env"]]


def patched(**spec):
    return from_bucket(pods={"server": {"spec": spec}})


@pytest.mark.parametrize(
    ("config", "path", "code"),
    [
        (from_bucket(where=ON_THEIRS), "inference.serviceAccount", "missing-value"),
        (from_bucket(AZ), "inference.model", "bucket-of-other-cloud"),
        (from_bucket(GS, ON_AKS), "inference.model", "bucket-of-other-cloud"),
        (from_bucket("s3://models/llama"), "inference.model", "model-unreadable"),
        (from_bucket("gs://models/a/../b"), "inference.model", "model-unreadable"),
        (from_bucket("gs://models/a'b"), "inference.model", "model-unreadable"),
        (from_bucket(inference={"revision": "main"}), "inference.revision", "no-effect"),
        (patched(serviceAccountName="other"), "pods.server", "patch-changes-fixed-field"),
        (
            patched(initContainers=[{"name": "weights", "args": ["a"]}]),
            "pods.server",
            "patch-changes-fixed-field",
        ),
    ],
)
def test_what_could_not_read_the_weights_is_refused(config, path, code):
    assert (code, path) in errors_in(config)


def test_a_signed_address_is_refused_without_being_repeated():
    said = problems_in(from_bucket("https://data.blob.core.windows.net/models/llama?sig=hush", ON_AKS))
    assert "inference.model" in said
    assert "hush" not in str(said)


@pytest.mark.parametrize(
    ("lacking", "words"),
    [
        (["model-2.safetensors"], "model-2.safetensors"),
        (["config.json"], "config.json"),
        (list(NEEDED), "holds no files"),
    ],
)
def test_an_incomplete_upload_is_refused(monkeypatch, lacking, words):
    fill_buckets(monkeypatch, {name: NEEDED[name] for name in NEEDED.keys() - lacking})
    assert words in problems_in(from_bucket())["inference.model"]


ON_A_CLAIM = {"data": ["models:/models"], "weightsPath": "/models/qwen"}


@pytest.mark.parametrize(
    ("inference", "gib"),
    [
        ({}, 73),
        ({"data": ["other:/other"]}, 73),
        ({"image": "example.com/with-weights:1", "weightsPath": "/weights"}, 73),
        (ON_A_CLAIM, 5),
        (ON_A_CLAIM | {"image": "example.com/vllm:1"}, 5),
        ({"dataDirs": ["/models"], "weightsPath": "/models/qwen"}, 5),
        ({"weightsPath": "/mounted-by-a-patch"}, 5),
        ({"kserve": {"storageUri": "pvc://models/qwen"}}, 5),
        ({"kserve": {"storageUri": "hf://Qwen/Qwen3-32B"}}, 73),
    ],
)
def test_only_what_reaches_the_nodes_disk_is_requested(inference, gib):
    large = {"preset": "qwen3-32b"} | inference
    config = config_of(**ON_THEIRS, resource={"instanceType": "a2-ultragpu-1g"}, inference=large)
    assert disk_request(config) == f"{gib}Gi"


def test_a_bucket_beside_a_volume_is_read_for_the_fit_and_not_copied():
    plan = plan_of(from_bucket(where=ON_THEIRS, inference=ON_A_CLAIM))
    (pod,), *_ = pods_of(plan)
    assert "initContainers" not in pod["spec"]
    assert "/models/qwen" in pod["spec"]["containers"][0]["command"]
    assert plan.server.record.fit


def test_a_model_named_by_its_path_on_a_volume_needs_its_metadata_or_skip_fit():
    inference = {"data": ["models:/models"]}
    assert (
        "as `weightsPath`"
        in problems_in(from_bucket("/models/a", ON_THEIRS, inference=inference))["inference.model"]
    )
    assert disk_request(from_bucket("/models/a", ON_THEIRS, inference=inference | {"skipFit": True})) == "5Gi"
