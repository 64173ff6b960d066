"""The controllers that the server needs."""

import pulumi

from servefit.plan import Plan
from servefit.plan.server.add_ons import Chart

from .objects import Objects
from .site import Site, configured_site

TYPE = "servefit:index:AddOns"
INSTALL_S = 900  # a node may have to come up first


class AddOns(pulumi.ComponentResource):
    """cert-manager, Knative, KServe and LeaderWorkerSet, as far as the plan installs them."""

    def __init__(self, name: str, plan: Plan, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__(TYPE, name, None, opts)
        _install(name, plan, configured_site(name, plan, self), self)


def add_ons(name: str, plan: Plan, site: Site, parent: pulumi.Resource) -> list[pulumi.Resource]:
    """Installs the plan's add-ons on a site, and returns what to wait for."""
    if not plan.add_ons.steps:
        return []
    group = pulumi.ComponentResource(TYPE, f"{name}-add-ons", None, pulumi.ResourceOptions(parent=parent))
    _install(f"{name}-add-ons", plan, site, group)
    return [group]


def _install(name: str, plan: Plan, site: Site, group: pulumi.ComponentResource) -> None:
    after, retained = list(site.ready), plan.add_ons.retained
    for step in plan.add_ons.steps:
        if isinstance(step, Chart):
            opts = pulumi.ResourceOptions(
                parent=group,
                provider=site.provider,
                depends_on=after,
                retain_on_delete=retained,
                deleted_with=site.cluster,
            )
            after = [_release(name, step, opts)]
        else:
            after = [Objects(name, group, site).add(step, after, retain_on_delete=retained)]
    group.register_outputs({})


def _release(prefix: str, chart: Chart, opts: pulumi.ResourceOptions) -> pulumi.Resource:
    """Returns a Release, since a Chart's preview fails on kinds that an earlier chart is yet to install."""
    from pulumi_kubernetes.helm.v3 import Release  # slow to import, and most stacks install nothing

    return Release(
        f"{prefix}-{chart.name}",
        name=chart.name,
        chart=chart.chart,
        version=chart.version,
        repository_opts={"repo": chart.repository} if chart.repository else None,
        namespace=chart.namespace,
        create_namespace=True,
        values=chart.values,
        timeout=INSTALL_S,
        opts=opts,
    )
