"""Whether a patched server still has room on its node, and its model room in the container."""

from collections.abc import Iterator

from servefit.catalog import pod_room
from servefit.fit.host import PROCESS_GIB, locked_gib
from servefit.plan.manifests import Manifest
from servefit.plan.patches.requests import amount, quantities, requested
from servefit.plan.sizing.compute import Compute
from servefit.spec.units import GIB


def lacks_of_room(before: Manifest, after: Manifest, compute: Compute) -> Iterator[str]:
    """Takes the pod's spec before and after the patches."""
    if machine := compute.machine:
        node = pod_room(machine, compute.disk_gib)
        rooms = {
            "cpu": (node.cpu, 1, "CPUs"),
            "memory": (node.memory_gib, GIB, "GiB of memory"),
        }
        if machine.cloud:  # the disks of other machines are not known
            rooms["ephemeral-storage"] = (node.disk_gib, GIB, "GiB of disk")
        for resource, (room, unit, units) in rooms.items():
            was, now = (requested(pod, resource) / unit for pod in (before, after))
            if now > max(was, most := room / compute.pods_per_node):
                yield (
                    f"the server's pod would request {now:.2f} {units}, and {machine.name} has {most:.2f} for each "
                    f"of its {compute.pods_per_node} pod(s). Ask for less, here or for the container `main`."
                )
    for resource, (needed, use) in _needs(before, compute).items():
        was, now = (_limit(pod, resource) for pod in (before, after))
        if now != was and 0 < now < needed:
            yield f"limits the server's {resource} to {now:.1f} GiB, and {use} {needed:.1f}. Raise it."


def _needs(pod: Manifest, compute: Compute) -> dict[str, tuple[float, str]]:
    """In GiB, below which Kubernetes would kill the server."""
    needs = {
        "ephemeral-storage": (requested(pod, "ephemeral-storage") / GIB, "its downloads and caches take")
    }
    if (verdict := compute.verdict) and compute.gpus:
        needs["memory"] = max(locked_gib(verdict), PROCESS_GIB), "it needs at least"
    elif verdict:
        budget = verdict.budget
        needs["memory"] = budget.weights + budget.overhead + budget.needed, "without a GPU the model takes"
    return needs


def _limit(pod: Manifest, resource: str) -> float:
    """In GiB, or zero without one."""
    limits = (amount(quantities(each, "limits").get(resource, 0)) for each in (pod, pod["containers"][0]))
    return min(filter(None, limits), default=0) / GIB
