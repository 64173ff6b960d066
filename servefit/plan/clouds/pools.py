"""A cluster's node pools: one for system pods, one for Locust and one for the server."""

import math
import re
from dataclasses import dataclass, field

from servefit.catalog import Machine, pod_room
from servefit.catalog.clusters import cpu_machines
from servefit.load.config.keys import dig
from servefit.plan.compute.compute import Compute
from servefit.plan.context import Context, Stack
from servefit.plan.deployed import Deployed
from servefit.plan.manifests import Manifest, Placement
from servefit.plan.names import digest
from servefit.plan.patches.patch import Patch, patched, patches_for
from servefit.plan.patches.workloads import requested
from servefit.plan.roles import Role
from servefit.problems import Diagnostics, did_you_mean
from servefit.spec.clouds import (
    FLEX_START,
    ON_DEMAND,
    RESERVATION,
    SPOT,
    CloudFacts,
    PoolRules,
    Purchase,
    comes_with_gpus,
)
from servefit.spec.cluster import Cluster
from servefit.spec.kubernetes import Taint
from servefit.spec.stack import Spec
from servefit.spec.units import GIB

POOL_LABEL = "servefit.dev/pool"
NAME_LIMIT = 12  # of an AKS pool
LEAST_VCPUS = 4  # what AKS asks of a system pool
# What each Locust pod requests. The CPU pool is sized by these.
POD_CPU = 1.0  # one process uses one core at most
POD_MEMORY_MIB = 512
KEEP_FOR_CPU, KEEP_FOR_MIB = 0.01, 64

Zones = tuple[str, ...]


@dataclass(frozen=True)
class Pool:
    name: str
    machine_type: str  # what the cloud is sent
    machine: Machine | None
    count: int
    disk_gib: int
    labels: dict[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    zones: Zones = ()
    spot: bool = False
    reservation: str | None = None
    flex_start: bool = False
    has_gpus: bool = False
    deployed: bool = False  # already, so that its size is the autoscaler's business

    @property
    def purchase(self) -> Purchase:
        ways = {SPOT: self.spot, RESERVATION: self.reservation, FLEX_START: self.flex_start}
        return next((name for name, value in ways.items() if value), ON_DEMAND)

    @property
    def placement(self) -> Placement:
        return Placement(self.labels, tuple(taint.toleration() for taint in self.taints))


@dataclass(frozen=True)
class Pools:
    system: Pool | None  # None on the user's cluster
    load: Pool | None  # None without a load test
    gpu: Pool | None  # None for an endpoint, and for a pool of the user's
    server: Placement

    @property
    def created(self) -> list[Pool]:
        return [pool for pool in (self.gpu, self.load, self.system) if pool]

    @property
    def remembered(self) -> dict[str, object]:
        """Return the record that keeps the pools as they are when a default changes."""
        named = {"system": self.system, "load": self.load, "gpu": self.gpu}
        return {
            role: {
                "name": pool.name,
                "machine": pool.machine.name if pool.machine else pool.machine_type,
                "zones": list(pool.zones),
            }
            for role, pool in named.items()
            if pool
        }


def recalled(cluster: Cluster, before: Deployed | None, role: str, key: str) -> object:
    """Return a value of the last deployment's `Pools.remembered`, if that was to the same place."""
    if before is None or not before.has(provider=cluster.provider, location=cluster.location):
        return None
    return before.cloud.get(role, {}).get(key)


def plan_pools(
    context: Context,
    facts: CloudFacts,
    compute: Compute | None,
    labels: dict[str, str],
    gpu_zones: Zones,
    cpu_zones: Zones = (),
) -> Pools:
    spec, stack, diagnostics = context.spec, context.stack, context.diagnostics
    cluster, resource, rules = spec.cluster, spec.resource, facts.pools

    def named(name: object) -> Machine | None:
        return _cpu_machine(context, facts.name, str(name)) if name else None

    asked, default = named(cluster.cpu_instance_type), cpu_machines(facts.name)[0]
    system = load = gpu = None
    if not cluster.existing:
        # AKS cannot change its first pool's machine.
        machine = named(recalled(cluster, stack.deployed, "system", "machine")) or asked or default
        system = Pool("system", machine.cloud_type, machine, 1, rules.cpu_disk_gib, zones=cpu_zones)
    if spec.load_test:
        machine = asked or named(recalled(cluster, stack.deployed, "load", "machine")) or default
        load = _load_pool(context, machine, spec.load_test.workers, rules.cpu_disk_gib, cpu_zones)
    server = Placement()
    if resource.existing_pool:
        usual = [Taint.model_validate(text) for text in (rules.gpu_taint, rules.spot_taint) if text]
        tolerations = tuple(taint.toleration() for taint in (*usual, *resource.taints))
        server = Placement({**labels, rules.name_label: resource.existing_pool}, tolerations)
    elif compute:
        _check_reserved(diagnostics, rules, labels)
        gpu = _gpu_pool(spec, stack, rules, compute, labels, gpu_zones)
        server = gpu.placement
    _check_selectors(context, rules, "server", gpu)
    _check_selectors(context, rules, "loadTest", load)
    return Pools(system, load, gpu, server)


def _cpu_machine(context: Context, cloud: str, name: str) -> Machine:
    """Return the machine for system pods and Locust. After an error it is the default, so that planning goes on."""
    known = {machine.name.lower(): machine for machine in cpu_machines(cloud)}
    names = [machine.name for machine in known.values()]
    machine = context.catalog.machine(name) or known.get(name.lower())
    if machine and machine.cloud == cloud and not machine.gpu and machine.vcpu >= LEAST_VCPUS:
        return machine
    context.diagnostics.error(
        "cluster.cpuInstanceType",
        f"{name} is not a known {cloud} machine with {LEAST_VCPUS} or more vCPUs and no GPU."
        f"{did_you_mean(name, names)} Describe it under `catalog.machines`, or choose from: "
        f"{', '.join(names)}.",
        code="unknown-machine",
    )
    return cpu_machines(cloud)[0]


def _check_selectors(context: Context, rules: PoolRules, role: Role, pool: Pool | None) -> None:
    """The pool would bill while its pods wait for a node."""
    for patch in patches_for(context.spec.pods, role):
        for key, value in (dig(patch.body, "spec", "nodeSelector") or {}).items():
            if (
                pool
                and value
                and pool.labels.get(key) != value
                and not re.fullmatch(rules.reserved_labels, key)
            ):
                hint = " `resource.labelSelector` labels the server's nodes." if role == "server" else ""
                context.diagnostics.error(
                    f"{patch.path}.spec.nodeSelector",
                    f"the pool that the stack creates for these pods has no label {key}={value}. Remove it.{hint}",
                    code="pool-mismatch",
                )


def _name(stack: Stack, role: str, *shape: object) -> str:
    """A pool of another shape gets another name. So it is replaced, where a cloud would refuse or surge."""
    return (role + digest([stack.resource_name, *shape]))[:NAME_LIMIT]


def _load_pool(context: Context, machine: Machine, workers: int, disk_gib: int, zones: Zones) -> Pool:
    count = math.ceil((workers + 1) / _locusts_per_node(context, machine, disk_gib))
    name = _name(context.stack, "load", machine.cloud_type)
    taint = Taint(key="servefit.dev/load", value="true")  # other pods would disturb the measurement
    return Pool(name, machine.cloud_type, machine, count, disk_gib, {POOL_LABEL: name}, (taint,), zones)


def _locusts_per_node(context: Context, machine: Machine, disk_gib: int) -> int:
    """Count the patched Locust pods that a node holds. Any node may also get the `keepFor` pod."""
    patches, node = patches_for(context.spec.pods, "loadTest"), pod_room(machine, disk_gib)

    def pod(name: str, cpu: float, memory_mib: int, its_patches: list[Patch]) -> Manifest:
        container = {"name": name, "resources": {"requests": {"cpu": cpu, "memory": f"{memory_mib}Mi"}}}
        return dict(patched({"spec": {"containers": [container]}}, its_patches).get("spec") or {})

    locust = pod("locust", POD_CPU, POD_MEMORY_MIB, patches)
    keeper = pod("keep-for", KEEP_FOR_CPU, KEEP_FOR_MIB, patches if context.spec.keep_for is not None else [])
    rooms = {"cpu": node.cpu, "memory": node.memory_gib * GIB}
    most = min(
        int((room - requested(keeper, key)) / max(requested(locust, key), least))
        for (key, room), least in zip(rooms.items(), (POD_CPU, POD_MEMORY_MIB * 2**20), strict=True)
    )
    if most < 1 and patches:
        context.diagnostics.error(
            patches[-1].path,
            f"a Locust pod would request {requested(locust, 'cpu'):.2f} CPUs and "
            f"{requested(locust, 'memory') / GIB:.2f} GiB of memory, which is more than {machine.name} has free. "
            "Ask for less, or choose a larger `cluster.cpuInstanceType`.",
            code="pod-too-large",
        )
    return max(1, most)


def _gpu_pool(
    spec: Spec, stack: Stack, rules: PoolRules, compute: Compute, labels: dict[str, str], zones: Zones
) -> Pool:
    machine = compute.machine
    machine_type = machine.cloud_type if machine else compute.instance_type
    has_gpus = bool(machine.gpu_count if machine else comes_with_gpus(machine_type))
    # Untainted, a node would attract system pods, and these would keep the pool from emptying.
    own = [rules.gpu_taint if has_gpus else "servefit.dev/server=true", compute.spot and rules.spot_taint]
    taints = [*(Taint.model_validate(text) for text in own if text), *spec.resource.taints]
    reservation, flex_start = spec.resource.reservation, spec.resource.flex_start
    shape = (compute.instance_type, compute.count, compute.spot, compute.disk_gib, zones)
    name = _name(stack, "gpu", *shape, *filter(None, [reservation, flex_start]))
    return Pool(
        name=name,
        machine_type=machine_type,
        machine=machine,
        count=compute.count,
        disk_gib=compute.disk_gib,
        labels={**labels, POOL_LABEL: name},
        taints=tuple({(taint.key, taint.effect): taint for taint in taints}.values()),
        zones=zones,
        spot=compute.spot,
        reservation=reservation,
        flex_start=flex_start,
        has_gpus=has_gpus,
        deployed=recalled(spec.cluster, stack.deployed, "gpu", "name") == name
        and not stack.has_lost_its_gpus,
    )


def _check_reserved(diagnostics: Diagnostics, rules: PoolRules, labels: dict[str, str]) -> None:
    for key in labels:
        if key == POOL_LABEL or re.fullmatch(rules.reserved_labels, key):
            diagnostics.error(
                "resource.labelSelector",
                f"{key} is reserved, so a new pool cannot be given it. Use a key of your own, such as app.",
                code="reserved-label",
            )
