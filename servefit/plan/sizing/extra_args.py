"""Sorts `extraArgs`: a flag is taken into the fit, refused, or passed on to the engine."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pydantic import ValidationError
from pydantic.alias_generators import to_camel

from servefit.engines import ENGINES, Engine, Start
from servefit.engines.engine import UNSIZED, Argument
from servefit.engines.runtimes import VLLM_SERVER, runs_vllms_image, runtime_of
from servefit.fit.launch import AUTO, CACHE_BYTES, DTYPE_ALIASES
from servefit.problems import Diagnostics
from servefit.spec.cluster import Cluster
from servefit.spec.inference import EngineOptions
from servefit.stackfile.errors import problems_of

PATH = "inference.extraArgs"
# Values of vLLM's flags that the keys lack, and what the fit takes them for.
VLLMS_OWN: dict[tuple[str, str], object] = {
    ("max_model_len", "-1"): AUTO,
    **{("dtype", alias): dtype for alias, dtype in DTYPE_ALIASES.items()},
    **{("kv_cache_dtype", dtype): dtype for dtype in CACHE_BYTES},
}
_FLAG = re.compile(r"(--?[A-Za-z][-\w.]*\+?)(?:[= ]\s*(.*))?", re.DOTALL)
_ANOTHER_FLAG = re.compile(r"""[^"'{]*(^|\s)--[a-z]""")  # outside JSON and quotes


def _groups(items: Sequence[str]) -> Iterator[list[str]]:
    """Each flag with its values, whether written `--a=1`, `--a 1` or as two items."""
    group: list[str] = []
    for item in items:
        if match := _FLAG.fullmatch(item.strip()):
            if group:
                yield group
            group = [part for part in match.groups() if part is not None]
        else:
            group.append(item)
    if group:
        yield group


def _malformed(group: list[str]) -> str | None:
    if not _FLAG.fullmatch(group[0]):
        return f"{group[0]!r} follows no flag. Write flags as --name=value."
    if any(map(_ANOTHER_FLAG.match, group[1:])):
        return f"the item with {group[0]} holds several flags. Give each its own item."
    return None


def vllm_words(items: Sequence[str]) -> list[str]:
    """The sound items, as vLLM is given them."""
    return [
        word for group in _groups(items) if not _malformed(group) for word in ENGINES["vllm"].spell(group)
    ]


def taken_options(items: Sequence[str], name: str, diagnostics: Diagnostics) -> dict[str, object]:
    """The values of the flags that stand for a key of `inference`, by that key."""
    engine, taken = ENGINES[name], dict[str, object]()
    for group in _groups(items):
        if fault := _malformed(group):
            diagnostics.error(PATH, fault)
            continue
        argument, *rest = engine.read(engine.spell(group))
        if not (option := engine.option_of(argument)):
            continue
        # These never reach the engine, so a key's own spelling, such as `--enforce-eager=true`, will do.
        value = " ".join(group[1:]) if rest or (argument.fault and group[1:]) else argument.value
        if argument.name not in engine.taken_flags:
            value = "" if group[1:] else False
        if taken.setdefault(option, value) != value:
            diagnostics.error(PATH, f"{group[0]} is given twice with different values. Keep one.")
    return as_options(taken, name, diagnostics)


def as_options(taken: dict[str, object], engine: str, diagnostics: Diagnostics) -> dict[str, object]:
    """Checked as the keys are, but for what vLLM alone can say."""
    own = {option: VLLMS_OWN.get((option, str(value))) for option, value in taken.items() if engine == "vllm"}
    own = {option: value for option, value in own.items() if value}
    bare = [option for option, value in taken.items() if value is True and option != "enforce_eager"]
    others = {option: value for option, value in taken.items() if option not in own}
    try:
        options = EngineOptions.model_validate(others | dict.fromkeys(bare, ""))
    except ValidationError as error:
        for problem in problems_of(error, EngineOptions):
            diagnostics.error(
                PATH, f"the value given for {to_camel(problem.path)} is wrong: {problem.message}."
            )
        return {}
    return {option: getattr(options, option) for option in others} | own


def with_extra_args(cluster: Cluster, diagnostics: Diagnostics, start: Start, added: Sequence[str]) -> Start:
    """Adds the flags that stand for no key, and then the words that other keys have `added`."""
    engine, nodes = ENGINES[start.launch.engine], start.nodes
    if start.inference.skip_fit:
        still_refused = {flag: why for flag, why in engine.refused_flags.items() if why != UNSIZED}
        engine = replace(engine, refused_flags=still_refused)
    joining = engine.join(nodes, "1", "leader") if engine.join and nodes > 1 else []
    groups = [engine.spell(group) for group in _groups(start.inference.extra_args) if not _malformed(group)]
    own = [engine.read(group)[0] for group in _groups(engine.command(start))] if groups else []
    set_by_servefit = {argument.name for argument in own} | set(joining)
    passed_on: list[str] = []
    for group in groups:
        first, *rest = arguments = engine.read(group)
        if engine.option_of(first):
            continue
        reasons = (_why_not(each, engine, each.name in set_by_servefit) for each in arguments if each.name)
        if not (reason := next(filter(None, reasons), None)):
            passed_on += group
        elif rest or (first.name, first.value) not in [(each.name, each.value) for each in own]:
            diagnostics.error(PATH, reason)  # unless it only repeats what servefit passes
    start = replace(start, extra_args=(*passed_on, *added))
    if passed_on:
        _check_with_parser(cluster, diagnostics, start, [*engine.command_line(start), *joining])
    return start


def _why_not(argument: Argument, engine: Engine, set_by_servefit: bool) -> str | None:
    if argument.is_default and not set_by_servefit:
        return None
    if reason := engine.why_refused(argument.name):
        return f"{argument.written} cannot be passed: {reason}."
    if option := engine.option_of(argument):
        return f"{argument.written} stands for `{to_camel(option)}`. Give it its own item."
    longer = [flag for flag in (*engine.taken_flags, *engine.refused_flags) if flag.startswith(argument.name)]
    if not argument.known and argument.name.startswith("--") and longer:
        return f"{argument.written} may be read as {longer[0]}. Write the flag in full."
    return None


def _check_with_parser(cluster: Cluster, diagnostics: Diagnostics, start: Start, command: list[str]) -> None:
    engine, inference = ENGINES[start.launch.engine], start.inference
    found = list(engine.objections(command, inference.env))
    # That runtime names its model with a flag, so one stray word is read as the model and ignored.
    strays = [argument for argument in engine.read(start.extra_args) if not argument.name]
    if runtime_of(inference) is VLLM_SERVER and len(strays) == len(found) == 1:
        diagnostics.warn(PATH, f"{found[0]} This runtime ignores the word after it.")
    else:
        report_objections(cluster, diagnostics, start, PATH, found)


def report_objections(
    cluster: Cluster, diagnostics: Diagnostics, start: Start, path: str, objections: list[str]
) -> None:
    """They are certain only for the release whose parser servefit knows, in its own image."""
    inference, pinned = start.inference, ENGINES["vllm"].version
    if cluster.is_local:
        other = "the vLLM on this computer"
    elif not runs_vllms_image(inference):
        other = "your image"
    else:
        other = "" if start.version == pinned else f"version {start.version}"
    for objection in objections:
        if other:
            diagnostics.warn(path, f"vLLM {pinned} would not start, and {other} may not: {objection}")
        else:
            diagnostics.error(path, f"vLLM {pinned} would not start: {objection}")
