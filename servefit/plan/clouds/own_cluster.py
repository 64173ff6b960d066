"""Whether the user's cluster and pool can carry the stack. Each cloud supplies their description."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from servefit.plan.clouds.pools import Pool
from servefit.plan.compute.compute import Compute
from servefit.plan.manifests import Placement
from servefit.problems import Diagnostics, did_you_mean
from servefit.spec.clouds import PoolRules
from servefit.spec.kubernetes import Taint

PATH = "cluster.existing"
OLDEST = "1.31"  # the first version that heeds a Job's success policy


@dataclass(frozen=True)
class OwnPool:
    machine_type: str
    labels: Mapping[str, str]
    taints: Sequence[Taint]
    gpus: tuple[str, int] | None = None  # their type and count, where the cloud lists them


def _is_older(version: str, than: str) -> bool:
    ours, theirs = ([int(part) for part in re.findall("[0-9]+", each)[:2]] for each in (version, than))
    return ours < theirs


def check_version(diagnostics: Diagnostics, name: str, version: str) -> None:
    if _is_older(version, OLDEST):
        diagnostics.error(
            PATH, f"{name} runs {version}. Upgrade it to {OLDEST} or later.", code="cluster-version"
        )


def check_version_for(diagnostics: Diagnostics, pool: Pool | None, version: str) -> None:
    """Report a cluster that is too old for the machine of a pool that it does not have yet."""
    machine = pool.machine if pool and not pool.deployed else None
    if machine and machine.oldest_kubernetes and _is_older(version, machine.oldest_kubernetes):
        diagnostics.error(
            "resource.instanceType",
            f"{machine.name} needs Kubernetes {machine.oldest_kubernetes} or later, and the cluster runs "
            f"{version}. Upgrade the cluster, or choose another machine.",
            code="cluster-version",
        )


def check_pool(
    diagnostics: Diagnostics,
    name: str,
    pools: Mapping[str, OwnPool],
    rules: PoolRules,
    compute: Compute | None,
    server: Placement,
) -> None:
    if (pool := pools.get(name)) is None:
        message = f"the cluster has no pool {name}.{did_you_mean(name, pools)} It has: {', '.join(pools)}."
        diagnostics.error("resource.existingPool", message, code="unknown-pool")
        return
    if compute and not _is_planned(pool, compute):
        gpus = f" with {pool.gpus[1]} x {pool.gpus[0]}" if pool.gpus else ""
        diagnostics.error(
            "resource.instanceType",
            f"the fit is for {compute.instance_type}, but the pool {name} has {pool.machine_type}{gpus}. Name that.",
            code="pool-mismatch",
        )
    for key, value in server.node_selector.items():
        unlisted = value if re.fullmatch(rules.reserved_labels, key) else None  # the cloud adds those
        if pool.labels.get(key, unlisted) != value:
            message = f"the pool {name} has no label {key}={value}. Remove it here, or add it there."
            diagnostics.error("resource.labelSelector", message, code="pool-mismatch")
    for taint in pool.taints:
        if not _is_tolerated(taint, server):
            message = f"the pool {name} has the taint {taint.key}={taint.value}:{taint.effect}. Add it here."
            diagnostics.error("resource.taints", message, code="pool-mismatch")


def _is_planned(pool: OwnPool, compute: Compute) -> bool:
    machine = compute.machine
    if pool.machine_type.lower() != (machine.cloud_type if machine else compute.instance_type).lower():
        return False
    if machine and machine.gpu and machine.takes_attached_gpus:
        return pool.gpus == (machine.gke_accelerator, machine.gpu_count)
    return True


def _is_tolerated(taint: Taint, server: Placement) -> bool:
    any_value = {"key": taint.key, "operator": "Exists", "effect": taint.effect}
    return taint.effect == "PreferNoSchedule" or any(
        each in (taint.toleration(), any_value) for each in server.tolerations
    )


def identity_use(has_test: bool, reads_weights: bool) -> str:
    """Say what the stack needs the cluster's workload identity for, if anything."""
    uses = {"the server reads its weights": reads_weights, "the load test stores its results": has_test}
    return " and ".join(use for use, applies in uses.items() if applies)
