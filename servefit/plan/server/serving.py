"""Serving through a Deployment, and what it shares with a LeaderWorkerSet and KServe."""

from dataclasses import dataclass, field
from typing import Any

from servefit.load.config.cluster import KEEP_FOR_ANNOTATION, Switch
from servefit.plan.compute.compute import Compute
from servefit.plan.manifests import NO_WAIT, Manifest, manifest, without_empty
from servefit.plan.server.pod import Pod, shared_labels
from servefit.plan.server.startup import DRAIN_S, most_replicas
from servefit.problems import Diagnostics
from servefit.spec.cluster import AddOn
from servefit.spec.inference import Inference
from servefit.spec.load_test import LoadTest
from servefit.spec.stack import Spec

SERVICE_PORT = 80


@dataclass(frozen=True)
class Serving:
    workload: Manifest  # the object that runs the pods
    selector: dict[str, str]  # matches the pods that answer requests, of every revision
    scale_target: Manifest  # names the object whose replicas an autoscaler sets
    health_path: str | None
    replicas: int  # the most that run, and are billed, at once
    pod_labels: dict[str, str]  # of the pods that the test waits for
    ready_pods: int
    switch: Switch | None  # None where the server stops by itself
    # Inside the cluster and with any path prefix, where a controller makes the Service.
    url: str | None = None
    add_ons: tuple[AddOn, ...] = ()
    autoscaled: bool = False
    serves_checked_weights: bool = True
    replace_on: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    remembered: dict[str, Any] = field(default_factory=dict)
    stable_revision: str | None = None
    # Set where a runtime takes the engine's place.
    container: Manifest | None = None
    target: dict[str, Any] = field(default_factory=dict)  # fields of the load test's Target


def plan_replicas(inference: Inference, diagnostics: Diagnostics, compute: Compute) -> tuple[int, int]:
    """Returns the fewest and the most replicas."""
    most = most_replicas(inference, compute)
    check_pool_holds(
        diagnostics, compute, most, "inference.autoscale.max" if inference.autoscale else "inference.replicas"
    )
    return (inference.autoscale.min if inference.autoscale else most), most


def update_strategy(most: int) -> Manifest:
    """Returns a strategy that stops a replica before it starts the next, which needs that one's GPUs."""
    if most == 1:
        return {"type": "Recreate"}
    return {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}


def check_pool_holds(diagnostics: Diagnostics, compute: Compute, replicas: int, path: str) -> None:
    if replicas > compute.capacity and compute.machine:
        diagnostics.error(
            path,
            f"{replicas} replicas need {compute.nodes_for(replicas)} nodes, and `resource.count` is {compute.count}. "
            "Raise that, or lower this.",
            code="too-few-nodes",
            misfit=True,
        )


def load_test_waits(test: LoadTest | None) -> bool:
    """Tells whether the test waits in Pulumi's place. It can tell why a server does not start."""
    return bool(test and test.autostart)


def server_metadata(spec: Spec, pod: Pod, *, switched: bool = False, ready: str | None = None) -> Manifest:
    """`switched` marks the object that `keepFor` stops. `ready` tells Pulumi when a custom kind is up."""
    annotations = dict(spec.inference.annotations)
    annotations["pulumi.com/timeoutSeconds"] = str(
        pod.ready_s + (pod.most_replicas - 1) * (pod.startup_s + DRAIN_S)
    )
    if load_test_waits(spec.load_test):
        annotations |= NO_WAIT
    elif ready:
        annotations["pulumi.com/waitFor"] = ready
    if switched:
        annotations["pulumi.com/patchForce"] = "true"  # take back the field that `keepFor` has set
        if spec.keep_for is not None:  # removing it applies the object again, and tells the `keepFor` pod
            annotations[KEEP_FOR_ANNOTATION] = "true"
    labels = shared_labels(spec.inference, pod.name)
    return {"name": pod.name, "namespace": pod.namespace, "labels": labels, "annotations": annotations}


def service_url(namespace: str, name: str) -> str:
    return f"http://{name}.{namespace}.svc:{SERVICE_PORT}"


def scale_switch(api_version: str, plural: str, name: str, replicas: int) -> Switch:
    on, off = ({"spec": {"replicas": count}} for count in (replicas, 0))
    return Switch(api_version=api_version, resource=f"{plural}/scale", name=name, on=on, off=off)


def serve_by_deployment(spec: Spec, diagnostics: Diagnostics, compute: Compute, pod: Pod) -> Serving:
    least, most = plan_replicas(spec.inference, diagnostics, compute)
    body = {
        "replicas": None if spec.inference.autoscale else most,  # or each `up` would undo the scaling
        "selector": {"matchLabels": pod.selector},
        "strategy": update_strategy(most),
        "progressDeadlineSeconds": pod.ready_s,
        "template": pod.template,
    }
    metadata = server_metadata(spec, pod, switched=True)
    return Serving(
        workload=manifest("apps/v1", "Deployment", metadata, spec=without_empty(body)),
        selector=pod.selector,
        scale_target={"apiVersion": "apps/v1", "kind": "Deployment", "name": pod.name},
        health_path=pod.container.health_path,
        replicas=most,
        pod_labels=pod.current,
        ready_pods=least,
        switch=scale_switch("apps/v1", "deployments", pod.name, most),
    )
