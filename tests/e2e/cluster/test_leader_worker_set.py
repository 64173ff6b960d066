"""A replica on two nodes, under LeaderWorkerSet's real controller. Both pods run on the cluster's one node."""

import json

import pytest

from servefit.load.cluster.diagnosis import is_ready
from tests.e2e.cluster.engines import on_the_cpu
from tests.e2e.cluster.kube import kubectl, output_of, wait_for
from tests.e2e.cluster.stack import namespace_of, server_pods, tokens_served, uids
from tests.e2e.project import COMMAND_LIMIT_S
from tests.stacks import config_of

pytestmark = pytest.mark.usefixtures("add_ons")
# The CPU launcher binds loopback unless it is told otherwise.
ADDRESS = [
    {"name": "GLOO_SOCKET_IFNAME", "value": "eth0"},
    {"name": "VLLM_HOST_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
]
QUESTION = {"prompt": "The capital of France is", "max_tokens": 2, "temperature": 0}


def on_two_nodes(inference=None, **sections):
    stack = on_the_cpu("vllm", env=ADDRESS)
    stack["pods"]["server"]["spec"]["terminationGracePeriodSeconds"] = 5
    inference = {"pipelineParallel": 2} | (inference or {})
    return config_of(stack, resource={"count": 2}, inference=inference, **sections)


def in_pod(project, pod, *command):
    return kubectl("exec", f"--namespace={namespace_of(project)}", pod["metadata"]["name"], "--", *command)


def master_log(project):
    master = ("--selector=batch.kubernetes.io/job-completion-index=0", f"--namespace={namespace_of(project)}")
    return output_of("logs", *master, "--tail=-1")


def answer(project, leader):
    ask = "import sys, urllib.request as u; print(u.urlopen(u.Request(sys.argv[1], sys.argv[2].encode(), "
    ask += "{'Content-Type': 'application/json'})).read().decode())"
    url = "http://127.0.0.1:8000/v1/completions"
    return json.loads(in_pod(project, leader, "python3", "-c", ask, url, json.dumps(QUESTION)))


def test_two_nodes_of_vllm_are_tested_and_serve_again_after_the_leader_crashes(project):
    project.up(on_two_nodes())
    (stage,) = project.outputs()["result"]["stages"]
    assert stage["output_tokens"] == tokens_served(project, "vllm:generation_tokens_total", 8000) == 6 * 8
    leader, _ = before = server_pods(project)

    project.up(on_two_nodes(loadTest=None))
    assert uids(server_pods(project)) == uids(before)

    in_pod(project, leader, "sh", "-c", "kill -KILL -1")  # the pod's other processes, without which vLLM ends

    def new_group():
        pods = server_pods(project)
        return (
            len(pods) == 2 and set(uids(pods)).isdisjoint(uids(before)) and all(map(is_ready, pods)) and pods
        )

    leader, _ = wait_for(new_group, COMMAND_LIMIT_S)
    assert "Paris" in answer(project, leader)["choices"][0]["text"]


def test_group_crashes_are_explained_and_keep_for_stops_and_resumes_it(project, llama):
    own = llama["inference"]

    def running(leader, worker, **sections):
        command = f'if [ "$LWS_WORKER_INDEX" = 0 ]; then {leader}; else {worker}; fi'
        keys = {"command": command, "dataDirs": own["dataDirs"], "weightsPath": None}
        return on_two_nodes(keys, **sections)

    serve = f"exec /app/llama-server --model {own['gguf']} --host 0.0.0.0 --port 8000 --threads 1 -c 512"
    said = project.up(running(serve, "sleep 1; echo no peer was found; exit 3"), fails=True)
    assert "status 3" in said
    assert "no peer was found" in said

    # The worker now crashes when it is told to, which is during a stage.
    worker = "trap exit TERM; until [ -e /tmp/crash ]; do sleep 1; done; echo the link broke; exit 4"
    stages = [{"users": 1, "duration": "30s"}]
    project.configure(running(serve, worker, keepFor="1s", loadTest={"stages": stages}))
    up = project.start("up", "--yes", "--skip-preview")
    wait_for(lambda: "Stage 1" in master_log(project))
    in_pod(project, server_pods(project)[1], "touch", "/tmp/crash")
    said, _ = up.communicate(timeout=COMMAND_LIMIT_S)
    assert up.returncode == 0, said
    marks = {mark["kind"]: mark["message"] for mark in project.outputs()["result"]["stages"][0]["marks"]}
    assert "the link broke" in marks["server_disrupted"]
    wait_for(lambda: not server_pods(project))

    project.up(running(serve, worker, keepFor="1s"))
    assert project.outputs()["result"]["stages"][0]["requests"]["succeeded"] == 6
