"""The longest context that vLLM lets a model take."""

from dataclasses import dataclass

from servefit.catalog.config import MAX_SIZE, Config, factor, section, size

SENTENCE_FILE = "sentence_bert_config.json"
TOKENIZER_FILE = "tokenizer_config.json"
LENGTH_KEYS = (
    "max_position_embeddings",
    "n_positions",
    "max_seq_len",
    "seq_length",
    "max_target_positions",
    "max_sequence_length",
    "max_seq_length",
    "seq_len",
)
# These leave the stated length as the limit; any other kind multiplies it by its factor.
PRESCALED_ROPE = ("su", "longrope", "llama3", "yarn", "deepseek_yarn", "deepseek_llama_scaling")
ROBERTAS = ("roberta", "xlm-roberta", "camembert")  # their positions start at 2
UNSTATED_CONTEXT = 2048
VIDEO_POSITIONS = 4  # vLLM makes a multimodal table this much longer


@dataclass(frozen=True)
class ContextLimit:
    limit: int
    positions: int  # in the rotary tables
    with_yarn: int | None = None


def states_context(config: Config) -> bool:
    return any(config.get(key) for key in (*LENGTH_KEYS, "model_max_length"))


def _rope(config: Config) -> Config:
    rope = section(config, "rope_parameters", "rope_scaling")
    return section(rope, "full_attention") or rope


def rotary_values(config: Config, context: ContextLimit, head_dim: int) -> int:
    """Returns the entries of the rotary tables."""
    if config.get("position_embedding_type") == "nope" or config.get("mla_use_nope"):
        return 0
    rope = _rope(config)
    share = (
        1 if rope.get("rope_type") == "proportional" else factor({**config, **rope}, "partial_rotary_factor")
    )
    positions = context.positions * (VIDEO_POSITIONS if "mrope_section" in rope else 1)
    width = size(config, "qk_rope_head_dim", default=int(head_dim * min(1, share)))
    return positions * (width + size(config, "global_head_dim", default=0))  # full layers have their own


def read_context(config: Config, beside: Config, pooling: bool) -> ContextLimit:
    stated = min((size(config, key) for key in LENGTH_KEYS if config.get(key)), default=UNSTATED_CONTEXT)
    stated = size(config, "model_max_length", default=stated)
    rope = _rope(config)
    kind = rope.get("rope_type", rope.get("type"))
    scaled = min(MAX_SIZE, max(1, int(stated * (1 if kind in PRESCALED_ROPE else factor(rope, "factor")))))
    if pooling:
        return ContextLimit(_pooler_limit(config, beside, scaled), scaled)
    if config["model_type"].startswith("gemma3"):  # states the scaled limit, and has a local table too
        return ContextLimit(stated, scaled + stated)
    if kind == "yarn":
        original = size(rope, "original_max_position_embeddings", default=stated)
        return ContextLimit(stated, stated, max(1, int(original * factor(rope, "factor"))))
    return ContextLimit(scaled, scaled)


def _pooler_limit(config: Config, beside: Config, limit: int) -> int:
    if config.get("position_embedding_type", "absolute") == "absolute" and config["model_type"] in ROBERTAS:
        limit = max(1, limit - 2)
    of_tokenizer = section(beside, TOKENIZER_FILE).get("model_max_length")  # 1e30 where it has none
    if config.get("position_embedding_type") == "absolute" and type(of_tokenizer) is int and of_tokenizer > 0:
        limit = min(limit, of_tokenizer)
    return size(section(beside, SENTENCE_FILE), "max_seq_length", default=limit)
