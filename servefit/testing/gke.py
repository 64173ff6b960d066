"""Google Cloud, as far as a program meets it: what its resources compute, and what its APIs answer."""

import re
import shutil
from collections.abc import Mapping
from typing import Any
from unittest import mock

import pulumi

from servefit.catalog import Catalog
from servefit.providers import google_api
from servefit.testing.program import Computed, Program, Values, run_program

PROJECT, NUMBER = "my-project", "123456789012"
DIGEST = "sha256:" + "ab" * 32
HOST = "gke-0123456789abcdef.us-central1.gke.goog"
KEPT_TOKEN = "hf_kept_in_secret_manager"
ACCESS_TOKEN = "ya29.of_the_provider"
REGION = "/regions/[^/]+"  # the path of a region's quotas

GET_CLIENT = "gcp:organizations/getClientConfig:getClientConfig"
GET_PROJECT = "gcp:organizations/getProject:getProject"
GET_CLUSTER = "gcp:container/getCluster:getCluster"
GET_BUCKET = "gcp:storage/getBucket:getBucket"
GET_REPOSITORY = "gcp:artifactregistry/getRepository:getRepository"
GET_SECRET = "gcp:secretmanager/getSecretVersionAccess:getSecretVersionAccess"


def their_pool(name: str = "theirs", **nodes: Any) -> Values:
    """A pool of an existing cluster."""
    gpus = [{"type": "nvidia-l4", "count": 1}]
    taints = [{"key": "nvidia.com/gpu", "value": "present", "effect": "NO_SCHEDULE"}]
    usual = {"machineType": "g2-standard-8", "guestAccelerators": gpus, "effectiveTaints": taints}
    usual["workloadMetadataConfigs"] = [{"mode": "GKE_METADATA"}]
    return {"name": name, "nodeConfigs": [usual | nodes]}


def their_cluster(**changes: Any) -> Values:
    """An answer to GET_CLUSTER."""
    dns = {"endpoint": HOST, "allowExternalTraffic": False}
    usual = {
        "endpoint": "203.0.113.7",
        "masterVersion": "1.35.2-gke.1000",
        "masterAuths": [{"clusterCaCertificate": "Y2VydGlmaWNhdGU="}],
        "controlPlaneEndpointsConfigs": [{"dnsEndpointConfigs": [dns]}],
        "workloadIdentityConfigs": [{"workloadPool": f"{PROJECT}.svc.id.goog"}],
        "nodePools": [their_pool()],
    }
    return usual | changes


def quotas(limits: Mapping[str, int] | None = None, used: Mapping[str, int] | None = None) -> Values:
    """An answer to REGION. Every quota is ample, except those in `limits`."""
    gpus = {name for each in Catalog().machines.values() for name in (each.quota, each.spot_quota) if name}
    listed = {name for name in gpus if re.fullmatch("[A-Z0-9_]+", name)}  # GPU_FAMILY:... is not
    names = {*listed, "CPUS", "N2_CPUS", "SSD_TOTAL_GB", *(limits or {})}
    rows = [
        {"metric": n, "limit": (limits or {}).get(n, 10**5), "usage": (used or {}).get(n, 0)} for n in names
    ]
    return {"quotas": rows}


def _computed(args: pulumi.runtime.MockResourceArgs, ending: str, usual_project: str) -> Values:
    kind, inputs = args.typ.rpartition(":")[2], args.inputs
    project = inputs.get("project", usual_project)
    if kind == "Account":
        email = f"{inputs['accountId']}@{project}.iam.gserviceaccount.com"
        return {
            "email": email,
            "member": f"serviceAccount:{email}",
            "name": f"projects/{project}/serviceAccounts/{email}",
        }
    if kind == "Cluster":
        return {"controlPlaneEndpointsConfig": {"dnsEndpointConfig": {"endpoint": HOST}}}
    if kind == "Bucket":
        return {"name": inputs.get("name", f"{args.name}-{ending}")}
    if kind == "Repository":
        return {"createTime": "2026-12-01T00:00:00Z"}
    if kind == "CloudBuild":
        return {"reference": f"{inputs['image'].rpartition(':')[0]}@{DIGEST}"}
    return {}


def run(
    config: Mapping[str, Any] | None = None,
    *,
    api: Values | None = None,
    plugin: bool = True,
    sign_in: Exception | None = None,
    ending: str = "0a1b2c3",
    computed: Computed = lambda args: None,
    invokes: Values | None = None,
    **more: Any,
) -> Program:
    """Call `run_program`, with `main`, `preview` and the rest, in a project where everything is allowed.

    `api` holds answers or errors of Google's REST APIs, by a pattern of the path's end. `plugin` says whether
    the auth plugin is installed, `sign_in` is the error of the default credentials, and `ending` is what Pulumi
    draws for a name.
    """
    answers = {REGION: quotas(), "/instances": {}, **(api or {})}
    answers.setdefault("/projects/[^/]+", {})
    project = (config or {}).get("gcp:project", PROJECT)

    def call(_credentials: object, _service: str, path: str, *_how: object, **_query: str) -> Any:
        answer = next((each for end, each in answers.items() if re.search(f"{end}$", path)), None)
        if answer is None:
            raise LookupError(f"the program asks for {path}. Give its answer in `api`.")
        if isinstance(answer, Exception):
            raise answer
        return answer

    known = {
        GET_PROJECT: lambda args: {"projectId": args.get("projectId", project), "number": NUMBER},
        GET_CLIENT: {"accessToken": ACCESS_TOKEN},
        GET_CLUSTER: their_cluster(),
        GET_BUCKET: {"uniformBucketLevelAccess": True},
        GET_REPOSITORY: {"format": "DOCKER"},
        GET_SECRET: {"secretData": f"{KEPT_TOKEN}\n"},
    }
    with (
        mock.patch.object(google_api, "call", call),
        mock.patch.object(google_api, "sign_in", side_effect=sign_in),
        mock.patch.object(shutil, "which", lambda name: f"/bin/{name}" if plugin else None),
    ):
        return run_program(
            config,
            computed=lambda args: _computed(args, ending, project) | (computed(args) or {}),
            invokes=known | (invokes or {}),
            **more,
        )
