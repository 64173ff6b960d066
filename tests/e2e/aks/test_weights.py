"""A model in Azurite and fake-gcs-server is sized by `servefit`, and copied by the planned init container's command."""

import json
import os
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest
import yaml

from servefit.plan.server.weights import IMAGE, TARGET
from tests.buckets import NEEDED, SPARE
from tests.e2e.aks import logins
from tests.e2e.aks.emulators import AZURE_HOST, DENIALS, GOOGLE_HOST, storage_behind
from tests.e2e.aks.gateway import gateway_in
from tests.e2e.aks.logins import ASSERTION, TENANT, service_principal, token_for
from tests.e2e.aks.world import PERSON, URLS, World
from tests.load.runs import PATIENCE_S

PATH = "models/my model+1"
STACKS = {
    AZURE_HOST: ({"provider": "aks", "location": "eastus"}, "Standard_NC24ads_A100_v4"),
    GOOGLE_HOST: ({"provider": "gke", "location": "us-central1-a"}, "g2-standard-8"),
}


class Metadata(BaseHTTPRequestHandler):
    """GKE's metadata server, as far as a pod's token."""

    def do_GET(self):
        token = {"access_token": token_for("the-server"), "token_type": "Bearer", "expires_in": 3600}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(token).encode() if "/token" in self.path else b"googleapis.com")

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    with (
        gateway_in(folder) as gateway,
        storage_behind(gateway, folder) as storage,
        ThreadingHTTPServer(("127.0.0.1", 0), Metadata) as metadata,
    ):
        threading.Thread(target=metadata.serve_forever, args=[0.01], daemon=True).start()
        gateway.services |= logins.SERVICES
        gateway.env["GCE_METADATA_HOST"] = f"127.0.0.1:{metadata.server_port}"
        made = World(folder, gateway, storage, None)
        for host in URLS:
            for name, content in (NEEDED | SPARE).items():
                made.put(host, f"{PATH}/{name}".replace(" ", "%20").replace("+", "%2B"), content)
        yield made
        metadata.shutdown()


def me(world):
    return service_principal("me") | world.google(PERSON)


@pytest.mark.parametrize("host", URLS)
def test_the_fit_reads_no_weights_and_the_pod_copies_what_it_needs_within_its_grant(world, host, tmp_path):
    read, denied = [], []
    world.storage.allows = lambda who, request: not read.append(unquote(request.path))
    (cluster, machine), inference = STACKS[host], {"model": f"{URLS[host]}/{PATH}/", "maxModelLen": 1024}
    config = {"cluster": cluster, "resource": {"instanceType": machine}, "inference": inference}
    file = world.file("Pulumi.a.yaml", {"config": {f"servefit:{key}": each for key, each in config.items()}})
    objects = yaml.safe_load_all(world.servefit(["check", file, "--manifests"], me(world)).stdout)
    assert any(path.endswith("config.json") for path in read)
    assert not any(path.endswith(".safetensors") for path in read)

    def granted(who, request):
        """The objects in the folder, and no listing. The grant applies only after a first denial."""
        within = re.search(f"/results/(o/)?{re.escape(PATH)}/.", unquote(request.path))
        allowed = who == "the-server" and request.method in ("GET", "HEAD") and within and denied
        denied.extend([] if allowed else [request.target])
        return allowed

    world.storage.allows = granted
    (server,) = (each for each in objects if each["kind"] == "Deployment")
    (copier,) = server["spec"]["template"]["spec"]["initContainers"]
    env = world.gateway.env | {each["name"]: each["value"] for each in copier["env"]}
    env |= {
        "RCLONE_RETRIES_SLEEP": "0s",
        "AZURE_CLIENT_ID": "the-server",
        "AZURE_TENANT_ID": TENANT,
        "AZURE_FEDERATED_TOKEN_FILE": world.file("token", ASSERTION.encode()),
    }
    words = [str(tmp_path) if word == TARGET else word for word in (*copier["command"], *copier["args"])]
    options = {"capture_output": True, "text": True, "timeout": PATIENCE_S}
    done = subprocess.run(words, env=env, **options)
    assert done.returncode == 0, done.stderr
    volume = tmp_path / os.path.relpath(copier["volumeMounts"][0]["mountPath"], TARGET)
    copied = {
        str(each.relative_to(volume)): each.read_bytes() for each in tmp_path.rglob("*") if each.is_file()
    }
    assert copied == NEEDED
    assert all(PATH in unquote(target) for target in denied), denied
    assert IMAGE.partition(":")[2] in subprocess.run(["rclone", "version"], env=env, **options).stdout

    world.storage.allows = lambda who, request: False
    words[words.index(str(tmp_path))] = str(tmp_path / "again")
    done = subprocess.run(words, env=env | {"RCLONE_RETRIES": "1"}, **options)
    assert done.returncode and "403" in done.stderr


@pytest.mark.parametrize(("host", "login"), [(AZURE_HOST, "az login"), (GOOGLE_HOST, "gcloud auth")])
def test_a_missing_login_or_right_or_folder_is_explained(world, host, login):
    def said(path, credentials):
        words = ["fit", f"{URLS[host]}/{path}", "--gpu", "L4", "--gpus", "1"]
        return " ".join(world.servefit(words, credentials, 2).stderr.split())

    world.storage.allows = lambda who, request: True
    assert said(PATH, {}).count(login) == 1
    assert "holds no files" in said("models/my", me(world))
    world.storage.allows = lambda who, request: False
    assert f"403 {DENIALS[host]}" in said(PATH, me(world))
