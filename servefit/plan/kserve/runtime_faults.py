"""What a KServe runtime would refuse, ignore, or start otherwise than the fit checked."""

import json
from collections.abc import Iterator

from servefit.engines import Start, vllm
from servefit.engines.engine import Fault
from servefit.engines.runtimes import HUGGING_FACE, KSERVE_VERSION, Runtime, runtime_of
from servefit.plan.manifests import Manifest
from servefit.spec.inference import Inference
from servefit.spec.kserve import MODELS, KServe, ModelFormat
from servefit.spec.stack import Spec


def runtime_faults(
    spec: Spec, kserve: KServe, form: ModelFormat, start: Start, model: Manifest
) -> Iterator[Fault]:
    inference = spec.inference
    yield from _format_faults(inference, kserve, model)
    if runtime := runtime_of(inference):
        yield from _known_faults(inference, kserve, runtime, start)
    else:
        yield from _other_faults(spec, kserve, form)


def _format_faults(inference: Inference, kserve: KServe, model: Manifest) -> Iterator[Fault]:
    if kserve.runtime_version and (inference.image or (inference.preset and inference.preset.image)):
        yield "kserve.runtimeVersion", "KServe would put it in place of your image's tag. Keep one of them."
    for key, part in (("env", "env"), ("extraArgs", "args"), ("command", "command")):
        if "{{" in json.dumps(model.get(part)):
            yield (
                key,
                "with a `modelFormat`, KServe runs text in {{ }} as a template. Use a custom container.",
            )


def _other_faults(spec: Spec, kserve: KServe, form: ModelFormat) -> Iterator[Fault]:
    test, inference = spec.load_test, spec.inference
    if not kserve.storage_uri and not kserve.runtime:
        yield (
            "kserve.storageUri",
            f"KServe's runtime for {form.name} reads its model from {MODELS}. Say where it is.",
        )
    if test and not (kserve.runtime and test.protocol):
        yield (
            "kserve.modelFormat",
            f"the load test cannot speak to this {form.name} predictor. Use vLLM or huggingface, name your own "
            "`runtime` and its API in `loadTest.protocol`, or remove `loadTest`.",
        )
    elif test and (kserve.protocol_version or "").startswith("grpc"):
        yield "kserve.protocolVersion", "the load test does not speak KServe's gRPC. Use v1 or v2."
    elif test and kserve.min_replicas == 0 and not inference.health_path:
        yield (
            "healthPath",
            "the load test wakes a server from zero replicas by asking for this path. Give it.",
        )


def _known_faults(inference: Inference, kserve: KServe, runtime: Runtime, start: Start) -> Iterator[Fault]:
    if inference.engine not in (None, "vllm"):
        yield "engine", f"{runtime.name} runs vLLM. Remove this, or `modelFormat`."
    if kserve.model_format and kserve.model_format.version not in (None, "1"):
        yield "kserve.modelFormat", f"{runtime.name} supports version 1 only. Leave the version out."
    if kserve.protocol_version and runtime is not HUGGING_FACE:
        yield "kserve.protocolVersion", f"{runtime.name} serves the OpenAI API whatever this says. Remove it."
    elif (kserve.protocol_version or "").startswith("grpc"):
        yield "kserve.protocolVersion", f"{runtime.name} serves no gRPC protocol. Use v1 or v2, or remove it."
    if inference.engine_version and (runtime.vllm_version or kserve.runtime_version):
        yield "engineVersion", "the runtime's image decides the version of vLLM. Remove it."
    fitting = vllm.VLLM.image(start).rpartition(":")[2]
    if runtime is HUGGING_FACE:
        yield from _hugging_face_faults(inference, kserve, start)
    elif kserve.runtime_version not in (None, fitting):
        yield (
            "kserve.runtimeVersion",
            f"give the tag of a vLLM release that this machine runs, such as {fitting}.",
        )


def _hugging_face_faults(inference: Inference, kserve: KServe, start: Start) -> Iterator[Fault]:
    if start.machine and start.machine.max_cuda < 13 and not (inference.image or kserve.runtime_version):
        cause = f"KServe {KSERVE_VERSION} builds this runtime for CUDA 13, which {start.machine.name} lacks."
        yield "kserve.modelFormat", f"{cause} Use the format vLLM."
    if start.gpus and kserve.runtime_version and not kserve.runtime_version.endswith("-gpu"):
        yield (
            "kserve.runtimeVersion",
            f"this tag is the image without CUDA. Write {kserve.runtime_version}-gpu.",
        )
    if start.gpus and start.launch.tensor_parallel != start.gpus:
        cause = (
            f"this runtime splits tensors over all {start.gpus} GPUs of its pod, unlike the layout checked."
        )
        yield "kserve.modelFormat", f"{cause} Use the format vLLM."
    if inference.gpu_memory and not (inference.image or kserve.runtime_version):
        yield (
            "gpuMemory",
            "for a share of a GPU, KServe picks this runtime's image without CUDA. Use the format vLLM.",
        )
    if "/" in (inference.served_model_name or ""):
        yield "servedModelName", "this runtime puts the name into paths. Leave out the slash."
