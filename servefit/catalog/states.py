"""The recurrent layers: what they keep for a sequence, and how many parameters they have."""

from servefit.catalog.config import Config, Unreadable, factor, section, size
from servefit.catalog.model import RecurrentState

FLOAT32 = 4
DELTA_CHUNK_TOKENS = 64


def read_state(config: Config, hidden: int) -> tuple[RecurrentState, int]:
    """Returns a recurrent layer's state and parameters. Keys tell the kind, so a new family needs no code."""
    wide = "float32" in (config.get("mamba_ssm_cache_dtype"), config.get("mamba_ssm_dtype"))
    value_bytes = FLOAT32 if wide else None
    if "linear_num_value_heads" in config:
        return _gated_delta_net(config, hidden, value_bytes)
    if "linear_attn_config" in config or "short_conv_kernel_size" in config or "linear_num_heads" in config:
        return _kimi_delta({**config, **section(config, "linear_attn_config")}, hidden)
    if "conv_L_cache" in config:
        width = size(config, "conv_dim", default=hidden)
        return RecurrentState(width, 0, None, width, size(config, "conv_L_cache") - 1), 4 * hidden * width
    if state_size := size(config, "ssm_state_size", "mamba_d_state", "state_size", default=0):
        return _mamba(config, hidden, state_size, value_bytes)
    if "attn_type_list" in config or "layer_group_size" in config:
        heads = size(config, "num_attention_heads")
        head = size(config, "head_dim", default=max(1, hidden // heads))
        return RecurrentState(heads, heads * head * head, value_bytes), 5 * hidden * heads * head
    raise Unreadable("it has recurrent layers such as linear_attention, but no keys that give their size")


def _gated_delta_net(config: Config, hidden: int, value_bytes: int | None) -> tuple[RecurrentState, int]:
    key_heads, key_dim = size(config, "linear_num_key_heads"), size(config, "linear_key_head_dim")
    heads = size(config, "linear_num_value_heads")
    keys, values = key_heads * key_dim, heads * size(config, "linear_value_head_dim")
    rows = size(config, "linear_conv_kernel_dim") - 1
    state = RecurrentState(
        key_heads,
        values * key_dim,
        value_bytes,
        2 * keys + values,
        rows,
        checkpoint_tokens=DELTA_CHUNK_TOKENS,
    )
    return state, hidden * (2 * keys + 3 * values + 2 * heads)


def _kimi_delta(config: Config, hidden: int) -> tuple[RecurrentState, int]:
    heads = size(config, "linear_num_heads", "num_heads", "num_attention_heads")
    head = size(config, "linear_head_dim", "head_dim")
    width, rows = heads * head, size(config, "short_conv_kernel_size", "linear_conv_kernel_dim") - 1
    state = RecurrentState(
        heads, width * head, FLOAT32, 3 * width, rows, checkpoint_tokens=DELTA_CHUNK_TOKENS
    )
    return state, 4 * hidden * width


def _mamba(
    config: Config, hidden: int, state_size: int, value_bytes: int | None
) -> tuple[RecurrentState, int]:
    heads = size(config, "mamba_num_heads", "mamba_n_heads", "n_mamba_heads", "num_heads", default=0)
    expanded = int(hidden * factor(config, "mamba_expand", factor(config, "expand", 2)))
    by_heads = heads * size(config, "mamba_head_dim", default=0)
    width = size(config, "mamba_d_ssm", default=by_heads or expanded or 1)
    groups = size(config, "mamba_n_groups", "mamba_ngroups", "n_groups", default=1) if heads else 0
    group_width = 2 * state_size if heads else 0  # the first Mamba has neither heads nor groups
    conv_width, rows = width + groups * group_width, size(config, "conv_kernel", "mamba_d_conv") - 1
    state = RecurrentState(
        heads or width, width * state_size, value_bytes, conv_width, rows, groups, group_width
    )
    return state, hidden * (2 * width + conv_width + heads)
