"""`servefit fit`: the verdict on one machine, or the ranking of all. A load adds predictions."""

import argparse
import json
import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from servefit.catalog import Catalog, Machine, ModelError, Preset, read_model
from servefit.cli.flags import Config, add_flags, config_of, errors_in_flags, validated
from servefit.cli.usage import add_usage_arguments, api_price_of, job_of, purchase_of, reject_with_job
from servefit.fit import EngineArgs
from servefit.fit.feature_rules import model_errors
from servefit.fit.features import Features, allows_any_length
from servefit.fit.launch import AUTO
from servefit.fit.support import input_errors
from servefit.fit.weights import as_loaded
from servefit.problems import Diagnostics, InputError, Problem, did_you_mean
from servefit.report import machines as report
from servefit.sizing import SizingRequest, choose, machines_for, suggest
from servefit.sizing.fleet import BatchJob
from servefit.sizing.layouts import fit_replica, gpus_alone
from servefit.sizing.request import cloud_at, is_offered
from servefit.sizing.suggest import why_none_fits
from servefit.spec.clouds import SELLERS, SPOT
from servefit.spec.flags import FLAGS, GROUPS, LEVELS, STAGE, FlagNames
from servefit.speed import Unit

if TYPE_CHECKING:  # pydantic is slow to import
    from servefit.load.config.stages import Stage
    from servefit.sizing.decision import Decision
    from servefit.spec.stack import Spec

MAX_GPUS = 128
MOST_LOAD = 1_000_000
MOST_MODELS = 12
FINALISTS, RIVAL_FACTOR = 3, 1.5
LOAD = [
    *(flag for flag in GROUPS["load"] if flag.key.startswith((STAGE, "loadTest.slo"))),
    *(flag for flag in GROUPS["prompts"] if flag.name != "--seed"),  # that is vLLM's here
]
OF_A_FLEET = [FLAGS[name] for name in ("--replicas", "--routing", "--acceptance-rate")]
HOW = [FLAGS["--engine"], *GROUPS["how"]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.allow_abbrev = False  # what is not known here is one of vLLM's flags
    parser.set_defaults(more_flags=[])
    parser.add_argument(
        "models",
        nargs="+",
        metavar="MODEL",
        help="a preset, a Hugging Face id, a folder or a bucket; several are ranked together",
    )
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
    load.add_argument("--html", type=Path, metavar="FILE", help="write the recommendation as a page")
    add_usage_arguments(parser.add_argument_group("cost"))

    how = parser.add_argument_group(
        "how",
        "These mean what they do in vLLM. Unset, they are chosen. Any other flag of `vllm serve` may "
        "follow MODEL, such as --enable-lora, --speculative-config or --data-parallel-size.",
    )
    add_flags(how, HOW)


@dataclass(frozen=True)
class Question:
    """What the command line asks about one model."""

    name: str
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
    models = list(dict.fromkeys(each.strip() for each in args.models))
    if len(models) > MOST_MODELS:
        raise InputError.at(
            "MODEL", f"at most {MOST_MODELS} models are ranked together. Give fewer.", code="too-large"
        )
    with errors_in_flags(names), _one_reading(args, len(models)):
        job = _take_job(args)
        machine = _named_machine(args, config_of(args), catalog)
        _settle_location(args, machine, catalog)
        questions = [_read_question(name, args, machine, catalog, names) for name in models]
    if job:
        questions = [replace(each, request=each.request.with_job(job)) for each in questions]
    if questions[0].request.traffic and _wants_ranking(args, machine):
        return _print_recommendation(questions, args)
    answers = [_verdict(each, machine, args) if machine else _machines(each, args.json) for each in questions]
    fits = any(each["fits"] for each in answers)
    if args.json:
        each_one = [{"model": name} | answer for name, answer in zip(models, answers, strict=True)]
        print(json.dumps({"fits": fits, "models": each_one} if models[1:] else answers[0]))
    return 0 if fits else 1


def _wants_ranking(args: argparse.Namespace, machine: Machine | None) -> bool:
    return not machine or bool(args.write_stack or args.html or (args.models[1:] and not args.gpu))


def _one_reading(args: argparse.Namespace, models: int) -> AbstractContextManager[None]:
    if models == 1 or not getattr(args, FLAGS["--prompts"].key):
        return nullcontext()
    from servefit.runner.project import logs_read_once

    return logs_read_once()


def _take_job(args: argparse.Namespace) -> BatchJob | None:
    """Returns the batch job, and puts a rate in place of its flags. With a load, --requests is a stage's."""
    requests = getattr(args, f"{STAGE}.requests")
    levels = [key for key in LEVELS if getattr(args, f"{STAGE}.{key}") is not None]
    if args.deadline is None and (requests is None or levels):
        return None
    job = job_of(requests, args.deadline)
    others = {"--replicas": getattr(args, FLAGS["--replicas"].key), "--commit": args.commit}
    reject_with_job({f"--{key}": True for key in levels} | others)
    setattr(args, f"{STAGE}.requests", None)
    setattr(args, f"{STAGE}.rate", "1")
    return job


def _settle_location(args: argparse.Namespace, machine: Machine | None, catalog: Catalog) -> None:
    """Sets the cloud that --location implies."""
    if args.gpu and (flag := next((f for f in ("location", "commit", "html") if getattr(args, f)), None)):
        raise InputError.at(
            f"--{flag}",
            "a GPU alone has no price. Use --instance-type, or no --gpu.",
            code="conflicting-flags",
        )
    if args.location is None:
        return
    args.location = args.location.lower().replace(" ", "")
    named, found = machine.cloud if machine else args.cloud, cloud_at(catalog, args.location)
    if not (found or (named and args.location)):
        message = (
            f"{args.location!r:.40} is not a known region or zone, such as us-central1 or eastus. "
            "If it is right, add --cloud, and another region's prices stand in."
        )
        raise InputError.at("--location", message, code="unknown-location")
    if named and found and named != found:
        raise InputError.at(
            "--location", f"{args.location} is on {found}, not on {named}.", code="conflicting-flags"
        )
    args.cloud = named or found
    offered = [machine] if machine else machines_for(catalog, args.cloud)
    if not any(is_offered(each, args.location) for each in offered):
        message = (
            f"{args.location} is not known to offer {machine.name if machine else 'GPUs'}. Name another."
        )
        raise InputError.at("--location", message, code="machine-not-offered")


def _named_machine(args: argparse.Namespace, config: Config, catalog: Catalog) -> Machine | None:
    if args.gpus is not None and (args.gpu is None or not 1 <= args.gpus <= MAX_GPUS):
        raise InputError.at(
            "--gpus", f"give a count from 1 to {MAX_GPUS}, together with --gpu.", code="invalid-value"
        )
    if args.gpu is not None:
        if not (gpu := catalog.gpu(args.gpu)):
            hint = catalog.gpu_hint(args.gpu) or f" Known: {', '.join(catalog.gpus)}."
            raise InputError.at("--gpu", f"{args.gpu!r} is not a known GPU.{hint}", code="unknown-gpu")
        return gpus_alone(f"{args.gpus or 1} x {gpu.name}", gpu, args.gpus or 1)
    name = config.get("resource", {}).get("instanceType", "auto")
    if name.lower() == "auto":
        return None
    if not (machine := catalog.machine(name)):
        hint = did_you_mean(name, catalog.machines) or " Leave it out to list those that fit."
        raise InputError.at("--instance-type", f"{name!r} is not a known type.{hint}", code="unknown-machine")
    if machine.successor:
        raise InputError.at(
            "--instance-type", f"{machine.name} is retired. Use {machine.successor}.", code="machine-retired"
        )
    return machine


def _read_question(
    name: str, args: argparse.Namespace, machine: Machine | None, catalog: Catalog, names: FlagNames
) -> Question:
    config = config_of(args)
    resource = config.setdefault("resource", {})
    purchase, nodes = purchase_of(args, bool(resource.get("spot"))), resource.setdefault("nodesPerReplica", 1)
    machines = (
        [machine]
        if machine
        else machines_for(catalog, args.cloud, purchase, [args.location] if args.location else [])
    )

    def request_of(preset: Preset, launch: EngineArgs) -> SizingRequest:
        gpus = machine.gpu_count if machine and args.gpu else None  # one replica takes them all
        asked = SizingRequest(preset.model, launch, machines, preset.min_gpus, args.location, purchase)
        return replace(asked, nodes_per_replica=nodes, gpus=gpus)

    key, levels = _read_levels(args, config, _wants_ranking(args, machine))
    if not levels and (plain := _read_plain(name, args, config, catalog)):
        return Question(name, request_of(*plain), catalog, names)

    from servefit.engines.served import read_served
    from servefit.spec.stack import Spec

    inference = {"engine": "vllm", "model": name, "extraArgs": args.more_flags}
    inference |= config.get("inference", {})
    is_any_context = inference.get("maxModelLen") == AUTO
    if is_any_context:  # the key has no word for it
        del inference["maxModelLen"]
    spec, found = validated(Spec, config | {"inference": inference}), Diagnostics()
    if not (served := read_served(spec, catalog, found, os.environ)):
        raise InputError(*found.problems)
    preset, launch = served
    found.problems += input_errors(launch, nodes)
    if not found.problems:
        found.problems += model_errors(as_loaded(preset.model, launch.features), launch.features)
    found.raise_errors()
    request = request_of(preset, replace(launch, max_model_len=AUTO) if is_any_context else launch)
    if not (test := spec.load_test):
        return Question(name, request, catalog, names, spec, (), found.warnings)
    stages = [test.stages[0].model_copy(update={key: level}) for level in levels]
    loads: dict[Unit, float] = {} if key == "replay" else {"rate" if key == "rate" else "users": max(levels)}
    tunes = not (args.gpu or spec.inference.replicas)  # then there is no machine to save
    request = replace(
        request,
        replicas=spec.inference.replicas,
        routing=spec.inference.routing,
        finalists=FINALISTS,
        rival_factor=RIVAL_FACTOR,
        tunes_routing=tunes and "routing" not in inference,
        tunes_batches=tunes,
    ).with_test(test if loads else test.model_copy(update={"stages": stages}), loads)
    if not request.loads:
        raise InputError.at(
            "--prompts",
            "the file has no times, so it needs a load. Add --rate or --users.",
            code="load-missing",
        )
    if getattr(args, f"{STAGE}.{key}") is None:  # a log alone is sized for its peak
        stages = [stages[0].model_copy(update={"replay": None, "rate": request.loads["rate"]})]
    return Question(name, request, catalog, names, spec, stages, found.warnings)


def _read_plain(
    name: str, args: argparse.Namespace, config: Config, catalog: Catalog
) -> tuple[Preset, EngineArgs] | None:
    """Returns the model and its settings if they are sound and need no spec.

    Loading pydantic would double the time of a plain verdict. Whatever is wrong, the spec then says.
    """
    keys = config.get("inference", {})
    settings = {flag.name[2:].replace("-", "_"): keys.get(flag.key.partition(".")[2]) for flag in HOW}
    given = {name: value for name, value in settings.items() if value is not None}
    if args.more_flags or "revision" in given:
        return None
    launch = EngineArgs(**given, features=Features(any_length=allows_any_length(os.environ)))
    if any(input_errors(launch, config["resource"]["nodesPerReplica"])):
        return None
    preset = catalog.preset(name)
    if not preset and os.path.isdir(name):  # noqa: PTH112 - Path's raises for a name that is too long
        with suppress(ModelError):
            preset = Preset(name, read_model(name))
    return (preset, launch) if preset else None


def _read_levels(args: argparse.Namespace, config: Config, is_ranking: bool) -> tuple[str, list[float]]:
    """Returns the kind of load and its levels. They may be more than one test can send, so the spec gets only one."""
    test = config.get("loadTest", {})
    if not (key := next((each for each in LEVELS if getattr(args, f"{STAGE}.{each}") is not None), None)):
        if test.get("prompts", {}).get("file"):
            test["stages"] = [{"replay": 1}]
            return "replay", [1]
        given = [flag.name for flag in (*LOAD, *OF_A_FLEET) if getattr(args, flag.key) is not None]
        wanted = {"--write-stack": args.write_stack, "--html": args.html, "--api-price": args.api_price}
        if given := given + [flag for flag, value in wanted.items() if value is not None]:
            message = "it needs a load. Add --rate, --users, or --prompts with a file that has times."
            raise InputError.at(given[0], message, code="load-missing")
        return "rate", []
    read, least, kind = (int, 1, "a whole number") if key == "users" else (float, 0.001, "a number")
    levels = []
    for text in (stage[key] for stage in test["stages"]):
        with suppress(ValueError):
            if least <= read(text) <= MOST_LOAD:
                levels.append(read(text))
                continue
        raise InputError.at(
            f"--{key}", f"{text!r:.40} is not {kind} from {least} to {MOST_LOAD:,}.", code="invalid-value"
        )
    if is_ranking and len(levels) > 1:
        message = "machines are ranked for one load. Give one, or name a --gpu or an --instance-type."
        raise InputError.at(f"--{key}", message, code="conflicting-flags")
    test["stages"] = [test["stages"][0] | {key: 1}]
    return key, levels


def _decision(questions: Sequence[Question], args: argparse.Namespace) -> "Decision":
    from servefit.sizing.decision import Decision

    has_load = any(getattr(args, f"{STAGE}.{key}") is not None for key in LEVELS)
    requests = {each.name: each.request for each in questions}
    return Decision(requests, questions[0].catalog, api_price_of(args), scales_the_day=has_load)


def _verdict(question: Question, machine: Machine, args: argparse.Namespace) -> Config:
    """Returns the verdict's JSON, or else prints the verdict."""
    request, catalog, names = question.request, question.catalog, question.names
    decision = _decision([question], args) if request.traffic else None
    if decision and (nearest := decision.ranking.nearest):
        launch, verdict = nearest.launch, nearest.verdict
    else:
        launch, verdict = fit_replica(request, machine, request.nodes_per_replica, request.launch)
    anywhere = replace(request, launch=launch, machines=machines_for(catalog, purchase=request.purchase))
    suggestions = [names.text(each.message) for each in suggest(anywhere, machine, catalog)]
    verdict = report.in_flags(replace(verdict, warnings=(*question.warnings, *verdict.warnings)), names)
    stages = question.stages
    if request.job:
        stages = []  # its rate is that of a whole fleet
    if args.json:
        answer = report.verdict_json(verdict) | {"ways_out": suggestions}
        if decision:
            from servefit.report.decision import named_machine_json

            answer |= named_machine_json(decision, stages)
        return answer
    from servefit.report.memory import show_verdict  # rich is slow to import

    show_verdict(request.model, machine, verdict, suggestions)
    if decision and verdict.fits:
        from servefit.report.decision import named_machine_lines

        print("", *named_machine_lines(decision, stages), sep="\n")
    return {"fits": verdict.fits}


def _machines(question: Question, as_json: bool) -> Config:
    """Returns the JSON of a ranking without a load, or else prints the ranking."""
    request, names = question.request, question.names
    ranking = choose(request)
    problems = [] if ranking.best else list(map(names.in_flags, why_none_fits(request)))
    warnings = list(map(names.in_flags, question.warnings))
    if as_json:
        return report.machines_json(ranking, names) | _problems_json(problems, warnings)
    from servefit.report.memory import show_machines

    show_machines(request.model, ranking, problems, warnings)
    return {"fits": bool(ranking.best)}


def _print_recommendation(questions: Sequence[Question], args: argparse.Namespace) -> int:
    from servefit.report.decision import decision_json, decision_lines
    from servefit.runner.recommended import check_writable, next_steps, write_stack

    request, file = questions[0].request, args.write_stack
    if file:
        check_writable(request)
    if request.purchase == SPOT and args.cloud and not any(map(request.price_of, request.machines)):
        raise InputError.at(
            "--spot", f"the catalog has no spot prices for {args.cloud}. Remove it.", code="unknown-price"
        )
    decision = _decision(questions, args)
    best, steps, written = decision.ranking.best, None, {}
    warnings = list(dict.fromkeys(each.names.in_flags(one) for each in questions for one in each.warnings))
    if best:
        spec = next(each.spec for each in questions if each.name == decision.name_of(best))
        assert spec
        steps = next_steps(decision, spec, file)
        if args.html:
            from servefit.cli.report import write  # the charts are slow to import
            from servefit.report.decision_page import decision_page

            write(args.html, decision_page(decision))
        warnings += write_stack(file, spec, decision) if file else []
        written = {key: str(path) for key, path in (("stack_file", file), ("html", args.html)) if path}
    if args.json:
        message = "no machine is predicted to sustain this load. `fell_out` says why."
        problems = [] if best else [Problem("MODEL", message, code="no-machine-fits")]
        rest = {"next_steps": steps.sentences if steps else [], "command": steps and steps.command}
        files = {"stack_file": None, "html": None} | written
        print(json.dumps(decision_json(decision) | files | rest | _problems_json(problems, warnings)))
        return 0 if best else 1
    print(*decision_lines(decision), *(f"Warning: {each}" for each in warnings), "", sep="\n")
    if file or args.html:
        print(f"Wrote {' and '.join(written.values())}." if best else "No file was written.")
    if steps:
        print(*steps.sentences, f"  {steps.command}", sep="\n")
    return 0 if best else 1


def _problems_json(problems: Sequence[Problem], warnings: Sequence[Problem]) -> Config:
    return {
        "problems": [each.as_json() for each in problems],
        "warnings": [each.as_json() for each in warnings],
    }
