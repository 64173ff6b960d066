import pytest

from tests.plan.server.servers import BIG, across_nodes, flags_in, runner_of
from tests.stacks import LOAD_TEST, codes_of, errors_in, plan_of, the


def members(plan):
    group = runner_of(plan)["spec"]["leaderWorkerTemplate"]
    return [group[f"{role}Template"]["spec"]["containers"][0] for role in ("leader", "worker")]


def test_tensors_stay_in_a_node_and_stages_cross_them():
    plan = plan_of(across_nodes())
    leader, worker = (flags_in(each["command"]) for each in members(plan))
    assert runner_of(plan)["spec"]["leaderWorkerTemplate"]["size"] == 2
    assert (leader["--tensor-parallel-size"], leader["--pipeline-parallel-size"]) == ("8", "2")
    assert (leader["--nnodes"], leader["--node-rank"], leader["--master-addr"]) == (
        "2",
        "0",
        "$(LWS_LEADER_ADDRESS)",
    )
    assert worker == leader | {"--node-rank": "$(LWS_WORKER_INDEX)", "--headless": True}
    assert [each["resources"]["limits"]["nvidia.com/gpu"] for each in members(plan)] == ["8", "8"]


def test_only_leaders_are_probed_and_sent_requests():
    plan = plan_of(across_nodes())
    leader, worker = members(plan)
    service = the(plan.server.objects, "Service")
    assert "readinessProbe" in leader
    assert not {"readinessProbe", "startupProbe"} & set(worker)
    assert service["spec"]["selector"]["leaderworkerset.sigs.k8s.io/worker-index"] == "0"
    assert (
        service["metadata"]["name"] != runner_of(plan)["metadata"]["name"]
    )  # the controller takes that name


def test_more_nodes_become_replicas_and_the_rest_is_told():
    plan = plan_of(across_nodes(resource=BIG | {"count": 5}))
    assert (runner_of(plan)["spec"]["replicas"], plan.server.watch.ready_pods) == (2, 4)
    assert ("idle-nodes", "resource.count") in codes_of(plan.warnings)
    assert ("too-few-nodes", "inference.replicas") in errors_in(across_nodes({"replicas": 2}))


def test_keep_for_scales_the_set():
    plan = plan_of(across_nodes(loadTest=LOAD_TEST, keepFor="5m"))
    switch = plan.job.keep_for.switch
    assert (switch.api_version, switch.name) == (
        runner_of(plan)["apiVersion"],
        runner_of(plan)["metadata"]["name"],
    )
    assert (switch.resource, switch.off) == ("leaderworkersets/scale", {"spec": {"replicas": 0}})


def test_a_group_restarts_as_a_whole_and_is_the_same_without_a_test():
    tested, alone = (runner_of(plan_of(across_nodes(loadTest=test))) for test in (LOAD_TEST, None))
    assert tested["spec"] == alone["spec"]
    assert alone["spec"]["leaderWorkerTemplate"]["restartPolicy"] == "RecreateGroupOnPodRestart"
    assert alone["metadata"]["annotations"]["pulumi.com/waitFor"] == "condition=Available"


def test_a_users_command_runs_unchanged_on_every_node():
    assert [each["command"] for each in members(plan_of(across_nodes({"command": "go"})))] == [
        ["sh", "-c", "go"]
    ] * 2


@pytest.mark.parametrize(
    ("keys", "path", "code"),
    [
        ({"kserve": {}}, "inference.kserve", "kserve-spans-nodes"),
        ({"engine": "sglang"}, "resource.instanceType", "weights-do-not-fit"),
        ({"engineVersion": "0.10.2"}, "inference.engineVersion", "engine-version"),
        ({"name": "a" * 48}, "inference.name", "name-too-long"),
    ],
)
def test_what_cannot_span_nodes_is_an_error(keys, path, code):
    assert (code, path) in errors_in(across_nodes(keys))
