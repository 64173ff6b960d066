"""The server on a cluster: its pod, and the kind of object that runs the pod."""

from servefit.load.config.cluster import Watch
from servefit.plan.context import Context
from servefit.plan.kserve.inference_service import serve_by_kserve
from servefit.plan.manifests import Placement
from servefit.plan.model.source import Source
from servefit.plan.names import digest
from servefit.plan.server.leader_worker_set import serve_across_nodes
from servefit.plan.server.pod import Pod, plan_pod
from servefit.plan.server.server import Server, record_of, target_of
from servefit.plan.server.serving import Serving, ready_seconds, serve_by_deployment
from servefit.plan.server.weights import plan_access
from servefit.plan.sizing.compute import Compute
from servefit.problems import Diagnostics
from servefit.spec.inference import Inference

CLOUD_SCHEDULING_S = 900  # an autoscaler may be bringing a node
SCHEDULING_S = 180


def plan_cluster_server(context: Context, source: Source, compute: Compute, placement: Placement) -> Server:
    spec, inference, diagnostics = context.spec, context.spec.inference, context.diagnostics
    access = plan_access(context)
    pod = plan_pod(context, source, compute, placement)
    serving = _plan_serving(context, source, compute, placement, pod)
    checked = _runs_checked_fit(inference, diagnostics, source) and serving.serves_checked_weights
    target = target_of(context, source, compute, serving.url, serving.health_path, serving.replicas)
    container = serving.container or pod.container.manifest
    command = [] if inference.template else [*container.get("command", []), *container.get("args", [])]
    if pod.preamble and pod.preamble[-1] in command:  # a result records the engine's own words
        del command[: command.index(pod.preamble[-1]) + 1]
    started = {"image": container.get("image"), "command": command, "autoscaled": serving.autoscaled}
    record = record_of(source, compute, serving.replicas, checked).model_copy(update=started)
    if record.nodes < compute.count:
        diagnostics.warn(
            "resource.count",
            f"the server uses {record.nodes} of these {compute.count} nodes. Lower it to save the rest.",
            code="idle-nodes",
        )
    if inference.expose:
        diagnostics.warn(
            "inference.expose",
            "anyone who finds the address can use the server: it has no login.",
            code="public-server",
        )
    patience = pod.queue_s or (CLOUD_SCHEDULING_S if spec.cluster.cloud else SCHEDULING_S)
    watch = Watch.model_validate(
        {
            "name": pod.name,
            "labels": serving.pod_labels,
            "ready_pods": serving.ready_pods,
            "scheduling_timeout": f"{inference.scheduling_timeout or patience:f}s",
        }
    )
    return Server(
        target=target.model_copy(update=serving.target),
        revision=digest(
            [[each.get("spec") for each in serving.objects], compute.instance_type, compute.spot]
        ),
        ready_s=ready_seconds(pod),
        record=record,
        embedder=source.pooling == "embed",
        adapters=tuple(adapter.name for adapter in inference.adapters),
        by_role={"server": (*serving.objects, *pod.config_maps, *([access.manifest] if access else ()))},
        weights=access,
        secrets=pod.secrets,
        watch=watch,
        switch=serving.switch,
        add_ons=serving.add_ons,
        engine_image=pod.container.engine_image,
        replace_on=serving.replace_on,
        notes=serving.notes,
        remembered=serving.remembered,
        stable_revision=serving.stable_revision,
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
