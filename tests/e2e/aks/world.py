"""A pod and the commands, run as processes whose every request reaches the emulators."""

import json
import subprocess
import sys

from tests.e2e.aks.emulators import AZURE_HOST, GOOGLE_HOST
from tests.e2e.aks.gateway import Request
from tests.e2e.aks.logins import ASSERTION, SECRET, TENANT, token_for
from tests.load.runs import PATIENCE_S, requests
from tests.stacks import ROOT

URLS = {AZURE_HOST: f"az://results@{AZURE_HOST}", GOOGLE_HOST: "gs://results"}
PERSON = {"type": "authorized_user", "client_id": "a", "client_secret": "b", "refresh_token": SECRET}
# The Job's first pod, with files and prints in place of its cluster.
POD = """
import sys
from servefit.load.cluster import job
from unittest import mock
sys.modules["google.auth"] = sys.modules["azure"] = None  # the image lacks them
with mock.patch.object(job, "Api"), mock.patch.object(job, "TERMINATION_LOG"):
    sys.exit(job.run_pod(sys.argv[1], 0))
"""


class World:
    def __init__(self, folder, gateway, storage, server):
        self.folder, self.gateway, self.storage, self.server = folder, gateway, storage, server

    def file(self, name, content):
        (self.folder / name).write_bytes(
            content if isinstance(content, bytes) else json.dumps(content).encode()
        )
        return str(self.folder / name)

    def python(self, words, login, status=0):
        env = self.gateway.env | login | {"PYTHONPATH": str(ROOT)}
        options = {
            "cwd": self.folder,
            "env": env,
            "capture_output": True,
            "text": True,
            "timeout": PATIENCE_S,
        }
        done = subprocess.run([sys.executable, *words], **options)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr and SECRET not in done.stderr
        return done

    def servefit(self, words, login, status=0):
        return self.python([str(ROOT / ".venv/bin/servefit"), *words], login, status)

    def pod(self, host, status=0, workload=None, **run):
        run |= {"target": {"url": self.server.url}, "workload": requests(4) | (workload or {})}
        settings = self.file("job.json", {"namespace": "a", "job": "b", "run": run})
        identity = {
            "AZURE_CLIENT_ID": "the-pod",
            "AZURE_TENANT_ID": TENANT,
            "AZURE_FEDERATED_TOKEN_FILE": self.file("token", ASSERTION.encode()),
        }
        return self.python(
            ["-c", POD, settings], identity if host == AZURE_HOST else self.google(PERSON), status
        )

    def google(self, credentials):
        return {
            "GOOGLE_APPLICATION_CREDENTIALS": self.file("google.json", credentials),
            "GOOGLE_CLOUD_PROJECT": "p",
        }

    def put(self, host, name, content):
        headers = {
            "Host": host,
            "Authorization": f"Bearer {token_for('the-owner')}",
            "x-ms-blob-type": "BlockBlob",
        }
        assert self.storage(Request("PUT", host, f"/results/{name}", headers, content))[0] in (200, 201)
