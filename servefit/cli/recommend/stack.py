"""The stack file of a recommendation, and the command that measures it."""

import argparse
import math
import re
import shlex
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from servefit.catalog import Catalog, Machine, Preset, zones_with
from servefit.cli.recommend.flags import read_slo
from servefit.cli.recommend.words import load_text
from servefit.fit import Launch
from servefit.fit.launch import AUTO
from servefit.problems import InputError, Problem
from servefit.report.text import plain
from servefit.spec.providers import CLOUDS
from servefit.speed import Choice, Ranking

if TYPE_CHECKING:
    from servefit.load.config.slo import Slo

FLAG = "--write-stack"
PROVIDER_OF = {cloud: provider for provider, cloud in CLOUDS.items()}
USUAL_REGIONS = {"gcp": "us-central1", "azure": "eastus"}
SHORTLIST = 3
TOKENS_A_WORKER = 10_000  # output tokens per second, well within what one Locust worker reads
PLACEHOLDERS = {
    "gcp:project": "my-project",
    "loadTest.image": "registry.example.com/locust:1",
    "inference.preset.image": "registry.example.com/model:1",
}


class NextSteps(NamedTuple):
    sentences: list[str]
    command: str


def stack_config(
    choice: Choice, preset: Preset, args: argparse.Namespace, catalog: Catalog
) -> dict[str, Any]:
    machine = choice.machine
    resource: dict[str, Any] = {"instanceType": machine.name, "count": choice.nodes}
    test = _load_test(choice, read_slo(args.slo) if args.slo else None)
    if provider := PROVIDER_OF.get(machine.cloud or ""):
        cluster = {"provider": provider, "location": _region(machine)}
        resource |= {"spot": True} if args.spot else {}
    else:
        cluster = {"provider": "kubernetes"}
        resource["labelSelector"] = {"matchLabels": {"node.kubernetes.io/instance-type": machine.name}}
        test["image"] = PLACEHOLDERS["loadTest.image"]
    return {
        **({"gcp:project": PLACEHOLDERS["gcp:project"]} if provider == "gke" else {}),
        "servefit:cluster": cluster,
        "servefit:resource": resource,
        "servefit:inference": _source(args.model.strip(), args.revision, catalog)
        | _options(choice, preset, args),
        "servefit:loadTest": test,
        **({"servefit:keepFor": "10m"} if provider else {}),
    }


def _regions_with(machine: Machine) -> set[str]:
    """Empty where they are unknown."""
    return {zone.rpartition("-")[0] for zone in zones_with(machine)}


def _region(machine: Machine) -> str:
    """One that offers the machine, and if possible the one whose price was ranked."""
    offered = sorted(_regions_with(machine), reverse=True)  # US first
    liked = [*(price.region for price in machine.prices if price.region), USUAL_REGIONS[machine.cloud or ""]]
    return next(region for region in (*liked, *offered) if region in offered or not offered)


def _options(choice: Choice, preset: Preset, args: argparse.Namespace) -> dict[str, Any]:
    """They are what the user asked for, and as little else as possible, so that other machines can be tried."""
    from pydantic.alias_generators import to_camel

    from servefit.plan.loadtest.traffic import CHAT_TEMPLATE_TOKENS

    verdict = choice.placement.verdict
    options = {field.name: getattr(args, field.name) for field in fields(Launch) if field.name != "features"}
    needed = min(round(sum(choice.load.lengths)) + CHAT_TEMPLATE_TOKENS, preset.model.max_context)
    if options["max_model_len"] in (None, AUTO) and (verdict.launch.max_model_len or 0) <= needed:
        options["max_model_len"] = needed  # the fit would choose less
    if verdict.launch.pipeline_parallel != 1:
        options |= {key: getattr(verdict.launch, key) for key in ("tensor_parallel", "pipeline_parallel")}
    values = {to_camel(key): v for key, v in options.items() if v not in (getattr(Launch(), key), AUTO)}
    values |= {"gpus": verdict.gpus_per_node, "replicas": choice.replicas, "extraArgs": args.more_flags}
    return {key: value for key, value in values.items() if value}


def _source(name: str, revision: str | None, catalog: Catalog) -> dict[str, Any]:
    """A preset needs no network, so it also stands in for its Hugging Face id."""
    covering = (p for p in catalog.presets.values() if p.repo.lower() == name.lower() and not p.private)
    if preset := catalog.preset(name) or (None if revision else next(covering, None)):
        if revision:
            message = f"a preset has no revisions. Remove it, or name the model as {preset.repo}."
            raise InputError(Problem("--revision", message))
        private = {
            "name": preset.name,
            "accessMode": "private",
            "image": PLACEHOLDERS["inference.preset.image"],
        }
        return {"preset": private if preset.private else preset.name}
    if Path(name).expanduser().is_dir():
        message = (
            f"a cluster cannot read the folder {name} on this computer. Name the model by its Hugging Face id, "
            "or write the stack for a preset of the same shape and then point it at your weights."
        )
        raise InputError(Problem(FLAG, message))
    return {"model": name} | ({"revision": revision} if revision else {})


def _load_test(choice: Choice, slo: "Slo | None") -> dict[str, Any]:
    from servefit.load.config.settings import MAX_WORKERS

    load, (prompt, output) = choice.load, choice.load.lengths
    half = max(0.001, load.amount / 2) if load.unit == "rate" else math.ceil(load.amount / 2)
    rate = load.amount * choice.placement.capacity.requests_per_s / choice.placement.capacity.amount
    test = {
        "protocol": None if output else "openai-embeddings",
        "workers": min(MAX_WORKERS, math.ceil(rate * max(1, output) / TOKENS_A_WORKER)),
        "prompts": {"promptTokens": prompt} | ({"outputTokens": output} if output else {}),
        "stages": [{load.unit: each if each % 1 else int(each)} for each in sorted({half, load.amount})],
        "slo": {target.key: f"{target.limit_ms:.12g}ms" for target in load.targets}
        | (slo.model_dump(include={"max_error_rate"}, exclude_unset=True, by_alias=True) if slo else {}),
    }
    return {key: value for key, value in test.items() if value}


def write_stack(file: Path, choice: Choice, config: dict[str, Any]) -> tuple[Problem, ...]:
    """Returns the warnings of `servefit check`. A file that it refuses is not kept."""
    import yaml

    from servefit.cli.check import check  # the plan is slow to import

    heading = f"# Predicted, not measured, to carry {plain(load_text(choice.load))}.\n"
    text = yaml.safe_dump({"config": config}, sort_keys=False, default_flow_style=None, width=110)
    try:
        with file.open("x", encoding="utf-8") as opened:
            opened.write(heading + text)
    except FileExistsError:
        raise InputError(Problem(FLAG, f"{file} exists, and was left as it is. Name a new file.")) from None
    except OSError as error:
        message = (
            f"{file} cannot be written: {error.strerror}. Name a file in a folder that you can write to."
        )
        raise InputError(Problem(FLAG, message)) from None
    checked = check(file)
    if checked.problems:
        file.unlink()
        raise InputError(
            Problem(FLAG, "nothing was written, because the stack would be refused."), *checked.problems
        )
    return checked.warnings


def next_steps(ranking: Ranking, preset: Preset, file: Path | None) -> NextSteps:
    best = ranking.choices[0]
    provider = PROVIDER_OF.get(best.machine.cloud or "")
    stack, sentences = _stack_name(best, preset.name), []
    root, folder = _project(file.absolute().parent if file else Path.cwd())
    named = file and re.fullmatch(r"Pulumi\.(.+)\.yaml", file.name)
    if not root:
        sentences.append("Start a project with `servefit init DIR`, and work in that folder.")
    if file and named and root and file.resolve().parent == (root / folder).resolve():
        stack = named[1]
        sentences += [] if Path.cwd().is_relative_to(root) else [f"Change to the folder {root}."]
    else:
        place = shlex.quote(
            str((root if root and root != Path.cwd() else Path()) / folder / f"Pulumi.{stack}.yaml")
        )
        sentences.append(f"Move {file} to {place}." if file else f"Run this again with `{FLAG} {place}`.")
    if provider == "gke":
        sentences.append("Set `gcp:project` in that file.")
    if preset.private:
        sentences.append("Set `inference.preset.image` to your image with the model's weights.")
    if not provider:
        sentences.append(
            "Add the nodes to your cluster, and set `loadTest.image` to your build of the Locust image."
        )
        return NextSteps([*sentences, "Then measure them:"], f"servefit run {shlex.quote(stack)}")
    rivals = _rivals(ranking)
    hourly = [choice.price.usd_hour * choice.nodes for choice in rivals if choice.price]
    price = f", for up to ${math.ceil(max(hourly)):,} an hour" if hourly else ""
    what = f"the best {len(rivals)} on {provider.upper()}" if rivals[1:] else "it"
    sentences.append(f"Then measure {what}. A run rents all the machines that the load needs{price}:")
    return NextSteps(
        sentences, f"servefit run {shlex.quote(stack)}{f' --shortlist {len(rivals)}' * bool(rivals[1:])}"
    )


def _rivals(ranking: Ranking) -> list[Choice]:
    """Those that `servefit run --shortlist` measures with the stack of the first choice."""
    best = ranking.choices[0]
    region = _region(best.machine)
    there = tuple(
        choice
        for choice in ranking.choices
        if choice.machine.cloud == best.machine.cloud
        and region in (_regions_with(choice.machine) or {region})
    )
    rivals = Ranking(there, ()).shortlist[:SHORTLIST]
    launches = [choice.placement.verdict.launch for choice in rivals]
    layouts = {(launch.tensor_parallel, launch.pipeline_parallel) for launch in launches}
    # A stack with pipeline stages states its layout, which would be forced on the others.
    return rivals if launches[0].pipeline_parallel == 1 or len(layouts) == 1 else [best]


def _stack_name(choice: Choice, model: str) -> str:
    load = f"{choice.load.amount:g}{'rps' if choice.load.unit == 'rate' else 'users'}"
    return re.sub(r"[^a-z0-9.]+", "-", f"{Path(model).name[:40]}-{load}".lower()).strip("-.")


def _project(start: Path) -> tuple[Path | None, Path]:
    """The root of the Pulumi project around a folder, and where it keeps its stack files."""
    root = next((each for each in (start, *start.parents) if (each / "Pulumi.yaml").is_file()), None)
    if not root:
        return None, Path("stacks")  # as `servefit init` has it
    from servefit.stackfile.pulumi_yaml import read_yaml

    settings = read_yaml(root / "Pulumi.yaml").value
    return root, Path(str(settings.get("stackConfigDir") or "") if isinstance(settings, dict) else "")
