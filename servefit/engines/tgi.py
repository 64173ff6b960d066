"""Hugging Face's Text Generation Inference."""

from collections.abc import Iterator
from dataclasses import replace

from servefit.fit.tgi_families import brings_own_code
from servefit.problems import Problem

from .launcher import OWN_KEY, SECRET, UNSIZED, Launcher, Start, as_flag, at_key, flags

CACHE_TYPES = {"fp8": "fp8_e4m3fn", "fp8_e4m3": "fp8_e4m3fn", "fp8_e5m2": "fp8_e5m2"}
MOST_ADMITTED = 65536  # so that an overload queues, as on the other engines; TGI's default refuses the 129th


def _is_quantized(start: Start) -> bool:
    return bool(start.launch.quantization or (start.model and start.model.quantization))


def _command(start: Start) -> list[str]:
    launch = start.launch
    options = {
        "--model-id": start.weights,
        "--hostname": start.host,
        "--port": start.port,
        "--revision": start.inference.revision,
        "--max-total-tokens": launch.max_model_len,
        # TGI refuses a type beside a quantization, even the checkpoint's own.
        "--dtype": None if _is_quantized(start) or launch.dtype == "auto" else launch.dtype,
        "--kv-cache-dtype": CACHE_TYPES.get(launch.kv_cache_dtype),
        "--quantize": launch.quantization,
        "--cuda-memory-fraction": launch.gpu_memory_utilization,
        "--max-batch-size": launch.max_num_seqs,
        "--max-batch-prefill-tokens": launch.max_num_batched_tokens,
        "--max-concurrent-requests": MOST_ADMITTED,
        "--num-shard": launch.tensor_parallel,
        "--cuda-graphs": 0 if launch.enforce_eager else None,
    }
    return ["/tgi-entrypoint.sh", *flags(options)]


def _errors(start: Start) -> Iterator[Problem]:
    if start.launch.dtype == "float32":
        yield at_key(
            "dtype",
            "unsupported-dtype",
            "TGI has no float32. Use a 16-bit type, on a GPU that runs the model in it.",
        )
    elif start.inference.dtype != "auto" and _is_quantized(start):
        yield at_key(
            "dtype", "unsupported-dtype", "TGI chooses the type for quantized weights itself. Remove it."
        )
    if start.launch.quantization not in (None, "awq", "gptq", "fp8", "compressed-tensors"):
        yield at_key(
            "quantization",
            "unsupported-quantization",
            "TGI does not know this name, and reads the method from the checkpoint. Remove it.",
        )
    verdict, step = start.verdict, start.launch.max_num_batched_tokens or 0
    if verdict and verdict.fits and step > verdict.kv_tokens:
        yield at_key(
            "maxNumBatchedTokens",
            "step-too-large",
            f"TGI does not start with a step of {step:,} tokens and a cache of {verdict.kv_tokens:,}. "
            f"Set it to {start.launch.max_model_len}.",
        )
    if any(len(word.split()) > 1 for word in (start.weights, *start.extra_args)):
        yield at_key(
            "weightsPath" if len(start.weights.split()) > 1 else "extraArgs",
            "value-with-spaces",
            "TGI's entry point splits a value at its spaces. Leave them out.",
        )


TGI = Launcher(
    version="3.3.7",
    image=lambda start: f"ghcr.io/huggingface/text-generation-inference:{start.version}",
    command=_command,
    port=8080,
    taken_flags={
        "--max-total-tokens": "max_model_len",
        "--dtype": "dtype",
        "--quantize": "quantization",
        "--cuda-memory-fraction": "gpu_memory_utilization",
        "--max-batch-size": "max_num_seqs",
        "--max-batch-prefill-tokens": "max_num_batched_tokens",
        "--num-shard": "tensor_parallel",
    },
    roles=OWN_KEY.of(
        *("--model-id", "--hostname", "--port", "-p", "--revision", "--sharded", "--kv-cache-dtype"),
    )
    | replace(OWN_KEY, reason="servefit lifts this limit, so that requests queue").of(
        "--max-concurrent-requests",
    )
    | UNSIZED.of("--max-batch-total-tokens", "--cuda-graphs", "--speculate", "--lora-adapters", "--rope-*")
    | SECRET.of("--api-key", "--ngrok*"),
    ignored_options=("served_model_name",),
    errors=_errors,
    flag_of_variable=as_flag,
    needs_root=lambda start: start.release >= (3, 0, 2),  # its issue 3082
    needs_own_code=brings_own_code,
    keeps_library_path=True,
    protocol="tgi",
)
