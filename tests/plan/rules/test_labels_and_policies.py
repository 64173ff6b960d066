"""`servefit:labels` and `cluster.networkPolicy`."""

import copy

import pytest

from servefit.plan.objects import all_objects
from servefit.plan.patches.workloads import pods_in
from servefit.plan.rules.apply import finished
from tests.plan.rules.servers import KINDS, ON_AKS, ON_GKE, admitted, planned, pods_of, stack
from tests.stacks import TOKEN, errors_in, plan_of, problems_in, warnings_in

LABELS = {"cost-center": "ml-42"}
POLICY = {"networkPolicy": True}


@pytest.mark.parametrize("kind", KINDS)
def test_every_object_and_pod_is_labelled_and_no_selector_is(kind):
    objects = all_objects(planned(kind, labels=LABELS, hfToken=TOKEN, cluster=POLICY))
    assert {"Namespace", "Secret", "Job", "NetworkPolicy"} <= {each["kind"] for each in objects}
    assert all(LABELS.items() <= each["metadata"]["labels"].items() for each in objects + pods_in(objects))
    selectors = [each.get("spec", {}).get(key) for each in objects for key in ("selector", "podSelector")]
    assert "cost-center" not in str(selectors)


def test_a_label_that_an_object_has_stands():
    (server,), locust, _ = pods_of(planned(labels={"team": "a"}, inference={"labels": {"team": "b"}}))
    assert [each["metadata"]["labels"]["team"] for each in (server, locust)] == ["b", "a"]


@pytest.mark.parametrize(
    ("place", "labels", "said"),
    [
        ({}, {"a": "two words"}, "up to 63"),
        ({}, {"servefit.dev/server": "a"}, "relies on it"),
        ({}, {"job-name": "a"}, "relies on it"),
        (ON_GKE, {"example.com/team": "a"}, "lowercase"),
        (ON_GKE, {"team": "ML"}, "lowercase"),
        (ON_GKE, {"servefit-stack": "a"}, "reserved"),
        (ON_GKE, {f"k{index}": "" for index in range(55)}, "the limit is 54"),
        (ON_AKS, {"example.com/team": "a"}, "no slash"),
        (ON_AKS, {"Azure-team": "a"}, "reserved"),
        (ON_AKS, {"team": "a", "Team": "b"}, "the same key"),
    ],
)
def test_labels_must_suit_kubernetes_and_the_cloud(place, labels, said):
    (message,) = problems_in(stack(**place, labels=labels)).values()
    assert said in message
    if place and "servefit" not in str(labels):
        planned(labels=labels)


@pytest.mark.parametrize("kind", KINDS)
def test_only_the_tests_own_traffic_is_admitted(kind):
    plan = planned(kind, cluster=POLICY)
    servers, locust, keeper = pods_of(plan)
    named = {"leader": servers[0], "worker": servers[-1], "locust": locust, "keeper": keeper}
    pods = {name: pod["metadata"]["labels"] for name, pod in named.items()}
    objects, senders = all_objects(plan), pods | {"stranger": {"app": "other"}}
    assert {to: {by for by in senders if admitted(objects, senders[by], pods[to])} for to in pods} == {
        "leader": {"leader", "worker", "locust"},
        "worker": {"leader", "worker", "locust"},
        "locust": {"locust"},
        "keeper": set(),
    }
    assert ("knative-serving" in str(objects)) == (kind == "Knative")
    assert ("cluster.networkPolicy" in warnings_in(plan)) == (kind == "Knative")


def test_a_public_server_takes_no_policy():
    public = stack(cluster=POLICY, inference={"expose": True, "unauthenticated": True})
    assert errors_in(public) == {("key-conflict", "cluster.networkPolicy")}


@pytest.mark.parametrize("place", [ON_GKE, ON_AKS])
def test_a_cluster_enforces_policies_from_its_creation_on_or_never(place):
    without, with_it = stack(**place), stack(**place | {"cluster": place["cluster"] | POLICY})
    assert list(problems_in(with_it, deployed=plan_of(without).deployed)) == ["cluster.networkPolicy"]
    turned_off = plan_of(without, deployed=plan_of(with_it).deployed)
    assert turned_off.cloud.enforces_policies
    assert plan_of(with_it, deployed=turned_off.deployed).cloud.enforces_policies
    assert not plan_of(without).cloud.enforces_policies


def test_patches_and_policies_follow_an_objects_role_and_not_its_shape():
    pods = {role: {"spec": {"priorityClassName": role.lower()}} for role in ("server", "loadTest")}
    plan = planned(cluster=POLICY, pods=pods)
    lookalike = copy.deepcopy(planned().server.workload)
    del lookalike["spec"]["template"]["metadata"]["labels"]
    objects = finished(plan.spec, plan.namespace, {"keepFor": "other"}, "keepFor", [lookalike])
    (pod,), (server,) = pods_in(objects), pods_in(plan.server.objects)
    assert [each["spec"]["priorityClassName"] for each in (pod, server)] == ["loadtest", "server"]
    objects, labels = [*objects, *plan.server.objects], [each["metadata"]["labels"] for each in (pod, server)]
    assert not admitted(objects, *labels)
    assert not admitted(objects, *reversed(labels))
