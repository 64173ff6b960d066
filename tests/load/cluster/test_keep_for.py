import pytest

from servefit.load.cluster.api import ApiError
from servefit.load.cluster.keep_for import KeepForTimer, stop_time
from servefit.load.config.cluster import KEEP_FOR_ANNOTATION, KeepForSettings
from servefit.plan.server.serving import scale_switch

SWITCH = scale_switch("apps/v1", "deployments", "server", 1)
SETTINGS = KeepForSettings(namespace="space", job="load", deadline="1h", keep_for="10m", switch=SWITCH)


def job(ending=None, status="True"):
    conditions = (
        [{"type": ending, "status": status, "lastTransitionTime": "1970-01-01T00:05:00Z"}] if ending else []
    )
    return {"metadata": {"creationTimestamp": "1970-01-01T00:01:00Z"}, "status": {"conditions": conditions}}


@pytest.mark.parametrize(
    ("found", "minute"),
    [(job("Complete"), 15), (job("Failed"), 15), (job(), 71), (job("Failed", "False"), 71), (None, 72)],
)
def test_the_server_stops_after_the_end_or_else_the_deadline(found, minute):
    assert stop_time(SETTINGS, found, missing_since=120) == 60 * minute


DUE_S, HOUR_S = 15 * 60, 3600


class Cluster:
    """A test that has ended, and its server."""

    def __init__(self, annotated=True, readable=True):
        self.replicas, self.annotated, self.readable, self.patches = 1, annotated, readable, 0
        self.timer = KeepForTimer(self, SETTINGS, now=0)

    def job(self, _name):
        return job("Complete")

    def server(self, _switch):
        if not self.readable:
            raise ApiError("forbidden", 403)
        annotations = {KEEP_FOR_ANNOTATION: "true"} if self.annotated else {}
        return {"metadata": {"annotations": annotations}, "spec": {"replicas": self.replicas}}

    def turn(self, _switch, *, on):
        self.replicas, self.patches = int(on), self.patches + 1

    def replicas_at(self, *times):
        seen = []
        for now in times:
            self.timer.act(now)
            seen.append(self.replicas)
        return seen


@pytest.mark.parametrize("state", [{}, {"annotated": False}, {"readable": False}])
def test_the_server_is_stopped_on_time_and_whenever_it_comes_back(state):
    cluster = Cluster(**state)
    assert cluster.replicas_at(DUE_S - 1, DUE_S) == [1, 0]
    cluster.replicas = 1
    assert cluster.replicas_at(DUE_S + 3) == [0]


def test_a_stopped_server_is_not_patched_again():
    cluster = Cluster()
    assert (cluster.replicas_at(DUE_S, DUE_S + 3), cluster.patches) == ([0, 0], 1)


def test_an_update_that_removes_keep_for_has_until_the_deadline_to_delete_the_pod():
    cluster = Cluster()
    assert cluster.replicas_at(DUE_S) == [0]
    cluster.replicas, cluster.annotated = 1, False
    assert cluster.replicas_at(DUE_S + 3, DUE_S + HOUR_S - 1, DUE_S + HOUR_S) == [1, 1, 0]
