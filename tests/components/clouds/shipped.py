"""Every shipped cloud stack under mocks, and what the clouds' resources have in common."""

import functools
from dataclasses import dataclass

import pytest
from pulumi.runtime.rpc import is_rpc_secret

from servefit.spec.kubernetes import Taint
from servefit.stackfile.config import parse_config
from servefit.testing import Registered, aks
from tests.components.clouds import gke
from tests.stacks import SHIPPED, shipped_config

CLOUDS = {"aks": aks, "gke": gke}
CONFIGS = {file.stem.removeprefix("Pulumi."): shipped_config(file) for file in SHIPPED}
PROVIDERS = {name: parse_config(config).cluster.provider for name, config in CONFIGS.items()}
STACKS = [name for name, provider in PROVIDERS.items() if provider in CLOUDS]
GKE_EFFECTS = {
    "NO_SCHEDULE": "NoSchedule",
    "NO_EXECUTE": "NoExecute",
    "PREFER_NO_SCHEDULE": "PreferNoSchedule",
}
POD_KEYS = ("containers", "volumes", "nodeSelector", "tolerations", "affinity", "enableServiceLinks")
MODEL_KEYS = ("modelFormat", "runtime", "runtimeVersion", "protocolVersion", "storageUri", "storage")

each_stack = pytest.mark.parametrize("stack", STACKS)


def cloud_of(stack):
    return CLOUDS[PROVIDERS[stack]]


@functools.cache
def program_of(stack, preview=False):
    program = cloud_of(stack).run(CONFIGS[stack], stack=stack, preview=preview)
    assert program.error is None
    return program


@dataclass
class Nodes:
    """A pool, read from what its cloud is sent, with the taints that the cloud adds by itself."""

    resource: Registered
    machine_type: str
    count: int
    least: int
    most: int
    disk_gib: int
    labels: dict
    taints: list[Taint]


def pools_of(program):
    """Locust's and the server's."""
    pools = [*map(_on_aks, program.of_type(":AgentPool")), *map(_on_gke, program.of_type(":NodePool"))]
    return sorted(pools, key=lambda pool: not pool.labels["servefit.dev/pool"].startswith("load"))


def _on_aks(resource):
    pool = revealed(resource.inputs)
    spot = ["kubernetes.azure.com/scalesetpriority=spot"] if pool.get("scaleSetPriority") == "Spot" else []
    taints = list(dict.fromkeys(map(Taint.model_validate, [*pool["nodeTaints"], *spot])))
    sizes = (pool.get(key, pool["count"]) for key in ("count", "minCount", "maxCount"))
    return Nodes(resource, pool["vmSize"], *sizes, pool["osDiskSizeGB"], pool["nodeLabels"], taints)


def _on_gke(resource):
    pool = revealed(resource.inputs)
    nodes, scaling = pool["nodeConfig"], pool.get("autoscaling", {})
    count = (pool.get("nodeCount") or pool["initialNodeCount"]) * len(pool["nodeLocations"])
    taints = [Taint(**each | {"effect": GKE_EFFECTS[each["effect"]]}) for each in nodes["taints"]]
    taints += [Taint(key="nvidia.com/gpu", value="present")] if nodes.get("guestAccelerators") else []
    sizes = (scaling.get(key, count) for key in ("totalMinNodeCount", "totalMaxNodeCount"))
    machine_type, unique = nodes["machineType"], list(dict.fromkeys(taints))
    return Nodes(resource, machine_type, count, *sizes, nodes["diskSizeGb"], nodes["labels"], unique)


def server_of(program):
    kinds = ("Deployment", "LeaderWorkerSet", "InferenceService")
    (found,) = (
        each
        for each in program.resources
        if each.inputs.get("kind") in kinds
        and "servefit.dev/server" in each.inputs["metadata"].get("labels", {})
    )
    return found


def pods_of(resource):
    """The specs of as many pods as the object can have at once. Those of KServe are as it would build them."""
    body = revealed(resource.inputs)
    spec = body["spec"]
    if body["kind"] == "LeaderWorkerSet":
        group = spec["leaderWorkerTemplate"]
        workers = [group["workerTemplate"]["spec"]] * (group["size"] - 1)
        return [group["leaderTemplate"]["spec"], *workers] * spec["replicas"]
    if body["kind"] == "InferenceService":
        predictor = spec["predictor"]
        pod = {key: predictor[key] for key in predictor if key in POD_KEYS}
        if model := predictor.get("model"):
            pod["containers"] = [
                {"name": "kserve-container"} | {k: model[k] for k in model if k not in MODEL_KEYS}
            ]
        return [pod] * predictor["maxReplicas"] * (2 if "canaryTrafficPercent" in predictor else 1)
    return [spec["template"]["spec"]] * (spec.get("parallelism") or spec.get("replicas") or 1)


def tolerates(pod, taint):
    return any(
        each["key"] == taint.key
        and each.get("effect", taint.effect) == taint.effect
        and (each.get("operator") == "Exists" or each.get("value", "") == taint.value)
        for each in pod["tolerations"]
    )


def revealed(value):
    """As a provider gets it: secrets unwrapped, and whole numbers whole."""
    return _mapped(value, lambda secret: revealed(secret["value"]))


def without_secrets(value):
    """As the state holds it in plain text."""
    return _mapped(value, lambda _: "[secret]")


def _mapped(value, on_secret):
    if is_rpc_secret(value):
        return on_secret(value)
    if isinstance(value, dict):
        return {key: _mapped(each, on_secret) for key, each in value.items()}
    if isinstance(value, list):
        return [_mapped(each, on_secret) for each in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
