"""The errors and warnings of a new stack."""

import pytest

from tests.stacks import (
    LOAD_TEST,
    TOKEN,
    codes_of,
    config_of,
    errors_in,
    plan_of,
    problems_in,
    the,
    warnings_in,
)

TEMPLATE = {"spec": {"containers": [{"name": "own", "image": "own:1", "ports": [{"containerPort": 9000}]}]}}
GKE = {"cluster": {"provider": "gke", "location": "us-central1-a"}, "gcp:project": "project"}
AKS = {"cluster": {"provider": "aks", "location": "eastus"}}
NO_PRESET = {"preset": None, "maxModelLen": None}


def selecting(*expressions, **labels):
    return {"labelSelector": {"matchLabels": labels, "matchExpressions": list(expressions)}}


@pytest.mark.parametrize(
    ("changes", "path", "code"),
    [
        ({"inference": NO_PRESET | {"engine": "vllm"}}, "inference", "one-model-source"),
        ({"inference": {"template": TEMPLATE}}, "inference", "one-model-source"),
        (
            {"inference": {"preset": "qwen2.5-7b-instrct"}},
            "inference.preset",
            "unknown-preset",
        ),
        ({"inference": {"preset": "llama-2-7b"}}, "inference.preset.accessMode", "private-preset"),
        (
            {"inference": {"preset": {"name": "llama-2-7b", "accessMode": "private"}}},
            "inference.preset.image",
            "missing-key",
        ),
        ({"resource": {"instanceType": "BM.GPU.H100.8"}}, "resource.instanceType", "unknown-machine"),
        ({"resource": {"instanceType": "Standard_E4s_v5"}}, "resource.instanceType", "unknown-machine"),
        ({"resource": {"instanceType": "Standard_NC6"}}, "resource.instanceType", "machine-retired"),
        ({"resource": {"instanceType": "auto"}}, "resource.instanceType", "auto-cannot-choose"),
        (AKS, "resource.instanceType", "machine-of-other-cloud"),
        (
            GKE | {"resource": {"instanceType": "Standard_D4s_v5"}},
            "resource.instanceType",
            "machine-of-other-cloud",
        ),
        (GKE | {"resource": {"instanceType": "a3-highgpu-1g"}}, "resource.spot", "machine-not-sold"),
        (
            {"resource": selecting({"key": "a", "operator": "Exists"})},
            "resource.labelSelector.matchExpressions[0]",
            "selector-not-labels",
        ),
        (
            {"resource": selecting({"key": "a", "operator": "In", "values": ["x", "y"]})},
            "resource.labelSelector.matchExpressions[0]",
            "selector-not-labels",
        ),
        (
            {"resource": selecting({"key": "a", "operator": "In", "values": ["x"]}, a="y")},
            "resource.labelSelector.matchExpressions[0]",
            "selector-not-labels",
        ),
        ({"inference": {"maxModelLen": 1_000_000}}, "inference.maxModelLen", "context-too-long"),
        ({"inference": {"gpus": 2}}, "inference.gpus", "too-many-gpus"),
        ({"inference": {"cpu": 64}}, "inference.cpu", "pod-too-large"),
        ({"inference": {"replicas": 2}}, "inference.replicas", "too-few-nodes"),
        ({"maxHourlyUsd": "0.1"}, "maxHourlyUsd", "over-price-limit"),
        ({"keepFor": "10m"}, "keepFor", "no-effect"),
        ({"cluster": {"location": "eastus"}}, "cluster.location", "no-effect"),
        ({"loadTest": {"workers": 1}}, "loadTest.image", "missing-value"),
        (
            {"loadTest": LOAD_TEST | {"prompts": {"promptTokens": 4096}}},
            "loadTest.prompts",
            "request-too-long",
        ),
        ({"loadTest": LOAD_TEST | {"bestOf": 2}}, "loadTest.bestOf", "unsupported-option"),
        (
            {"loadTest": LOAD_TEST | {"prompts": {"file": "none.txt"}}},
            "loadTest.prompts.file",
            "unreadable-traffic",
        ),
    ],
)
def test_an_error_names_the_place_and_the_kind(changes, path, code):
    assert (code, path) in errors_in(config_of(**changes))


def test_errors_are_reported_together():
    config = config_of(
        inference={"preset": "no-such-model"},
        resource={"instanceType": "no such machine"} | selecting({"key": "a", "operator": "Exists"}),
    )
    assert set(problems_in(config)) == {
        "inference.preset",
        "resource.instanceType",
        "resource.labelSelector.matchExpressions[0]",
    }


@pytest.mark.parametrize(
    ("name", "gpus"),
    [("Standard_NX99_v9", "1"), ("Standard_D4s_v5", None), ("g9-standard-8", "1"), ("e2-medium", None)],
)
def test_an_unlisted_machine_passes_unchecked(name, gpus):
    plan = plan_of(config_of(resource={"instanceType": name}))
    assert ("fit-not-checked", "resource.instanceType") in codes_of(plan.warnings)
    assert plan.server.record.fit is None
    container = the(plan.server.objects, "Deployment")["spec"]["template"]["spec"]["containers"][0]
    assert container["resources"].get("limits", {}).get("nvidia.com/gpu") == gpus


def test_falcon_40b_does_not_fit_four_16_gib_gpus():
    config = config_of(
        resource={"instanceType": "Standard_NC64as_T4_v3"},
        inference={"preset": "falcon-40b", "maxModelLen": None},
    )
    assert ("weights-do-not-fit", "resource.instanceType") in errors_in(config)


def test_names_ignore_letter_case():
    plain = plan_of(config_of())
    shouted = plan_of(
        config_of(resource={"instanceType": "G2-Standard-8"}, inference={"preset": "Qwen2.5-7B-Instruct"})
    )
    assert (shouted.server, shouted.deployed) == (plain.server, plain.deployed)


def test_a_gated_model_needs_a_token_only_to_deploy():
    config = config_of(inference={"preset": "llama-3.1-8b-instruct"})
    assert ("token-needed", "hfToken") in codes_of(plan_of(config).warnings)
    assert ("token-needed", "hfToken") in errors_in(config, deploying=True)
    assert "hfToken" not in warnings_in(plan_of(config | {"servefit:hfToken": TOKEN}, deploying=True))


def test_a_selector_becomes_the_servers_node_labels():
    plan = plan_of(config_of(resource=selecting({"key": "b", "operator": "In", "values": ["2"]}, a="1")))
    assert the(plan.server.objects, "Deployment")["spec"]["template"]["spec"]["nodeSelector"] == {
        "a": "1",
        "b": "2",
    }


def test_auto_takes_the_cheapest_machine_that_fits():
    plan = plan_of(config_of(**GKE, resource={"instanceType": "auto"}))
    assert plan.compute.verdict.fits
    assert plan.compute.price.usd_hour <= plan_of(config_of(**GKE)).compute.price.usd_hour


def test_a_load_beyond_the_cache_is_warned_of():
    plan = plan_of(config_of(loadTest=LOAD_TEST | {"stages": [{"users": 2000, "duration": "1s"}]}))
    assert ("load-exceeds-cache", "loadTest.stages") in codes_of(plan.warnings)


def test_the_price_covers_every_node_that_serves():
    one, two = (plan_of(config_of(resource={"count": count}, loadTest=LOAD_TEST)) for count in (1, 2))
    assert two.server.record.replicas == 2
    assert (
        two.run.settings.context["price"]["usd_hour"] == 2 * one.run.settings.context["price"]["usd_hour"] > 0
    )
