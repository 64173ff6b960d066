"""KServe's own runtimes that run vLLM, which are the ones that servefit can size, start and speak to."""

from dataclasses import dataclass

from servefit.fit.engines import parse_version
from servefit.spec.inference import Inference

KSERVE_VERSION = "v0.20.0"
RUNTIME_PORT = 8080


@dataclass(frozen=True)
class Runtime:
    name: str
    model_format: str
    path_prefix: str = ""  # of its OpenAI API
    vllm_version: str | None = None  # None where the image's tag is vLLM's version


VLLM_SERVER = Runtime("kserve-vllmserver", "vLLM")
HUGGING_FACE = Runtime("kserve-huggingfaceserver", "huggingface", "/openai", "0.24.0")


def runtime_of(inference: Inference) -> Runtime | None:
    """Returns None for a custom container, and for a runtime that servefit does not know."""
    kserve = inference.kserve
    if not kserve or not kserve.model_format:
        return None
    for runtime in (VLLM_SERVER, HUGGING_FACE):
        same_format = kserve.model_format.name.lower() == runtime.model_format.lower()
        if same_format and kserve.runtime in (None, runtime.name):
            return runtime
    return None


def has_other_runtime(inference: Inference) -> bool:
    return bool(inference.kserve and inference.kserve.model_format) and not runtime_of(inference)


def runtime_health_path(inference: Inference, server_name: str) -> str | None:
    runtime = runtime_of(inference)
    if runtime is HUGGING_FACE:
        return f"/v1/models/{inference.served_model_name or server_name}"
    return "/health" if runtime else None


def vllm_version_of(inference: Inference) -> str | None:
    """Returns the version that the runtime's image brings, whose memory rules the fit must follow."""
    runtime = runtime_of(inference)
    if not runtime or not inference.kserve:
        return None
    tagged = parse_version(inference.kserve.runtime_version)
    return runtime.vllm_version or (".".join(map(str, tagged)) if tagged else None)


def runs_vllms_image(inference: Inference) -> bool:
    """Tells whether the image is vLLM's own. Any other may hold another version, or plugins."""
    return inference.engine in (None, "vllm") and not inference.own_image and not has_other_runtime(inference)
