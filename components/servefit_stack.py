"""The whole job, in order: site, server, load test."""

from typing import Any

import pulumi

from servefit.plan import Plan
from servefit.plan.describe import page_of

from .add_ons import add_ons
from .inference_server import InferenceServer
from .keep_for import keep_for
from .load_test import LoadTest
from .objects import with_namespace
from .planning import remember, remember_serving
from .site import prepare_site


class ServeFit(pulumi.ComponentResource):
    """Creates all that a plan describes: the cluster, its pools, the image, the server and the test."""

    outputs: dict[str, pulumi.Input[Any]]  # what a program exports

    def __init__(self, name: str, plan: Plan, opts: pulumi.ResourceOptions | None = None) -> None:
        build_site = prepare_site(plan, opts)  # may refuse, so it comes before anything is registered
        super().__init__("servefit:index:ServeFit", name, None, opts)
        children = pulumi.ResourceOptions(parent=self)
        site = with_namespace(name, plan, build_site(name, self), self)
        self.outputs = {"url": plan.server.target.url, **site.outputs}
        if site.provider:
            self.outputs["namespace"] = plan.namespace

        # Recorded as soon as the pool exists, so that the guard holds after a failed update too.
        first = [remember(plan, self, site.gpu_pool), *add_ons(name, plan, site, self)]
        first += keep_for(name, plan, site, self)
        if plan.server.record:
            site = site.after(InferenceServer.within(f"{name}-server", plan, site.after(*first), children))
        if plan.run:
            test = LoadTest.within(f"{name}-load", plan, site, children)
            site = site.after(test)
            self.outputs |= {"result": test.result, "verdict": test.verdict}
            if not plan.run.test.autostart:
                self.outputs["page"] = page_of(plan)
        remember_serving(plan, self, site.ready)
        self.register_outputs(self.outputs)
