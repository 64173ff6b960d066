"""Weights from a bucket: the init container that copies them, and the identity that it reads with.

A copy works with every engine and image, and the engine then loads it as the fit assumes. vLLM's own streamer
serves only vLLM, buffers up to 40 GB of RAM for each GPU, and needs the right to list the whole bucket.
"""

from dataclasses import dataclass, replace

from servefit.plan.context import Context
from servefit.plan.manifests import Manifest, Placement, env_list, literal, manifest, placeholder
from servefit.plan.model.weights import MODEL, Copy, copied_folders
from servefit.plan.patches.fields import DIRECTIVE
from servefit.plan.patches.patch import Patch, patches_for
from servefit.problems import Diagnostics
from servefit.spec.buckets import Folder
from servefit.spec.clouds import CLOUD_OF

IMAGE = "rclone/rclone:1.73.3"
COPIER = "weights"
VOLUME = "servefit-weights"
TARGET = "/copy"
# The files are named, so that nothing is listed. A new grant takes minutes to apply, hence the retries.
SCRIPT = (
    'from=$1 to=$2; shift 2; printf "%s\\n" "$@" | rclone copy "$from" "$to" --files-from-raw - --no-traverse'
)
SETTINGS = {
    "RCLONE_CONFIG": "/dev/null",
    "RCLONE_TRANSFERS": "8",
    "RCLONE_RETRIES": "20",
    "RCLONE_RETRIES_SLEEP": "30s",
    "RCLONE_NO_UPDATE_DIR_MODTIME": "true",
    "RCLONE_STATS_LOG_LEVEL": "NOTICE",
    "RCLONE_STATS_ONE_LINE": "true",
}
RESOURCES = {"requests": {"cpu": "500m", "memory": "512Mi"}, "limits": {"cpu": "4", "memory": "2Gi"}}
RESTRICTED = {
    "runAsNonRoot": True,
    "runAsUser": 65534,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


@dataclass(frozen=True)
class BucketAccess:
    """A service account that the stack creates for the server's pods, and what the cloud must let it read."""

    namespace: str
    account: str
    folders: dict[str, Folder]  # by the key that names each

    @property
    def manifest(self) -> Manifest:
        return manifest("v1", "ServiceAccount", {"name": self.account, "namespace": self.namespace})


def account_name(context: Context) -> str:
    return context.spec.inference.service_account or f"{context.server_name}-weights"


def plan_access(context: Context) -> BucketAccess | None:
    """Returns the service account to create, or None without a bucket or for the user's own."""
    spec, diagnostics = context.spec, context.diagnostics
    if not (folders := copied_folders(spec.inference)):
        return None
    for patch in patches_for(spec.pods, "server"):
        _check_patch(patch, context.diagnostics)
    if spec.inference.service_account:
        return None
    if not spec.cluster.cloud:
        diagnostics.error(
            "inference.serviceAccount",
            "is needed for weights in a bucket. Name a service account in `cluster.namespace` whose workload "
            "identity may read them.",
            code="missing-value",
        )
        return None
    provider = spec.cluster.provider
    urls = CLOUD_OF[provider].bucket_urls
    for key in (key for key, folder in folders.items() if folder.cloud != urls.cloud):
        diagnostics.error(
            key,
            f"on `{provider}`, pods can be let into this cloud's storage only. Write it like {urls.example}.",
            code="bucket-of-other-cloud",
        )
    return BucketAccess(context.namespace, account_name(context), folders)


def _check_patch(patch: Patch, diagnostics: Diagnostics) -> None:
    if {"serviceAccountName", "serviceAccount"} & {*(patch.body.get("spec") or ())}:
        message = "cannot change the service account that reads the weights. Use `inference.serviceAccount`."
        diagnostics.error(patch.path, message, code="patch-changes-fixed-field")
    if any(each["name"] == COPIER and {"command", "args", DIRECTIVE} & {*each} for each in patch.containers):
        message = (
            f"cannot change what the container {COPIER} copies: the fit was checked with it. Use `{MODEL}`."
        )
        diagnostics.error(patch.path, message, code="patch-changes-fixed-field")


def with_identity(placement: Placement, copy: Copy | None) -> Placement:
    """Adds the labels for which the bucket's cloud gives a pod its token."""
    if not copy:
        return placement
    labels = next(cloud.identity_labels for cloud in CLOUD_OF.values() if cloud.name == copy.folder.cloud)
    return replace(placement, labels={**placement.labels, **labels})


def copier(context: Context, copy: Copy) -> Manifest:
    """Returns the init container. It starts at the bucket's root, as a grant on a folder hides the folder itself."""
    folder, env = copy.folder, dict(SETTINGS)
    if folder.account and not context.spec.inference.service_account:  # or its annotation gives the id
        env["AZURE_CLIENT_ID"] = placeholder("weights_client_id")
        env["AZURE_TOKEN_CREDENTIALS"] = "WorkloadIdentityCredential"  # and never the node's identity
    arguments = [
        f":{folder.rclone_backend},env_auth:{folder.bucket}",
        TARGET,
        *(folder.prefix + name for name in copy.files),
    ]
    return {
        "name": COPIER,
        "image": IMAGE,
        "command": ["sh", "-c", SCRIPT, "copy"],
        "args": list(map(literal, arguments)),
        "env": env_list(env),
        "volumeMounts": [{"name": VOLUME, "mountPath": f"{TARGET}/{folder.path}".rstrip("/")}],
        "resources": {kind: dict(amounts) for kind, amounts in RESOURCES.items()},
        "securityContext": dict(RESTRICTED),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
