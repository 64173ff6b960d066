"""The engine's arguments: those that the user gave, and the same with every choice made."""

import json
from dataclasses import dataclass, field, replace
from typing import Any

from servefit.catalog import Gpu, Model
from servefit.fit.engines import MemoryModel
from servefit.fit.features import Features

DTYPE_BYTES = {"float16": 2, "bfloat16": 2, "float32": 4}
DTYPE_ALIASES = {"half": "float16", "float": "float32"}
CACHE_BYTES = {"float16": 2, "bfloat16": 2, "fp8": 1, "fp8_e4m3": 1, "fp8_e5m2": 1}
# Left to vLLM: as a context, any that fits, however short; as a memory share, the one that it takes unasked.
AUTO = -1
LARGE_BATCH = (1024, 8192)  # sequences and tokens


@dataclass(frozen=True)
class EngineArgs:
    """The engine's settings, where None leaves one to the fit. For llama.cpp, max_num_seqs is the slots."""

    engine: str = "vllm"
    engine_version: str | None = None
    max_model_len: int | None = None
    dtype: str = "auto"
    kv_cache_dtype: str = "auto"
    quantization: str | None = None  # None stays None: the engine reads it from the checkpoint
    gpu_memory_utilization: float | None = None
    max_num_seqs: int | None = None
    max_num_batched_tokens: int | None = None
    enforce_eager: bool = False
    tensor_parallel: int | None = None
    pipeline_parallel: int | None = None
    features: Features = field(default_factory=Features)

    def as_json(self) -> dict[str, Any]:
        """Returns the settings, with the features as the flags that they were read from."""
        return vars(self) | {"features": json.loads(self.features.flags or "{}")}


@dataclass(frozen=True)
class ResolvedArgs:
    """A model, a GPU and the engine's settings, with nothing left to choose."""

    model: Model
    gpu: Gpu
    engine: MemoryModel
    asked: EngineArgs
    dtype: str
    utilization: float
    length: int
    tensor: int = 1
    pipeline: int = 1
    most_sequences: int | None = None  # lowers the default, where each sequence needs a block of the cache

    @property
    def features(self) -> Features:
        return self.asked.features

    @property
    def value_bytes(self) -> int:
        return DTYPE_BYTES[self.dtype]

    @property
    def _default_batch(self) -> tuple[int, int]:
        """Returns the sequences and tokens that the engine starts from on this GPU, before it looks at the model."""
        engine, gpu, scale = self.engine, self.gpu, 2 if self.features.doubles_batch else 1
        sequences, tokens = engine.sequences or gpu.sequences, engine.batched_tokens or gpu.batched_tokens
        if gpu.memory_gib >= engine.large_batch_from_gib:
            sequences, tokens = LARGE_BATCH
        return scale * sequences, scale * tokens

    @property
    def _chunks_prompts(self) -> bool:
        plain = not (self.model.window or self.model.encoders or self.model.latent_dim)
        if self.model.pooling or not self.model.has_cache:  # most ways of pooling need an input in one step
            return False
        return self.length > self.engine.whole_prompts_up_to and (plain or self.engine.chunks_every_model)

    @property
    def whole_item_tokens(self) -> int:
        """Returns the size of the largest image or video that the engine must read in one step, or else 0."""
        encoders = self.model.encoders
        return encoders.whole_item_tokens if encoders and self.engine.reads_whole_items else 0

    @property
    def _engines_own_step(self) -> int:
        """Returns the tokens of a step if the engine is not given a number."""
        engine, (sequences, tokens) = self.engine, self._default_batch
        if self.features.whole_prompts or not self._chunks_prompts:
            tokens = max(tokens, self.length)
        if engine.raises_step_for_items:
            tokens = max(tokens, self.whole_item_tokens)
        return (
            min(tokens, (self.asked.max_num_seqs or sequences) * self.length) if engine.caps_step else tokens
        )

    @property
    def sequences(self) -> int:
        default = self.most_sequences or self._default_batch[0]
        tokens, speculation = self.asked.max_num_batched_tokens, self.features.speculation
        if speculation and self.features.lora:  # a step must then hold the drafts of every sequence
            tokens = max(1, (tokens or self._default_batch[1]) // (speculation.tokens + 1))
        return self.asked.max_num_seqs or min(default, tokens or default)

    @property
    def batched_tokens(self) -> int:
        tokens = self.asked.max_num_batched_tokens or max(
            self._engines_own_step, self.sequences, self.whole_item_tokens
        )
        return tokens if self._chunks_prompts else max(tokens, self.length)

    @property
    def defaults(self) -> frozenset[str]:
        """Returns the names of the unset settings for which vLLM would choose the same value by itself."""
        if not self.engine.release or self.engine.runs_on_cpu:
            return frozenset()
        asked = self.asked
        same_step = self.batched_tokens == self._engines_own_step
        same_sequences = self.sequences == min(self._default_batch[0], self.batched_tokens)
        unchanged = {
            "dtype": asked.dtype == "auto",
            "kv_cache_dtype": asked.kv_cache_dtype == "auto",
            "max_num_seqs": not asked.max_num_seqs and same_sequences,
            # vLLM caps the step by the sequences that it is given, and chunks some embedders' inputs.
            "max_num_batched_tokens": not asked.max_num_batched_tokens
            and same_step
            and self.batched_tokens <= self.sequences * self.length
            and not self.model.pooling,
        }
        return frozenset(name for name, holds in unchanged.items() if holds)

    @property
    def launch(self) -> EngineArgs:
        return replace(
            self.asked,
            engine_version=self.asked.engine_version or self.engine.shipped_version,
            max_model_len=self.length,
            dtype=self.dtype,
            gpu_memory_utilization=self.utilization,
            max_num_seqs=self.sequences,
            max_num_batched_tokens=self.batched_tokens,
            tensor_parallel=self.tensor,
            pipeline_parallel=self.pipeline,
        )
