"""What lets `destroy` reach the GPUs when Kubernetes does not answer, or the state has lost sight of them."""

from pulumi.dynamic import Resource

from servefit.load.config.keys import dig
from servefit.plan import Plan

HOLDING_KINDS = ("Ingress", "Gateway", "PersistentVolumeClaim")


class Sweep(Resource, module="servefit", name="Sweep"):
    """Takes a `SweepProvider`. What depends on it is deleted before it asks the cloud."""


def holds_cloud_resources(plan: Plan) -> bool:
    """A load balancer or a disk can outlive its cluster, so its object must be deleted in earnest."""
    own = plan.job.user_objects if plan.job else ()
    return bool(plan.spec.inference.expose) or any(
        each["kind"] in HOLDING_KINDS or dig(each, "spec", "type") == "LoadBalancer" for each in own
    )


def forgets_unreachable(plan: Plan) -> bool:
    """Whether objects that cannot be reached leave the state, so that the GPU pool behind them can go.

    Not on the user's pool, where a forgotten server would keep its GPUs.
    """
    if not plan.cloud:
        return False
    return bool(plan.cloud.pools.gpu) if plan.spec.cluster.existing else holds_cloud_resources(plan)
