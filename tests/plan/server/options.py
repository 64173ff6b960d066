"""Every option of Arena's KServe builder: how it is written here, and where it lands."""

import base64
from collections.abc import Callable
from dataclasses import dataclass, field

from tests.plan.server.servers import (
    MINE,
    container_of,
    env_of,
    mounts_of,
    pod_of,
    predictor_of,
    runner_of,
    served,
)
from tests.stacks import ROOT, the

KINDS = {
    "Deployment": None,
    "Standard container": {},
    "Standard format": {"modelFormat": "vLLM"},
    "Knative container": {"mode": "Knative"},
    "Knative format": {"mode": "Knative", "modelFormat": "vLLM"},
}
ALL = tuple(KINDS)
KSERVE, STANDARD, KNATIVE, FORMAT = (
    tuple(kind for kind in ALL if part in kind) for part in (" ", "Standard", "Knative", "format")
)


@dataclass(frozen=True)
class Option:
    flag: str  # Arena's
    keys: dict  # of `inference`
    found: Callable  # in a plan
    expected: object
    kinds: tuple = ALL  # under which it takes effect
    refused_at: str | None = None  # under the other kinds of KServe
    sections: dict = field(default_factory=dict)

    def config(self, kind):
        keys = dict(self.keys)
        if KINDS[kind] is not None:
            keys["kserve"] = KINDS[kind] | keys.get("kserve", {})
        return served(keys, **{"cluster": MINE, "resource": {"count": 3}} | self.sections)


def in_container(key):
    return lambda plan: container_of(plan)[key]


def in_predictor(key):
    return lambda plan: predictor_of(plan)[key]


def amount(name):
    return lambda plan: [container_of(plan)["resources"][side][name] for side in ("requests", "limits")]


def on_both(kind, key):
    """On the object and on its pods."""
    return lambda plan: [runner_of(plan)["metadata"][kind][key], pod_of(plan)[kind][key]]


def replicas(plan):
    spec = runner_of(plan)["spec"]
    return (
        {spec["replicas"]}
        if "replicas" in spec
        else {spec["predictor"][f"{end}Replicas"] for end in ("min", "max")}
    )


def is_public(plan):
    private = (
        runner_of(plan)["metadata"]["labels"].get("networking.knative.dev/visibility") == "cluster-local"
    )
    by_knative = (
        runner_of(plan)["metadata"]["annotations"].get("serving.kserve.io/deploymentMode") == "Knative"
    )
    balancers = [each for each in plan.server.objects if each.get("spec", {}).get("type") == "LoadBalancer"]
    return bool(balancers) or (by_knative and not private)


def mounted_file(plan):
    mount, files = mounts_of(plan)["/etc/app/settings.yaml"], the(plan.server.objects, "ConfigMap")
    assert mount["configMap"]["name"] == files["metadata"]["name"]
    return base64.b64decode(files["binaryData"][mount["subPath"]])


def port(plan):
    container = container_of(plan)
    words = container.get("args") or container["command"]
    told = int(words[words.index("--port") + 1])
    return {container["ports"][0]["containerPort"], container["readinessProbe"]["httpGet"]["port"], told}


def storage(plan):
    return container_of(plan).get("storageUri") or env_of(plan)["STORAGE_URI"]


def kserve(flag, keys, found, expected, kinds=KSERVE, refused=None):
    return Option(flag, {"kserve": keys}, found, expected, kinds, refused and f"inference.kserve.{refused}")


SHARE = {"preset": "qwen2.5-0.5b", "gpuMemory": 10}
TOLERATIONS = [
    {"key": "team", "value": "ml", "effect": "NoExecute", "operator": "Equal"},
    {"key": "spot", "operator": "Exists"},
    {"operator": "Exists"},
]
CANARY = {"maxReplicas": 2, "canary": {"trafficPercent": 10, "preset": "qwen2.5-7b-instruct-awq"}}
OPTIONS = [
    Option("--name", {"name": "chat"}, lambda plan: runner_of(plan)["metadata"]["name"], "chat"),
    Option(
        "--namespace",
        {},
        lambda plan: {each["metadata"]["namespace"] for each in plan.server.objects},
        {"team"},
    ),
    Option("--version", {"version": "v2"}, on_both("labels", "version"), ["v2", "v2"]),
    Option("--label", {"labels": ["team=ml"]}, on_both("labels", "team"), ["ml", "ml"]),
    Option("--annotation", {"annotations": ["note=a=b"]}, on_both("annotations", "note"), ["a=b", "a=b"]),
    Option("--image", {"image": "example.com/own:1"}, in_container("image"), "example.com/own:1"),
    Option("--image-pull-policy", {"imagePullPolicy": "Always"}, in_container("imagePullPolicy"), "Always"),
    Option("command", {"command": "serve 'a b'"}, in_container("command"), ["sh", "-c", "serve 'a b'"]),
    Option(
        "--shell", {"command": "serve", "shell": "bash"}, in_container("command"), ["bash", "-c", "serve"]
    ),
    Option("--env", {"env": ['NOTE=a: "b"\n---']}, lambda plan: env_of(plan)["NOTE"], 'a: "b"\n---'),
    Option("--port", {"port": 9000}, port, {9000}),
    Option("--cpu", {"cpu": "1500m"}, amount("cpu"), ["1500m", "1500m"]),
    Option("--memory", {"memory": "20Gi"}, amount("memory"), ["20Gi", "20Gi"]),
    Option(
        "--gpus",
        {"gpus": 2},
        amount("nvidia.com/gpu"),
        ["2", "2"],
        sections={"resource": {"instanceType": "g2-standard-48"}},
    ),
    Option("--gpumemory", SHARE, amount("aliyun.com/gpu-mem"), ["10", "10"]),
    Option("--gpucore", SHARE | {"gpuCore": 50}, amount("aliyun.com/gpu-core.percentage"), ["50", "50"]),
    Option(
        "--selector",
        {"nodeSelector": ["disk=ssd"]},
        lambda plan: pod_of(plan)["nodeSelector"],
        {"disk": "ssd"},
    ),
    Option(
        "--toleration",
        {"tolerations": ["team=ml:NoExecute,Equal", "spot", "all"]},
        lambda plan: pod_of(plan)["tolerations"][-3:],
        TOLERATIONS,
    ),
    Option(
        "--data",
        {"data": ["weights:/data"]},
        lambda plan: mounts_of(plan)["/data"]["persistentVolumeClaim"],
        {"claimName": "weights"},
    ),
    Option(
        "--data-dir",
        {"dataDirs": ["/mnt/ssd:/ssd"]},
        lambda plan: mounts_of(plan)["/ssd"]["hostPath"]["path"],
        "/mnt/ssd",
    ),
    Option(
        "--config-file",
        {"configFiles": ["Pulumi.yaml:/etc/app/settings.yaml"]},
        mounted_file,
        (ROOT / "Pulumi.yaml").read_bytes(),
    ),
    Option("--replicas", {"replicas": 2}, replicas, {2}),
    Option(
        "--enable-istio",
        {"istio": True, "version": "v1"},
        lambda plan: pod_of(plan)["labels"]["sidecar.istio.io/inject"],
        "true",
    ),
    Option("--expose-service", {"expose": True, "unauthenticated": True}, is_public, True),
    Option("no --expose-service", {}, is_public, False),
    kserve(
        "--model-format",
        {"modelFormat": "huggingface:1"},
        in_container("modelFormat"),
        {"name": "huggingface", "version": "1"},
    ),
    Option(
        "--runtime",
        {"kserve": {"runtime": "mine"}, "maxModelLen": None},
        in_container("runtime"),
        "mine",
        FORMAT,
        "inference.kserve.runtime",
    ),
    kserve(
        "--runtime-version",
        {"runtimeVersion": "v0.19.0"},
        in_container("runtimeVersion"),
        "v0.19.0",
        FORMAT,
        "runtimeVersion",
    ),
    Option(
        "--protocol-version",
        {"kserve": {"runtime": "mine", "protocolVersion": "grpc-v2"}, "maxModelLen": None},
        in_container("protocolVersion"),
        "grpc-v2",
        FORMAT,
        "inference.kserve.protocolVersion",
    ),
    kserve(
        "--protocol-version of huggingface",
        {"modelFormat": "huggingface", "protocolVersion": "v2"},
        in_container("protocolVersion"),
        "v2",
    ),
    kserve("--storage-uri", {"storageUri": "gs://bucket/model"}, storage, "gs://bucket/model"),
    kserve("--min-replicas", {"minReplicas": 2}, in_predictor("minReplicas"), 2),
    kserve("--min-replicas 0", {"minReplicas": 0}, in_predictor("minReplicas"), 0, KNATIVE, "minReplicas"),
    kserve("--max-replicas", {"maxReplicas": 2}, in_predictor("maxReplicas"), 2),
    kserve("--scale-target", {"scaleTarget": 60}, in_predictor("scaleTarget"), 60),
    kserve("--scale-metric cpu", {"scaleMetric": "cpu"}, in_predictor("scaleMetric"), "cpu"),
    kserve(
        "--scale-metric memory",
        {"scaleMetric": "memory", "scaleTarget": 70},
        in_predictor("scaleMetric"),
        "memory",
        STANDARD,
        "scaleMetric",
    ),
    kserve(
        "--scale-metric rps",
        {"scaleMetric": "rps"},
        in_predictor("scaleMetric"),
        "rps",
        KNATIVE,
        "scaleMetric",
    ),
    kserve(
        "--container-concurrency",
        {"containerConcurrency": 8},
        in_predictor("containerConcurrency"),
        8,
        KNATIVE,
        "containerConcurrency",
    ),
    kserve("--timeout", {"timeout": "2m"}, in_predictor("timeout"), 120, KNATIVE, "timeout"),
    kserve("--canary-traffic-percent", CANARY, in_predictor("canaryTrafficPercent"), 10, KNATIVE, "canary"),
]
TAKING_EFFECT = [(option, kind) for option in OPTIONS for kind in option.kinds]
REFUSED = [(option, kind) for option in OPTIONS for kind in KSERVE if kind not in option.kinds]


def ids(cases):
    return [f"{option.flag}, {kind}" for option, kind in cases]
