"""Whether a cluster that the stack creates enforces NetworkPolicies."""

from servefit.plan.clouds.pools import recalled
from servefit.plan.context import Context

REMEMBERED = {"network": {"enforces_policies": True}}


def enforces_policies(context: Context) -> bool:
    """It is decided when the cluster is created, since a change would replace the cluster or all its nodes."""
    cluster, before = context.spec.cluster, context.stack.deployed
    if cluster.existing:
        return False
    if not recalled(cluster, before, "system", "name"):
        return cluster.network_policy
    enforces = bool(recalled(cluster, before, "network", "enforces_policies"))
    if cluster.network_policy and not enforces:
        context.diagnostics.error(
            "cluster.networkPolicy",
            "this stack's cluster was created without it, and would ignore the policies. Destroy the stack "
            "first, or remove this.",
        )
    return enforces
