"""What an engine and a GPU cannot run, however much memory there is."""

from collections.abc import Iterator

from servefit.catalog import Gpu, Machine, Model
from servefit.catalog.releases import releases_of
from servefit.fit.cache import cache_bytes
from servefit.fit.engines import ENGINES, LAST_VLLM_FOR_CUDA_12, VLLM_VERSION, MemoryModel, parse_version
from servefit.fit.launch import AUTO, CACHE_BYTES, DTYPE_ALIASES, DTYPE_BYTES, Launch, ResolvedArgs
from servefit.fit.overhead import CONTEXT_SHARE
from servefit.fit.weights import quantizes_on_load
from servefit.problems import Problem

BFLOAT16_CAPABILITY = 8.0
UNSTABLE_IN_FLOAT16 = ("gemma2", "gemma3", "gemma3_text", "glm4")
NATIVE_FP8_CAPABILITY = 8.9
NO_INT8_CAPABILITY = 10.0  # https://docs.vllm.ai/en/latest/features/quantization/int8/
HAS_ATTENTION_SINKS = ("gpt_oss",)  # before Hopper only Triton's attention has them, and it needs native FP8
INTEGER_KERNELS = ("marlin", "moe_wna16")  # these load AWQ and GPTQ alike

Fault = tuple[str, str]  # a config path and a message


def bad_input(launch: Launch, nodes: int) -> Iterator[Problem]:
    choices = {
        "engine": (launch.engine, [*ENGINES]),
        "dtype": (DTYPE_ALIASES.get(launch.dtype, launch.dtype), ["auto", *DTYPE_BYTES]),
        "kvCacheDtype": (launch.kv_cache_dtype, ["auto", *CACHE_BYTES]),
    }
    for key, (value, known) in choices.items():
        if value not in known:
            yield Problem(f"inference.{key}", f"{value!r} is not one of {', '.join(known)}.")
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
            yield Problem(path, f"{count} is not from 1 to {most:,}.")
    if (share := launch.gpu_memory_utilization) is not None and not 0 < share <= 1:
        yield Problem("inference.gpuMemoryUtilization", f"{share:g} is not a share from 0 to 1, such as 0.9.")
    if launch.engine == "vllm" and launch.engine_version and not parse_version(launch.engine_version):
        yield Problem(
            "inference.engineVersion", f"{launch.engine_version!r} is not a version like {VLLM_VERSION}."
        )
    if 0 < (launch.max_num_batched_tokens or 0) < (launch.max_num_seqs or 0):
        yield Problem(
            "inference.maxNumBatchedTokens", f"it must be at least the {launch.max_num_seqs} sequences."
        )


def choose_dtype(model: Model, gpu: Gpu, engine: MemoryModel, asked: str) -> str:
    """As vLLM resolves `auto`: the checkpoint's 16-bit type, or the nearest that the GPU has."""
    if asked != "auto":
        return DTYPE_ALIASES.get(asked, asked)
    finer = model.pooling and model.dtype != "bfloat16"  # embeddings need precision more than range
    if engine.any_dtype or model.dtype == "float16" or finer:
        unstable = model.model_type in UNSTABLE_IN_FLOAT16 and not engine.any_dtype
        if not unstable:
            return "float16"
    if gpu.capability >= BFLOAT16_CAPABILITY or (
        model.dtype == "bfloat16" and not engine.falls_back_to_float16
    ):
        return "bfloat16"
    return "float32" if model.model_type in UNSTABLE_IN_FLOAT16 else "float16"


def _has(gpu: Gpu) -> str:
    return f"{gpu.name} has {gpu.capability}"


def hardware_faults(engine: MemoryModel, machine: Machine) -> Iterator[Fault]:
    gpu, path = machine.gpu, "resource.instanceType"
    if not gpu:
        if not engine.runs_on_cpu:
            yield (
                path,
                f"{machine.name} has no GPU, which {engine.label} needs. Choose one, or use llama.cpp.",
            )
    elif not gpu.capability:
        yield path, f"{gpu.name} is not an NVIDIA GPU, and the {engine.label} image needs CUDA."
    elif machine.max_cuda < engine.cuda:
        remedy = f" vLLM {LAST_VLLM_FOR_CUDA_12} runs on it." * (machine.max_cuda == 12)
        driver = f"the driver of {machine.name} stops at {machine.max_cuda}"
        yield path, f"the {engine.label} image needs CUDA {engine.cuda}, and {driver}.{remedy}"
    elif gpu.capability < engine.min_capability:
        yield path, f"the {engine.label} image needs compute capability {engine.min_capability}; {_has(gpu)}."
    elif gpu.capability > engine.max_capability:
        yield (
            path,
            f"the {engine.label} image stops at compute capability {engine.max_capability}; {_has(gpu)}.",
        )


def _dtypes(args: ResolvedArgs) -> Iterator[Fault]:
    model, gpu, engine, path = args.model, args.gpu, args.engine, "inference.dtype"
    cache = args.asked.kv_cache_dtype
    floor = max(engine.fp8_cache_floor, NATIVE_FP8_CAPABILITY * (model.model_type in HAS_ATTENTION_SINKS))
    if cache_bytes(args) == 1 and gpu.capability < floor:
        other = args.dtype if cache == "auto" else "auto"
        yield "inference.kvCacheDtype", f"{engine.label} cannot keep an FP8 cache on {gpu.name}. Use {other}."
    if engine.any_dtype:
        return
    unstable = model.model_type in UNSTABLE_IN_FLOAT16
    if cache in DTYPE_BYTES and model.is_compressed:
        yield "inference.kvCacheDtype", f"vLLM keeps the cache of {model.name} only in 8 bits. Use auto."
    elif cache in DTYPE_BYTES and cache != args.dtype:
        yield (
            "inference.kvCacheDtype",
            f"a {cache} cache does not match a model run in {args.dtype}. Use auto.",
        )
    if args.dtype == "bfloat16" and gpu.capability < BFLOAT16_CAPABILITY:
        other = "float32" if unstable else "float16"
        yield path, f"bfloat16 needs compute capability {BFLOAT16_CAPABILITY}; {_has(gpu)}. Use {other}."
    if args.dtype == "float16" and unstable and engine.refuses_unstable_float16:
        yield path, f"{model.model_type} models overflow in float16. Use bfloat16, or float32 on older GPUs."
    if model.quantization and model.quantization.method == "mxfp4" and args.dtype != "bfloat16":
        yield path, f"MXFP4 weights run only in bfloat16, not {args.dtype}."
    elif (model.quantization or quantizes_on_load(args)) and args.dtype == "float32":
        yield path, "quantized weights do not run in float32. Use a 16-bit dtype, on a GPU that has it."


def _names(asked: str, method: str | None) -> bool:
    """awq_marlin and the like name a method by its kernel."""
    return bool(method and method in asked) or (method in ("awq", "gptq") and asked in INTEGER_KERNELS)


def _quantization(args: ResolvedArgs) -> Iterator[Fault]:
    model, engine, asked = args.model, args.engine, args.asked.quantization
    method = model.quantization.method if model.quantization else "fp8" if quantizes_on_load(args) else None
    if asked and not _names(asked, method):
        stored = (
            f"is stored as {method}" if method else "is not quantized, and only fp8 is applied on loading"
        )
        yield "inference.quantization", f"{model.name} {stored}, so {asked} cannot be used. Leave this unset."
    elif method and method not in engine.quantization_floors:
        yield "inference.engine", f"{engine.label} does not load {method} weights. Use vLLM {VLLM_VERSION}."
    elif method and args.gpu.capability < (floor := engine.quantization_floors[method]):
        yield "resource.instanceType", f"{method} weights need compute capability {floor}; {_has(args.gpu)}."
    elif model.quantization and model.quantization.int8 and args.gpu.capability >= NO_INT8_CAPABILITY:
        cannot = f"{engine.label} cannot run INT8 weights and activations on Blackwell GPUs"
        yield "resource.instanceType", f"{cannot}. Use an FP8 checkpoint, or an older GPU."


def _release(args: ResolvedArgs) -> Iterator[Fault]:
    engine, known = args.engine, releases_of(args.model)
    if not engine.release or not known:
        return
    cannot = f"{engine.label} cannot load {known.architecture} models."
    if engine.release < (parse_version(known.first) or ()):
        yield "inference.engineVersion", f"{cannot} The first version that can is {known.first}."
    elif engine.release[:2] > (parse_version(known.last) or engine.release)[:2]:
        yield "inference.engineVersion", f"{cannot} The last version that can is {known.last}."


def doubts(args: ResolvedArgs) -> Iterator[Problem]:
    """What the verdict rests on that the model's files do not settle."""
    model = args.model
    for sentence in model.assumed:
        yield Problem("inference.model", sentence)
    if args.engine.release and model.architectures and not releases_of(model):
        yield Problem(
            "inference.model",
            f"vLLM {VLLM_VERSION} does not list the architecture {model.architectures[0]!r:.80}. The server "
            "starts only if vLLM's Transformers backend or a plugin can load it.",
        )
    if model.is_compressed:
        yield Problem(
            "inference.model",
            "vLLM packs this model's compressed cache by rules that servefit only approximates, so the number "
            "of tokens that the cache holds is uncertain.",
        )


def _limits(args: ResolvedArgs) -> Iterator[Fault]:
    model, engine = args.model, args.engine
    if args.length > model.max_context and not model.open_context:
        yield (
            "inference.maxModelLen",
            f"{args.length:,} is more than the {model.max_context:,} tokens that {model.name} takes.",
        )
    if args.batched_tokens < args.whole_item_tokens:
        yield (
            "inference.maxNumBatchedTokens",
            f"{model.name} reads an image or a video in one step, which takes {args.whole_item_tokens:,} "
            "tokens. Raise this, leave it unset, or pass --language-model-only.",
        )
    if engine.checks_free_memory and not engine.runs_on_cpu and args.utilization > 1 - CONTEXT_SHARE:
        yield (
            "inference.gpuMemoryUtilization",
            f"{args.utilization:g} of the GPU is never free, as CUDA takes some. Use {engine.utilization}.",
        )


def unsupported(args: ResolvedArgs, machine: Machine) -> list[Problem]:
    """A machine that the engine cannot run on makes the finer faults moot."""
    faults = [*hardware_faults(args.engine, machine)] or [*_quantization(args), *_dtypes(args)]
    return [
        Problem(path, message, misfit=True) for path, message in [*faults, *_release(args), *_limits(args)]
    ]
