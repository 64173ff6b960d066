"""Reads vLLM's flags for adapters, speculation, parallelism and offloading into what the fit sizes."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from servefit.catalog import Model, ModelError
from servefit.engines.launcher import FEATURE, as_flag
from servefit.engines.model_files import ModelFiles
from servefit.engines.vllm import VLLM
from servefit.engines.vllm_parser import spellings
from servefit.fit.features import Features, Lora, Speculation, allows_any_length
from servefit.fit.weights import as_loaded
from servefit.problems import did_you_mean

SHORTHANDS = {"--spec-method": "method", "--spec-model": "model", "--spec-tokens": "num_speculative_tokens"}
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
    *("code_revision", "suffix_decoding_max_cached_requests", "enable_adaptive_verification"),
)
SPECULATIVE_DEFAULTS = {"draft_sample_method": "greedy", "parallel_drafting": False, "kv_cache_dtype": "auto"}
PLAIN_EXCHANGES = ("auto", "allgather_reducescatter", "naive")  # the others keep buffers of unknown size
CONTEXT_KEYS = {"rope_parameters", "rope_scaling", "max_position_embeddings"}
_COUNT = re.compile(r"[0-9]{1,10}")
MOST = 2**16  # of any count here


@dataclass
class ParsedFeatures:
    features: Features = field(default_factory=Features)
    errors: list[str] = field(default_factory=list)  # vLLM would not start
    unsized: list[str] = field(default_factory=list)  # the fit cannot follow


def read_features(
    settings: Mapping[str, Any], env: Mapping[str, str], model: Model | None, files: ModelFiles
) -> ParsedFeatures:
    """Reads the features from the value of each flag, as vLLM's parser gives it."""
    given = {
        flag: value
        for flag, value in settings.items()
        if VLLM.role_of(flag) is FEATURE
        and value not in (None, spellings()[flag].default)
        and value is not False
    }
    parsed = ParsedFeatures(errors=list(_out_of_range(given)))
    if parsed.errors:
        return parsed
    ranks = given.get("--data-parallel-size", 1)
    parsed.features = Features(
        flags=json.dumps(given, sort_keys=True) if given else "",
        data_parallel=ranks,
        expert_parallel=bool(given.get("--enable-expert-parallel")),
        api_servers=given.get("--api-server-count", ranks),
        lora=_lora(settings, parsed),
        speculation=_speculation(given, files, parsed),
        offload_gib=given.get("--cpu-offload-gb", 0),
        cache_offload_gib=given.get("--kv-offloading-size", 0),
        overrides=_overrides(given, model, parsed),
        any_length=allows_any_length(env),
        text_only=_is_text_only(given, model),
        runner=given.get("--runner", "auto"),
        convert=given.get("--convert", "auto"),
        doubles_batch=given.get("--performance-mode") == "throughput",
        largest_graph=_largest_graph(settings),
    )
    parsed.errors += _combinations(settings, parsed.features)
    if parsed.features.splits_experts and _exchange(settings) not in PLAIN_EXCHANGES:
        parsed.unsized.append(f"the fit cannot size the buffers of --all2all-backend {_exchange(settings)}")
    if model and "--hf-overrides" in given:
        try:
            as_loaded(model, parsed.features)
        except ModelError as error:
            parsed.unsized.append(f"with --hf-overrides, {error}".rstrip("."))
            parsed.features = replace(parsed.features, overrides="")
    return parsed


def _largest_graph(settings: Mapping[str, Any]) -> int | None:
    config, sizes = settings.get("--compilation-config") or {}, list[object]()
    for key in ("max_cudagraph_capture_size", "cudagraph_capture_sizes"):
        value = settings.get(as_flag(key)) or config.get(key)
        sizes += value if isinstance(value, list) else [value]
    return max((int(str(size)) for size in sizes if _COUNT.fullmatch(str(size))), default=None)


def _exchange(settings: Mapping[str, Any]) -> str:
    return str(settings.get("--all2all-backend", "auto"))


def _out_of_range(given: Mapping[str, Any]) -> Iterator[str]:
    for flag, value in given.items():
        least = int(spellings()[flag].type == "int")
        if type(value) in (int, float) and not least <= value <= MOST:
            yield f"{flag} must be from {least} to {MOST:,}."


def _is_text_only(given: Mapping[str, Any], model: Model | None) -> bool:
    """Tells whether vLLM leaves out the encoders, as it also does if no kind of input is allowed."""
    limits = given.get("--limit-mm-per-prompt")
    hears = limits and model and "audio" in json.dumps(model.checkpoint.config)
    kinds = ["image", "video", "audio"] if hears else ["image", "video"]
    takes_none = isinstance(limits, dict) and all(limits.get(kind) == 0 for kind in kinds)
    return takes_none or bool(given.get("--language-model-only"))


def _lora(settings: Mapping[str, Any], parsed: ParsedFeatures) -> Lora | None:
    modules = list(filter(None, settings.get("--lora-modules") or ()))
    if not settings.get("--enable-lora"):
        if modules:
            parsed.errors.append("--lora-modules needs --enable-lora. Add that.")
        return None
    if not all(map(_is_lora_module, modules)):
        parsed.errors.append("--lora-modules takes NAME=PATH or a JSON object, each as an item of its own.")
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
        parsed.errors.append(f"--max-cpu-loras must be at least --max-loras, which is {slots}.")
    if lora.expert_rank > rank:
        parsed.errors.append(f"--max-expert-lora-rank may be at most --max-lora-rank, which is {rank}.")
    return lora


def _is_lora_module(text: str) -> bool:
    if "=" in text and "," not in text:
        return not any("=" in word for word in text.split()[1:])
    try:
        return {"name", "path"} <= set(json.loads(text).keys())
    except (ValueError, AttributeError, RecursionError):
        return False


def _speculative_config(given: Mapping[str, Any], parsed: ParsedFeatures) -> dict[str, Any] | None:
    written = given.get("--speculative-config", {})
    if not isinstance(written, dict):
        parsed.errors.append("--speculative-config takes a JSON object.")
        return None
    config = {key.replace("-", "_"): value for key, value in written.items() if value is not None}
    if _COUNT.fullmatch(str(config.get("max_model_len"))):  # vLLM also takes it in quotes
        config["max_model_len"] = int(config["max_model_len"])
    for flag, key in SHORTHANDS.items():
        if flag in given and key in config:
            parsed.errors.append(f"{flag} repeats `{key}` of --speculative-config. Keep one of them.")
        config |= {key: given[flag]} if flag in given else {}
    return config if config or "--speculative-config" in given else None


def _method(config: Mapping[str, Any]) -> str:
    """Returns the method, which vLLM tells from the draft's name where it is not given."""
    method, name = str(config.get("method", "")), str(config.get("model", "")).lower()
    if method:
        return "mtp" if method.endswith("_mtp") else method.strip("[]")
    by_name = {"eagle-": "eagle", "eagle3": "eagle3"}
    named = next((method for part, method in by_name.items() if part in name), "draft_model")
    return "ngram" if name.strip("[]") == "ngram" else named


def _speculation(given: Mapping[str, Any], files: ModelFiles, parsed: ParsedFeatures) -> Speculation | None:
    if (config := _speculative_config(given, parsed)) is None:
        return None
    method = _method(config)
    for key in sorted(config.keys() - set(SPECULATIVE_KEYS)):
        if config[key] == SPECULATIVE_DEFAULTS.get(key):
            continue
        hint = "" if key in SPECULATIVE_DEFAULTS else did_you_mean(key[:100], SPECULATIVE_KEYS).strip()
        parsed.unsized.append(
            f"the fit cannot size `{key:.100}` of --speculative-config{hint and f' ({hint})'}"
        )
    if method not in METHODS:
        parsed.unsized.append(
            f"the fit sizes the speculative methods {', '.join(METHODS)}, not {method:.100}"
        )
        return None
    if errors := list(_speculative_errors(config, method)):
        parsed.errors += errors
        return None
    draft = None
    if "model" in config and method not in WITHOUT_DRAFT:
        try:
            read = files.model if method == "draft_model" else files.head
            draft = read(config["model"], config.get("revision"))
        except ModelError as error:
            parsed.unsized.append(f"the draft model cannot be read: {error}".rstrip("."))
            return None
    tensor, length = config.get("draft_tensor_parallel_size"), config.get("max_model_len", 0)
    return Speculation(method, config["num_speculative_tokens"], draft, tensor, length)


def _speculative_errors(config: Mapping[str, Any], method: str) -> Iterator[str]:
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


def _overrides(given: Mapping[str, Any], model: Model | None, parsed: ParsedFeatures) -> str:
    overrides = given.get("--hf-overrides") or {}
    if not isinstance(overrides, dict):
        parsed.errors.append("--hf-overrides takes a JSON object.")
        return ""
    if model and "text_config" in model.checkpoint.config and (keys := CONTEXT_KEYS & overrides.keys()):
        parsed.errors.append(
            f"{model.name} keeps `{min(keys)}` under `text_config`, so this override would not extend its "
            'context. Write --hf-overrides as {"text_config": {...}}.'
        )
    # A 16-bit state is sized as the model's own, which is never smaller.
    if given.get("--mamba-ssm-cache-dtype", given.get("--mamba-cache-dtype")) == "float32":
        overrides = overrides | {"mamba_ssm_cache_dtype": "float32"}
    return json.dumps(overrides, sort_keys=True) if overrides else ""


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
