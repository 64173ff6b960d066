"""Turns a Hugging Face checkpoint's description into a Model, and says what it had to assume."""

import re
from collections.abc import Iterator
from dataclasses import replace

from servefit.catalog.attention import HEADS_KEYS, head_shape
from servefit.catalog.config import MAX_LAYERS, Config, Unreadable, listed, section, size
from servefit.catalog.context import read_context, rotary_values, states_context
from servefit.catalog.encoders import read_encoders
from servefit.catalog.families import Family, family_of
from servefit.catalog.layer_kinds import WINDOW_KEYS, layer_kinds, unexplained_key
from servefit.catalog.layers import read_stack
from servefit.catalog.model import GIB, Checkpoint, Layer, Model, ModelError, UnknownArchitecture
from servefit.catalog.quantization import read_quantization

MODULES_FILE = "modules.json"
TEXT_SECTIONS = ("text_config", "llm_config", "language_config")
LAYERS_KEYS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers")
DRAFT_KEYS = ("num_nextn_predict_layers", "mtp_num_hidden_layers", "num_mtp_layers")
# vLLM tells a model's task from the end of its architecture's name.
CLASSIFIER = re.compile(r"Classification(Model)?$|ForRanking$")
EMBEDDER = re.compile(r"(?<!Chat)(?<!LMHead)(?<!ChatGLM)Model$|(RewardModeling|Encoding|Retrieval|MaskedLM)$")


def model_from_config(name: str, repo: str, config: Config, weights_gib: float, gated: bool = False) -> Model:
    return model_from_checkpoint(name, repo, Checkpoint(config, weights_gib), gated)


def model_from_checkpoint(name: str, repo: str, checkpoint: Checkpoint, gated: bool = False) -> Model:
    try:
        model = _with_stored_parts(_model(name, repo, checkpoint, gated))
    except Unreadable as cause:
        raise UnknownArchitecture(f"{name} cannot be sized: {cause}.") from None
    least_gib = model.parameters * (model.quantization.bits if model.quantization else 16) / 8 / GIB
    if checkpoint.gib < least_gib / (8 if model.assumed else 2):
        raise ModelError(
            f"the checkpoint of {name} is {checkpoint.gib:.3g} GiB, but its config describes {least_gib:.3g} "
            "GiB or more. Check the size; in a Git clone, fetch the real files with `git lfs pull`."
        )
    return model


def with_overrides(model: Model, overrides: Config) -> Model:
    """Returns the model as vLLM reads it with --hf-overrides, which updates a nested config key by key."""
    config = dict(model.checkpoint.config)
    for key, value in overrides.items():
        nested = key.endswith("_config") and isinstance(value, dict) and isinstance(config.get(key), dict)
        config[key] = config[key] | value if nested else value
    return model_from_checkpoint(
        model.name, model.repo, replace(model.checkpoint, config=config), model.gated
    )


def as_pooler(model: Model, task: str) -> Model:
    """Returns a model that generates text, loaded without its head."""
    head = (model.tables - 1) * model.table_parameters * 2 / GIB
    return replace(model, pooling=task, weights_gib=model.weights_gib - head)


def _flattened(outer: Config) -> tuple[Config, Family, list[str]]:
    """Returns the language model's config, its family, and those of its model types that are not known."""
    wrapper = {key: value for key, value in outer.items() if value is not None}
    wrapper |= section(outer, "thinker_config")
    text = section(wrapper, *TEXT_SECTIONS)
    types = [outer.get("model_type"), text.get("model_type") or outer.get("model_type")]
    if not all(isinstance(name, str) and name for name in types):
        raise Unreadable("its config names no model_type")
    outer_family, family = (family_of(str(name)) for name in types)
    if text:  # a wrapper's sizes may be those of its projector
        wrapper = {key: value for key, value in wrapper.items() if key not in ("hidden_size", *HEADS_KEYS)}
    defaults = (outer_family or Family()).defaults | (family or Family()).defaults
    stated = (
        next(outer[key] for key in TEXT_SECTIONS if outer.get(key))
        if section(outer, *TEXT_SECTIONS)
        else outer
    )
    defaults = {key: value for key, value in defaults.items() if key not in stated}  # null is a value too
    config = defaults | wrapper | dict(text) | {"model_type": types[0]}
    unknown = [str(name) for name in dict.fromkeys(types) if not family_of(str(name))]
    if not family:
        gated = any(word in str(config.get("hidden_act", "silu")) for word in ("silu", "swi", "glu", "tanh"))
        is_encoder = "type_vocab_size" in config and not config.get("is_decoder")
        family = Family(mlp_matrices=3 if gated else 2, causal=not is_encoder)
    return config, family, unknown


def _is_bidirectional(config: Config, architectures: tuple[str, ...]) -> bool:
    """Tells whether the model is an encoder. One that generates text may read its prompt both ways, and is not."""
    says_so = config.get("is_causal") is False or config.get("use_bidirectional_attention") in (True, "all")
    generates = any(name.endswith(("Generation", "Diffusion")) for name in architectures)
    return (says_so and not generates) or any("Bidirectional" in name for name in architectures)


def _pooling(checkpoint: Checkpoint, architectures: tuple[str, ...], family: Family) -> str | None:
    if any(map(CLASSIFIER.search, architectures)):
        return "classify"
    modules = checkpoint.beside.get(MODULES_FILE)
    pools = isinstance(modules, list) and any("Pooling" in str(module) for module in modules)
    multimodal = any(key in checkpoint.config for key in ("audio_config", "vision_config"))
    named = not multimodal and any(map(EMBEDDER.search, architectures))
    return "embed" if pools or named or not family.causal else None


def _model(name: str, repo: str, checkpoint: Checkpoint, gated: bool) -> Model:
    config, family, unknown = _flattened(checkpoint.config)
    if config.get("is_encoder_decoder") or config.get("cross_attention_layers"):
        raise Unreadable("it has cross-attention to an encoder")
    named = checkpoint.config.get("architectures") or []
    architectures = tuple(map(str, named if isinstance(named, list) else [named]))
    if _is_bidirectional(config, architectures):
        family = replace(family, causal=False)
    pooling = _pooling(checkpoint, architectures, family)
    hidden = size(config, "hidden_size", "n_embd", "n_embed", "d_model")
    count = size(
        config, *LAYERS_KEYS, default=len(listed(config, "layers_block_type")) or None, limit=MAX_LAYERS
    )
    kinds = layer_kinds(config, family, count)
    if unknown and (key := unexplained_key(config, kinds)):
        raise Unreadable(
            f"servefit does not know what {key:.40} means for the model type {unknown[-1]!r:.40}"
        )
    context = read_context(config, checkpoint.beside, bool(pooling))
    stack = read_stack(config, family, kinds, hidden, context.limit)
    heads, kv_heads, head_dim = head_shape(config, hidden)
    caches = [layer.attention[0] for layer in stack.layers if layer.attention]
    latent = next((each.values for each in caches if each.latent and not each.value_bytes), None)
    dtype = config.get("dtype") or config.get("torch_dtype")
    per_layer_input = size(config, "hidden_size_per_layer_input", default=0)
    model = Model(
        name=name,
        repo=repo,
        weights_gib=checkpoint.gib,
        checkpoint=checkpoint,
        gated=gated,
        max_context=context.limit,
        open_context=not states_context(config),
        yarn_context=context.with_yarn,
        model_type=config["model_type"],
        architectures=architectures,
        dtype=dtype if dtype in ("float16", "bfloat16", "float32") else None,
        stack=stack.layers,
        hidden=hidden,
        heads=heads,
        kv_heads=kv_heads if latent or not caches else max(each.kv_heads for each in caches),
        head_dim=size(config, "v_head_dim", default=head_dim),
        mlp_width=stack.mlp_width,
        mlp_matrices=family.mlp_matrices,
        vocab=size(config, "padded_vocab_size", "vocab_size"),
        tied=bool(config.get("tie_word_embeddings", config.get("tie_embedding"))),
        rope_values=rotary_values(config, context, head_dim) if family.rotary else 0,
        quantization=read_quantization(config, checkpoint.beside),
        experts=stack.experts,
        latent_dim=latent,
        query_rank=size(config, "q_lora_rank", default=0),
        draft_layers=_draft_layers(config),
        encoders=read_encoders(config, family),
        pooling=pooling,
        lookup_parameters=count * per_layer_input * size(config, "vocab_size_per_layer_input", default=0),
        ngram_parameters=_ngram_parameters(config),
    )
    return replace(model, assumed=tuple(_assumptions(model, config, unknown)))


def _draft_layers(config: Config) -> int:
    """Returns the number of draft layers. A stated zero overrides the family's default."""
    key = next((key for key in DRAFT_KEYS if key in config), DRAFT_KEYS[0])
    return size(config, key, default=0, limit=MAX_LAYERS)


def _ngram_parameters(config: Config) -> int:
    """Counts the tables in which Qwen4 and Hunyuan V4 Flash look up the hashes of the last few tokens."""
    if layers := listed(config, "ple_layer_ids"):
        rows = size(config, "ngram_vocab_size_base", default=0)
        return len(layers) * rows * size(config, "ple_embed_dim", "hidden_size")
    key = "engram_layer_head_vocab_sizes"  # for each layer, a list of lists
    by_layer = section(config, key)
    groups = [group for layer in by_layer for group in listed(by_layer, layer) if isinstance(group, list)]
    rows = sum(size({key: each}, key, default=0) for group in groups for each in group)
    heads = size(config, "engram_n_head_per_ngram", default=8)
    return rows * (size(config, "engram_n_embed_per_ngram", default=768) // heads)


def _kind(layer: Layer) -> str:
    first = layer.attention[0] if layer.attention else None
    words = ["a recurrent state"] if layer.state else []
    if first and first.window:
        words.append(f"a window of {first.window:,} tokens")
    elif first:
        words.append("latent attention" if first.latent else "full attention")
    return " and ".join(words) or "no cache"


def _assumptions(model: Model, config: Config, unknown: list[str]) -> Iterator[str]:
    if unknown:
        kinds = list(map(_kind, model.stack))
        read = ", ".join(f"{kinds.count(kind)} with {kind}" for kind in dict.fromkeys(kinds))
        yield (
            f"servefit does not know the model type {unknown[0]!r:.60}. It assumed that the config's keys mean "
            f"what they do in other models, which gives {model.layers} layers: {read}."
        )
        has_window = any(config.get(key) for key in WINDOW_KEYS) and config.get("use_sliding_window", True)
        if has_window and not model.window and model.has_cache:
            yield "The config does not say which layers use its window, so all are sized for the whole context."
    if model.encoders and model.encoders.assumed:
        yield (
            "The config does not give the size of the image encoder, so its peak at start-up is that of a "
            "typical one. If you send only text, --language-model-only leaves the encoder out."
        )
    if not states_context(config):
        yield "The config states no context limit, so maxModelLen is not checked against one."


def _with_stored_parts(model: Model) -> Model:
    """Drops a head or draft layers that the config describes, if the files' names or size show that they lack them."""
    tensors = model.checkpoint.tensors
    drafts = re.compile(rf"mtp|nextn|layers\.{model.layers}\.")
    if model.draft_layers and tensors and not any(map(drafts.search, tensors)):
        model = replace(model, draft_layers=0)
    if model.tables == 1 or model.quantization or model.encoders or not model.checkpoint.measured:
        return model
    headless = (model.parameters - model.table_parameters) * 2
    if abs(model.weights_gib * GIB - headless) > 0.02 * model.table_parameters:
        return model
    if "tie_word_embeddings" not in model.checkpoint.config:
        return replace(model, tied=True)
    cause = "The checkpoint is too small to hold an output head, so it was assumed to be an embedding model."
    return replace(model, pooling="embed", assumed=(*model.assumed, cause))
