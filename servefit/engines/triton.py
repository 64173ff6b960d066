"""NVIDIA's Triton. The user's model repository holds the engine's settings, so no flag carries them."""

from collections.abc import Iterator

from servefit.problems import Problem

from .launcher import OWN_KEY, UNREACHABLE, Launcher, Start, at_key, flags

IMAGE_KINDS = {"vllm": "vllm", "tensorrtllm": "trtllm"}
OTHER_PORTS = (8001, 8002)  # gRPC and metrics


def _image(start: Start) -> str:
    triton = start.inference.triton
    kind = IMAGE_KINDS[triton.backend if triton else "vllm"]
    return f"nvcr.io/nvidia/tritonserver:{start.version}-{kind}-python-py3"


def _command(start: Start) -> list[str]:
    triton = start.inference.triton
    options = {
        "--model-repository": triton and triton.model_repository,
        "--http-address": start.host,
        "--http-port": start.port,
    }
    return ["tritonserver", *flags(options)]


def _errors(start: Start) -> Iterator[Problem]:
    if not start.inference.triton:
        yield at_key(
            "triton", "missing-key", "Triton needs `{backend, modelRepository, modelName}`. Add them."
        )
    if start.port in OTHER_PORTS:
        yield at_key("port", "port-taken", f"Triton uses {start.port} for gRPC or metrics. Choose another.")


TRITON = Launcher(
    version="26.07",
    image=_image,
    command=_command,
    port=8000,
    roles=OWN_KEY.of("--model-repository", "--model-store", "--http-address", "--http-port")
    | UNREACHABLE.of("--allow-http"),
    ignored_options=(
        *("max_model_len", "dtype", "kv_cache_dtype", "quantization", "gpu_memory_utilization"),
        *("max_num_seqs", "max_num_batched_tokens", "enforce_eager", "tensor_parallel", "pipeline_parallel"),
        *("served_model_name", "weights_path"),
    ),
    own_key="triton",
    errors=_errors,
    keeps_library_path=True,
    timeout_variables=("VLLM_ENGINE_READY_TIMEOUT_S",),
    needs_recent_driver=True,
    health_path="/v2/health/ready",
    metrics_path=None,  # on a port that the Service does not carry
    protocol="triton",
)
