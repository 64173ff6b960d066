"""Checks that the engine has kernels for a model's weights, attention and cache on a GPU.

The rules are read from the `supports_*` methods of vLLM's backends, and tests/fit/test_vllm_starts.py holds them to
what the real vLLM answered. Other engines are taken to have the same limits.
"""

from collections.abc import Iterator

from servefit.catalog import Gpu, Model
from servefit.fit.cache import cache_bytes
from servefit.fit.engines import AMPERE, BLACKWELL, HOPPER, RTX_BLACKWELL, VLLM_VERSION
from servefit.fit.launch import DTYPE_BYTES, ResolvedArgs
from servefit.fit.weights import quantizes_on_load
from servefit.problems import Problem

UNSTABLE_IN_FLOAT16 = ("gemma2", "gemma3", "gemma3_text", "glm4")
NATIVE_FP8_CAPABILITY = 8.9
E5M2 = "fp8_e5m2"
FLASHINFER_HEAD_SIZES = {64, 128, 256, 512}
# Compiled for a T4, Triton's attention takes 80 KiB or more for a head of 1,024 bytes, and at most 48 for 512.
# https://github.com/vllm-project/vllm/issues/36802 and 57712 show the crash.
LARGEST_TURING_HEAD_BYTES = 512
IGNORES_CACHE_DTYPE = ("falcon",)  # vLLM's class does not pass the setting on to its attention
UNEQUAL_HEADS = ("mimo_v2", "mimo_v2_flash")  # keys and values differ in size
# Attention sinks, heads of two sizes in one model, and unequal heads.
ONLY_TRITON = ("gpt_oss", "gemma4", "gemma4_text", "gemma4_unified", *UNEQUAL_HEADS)
ONLY_FLASH_MLA = ("hy_v4_flash", "hy_v4_flash_vl")
QWEN4 = ("qwen4_exp", "qwen4_exp_text")  # their attention takes bfloat16, and a cache in that or in E4M3
WITH_CACHE_SCALES = ("fp8", "modelopt", "quark")  # these load scales for a cache in E4M3
INTEGER_KERNELS = ("marlin", "moe_wna16")  # these load AWQ and GPTQ alike


def kernel_errors(args: ResolvedArgs) -> list[Problem]:
    checks = (_weight_errors, _pre_ampere_errors, _sparse_errors, _cache_errors, _dtype_errors)
    return [error for check in checks for error in check(args)]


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
    elif model.quantization and model.quantization.int8 and args.gpu.capability >= BLACKWELL:
        # vLLM picks CUTLASS here, which fails when it runs: https://docs.vllm.ai/en/latest/features/quantization/int8/
        message = (
            f"{engine.label} cannot run INT8 weights and activations on Blackwell GPUs. Use an FP8 checkpoint, "
            "or an older GPU."
        )
        yield _error("resource.instanceType", "no-weight-kernel", message)


def _head_sizes(model: Model) -> set[float]:
    return {each.values / 2 for layer in model.distinct_layers for each in layer.attention if not each.latent}


def _pre_ampere_errors(args: ResolvedArgs) -> Iterator[Problem]:
    """Yields the errors of kernels that vLLM picks without an error, and that fail on the first request."""
    model, gpu = args.model, args.gpu
    if gpu.capability >= AMPERE or not args.engine.triton_before_ampere or model.has_sparse_latents:
        return
    head = max(_head_sizes(model), default=0)
    if model.latent_dim:
        cause = "reads prompts with FlashAttention"
    elif head * args.value_bytes > LARGEST_TURING_HEAD_BYTES:
        cause = (
            f"has heads of {head:.0f} values in {args.dtype}, which need more than 64 KiB of shared memory"
        )
    else:
        return
    message = (
        f"{model.name} {cause}. That takes compute capability {AMPERE}, as on an A10 or L4; {_has(gpu)}."
    )
    yield _error("resource.instanceType", "no-attention-kernel", message)


def _sparse_errors(args: ResolvedArgs) -> Iterator[Problem]:
    model, gpu, engine = args.model, args.gpu, args.engine
    if engine.any_dtype:
        return
    needs, code = f"the sparse attention of {model.name} needs", "no-attention-kernel"
    on_rtx = model.has_sparse_latents and gpu.capability >= RTX_BLACKWELL
    if model.model_type in ONLY_FLASH_MLA and not HOPPER <= gpu.capability < RTX_BLACKWELL:
        yield _error("resource.instanceType", code, f"{needs} an H100, H200 or B200, not {gpu.name}.")
    elif model.has_sparse_latents and gpu.capability < HOPPER:
        message = f"{needs} compute capability {HOPPER}, as on an H100 or later; {_has(gpu)}."
        yield _error("resource.instanceType", code, message)
    elif on_rtx and not engine.sparse_on_rtx_blackwell:
        yield _error("inference.engineVersion", code, f"{needs} vLLM 0.24 or later on {gpu.name}.")
    elif args.dtype != "bfloat16" and (on_rtx or model.is_compressed or model.model_type in QWEN4):
        message = f"{needs} bfloat16, not {args.dtype}. Use auto, on a GPU that has bfloat16."
        yield _error("inference.dtype", code, message)


def _cache_errors(args: ResolvedArgs) -> Iterator[Problem]:
    cache = args.asked.kv_cache_dtype
    if cache_bytes(args) == 1:
        message = _why_not_fp8(args) or (cache == E5M2 and _why_not_e5m2(args))
    else:
        message = cache in DTYPE_BYTES and not args.engine.any_dtype and _why_not_16_bits(args)
    if message:
        yield _error("inference.kvCacheDtype", "no-cache-kernel", message)


def _only_triton_reads_fp8(model: Model) -> bool:
    """Tells whether FlashInfer, the only other backend with an FP8 cache before Hopper, lacks this attention."""
    odd_heads = bool(model.latent_dim) or not _head_sizes(model) <= FLASHINFER_HEAD_SIZES
    return odd_heads or not model.has_cache or model.model_type in ONLY_TRITON


def _why_not_fp8(args: ResolvedArgs) -> str | None:
    model, gpu, engine, cache = args.model, args.gpu, args.engine, args.asked.kv_cache_dtype
    if engine.release and model.model_type in IGNORES_CACHE_DTYPE:
        return f"vLLM keeps the cache of {model.model_type} models in 16 bits, whatever this says. Use auto."
    # Triton needs native FP8. Before vLLM 0.24 it could still convert E5M2.
    converts = cache == E5M2 and engine.converts_e5m2 and not model.latent_dim
    bidirectional = bool(model.encoders and model.encoders.whole_item_tokens)
    needs_native = (_only_triton_reads_fp8(model) or (bidirectional and cache == E5M2)) and not converts
    floor = max(engine.fp8_cache_floor, NATIVE_FP8_CAPABILITY if needs_native else 0)
    # There, unequal heads get FlashAttention 4, which has no FP8 cache.
    only_16_bits = model.model_type in UNEQUAL_HEADS and BLACKWELL <= gpu.capability < RTX_BLACKWELL
    if gpu.capability >= floor and not only_16_bits:
        return None
    cannot = f"{engine.label} cannot keep an FP8 cache for {model.name} on {gpu.name}"
    if cache == "auto":
        return f"{cannot}, and the checkpoint asks for one. Use {args.dtype}."
    return f"{cannot}. Use {args.dtype if model.quantization and model.quantization.fp8_cache else 'auto'}."


def _why_not_e5m2(args: ResolvedArgs) -> str | None:
    model, packing = args.model, args.model.quantization
    has_scales = quantizes_on_load(args) or (
        packing and (packing.method in WITH_CACHE_SCALES or packing.fp8_cache)
    )
    lacks_kernel = model.latent_dim or model.model_type in UNEQUAL_HEADS + QWEN4
    # A compressed cache has one 8-bit format of its own, whichever is asked for.
    if args.engine.release and not model.is_compressed and (has_scales or lacks_kernel):
        return f"{args.engine.label} cannot keep the cache of {model.name} as {E5M2}. Use fp8."
    return None


def _why_not_16_bits(args: ResolvedArgs) -> str | None:
    model, cache = args.model, args.asked.kv_cache_dtype
    if model.is_compressed or (model.has_sparse_latents and args.gpu.capability >= RTX_BLACKWELL):
        return f"vLLM keeps the cache of {model.name} only in 8 bits on {args.gpu.name}. Use auto."
    if cache != args.dtype:
        return f"a {cache} cache does not match a model run in {args.dtype}. Use auto."
    return None


def _dtype_errors(args: ResolvedArgs) -> Iterator[Problem]:
    model, gpu, engine, path = args.model, args.gpu, args.engine, "inference.dtype"
    if engine.any_dtype:
        return
    unstable = model.model_type in UNSTABLE_IN_FLOAT16
    if args.dtype == "bfloat16" and gpu.capability < AMPERE:
        other = "float32" if unstable else "float16"
        message = f"bfloat16 needs compute capability {AMPERE}; {_has(gpu)}. Use {other}."
        yield _error(path, "gpu-lacks-dtype", message)
    if args.dtype == "float16" and unstable and engine.rejects_unstable_float16:
        message = f"{model.model_type} models overflow in float16. Use bfloat16, or float32 on older GPUs."
        yield _error(path, "dtype-overflows", message)
    if model.quantization and model.quantization.method == "mxfp4" and args.dtype != "bfloat16":
        yield _error(path, "no-weight-kernel", f"MXFP4 weights run only in bfloat16, not {args.dtype}.")
    elif (model.quantization or quantizes_on_load(args)) and args.dtype == "float32":
        message = "quantized weights do not run in float32. Use a 16-bit dtype, on a GPU that has it."
        yield _error(path, "no-weight-kernel", message)
