"""vLLM."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from servefit.catalog import Model
from servefit.fit.engines import VLLM_VERSION
from servefit.fit.overhead import CONTEXT_SHARE
from servefit.problems import Problem

from .launcher import (
    FEATURE,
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
from .vllm_parser import parse, settings_of

DEFAULTS_TO_CUDA_13 = (0, 20, 0)
HAS_RUNNER = (0, 10, 1)
DEPRECATES_FBGEMM, ALLOW_DEPRECATED = (0, 14, 0), "--allow-deprecated-quantization"  # vllm PR 31688
JOINS_NODES = (0, 11, 1)  # without Ray
# The first release with each flag that limits how long a replica's nodes wait for each other.
TIMEOUT_FLAGS = {"--distributed-timeout-seconds": (0, 18, 0), "--cpu-distributed-timeout-seconds": (0, 23, 0)}
EXTENSIBLE_CACHE = "--enable-extensible-kv-cache"
FIXED_CACHE_SHARE = 0.92  # vLLM's default without that cache


def _image(start: Start) -> str:
    old_driver = start.machine is not None and start.machine.max_cuda < 13
    suffix = "-cu129" if old_driver and start.release >= DEFAULTS_TO_CUDA_13 else ""
    return f"vllm/vllm-openai:v{start.version}{suffix}"


def _names_runner(start: Start) -> bool:
    """Tells whether to pass --runner. Older releases lack it, and tell an embedding model by its files."""
    return bool(start.pooling) and start.release >= HAS_RUNNER and start.launch.features.runner == "auto"


def has_deprecated_weights(start: Start) -> bool:
    stored = start.model and start.model.quantization
    return bool(start.release >= DEPRECATES_FBGEMM and stored and stored.method == "fbgemm_fp8")


def checked_flags(start: Start) -> list[str]:
    """Returns the flags for the values that the fit checked.

    Those that vLLM would choose itself are left out, since it corrects only an absent flag for the model.
    """
    defaults = start.verdict.defaults if start.verdict else ()
    values = {
        flag: getattr(start.launch, key) for flag, key in VLLM.taken_flags.items() if key not in defaults
    }
    written = {flag: value for flag, value in values.items() if value != "auto"}
    needed = {"--runner": _names_runner(start) and "pooling", ALLOW_DEPRECATED: has_deprecated_weights(start)}
    return flags(written | needed)


def _command(start: Start) -> list[str]:
    options = {
        "--host": start.host,
        "--port": start.port,
        "--served-model-name": start.served_name,
        "--revision": start.inference.revision,
    }
    return ["vllm", "serve", start.weights, *flags(options), *checked_flags(start)]


def _join(nodes: int, rank: str, leader: str) -> list[str]:
    options = {"--nnodes": nodes, "--node-rank": rank, "--master-addr": leader, "--headless": rank != "0"}
    return flags(options)


def _timeout_flags(start: Start) -> list[str]:
    known = [flag for flag, since in TIMEOUT_FLAGS.items() if start.nodes > 1 and start.release >= since]
    return [flag for flag in known if not VLLM.has_flag(start, flag)]


def _errors(start: Start) -> Iterator[Problem]:
    if not re.fullmatch(r"\d+\.\d+\.\d+(\.post\d+)?", start.version):
        yield at_key(
            "engineVersion",
            "engine-version",
            f"{start.version} is not a vLLM release. Give a full version, as in {VLLM_VERSION}.",
        )
    elif start.nodes > 1 and start.release < JOINS_NODES:
        yield at_key(
            "engineVersion",
            "engine-version",
            "before 0.11.1, vLLM needs Ray to span nodes. Use a later version.",
        )
    yield from step_errors(start, "extraArgs")
    if _fixed_cache_share(start) > 1 - CONTEXT_SHARE:
        yield at_key(
            "extraArgs",
            "memory-share-too-high",
            "without the extensible cache, all of `gpuMemoryUtilization` must be free, and CUDA takes some. "
            f"Lower it to {FIXED_CACHE_SHARE}, or remove the flag.",
        )


def step_errors(start: Start, key: str) -> Iterator[Problem]:
    step, context = start.launch.max_num_batched_tokens, start.launch.max_model_len
    context = context or (start.model.max_context if start.model else 0)
    if start.launch.features.whole_prompts and step and step < context:
        yield at_key(
            key,
            "step-too-small",
            f"without chunked prefill, a step must hold the whole context, and this one holds {step:,} tokens. "
            "Leave its size to vLLM, or turn chunked prefill on.",
        )


def _warnings(start: Start) -> Iterator[Problem]:
    if _fixed_cache_share(start) > FIXED_CACHE_SHARE:
        yield at_key(
            "gpuMemoryUtilization",
            "memory-share-high",
            f"above {FIXED_CACHE_SHARE}, vLLM without its extensible cache can run out of memory in warm-up.",
        )


def _fixed_cache_share(start: Start) -> float:
    """Returns the share of memory that vLLM takes without its extensible cache, or 0 if it has that cache."""
    is_fixed = settings_of(parse(start.extra_args)).get(EXTENSIBLE_CACHE) is False
    return (start.launch.gpu_memory_utilization or 0) if is_fixed else 0


def _format(words: list[str]) -> list[str]:
    """Joins a value such as -x to its flag, since it would otherwise be read as a flag."""
    dashed = len(words) == 2 and re.fullmatch(r"(?s)-(?!\d*$).+", words[1])
    return ["=".join(words)] if dashed else words


def _has_no_encoder_graphs(config: Any, model: Model | None) -> bool:
    return not (isinstance(config, dict) and config.get("cudagraph_mm_encoder"))


def _has_no_window(value: Any, model: Model | None) -> bool:
    return bool(model and not model.window)


def _has_one_kind_of_cache(value: Any, model: Model | None) -> bool:
    return bool(model and not model.window and not any(layer.state for layer in model.distinct_layers))


VLLM = Launcher(
    version=VLLM_VERSION,
    image=_image,
    command=_command,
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
    roles=FEATURE.of(
        *("--enable-lora", "--lora-modules", "--max-loras", "--max-cpu-loras", "--max-lora-rank"),
        *("--max-expert-lora-rank", "--fully-sharded-loras", "--enable-lora-embedding-modules"),
        *("--speculative-config", "--spec-method", "--spec-model", "--spec-tokens"),
        *("--data-parallel-size", "--enable-expert-parallel", "--api-server-count"),
        *("--cpu-offload-gb", "--kv-offloading-size", "--hf-overrides"),
        *("--language-model-only", "--limit-mm-per-prompt", "--runner", "--convert"),
        *("--cudagraph-capture-sizes", "--max-cudagraph-capture-size", "--performance-mode"),
        *("--mamba-cache-dtype", "--mamba-ssm-cache-dtype"),
    )
    | UNSIZED.of(
        *("--config", "--hf-config-path", "--quantization-config", "--rope-scaling"),
        *("--kv-cache-memory-bytes", "--kv-cache-dtype-skip-layers", "--num-gpu-blocks-override"),
        *("--cpu-offload-params", "--offload-*", "--enable-eplb", "--kv-offloading-backend"),
        *("--enable-tower-connector-lora", "--default-mm-loras"),
        *("--data-parallel-size-local", "--data-parallel-backend", "--data-parallel-address"),
        *("--data-parallel-rank", "--data-parallel-start-rank", "--data-parallel-*-lb"),
        *("--decode-context-parallel-size", "--prefill-context-parallel-size"),
        *("--speculative-model*", "--kv-transfer-config", "--model-class-overrides"),
        *("--async-scheduling-depth", "--enable-dbo", "--enable-elastic-ep"),
        *("--encoder-cache-size", "--mm-ipc-gpu-memory-gb", "--engram-config"),
    )
    | {
        "--compilation-config": replace(UNSIZED, is_harmless=_has_no_encoder_graphs),
        "--disable-sliding-window": replace(UNSIZED, is_harmless=_has_no_window),
        "--disable-hybrid-kv-cache-manager": replace(UNSIZED, is_harmless=_has_one_kind_of_cache),
        "--enable-prefix-caching": FlagRole(sets=("prefix_caching", True)),
        "--no-enable-prefix-caching": FlagRole(sets=("prefix_caching", False)),
        "--async-scheduling": FlagRole(sets=("schedules_ahead", True)),
        "--no-async-scheduling": FlagRole(sets=("schedules_ahead", False)),
        "--enable-chunked-prefill": FlagRole(sets=("whole_prompts", False)),
        "--no-enable-chunked-prefill": FlagRole(sets=("whole_prompts", True)),
        "--nnodes": replace(OWN_KEY, unsized_in_command=True),
        "--distributed-executor-backend": FlagRole(
            unsized_in_command=True, is_harmless=lambda name, _: name == "mp"
        ),
        "--no-enable-extensible-kv-cache": FlagRole(unsized_in_command=True),
    }
    | OWN_KEY.of(
        *("--model", "--host", "--port", "--served-model-name", "--revision"),
        *("--node-rank", "--master-addr", "--headless", "--device-ids"),
        *("--model-id", "--model-dir", "--model-name", "--model-revision", "--max-length", "--http-port"),
    )
    | UNREACHABLE.of("--uds", "--ssl-*", "--grpc")
    | SECRET.of("--api-key", "--hf-token"),
    own_key="adapters",
    errors=_errors,
    warnings=_warnings,
    format=_format,
    read=parse,
    timeout_variables=("VLLM_ENGINE_READY_TIMEOUT_S",),
    timeout_flags=_timeout_flags,
    needs_recent_driver=True,
    needs_root=lambda start: (0, 8, 0) <= start.release < (0, 8, 2),  # vllm PR 15302
    flag_of_variable={"VLLM_API_KEY": "--api-key"}.get,
    pooling_tasks=("embed", "classify"),
    cached_tokens_flag="--enable-prompt-tokens-details",
    needs_own_code=runs_own_code,
    join=_join,
    local_program="vllm",
)
