"""Pod statuses as kubelet writes them. tests/e2e/cluster has the real thing."""

import pytest

from servefit.load.cluster.api import ApiError
from servefit.load.cluster.pod_watcher import PodWatcher
from servefit.load.config.cluster import ReplicaMetrics, Watch

WATCH = Watch(name="server", labels={}, ready_pods=1, scheduling_timeout="3m")
CRASH = {"terminated": {"exitCode": 1, "reason": "Error", "message": "loading\nCUDA out of memory\n"}}


class Cluster:
    def __init__(self, *pods, events=(), logged="", watch=WATCH):
        self.logged = logged
        self.found, self.events, self.now = list(pods), events, 0
        self.watcher = PodWatcher(self, watch, None, clock=lambda: self.now)

    def pods(self, labels):
        if self.found is None:
            raise ApiError("no answer")
        return self.found

    def warnings(self):
        return self.events

    def log(self, pod, container, previous):
        if not self.logged:
            raise ApiError("forbidden", 403)
        return self.logged

    def failure_after(self, seconds):
        self.now += seconds
        return self.watcher.failure()


def pod(name="server-1", phase="Running", conditions=(), **container):
    status = {
        "phase": phase,
        "conditions": conditions,
        "containerStatuses": [{"name": "server", **container}],
    }
    return {"metadata": {"name": name}, "status": status}


def waiting(reason, **more):
    return pod(state={"waiting": {"reason": reason, "message": "the message"}}, **more)


def ready(name="server-1", **container):
    return pod(name, conditions=[{"type": "Ready", "status": "True"}], **container)


def event(reason):
    return {"involvedObject": {"name": "server-1"}, "reason": reason, "message": "the message"}


@pytest.mark.parametrize(
    ("found", "words"),
    [
        (
            waiting("CrashLoopBackOff", restartCount=1, lastState=CRASH),
            "status 1. Its last lines: loading | CUDA out",
        ),
        (
            pod(restartCount=1, state={"terminated": {"exitCode": 137, "reason": "OOMKilled"}}),
            "ran out of memory",
        ),
        (waiting("CreateContainerConfigError"), "the message"),
        (waiting("InvalidImageName"), "InvalidImageName"),
    ],
)
def test_a_hopeless_pod_fails_the_wait_at_once(found, words):
    assert words in Cluster(found).failure_after(0)


@pytest.mark.parametrize(
    ("pods", "events", "patience", "words"),
    [
        ([waiting("ImagePullBackOff", image="a:1")], [], 45, "cannot pull its image a:1: the message"),
        (
            [
                pod(
                    conditions=[
                        {"type": "PodScheduled", "status": "False", "message": "Insufficient nvidia.com/gpu"}
                    ]
                )
            ],
            [],
            180,
            "unschedulable: Insufficient",
        ),
        (
            [waiting("ContainerCreating", phase="Pending")],
            [event("FailedMount")],
            180,
            "cannot start: the message",
        ),
        ([], [event("FailedCreate")], 180, "only 0 of the server's 1 pods were created. the message"),
    ],
)
def test_what_may_pass_is_given_time(pods, events, patience, words):
    cluster = Cluster(*pods, events=events)
    assert cluster.failure_after(0) is None
    assert cluster.failure_after(patience - 1) is None
    assert words in cluster.failure_after(1)


@pytest.mark.parametrize("found", [pod(state=CRASH), pod(), waiting("ContainerCreating", phase="Pending")])
def test_one_crash_or_a_slow_start_is_waited_for(found):
    cluster = Cluster(found)
    assert cluster.failure_after(0) is cluster.failure_after(3600) is None
    assert not cluster.watcher.ready()


def test_an_eviction_counts_only_if_it_happens_in_this_run():
    evicted = {
        "metadata": {"name": "server-1"},
        "status": {"phase": "Failed", "reason": "Evicted", "message": "disk"},
    }
    assert Cluster(evicted, ready("server-2")).failure_after(0) is None
    cluster = Cluster(pod())
    cluster.failure_after(0)
    cluster.found = [evicted]
    assert "was evicted: disk" in cluster.failure_after(0)


def test_restarts_and_lost_pods_are_told_once():
    cluster = Cluster(ready())
    assert cluster.watcher.ready()
    assert cluster.watcher.disruptions() == []
    cluster.found = [ready(restartCount=1, lastState=CRASH)]
    assert "restarted: it exited with status 1" in cluster.watcher.disruptions()[0]
    assert cluster.watcher.disruptions() == []
    cluster.found = [ready("server-2")]
    (lost,) = cluster.watcher.disruptions()
    assert "server-1" in lost


def member(name, uid, crashed_at=None, message="CUDA out of memory"):
    """A group's pod. After a crash it is restarted, and its controller deletes it at once."""
    metadata = {"name": name, "uid": uid, "labels": {"leaderworkerset.sigs.k8s.io/name": "server"}}
    if not crashed_at:
        return ready(name) | {"metadata": metadata}
    crash = {"exitCode": 1, "finishedAt": f"2026-01-01T00:00:{crashed_at}Z", "message": message}
    found = pod(restartCount=1, lastState={"terminated": crash}, state={"terminated": {"exitCode": 143}})
    return found | {"metadata": metadata | {"deletionTimestamp": "2026-01-01T00:01:00Z"}}


def test_a_group_that_crashes_again_after_its_replacement_is_told_by_its_first_crash():
    cluster = Cluster(member("leader", "a", "11", "lost a peer"), member("worker", "b", "10"))
    assert cluster.failure_after(0) is cluster.failure_after(2) is None
    cluster.found = [member("leader", "c", "31", "lost a peer"), member("worker", "d", "30")]
    assert "worker exited with status 1. Its last lines: CUDA out of memory" in cluster.failure_after(2)
    cluster.found = [member("leader", "e")]
    assert cluster.failure_after(2) is None


def test_a_group_that_was_replaced_during_a_stage_is_a_disruption():
    cluster = Cluster(member("leader", "a"))
    assert cluster.watcher.disruptions() == []
    cluster.found = [member("leader", "b")]
    assert len(cluster.watcher.disruptions()) == 1
    cluster.found = [member("leader", "b", "10")]
    assert "CUDA out of memory" in cluster.watcher.disruptions()[0]


def test_a_silent_api_is_no_failure_and_no_disruption():
    cluster = Cluster(ready())
    cluster.watcher.disruptions()
    cluster.found = None
    assert (cluster.failure_after(3600), cluster.watcher.disruptions()) == (None, [])


def test_a_crash_is_told_by_the_error_that_began_it():
    logged = (
        "ModuleNotFoundError: No module named 'harmless'\n"
        "(Worker pid=7) ERROR 12-27 10:19:54 [multiproc_executor.py:1235]     raise ValueError(\n"
        "(Worker pid=7) ERROR 12-27 10:19:54 [multiproc_executor.py:1235] ValueError: no room for the cache\n"
        "(EngineCore pid=5) ERROR 12-27 10:20:00 [core.py:1808] RuntimeError: Worker failed\n"
        "RuntimeError: Engine core initialization failed. See root cause above.\n"
    )
    cluster = Cluster(waiting("CrashLoopBackOff", restartCount=1, lastState=CRASH), logged=logged)
    assert cluster.failure_after(0).endswith("exited with status 1: ValueError: no room for the cache")


def replica(name, address, *conditions, **metadata):
    became_ready = {"type": "Ready", "status": "True", "lastTransitionTime": "2026-01-01T00:01:30Z"}
    found = pod(name, conditions=[became_ready, *conditions])
    found["metadata"] |= {"creationTimestamp": "2026-01-01T00:00:00Z", **metadata}
    found["status"]["podIP"] = address
    return found


SCALED = WATCH.model_copy(update={"metrics": ReplicaMetrics(labels={}, port=8000), "autoscaled": True})


def test_replicas_are_found_with_their_addresses_and_a_new_one_with_its_time_to_start():
    assert Cluster(ready()).watcher.replicas() is None
    cluster = Cluster(replica("a", "10.0.0.1"), watch=SCALED)
    assert cluster.watcher.replicas() == [("a", "http://10.0.0.1:8000/metrics", True, None)]
    cluster.found = [
        replica("a", "10.0.0.1", deletionTimestamp="now"),
        replica("b", "fd00::2"),
        pod("c", "Pending"),
    ]
    cluster.watcher.ready()
    assert cluster.watcher.replicas() == [
        ("a", "http://10.0.0.1:8000/metrics", False, None),
        ("b", "http://[fd00::2]:8000/metrics", True, 90),
        ("c", None, False, None),
    ]


def test_a_replica_that_was_scaled_away_is_no_disruption_and_a_preempted_one_is():
    cluster = Cluster(replica("a", ""), replica("b", ""), replica("c", ""), watch=SCALED)
    cluster.watcher.disruptions()
    preempted = replica("c", "", {"type": "DisruptionTarget", "status": "True"}, deletionTimestamp="now")
    cluster.found = [replica("a", ""), preempted]
    (lost,) = cluster.watcher.disruptions()
    assert "pod c " in lost
