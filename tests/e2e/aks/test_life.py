"""AKS under the real engine: a stack from a first `up` that fails to `destroy`, and its parts alone."""

import json

import pytest

from servefit.providers import notices
from servefit.testing.aks import CLIENT_KEY, CLUSTER_ID, DIGEST, SUBSCRIPTION
from tests.components.clouds.aks import on_aks
from tests.e2e.aks import logins
from tests.e2e.aks.gateway import gateway_in
from tests.e2e.aks.providers import AzureNative, Kubernetes, attached
from tests.e2e.aks.subscription import Subscription
from tests.e2e.project import Project

ONE_H100, TWO_H100, CPU = "Standard_NC40ads_H100_v5", "Standard_NC80adis_H100_v5", "Standard_D4as_v7"
RESULTS = ["BlobContainer", "ResourceGroup", "RoleAssignment", "StorageAccount"]
PARTS = f"""
import pulumi
from pulumi_azure_native import Provider
from components.aks import GpuPool, LocustImage

opts = pulumi.ResourceOptions(provider=Provider("theirs", subscription_id="{SUBSCRIPTION.split("/")[2]}"))
cluster_id = pulumi.Output.from_input("{CLUSTER_ID}")
pool = GpuPool("chat", dict(cluster_id=cluster_id, location="eastus", instance_type="{ONE_H100}"), opts)
pulumi.export("selector", pool.node_selector)
pulumi.export("image", LocustImage("chat", dict(location="eastus"), opts).reference)
"""


@pytest.fixture
def world(tmp_path):
    azure = Subscription()
    kubernetes = Kubernetes(azure)
    with gateway_in(tmp_path) as gateway, attached(AzureNative(azure), kubernetes) as providers:
        gateway.services |= azure.services | logins.SERVICES
        project = Project(tmp_path)
        own = {name: value for name, value in project.env.items() if name.startswith("PULUMI_")}
        project.env = gateway.env | own | providers | logins.service_principal("the-deployer")
        project.env[notices.VARIABLE] = str(tmp_path / "notices")
        yield project, azure, kubernetes


def config(machine, **changes):
    return on_aks(**{"resource": {"instanceType": machine}, "cluster": {"cpuInstanceType": CPU}} | changes)


def told(project):
    return notices.read_notices(project.folder / "notices")


def sizes(azure):
    return sorted((pool["vmSize"], pool["count"]) for pool in azure.pools.values())


def steps(azure):
    """Since the last call."""
    done, azure.diary = azure.diary, []
    return done


def test_a_stack_comes_through_failures_and_changes_and_leaves_only_its_results(world):
    project, azure, kubernetes = world
    azure.limits = {"StandardNCadsH100v5Family": 80}  # for either pool, and not for both

    azure.sold_out = {ONE_H100}
    said = project.up(config(ONE_H100, cluster={}), fails=True)
    assert f"eastus is sold out of {ONE_H100}. Other machines that fit: " in said
    assert sizes(azure) == [("Standard_D4s_v5", 1), ("Standard_D4s_v5", 1), (ONE_H100, 0)]
    assert not kubernetes.of_kind("Deployment")

    # Another CPU machine takes another cluster. All that stood on the first must be on the second.
    azure.sold_out = set()
    project.up(config(ONE_H100))
    assert sizes(azure) == [(CPU, 1), (CPU, 1), (ONE_H100, 1)]
    assert all(kubernetes.of_kind(kind) for kind in ("Namespace", "DaemonSet", "Deployment", "Job"))
    (cluster,), (trust,) = (
        azure.of_kind(kind).values() for kind in ("ManagedCluster", "FederatedIdentityCredential")
    )
    assert trust.inputs["issuer"] == cluster.outputs["oidcIssuerProfile"]["issuerURL"]
    principals = [each.inputs["principalId"] for each in azure.of_kind("RoleAssignment").values()]
    nodes = cluster.outputs["identityProfile"]["kubeletidentity"]["objectId"]
    assert [each for each in principals if "nodes" in each] == [
        nodes,
        nodes,
    ]  # a role for each mode of the registry

    steps(azure)
    project.pulumi("up", "--yes", "--expect-no-changes")
    assert (steps(azure), azure.builds) == ([], 1)

    # The image that was built is now named, and its registry must outlive the build.
    image = kubernetes.of_kind("Job")[0]["spec"]["template"]["spec"]["containers"][0]["image"]
    azure.sold_out = {TWO_H100}
    larger = config(TWO_H100, allowChanges=["instanceType"], loadTest={"image": image})
    assert "AllocationFailed" in project.up(larger, fails=True)
    assert TWO_H100 in told(project)["sold-out"].message
    assert steps(azure) == [("delete", "AgentPool", ONE_H100), ("create", "AgentPool", TWO_H100)]

    azure.sold_out = set()
    project.up()
    no_more_pushes = ("delete", "RoleAssignment", None)  # it goes with the build, once an update succeeds
    assert steps(azure) == [
        ("delete", "AgentPool", TWO_H100),
        ("create", "AgentPool", TWO_H100),
        no_more_pushes,
    ]
    (pool,) = (each for each in azure.pools.values() if each["vmSize"] == TWO_H100)
    (server,) = kubernetes.of_kind("Deployment")
    assert (pool["count"], pool["nodeLabels"]) == (1, server["spec"]["template"]["spec"]["nodeSelector"])
    assert CLIENT_KEY not in json.dumps(project.resources())

    kubernetes.reachable = False
    azure.put(
        "ManagedCluster", cluster.inputs | {"resourceName": "unrecorded"}
    )  # as a killed `up` leaves one
    said = project.destroy()
    assert "Deleting the cluster unrecorded" in said and "nothing-left" in told(project)
    assert sorted(each.kind for each in azure.resources.values()) == RESULTS
    assert project.resources() == []


def test_a_pool_and_an_image_stand_alone_with_a_callers_provider(world):
    project, azure, kubernetes = world
    place = {"resourceGroupName": "theirs"}
    azure.put("ResourceGroup", place)
    azure.put("ManagedCluster", place | {"resourceName": "mine", "agentPoolProfiles": []})
    theirs = set(azure.resources)
    (project.folder / "__main__.py").write_text(PARTS)

    project.up()
    outputs, (pool,) = project.outputs(), azure.pools.values()
    assert outputs["selector"] == pool["nodeLabels"]
    assert outputs["image"].endswith(f"@{DIGEST}")
    assert kubernetes.of_kind("DaemonSet")

    azure.put("AgentPool", pool | {"agentPoolName": "unrecorded"})  # as a killed `up` leaves one
    assert "Deleting the pool unrecorded" in project.destroy()
    assert set(azure.resources) == theirs
