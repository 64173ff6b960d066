"""The ways to fill a machine with equal replicas."""

from collections.abc import Iterator
from dataclasses import replace

from servefit.catalog import Gpu, Machine, pod_room
from servefit.fit import EngineArgs, FitResult, check_fit, size_server
from servefit.fit.host import host_warning
from servefit.fit.launch import AUTO
from servefit.fit.weights import as_loaded
from servefit.sizing.candidate import Candidate
from servefit.sizing.request import SizingRequest
from servefit.speed import Forecast, replica_of

NARROW_TENSOR_SIZES = (1, 2)  # over PCIe, pipeline stages may beat a wide all-reduce


def gpus_alone(name: str, gpu: Gpu | None, count: int) -> Machine:
    """Returns GPUs on an ample host, for when only they are in question."""
    return Machine(name, None, gpu, count, vcpu=16 * count, ram_gib=128 * count)


def with_gpus(machine: Machine, gpus: int | None) -> Machine:
    """Returns the machine as a pod with that many of its GPUs sees it."""
    if gpus is None or gpus >= machine.gpu_count:
        return machine
    return replace(machine, gpu=machine.gpu if gpus else None, gpu_count=gpus)


def fit_replica(
    request: SizingRequest, machine: Machine, nodes: int, launch: EngineArgs
) -> tuple[EngineArgs, FitResult]:
    """Returns the fit of one replica. A context that was left open is made long enough for the traffic."""
    verdict = check_fit(request.model, machine, nodes, launch, request.min_gpus)
    if request.traffic and verdict.fits and launch.max_model_len in (None, AUTO):
        from servefit.load.traffic.stream import CHAT_TEMPLATE_TOKENS

        limit = as_loaded(request.model, launch.features).max_context
        needed = min(request.traffic.longest + CHAT_TEMPLATE_TOKENS, limit)
        if (verdict.launch.max_model_len or 0) < needed:
            return fit_replica(request, machine, nodes, replace(launch, max_model_len=needed))
    return launch, verdict


class Layouts:
    """Finds a request's layouts. Many machines have the same GPUs, so it judges each set of them once."""

    def __init__(self, request: SizingRequest) -> None:
        self._request, self._is_named = request, len(request.machines) == 1
        self._judged: dict[object, tuple[EngineArgs, FitResult, Forecast | None]] = {}

    def on(self, machine: Machine) -> list[Candidate] | str:
        """Returns the layouts that the request allows, widest first, or else a clause that says why none."""
        request = self._request
        if request.traffic and not (machine.gpu and machine.gpu.speed):
            return "its speed is unknown"
        if (request.gpus or 0) > machine.gpu_count:
            return f"it has fewer than {request.gpus} GPUs"
        safe: dict[object, Candidate] = {}
        risky, reasons = [], []
        for gpus, asked in self._divisions(machine):
            candidate = self._candidate(machine, gpus, asked)
            if reason := _why_not(candidate):
                reasons.append(reason)
            elif reason := _risk(candidate):
                reasons.append(reason)
                risky.append(candidate)
            else:
                safe[candidate.launch.tensor_parallel, candidate.launch.pipeline_parallel] = candidate
            if not request.traffic and (safe or not candidate.verdict.fits):
                break  # without a prediction the widest is the best, and no narrower one fits where it does not
        return list(safe.values()) or (risky[:1] if self._is_named else []) or reasons[0]

    def _divisions(self, machine: Machine) -> Iterator[tuple[int, EngineArgs]]:
        """Yields the GPUs of one replica, the most first, each with the settings to try."""
        request, launch, count = self._request, self._request.launch, machine.gpu_count
        if request.gpus is not None or not count or not (request.traffic or request.replicas):
            yield count if request.gpus is None else request.gpus, launch
            return
        is_open = not (launch.tensor_parallel or launch.pipeline_parallel)
        over_pcie = not (machine.gpu and machine.gpu.speed and machine.gpu.speed.nvlink)
        for gpus in (each for each in range(count, 0, -1) if not count % each):
            yield gpus, launch
            for tensor in NARROW_TENSOR_SIZES if request.traffic and is_open and over_pcie else ():
                if tensor < gpus and not gpus % tensor:
                    yield gpus, replace(launch, tensor_parallel=tensor, pipeline_parallel=gpus // tensor)

    def _candidate(self, machine: Machine, gpus: int, asked: EngineArgs) -> Candidate:
        request, share = self._request, with_gpus(machine, gpus)
        nodes = min(request.nodes_per_replica, request.nodes or request.nodes_per_replica)
        if share is not machine and request.gpus is None:
            nodes = 1  # a replica spans nodes only once it fills them
        if request.traffic and not self._is_named:
            # Only the GPUs and their driver count here, and a virtual GPU's driver is its cloud's own.
            cloud = share.cloud if share.gpu and share.gpu.virtual else None
            alone = gpus_alone("the machine", share.gpu, share.gpu_count)
            share = replace(alone, cloud=cloud, max_cuda=share.max_cuda)
        key = share, nodes, asked.tensor_parallel, asked.pipeline_parallel
        if key not in self._judged:
            self._judged[key] = self._judge(share, nodes, asked)
        launch, verdict, forecast = self._judged[key]
        pod_gpus = request.gpus or verdict.gpus_per_node
        per_node = machine.gpu_count // pod_gpus if pod_gpus and verdict.nodes == 1 else 1
        return Candidate(request, machine, launch, verdict, per_node, forecast)

    def _judge(
        self, share: Machine, nodes: int, asked: EngineArgs
    ) -> tuple[EngineArgs, FitResult, Forecast | None]:
        request = self._request
        launch, verdict = fit_replica(request, share, nodes, asked)
        if verdict.fits:
            tensor, pipeline = verdict.launch.tensor_parallel, verdict.launch.pipeline_parallel
            launch = replace(launch, tensor_parallel=tensor, pipeline_parallel=pipeline)
        if request.traffic and (replica := replica_of(request.model, share, verdict)):
            return launch, verdict, Forecast(replica, request.traffic, request.routing, is_bound=True)
        return launch, verdict, None


def _why_not(candidate: Candidate) -> str | None:
    request, verdict = candidate.request, candidate.verdict
    if not verdict.fits:
        # With memory to spare, the cause is something else, such as a GPU that is too old for the engine.
        cause = verdict.problems[0].message.partition(". ")[0].removesuffix(".")
        return "the model does not fit" if verdict.budget.spare < 0 else cause
    if request.traffic:
        if not candidate.forecast:
            return "its speed is unknown"
        tokens, context = round(sum(request.traffic.means[:2])), verdict.launch.max_model_len or 0
        if tokens > context:
            return f"a request of {tokens:,} tokens is longer than the context of {context:,}"
    if request.nodes and (request.replicas or 0) > candidate.smallest().with_nodes(request.nodes).replicas:
        return f"its nodes hold fewer than {request.replicas} replicas"
    if request.cpus or request.memory_gib:
        room, pods = pod_room(candidate.machine), candidate.replicas_per_node
        if request.cpus * pods > room.cpu or request.memory_gib * pods > room.memory_gib:
            return "it has less CPU or RAM than its pods ask for"
    return None


def _risk(candidate: Candidate) -> str | None:
    """Returns why a layout that fits may still not start."""
    request, machine, verdict = candidate.request, candidate.machine, candidate.verdict
    if candidate.forecast and (pods := candidate.replicas_per_node) > 1:
        machine = replace(machine, vcpu=max(1, machine.vcpu // pods), ram_gib=machine.least_ram_gib / pods)
    sized = size_server(request.model, machine, verdict, request.disk_gib, on_disk_gib=request.on_disk_gib)
    if host_warning(machine, verdict) or sized.problems:
        return "it has too little RAM or disk to load the model"
    if candidate.forecast and verdict.close_call:
        return "the model fits by less than the estimate's error"
    return None
