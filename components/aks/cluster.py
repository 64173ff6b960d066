"""The cluster, which is a new one or the user's, with its network and its kubeconfig."""

import base64
from collections.abc import Callable
from typing import Any

import pulumi
import pulumi_kubernetes
from pulumi_azure_native import containerservice

from servefit.plan import Plan
from servefit.plan.clouds.aks.plan import NODES_GROUP_ENDING, Aks
from servefit.providers.aks_sweep import OWNER_TAG, AksSweepProvider

from ..planning import read_state
from ..teardown import Sweep, forgets_unreachable
from .account import UNKNOWN, Account, OwnGroup, Role, group_of, name_in
from .existing import NO_CLUSTER, UsersCluster
from .nodes import Host, NodeSettings

# Azure's default for services, 10.0.0.0/16, is also its default for a user's network.
NETWORK: Any = {
    "network_plugin": "azure",
    "network_plugin_mode": "overlay",
    "pod_cidr": "10.244.0.0/16",
    "service_cidr": "10.245.0.0/16",
    "dns_service_ip": "10.245.0.10",
}
CILIUM = {"network_dataplane": "cilium", "network_policy": "cilium"}


class AksCluster(pulumi.ComponentResource):
    issuer: pulumi.Input[str]
    kubelet: pulumi.Input[str]
    created: pulumi.Resource | None = None

    def __init__(
        self,
        name: str,
        plan: Plan,
        cloud: Aks,
        account: Account,
        place: UsersCluster | OwnGroup,
        opts: pulumi.ResourceOptions,
    ) -> None:
        super().__init__("servefit:index:AksCluster", name, None, opts)
        kubeconfig: pulumi.Input[str]
        if isinstance(place, UsersCluster):
            tags = owned_tags(name, cloud, account, place.id, self) if cloud.pools.created else {}
            settings = NodeSettings(tags, place.node_subnet, place.pod_subnet)
            self.host = Host(pulumi.Output.from_input(place.id), settings)
            self.issuer, self.kubelet, kubeconfig = place.issuer, place.kubelet, place.kubeconfig
        else:
            self.host = self._create(name, plan, cloud, account, place)
            kubeconfig = self.host.id.apply(lambda _: self._read_kubeconfig())
        self.kubeconfig: pulumi.Output[str] = pulumi.Output.secret(kubeconfig)
        self.provider = kubernetes_provider(
            name, self.host.id, self.kubeconfig, self, forgets=forgets_unreachable(plan)
        )
        self.register_outputs({"cluster_id": self.host.id, "kubeconfig": self.kubeconfig})

    def _create(self, name: str, plan: Plan, cloud: Aks, account: Account, group: OwnGroup) -> Host:
        system, subnet = cloud.pools.system, plan.spec.cluster.subnet
        assert system
        settings = NodeSettings(cloud.labels, subnet, public=plan.spec.cluster.private_nodes is False)
        opts = pulumi.ResourceOptions(parent=self)
        identity: Any = {"type": containerservice.ResourceIdentityType.SYSTEM_ASSIGNED}
        own, grants = None, []
        # A reservation needs a user-assigned identity. It stays, as the cluster is updated before its pools.
        if cloud.reservation_scope or any(urn.endswith(f"Identity::{name}-identity") for urn in read_state()):
            own = group.identity(name, "cluster", opts)
            kind = containerservice.ResourceIdentityType.USER_ASSIGNED
            identity = {"type": kind, "user_assigned_identities": [own.id]}
        if own and (scope := cloud.reservation_scope):
            grants.append(
                account.grant(f"{name}-reservation", Role.CONTRIBUTOR, scope, own.principal_id, opts)
            )
        cluster = containerservice.ManagedCluster(
            name,
            resource_group_name=group.name,
            resource_name_=cloud.cluster_name,
            location=cloud.region,
            dns_prefix=cloud.cluster_name,
            node_resource_group=pulumi.Output.concat(group.name, NODES_GROUP_ENDING),
            sku={"name": "Base", "tier": "Free"},
            identity=identity,
            enable_rbac=True,
            # Every other pool is a resource of its own, because AKS refuses an update that adds one here.
            agent_pool_profiles=[
                containerservice.ManagedClusterAgentPoolProfileArgs(
                    name=system.name, mode="System", **settings.of(system)
                )
            ],
            network_profile=NETWORK | (CILIUM if cloud.enforces_policies else {}),
            oidc_issuer_profile={"enabled": True},
            security_profile={"workload_identity": {"enabled": True}},
            # An upgrade would end a test, and ask for a spare GPU.
            auto_upgrade_profile={"upgrade_channel": "none", "node_os_upgrade_channel": "None"},
            tags=cloud.labels,
            opts=pulumi.ResourceOptions(
                parent=self,
                depends_on=[_sweep(name, cloud, account, self, group=group.id)],
                delete_before_replace=True,
                # AKS refuses that update. The plan keeps this machine once a server's pool has come up.
                replace_on_changes=["agentPoolProfiles[0].vmSize"],
            ),
        )

        def added(profile: pulumi.Output[Any], pick: Callable[[Any], str | None]) -> pulumi.Output[str]:
            """A preview may echo a profile that was asked for, without what Azure will add to it."""
            return cluster.id.apply(lambda _: profile.apply(lambda known: (known and pick(known)) or UNKNOWN))

        self.created = cluster
        self.issuer = added(cluster.oidc_issuer_profile, lambda profile: profile.issuer_url)
        self.kubelet = added(cluster.identity_profile, lambda by: by["kubeletidentity"].object_id)
        if subnet:
            principal = own.principal_id if own else added(cluster.identity, lambda its: its.principal_id)
            grants.append(account.grant(f"{name}-subnet", Role.NETWORK_CONTRIBUTOR, subnet, principal, opts))
        return Host(cluster.id, settings, grants)

    def _read_kubeconfig(self) -> pulumi.Output[str]:
        """Read the kubeconfig. It holds a client certificate that lasts two years, so it needs no plugin."""
        credentials = containerservice.list_managed_cluster_user_credentials_output(
            resource_group_name=self.host.id.apply(group_of),
            resource_name=name_in(self.host.id),
            opts=pulumi.InvokeOptions(parent=self),
        )
        return credentials.kubeconfigs.apply(
            lambda found: base64.b64decode(found[0].value).decode() if found else NO_CLUSTER
        )


def kubernetes_provider(
    name: str,
    cluster_id: pulumi.Output[str],
    kubeconfig: pulumi.Output[str],
    parent: pulumi.Resource,
    *,
    forgets: bool,
) -> pulumi.ProviderResource:
    secret: pulumi.Output[str] = pulumi.Output.secret(kubeconfig)
    return pulumi_kubernetes.Provider(
        f"{name}-kubernetes",
        kubeconfig=secret,
        cluster_identifier=cluster_id.apply(str.lower),  # so that new certificates replace no object
        delete_unreachable=forgets or None,
        opts=pulumi.ResourceOptions(parent=parent),
    )


def owned_tags(
    name: str, cloud: Aks, account: Account, cluster_id: pulumi.Input[str], parent: pulumi.Resource
) -> dict[str, pulumi.Input[str]]:
    """Tags for pools on the user's cluster, by which `destroy` finds one that the state has lost."""
    return {**cloud.labels, OWNER_TAG: _sweep(name, cloud, account, parent, cluster=cluster_id).id}


def _sweep(
    name: str, cloud: Aks, account: Account, parent: pulumi.Resource, **place: pulumi.Input[str]
) -> Sweep:
    if account.provider:
        pulumi.log.warn(
            "At `destroy`, the search for leftover clusters and pools cannot use your Azure provider's "
            "credentials. It signs in with the ARM_ variables or the Azure CLI."
        )
    inputs = {"label": cloud.name, **place}
    return Sweep(AksSweepProvider(), f"{name}-sweep", inputs, pulumi.ResourceOptions(parent=parent))
