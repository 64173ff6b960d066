"""Serving a model that is larger than a node: one pod on each node, in a LeaderWorkerSet."""

import copy

from servefit.engines import ENGINES
from servefit.plan.compute.compute import Compute
from servefit.plan.manifests import Manifest, manifest, without_empty
from servefit.plan.server.pod import Pod
from servefit.plan.server.serving import (
    Serving,
    plan_replicas,
    scale_switch,
    server_metadata,
)
from servefit.problems import Diagnostics
from servefit.spec.inference import Inference
from servefit.spec.stack import Spec

API_VERSION = "leaderworkerset.x-k8s.io/v1"
LEADERS = {"leaderworkerset.sigs.k8s.io/worker-index": "0"}
LONGEST_STATEFUL_SET = 52  # its name and a hash make one label


def serve_across_nodes(spec: Spec, diagnostics: Diagnostics, compute: Compute, pod: Pod) -> Serving:
    (least, replicas), nodes = plan_replicas(spec.inference, diagnostics, compute), compute.nodes_per_replica
    name = f"{pod.name}-lws"  # its controller makes a headless Service of this name
    if (excess := len(f"{name}-{replicas - 1}") - LONGEST_STATEFUL_SET) > 0:
        message = f"on several nodes it may take {len(pod.name) - excess} characters. Shorten it."
        diagnostics.error("inference.name", message, code="name-too-long")
    leader = _member(spec.inference, compute, pod, "0")
    group = {
        "size": nodes,
        # A pod that restarts alone waits for ever for the others, which do not join a second time.
        "restartPolicy": "RecreateGroupOnPodRestart",
        "leaderTemplate": leader,
        "workerTemplate": _member(spec.inference, compute, pod, "$(LWS_WORKER_INDEX)"),
    }
    # The default rollout ends a group before it starts the next, so it needs no spare nodes.
    body = {"replicas": None if spec.inference.autoscale else replicas, "leaderWorkerTemplate": group}
    metadata = server_metadata(spec, pod, switched=True, ready="condition=Available")
    return Serving(
        workload=manifest(
            API_VERSION, "LeaderWorkerSet", metadata | {"name": name}, spec=without_empty(body)
        ),
        selector=pod.selector | LEADERS,
        scale_target={"apiVersion": API_VERSION, "kind": "LeaderWorkerSet", "name": name},
        health_path=pod.container.health_path,
        replicas=replicas,
        pod_labels=pod.current,
        ready_pods=least * nodes,
        switch=scale_switch(API_VERSION, "leaderworkersets", name, replicas),
        add_ons=("leaderworkerset",),
        notes=(f"Each replica spans {nodes} nodes, through a LeaderWorkerSet.",),
        container=leader["spec"]["containers"][0],
    )


def _member(inference: Inference, compute: Compute, pod: Pod, rank: str) -> Manifest:
    template = copy.deepcopy(pod.template)
    container, join = template["spec"]["containers"][0], ENGINES[compute.launch.engine].join
    if join and not inference.command:  # a user's command reads the LWS_ variables itself
        container["command"] += join(compute.nodes_per_replica, rank, "$(LWS_LEADER_ADDRESS)")
    if rank != "0":  # only the leader answers HTTP
        for key in ("ports", "startupProbe", "readinessProbe"):
            del container[key]
    return template
