"""`servefit fit`: the verdict on one machine, or the ranking of all. A load adds predictions."""

import argparse
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from servefit.catalog import Catalog, Machine, ModelError, Preset, read_model
from servefit.cli.flags import Config, add_flags, config_of, errors_in_flags, validated
from servefit.fit import Launch
from servefit.fit.feature_rules import model_faults
from servefit.fit.features import Features, allows_any_length
from servefit.fit.launch import AUTO
from servefit.fit.support import bad_input
from servefit.problems import Diagnostics, InputError, Problem, did_you_mean
from servefit.report import machines as report
from servefit.sizing import SizingRequest, cheaper_quantized, choose, machines_for, suggest
from servefit.sizing.layouts import fit_replica, gpus_alone
from servefit.sizing.suggest import why_none_fits
from servefit.spec.clouds import ON_DEMAND, SELLERS, SPOT
from servefit.spec.flags import FLAGS, GROUPS, LEVELS, STAGE, FlagNames
from servefit.speed import Unit

if TYPE_CHECKING:  # pydantic is slow to import
    from servefit.load.config.stages import Stage
    from servefit.spec.stack import Spec

MAX_GPUS = 128
MOST_LOAD = 1_000_000
FINALISTS = 4
LOAD = [
    *(flag for flag in GROUPS["load"] if flag.key.startswith((STAGE, "loadTest.slo"))),
    *(flag for flag in GROUPS["prompts"] if flag.name != "--seed"),  # that is vLLM's here
]
OF_A_FLEET = [FLAGS[name] for name in ("--replicas", "--routing", "--acceptance-rate")]
HOW = [FLAGS["--engine"], *GROUPS["how"]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.allow_abbrev = False  # what is not known here is one of vLLM's flags
    parser.set_defaults(more_flags=[])
    parser.add_argument("model", metavar="MODEL", help="a preset, a Hugging Face id, a folder or a bucket")
    parser.add_argument("--json", action="store_true", help="print JSON alone")

    where = parser.add_argument_group("where", "With neither a GPU nor a type, machines are ranked by price.")
    one = where.add_mutually_exclusive_group()
    one.add_argument("--gpu", metavar="NAME", help="a GPU, such as L4 or H100-80GB")
    add_flags(one, GROUPS["where"][:1])
    one.add_argument("--cloud", type=str.lower, choices=SELLERS, help="rank this cloud alone")
    where.add_argument("--gpus", type=int, metavar="N", help="with --gpu: GPUs in a node (default: 1)")
    add_flags(where, GROUPS["where"][1:])

    load = parser.add_argument_group(
        "load", "With a load, speed is predicted, and machines are ranked by the price of sustaining it."
    )
    add_flags(load, LOAD)
    load.add_argument(
        "--write-stack", type=Path, metavar="FILE", help="write the recommendation to a new stack file"
    )

    how = parser.add_argument_group(
        "how",
        "These mean what they do in vLLM. Unset, they are chosen. Any other flag of `vllm serve` may "
        "follow MODEL, such as --enable-lora, --speculative-config or --data-parallel-size.",
    )
    add_flags(how, HOW)


@dataclass(frozen=True)
class Question:
    """What the command line asks."""

    request: SizingRequest
    catalog: Catalog
    names: FlagNames
    spec: "Spec | None" = None  # None without a load or any flag of vLLM's own
    stages: Sequence["Stage"] = ()  # as listed; the request has the highest
    warnings: Sequence[Problem] = ()


def run(args: argparse.Namespace) -> int:
    others = {
        "resource.instanceType": "--gpu" if args.gpu else "--instance-type",
        "resource.count": "--nodes",
        "inference.model": "MODEL",
        "inference.preset": "MODEL",
        "inference.extraArgs": "flags",
    }
    names, catalog = FlagNames("fit", [*GROUPS["where"], *LOAD, *HOW], others), Catalog()
    with errors_in_flags(names):
        config = config_of(args)
        machine = _named_machine(args, config, catalog)
        question = _read_question(args, config, machine, catalog, names)
    if machine and not args.write_stack:
        return _print_verdict(question, machine, args.json)
    if question.request.traffic:
        return _print_recommendation(question, args)
    return _print_machines(question, args.json)


def _named_machine(args: argparse.Namespace, config: Config, catalog: Catalog) -> Machine | None:
    if args.gpus is not None and (args.gpu is None or not 1 <= args.gpus <= MAX_GPUS):
        raise _error("--gpus", "invalid-value", f"give a count from 1 to {MAX_GPUS}, together with --gpu.")
    if args.gpu is not None:
        if not (gpu := catalog.gpu(args.gpu)):
            hint = catalog.gpu_hint(args.gpu) or f" Known: {', '.join(catalog.gpus)}."
            raise _error("--gpu", "unknown-gpu", f"{args.gpu!r} is not a known GPU.{hint}")
        return gpus_alone(f"{args.gpus or 1} x {gpu.name}", gpu, args.gpus or 1)
    name = config.get("resource", {}).get("instanceType", "auto")
    if name.lower() == "auto":
        return None
    if not (machine := catalog.machine(name)):
        hint = did_you_mean(name, catalog.machines) or " Leave it out to list those that fit."
        raise _error("--instance-type", "unknown-machine", f"{name!r} is not a known type.{hint}")
    if machine.successor:
        raise _error(
            "--instance-type", "machine-retired", f"{machine.name} is retired. Use {machine.successor}."
        )
    return machine


def _read_question(
    args: argparse.Namespace, config: Config, machine: Machine | None, catalog: Catalog, names: FlagNames
) -> Question:
    resource = config.setdefault("resource", {})
    purchase, nodes = SPOT if resource.get("spot") else ON_DEMAND, resource.setdefault("nodesPerReplica", 1)
    machines = [machine] if machine else machines_for(catalog, args.cloud, purchase)

    def request_of(preset: Preset, launch: Launch) -> SizingRequest:
        gpus = machine.gpu_count if machine and args.gpu else None  # one replica takes them all
        asked = SizingRequest(preset.model, launch, machines, preset.min_gpus, purchase=purchase)
        return replace(asked, nodes_per_replica=nodes, gpus=gpus)

    key, levels = _read_levels(args, config, is_ranking=not machine or bool(args.write_stack))
    if not levels and (plain := _read_plain(args, config, catalog)):
        return Question(request_of(*plain), catalog, names)

    from servefit.engines.served import read_served
    from servefit.spec.stack import Spec

    inference = {"engine": "vllm", "model": args.model.strip(), "extraArgs": args.more_flags}
    inference |= config.get("inference", {})
    is_any_context = inference.get("maxModelLen") == AUTO
    if is_any_context:  # the key has no word for it
        del inference["maxModelLen"]
    spec, found = validated(Spec, config | {"inference": inference}), Diagnostics()
    if served := read_served(spec, catalog, found, os.environ):
        found.problems += bad_input(served.launch, nodes)
    if served and not found.problems:
        found.problems += model_faults(served.loaded, served.launch.features)
    found.raise_errors()
    assert served
    launch = replace(served.launch, max_model_len=AUTO) if is_any_context else served.launch
    request = request_of(Preset(args.model, served.model, min_gpus=served.min_gpus), launch)
    if not (test := spec.load_test):
        return Question(request, catalog, names, spec, (), found.warnings)
    stages = [test.stages[0].model_copy(update={key: level}) for level in levels]
    loads: dict[Unit, float] = {} if key == "replay" else {"rate" if key == "rate" else "users": max(levels)}
    fleet = {"replicas": spec.inference.replicas, "routing": spec.inference.routing, "finalists": FINALISTS}
    request = replace(request, **fleet).with_test(
        test if loads else test.model_copy(update={"stages": stages}), loads
    )
    if not request.loads:
        raise _error(
            "--prompts", "load-missing", "the file has no times, so it needs a load. Add --rate or --users."
        )
    if getattr(args, f"{STAGE}.{key}") is None:  # a log alone is sized for its peak
        stages = [stages[0].model_copy(update={"replay": None, "rate": request.loads["rate"]})]
    return Question(request, catalog, names, spec, stages, found.warnings)


def _read_plain(args: argparse.Namespace, config: Config, catalog: Catalog) -> tuple[Preset, Launch] | None:
    """Returns the model and its settings if they are sound and need no spec.

    Loading pydantic would double the time of a plain verdict. Whatever is wrong, the spec then says.
    """
    keys, name = config.get("inference", {}), args.model.strip()
    settings = {flag.name[2:].replace("-", "_"): keys.get(flag.key.partition(".")[2]) for flag in HOW}
    given = {name: value for name, value in settings.items() if value is not None}
    if args.more_flags or "revision" in given:
        return None
    launch = Launch(**given, features=Features(any_length=allows_any_length(os.environ)))
    if any(bad_input(launch, config["resource"]["nodesPerReplica"])):
        return None
    preset = catalog.preset(name)
    if not preset and os.path.isdir(name):  # noqa: PTH112 - Path's raises for a name that is too long
        with suppress(ModelError):
            preset = Preset(name, read_model(name))
    return preset and (preset, launch)


def _read_levels(args: argparse.Namespace, config: Config, is_ranking: bool) -> tuple[str, list[float]]:
    """Returns the kind of load and its levels. They may be more than one test can send, so the spec gets only one."""
    test = config.get("loadTest", {})
    if not (key := next((each for each in LEVELS if getattr(args, f"{STAGE}.{each}") is not None), None)):
        if test.get("prompts", {}).get("file"):
            test["stages"] = [{"replay": 1}]
            return "replay", [1]
        given = [flag.name for flag in (*LOAD, *OF_A_FLEET) if getattr(args, flag.key) is not None]
        if given or args.write_stack:
            message = "it needs a load. Add --rate, --users, or --prompts with a file that has times."
            raise _error([*given, "--write-stack"][0], "load-missing", message)
        return "rate", []
    read, least, kind = (int, 1, "a whole number") if key == "users" else (float, 0.001, "a number")
    levels = []
    for text in (stage[key] for stage in test["stages"]):
        with suppress(ValueError):
            if least <= read(text) <= MOST_LOAD:
                levels.append(read(text))
                continue
        raise _error(
            f"--{key}", "invalid-value", f"{text!r:.40} is not {kind} from {least} to {MOST_LOAD:,}."
        )
    if is_ranking and len(levels) > 1:
        message = "machines are ranked for one load. Give one, or name a --gpu or an --instance-type."
        raise _error(f"--{key}", "conflicting-flags", message)
    test["stages"] = [test["stages"][0] | {key: 1}]
    return key, levels


def _print_verdict(question: Question, machine: Machine, as_json: bool) -> int:
    request, catalog, names = question.request, question.catalog, question.names
    ranking = choose(request) if request.traffic else None
    if ranking and (nearest := ranking.nearest):
        launch, verdict = nearest.launch, nearest.verdict
    else:
        launch, verdict = fit_replica(request, machine, request.nodes_per_replica, request.launch)
    anywhere = replace(request, launch=launch, machines=machines_for(catalog, purchase=request.purchase))
    suggestions = [names.text(each.message) for each in suggest(anywhere, machine, catalog)]
    verdict = report.in_flags(replace(verdict, warnings=(*question.warnings, *verdict.warnings)), names)
    if as_json:
        prediction = report.prediction_json(ranking, question.stages) if ranking else {}
        print(json.dumps(report.verdict_json(verdict) | {"ways_out": suggestions} | prediction))
    else:
        from servefit.report.memory import show_verdict  # rich is slow to import

        show_verdict(request.model, machine, verdict, suggestions)
        if ranking and verdict.fits:
            print("", *report.prediction_lines(ranking, question.stages), sep="\n")
    return 0 if verdict.fits else 1


def _print_machines(question: Question, as_json: bool) -> int:
    request, names = question.request, question.names
    ranking = choose(request)
    problems = [] if ranking.best else list(map(names.in_flags, why_none_fits(request)))
    warnings = list(map(names.in_flags, question.warnings))
    if as_json:
        print(json.dumps(report.machines_json(ranking, names) | _problems_json(problems, warnings)))
    else:
        from servefit.report.memory import show_machines

        show_machines(request.model, ranking, problems, warnings)
    return 0 if ranking.best else 1


def _print_recommendation(question: Question, args: argparse.Namespace) -> int:
    from servefit.runner.recommended import check_writable, next_steps, write_stack

    request, catalog, file = question.request, question.catalog, args.write_stack
    if file:
        check_writable(request)
    if request.purchase == SPOT and args.cloud and not any(map(request.price_of, request.machines)):
        raise _error(
            "--spot", "unknown-price", f"the catalog has no spot prices for {args.cloud}. Remove it."
        )
    ranking = choose(request)
    best, warnings = ranking.best, list(map(question.names.in_flags, question.warnings))
    quantized = cheaper_quantized(request, best, catalog)
    assert question.spec
    if best and file:
        warnings += write_stack(file, question.spec, best, catalog)
    steps = next_steps(ranking, question.spec, catalog, file) if best else None
    if args.json:
        message = "no machine is predicted to sustain this load. `fell_out` says why."
        problems = [] if best else [Problem("MODEL", message, code="no-machine-fits")]
        rest = {
            "stack_file": str(file) if best and file else None,
            "next_steps": steps.sentences if steps else [],
            "command": steps and steps.command,
        }
        answer = report.recommendation_json(request, ranking, quantized)
        print(json.dumps(answer | rest | _problems_json(problems, warnings)))
        return 0 if best else 1
    print(*report.recommendation_lines(args.model.strip(), request, ranking, quantized), sep="\n")
    if file:
        print(f"\nWrote {file}." if best else f"\n{file} was not written.")
    print(*(f"Warning: {each}\n" for each in warnings), sep="", end="")
    if steps:
        print("", *steps.sentences, f"\n  {steps.command}", sep="\n")
    return 0 if best else 1


def _problems_json(problems: Sequence[Problem], warnings: Sequence[Problem]) -> Config:
    return {
        "problems": [each.as_json() for each in problems],
        "warnings": [each.as_json() for each in warnings],
    }


def _error(flag: str, code: str, message: str) -> InputError:
    return InputError(Problem(flag, message, code=code))
