"""Sizes the server's nodes for a machine and a layout that were chosen by their predicted speed."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from servefit.fit import Launch
from servefit.plan.context import Context
from servefit.plan.model.source import Source
from servefit.plan.sizing import machines
from servefit.plan.sizing.compute import Compute, plan_compute


class Pick(NamedTuple):
    machine: str
    tensor_parallel: int | None
    pipeline_parallel: int | None


def plan_picked(context: Context, source: Source, asked: Launch, same_model: bool, pick: Pick) -> Compute:
    """As if the user had written the pick, both now and when the stack was deployed."""
    spec, stack = context.spec, context.stack
    layout = {"tensor_parallel": pick.tensor_parallel, "pipeline_parallel": pick.pipeline_parallel}
    if (before := stack.deployed) and layout.items() <= before.launch.items():
        stack = replace(
            stack, deployed=before.model_copy(update={"asked_launch": before.asked_launch | layout})
        )
    if spec.resource.instance_type.lower() == "auto" and not (
        before and before.has(instanceType=pick.machine)
    ):
        resource = spec.resource.model_copy(update={"instance_type": pick.machine})
        spec = spec.model_copy(update={"resource": resource})
    launch = replace(asked, tensor_parallel=pick.tensor_parallel, pipeline_parallel=pick.pipeline_parallel)
    compute = plan_compute(replace(context, spec=spec, stack=stack), source, launch, same_model)
    if not source.model:
        return compute
    others = partial(machines.that_fit, spec, context.catalog, source.model, asked, source.min_gpus)
    return replace(compute, machines_that_fit=others)
