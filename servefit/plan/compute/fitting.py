"""Runs the fit for a stack: on the GPUs that a pod gets, and with the choices that it last deployed."""

from dataclasses import dataclass, replace

from pydantic.alias_generators import to_camel

from servefit.catalog import Machine, Model
from servefit.engines.args import COMMAND
from servefit.engines.launcher import flags
from servefit.engines.vllm import VLLM
from servefit.fit import EngineArgs, FitResult, check_fit
from servefit.fit.check import idle_warning
from servefit.fit.launch import AUTO
from servefit.plan.context import Context
from servefit.plan.deployed import Deployed
from servefit.plan.model.source import Source
from servefit.problems import Problem
from servefit.sizing import SizingRequest, Suggestion, suggest
from servefit.sizing.layouts import with_gpus
from servefit.spec.inference import Inference
from servefit.spec.resource import Resource
from servefit.spec.stack import Spec

SIZES = ("tensor_parallel", "pipeline_parallel")


def pod_share(machine: Machine, inference: Inference) -> Machine:
    """Returns the machine as one pod sees it."""
    if machine.gpu and inference.gpu_memory:
        slice_ = replace(machine.gpu, memory_mib=min(inference.gpu_memory * 1024, machine.gpu.memory_mib))
        return replace(machine, gpu=slice_, gpu_count=1)
    return with_gpus(machine, inference.gpus)


def most_nodes(resource: Resource) -> int:
    """Returns the most nodes that one replica may span."""
    return min(resource.count, resource.nodes_per_replica or resource.count)


@dataclass(frozen=True)
class History:
    """What the last deployment chose where the user left it open, then and now."""

    asked: EngineArgs
    before: Deployed | None

    def keeping(self, launch: EngineArgs, *names: str) -> EngineArgs:
        """Returns the launch with the deployed values of those settings that are still open."""
        if not self.before or self.before.launch.get("engine") != launch.engine:
            return launch
        kept = {
            name: self.before.launch[name]
            for name in names
            if name in self.before.launch
            and getattr(launch, name) in (None, "auto", AUTO)
            and self._is_unchanged(name)
        }
        return replace(launch, **kept)

    def layout(self, launch: EngineArgs) -> EngineArgs | None:
        """Returns the launch in the deployed layout, unless the user has asked for another since."""
        return self.keeping(launch, *SIZES) if self._is_unchanged("features", *SIZES) else None

    def launches(self, launch: EngineArgs) -> list[EngineArgs]:
        """Returns what to try on the deployed nodes, from the most like the deployed server to the least."""
        if not self._is_unchanged("features"):
            return [launch]
        like_before = self.keeping(launch, "max_model_len", *SIZES)
        if self._is_unchanged(*vars(self.asked)):
            return [self.keeping(launch, *vars(launch)), like_before, launch]
        return [like_before, launch]

    def _is_unchanged(self, *names: str) -> bool:
        then, now = self.before.asked_launch if self.before else {}, self.asked.as_json()
        return all(then.get(name, now[name]) == now[name] for name in names)


def first_that_fits(
    spec: Spec, model: Model, machine: Machine, launches: list[EngineArgs], min_gpus: int
) -> FitResult:
    """Returns the verdict on the first launch that fits, or else on the last."""
    share, nodes = pod_share(machine, spec.inference), most_nodes(spec.resource)
    verdicts = [check_fit(model, share, nodes, launch, min_gpus) for launch in launches]
    return next((verdict for verdict in verdicts if verdict.fits), verdicts[-1])


def pod_gpus(spec: Spec, source: Source, machine: Machine, verdict: FitResult) -> int:
    """Returns a pod's GPUs. A `command` that uses fewer than the keys would still gets as many."""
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


def asked_gpus(inference: Inference, source: Source, asked: EngineArgs) -> int | None:
    """Returns the GPUs of a pod on a machine that the catalog lacks."""
    ranks = asked.features.data_parallel
    if not source.args.follows_command:
        return (asked.tensor_parallel or 1) * ranks if asked.tensor_parallel or ranks > 1 else None
    by_flags = (asked.tensor_parallel or 1) * (asked.pipeline_parallel or 1) * ranks
    return max(by_flags, inference.tensor_parallel or 1)


def _at_command(problem: Problem) -> Problem:
    keys = [f"inference.{to_camel(option)}" for option in (*VLLM.taken_flags.values(), "extra_args")]
    return replace(problem, path=COMMAND) if problem.path in keys else problem


def _for_command(suggestion: Suggestion, asked: SizingRequest) -> str:
    """Returns a suggestion as the flags to write, since a flag that a command leaves out has vLLM's default."""
    changed = {
        flag: getattr(suggestion.verdict.launch, key)
        for flag, key in VLLM.taken_flags.items()
        if getattr(suggestion.request.launch, key) != getattr(asked.launch, key)
    }
    if suggestion.request.model == asked.model and (words := flags(changed)):
        return f"Give the command {' '.join(words)}."
    return suggestion.message


def report(
    context: Context, request: SizingRequest, machine: Machine, source: Source, verdict: FitResult
) -> None:
    """Passes on what the fit found, with the suggestions after the last misfit."""
    resource, local = context.spec.resource, context.spec.cluster.is_local
    problems, warnings = list(verdict.problems), verdict.warnings
    inference, share = context.spec.inference, pod_share(machine, context.spec.inference)
    most = request.replicas
    fills_nodes = not most or most * verdict.gpus_per_node >= resource.count * share.gpu_count
    is_even = verdict.nodes == 1 and not share.gpu_count % (verdict.gpus_per_node or 1)
    if fills_nodes and is_even and not (local or inference.command or inference.gpus):
        warnings = tuple(each for each in warnings if each != idle_warning(share, verdict))
    in_command = source.args.follows_command
    if in_command:
        problems, warnings = list(map(_at_command, problems)), tuple(map(_at_command, warnings))
    if misfits := [index for index, problem in enumerate(problems) if problem.misfit]:
        spanning = replace(request, nodes_per_replica=most_nodes(resource))
        advice = "".join(
            f"\n  - {_for_command(each, request) if in_command else each.message}"
            for each in suggest(spanning, share, context.catalog)
            if not local or (each.machine, each.request.nodes_per_replica) == (share, 1)
        )
        last = problems[misfits[-1]]
        if not advice and last.path == "resource.instanceType":
            advice = " Choose a smaller model." if local else " Choose a larger machine or a smaller model."
        problems[misfits[-1]] = replace(last, message=last.message + advice)
    context.diagnostics.problems += problems
    context.diagnostics.warnings += warnings
