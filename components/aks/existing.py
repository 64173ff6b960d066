"""Reads the user's AKS cluster, and checks that it can carry what is added to it."""

import base64
import os
from dataclasses import dataclass, field

import yaml

from servefit.load.config.keys import dig
from servefit.plan import Plan
from servefit.plan.clouds.aks.plan import Aks
from servefit.plan.clouds.own_cluster import PATH, OwnPool, check_pool, check_version, identity_use
from servefit.plan.clouds.preflight import check_plugin
from servefit.problems import Diagnostics
from servefit.providers.azure_api import AKS_VERSION, AzureError, Json, Management
from servefit.spec.clouds import AZURE
from servefit.spec.kubernetes import Taint

from .account import UNKNOWN, group_of

# For a cluster that was not read. Given no kubeconfig, the Kubernetes provider would take the ambient one.
NO_CLUSTER = yaml.safe_dump(
    {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": UNKNOWN, "cluster": {"server": "https://cluster.invalid"}}],
        "contexts": [{"name": UNKNOWN, "context": {"cluster": UNKNOWN}}],
        "current-context": UNKNOWN,
    }
)


@dataclass(frozen=True)
class UsersCluster:
    id: str
    kubeconfig: str = field(default=NO_CLUSTER, repr=False)
    issuer: str = UNKNOWN  # of its service accounts' tokens; empty if it has none
    kubelet: str = UNKNOWN  # the principal that pulls images; empty if it has none
    node_subnet: str | None = None  # a new pool must lie in the network of the others
    pod_subnet: str | None = None
    properties: Json = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.id.rpartition("/")[2]

    @property
    def az_flags(self) -> str:
        return f"-n {self.name} -g {group_of(self.id)}"


def read_cluster(
    azure: Management, id_: str, cloud: Aks, diagnostics: Diagnostics, path: str = PATH, *, login: bool = True
) -> UsersCluster | None:
    """Refuses one that can take no pool. Its kubeconfig is read only with `login`."""
    try:
        answer = azure.call("GET", id_, AKS_VERSION)
        logins = login and azure.call("POST", f"{id_}/listClusterUserCredential", AKS_VERSION)["kubeconfigs"]
    except AzureError as error:
        message = f"cannot be read: {error}. Check its name, its resource group and `az account show`."
        diagnostics.error(path, message, code="cluster-unreadable")
        return None
    about = answer["properties"]
    system: Json = next((pool for pool in about["agentPoolProfiles"] if pool.get("mode") == "System"), {})
    cluster = UsersCluster(
        id=answer["id"],
        kubeconfig=_without_prompts(base64.b64decode(logins[0]["value"]).decode()) if logins else NO_CLUSTER,
        issuer=str(dig(about, "oidcIssuerProfile", "issuerURL") or ""),
        kubelet=str(dig(about, "identityProfile", "kubeletidentity", "objectId") or ""),
        node_subnet=system.get("vnetSubnetID"),
        pod_subnet=system.get("podSubnetID"),
        properties=about,
    )
    if (actual := answer["location"].replace(" ", "").lower()) != cloud.region:
        diagnostics.error(
            "cluster.location", f"{cluster.name} is in {actual}. Write that here.", code="cluster-elsewhere"
        )
    if dig(about, "powerState", "code") == "Stopped":
        diagnostics.error(
            path, f"is stopped. Start it with `az aks start {cluster.az_flags}`.", code="cluster-stopped"
        )
    if cloud.reservation_scope and dig(answer, "identity", "type") != "UserAssigned":
        diagnostics.error(
            path,
            "has no user-assigned identity, which AKS needs for `resource.reservation`. Give it one that is a "
            f"Contributor on {cloud.reservation_scope}, with `az aks update {cluster.az_flags} "
            "--enable-managed-identity --assign-identity ID`.",
            code="cluster-identity",
        )
    return cluster


def check_for_stack(plan: Plan, cloud: Aks, cluster: UsersCluster, diagnostics: Diagnostics) -> None:
    """Check that the cluster has what the server and the load test need beyond a pool."""
    about = cluster.properties
    use = identity_use(plan.job is not None, plan.server.weights is not None)
    if use and not (cluster.issuer and dig(about, "securityProfile", "workloadIdentity", "enabled")):
        diagnostics.error(
            PATH,
            f"has no workload identity, by which {use}. Turn it on with "
            f"`az aks update {cluster.az_flags} --enable-oidc-issuer --enable-workload-identity`.",
            code="no-workload-identity",
        )
    if plan.job and (version := about.get("currentKubernetesVersion")):
        check_version(diagnostics, cluster.name, version)
    if cloud.builds_image and not cloud.own_registry and not cluster.kubelet:
        diagnostics.error(
            PATH,
            "has no managed identity that could be given access to a new registry. Name one that it pulls "
            "from in `loadTest.registry`.",
            code="cluster-identity",
        )
    if name := plan.spec.resource.existing_pool:
        described = {pool["name"]: _described(pool) for pool in about["agentPoolProfiles"]}
        check_pool(diagnostics, name, described, AZURE.pools, plan.compute, cloud.server)
    if plugin := _plugin_in(yaml.safe_load(cluster.kubeconfig)):
        check_plugin(diagnostics, plugin["command"], "Install it with `az aks install-cli`.")
        if "AAD_LOGIN_METHOD" not in os.environ:  # which kubelogin puts before its flag
            check_plugin(diagnostics, "az", "Install the Azure CLI, or set kubelogin's AAD_LOGIN_METHOD.")


def _described(pool: Json) -> OwnPool:
    taints = [Taint.model_validate(text) for text in pool.get("nodeTaints") or ()]
    return OwnPool(pool.get("vmSize") or "several sizes", pool.get("nodeLabels") or {}, taints)


def _without_prompts(kubeconfig: str) -> str:
    """Make an Entra ID kubeconfig sign in by itself. Azure's asks for a code, which nobody sees under Pulumi."""
    config = yaml.safe_load(kubeconfig)
    if not (plugin := _plugin_in(config)):
        return kubeconfig
    server = plugin["args"][plugin["args"].index("--server-id") + 1]
    plugin["args"] = ["get-token", "--login", "azurecli", "--server-id", server]
    return yaml.safe_dump(config)


def _plugin_in(kubeconfig: Json) -> Json:
    return kubeconfig["users"][0]["user"].get("exec") or {}
