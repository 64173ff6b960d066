"""The objects that look after several replicas: their autoscaler, their disruption budget and their monitor."""

from servefit.engines import ENGINES
from servefit.engines.operation import operation_of
from servefit.load.config.cluster import KEEP_FOR_ANNOTATION, Switch
from servefit.plan.compute.compute import Compute
from servefit.plan.context import Context
from servefit.plan.manifests import NO_WAIT, Manifest, manifest
from servefit.plan.server.pod import Pod, shared_labels
from servefit.plan.server.serving import Serving
from servefit.plan.server.startup import closes_connections
from servefit.spec.autoscale import POLICY, Autoscale
from servefit.spec.stack import Spec

KEDA_API = "keda.sh/v1alpha1"
PAUSED = "autoscaling.keda.sh/paused-replicas"
# With no replica the triggers fail, and KEDA would then never come back from zero. A pause still wins.
ALWAYS_ACTIVE = {"autoscaling.keda.sh/force-activation": "true"}
# `keepFor` may have paused the autoscaler, and only a new one is free of that.
SCALER_REPLACED_ON = (f'metadata.annotations["{KEEP_FOR_ANNOTATION}"]',)
# Each managed Prometheus: its kind of monitor, the monitor's list of endpoints, and where its collectors run.
MONITORS = {
    "gke": ("monitoring.googleapis.com/v1", "PodMonitoring", "endpoints", "gmp-system"),
    "aks": ("azmonitoring.coreos.com/v1", "PodMonitor", "podMetricsEndpoints", "kube-system"),
}


def _metadata(spec: Spec, pod: Pod, name: str) -> Manifest:
    return {"name": name, "namespace": pod.namespace, "labels": shared_labels(spec.inference, pod.name)}


def disruption_budget(spec: Spec, pod: Pod) -> Manifest:
    """Returns the budget by which a node's upgrade takes one replica at a time."""
    body = {
        "maxUnavailable": 1,
        "selector": {"matchLabels": pod.selector},
        "unhealthyPodEvictionPolicy": "AlwaysAllow",  # or a crashing pod would keep its GPU node
    }
    return manifest("policy/v1", "PodDisruptionBudget", _metadata(spec, pod, pod.name), spec=body)


def autoscaler(
    context: Context, autoscale: Autoscale, compute: Compute, pod: Pod, serving: Serving
) -> tuple[Manifest, Manifest]:
    """Returns KEDA's ScaledObject, and the Service through which it finds each replica's metrics."""
    spec, port, name = context.spec, pod.container.port, f"{pod.name}-replicas"
    engine = (spec.inference.engine or "") if spec.inference.template else compute.launch.engine
    gauges = operation_of(engine).load_gauges(compute.launch.features.data_parallel)
    if not gauges:
        message = "it reads the metrics of vLLM, SGLang or llama.cpp. Name one as `engine`, or remove this."
        context.diagnostics.error("inference.autoscale", message, code="engine-not-scalable")
    elif spec.inference.routing == "service" and not closes_connections(spec.inference, compute):
        message = (
            "a client that keeps its connection open stays with its replica, so a new one may get no requests. "
            "With vLLM or SGLang, set `routing: least-busy`."
        )
        context.diagnostics.warn("inference.autoscale", message, code="pinned-connections")
    if operation_of(engine).drops_requests:
        message = f"{engine} drops its requests when it stops, so removing a replica may fail some."
        context.diagnostics.warn("inference.autoscale", message, code="dropped-requests")
    source = {
        "url": f"http://{name}.{pod.namespace}.svc:{port}/metrics",
        "format": "prometheus",
        "aggregateFromKubeServiceEndpoints": "true",
        "aggregationType": "sum",
    }
    # A trigger reads one series, so a formula adds them up.
    triggers = [
        {"type": "metrics-api", "name": f"gauge{index}", "metadata": source | {"valueLocation": gauge}}
        for index, gauge in enumerate(gauges)
    ]
    behavior = {
        "scaleUp": {
            "stabilizationWindowSeconds": POLICY.up_window_s,
            "policies": [{"type": "Pods", "value": autoscale.max, "periodSeconds": POLICY.period_s}],
        },
        "scaleDown": {
            "stabilizationWindowSeconds": round(autoscale.scale_down_after),
            "policies": [{"type": "Pods", "value": POLICY.down_step, "periodSeconds": POLICY.down_period_s}],
        },
    }
    body = {
        "scaleTargetRef": serving.scale_target,
        "minReplicaCount": autoscale.min,
        "maxReplicaCount": autoscale.max,
        "triggers": triggers,
        "advanced": {
            "horizontalPodAutoscalerConfig": {"behavior": behavior},
            "scalingModifiers": {
                "formula": " + ".join(f"gauge{index}" for index in range(len(gauges))),
                "target": str(autoscale.requests_per_replica),
                "metricType": "AverageValue",
            },
        },
    }
    kept = {} if spec.keep_for is None else {KEEP_FOR_ANNOTATION: "true"}
    scaler = _metadata(spec, pod, pod.name) | {"annotations": NO_WAIT | ALWAYS_ACTIVE | kept}
    endpoints = {"selector": serving.selector, "ports": [{"name": "http", "port": port}]}
    return (
        manifest(KEDA_API, "ScaledObject", scaler, spec=body),
        manifest("v1", "Service", _metadata(spec, pod, name) | {"annotations": NO_WAIT}, spec=endpoints),
    )


def pause_switch(pod: Pod) -> Switch:
    """Returns the switch of an autoscaled server. KEDA would undo a change of its replicas."""
    on, off = ({"metadata": {"annotations": {PAUSED: count}}} for count in (None, "0"))
    return Switch(api_version=KEDA_API, resource="scaledobjects", name=pod.name, on=on, off=off)


def monitor(context: Context, cloud: str, compute: Compute, pod: Pod, serving: Serving) -> Manifest:
    spec, (api_version, kind, endpoints, _) = context.spec, MONITORS[cloud]
    path, place = ENGINES[compute.launch.engine].metrics_path, "inference.managedPrometheus"
    if not path:
        message = "this engine serves its metrics on another port. Remove it, and write your own monitor."
        context.diagnostics.error(place, message, code="engine-not-scraped")
    if spec.cluster.cloud and spec.cluster.provider != cloud:
        context.diagnostics.error(place, f"must be {spec.cluster.provider} here.", code="key-conflict")
    elif cloud == "aks" and spec.cluster.is_new and not context.stack.deployed:
        message = (
            "a new AKS cluster has no managed Prometheus. Deploy without this key, run "
            "`az aks update --enable-azure-monitor-metrics` for the cluster, and then add it."
        )
        context.diagnostics.error(place, message, code="missing-add-on")
    port = {"port" if cloud == "gke" else "targetPort": pod.container.port}
    body = {
        "selector": {"matchLabels": serving.selector},
        endpoints: [port | {"path": path, "interval": "30s"}],
    }
    return manifest(api_version, kind, _metadata(spec, pod, pod.name), spec=body)


def scrapers_namespaces(spec: Spec) -> list[str]:
    """Returns the namespaces from which the replicas' metrics are read."""
    cloud = spec.inference.managed_prometheus
    return [*(["keda"] if spec.inference.autoscale else []), *([MONITORS[cloud][3]] if cloud else [])]
