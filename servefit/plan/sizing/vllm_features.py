"""Reads vLLM's flags for adapters, speculation, parallelism and offloading into what the fit sizes."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from servefit.catalog import Model, ModelError
from servefit.engines.vllm_parser import spellings
from servefit.fit.features import Features, Lora, Speculation, allows_any_length
from servefit.fit.weights import as_loaded
from servefit.problems import did_you_mean

SHORTHANDS = {"--spec-method": "method", "--spec-model": "model", "--spec-tokens": "num_speculative_tokens"}
FLAGS = (
    *("--enable-lora", "--lora-modules", "--max-loras", "--max-cpu-loras", "--max-lora-rank"),
    *("--max-expert-lora-rank", "--fully-sharded-loras", "--enable-lora-embedding-modules"),
    *("--speculative-config", *SHORTHANDS),
    *("--data-parallel-size", "--enable-expert-parallel", "--api-server-count"),
    *("--cpu-offload-gb", "--kv-offloading-size", "--hf-overrides"),
    *("--language-model-only", "--limit-mm-per-prompt", "--runner", "--convert"),
)
WITHOUT_DRAFT = ("ngram", "ngram_gpu", "suffix")
METHODS = ("draft_model", "eagle", "eagle3", "mtp", *WITHOUT_DRAFT)
# The keys of --speculative-config that the fit follows, or that take no memory.
SPECULATIVE_KEYS = (
    *(*SHORTHANDS.values(), "revision", "draft_tensor_parallel_size", "max_model_len", "enforce_eager"),
    *(
        "prompt_lookup_min",
        "prompt_lookup_max",
        "attention_backend",
        "moe_backend",
        "rejection_sample_method",
    ),
    *("synthetic_acceptance_rates", "synthetic_acceptance_length", "num_speculative_tokens_per_batch_size"),
    *("suffix_decoding_max_tree_depth", "suffix_decoding_max_spec_factor", "suffix_decoding_min_token_prob"),
    *("use_local_argmax_reduction", "index_share_for_mtp_iteration", "disable_padded_drafter_batch"),
)
PLAIN_EXCHANGES = ("auto", "allgather_reducescatter", "naive")  # the others keep buffers of unknown size
CONTEXT_KEYS = {"rope_parameters", "rope_scaling", "max_position_embeddings"}
MOST = 2**16  # of any count here

# From a name, a revision, and whether it is a head and not a whole model. Raises ModelError.
DraftReader = Callable[[str, str | None, bool], Model]


@dataclass
class Reading:
    features: Features = field(default_factory=Features)
    faults: list[str] = field(default_factory=list)  # vLLM would not start
    unsized: list[str] = field(default_factory=list)  # the fit cannot follow


def read_features(
    settings: Mapping[str, Any], env: Mapping[str, str], model: Model | None, read_draft: DraftReader
) -> Reading:
    """`settings` are by flag, as vLLM's parser reads them."""
    given = {
        flag: settings[flag] for flag in FLAGS if settings.get(flag) not in (None, spellings()[flag].default)
    }
    given = {flag: value for flag, value in given.items() if value is not False}
    reading = Reading(faults=list(_out_of_range(given)))
    if reading.faults:
        return reading
    ranks = given.get("--data-parallel-size", 1)
    reading.features = Features(
        flags=json.dumps(given, sort_keys=True) if given else "",
        data_parallel=ranks,
        expert_parallel=bool(given.get("--enable-expert-parallel")),
        api_servers=given.get("--api-server-count", ranks),
        lora=_lora(settings, reading),
        speculation=_speculation(given, read_draft, reading),
        offload_gib=given.get("--cpu-offload-gb", 0),
        cache_offload_gib=given.get("--kv-offloading-size", 0),
        overrides=_overrides(given.get("--hf-overrides"), model, reading),
        any_length=allows_any_length(env),
        text_only=_is_text_only(given, model),
        runner=given.get("--runner", "auto"),
        convert=given.get("--convert", "auto"),
    )
    reading.faults += _combinations(settings, reading.features)
    if reading.features.splits_experts and _exchange(settings) not in PLAIN_EXCHANGES:
        reading.unsized.append(f"the fit cannot size the buffers of --all2all-backend {_exchange(settings)}")
    if model and reading.features.overrides:
        try:
            as_loaded(model, reading.features)
        except ModelError as error:
            reading.unsized.append(f"with --hf-overrides, {error}".rstrip("."))
    return reading


def _exchange(settings: Mapping[str, Any]) -> str:
    return str(settings.get("--all2all-backend", "auto"))


def _out_of_range(given: Mapping[str, Any]) -> Iterator[str]:
    for flag, value in given.items():
        least = int(spellings()[flag].type == "int")
        if type(value) in (int, float) and not least <= value <= MOST:
            yield f"{flag} must be from {least} to {MOST:,}."


def _is_text_only(given: Mapping[str, Any], model: Model | None) -> bool:
    """vLLM also leaves out the encoders if no kind of input is allowed."""
    limits = given.get("--limit-mm-per-prompt")
    hears = limits and model and "audio" in json.dumps(model.checkpoint.config)
    kinds = ["image", "video", *["audio"] * bool(hears)]
    takes_none = isinstance(limits, dict) and all(limits.get(kind) == 0 for kind in kinds)
    return takes_none or bool(given.get("--language-model-only"))


def _lora(settings: Mapping[str, Any], reading: Reading) -> Lora | None:
    modules = list(filter(None, settings.get("--lora-modules") or ()))
    if not settings.get("--enable-lora"):
        reading.faults += ["--lora-modules needs --enable-lora. Add that."] * bool(modules)
        return None
    if not all(map(_is_lora_module, modules)):
        reading.faults.append("--lora-modules takes NAME=PATH or a JSON object, each as an item of its own.")
    slots, rank = (
        settings.get(flag, spellings()[flag].default) for flag in ("--max-loras", "--max-lora-rank")
    )
    lora = Lora(
        slots=slots,
        slots_in_ram=settings.get("--max-cpu-loras") or slots,
        rank=rank,
        expert_rank=settings.get("--max-expert-lora-rank") or rank,
        fully_sharded=bool(settings.get("--fully-sharded-loras")),
        tables=bool(settings.get("--enable-lora-embedding-modules")),
        adapters=len(modules),
    )
    if lora.slots_in_ram < slots:
        reading.faults.append(f"--max-cpu-loras must be at least --max-loras, which is {slots}.")
    if lora.expert_rank > rank:
        reading.faults.append(f"--max-expert-lora-rank may be at most --max-lora-rank, which is {rank}.")
    return lora


def _is_lora_module(text: str) -> bool:
    if "=" in text and "," not in text:
        return not any("=" in word for word in text.split()[1:])
    try:
        return {"name", "path"} <= set(json.loads(text).keys())
    except (ValueError, AttributeError, RecursionError):
        return False


def _speculative_config(given: Mapping[str, Any], reading: Reading) -> dict[str, Any] | None:
    written = given.get("--speculative-config", {})
    if not isinstance(written, dict):
        reading.faults.append("--speculative-config takes a JSON object.")
        return None
    config = {key.replace("-", "_"): value for key, value in written.items() if value is not None}
    for flag, key in SHORTHANDS.items():
        if flag in given and key in config:
            reading.faults.append(f"{flag} repeats `{key}` of --speculative-config. Keep one of them.")
        config |= {key: given[flag]} if flag in given else {}
    return config if config or "--speculative-config" in given else None


def _method(config: Mapping[str, Any]) -> str:
    """As vLLM tells it from the draft's name, where it is not given."""
    method, name = str(config.get("method", "")), str(config.get("model", "")).lower()
    if method:
        return "mtp" if method.endswith("_mtp") else method.strip("[]")
    by_name = {"eagle-": "eagle", "eagle3": "eagle3"}
    named = next((method for part, method in by_name.items() if part in name), "draft_model")
    return "ngram" if name.strip("[]") == "ngram" else named


def _speculation(given: Mapping[str, Any], read_draft: DraftReader, reading: Reading) -> Speculation | None:
    if (config := _speculative_config(given, reading)) is None:
        return None
    method = _method(config)
    for key in sorted(config.keys() - set(SPECULATIVE_KEYS)):
        hint = did_you_mean(key[:100], SPECULATIVE_KEYS).strip()
        reading.unsized.append(
            f"the fit cannot size `{key:.100}` of --speculative-config{hint and f' ({hint})'}"
        )
    if method not in METHODS:
        reading.unsized.append(
            f"the fit sizes the speculative methods {', '.join(METHODS)}, not {method:.100}"
        )
        return None
    if faults := list(_speculative_faults(config, method)):
        reading.faults += faults
        return None
    draft = None
    if "model" in config and method not in WITHOUT_DRAFT:
        try:
            draft = read_draft(config["model"], config.get("revision"), method != "draft_model")
        except ModelError as error:
            reading.unsized.append(f"the draft model cannot be read: {error}".rstrip("."))
            return None
    tensor, length = config.get("draft_tensor_parallel_size"), config.get("max_model_len", 0)
    return Speculation(method, config["num_speculative_tokens"], draft, tensor, length)


def _speculative_faults(config: Mapping[str, Any], method: str) -> Iterator[str]:
    counts = (
        "num_speculative_tokens",
        "draft_tensor_parallel_size",
        "prompt_lookup_min",
        "prompt_lookup_max",
    )
    if type(config.get("max_model_len", 0)) is not int:
        yield "`max_model_len` of --speculative-config must be a whole number."
    for key in counts:
        if key in config and not (type(config[key]) is int and 1 <= config[key] <= MOST):
            yield f"`{key}` of --speculative-config must be a whole number from 1 to {MOST:,}."
            return
    if "num_speculative_tokens" not in config:
        yield "--speculative-config needs `num_speculative_tokens`, such as 3."
    if not all(isinstance(config.get(key, ""), str) for key in ("model", "revision")):
        yield "`model` and `revision` of --speculative-config must be text."
    elif "model" not in config and method not in ("mtp", *WITHOUT_DRAFT):
        yield "--speculative-config needs a `model`, or a `method` that has no draft, such as mtp or ngram."
    if config.get("prompt_lookup_min", 0) > config.get("prompt_lookup_max", math.inf):
        yield "`prompt_lookup_min` of --speculative-config may be at most `prompt_lookup_max`."


def _overrides(overrides: object, model: Model | None, reading: Reading) -> str:
    if not overrides:
        return ""
    if not isinstance(overrides, dict):
        reading.faults.append("--hf-overrides takes a JSON object.")
        return ""
    if model and "text_config" in model.checkpoint.config and (keys := CONTEXT_KEYS & overrides.keys()):
        reading.faults.append(
            f"{model.name} keeps `{min(keys)}` under `text_config`, so this override would not extend its "
            'context. Write --hf-overrides as {"text_config": {...}}.'
        )
    return json.dumps(overrides, sort_keys=True)


def _combinations(settings: Mapping[str, Any], features: Features) -> Iterator[str]:
    lora = features.lora
    if lora and features.expert_parallel:
        if lora.fully_sharded:
            yield "--fully-sharded-loras does not go with --enable-expert-parallel. Remove one of them."
        if settings.get("--expert-placement-strategy", "linear") != "linear":
            yield "LoRA with expert parallelism needs the linear --expert-placement-strategy. Remove the flag."
    if features.runner == "draft" or (features.runner == "generate" and features.pooling(None)):
        yield f"vLLM does not start with --runner {features.runner} and these flags. Remove it."
    if settings.get("--per-request-spec-decode-metrics", "none") != "none" and "-spec" not in features.flags:
        yield "--per-request-spec-decode-metrics needs --speculative-config. Add that, or remove the flag."
