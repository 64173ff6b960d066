"""Checks the settings, the machine and the engine's version, which no amount of memory makes up for."""

from collections.abc import Iterator

from servefit.catalog import Gpu, Machine, Model
from servefit.catalog.releases import releases_of
from servefit.fit.engines import (
    AMPERE,
    ENGINES,
    HOPPER,
    LAST_VLLM_FOR_CUDA_12,
    LAST_VLLM_FOR_CUDA_13_0,
    VLLM_VERSION,
    MemoryModel,
    parse_version,
)
from servefit.fit.kernels import UNSTABLE_IN_FLOAT16, kernel_errors
from servefit.fit.launch import AUTO, CACHE_BYTES, DTYPE_ALIASES, DTYPE_BYTES, EngineArgs, ResolvedArgs
from servefit.fit.overhead import CONTEXT_SHARE
from servefit.problems import Problem


def input_errors(launch: EngineArgs, nodes: int) -> Iterator[Problem]:
    choices = {
        "engine": (launch.engine, [*ENGINES]),
        "dtype": (DTYPE_ALIASES.get(launch.dtype, launch.dtype), ["auto", *DTYPE_BYTES]),
        "kvCacheDtype": (launch.kv_cache_dtype, ["auto", *CACHE_BYTES]),
    }
    for key, (value, known) in choices.items():
        if value not in known:
            yield Problem(
                f"inference.{key}", f"{value!r} is not one of {', '.join(known)}.", code="bad-value"
            )
    counts = {
        "resource.count": (nodes, 10_000),
        "inference.maxModelLen": (None if launch.max_model_len == AUTO else launch.max_model_len, 2**31),
        "inference.maxNumSeqs": (launch.max_num_seqs, 2**20),
        "inference.maxNumBatchedTokens": (launch.max_num_batched_tokens, 2**31),
        "inference.tensorParallel": (launch.tensor_parallel, 1024),
        "inference.pipelineParallel": (launch.pipeline_parallel, 1024),
    }
    for path, (count, most) in counts.items():
        if count is not None and not 1 <= count <= most:
            yield Problem(path, f"{count} is not from 1 to {most:,}.", code="bad-value")
    if (share := launch.gpu_memory_utilization) is not None and not 0 < share <= 1:
        message = f"{share:g} is not a share from 0 to 1, such as 0.9."
        yield Problem("inference.gpuMemoryUtilization", message, code="bad-value")
    if launch.engine == "vllm" and launch.engine_version and not parse_version(launch.engine_version):
        message = f"{launch.engine_version!r} is not a version like {VLLM_VERSION}."
        yield Problem("inference.engineVersion", message, code="bad-value")
    if 0 < (launch.max_num_batched_tokens or 0) < (launch.max_num_seqs or 0):
        message = f"it must be at least the {launch.max_num_seqs} sequences."
        yield Problem("inference.maxNumBatchedTokens", message, code="step-too-small")


def choose_dtype(model: Model, gpu: Gpu, engine: MemoryModel, asked: str) -> str:
    """Resolves `auto` as vLLM does: to the checkpoint's 16-bit type, or the nearest that the GPU has."""
    if asked != "auto":
        return DTYPE_ALIASES.get(asked, asked)
    finer = model.pooling and model.dtype != "bfloat16"  # embeddings need precision more than range
    if engine.any_dtype or model.dtype == "float16" or finer:
        unstable = model.model_type in UNSTABLE_IN_FLOAT16 and not engine.any_dtype
        if not unstable:
            return "float16"
    if gpu.capability >= AMPERE or (model.dtype == "bfloat16" and not engine.falls_back_to_float16):
        return "bfloat16"
    return "float32" if model.model_type in UNSTABLE_IN_FLOAT16 else "float16"


def newest_vllm_for(machine: Machine) -> str:
    """Returns the newest release whose image the machine's driver is known to run."""
    if machine.max_cuda < 13:
        return LAST_VLLM_FOR_CUDA_12
    # From Hopper on, the driver must compile some kernels, and those of later releases need driver 595. With
    # a whole GPU the pod loads newer libraries itself. A virtual GPU cannot, and only Azure's is known to be 595.
    gpu = machine.gpu
    if gpu and gpu.virtual and gpu.capability >= HOPPER and machine.cloud != "azure":
        return LAST_VLLM_FOR_CUDA_13_0
    return VLLM_VERSION


def hardware_error(engine: MemoryModel, machine: Machine) -> Problem | None:
    """Returns why the engine's image does not run on the machine, whatever the model."""
    gpu, image, code = machine.gpu, f"the {engine.label} image", "unsupported-gpu"
    if not gpu:
        if engine.runs_on_cpu:
            return None
        message = f"{machine.name} has no GPU, which {engine.label} needs. Choose one, or use llama.cpp."
        code = "no-gpu"
    elif not gpu.capability:
        message = f"{gpu.name} is not an NVIDIA GPU, and {image} needs CUDA."
    elif machine.max_cuda < engine.cuda:
        remedy = f" vLLM {LAST_VLLM_FOR_CUDA_12} runs on it." if machine.max_cuda == 12 else ""
        driver = f"the driver of {machine.name} stops at {machine.max_cuda}"
        message = f"{image} needs CUDA {engine.cuda}, and {driver}.{remedy}"
        code = "driver-too-old"
    elif gpu.capability < engine.min_capability:
        message = (
            f"{image} needs compute capability {engine.min_capability}; {gpu.name} has {gpu.capability}."
        )
    elif gpu.capability > engine.max_capability:
        message = (
            f"{image} stops at compute capability {engine.max_capability}; {gpu.name} has {gpu.capability}."
        )
    else:
        return None
    return Problem("resource.instanceType", message, misfit=True, code=code)


def _release_errors(args: ResolvedArgs) -> Iterator[Problem]:
    engine, known = args.engine, releases_of(args.model)
    if not engine.release or not known:
        return
    if engine.release < parse_version(known.first):
        remedy = f"The first version that can is {known.first}."
    elif engine.release[:2] > (parse_version(known.last) or engine.release)[:2]:
        remedy = f"The last version that can is {known.last}."
    else:
        return
    message = f"{engine.label} cannot load {known.architecture} models. {remedy}"
    yield Problem("inference.engineVersion", message, misfit=True, code="engine-lacks-model")


def _limit_errors(args: ResolvedArgs) -> Iterator[Problem]:
    model, engine = args.model, args.engine
    if args.length > model.max_context and not model.open_context:
        message = f"{args.length:,} is more than the {model.max_context:,} tokens that {model.name} takes."
        yield Problem("inference.maxModelLen", message, misfit=True, code="context-too-long")
    if args.batched_tokens < args.whole_item_tokens:
        message = (
            f"{model.name} reads an image or a video in one step, which takes {args.whole_item_tokens:,} "
            "tokens. Raise this, leave it unset, or pass --language-model-only."
        )
        yield Problem("inference.maxNumBatchedTokens", message, misfit=True, code="step-too-small")
    if engine.checks_free_memory and not engine.runs_on_cpu and args.utilization > 1 - CONTEXT_SHARE:
        message = (
            f"{args.utilization:g} of the GPU is never free, as CUDA takes some. Use {engine.utilization}."
        )
        yield Problem("inference.gpuMemoryUtilization", message, misfit=True, code="memory-share-too-high")


def support_errors(args: ResolvedArgs, machine: Machine) -> list[Problem]:
    """Returns what keeps the server from starting apart from memory. The kernels matter only on a usable GPU."""
    hardware = hardware_error(args.engine, machine)
    return [*([hardware] if hardware else kernel_errors(args)), *_release_errors(args), *_limit_errors(args)]


def support_warnings(args: ResolvedArgs, machine: Machine) -> Iterator[Problem]:
    """Yields what the fit had to assume about the model and the driver."""
    model, release = args.model, args.engine.release
    for sentence in model.assumed:
        yield Problem("inference.model", sentence, code="model-assumed")
    if release and model.architectures and not releases_of(model):
        message = (
            f"vLLM {VLLM_VERSION} does not list the architecture {model.architectures[0]!r:.80}. The server "
            "starts only if vLLM's Transformers backend or a plugin can load it."
        )
        yield Problem("inference.model", message, code="unknown-architecture")
    if model.is_compressed:
        message = (
            "vLLM packs this model's compressed cache by rules that servefit only approximates, so the number "
            "of tokens that the cache holds is uncertain."
        )
        yield Problem("inference.model", message, code="cache-approximate")
    if (
        release
        and newest_vllm_for(machine) == LAST_VLLM_FOR_CUDA_13_0
        and release[:2] > parse_version(LAST_VLLM_FOR_CUDA_13_0)[:2]
    ):
        message = (
            f"on this virtual GPU, {args.engine.label} starts only with NVIDIA's driver 595 or later, and the "
            f"driver of {machine.name} is not known. Leave this unset to get {LAST_VLLM_FOR_CUDA_13_0}."
        )
        yield Problem("inference.engineVersion", message, code="driver-may-be-too-old")
