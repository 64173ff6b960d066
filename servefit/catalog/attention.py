"""The attention layers: what they cache, and how many parameters they have."""

import math
from dataclasses import replace

from servefit.catalog.config import Config, Unreadable, listed, section, size
from servefit.catalog.families import Family
from servefit.catalog.layer_kinds import WINDOW_KEYS
from servefit.catalog.model import AttentionCache, Layer
from servefit.catalog.states import FLOAT32

HEADS_KEYS = ("num_attention_heads", "n_head", "n_heads", "num_heads")
KV_HEADS_KEYS = ("num_key_value_heads", "num_kv_heads", "n_head_kv", "n_kv_heads", "num_attention_groups")
HEAD_DIM_KEYS = ("head_dim", "attention_head_dim", "kv_channels")
INDEX_SCALE_BYTES = 4
# DeepSeek's packed 8-bit entries keep their rotary part at 16 bits, beside these scales.
PACKED_SCALE_BYTES = {"sparse": 16, "compressed": 8}
OVERLAPPING_RATIO = 4
COMPRESSION = {"compressed_sparse_attention": 4, "heavily_compressed_attention": 128}


def head_shape(config: Config, hidden: int) -> tuple[int, int, int]:
    """Returns the query heads, the KV heads and the size of a key."""
    heads = size(config, *HEADS_KEYS)
    nested = size(section(config, "attn_config"), "kv_n_heads", default=heads)
    kv_heads = size(config, *KV_HEADS_KEYS, default=nested)
    if config.get("multi_query") and not config.get("new_decoder_architecture"):
        kv_heads = 1
    elif config.get("multi_query_attention"):
        kv_heads = size(config, "multi_query_group_num", default=1)
    elif group := size(config, "n_heads_in_group", default=0):
        kv_heads = max(1, heads // group)
    return heads, kv_heads, size(config, *HEAD_DIM_KEYS, default=max(1, hidden // heads))


def read_attention(
    config: Config, family: Family, hidden: int, layer: int, windowed: bool, context: int
) -> Layer:
    config = {**config, **_overrides(config, windowed)}
    if ratios := compression_ratios(config):
        return _compressed(
            config, hidden, size({"compress_ratios": ratios[layer]}, "compress_ratios", default=0)
        )
    is_latent = config.get("kv_lora_rank") and config.get("use_mla", True)
    cache, parameters = _latent(config, family, hidden) if is_latent else _plain(config, hidden)
    shares = config.get("attention_k_eq_v") and not windowed
    copied = hidden * cache.kv_heads * cache.values // 2 if shares else 0
    window = size(config, *WINDOW_KEYS, default=context) if windowed else context
    if window < context and config.get("use_sliding_window", True):
        chunked = not any(key in config for key in WINDOW_KEYS[:2]) and "attention_chunk_size" in config
        cache = replace(cache, window=window, chunked=chunked)
    index = () if cache.window else _index(config, layer)
    caches = (cache, *index, *_convolved(config, hidden))
    return Layer(caches, parameters=parameters - copied, copied_parameters=copied)


def _convolved(config: Config, hidden: int) -> tuple[AttentionCache, ...]:
    """Returns the window in which Inkling keeps the inputs of its four convolutions, padded to a power of two."""
    if not (kernel := size(config, "sconv_kernel_size", default=0)):
        return ()
    _, kv_heads, head = head_shape(config, hidden)
    values = 2 * (head + hidden // kv_heads)
    return (AttentionCache(kv_heads, 1 << (values - 1).bit_length(), window=kernel, value_bytes=2),)


def _overrides(config: Config, windowed: bool) -> Config:
    """Returns the keys that give windowed or full layers heads of their own shape."""
    if windowed:
        prefixed = {key[4:]: value for key, value in config.items() if str(key).startswith("swa_")}
        return {**section(config, "attention_other_setting"), **prefixed}
    names = {"head_dim": "global_head_dim"}
    if config.get("attention_k_eq_v"):
        names["num_key_value_heads"] = "num_global_key_value_heads"
    return {key: config[name] for key, name in names.items() if name in config}


def _plain(config: Config, hidden: int) -> tuple[AttentionCache, int]:
    heads, kv_heads, key = head_shape(config, hidden)
    value = size(config, "v_head_dim", default=key)
    gate = heads * value if config.get("attn_output_gate") else 0
    return AttentionCache(kv_heads, key + value), hidden * ((heads + kv_heads) * (key + value) + gate)


def _latent(config: Config, family: Family, hidden: int) -> tuple[AttentionCache, int]:
    heads, _, head = head_shape(config, hidden)
    rank, query_rank = size(config, "kv_lora_rank"), size(config, "q_lora_rank", default=0)
    rope = size(config, "qk_rope_head_dim", default=0)
    value = size(config, "v_head_dim", default=head)
    plain = size(config, "qk_nope_head_dim", default=value)
    down = hidden * (rank + rope + query_rank)
    up = heads * ((query_rank or hidden) * (plain + rope) + rank * (plain + value) + value * hidden)
    if not family.latent_cache:
        return AttentionCache(heads, 2 * (plain + rope)), down + up
    scales = rope + PACKED_SCALE_BYTES["sparse"] if "index_topk" in config else 0
    return AttentionCache(1, rank + rope, latent=True, fp8_scale_bytes=scales), down + up


def _index(config: Config, layer: int) -> tuple[AttentionCache, ...]:
    """Returns sparse attention's index, which has a small key for each token, or nothing."""
    sparse = section(config, "sparse_attention_config")
    if flags := listed(sparse, "sparse_attention_freq", layer + 1):
        return (_index_of(size(sparse, "sparse_index_dim"), 2),) if flags[layer] else ()
    if dim := size(config, "indexer_head_dim", default=0):
        keys = dim * size(config, "indexer_kv_heads", default=1)
        keys = math.ceil(keys / size(config, "indexer_compress_ratio", default=1))
        return (_index_of(keys, 2),)
    if "index_topk" not in config or _shares_index(config, layer):
        return ()
    return (_index_of(size(config, "index_head_dim") + INDEX_SCALE_BYTES, 1),)


def _index_of(values: int, value_bytes: int) -> AttentionCache:
    return AttentionCache(1, values, latent=True, index=True, value_bytes=value_bytes)


def _shares_index(config: Config, layer: int) -> bool:
    if kinds := listed(config, "indexer_types", layer + 1):
        return bool(kinds[layer] == "shared")
    first = size(config, "index_skip_topk_offset", default=2)
    return max(0, layer - first + 1) % size(config, "index_topk_freq", default=1) != 0


def compression_ratios(config: Config) -> list[int]:
    names = list(map(str, listed(config, "layer_types")))
    if any(name in COMPRESSION for name in names):
        rates = COMPRESSION | dict(section(config, "compress_rates"))
        return [rates.get(name, 0) for name in names]
    return listed(config, "compress_ratios", size(config, "num_hidden_layers", default=0))


def _compressed(config: Config, hidden: int, ratio: int) -> Layer:
    """Returns a layer of DeepSeek V4: a window, an entry for every `ratio` tokens, and the compressor's inputs."""
    heads, _, head = head_shape(config, hidden)
    if "kv_source_layer_ids" in config:
        raise Unreadable("its layers share compressed caches (kv_source_layer_ids)")
    packed = head + size(config, "qk_rope_head_dim") + PACKED_SCALE_BYTES["compressed"]
    entry = AttentionCache(1, packed, latent=True, value_bytes=1)
    caches = [replace(entry, window=size(config, "sliding_window"))]
    if ratio == OVERLAPPING_RATIO:
        index = size(config, "index_head_dim")
        caches.append(replace(entry, values=index + INDEX_SCALE_BYTES, stride=ratio, index=True))
        caches.append(replace(entry, values=4 * (head + index), value_bytes=FLOAT32, window=2 * ratio))
    elif ratio:
        caches.append(replace(entry, values=2 * head, value_bytes=FLOAT32, window=ratio))
    if ratio:
        caches.append(replace(entry, stride=ratio))
    query, out = size(config, "q_lora_rank"), size(config, "o_lora_rank")
    parameters = hidden * (query + head + out * size(config, "o_groups", default=1))
    parameters += heads * head * (query + out)
    return Layer(tuple(caches), parameters=parameters)
