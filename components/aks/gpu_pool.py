"""The server's node pool, with NVIDIA's device plugin."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Self

import pulumi

from servefit.plan import Nodes
from servefit.plan.clouds.aks.plan import Aks
from servefit.problems import Diagnostics
from servefit.providers.azure_api import CLUSTERS

from ..objects import Objects
from ..part import refusing, registered
from ..planning import read_state, remember
from ..pool_care import pool_outputs
from ..pool_plan import PoolArgs, plan_pool
from ..providers import callers_provider
from ..site import Site, checking
from ..steps import Steps
from .account import Account, sign_in
from .cluster import kubernetes_provider, owned_tags
from .existing import UsersCluster, read_cluster
from .nodes import NODE_POOL_TYPE, Host, NodeSettings
from .quota import Sizes, check_capacity

TYPE = "servefit-aks:index:GpuPool"
CLUSTER_ID = rf"(?P<subscription>/subscriptions/[^/]+)/resourceGroups/[^/]+/providers/{CLUSTERS}/[-\w]+"


class GpuPoolArgs(PoolArgs, total=False):
    subnet_id: pulumi.Input[str]
    """Of the nodes. Default: that of the cluster's system pool."""
    pod_subnet_id: pulumi.Input[str]
    """Default: that of the cluster's system pool."""


class GpuPool(pulumi.ComponentResource):
    """Adds GPU nodes that can scale to zero to an AKS cluster. A model that does not fit is refused first."""

    node_selector: pulumi.Output[dict[str, str]]
    tolerations: pulumi.Output[list[dict[str, str]]]
    env: pulumi.Output[dict[str, str]]
    """What the engine needs in order to find the driver. On AKS that is nothing."""
    pool_name: pulumi.Output[str]
    instance_type: str

    def __init__(self, name: str, args: GpuPoolArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        what = f'the GpuPool "{name}"'
        plan = plan_pool(name, args, GpuPoolArgs, "aks")
        cloud, provider = plan.cloud, callers_provider(opts, "kubernetes")
        assert isinstance(cloud, Aks)
        with refusing(what), checking() as diagnostics:
            account = sign_in(opts)
            sizes = check_capacity(plan, account, _last_cluster(cloud), diagnostics)
        login = bool(cloud.device_plugin and not provider)
        cluster = account.look_up(what, args["cluster_id"], partial(_find_cluster, cloud, login))
        pulumi.log.info("\n".join(cloud.notes))
        pulumi.log.warn(cloud.billing)

        watched = pulumi.ResourceOptions(transformations=[Steps(f"{name}-pool").watch])
        super().__init__(TYPE, name, None, pulumi.ResourceOptions.merge(opts, watched))
        settings = NodeSettings(
            owned_tags(name, cloud, account, cluster.id, self),
            cluster.node_subnet if args.get("subnet_id") is None else args["subnet_id"],
            cluster.pod_subnet if args.get("pod_subnet_id") is None else args["pod_subnet_id"],
        )
        if login:
            provider = kubernetes_provider(name, cluster.id, cluster.kubeconfig, self, forgets=True)
        pool = self._create(name, plan, Host(cluster.id, settings), Site(provider), sizes)
        remember(plan, self, [pool])

    @classmethod
    def within(
        cls,
        whole: str,
        plan: Nodes,
        host: Host,
        site: Site,
        sizes: Sizes,
        opts: pulumi.ResourceOptions,
    ) -> Self:
        """Create the pool inside the stack named `whole`, which has done the checks. It waits for `site.ready`."""
        assert isinstance(plan.cloud, Aks)
        name, plugin = f"{whole}-gpu-pool", plan.cloud.device_plugin
        pool = registered(cls, TYPE, name, opts, was=NODE_POOL_TYPE)
        was = [pulumi.Alias(f"{whole}-{plugin['metadata']['name']}", parent=opts.parent)] if plugin else []
        pool._create(name, plan, host, site, sizes, was)
        return pool

    def _create(
        self,
        name: str,
        plan: Nodes,
        host: Host,
        site: Site,
        sizes: Sizes,
        plugin_aliases: Sequence[pulumi.Alias] = (),
    ) -> pulumi.Resource:
        cloud, after = plan.cloud, list(site.ready)
        assert isinstance(cloud, Aks) and cloud.pools.gpu and plan.compute
        if cloud.device_plugin:  # it comes first, and so proves that the cluster can be reached from here
            after.append(Objects(name, self, site).add(cloud.device_plugin, aliases=plugin_aliases))
        gpus = cloud.pools.gpu
        pool = host.add_pool(
            name, plan, gpus, self, after, sizes, enable_auto_scaling=True, min_count=0, max_count=gpus.count
        )
        outputs = pool_outputs(plan, gpus, pool)
        self.node_selector, self.tolerations, self.env, self.pool_name = outputs.values()
        self.instance_type = plan.compute.instance_type
        self.register_outputs({**outputs, "instance_type": self.instance_type})
        return pool


def _last_cluster(cloud: Aks) -> str | None:
    """Return the cluster that has the pool already, if any. The argument may be unknown at the quota check."""
    sweeps = (each["outputs"] for each in read_state().values() if each["type"].endswith(":Sweep"))
    return next((each.get("cluster") for each in sweeps if each.get("label") == cloud.name), None)


def _find_cluster(
    cloud: Aks, login: bool, account: Account, cluster_id: str, diagnostics: Diagnostics
) -> UsersCluster | None:
    if not account.azure:
        return UsersCluster(cluster_id)
    if not (match := re.fullmatch(CLUSTER_ID, cluster_id, re.IGNORECASE)):
        advice = "Give the `id` of a ManagedCluster, which `az aks show --query id` prints."
        diagnostics.error(
            "cluster_id",
            f"{cluster_id!r} is not the resource id of an AKS cluster. {advice}",
            code="invalid-value",
        )
    elif match["subscription"].lower() != account.subscription.lower():
        # The provider would look for a cluster of the same name in its own subscription.
        cause = f"is in {match['subscription']}, but the Azure provider deploys to {account.subscription}."
        diagnostics.error(
            "cluster_id", f"{cause} Pass a provider for the cluster's subscription.", code="cluster-elsewhere"
        )
    else:
        return read_cluster(account.azure, cluster_id, cloud, diagnostics, "cluster_id", login=login)
    return None
