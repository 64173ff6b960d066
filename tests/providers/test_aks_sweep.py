"""What `destroy` does about things in Azure that the state does not hold."""

from unittest.mock import Mock

import pytest

from servefit.providers import aks_sweep
from servefit.providers.azure_api import AzureError, Management

CLUSTER, GROUP = "/theirs/managedClusters/prod", "/resourceGroups/test-1a2b"
CLUSTERS = f"{GROUP}/providers/Microsoft.ContainerService/managedClusters"


class Azure(Management):
    """A resource goes through its `states`, one for each look at it. It can be deleted once it is created."""

    things = {}

    def add(self, parent, name, *states, **tags):
        tags = {f"servefit-{key}": value for key, value in tags.items()}
        self.things[f"{parent}/{name}"] = {
            "name": name,
            "properties": {"tags": tags},
            "states": [*states, "Succeeded"],
        }

    def call(self, method, path, version, body=None):
        if inside := [
            {"id": id_, **each} for id_, each in self.things.items() if id_.rpartition("/")[0] == path
        ]:
            return {"value": inside}
        if path not in self.things or self.things[path]["states"] == ["gone"]:
            self.things.pop(path, None)
            raise AzureError("NotFound", 404)
        states = self.things[path]["states"]
        if method == "GET":
            return {"properties": {"provisioningState": states.pop(0) if states[1:] else states[0]}}
        if states[1:]:
            raise AzureError("OperationNotAllowed: another operation is in progress", 409)
        states[:] = ["Deleting", "Deleting", "gone"]
        return {}


@pytest.fixture
def azure(monkeypatch):
    monkeypatch.setattr(Azure, "things", {})
    monkeypatch.setattr(aks_sweep, "POLL_S", 0)
    monkeypatch.setattr(aks_sweep, "_sign_in", lambda: Azure("token"))
    monkeypatch.setattr("sys.tracebacklimit", 1000, raising=False)  # a failing provider lowers it
    return Azure("token")


def sweep(**place):
    aks_sweep.AksSweepProvider().delete("me", {"label": "test", **place})


def test_only_the_stacks_own_pool_is_deleted_and_only_once_it_is_created(azure, told):
    azure.add(f"{CLUSTER}/agentPools", "mine", "Creating", "Creating", stack="test", owner="me")
    azure.add(f"{CLUSTER}/agentPools", "namesake", stack="test", owner="a-colleague")
    azure.add(f"{CLUSTER}/agentPools", "system")
    sweep(cluster=CLUSTER)
    assert [each["name"] for each in azure.things.values()] == ["namesake", "system"]
    assert list(told()) == ["nothing-left"]


def test_a_pool_with_the_label_and_no_owner_is_named_and_left(azure):
    azure.add(f"{CLUSTER}/agentPools", "older", stack="test")
    with pytest.raises(RuntimeError, match="may bill: the pool older"):
        sweep(cluster=CLUSTER)
    assert len(azure.things) == 1


def test_a_cluster_in_the_stacks_group_is_deleted_and_nodes_that_outlive_it_are_named(azure):
    azure.add(CLUSTERS, "unrecorded")
    azure.add(f"{GROUP}-nodes/resources", "aks-gpu-vmss")
    with pytest.raises(RuntimeError, match=r"may bill: .*/aks-gpu-vmss"):
        sweep(group=GROUP)
    assert [each["name"] for each in azure.things.values()] == ["aks-gpu-vmss"]


def test_without_a_login_destroy_goes_on_and_says_so(monkeypatch, told):
    monkeypatch.setenv("ARM_CLIENT_SECRET", "set")
    monkeypatch.delenv("ARM_TENANT_ID", raising=False)
    sweep(group=GROUP)
    assert list(told()) == ["not-confirmed"]


def test_a_login_that_cannot_see_the_subscription_gives_no_all_clear(azure, monkeypatch, told):
    monkeypatch.setattr(Azure, "call", Mock(side_effect=AzureError("SubscriptionNotFound: no", 404)))
    sweep(group=GROUP)
    assert list(told()) == ["not-confirmed"]


def test_each_stack_draws_its_own_owner():
    assert len({aks_sweep.AksSweepProvider().create({"label": "test"}).id for _ in range(2)}) == 2
