"""Configs for each way of serving, and ways into what they plan."""

from tests.stacks import config_of, plan_of

MINE = {"namespace": "team"}
GKE = {"cluster": {"provider": "gke", "location": "us-central1-a"}, "gcp:project": "my-project"}
BIG = {"instanceType": "a3-highgpu-8g", "count": 2, "spot": True}
TOO_BIG_FOR_A_NODE = {"preset": "deepseek-r1", "maxModelLen": 8192}
SERVER_ARGS = {"preset": "qwen2.5-7b-instruct", "instance_type": "g2-standard-8", "max_model_len": 4096}
TRITON = {
    "engine": "triton",
    "maxModelLen": None,
    "triton": {"backend": "vllm", "modelRepository": "/models", "modelName": "chat"},
}
LLAMA = {"engine": "llama.cpp", "gguf": "Qwen/Qwen2.5-7B-Instruct-GGUF:Q8_0"}


def served(inference=None, /, **sections):
    return config_of(inference=inference or {}, **sections)


def by_kserve(kserve=None, inference=None, /, **sections):
    return served({"kserve": kserve or {}, **(inference or {})}, **sections)


def across_nodes(inference=None, /, **sections):
    return served(TOO_BIG_FOR_A_NODE | (inference or {}), **{"resource": BIG} | sections)


def runner_of(plan):
    """The Deployment, LeaderWorkerSet or InferenceService."""
    return plan.server.workload


def predictor_of(plan):
    return runner_of(plan)["spec"]["predictor"]


def pod_of(plan):
    """A pod's spec, with its labels and annotations beside the rest, as a predictor has them."""
    spec = runner_of(plan)["spec"]
    if "predictor" in spec:
        return spec["predictor"]
    template = spec.get("template") or spec["leaderWorkerTemplate"]["leaderTemplate"]
    return template["spec"] | template["metadata"]


def container_of(plan):
    pod = pod_of(plan)
    return pod.get("model") or pod["containers"][0]


def env_of(plan):
    return {each["name"]: each.get("value", each.get("valueFrom")) for each in container_of(plan)["env"]}


def mounts_of(plan):
    """Each mount with its volume, by path."""
    volumes = {each["name"]: each for each in pod_of(plan)["volumes"]}
    return {each["mountPath"]: volumes[each["name"]] | each for each in container_of(plan)["volumeMounts"]}


def flags_in(words):
    """Each flag's value, or True."""
    after = [*words[1:], "--"]
    pairs = zip(words, after, strict=True)
    return {word: value.startswith("--") or value for word, value in pairs if word.startswith("--")}


def flags_of(config):
    container = container_of(plan_of(config))
    return flags_in([*container.get("command", []), *container.get("args", [])])
