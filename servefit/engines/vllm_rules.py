"""Why `vllm serve` would exit at start, as far as its words tell."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from servefit.engines.vllm_parser import no_value_wanted, parse, settings_of, spellings
from servefit.problems import did_you_mean

# Each needs one of these flags, or of these variables.
NEEDS = {
    "--enable-auto-tool-choice": ("--tool-call-parser",),
    "--enable-log-outputs": ("--enable-log-requests",),
    "--collect-detailed-traces": ("--otlp-traces-endpoint",),
    "--mm-tensor-refs-config": ("--enable-scale-out", "--tokens-only", "VLLM_SERVER_DEV_MODE"),
    "--grpc-port": ("VLLM_USE_RUST_FRONTEND",),
}
EXCLUDES = {"--enable-per-request-metrics": "--disable-log-stats", "--api-server-count": "--headless"}
NEEDS_BACKEND = {
    "disable_any_whitespace": ("xgrammar", "guidance"),
    "disable_additional_properties": ("guidance",),
}
AT_MOST = {"--max-num-active-seqs": "--max-num-seqs", "--long-prefill-token-threshold": "--max-model-len"}


def model_first(words: Sequence[str]) -> list[str]:
    """Moves the value of `--model` to the front, as `vllm serve` does."""
    for index, word in enumerate(words):
        if word == "--model" and words[index + 1 :]:
            return [words[index + 1], *words[:index], *words[index + 2 :]]
        if re.match("--model=.", word):
            return [word.removeprefix("--model="), *words[:index], *words[index + 1 :]]
    return list(words)


def parser_errors(words: Sequence[str], env: Mapping[str, str]) -> Iterator[str]:
    """Yields why vLLM would refuse the words after `vllm serve`."""
    words = model_first(words)
    arguments = parse(words)
    settings = settings_of(arguments)
    errors = [argument.error for argument in arguments if argument.error]
    errors += [no_value_wanted(stray.written) for stray in [each for each in arguments if not each.name][1:]]
    if words and re.fullmatch(r"-\d*\.\d+", words[-1]):  # it is taken for a dotted flag without a value
        errors.append(f"{words[-1]} is read as a flag. If it is a value, write it as --flag=value.")
    yield from dict.fromkeys(errors)
    if "--config" in settings:  # the file may give what is missing
        return
    if any(re.match("--served[-_]model[-_]name(=.|$)", word) for word in words) and words[0].startswith("-"):
        yield "with --served-model-name, the model must come first. Move it there."
    yield from _combinations(settings | {name: value != "0" for name, value in env.items()})
    yield from _parser_names(settings)
    structured = settings.get("--structured-outputs-config", {})
    for key, backends in NEEDS_BACKEND.items():
        if structured.get(key) is True and structured.get("backend") not in backends:
            yield f"--structured-outputs-config.{key} needs the backend {' or '.join(backends)}. Name it."


def _combinations(settings: dict[str, Any]) -> Iterator[str]:
    for flag, needed in NEEDS.items():
        value = settings.get(flag)
        if not (value is None or value is False) and not any(map(settings.get, needed)):
            yield f"{flag} needs {' or '.join(needed)}. Add that, or remove the flag."
    for flag, other in EXCLUDES.items():
        if settings.get(flag) and settings.get(other):
            yield f"{flag} does not go with {other}. Remove {flag}."
    for flag, other in AT_MOST.items():
        if 0 < settings.get(other, 0) < (settings.get(flag) or 0):
            yield f"{flag} may be at most {other}, which is {settings[other]}. Lower it."
    if not all(isinstance(effort, str) for effort in (settings.get("--reasoning-effort-map") or {}).values()):
        yield "--reasoning-effort-map takes text for each effort. Put its values in quotes."


def _parser_names(settings: dict[str, Any]) -> Iterator[str]:
    structured = settings.get("--structured-outputs-config", {})
    reasoning = settings.get("--reasoning-parser", "")
    used = {
        "--tool-call-parser": settings.get("--enable-auto-tool-choice")
        and not settings.get("--tool-parser-plugin")
        and settings.get("--tool-call-parser"),
        "--reasoning-parser": not settings.get("--reasoning-parser-plugin")
        and not structured.get("reasoning_parser_plugin")
        and (structured.get("reasoning_parser") if reasoning.lower() in ("", "none") else reasoning),
    }
    for flag, name in used.items():
        if name and name not in (known := spellings()[flag].built_in):
            hint = did_you_mean(str(name)[:100], known) or f" It has {', '.join(known)}."
            yield f"{flag} has no parser {str(name)[:100]}.{hint}"
