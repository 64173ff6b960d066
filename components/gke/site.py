"""A site on GKE: the cluster, the results store, the LocustImage and the GpuPool."""

import functools
from dataclasses import replace

import pulumi

from servefit.plan import Plan
from servefit.plan.clouds.gke.plan import Gke
from servefit.plan.clouds.own_cluster import check_version_for
from servefit.problems import InputError

from ..planning import refused
from ..site import Build, Site, checking
from ..teardown import forgets_unreachable, holds_cloud_resources
from .account import GoogleProject, watched
from .buckets import ResultsStore, WeightsAccess
from .cluster import GkeCluster, Network
from .existing import cluster_path
from .gpu_pool import GpuPool
from .locust_image import LocustImage
from .nodes import Host, add_sweep, node_pool
from .preflight import Found, check


def prepare(plan: Plan, opts: pulumi.ResourceOptions | None) -> Build:
    assert isinstance(plan.cloud, Gke)
    return functools.partial(_build, plan, plan.cloud, check(plan, plan.cloud, opts))


def _build(plan: Plan, gke: Gke, found: Found, name: str, parent: pulumi.Resource) -> Site:
    children = watched(name, parent, first=plan.stack.deployed is None)
    project, cluster = _cluster(plan, gke, found, name, children)
    values: dict[str, pulumi.Input[str]] = {}
    outputs: dict[str, pulumi.Input[object]] = {"kubeconfig": cluster.kubeconfig}
    load_needs: list[pulumi.Resource] = []
    gpu_pool, sources = [], None

    def host() -> Host:
        return Host(project, cluster.id, project.nodes.email, bool(cluster.workload_pool))

    access = plan.server.weights
    ready = [WeightsAccess(f"{name}-weights", access, gke, cluster, children)] if access else []
    if plan.run and gke.pools.load:
        prompts = plan.run.prompts_file
        store = ResultsStore(f"{name}-storage", gke, project, cluster, plan.namespace, prompts, children)
        values |= store.values
        outputs["resultsUrl"] = store.values["results_url"]
        load_needs += [*store.parts, node_pool(f"{name}-load-pool", plan, gke.pools.load, host(), children)]
        sources = store.work if gke.builds_image else None
    if sources or found.names_stacks_repository:
        kept = found.names_stacks_repository
        image = LocustImage.within(f"{name}-image", gke, project, sources, children, kept=kept)
        values |= {"load_image": image.reference} if sources else {}
        load_needs.append(image)
    if gke.pools.gpu:
        # Last, so that no GPU bills while something cheaper can still fail.
        last = children.merge(pulumi.ResourceOptions(depends_on=[*ready, *load_needs]))
        gpu_pool = [
            GpuPool.within(
                f"{name}-gpu-pool", plan, replace(host(), cluster_id=_new_enough(cluster, gke)), last
            )
        ]
    return Site(
        cluster.provider,
        values,
        found.hf_token and pulumi.Output.secret(found.hf_token),
        gpu_pool,
        load_needs,
        outputs,
        ready,
        cluster=next(iter(cluster.parts), None),
        objects_go_with_cluster=not holds_cloud_resources(plan),
    )


def _new_enough(cluster: GkeCluster, gke: Gke) -> pulumi.Input[str]:
    """Return the cluster's id once its version, which GKE chooses, is known to run the GPU pool's machine."""
    pool = gke.pools.gpu
    if (
        cluster.version is None
        or not pool
        or pool.deployed
        or not (pool.machine and pool.machine.oldest_kubernetes)
    ):
        return cluster.id

    def checked(known: list[str]) -> str:
        cluster_id, version = known
        try:
            with checking() as diagnostics:
                if version:  # a provider that gave no answer leaves it empty
                    check_version_for(diagnostics, pool, version)
        except InputError as error:
            raise refused(error) from None
        return cluster_id

    return pulumi.Output.all(cluster.id, cluster.version).apply(checked)


def _cluster(
    plan: Plan, gke: Gke, found: Found, name: str, opts: pulumi.ResourceOptions
) -> tuple[GoogleProject, GkeCluster]:
    spec, stem = plan.spec.cluster, gke.account_stem if gke.pools.created else None
    project = GoogleProject(f"{name}-project", found.deployer, gke.apis, opts, stem, found.pulled_from)
    network = None if spec.existing or spec.network else Network(f"{name}-network", gke, project, opts)
    if gke.pools.created:
        path = found.cluster.id if found.cluster else cluster_path(project.id, gke.location, gke.name)
        # It runs before the network is deleted, which a stray cluster would hold.
        after = pulumi.ResourceOptions(parent=opts.parent, depends_on=network.parts if network else None)
        add_sweep(f"{name}-sweep", gke, Host(project, path, project.nodes.email), after)
    forgets = forgets_unreachable(plan)
    cluster = GkeCluster(
        f"{name}-cluster", gke, spec, project, network, found.cluster, opts, forgets_unreachable=forgets
    )
    return project, cluster
