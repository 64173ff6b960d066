"""Writes the table of `vllm serve`'s flags from vLLM's own parser. It runs in vLLM's Python:

scripts/get-vllm && ~/.cache/servefit/vllm/bin/python scripts/vllm_flags.py
"""

import argparse
import dataclasses
import enum
import inspect
import json
import os
from importlib.metadata import version
from pathlib import Path
from typing import get_args

TABLE = Path(__file__).parent.parent / "servefit/engines/vllm_flags.json"
# By the name of the function that converts a value. A new one fails here, as servefit must learn it too.
TYPES = {
    "str": "text",
    "int": "int",
    "float": "float",
    "loads": "json",
    "union_dict_and_str": "json-or-text",
    "parse_dataclass": "config",
    "human_readable_int": "count",
    "human_readable_int_or_auto": "count-or-auto",
    "parse_reasoning_parser": "text",
    "<lambda>": "text",
}
LIMITS = ("ge", "gt", "le", "lt")
# Made at every start. The others, such as the multimodal one, check their values for some models only.
ALWAYS_MADE = ("ModelConfig", "CacheConfig", "SchedulerConfig", "ParallelConfig", "ObservabilityConfig")
# The first is random, and the second cannot be repeated beside the model that servefit gives.
NO_DEFAULT = ("mm_shm_cache_buffer_name", "model")


def load_parsers() -> tuple[argparse.ArgumentParser, argparse.ArgumentParser]:
    """`vllm` and `vllm serve` as the CUDA image builds them, whatever this computer has."""
    for name in [name for name in os.environ if name.startswith("VLLM_")]:
        del os.environ[name]
    os.environ |= {"HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1", "VLLM_PLUGINS": ""}
    os.environ |= {"VLLM_CONFIGURE_LOGGING": "0", "VLLM_TARGET_DEVICE": "cpu"}

    import vllm.platforms
    from vllm.platforms.interface import UnspecifiedPlatform

    # CUDA's own class needs the driver. The parser asks a platform for its device type alone.
    class Cuda(UnspecifiedPlatform):
        device_type = "cuda"

    vllm.platforms.current_platform = Cuda()

    from vllm.entrypoints.cli.serve import ServeSubcommand
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    parser = FlexibleArgumentParser(prog="vllm")
    return parser, ServeSubcommand().subparser_init(parser.add_subparsers(dest="subparser"))


def _value_rules(action: argparse.Action) -> dict[str, object]:
    rules: dict[str, object] = {}
    convert = action.type or str
    while convert.__name__ in ("_optional_type", "_parse_type"):
        if convert.__name__ == "_optional_type":
            rules["optional"] = True
        convert = inspect.getclosurevars(convert).nonlocals["return_type"]
    rules["type"] = TYPES[convert.__name__]
    if convert.__name__ == "<lambda>" and convert("A-b") == "a_b":
        rules["type"] = "name"
    if rules["type"] == "config" and _refuses_other_keys(convert):
        fields = dataclasses.fields(inspect.signature(convert).parameters["cls"].default)
        rules["keys"] = sorted(field.name for field in fields)
    if action.choices:
        rules["choices"] = [choice for choice in action.choices if choice is not None]
    elif isinstance(action.default, enum.IntEnum):
        rules["choices"] = [str(member.value) for member in type(action.default)]
    return rules


def _refuses_other_keys(convert) -> bool:
    try:
        convert('{"no_such_key": 1}')
    except Exception as error:
        return "no_such_key\n" in str(error)
    return False


def _limits(dest: str) -> dict[str, object]:
    import vllm.config

    fields = [getattr(vllm.config, name).__pydantic_fields__.get(dest) for name in ALWAYS_MADE]
    rules = [rule for field in fields if field for rule in field.metadata]
    limits = {name: getattr(rule, name) for rule in rules for name in LIMITS if hasattr(rule, name)}
    return {"limits": limits} if limits else {}


def _default(action: argparse.Action) -> dict[str, object]:
    default = action.default
    if dataclasses.is_dataclass(default):
        return {"default": {}}
    plain = type(default) in (type(None), bool, int, float, str, list, dict) and default != argparse.SUPPRESS
    return {"default": default} if plain and action.dest not in NO_DEFAULT else {}


def _row(action: argparse.Action, spellings: list[str]) -> dict[str, object]:
    off = sorted(getattr(action, "negative_option_strings", ()))
    row: dict[str, object] = {"aliases": [name for name in spellings[1:] if name not in off], "off": off}
    row = {key: names for key, names in row.items() if names}
    if action.nargs is not None:
        row["nargs"] = str(action.nargs)
    if action.nargs != 0:
        row |= _value_rules(action) | _limits(action.dest)
    return row | _default(action)


def table_text(serve: argparse.ArgumentParser) -> str:
    from vllm.reasoning import ReasoningParserManager
    from vllm.renderers import ReasoningEffort
    from vllm.tool_parsers import ToolParserManager

    rows = {}
    for action in serve._actions:
        spellings = [name for name, its in serve._option_string_actions.items() if its is action]
        spellings.sort(key=lambda name: not name.startswith("--"))
        if spellings:
            rows[spellings[0]] = _row(action, spellings)
    # vLLM checks these right after parsing.
    rows["--sse-keep-alive-interval"]["limits"] = {"ge": 0}
    rows["--reasoning-effort-map"]["keys"] = sorted(get_args(ReasoningEffort))
    rows["--tool-call-parser"]["built_in"] = sorted(ToolParserManager.list_registered())
    rows["--reasoning-parser"]["built_in"] = sorted(ReasoningParserManager.list_registered())
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(rows[name])}" for name in sorted(rows))
    return f'{{"version": "{version("vllm")}", "flags": {{\n{lines}\n}}}}\n'


if __name__ == "__main__":
    TABLE.write_text(table_text(load_parsers()[1]))
