"""Ends the server's billing from inside the cluster."""

import pulumi

from servefit.plan import Plan
from servefit.plan.objects import keep_for_objects

from .objects import Objects
from .site import Site


class KeepFor(pulumi.ComponentResource):
    """A pod that scales the server to zero `keepFor` after the test. It must not wait for the server."""

    def __init__(self, name: str, plan: Plan, site: Site, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("servefit:index:KeepFor", name, None, opts)
        objects = Objects(name, self, site)
        bodies = objects.planned(plan, keep_for_objects)
        objects.add_all(bodies, [*site.load_needs, *site.ready])
        self.register_outputs({})


def keep_for(name: str, plan: Plan, site: Site, parent: pulumi.Resource) -> list[pulumi.Resource]:
    """Returns the component in a list, which is empty if the plan has no `keepFor` pod."""
    if not (plan.job and plan.job.keep_for):
        return []
    return [KeepFor(f"{name}-keep-for", plan, site, pulumi.ResourceOptions(parent=parent))]
