"""The server on a cluster: its pod, and the kind of object that runs the pod."""

from collections.abc import Iterator
from urllib.parse import urlsplit

from servefit.engines import ENGINES
from servefit.load.config.cluster import ReplicaMetrics, Watch
from servefit.plan.compute.compute import Compute
from servefit.plan.context import Context
from servefit.plan.kserve.inference_service import serve_by_kserve
from servefit.plan.manifests import Manifest, Placement
from servefit.plan.model.source import Source
from servefit.plan.names import digest
from servefit.plan.roles import Role
from servefit.plan.server.leader_worker_set import serve_across_nodes
from servefit.plan.server.pod import Pod, plan_pod
from servefit.plan.server.replicas import autoscaler, disruption_budget, monitor, pause_switch
from servefit.plan.server.router import (
    HEALTH_PATH,
    PORT,
    VERSION,
    check_routing,
    router_objects,
    router_selector,
)
from servefit.plan.server.server import Server, record_of, target_of
from servefit.plan.server.service import check_exposure, client_service
from servefit.plan.server.serving import Serving, serve_by_deployment, service_url
from servefit.plan.server.weights import plan_access
from servefit.problems import Diagnostics
from servefit.spec.inference import Inference

CLOUD_SCHEDULING_S = 900  # an autoscaler may be bringing a node
SCHEDULING_S = 180
# A change in one of these runs the test again.
TESTED_KINDS = ("Deployment", "LeaderWorkerSet", "InferenceService", "ScaledObject")


def plan_cluster_server(context: Context, source: Source, compute: Compute, placement: Placement) -> Server:
    spec, inference, diagnostics = context.spec, context.spec.inference, context.diagnostics
    access = plan_access(context)
    pod = plan_pod(context, source, compute, placement)
    serving = _plan_serving(context, source, compute, placement, pod)
    checked = _runs_checked_fit(inference, diagnostics, source) and serving.serves_checked_weights
    by_role, url = _plan_objects(context, compute, pod, serving)
    by_role["server"] += (*pod.config_maps, *([access.manifest] if access else ()))
    routed, autoscale = "router" in by_role, inference.autoscale
    target = target_of(
        context, source, compute, url, HEALTH_PATH if routed else serving.health_path, serving.replicas
    )
    container = serving.container or pod.container.manifest
    command = [] if inference.template else [*container.get("command", []), *container.get("args", [])]
    if pod.preamble and pod.preamble[-1] in command:  # a result records the engine's own words
        del command[: command.index(pod.preamble[-1]) + 1]
    scales = serving.autoscaled or bool(autoscale and autoscale.min < autoscale.max)
    started = {
        "image": container.get("image"),
        "command": command,
        "autoscaled": scales,
        "routing": inference.routing,
        "min_replicas": autoscale.min if autoscale and scales else None,
    }
    record = record_of(source, compute, serving.replicas, checked).model_copy(update=started)
    if record.nodes < compute.count and not autoscale:  # whose pool may have room to grow
        diagnostics.warn(
            "resource.count",
            f"the server uses {record.nodes} of these {compute.count} nodes. Lower it to save the rest.",
            code="idle-nodes",
        )
    metrics, engine = None, ENGINES.get(serving.target.get("engine", target.engine) or "")
    if engine and engine.metrics_path and (routed or pod.most_replicas > 1):
        metrics = ReplicaMetrics(port=pod.container.port, path=engine.metrics_path, labels=serving.selector)
        target = target.model_copy(update={"metrics_url": None})
    patience = pod.queue_s or (CLOUD_SCHEDULING_S if spec.cluster.cloud else SCHEDULING_S)
    watch = Watch.model_validate(
        {
            "name": pod.name,
            "labels": serving.pod_labels,
            "ready_pods": serving.ready_pods,
            "autoscaled": scales,
            "metrics": metrics,
            "scheduling_timeout": f"{inference.scheduling_timeout or patience:f}s",
        }
    )
    specs = [
        body.get("spec") for bodies in by_role.values() for body in bodies if body["kind"] in TESTED_KINDS
    ]
    return Server(
        target=target.model_copy(update=serving.target),
        revision=digest([specs, compute.instance_type, compute.spot]),
        # An update replaces the replicas in turn, and each takes a fraction of what its probe allows.
        ready_s=pod.ready_s + (pod.most_replicas - 1) // 4 * pod.startup_s,
        record=record,
        embedder=source.pooling == "embed",
        by_role=by_role,
        weights=access,
        secrets=pod.secrets,
        watch=watch,
        switch=pause_switch(pod) if autoscale and not inference.kserve else serving.switch,
        add_ons=(*serving.add_ons, "keda") if autoscale else serving.add_ons,
        engine_image=pod.container.engine_image,
        replace_on=serving.replace_on,
        notes=(*serving.notes, *_notes(inference)),
        remembered=serving.remembered,
        stable_revision=serving.stable_revision,
    )


def _plan_objects(
    context: Context, compute: Compute, pod: Pod, serving: Serving
) -> tuple[dict[Role, tuple[Manifest, ...]], str]:
    """Returns the objects around the workload, by their role, and the address that clients and the test call."""
    spec, inference = context.spec, context.spec.inference
    check_exposure(context, compute)
    by_role: dict[Role, tuple[Manifest, ...]] = {"server": (serving.workload,)}
    name = inference.service_name or pod.name
    url = service_url(pod.namespace, name)
    if inference.routing != "service":
        check_routing(inference, context.diagnostics, compute)
        entry = client_service(spec, pod, name, router_selector(pod), PORT)
        by_role["router"] = (*router_objects(spec, pod, serving.selector), entry)
    elif not serving.url or (
        not spec.inference.uses_knative and (inference.expose or inference.service_name)
    ):
        # KServe's own route needs an ingress controller.
        by_role["server"] += (client_service(spec, pod, name, serving.selector, pod.container.port),)
        url += urlsplit(serving.url or "").path
    else:
        url = serving.url
    if pod.most_replicas > 1:
        by_role["server"] += (disruption_budget(spec, pod),)
    if inference.autoscale:
        by_role["server"] += autoscaler(context, inference.autoscale, compute, pod, serving)
    if inference.managed_prometheus:
        by_role["server"] += (monitor(context, inference.managed_prometheus, compute, pod, serving),)
    return by_role, url


def _notes(inference: Inference) -> Iterator[str]:
    if inference.routing != "service":
        yield f"Requests go through the router SMG {VERSION}, with `routing: {inference.routing}`."
    if scale := inference.autoscale:
        yield (
            f"KEDA keeps {scale.min} to {scale.max} replicas, one for every {scale.requests_per_replica} requests "
            f"running or waiting. The price limit and the quota count all the nodes."
        )


def _runs_checked_fit(inference: Inference, diagnostics: Diagnostics, source: Source) -> bool:
    if source.args.command:
        if source.args.unsized:
            message = f"the fit was not checked for it: {source.args.unsized}."
            diagnostics.warn("inference.command", message, code="fit-not-checked")
        return not source.args.unsized
    for key in ("template", "command", "triton"):
        if getattr(inference, key):
            message = (
                "it may serve any weights with any settings, so the fit was not checked for what it starts."
            )
            diagnostics.warn(f"inference.{key}", message, code="fit-not-checked")
            return False
    return True


def _plan_serving(
    context: Context, source: Source, compute: Compute, placement: Placement, pod: Pod
) -> Serving:
    inference = context.spec.inference
    if inference.kserve and inference.template:
        message = (
            "KServe builds its own pod. Remove `template`, and give your container as `image` and `command`."
        )
        context.diagnostics.error("inference.kserve", message, code="key-conflict")
    elif inference.kserve and compute.nodes_per_replica > 1:
        context.diagnostics.error(
            "inference.kserve",
            f"a replica needs {compute.nodes_per_replica} nodes, and a predictor runs on one. Choose a larger "
            "machine, or remove `kserve` to serve through a LeaderWorkerSet.",
            code="kserve-spans-nodes",
            misfit=True,
        )
    elif inference.kserve:
        return serve_by_kserve(context, inference.kserve, source, compute, placement, pod)
    if compute.nodes_per_replica > 1:
        return serve_across_nodes(context.spec, context.diagnostics, compute, pod)
    return serve_by_deployment(context.spec, context.diagnostics, compute, pod)
