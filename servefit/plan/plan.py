"""Runs the steps of planning in order, and gathers what they decide."""

from dataclasses import dataclass, replace
from itertools import islice

from servefit.load.config.prediction import Prediction
from servefit.plan.capacity.advice import capacity_lines
from servefit.plan.capacity.demand import Demand, demand_of
from servefit.plan.capacity.picks import picks
from servefit.plan.capacity.predict import predict_capacity
from servefit.plan.clouds import Cloud
from servefit.plan.cluster_server import plan_cluster_server
from servefit.plan.context import Context, Stack
from servefit.plan.loadtest.job import LoadJob, plan_load_job
from servefit.plan.loadtest.run import LocalRun, RunPlan, plan_local_run, plan_run
from servefit.plan.manifests import GPU_TOLERATION, Placement
from servefit.plan.model.source import Source, plan_served
from servefit.plan.nodes import Nodes, check_price, context_of, size_nodes
from servefit.plan.rules.apply import (
    finished_add_ons,
    finished_server,
    marked_for_test,
    marked_placement,
)
from servefit.plan.rules.checks import check_objects, check_settings
from servefit.plan.server.add_ons import AddOnPlan, plan_add_ons
from servefit.plan.server.local import plan_local_server
from servefit.plan.server.server import Server, plan_endpoint
from servefit.plan.sizing.compute import Compute
from servefit.plan.sizing.pick import Pick
from servefit.problems import Diagnostics, InputError, Problem
from servefit.spec.stack import Spec

MOST_PICKS = 4


@dataclass(frozen=True)
class Plan(Nodes):
    namespace: str
    add_ons: AddOnPlan
    server: Server
    run: RunPlan | None
    job: LoadJob | None  # the run, on a cluster
    local_run: LocalRun | None  # or on this computer
    prediction: Prediction | None = None


def make_plan(spec: Spec, stack: Stack) -> Plan:
    """Raises one InputError with every problem found."""
    context = context_of(spec, stack)
    check_settings(spec, context.diagnostics)
    source = plan_served(context)
    demand = demand_of(context, source)
    # A server that is a component by itself must come out the same when its LoadTest plans it again.
    alone = replace(context, spec=spec.model_copy(update={"load_test": None}))
    chosen = (
        picks(context, source, demand)
        if stack.server_labels is None
        else picks(alone, source, demand_of(alone, source))
    )
    passed_over: list[Problem] = []
    for pick in islice(chosen, MOST_PICKS):
        try:
            return _plan(context, source, demand, pick, passed_over)
        except InputError as refusal:  # a prediction never refuses a stack
            passed_over = passed_over or [_why_passed_over(pick, refusal)]
    return _plan(context, source, demand, None, passed_over)


def _why_passed_over(pick: Pick, refusal: InputError) -> Problem:
    first = refusal.problems[0]
    cause = first.message.partition("\n")[0]
    layout = f"tensor parallel {pick.tensor_parallel} and pipeline parallel {pick.pipeline_parallel}"
    return Problem(
        first.path,
        f"servefit would have chosen {pick.machine} with {layout}, but this rules it out: {cause}",
    )


def _plan(
    context: Context,
    source: Source | None,
    demand: Demand | None,
    pick: Pick | None,
    passed_over: list[Problem],
) -> Plan:
    diagnostics = Diagnostics([*context.diagnostics.problems], [*context.diagnostics.warnings])
    context, spec, stack = replace(context, diagnostics=diagnostics), context.spec, context.stack
    source, labels, compute, cloud, deployed = size_nodes(context, source, pick)
    server = source and _plan_server(context, source, compute, cloud, labels)
    if not (source and server):
        raise InputError(*diagnostics.problems, warnings=diagnostics.warnings)
    prediction = None
    if forecast := predict_capacity(context, demand, source, compute, server):
        server = replace(server, notes=(*capacity_lines(forecast), *server.notes))
        prediction = forecast.record()
    test = spec.load_test
    run = plan_run(context, test, marked_for_test(spec, server), compute, prediction) if test else None
    job = plan_load_job(context, run, server, cloud) if run and not spec.cluster.is_local else None
    add_ons = finished_add_ons(context, plan_add_ons(context.spec, diagnostics, server.add_ons))
    check_objects(context, compute, server, job)
    check_price(context.spec, diagnostics, compute, cloud)
    diagnostics.raise_errors()
    served = {
        "image": server.engine_image,
        "server": server.remembered,
        "stable_revision": server.stable_revision,
    }
    return Plan(
        spec=spec,
        stack=stack,
        namespace=context.namespace,
        compute=compute,
        cloud=cloud,
        add_ons=add_ons,
        server=finished_server(context, server),
        run=run,
        job=job,
        local_run=plan_local_run(stack, run) if run and not job else None,
        deployed=deployed.model_copy(update=served),
        warnings=tuple(dict.fromkeys([*diagnostics.warnings, *passed_over])),
        prediction=prediction,
    )


def _plan_server(
    context: Context, source: Source, compute: Compute | None, cloud: Cloud | None, labels: dict[str, str]
) -> Server | None:
    spec = context.spec
    if compute is None:
        return plan_endpoint(spec, context.diagnostics, spec.inference.endpoint or "")
    if context.computer:
        return plan_local_server(context, context.computer, source, compute)
    tolerations = [taint.toleration() for taint in spec.resource.taints]
    placement = Placement(labels, (*tolerations, *[GPU_TOLERATION] * bool(compute.gpus)))
    placement = marked_placement(context, cloud.server if cloud else placement)
    return plan_cluster_server(context, source, compute, placement)
