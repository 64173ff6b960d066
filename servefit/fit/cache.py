"""What the KV cache costs on one GPU. vLLM keeps every kind of layer in one pool of equal blocks."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import lru_cache

from servefit.catalog.model import GIB, Layer, Model
from servefit.fit.engines import BLACKWELL, RTX_BLACKWELL
from servefit.fit.launch import CACHE_BYTES, ResolvedArgs
from servefit.fit.weights import round_up

BLOCK_TOKENS = 16
LATENT_HYBRID_BLOCK_TOKENS = 128
COMPRESSED_BLOCK_TOKENS = 256
# The padding of DeepSeek V4's packed pages, as vLLM plans V4-Flash: in the full layers, and in the windows.
PACKING_WASTE = (1.02, 1.27)


@dataclass(frozen=True)
class CacheGroup:
    """Layers that take their blocks together."""

    block_tokens: float = 0  # 0 for recurrent states
    window: int | None = None
    chunked: bool = False


@dataclass(frozen=True)
class CacheCost:
    block_gib: float = 0
    groups: tuple[CacheGroup, ...] = ()
    in_flight: int = 0  # tokens that stay in the cache past the window while a prompt is read
    state_blocks: int = 1  # of one request, in each group of states

    def peak_gib(self, tokens: int) -> float:
        """Returns the most that one request takes, which is what the engine checks at start-up."""
        return self.block_gib * sum(self._blocks(group, tokens, self.in_flight) for group in self.groups)

    def decoding_gib(self, tokens: int) -> float:
        return self.block_gib * sum(self._blocks(group, tokens, 1) for group in self.groups)

    def _blocks(self, group: CacheGroup, tokens: int, in_flight: int) -> int:
        if not group.block_tokens:
            return self.state_blocks
        if not group.window:
            return math.ceil(tokens / group.block_tokens)
        sliding = not group.chunked  # such a window can start in the middle of a block
        return math.ceil(min(group.window - sliding + in_flight, tokens) / group.block_tokens) + sliding


@dataclass(frozen=True)
class _Sizes:
    cache_bytes: int
    dtype_bytes: int
    tensor: int
    frees_windows: bool
    speculative_tokens: int
    step: int  # a hybrid's block is a multiple of this many tokens


def cache_bytes(args: ResolvedArgs) -> int:
    """Returns the bytes of one cached value."""
    return CACHE_BYTES.get(args.asked.kv_cache_dtype, 1 if _auto_means_fp8(args) else args.value_bytes)


def _auto_means_fp8(args: ResolvedArgs) -> bool:
    model, engine, capability = args.model, args.engine, args.gpu.capability
    if model.quantization and model.quantization.fp8_cache and engine.reads_cache_dtype:
        return True
    if not (model.has_sparse_latents and engine.packs_sparse_cache):
        return False
    return capability >= RTX_BLACKWELL or (capability >= BLACKWELL and model.model_type == "glm_moe_dsa")


def sequence_cache_gib(args: ResolvedArgs) -> float:
    """Returns the cache of one full-length sequence on one GPU, without padding or tokens in flight."""
    return args.model.sequence_bytes(args.length, cache_bytes(args), args.value_bytes) / GIB


def _kinds(stack: tuple[Layer, ...], sizes: _Sizes) -> dict[CacheGroup, dict[int, float]]:
    """Returns, for each kind of cache, the bytes that a token or a whole state takes in each layer."""
    kinds: dict[CacheGroup, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for number, layer in enumerate(stack):
        for each in layer.attention:
            kind = CacheGroup(1, each.window, each.chunked) if sizes.frees_windows else CacheGroup(1)
            kinds[kind][number] += each.token_bytes(sizes.cache_bytes, sizes.tensor)
        if layer.state:
            kinds[CacheGroup()][number] = layer.state.size(
                sizes.dtype_bytes, sizes.tensor, sizes.speculative_tokens
            )
    return kinds


def _equal_pages(
    kinds: dict[CacheGroup, dict[int, float]], step: int
) -> tuple[float, dict[CacheGroup, list[int]]]:
    """Returns the bytes of one layer's page, and the layers of each kind once all their pages are that large."""
    state = max(kinds.get(CacheGroup(), {}).values(), default=0)
    token = max(max(layers.values()) for kind, layers in kinds.items() if kind.block_tokens)
    block = max(step, round_up(state / token, step))
    found = defaultdict(list)
    for kind, layers in kinds.items():
        for number, size in layers.items():
            tokens = block * (token // size if token % size == 0 else 1)  # or else the page is padded
            found[replace(kind, block_tokens=kind.block_tokens * tokens)].append(number)
    return block * token, found


@lru_cache(maxsize=256)
def _pool(model: Model, drafts: tuple[Layer, ...], layers: range, sizes: _Sizes) -> CacheCost:
    kinds = _kinds(model.stack + drafts, sizes)
    here = {kind: sum(size for n, size in each.items() if n in layers) for kind, each in kinds.items()}
    if len(kinds) < 2:
        tokens = BLOCK_TOKENS if CacheGroup() not in kinds else 0
        return CacheCost(
            sum(here.values()) * (tokens or 1) / GIB, tuple(replace(k, block_tokens=tokens) for k in kinds)
        )
    if model.is_compressed:
        here = {kind: size * PACKING_WASTE[bool(kind.window)] for kind, size in here.items()}
        block = COMPRESSED_BLOCK_TOKENS * max(1, here.get(CacheGroup(1), 0))
        groups = tuple(replace(kind, block_tokens=block / size) for kind, size in here.items() if size)
        return CacheCost(block / GIB, groups)
    page, members = _equal_pages(kinds, sizes.step)
    # Groups are as large as the rarest kind, or as the commonest if that is not much more. The rest is padding.
    fewest, most = min(map(len, members.values())), max(map(len, members.values()))
    size = most if most < 1.5 * fewest else fewest
    dealt = [
        (kind, numbers[start :: math.ceil(len(numbers) / size)])
        for kind, numbers in members.items()
        for start in range(math.ceil(len(numbers) / size))
    ]
    widest = max(sum(number in layers for number in numbers) for _, numbers in dealt)
    return CacheCost(widest * page / GIB, tuple(kind for kind, _ in dealt))


def cache_cost(
    args: ResolvedArgs,
    layers: range,
    drafts: tuple[Layer, ...] = (),
    speculative_tokens: int = 0,
) -> CacheCost:
    """Returns the cache's cost in one pipeline stage. A draft model's layers join the last stage."""
    model, engine = args.model, args.engine
    if layers.stop == model.layers:
        layers = range(layers.start, layers.stop + len(drafts))
    states = [layer.state for layer in model.distinct_layers if layer.state]
    hybrid = bool(states) and any(layer.attention for layer in model.distinct_layers)
    keeps_prefix = hybrid and args.features.prefix_caching and engine.caches_state_prefixes
    checkpoints = keeps_prefix and engine.checkpoints_states
    step = LATENT_HYBRID_BLOCK_TOKENS if hybrid and model.latent_dim else BLOCK_TOKENS
    step = math.lcm(step, *(state.checkpoint_tokens for state in states if checkpoints))
    sizes = _Sizes(
        cache_bytes(args), args.value_bytes, args.tensor, engine.frees_windows, speculative_tokens, step
    )
    return replace(
        _pool(model, drafts, layers, sizes),
        in_flight=(engine.batches_in_flight + args.pipeline - 1) * args.batched_tokens,
        state_blocks=1 + keeps_prefix + checkpoints + speculative_tokens,
    )
