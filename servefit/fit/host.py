"""The CPU, RAM and disk that a server pod asks of its node."""

import math
from dataclasses import dataclass

from servefit.catalog import Machine, Model, allocatable, pod_room
from servefit.fit.engines import ENGINES
from servefit.fit.feature_memory import download_gib
from servefit.fit.features import Features
from servefit.fit.result import FitResult
from servefit.problems import Problem

# vLLM runs an API server and a scheduler, and one worker for each GPU. Weights are mapped, not copied.
SERVER_PROCESSES = 2
PROCESS_GIB = 2.5
VCPU_PER_PROCESS = 2  # each wants a physical core
SHM_GIB_PER_GPU = 1
PINNED_ROUNDING = 2  # PyTorch rounds each tensor in pinned memory up to a power of two

SCRATCH_GIB = 5  # compile caches and logs
DOWNLOAD_SLACK = 1.1
DISKS_GIB = range(100, 4001, 50)


@dataclass(frozen=True)
class PodRequests:
    cpu_millis: int
    memory_mib: int  # shm_mib included, since a memory-backed volume counts against the pod
    shm_mib: int
    ephemeral_gib: int
    node_disk_gib: int
    problems: tuple[Problem, ...] = ()  # when the disk is too small


def _needed_gib(gpus: int, verdict: FitResult | None) -> float:
    if verdict and not gpus:
        return verdict.budget.weights + verdict.budget.overhead + verdict.budget.needed
    needed = _processes(gpus, verdict) * PROCESS_GIB + gpus * SHM_GIB_PER_GPU
    if not verdict:
        return needed
    return (
        needed
        + _offloaded_cache_gib(verdict)
        + PINNED_ROUNDING * _offloaded_gib(verdict)
        + gpus * verdict.budget.adapters
        + _ngrams_gib(verdict)
    )


def _ranks(verdict: FitResult) -> int:
    """Returns the number of data-parallel ranks in one pod."""
    return max(1, verdict.launch.features.data_parallel // verdict.nodes)


def _processes(gpus: int, verdict: FitResult | None) -> int:
    return gpus + (verdict.launch.features.api_servers + _ranks(verdict) if verdict else SERVER_PROCESSES)


def _offloaded_gib(verdict: FitResult) -> float:
    """Returns the weights that a pod offloads. Without a budget, that is as much as the flag allows."""
    budget = verdict.budget
    return verdict.gpus_per_node * (budget.offloaded if budget.total else verdict.launch.features.offload_gib)


def _offloaded_cache_gib(verdict: FitResult) -> float:
    return verdict.launch.features.cache_offload_gib * _ranks(verdict)


def _ngrams_gib(verdict: FitResult) -> float:
    """Returns a pod's n-gram tables. Each data-parallel rank has a copy, since /dev/shm is too small to share one."""
    gpus = (verdict.launch.tensor_parallel or 1) * _ranks(verdict)
    return min(gpus, verdict.gpus_per_node) * verdict.budget.ngrams


def locked_gib(verdict: FitResult) -> float:
    """Returns the least RAM with which a server that keeps weights or cache there can start, or else 0."""
    offloaded = _offloaded_gib(verdict) + _offloaded_cache_gib(verdict) + _ngrams_gib(verdict)
    return offloaded + _processes(verdict.gpus_per_node, verdict) * PROCESS_GIB if offloaded else 0


def offload_error(machine: Machine, verdict: FitResult) -> Problem | None:
    share = verdict.gpus_per_node / machine.gpu_count if machine.gpu_count else 1
    if (needed := locked_gib(verdict)) <= (memory := pod_room(machine).memory_gib * share):
        return None
    what, remedy = (
        ("its n-gram tables", "Choose")
        if verdict.budget.ngrams
        else ("what it offloads", "Offload less, or choose")
    )
    return Problem(
        "resource.instanceType",
        f"with {what}, the server needs {needed:.0f} GiB of RAM, and {machine.name} leaves its pod "
        f"{memory:.0f}. {remedy} a size with more RAM.",
        misfit=True,
        code="too-little-ram",
    )


def host_warning(machine: Machine, verdict: FitResult) -> Problem | None:
    gpus = verdict.gpus_per_node
    needed, memory, cpu = _needed_gib(gpus, verdict), pod_room(machine).memory_gib, pod_room(machine).cpu
    if not gpus or (needed <= memory and gpus + 1 <= cpu):
        return None
    return Problem(
        "resource.instanceType",
        f"the server wants {needed:.1f} GiB of RAM and {gpus + 1} CPUs, and {machine.name} leaves a pod "
        f"{memory:.1f} GiB and {cpu:.1f}. It may be slow or be killed; choose a larger size.",
        code="small-host",
    )


def _disk(machine: Machine, needed_gib: float, asked_gib: int | None) -> tuple[int, tuple[Problem, ...]]:
    least = next((size for size in DISKS_GIB if allocatable(machine, size).disk_gib >= needed_gib), None)
    size = asked_gib or least or DISKS_GIB[0 if machine.local_ssds else -1]
    left = allocatable(machine, size).disk_gib
    if left >= needed_gib:
        return size, ()
    disk = "its local SSDs leave" if machine.local_ssds else f"a disk of {size} GiB leaves"
    remedy = f"Use {least} GiB or more." if least else "Choose a larger machine or a smaller model."
    cause = f"the image and the weights take {needed_gib:.0f} GiB, and on {machine.name} {disk} {left:.0f}."
    return size, (Problem("resource.diskSize", f"{cause} {remedy}", misfit=True, code="disk-too-small"),)


def size_server(
    model: Model | None,
    machine: Machine,
    verdict: FitResult | None,
    disk_gib: int | None = None,
    stored_gib: float | None = None,
    on_disk_gib: float | None = None,
) -> PodRequests:
    """Returns what the server's pod requests, and the node's disk size.

    With neither a model nor `stored_gib`, the disk is chosen for as much as the GPUs could hold.
    `on_disk_gib` is what the pod downloads, where that differs from the weights that it loads.
    """
    gpus = verdict.gpus_per_node if verdict else machine.gpu_count
    share = gpus / machine.gpu_count if gpus and machine.gpu_count else 1
    unknown_weights = 0 if disk_gib or not machine.gpu else machine.gpu.memory_gib * gpus
    features = verdict.launch.features if verdict else Features()
    weights = download_gib(model, features) if model else stored_gib or unknown_weights
    ephemeral = math.ceil((weights if on_disk_gib is None else on_disk_gib) * DOWNLOAD_SLACK + SCRATCH_GIB)
    engine = ENGINES.get(verdict.launch.engine if verdict else "", ENGINES["vllm"])
    node_disk, problems = _disk(machine, ephemeral + engine.image_gib, disk_gib)

    # A cloud's GPU node is ours alone. Any other may also run the load test.
    cpu = min(
        _processes(gpus, verdict) * VCPU_PER_PROCESS,
        pod_room(machine).cpu * share * (1 if machine.cloud else 0.5),
    )
    page_cache = weights if gpus and machine.cloud else 0
    memory = min(_needed_gib(gpus, verdict) + page_cache, pod_room(machine).memory_gib * share)
    shm = min(gpus * SHM_GIB_PER_GPU or 1 / 16, memory / 4) + (
        _offloaded_cache_gib(verdict) if verdict else 0
    )
    return PodRequests(int(cpu * 1000), int(memory * 1024), int(shm * 1024), ephemeral, node_disk, problems)
