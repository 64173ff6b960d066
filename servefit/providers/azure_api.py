"""Calls to Azure that pulumi-azure-native has no function for, made with the token that it signs in with."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

if TYPE_CHECKING:
    from requests import Response

MANAGEMENT = "https://management.azure.com"
CLUSTERS, AKS_VERSION = "Microsoft.ContainerService/managedClusters", "2025-09-01"
TIMEOUT_S = 60
BACKOFF_S = 1.0

Json = dict[str, Any]


class AzureError(Exception):
    """An error of one line, which holds no token and no signed address."""

    def __init__(self, cause: str, status: int | None = None) -> None:
        super().__init__(cause)
        self.status = status


def send(method: str, url: str, **options: Any) -> "Response":
    import requests  # slow to import
    import urllib3

    retry = urllib3.Retry(
        total=4,
        backoff_factor=BACKOFF_S,
        status_forcelist=(429, 500, 502, 503, 504),
        allowed_methods=None,
        raise_on_status=False,
    )
    try:
        with requests.Session() as session:
            session.mount(url, requests.adapters.HTTPAdapter(max_retries=retry))
            response = session.request(method, url, timeout=TIMEOUT_S, **options)
    except requests.RequestException as error:
        raise AzureError(f"{urlsplit(url).netloc} did not answer ({type(error).__name__})") from None
    if not response.ok:
        raise AzureError(_cause(response), response.status_code)
    return response


def bearer(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"}


@dataclass(frozen=True)
class Management:
    """Azure Resource Manager."""

    token: str = field(repr=False)
    url: str = MANAGEMENT

    def call(self, method: str, path: str, version: str, body: Json | None = None) -> Json:
        return self._json(method, self.url + path, params={"api-version": version}, json=body)

    def list(self, path: str, version: str) -> list[Json]:
        page = self.call("GET", path, version)
        found: list[Json] = page["value"]
        while link := page.get("nextLink"):
            page = self._json("GET", link)
            found += page["value"]
        return found

    def _json(self, method: str, url: str, **options: Any) -> Json:
        response = send(method, url, headers=bearer(self.token), **options)
        answer: Json = response.json() if response.content else {}
        return answer


def _cause(response: "Response") -> str:
    try:
        error = response.json()["error"]
        return " ".join(f"{error['code']}: {error['message']}".split()).rstrip(".")
    except (ValueError, KeyError, TypeError):
        return f"{urlsplit(response.url).netloc} answered {response.status_code} {response.reason}"
