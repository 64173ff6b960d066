"""What a KServe runtime would refuse, ignore, or start otherwise than the fit checked."""

import json
from collections.abc import Iterator

from servefit.engines import Start, vllm
from servefit.engines.launcher import at_key
from servefit.engines.runtimes import HUGGING_FACE, KSERVE_VERSION, Runtime, runtime_of
from servefit.plan.manifests import Manifest
from servefit.problems import Problem
from servefit.spec.inference import Inference
from servefit.spec.kserve import MODELS, KServe, ModelFormat
from servefit.spec.stack import Spec


def runtime_errors(
    spec: Spec, kserve: KServe, form: ModelFormat, start: Start, model: Manifest
) -> Iterator[Problem]:
    inference = spec.inference
    yield from _format_errors(inference, kserve, model)
    if runtime := runtime_of(inference):
        yield from _known_errors(inference, kserve, runtime, start)
    else:
        yield from _other_errors(spec, kserve, form)


def _format_errors(inference: Inference, kserve: KServe, model: Manifest) -> Iterator[Problem]:
    if kserve.runtime_version and inference.own_image:
        message = "KServe would put it in place of your image's tag. Keep one of them."
        yield at_key("kserve.runtimeVersion", "key-conflict", message)
    for key, part in (("env", "env"), ("extraArgs", "args"), ("command", "command")):
        if "{{" in json.dumps(model.get(part)):
            message = "with a `modelFormat`, KServe runs text in {{ }} as a template. Use a custom container."
            yield at_key(key, "runtime-template", message)


def _other_errors(spec: Spec, kserve: KServe, form: ModelFormat) -> Iterator[Problem]:
    test, inference = spec.load_test, spec.inference
    if not kserve.storage_uri and not kserve.runtime:
        message = f"KServe's runtime for {form.name} reads its model from {MODELS}. Say where it is."
        yield at_key("kserve.storageUri", "missing-key", message)
    if test and not (kserve.runtime and test.protocol):
        yield at_key(
            "kserve.modelFormat",
            "runtime-protocol",
            f"the load test cannot speak to this {form.name} predictor. Use vLLM or huggingface, name your own "
            "`runtime` and its API in `loadTest.protocol`, or remove `loadTest`.",
        )
    elif test and (kserve.protocol_version or "").startswith("grpc"):
        message = "the load test does not speak KServe's gRPC. Use v1 or v2."
        yield at_key("kserve.protocolVersion", "runtime-protocol", message)
    elif test and kserve.min_replicas == 0 and not inference.health_path:
        message = "the load test wakes a server from zero replicas by asking for this path. Give it."
        yield at_key("healthPath", "missing-key", message)


def _known_errors(inference: Inference, kserve: KServe, runtime: Runtime, start: Start) -> Iterator[Problem]:
    if inference.engine not in (None, "vllm"):
        yield at_key("engine", "key-conflict", f"{runtime.name} runs vLLM. Remove this, or `modelFormat`.")
    if kserve.model_format and kserve.model_format.version not in (None, "1"):
        message = f"{runtime.name} supports version 1 only. Leave the version out."
        yield at_key("kserve.modelFormat", "runtime-version", message)
    if kserve.protocol_version and runtime is not HUGGING_FACE:
        message = f"{runtime.name} serves the OpenAI API whatever this says. Remove it."
        yield at_key("kserve.protocolVersion", "no-effect", message)
    elif (kserve.protocol_version or "").startswith("grpc"):
        message = f"{runtime.name} serves no gRPC protocol. Use v1 or v2, or remove it."
        yield at_key("kserve.protocolVersion", "runtime-protocol", message)
    if inference.engine_version and (runtime.vllm_version or kserve.runtime_version):
        message = "the runtime's image decides the version of vLLM. Remove it."
        yield at_key("engineVersion", "no-effect", message)
    fitting = vllm.VLLM.image(start).rpartition(":")[2]
    if runtime is HUGGING_FACE:
        yield from _hugging_face_errors(inference, kserve, start)
    elif kserve.runtime_version not in (None, fitting):
        message = f"give the tag of a vLLM release that this machine runs, such as {fitting}."
        yield at_key("kserve.runtimeVersion", "runtime-version", message)


def _hugging_face_errors(inference: Inference, kserve: KServe, start: Start) -> Iterator[Problem]:
    if start.machine and start.machine.max_cuda < 13 and not (inference.image or kserve.runtime_version):
        cause = f"KServe {KSERVE_VERSION} builds this runtime for CUDA 13, which {start.machine.name} lacks."
        yield at_key("kserve.modelFormat", "runtime-driver", f"{cause} Use the format vLLM.")
    if start.gpus and kserve.runtime_version and not kserve.runtime_version.endswith("-gpu"):
        message = f"this tag is the image without CUDA. Write {kserve.runtime_version}-gpu."
        yield at_key("kserve.runtimeVersion", "runtime-version", message)
    if start.gpus and start.launch.tensor_parallel != start.gpus:
        cause = (
            f"this runtime splits tensors over all {start.gpus} GPUs of its pod, unlike the layout checked."
        )
        yield at_key("kserve.modelFormat", "runtime-layout", f"{cause} Use the format vLLM.")
    if inference.gpu_memory and not (inference.image or kserve.runtime_version):
        message = "for a share of a GPU, KServe picks this runtime's image without CUDA. Use the format vLLM."
        yield at_key("gpuMemory", "runtime-layout", message)
    if "/" in (inference.served_model_name or ""):
        message = "this runtime puts the name into paths. Leave out the slash."
        yield at_key("servedModelName", "invalid-name", message)
