"""`inference.skipFit`: the GPUs that a replica gets, and what can be checked without the model's size."""

from dataclasses import replace

from servefit.catalog import Machine
from servefit.engines import ENGINES
from servefit.fit import EngineArgs, FitResult, check_fit
from servefit.fit.check import engine_on
from servefit.fit.host import offload_error
from servefit.fit.layout import Layout, spreads
from servefit.fit.support import hardware_error, input_errors
from servefit.plan.compute.fitting import most_nodes, pod_share
from servefit.plan.context import Context
from servefit.plan.model.source import Source
from servefit.problems import Diagnostics

PATH = "inference.skipFit"


def without_fit(
    context: Context, source: Source, machine: Machine, asked: EngineArgs
) -> tuple[EngineArgs, int, int]:
    """Returns the launch, the GPUs of each pod and the nodes of each replica."""
    spec, diagnostics = context.spec, context.diagnostics
    share, count = pod_share(machine, spec.inference), most_nodes(spec.resource)
    if errors := list(input_errors(asked, count)):
        diagnostics.problems += errors
        return asked, share.gpu_count, 1
    _, engine, asked = engine_on(share, asked, source.model)
    asked = replace(asked, engine_version=asked.engine_version or engine.shipped_version)
    if not (spec.inference.command or spec.inference.image) and (error := hardware_error(engine, share)):
        diagnostics.problems.append(error)
    if spec.inference.command or not share.gpu_count:
        return asked, share.gpu_count, 1
    splits = {
        "tensorParallel": (asked.tensor_parallel, engine.splits_tensors),
        "pipelineParallel": (asked.pipeline_parallel, engine.splits_layers),
    }
    for key, (size, is_planned) in splits.items():
        if (size or 1) > 1 and not is_planned:
            diagnostics.error(
                f"inference.{key}",
                f"servefit does not plan it for {engine.label}. Leave it unset.",
                code="layout-unsupported",
            )
    if not engine.splits_tensors:  # it spreads over every GPU that it sees
        return asked, share.gpu_count, 1
    if not (layout := _layout(diagnostics, share, count, asked)):
        return asked, share.gpu_count, 1
    launch = replace(asked, tensor_parallel=layout.tensor, pipeline_parallel=layout.pipeline)
    _predict(diagnostics, source, share, count, launch)
    gpus = min(layout.gpus // layout.nodes, share.gpu_count)
    if error := offload_error(share, FitResult(launch, gpus, layout.nodes)):
        diagnostics.problems.append(error)
    return launch, gpus, layout.nodes


def _predict(
    diagnostics: Diagnostics, source: Source, share: Machine, count: int, launch: EngineArgs
) -> None:
    """Warns if the server will not start with the model's whole context, which it takes without the fit."""
    if not source.model:
        return
    length = launch.max_model_len or (source.loaded or source.model).max_context
    started = replace(launch, max_model_len=length)
    problems = check_fit(source.model, share, count, started, source.min_gpus).problems
    diagnostics.problems += [problem for problem in problems if not problem.misfit]
    for problem in [problem for problem in problems if problem.misfit][:1]:
        diagnostics.warn(
            PATH,
            f"servefit predicts that the server will not start: {problem.message}",
            code="predicted-not-to-start",
        )


def _layout(diagnostics: Diagnostics, share: Machine, count: int, asked: EngineArgs) -> Layout | None:
    """Returns the layout. Unless the sizes are given, tensor parallelism takes all the GPUs of one node."""
    gpus, pipeline = share.gpu_count, asked.pipeline_parallel or 1
    groups = pipeline * asked.features.data_parallel
    most = count if ENGINES[asked.engine].join else 1
    spans = [nodes for nodes in range(1, min(most, groups) + 1) if spreads(groups, pipeline, nodes)]
    tensor = asked.tensor_parallel or max(1, gpus // (groups // (spans[-1] if pipeline > 1 else 1)))
    for nodes in spans:
        if tensor * groups // nodes <= gpus:
            return Layout(tensor, pipeline, nodes, asked.features.data_parallel)
    key = "tensorParallel" if tensor > gpus else "pipelineParallel" if pipeline > 1 else "extraArgs"
    diagnostics.error(
        f"inference.{key}",
        f"the parallel sizes need {groups} group(s) of {tensor} GPUs, which do not spread evenly over "
        f"{most} x {share.label}. Lower them, or use more GPUs.",
        code="layout-uneven",
        misfit=True,
    )
    return None
