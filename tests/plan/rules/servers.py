"""Every kind of server, with a load test and `keepFor`."""

from servefit.plan.objects import all_objects
from servefit.plan.patches.workloads import pods_in
from tests.plan.server.servers import BIG, TOO_BIG_FOR_A_NODE
from tests.stacks import LOAD_TEST, ON_A_CLUSTER, config_of, plan_of

TESTED = ON_A_CLUSTER | {"loadTest": LOAD_TEST, "keepFor": "10m"}
OWN_POD = {
    "spec": {"containers": [{"name": "mine", "image": "example.com/a:1", "ports": [{"containerPort": 80}]}]}
}
KINDS = {
    "Deployment": {},
    "LeaderWorkerSet": {
        "resource": BIG,
        "inference": TOO_BIG_FOR_A_NODE,
    },
    "KServe": {"inference": {"kserve": {}}},
    "KServe runtime": {"inference": {"kserve": {"modelFormat": "huggingface"}}},
    "Knative": {"inference": {"kserve": {"mode": "Knative"}}},
    "template": {"inference": {"preset": None, "maxModelLen": None, "template": OWN_POD}},
}
ON_GKE = {"cluster": {"provider": "gke", "location": "us-central1-a"}}
ON_AKS = {
    "cluster": {"provider": "aks", "location": "eastus"},
    "resource": {"instanceType": "Standard_NC24ads_A100_v4"},
}


def stack(kind="Deployment", **changes):
    sections = KINDS[kind] | {
        key: KINDS[kind].get(key, {}) | value if isinstance(value, dict) else value
        for key, value in changes.items()
    }
    return config_of(TESTED, **sections)


def planned(kind="Deployment", **changes):
    return plan_of(stack(kind, **changes))


def pods_of(plan):
    """The server's pod templates, Locust's, and that of `keepFor`."""
    keeper, *server, locust = pods_in(all_objects(plan))
    return server, locust, keeper


def main(**fields):
    return {"spec": {"containers": [{"name": "main", **fields}]}}


def sidecar(**requests):
    container = {"name": "agent", "image": "example.com/agent:1", "restartPolicy": "Always"}
    return {"spec": {"initContainers": [container | {"resources": {"requests": requests}}]}}


def admitted(objects, sender, receiver):
    """As Kubernetes decides, for two pods of one namespace."""

    def selects(holder, labels):
        return "podSelector" in holder and holder["podSelector"]["matchLabels"].items() <= labels.items()

    policies = [each["spec"] for each in objects if each["kind"] == "NetworkPolicy"]
    governing = [each for each in policies if selects(each, receiver)]
    rules = [rule for each in governing for rule in each.get("ingress", ())]
    return not governing or any(
        not rule.get("from") or any(selects(peer, sender) for peer in rule["from"]) for rule in rules
    )
