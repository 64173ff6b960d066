"""tests/e2e/gke sweeps the pool of a killed update on the real engine."""

import pytest
from google.api_core.exceptions import Forbidden, NotFound

from servefit.providers import gke_sweep, google_api

CLUSTER = "projects/p/locations/l/clusters/c"
PROPS = {
    "label": "mine",
    "project": "p",
    "region": "r",
    "cluster": CLUSTER,
    "owns_cluster": False,
    "account": "nodes@p",
    "apis": ["container", "storage"],
}
LABELS = {"servefit-stack": "mine"}


def pool(name, labels=LABELS, account="nodes@p"):
    return {"name": name, "config": {"resourceLabels": labels, "serviceAccount": account}}


@pytest.fixture
def cloud(monkeypatch):
    """Answers by path. A delete takes its path out."""
    answers = {}

    def call(_credentials, _service, path, *_how, **_query):
        if "/clusters/" in path and path not in answers:
            raise NotFound(path)
        if isinstance(answers.get(path), Exception):
            raise answers[path]
        return answers.get(path, {})

    monkeypatch.setattr(google_api, "sign_in", lambda _: None)
    monkeypatch.setattr(google_api, "call", call)
    monkeypatch.setattr(google_api, "delete", lambda _credentials, _service, path: answers.pop(path))
    monkeypatch.setattr(gke_sweep, "POLL_S", 0)
    monkeypatch.setattr("sys.tracebacklimit", 1000, raising=False)
    return answers


def with_pools(cloud, *pools):
    cloud[f"v1/{CLUSTER}"] = {"name": "c", "nodePools": pools}
    cloud |= {f"v1/{CLUSTER}/nodePools/{each['name']}": each for each in pools}


def sweep(**changes):
    gke_sweep.GkeSweepProvider().delete("mine", PROPS | changes)


def test_only_pools_with_the_stacks_label_and_account_are_deleted(cloud, told):
    with_pools(cloud, pool("stray"), pool("unlabelled", labels={}), pool("namesake", account="other@p"))
    sweep()
    assert [path.rpartition("/")[2] for path in cloud] == ["c", "unlabelled", "namesake"]
    assert list(told()) == ["nothing-left"]


@pytest.mark.parametrize(("account", "deleted"), [("nodes@p", True), ("other@p", False)])
def test_a_cluster_that_the_stack_was_creating_is_deleted(cloud, account, deleted):
    with_pools(cloud, pool("default-pool", account=account))
    sweep(owns_cluster=True)
    assert (f"v1/{CLUSTER}" not in cloud) == deleted


def test_what_cannot_be_deleted_fails_the_destroy_and_does_not_keep_the_rest(cloud):
    with_pools(cloud, pool("stuck"), pool("stray"))
    cloud[f"v1/{CLUSTER}/nodePools/stuck"] = Forbidden("no role")
    with pytest.raises(RuntimeError, match=r"may bill: the pool stuck \(no role\)\. Delete"):
        sweep()
    assert f"v1/{CLUSTER}/nodePools/stray" not in cloud


def test_results_may_stay_but_no_other_bucket(cloud):
    names = ("servefit-my-results-a1-results-0a1", "servefit-my-results-a1-work-0a1")
    cloud["storage/v1/b"] = {"items": [{"name": name, "labels": LABELS} for name in names]}
    with pytest.raises(RuntimeError, match=f"may bill: the bucket {names[1]}. Delete"):
        sweep()


def test_a_cloud_that_cannot_be_asked_is_not_said_to_be_clear(cloud, capsys, told):
    cloud[f"v1/{CLUSTER}"] = Forbidden("no role")
    sweep()
    assert list(told()) == ["not-confirmed"]
    assert "no role." in capsys.readouterr().out
