"""Builds the Locust image in an Azure container registry, as `az acr build` does.

pulumi-azure-native's TaskRun cannot upload a folder, and fails on builds that succeed (its issue 1713).
"""

import re
import time
from urllib.parse import urlsplit

from pulumi.dynamic import CreateResult, DiffResult

from servefit.providers import build_context
from servefit.providers.azure_api import AzureError, Json, Management, bearer, send
from servefit.providers.base import Properties, StatelessProvider, fail, replace_if_changed
from servefit.providers.build_context import IMAGE_NAME

API_VERSION = "2025-03-01-preview"
BUILD_S = 1800
QUEUE_S = 600
REGISTRY_VERSION = "2025-11-01"
POLL_S = 5.0
NEW_REGISTRY_TRIES = 12
UNFINISHED = ("Queued", "Started", "Running")
# Docker's own copy of its official images. Docker Hub throttles the addresses that Azure's builders share.
MIRROR = "public.ecr.aws/docker/library/"
MANIFEST_TYPES = (
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.oci.image.index.v1+json",
)


def is_abac(registry: Json) -> bool:
    """Whether a registry gives permissions by repository, and so ignores AcrPull."""
    return bool(registry.get("properties", {}).get("roleAssignmentMode") == "AbacRepositoryPermissions")


class AcrBuildProvider(StatelessProvider):
    """`token` serves `create` alone, so it may change, and need not be valid at `destroy`."""

    def create(self, props: Properties) -> CreateResult:
        try:
            digest = _pushed_digest(props) or _build(props)
        except AzureError as error:
            fail(f"the Locust image was not built: {error}. {_advice(error)}")
        image = f"{urlsplit(props['login_url']).netloc}/{IMAGE_NAME}@{digest}"
        return CreateResult(image, {"registry": props["registry"], "tag": props["tag"], "image": image})

    def diff(self, _id: str, olds: Properties, news: Properties) -> DiffResult:
        return replace_if_changed(olds, news, "registry", "tag", delete_first=False)


def _pushed_digest(props: Properties) -> str | None:
    """Return the tag's digest. None also when the registry refuses this computer, as builders may get in."""
    url = props["login_url"]
    service = {"service": urlsplit(url).netloc}
    try:
        exchange = service | {"grant_type": "access_token", "access_token": props["token"]}
        grant = service | {
            "grant_type": "refresh_token",
            "refresh_token": send("POST", f"{url}/oauth2/exchange", data=exchange).json()["refresh_token"],
            "scope": f"repository:{IMAGE_NAME}:pull",
        }
        headers = bearer(send("POST", f"{url}/oauth2/token", data=grant).json()["access_token"])
        headers["Accept"] = ", ".join(MANIFEST_TYPES)
        found = send("HEAD", f"{url}/v2/{IMAGE_NAME}/manifests/{props['tag']}", headers=headers)
    except AzureError:
        return None
    return found.headers.get("Docker-Content-Digest")


def _build(props: Properties) -> str:
    azure, registry = Management(props["token"], props["management_url"]), props["registry"]
    source = _upload_place(azure, registry)
    send("PUT", source["uploadUrl"], data=build_context.archive(), headers={"x-ms-blob-type": "BlockBlob"})
    request = _request(props, source["relativePath"], is_abac(azure.call("GET", registry, REGISTRY_VERSION)))
    run = azure.call("POST", f"{registry}/scheduleRun", API_VERSION, request)["properties"]
    run_id, deadline = run["runId"], time.monotonic() + QUEUE_S + BUILD_S
    while run["status"] in UNFINISHED and time.monotonic() < deadline:
        time.sleep(POLL_S)
        run = azure.call("GET", f"{registry}/runs/{run_id}", API_VERSION)["properties"]
    digest: str | None = next((image.get("digest") for image in run.get("outputImages") or ()), None)
    if run["status"] != "Succeeded" or not (digest := digest or _pushed_digest(props)):
        fail(_failure(run, registry))
    return digest


def _failure(run: Json, registry: str) -> str:
    cause = f" ({run['runErrorMessage'].strip()})" if run.get("runErrorMessage") else ""
    return (
        f"the build of the Locust image gave no image: its status is {run['status']}{cause}. Read its log "
        f"with `az acr task logs --registry {registry.rpartition('/')[2]} --run-id {run['runId']}`."
    )


def _upload_place(azure: Management, registry: str, tries: int = NEW_REGISTRY_TRIES) -> Json:
    try:
        return azure.call("POST", f"{registry}/listBuildSourceUploadUrl", API_VERSION)
    except AzureError as error:
        if error.status != 404 or tries == 1:  # the builders learn of a new registry a little later
            raise
    time.sleep(POLL_S)
    return _upload_place(azure, registry, tries - 1)


def _request(props: Properties, source: str, abac: bool) -> Json:
    (base,) = re.findall(r"^ARG BASE=(\S+)", (build_context.CONTEXT / "Dockerfile").read_text(), re.MULTILINE)
    request = {
        "type": "DockerBuildRequest",
        "sourceLocation": source,
        "dockerFilePath": "Dockerfile",
        "arguments": [{"name": "BASE", "value": MIRROR + base}],
        "platform": {"os": "Linux", "architecture": "amd64"},
        "imageNames": [f"{IMAGE_NAME}:{props['tag']}"],
        "isPushEnabled": True,
        "timeout": BUILD_S,
    }
    # A registry with permissions by repository gives its builders none.
    return request | ({"credentials": {"sourceRegistry": {"identity": "[caller]"}}} if abac else {})


def _advice(error: AzureError) -> str:
    if "TasksOperationsNotAllowed" in str(error):
        return (
            "This subscription may not build. Build servefit/load yourself, and name it in `loadTest.image`."
        )
    if error.status == 403:
        return "Ask for the Contributor role on the registry, or name a prebuilt `loadTest.image`."
    return "Run `pulumi up` again: it takes an image that was finished meanwhile."
