"""The AKS stack that the tests start from, and what they read from its program."""

import copy

from servefit.providers.azure_api import AzureError
from servefit.testing import aks
from servefit.testing.aks import SUBSCRIPTION, id_of
from tests.components.clouds.shipped import (
    revealed,
)
from tests.stacks import config_of

GROUP = f"{SUBSCRIPTION}/resourceGroups/capacity/providers/Microsoft.Compute/capacityReservationGroups/ours"
ON_AKS = {
    "cluster": {"provider": "aks", "location": "eastus"},
    "resource": {"instanceType": "Standard_NC24ads_A100_v4"},
    "inference": {"preset": "qwen2.5-7b-instruct", "maxModelLen": 4096},
    "loadTest": {"stages": [{"users": 2, "duration": "10s"}]},
}


def on_aks(**changes):
    return config_of(ON_AKS, **changes)


def grants_in(program):
    """Scopes, by principal and role."""
    grants = [each.inputs for each in program.of_type(":RoleAssignment")]
    found = {
        (each["principalId"], each["roleDefinitionId"].rpartition("/")[2]): each["scope"] for each in grants
    }
    assert len(found) == len(grants)
    return found


def settings_in(program):
    return program.job_settings["run"]


FAMILY = "StandardNCADSA100v4Family"
IN_THE_PATH = ("resourceGroupName", "resourceName", "agentPoolName")
BESIDE_PROPERTIES = ("location", "tags", "sku", "identity")


def body_of(resource, beside=()):
    """pulumi-azure-native flattens a request's `properties` into the inputs."""
    inputs = {key: value for key, value in revealed(resource.inputs).items() if key not in IN_THE_PATH}
    return {key: inputs.pop(key) for key in beside} | {"properties": inputs}


EXISTING = {"existing": {"name": "mine", "resourceGroup": "theirs"}}
GPUS = {
    "name": "gpus",
    "mode": "User",
    "vmSize": "Standard_NC24ads_A100_v4",
    "nodeLabels": {"app": "llm"},
    "nodeTaints": ["nvidia.com/gpu=present:NoSchedule", "sku=gpu:NoSchedule", "a=b:PreferNoSchedule"],
}
CLUSTER = {
    "id": id_of("ManagedCluster", resourceName="mine"),
    "name": "mine",
    "location": "eastus",
    "properties": {
        "powerState": {"code": "Running"},
        "currentKubernetesVersion": "1.34.2",
        "oidcIssuerProfile": {"enabled": True, "issuerURL": "https://their.issuer.example/"},
        "securityProfile": {"workloadIdentity": {"enabled": True}},
        "identityProfile": {"kubeletidentity": {"objectId": "their-nodes"}},
        "agentPoolProfiles": [
            GPUS,
            {"name": "first", "mode": "System", "vnetSubnetID": "their-subnet", "podSubnetID": "for-pods"},
        ],
    },
}
DEVICE_CODE = ["get-token", "--server-id", "6dae42f8", "--client-id", "80faf920", "--login", "devicecode"]
WITH_ENTRA = aks.kubeconfig_of({"exec": {"command": "kubelogin", "args": DEVICE_CODE}})
REGISTRY = id_of("Registry", registryName="Images")
ACCOUNT = id_of("StorageAccount", accountName="data")
NOT_FOUND = AzureError("ResourceNotFound: it was not found", 404)


def cluster_with(**changes):
    cluster = copy.deepcopy(CLUSTER)
    cluster["properties"] |= changes
    return cluster


def registries(mode="LegacyRegistryPermissions"):
    about = {"loginServer": "images-x1y2.azurecr.io", "roleAssignmentMode": mode}
    return {"/registries": {"value": [{"id": REGISTRY, "name": "Images", "properties": about}]}}


def error_of(program):
    assert program.resources == []
    return str(program.error)
