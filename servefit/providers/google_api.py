"""Google's APIs, where pulumi-gcp has no resource or function. The libraries are slow to import, so that waits."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from google.auth.credentials import Credentials

SCOPE = "https://www.googleapis.com/auth/cloud-platform"
SIGN_IN = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS."
REQUEST_S = 60


def address(service: str) -> str:
    return f"https://{service}.googleapis.com"


def sign_in(project: str) -> "Credentials":
    """Application default credentials, which the kubeconfig uses too. They renew themselves."""
    import google.auth
    from google.auth.transport.requests import Request

    # Else an API would also have to be enabled in whichever project gcloud was set to at the login.
    credentials, _ = google.auth.default(scopes=[SCOPE], quota_project_id=project)
    credentials.refresh(Request())  # type: ignore[no-untyped-call]
    return credentials


def with_token(token: str, project: str) -> "Credentials":
    """Return credentials for a Pulumi provider's token. They last an hour at most."""
    from google.oauth2.credentials import Credentials

    return Credentials(token, quota_project_id=project)  # type: ignore[no-untyped-call]


def call(
    credentials: "Credentials",
    service: str,
    path: str,
    method: str = "GET",
    upload: bytes | None = None,
    **query: str,
) -> Any:
    """The JSON answer. Raises the errors of `google.api_core.exceptions`."""
    from google.api_core.exceptions import from_http_response
    from google.auth.transport.requests import AuthorizedSession

    url = f"{address(service)}/{path}"
    session: Any = AuthorizedSession(credentials)  # type: ignore[no-untyped-call]
    with session:
        response = session.request(method, url, params=query, data=upload, timeout=REQUEST_S)
    if not response.ok:
        raise from_http_response(response)  # type: ignore[no-untyped-call]
    return response.json()


def delete(credentials: "Credentials", service: str, path: str) -> None:
    call(credentials, service, path, "DELETE")


def pages(credentials: "Credentials", service: str, path: str, **query: str) -> Iterator[Any]:
    while True:
        page = call(credentials, service, path, "GET", None, **query)
        yield page
        if not page.get("nextPageToken"):
            return
        query["pageToken"] = page["nextPageToken"]


def in_all_zones(
    credentials: "Credentials", project: str, kind: str, labels: Mapping[str, str]
) -> Iterator[tuple[str, Any]]:
    """Compute Engine's `instances` or `disks` that have these labels, each with its zone."""
    path = f"compute/v1/projects/{project}/aggregated/{kind}"
    wanted = " ".join(f'(labels.{key} = "{value}")' for key, value in labels.items())
    for page in pages(credentials, "compute", path, filter=wanted, returnPartialSuccess="true"):
        for zone, found in page.get("items", {}).items():
            yield from ((zone.removeprefix("zones/"), each) for each in found.get(kind, []))
