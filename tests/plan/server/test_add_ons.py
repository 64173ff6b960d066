import pytest

from servefit.plan.server.add_ons import Chart
from tests.plan.server.servers import GKE, by_kserve
from tests.stacks import errors_in, plan_of, problems_in, the, warnings_in

KNATIVE = {"mode": "Knative"}


def on_gke(kserve=None, inference=None, **cluster):
    return by_kserve(kserve, inference, **GKE | {"cluster": GKE["cluster"] | cluster})


def knative_of(config):
    steps = plan_of(config).add_ons.steps
    return the([step for step in steps if not isinstance(step, Chart)], "KnativeServing")["spec"]


def test_a_new_cluster_cannot_go_without_what_the_server_needs():
    config = on_gke(KNATIVE, install=["kserve"])
    assert errors_in(config) == {("missing-add-on", "cluster.install")}
    assert "cert-manager, knative" in problems_in(config)["cluster.install"]


def test_an_existing_cloud_cluster_gets_nothing_unasked_and_keeps_what_it_gets():
    assert plan_of(on_gke(existing="mine")).add_ons.steps == ()
    asked = plan_of(on_gke(existing="mine", install=["kserve"])).add_ons
    assert asked.retained
    assert "Needs cert-manager" in asked.notes[0]


def test_our_knative_has_every_setting_that_a_user_would_be_told_to_make():
    keys = (KNATIVE | {"timeout": "1h"}, {"dataDirs": ["/ssd"], "data": ["a:/a"], "nodeSelector": ["a=b"]})
    told = warnings_in(plan_of(by_kserve(*keys, cluster={"namespace": "team"})))["inference.kserve.mode"]
    config = knative_of(on_gke(*keys, namespace="default"))["config"]
    assert {word.strip(",.") for word in told.split() if "podspec" in word} == set(config["features"])
    assert config["defaults"] == {"max-revision-timeout-seconds": "3600"}


@pytest.mark.parametrize(("expose", "kind"), [(False, "ClusterIP"), (True, "LoadBalancer")])
def test_knatives_gateway_is_public_only_when_asked(expose, kind):
    assert (
        knative_of(on_gke(KNATIVE, {"expose": expose, "unauthenticated": expose}))["ingress"]["kourier"][
            "service-type"
        ]
        == kind
    )


def test_our_kserve_gives_its_downloader_more_memory():  # kserve/kserve#5326
    plan = plan_of(on_gke({"storageUri": "hf://Qwen/Qwen2.5-7B-Instruct"}))
    (chart,) = (step for step in plan.add_ons.steps if step.name == "kserve-resources")
    assert chart.values["kserve"]["storage"]["resources"]["limits"]["memory"] == "8Gi"
    assert "inference.kserve.storageUri" not in warnings_in(plan)
