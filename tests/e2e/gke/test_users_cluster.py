"""Failed and half-made pools, where no cluster's deletion takes them along."""

import json
import signal
import sys
import time

from servefit.providers.notices import read_notices
from tests.stacks import ON_A_CLUSTER, config_of

A, B, C = (f"us-central1-{letter}" for letter in "abc")
THEIRS = ON_A_CLUSTER | {
    "gcp:project": "my-project",
    "cluster": {"provider": "gke", "location": A, "existing": "theirs"},
    "resource": {"instanceType": "g2-standard-8"},
}
TEST = {"image": "registry.test/load:1", "stages": [{"users": 2, "duration": "10s"}]}
SERVEFIT = (sys.executable, "-c", "import sys; from servefit.cli.main import main; sys.exit(main())")


def stack_with(**changes):
    return config_of(THEIRS, **changes)


def pools(rig):
    return [(pool["status"], *pool["locations"]) for pool in rig.gpu_pools()]


def only_their_pool_is_left(rig):
    return [pool["name"] for pool in rig.cloud(".*/nodePools/.*").values()] == ["default-pool"]


def test_a_stock_out_is_named_with_other_zones_and_machines(users_cluster):
    rig = users_cluster
    with rig.faults(stock_out=A):
        said = rig.up(stack_with(), fails=True)
    assert pools(rig) == [("ERROR", A)]
    notice = read_notices(rig.home / "notices")["sold-out"]
    assert notice.zones == (B, C)
    assert notice.message in said
    assert (
        "n1-standard-16-t4x2" in notice.message and "g2-standard-12" not in notice.message
    )  # of the same stock


def test_the_failed_pool_is_made_anew_and_may_move_once_it_has_lost_its_gpus(users_cluster):
    rig, larger = users_cluster, {"instanceType": "g2-standard-12"}
    rig.up(stack_with())
    assert pools(rig) == [("RUNNING", A)]

    with rig.faults(stock_out=A):
        rig.up(stack_with(resource=larger, allowChanges=["instanceType"]), fails=True)
        rig.up(stack_with(resource=larger | {"zones": [B]}))
    assert pools(rig) == [("RUNNING", B)]
    assert "cannot change on a deployed stack" in rig.up(stack_with(resource=larger), fails=True)


def test_the_gpu_pool_goes_although_kubernetes_is_unreachable(users_cluster):
    rig = users_cluster
    if not rig.gpu_pools():
        rig.up(stack_with())
    with rig.faults(kubernetes_unreachable=""):
        rig.destroy()
    assert only_their_pool_is_left(rig)


def test_a_destroy_finds_the_pool_that_a_killed_pulumi_was_creating(users_cluster):
    rig = users_cluster
    rig.configure(stack_with())
    with rig.faults(slow_pool=""):
        update = rig.start("up", "--yes", "--skip-preview")
        rig.wait_for(rig.gpu_pools, update)
        rig.kill_all_but_the_fake()
        update.communicate()
        rig.pulumi("cancel", "--yes")
        destroy = rig.start("destroy", "--yes", "--skip-preview")
        rig.wait_for(
            lambda: rig.requests()[-1].startswith("400 DELETE container"), destroy
        )  # GKE is still busy
    said, _ = destroy.communicate()
    assert only_their_pool_is_left(rig), said
    assert (destroy.returncode, "which Pulumi's state does not hold" in said) == (0, True), said


def test_a_sweep_outlasts_a_stock_out_keeps_to_its_limit_and_leaves_nothing(users_cluster):
    """Ctrl-C comes while the last machine's pool is being created, and must let that end."""
    rig, l4, too_small, too_costly, last = (
        users_cluster,
        "g2-standard-8",
        "n1-standard-8-t4x1",
        "a3-highgpu-8g",
        "g2-standard-12",
    )
    rig.configure(stack_with(loadTest=TEST, inference={"preset": "qwen2.5-7b-instruct"}))
    written, machines = rig.file.read_text(), f"{l4},{too_small},{too_costly},{last}"

    def gpus():
        return [(pool["config"]["machineType"], pool["status"]) for pool in rig.gpu_pools()]

    with rig.faults(jobs_finish=""):
        with rig.faults(stock_out=A):
            run = rig.spawn(
                *SERVEFIT, "run", rig.stack, "--instance-types", machines, "--max-usd", "20", "--json"
            )
            rig.wait_for(lambda: pools(rig) == [("RUNNING", B)], run)
        with rig.faults(slow_pool=""):
            rig.wait_for(lambda: (last, "PROVISIONING") in gpus(), run)
            assert len(gpus()) == 1  # two pools never bill at once
            (rig.home / "cancelled").unlink(missing_ok=True)
            run.send_signal(signal.SIGINT)
            time.sleep(3)
            assert not (rig.home / "cancelled").exists()
        said, _ = run.communicate()

    assert (run.returncode, f"Sold out. Trying test-{l4} in {B}" in said) == (130, True), said
    document = json.loads(said.splitlines()[-1])
    measured = [each["name"] for each in document["runs"]]  # the last may end before Pulumi has stopped
    assert f"test-{l4}" in measured, said
    assert {*measured, *document["failures"]} == {f"test-{l4}", f"test-{last}"}
    assert list(document["skipped"]) == [f"test-{too_small}"]
    assert "above --max-usd" in document["not_run_reasons"][f"test-{too_costly}"]
    assert 0 < document["spent_usd"] < 20
    assert "which Pulumi's state does not hold" not in said
    assert "The cloud lists nothing more with the label" in said
    assert only_their_pool_is_left(rig)
    assert (rig.resources(), rig.file.read_text()) == ([], written)

    again = rig.spawn(*SERVEFIT, "run", rig.stack, "--instance-types", l4, "--no-html")
    assert f"Reusing test-{l4}" in again.communicate()[0]
