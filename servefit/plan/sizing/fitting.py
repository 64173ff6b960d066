"""Runs the fit for a stack: on the GPUs that a pod gets, and with the choices that it last deployed."""

from collections.abc import Iterator
from dataclasses import replace

from pydantic.alias_generators import to_camel

from servefit.catalog import Machine, Model
from servefit.engines.args import COMMAND
from servefit.engines.engine import flags
from servefit.engines.vllm import VLLM
from servefit.fit import Launch, Verdict, WayOut, check_fit, ways_out
from servefit.fit.check import idle_warning
from servefit.fit.launch import AUTO
from servefit.plan.context import Context
from servefit.plan.deployed import Deployed
from servefit.plan.model.source import Source
from servefit.problems import Problem
from servefit.spec.inference import Inference
from servefit.spec.stack import Spec

LAYOUT = ("max_model_len", "tensor_parallel", "pipeline_parallel")


def pod_share(machine: Machine, inference: Inference) -> Machine:
    """The machine as one pod sees it."""
    if machine.gpu and inference.gpu_memory:
        slice_ = replace(machine.gpu, memory_mib=min(inference.gpu_memory * 1024, machine.gpu.memory_mib))
        return replace(machine, gpu=slice_, gpu_count=1)
    if inference.gpus is None or inference.gpus > machine.gpu_count:
        return machine
    return replace(machine, gpu=machine.gpu if inference.gpus else None, gpu_count=inference.gpus)


def launches(asked: Launch, before: Deployed | None, same_setting: bool) -> Iterator[Launch]:
    """What to try, from the most like the deployed server to the least."""
    if before is None or before.launch.get("engine") != asked.engine:
        yield asked
        return

    def keeping(*names: str) -> Launch:
        open_choices = (name for name in names if getattr(asked, name) in (None, "auto", AUTO))
        own = (name for name in open_choices if before.asked_launch.get(name) == getattr(asked, name))
        return replace(asked, **{name: before.launch[name] for name in own if name in before.launch})

    written = asked.as_json()
    if same_setting and before.asked_launch.get("features", written["features"]) == written["features"]:
        if all(before.asked_launch.get(name, value) == value for name, value in written.items()):
            yield keeping(*written)
        yield keeping("engine_version", *LAYOUT)
    yield keeping("engine_version")


def first_that_fits(
    spec: Spec, model: Model, machine: Machine, candidates: list[Launch], min_gpus: int
) -> Verdict:
    share, nodes = pod_share(machine, spec.inference), spec.resource.count
    verdicts = [check_fit(model, share, nodes, launch, min_gpus) for launch in candidates]
    return next((verdict for verdict in verdicts if verdict.fits), verdicts[-1])


def pod_gpus(spec: Spec, source: Source, machine: Machine, verdict: Verdict) -> int:
    """A `command` that uses fewer GPUs than the keys would keeps its pod's size, and so its replicas."""
    inference = spec.inference
    if not source.model or not source.args.follows_command:
        return verdict.gpus_per_node
    by_keys = replace(
        verdict.launch,
        tensor_parallel=inference.tensor_parallel,
        pipeline_parallel=inference.pipeline_parallel,
    )
    by_keys_verdict = first_that_fits(spec, source.model, machine, [by_keys], source.min_gpus)
    return max(verdict.gpus_per_node, by_keys_verdict.gpus_per_node)


def asked_gpus(inference: Inference, source: Source, asked: Launch) -> int | None:
    """For a pod on a machine that the catalog lacks."""
    ranks = asked.features.data_parallel
    if not source.args.follows_command:
        return (asked.tensor_parallel or 1) * ranks if asked.tensor_parallel or ranks > 1 else None
    by_flags = (asked.tensor_parallel or 1) * (asked.pipeline_parallel or 1) * ranks
    return max(by_flags, inference.tensor_parallel or 1)


def replicas_asked(inference: Inference) -> int:
    """The most that run, with any canaries. 0 stands for as many as the nodes hold."""
    kserve = inference.kserve
    stable = inference.replicas or (kserve and kserve.max_replicas) or 0
    return stable and stable + (kserve.canary.max_replicas if kserve and kserve.canary else 0)


def _at_command(problem: Problem) -> Problem:
    keys = [f"inference.{to_camel(option)}" for option in (*VLLM.taken_flags.values(), "extra_args")]
    return replace(problem, path=COMMAND) if problem.path in keys else problem


def _in_flags(way: WayOut, asked: Launch) -> WayOut:
    changed = {
        flag: getattr(way.verdict.launch, option)
        for flag, option in VLLM.taken_flags.items()
        if getattr(way.launch, option) != getattr(asked, option)
    }
    words = flags(changed)
    return replace(way, message=f"Give the command {' '.join(words)}.") if words and not way.preset else way


def report(
    context: Context, model: Model, machine: Machine, asked: Launch, source: Source, verdict: Verdict
) -> None:
    """Pass on what the fit found, with the remedies after the last misfit."""
    resource, local = context.spec.resource, context.spec.cluster.is_local
    problems, warnings = list(verdict.problems), verdict.warnings
    inference, share = context.spec.inference, pod_share(machine, context.spec.inference)
    most = replicas_asked(inference)
    fills_nodes = not most or most * verdict.gpus_per_node >= resource.count * share.gpu_count
    is_even = verdict.nodes == 1 and not share.gpu_count % (verdict.gpus_per_node or 1)
    if fills_nodes and is_even and not (local or inference.command or inference.gpus):
        warnings = tuple(each for each in warnings if each != idle_warning(share, verdict))
    in_command = source.args.follows_command
    if in_command:
        problems, warnings = list(map(_at_command, problems)), tuple(map(_at_command, warnings))
    if misfits := [index for index, problem in enumerate(problems) if problem.misfit]:
        ways = ways_out(model, share, resource.count, asked, context.catalog, resource.spot, source.min_gpus)
        if in_command:
            ways = [_in_flags(way, asked) for way in ways]
        usable = [way for way in ways if not local or (way.machine, way.nodes) == (share, 1)]
        last = problems[misfits[-1]]
        advice = "".join(f"\n  - {way.message}" for way in usable)
        if not advice and last.path == "resource.instanceType":
            advice = " Choose a smaller model." if local else " Choose a larger machine or a smaller model."
        problems[misfits[-1]] = replace(last, message=last.message + advice)
    context.diagnostics.problems += problems
    context.diagnostics.warnings += warnings
