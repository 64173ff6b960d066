"""The finer points of what tests/e2e/gke runs on the real engine."""

import asyncio
from types import SimpleNamespace

import pytest
from google.api_core.exceptions import Forbidden, NotFound

from components import steps
from components.gke.account import FRESH, NOT_YET_KNOWN
from servefit.testing import READ_STATE, gke, run_program
from servefit.testing.gke import PROJECT, quotas
from tests.components.clouds.gke import REGION, error_text, running, stack_with, warnings
from tests.components.clouds.shipped import revealed
from tests.stacks import plan_of

L4, L4_FAMILY = "NVIDIA_L4_GPUS", "GPU_FAMILY:NVIDIA_L4"
KSERVE = {"kserve": {}}


@pytest.mark.parametrize("name", [L4, L4_FAMILY])
def test_a_misread_quota_can_be_overridden_alone(name):
    config = stack_with(cluster={"ignoreQuota": [name]})
    assert f"needs 1 {L4}" in warnings(config, api={REGION: quotas({L4: 0})})
    assert "ignoreQuota: [CPUS]" in error_text(config, api={REGION: quotas({L4: 0, "CPUS": 0})})


def test_l4_quota_counts_under_either_name():
    assert warnings(api={REGION: quotas({L4: 0, L4_FAMILY: 1})}) == ""
    only_the_family = {"quotas": [{"metric": L4_FAMILY, "limit": 0}]}
    assert "where the limit is 0" in error_text(api={REGION: only_the_family})


@pytest.mark.parametrize(
    ("changes", "objects_go_with_cluster", "forgets"),
    [
        ({"inference": KSERVE}, True, False),
        (
            {"inference": KSERVE | {"expose": True, "unauthenticated": True}},
            False,
            True,
        ),  # its load balancer must be deleted
        ({"cluster": {"existing": "prod"}}, False, True),
        ({"cluster": {"existing": "prod"}, "resource": {"existingPool": "theirs"}}, False, False),
    ],
)
def test_how_objects_stay_out_of_the_way_of_a_destroy(changes, objects_go_with_cluster, forgets):
    program = gke.run(stack_with(**changes))
    charts = program.of_type(":Release")
    objects = [
        each for each in program.resources if each.type.startswith("kubernetes:") and each not in charts
    ]
    assert {bool(each.request.deletedWith) for each in objects} == {objects_go_with_cluster}
    assert [bool(each.request.deletedWith) for each in charts] == [True] * len(charts)
    assert bool(charts) == ("inference" in changes)
    assert (program.one("providers:kubernetes").inputs.get("deleteUnreachable") == "true") == forgets


def test_all_that_has_the_label_is_deleted_before_the_sweep():
    program = gke.run(stack_with())
    labelled = [
        each for kind in (":Cluster", ":NodePool", ":Bucket", ":Repository") for each in program.of_type(kind)
    ]
    assert [program.one(":Sweep").urn in program.waits_for(each) for each in labelled] == [True] * 6


def deployed_with_pool(ending=None):
    """The state of a deployed stack, and its pool's name in the plan."""
    plan = plan_of(stack_with())
    name = plan.cloud.pools.gpu.name
    pool = {"name": name[:-1] + (ending or name[-1]), "project": PROJECT, "location": "l", "cluster": "c"}
    stash = {"input": plan.deployed.model_dump_json()}
    state = {
        "urn:pulumi:index:Stash::servefit-deployed": {"type": "pulumi:index:Stash", "outputs": stash},
        "urn::servefit-gke:index:GpuPool$::pool": {
            "type": "gcp:container/nodePool:NodePool",
            "outputs": pool,
        },
    }
    return {READ_STATE: {"outputs": state}}, name


@pytest.mark.parametrize(
    ("answer", "nodes", "lost"),
    [
        ({"status": "ERROR"}, {}, True),
        (NotFound("gone"), {}, True),
        ({"status": "ERROR"}, running("g2-standard-8"), False),
        ({"status": "RUNNING"}, {}, False),  # emptied by keepFor
        (Forbidden("no"), {}, False),
    ],
)
@pytest.mark.parametrize("ending", [None, "x"])
def test_only_a_pool_that_has_failed_and_has_no_nodes_is_given_up(answer, nodes, lost, ending):
    state, planned = deployed_with_pool(ending)
    cloud = {"invokes": state, "api": {"/nodePools/.+": answer, "/instances": nodes}}
    pool = gke.run(stack_with(), **cloud).of_type(":NodePool")
    (sent,) = (revealed(each.inputs)["name"] for each in pool if each.name.endswith("gpu-pool"))
    assert (sent != planned[:-1] + (ending or planned[-1])) == lost
    assert (gke.run(stack_with(resource={"zones": ["us-central1-b"]}), **cloud).error is None) == lost


@pytest.mark.parametrize("key", ["image", "registry"])
def test_naming_the_stacks_own_repository_keeps_it(key):
    address = f"us-central1-docker.pkg.dev/{PROJECT}/{plan_of(stack_with()).cloud.name}"
    named = gke.run(stack_with(loadTest={key: f"{address}/servefit-load:1" if key == "image" else address}))
    assert named.one(":Repository").urn == gke.run(stack_with()).one(":Repository").urn
    assert (
        len([each for each in named.of_type(":RepositoryIamMember") if "reader" in each.inputs["role"]]) == 1
    )
    assert bool(named.of_type(":CloudBuild")) == (key == "registry")


DISABLED = "googleapi: Error 403: IAM API has not been used in project 1 before or it is disabled."
UNKNOWN = "googleapi: Error 400: Service account a@b.iam.gserviceaccount.com does not exist."


@pytest.mark.parametrize(
    ("created", "errors", "retried"),
    [
        (FRESH[0], [DISABLED], True),
        (FRESH[1], [UNKNOWN], True),
        ("gcp:storage/bucket:Bucket", [DISABLED], False),
        (FRESH[0], [DISABLED] * steps.TRIES, False),
        (FRESH[0], ["googleapi: Error 403: Permission denied."], False),
        (FRESH[1], ["Error waiting for creating GKE NodePool: Service account a does not exist."], False),
    ],
)
def test_a_refusal_is_waited_out_only_for_a_while_and_when_something_is_new(
    created, errors, retried, monkeypatch
):
    monkeypatch.setattr(steps, "PAUSE_S", 0)
    made = []
    run_program({}, main=lambda: made.append(steps.Steps("a", NOT_YET_KNOWN, FRESH)))
    hooks = made[0].hooks
    hooks.before_create[0](SimpleNamespace(type=created))
    assert asyncio.run(hooks.on_error[0](SimpleNamespace(name="a", errors=errors))) == retried


def test_no_step_begins_once_the_run_is_interrupted(tmp_path, monkeypatch):
    made = []
    run_program({}, main=lambda: made.append(steps.Steps("a")))
    monkeypatch.setenv("SERVEFIT_STOP_FILE", str(tmp_path))
    for (hook,) in (made[0].hooks.before_create, made[0].hooks.before_update):
        with pytest.raises(InterruptedError):
            hook(SimpleNamespace(type="gcp:any"))
