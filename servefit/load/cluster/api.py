"""The few calls that a pod makes to its own cluster's API."""

import http.client
import json
import os
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from ..config.cluster import Switch

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
TIMEOUT_S = 10
LOG_LINES, LOG_BYTES = 2000, 2**20

Object = dict[str, Any]


class ApiError(Exception):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Api:
    def __init__(self, namespace: str) -> None:
        self._namespace = namespace
        self._host = os.environ["KUBERNETES_SERVICE_HOST"]
        self._port = int(os.environ["KUBERNETES_SERVICE_PORT"])
        self._tls = ssl.create_default_context(cafile=ACCOUNT / "ca.crt")

    def pods(self, labels: dict[str, str]) -> list[Object]:
        selector = ",".join(f"{key}={value}" for key, value in labels.items())
        return list(self._call("GET", "v1", f"pods?{urlencode({'labelSelector': selector})}")["items"])

    def warnings(self) -> list[Object]:
        return list(
            self._call("GET", "v1", f"events?{urlencode({'fieldSelector': 'type=Warning'})}")["items"]
        )

    def log(self, pod: str, container: str, *, previous: bool) -> str:
        query = {
            "container": container,
            "previous": previous,
            "tailLines": LOG_LINES,
            "limitBytes": LOG_BYTES,
        }
        return self._send("GET", "v1", f"pods/{pod}/log?{urlencode(query)}").decode(errors="replace")

    def job(self, name: str) -> Object:
        return self._call("GET", "batch/v1", f"jobs/{name}")

    def annotate_job(self, name: str, annotations: dict[str, str]) -> None:
        self._call("PATCH", "batch/v1", f"jobs/{name}", {"metadata": {"annotations": annotations}})

    def server(self, switch: Switch) -> Object:
        return self._call("GET", switch.api_version, f"{switch.plural}/{switch.name}")

    def turn(self, switch: Switch, *, on: bool) -> None:
        plural, slash, part = switch.resource.partition("/")
        self._call(
            "PATCH",
            switch.api_version,
            f"{plural}/{switch.name}{slash}{part}",
            switch.on if on else switch.off,
        )

    def _call(self, method: str, version: str, resource: str, patch: Object | None = None) -> Object:
        return _parsed(self._send(method, version, resource, patch))

    def _send(self, method: str, version: str, resource: str, patch: Object | None = None) -> bytes:
        path = f"/{'apis' if '/' in version else 'api'}/{version}/namespaces/{self._namespace}/{resource}"
        connection = http.client.HTTPSConnection(self._host, self._port, timeout=TIMEOUT_S, context=self._tls)
        try:
            token = (ACCOUNT / "token").read_text()  # each time, since it is rotated
            headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/merge-patch+json"}
            connection.request(method, path, json.dumps(patch) if patch else None, headers)
            response = connection.getresponse()
            body = response.read()
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise ApiError(f"the Kubernetes API did not answer: {error}") from None
        finally:
            connection.close()
        if response.status >= http.HTTPStatus.BAD_REQUEST:
            raise ApiError(str(_parsed(body).get("message")), response.status)
        return body


def _parsed(body: bytes) -> Object:
    try:
        return dict(json.loads(body))
    except ValueError as error:
        raise ApiError(f"the Kubernetes API did not answer with JSON: {error}") from None
