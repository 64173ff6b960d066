"""vLLM."""

import re
from collections.abc import Iterator

from servefit.fit.engines import VLLM_VERSION, parse_version
from servefit.fit.overhead import CONTEXT_SHARE

from .engine import OWN_KEY, SECRET, UNREACHABLE, UNSIZED, Engine, Fault, Start, flags, refusing
from .vllm_parser import parse, settings_of
from .vllm_rules import objections

DEFAULTS_TO_CUDA_13 = (0, 20, 0)
HAS_RUNNER = (0, 10, 1)
JOINS_NODES = (0, 11, 1)  # without Ray
# Turned off, these leave the fit true only for some of its values.
CHUNKED_PREFILL, EXTENSIBLE_CACHE = "--enable-chunked-prefill", "--enable-extensible-kv-cache"
FIXED_CACHE_SHARE = 0.92  # vLLM's default without the second


def _image(start: Start) -> str:
    old_driver = start.machine is not None and start.machine.max_cuda < 13
    suffix = "-cu129" if old_driver and (parse_version(start.version) or ()) >= DEFAULTS_TO_CUDA_13 else ""
    return f"vllm/vllm-openai:v{start.version}{suffix}"


def _names_runner(start: Start) -> bool:
    """Older releases have no such flag, and tell an embedding model by its files."""
    has_flag = (parse_version(start.version) or ()) >= HAS_RUNNER
    return bool(start.pooling) and has_flag and start.launch.features.runner == "auto"


def checked_flags(start: Start) -> list[str]:
    launch = start.launch
    options = {
        "--max-model-len": launch.max_model_len,
        "--dtype": launch.dtype,
        "--kv-cache-dtype": launch.kv_cache_dtype,
        "--quantization": launch.quantization,
        "--gpu-memory-utilization": launch.gpu_memory_utilization,
        "--max-num-seqs": launch.max_num_seqs,
        "--max-num-batched-tokens": launch.max_num_batched_tokens,
        "--tensor-parallel-size": launch.tensor_parallel,
        "--pipeline-parallel-size": launch.pipeline_parallel,
        "--enforce-eager": launch.enforce_eager,
        "--runner": "pooling" if _names_runner(start) else None,
    }
    return flags(options)


def server_flags(start: Start) -> list[str]:
    options = {
        "--host": start.host,
        "--port": start.port,
        "--served-model-name": start.served_name,
        "--revision": start.inference.revision,
    }
    return [*flags(options), *checked_flags(start)]


def _join(nodes: int, rank: str, leader: str) -> list[str]:
    options = {"--nnodes": nodes, "--node-rank": rank, "--master-addr": leader, "--headless": rank != "0"}
    return flags(options)


def _faults(start: Start) -> Iterator[Fault]:
    if not re.fullmatch(r"\d+\.\d+\.\d+(\.post\d+)?", start.version):
        yield (
            "engineVersion",
            f"{start.version} is not a vLLM release. Give a full version, as in {VLLM_VERSION}.",
        )
    elif start.nodes > 1 and (parse_version(start.version) or ()) < JOINS_NODES:
        yield "engineVersion", "before 0.11.1, vLLM needs Ray to span nodes. Use a later version."
    step, context = start.launch.max_num_batched_tokens, start.launch.max_model_len
    if (
        _turns_off(start, CHUNKED_PREFILL)
        and step
        and step < (context or (start.model.max_context if start.model else 0))
    ):
        yield (
            "extraArgs",
            f"without chunked prefill, a step must hold the whole context, and this one holds {step:,} tokens. "
            "Raise `maxNumBatchedTokens` to `maxModelLen`, or remove the flag.",
        )
    if _turns_off(start, EXTENSIBLE_CACHE) and (start.launch.gpu_memory_utilization or 0) > 1 - CONTEXT_SHARE:
        yield (
            "extraArgs",
            "without the extensible cache, all of `gpuMemoryUtilization` must be free, and CUDA takes some. "
            f"Lower it to {FIXED_CACHE_SHARE}, or remove the flag.",
        )


def _cautions(start: Start) -> Iterator[Fault]:
    if _turns_off(start, EXTENSIBLE_CACHE) and (start.launch.gpu_memory_utilization or 0) > FIXED_CACHE_SHARE:
        yield (
            "gpuMemoryUtilization",
            f"above {FIXED_CACHE_SHARE}, vLLM without its extensible cache can run out of memory in warm-up.",
        )


def _turns_off(start: Start, flag: str) -> bool:
    return settings_of(parse(start.extra_args)).get(flag) is False


def _spell(words: list[str]) -> list[str]:
    """Standing alone, a value such as -x would be read as a flag."""
    dashed = len(words) == 2 and re.fullmatch(r"(?s)-(?!\d*$).+", words[1])
    return ["=".join(words)] if dashed else words


VLLM = Engine(
    version=VLLM_VERSION,
    image=_image,
    command=lambda start: ["vllm", "serve", start.weights, *server_flags(start)],
    port=8000,
    taken_flags={
        "--max-model-len": "max_model_len",
        "--dtype": "dtype",
        "--kv-cache-dtype": "kv_cache_dtype",
        "--quantization": "quantization",
        "--gpu-memory-utilization": "gpu_memory_utilization",
        "--max-num-seqs": "max_num_seqs",
        "--max-num-batched-tokens": "max_num_batched_tokens",
        "--tensor-parallel-size": "tensor_parallel",
        "--pipeline-parallel-size": "pipeline_parallel",
        "--enforce-eager": "enforce_eager",
    },
    refused_flags=refusing(
        OWN_KEY,
        *("--model", "--host", "--port", "--served-model-name", "--revision"),
        *("--nnodes", "--node-rank", "--master-addr", "--headless", "--device-ids"),
        *("--model-id", "--model-dir", "--model-name", "--model-revision", "--max-length", "--http-port"),
    )
    | refusing(
        UNSIZED,
        *("--config", "--hf-config-path", "--quantization-config", "--rope-scaling"),
        *("--kv-cache-memory-bytes", "--kv-cache-dtype-skip-layers", "--num-gpu-blocks-override"),
        *("--disable-sliding-window", "--disable-hybrid-kv-cache-manager"),
        *("--cpu-offload-params", "--offload-*", "--enable-eplb", "--kv-offloading-backend"),
        *("--enable-tower-connector-lora", "--default-mm-loras"),
        *("--data-parallel-size-local", "--data-parallel-backend", "--data-parallel-address"),
        *("--data-parallel-rank", "--data-parallel-start-rank", "--data-parallel-*-lb"),
        *("--decode-context-parallel-size", "--prefill-context-parallel-size"),
        *("--speculative-model*", "--kv-transfer-config"),
        *("--async-scheduling-depth", "--enable-dbo", "--enable-elastic-ep"),
        *("--mamba-cache-dtype", "--mamba-ssm-cache-dtype", "--model-class-overrides"),
        *("--encoder-cache-size", "--mm-ipc-gpu-memory-gb"),
        *("--compilation-config", "--cudagraph-capture-sizes", "--max-cudagraph-capture-size"),
    )
    | refusing(UNREACHABLE, "--uds", "--ssl-*", "--grpc")
    | refusing(SECRET, "--api-key", "--hf-token"),
    faults=_faults,
    cautions=_cautions,
    spell=_spell,
    read=parse,
    objections=lambda command, env: objections(command[2:], env),
    flag_of_variable={"VLLM_API_KEY": "--api-key"}.get,
    pooling_tasks=("embed", "classify"),
    cached_tokens_flag="--enable-prompt-tokens-details",
    runs_model_code=True,
    join=_join,
    local_program="vllm",
)
