"""Serving through a Deployment, and what it shares with a LeaderWorkerSet and KServe."""

from dataclasses import dataclass, field
from typing import Any

from servefit.load.config.cluster import KEEP_FOR_ANNOTATION, Switch
from servefit.plan.manifests import NO_WAIT, Manifest, manifest
from servefit.plan.server.pod import Pod, shared_labels
from servefit.plan.server.startup import NODE_AND_IMAGE_S
from servefit.plan.sizing.compute import Compute
from servefit.problems import Diagnostics
from servefit.spec.cluster import AddOn
from servefit.spec.inference import Inference
from servefit.spec.load_test import LoadTest
from servefit.spec.stack import Spec

SERVICE_PORT = 80


@dataclass(frozen=True)
class Serving:
    objects: tuple[Manifest, ...]  # of the role `server`, first the one that runs the pods
    url: str  # inside the cluster, with any path prefix
    health_path: str | None
    replicas: int  # the most that run, and are billed, at once
    pod_labels: dict[str, str]  # of the pods that the test waits for
    ready_pods: int
    switch: Switch | None  # None where the server stops by itself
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


def ready_seconds(pod: Pod) -> int:
    return pod.queue_s + NODE_AND_IMAGE_S + pod.startup_s


def default_replicas(inference: Inference, compute: Compute) -> int:
    """Returns as many as the nodes hold, or one for each node where GPUs are shared with others."""
    return compute.count if inference.gpu_memory else compute.capacity


def plan_replicas(inference: Inference, diagnostics: Diagnostics, compute: Compute) -> int:
    replicas = inference.replicas or default_replicas(inference, compute)
    check_pool_holds(diagnostics, compute, replicas, "inference.replicas")
    return replicas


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
    annotations["pulumi.com/timeoutSeconds"] = str(ready_seconds(pod))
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


def service(spec: Spec, pod: Pod, selector: dict[str, str]) -> Manifest:
    body = {
        "type": "LoadBalancer" if spec.inference.expose else "ClusterIP",
        "selector": selector,
        "ports": [{"name": "http", "port": SERVICE_PORT, "targetPort": pod.container.port}],
    }
    return manifest("v1", "Service", server_metadata(spec, pod), spec=body)


def service_url(namespace: str, name: str) -> str:
    return f"http://{name}.{namespace}.svc:{SERVICE_PORT}"


def scale_switch(api_version: str, plural: str, name: str, replicas: int) -> Switch:
    on, off = ({"spec": {"replicas": count}} for count in (replicas, 0))
    return Switch(api_version=api_version, resource=f"{plural}/scale", name=name, on=on, off=off)


def serve_by_deployment(spec: Spec, diagnostics: Diagnostics, compute: Compute, pod: Pod) -> Serving:
    replicas = plan_replicas(spec.inference, diagnostics, compute)
    body = {
        "replicas": replicas,
        "selector": {"matchLabels": pod.selector},
        "strategy": {"type": "Recreate"},  # a rolling update would wait for the GPU that the old pod holds
        "progressDeadlineSeconds": ready_seconds(pod),
        "template": pod.template,
    }
    deployment = manifest("apps/v1", "Deployment", server_metadata(spec, pod, switched=True), spec=body)
    return Serving(
        objects=(deployment, service(spec, pod, pod.selector)),
        url=service_url(pod.namespace, pod.name),
        health_path=pod.container.health_path,
        replicas=replicas,
        pod_labels=pod.current,
        ready_pods=replicas,
        switch=scale_switch("apps/v1", "deployments", pod.name, replicas),
    )
