"""How clients reach the server: its Service, and who may call it."""

from servefit.plan.compute.compute import Compute
from servefit.plan.context import Context
from servefit.plan.manifests import Manifest, manifest, without_empty
from servefit.plan.server.pod import Pod
from servefit.plan.server.serving import SERVICE_PORT, server_metadata
from servefit.plan.server.startup import own_operation, requires_key
from servefit.spec.stack import Spec

# Each cloud ignores the others', so a cluster of the user's gets them all.
INTERNAL_ANNOTATIONS = {
    "gke": {"networking.gke.io/load-balancer-type": "Internal"},
    "aks": {"service.beta.kubernetes.io/azure-load-balancer-internal": "true"},
    "eks": {
        "service.beta.kubernetes.io/aws-load-balancer-internal": "true",
        "service.beta.kubernetes.io/aws-load-balancer-scheme": "internal",
    },
}


def client_service(spec: Spec, pod: Pod, name: str, selector: dict[str, str], port: int) -> Manifest:
    inference = spec.inference
    metadata: Manifest = server_metadata(spec, pod) | {"name": name}
    if inference.expose == "internal":
        for provider in [spec.cluster.provider] if spec.cluster.cloud else list(INTERNAL_ANNOTATIONS):
            metadata["annotations"] |= INTERNAL_ANNOTATIONS[provider]
    body = {
        "type": "LoadBalancer" if inference.expose else "ClusterIP",
        "selector": selector,
        "ports": [{"name": "http", "port": SERVICE_PORT, "targetPort": port}],
        "loadBalancerSourceRanges": list(inference.source_ranges),
    }
    return manifest("v1", "Service", metadata, spec=without_empty(body))


def check_exposure(context: Context, compute: Compute) -> None:
    """Reports a server that would be open by accident, and the keys that Knative's own proxy rules out."""
    spec, inference, diagnostics = context.spec, context.spec.inference, context.diagnostics
    operation, instead = own_operation(inference, compute), "To leave it open, set `unauthenticated: true`."
    if requires_key(inference) and not spec.api_key:
        message = f"needs a key. Set one with `pulumi config set --secret servefit:apiKey`. {instead}"
        diagnostics.error("inference.expose", message, code="open-server")
    elif (
        requires_key(inference)
        and inference.routing == "service"
        and not (operation.key_variable or operation.key_flag)
    ):
        message = (
            "servefit cannot make this server require the key. For vLLM or SGLang, set `routing: least-busy`, "
            "and the router requires it. If your server checks a key by itself, set `unauthenticated: true`."
        )
        diagnostics.error("inference.expose", message, code="open-server")
    elif inference.expose is True and not inference.source_ranges:
        message = (
            "anyone who finds the address can use the server."
            if inference.unauthenticated
            else "the key crosses the internet without TLS. Put a gateway with TLS before `expose: internal`."
        )
        diagnostics.warn(
            "inference.expose", f"{message} `sourceRanges` limits who can reach it.", code="public-server"
        )
    for_a_service = {
        "routing": inference.routing != "service",
        "autoscale": inference.autoscale,
        "serviceName": inference.service_name,
        "sourceRanges": inference.source_ranges,
        "expose": inference.expose == "internal",
    }
    for key in filter(for_a_service.get, for_a_service) if spec.inference.uses_knative else ():
        message = (
            "Knative routes, scales and exposes by itself. Use KServe's `mode: Standard`, or remove this."
        )
        diagnostics.error(f"inference.{key}", message, code="key-conflict")
    if inference.service_name in [f"{context.server_name}-{end}" for end in ("replicas", "predictor", "lws")]:
        diagnostics.error(
            "inference.serviceName",
            "another Service of the server has it. Choose another.",
            code="key-conflict",
        )
