"""SGLang."""

import math
from collections.abc import Iterator

from servefit.fit.engines import parse_version

from .engine import OWN_KEY, SECRET, UNREACHABLE, UNSIZED, Engine, Fault, Start, flags, refusing


def _static_share(start: Start) -> float | None:
    """SGLang's share holds the weights and the cache alone. Its activations and graphs come on top."""
    if not start.verdict or not start.verdict.fits:
        return start.launch.gpu_memory_utilization
    budget = start.verdict.budget
    return math.ceil(100 * (budget.weights + budget.cache) / budget.total) / 100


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
        "--kv-cache-dtype": "fp8_e4m3" if launch.kv_cache_dtype == "fp8" else launch.kv_cache_dtype,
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


def _faults(start: Start) -> Iterator[Fault]:
    if (parse_version(start.version) or ()) < (1, 0, 0):
        yield (
            "engineVersion",
            "servefit knows SGLang's flags from 1.0.0 on. Start an older one with `command`.",
        )


SGLANG = Engine(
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
    refused_flags=refusing(
        OWN_KEY,
        *("--model-path", "--model", "--host", "--port", "--served-model-name", "--revision"),
        *("--nnodes", "--node-rank", "--dist-init-addr", "--base-gpu-id"),
    )
    | refusing("servefit derives it from `gpuMemoryUtilization`", "--mem-fraction-static")
    | refusing("SGLang no longer has it; set `enforceEager`", "--disable-cuda-graph")
    | refusing(
        UNSIZED,
        *("--config", "--json-model-override-args", "--max-total-tokens", "--cpu-offload-gb", "--offload-*"),
        *("--dp-size", "--data-parallel-size", "--attn-dp-size", "--attention-data-parallel-size"),
        *("--ep-size", "--ep", "--expert-parallel-size", "--dcp-size", "--decode-context-parallel-size"),
        *("--speculative-*", "--enable-lora", "--lora-paths", "--cuda-graph-*"),
        *("--disable-hybrid-swa-memory", "--swa-full-tokens-ratio"),
    )
    | refusing(UNREACHABLE, "--ssl-*", "--grpc-mode")
    | refusing(SECRET, "--api-key", "--admin-api-key"),
    faults=_faults,
    pooling_tasks=("embed",),
    runs_model_code=True,
    health_path="/ready",  # /health generates a token
)
