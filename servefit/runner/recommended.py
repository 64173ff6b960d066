"""The stack file of `servefit fit`'s recommendation, and the command that measures it."""

import math
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from servefit.catalog import Catalog, Preset, region_for
from servefit.engines.args import for_a_stack
from servefit.load.config.settings import MAX_WORKERS
from servefit.problems import InputError, Problem
from servefit.report.bill import autoscale_text, is_worth_scaling
from servefit.report.machines import load_text
from servefit.report.text import plain
from servefit.sizing import Candidate, MachineRanking, SizingRequest
from servefit.sizing.decision import Decision
from servefit.sizing.request import is_offered
from servefit.spec.clouds import CLOUD_OF, ON_DEMAND, SELLERS, SPOT, CloudFacts
from servefit.spec.flags import LEVELS
from servefit.spec.stack import Spec
from servefit.stackfile.project import find_project, stack_name_of
from servefit.stackfile.pulumi_yaml import as_yaml

FLAG = "--write-stack"
SHORTLIST = 3
TOKENS_A_WORKER = 10_000  # output tokens per second, well within what one Locust worker reads

Config = dict[str, Any]


class NextSteps(NamedTuple):
    sentences: list[str]
    command: str


def check_writable(request: SizingRequest) -> None:
    """Raises unless a stack could create the machines of the request."""
    for machine in request.machines:
        if not machine.cloud:
            raise stack_error("a stack needs a machine type. Remove --gpu, or use --instance-type.")
        if machine.arm or not (machine.is_sold(SPOT) or machine.is_sold(ON_DEMAND)):
            cause = "has Arm CPUs or needs a reservation, so no stack is written for it. Name another."
        elif not machine.is_sold(request.purchase):
            is_spot = request.purchase == SPOT
            cause = (
                "is not sold as a spot machine. Remove --spot."
                if is_spot
                else "is not sold on demand. Add --spot."
            )
        else:
            continue
        raise InputError.at("--instance-type", f"{machine.name} {cause}", code="machine-not-sold")


def write_stack(file: Path, spec: Spec, decision: Decision) -> list[Problem]:
    """Writes the spec with the best machines, and returns the warnings. A file with errors is not kept."""
    from servefit.plan.check import check  # the plan is slow to import

    best = decision.ranking.candidates[0]
    sections, dropped = _sections(spec, best, decision.settings_of(best), decision.catalog)
    heading = f"# Predicted, not measured, to sustain {plain(load_text(best.request))}."
    if is_worth_scaling(bill := decision.bill(best)):
        heading += f"\n# To follow the day, replace `replicas` with `{autoscale_text(bill)}`."
    create_file(file, heading, cloud.required_config if (cloud := _cloud_of(best)) else {}, sections)
    checked = check(file)
    if checked.problems:
        file.unlink()
        cause = Problem(FLAG, "nothing was written, because the stack has errors.", code="stack-not-written")
        raise InputError(cause, *checked.problems)
    message = f"the stack leaves out {', '.join(dropped)}, since servefit starts the server in its own way."
    return [*([Problem(FLAG, message, code="flags-left-out")] if dropped else []), *checked.warnings]


def create_file(file: Path, heading: str, of_cloud: Mapping[str, str], sections: Config) -> None:
    """Writes a stack file that must not exist yet."""
    config = {**of_cloud, **{f"servefit:{key}": value for key, value in sections.items()}}
    try:
        with file.open("x", encoding="utf-8") as opened:
            opened.write(f"{heading}\n{as_yaml({'config': config})}")
    except FileExistsError:
        raise stack_error(
            f"{file} exists, and was left as it is. Name a new file.", "would-overwrite"
        ) from None
    except OSError as error:
        message = (
            f"{file} cannot be written: {error.strerror}. Name a file in a folder that you can write to."
        )
        raise stack_error(message, "unwritable-file") from None


def _sections(spec: Spec, best: Candidate, settings: Config, catalog: Catalog) -> tuple[Config, list[str]]:
    """Returns the stack file's sections, and the flags of vLLM that a stack cannot take."""
    asked = spec.model_dump(mode="json", exclude_defaults=True)
    machine, fleet, cloud = best.machine, best.fleet, _cloud_of(best)
    resource = {"instanceType": machine.name, "count": fleet.nodes}
    resource |= {key: value for key, value in asked["resource"].items() if key not in resource}
    if fleet.nodes == resource["nodesPerReplica"] == 1:
        del resource["nodesPerReplica"]
    kept, dropped = for_a_stack(spec.inference.extra_args)
    # The layout follows from the replicas, and is left open so that other machines can be tried.
    inference = _model_keys(spec, catalog) | {
        key: value
        for key, value in (
            asked["inference"] | {"extraArgs": kept, "replicas": fleet.replicas} | settings
        ).items()
        if key not in ("model", "revision") and value and (key, value) != ("engine", "vllm")
    }
    sections: Config = {"resource": resource, "inference": inference, "loadTest": _load_test(best)}
    if cloud:
        cluster = {"provider": cloud.provider, "location": _location(best)}
        sections = {"cluster": cluster, **sections, "keepFor": "10m"}
    else:
        resource.pop("spot", None)
        resource["labelSelector"] = {"matchLabels": {"node.kubernetes.io/instance-type": machine.name}}
        sections["loadTest"]["image"] = "registry.example.com/locust:1"
        sections = {"cluster": {"provider": "kubernetes"}, **sections}
    return sections, dropped


def _model_keys(spec: Spec, catalog: Catalog) -> Config:
    name, revision = spec.inference.model or "", spec.inference.revision
    if preset := _preset_of(spec, catalog):
        if revision:
            message = f"a preset has no revisions. Remove it, or name the model as {preset.repo}."
            raise InputError.at("--revision", message, code="no-effect")
        private = {"name": preset.name, "accessMode": "private", "image": "registry.example.com/model:1"}
        return {"preset": private if preset.private else preset.name}
    if Path(name).expanduser().is_dir():
        raise stack_error(
            f"a cluster cannot read the folder {name} on this computer. Name the model by its Hugging Face id, "
            "or write the stack for a preset of the same shape and then point it at your weights."
        )
    return {"model": name, "revision": revision} if revision else {"model": name}


def _preset_of(spec: Spec, catalog: Catalog) -> Preset | None:
    """Returns the preset of that name, or one for that Hugging Face id, since a preset needs no network."""
    name = spec.inference.model or ""
    covering = (p for p in catalog.presets.values() if p.repo.lower() == name.lower() and not p.private)
    return catalog.preset(name) or (None if spec.inference.revision else next(covering, None))


def _load_test(best: Candidate) -> Config:
    """Returns the test that the candidate was predicted for, at half the load and at the whole."""
    assert best.forecast
    traffic, unit = best.forecast.traffic, best.request.unit
    workload, load = traffic.workload, best.request.loads[unit]
    half = max(0.001, load / 2) if unit == "rate" else math.ceil(load / 2)
    tokens_per_s = best.requests_per_s * max(1, traffic.means.output_tokens)
    test = workload.model_dump(mode="json", exclude_defaults=True)
    lengths = {"promptTokens": workload.prompt_length.max}
    if not workload.embeds:
        lengths["outputTokens"] = workload.output_length.max
    file = workload.prompts.file  # a stack's paths start at its project, which may lie elsewhere
    test["prompts"] = (
        test["prompts"] | {"file": str(Path(file).expanduser().absolute())}
        if file
        else lengths | test.get("prompts", {})
    )
    stage = {key: value for key, value in test["stages"][0].items() if key not in LEVELS}
    test["stages"] = [
        {unit: round(each, 3) if each % 1 else int(each)} | stage for each in sorted({half, load})
    ]
    if best.forecast.targets:
        test["slo"] |= {target.key: f"{target.limit_ms:.12g}ms" for target in best.forecast.targets}
    return {"workers": min(MAX_WORKERS, math.ceil(tokens_per_s / TOKENS_A_WORKER))} | test


def next_steps(decision: Decision, spec: Spec, file: Path | None) -> NextSteps:
    best, preset = decision.ranking.candidates[0], _preset_of(spec, decision.catalog)
    ranking = decision.rankings[decision.name_of(best)]
    stack, sentences = _place_the_file(_stack_name(best, spec.inference.model or ""), file)
    cloud, command = _cloud_of(best), f"servefit run {shlex.quote(stack)}"
    sentences += [f"Set `{key}` in that file." for key in (cloud.required_config if cloud else ())]
    if preset and preset.private:
        sentences.append("Set `inference.preset.image` to your image with the model's weights.")
    if not cloud:
        sentences.append(
            "Add the nodes to your cluster, and set `loadTest.image` to your build of the Locust image."
        )
        return NextSteps([*sentences, "Then measure them:"], command)
    region = _location(best)
    there = [
        each for each in ranking.candidates if _cloud_of(each) == cloud and is_offered(each.machine, region)
    ]
    finalists = MachineRanking(there).finalists[:SHORTLIST]
    hourly = [usd_hour for each in finalists if (usd_hour := _one_replica_usd_hour(each))]
    price = f", for up to ${math.ceil(max(hourly)):,} an hour" if hourly else ""
    what = f"each of the best {len(finalists)} on {cloud.provider.upper()}" if finalists[1:] else "it"
    sentences.append(f"Then measure one replica of {what}{price}:")
    shortlist = f" --shortlist {len(finalists)}" if len(best.request.machines) > 1 else ""
    rate = f" --rate {round(best.requests_per_s, 3):.10g}" if best.request.unit == "rate" else ""
    return NextSteps(sentences, f"{command}{shortlist} --one-replica{rate}")


def _location(best: Candidate) -> str:
    return best.request.location or region_for(best.machine)


def _one_replica_usd_hour(candidate: Candidate) -> float | None:
    """A test is billed on demand, whatever the user may commit to afterwards."""
    request = candidate.request
    price = candidate.machine.price_in(request.location, SPOT if request.purchase == SPOT else ON_DEMAND)
    return price.usd_hour * candidate.verdict.nodes if price else None


def _place_the_file(stack: str, file: Path | None) -> tuple[str, list[str]]:
    """Returns the stack's name, and the steps that put its file where Pulumi looks for it."""
    here = Path.cwd()
    project = (file and find_project(file.absolute().parent)) or find_project(here)
    if project and file and file.resolve() == project.stack_file(stack_name_of(file)).resolve():
        return stack_name_of(file), [] if here.is_relative_to(project.root) else [
            f"Change to the folder {project.root}."
        ]
    if project:
        place, steps = project.stack_file(stack), []
        place = place.relative_to(here) if place.is_relative_to(here) else place
    else:
        place = Path(f"stacks/Pulumi.{stack}.yaml")
        steps = ["Start a project with `servefit init DIR`, and work in that folder."]
    quoted = shlex.quote(str(place))
    return stack, [*steps, f"Move {file} to {quoted}." if file else f"Run this again with `{FLAG} {quoted}`."]


def _stack_name(best: Candidate, model: str) -> str:
    unit = best.request.unit
    amount = float(f"{best.request.loads[unit]:.3g}") if unit == "rate" else best.request.loads[unit]
    load = "job" if best.request.job else f"{amount:.10g}{'rps' if unit == 'rate' else 'users'}"
    return re.sub(r"[^a-z0-9.]+", "-", f"{Path(model).name[:40]}-{load}".lower()).strip("-.")


def _cloud_of(candidate: Candidate) -> CloudFacts | None:
    """Returns the candidate's cloud if servefit creates machines there."""
    return CLOUD_OF.get(SELLERS[candidate.machine.cloud or ""].provider)


def stack_error(message: str, code: str = "stack-not-written") -> InputError:
    return InputError.at(FLAG, message, code=code)
