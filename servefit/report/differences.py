"""How runs differ, in what they sent and in how their servers were set up. Pure."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

from pydantic import ValidationError

from servefit.load.config.workload import Workload
from servefit.report.loaded import LoadedResult
from servefit.report.text import plain

Settings = dict[str, str]  # values by dotted key

# Every other key of a workload changes what a request costs the server.
NOT_THE_REQUESTS = (
    *("stages", "search", "slo", "warmup", "autostart", "tokenizer", "gpuMetricsUrl", "prompts.seed"),
    *("stopTimeout", "requestTimeout", "stallTimeout", "protocol", "stream"),
)
HARDWARE = "hardware"
HARDWARE_KEYS = ("resource.instanceType", "resource.count")
# `servefit run` sets these by itself, so they name a run only if nothing else does.
INCIDENTAL_KEYS = ("resource.zones", "allowChanges")
TELLING_KEYS = (HARDWARE, "inference.preset.name", "inference.model", "inference.engine")
MOST_KEYS_IN_A_LABEL = 3  # with more differences, a label has only those that tell the runs apart
LONGEST_VALUE = 48


@dataclass(frozen=True)
class RunLabel:
    """What sets one run apart from those that it is compared with."""

    label: str
    short_settings: str  # the label without the hardware
    needs_name: bool  # those settings do not say all that sets it apart, so the label has its name
    settings: Settings  # every setting in which the runs differ


def request_shape(loaded: LoadedResult) -> Settings:
    """What the requests were like, whatever the load."""
    run = loaded.result.run
    workload = run.workload
    with suppress(ValidationError):  # fills in the defaults of keys that the run's release did not have
        workload = Workload.model_validate(workload).model_dump(mode="json", exclude_none=True)
    shape = {key: value for key, value in _flat(workload) if not _is_under(key, NOT_THE_REQUESTS)}
    if "prompts.file" in shape:  # its folder changes from one checkout to the next
        shape["prompts.file"] = PurePosixPath(shape["prompts.file"]).name
    loops = {"replay" if s.load.replay else "rate" if s.load.rate else "users" for s in loaded.result.stages}
    seen = {
        "protocol": run.protocol,
        "stream": run.streamed,
        "the kind of load": " and ".join(sorted(loops)),
    }
    return shape | dict(_flat(seen))


def server_settings(loaded: LoadedResult) -> Settings:
    """The stack's config, with the hardware and engine that it got. It is empty if none was recorded."""
    stack = loaded.context.stack
    if not stack or not stack.config:
        return {}
    settings = {key: value for key, value in _flat(stack.config) if key not in HARDWARE_KEYS}
    if server := loaded.context.server:
        settings |= dict(_flat({HARDWARE: loaded.hardware, "inference.engine": server.engine}))
    return settings


def differing_keys(settings: Sequence[Settings]) -> list[str]:
    keys = dict.fromkeys(key for each in settings for key in each)
    return [key for key in keys if len({each.get(key) for each in settings}) > 1]


def labels_of(results: Sequence[LoadedResult]) -> list[RunLabel]:
    """A run keeps its own name where its settings do not tell it from the others."""
    everything = [server_settings(loaded) for loaded in results]
    known = [each for each in everything if each]
    keys = differing_keys(known)
    named = _keys_to_name(keys, known)
    short_keys = _shortened(named)
    is_partial = bool({*keys} - {*named, *INCIDENTAL_KEYS})

    def words(settings: Settings) -> tuple[str, str]:
        pairs = [f"{short_keys[key]}={_brief(settings.get(key))}" for key in named if key != HARDWARE]
        return settings.get(HARDWARE, "") if HARDWARE in named else "", plain(
            " ".join(pairs)
        ) if settings else ""

    all_words, found = list(map(words, everything)), []
    for loaded, settings, own in zip(results, everything, all_words, strict=True):
        label = " ".join(own).strip()
        needs_name = not label or is_partial or all_words.count(own) > 1
        if needs_name:
            label = f"{label} ({loaded.name})" if label else loaded.name
        differing = {key: settings.get(key, "default") for key in keys} if settings else {}
        found.append(RunLabel(plain(label), own[1], needs_name, differing))
    return found


def _keys_to_name(keys: list[str], settings: Sequence[Settings]) -> list[str]:
    deliberate = [key for key in keys if key not in INCIDENTAL_KEYS]
    chosen = deliberate[:] if len(deliberate) <= MOST_KEYS_IN_A_LABEL else []

    def groups(keys: list[str]) -> int:
        return len({tuple(each.get(key) for key in keys) for each in settings})

    def preference(key: str) -> tuple[bool, int, bool, int]:
        place = TELLING_KEYS.index(key) if key in TELLING_KEYS else len(TELLING_KEYS)
        longest = max(len(each.get(key, "")) for each in settings)
        return key in INCIDENTAL_KEYS, place, key.startswith("loadTest."), longest

    for key in sorted(keys, key=preference):
        if groups([*chosen, key]) > groups(chosen):
            chosen.append(key)
    return sorted(chosen)


def _shortened(keys: Sequence[str]) -> dict[str, str]:
    """Without their sections, unless two would then read the same."""
    tails = [key.partition(".")[2].removesuffix(".name") or key for key in keys]
    return {key: tail if tails.count(tail) == 1 else key for key, tail in zip(keys, tails, strict=True)}


def _brief(value: str | None) -> str:
    if value is None:
        return "default"
    half = LONGEST_VALUE // 2
    return value if len(value) <= LONGEST_VALUE else f"{value[:half]}...{value[-half:]}"


def _flat(values: Mapping[str, object], path: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{path}{key}.")
        elif value is not None:
            text = (
                value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), sort_keys=True)
            )
            yield path + key, text


def _is_under(key: str, sections: Iterable[str]) -> bool:
    return any(key == section or key.startswith(f"{section}.") for section in sections)
