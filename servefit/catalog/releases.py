"""Which releases of vLLM load which architectures. scripts/cpu-vllm/record_architectures.py writes the table."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from servefit.catalog.model import Model
from servefit.catalog.tables import rows

FILE = Path(__file__).with_name("vllm-architectures.csv")


@dataclass(frozen=True)
class Releases:
    architecture: str
    first: str  # empty if the oldest release that was read has it
    last: str  # empty unless vLLM has removed it


@cache
def _table() -> dict[str, Releases]:
    return {row["architecture"].lower(): Releases(**row) for row in rows(FILE.name)}


def releases_of(model: Model) -> Releases | None:
    """Returns the releases that load the model. A variant without a head counts as its family."""
    stems = [name.partition("For")[0].removesuffix("Model") for name in model.architectures]
    stems = stems or [model.model_type.replace("_", "")]
    families = (stem + task for stem in stems for task in ("ForCausalLM", "ForConditionalGeneration"))
    variants = model.architectures if model.pooling else ()
    names = (*families, *variants) if model.pooling or not model.architectures else model.architectures
    return next(filter(None, (_table().get(name.lower()) for name in names)), None)
