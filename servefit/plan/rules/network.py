"""NetworkPolicies that admit only the test's own traffic. They leave outgoing traffic alone."""

from collections.abc import Mapping

from servefit.plan.manifests import Manifest, manifest
from servefit.plan.server.identity import SERVER_LABEL
from servefit.problems import Diagnostics
from servefit.spec.stack import Spec

PATH = "cluster.networkPolicy"
LOAD_LABEL = "servefit.dev/load-test"
KEEP_FOR_LABEL = "servefit.dev/keep-for"
# Where Knative's activator, its autoscaler and its usual gateways run.
KNATIVE_NAMESPACES = ["knative-serving", "kourier-system", "istio-system"]


def server_policy(spec: Spec, namespace: str, name: str, load_name: str) -> Manifest:
    """The server's own pods are admitted too, since a replica may span nodes."""
    peers = [_pods({SERVER_LABEL: name}), _pods({LOAD_LABEL: load_name})]
    if uses_knative(spec):
        named = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": KNATIVE_NAMESPACES}
        peers.append({"namespaceSelector": {"matchExpressions": [named]}})
    return _policy(namespace, name, {SERVER_LABEL: name}, peers)


def load_policy(namespace: str, name: str) -> Manifest:
    return _policy(namespace, name, {LOAD_LABEL: name}, [_pods({LOAD_LABEL: name})])


def keep_for_policy(namespace: str, load_name: str) -> Manifest:
    return _policy(namespace, f"{load_name}-keep", {KEEP_FOR_LABEL: load_name}, [])


def _pods(labels: Mapping[str, str]) -> Manifest:
    return {"podSelector": {"matchLabels": dict(labels)}}


def _policy(namespace: str, name: str, labels: Mapping[str, str], peers: list[Manifest]) -> Manifest:
    # A rule with no peers would admit everyone.
    spec = _pods(labels) | {"policyTypes": ["Ingress"]} | ({"ingress": [{"from": peers}]} if peers else {})
    return manifest(
        "networking.k8s.io/v1", "NetworkPolicy", {"name": name, "namespace": namespace}, spec=spec
    )


def uses_knative(spec: Spec) -> bool:
    return bool(spec.inference.kserve and spec.inference.kserve.mode == "Knative")


def check_policy(spec: Spec, diagnostics: Diagnostics) -> None:
    if spec.inference.expose:
        diagnostics.error(
            PATH, "would shut out the clients that `inference.expose` is for. Remove one of them."
        )
    if uses_knative(spec):
        diagnostics.warn(
            PATH,
            "requests reach the server through Knative's gateway, which any pod in the cluster can use. "
            "To admit only the test, use `mode: Standard`.",
        )
