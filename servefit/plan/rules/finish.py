"""The last step of planning on a cluster, which is the same for every kind of server."""

from dataclasses import replace

from servefit.plan.context import Context
from servefit.plan.loadtest.job import LoadJob
from servefit.plan.manifests import Placement
from servefit.plan.names import digest
from servefit.plan.patches.patch import patches_for
from servefit.plan.patches.workloads import labelled
from servefit.plan.rules.apply import check_patches, with_patches
from servefit.plan.rules.built_in import job_objects, reaper_objects
from servefit.plan.rules.knative import allow_patches
from servefit.plan.rules.network import server_policy, uses_knative
from servefit.plan.server.add_ons import AddOns
from servefit.plan.server.server import Server
from servefit.plan.sizing.compute import Compute
from servefit.spec.stack import Spec

RULES_LABEL = "servefit.dev/rules"


def marked_placement(context: Context, placement: Placement) -> Placement:
    """With a digest of the patches and labels, so that changing them makes a new revision of the server."""
    patches = [patch.body for patch in patches_for(context.spec.pods, "server")]
    labels = context.spec.labels if context.stack.server_labels is None else context.stack.server_labels
    if not patches and not labels:
        return placement
    return replace(placement, labels={**placement.labels, RULES_LABEL: digest([patches, labels])})


def marked_for_test(spec: Spec, server: Server) -> Server:
    """A Job's pods cannot change in place. Whatever changes them runs the test again, so its hash changes too."""
    patches = [patch.body for patch in patches_for(spec.pods, "loadTest")]
    rules = [patches, spec.labels, spec.cluster.network_policy]
    return replace(server, revision=digest([server.revision, rules])) if any(rules) else server


def check_objects(context: Context, compute: Compute | None, server: Server, job: LoadJob | None) -> None:
    spec = context.spec
    load = [*job_objects(job), *reaper_objects(job)] if job and patches_for(spec.pods, "loadTest") else []
    check_patches(spec, context.diagnostics, compute, {"server": server.objects, "loadTest": load})


def finished_server(context: Context, server: Server) -> Server:
    spec, bodies = context.spec, list(server.objects)
    if bodies and spec.cluster.network_policy:
        bodies.append(server_policy(spec, context.namespace, context.server_name, context.load_name))
    patches = patches_for(spec.pods, "server")
    return replace(
        server, objects=tuple(with_patches(labelled(body, spec.labels), patches) for body in bodies)
    )


def finished_add_ons(context: Context, add_ons: AddOns) -> AddOns:
    spec = context.spec
    if uses_knative(spec):
        add_ons = allow_patches(add_ons, patches_for(spec.pods, "server"), context.diagnostics)
    steps = (labelled(step, spec.labels) if isinstance(step, dict) else step for step in add_ons.steps)
    return replace(add_ons, steps=tuple(steps))
