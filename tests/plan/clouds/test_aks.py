"""The plan of an AKS stack. tests/components/clouds follows it into resources."""

import pytest

from tests.components.clouds.aks import on_aks
from tests.stacks import errors_in, plan_of, warnings_in

EXISTING = {"existing": {"name": "mine", "resourceGroup": "theirs"}}
SUBNET = "/subscriptions/1/resourceGroups/g/providers/Microsoft.Network/virtualNetworks/n/subnets/s"


def cloud_of(**changes):
    return plan_of(on_aks(**changes)).cloud


def quota_of(**changes):
    return {need.metric: need.amount for need in cloud_of(**changes).quota}


@pytest.mark.parametrize(
    ("changes", "path", "code"),
    [
        ({"cluster": {"location": None}}, "cluster.location", "bad-location"),
        ({"cluster": {"location": "us-central1"}}, "cluster.location", "bad-location"),
        ({"cluster": {"existing": "mine"}}, "cluster.existing.resourceGroup", "missing-key"),
        ({"cluster": {"network": "net"}}, "cluster.network", "no-effect"),
        ({"cluster": {"subnet": "nodes"}}, "cluster.subnet", "invalid-value"),
        ({"cluster": EXISTING | {"subnet": SUBNET}}, "cluster.subnet", "no-effect"),
        ({"cluster": {"cpuInstanceType": "Standard_B2s"}}, "cluster.cpuInstanceType", "unknown-machine"),
        ({"resource": {"instanceType": "g2-standard-8"}}, "resource.instanceType", "machine-of-other-cloud"),
        ({"resource": {"zones": ["eastus-1"]}}, "resource.zones", "bad-zone"),
        ({"resource": {"diskSize": "3Ti"}}, "resource.diskSize", "disk-too-large"),
        ({"resource": {"existingPool": "gpus"}}, "resource.existingPool", "needs-existing-cluster"),
        (
            {"resource": {"labelSelector": {"matchLabels": {"agentpool": "a"}}}},
            "resource.labelSelector",
            "reserved-label",
        ),
        ({"loadTest": {"registry": "ghcr.io/me"}}, "loadTest.registry", "bad-registry"),
        ({"loadTest": {"outputBucket": "gs://results"}}, "loadTest.outputBucket", "bad-bucket"),
        ({"loadTest": {"outputBucket": "az://results"}}, "loadTest.outputBucket", "bad-bucket"),
        ({"hfTokenFrom": {"secretManager": "hf", "version": "1"}}, "hfTokenFrom.secretManager", "no-effect"),
    ],
)
def test_what_azure_would_refuse_is_refused_at_its_key(changes, path, code):
    assert (code, path) in errors_in(on_aks(**changes))


@pytest.mark.parametrize("written", ["eastus2", "East US 2", " EASTUS2 "])
def test_a_region_may_be_written_as_the_portal_does(written):
    assert cloud_of(cluster={"location": written}).region == "eastus2"


def test_quota_counts_vcpus_by_family_and_in_total_and_spot_apart():
    cpus = {"standardDSv5Family": 8}
    assert quota_of(resource={"count": 2}) == cpus | {"StandardNCADSA100v4Family": 48, "cores": 56}
    assert quota_of(resource={"count": 2, "spot": True}) == cpus | {"lowPriorityCores": 48, "cores": 8}
    assert quota_of(cluster=EXISTING, resource={"existingPool": "gpus"}, loadTest=None) == {}


def test_a_size_that_the_catalog_lacks_still_gets_its_driver_and_has_an_unknown_quota_and_price():
    plan = plan_of(on_aks(resource={"instanceType": "Standard_NC99_v9"}))
    assert "fit was not checked" in warnings_in(plan)["resource.instanceType"]
    assert plan.cloud.device_plugin
    assert plan.cloud.max_usd_hour is None
    assert "Standard_NC99_v9 machines" in [need.metric for need in plan.cloud.quota]


def test_the_price_is_that_of_every_pool_at_its_largest():
    assert cloud_of(resource={"count": 2}).max_usd_hour == pytest.approx(2 * 3.673 + 2 * 0.192)


@pytest.mark.parametrize(
    "change",
    [{"instanceType": "Standard_NC40ads_H100_v5"}, {"spot": True}, {"diskSize": "500Gi"}, {"zones": [1]}],
)
def test_what_aks_cannot_change_in_a_pool_gives_the_pool_another_name(change):
    before, after = cloud_of(), cloud_of(resource=change)
    assert after.pools.gpu.name != before.pools.gpu.name
    assert (after.cluster_name, after.stem, after.pools.load) == (
        before.cluster_name,
        before.stem,
        before.pools.load,
    )


def test_another_network_gives_the_cluster_another_name():
    networks = [{}, {"subnet": SUBNET}, {"privateNodes": False}]
    assert len({cloud_of(cluster=each).cluster_name for each in networks}) == len(networks)
    assert cloud_of(cluster={"privateNodes": True}).cluster_name == cloud_of().cluster_name


def test_stacks_with_names_alike_share_no_name():
    stacks = ["llama-3.1", "llama-3-1", "Llama_3.1", "x" * 60 + "a", "x" * 60 + "b"]
    clouds = [plan_of(on_aks(), name=stack).cloud for stack in stacks]
    names = [
        name for each in clouds for name in (each.name, each.stem, each.pools.gpu.name, each.pools.load.name)
    ]
    assert len(set(names)) == len(names)


@pytest.mark.parametrize("written", ["images", "Images.azurecr.io", "https://images-x1y2.azurecr.io/"])
def test_a_registry_is_known_by_its_name_or_its_address(written):
    assert cloud_of(loadTest={"registry": written}).own_registry == "images"


def test_nodes_are_let_into_the_registries_of_images_that_have_no_pull_secret():
    image = {"image": "models.azurecr.io/vllm:1"}
    assert cloud_of(inference=image).pulled_from == ("models",)
    secret = {"imagePullSecrets": ["login"]}
    assert cloud_of(cluster=EXISTING | {"namespace": "team"}, inference=image | secret).pulled_from == ()


def test_a_size_without_a_driver_is_used_only_on_the_users_own_pool():
    resource = {"instanceType": "Standard_NCC40ads_H100_v5"}
    assert errors_in(on_aks(resource=resource)) == {("no-gpu-driver", "resource.instanceType")}
    existing = {"existing": {"name": "prod", "resourceGroup": "platform"}}
    assert plan_of(on_aks(cluster=existing, resource=resource | {"existingPool": "gpus"}))
