"""What the config of each known model type leaves unsaid. Other types are read with a warning."""

from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Family:
    mlp_matrices: int = 3
    rotary: bool = True
    causal: bool = True
    full_every: int | None = None  # every n-th layer sees the whole context; 0 for none of them
    every_layer: str = "full_attention"  # the kind of layer, where the config lists none
    one_part_layers: bool = False  # a layer is attention, a state or an MLP, and never two of them
    latent_cache: bool = True  # False where vLLM unpacks latent attention before it caches it
    blocks_per_layer: int = 1  # of attention and MLP, where the config counts several as one layer
    encodes_images: bool = True  # False where an image's patches go straight to the language model
    bidirectional_images: bool = False  # the tokens of an image all attend to each other
    video_tokens: int = 0  # of the longest video that vLLM takes
    defaults: dict[str, Any] = field(default_factory=dict)


def _having(base: Family | None = None, /, **defaults: Any) -> Family:
    base = base or Family()
    return replace(base, defaults=base.defaults | defaults)


def _shape(
    *, context: int, hidden: int = 4096, layers: int = 32, heads: int = 32, vocab: int = 32000
) -> dict[str, int]:
    """Returns a family's default sizes, which a config nested in another may leave out."""
    shape = {"hidden_size": hidden, "num_hidden_layers": layers, "num_attention_heads": heads}
    return shape | {"vocab_size": vocab, "max_position_embeddings": context}


_TIED = _having(tie_word_embeddings=True)
_WINDOWED = Family(full_every=0)
_UNGATED = Family(mlp_matrices=2)
_ENCODER = Family(mlp_matrices=2, rotary=False, causal=False)
_GEMMA2 = _having(
    replace(_TIED, full_every=2),
    **_shape(hidden=2304, layers=26, heads=8, vocab=256000, context=8192),
    head_dim=256,
    num_key_value_heads=4,
    sliding_window=4096,
)
_GEMMA3 = _having(
    replace(_GEMMA2, full_every=6, bidirectional_images=True),
    vocab_size=262208,
    max_position_embeddings=131072,
)
_GEMMA4 = _having(replace(_TIED, video_tokens=32 * 78), global_head_dim=512)  # frames x tokens


def _vision(hidden: int, mlp: int, layers: int, image: int) -> dict[str, int]:
    shape = {"hidden_size": hidden, "intermediate_size": mlp, "num_hidden_layers": layers}
    return shape | {"image_size": image, "patch_size": 14}


_ROWS = {
    # The config says everything.
    """afmoe bailing_moe deepseek deepseek_v2 deepseek_v3 deepseek_v32 deepseek_v4 glm glm4 glm4_moe
    glm4_moe_lite glm4v glm4v_moe glm_moe_dsa granite granitemoe granitemoehybrid granitemoeshared
    hunyuan_v1_dense hunyuan_v1_moe internlm2 internlm3 kimi_k2 kimi_k25 kimi_k3 kimi_linear kimi_vl mimo
    mimo_v2 mimo_v2_flash minimax_m2 minimax_m3_vl mistral4 muse_glimmer nemotron-nas olmo olmo2 olmo_hybrid
    olmoe qwen2_5_vl qwen2_moe qwen2_vl qwen3 qwen3_moe qwen3_vl
    qwen3_vl_moe seed_oss smollm3 stablelm step3p5""": Family(),
    # These only wrap a language model.
    """idefics3 internvl internvl_chat lfm2_vl llava llava_next llava_onevision NemotronH_Nano_VL_V2 paligemma
    smolvlm""": Family(),
    "cohere ernie4_5 ernie4_5_moe gemma3n lfm2 lfm2_moe minicpm": _TIED,
    "ministral ministral3 mixtral phi3 phimoe": _WINDOWED,
    "apertus arcee gpt_neox gptj nemotron phi": _UNGATED,
    "gpt2 gpt_bigcode opt": replace(_TIED, mlp_matrices=2, rotary=False),
    "bert camembert roberta xlm-roberta": _ENCODER,
    "gte modernbert new nomic_bert": Family(causal=False),
    "exaone4 llama4_text olmo3": Family(full_every=4),
    "bloom": replace(_TIED, mlp_matrices=2, rotary=False),
    "cohere2": _having(
        replace(_TIED, full_every=4),
        **_shape(hidden=8192, layers=40, heads=64, vocab=256000, context=8192),
        sliding_window=4096,
    ),
    "falcon": _having(_UNGATED, tie_word_embeddings=True, max_position_embeddings=2048),
    "falcon_h1": Family(every_layer="hybrid"),
    "gemma": _having(_TIED, head_dim=256, max_position_embeddings=8192),
    "gemma2": _GEMMA2,
    "gemma3": _having(_GEMMA3, mm_tokens_per_image=256, vision_config=_vision(1152, 4304, 27, 896)),
    "gemma3_text": _GEMMA3,
    "gemma4": _GEMMA4,
    "gemma4_unified": replace(_GEMMA4, encodes_images=False),
    "gpt_oss": Family(full_every=2),
    "llama": _having(**_shape(context=2048), intermediate_size=11008),
    "llama4": _having(Family(full_every=4), vision_config=_vision(1408, 5632, 34, 336)),
    "longcat_flash": Family(blocks_per_layer=2),
    "mamba2": Family(every_layer="mamba", one_part_layers=True, rotary=False),
    "minicpm3": replace(_TIED, latent_cache=False),
    "mistral": _having(_WINDOWED, **_shape(context=131072), intermediate_size=14336, num_key_value_heads=8),
    "mistral3": _having(_WINDOWED, vision_config=_vision(1024, 4096, 24, 1540)),
    "nemotron_h": _having(
        Family(mlp_matrices=2, rotary=False, one_part_layers=True), mamba_ssm_cache_dtype="float32"
    ),
    "qwen2": _having(**_shape(vocab=151936, context=32768)),
    "qwen3_5 qwen3_5_moe qwen3_next": _having(
        attn_output_gate=True,
        full_attention_interval=4,
        linear_conv_kernel_dim=4,
        linear_key_head_dim=128,
        linear_num_key_heads=16,
        linear_num_value_heads=32,
        linear_value_head_dim=128,
    ),
    "starcoder2": replace(_TIED, mlp_matrices=2, full_every=0),
}
# A config that leaves out head_dim means these, and not the hidden size divided by the heads.
_HEAD_DIMS = {
    """afmoe ernie4_5 glm glm4 llama4 llama4_text minimax_m2 minimax_m3_vl ministral3 muse_glimmer nemotron_h
    qwen3 qwen3_vl seed_oss step3p5""": 128,
    "gemma3n gemma4 gemma4_unified qwen3_5 qwen3_5_moe qwen3_next": 256,
    "gpt_oss": 64,
    "mimo_v2_flash": 192,
    "deepseek_v4": 512,
}
FAMILIES = {name: family for names, family in _ROWS.items() for name in names.split()}
FAMILIES |= {
    name: _having(FAMILIES[name], head_dim=dim) for names, dim in _HEAD_DIMS.items() for name in names.split()
}
# vLLM loads one layer for speculation from these, although their configs may name none.
FAMILIES |= {
    name: _having(FAMILIES[name], num_mtp_layers=1)
    for name in (
        "mimo_v2",
        "mimo_v2_flash",
        "minimax_m3_vl",
        "qwen3_5",
        "qwen3_5_moe",
        "qwen3_next",
        "step3p5",
    )
}


def family_of(model_type: str) -> Family | None:
    """Returns the family of a model type, or that of the multimodal model that it is named after."""
    return FAMILIES.get(model_type) or FAMILIES.get(model_type.removesuffix("_text"))
