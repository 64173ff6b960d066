"""Checks that the engine has kernels for a model's weights, attention and cache on a GPU."""

from collections.abc import Iterator

from servefit.catalog import Gpu
from servefit.fit.cache import cache_bytes
from servefit.fit.engines import VLLM_VERSION
from servefit.fit.launch import DTYPE_BYTES, ResolvedArgs
from servefit.fit.weights import quantizes_on_load
from servefit.problems import Problem

BFLOAT16_CAPABILITY = 8.0
UNSTABLE_IN_FLOAT16 = ("gemma2", "gemma3", "gemma3_text", "glm4")
NATIVE_FP8_CAPABILITY = 8.9
NO_INT8_CAPABILITY = 10.0  # https://docs.vllm.ai/en/latest/features/quantization/int8/
HAS_ATTENTION_SINKS = ("gpt_oss",)  # before Hopper only Triton's attention has them, and it needs native FP8
INTEGER_KERNELS = ("marlin", "moe_wna16")  # these load AWQ and GPTQ alike


def kernel_errors(args: ResolvedArgs) -> list[Problem]:
    return [*_weight_errors(args), *_cache_errors(args), *_dtype_errors(args)]


def _error(path: str, code: str, message: str) -> Problem:
    return Problem(path, message, misfit=True, code=code)


def _has(gpu: Gpu) -> str:
    return f"{gpu.name} has {gpu.capability}"


def _names(asked: str, method: str | None) -> bool:
    """Tells whether --quantization means this method. awq_marlin and the like name one by its kernel."""
    return bool(method and method in asked) or (method in ("awq", "gptq") and asked in INTEGER_KERNELS)


def _weight_errors(args: ResolvedArgs) -> Iterator[Problem]:
    model, engine, asked = args.model, args.engine, args.asked.quantization
    method = model.quantization.method if model.quantization else "fp8" if quantizes_on_load(args) else None
    if asked and not _names(asked, method):
        stored = (
            f"is stored as {method}" if method else "is not quantized, and only fp8 is applied on loading"
        )
        message = f"{model.name} {stored}, so {asked} cannot be used. Leave this unset."
        yield _error("inference.quantization", "quantization-mismatch", message)
    elif method and method not in engine.quantization_floors:
        message = f"{engine.label} does not load {method} weights. Use vLLM {VLLM_VERSION}."
        yield _error("inference.engine", "no-weight-kernel", message)
    elif method and args.gpu.capability < (floor := engine.quantization_floors[method]):
        message = f"{method} weights need compute capability {floor}; {_has(args.gpu)}."
        yield _error("resource.instanceType", "no-weight-kernel", message)
    elif model.quantization and model.quantization.int8 and args.gpu.capability >= NO_INT8_CAPABILITY:
        message = (
            f"{engine.label} cannot run INT8 weights and activations on Blackwell GPUs. Use an FP8 checkpoint, "
            "or an older GPU."
        )
        yield _error("resource.instanceType", "no-weight-kernel", message)


def _cache_errors(args: ResolvedArgs) -> Iterator[Problem]:
    model, gpu, engine, cache = args.model, args.gpu, args.engine, args.asked.kv_cache_dtype
    floor = max(
        engine.fp8_cache_floor, NATIVE_FP8_CAPABILITY if model.model_type in HAS_ATTENTION_SINKS else 0
    )
    if cache_bytes(args) == 1 and gpu.capability < floor:
        other = args.dtype if cache == "auto" else "auto"
        message = f"{engine.label} cannot keep an FP8 cache on {gpu.name}. Use {other}."
    elif engine.any_dtype or cache not in DTYPE_BYTES:
        return
    elif model.is_compressed:
        message = f"vLLM keeps the cache of {model.name} only in 8 bits. Use auto."
    elif cache != args.dtype:
        message = f"a {cache} cache does not match a model run in {args.dtype}. Use auto."
    else:
        return
    yield _error("inference.kvCacheDtype", "no-cache-kernel", message)


def _dtype_errors(args: ResolvedArgs) -> Iterator[Problem]:
    model, gpu, engine, path = args.model, args.gpu, args.engine, "inference.dtype"
    if engine.any_dtype:
        return
    unstable = model.model_type in UNSTABLE_IN_FLOAT16
    if args.dtype == "bfloat16" and gpu.capability < BFLOAT16_CAPABILITY:
        other = "float32" if unstable else "float16"
        message = f"bfloat16 needs compute capability {BFLOAT16_CAPABILITY}; {_has(gpu)}. Use {other}."
        yield _error(path, "gpu-lacks-dtype", message)
    if args.dtype == "float16" and unstable and engine.rejects_unstable_float16:
        message = f"{model.model_type} models overflow in float16. Use bfloat16, or float32 on older GPUs."
        yield _error(path, "dtype-overflows", message)
    if model.quantization and model.quantization.method == "mxfp4" and args.dtype != "bfloat16":
        yield _error(path, "no-weight-kernel", f"MXFP4 weights run only in bfloat16, not {args.dtype}.")
    elif (model.quantization or quantizes_on_load(args)) and args.dtype == "float32":
        message = "quantized weights do not run in float32. Use a 16-bit dtype, on a GPU that has it."
        yield _error(path, "no-weight-kernel", message)
