"""What a subscription withholds from an AKS stack, and what the stack holds there already."""

import pytest

from components.aks.account import Role
from servefit.providers.azure_api import AzureError
from servefit.testing import READ_STATE, aks
from servefit.testing.aks import skus, withheld
from tests.components.clouds.aks import grants_in, on_aks
from tests.components.clouds.shipped import pools_of, revealed

A100, CPU = "Standard_NC24ads_A100_v4", "Standard_D4s_v5"
NO_SPOT = {"capabilities": [{"name": "LowPriorityCapable", "value": "False"}]}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    prompts = tmp_path_factory.mktemp("prompts") / "mine.txt"
    prompts.write_text("Hello there\n")
    return aks.run(on_aks(loadTest={"prompts": {"file": str(prompts)}}))


def after(first, config, api=None, provisioning="Succeeded", refreshed=None):
    """An update of the stack that `first` created."""
    state = {}
    for each in first.resources:
        names = (
            each.inputs.get(key) for key in ("agentPoolName", "resourceName", "registryName", "accountName")
        )
        state[each.urn] = {
            "type": each.type,
            "outputs": revealed(each.inputs) | {"name": next(filter(None, names), "")},
        }
    state[pools_of(first)[1].resource.urn]["outputs"] |= refreshed or {}
    described = [*first.one(":ManagedCluster").inputs["agentPoolProfiles"]]
    described += [
        each.inputs | {"name": each.inputs["agentPoolName"]} for each in first.of_type(":AgentPool")
    ]
    pools = [
        {"name": each["name"], "properties": each | {"provisioningState": provisioning}} for each in described
    ]
    answers = {"/agentPools": {"value": pools}} | (api or {})
    return aks.run(config, api=answers, invokes={READ_STATE: {"outputs": state}})


def error_of(program):
    assert program.resources == []
    return str(program.error)


@pytest.mark.parametrize(
    ("sizes", "resource", "words"),
    [
        ({A100: withheld()}, {}, f"instanceType: {A100} is withheld from this subscription (NotAvailableFor"),
        ({A100: None}, {}, f"resource.instanceType: {A100} is not offered in eastus"),
        (
            {A100: withheld("2")},
            {"zones": [1, 2]},
            "in zone 2 of eastus. Remove this key, or choose from [1, 3].",
        ),
        ({A100: {"locationInfo": [{"zones": []}]}}, {"zones": [1]}, "in zone 1 of eastus. Remove this key."),
        ({A100: NO_SPOT}, {"spot": True}, f"resource.spot: {A100} is not sold as spot"),
    ],
)
def test_a_size_that_cannot_be_had_is_refused_at_its_key(sizes, resource, words):
    assert words in error_of(aks.run(on_aks(resource=resource), api={"/skus": skus(**sizes)}))


def test_restrictions_that_the_pool_does_not_meet_are_no_obstacle():
    program = aks.run(on_aks(), api={"/skus": skus(**{A100: withheld("1", "2", "3") | NO_SPOT})})
    assert program.error is None


def test_only_open_sizes_that_are_large_enough_are_named_instead():
    closed = {each.name: withheld() for each in aks.MACHINES}
    del closed["Standard_NC40ads_H100_v5"], closed["Standard_NC8as_T4_v3"], closed["Standard_D4as_v7"]
    api = {"/skus": skus(**closed)}
    error_text = error_of(aks.run(on_aks(), api=api))
    assert "Standard_NC40ads_H100_v5" in error_text
    assert "Standard_NC8as_T4_v3" not in error_text  # it is open, but the model does not fit it
    assert error_text.count(f"cluster.cpuInstanceType: {CPU} is withheld") == 1
    assert "Sizes that it can use there: Standard_D4as_v7. Choose" in error_text

    advised = on_aks(
        cluster={"cpuInstanceType": "Standard_D4as_v7"}, resource={"instanceType": "Standard_NC40ads_H100_v5"}
    )
    program = aks.run(advised, api=api)
    assert program.error is None
    assert any("8 StandardDasv7Family" in line for line in program.logs)


def test_sizes_that_cannot_be_read_are_said_to_be_unchecked():
    denied = AzureError("AuthorizationFailed: no", 403)
    program = aks.run(on_aks(), api={"/skus": denied, "/Microsoft.Compute": denied})
    assert program.error is None
    assert any("not checked: AuthorizationFailed" in line for line in program.logs)


def test_a_pool_that_stands_outlives_its_sizes_withdrawal_and_one_that_failed_does_not(first):
    api = {"/skus": skus(**{A100: withheld(), CPU: None})}
    again = after(first, on_aks(), api)
    assert pools_of(again)[1].resource.inputs == pools_of(first)[1].resource.inputs
    assert not any("no new capacity" in line for line in again.logs)
    assert any("no new capacity" in line for line in first.logs)
    assert "is withheld" in error_of(after(first, on_aks(), api, provisioning="Failed"))


@pytest.mark.parametrize(("nodes", "remade"), [(0, True), (1, False)])
def test_a_pool_that_a_refresh_found_failed_is_made_anew_unless_it_has_nodes(first, nodes, remade):
    again = after(first, on_aks(), refreshed={"provisioningState": "Failed", "count": nodes})
    before, now = (pools_of(each)[1].resource.inputs for each in (first, again))
    assert (now["agentPoolName"] != before["agentPoolName"]) == remade
    assert now["nodeLabels"] == before["nodeLabels"]


def test_a_quota_that_is_misread_can_be_ignored():
    family = "StandardNCADSA100v4Family"
    program = aks.run(on_aks(cluster={"ignoreQuota": [family]}), api={"/usages": aks.usages({family: 0})})
    assert program.error is None
    assert any(f"needs 24 {family}" in line for line in program.logs)


@pytest.mark.parametrize("state", ["NotRegistered", "Unregistered", "Registering"])
def test_a_subscription_without_compute_is_refused_with_the_command(state):
    api = {"/Microsoft.Compute": {"registrationState": state}, "/usages": {"value": []}}
    assert "az provider register --wait --namespace Microsoft.Compute" in error_of(aks.run(on_aks(), api=api))


@pytest.mark.parametrize(
    ("changes", "builds"),
    [
        (lambda name: {"loadTest": {"image": f"{name}.azurecr.io/servefit-load:1"}}, False),
        (lambda name: {"loadTest": {"registry": name}}, True),
        (lambda name: {"inference": {"image": f"{name}.azurecr.io/vllm:1"}}, True),
        (lambda name: {"inference": {"image": f"{name}.azurecr.io/vllm:1"}, "loadTest": None}, False),
    ],
)
def test_a_stack_that_names_its_own_registry_keeps_it_and_its_one_grant(first, changes, builds):
    registry = first.one(":Registry")
    again = after(first, on_aks(**changes(registry.inputs["registryName"])))
    assert (again.one(":Registry").urn, again.one(":Registry").inputs) == (registry.urn, registry.inputs)
    assert grants_in(again)["the-nodes", Role.ACR_PULL] == grants_in(first)["the-nodes", Role.ACR_PULL]
    assert bool(again.of_type(":AcrBuild")) == builds


def test_a_registry_that_nothing_names_goes_with_the_build(first):
    again = after(first, on_aks(loadTest={"image": "example.com/locust:1"}))
    assert again.error is None
    assert not again.of_type(":Registry")


def test_naming_the_stacks_own_upload_or_cluster_is_refused_as_it_would_delete_them(first):
    upload = first.job_settings["run"]["workload"]["prompts"]["file"]
    cluster = first.one(":ManagedCluster").inputs
    existing = {"name": cluster["resourceName"], "resourceGroup": cluster["resourceGroupName"]}
    config = on_aks(
        cluster={"existing": existing}, loadTest={"prompts": {"file": upload}}, allowChanges=["existing"]
    )
    unread = AzureError("AuthorizationFailed: no", 403)
    error_text = error_of(after(first, config, {"/storageAccounts": unread, cluster["resourceName"]: unread}))
    assert "cluster.existing: is the cluster that this stack created" in error_text
    assert "loadTest.prompts.file: is this stack's upload" in error_text
