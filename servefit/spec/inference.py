"""`servefit:inference`: the model and its server."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, Field, JsonValue, PositiveInt, model_validator

from servefit.load.config.engines import ENGINE_TRAITS
from servefit.load.config.section import Duration, Section
from servefit.spec.autoscale import Autoscale
from servefit.spec.kserve import KServe
from servefit.spec.kubernetes import (
    AddressRange,
    Annotations,
    Environment,
    Image,
    ImageTag,
    Labels,
    LabelValue,
    ObjectName,
    Text,
    Toleration,
    matching,
)
from servefit.spec.mounts import AbsolutePath, Adapter, Claim, ConfigFile, HostDirectory
from servefit.spec.units import Quantity, Size

if TYPE_CHECKING:  # a type checker cannot read the choices from a table
    EngineName = str
else:
    EngineName = Literal[*ENGINE_TRAITS]
Routing = Literal["service", "least-busy", "prefix"]
ServerName = Annotated[
    str,
    matching(
        r"[a-z]([-a-z0-9]{0,46}[a-z0-9])?",
        "a name of up to 48 lowercase letters, digits and hyphens that starts with a letter",
    ),
]


class PresetChoice(Section):
    """A model from the catalog, or just its name."""

    name: str
    """The preset's name."""
    access_mode: Literal["public", "private"] = "public"
    """`private` takes the weights from your `image` instead of Hugging Face."""
    image: Image | None = None
    """The engine's image with the weights in `/workspace/weights`."""
    image_pull_secrets: tuple[ObjectName, ...] = ()
    """The names of Secrets in the namespace, with credentials to pull the image."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value


class Triton(Section):
    """What Triton serves."""

    backend: Literal["vllm", "tensorrtllm"]
    """The backend, which decides the image."""
    model_repository: AbsolutePath
    """The model repository in the container, mounted with `data`, `dataDirs` or `configFiles`."""
    model_name: str = Field(min_length=1)
    """The model in that repository to test."""


class EngineOptions(Section):
    """What the fit checks, and the server is then started with."""

    engine: EngineName | None = None
    """The server. Default: `vllm`, or `llama.cpp` on `local`."""
    engine_version: ImageTag | None = None
    """The engine's version, which picks its image and its memory rules. Default: the one servefit pins."""
    max_model_len: PositiveInt | None = None
    """Tokens in one request, prompt and output together. Default: the longest that fits with a safe margin."""
    dtype: Annotated[
        Literal["auto", "float16", "bfloat16", "float32", "half", "float"],
        AfterValidator(lambda name: {"half": "float16", "float": "float32"}.get(name, name)),
    ] = "auto"
    """The type of the weights and activations. `half` is `float16`, and `float` is `float32`."""
    kv_cache_dtype: Literal["auto", "fp8", "fp8_e4m3", "fp8_e5m2", "float16", "bfloat16"] = "auto"
    """The type of the KV cache."""
    quantization: str | None = Field(None, min_length=1)
    """A quantization method. Default: the checkpoint's own."""
    gpu_memory_utilization: float | None = Field(None, gt=0, le=1)
    """The share of each GPU's memory that the engine takes."""
    max_num_seqs: PositiveInt | None = None
    """Requests served at once."""
    max_num_batched_tokens: PositiveInt | None = None
    """Tokens in one step."""
    enforce_eager: bool = False
    """Do without CUDA graphs: less memory, less speed."""
    tensor_parallel: PositiveInt | None = None
    """GPUs that share each layer. Default: chosen by the fit."""
    pipeline_parallel: PositiveInt | None = None
    """Groups of GPUs that each hold some layers. Default: chosen by the fit."""
    extra_args: tuple[Text, ...] = ()
    """More engine flags. Those that change memory use are taken into the fit, or refused."""
    acceptance_rate: float | None = Field(None, gt=0, le=1)
    """The share of drafted tokens that the prediction takes as accepted, with speculative decoding. Default: 0.6."""
    adapters: tuple[Adapter, ...] = Field((), max_length=256)
    """LoRA adapters for vLLM to serve beside the model. The fit counts their memory."""
    skip_fit: bool = False
    """Serve the model on the GPUs that you name without checking that it fits. The plan warns of it."""


class PodOptions(Section):
    """How the server's pods are made and reached."""

    name: ServerName | None = None
    """The name of the server and its Service. Default: from the stack's name."""
    service_name: ServerName | None = None
    """The name of the Service that clients call. Default: `name`."""
    version: LabelValue | None = None
    """A version label for the server and its pods, which Istio routes by."""
    image: Image | None = None
    """An image in place of the engine's."""
    image_pull_policy: Literal["IfNotPresent", "Always", "Never"] | None = None
    """When the image is pulled. Default: `IfNotPresent`."""
    image_pull_secrets: tuple[ObjectName, ...] = ()
    """The names of Secrets in the namespace, with credentials to pull the image."""
    command: str | None = Field(None, min_length=1)
    """A shell command in place of the engine's. The fit is checked only for a plain `vllm serve`."""
    shell: Literal["sh", "bash"] | None = None
    """The shell that runs `command`. Default: `sh`."""
    port: int | None = Field(None, ge=1, le=65535)
    """The port that the server listens on. Default: the engine's, or the template's first."""
    health_path: Annotated[str, matching(r"/\S*", "a path such as /health")] | None = None
    """The path that answers once the server is ready. Default: the engine's, or the template's probe."""
    env: Environment = {}
    """Environment variables. Not for secrets: these are stored as plain text."""
    gpus: int | None = Field(None, ge=0)
    """GPUs for each pod. Default: chosen by the fit."""
    gpu_memory: PositiveInt | None = None
    """GiB of a shared GPU, on a cluster with Alibaba Cloud's GPU sharing. The fit checks this slice."""
    gpu_core: int | None = Field(None, ge=5, le=100, multiple_of=5)
    """Percent of a shared GPU's compute, with `gpuMemory`."""
    cpu: Quantity | None = None
    """CPU for each pod, as request and limit. Default: a request sized to the node, and no limit."""
    memory: Size | None = None
    """Memory for each pod, as request and limit. Default: a request sized to the node, and no limit."""
    replicas: PositiveInt | None = None
    """Copies of the server. Default: as many as `resource.count` nodes hold."""
    routing: Routing = "service"
    """How requests are shared among the replicas: by a plain Service, or by a router that chooses the least busy
    replica or the one that has the request's prefix in its cache."""
    router_image: Image | None = None
    """An image in place of the router's."""
    autoscale: Autoscale | None = None
    """Scale the replicas by their requests, in place of a fixed `replicas`."""
    managed_prometheus: Literal["gke", "aks"] | None = None
    """Have this cloud's managed Prometheus scrape the replicas."""
    istio: bool = False
    """Add Istio's sidecar. Needs `version`, and Istio on the cluster."""
    expose: Literal[True, False, "internal"] = False
    """Give the server a public address, or with `internal` one in your network. It needs `servefit:apiKey`."""
    source_ranges: tuple[AddressRange, ...] = ()
    """The address ranges that may reach an exposed server, such as 203.0.113.0/24. Default: any."""
    unauthenticated: bool = False
    """Expose the server without requiring a key."""
    tolerations: tuple[Toleration, ...] = ()
    """Tolerations beyond those for the pool's taints."""
    node_selector: Labels = {}
    """Node labels required beyond the pool's."""
    labels: Labels = {}
    """Labels for the server and its pods."""
    annotations: Annotations = {}
    """Annotations for the server and its pods."""
    service_account: ObjectName | None = None
    """An existing service account for the server's pods. The stack gives it no access to weights in a bucket."""
    data: tuple[Claim, ...] = ()
    """PersistentVolumeClaims to mount."""
    data_dirs: tuple[HostDirectory, ...] = ()
    """Directories of the node to mount."""
    config_files: tuple[ConfigFile, ...] = ()
    """Files of yours to put in the container. A change restarts the server."""
    scheduling_timeout: Duration | None = None
    """How long a pod may find no node before the test gives up. Default: 15m on a cloud, else 3m, and 2h
    with `resource.flexStart`."""


class Inference(PodOptions, EngineOptions):
    """The model and its server. Give exactly one of `preset`, `model`, `template` and `endpoint`."""

    preset: PresetChoice | None = None
    """A model from the catalog."""
    model: str | None = Field(None, min_length=1)
    """A Hugging Face id, a `gs://` or `az://` folder, or a folder with `config.json` and safetensors metadata."""
    template: dict[str, JsonValue] | None = None
    """Your own pod template. Its first container is the server. The fit is not checked."""
    endpoint: str | None = None
    """The URL of a server that exists. No GPUs are created."""
    revision: str | None = None
    """The branch, tag or commit of `model`."""
    served_model_name: str | None = Field(None, min_length=1)
    """The model's name in requests. Default: its Hugging Face id, or what the server lists."""
    weights_path: AbsolutePath | None = None
    """Where the container finds the weights, when `data` or `dataDirs` brings them."""
    gguf: str | None = None
    """What llama.cpp serves: a GGUF file's path, or a Hugging Face `org/repo[:quant]`."""
    triton: Triton | None = None
    """What Triton serves."""
    kserve: KServe | None = None
    """Serve through a KServe InferenceService in place of a Deployment."""

    @property
    def own_image(self) -> str | None:
        return self.image or (self.preset.image if self.preset else None)

    @property
    def storage_uri(self) -> str:
        return (self.kserve and self.kserve.storage_uri) or ""

    @property
    def uses_knative(self) -> bool:
        return bool(self.kserve and self.kserve.mode == "Knative")
