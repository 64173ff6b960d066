"""Chooses what the user left open, and judges the result."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from servefit.catalog import Gpu, Machine, Model, ModelError
from servefit.fit import feature_rules
from servefit.fit.budget import Budget, budget_of
from servefit.fit.cache import BLOCK_TOKENS, sequence_cache_gib
from servefit.fit.engines import (
    LAST_VLLM_FOR_CUDA_12,
    VLLM_VERSION,
    MemoryModel,
    engine_for,
    on_cpu,
    parse_version,
)
from servefit.fit.features import PATH
from servefit.fit.host import host_warning, offload_fault, pod_memory_gib
from servefit.fit.launch import AUTO, Launch, ResolvedArgs
from servefit.fit.layout import Layout, layouts
from servefit.fit.support import BFLOAT16_CAPABILITY, bad_input, choose_dtype, doubts, unsupported
from servefit.fit.verdict import Verdict
from servefit.fit.weights import as_loaded, quantizes_on_load
from servefit.problems import Diagnostics, Problem

SHORTEST_CHOSEN_CONTEXT = 4096
SHORT_CONTEXTS = (2048, 1024, 512, 256)  # for AUTO alone
VIRTUAL_GPU_UTILIZATION = 0.82  # what KAITO found that Azure's virtual A10 leaves free


def check_fit(model: Model, machine: Machine, nodes: int, launch: Launch, min_gpus: int = 1) -> Verdict:
    """Judge one replica on at most `nodes` machines. Senseless settings give problems that are no misfit."""
    if launch.gpu_memory_utilization == AUTO:
        engine = engine_on(machine, launch, model)[1]
        launch = replace(launch, gpu_memory_utilization=1.0 if engine.sizes_after_warmup else None)
    if launch.max_model_len == AUTO:
        return _with_any_context(model, machine, nodes, launch, min_gpus)
    if faults := tuple(bad_input(launch, nodes)):
        return Verdict(launch, machine.gpu_count, 1, problems=faults)
    try:
        base = _base_args(as_loaded(model, launch.features), machine, launch)
    except ModelError as error:
        return Verdict(launch, machine.gpu_count, 1, problems=(Problem(PATH, str(error)),))
    if faults := tuple(feature_rules.model_faults(base.model, launch.features)):
        return Verdict(launch, machine.gpu_count, 1, problems=faults)
    limit, model = base.model.max_context, base.model
    if launch.features.any_length and base.length > limit:
        base = replace(base, model=replace(model, max_context=base.length))
    found = Diagnostics(unsupported(base, machine))
    runnable = not found.problems
    layout, args = _best_layout(base, layouts(model, machine, nodes, base.engine, launch, min_gpus, found))
    if not launch.max_model_len:
        args = _with_longest_context(args)
    args = _with_room_for_states(args)
    budget = budget_of(args)
    found.problems += feature_rules.layout_faults(args)
    if machine.gpu or runnable:
        found.problems += _too_little_memory(args, budget, machine, layout)
    requests = min(max(0, budget.cache) / budget.request, _most_requests(args)) if budget.request else 0
    verdict = Verdict(
        launch=args.launch,
        gpus_per_node=min(layout.gpus // layout.nodes, machine.gpu_count),
        nodes=layout.nodes,
        budget=budget,
        defaults=args.defaults,
        kv_tokens=int(requests * args.length) // BLOCK_TOKENS * BLOCK_TOKENS * layout.data,
        sequence_cache_gib=sequence_cache_gib(args),
        conservative=args.engine.conservative,
        problems=tuple(found.problems),
    )
    if fault := offload_fault(machine, verdict):
        verdict = replace(verdict, problems=(*verdict.problems, fault))
    warnings = (
        *feature_rules.doubts(args, max(limit, model.yarn_context or 0)),
        *_warnings(args, verdict, machine),
    )
    return replace(verdict, warnings=warnings)


def _with_any_context(model: Model, machine: Machine, nodes: int, launch: Launch, min_gpus: int) -> Verdict:
    usual = check_fit(model, machine, nodes, replace(launch, max_model_len=None), min_gpus)
    for length in () if usual.fits else SHORT_CONTEXTS:
        verdict = check_fit(model, machine, nodes, replace(launch, max_model_len=length), min_gpus)
        if verdict.fits:
            message = f"`auto` leaves a context of only {length:,} tokens. A larger machine holds more."
            return replace(verdict, warnings=(Problem("inference.maxModelLen", message), *verdict.warnings))
    return usual


def _most_requests(args: ResolvedArgs) -> float:
    return args.sequences if args.engine.cache_per_sequence else float("inf")


def engine_on(machine: Machine, launch: Launch, model: Model | None) -> tuple[Gpu, MemoryModel, Launch]:
    """The device, the engine as it behaves there, and the launch with a version that the driver can run."""
    gpu = machine.gpu or Gpu("RAM", int(pod_memory_gib(machine) * 1024), BFLOAT16_CAPABILITY)
    if launch.engine == "vllm" and not launch.engine_version and machine.max_cuda < 13:
        launch = replace(launch, engine_version=LAST_VLLM_FOR_CUDA_12)
    engine = engine_for(launch.engine, launch.engine_version, gpu, model)
    if launch.engine == "vllm" and not machine.gpu and not machine.runs_images:
        engine = on_cpu(engine)
    return gpu, engine, launch


def _base_args(model: Model, machine: Machine, launch: Launch) -> ResolvedArgs:
    gpu, engine, launch = engine_on(machine, launch, model)
    if engine.applies_yarn_factor and model.yarn_context:
        model = replace(model, max_context=model.yarn_context)
    return ResolvedArgs(
        model=model,
        gpu=gpu,
        engine=engine,
        asked=launch,
        dtype=choose_dtype(model, gpu, engine, launch.dtype),
        utilization=launch.gpu_memory_utilization
        or (VIRTUAL_GPU_UTILIZATION if gpu.virtual else engine.utilization),
        length=launch.max_model_len or min(model.max_context, SHORTEST_CHOSEN_CONTEXT),
    )


def _best_layout(base: ResolvedArgs, candidates: list[Layout]) -> tuple[Layout, ResolvedArgs]:
    """On one node if that fits at all: the first beyond the estimate's error, or else the roomiest."""
    tried = []
    for _, group in groupby(candidates, key=lambda layout: layout.nodes > 1):
        for layout in group:
            args = _with_room_for_states(replace(base, tensor=layout.tensor, pipeline=layout.pipeline))
            budget = budget_of(args)
            spare = min(budget.spare, budget.total - _loading_gib(args))
            if spare >= (0 if base.engine.conservative else budget.error):
                return layout, args
            tried.append((spare, layout, args))
        if max(spare for spare, _, _ in tried) >= 0:
            break
    return max(tried, key=lambda one: one[0])[1:]


def _with_room_for_states(args: ResolvedArgs) -> ResolvedArgs:
    """vLLM's default number of sequences is often more than the cache has blocks for."""
    while not args.asked.max_num_seqs and args.sequences > 1:
        budget = budget_of(args)
        if budget.states <= max(budget.cache - budget.error, budget.request):
            break
        args = replace(args, most_sequences=args.sequences // 2)
    return args


def _with_longest_context(args: ResolvedArgs) -> ResolvedArgs:
    """The model's limit, or else the longest power of two that fits by more than the estimate's error."""
    length = int(min(args.model.max_context, args.engine.longest_chosen_context))
    while length > args.length:
        budget = budget_of(longer := replace(args, length=length))
        if budget.spare >= budget.error:
            return longer
        length = 1 << (length - 1).bit_length() - 1
    return args


def _loading_gib(args: ResolvedArgs) -> float:
    """Older engines load all the 16-bit weights before they quantize any."""
    if not quantizes_on_load(args) or args.engine.quantizes_while_loading:
        return 0
    return budget_of(replace(args, asked=replace(args.asked, quantization=None))).weights


def _too_little_memory(
    args: ResolvedArgs, budget: Budget, machine: Machine, layout: Layout
) -> Iterator[Problem]:
    name = args.model.name
    where = machine.label if layout.nodes == 1 else f"{layout.nodes} x {machine.label}"
    sums = f"{'Per GPU' if machine.gpu else 'In RAM'}: {budget}"
    if budget.cache <= 0:
        weights, total = budget.weights * layout.gpus, budget.total * layout.gpus
        held = f"{weights:.1f} GiB of weights against {total:.1f} in all"
        cause = f"{name} does not fit {where}: {held}. {sums}, which leaves nothing for the cache."
        yield Problem("resource.instanceType", cause, misfit=True)
    elif budget.request + budget.cost.block_gib <= budget.cache < budget.states:
        cause = (
            f"each sequence of {name} needs a block of the cache for its recurrent state, and {where} has room "
            f"for {int(budget.cache / budget.cost.block_gib):,} blocks, not {args.sequences:,}. Lower this, or "
            f"leave it unset. {sums}."
        )
        yield Problem("inference.maxNumSeqs", cause, misfit=True)
    elif budget.spare < 0:
        slots = f"{args.sequences} slots" if args.engine.cache_per_sequence else "one request"
        cause = (
            f"{slots} of {args.length:,} tokens would take {budget.needed:.2f} GiB of cache, more than "
            f"{name} leaves on {where}. {sums}."
        )
        yield Problem(
            "inference.maxModelLen" if args.asked.max_model_len else "resource.instanceType",
            cause,
            misfit=True,
        )
    elif (loading := _loading_gib(args)) > budget.total:
        cause = (
            f"{args.engine.label} loads {loading:.1f} GiB of weights before it quantizes them, and a GPU of "
            f"{where} has {budget.total:.1f}. Use a checkpoint that is already quantized."
        )
        yield Problem("inference.quantization", cause, misfit=True)


def _warnings(args: ResolvedArgs, verdict: Verdict, machine: Machine) -> Iterator[Problem]:
    engine, budget = args.engine, verdict.budget
    yield from doubts(args)
    if args.asked.max_num_batched_tokens not in (None, args.batched_tokens):
        yield Problem(
            "inference.maxNumBatchedTokens",
            f"raised to {args.batched_tokens:,}, since {engine.label} may need a whole prompt in one step.",
        )
    if engine.conservative:
        yield Problem(
            "inference.engine", f"the memory estimate for {engine.label} is conservative, not calibrated."
        )
    elif (parse_version(args.asked.engine_version or "") or ()) > (parse_version(VLLM_VERSION) or ()):
        yield Problem(
            "inference.engineVersion", f"{engine.label} is sized like {VLLM_VERSION}, the newest known."
        )
    if len(verdict.problems) == 1 and -budget.error < budget.spare < 0:
        yield Problem(
            verdict.problems[0].path,
            f"it misses by {-budget.spare:.2f} GiB per GPU, within the estimate's error of {budget.error:.2f}, "
            "so the server might start after all. To try it, set `skipFit: true` in the stack.",
        )
    if not verdict.fits:
        return
    if verdict.close_call:
        yield Problem(
            "inference.maxModelLen",
            f"it fits by {budget.spare:.2f} GiB per GPU, within the estimate's error of {budget.error:.2f}, "
            "so the server may not start. A shorter context or a larger machine is safer.",
        )
    if args.gpu.virtual and args.utilization > VIRTUAL_GPU_UTILIZATION:
        yield Problem(
            "inference.gpuMemoryUtilization",
            f"a virtual GPU keeps memory to itself, so more than {VIRTUAL_GPU_UTILIZATION} may not be free.",
        )
    elif args.utilization > engine.utilization and not engine.sizes_after_warmup:
        yield Problem(
            "inference.gpuMemoryUtilization",
            f"above {engine.utilization}, {engine.label} can get its cache and still run out of memory "
            "in warm-up.",
        )
    yield from filter(None, (idle_warning(machine, verdict), host_warning(machine, verdict)))


def idle_warning(machine: Machine, verdict: Verdict) -> Problem | None:
    if verdict.gpus_per_node >= machine.gpu_count:
        return None
    return Problem(
        "resource.instanceType",
        f"a replica uses {verdict.gpus_per_node} of the {machine.gpu_count} GPUs that {machine.name} is billed for.",
    )
