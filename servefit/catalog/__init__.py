"""What is known about GPUs, machines and models."""

from servefit.catalog.architectures import as_pooler, model_from_config, with_overrides
from servefit.catalog.hardware import Gpu, Machine
from servefit.catalog.hub import read_model
from servefit.catalog.model import (
    Experts,
    Model,
    ModelError,
    ModelNotFound,
    Preset,
    Quantization,
    UnknownArchitecture,
)
from servefit.catalog.nodes import Allocatable, allocatable, pod_room
from servefit.catalog.prices import Price
from servefit.catalog.tables import Catalog, region_for, zones_with

__all__ = [
    "Allocatable",
    "Catalog",
    "Experts",
    "Gpu",
    "Machine",
    "Model",
    "ModelError",
    "ModelNotFound",
    "Preset",
    "Price",
    "Quantization",
    "UnknownArchitecture",
    "allocatable",
    "as_pooler",
    "model_from_config",
    "pod_room",
    "read_model",
    "region_for",
    "with_overrides",
    "zones_with",
]
