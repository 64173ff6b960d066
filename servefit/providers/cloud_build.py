"""One Cloud Build of the Locust image. pulumi-gcp has triggers, but no single build."""

import re
import time
from typing import TYPE_CHECKING

from pulumi.dynamic import CreateResult, DiffResult

from servefit.plan.clouds.preflight import cause_of
from servefit.plan.names import digest
from servefit.providers import build_context, google_api
from servefit.providers.base import Properties, StatelessProvider, fail, replace_if_changed

if TYPE_CHECKING:
    from google.cloud.devtools.cloudbuild_v1 import Build

BUILD_S = 1200
QUEUE_S = 600
GRANTS_S = 480  # Google gives a new grant "7 minutes or longer" to take effect
POLL_S = 5.0
UNFINISHED = ("STATUS_UNKNOWN", "PENDING", "QUEUED", "WORKING")
# How a build ends that began before its account's grants took effect.
TOO_EARLY = ("FETCH_SOURCE_FAILED", "PUSH_NOT_AUTHORIZED", "LOGGING_FAILURE")


class CloudBuildProvider(StatelessProvider):
    """Takes `image` with its tag and the `repository` that holds it. Gives `reference`, by digest."""

    def create(self, props: Properties) -> CreateResult:
        from google.api_core.exceptions import GoogleAPIError
        from google.auth.exceptions import GoogleAuthError

        try:
            image_digest = _Builder(props).image_digest()
        except GoogleAuthError as error:
            fail(f"cannot sign in to build the Locust image: {cause_of(error)} {google_api.SIGN_IN}")
        except (GoogleAPIError, OSError) as error:
            fail(
                f"cannot build the Locust image: {cause_of(error)} "
                "docs/gke.md lists the roles needed. The next `up` finds a build that has begun."
            )
        reference = f"{props['image'].rpartition(':')[0]}@{image_digest}"
        kept = {key: props.get(key) for key in ("image", "repository_created")}
        return CreateResult(reference, {**kept, "reference": reference})

    def diff(self, _id: str, olds: Properties, news: Properties) -> DiffResult:
        return replace_if_changed(olds, news, "image", "repository_created", delete_first=False)


class _Builder:
    def __init__(self, props: Properties) -> None:
        from google.cloud.devtools.cloudbuild_v1 import CloudBuildClient

        self._props, self._project = props, props["project"]
        self._tag = props["image"].rpartition(":")[2]
        self._mark = f"servefit-{digest(props['image'])}"
        self._credentials = google_api.sign_in(self._project)
        self._client = CloudBuildClient(
            credentials=self._credentials,
            transport="rest",
            client_options={"api_endpoint": google_api.address("cloudbuild")},
        )

    def image_digest(self) -> str:
        patience = time.monotonic() + GRANTS_S
        while True:
            try:
                # In this order, a build that ends between the two look-ups is still found.
                build = self._unfinished()
                if build is None and (pushed := self._pushed()):
                    return pushed
                build = self._finished(build or self._submit())
            except Exception as error:
                if not _may_pass(error) or time.monotonic() > patience:
                    raise
            else:
                if build.status.name == "SUCCESS":
                    return str(build.results.images[0].digest)
                if build.failure_info.type_.name not in TOO_EARLY or time.monotonic() > patience:
                    _fail_with_log(build, f"ended with {build.status.name}")
            time.sleep(POLL_S)

    def _unfinished(self) -> "Build | None":
        """Find a build that an interrupted `up` left running."""
        builds = self._client.list_builds(
            project_id=self._project, filter=f'tags="{self._mark}"', timeout=google_api.REQUEST_S
        )
        return next((build for build in builds if build.status.name in UNFINISHED), None)

    def _pushed(self) -> str | None:
        """Asks the registry, because the record of a build outlasts a `destroy` and its image does not."""
        from google.api_core.exceptions import NotFound

        path = f"v1/{self._props['repository']}/packages/{build_context.IMAGE_NAME}/tags/{self._tag}"
        try:
            version: str = google_api.call(self._credentials, "artifactregistry", path)["version"]
        except NotFound:
            return None
        return version.rpartition("/")[2]

    def _submit(self) -> "Build":
        from google.cloud.devtools.cloudbuild_v1 import Build

        bucket, name, image = self._props["bucket"], f"source/{self._tag}.tar.gz", self._props["image"]
        path, archive = f"upload/storage/v1/b/{bucket}/o", build_context.archive()
        google_api.call(self._credentials, "storage", path, "POST", archive, uploadType="media", name=name)
        build = Build(
            source={"storage_source": {"bucket": bucket, "object_": name}},
            steps=[{"name": "gcr.io/cloud-builders/docker", "args": ["build", "--tag", image, "."]}],
            images=[image],
            service_account=self._props["account"],
            options={"logging": "CLOUD_LOGGING_ONLY"},  # one's own account cannot use the default log bucket
            timeout={"seconds": BUILD_S},
            queue_ttl={"seconds": QUEUE_S},
            tags=[self._mark],
        )
        begun = self._client.create_build(project_id=self._project, build=build, timeout=google_api.REQUEST_S)
        submitted: Build = begun.metadata.build
        return submitted

    def _finished(self, build: "Build") -> "Build":
        deadline = time.monotonic() + QUEUE_S + BUILD_S + 12 * POLL_S  # Cloud Build ends it before this
        while build.status.name in UNFINISHED:
            if time.monotonic() > deadline:
                _fail_with_log(build, f"is still {build.status.name}, past its time limit")
            time.sleep(POLL_S)
            build = self._client.get_build(
                project_id=self._project, id=build.id, timeout=google_api.REQUEST_S
            )
        return build


def _may_pass(error: Exception) -> bool:
    """A new API, account or grant is refused for some minutes, and a connection can drop."""
    from google.api_core import exceptions

    if isinstance(error, exceptions.BadRequest):  # this is how the account's own 403 on the source arrives
        return bool(
            re.search("could not resolve source|service ?account.*(not exist|not found)", str(error), re.I)
        )
    passing = (exceptions.Forbidden, exceptions.NotFound, exceptions.TooManyRequests, exceptions.ServerError)
    return isinstance(error, (*passing, OSError))


def _fail_with_log(build: "Build", what: str) -> None:
    detail = build.failure_info.detail or build.status_detail
    fail(f"the build of the Locust image {what}{(f': {detail}' if detail else '')}. Its log: {build.log_url}")
