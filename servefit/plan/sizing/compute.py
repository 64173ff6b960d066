"""The server's nodes: which machine, whether the model fits it, and how many replicas they hold."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from servefit.catalog import Catalog, Machine, Price, allocatable
from servefit.fit import Launch, Requests, Verdict, size_server
from servefit.fit.feature_memory import download_gib
from servefit.fit.feature_rules import model_faults
from servefit.fit.host import PROCESS_GIB, locked_gib
from servefit.plan.context import Context
from servefit.plan.deployed import Deployed
from servefit.plan.model.source import Source
from servefit.plan.model.user_template import gpus_in
from servefit.plan.sizing import fitting, machines
from servefit.plan.sizing.machines import UNLISTED_WITH_GPU
from servefit.plan.sizing.skip_fit import without_fit
from servefit.problems import Diagnostics
from servefit.spec.inference import Inference
from servefit.spec.stack import Spec
from servefit.spec.units import GIB, to_number

UNLISTED_DISK_GIB = 200  # for the image; the weights come on top


@dataclass(frozen=True)
class Compute:
    instance_type: str  # as the catalog spells it
    machine: Machine | None  # None when the catalog lacks it
    count: int
    spot: bool
    launch: Launch  # what the server is started with
    verdict: Verdict | None  # None when the fit could not be checked
    requests: Requests | None
    disk_gib: int
    gpus: int  # of one pod
    pods_per_node: int = 1
    download_gib: float | None = None  # the weights that each pod fetches; None when unknown
    # The cloud's, cheapest first. Slow, and needed only after a stock-out.
    machines_that_fit: Callable[[], list[Machine]] = field(default=list, compare=False, repr=False)
    nodes_per_replica: int = 1

    @property
    def capacity(self) -> int:
        """The most replicas that the nodes hold."""
        return self.count // self.nodes_per_replica * self.pods_per_node

    def nodes_for(self, replicas: int) -> int:
        return math.ceil(replicas / self.pods_per_node) * self.nodes_per_replica

    @property
    def price(self) -> Price | None:
        """Of one node."""
        return self.machine.price(self.spot) if self.machine else None


def plan_compute(context: Context, source: Source, asked: Launch, same_model: bool) -> Compute:
    spec, diagnostics = context.spec, context.diagnostics
    resource, inference, before = spec.resource, spec.inference, context.stack.deployed
    name, machine = _choose_machine(context, source, asked)
    same_setting = same_model and before is not None and before.has(instanceType=name, count=resource.count)
    candidates = list(fitting.launches(asked, before, same_setting))
    gpus = inference.gpus if inference.gpus is not None else gpus_in(inference.template)
    disk_gib = math.ceil(to_number(resource.disk_size) / GIB) if resource.disk_size else None
    if before and before.has(instanceType=name) and (same_model or "diskSize" not in spec.allow_changes):
        disk_gib = disk_gib or before.disk_gib
    model = source.model
    nodes = functools.partial(Compute, name, machine, resource.count, resource.spot)
    if model:
        others = functools.partial(machines.that_fit, spec, context.catalog, model, asked, source.min_gpus)
        fetched = download_gib(model, asked.features) - (0 if source.hub_id else model.weights_gib)
        nodes = functools.partial(nodes, download_gib=fetched, machines_that_fit=others)
    if machine is None:
        if gpus is None:
            gpus = fitting.asked_gpus(inference, source, asked) or int(bool(UNLISTED_WITH_GPU.match(name)))
        tensor = asked.tensor_parallel or gpus // asked.features.data_parallel or None
        launch = replace(candidates[-1], tensor_parallel=tensor)
        if model:
            diagnostics.problems += model_faults(source.loaded or model, asked.features)
        disk_gib = disk_gib or UNLISTED_DISK_GIB + 2 * math.ceil(source.stored_gib or 0)
        return nodes(launch, None, None, disk_gib, gpus)

    verdict, launch, spanned = None, asked, 1
    if inference.skip_fit and source.name:
        launch, used, spanned = without_fit(context, source, machine, candidates[-1])
        gpus = used if gpus is None else gpus
    elif model:
        verdict = fitting.first_that_fits(spec, model, machine, candidates, source.min_gpus)
        fitting.report(context, model, machine, candidates[-1], source, verdict)
        launch, spanned = verdict.launch, verdict.nodes
    if gpus is None:
        gpus = fitting.pod_gpus(spec, source, machine, verdict) if verdict else machine.gpu_count
    pods = _pods_per_node(inference, diagnostics, machine, gpus)
    sized = verdict or (Verdict(launch, gpus, spanned) if source.name and gpus else None)
    one_pod = sized and replace(sized, gpus_per_node=gpus)
    requests = size_server(model, machine, one_pod, disk_gib, source.stored_gib, source.on_disk_gib)
    if machine.cloud and spec.cluster.cloud and not resource.existing_pool:
        diagnostics.problems += requests.problems
    _check_own_requests(inference, diagnostics, machine, verdict, pods)
    _check_offload(inference, diagnostics, sized)
    return nodes(launch, verdict, requests, requests.node_disk_gib, gpus, pods, nodes_per_replica=spanned)


def _choose_machine(context: Context, source: Source, asked: Launch) -> tuple[str, Machine | None]:
    spec, name = context.spec, context.spec.resource.instance_type
    if context.computer:
        machine = context.catalog.machine(context.computer.machine.name)  # with the user's price
        machine = machine and replace(machine, name=context.computer.machine.name, runs_images=False)
    elif name.lower() != "auto":
        machine = machines.look_up(context, name)
    elif kept := _deployed_machine(spec, context.stack.deployed, context.catalog, source, asked):
        name, machine = kept, context.catalog.machine(kept)
    elif spec.inference.skip_fit:
        name, machine = "auto", None
        if spec.cluster.cloud or spec.inference.gpus is None:
            message = "`auto` chooses by the fit, which `skipFit` turns off. Name the machine type."
            context.diagnostics.error(machines.PATH, message)
    elif source.model and spec.cluster.cloud and not spec.resource.existing_pool:
        machine = machines.cheapest_that_fits(context, source.model, asked, source.min_gpus)
    else:
        name, machine = "auto", None
        if source.model or spec.cluster.cloud:
            why = (
                "choose nodes that exist already" if source.model else "choose without a `preset` or `model`"
            )
            context.diagnostics.error(
                machines.PATH,
                f"`auto` cannot {why}. Name their machine type, or describe them under `catalog.machines`.",
            )
    return (machine.name if machine else name), machine


def _deployed_machine(
    spec: Spec, before: Deployed | None, catalog: Catalog, source: Source, asked: Launch
) -> str | None:
    """`auto` keeps its machine whatever the prices do. With leave to change, it keeps one that still fits."""
    if not before or not before.has(provider=spec.cluster.provider, endpoint=False):
        return None
    name: str = before.guarded["instanceType"]
    if "instanceType" not in spec.allow_changes:
        return name
    machine = catalog.machine(name)
    if not (before.auto_machine and machine and source.model) or spec.inference.skip_fit:
        return None
    return (
        name if fitting.first_that_fits(spec, source.model, machine, [asked], source.min_gpus).fits else None
    )


def _pods_per_node(inference: Inference, diagnostics: Diagnostics, machine: Machine, gpus: int) -> int:
    share_gib = inference.gpu_memory
    if gpus > machine.gpu_count:
        path = "inference.template" if inference.gpus is None else "inference.gpus"
        diagnostics.error(
            path, f"a pod asks for {gpus} GPUs, more than {machine.label} has. Ask for fewer.", misfit=True
        )
    elif share_gib and (not machine.gpu or share_gib > machine.gpu.memory_gib):
        diagnostics.error(
            "inference.gpuMemory",
            f"no GPU of {machine.label} has {share_gib} GiB. Ask for less.",
            misfit=True,
        )
    elif share_gib and machine.gpu:
        by_compute = 100 // (inference.gpu_core or 1)
        return machine.gpu_count * min(int(machine.gpu.memory_gib // share_gib), by_compute)
    elif gpus:
        return machine.gpu_count // gpus
    return 1


def _check_offload(inference: Inference, diagnostics: Diagnostics, sized: Verdict | None) -> None:
    """The fit has checked the node's RAM, of which a pod may get less."""
    if inference.memory and sized and to_number(inference.memory) / GIB < (needed := locked_gib(sized)):
        message = (
            f"with what it offloads, the server needs {needed:.0f} GiB. Ask for more, or leave it unset."
        )
        diagnostics.error("inference.memory", message, misfit=True)
    elif (
        inference.memory and sized and sized.gpus_per_node and to_number(inference.memory) / GIB < PROCESS_GIB
    ):
        message = (
            f"the server will probably be killed, as each of its processes takes about {PROCESS_GIB} GiB of RAM. "
            "Ask for more, or leave it unset."
        )
        diagnostics.warn("inference.memory", message)


def _check_own_requests(
    inference: Inference, diagnostics: Diagnostics, machine: Machine, verdict: Verdict | None, pods: int
) -> None:
    room = allocatable(machine, 0)
    asked = {
        "cpu": (inference.cpu, room.cpu, 1, "CPUs"),
        "memory": (inference.memory, room.memory_gib, GIB, "GiB"),
    }
    for key, (quantity, most, unit, units) in asked.items():
        if quantity and to_number(quantity) / unit > most / pods:
            diagnostics.error(
                f"inference.{key}",
                f"{quantity} is more than the {most / pods:.1f} {units} that {machine.name} can allocate to each of "
                f"its {pods} pod(s). Ask for less, or leave it unset.",
                misfit=True,
            )
    if verdict and inference.memory and not verdict.gpus_per_node:
        needed = verdict.budget.weights + verdict.budget.overhead + verdict.budget.needed
        if to_number(inference.memory) / GIB < needed:
            message = (
                f"without a GPU the model takes {needed:.1f} GiB of it. Ask for more, or leave it unset."
            )
            diagnostics.error("inference.memory", message, misfit=True)
