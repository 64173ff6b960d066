"""A Pulumi project on the real engine and Google's provider code, in a network that holds only a fake Google."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from servefit.providers import notices
from tests.e2e.project import Project
from tests.stacks import ROOT

PROVIDER = Path("~/.cache/servefit/gcp-rig/terraform-provider-google-7.33").expanduser()
FAKE = "127.0.0.1:8443"
PACKAGE = "tests.e2e.gke"
TOKEN = {
    "apiVersion": "client.authentication.k8s.io/v1beta1",
    "kind": "ExecCredential",
    "status": {"token": "x"},
}
LOGIN = {"type": "authorized_user", "client_id": "x", "client_secret": "x", "refresh_token": "x"}
KEPT_VARIABLES = ("HOME", "PULUMI_SKIP_UPDATE_CHECK", "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION")
WAIT_S = 240


class Rig(Project):
    def __init__(self, folder, *, users_cluster=False):
        assert PROVIDER.exists(), "run scripts/get-gcp-rig first"
        self.home = Path(tempfile.mkdtemp(prefix="rig-"))  # short, as the provider's socket lies in it
        self._rig_env = _prepare(self.home) | {notices.VARIABLE: str(self.home / "notices")}
        serve = f"ip link set lo up && exec {_python('fake')} {FAKE.partition(':')[2]} {int(users_cluster)}"
        self._fake = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", serve], env=self._rig_env, stdout=subprocess.PIPE, text=True
        )
        assert self._fake.stdout.readline() == "ready\n", "the fake did not start. It needs root"
        self._network = Path(f"/proc/{self._fake.pid}/ns/net")
        super().__init__(folder)

    def start(self, *words):
        return self.spawn("pulumi", *words, "--stack", self.stack, "--non-interactive")

    def spawn(self, *command):
        backend = {key: self.env[key] for key in ("PULUMI_BACKEND_URL", "PULUMI_CONFIG_PASSPHRASE")}
        return subprocess.Popen(
            ["nsenter", f"--net={self._network}", *command],
            cwd=self.folder,
            env=self._rig_env | backend,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    @contextlib.contextmanager
    def faults(self, **contents):
        """Each is a file that the fake reads: see its calls of `fault`."""
        files = {self.home / "faults" / name.replace("_", "-"): text for name, text in contents.items()}
        for file, text in files.items():
            file.write_text(str(text))
        try:
            yield
        finally:
            for file in files:
                file.unlink()

    def cloud(self, pattern=".*"):
        """What exists, by its path."""
        everything = json.loads((self.home / "cloud.json").read_text())
        return {key: value for key, value in everything.items() if re.fullmatch(pattern, key)}

    def gpu_pools(self):
        return list(self.cloud(".*/nodePools/gpu.*").values())

    def requests(self):
        return (self.home / "requests.log").read_text().splitlines()

    def wait_for(self, condition, process):
        deadline = time.monotonic() + WAIT_S
        while not condition():
            assert process.poll() is None, process.stdout.read()
            assert time.monotonic() < deadline
            time.sleep(0.1)

    def kill_all_but_the_fake(self):
        """Only this rig starts processes in its network."""
        network = self._network.readlink()
        for process in psutil.process_iter():
            with contextlib.suppress(OSError, psutil.Error):
                if (
                    process.pid != self._fake.pid
                    and Path(f"/proc/{process.pid}/ns/net").readlink() == network
                ):
                    process.kill()

    def close(self):
        self.kill_all_but_the_fake()
        self._fake.kill()
        self._fake.communicate()
        shutil.move(self.home, self.folder / "rig")  # for its logs


def _python(module):
    return f"env PYTHONPATH='{ROOT}' '{sys.executable}' -u -m {PACKAGE}.{module}"


def _prepare(home):
    """Gives the environment, which has none of the caller's credentials."""
    for name in ("bin", "faults", "tmp"):
        (home / name).mkdir()
    programs = {
        "pulumi-resource-gcp": f"exec {_python('plugins.gcp')}",
        "pulumi-resource-kubernetes": f"exec {_python('plugins.kubernetes')}",
        "gke-gcloud-auth-plugin": f"echo '{json.dumps(TOKEN)}'",
    }
    for name, line in programs.items():
        (home / "bin" / name).write_text(f"#!/bin/sh\n{line}\n")
        (home / "bin" / name).chmod(0o755)
    (home / "login.json").write_text(json.dumps(LOGIN))
    certify = "req -x509 -newkey rsa:2048 -nodes -subj /CN=rig -keyout key.pem -out cert.pem -addext"
    subprocess.run(
        ["openssl", *certify.split(), "subjectAltName=DNS:*.googleapis.com"],
        cwd=home,
        check=True,
        capture_output=True,
    )
    return {key: os.environ[key] for key in KEPT_VARIABLES if key in os.environ} | {
        "PATH": f"{home}/bin:{os.environ['PATH']}",
        "LANG": "C.UTF-8",
        "TMPDIR": f"{home}/tmp",
        "GCP_RIG": str(home),
        "GCP_RIG_PROVIDER": str(PROVIDER),
        "HTTPS_PROXY": f"http://{FAKE}",
        **dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1,localhost"),
        **dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"), f"{home}/cert.pem"),
        "GOOGLE_APPLICATION_CREDENTIALS": f"{home}/login.json",
        "CLOUDSDK_CONFIG": f"{home}/gcloud",
        "GCE_METADATA_HOST": FAKE,
        "NO_GCE_CHECK": "true",
        "PULUMI_HOME": f"{home}/pulumi",
    }
