"""Changes to a request that make its model fit, or cost much less. Each has passed the same check."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from servefit.catalog import Catalog, Machine, Preset
from servefit.catalog.clusters import HOURS_PER_MONTH
from servefit.fit import VLLM_VERSION, EngineArgs, FitResult, check_fit
from servefit.fit.engines import LAST_VLLM_FOR_VOLTA
from servefit.fit.weights import as_loaded
from servefit.load.config.keys import KeyedText
from servefit.problems import Problem
from servefit.sizing.candidate import Candidate
from servefit.sizing.choose import choose
from servefit.sizing.request import SizingRequest

CONTEXT_STEP = 256
SHORTEST_USEFUL_CONTEXT = 1024
MOST_NODES = 16
SMALL_BATCH = 64
SMALL_STEP = 2048
VOLTA, AMPERE = 7.0, 8.0
CHEAPER, MUCH_CHEAPER = 0.95, 0.7


@dataclass(frozen=True)
class Suggestion:
    """A sentence, and the request and machine that result from following it."""

    message: str
    request: SizingRequest
    machine: Machine

    @cached_property
    def verdict(self) -> FitResult:
        request = self.request
        return check_fit(
            request.model, self.machine, request.nodes_per_replica, request.launch, request.min_gpus
        )

    @property
    def is_safe(self) -> bool:
        return self.verdict.fits and not self.verdict.close_call

    def with_launch(self, template: str, launch: EngineArgs) -> "Suggestion":
        return Suggestion(KeyedText(template), replace(self.request, launch=launch), self.machine)


def suggest(request: SizingRequest, machine: Machine, catalog: Catalog) -> list[Suggestion]:
    """Returns the best remedy of each kind for a misfit on `machine`, and nothing if the model fits."""
    start = Suggestion("", replace(request.without_traffic(), replicas=None), machine)
    if not any(problem.misfit for problem in start.verdict.problems):
        return []
    kinds = (
        _shorter_context(start),
        _other_settings(start),
        _quantized_presets(start, catalog),
        _cheapest_machines(start),
        _more_nodes(start),
    )
    return [found for kind in kinds if (found := next((each for each in kind if each.is_safe), None))]


def why_none_fits(request: SizingRequest) -> list[Problem]:
    """Returns the errors on the request's machine with the most GPU memory."""
    largest = max(
        request.machines,
        key=lambda each: each.gpu_count * each.gpu.memory_mib if each.gpu and each.gpu.capability else 0,
    )
    message = f"no machine fits, not even {largest.label}. --nodes and --spot widen the search."
    problem = Problem("inference.model", message, misfit=True, code="no-machine-fits")
    return [problem, *Suggestion("", request, largest).verdict.problems]


def cheaper_quantized(
    request: SizingRequest, best: Candidate | None, catalog: Catalog
) -> tuple[Preset, Candidate] | None:
    """Returns the least quantized copy among the presets that sustains the load for much less than `best`."""
    most_usd = MUCH_CHEAPER * ((best and best.usd) or math.inf)
    cheap = _within(request, most_usd)
    for preset in _quantized_copies(request, catalog, of_siblings=False):
        found = choose(_for_preset(cheap, preset)).best
        if found and (found.usd or 0) <= most_usd:
            return preset, found
    return None


def cheaper_in_fp8(best: Candidate, of_weights: bool) -> Iterator[tuple[str, Candidate]]:
    """Yields each setting that makes the same kind of GPU cheaper by rounding to FP8, as its key."""
    request, launch, gpu = best.request, best.request.launch, best.machine.gpu
    if not (best.usd and gpu and gpu.capability >= AMPERE):
        return
    changes = {}
    if launch.kv_cache_dtype == "auto" and not launch.features.pooling(request.model):
        changes["kvCacheDtype"] = replace(launch, kv_cache_dtype="fp8")
    if of_weights and not (launch.quantization or request.model.quantization):
        changes["quantization"] = replace(launch, quantization="fp8")
    most_usd = CHEAPER * best.usd
    alike = [each for each in request.machines if each.gpu == gpu and each.cloud == best.machine.cloud]
    for key, changed in changes.items():
        found = choose(_within(replace(request, launch=changed, machines=alike), most_usd)).best
        if found and (found.usd or math.inf) <= most_usd:
            yield key, found


def _within(request: SizingRequest, most_usd: float) -> SizingRequest:
    """Returns a quick request for the machines of which one costs no more than that."""
    hours = 0 if request.job else HOURS_PER_MONTH
    prices = ((each, request.price_of(each)) for each in request.machines)
    cheap = [each for each, price in prices if price and price.usd_hour * hours <= most_usd]
    return replace(request, machines=cheap, finalists=1, most_usd=most_usd, tunes_batches=False)


def _quantized_copies(request: SizingRequest, catalog: Catalog, of_siblings: bool) -> list[Preset]:
    """Returns the largest first, as it loses the least. `of_siblings` adds those of the model's original."""
    same = [each for each in catalog.presets.values() if each.repo.lower() == request.model.repo.lower()]
    originals = {((of_siblings and each.quantizes) or each.name).lower() for each in same}
    copies = [each for each in catalog.presets.values() if (each.quantizes or "").lower() in originals]
    return sorted(copies, key=lambda copy: -copy.model.weights_gib)


def _for_preset(request: SizingRequest, preset: Preset) -> SizingRequest:
    launch = replace(request.launch, quantization=None)
    return replace(request, model=preset.model, min_gpus=preset.min_gpus, launch=launch)


def _shorter_context(start: Suggestion) -> Iterator[Suggestion]:
    launch = start.request.launch

    def at(length: int) -> Suggestion:
        message = f"Shorten the context: {{maxModelLen}} {length} fits."
        return start.with_launch(message, replace(launch, max_model_len=length))

    limit = start.verdict.launch.max_model_len or 0
    if not launch.features.any_length:
        limit = min(limit, as_loaded(start.request.model, launch.features).max_context)
    yield at(limit)
    low, high = 0, limit // CONTEXT_STEP
    while low < high:
        middle = (low + high + 1) // 2
        if at(middle * CONTEXT_STEP).is_safe:
            low = middle
        else:
            high = middle - 1
    if low * CONTEXT_STEP >= SHORTEST_USEFUL_CONTEXT:
        yield at(low * CONTEXT_STEP)


def _other_settings(start: Suggestion) -> Iterator[Suggestion]:
    """Yields those that cost nothing before the one that costs some accuracy."""
    launch, gpu = start.request.launch, start.machine.gpu
    changes = {
        "Leave {tensorParallel} and {pipelineParallel} unset": replace(
            launch, tensor_parallel=None, pipeline_parallel=None
        ),
        "Leave {dtype} and {kvCacheDtype} at auto": replace(launch, dtype="auto", kv_cache_dtype="auto"),
        "Leave {gpuMemoryUtilization} unset": replace(launch, gpu_memory_utilization=None),
        "Leave {quantization} unset": replace(launch, quantization=None),
        "Set {dtype} to float16": replace(launch, dtype="float16"),
        f"Use vLLM {VLLM_VERSION}": replace(launch, engine="vllm", engine_version=None),
        "Leave {maxNumSeqs} unset": replace(launch, max_num_seqs=None),
        f"Set {{maxNumSeqs}} to {SMALL_BATCH}": replace(launch, max_num_seqs=SMALL_BATCH),
        f"Set {{maxNumBatchedTokens}} to {SMALL_STEP}": replace(launch, max_num_batched_tokens=SMALL_STEP),
        "Set {kvCacheDtype} to fp8, which halves the cache at some cost in accuracy": replace(
            launch, kv_cache_dtype="fp8"
        ),
    }
    if launch.engine == "vllm" and gpu and gpu.capability == VOLTA:
        advice = f"Set {{engineVersion}} to {LAST_VLLM_FOR_VOLTA}, the last vLLM for this GPU"
        changes[advice] = replace(launch, engine_version=LAST_VLLM_FOR_VOLTA)
    for advice, changed in changes.items():
        yield start.with_launch(f"{advice}.", changed)


def _quantized_presets(start: Suggestion, catalog: Catalog) -> Iterator[Suggestion]:
    for preset in _quantized_copies(start.request, catalog, of_siblings=True):
        message = f"Use the quantized preset {preset.name} ({preset.model.weights_gib:.1f} GiB)."
        yield Suggestion(message, _for_preset(start.request, preset), start.machine)


def _cheapest_machines(start: Suggestion) -> Iterator[Suggestion]:
    cloud = start.machine.cloud
    machines = [each for each in start.request.machines if cloud in (None, each.cloud)]
    for candidate in choose(replace(start.request, machines=machines, nodes=None, gpus=None)).candidates:
        machine, fleet, price = candidate.machine, candidate.fleet, candidate.price
        what = machine.label if fleet.nodes == 1 else f"{fleet.nodes} x {machine.label}"
        if machine.cloud != cloud:
            what += f" on {machine.cloud}"
        if price:
            what += f", ${fleet.usd_hour:.2f} an hour{' on spot' if price.spot else ''}"
        yield Suggestion(f"Use the cheapest machine that fits: {what}.", start.request, machine)


def _more_nodes(start: Suggestion) -> Iterator[Suggestion]:
    for nodes in range(start.request.nodes_per_replica + 1, MOST_NODES + 1):
        request = replace(start.request, nodes_per_replica=nodes)
        yield Suggestion(f"Spread it over {nodes} nodes.", request, start.machine)
