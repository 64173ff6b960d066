"""The facts about a model that decide how much memory it takes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

GIB = 2**30


class ModelError(Exception):
    """A model cannot be read. The message gives the cause and a remedy."""


class ModelNotFound(ModelError):
    """There is no such model, or the user may not read it."""


class UnknownArchitecture(ModelError):
    """The model was read, but servefit cannot size it."""


@dataclass(frozen=True)
class Quantization:
    method: str  # the checkpoint's quant_method
    bits: int  # under mixed precision, the fewest
    block: int = 1  # columns that share a scale, which tensor parallel cannot split
    fp8_cache: bool = False  # the checkpoint asks for an 8-bit KV cache
    int8: bool = False  # weights and activations are multiplied as 8-bit integers


@dataclass(frozen=True)
class Experts:
    count: int
    per_token: int
    width: int
    shared_width: int
    layers: int
    hidden: int  # of an expert's input, which some models project down first


@dataclass(frozen=True)
class AttentionCache:
    """A cache that grows with the tokens that the layer can see."""

    kv_heads: int  # tensor parallel splits these, and copies the last one
    values: int  # per head and entry, keys and values together
    window: int | None = None  # None where the layer sees the whole context
    chunked: bool = False  # the window jumps instead of sliding
    latent: bool = False  # MLA, or the index that sparse attention searches
    index: bool = False  # it is that index
    value_bytes: int | None = None  # set where the cache's dtype does not apply
    fp8_scale_bytes: int = 0  # what an entry takes beyond its values in an 8-bit cache
    stride: int = 1  # tokens that are compressed into one entry

    def token_bytes(self, cache_bytes: int, tensor: int = 1) -> float:
        entry = self.values * (self.value_bytes or cache_bytes) + (
            self.fp8_scale_bytes if cache_bytes == 1 else 0
        )
        return max(1, self.kv_heads // tensor) * entry / self.stride


@dataclass(frozen=True)
class RecurrentState:
    """A recurrent state, whose size does not depend on the length of the sequence."""

    heads: int  # tensor parallel must divide these
    values: int
    value_bytes: int | None = None  # None for the model's dtype
    conv_width: int = 0
    conv_rows: int = 0  # past inputs that the convolution keeps
    groups: int = 0  # Mamba 2 gives each GPU at least one of these
    group_width: int = 0  # their part of conv_width, each
    checkpoint_tokens: int = 1  # its prefill kernel can save the state only at multiples of this

    def size(self, dtype_bytes: int, tensor: int = 1, speculative_tokens: int = 0) -> float:
        width = self.conv_width + max(0, tensor - self.groups) * self.group_width
        convolution = width * (self.conv_rows + speculative_tokens) * dtype_bytes
        return (convolution + self.values * (self.value_bytes or dtype_bytes)) / min(tensor, self.heads)


@dataclass(frozen=True)
class Layer:
    attention: tuple[AttentionCache, ...] = ()  # empty in an encoder, or where another's cache is reused
    state: RecurrentState | None = None
    parameters: int = 0  # of its matrices, without the routed experts
    routed: bool = False  # it has the model's experts
    copied_parameters: int = 0  # stored once and loaded twice, as where the keys are also the values

    def sequence_bytes(
        self, tokens: int, cache_bytes: int = 2, dtype_bytes: int = 2, tensor: int = 1
    ) -> float:
        """Returns what one sequence holds on one GPU, without padding or tokens in flight."""
        seen = sum(
            min(tokens, a.window or tokens) * a.token_bytes(cache_bytes, tensor) for a in self.attention
        )
        return seen + (self.state.size(dtype_bytes, tensor) if self.state else 0)


@dataclass(frozen=True)
class Encoders:
    """The image and audio encoders in front of a language model. The shape is the image encoder's."""

    parameters: int
    hidden: int = 0
    mlp_width: int = 0
    patches_per_token: int = 1
    item_tokens: int = 0  # of the largest image
    whole_item_tokens: int = 0  # of the largest image or video, if its tokens all attend to each other
    assumed: bool = False  # the config does not give the image encoder's width


@dataclass(frozen=True)
class Checkpoint:
    """What a model's files say."""

    config: Mapping[str, Any]
    gib: float
    beside: Mapping[str, Any] = field(default_factory=dict)  # other JSON documents, by file name
    tensors: frozenset[str] = frozenset()  # their names, where an index lists them
    measured: bool = False  # the size is that of the files, and not one that somebody typed


@dataclass(frozen=True)
class Model:
    name: str
    repo: str
    weights_gib: float  # the size of the checkpoint
    max_context: int
    model_type: str
    dtype: str | None
    stack: tuple[Layer, ...]
    hidden: int
    heads: int
    kv_heads: int
    head_dim: int
    mlp_width: int  # of the widest layer without experts
    mlp_matrices: int  # 3 when gated, else 2
    vocab: int
    tied: bool  # the output head is the embedding table
    rope_values: int  # entries in the rotary tables, which are built on every GPU
    checkpoint: Checkpoint = field(compare=False, repr=False)
    gated: bool = False
    quantization: Quantization | None = None
    experts: Experts | None = None
    latent_dim: int | None = None  # values cached per token and layer under latent attention (MLA)
    query_rank: int = 0
    draft_layers: int = 0  # in the checkpoint, but loaded only for speculative decoding
    encoders: Encoders | None = None
    pooling: str | None = None  # "embed" or "classify" for a model that has no head and generates nothing
    lookup_parameters: int = 0  # embedding tables other than the vocabulary's
    ngram_parameters: int = 0  # lookup tables that vLLM can keep in RAM; `parameters` leaves them out
    architectures: tuple[str, ...] = ()
    open_context: bool = False  # the config states no limit, so max_context is only a default
    yarn_context: int | None = None  # the limit in those releases of vLLM that apply YaRN's factor
    assumed: tuple[str, ...] = ()  # what the config left open, in sentences

    def __hash__(self) -> int:
        return hash((self.name, self.weights_gib))  # hashing every layer would slow a ranking down

    @property
    def layers(self) -> int:
        return len(self.stack)

    @cached_property
    def distinct_layers(self) -> tuple[Layer, ...]:
        return tuple(dict.fromkeys(self.stack))

    @cached_property
    def window(self) -> int | None:
        return max((a.window for layer in self.stack for a in layer.attention if a.window), default=None)

    @cached_property
    def has_states(self) -> bool:
        return any(layer.state for layer in self.stack)

    @cached_property
    def has_cache(self) -> bool:
        return self.has_states or any(layer.attention for layer in self.stack)

    @cached_property
    def is_compressed(self) -> bool:
        return any(each.stride > 1 for layer in self.stack for each in layer.attention)

    @cached_property
    def is_sparse(self) -> bool:
        """Tells whether a layer keeps an index, by which it attends to only some of its tokens."""
        return any(each.index for layer in self.distinct_layers for each in layer.attention)

    @cached_property
    def has_sparse_latents(self) -> bool:
        """Tells whether the model has DeepSeek's sparse attention, which picks among latent entries."""
        return self.is_compressed or (self.is_sparse and bool(self.latent_dim))

    @property
    def dense_width(self) -> int:
        """Returns the width of the widest MLP that every token passes through."""
        return max(self.mlp_width, self.experts.shared_width if self.experts else 0)

    @property
    def table_parameters(self) -> int:
        return self.vocab * self.hidden

    @property
    def tables(self) -> int:
        """Counts the embedding table, and the head if it is a matrix of its own."""
        return 1 if self.tied or self.pooling else 2

    @property
    def expert_parameters(self) -> int:
        each = self.experts
        return each.layers * each.count * self.mlp_matrices * each.hidden * each.width if each else 0

    @cached_property
    def layer_parameters(self) -> int:
        """Counts the parameters of the layers' matrices, which are what quantization shrinks."""
        return sum(layer.parameters for layer in self.stack) + self.expert_parameters

    @property
    def parameters(self) -> int:
        """Counts the language model's parameters, without norms and biases."""
        return self.layer_parameters + self.table_parameters * self.tables + self.lookup_parameters

    @property
    def draft_layer(self) -> Layer:
        """Returns a multi-token prediction layer: the last layer that has attention, with experts if there are any."""
        last = next((layer for layer in reversed(self.stack) if layer.attention), self.stack[-1])
        return replace(last, parameters=last.parameters + 2 * self.hidden**2, routed=bool(self.experts))

    @property
    def draft_parameters(self) -> int:
        experts = self.expert_parameters // self.experts.layers if self.experts else 0
        return self.draft_layers * (self.draft_layer.parameters + experts)

    def sequence_bytes(
        self, tokens: int, cache_bytes: int = 2, dtype_bytes: int = 2, tensor: int = 1
    ) -> float:
        return sum(layer.sequence_bytes(tokens, cache_bytes, dtype_bytes, tensor) for layer in self.stack)


class UnreadModel(Protocol):
    @property
    def repo(self) -> str: ...

    def read(self, name: str) -> Model: ...


@dataclass(frozen=True)
class Preset:
    name: str
    source: Model | UnreadModel
    private: bool = False  # the weights come in the user's image
    min_gpus: int = 1
    quantizes: str | None = None  # the preset of which this is a smaller copy

    @property
    def repo(self) -> str:
        """Returns the repository's name without reading the model, which would slow a search of the presets down."""
        return self.source.repo

    @cached_property
    def model(self) -> Model:
        return self.source if isinstance(self.source, Model) else self.source.read(self.name)
