"""`servefit fit`: the verdict on one machine, or every machine that fits. A load adds predictions."""

import argparse
import json
import os
import re
from dataclasses import fields, replace
from typing import Any

from servefit.catalog import (
    Catalog,
    Machine,
    ModelError,
    Preset,
    UnknownArchitecture,
    read_model,
)
from servefit.catalog.hardware import SELLERS
from servefit.cli.recommend.command import run_ranking
from servefit.cli.recommend.flags import add_load_arguments, read_load
from servefit.cli.recommend.replica import predict_replica
from servefit.fit import ENGINES, VLLM_VERSION, Launch, Offer, Verdict, check_fit, rank_machines, ways_out
from servefit.fit.counts import count, count_or_auto
from servefit.fit.feature_rules import model_faults
from servefit.fit.features import Features, allows_any_length
from servefit.fit.support import bad_input
from servefit.fit.weights import as_loaded
from servefit.problems import Diagnostics, InputError, Problem, did_you_mean
from servefit.speed import Load

MAX_GPUS = 128
# Problems name config paths; here the same settings are flags.
FLAGS = {
    f"inference.{field.name.split('_')[0]}{''.join(map(str.title, field.name.split('_')[1:]))}": (
        f"--{field.name.replace('_', '-')}"
    )
    for field in fields(Launch)
} | {"resource.count": "--nodes", "inference.model": "MODEL", "inference.extraArgs": "flags"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a preset, a Hugging Face id, a folder or a bucket")
    parser.add_argument("--revision", help="a branch or commit on Hugging Face; HF_TOKEN holds the token")
    parser.add_argument("--json", action="store_true", help="print JSON alone")

    where = parser.add_argument_group("where", "With neither a GPU nor a type, machines are ranked by price.")
    one = where.add_mutually_exclusive_group()
    one.add_argument("--gpu", metavar="NAME", help="a GPU, such as L4 or H100-80GB")
    one.add_argument("--instance-type", metavar="NAME", help="a machine type, such as g2-standard-8")
    one.add_argument("--cloud", type=str.lower, choices=SELLERS, help="rank this cloud alone")
    where.add_argument("--gpus", type=int, metavar="N", help="with --gpu: GPUs in a node (default: 1)")
    where.add_argument(
        "--nodes", type=int, default=1, metavar="N", help="nodes a replica may span (default: 1)"
    )
    where.add_argument("--spot", action="store_true", help="use spot machines and prices")

    add_load_arguments(parser)

    how = parser.add_argument_group(
        "how",
        "These mean what they do in vLLM. Unset, they are chosen. Any other flag of `vllm serve` may "
        "follow MODEL, such as --enable-lora, --speculative-config or --data-parallel-size.",
    )
    parser.set_defaults(more_flags=[], features=Features(any_length=allows_any_length(os.environ)))
    how.add_argument("--engine", type=str.lower, choices=ENGINES, default="vllm")
    how.add_argument("--engine-version", metavar="VERSION", help=f"of vLLM (default: {VLLM_VERSION})")
    how.add_argument("--dtype", type=str.lower, default="auto")
    how.add_argument("--kv-cache-dtype", type=str.lower, default="auto", metavar="DTYPE")
    how.add_argument("--quantization", type=str.lower, metavar="METHOD")
    how.add_argument("--gpu-memory-utilization", type=float, metavar="SHARE")
    how.add_argument("--enforce-eager", action="store_true")
    how.add_argument("--max-model-len", type=count_or_auto, metavar="N", help="such as 8192, 32k or auto")
    how.add_argument("--max-num-batched-tokens", type=count, metavar="N")
    for name in ("max-num-seqs", "tensor-parallel", "pipeline-parallel"):
        how.add_argument(f"--{name}", type=int, metavar="N")


def run(args: argparse.Namespace) -> int:
    catalog = Catalog()
    launch = Launch(**{field.name: getattr(args, field.name) for field in fields(Launch)})
    if faults := _as_flags(tuple(bad_input(launch, args.nodes)), args):
        raise InputError(*faults)
    machine = _machine(args, catalog)
    preset = _preset(args, catalog)
    if args.more_flags:
        launch = _with_vllm_flags(launch, preset, catalog, args)
    load = read_load(args, as_loaded(preset.model, launch.features), launch)
    if machine and not args.write_stack:
        return _judge(preset, machine, launch, catalog, load, args)
    if not load:
        return _rank(preset, launch, catalog, args)
    machines = (
        [machine] if machine else [m for m in catalog.machines.values() if args.cloud in (None, m.cloud)]
    )
    return run_ranking(preset, launch, catalog, machines, load, args)


def _with_vllm_flags(launch: Launch, preset: Preset, catalog: Catalog, args: argparse.Namespace) -> Launch:
    from servefit.engines.served import read_served  # pydantic is slow to import
    from servefit.spec.inference import Inference
    from servefit.spec.stack import Spec

    keys = {key: value for key, value in vars(launch).items() if key != "features"}
    inference = Inference.model_construct(
        model=args.model, revision=args.revision, extra_args=tuple(args.more_flags), **keys
    )
    found = Diagnostics()
    served = read_served(Spec.model_construct(inference=inference), catalog, found, os.environ)
    launch = served.launch if served else launch
    if not found.problems:
        found.problems += bad_input(launch, args.nodes)
        found.problems += model_faults(as_loaded(preset.model, launch.features), launch.features)
    if found.problems:
        raise InputError(*_as_flags(tuple(found.problems), args))
    return launch


def _preset(args: argparse.Namespace, catalog: Catalog) -> Preset:
    """A Hugging Face id that a preset covers is answered from the catalog, with no network or token."""
    name = args.model.strip()
    if preset := catalog.preset(name):
        return preset
    for preset in catalog.presets.values():
        if preset.repo.lower() == name.lower() and not args.revision:
            return Preset(name, replace(preset.model, name=name))
    try:
        return Preset(name, read_model(name, revision=args.revision))
    except ModelError as error:
        hint = "" if "/" in name else did_you_mean(name, catalog.presets)
        if isinstance(error, UnknownArchitecture):
            hint = " A stack can still serve it, unchecked, with `inference.skipFit: true`."
        elif args.more_flags and "/" not in name:
            hint += " vLLM's flags go after MODEL."
        raise InputError(Problem("MODEL", f"{error}{hint}")) from None


def _machine(args: argparse.Namespace, catalog: Catalog) -> Machine | None:
    if args.gpus is not None and (args.gpu is None or not 1 <= args.gpus <= MAX_GPUS):
        raise InputError(Problem("--gpus", f"give a count from 1 to {MAX_GPUS}, together with --gpu."))
    if args.gpu is not None:
        if not (gpu := catalog.gpu(args.gpu)):
            known = f"{did_you_mean(args.gpu, catalog.gpus)} Known: {', '.join(catalog.gpus)}."
            raise InputError(Problem("--gpu", f"{args.gpu!r} is not a known GPU.{known}"))
        gpus = args.gpus or 1  # only the GPUs are in question, so the host is ample
        return Machine(f"{gpus} x {gpu.name}", None, gpu, gpus, vcpu=16 * gpus, ram_gib=128 * gpus)
    if args.instance_type is None or args.instance_type.lower() == "auto":
        return None
    if not (machine := catalog.machine(args.instance_type)):
        hint = did_you_mean(args.instance_type, catalog.machines) or " Leave it out to list those that fit."
        raise InputError(Problem("--instance-type", f"{args.instance_type!r} is not a known type.{hint}"))
    if machine.successor:
        raise InputError(Problem("--instance-type", f"{machine.name} is retired. Use {machine.successor}."))
    return machine


def _as_flags(problems: tuple[Problem, ...], args: argparse.Namespace) -> tuple[Problem, ...]:
    flags = FLAGS | {"resource.instanceType": "--gpu" if args.gpu else "--instance-type"}
    return tuple(replace(problem, path=flags.get(problem.path, problem.path)) for problem in problems)


def _in_flags(advice: str) -> str:
    """Settings whose keys are plain words, such as dtype, read the same either way."""
    return re.sub(
        r"\b[a-z]+[A-Z]\w+:?", lambda key: FLAGS.get(f"inference.{key[0].rstrip(':')}", key[0]), advice
    )


def _judge(
    preset: Preset,
    machine: Machine,
    launch: Launch,
    catalog: Catalog,
    load: Load | None,
    args: argparse.Namespace,
) -> int:
    verdict = check_fit(preset.model, machine, args.nodes, launch, preset.min_gpus)
    if load and verdict.fits and (verdict.launch.max_model_len or 0) < sum(load.lengths):
        launch = replace(launch, max_model_len=round(sum(load.lengths)))  # the chosen context is too short
        verdict = check_fit(preset.model, machine, args.nodes, launch, preset.min_gpus)
    prediction = load and predict_replica(preset.model, machine, verdict, load, args.users or ())
    verdict = replace(
        verdict, problems=_as_flags(verdict.problems, args), warnings=_as_flags(verdict.warnings, args)
    )
    ways = [
        _in_flags(way.message)
        for way in ways_out(preset.model, machine, args.nodes, launch, catalog, args.spot, preset.min_gpus)
    ]
    if args.json:
        print(
            json.dumps(
                _verdict_json(verdict) | {"ways_out": ways} | (prediction.as_json() if prediction else {})
            )
        )
    else:
        from servefit.fit.terminal import show_verdict  # rich is slow to import

        show_verdict(preset.model, machine, verdict, ways)
        if prediction and verdict.fits:
            print("", *prediction.lines(), sep="\n")
    return 0 if verdict.fits else 1


def _rank(preset: Preset, launch: Launch, catalog: Catalog, args: argparse.Namespace) -> int:
    offers = rank_machines(preset.model, launch, catalog, args.cloud, args.spot, args.nodes, preset.min_gpus)
    problems = () if offers else _why_none(preset, launch, catalog, args)
    if args.json:
        machines = [_offer_json(offer, args) for offer in offers]
        print(
            json.dumps(
                {
                    "fits": bool(offers),
                    "machines": machines,
                    "problems": [each.as_json() for each in problems],
                }
            )
        )
    else:
        from servefit.fit.terminal import show_offers

        show_offers(preset.model, offers, problems)
    return 0 if offers else 1


def _why_none(
    preset: Preset, launch: Launch, catalog: Catalog, args: argparse.Namespace
) -> tuple[Problem, ...]:
    """The faults on the machine with the most GPU memory."""
    machines = [
        m for m in catalog.machines.values() if args.cloud in (None, m.cloud) and m.can_be_ordered(args.spot)
    ]
    largest = max(
        machines,
        key=lambda m: m.gpu_count * m.gpu.memory_mib if m.gpu and m.gpu.capability and not m.arm else 0,
    )
    faults = check_fit(preset.model, largest, args.nodes, launch, preset.min_gpus).problems
    advice = f"no machine fits, not even {largest.label}. --nodes and --spot widen the search."
    return (Problem("MODEL", advice), *_as_flags(faults, args))


def _verdict_json(verdict: Verdict) -> dict[str, Any]:
    return {
        "fits": verdict.fits,
        "weights_gib_per_gpu": round(verdict.weights_gib_per_gpu, 3),
        "overhead_gib_per_gpu": round(verdict.overhead_gib_per_gpu, 3),
        "kv_gib_per_gpu": round(verdict.kv_gib_per_gpu, 3),
        "kv_error_gib_per_gpu": round(verdict.budget.error, 3),
        "total_gib_per_gpu": round(verdict.total_gib_per_gpu, 3),
        "kv_tokens": verdict.kv_tokens,
        "sequence_cache_gib": round(verdict.sequence_cache_gib, 4),
        "gpus_per_node": verdict.gpus_per_node,
        "nodes": verdict.nodes,
        "conservative": verdict.conservative,
        "launch": verdict.launch.as_json(),
        "problems": [each.as_json() for each in verdict.problems],
        "warnings": [each.as_json() for each in verdict.warnings],
    }


def _offer_json(offer: Offer, args: argparse.Namespace) -> dict[str, Any]:
    machine, verdict = offer.machine, replace(offer.verdict, warnings=_as_flags(offer.verdict.warnings, args))
    about = {"instance_type": machine.name, "cloud": machine.cloud, "hardware": machine.hardware}
    return about | {"usd_hour": offer.usd_hour} | _verdict_json(verdict)
