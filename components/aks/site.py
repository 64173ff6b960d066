"""Puts the parts in order. The GPUs come last, once all that could fail without them has succeeded."""

from dataclasses import replace
from functools import cache, partial

import pulumi

from servefit.plan import Plan
from servefit.plan.clouds.aks.plan import Aks

from ..site import Build, Site
from ..steps import Steps
from ..teardown import holds_cloud_resources
from .account import Account, Naming, OwnGroup, sign_in
from .buckets import ResultsStore, WeightsAccess
from .cluster import AksCluster
from .gpu_pool import GpuPool
from .locust_image import LocustImage
from .nodes import LoadPool
from .preflight import Found, survey


def prepare(plan: Plan, opts: pulumi.ResourceOptions | None) -> Build:
    assert isinstance(plan.cloud, Aks)
    account = sign_in(opts)
    return partial(_build, plan, plan.cloud, account, survey(plan, plan.cloud, account))


def _build(
    plan: Plan, cloud: Aks, account: Account, found: Found, name: str, parent: pulumi.Resource
) -> Site:
    children = pulumi.ResourceOptions(parent=parent, transformations=[Steps(name).watch])
    # A stack that only serves, on the user's cluster, needs no resource group.
    group = cache(lambda: OwnGroup(Naming.of(cloud), children))
    cluster = AksCluster(f"{name}-cluster", plan, cloud, account, found.cluster or group(), children)
    site = Site(
        cluster.provider, cluster=cluster.created, objects_go_with_cluster=not holds_cloud_resources(plan)
    )
    values: dict[str, pulumi.Input[str]] = {}
    outputs: dict[str, pulumi.Input[object]] = {"kubeconfig": cluster.kubeconfig}
    first = [
        account.grant(f"{name}-pull-{key}", registry.pull_role, registry.id, cluster.kubelet, children)
        for key, registry in found.registries.items()
        if key in cloud.pulled_from
    ]
    if cloud.builds_image or found.keeps_registry:
        existing = found.registries.get(cloud.own_registry or "")
        home = group() if found.keeps_registry or not existing else None
        image, new = LocustImage.within(
            f"{name}-image", account, existing, home, children, builds=cloud.builds_image
        )
        values |= {"load_image": image.reference} if cloud.builds_image else {}
        first.append(image)
        if new is not None:
            first += new.let_pull(f"{name}-pull", account, cluster.kubelet, children)
    if access := plan.server.weights:
        weights = WeightsAccess(f"{name}-weights", access, account, found, group(), cluster.issuer, children)
        values |= weights.values
        site = site.after(weights)
    if load := cloud.pools.load:
        store = ResultsStore(
            f"{name}-storage", plan, cloud, account, found, group(), cluster.issuer, children
        )
        values |= store.values
        outputs["resultsUrl"] = values["results_url"]
        first += [store, LoadPool(f"{name}-load-pool", plan, load, cluster.host, children)]
    if cloud.pools.gpu:
        pool = GpuPool.within(name, plan, cluster.host, site.after(*first), found.sizes, children)
        site = replace(site, gpu_pool=[pool])
    return replace(site, values=values, load_needs=first, outputs=outputs)
