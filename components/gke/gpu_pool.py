"""A pool of GPU nodes that scales to zero."""

from dataclasses import replace
from functools import partial
from typing import Self

import pulumi

from servefit.plan import Nodes
from servefit.plan.clouds.gke.plan import Gke

from ..part import looked_up, refusing, registered
from ..planning import remember
from ..pool_care import pool_outputs
from ..pool_plan import PoolArgs, plan_pool
from ..site import checking
from .account import GoogleProject, find_deployer, watched
from .existing import CLUSTER_ID, checked_cluster_id
from .nodes import Host, add_sweep, node_pool
from .preflight import check_sign_in
from .quota import check_live_quota, check_reservation

TYPE = "servefit-gke:index:GpuPool"


class GpuPoolArgs(PoolArgs, total=False):
    """The keys of a stack file's `resource`. With a `preset` or `model`, the fit is checked first."""

    service_account: pulumi.Input[str]
    """The email of the account that the nodes run as. Default: a new one, with only the role that nodes need."""


class GpuPool(pulumi.ComponentResource):
    """Adds GPU nodes to a GKE cluster. A model that does not fit, or a lack of quota, is refused first."""

    node_selector: pulumi.Output[dict[str, str]]
    tolerations: pulumi.Output[list[dict[str, str]]]
    env: pulumi.Output[dict[str, str]]
    """What a server needs to find the driver."""
    pool_name: pulumi.Output[str]
    service_account: pulumi.Output[str]
    """The email of the account that the nodes run as."""
    instance_type: str

    def __init__(self, name: str, args: GpuPoolArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        plan, what = plan_pool(name, args, GpuPoolArgs, "gke"), f'the GpuPool "{name}"'
        gke, given, account = plan.cloud, args["cluster_id"], args.get("service_account")
        assert isinstance(gke, Gke)

        with refusing(what), checking() as diagnostics:
            parts = CLUSTER_ID.fullmatch(given) if isinstance(given, str) else None
            deployer = find_deployer(opts, parts["project"] if parts else None)
            check_sign_in(deployer, "the checks for a failed or forgotten pool", diagnostics)
            check_live_quota(plan, gke, deployer, diagnostics)
            check_reservation(gke, deployer, diagnostics)
        cluster_id = looked_up(what, given, partial(checked_cluster_id, gke, deployer))
        pulumi.log.info("\n".join(gke.notes))
        pulumi.log.warn(gke.billing)

        super().__init__(TYPE, name, None, opts)
        children = watched(f"{name}-gpu-pool", self, first=plan.stack.deployed is None)
        stem = gke.account_stem if account is None else None
        project = GoogleProject(f"{name}-project", deployer, gke.apis if stem else (), children, stem)
        host = Host(project, cluster_id, project.nodes.email if account is None else account)
        # Someone else's stack of the same name may share the user's account, so its pools are only reported.
        swept = host if stem else replace(host, account="")
        add_sweep(f"{name}-sweep", gke, swept, pulumi.ResourceOptions(parent=self))
        remember(plan, self, [self._add(f"{name}-gpu-pool", plan, host, children)])

    @classmethod
    def within(cls, name: str, plan: Nodes, host: Host, opts: pulumi.ResourceOptions) -> Self:
        """Create the pool inside a stack, which has done the checks, and has the account and the sweep."""
        pool, released = registered(cls, TYPE, name, opts), [pulumi.Alias(parent=opts.parent)]
        pool._add(
            name,
            plan,
            host,
            pulumi.ResourceOptions(parent=pool, depends_on=opts.depends_on, aliases=released),
        )
        return pool

    def _add(self, name: str, plan: Nodes, host: Host, opts: pulumi.ResourceOptions) -> pulumi.Resource:
        gke = plan.cloud
        assert isinstance(gke, Gke) and gke.pools.gpu and plan.compute
        pool = node_pool(name, plan, gke.pools.gpu, host, opts)
        outputs = pool_outputs(plan, gke.pools.gpu, pool, service_account=host.account)
        vars(self).update(outputs, instance_type=plan.compute.instance_type)
        self.register_outputs({**outputs, "instance_type": self.instance_type})
        return pool
