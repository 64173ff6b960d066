"""The server's nodes: which machine, whether the model fits it, and how many replicas they hold."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from servefit.catalog import Machine, Price, pod_room
from servefit.fit import EngineArgs, FitResult, PodRequests, size_server
from servefit.fit.feature_memory import download_gib
from servefit.fit.feature_rules import model_errors
from servefit.fit.host import PROCESS_GIB, locked_gib
from servefit.load.traffic.stream import Traffic
from servefit.plan.compute import fitting
from servefit.plan.compute.machines import machines_that_fit, plan_layout, plan_machine
from servefit.plan.compute.skip_fit import without_fit
from servefit.plan.context import Context
from servefit.plan.model.source import Source
from servefit.plan.model.user_template import gpus_in
from servefit.problems import Diagnostics
from servefit.sizing import Fleet, request_for
from servefit.spec.clouds import comes_with_gpus
from servefit.spec.inference import Inference
from servefit.spec.units import GIB, to_number

UNLISTED_DISK_GIB = 200  # for the image; the weights come on top


@dataclass(frozen=True)
class Compute:
    instance_type: str  # as the catalog spells it
    machine: Machine | None  # None when the catalog lacks it
    count: int
    spot: bool
    launch: EngineArgs  # what the server is started with
    verdict: FitResult | None  # None when the fit could not be checked
    requests: PodRequests | None
    disk_gib: int
    gpus: int  # of one pod
    pods_per_node: int = 1
    download_gib: float | None = None  # the weights that each pod fetches; None when unknown
    # The location's, cheapest first. Slow, and needed only when a machine is sold out.
    machines_that_fit: Callable[[], list[Machine]] = field(default=list, compare=False, repr=False)
    nodes_per_replica: int = 1
    price: Price | None = None  # of one node

    def smallest(self, replica_capacity: float = 0) -> Fleet:
        """Returns one node full of replicas, or the nodes of one replica."""
        return Fleet(self.pods_per_node, self.nodes_per_replica, self.pods_per_node * replica_capacity)

    @property
    def capacity(self) -> int:
        """The most replicas that the nodes hold."""
        return self.smallest().with_nodes(self.count).replicas

    def nodes_for(self, replicas: int) -> int:
        return self.smallest().with_replicas(replicas).nodes


def plan_compute(
    context: Context,
    source: Source,
    asked: EngineArgs,
    same_model: bool,
    traffic: Traffic | None = None,
    most_usd_hour: float = math.inf,
) -> Compute:
    """Returns the nodes for the traffic. An `auto` machine costs at most `most_usd_hour` for all of them."""
    spec, diagnostics, model = context.spec, context.diagnostics, source.model
    resource, inference, before = spec.resource, spec.inference, context.stack.deployed
    history = fitting.History(asked, before)
    chosen = history.keeping(asked, "engine_version")
    is_ours = not (inference.command or inference.triton or inference.skip_fit or inference.gpu_memory)
    traffic = traffic if is_ours else None
    request = request_for(spec, context.catalog, model, chosen, source.min_gpus, traffic) if model else None
    request = replace(request, on_disk_gib=source.on_disk_gib) if request else None
    name, machine = plan_machine(context, request, most_usd_hour)
    same_machine = same_model and before is not None and before.has(instanceType=name)
    if request and machine and is_ours and not context.computer:
        chosen = plan_layout(request, machine, history.layout(chosen) if same_machine else None)
    same_nodes = same_machine and before is not None and before.has(count=resource.count)
    launches = history.launches(chosen) if same_nodes else [chosen]
    gpus = inference.gpus if inference.gpus is not None else gpus_in(inference.template)
    disk_gib = _fixed_disk_gib(context, name, same_model)
    price = machine.price_in(spec.cluster.location, resource.purchase) if machine else None
    nodes = functools.partial(Compute, name, machine, resource.count, resource.spot, price=price)
    if request:
        fetched = download_gib(request.model, asked.features) - (
            0 if source.hub_id else request.model.weights_gib
        )
        others = functools.partial(machines_that_fit, request)
        nodes = functools.partial(nodes, download_gib=fetched, machines_that_fit=others)
    if machine is None:
        if gpus is None:
            gpus = fitting.asked_gpus(inference, source, asked) or int(comes_with_gpus(name))
        tensor = asked.tensor_parallel or gpus // asked.features.data_parallel or None
        launch = replace(chosen, tensor_parallel=tensor)
        if model:
            diagnostics.problems += model_errors(source.loaded or model, asked.features)
        disk_gib = disk_gib or UNLISTED_DISK_GIB + 2 * math.ceil(source.stored_gib or 0)
        return nodes(launch, None, None, disk_gib, gpus)

    verdict, launch, spanned = None, asked, 1
    if inference.skip_fit and source.name:
        launch, used, spanned = without_fit(context, source, machine, chosen)
        gpus = used if gpus is None else gpus
    elif request:
        verdict = fitting.first_that_fits(spec, request.model, machine, launches, source.min_gpus)
        fitting.report(context, request, machine, source, verdict)
        launch, spanned = verdict.launch, verdict.nodes
    if gpus is None:
        gpus = fitting.pod_gpus(spec, source, machine, verdict) if verdict else machine.gpu_count
    pods = _pods_per_node(inference, diagnostics, machine, gpus)
    sized = verdict or (FitResult(launch, gpus, spanned) if source.name and gpus else None)
    one_pod = sized and replace(sized, gpus_per_node=gpus)
    requests = size_server(model, machine, one_pod, disk_gib, source.stored_gib, source.on_disk_gib)
    if machine.cloud and spec.cluster.cloud and not resource.existing_pool:
        diagnostics.problems += requests.problems
    _check_own_requests(inference, diagnostics, machine, verdict, pods)
    _check_offload(inference, diagnostics, sized)
    return nodes(launch, verdict, requests, requests.node_disk_gib, gpus, pods, nodes_per_replica=spanned)


def _fixed_disk_gib(context: Context, instance_type: str, same_model: bool) -> int | None:
    """Returns the size of the disk that the stack names or has deployed, or None if it may be chosen."""
    spec, before = context.spec, context.stack.deployed
    if spec.resource.disk_size:
        return math.ceil(to_number(spec.resource.disk_size) / GIB)
    is_kept = same_model or "diskSize" not in spec.allow_changes
    return before.disk_gib if before and before.has(instanceType=instance_type) and is_kept else None


def _pods_per_node(inference: Inference, diagnostics: Diagnostics, machine: Machine, gpus: int) -> int:
    share_gib = inference.gpu_memory
    if gpus > machine.gpu_count:
        path = "inference.template" if inference.gpus is None else "inference.gpus"
        diagnostics.error(
            path,
            f"a pod asks for {gpus} GPUs, more than {machine.label} has. Ask for fewer.",
            code="too-many-gpus",
            misfit=True,
        )
    elif share_gib and (not machine.gpu or share_gib > machine.gpu.memory_gib):
        diagnostics.error(
            "inference.gpuMemory",
            f"no GPU of {machine.label} has {share_gib} GiB. Ask for less.",
            code="too-much-gpu-memory",
            misfit=True,
        )
    elif share_gib and machine.gpu:
        by_compute = 100 // (inference.gpu_core or 1)
        return machine.gpu_count * min(int(machine.gpu.memory_gib // share_gib), by_compute)
    elif gpus:
        return machine.gpu_count // gpus
    return 1


def _check_offload(inference: Inference, diagnostics: Diagnostics, sized: FitResult | None) -> None:
    """Checks the pod's own RAM, which may be less than the node's that the fit has checked."""
    if inference.memory and sized and to_number(inference.memory) / GIB < (needed := locked_gib(sized)):
        message = (
            f"with what it offloads, the server needs {needed:.0f} GiB. Ask for more, or leave it unset."
        )
        diagnostics.error("inference.memory", message, code="too-little-ram", misfit=True)
    elif (
        inference.memory and sized and sized.gpus_per_node and to_number(inference.memory) / GIB < PROCESS_GIB
    ):
        message = (
            f"the server will probably be killed, as each of its processes takes about {PROCESS_GIB} GiB of RAM. "
            "Ask for more, or leave it unset."
        )
        diagnostics.warn("inference.memory", message, code="too-little-ram")


def _check_own_requests(
    inference: Inference, diagnostics: Diagnostics, machine: Machine, verdict: FitResult | None, pods: int
) -> None:
    room = pod_room(machine)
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
                code="pod-too-large",
                misfit=True,
            )
    if verdict and inference.memory and not verdict.gpus_per_node:
        needed = verdict.budget.weights + verdict.budget.overhead + verdict.budget.needed
        if to_number(inference.memory) / GIB < needed:
            message = (
                f"without a GPU the model takes {needed:.1f} GiB of it. Ask for more, or leave it unset."
            )
            diagnostics.error("inference.memory", message, code="too-little-ram", misfit=True)
