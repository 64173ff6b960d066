"""GPUs, and the machines that carry them."""

from dataclasses import dataclass, replace

from servefit.catalog.prices import Price, list_price
from servefit.spec.clouds import COMMITMENTS, ON_DEMAND, ORDERS, RESERVATION, SELLERS, Purchase

# Below the leanest GPU machine whose RAM is published (1.8).
LEAST_RAM_GIB_PER_VCPU = 1.5
# By quota family: series that the cloud no longer adds machines to, and the one that it adds to instead.
FROZEN_SERIES = {"StandardNCADSA100v4Family": "Standard_NC40ads_H100_v5"}


@dataclass(frozen=True)
class GpuSpeed:
    """The datasheet's peaks. Compute is that of the tensor cores, without sparsity."""

    bandwidth_gb_s: float
    tflops: float  # at 16 bits
    fp8_tflops: float | None = None
    link_gb_s: float = 32  # one way, to the other GPUs of the machine
    nvlink: bool = False
    power_limited: bool = False  # it lowers its clock under sustained compute
    measured: bool = False  # the speed prediction was compared with measurements on it

    def slice(self, fraction: float) -> "GpuSpeed":
        return replace(
            self,
            bandwidth_gb_s=self.bandwidth_gb_s * fraction,
            tflops=self.tflops * fraction,
            fp8_tflops=self.fp8_tflops and self.fp8_tflops * fraction,
            measured=False,
        )


@dataclass(frozen=True)
class Gpu:
    name: str
    memory_mib: int  # as CUDA reports it, which is less than is marketed
    capability: float  # 0 for a GPU that is not NVIDIA's
    sequences: int = 256  # vLLM's default batch on this GPU
    batched_tokens: int = 2048
    virtual: bool = False  # a slice, or behind a GRID driver, which keeps some memory to itself
    speed: GpuSpeed | None = None
    form: str = ""  # "PCIe" where the name alone would mean the SXM card

    @property
    def memory_gib(self) -> float:
        return self.memory_mib / 1024


@dataclass(frozen=True)
class Machine:
    name: str
    cloud: str | None  # a key of SELLERS
    gpu: Gpu | None
    gpu_count: int
    vcpu: int
    ram_gib: float | None  # None where the cloud does not publish it
    cloud_type: str = ""  # what the cloud is sent; the name, unless GPUs are attached separately
    gke_accelerator: str | None = None
    local_ssds: int = 0  # bundled ones only
    quota: str | None = None
    spot_quota: str | None = None
    orders: tuple[Purchase, ...] = ORDERS
    successor: str | None = None  # set when the type is retired
    max_cuda: int = 13  # the newest major version that the cloud's managed driver runs
    arm: bool = False
    runs_images: bool = True  # false where the engine is the user's own build, which may be one for CPUs
    has_driver: bool = True  # the cloud's Kubernetes service installs one for its GPUs
    oldest_kubernetes: str | None = None  # the first version of that service to run it, such as "1.34"
    is_listed: bool = False  # prices.csv has its prices, if any are known
    own_usd_hour: float | None = None  # the user's price, for every region and purchase option

    def __post_init__(self) -> None:
        object.__setattr__(self, "cloud_type", self.cloud_type or self.name)

    def price_in(self, location: str | None, purchase: Purchase = ON_DEMAND) -> Price | None:
        """Return the price in a zone or region, or else another region's, labelled so. None if none is known.

        Without a location, the price is that of the cloud's usual region.
        """
        if self.own_usd_hour is not None:
            return Price(self.own_usd_hour, purchase=purchase)
        if not self.cloud or not self.is_listed:
            return None
        return list_price(SELLERS[self.cloud], self.name, location, purchase)

    def is_sold(self, purchase: Purchase) -> bool:
        if purchase in COMMITMENTS:
            return ON_DEMAND in self.orders or RESERVATION in self.orders
        return purchase in self.orders

    @property
    def is_suggested(self) -> bool:
        """Whether rankings and `auto` may choose it: it is known to work in any new cluster."""
        return self.has_driver and not (self.cloud == "gcp" and self.gpu and self.gpu.virtual)

    @property
    def takes_attached_gpus(self) -> bool:
        """Whether GPUs are attached separately. For other machines the cloud's type settles them."""
        return self.cloud_type.startswith("n1-")

    @property
    def reservation_only(self) -> bool:
        return set(self.orders) <= {RESERVATION} and not self.successor

    @property
    def least_ram_gib(self) -> float:
        return self.ram_gib or self.vcpu * LEAST_RAM_GIB_PER_VCPU

    @property
    def hardware(self) -> str:
        if not self.gpu:
            return f"{self.vcpu} vCPU, no GPU"
        return f"{self.gpu_count} x {self.gpu.name} {self.gpu.form}".rstrip()

    @property
    def label(self) -> str:
        return self.name if self.name == self.hardware else f"{self.name} ({self.hardware})"
