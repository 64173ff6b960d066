"""What is left of a node for pods, once its cloud has taken its share."""

from dataclasses import dataclass

from servefit.catalog.hardware import Machine
from servefit.spec.clouds import CLOUD_OF, SELLERS

EVICTION_GIB = 100 / 1024
# For the DaemonSets of every node: logging, networking, storage and the like.
SYSTEM_PODS_CPU, SYSTEM_PODS_GIB = 0.6, 1.0


@dataclass(frozen=True)
class Allocatable:
    cpu: float
    memory_gib: float
    disk_gib: float


def allocatable(machine: Machine, disk_gib: float) -> Allocatable:
    """Return what the node reports. A machine of no known cloud gets the least that any provider leaves."""
    sellers = [SELLERS[machine.cloud]] if machine.cloud else [*CLOUD_OF.values()]
    rules, ram, vcpu = [each.nodes for each in sellers], machine.least_ram_gib, machine.vcpu
    return Allocatable(
        min(vcpu - each.reserved_cpu(vcpu) for each in rules),
        min(ram * each.visible_ram - each.reserved_gib(ram, vcpu) - EVICTION_GIB for each in rules),
        min(each.disk_gib(disk_gib, machine.local_ssds) for each in rules),
    )


def pod_room(machine: Machine, disk_gib: float = 0) -> Allocatable:
    """Return what a stack's pods may request of a node, beside the cloud's own pods."""
    node, cpu, gib = allocatable(machine, disk_gib), SYSTEM_PODS_CPU, SYSTEM_PODS_GIB
    if machine.cloud and machine.gpu:
        rules = SELLERS[machine.cloud].nodes
        cpu, gib = cpu + rules.gpu_pods_cpu, gib + rules.gpu_pods_gib
    return Allocatable(max(0.1, node.cpu - cpu), max(0.25, node.memory_gib - gib), node.disk_gib)
