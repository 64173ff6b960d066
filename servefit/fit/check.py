"""Chooses what the user left open, and judges the result."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from servefit.catalog import Gpu, Machine, Model, ModelError, pod_room
from servefit.fit import feature_rules
from servefit.fit.budget import VIRTUAL_GPU_UTILIZATION, Budget, budget_of
from servefit.fit.cache import BLOCK_TOKENS, sequence_cache_gib
from servefit.fit.engines import (
    AMPERE,
    VLLM_VERSION,
    MemoryModel,
    engine_for,
    on_cpu,
    parse_version,
)
from servefit.fit.features import PATH
from servefit.fit.host import host_warning, offload_error
from servefit.fit.launch import AUTO, EngineArgs, ResolvedArgs
from servefit.fit.layout import Layout, layouts
from servefit.fit.result import FitResult
from servefit.fit.support import choose_dtype, input_errors, newest_vllm_for, support_errors, support_warnings
from servefit.fit.tgi_families import why_tgi_cannot_load
from servefit.fit.weights import as_loaded, quantizes_on_load
from servefit.problems import Diagnostics, Problem

SHORTEST_CHOSEN_CONTEXT = 4096
SHORT_CONTEXTS = (2048, 1024, 512, 256)  # for AUTO alone


def check_fit(model: Model, machine: Machine, nodes: int, launch: EngineArgs, min_gpus: int = 1) -> FitResult:
    """Returns the fit of one replica on at most `nodes` machines. Invalid settings give errors that are no misfit."""
    if launch.gpu_memory_utilization == AUTO:
        engine = engine_on(machine, launch, model)[1]
        launch = replace(launch, gpu_memory_utilization=1.0 if engine.sizes_after_warmup else None)
    if launch.max_model_len == AUTO:
        return _with_any_context(model, machine, nodes, launch, min_gpus)
    if errors := tuple(input_errors(launch, nodes)):
        return FitResult(launch, machine.gpu_count, 1, problems=errors)
    try:
        base = _base_args(as_loaded(model, launch.features), machine, launch)
    except ModelError as error:
        return FitResult(
            launch, machine.gpu_count, 1, problems=(Problem(PATH, str(error), code="model-unreadable"),)
        )
    if errors := tuple(feature_rules.model_errors(base.model, launch.features)):
        return FitResult(launch, machine.gpu_count, 1, problems=errors)
    limit, model = base.model.max_context, base.model
    if launch.features.any_length and base.length > limit:
        base = replace(base, model=replace(model, max_context=base.length))
    found = Diagnostics(support_errors(base, machine))
    runnable = not found.problems
    layout, args = _best_layout(base, layouts(model, machine, nodes, base.engine, launch, min_gpus, found))
    if not launch.max_model_len:
        args = _with_longest_context(args)
    args = _with_room_for_states(args)
    budget = budget_of(args)
    found.problems += feature_rules.layout_errors(args)
    found.problems += _tgi_errors(args)
    if machine.gpu or runnable:
        found.problems += _memory_errors(args, budget, machine, layout)
    requests = min(max(0, budget.cache) / budget.request, _most_requests(args)) if budget.request else 0
    verdict = FitResult(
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
    if ram_error := offload_error(machine, verdict):
        verdict = replace(verdict, problems=(*verdict.problems, ram_error))
    warnings = (
        *feature_rules.feature_warnings(args, max(limit, model.yarn_context or 0)),
        *_warnings(args, verdict, machine),
    )
    return replace(verdict, warnings=warnings)


def _with_any_context(
    model: Model, machine: Machine, nodes: int, launch: EngineArgs, min_gpus: int
) -> FitResult:
    usual = check_fit(model, machine, nodes, replace(launch, max_model_len=None), min_gpus)
    for length in () if usual.fits else SHORT_CONTEXTS:
        verdict = check_fit(model, machine, nodes, replace(launch, max_model_len=length), min_gpus)
        if verdict.fits:
            message = f"`auto` leaves a context of only {length:,} tokens. A larger machine holds more."
            warning = Problem("inference.maxModelLen", message, code="short-context")
            return replace(verdict, warnings=(warning, *verdict.warnings))
    return usual


def _tgi_errors(args: ResolvedArgs) -> Iterator[Problem]:
    version = parse_version(args.asked.engine_version)
    if args.asked.engine == "tgi" and (message := why_tgi_cannot_load(args.model, version, args.tensor)):
        yield Problem("inference.engine", message, misfit=True, code="engine-lacks-model")


def _most_requests(args: ResolvedArgs) -> float:
    return args.sequences if args.engine.cache_per_sequence else float("inf")


def engine_on(
    machine: Machine, launch: EngineArgs, model: Model | None
) -> tuple[Gpu, MemoryModel, EngineArgs]:
    """Returns the device, the engine as it behaves there, and the launch with a version that the driver can run."""
    gpu = machine.gpu or Gpu("RAM", int(pod_room(machine).memory_gib * 1024), AMPERE)
    if launch.engine == "vllm" and not launch.engine_version and newest_vllm_for(machine) != VLLM_VERSION:
        launch = replace(launch, engine_version=newest_vllm_for(machine))
    engine = engine_for(launch.engine, launch.engine_version, gpu, model)
    if launch.engine == "vllm" and not machine.gpu and not machine.runs_images:
        engine = on_cpu(engine)
    return gpu, engine, launch


def _base_args(model: Model, machine: Machine, launch: EngineArgs) -> ResolvedArgs:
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
    """Returns the first layout that fits by more than the estimate's error, or else the roomiest.

    Several nodes are tried only if nothing fits on one.
    """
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
    """Halves the default number of sequences until the cache has a block for the state of each."""
    while not args.asked.max_num_seqs and args.sequences > 1:
        budget = budget_of(args)
        if budget.states <= max(budget.cache - budget.error, budget.request):
            break
        args = replace(args, most_sequences=args.sequences // 2)
    return args


def _with_longest_context(args: ResolvedArgs) -> ResolvedArgs:
    """Takes the model's limit, or else the longest power of two that fits by more than the estimate's error."""
    length = int(min(args.model.max_context, args.engine.longest_chosen_context))
    while length > args.length:
        budget = budget_of(longer := replace(args, length=length))
        if budget.spare >= budget.error:
            return longer
        length = 1 << (length - 1).bit_length() - 1
    return args


def _loading_gib(args: ResolvedArgs) -> float:
    """Returns the 16-bit weights, where an older engine loads them all before it quantizes any."""
    if not quantizes_on_load(args) or args.engine.quantizes_while_loading:
        return 0
    return budget_of(replace(args, asked=replace(args.asked, quantization=None))).weights


def _memory_errors(args: ResolvedArgs, budget: Budget, machine: Machine, layout: Layout) -> Iterator[Problem]:
    name = args.model.name
    where = machine.label if layout.nodes == 1 else f"{layout.nodes} x {machine.label}"
    sums = f"{'Per GPU' if machine.gpu else 'In RAM'}: {budget}"
    if budget.cache <= 0:
        weights, total = budget.weights * layout.gpus, budget.total * layout.gpus
        held = f"{weights:.1f} GiB of weights against {total:.1f} in all"
        message = f"{name} does not fit {where}: {held}. {sums}, which leaves nothing for the cache."
        yield Problem("resource.instanceType", message, misfit=True, code="weights-do-not-fit")
    elif budget.request + budget.cost.block_gib <= budget.cache < budget.states:
        message = (
            f"each sequence of {name} needs a block of the cache for its recurrent state, and {where} has room "
            f"for {int(budget.cache / budget.cost.block_gib):,} blocks, not {args.sequences:,}. Lower this, or "
            f"leave it unset. {sums}."
        )
        yield Problem("inference.maxNumSeqs", message, misfit=True, code="states-do-not-fit")
    elif budget.spare < 0:
        slots = f"{args.sequences} slots" if args.engine.cache_per_sequence else "one request"
        message = (
            f"{slots} of {args.length:,} tokens would take {budget.needed:.2f} GiB of cache, more than "
            f"{name} leaves on {where}. {sums}."
        )
        path = "inference.maxModelLen" if args.asked.max_model_len else "resource.instanceType"
        yield Problem(path, message, misfit=True, code="context-does-not-fit")
    elif (loading := _loading_gib(args)) > budget.total:
        message = (
            f"{args.engine.label} loads {loading:.1f} GiB of weights before it quantizes them, and a GPU of "
            f"{where} has {budget.total:.1f}. Use a checkpoint that is already quantized."
        )
        yield Problem("inference.quantization", message, misfit=True, code="weights-do-not-fit")


def _warnings(args: ResolvedArgs, verdict: FitResult, machine: Machine) -> Iterator[Problem]:
    engine, budget = args.engine, verdict.budget
    yield from support_warnings(args, machine)
    if args.asked.max_num_batched_tokens not in (None, args.batched_tokens):
        message = (
            f"raised to {args.batched_tokens:,}, since {engine.label} may need a whole prompt in one step."
        )
        yield Problem("inference.maxNumBatchedTokens", message, code="step-raised")
    if engine.conservative:
        message = f"the memory estimate for {engine.label} is conservative, not calibrated."
        yield Problem("inference.engine", message, code="conservative-estimate")
    elif parse_version(args.asked.engine_version) > parse_version(VLLM_VERSION):
        message = f"{engine.label} is sized like {VLLM_VERSION}, the newest known."
        yield Problem("inference.engineVersion", message, code="newer-than-known")
    if len(verdict.problems) == 1 and -budget.error < budget.spare < 0:
        message = (
            f"it misses by {-budget.spare:.2f} GiB per GPU, within the estimate's error of {budget.error:.2f}, "
            "so the server might start after all. To try it, set `skipFit: true` in the stack."
        )
        yield Problem(verdict.problems[0].path, message, code="narrow-miss")
    if not verdict.fits:
        return
    if verdict.close_call:
        message = (
            f"it fits by {budget.spare:.2f} GiB per GPU, within the estimate's error of {budget.error:.2f}, "
            "so the server may not start. A shorter context or a larger machine is safer."
        )
        yield Problem("inference.maxModelLen", message, code="narrow-fit")
    others = (_share_warning(args, budget), idle_warning(machine, verdict), host_warning(machine, verdict))
    yield from filter(None, others)


def _share_warning(args: ResolvedArgs, budget: Budget) -> Problem | None:
    engine, path = args.engine, "inference.gpuMemoryUtilization"
    if engine.share_is_static:
        share = round((budget.usable - budget.overhead) / budget.total, 2)
        if share >= round(args.asked.gpu_memory_utilization or 0, 2):
            return None
        message = (
            f"lowered to {share}, since {engine.label} needs about {budget.overhead:.1f} GiB beside this share "
            "for its activations and graphs."
        )
        return Problem(path, message, code="memory-share-lowered")
    if args.gpu.virtual and args.utilization > VIRTUAL_GPU_UTILIZATION:
        message = (
            f"a virtual GPU keeps memory to itself, so more than {VIRTUAL_GPU_UTILIZATION} may not be free."
        )
        return Problem(path, message, code="memory-share-may-not-be-free")
    if args.utilization > engine.utilization and not engine.sizes_after_warmup:
        message = (
            f"above {engine.utilization}, {engine.label} can get its cache and still run out of memory "
            "in warm-up."
        )
        return Problem(path, message, code="warm-up-may-run-out")
    return None


def idle_warning(machine: Machine, verdict: FitResult) -> Problem | None:
    if verdict.gpus_per_node >= machine.gpu_count:
        return None
    used = verdict.gpus_per_node
    message = f"a replica uses {used} of the {machine.gpu_count} GPUs that {machine.name} is billed for."
    return Problem("resource.instanceType", message, code="idle-gpus")
