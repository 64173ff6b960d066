"""One running server: its model's work, its GPUs and its settings."""

from dataclasses import dataclass

from servefit.catalog import Machine, Model
from servefit.catalog.hardware import GpuSpeed
from servefit.fit import FitResult
from servefit.fit.kernels import ONLY_TRITON
from servefit.fit.launch import DTYPE_BYTES
from servefit.fit.weights import as_loaded
from servefit.speed.constants import TUNED, Constants
from servefit.speed.uncertainty import Uncertainty, uncertainties_of
from servefit.speed.work import Work, work_of

HOPPER, BLACKWELL, RTX_BLACKWELL = 9.0, 10.0, 12.0


@dataclass(frozen=True)
class Replica:
    work: Work
    gpu: GpuSpeed
    verdict: FitResult
    uncertainties: tuple[Uncertainty, ...]
    attends_in_triton: bool = False
    has_hopper_cores: bool = False  # or those of a data center's Blackwell
    constants: Constants = TUNED


def replica_of(model: Model, machine: Machine, verdict: FitResult) -> Replica | None:
    """Returns None where nothing can be predicted: the model does not fit, or it has no GPU of a known speed."""
    if not (verdict.fits and verdict.gpus_per_node and (gpu := machine.gpu) and gpu.speed):
        return None
    launch, model = verdict.launch, as_loaded(model, verdict.launch.features)
    work = work_of(
        model, DTYPE_BYTES[launch.dtype], launch.quantization == "fp8", gpu.capability >= BLACKWELL
    )
    in_triton = model.model_type in ONLY_TRITON and gpu.capability < HOPPER
    has_hopper_cores = HOPPER <= gpu.capability < RTX_BLACKWELL
    return Replica(
        work, gpu.speed, verdict, uncertainties_of(work, gpu, verdict), in_triton, has_hopper_cores
    )
