"""An AKS stack that uses the user's cluster, pool, registry or container."""

import pytest
import yaml
from azure.mgmt.containerservice import models

from components.aks.account import Role
from servefit.testing import aks
from tests.components.clouds.aks import (
    ACCOUNT,
    CLUSTER,
    EXISTING,
    GPUS,
    NOT_FOUND,
    REGISTRY,
    WITH_ENTRA,
    cluster_with,
    error_of,
    grants_in,
    on_aks,
    registries,
    settings_in,
)
from tests.components.clouds.azure_models import faults
from tests.components.clouds.shipped import pods_of, server_of


def on_theirs(described=CLUSTER, kubeconfig=aks.KUBECONFIG, api=None, cluster=None, **changes):
    answers = {
        "/resourceGroups/theirs/.*/managedClusters/mine": described,
        "/mine/listClusterUserCredential": {"kubeconfigs": [{"value": aks.encoded(kubeconfig)}]},
        "/mine/agentPools": {"value": []},
    }
    return aks.run(on_aks(cluster=EXISTING | (cluster or {}), **changes), api=answers | (api or {}))


def test_the_cluster_that_these_tests_describe_is_one_that_azure_could():
    assert faults(models, models.ManagedCluster, CLUSTER, sent=False) == []


def test_pools_are_added_to_their_cluster_and_network_and_nothing_of_theirs_is_owned():
    program = on_theirs(cluster={"namespace": "team", "serviceAccount": "tester"})
    assert not program.of_type(":ManagedCluster") + program.of_type(":Namespace")
    keys = ("resourceGroupName", "resourceName", "vnetSubnetID", "podSubnetID")
    places = [tuple(pool.inputs[key] for key in keys) for pool in program.of_type(":AgentPool")]
    assert places == [("theirs", "mine", "their-subnet", "for-pods")] * 2
    assert [each for each in program.of_type(":ResourceGroup") if "resourceGroupName" in each.inputs] == []
    trust = program.one(":FederatedIdentityCredential").inputs
    assert (trust["issuer"], trust["subject"]) == (
        "https://their.issuer.example/",
        "system:serviceaccount:team:tester",
    )
    assert "/registries/sf" in grants_in(program)["their-nodes", Role.ACR_PULL]
    assert program.outputs["kubeconfig"] == aks.KUBECONFIG
    assert program.secret == {"kubeconfig"}


def test_pools_on_their_cluster_can_be_deleted_without_kubernetes_and_found_without_the_state():
    program = on_theirs()
    sweep = program.one(":Sweep")
    assert sweep.inputs["cluster"] == CLUSTER["id"]
    assert program.one("providers:kubernetes").inputs["deleteUnreachable"] == "true"
    for pool in program.of_type(":AgentPool"):
        assert pool.inputs["tags"] == {
            "servefit-stack": sweep.inputs["label"],
            "servefit-owner": f"{sweep.name}-id",
        }
        assert sweep.urn in program.waits_for(pool)


def test_a_server_on_their_pool_creates_nothing_in_azure():
    unprepared = cluster_with(securityProfile={}, identityProfile=None)
    program = on_theirs(unprepared, resource={"existingPool": "gpus"}, loadTest=None)
    assert [each for each in program.resources if each.type.startswith("azure")] == []
    assert not program.of_type(":DaemonSet")
    assert pods_of(server_of(program))[0]["nodeSelector"] == {"kubernetes.azure.com/agentpool": "gpus"}


@pytest.mark.parametrize(
    ("described", "words"),
    [
        (NOT_FOUND, "cluster.existing: cannot be read: ResourceNotFound"),
        (
            cluster_with(securityProfile={}),
            "-n mine -g theirs --enable-oidc-issuer --enable-workload-identity",
        ),
        (cluster_with(oidcIssuerProfile={"enabled": False}), "has no workload identity"),
        (cluster_with(identityProfile=None), "loadTest.registry"),
        (cluster_with(currentKubernetesVersion="1.30.12"), "Upgrade it to 1.31"),
        (cluster_with(powerState={"code": "Stopped"}), "az aks start -n mine -g theirs"),
        (CLUSTER | {"location": "westus3"}, "cluster.location: mine is in westus3"),
    ],
)
def test_a_cluster_that_cannot_carry_the_stack_is_refused_first(described, words):
    assert words in error_of(on_theirs(described))


@pytest.mark.parametrize(
    ("pool", "resource", "words"),
    [
        ({}, {"existingPool": "gpu"}, "has no pool gpu. Did you mean gpus?"),
        ({"vmSize": "Standard_NC4as_T4_v3"}, {}, "but the pool gpus has Standard_NC4as_T4_v3"),
        ({"nodeTaints": ["team=a:NoExecute"]}, {}, "resource.taints: the pool gpus has the taint team=a"),
        ({}, {"labelSelector": {"matchLabels": {"app": "other"}}}, "has no label app=other"),
    ],
)
def test_a_pool_that_the_server_would_not_fit_or_reach_is_refused(pool, resource, words):
    described = cluster_with(agentPoolProfiles=[GPUS | pool])
    assert words in error_of(on_theirs(described, resource={"existingPool": "gpus"} | resource))


def test_with_entra_id_the_kubeconfig_signs_in_anew_each_time_and_asks_nothing(tmp_path, monkeypatch):
    """terraform-google-kubernetes-engine 849: a stored token had run out by the time of `destroy`."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("AAD_LOGIN_METHOD", raising=False)
    error_text = error_of(on_theirs(kubeconfig=WITH_ENTRA))
    assert "needs kubelogin, which is not on PATH" in error_text
    assert "needs az, which is not on PATH" in error_text
    for program in ("kubelogin", "az"):
        (tmp_path / program).touch(0o755)
    (user,) = yaml.safe_load(on_theirs(kubeconfig=WITH_ENTRA).outputs["kubeconfig"])["users"]
    assert user["user"]["exec"]["args"] == ["get-token", "--login", "azurecli", "--server-id", "6dae42f8"]


@pytest.mark.parametrize(
    ("mode", "role"),
    [("LegacyRegistryPermissions", Role.ACR_PULL), ("AbacRepositoryPermissions", Role.REPOSITORY_READER)],
)
def test_the_image_is_built_in_their_registry_which_a_new_cluster_may_pull_from(mode, role):
    program = aks.run(on_aks(loadTest={"registry": "Images.azurecr.io"}), api=registries(mode))
    assert not program.of_type(":Registry")
    build = program.one(":AcrBuild").inputs
    assert build["registry"] == REGISTRY
    assert pods_of(program.one(":Job"))[0]["containers"][0]["image"].startswith("images-x1y2.azurecr.io/")
    assert grants_in(program)["the-nodes", role] == REGISTRY


def test_no_grant_is_made_between_two_things_of_theirs_which_destroy_would_take_away():
    program = on_theirs(loadTest={"registry": "images"}, api=registries())
    assert REGISTRY not in grants_in(program).values()
    assert any("--attach-acr images" in line for line in program.logs)


def test_a_registry_elsewhere_is_refused_to_build_in_and_warned_of_to_pull_from():
    building = aks.run(on_aks(loadTest={"registry": "other"}), api=registries())
    assert "loadTest.registry: other is not in this subscription" in error_of(building)
    pulling = aks.run(on_aks(inference={"image": "other.azurecr.io/vllm:1"}), api=registries())
    assert pulling.error is None
    assert any("no access to the registry other" in line for line in pulling.logs)


def test_their_containers_get_a_grant_each_and_no_storage_is_made():
    test = {
        "outputBucket": "https://data.blob.core.windows.net/out/llm/",
        "prompts": {"file": "az://inputs@data.blob.core.windows.net/chat.jsonl"},
    }
    api = {"/storageAccounts": {"value": [{"id": ACCOUNT, "name": "data"}]}, "/containers/(out|inputs)": {}}
    program = aks.run(on_aks(loadTest=test), api=api)
    assert not program.of_type(":StorageAccount")
    assert not any(each.request.retainOnDelete for each in program.resources)
    containers, grants = f"{ACCOUNT}/blobServices/default/containers", grants_in(program)
    assert grants["the-load-test", Role.BLOB_CONTRIBUTOR] == f"{containers}/out"
    assert grants["the-load-test", Role.BLOB_READER] == f"{containers}/inputs"
    assert settings_in(program)["out"] == program.outputs["resultsUrl"]
    assert program.outputs["resultsUrl"] == "az://out@data.blob.core.windows.net/llm"

    missing = aks.run(on_aks(loadTest=test), api={"/containers/out": NOT_FOUND} | api)
    assert "loadTest.outputBucket: ResourceNotFound" in error_of(missing)
