"""Every shipped cloud stack before a real API server and scheduler.

The objects are those that the program registers under mocks. The nodes are fake, and made from what the cloud
is sent, so a pod is bound and never runs. Their pools' taints keep other pods off them.
"""

import contextlib

import pytest

from servefit.catalog import Catalog, allocatable
from servefit.catalog.clusters import cpu_machines
from servefit.plan.clouds.pools import POOL_LABEL
from servefit.plan.manifests import manifest
from tests.catalog.system_pods import requested_by_system_pods
from tests.components.clouds.shipped import each_stack, pods_of, pools_of, program_of, revealed, server_of
from tests.e2e.cluster.kube import DRY_RUN, apply, get, kubectl, list_of, wait_for

pytestmark = pytest.mark.usefixtures("add_ons")
MACHINES = {
    each.name: each for each in (*Catalog().machines.values(), *cpu_machines("gcp"), *cpu_machines("azure"))
}
GPU = "nvidia.com/gpu"
BINDING_S = 300
CLOUDS_OWN_KINDS = ("PodMonitoring", "PodMonitor")  # the test cluster lacks their CRDs


def nodes_of(pool, less=None):
    """With what is left after the cloud's share and its DaemonSets. `less` takes more away."""
    machine = MACHINES[pool.machine_type]
    room, (cpu, gib) = allocatable(machine, pool.disk_gib), requested_by_system_pods(machine)
    left = {
        "cpu": f"{int((room.cpu - cpu) * 1000)}m",
        "memory": f"{int((room.memory_gib - gib) * 1024)}Mi",
        "ephemeral-storage": f"{int(room.disk_gib)}Gi",
        GPU: str(machine.gpu_count),
        "pods": "110",
    } | (less or {})
    names = [f"{pool.labels[POOL_LABEL]}-{index}" for index in range(pool.count)]
    return [
        manifest(
            "v1",
            "Node",
            {"name": name, "labels": pool.labels | {"kubernetes.io/hostname": name}},
            spec={"taints": [taint.model_dump() for taint in pool.taints]},
            status={"capacity": left, "allocatable": left},
        )
        for name in names
    ]


def names_of(nodes):
    return {node["metadata"]["name"] for node in nodes}


def bare_pods(resource, role, namespace):
    """In place of a controller that the test cluster lacks."""
    return [
        manifest("v1", "Pod", {"name": f"{role}-{index}", "namespace": namespace}, spec=spec)
        for index, spec in enumerate(pods_of(resource))
    ]


def is_router(body):
    """It gets only a dry run, since it belongs on the cloud's system node, which has no stand-in here."""
    return body["kind"] == "Deployment" and "servefit.dev/router" in body["metadata"].get("labels", {})


@contextlib.contextmanager
def deployed(program, nodes):
    """Yields the stack's namespace, once all its objects are in it."""
    objects = [each for each in revealed(program.manifests) if each["kind"] not in CLOUDS_OWN_KINDS]
    for each in objects:
        each["metadata"].pop("ownerReferences", None)  # no object has a mock's uid, so it would be collected
    namespace = program.outputs["namespace"]
    own = [each for each in objects if each["metadata"].get("namespace") == namespace and not is_router(each)]
    for scaler in (each for each in own if each["kind"] == "ScaledObject"):
        scaler["spec"]["minReplicaCount"] = scaler["spec"]["maxReplicaCount"]  # so KEDA makes every replica
    elsewhere = [each for each in objects if each not in own]
    server = server_of(program)
    on_knative = server.inputs["metadata"]["annotations"].get("serving.kserve.io/deploymentMode") == "Knative"
    pods = bare_pods(server, "server", namespace) if on_knative else []
    pods += [pod for each in program.of_type(":DaemonSet") for pod in bare_pods(each, "plugin", namespace)]
    try:
        kubectl("create", "--filename=-", given=list_of(nodes))  # `apply` would drop their status
        kubectl("create", "namespace", namespace)
        wait_for(lambda: get("serviceaccounts", namespace, "--field-selector=metadata.name=default")["items"])
        for each in elsewhere:
            if each["kind"] == "Namespace" and each["metadata"]["name"] != namespace:
                apply(each)  # an add-on's, which even a dry run of its objects needs
        apply(list_of(elsewhere), DRY_RUN)
        apply(list_of([*own, *pods]))
        yield namespace
    finally:
        # Deleting the namespace first would wait a minute for a kubelet to end the bound pods.
        inside = ("--all", f"--namespace={namespace}", "--wait=false")
        kinds = "scaledobjects,inferenceservices,leaderworkersets,statefulsets,deployments,replicasets,jobs"
        kubectl("delete", kinds, *inside, "--ignore-not-found")
        kubectl("delete", "nodes", *names_of(nodes), "--ignore-not-found")
        kubectl("delete", "pods", *inside, "--force", "--ignore-not-found")
        kubectl("delete", "namespace", namespace, "--ignore-not-found")


def role_of(pod):
    containers = {each["name"] for each in pod["spec"]["containers"]}
    return next(iter(containers & {"locust", "keep-for", "device-plugin"}), "server")


def judged(namespace, count):
    """The pods by role, once the scheduler has bound or turned down that many."""

    def find():
        pods = get("pods", namespace)["items"]
        return len(pods) == count and all(pod["status"].get("conditions") for pod in pods) and pods

    pods = wait_for(find, BINDING_S)
    return {role: [pod for pod in pods if role_of(pod) == role] for role in map(role_of, pods)}


def pod_count(program):
    kinds = (":Deployment", ":LeaderWorkerSet", ":InferenceService", ":Job", ":DaemonSet")
    added = sum(
        revealed(each.inputs)["spec"]["maxReplicaCount"] - 1 for each in program.of_type(":ScaledObject")
    )
    return added + sum(len(pods_of(each)) for each in program.of_type(kinds) if not is_router(each.inputs))


@each_stack
def test_the_objects_are_accepted_and_every_pod_is_bound_to_its_own_pool(stack):
    program = program_of(stack)
    load, gpus = map(nodes_of, pools_of(program))
    with deployed(program, [*load, *gpus]) as namespace:
        pods = judged(namespace, pod_count(program))
    places = {role: {pod["spec"].get("nodeName") for pod in found} for role, found in pods.items()}
    assert places["server"] == names_of(gpus)  # so no GPU node is paid for in vain
    assert places["locust"] == names_of(load)
    assert places.get("keep-for", set()) <= names_of(load)  # beside a canary, Knative does its job
    assert ("device-plugin" in places) == stack.endswith("-aks")
    assert places.get("device-plugin", set()) <= names_of(gpus)  # one pod stands for the DaemonSet


@pytest.mark.parametrize(("resource", "amount"), [(GPU, "1"), ("ephemeral-storage", "100Gi")])
def test_the_same_check_turns_down_a_node_that_is_too_small(resource, amount):
    program = program_of("llama-3.3-70b-aks")
    load, gpus = pools_of(program)
    with deployed(program, [*nodes_of(load), *nodes_of(gpus, {resource: amount})]) as namespace:
        (server,) = judged(namespace, pod_count(program))["server"]
    assert "nodeName" not in server["spec"]
    assert f"Insufficient {resource}" in server["status"]["conditions"][0]["message"]
