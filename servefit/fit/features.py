"""What vLLM's flags ask for beyond a plain server: adapters, speculation, more parallelism, offloading."""

from collections.abc import Mapping
from dataclasses import dataclass

from servefit.catalog import Model

PATH = "inference.extraArgs"
ANY_LENGTH = "VLLM_ALLOW_LONG_MAX_MODEL_LEN"


def allows_any_length(env: Mapping[str, str]) -> bool:
    return env.get(ANY_LENGTH, "").strip().lower() in ("1", "true")


@dataclass(frozen=True)
class Lora:
    slots: int  # on the GPU, allocated whether or not they are filled
    slots_in_ram: int
    rank: int
    expert_rank: int
    fully_sharded: bool = False
    tables: bool = False  # the embedding table and the head get adapters too
    adapters: int = 0  # loaded at start-up


@dataclass(frozen=True)
class Speculation:
    method: str
    tokens: int
    draft: Model | None = None  # None for n-grams, and for the draft layers of the model's own checkpoint
    draft_tensor: int | None = None  # None follows the model's tensor parallelism
    draft_length: int = 0  # the draft's own `max_model_len`, if it is given
    acceptance: float = 0.6  # the share of drafted tokens that a prediction takes as accepted

    @property
    def is_standalone(self) -> bool:
        """Tells whether the draft is a whole language model, and not a head that reads the model's hidden states."""
        return self.method == "draft_model"


@dataclass(frozen=True)
class Features:
    flags: str = ""  # those that the rest was read from, as JSON
    data_parallel: int = 1
    expert_parallel: bool = False
    api_servers: int = 1
    lora: Lora | None = None
    speculation: Speculation | None = None
    offload_gib: float = 0  # of weights, from each GPU
    cache_offload_gib: float = 0  # for each data-parallel rank
    overrides: str = ""  # of the model's config, as JSON
    any_length: bool = False  # the context may exceed the model's limit
    text_only: bool = False
    whole_prompts: bool = False  # chunked prefill is off
    doubles_batch: bool = False  # whichever of the sequences and the step is unset
    largest_graph: int | None = None  # in tokens
    prefix_caching: bool = True
    schedules_ahead: bool | None = None  # None leaves it to the engine
    runner: str = "auto"
    convert: str = "auto"

    @property
    def splits_experts(self) -> bool:
        """Tells whether the experts are split by more than tensor parallelism."""
        return self.expert_parallel or self.data_parallel > 1

    def pooling(self, model: Model | None) -> str | None:
        """Returns the server's task, "embed" or "classify", or None if it generates text."""
        if self.convert in ("embed", "classify"):
            return self.convert
        if self.runner == "generate":
            return None
        return (model and model.pooling) or ("embed" if self.runner == "pooling" else None)
