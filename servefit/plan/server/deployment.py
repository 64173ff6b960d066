"""Serving through a Deployment and a Service."""

from servefit.plan.manifests import manifest
from servefit.plan.server.pod import Pod
from servefit.plan.server.serving import (
    Serving,
    plan_replicas,
    ready_seconds,
    scale_switch,
    server_metadata,
    service,
    service_url,
)
from servefit.plan.sizing.compute import Compute
from servefit.problems import Diagnostics
from servefit.spec.stack import Spec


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
