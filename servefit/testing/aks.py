"""Azure, as far as a program meets it: what its resources compute, and what its API answers."""

import base64
import json
import re
from collections.abc import Mapping
from typing import Any
from unittest import mock

import pulumi
import yaml

from servefit.catalog import Catalog
from servefit.catalog.clusters import cpu_machines
from servefit.providers.azure_api import AzureError, Json, Management
from servefit.testing.program import Computed, Program, run_program

SUBSCRIPTION = "/subscriptions/00000000-0000-0000-0000-000000000001"
DIGEST = "sha256:" + "ab" * 32
ISSUER = "https://issuer.example/1/"
CLIENT_KEY = "client-key-of-the-cluster"
MACHINES = [*(each for each in Catalog().machines.values() if each.cloud == "azure"), *cpu_machines("azure")]
PATHS = {
    "ManagedCluster": "Microsoft.ContainerService/managedClusters/{resourceName}",
    "AgentPool": "Microsoft.ContainerService/managedClusters/{resourceName}/agentPools/{agentPoolName}",
    "Registry": "Microsoft.ContainerRegistry/registries/{registryName}",
    "UserAssignedIdentity": "Microsoft.ManagedIdentity/userAssignedIdentities/{resourceName}",
    "StorageAccount": "Microsoft.Storage/storageAccounts/{accountName}",
    "BlobContainer": "Microsoft.Storage/storageAccounts/{accountName}/blobServices/default/containers/{containerName}",
}


def encoded(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def token_of(claims: Json) -> str:
    return f"header.{encoded(json.dumps(claims)).rstrip('=')}.signature"


def kubeconfig_of(user: Json) -> str:
    return yaml.safe_dump({"apiVersion": "v1", "kind": "Config", "users": [{"name": "me", "user": user}]})


AZURE_TOKEN = token_of({"scp": "user_impersonation"})
KUBECONFIG = kubeconfig_of({"client-key-data": CLIENT_KEY})
SECRETS = (AZURE_TOKEN, CLIENT_KEY)


def id_of(kind: str, group: str = "theirs", /, **names: Any) -> str:
    return f"{SUBSCRIPTION}/resourceGroups/{group}/providers/{PATHS[kind].format(**names)}"


CLUSTER_ID = id_of("ManagedCluster", resourceName="mine")


def cluster(resource_id: str = CLUSTER_ID, location: str = "eastus", **properties: Any) -> Json:
    """A cluster that can carry any stack, unless `properties` say otherwise."""
    usual = {
        "powerState": {"code": "Running"},
        "oidcIssuerProfile": {"enabled": True, "issuerURL": ISSUER},
        "securityProfile": {"workloadIdentity": {"enabled": True}},
        "identityProfile": {"kubeletidentity": {"objectId": "the-nodes"}},
        "agentPoolProfiles": [{"name": "system", "mode": "System"}],
    }
    name = resource_id.rpartition("/")[2]
    return {"id": resource_id, "name": name, "location": location, "properties": usual | properties}


def usages(limits: Mapping[str, int] | None = None, used: Mapping[str, int] | None = None) -> Json:
    """Every quota is ample, except for `limits`."""
    limits, used = limits or {}, used or {}
    names = {*filter(None, (each.quota for each in MACHINES)), "cores", "lowPriorityCores", *limits}
    return {
        "value": [
            {"name": {"value": n}, "limit": limits.get(n, 10_000), "currentValue": used.get(n, 0)}
            for n in names
        ]
    }


def skus(**changes: Json | None) -> Json:
    """Every size is open in three zones, except for `changes`. None takes one out of the region."""
    usual = {
        "resourceType": "virtualMachines",
        "locationInfo": [{"location": "eastus", "zones": ["1", "2", "3"]}],
    }
    sizes: dict[str, Json | None] = {**{each.name: {} for each in MACHINES}, **changes}
    return {"value": [usual | {"name": name} | more for name, more in sizes.items() if more is not None]}


def withheld(*zones: str) -> Json:
    """Describe for `skus` a size that is closed in `zones`, or in the whole region if none is given."""
    restriction = {
        "type": "Zone" if zones else "Location",
        "values": ["eastus"],
        "restrictionInfo": {"locations": ["eastus"], "zones": list(zones)},
        "reasonCode": "NotAvailableForSubscription",
    }
    return {"restrictions": [restriction]}


def _computed(args: pulumi.runtime.MockResourceArgs, ending: str) -> Json:
    kind, inputs = args.typ.rpartition(":")[2], args.inputs
    if kind == "ResourceGroup":
        name = inputs.get("resourceGroupName") or args.name + ending
        return {"id": f"{SUBSCRIPTION}/resourceGroups/{name}", "name": name}
    if kind == "AcrBuild":
        return {"image": f"{inputs['login_url'].removeprefix('https://')}/servefit-load@{DIGEST}"}
    if kind not in PATHS:
        return {}
    added: dict[str, Json] = {
        "ManagedCluster": {
            "name": inputs.get("resourceName"),
            "identity": {"type": "SystemAssigned", "principalId": "the-cluster"},
            "identityProfile": {"kubeletidentity": {"objectId": "the-nodes"}},
            "oidcIssuerProfile": {"enabled": True, "issuerURL": ISSUER},
        },
        "Registry": {"loginServer": f"{inputs.get('registryName')}.azurecr.io"},
        "UserAssignedIdentity": {"principalId": "the-server", "clientId": "the-servers-client-id"}
        if args.name.endswith("-weights-identity")
        else {"principalId": "the-load-test", "clientId": "its-client-id"},
    }
    names = dict.fromkeys(re.findall("{(.*?)}", PATHS[kind]), args.name) | inputs  # Pulumi names the rest
    return {"id": id_of(kind, inputs["resourceGroupName"], **names), **added.get(kind, {})}


def run(
    config: Mapping[str, Any] | None = None,
    *,
    api: Mapping[str, Json | AzureError | None] | None = None,
    location: str = "eastus",
    ending: str = "0a1b2c3d",
    computed: Computed = lambda args: None,
    invokes: Json | None = None,
    **options: Any,
) -> Program:
    """Like `run_program`, whose `main`, `stack` and `preview` it takes.

    `api` holds answers or errors of Azure's API, by a pattern for the end of the path. Any cluster that it does
    not describe exists in `location`. `ending` is the random suffix that Pulumi gives a name.
    """
    logins = {"kubeconfigs": [{"name": "clusterUser", "value": encoded(KUBECONFIG)}]}

    def call(_: Management, method: str, path: str, version: str, body: Json | None = None) -> Json:
        usual = {
            "/usages": usages(),
            "/skus": skus(),
            "/Microsoft.Compute": {"registrationState": "Registered"},
            "/managedClusters/[^/]+": cluster(path, location),
            "/agentPools": {"value": []},
            "/listClusterUserCredential": logins,
        }
        answers = (*(api or {}).items(), *usual.items())
        answer = next((each for end, each in answers if re.search(f"{end}$", path.partition("?")[0])), None)
        if answer is None:
            raise LookupError(f"the program calls {method} {path}. Give its answer in `api`.")
        if isinstance(answer, AzureError):
            raise answer
        return answer

    known = {
        "azure-native:authorization:getClientConfig": {
            "subscriptionId": SUBSCRIPTION.rpartition("/")[2],
            "objectId": "the-deployer",
        },
        "azure-native:authorization:getClientToken": {"token": AZURE_TOKEN},
        "azure-native:containerservice:listManagedClusterUserCredentials": logins,
    }
    with mock.patch.object(Management, "call", call):
        return run_program(
            config,
            computed=lambda args: _computed(args, ending) | (computed(args) or {}),
            invokes=known | (invokes or {}),
            **options,
        )
