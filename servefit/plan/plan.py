"""Runs the steps of planning in order, and gathers what they decide."""

from dataclasses import dataclass, replace

from servefit.load.config.prediction import Prediction
from servefit.load.traffic.stream import Traffic
from servefit.plan.clouds import Cloud
from servefit.plan.cluster_server import plan_cluster_server
from servefit.plan.compute.compute import Compute
from servefit.plan.context import Context, Stack
from servefit.plan.loadtest.job import LoadJob, plan_load_job
from servefit.plan.loadtest.run import LocalRun, RunPlan, plan_local_run, plan_run
from servefit.plan.manifests import GPU_TOLERATION, Placement
from servefit.plan.model.source import Source, plan_served
from servefit.plan.nodes import Nodes, check_price, context_of, size_nodes
from servefit.plan.prediction import predict_server, predicted_traffic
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
from servefit.problems import Diagnostics, InputError
from servefit.sizing import SizingRequest, request_for
from servefit.spec.stack import Spec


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
    """Returns the plan of a stack. Raises one InputError with every error found."""
    context = context_of(spec, stack)
    check_settings(spec, context.diagnostics, stack.deploying)
    source = plan_served(context)
    traffic, diagnostics = predicted_traffic(context, source), context.diagnostics
    # A server that is a component by itself must come out the same when its LoadTest plans it again.
    sized_for = traffic if spec.load_test and stack.server_labels is None else None
    context = _with_nodes_to_scale(context, source, sized_for)
    source, labels, compute, cloud, deployed = size_nodes(context, source, sized_for)
    server = source and _plan_server(context, source, compute, cloud, labels)
    if not (source and server):
        raise InputError(*diagnostics.problems, warnings=diagnostics.warnings)
    prediction = None
    if predicted := predict_server(context, traffic, source, compute, server):
        server = replace(server, notes=(*predicted.lines(), *server.notes))
        prediction = predicted.record()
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
        spec=context.spec,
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
        warnings=tuple(dict.fromkeys(diagnostics.warnings)),
        prediction=prediction,
    )


def plan_request(spec: Spec, stack: Stack) -> SizingRequest | None:
    """Returns what a stack asks of sizing, or None if its model is not known. Raises InputError."""
    context = context_of(spec, stack)
    source = plan_served(context)
    context.diagnostics.raise_errors()
    if not (source and source.model):
        return None
    traffic = predicted_traffic(context, source)
    return request_for(spec, context.catalog, source.model, source.launch, source.min_gpus, traffic)


def _with_nodes_to_scale(context: Context, source: Source | None, traffic: Traffic | None) -> Context:
    """Gives an autoscaled stack that names no `resource.count` the nodes for its most replicas."""
    spec = context.spec
    if not spec.inference.autoscale or "count" in spec.resource.model_fields_set:
        return context
    if not (one := size_nodes(replace(context, diagnostics=Diagnostics()), source, traffic).compute):
        return context
    resource = spec.resource.model_copy(update={"count": one.nodes_for(spec.inference.autoscale.max)})
    return replace(context, spec=spec.model_copy(update={"resource": resource}))


def _plan_server(
    context: Context, source: Source, compute: Compute | None, cloud: Cloud | None, labels: dict[str, str]
) -> Server | None:
    spec = context.spec
    if compute is None:
        return plan_endpoint(spec, context.diagnostics, spec.inference.endpoint or "")
    if context.computer:
        return plan_local_server(context, context.computer, source, compute)
    tolerations = [taint.toleration() for taint in spec.resource.taints]
    placement = Placement(labels, (*tolerations, GPU_TOLERATION) if compute.gpus else tuple(tolerations))
    placement = marked_placement(context, cloud.server if cloud else placement)
    return plan_cluster_server(context, source, compute, placement)
