"""`servefit:catalog`: the user's own presets, machines and prices."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ByteSize, Field, WithJsonSchema, model_validator

from servefit.load.config.section import Section
from servefit.spec.clouds import CLOUD_OF

if TYPE_CHECKING:  # a type checker cannot read the choices from a table
    CloudName = str
else:
    CloudName = Literal[*(each.name for each in CLOUD_OF.values())]


def _spell_out_unit(value: object) -> object:
    """Kubernetes writes 24Gi where pydantic reads 24GiB."""
    text = str(value).strip()
    return f"{text}B" if text[-1:] in "iKMGT" else text


def _is_not_tiny(value: object) -> object:
    if str(value).replace(".", "").isdigit() and float(str(value)) < 2**20:
        raise ValueError(f"{value} would mean bytes; give a unit, as in {value}Gi")
    return value


Size = Annotated[
    ByteSize,
    Field(ge=2**20, le=2**50),
    BeforeValidator(_spell_out_unit),
    BeforeValidator(_is_not_tiny),
    WithJsonSchema({"type": "string", "title": "size", "examples": ["24Gi", "16.1GB"]}),
]
UsdHour = Annotated[float, Field(ge=0, le=100_000)]


class OwnPreset(Section):
    """A model of yours that a stack can name like a built-in preset. Checking its fit needs no network."""

    repo: str = Field(min_length=1)
    """The Hugging Face id that the server loads."""
    config: dict[str, Any]
    """The contents of the model's `config.json`, with the keys spelled as in that file."""
    checkpoint_size: Size
    """The total size of the weight files."""
    gated: bool = False
    """Whether downloading the model needs a Hugging Face token."""
    private: bool = False
    """Whether the weights come in your own image."""
    min_gpus: int = Field(default=1, ge=1, le=1024)
    """The fewest GPUs that one replica may use."""
    quantizes: str | None = None
    """The preset that this one is a quantized copy of. If that preset does not fit, this one is suggested."""


class OwnGpuSpeed(Section):
    """The figures from a GPU's datasheet that its speed is predicted from."""

    bandwidth: float = Field(ge=10, le=100_000)
    """The memory bandwidth in GB/s."""
    tflops: float = Field(ge=1, le=100_000)
    """The tensor cores' 16-bit TFLOPS without sparsity, which is half the figure with it."""
    fp8_tflops: float | None = Field(default=None, ge=1, le=100_000)
    """The same for FP8, if the GPU computes in it."""
    nvlink: float | None = Field(default=None, ge=10, le=100_000)
    """The NVLink bandwidth in GB/s in one direction. Without it, the GPUs are taken to share PCIe 4."""
    power_limited: bool = False
    """Whether the GPU lowers its clock under sustained load, as most data-center PCIe cards do."""


class OwnMachine(Section):
    """A machine type, or a kind of node in your own cluster."""

    gpu: str | None = None
    """A GPU from the catalog, such as L4. If you set `gpuMemory` and `gpuCapability`, it can be any name."""
    gpu_memory: Size | None = None
    """The memory of one GPU, as `torch.cuda.mem_get_info()` reports it."""
    gpu_capability: float | None = Field(default=None, ge=1, le=30)
    """The GPU's compute capability, such as 8.6."""
    gpu_speed: OwnGpuSpeed | None = None
    """The GPU's speed. Without it, speed is predicted only for a GPU from the catalog."""
    gpu_count: int = Field(default=1, ge=0, le=128)
    """The number of GPUs in one machine, or 0 if it has only CPUs."""
    vcpu: int = Field(ge=1, le=4096)
    """The number of virtual CPUs."""
    memory: Size
    """The machine's RAM."""
    cloud: CloudName | None = None
    """The cloud that offers the machine, if any."""
    cloud_type: str | None = None
    """The cloud's name for the machine type, if it differs from the name of this entry."""
    gke_accelerator: str | None = None
    """GKE's name for the GPU, such as nvidia-l4."""
    local_ssds: int = Field(default=0, ge=0, le=128)
    """The number of local SSDs that GCP always attaches to this machine type."""
    max_cuda: int = Field(default=13, ge=11, le=30)
    """The newest major CUDA version that the driver supports: 13 for driver 580 or later, otherwise 12."""
    usd_hour: UsdHour | None = None
    """What you pay for one such machine, in US dollars per hour."""

    @model_validator(mode="after")
    def _describes_its_gpus(self) -> Self:
        if bool(self.gpu_memory) != bool(self.gpu_capability):
            raise ValueError("give gpuMemory and gpuCapability together")
        has_gpu = bool(self.gpu or self.gpu_memory)
        if self.gpu_count and not has_gpu:
            raise ValueError("set gpu, or set gpuMemory and gpuCapability, or set gpuCount: 0")
        if has_gpu and not self.gpu_count:
            raise ValueError("gpuCount is 0, but a GPU is described; remove one or the other")
        if self.gpu_speed and not has_gpu:
            raise ValueError("gpuSpeed is set, but the machine has no GPU; remove it")
        if has_gpu and self.cloud == "gcp" and not self.gke_accelerator:
            raise ValueError("a GCP machine with GPUs needs gkeAccelerator, such as nvidia-l4")
        return self


class CatalogAdditions(Section):
    """Additions to the built-in catalog. An entry with the name of a built-in one replaces it."""

    presets: dict[str, OwnPreset] = Field(default_factory=dict)
    """Your presets, by name."""
    machines: dict[str, OwnMachine] = Field(default_factory=dict)
    """Your machines, by name."""
    prices: dict[str, UsdHour] = Field(default_factory=dict)
    """Your prices in US dollars per hour, by machine name. Each replaces all of its list prices."""
