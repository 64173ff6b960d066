"""Reads words as `vllm serve` does, and says why it would exit. scripts/vllm_flags.py writes its table."""

import json
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from servefit.engines.launcher import Argument
from servefit.fit.counts import COUNT, count, count_or_auto
from servefit.problems import did_you_mean

NO_DEFAULT = object()
LIMITS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}
# Flags that old guides still show, whose successor is not the nearest by spelling.
SUCCESSORS = {
    "--enable-reasoning": "--reasoning-parser",
    "--guided-decoding-backend": "--structured-outputs-config.backend",
    "--num-scheduler-steps": "--async-scheduling",
    "--task": "--runner",
}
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
_NEGATIVE = re.compile(r"-\d+|-\d*\.\d+")


@dataclass(frozen=True)
class Flag:
    name: str
    aliases: Sequence[str] = ()
    off: Sequence[str] = ()  # the spellings that turn a switch off
    nargs: str = "1"  # or 0, ? or +, as in argparse
    type: str = "text"
    optional: bool = False  # "None" and "" leave it unset
    choices: Sequence[object] = ()
    built_in: Sequence[str] = ()  # choices that a plugin can add to
    keys: Sequence[str] = ()  # of a JSON object
    limits: Mapping[str, float] = field(default_factory=dict)
    default: object = NO_DEFAULT


@cache
def spellings() -> dict[str, Flag]:
    rows = json.loads(Path(__file__).with_name("vllm_flags.json").read_text())["flags"]
    flags = [Flag(name, **row) for name, row in rows.items()]
    return {spelling: flag for flag in flags for spelling in (flag.name, *flag.aliases, *flag.off)}


def _config(text: str) -> object:
    """Reads a JSON object that may hold counts such as 8k outside its strings."""
    plain = re.sub(
        rf'"(?:[^"\\]|\\.)*"?|\b{COUNT}\b', lambda part: str(count(part[0])) if part[1] else part[0], text
    )
    if not isinstance(value := json.loads(plain), dict):
        raise ValueError
    return value


def _json_or_text(text: str) -> object:
    return json.loads(text) if re.fullmatch(r"(?s)\{.*\}", text.strip()) else text


TYPES: dict[str, tuple[Callable[[str], Any], str]] = {
    "text": (str, "text"),
    "name": (lambda text: text.lower().replace("-", "_"), "a name"),
    "int": (int, "a whole number"),
    "float": (float, "a number"),
    "count": (count, "a whole number, such as 8192, 8k or 8K"),
    "count-or-auto": (count_or_auto, "auto or a whole number, such as 8192, 8k or 8K"),
    "json": (json.loads, "JSON"),
    "json-or-text": (_json_or_text, "text or valid JSON"),
    "config": (_config, "a JSON object"),
}


def parse(words: Sequence[str]) -> list[Argument]:
    """Returns every flag, in the order that vLLM applies them. A word that no flag takes has no name."""
    pending, arguments = _joined_json(list(_respelled(words)))[::-1], list[Argument]()
    while pending:
        word = pending.pop()
        if not _is_flag(word):
            arguments.append(Argument(arguments[-1].written if arguments else "", "", word))
            continue
        written, found, attached = _look_up(word)
        nargs = spellings()[found[0]].nargs if len(found) == 1 else "+"
        values = [] if attached is None else [attached]
        most = len(pending) if nargs == "+" else int(nargs != "0")
        while attached is None and pending and len(values) < most and not _is_flag(pending[-1]):
            values.append(pending.pop())
        arguments.append(_known(written, found[0], values) if len(found) == 1 else _unknown(written, found))
    return arguments


def _respelled(words: Sequence[str]) -> Iterator[str]:
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if word.startswith("--"):
            yield re.sub(r"^[^.=]*", lambda name: name[0].replace("_", "-"), word)
        elif word.startswith("-O") and (word != "-O" or following in ("0", "1", "2", "3")):
            yield "--optimization-level"
            if word != "-O":
                yield word[2:].removeprefix("=")
        else:
            yield word


def _joined_json(words: list[str]) -> list[str]:
    """Turns `--a.b.c 1` into `--a '{"b": {"c": 1}}'`, which goes last."""
    pending, plain, objects = words[::-1], [], dict[str, Any]()
    while pending:
        word = pending.pop()
        path, equals, text = word.partition("=")
        if not (word.startswith("-") and "." in path and (equals or pending)):
            plain.append(word)
            continue
        text = text if equals else pending.pop()
        *parents, key = path.removesuffix("+").split(".", 32)
        place = objects
        for parent in parents:
            if not isinstance(place.get(parent), dict):
                place[parent] = {}
            place = place[parent]
        place[key] = text.split(",") if path.endswith("+") else _json_part(text)
    return plain + [word for flag, value in objects.items() for word in (flag, json.dumps(value))]


def _json_part(text: str) -> object:
    for convert in (json.loads, count):
        try:
            return convert(text)
        except (ValueError, RecursionError):
            continue
    return text


def _look_up(word: str) -> tuple[str, list[str], str | None]:
    """Returns the flag as written, the spellings that it may stand for, and a value attached to it."""
    written, equals, value = word.partition("=")
    attached = value if equals else None
    if written in spellings():
        return written, [written], attached
    longer = [spelling for spelling in spellings() if spelling.startswith(written)]
    if word[:2] in spellings() and not longer:  # as in -qawq
        return word[:2], [word[:2]], word[2:]
    return written, longer, attached


def _is_flag(word: str) -> bool:
    if len(word) < 2 or not word.startswith("-"):
        return False
    return bool(_look_up(word)[1]) or not (_NEGATIVE.fullmatch(word) or " " in word)


def _unknown(written: str, found: list[str]) -> Argument:
    written = written[:100]
    name = written.partition(".")[0]
    if found:
        error = f"{written} may stand for {found[0]} or {found[1]}. Write the flag in full."
    elif name != written and name in spellings():
        error = f"{written} needs a value."
    elif name in SUCCESSORS:
        error = f"{written} no longer exists. The nearest is {SUCCESSORS[name]}."
    else:
        bare = [spelling.lstrip("-") for spelling in spellings() if spelling.startswith("--")]
        hint = did_you_mean(name.lstrip("-"), bare).replace("mean ", "mean --")
        error = f"there is no flag {written}.{hint or ' Remove it.'}"
    return Argument(written, name, error=error)


def _known(written: str, spelling: str, values: list[str]) -> Argument:
    flag = spellings()[spelling]
    name = f"--no-{flag.name[2:]}" if spelling in flag.off else flag.name
    argument = Argument(written, name, known=True)
    if flag.name == "--help":
        return replace(argument, error=f"with {written}, it prints its help and exits. Remove it.")
    if flag.nargs == "0":
        error = _no_value_wanted(written) if values else None
        return replace(argument, error=error, is_default=flag.default == (name == flag.name))
    if not values:
        return argument if flag.nargs == "?" else replace(argument, error=f"{written} needs a value.")
    try:
        read = [_value(flag, text) for text in values]
    except ValueError as error:
        return replace(argument, value=" ".join(values), error=f"{written} {error}")
    value = read if flag.nargs == "+" else read[0]
    return replace(argument, value=value, is_default=value == flag.default)


def _no_value_wanted(written: str) -> str:
    """Returns the error for a word too many after a flag. It leaves out the word, which may be a secret."""
    found = _look_up(written)[1]
    flag = spellings()[found[0]] if len(found) == 1 else None
    if not flag or flag.nargs != "0":
        return f"{written or 'the model'} is followed by a word that no flag takes. Remove that word."
    opposite = flag.name if found[0] in flag.off else f"--no-{flag.name[2:]}"
    return (
        f"{written} takes no value. Write it alone, or {f'write {opposite}' if flag.off else 'leave it out'}."
    )


def _value(flag: Flag, text: str) -> object:
    if flag.optional and text in ("", "None"):
        return None
    convert, wanted = TYPES[flag.type]
    try:
        value = convert(text)
    except (ValueError, RecursionError):
        raise ValueError(f"takes {wanted}.") from None
    if flag.choices and value not in flag.choices:
        raise ValueError(f"takes one of {', '.join(map(str, flag.choices))}.")
    for kind, limit in flag.limits.items():
        if not getattr(operator, kind)(value, limit):
            raise ValueError(f"must be {LIMITS[kind]} {limit}.")
    if flag.keys and value is not None:
        if not isinstance(value, dict):
            raise ValueError("takes a JSON object.")
        for key in sorted(value.keys() - flag.keys):
            hint = did_you_mean(key[:100], flag.keys) or f" It has {', '.join(flag.keys)}."
            raise ValueError(f"has no key {key[:100]}.{hint}")
    return value


def settings_of(arguments: Sequence[Argument]) -> dict[str, Any]:
    """Returns the last valid value of each flag. A switch that is turned off is False under its own name."""
    settings: dict[str, Any] = {}
    for argument in arguments:
        if argument.known and not argument.error:
            flag = spellings()[argument.name]
            settings[flag.name] = argument.value if argument.name == flag.name else False
    return settings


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
    errors += [_no_value_wanted(stray.written) for stray in [each for each in arguments if not each.name][1:]]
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
