"""The plan for each cloud of spec/clouds.py: that of `gke` is `plan_gke` in gke/plan.py, and so on."""

from importlib import import_module

from servefit.plan.clouds.cloud import Cloud
from servefit.plan.compute.compute import Compute
from servefit.plan.context import Context

__all__ = ["Cloud", "plan_cloud"]


def plan_cloud(context: Context, compute: Compute | None, labels: dict[str, str]) -> Cloud:
    """Plan the stack's cloud, given the server's nodes (None for an endpoint) and their labels."""
    name = context.spec.cluster.provider
    cloud: Cloud = getattr(import_module(f".{name}.plan", __name__), f"plan_{name}")(context, compute, labels)
    return cloud
