"""Several replicas behind the real router or a Service, scaled by real KEDA and updated under load."""

import contextlib
import http.client
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.cluster.engines import beside_other_tests, on_the_cpu
from tests.e2e.cluster.kube import get, kubectl, wait_for
from tests.e2e.cluster.stack import namespace_of, server_pods, uids
from tests.e2e.project import ROUTER, SHORT_TEST, VLLM
from tests.stacks import TOKEN, config_of

pytestmark = pytest.mark.usefixtures("add_ons")
MODEL = "smol"
CONVERSATIONS = {
    "turns": 3,
    "prompts": {"promptTokens": 130, "outputTokens": 4},
    "stages": [{"users": 2, "requests": 30}],
}
QUESTION = {"model": MODEL, "prompt": "Count:", "max_tokens": 24, "min_tokens": 24}
ROUTERS_OWN_PATHS = ("/generate", "/rerank", "/v1/classify", "/workers", "/flush_cache")


def two_vllms(routing, **sections):
    stack = on_the_cpu("vllm")
    inference = {
        "servedModelName": MODEL,
        "maxModelLen": 1024,
        "extraArgs": ["--enable-prompt-tokens-details"],  # which would otherwise come and go with the test
        "routing": routing,
        "autoscale": {"min": 2, "max": 2, "requestsPerReplica": 8},
        "serviceName": "chat",
        "expose": "internal",
    }
    if routing != "service":
        inference["routerImage"] = stack["inference"]["image"]
        stack["pods"]["router"] = router_from_the_cache(stack["inference"]["dataDirs"])
    return config_of(stack, resource={"count": 2}, inference=inference, apiKey=TOKEN, **sections)


def router_from_the_cache(servers_folders):
    folders = [str(ROUTER), *(each for each in servers_folders if each != str(VLLM))]  # one is its Python
    main = {
        "name": "main",
        "env": [{"name": "PATH", "value": f"{ROUTER}/bin:/usr/bin"}],
        "volumeMounts": [{"name": f"v{n}", "mountPath": folder} for n, folder in enumerate(folders)],
    }
    volumes = [{"name": f"v{n}", "hostPath": {"path": folder}} for n, folder in enumerate(folders)]
    return {"spec": {"containers": [main], "volumes": volumes}}


def call(address, method, path, body=None, key=None):
    """Returns the status and the text of one request, on a connection of its own."""
    headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {})
    with contextlib.closing(http.client.HTTPConnection(address, timeout=300)) as connection:
        connection.request(method, path, body and json.dumps(body), headers)
        reply = connection.getresponse()
        return reply.status, reply.read().decode()


def replica_addresses(project):
    return [f"{pod['status']['podIP']}:8000" for pod in server_pods(project)]


def counted(project, counter):
    """Returns the sum of a counter over the replicas, as they give it themselves."""
    texts = [call(address, "GET", "/metrics")[1] for address in replica_addresses(project)]
    return sum(
        float(value) for text in texts for value in re.findall(rf"^vllm:{counter}\S* (\S+)", text, re.M)
    )


def conversations(project, routing):
    """Runs the test, checks it against the replicas' counters, and returns its stage."""
    project.up(two_vllms(routing, loadTest=CONVERSATIONS))
    (stage,) = project.outputs()["result"]["stages"]
    assert (stage["requests"]["succeeded"], stage["requests"]["failed"]) == (30, 0)
    first, second = stage["replicas"]
    assert min(first["requests"], second["requests"]) > 0
    assert first["requests"] + second["requests"] == 30
    assert (
        first["server"]["output_tokens"] + second["server"]["output_tokens"]
        == stage["output_tokens"]
        == 30 * 4
    )
    assert stage["server"]["prefix_cache_hit_rate"] == stage["cached_share"]
    return stage


def assert_the_key_is_required(project, door, other_paths=()):
    """Tries every path to which vLLM takes a POST. One that the router does not know goes nowhere."""
    listed = json.loads(call(replica_addresses(project)[0], "GET", "/openapi.json", key=TOKEN)[1])["paths"]
    paths = [re.sub("{.*}", "a", path) for path, methods in listed.items() if "post" in methods]
    assert {"/v1/completions", "/v1/chat/completions", "/invocations"} <= set(paths)
    body = QUESTION | {
        "text": "Count:",
        "input": "Count:",
        "messages": [{"role": "user", "content": "Count:"}],
    }
    before = counted(project, "generation_tokens_total")
    for key in (None, "wrong"):
        statuses = {path: call(door, "POST", path, body, key)[0] for path in (*paths, *other_paths)}
        assert statuses["/v1/completions"] == statuses["/v1/chat/completions"] == 401
        assert {path: status for path, status in statuses.items() if status not in (401, 404)} == {}
    assert counted(project, "generation_tokens_total") == before
    assert call(door, "POST", "/v1/completions", QUESTION, TOKEN)[0] == 200


@contextlib.contextmanager
def under_load(door):
    """Keeps two streams going. Yields a list that gets each one's outcome."""
    outcomes, stop = [], threading.Event()

    def user():
        while not stop.is_set():
            try:
                status, text = call(door, "POST", "/v1/completions", QUESTION | {"stream": True}, TOKEN)
                is_whole = status == 200 and '"length"' in text and text.rstrip().endswith("[DONE]")
                outcomes.append("ok" if is_whole else f"{status} {text[-200:]}")
            except (OSError, http.client.HTTPException) as error:
                outcomes.append(repr(error))
            stop.wait(0.5)

    with ThreadPoolExecutor() as pool:
        users = [pool.submit(user) for _ in range(2)]
        try:
            yield outcomes
        finally:
            stop.set()
    for each in users:
        each.result()


def test_two_vllms_are_routed_by_prefix_need_the_key_and_are_updated_without_a_loss(project):
    routed = conversations(project, "prefix")
    assert routed["cached_prompt_tokens"] == counted(project, "prefix_cache_hits_total")
    namespace, before = namespace_of(project), uids(server_pods(project))
    door = get("service/chat", namespace)["spec"]["clusterIP"]
    assert_the_key_is_required(project, door, ROUTERS_OWN_PATHS)
    # KEDA can read vLLM's gauges.
    kubectl(
        "wait", "hpa", "--all", f"--namespace={namespace}", "--for=condition=ScalingActive", "--timeout=2m"
    )

    # Without a test, Pulumi waits for the load balancer, which this cluster lacks.
    status = json.dumps({"status": {"loadBalancer": {"ingress": [{"hostname": "chat.example"}]}}})
    kubectl("patch", "service/chat", f"--namespace={namespace}", "--subresource=status", f"--patch={status}")
    with under_load(door) as outcomes:
        project.up(two_vllms("service", loadTest=None))  # which also changes the replicas' command
        wait_for(lambda: set(uids(server_pods(project))).isdisjoint(before))
    assert set(outcomes) == {"ok"}
    assert len(outcomes) > 10

    assert_the_key_is_required(project, door)
    assert routed["cached_share"] > conversations(project, "service")["cached_share"]


@pytest.mark.parametrize("kserve", [None, {}], ids=["Deployment", "KServe"])
def test_keda_adds_and_removes_a_replica_and_keep_for_stops_the_last(project, llama, kserve):
    autoscale = {"min": 1, "max": 2, "requestsPerReplica": 2, "scaleDownAfter": "30s"}
    inference = {"autoscale": autoscale, "kserve": kserve, "cpu": "300m"}
    brief = {"protocol": "openai-completions", "prompts": {"promptTokens": 4, "outputTokens": 8}}

    def up(stages, keep_for, run=1):
        test = brief | {"stages": stages, "runId": run}
        stack = beside_other_tests(llama)
        project.up(
            config_of(stack, resource={"count": 2}, inference=inference, loadTest=test, keepFor=keep_for)
        )
        return project.outputs()["result"]["stages"]

    (stage,) = up([{"users": 6, "duration": "90s", "warmup": "0s"}], "1h")
    assert [stage["replica_counts"][end]["ready"] for end in (0, -1)] == [1, 2]
    (new,) = (each for each in stage["replicas"] if each["start_s"] is not None)
    assert 0 < new["share"] < 1
    assert (stage["failures"], stage["server"]["output_tokens"]) == ([], stage["output_tokens"])
    wait_for(lambda: len(server_pods(project)) == 1)

    for run in (2, 3):  # the later finds the server stopped, and so does the `up` that removes `keepFor`
        assert up(SHORT_TEST["stages"], "1s", run)[0]["requests"]["succeeded"] == 6
        wait_for(lambda: not server_pods(project))
    up(SHORT_TEST["stages"], None, run)
    wait_for(lambda: server_pods(project))
