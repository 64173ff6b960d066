"""SGLang."""

from collections.abc import Iterator
from dataclasses import replace

from servefit.problems import Problem

from .launcher import (
    OWN_KEY,
    SECRET,
    UNREACHABLE,
    UNSIZED,
    FlagRole,
    Launcher,
    Start,
    at_key,
    flags,
    runs_own_code,
)

REMOVED = FlagRole(code="flag-rejected", reason="SGLang no longer has it, and would exit")
CACHE_TYPES = {"fp8": "fp8_e4m3", "float16": "auto"}  # where its name is not vLLM's


def _static_share(start: Start) -> float | None:
    """Returns SGLang's share, which holds the weights and the cache alone. Activations and graphs come on top."""
    if not start.verdict or not start.verdict.fits:
        return start.launch.gpu_memory_utilization
    budget = start.verdict.budget
    return round((budget.weights + budget.cache) / budget.total, 2)


def _command(start: Start) -> list[str]:
    launch = start.launch
    options = {
        "--model-path": start.weights,
        "--host": start.host,
        "--port": start.port,
        "--served-model-name": start.served_name,
        "--revision": start.inference.revision,
        "--context-length": launch.max_model_len,
        "--dtype": launch.dtype,
        "--kv-cache-dtype": CACHE_TYPES.get(launch.kv_cache_dtype, launch.kv_cache_dtype),
        "--quantization": launch.quantization,
        "--mem-fraction-static": _static_share(start),
        "--max-running-requests": launch.max_num_seqs,
        "--chunked-prefill-size": launch.max_num_batched_tokens,
        "--tp-size": launch.tensor_parallel,
        "--disable-decode-cuda-graph": launch.enforce_eager,
        "--disable-prefill-cuda-graph": launch.enforce_eager,
        "--is-embedding": bool(start.pooling),
        "--enable-metrics": True,
    }
    return ["sglang", "serve", *flags(options)]


def _errors(start: Start) -> Iterator[Problem]:
    if start.release < (1, 0, 0):
        yield at_key(
            "engineVersion",
            "engine-version",
            "servefit knows SGLang's flags from 1.0.0 on. Start an older one with `command`.",
        )


SGLANG = Launcher(
    version="1.0.1",
    image=lambda start: f"lmsysorg/sglang:v{start.version}",
    command=_command,
    port=30000,
    cached_tokens_flag="--enable-cache-report",
    taken_flags={
        "--context-length": "max_model_len",
        "--dtype": "dtype",
        "--kv-cache-dtype": "kv_cache_dtype",
        "--quantization": "quantization",
        "--max-running-requests": "max_num_seqs",
        "--chunked-prefill-size": "max_num_batched_tokens",
        "--tp-size": "tensor_parallel",
        "--tensor-parallel-size": "tensor_parallel",
        "--pp-size": "pipeline_parallel",
        "--pipeline-parallel-size": "pipeline_parallel",
    },
    roles=OWN_KEY.of(
        *("--model-path", "--model", "--host", "--port", "--served-model-name", "--revision"),
        *("--nnodes", "--node-rank", "--dist-init-addr", "--nccl-init-addr", "--base-gpu-id"),
    )
    | replace(OWN_KEY, reason="servefit derives it from `gpuMemoryUtilization`").of("--mem-fraction-static")
    | replace(REMOVED, reason=f"{REMOVED.reason}; set `enforceEager`").of("--disable-cuda-graph")
    | REMOVED.of(
        *("--enable-dp-attention", "--monokernel-backend", "--enable-flashinfer-allreduce-fusion"),
        *("--disable-fast-image-processor", "--disable-outlines-disk-cache", "--show-time-cost"),
        "--triton-attention-reduce-in-fp32",
    )
    | UNSIZED.of(
        *("--config", "--json-model-override-args", "--max-total-tokens", "--cpu-offload-gb", "--offload-*"),
        *("--dp-size", "--data-parallel-size", "--attn-dp-size", "--attention-data-parallel-size"),
        *("--ep-size", "--ep", "--expert-parallel-size", "--dcp-size", "--decode-context-parallel-size"),
        *("--speculative-*", "--no-speculative-*", "--enable-lora", "--lora-paths", "--cuda-graph-*"),
        *("--disable-hybrid-swa-memory", "--swa-full-tokens-ratio", "--context-bucket"),
    )
    | {
        "--disable-radix-cache": FlagRole(sets=("prefix_caching", False)),
        "--disable-overlap-schedule": FlagRole(sets=("schedules_ahead", False)),
    }
    | UNREACHABLE.of("--ssl-*", "--grpc-mode")
    | SECRET.of("--api-key", "--admin-api-key"),
    errors=_errors,
    pooling_tasks=("embed",),
    needs_own_code=runs_own_code,
    timeout_variables=("SGLANG_WARMUP_TIMEOUT",),
    needs_recent_driver=True,
    health_path="/ready",  # /health generates a token
)
