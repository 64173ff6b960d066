"""Results are written to Azurite and fake-gcs-server and read back, by the real clients and with each login."""

import json
import os
from collections import Counter

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import pkcs12

from tests.e2e.aks import logins
from tests.e2e.aks.emulators import AZURE_HOST, DENIALS, GOOGLE_HOST, storage_behind
from tests.e2e.aks.gateway import gateway_in
from tests.e2e.aks.logins import ACCOUNT, ASSERTION, SECRET, service_principal
from tests.e2e.aks.world import PERSON, URLS, World
from tests.load.servers import openai, serving

COLLECT = """
import sys, pathlib
from servefit.report.loaded import read_bucket
from servefit.runner.collect import keep
assert not keep(read_bucket(sys.argv[1]), pathlib.Path("kept")).remarks
"""


@pytest.fixture(scope="module")
def whole_world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    with gateway_in(folder) as gateway, storage_behind(gateway, folder) as storage, serving(openai) as server:
        gateway.services |= logins.SERVICES
        yield World(folder, gateway, storage, server)


@pytest.fixture
def world(whole_world):
    whole_world.server.requests.clear()
    whole_world.storage.allows = lambda who, request: True
    whole_world.gateway.services |= logins.SERVICES
    return whole_world


@pytest.mark.parametrize("host", URLS)
def test_a_pod_waits_for_its_grants_before_it_sends_anything_and_then_stores_every_file(world, host):
    world.put(host, "prompts.txt", b"What is in the bucket\n")
    asked, sent_when_denied = Counter(), []

    def lags(_, request):
        """Each kind of request is denied once: the proof, the prompts, and the run's first real write."""
        kind = next((each for each in ("probe", "prompts", "latest") if each in request.path), None)
        asked[kind] += 1
        if kind and asked[kind] == 1:
            sent_when_denied.append(len(world.server.bodies))
        return not kind or asked[kind] > 1

    def trusts_late(request):
        world.gateway.services[logins.ENTRA] = logins.entra
        return 400, {
            "error": "invalid_request",
            "error_description": "AADSTS70021: No matching federated identity.",
        }

    world.storage.allows, world.gateway.services[logins.ENTRA] = lags, trusts_late
    url = f"{URLS[host]}/pod"
    done = world.pod(
        host, out=url, workload={"prompts": {"file": f"{URLS[host]}/prompts.txt", "outputTokens": 3}}
    )
    assert sent_when_denied == [0, 0, 0]
    assert f"403 {DENIALS[host]}" in done.stderr
    assert "What is in the bucket" in json.dumps(world.server.bodies)

    world.python(["-c", COLLECT, url], service_principal("me") | world.google(PERSON))
    kept = world.folder / "kept"
    result = json.loads((kept / "result.json").read_text())
    assert (result["run"]["status"], result["run"]["location"]) == (
        "completed",
        f"{url}/{result['run']['id']}",
    )
    assert (kept / "requests/stage-00-part-0000.csv").read_text().count(",ok,") == len(world.server.bodies)
    assert len((kept / "timeline.csv").read_text().splitlines()) > 1


@pytest.mark.parametrize("host", URLS)
def test_a_grant_that_never_comes_ends_the_run_with_its_code_and_no_request(world, host):
    world.storage.allows = lambda who, request: False
    done = world.pod(host, 1, out=URLS[host], readyTimeout="1s")
    assert done.stderr.splitlines()[-1].endswith(f"403 {DENIALS[host]}: Denied.")
    assert world.server.requests == []


def test_bench_does_not_wait_for_a_grant(world):
    world.storage.allows = lambda who, request: False
    bench = ["bench", world.server.url, "--users", "1", "--requests", "1", "--out", URLS[GOOGLE_HOST]]
    said = world.servefit(bench, world.google(PERSON), 2).stderr
    assert "403 AccessDenied" in said and "Waiting" not in said
    assert world.server.requests == []


def azure_logins(world):
    issued = world.gateway.authority.issue_cert("me.example", key_type=trustme.KeyType.RSA)
    key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
    certificate = x509.load_pem_x509_certificate(issued.cert_chain_pems[0].bytes())
    locked = serialization.BestAvailableEncryption(SECRET.encode())
    pfx = world.file("me.pfx", pkcs12.serialize_key_and_certificates(b"me", key, certificate, None, locked))

    def github(request):
        assert (request.token, request.fields["audience"]) == (SECRET, "api://AzureADTokenExchange")
        return 200, {"value": ASSERTION}

    world.gateway.services["actions.example"] = github
    ways = {
        "by-secret": {"ARM_CLIENT_SECRET": SECRET},
        "by-certificate": {"ARM_CLIENT_CERTIFICATE_PATH": pfx, "ARM_CLIENT_CERTIFICATE_PASSWORD": SECRET},
        "by-oidc": {
            "ARM_USE_OIDC": "true",
            "ARM_OIDC_TOKEN_FILE_PATH": world.file("oidc", ASSERTION.encode()),
        },
        "by-github": {
            "ARM_USE_OIDC": "true",
            "ACTIONS_ID_TOKEN_REQUEST_URL": "https://actions.example/token?api-version=2",
            "ACTIONS_ID_TOKEN_REQUEST_TOKEN": SECRET,
        },
    }
    return ((who, service_principal(who, **variables)) for who, variables in ways.items())


def google_logins(world):
    url = f"https://iamcredentials.googleapis.com/v1/projects/-/serviceAccounts/{ACCOUNT}:generateAccessToken"
    impersonated = {"service_account_impersonation_url": url, "source_credentials": PERSON}
    yield ACCOUNT, world.google({"type": "impersonated_service_account", **impersonated})
    federated = {
        "audience": "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/ci/providers/ci",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": "https://sts.googleapis.com/v1/token",
        "credential_source": {"file": world.file("oidc", ASSERTION.encode())},
    }
    yield "a-workflow", world.google({"type": "external_account", **federated})


@pytest.mark.parametrize(("host", "logins_of"), [(AZURE_HOST, azure_logins), (GOOGLE_HOST, google_logins)])
def test_bench_writes_and_report_reads_with_each_login_that_up_takes(world, host, logins_of):
    url, written = f"{URLS[host]}/bench", None
    for holder, login in logins_of(world):
        world.storage.allows = lambda who, request, holder=holder: who == holder
        if not written:
            bench = ["bench", world.server.url, "--users", "2", "--requests", "4", "--out", url, "--json"]
            written = json.loads(world.servefit(bench, login).stdout)
        read = json.loads(world.servefit(["report", url, "--json", "--no-html"], login).stdout)
        assert read["result"] == written


def test_bench_signs_in_although_that_runs_gcloud(world):
    gcloud = world.folder / "bin/gcloud"
    gcloud.parent.mkdir()
    gcloud.write_text(f"#!/bin/sh\necho p | tee {world.folder}/asked\n")
    gcloud.chmod(0o755)
    world.put(GOOGLE_HOST, "mine.txt", b"A prompt of mine\n")
    login = {"CLOUDSDK_CONFIG": str(gcloud.parent), "PATH": f"{gcloud.parent}:{os.defpath}"}
    world.file("bin/application_default_credentials.json", PERSON)
    flags = ["--users", "1", "--requests", "2", "--prompts", "gs://results/mine.txt"]
    world.servefit(["bench", world.server.url, *flags], login)
    assert (world.folder / "asked").exists()
    assert "A prompt of mine" in json.dumps(world.server.bodies)


def test_a_login_that_fails_or_is_missing_is_named(world):
    wrong = service_principal("me", ARM_CLIENT_SECRET="outdated")
    said = world.servefit(["report", URLS[AZURE_HOST]], wrong, 2).stderr
    assert "AADSTS7000215" in said and "outdated" not in said
    said = world.servefit(["report", URLS[GOOGLE_HOST]], {}, 2).stderr
    assert "default credentials were not found" in said
