"""Azurite and fake-gcs-server, from scripts/get-storage-emulators. Neither knows roles, so `Storage` keeps those."""

import base64
import contextlib
import http.client
import os
import socket
import ssl
import subprocess
import time

from tests.e2e.aks.gateway import Request
from tests.e2e.aks.logins import holder_of, token_for
from tests.load.runs import PATIENCE_S, free_port

AZURE_HOST, GOOGLE_HOST = "mine.blob.core.windows.net", "storage.googleapis.com"
DENIALS = {AZURE_HOST: "AuthorizationPermissionMismatch", GOOGLE_HOST: "AccessDenied"}


class Storage:
    def __init__(self, authority):
        self.ports = {AZURE_HOST: free_port(), GOOGLE_HOST: free_port()}
        self.allows = lambda who, request: True
        self._trust = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())

    def __call__(self, request):
        if not self.allows(holder_of(request), request):
            error = f"<Error><Code>{DENIALS[request.host]}</Code><Message>Denied.</Message></Error>"
            return 403, f'<?xml version="1.0" encoding="utf-8"?>{error}'.encode()
        # fake-gcs-server takes the XML API's upload only as a signed one, and answers it without an ETag.
        upload = (request.host, request.method) == (GOOGLE_HOST, "PUT")
        connection = http.client.HTTPSConnection("127.0.0.1", self.ports[request.host], context=self._trust)
        with contextlib.closing(connection):
            target = request.target + ("?X-Goog-Algorithm=any" if upload else "")
            connection.request(request.method, target, request.body, dict(request.headers))
            response = connection.getresponse()
            headers = {name.lower(): value for name, value in response.getheaders()}
            headers.pop("transfer-encoding", None)
            return response.status, response.read(), headers | ({"etag": '"1"'} if upload else {})


@contextlib.contextmanager
def storage_behind(gateway, folder):
    """With a bucket and a container, each named results."""
    storage, pem = Storage(gateway.authority), folder / "emulators.pem"
    gateway.authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    (folder / "buckets/results").mkdir(parents=True)
    commands = {
        AZURE_HOST: "azurite-blob --inMemoryPersistence --disableTelemetry --silent --oauth basic "
        "--cert emulators.pem --key emulators.pem --blobHost 127.0.0.1 --blobPort",
        GOOGLE_HOST: "fake-gcs-server -backend memory -data buckets -log-level error "
        "-cert-location emulators.pem -private-key-location emulators.pem -host 127.0.0.1 -port",
    }
    env = gateway.env | {"AZURITE_ACCOUNTS": f"mine:{base64.b64encode(os.urandom(32)).decode()}"}
    with contextlib.ExitStack() as stack:
        running = {}
        for host, command in commands.items():
            words = [*command.split(), str(storage.ports[host])]
            running[host] = stack.enter_context(subprocess.Popen(words, cwd=folder, env=env))
            stack.callback(running[host].kill)
        for host, process in running.items():
            _await(process, storage.ports[host])
            gateway.services[host] = storage
        headers = {"Host": AZURE_HOST, "Authorization": f"Bearer {token_for('the-owner')}"}
        status, body, _ = storage(Request("PUT", AZURE_HOST, "/results?restype=container", headers, b""))
        assert status == 201, body
        yield storage


def _await(process, port):
    deadline = time.monotonic() + PATIENCE_S
    while True:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        assert process.poll() is None and time.monotonic() < deadline, f"{process.args[0]} did not start"
        time.sleep(0.05)
