"""Writes tests/engines/recipes.csv: the launches that vLLM's official recipes give for the catalog's models.

usage: python scripts/record_recipes.py FOLDER    # a clone of https://github.com/vllm-project/recipes

A recipe gives a launch for each checkpoint on the Hopper and the Blackwell node that it was verified on, as
its site composes it: with the default strategy and features, and again with each optional feature. Its guide
adds the `vllm serve` commands that are written out in full. A row keeps its `outcome`, which a test checks.
"""

import csv
import math
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from servefit.catalog import Catalog
from servefit.engines.vllm_parser import parse, settings_of
from servefit.engines.words import flag_groups

TABLE = Path(__file__).parent.parent / "tests/engines/recipes.csv"
# By the recipes' name: the GPU, its generation and its GB. A node has eight.
NODES = {
    "h200": ("H200", "hopper", 141),
    "h100": ("H100-80GB", "hopper", 80),
    "b200": ("B200", "blackwell", 180),
}
GPUS = 8
STRATEGIES = {
    "single_node_tp": ["--tensor-parallel-size"],
    "single_node_tep": ["--enable-expert-parallel", "--tensor-parallel-size"],
    "single_node_dep": ["--enable-expert-parallel", "--data-parallel-size"],
}
ANY_LENGTH = "VLLM_ALLOW_LONG_MAX_MODEL_LEN=1"  # of their variables, the only one that the fit reads
NOT_NVIDIA = re.compile(r"(?i)rocm|aiter|tpu|xpu|ascend|vllm_cpu|-cpu\b")
Json = dict[str, Any]
EngineArgs = tuple[
    str, str, str, list[str]
]  # the part of the recipe with any variable, the model, the GPU and the flags


def for_node(holder: Json, *keys: str) -> Json:
    overrides = holder.get("hardware_overrides") or {}
    return next((overrides[key] for key in keys if overrides.get(key)), {})


def feature_args(name: str, feature: Json, variant_name: str, variant: Json, node: str) -> list[str]:
    if modes := feature.get("modes"):
        usable = {
            key: mode for key, mode in modes.items() if variant_name in mode.get("variants", [variant_name])
        }
        wanted = variant.get("default_modes", {}).get(name, feature.get("default_mode"))
        feature = usable.get(wanted) or next(iter(usable.values()), {})
    return list(for_node(feature, node, NODES[node][1], "nvidia").get("args") or feature.get("args") or [])


def base_args(recipe: Json, variant: Json, node: str) -> list[str]:
    _, generation, gigabytes = NODES[node]
    usable = [name for name in recipe["compatible_strategies"] if name in STRATEGIES]
    strategy = next(name for name in (recipe.get("default_strategy"), *usable) if name in STRATEGIES)
    own = (recipe.get("strategy_overrides") or {}).get(strategy) or {}
    declared = variant.get("tp") or own.get("tp")
    if isinstance(declared, dict):
        declared = declared.get(node) or declared.get(generation) or declared.get("default")
    size = declared or (1 if variant["vram_minimum_gb"] <= gigabytes else GPUS)
    by_strategy = for_node(own, generation, "nvidia")
    by_hardware = (
        [by_strategy] if by_strategy else [for_node(each, generation, "nvidia") for each in (recipe, variant)]
    )
    parts = [
        recipe["model"].get("base_args"),
        *(each.get("extra_args") for each in (variant, for_node(variant, node))),
        [*STRATEGIES[strategy], size if strategy == "single_node_tp" else GPUS],
        own.get("vllm_args"),
        *(each.get("extra_args") for each in (own, *by_hardware, for_node(own, node))),
    ]
    return [str(word) for part in parts for word in part or ()]


def composed(recipe: Json) -> Iterator[EngineArgs]:
    status = recipe["meta"].get("hardware") or {}
    verified = [node for node in NODES if status.get(node) == "verified"] or ["h200"]
    nodes = [node for node in verified if node != "h100" or "h200" not in verified]
    features, optional = recipe.get("features") or {}, recipe.get("opt_in_features") or []
    for name, variant in recipe["variants"].items():
        for node in ["b200"] if variant["precision"] == "nvfp4" else nodes:
            gpu, _, gigabytes = NODES[node]
            if variant["vram_minimum_gb"] > GPUS * gigabytes or node not in variant.get(
                "supported_hardware", NODES
            ):
                continue
            args = {key: feature_args(key, each, name, variant, node) for key, each in features.items()}
            usual = base_args(recipe, variant, node) + [
                w for key in args if key not in optional for w in args[key]
            ]
            model = variant.get("model_id") or recipe["model"]["model_id"]
            yield name, model, gpu, usual
            yield from ((f"{name}+{key}", model, gpu, usual + args[key]) for key in optional if args.get(key))


def in_guide(recipe: Json) -> Iterator[EngineArgs]:
    """Yields its commands for one node. They name no GPU, so they get the one that runs every kind of weights."""
    for block in re.findall(r"(?s)```.*?```", re.sub(r"\\\s*\n", " ", recipe.get("guide", ""))):
        for line in [] if NOT_NVIDIA.search(block) else re.findall(r"vllm serve (.*)", block):
            if not re.search(r"[$<]|\.\.\.|--nnodes", line) and line.count("'") % 2 == 0:
                model, *words = shlex.split(line, comments=True)
                yield (
                    f"guide {ANY_LENGTH}" if ANY_LENGTH in block else "guide",
                    model,
                    "B200",
                    [word for word in words if word != "&"],
                )


def last_of_each(words: list[str]) -> list[str]:
    groups = {group[0].replace("_", "-"): group for group in flag_groups(list(map(str, words)))}
    return [word for group in groups.values() for word in group]


def main(folder: Path) -> None:
    presets = {preset.repo.lower() for preset in Catalog().presets.values()}
    with TABLE.open(newline="") as file:
        outcomes = {(row["model"], row["gpu"], row["flags"]): row["outcome"] for row in csv.DictReader(file)}
    rows = {}
    for path in sorted(folder.glob("models/*/*.yaml")):
        recipe = yaml.safe_load(path.read_text())
        models = [recipe["model"], *recipe["variants"].values()]
        if not presets & {each.get("model_id", "").lower() for each in models}:
            continue
        for part, model, gpu, words in (*composed(recipe), *in_guide(recipe)):
            settings = settings_of(parse(words := last_of_each(words)))
            gpus = math.prod(
                settings.get(f"--{kind}-parallel-size", 1) for kind in ("tensor", "pipeline", "data")
            )
            if model.lower() in presets and gpus <= GPUS:
                key = (model, gpu, shlex.join(words))
                name, _, env = part.partition(" ")
                source = f"{path.relative_to(folder / 'models')}#{name}"
                rows[key] = (source, model, gpu, gpus, outcomes.get(key, "fits"), env, key[2])
    with TABLE.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerows([("recipe", "model", "gpu", "gpus", "outcome", "env", "flags"), *rows.values()])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
