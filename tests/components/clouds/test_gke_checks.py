"""What `up` reads from Google Cloud, and refuses before it creates anything."""

import pytest

from servefit.testing import failing, gke
from servefit.testing.gke import GET_CLUSTER, PROJECT, quotas, their_cluster, their_pool
from tests.components.clouds.gke import REGION, error_text, running, stack_with, warnings

ON_THEIR_POOL = {"cluster": {"existing": "prod"}, "resource": {"existingPool": "theirs"}}


def test_a_sound_project_gets_no_warning():
    assert warnings() == ""


@pytest.mark.parametrize("preview", [True, False])
def test_a_missing_plugin_and_a_lack_of_quota_are_told_together(preview):
    text = error_text(plugin=False, api={REGION: quotas({"NVIDIA_L4_GPUS": 0})}, preview=preview)
    assert "gcloud components install gke-gcloud-auth-plugin" in text
    assert f"needs 1 NVIDIA_L4_GPUS in {PROJECT}, us-central1, where the limit is 0" in text


def test_the_quota_of_all_regions_counts_too():
    none = {"quotas": [{"metric": "GPUS_ALL_REGIONS", "limit": 0, "usage": 0}]}
    assert "1 GPUS_ALL_REGIONS" in error_text(api={f"/projects/{PROJECT}": none})


def test_the_stacks_own_nodes_do_not_count_against_it_even_after_a_failed_update():
    full = {"NVIDIA_L4_GPUS": 1, "CPUS": 8}
    api = {REGION: quotas(full, used=full)}
    assert "8 CPUS" in error_text(api=api | {"/instances": running("g2-standard-4")})
    assert (
        warnings(api=api | {"/instances": running("g2-standard-4", "e2-standard-4", "e2-standard-4")}) == ""
    )


def test_spot_takes_the_usual_quota_while_it_has_none():
    config, none = stack_with(resource={"spot": True}), {"PREEMPTIBLE_NVIDIA_L4_GPUS": 0}
    assert warnings(config, api={REGION: quotas(none | {"NVIDIA_L4_GPUS": 1})}) == ""
    assert "1 NVIDIA_L4_GPUS" in error_text(config, api={REGION: quotas(none | {"NVIDIA_L4_GPUS": 0})})


@pytest.mark.parametrize("path", [REGION, "/instances"])
def test_quota_that_cannot_be_read_is_said_so(path):
    text = warnings(api={path: OSError("Compute Engine API is disabled.")})
    assert "so it is not checked: Compute Engine API is disabled." in text


def test_a_quota_by_gpu_family_is_not_passed_off_as_checked():
    text = warnings(stack_with(resource={"instanceType": "g4-standard-48"}))
    assert "GPU_FAMILY:NVIDIA_RTX_PRO_6000 could not be read" in text


def test_a_project_that_cannot_be_read_says_how_to_name_one():
    text = error_text(invokes={gke.GET_PROJECT: failing("no project value set")})
    assert "no project value set" in text
    assert "pulumi config set gcp:project" in text


def test_missing_default_credentials_are_found_before_the_build_needs_them():
    assert "gcloud auth application-default login" in error_text(sign_in=RuntimeError("not found"))


def test_credentials_that_only_pulumi_would_use_are_warned_of_and_not_shown():
    text = warnings(stack_with(**{"gcp:accessToken": "ya29.token"}))
    assert text.startswith("gcp:accessToken: ")
    assert "ya29" not in text


@pytest.mark.parametrize(
    ("cluster", "advice"),
    [
        (failing("clusters/prod not found"), "gcloud container clusters list"),
        (their_cluster(workloadIdentityConfigs=[]), f"--workload-pool {PROJECT}.svc.id.goog"),
        (their_cluster(workloadIdentityConfigs=[{"workloadPool": ""}]), "--workload-pool"),
        (their_cluster(enableAutopilot=True), "Name a Standard one"),
        (their_cluster(masterVersion="1.30.9-gke.100"), "Upgrade it to 1.31"),
    ],
)
def test_a_cluster_that_the_stack_would_fail_on(cluster, advice):
    assert advice in error_text(stack_with(cluster={"existing": "prod"}), invokes={GET_CLUSTER: cluster})


@pytest.mark.parametrize(
    ("pool", "message"),
    [
        (their_pool("their"), "resource.existingPool: the cluster has no pool theirs. Did you mean their?"),
        (their_pool(machineType="g2-standard-4"), "the pool theirs has g2-standard-4 with 1 x nvidia-l4"),
        (
            their_pool(effectiveTaints=[{"key": "team", "value": "a", "effect": "NO_EXECUTE"}]),
            "team=a:NoExecute",
        ),
    ],
)
def test_a_pool_that_the_server_would_not_run_on_as_planned(pool, message):
    assert message in error_text(
        stack_with(**ON_THEIR_POOL), invokes={GET_CLUSTER: their_cluster(nodePools=[pool])}
    )


def test_a_pool_passes_with_the_labels_and_taints_that_the_stack_names():
    taints = [
        {"key": "team", "value": "a", "effect": "NO_SCHEDULE"},
        {"key": "b", "effect": "PREFER_NO_SCHEDULE"},
    ]
    resource = {
        "existingPool": "theirs",
        "taints": ["team=a"],
        "labelSelector": {"matchLabels": {"app": "llm"}},
    }
    config = stack_with(cluster={"existing": "prod"}, resource=resource)
    assert "has no label app=llm" in error_text(config)
    cluster = their_cluster(nodePools=[their_pool(effectiveTaints=taints, labels={"app": "llm"})])
    assert warnings(config, invokes={GET_CLUSTER: cluster}) == ""


@pytest.mark.parametrize(("count", "fits"), [(1, False), (2, True)])
def test_on_n1_the_attached_gpus_must_be_those_of_the_fit(count, fits):
    pool = their_pool(
        machineType="n1-standard-16", guestAccelerators=[{"type": "nvidia-tesla-t4", "count": count}]
    )
    resource = {"existingPool": "theirs", "instanceType": "n1-standard-16-t4x2"}
    config = stack_with(cluster={"existing": "prod"}, resource=resource)
    assert (gke.run(config, invokes={GET_CLUSTER: their_cluster(nodePools=[pool])}).error is None) == fits


@pytest.mark.parametrize(
    ("changes", "invokes", "message"),
    [
        (
            {"outputBucket": "gs://theirs"},
            {gke.GET_BUCKET: failing("404")},
            "loadTest.outputBucket: the bucket",
        ),
        (
            {"prompts": {"file": "gs://data/a.txt"}},
            {gke.GET_BUCKET: {"uniformBucketLevelAccess": False}},
            "update gs://data --uniform-bucket-level-access",
        ),
        ({"registry": "us-docker.pkg.dev/p/r"}, {gke.GET_REPOSITORY: failing("404")}, "loadTest.registry: "),
        (
            {"registry": "us-docker.pkg.dev/p/r"},
            {gke.GET_REPOSITORY: {"format": "MAVEN"}},
            "loadTest.registry: ",
        ),
    ],
)
def test_a_bucket_or_registry_that_cannot_be_used(changes, invokes, message):
    assert message in error_text(stack_with(loadTest=changes), invokes=invokes)


@pytest.mark.parametrize(
    ("answer", "message"), [(failing("403"), "secretAccessor"), ({"secretData": "\n"}, "empty")]
)
def test_a_secret_that_gives_no_token(answer, message):
    config = stack_with(hfTokenFrom={"secretManager": "hf", "version": "latest"})
    assert message in error_text(config, invokes={gke.GET_SECRET: answer})


@pytest.mark.parametrize(
    ("machine", "version", "runs"),
    [
        ("g4-standard-24", "1.35.2-gke.1000", False),
        ("g4-standard-24", "1.36.0-gke.1000", True),
        ("g4-standard-48", "1.33.9-gke.1000", False),
        ("g4-standard-48", "1.35.2-gke.1000", True),
    ],
)
def test_no_pool_is_added_to_a_cluster_that_is_too_old_for_its_machine(machine, version, runs):
    resource = {"instanceType": machine, "zones": ["us-central1-b"]}
    theirs = gke.run(
        stack_with(cluster={"existing": "prod"}, resource=resource),
        invokes={GET_CLUSTER: their_cluster(masterVersion=version)},
    )
    new = gke.run(
        stack_with(resource=resource),
        computed=lambda args: {"masterVersion": version} if args.typ.endswith(":Cluster") else None,
    )
    for program in (theirs, new):
        machines = [pool.inputs["nodeConfig"]["machineType"] for pool in program.of_type(":NodePool")]
        assert (machine in machines, version in str(program.error)) == (runs, not runs)
