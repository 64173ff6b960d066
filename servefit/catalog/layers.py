"""Reads a language model's config into a list of layers."""

from dataclasses import dataclass, replace

from servefit.catalog.attention import read_attention
from servefit.catalog.config import Config, listed, section, size
from servefit.catalog.families import Family
from servefit.catalog.layer_kinds import Kind
from servefit.catalog.mlp import is_routed, mlp_width, read_experts
from servefit.catalog.model import Experts, Layer
from servefit.catalog.states import read_state

PASSES_KEYS = ("num_loops", "loop_num", "total_ut_steps")  # each pass through the layers has its own cache


@dataclass(frozen=True)
class Stack:
    layers: tuple[Layer, ...]
    experts: Experts | None
    mlp_width: int


def read_stack(config: Config, family: Family, kinds: list[Kind], hidden: int, context: int) -> Stack:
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
            read_experts(own, hidden) if has_mlp and kind != Kind.MLP and is_routed(own, number) else None
        )
        if routed:
            experts = experts or routed
            parameters = hidden * (family.mlp_matrices * routed.shared_width + routed.count)
        else:
            doubled = number >= first_borrower and own.get("use_double_wide_mlp")
            widths.append(mlp_width(own, hidden) * (2 if doubled else 1) if has_mlp else 0)
            parameters = hidden * family.mlp_matrices * widths[-1]
        attention = layer.attention * family.blocks_per_layer * passes
        parameters = (layer.parameters + parameters) * family.blocks_per_layer
        layers.append(replace(layer, attention=attention, parameters=parameters, routed=bool(routed)))
    if experts:
        experts = replace(experts, layers=sum(layer.routed for layer in layers))
    return Stack(tuple(layers), experts, max(widths))


def _layer_config(config: Config, number: int) -> Config:
    """What a config says of one layer alone."""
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
    """The part of a layer through which tokens see each other."""
    layer = Layer()
    if kind in (Kind.FULL, Kind.WINDOWED, Kind.STATE_AND_FULL) and not config.get("no_attention"):
        layer = read_attention(config, family, hidden, number, kind == Kind.WINDOWED, context)
    if kind in (Kind.STATE, Kind.STATE_AND_FULL):
        state, parameters = read_state(config, hidden)
        layer = replace(layer, state=state, parameters=layer.parameters + parameters)
    return layer
