"""Which kind of layer stands where. Configs spell this in many ways."""

import re
from collections.abc import Callable
from enum import Enum, auto

from servefit.catalog.config import Config, Unreadable, listed, section, size
from servefit.catalog.families import Family


class Kind(Enum):
    FULL = auto()
    WINDOWED = auto()
    STATE = auto()
    STATE_AND_FULL = auto()
    MLP = auto()
    EXPERTS = auto()


_NAMES = {
    Kind.FULL: "full_attention attention * G indexed_attention deepseek_sparse_attention minimax_m3_sparse "
    "qwen_sparse_attention compressed_sparse_attention heavily_compressed_attention",
    Kind.WINDOWED: "sliding_attention chunked_attention L",
    Kind.STATE: "linear_attention mamba conv M",
    Kind.STATE_AND_FULL: "hybrid",
    Kind.MLP: "mlp -",
    Kind.EXPERTS: "moe E",
}
KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}
WINDOW_KEYS = ("sliding_window", "sliding_window_size", "attention_chunk_size", "window_size")
# Keys that only a model with recurrent or repeated layers has.
_UNUSUAL = re.compile(
    r"mamba|ssm_|rwkv|linear_(attn|key|num|conv)|(?<!s)conv_kernel|lightning|recurren|_cycles$|kv_source"
)


def layer_kinds(config: Config, family: Family, layers: int) -> list[Kind]:
    """Returns the kind of each layer. A window counts only if a list, a pattern or the family says where."""
    if names := _names(config, layers):
        if unknown := next((name for name in map(str, names) if name not in KINDS), None):
            raise Unreadable(f"it has layers of type {unknown:.40}")
        return [KINDS[name] for name in names]
    if is_full := _full_among_states(config, layers):
        return [Kind.FULL if is_full(layer) else Kind.STATE for layer in range(layers)]
    if is_full := _full_among_windows(config, family, layers):
        return [Kind.FULL if is_full(layer) else Kind.WINDOWED for layer in range(layers)]
    return [KINDS[family.every_layer]] * layers


def unexplained_key(config: Config, kinds: list[Kind]) -> str | None:
    """Returns a key which shows that a model that reads as plain attention is something else."""
    if Kind.STATE in kinds or Kind.STATE_AND_FULL in kinds:
        return None
    return next((key for key, value in config.items() if value and _UNUSUAL.search(str(key))), None)


def _names(config: Config, layers: int) -> list[str]:
    for key in ("layer_types", "layers_block_type"):
        if names := listed(config, key, layers):
            return names[:layers]
    if pattern := config.get("hybrid_override_pattern"):
        if not isinstance(pattern, str) or len(pattern) < layers:
            raise Unreadable(f"hybrid_override_pattern does not list its {layers} layers")
        return list(pattern[:layers])
    if isinstance(pattern := config.get("sliding_window_pattern"), str) and pattern:
        return [pattern[layer % len(pattern)] for layer in range(layers)]
    return []


def _full_among_states(config: Config, layers: int) -> Callable[[int], bool] | None:
    if delta := listed(section(config, "linear_attn_config"), "kda_layers"):
        return lambda layer: layer + 1 not in delta
    if full := listed(config, "full_attn_idxs") or listed(config, "attn_layer_indices"):
        return lambda layer: layer in full
    if flags := listed(config, "attn_type_list", layers):
        return lambda layer: bool(flags[layer])
    if period := size(config, "attn_layer_period", default=0):
        return lambda layer: layer % period == size(config, "attn_layer_offset", default=0)
    if period := size(config, "full_attention_interval", default=0):
        return lambda layer: (layer + 1) % period == 0
    if period := size(config, "layer_group_size", default=0):
        return lambda layer: (layer + 1) % period == 0 or layer >= layers // period * period
    return None


def _full_among_windows(config: Config, family: Family, layers: int) -> Callable[[int], bool] | None:
    if flags := listed(config, "hybrid_layer_pattern", layers):
        return lambda layer: not flags[layer]
    if local := listed(config, "local_layer_ids"):
        return lambda layer: layer not in local
    if period := size(config, "sliding_window_pattern", "global_attn_every_n_layers", default=0):
        return lambda layer: (layer + 1) % period == 0
    if family.full_every is not None:
        return lambda layer: bool(family.full_every and (layer + 1) % family.full_every == 0)
    if config.get("use_sliding_window") and "max_window_layers" in config:
        return lambda layer: layer < size(config, "max_window_layers", default=0)
    return None
