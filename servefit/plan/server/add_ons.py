"""The controllers that a stack installs on its cluster, as Helm charts at pinned versions.

None tolerates a taint, so all run on the CPU pool and keep no GPU node alive.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from servefit.engines.runtimes import KSERVE_VERSION
from servefit.plan.manifests import Manifest, manifest
from servefit.plan.model.weights import copied_folders
from servefit.problems import Diagnostics
from servefit.spec.cluster import AddOn
from servefit.spec.kserve import LONGEST_TIMEOUT_S
from servefit.spec.stack import Spec

KNATIVE_VERSION = "1.21.1"
VERSIONS: dict[AddOn, str] = {
    "cert-manager": "v1.17.0",
    "knative": f"v{KNATIVE_VERSION}",
    "kserve": KSERVE_VERSION,
    "leaderworkerset": "0.10.0",
    "keda": "2.20.2",
}
KNATIVE_FEATURES = (
    *("nodeselector", "tolerations", "volumes-hostpath"),
    *("persistent-volume-claim", "persistent-volume-write"),
)
DOWNLOADER_MEMORY = "8Gi"  # the chart's 1Gi is too little for a large model


@dataclass(frozen=True)
class Chart:
    name: str  # of its release
    chart: str
    version: str
    namespace: str
    values: dict[str, Any] = field(default_factory=dict)
    repository: str | None = None


@dataclass(frozen=True)
class AddOnPlan:
    steps: tuple[Chart | Manifest, ...] = ()  # each needs the one before
    retained: bool = False  # on a cluster of the user's, others may have come to rely on them
    notes: tuple[str, ...] = ()


def installs(spec: Spec, needed: Iterable[AddOn]) -> list[AddOn]:
    """Returns the add-ons in the order of installation. KServe looks for Knative once, when it starts."""
    default = needed if spec.cluster.is_new else ()
    chosen = set(default if spec.cluster.install is None else spec.cluster.install)
    return [name for name in VERSIONS if name in chosen]


def plan_add_ons(spec: Spec, diagnostics: Diagnostics, needed: tuple[AddOn, ...]) -> AddOnPlan:
    chosen, ours = installs(spec, needed), spec.cluster.is_new
    required = {*needed, *(["cert-manager"] if "kserve" in chosen else [])}
    missing = ", ".join(name for name in VERSIONS if name in required and name not in chosen)
    if missing and ours:
        message = f"a new cluster lacks {missing}, which this stack needs. Add that, or remove this key."
        diagnostics.error("cluster.install", message, code="missing-add-on")
    notes = (
        [f"Needs {missing} on your cluster. `cluster.install` can add what is missing."] if missing else []
    )
    if chosen:
        listed = ", ".join(f"{name} {VERSIONS[name]}" for name in chosen)
        notes.append(f"Installs {listed}" + ("." if ours else ", which `destroy` leaves on your cluster."))
    return AddOnPlan(tuple(step for name in chosen for step in _STEPS[name](spec)), not ours, tuple(notes))


def _cert_manager(_: Spec) -> list[Chart | Manifest]:
    values, version = {"crds": {"enabled": True}}, VERSIONS["cert-manager"]
    return [
        Chart("cert-manager", "cert-manager", version, "cert-manager", values, "https://charts.jetstack.io")
    ]


def _knative(spec: Spec) -> list[Chart | Manifest]:
    name, namespace, public = "knative-operator", "knative-serving", spec.inference.expose
    copies = any(adapter.image for adapter in spec.inference.adapters) or bool(copied_folders(spec.inference))
    features = (*KNATIVE_FEATURES, "init-containers") if copies else KNATIVE_FEATURES
    config = {
        "network": {"ingress-class": "kourier.ingress.networking.knative.dev"},
        "features": {f"kubernetes.podspec-{feature}": "enabled" for feature in features},
        "defaults": {"max-revision-timeout-seconds": str(LONGEST_TIMEOUT_S)},
    }
    settings = {
        "version": KNATIVE_VERSION,
        "ingress": {"kourier": {"enabled": True, "service-type": "LoadBalancer" if public else "ClusterIP"}},
        # Without a domain, Knative keeps every route inside the cluster.
        "config": config | ({"domain": {"example.com": ""}} if public else {}),
    }
    metadata = {
        "name": namespace,
        "namespace": namespace,
        "annotations": {"pulumi.com/waitFor": "condition=Ready"},
    }
    return [
        Chart(name, name, VERSIONS["knative"], name, repository="https://knative.github.io/operator"),
        manifest("v1", "Namespace", {"name": namespace}),
        manifest("operator.knative.dev/v1beta1", "KnativeServing", metadata, spec=settings),
    ]


def _kserve(_: Spec) -> list[Chart | Manifest]:
    gateway = {"disableIngressCreation": True, "disableIstioVirtualHost": True}
    charts: dict[str, dict[str, Any]] = {
        "kserve-crd": {},
        "kserve-resources": {
            "controller": {"deploymentMode": "Standard", "gateway": gateway},
            "storage": {"resources": {"limits": {"memory": DOWNLOADER_MEMORY}}},
        },
        "kserve-runtime-configs": {"servingruntime": {"enabled": True}},
    }
    return [
        Chart(
            name,
            f"oci://ghcr.io/kserve/charts/{name}",
            KSERVE_VERSION,
            "kserve",
            {"kserve": values} if values else {},
        )
        for name, values in charts.items()
    ]


def _leader_worker_set(_: Spec) -> list[Chart | Manifest]:
    # The chart asks for a whole CPU, which a small node does not have free.
    values = {"resources": {"requests": {"cpu": "100m", "memory": "256Mi"}}}
    return [
        Chart(
            "lws", "oci://registry.k8s.io/lws/charts/lws", VERSIONS["leaderworkerset"], "lws-system", values
        )
    ]


def _keda(_: Spec) -> list[Chart | Manifest]:
    values = {"webhooks": {"enabled": False}}
    return [Chart("keda", "keda", VERSIONS["keda"], "keda", values, "https://kedacore.github.io/charts")]


_STEPS: dict[AddOn, Callable[[Spec], list[Chart | Manifest]]] = {
    "cert-manager": _cert_manager,
    "knative": _knative,
    "kserve": _kserve,
    "leaderworkerset": _leader_worker_set,
    "keda": _keda,
}
