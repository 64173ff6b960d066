"""The router that shares requests among the replicas: SMG, from its official image."""

from servefit.engines.operation import operation_of
from servefit.load.config.settings import API_KEY_VARIABLE
from servefit.plan.compute.compute import Compute
from servefit.plan.manifests import Manifest, env_from_secret, manifest, placeholder, without_empty
from servefit.plan.roles import ROLES
from servefit.plan.server.pod import Pod
from servefit.plan.server.serving import server_metadata
from servefit.plan.server.startup import DRAIN_S, STOP_HOOK, requires_key
from servefit.problems import Diagnostics
from servefit.spec.inference import Inference
from servefit.spec.routing import LEAST_MATCH, MOST_EXCESS, MOST_FACTOR
from servefit.spec.stack import Spec

VERSION = "1.13.0"
IMAGE = f"lightseekorg/smg:{VERSION}"
PORT = 30000
HEALTH_PATH = "/readiness"  # it answers 200 once a replica does
RESOURCES = {"requests": {"cpu": "1", "memory": "1Gi"}, "limits": {"cpu": "4", "memory": "4Gi"}}
POLICIES = {
    "least-busy": ("--policy=power_of_two", "--power-of-two-load-metric=least_requests"),
    "prefix": (
        *("--policy=cache_aware", f"--cache-threshold={LEAST_MATCH}"),
        *(f"--balance-abs-threshold={MOST_EXCESS}", f"--balance-rel-threshold={MOST_FACTOR}"),
    ),
}
SETTINGS = (
    "--disable-tokenizer-autoload",  # it compares text, and so needs nothing from Hugging Face
    "--worker-startup-check-interval=1",
    "--health-check-interval-secs=5",
    "--load-monitor-interval=1",  # by a reading 10 s old, new conversations all go to the same replica
    # A busy replica is to queue requests, as it does without a router, and not to have them refused.
    "--max-concurrent-requests=0",
    "--worker-wedge-secs=1800",
    "--log-level=warn",
)
NO_PREFIX_CACHE = ("--no-enable-prefix-caching", "--disable-radix-cache")


def router_command(routing: str, host: str, port: int) -> list[str]:
    return ["smg", "launch", f"--host={host}", f"--port={port}", *POLICIES[routing], *SETTINGS]


def check_routing(inference: Inference, diagnostics: Diagnostics, compute: Compute) -> None:
    """Reports a server that the router cannot serve, or cannot help."""
    engine = inference.engine if inference.template else compute.launch.engine
    form = inference.kserve.model_format if inference.kserve else None
    if not operation_of(engine or "").routable or (form and form.name.lower() != "vllm"):
        message = (
            "the router serves vLLM and SGLang, at their own paths. Name one as `engine`, or remove this."
        )
        diagnostics.error("inference.routing", message, code="engine-not-routable")
    flags = {word.partition("=")[0].replace("_", "-") for word in inference.extra_args}
    if inference.adapters or "--lora-modules" in flags:
        message = (
            "the router knows only the model's own name, so no adapter could be reached. Remove one of them."
        )
        diagnostics.error("inference.routing", message, code="key-conflict")
    if inference.routing == "prefix" and flags.intersection(NO_PREFIX_CACHE):
        message = "`extraArgs` turns off the cache that it routes by. Remove that flag, or use `least-busy`."
        diagnostics.error("inference.routing", message, code="key-conflict")


def router_selector(pod: Pod) -> dict[str, str]:
    return {ROLES["router"].label: pod.name}


def router_objects(spec: Spec, pod: Pod, replicas: dict[str, str]) -> tuple[Manifest, ...]:
    """Returns the router's Deployment, and the account with which it finds the pods labelled `replicas`."""
    name, rbac = f"{pod.name}-router", "rbac.authorization.k8s.io"
    labels = {"app.kubernetes.io/managed-by": "servefit", **router_selector(pod)}
    metadata = {"name": name, "namespace": pod.namespace, "labels": labels}
    secret = {"servefit.dev/secret": placeholder("secret_uid")} if requires_key(spec.inference) else {}
    pods = {
        "serviceAccountName": name,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": DRAIN_S,
        "imagePullSecrets": [{"name": each} for each in spec.inference.image_pull_secrets],
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 65532,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [_container(spec.inference, pod, replicas)],
        "volumes": [{"name": "tmp", "emptyDir": {}}],
    }
    body = {
        "replicas": 1,  # it remembers in memory which replica has which prefix
        "selector": {"matchLabels": router_selector(pod)},
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
        "progressDeadlineSeconds": pod.ready_s,
        "template": {
            "metadata": without_empty({"labels": labels, "annotations": secret}),
            "spec": without_empty(pods),
        },
    }
    waiting = {
        key: value for key, value in server_metadata(spec, pod)["annotations"].items() if "pulumi.com/" in key
    }
    rule = {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch"]}
    return (
        manifest("apps/v1", "Deployment", metadata | {"annotations": waiting}, spec=body),
        manifest("v1", "ServiceAccount", metadata),
        manifest(f"{rbac}/v1", "Role", metadata, rules=[rule]),
        manifest(
            f"{rbac}/v1",
            "RoleBinding",
            metadata,
            roleRef={"apiGroup": rbac, "kind": "Role", "name": name},
            subjects=[{"kind": "ServiceAccount", "name": name, "namespace": pod.namespace}],
        ),
    )


def _container(inference: Inference, pod: Pod, replicas: dict[str, str]) -> Manifest:
    command = [
        *router_command(inference.routing, "0.0.0.0", PORT),
        f"--shutdown-grace-period-secs={DRAIN_S}",
        "--service-discovery",
        f"--service-discovery-namespace={pod.namespace}",
        f"--service-discovery-port={pod.container.port}",
        *("--selector", *(f"{key}={value}" for key, value in replicas.items())),
    ]
    env = []
    if requires_key(inference):
        command.append(f"--api-key=$({API_KEY_VARIABLE})")
        env.append(env_from_secret(API_KEY_VARIABLE, pod.secrets.name, API_KEY_VARIABLE))
    container = {
        "name": "router",
        "image": inference.router_image or IMAGE,
        "imagePullPolicy": "IfNotPresent",
        "command": command,
        "env": env,
        "ports": [{"name": "http", "containerPort": PORT}],
        "readinessProbe": {
            "httpGet": {"path": HEALTH_PATH, "port": PORT},
            "periodSeconds": 2,
            "timeoutSeconds": 10,
        },
        "lifecycle": STOP_HOOK,
        "resources": RESOURCES,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
    }
    return without_empty(container)
