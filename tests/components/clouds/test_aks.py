"""What an AKS stack asks of Azure, where it creates everything."""

import json
import re

import pytest
from azure.mgmt.containerservice import models
from obstore.store import from_url

from components.aks.account import Role
from servefit.providers.azure_api import AzureError
from servefit.testing import READ_STATE, aks, failing
from servefit.testing.aks import SUBSCRIPTION, usages
from tests.components.clouds.aks import BESIDE_PROPERTIES, FAMILY, body_of, grants_in, on_aks, settings_in
from tests.components.clouds.azure_models import faults
from tests.components.clouds.shipped import PROVIDERS, pods_of, pools_of, program_of, revealed, tolerates

SUBNET = f"{SUBSCRIPTION}/resourceGroups/net/providers/Microsoft.Network/virtualNetworks/net/subnets/nodes"
EVERY_OPTION = on_aks(
    cluster={"subnet": SUBNET, "privateNodes": False},
    resource={
        "spot": True,
        "count": 2,
        "zones": [1, 2],
        "taints": ["team=llm:NoExecute"],
        "labelSelector": {"matchLabels": {"app": "llm"}},
    },
)


@pytest.fixture(scope="module")
def plain():
    return aks.run(on_aks())


@pytest.fixture(scope="module")
def elaborate():
    return aks.run(EVERY_OPTION)


def faults_in(program):
    found = faults(models, models.ManagedCluster, body_of(program.one(":ManagedCluster"), BESIDE_PROPERTIES))
    pools = program.of_type(":AgentPool")
    return found + [fault for pool in pools for fault in faults(models, models.AgentPool, body_of(pool))]


@pytest.mark.parametrize("stack", [name for name, provider in PROVIDERS.items() if provider == "aks"])
def test_a_shipped_stack_sends_what_azures_models_describe(stack):
    assert faults_in(program_of(stack)) == []


def test_so_does_a_stack_with_every_option(elaborate):
    assert faults_in(elaborate) == []


def test_the_check_against_the_models_finds_mistakes():
    pool = {"mode": "system", "count": "1", "vmsize": "x", "provisioningState": "Succeeded"}
    found = faults(models, models.ManagedCluster, {"properties": {"agentPoolProfiles": [pool]}})
    places = {fault.partition(":")[0].rpartition(".")[2] for fault in found}
    assert places == {"location", "name", *pool}


def test_each_principal_gets_one_role_on_one_thing(plain):
    registry, results = "/registries/sf[a-z0-9]+", "/containers/results"
    expected = {
        # Whether or not Azure gives the new registry permissions by repository.
        ("the-nodes", Role.ACR_PULL): registry,
        ("the-nodes", Role.REPOSITORY_READER): registry,
        ("the-deployer", Role.REPOSITORY_WRITER): registry,
        ("the-load-test", Role.BLOB_CONTRIBUTOR): results,
        ("the-deployer", Role.BLOB_READER): results,
    }
    grants = grants_in(plain)
    assert grants.keys() == expected.keys()
    assert all(re.search(f"{ending}$", grants[key]) for key, ending in expected.items())
    assert plain.one(":StorageAccount").inputs["allowSharedKeyAccess"] is False
    registry = plain.one(":Registry").inputs
    assert (registry["adminUserEnabled"], registry["anonymousPullEnabled"]) == (False, False)


@pytest.mark.parametrize(("claims", "kind"), [({"scp": "x"}, "User"), ({"idtyp": "app"}, "ServicePrincipal")])
def test_the_deployer_is_named_as_what_it_is(claims, kind):
    token = {"azure-native:authorization:getClientToken": {"token": aks.token_of(claims)}}
    grants = aks.run(on_aks(), invokes=token).of_type(":RoleAssignment")
    own = [each for each in grants if each.inputs["principalId"] == "the-deployer"]
    assert [each.inputs["principalType"] for each in own] == [kind, kind]
    assert all("principalId" in each.request.ignoreChanges for each in own)


def test_only_locusts_service_account_can_become_the_identity(plain):
    job, trust = plain.one(":Job").inputs, plain.one(":FederatedIdentityCredential").inputs
    template = job["spec"]["template"]
    account = f"{job['metadata']['namespace']}:{template['spec']['serviceAccountName']}"
    assert (trust["issuer"], trust["subject"]) == (aks.ISSUER, f"system:serviceaccount:{account}")
    assert template["metadata"]["labels"]["azure.workload.identity/use"] == "true"
    assert {"name": "AZURE_CLIENT_ID", "value": "its-client-id"} in template["spec"]["containers"][0]["env"]
    assert "azure.workload.identity" not in json.dumps([each.inputs for each in plain.of_type(":Deployment")])


def test_the_results_lie_in_a_group_that_holds_nothing_else(plain):
    account = plain.one(":StorageAccount")
    group = account.inputs["resourceGroupName"]
    inside = [each for each in plain.resources if each.inputs.get("resourceGroupName") == group]
    assert inside == [account, plain.one(":BlobContainer")]
    (retained,) = (each for each in plain.of_type(":ResourceGroup") if each.request.retainOnDelete)
    assert group.startswith(retained.name)
    assert from_url(plain.outputs["resultsUrl"]).config == {
        "account_name": account.inputs["accountName"],
        "container_name": "results",
    }


def test_a_prompts_file_is_uploaded_where_the_test_may_only_read_and_destroy_deletes(tmp_path):
    (tmp_path / "my prompts.jsonl").write_text('{"prompt": "Hello there"}\n')
    program = aks.run(on_aks(loadTest={"prompts": {"file": str(tmp_path / "my prompts.jsonl")}}))
    blob = program.one(":Blob")
    address = f"az://prompts@{blob.inputs['accountName']}.blob.core.windows.net/prompts.jsonl"
    assert settings_in(program)["workload"]["prompts"]["file"] == address
    assert grants_in(program)["the-load-test", Role.BLOB_READER].endswith("/containers/prompts")
    assert blob.urn in program.waits_for(program.one(":Job"))
    assert blob.inputs["resourceGroupName"] == program.one(":Registry").inputs["resourceGroupName"]


def test_the_device_plugin_tolerates_every_taint_of_its_pool_and_comes_first(elaborate):
    """Azure/AKS 4418: a tainted spot pool offered no GPU."""
    _, gpus = pools_of(elaborate)
    plugin = elaborate.one(":DaemonSet")
    (pod,) = pods_of(plugin)
    assert {taint.key for taint in gpus.taints} == {"sku", "kubernetes.azure.com/scalesetpriority", "team"}
    assert all(tolerates(pod, taint) for taint in gpus.taints)
    assert pod["nodeSelector"].items() <= gpus.labels.items()
    assert gpus.resource.inputs["gpuProfile"] == {"driver": "Install"}
    assert plugin.urn in elaborate.waits_for(gpus.resource)


def test_a_pool_has_no_zones_unless_asked(plain, elaborate):
    """Azure/AKS 1444: the size was missing from the zones."""
    assert "availabilityZones" not in json.dumps([each.inputs for each in plain.resources])
    assert pools_of(elaborate)[1].resource.inputs["availabilityZones"] == ["1", "2"]
    assert any(line.startswith("resource.zones") for line in elaborate.logs)


def test_the_cluster_lists_only_its_system_pool_and_ignores_nothing(plain):
    """pulumi-azure-native 2719: updates were refused as adding a pool."""
    cluster = plain.one(":ManagedCluster")
    assert [pool["mode"] for pool in cluster.inputs["agentPoolProfiles"]] == ["System"]
    assert not cluster.request.ignoreChanges
    more = aks.run(on_aks(resource={"count": 3, "spot": True}, loadTest={"workers": 12}))
    assert more.one(":ManagedCluster").inputs == cluster.inputs


def test_every_pool_joins_a_given_subnet_once_the_cluster_may(plain, elaborate):
    (system,) = elaborate.one(":ManagedCluster").inputs["agentPoolProfiles"]
    pools = elaborate.of_type(":AgentPool")
    nodes = [system, *(pool.inputs for pool in pools)]
    assert {(each["vnetSubnetID"], each["enableNodePublicIP"]) for each in nodes} == {(SUBNET, True)}
    assert grants_in(elaborate)["the-cluster", Role.NETWORK_CONTRIBUTOR] == SUBNET
    assert all(any(urn.endswith("-subnet") for urn in elaborate.waits_for(pool)) for pool in pools)
    assert not any(pool.inputs["enableNodePublicIP"] for pool in plain.of_type(":AgentPool"))


@pytest.mark.parametrize("stack", ["a", "9", "_.-", "Ünï_CODE.v2", "x" * 100])
def test_names_obey_azures_rules_for_any_stack(stack):
    program = aks.run(on_aks(), stack=stack)
    cluster = program.one(":ManagedCluster").inputs
    rules = [
        (cluster["resourceName"], "[a-z0-9][-a-z0-9]{0,61}[a-z0-9]"),
        (cluster["dnsPrefix"], "[a-z0-9][-a-z0-9]{0,52}[a-z0-9]"),
        (cluster["nodeResourceGroup"], "[-a-z0-9]{1,80}"),
        (program.one(":Registry").inputs["registryName"], "[a-z0-9]{5,50}"),
        (program.one(":StorageAccount").inputs["accountName"], "[a-z0-9]{3,24}"),
        (program.one(":StorageAccount").inputs["resourceGroupName"], "[-a-z0-9]{1,90}"),
        (program.one(":UserAssignedIdentity").inputs["resourceName"], "[a-z0-9][-a-z0-9]{2,127}"),
        *((pool.inputs["agentPoolName"], "[a-z][a-z0-9]{0,11}") for pool in program.of_type(":AgentPool")),
    ]
    assert [name for name, rule in rules if not re.fullmatch(rule, name)] == []


def test_a_prebuilt_image_needs_no_registry_and_a_server_alone_no_storage():
    prebuilt = aks.run(on_aks(loadTest={"image": "example.com/locust:1"}))
    assert not prebuilt.of_type(":Registry") + prebuilt.of_type(":AcrBuild")
    serving = aks.run(on_aks(loadTest=None))
    kinds = [each.type.rpartition(":")[2] for each in serving.resources if each.type.startswith("azure")]
    assert kinds == ["ResourceGroup", "ManagedCluster", "AgentPool"]


def test_an_endpoint_gets_no_gpus():
    endpoint = {"preset": None, "maxModelLen": None, "endpoint": "http://mine.example"}
    program = aks.run(on_aks(inference=endpoint, resource=None))
    assert program.one(":AgentPool").inputs["agentPoolName"].startswith("load")
    assert not program.of_type(":DaemonSet")


def test_a_shortfall_of_quota_names_the_family_and_creates_nothing():
    """kaito 344: workspaces waited an hour for nodes that the quota did not allow."""
    program = aks.run(on_aks(), api={"/usages": usages({FAMILY: 0, "cores": 40}, used={"cores": 10})})
    assert f"needs 24 {FAMILY} in eastus, where the limit is 0" in str(program.error)
    assert "needs 32 cores in eastus, where the limit is 40 and 10 are in other use" in str(program.error)
    assert program.resources == []


def test_a_quota_that_cannot_be_read_is_said_to_be_unchecked():
    program = aks.run(on_aks(), api={"/usages": AzureError("AuthorizationFailed: no", 403)})
    assert program.error is None
    assert (
        "quota: could not be read in eastus, so it is not checked: AuthorizationFailed: no." in program.logs
    )


@pytest.mark.parametrize(("own_nodes", "refused"), [(1, False), (0, True)])
def test_quota_that_the_stacks_running_nodes_take_is_its_own(plain, own_nodes, refused):
    """Also after a failed update, which leaves a cluster in the state and no record of the plan."""
    cluster = plain.one(":ManagedCluster")
    outputs = cluster.inputs | {"name": cluster.inputs["resourceName"]}
    gpus = revealed(pools_of(plain)[1].resource.inputs) | {"count": own_nodes}
    others = gpus | {"count": 1, "tags": {"servefit-stack": "another"}}
    program = aks.run(
        on_aks(),
        invokes={READ_STATE: {"outputs": {cluster.urn: {"type": cluster.type, "outputs": outputs}}}},
        api={
            "/usages": usages({FAMILY: 48}, used={FAMILY: 48}),
            aks.id_of("ManagedCluster", outputs["resourceGroupName"], **outputs) + "/agentPools": {
                "value": [{"properties": gpus}, {"properties": others}]
            },
        },
    )
    assert (FAMILY in str(program.error)) == refused


def test_the_size_of_a_deployed_pool_is_left_to_the_autoscaler(plain):
    stash = plain.one(":Stash")
    state = {READ_STATE: {"outputs": {stash.urn: {"type": stash.type, "outputs": stash.inputs}}}}
    assert pools_of(aks.run(on_aks(), invokes=state))[1].resource.request.ignoreChanges == ["count"]
    larger = aks.run(on_aks(resource={"count": 2}, allowChanges=["count"]), invokes=state)
    assert not pools_of(larger)[1].resource.request.ignoreChanges


def test_a_missing_login_is_refused_with_the_command():
    signed_out = failing("1 error occurred:\n\t* no Azure CLI session")
    program = aks.run(on_aks(), invokes={"azure-native:authorization:getClientConfig": signed_out})
    assert re.search("no Azure CLI session.*az login", str(program.error))
    assert program.resources == []


def test_a_token_of_another_azure_cloud_is_sent_nowhere():
    program = aks.run(on_aks() | {"azure-native:environment": "usgovernment"}, api={"/usages": None})
    assert "only Azure's public cloud" in str(program.error)
