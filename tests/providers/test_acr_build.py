"""The build against a local server that plays Azure's management API, its blob store and the registry."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
from azure.mgmt.containerregistrytasks import ContainerRegistryTasksMgmtClient, models

from servefit.providers import acr_build, azure_api, build_context
from servefit.providers.acr_build import AcrBuildProvider
from servefit.providers.azure_api import Management
from tests.components.clouds.azure_models import faults

REGISTRY = "/subscriptions/1/resourceGroups/g/providers/Microsoft.ContainerRegistry/registries/images"
DIGEST, TOKEN, SIGNATURE = "sha256:" + "ab" * 32, "the-token", "the-signature"


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, answer = self.server.reply(self.command, urlsplit(self.path), self.headers, body)
        content = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        if self.command == "HEAD" and status == 200:
            self.send_header("Docker-Content-Digest", DIGEST)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = do_PUT = answer

    def log_message(self, *_):
        pass


class Azure(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.statuses = ["Queued", "Running", "Succeeded"]
        self.mode = "LegacyRegistryPermissions"
        self.errors = {}  # by the end of a path: those to give before the answer
        self.tags, self.requests, self.calls, self.source = set(), [], [], None

    def reply(self, method, url, headers, body):
        end = url.path.rpartition("/")[2]
        if self.errors.get(end):
            status, code = self.errors[end].pop(0)
            return status, {"error": {"code": code, "message": "It went\nwrong."}} if code else ""
        if url.path.startswith(("/oauth2/", "/v2/")):
            return self._registry(end, headers, parse_qs(body.decode()))
        if method == "PUT":
            self.source = (dict(headers), body)
            return 201, {}
        if headers["Authorization"] != f"Bearer {TOKEN}":
            return 401, {"error": {"code": "ExpiredAuthenticationToken", "message": "It has expired."}}
        if url.path == REGISTRY:
            return 200, {"properties": {"roleAssignmentMode": self.mode}}
        self.calls.append((method, url.path, url.query))
        if end == "listBuildSourceUploadUrl":
            return 200, {"uploadUrl": f"{self.url}/blob?sig={SIGNATURE}", "relativePath": "source/1.tar.gz"}
        if end == "pages":
            last = "page=2" in url.query
            return 200, {
                "value": [2 if last else 1],
                "nextLink": None if last else f"{self.url}/pages?page=2",
            }
        self.requests += [json.loads(body)] if end == "scheduleRun" else []
        return 200, self._run()

    def _registry(self, end, headers, form):
        if end == "exchange":
            return (200, {"refresh_token": "refresh"}) if form["access_token"] == [TOKEN] else (401, {})
        if end == "token":
            return (200, {"access_token": "pull"}) if form["refresh_token"] == ["refresh"] else (401, {})
        return 200 if end in self.tags and headers["Authorization"] == "Bearer pull" else 404, {}

    def _run(self):
        run = {"runId": "ca1", "status": self.statuses.pop(0) if self.statuses[1:] else self.statuses[0]}
        if run["status"] == "Succeeded":
            run["outputImages"] = [{"digest": DIGEST}]
            self.tags.add(self.requests[-1]["imageNames"][0].rpartition(":")[2])
        if run["status"] == "Failed":
            run["runErrorMessage"] = "failed during run, err: exit status 1"
        assert faults(models, models.Run, {"properties": run}, sent=False) == []
        return {"properties": run}

    def properties(self, **changes):
        places = {"management_url": self.url, "login_url": self.url, "registry": REGISTRY}
        return places | {"tag": build_context.content_tag(), "token": TOKEN} | changes


@pytest.fixture
def azure(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(acr_build, "POLL_S", 0)
    monkeypatch.setattr(azure_api, "BACKOFF_S", 0)
    monkeypatch.setattr(sys, "tracebacklimit", 1000, raising=False)  # a failure sets it
    with Azure() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def build(azure, **changes):
    return AcrBuildProvider().create(azure.properties(**changes)).outs


def failure_of(azure, **changes):
    with pytest.raises(RuntimeError) as failure:
        build(azure, **changes)
    assert not any(secret in str(failure.value) for secret in (TOKEN, SIGNATURE, "\n"))
    return str(failure.value)


@pytest.mark.parametrize("abac", [False, True])
def test_the_context_is_uploaded_and_built_and_the_image_named_by_digest(azure, abac):
    if abac:
        azure.mode = "AbacRepositoryPermissions"
    stored = build(azure)
    assert stored["image"] == f"127.0.0.1:{azure.server_port}/servefit-load@{DIGEST}"
    assert TOKEN not in json.dumps(stored)
    headers, source = azure.source
    assert (source, headers["x-ms-blob-type"]) == (build_context.archive(), "BlockBlob")
    assert "Authorization" not in headers
    (request,) = azure.requests
    assert faults(models, models.DockerBuildRequest, request) == []
    assert ("credentials" in request) == abac
    assert request["arguments"][0]["value"].startswith("public.ecr.aws/docker/library/python:")


def test_the_calls_are_those_that_azures_own_client_makes(azure):
    from azure.core.pipeline.policies import HeadersPolicy

    build(azure)
    ours, azure.calls = list(dict.fromkeys(azure.calls)), []
    signed_in = HeadersPolicy(azure_api.bearer(TOKEN))
    client = ContainerRegistryTasksMgmtClient(object(), "1", azure.url, authentication_policy=signed_in)
    client.registries.get_build_source_upload_url("g", "images")
    client.registries.schedule_run("g", "images", azure.requests[0])
    client.runs.get("g", "images", "ca1")
    assert ours == azure.calls


@pytest.mark.parametrize("status", [each.value for each in models.RunStatus if each != "Succeeded"])
def test_a_build_that_fails_or_never_ends_says_where_its_log_is(azure, monkeypatch, status):
    monkeypatch.setattr(acr_build, "QUEUE_S", 0.05 - acr_build.BUILD_S)
    azure.statuses = [status]
    failure = failure_of(azure)
    assert f"its status is {status}" in failure
    assert "az acr task logs --registry images --run-id ca1" in failure
    assert ("exit status 1" in failure) == (status == "Failed")


def test_an_image_that_an_interrupted_update_left_is_not_built_again(azure):
    assert build(azure) == build(azure)
    assert len(azure.requests) == 1


def test_passing_faults_and_a_registry_that_keeps_this_computer_out_do_not_stop_it(azure):
    azure.errors = {
        "exchange": [(403, "")],
        "listBuildSourceUploadUrl": [(404, "ResourceNotFound")] * 2,
        "blob": [(503, "")],
        "ca1": [(429, "TooManyRequests"), (500, "")],
    }
    assert build(azure)["image"].endswith(DIGEST)
    assert not any(azure.errors.values())


@pytest.mark.parametrize(
    ("end", "error", "words"),
    [
        ("scheduleRun", (400, "TasksOperationsNotAllowed"), "may not build"),
        (
            "listBuildSourceUploadUrl",
            (403, "AuthorizationFailed"),
            "It went wrong. Ask for the Contributor role",
        ),
        ("listBuildSourceUploadUrl", (404, "ResourceNotFound"), "ResourceNotFound"),
        ("ca1", (401, "ExpiredAuthenticationToken"), "Run `pulumi up` again"),
        ("blob", (500, ""), "answered 500"),
    ],
)
def test_a_lasting_fault_is_one_line_with_a_way_out(azure, end, error, words):
    azure.errors = {end: [error] * 50}
    assert words in failure_of(azure)


def test_a_server_that_is_gone_is_one_line_too(azure):
    with Azure() as gone:
        pass
    assert "did not answer" in failure_of(azure, management_url=gone.url)


def test_only_new_content_or_another_registry_builds_again(azure):
    stored = build(azure)

    def replaces(**changes):
        diff = AcrBuildProvider().diff("id", stored, azure.properties(**changes))
        assert diff.changes == bool(diff.replaces)
        return diff.replaces

    assert replaces(token="tomorrow's") == []
    assert replaces(tag="other") == ["tag"]
    assert replaces(registry=f"{REGISTRY}2") == ["registry"]


def test_a_list_is_read_to_its_last_page(azure):
    assert Management(TOKEN, azure.url).list("/pages", "1") == [1, 2]
