"""Reads a language model's config into a list of layers, each with its MLP or its experts."""

from dataclasses import dataclass, replace

from servefit.catalog.attention import read_attention
from servefit.catalog.config import Config, factor, listed, section, size
from servefit.catalog.families import Family
from servefit.catalog.layer_kinds import Kind
from servefit.catalog.model import Experts, Layer
from servefit.catalog.states import read_state

PASSES_KEYS = ("num_loops", "loop_num", "total_ut_steps")  # each pass through the layers has its own cache
WIDTH_KEYS = (
    "intermediate_size_mlp",
    "dense_intermediate_size",
    "intermediate_size",
    "ffn_hidden_size",
    "block_ff_dim",
    "ffn_dim",
    "n_inner",
)
COUNT_KEYS = ("num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts")
PER_TOKEN_KEYS = (
    "num_experts_per_tok",
    "num_experts_per_token",
    "experts_per_token",
    "top_k_experts",
    "moe_top_k",
    "moe_topk",
    "moe_k",
)
EXPERT_WIDTH_KEYS = ("moe_intermediate_size", "expert_intermediate_size", "expert_ffn_hidden_size")
SHARED_COUNT_KEYS = ("n_shared_experts", "num_shared_experts", "moe_num_shared_experts", "num_shared_expert")
SHARED_WIDTH_KEYS = (
    "shared_expert_intermediate_size",
    "moe_shared_expert_intermediate_size",
    "shared_intermediate_size",
    "shared_experts_intermediate_size",
    "share_expert_dim",
)
WIDTH_STEP = 256


@dataclass(frozen=True)
class LayerStack:
    layers: tuple[Layer, ...]
    experts: Experts | None
    mlp_width: int


def read_stack(config: Config, family: Family, kinds: list[Kind], hidden: int, context: int) -> LayerStack:
    first_borrower = len(kinds) - size(config, "num_kv_shared_layers", default=0, limit=len(kinds) - 1)
    passes = size(config, *PASSES_KEYS, default=1, limit=64)
    layers, widths, experts = [], [0], None
    for number, kind in enumerate(kinds):
        own = {**config, **_layer_config(config, number)}
        layer = _mixer(own, family, kind, hidden, number, context)
        if number >= first_borrower or not family.causal:
            layer = replace(layer, attention=())
        has_mlp = kind in (Kind.MLP, Kind.EXPERTS) or not (family.one_part_layers or own.get("no_ffn"))
        routed = (
            _read_experts(own, hidden) if has_mlp and kind != Kind.MLP and _is_routed(own, number) else None
        )
        if routed:
            experts = experts or routed
            parameters = hidden * (family.mlp_matrices * routed.shared_width + routed.count)
        else:
            doubled = number >= first_borrower and own.get("use_double_wide_mlp")
            widths.append(_mlp_width(own, hidden) * (2 if doubled else 1) if has_mlp else 0)
            parameters = hidden * family.mlp_matrices * widths[-1]
        attention = layer.attention * family.blocks_per_layer * passes
        parameters = (layer.parameters + parameters) * family.blocks_per_layer
        layers.append(replace(layer, attention=attention, parameters=parameters, routed=bool(routed)))
    if experts:
        experts = replace(experts, layers=sum(layer.routed for layer in layers))
    return LayerStack(tuple(layers), experts, max(widths))


def _layer_config(config: Config, number: int) -> Config:
    """Returns what a config says of one layer alone."""
    own = {str(key).lstrip("0") or "0": each for key, each in section(config, "per_layer_config").items()}
    found = dict(section(own, str(number)))
    for key, name in (("num_attention_heads_per_layer", "num_attention_heads"), ("intermediate_size",) * 2):
        if isinstance(config.get(key), list) and (values := listed(config, key, number + 1)):
            found[name] = values[number]
    if blocks := listed(config, "block_configs", number + 1):
        block = section({"block_configs": blocks[number]}, "block_configs")
        attention, ffn = section(block, "attention"), section(block, "ffn")
        found |= {**block, **attention, **ffn}
        for name, part in (("no_attention", attention), ("no_ffn", ffn)):
            found[name] = part.get("no_op") or part.get("replace_with_linear")
    return found


def _mixer(config: Config, family: Family, kind: Kind, hidden: int, number: int, context: int) -> Layer:
    """Returns the part of a layer through which tokens see each other."""
    layer = Layer()
    if kind in (Kind.FULL, Kind.WINDOWED, Kind.STATE_AND_FULL) and not config.get("no_attention"):
        layer = read_attention(config, family, hidden, number, kind == Kind.WINDOWED, context)
    if kind in (Kind.STATE, Kind.STATE_AND_FULL):
        state, parameters = read_state(config, hidden)
        layer = replace(layer, state=state, parameters=layer.parameters + parameters)
    return layer


def _mlp_width(config: Config, hidden: int) -> int:
    if "ffn_mult" in config:
        width = int(2 * factor(config, "ffn_mult") * hidden / 3)
        return width + -width % WIDTH_STEP
    width = size(config, *WIDTH_KEYS, default=4 * hidden)
    if config.get("block_auto_adjust_ff_dim"):
        width = int(factor(config, "block_ffn_dim_multiplier") * int(2 * width / 3))
        return width + -width % size(config, "block_multiple_of", default=WIDTH_STEP)
    return width


def _read_experts(config: Config, hidden: int) -> Experts | None:
    """Returns the experts of one layer, or None in a dense model."""
    # Some configs repeat a value for each layer, and some keep these keys in a section.
    keys = (*COUNT_KEYS, *PER_TOKEN_KEYS, *EXPERT_WIDTH_KEYS, *SHARED_COUNT_KEYS)
    firsts = {key: config[key][0] for key in keys if isinstance(config.get(key), list) and config[key]}
    config = {**config, **section(config, "ffn_config"), **firsts}
    count = size(config, *COUNT_KEYS, default=0)
    if count < 2 or config.get("enable_moe_block") is False:
        return None
    width = size(config, *EXPERT_WIDTH_KEYS, "intermediate_size", "ffn_hidden_size")
    shared = size(config, *SHARED_COUNT_KEYS, default=int("intermediate_size_mlp" in config)) * width
    if config.get("enable_moe_block"):  # the experts run beside the usual MLP
        shared = _mlp_width(config, hidden)
    return Experts(
        count=count,
        per_token=min(count, size(config, *PER_TOKEN_KEYS)),
        width=width,
        shared_width=size(config, *SHARED_WIDTH_KEYS, default=shared),
        layers=1,
        hidden=size(
            config, "moe_latent_size", "routed_expert_hidden_size", "moe_hidden_size", default=hidden
        ),
    )


def _is_routed(config: Config, layer: int) -> bool:
    """Tells whether this layer of a model with experts has them."""
    if kinds := listed(config, "mlp_layer_types", layer + 1):
        return bool(kinds[layer] != "dense")
    if isinstance(config.get("moe_layer_freq"), list):
        return bool((listed(config, "moe_layer_freq", layer + 1) or [1] * (layer + 1))[layer])
    if isinstance(named := config.get("moe_layers_enum"), str):
        return str(layer) in named.replace(" ", "").split(",")
    if numbers := listed(config, "moe_layers") or listed(config, "moe_layers_enum"):
        return layer in numbers
    starts = config.get("moe_layer_start_index")
    first = {**config, "moe_layer_start_index": starts[0] if starts and isinstance(starts, list) else starts}
    dense = size(first, "first_k_dense_replace", "num_dense_layers", "moe_layer_start_index", default=0)
    steps = (
        "interleave_moe_layer_step",
        "decoder_sparse_step",
        "moe_layer_interval",
        "moe_every_n_layers",
        "expert_layer_period",
    )
    step = size(config, *steps, default=1)
    return layer >= dense and (layer + 1) % step == 0 and layer not in listed(config, "mlp_only_layers")
