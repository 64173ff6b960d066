"""What an engine needs from its pod in order to start."""

import os
import shutil
import socket
import subprocess
import sys

import pytest

from servefit.plan.patches.workloads import pods_in
from servefit.plan.server import startup
from tests.plan.rules.servers import KINDS, ON_GKE, OWN_POD, main, planned, stack
from tests.plan.server.servers import BIG, across_nodes, container_of, env_of, mounts_of, served
from tests.stacks import codes_of, errors_in, plan_of

READY = "VLLM_ENGINE_READY_TIMEOUT_S"
NOT_ROOT = {"securityContext": {"runAsNonRoot": True, "runAsUser": 1000}}
FLEX_START = {"resource": BIG | {"spot": None, "flexStart": True}}
HOPPER = {"instanceType": "Standard_NC40ads_H100_v5"}


def patience(plan):
    probe = container_of(plan)["startupProbe"]
    return probe["periodSeconds"] * probe["failureThreshold"]


def has_a_home(plan):
    env = env_of(plan)
    return bool(env.get("USER")) and "emptyDir" in mounts_of(plan).get(env.get("HOME"), {})


@pytest.mark.parametrize("kind", sorted(KINDS.keys() - {"template"}))
@pytest.mark.parametrize("pods", [{}, {"server": main(startupProbe={"failureThreshold": 9000})}])
def test_vllm_waits_as_long_as_the_probe(kind, pods):
    plan = planned(kind, pods=pods)
    assert int(env_of(plan)[READY]) == patience(plan) > 600


def test_other_engines_and_a_template_get_their_own_timeouts():
    sglang = planned(inference={"engine": "sglang"})
    assert int(env_of(sglang)["SGLANG_WARMUP_TIMEOUT"]) == patience(sglang)
    assert READY not in env_of(sglang) | env_of(planned("template"))
    assert READY in env_of(planned("template", inference={"engine": "vllm"}))


def test_a_local_vllm_waits_as_long_as_up_does():
    local = {"cluster": {"provider": "local"}, "resource": None}
    inference = {"preset": "qwen2.5-0.5b", "engine": "vllm", "env": {"CUDA_VISIBLE_DEVICES": ""}}
    process = plan_of(served(inference, **local)).server.process
    assert int(process.env[READY]) == process.ready_s


def test_the_users_own_values_stand():
    env = {READY: "5", "HOME": "/data", "USER": "me"}
    plan = planned(
        "LeaderWorkerSet",
        inference={"env": env, "extraArgs": ["--distributed_timeout_seconds=7"]},
        pods={"server": {"spec": NOT_ROOT}},
    )
    assert env.items() <= env_of(plan).items()
    assert not any(word.startswith("--distributed-timeout-seconds=") for word in plan.server.record.command)


@pytest.mark.parametrize(("sections", "queue_s"), [({}, 0), (FLEX_START, 7200)])
def test_the_nodes_of_a_replica_wait_for_the_last_of_them(sections, queue_s):
    plan = plan_of(across_nodes(**sections))
    assert patience(plan) >= queue_s + 900 + 20 * 600
    for pod in pods_in(plan.server.objects):
        command = pod["spec"]["containers"][0]["command"]
        assert f"--distributed-timeout-seconds={patience(plan)}" in command
        assert f"--cpu-distributed-timeout-seconds={patience(plan)}" in command


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("pods", [{"all": {"spec": NOT_ROOT}}, {"server": main(**NOT_ROOT)}])
def test_a_user_id_gets_a_name_and_a_home(kind, pods):
    assert has_a_home(planned(kind, pods=pods))


@pytest.mark.parametrize(
    "inference",
    [
        {"engine": "sglang"},
        {"engine": "llama.cpp", "gguf": "/m.gguf"},
        {"image": "example.com/mirror/vllm:1"},
        {"dataDirs": ["/mnt/cache:/cache"]},
        {"command": "vllm serve other"},
    ],
)
def test_so_does_it_with_any_engine_or_image(inference):
    assert has_a_home(planned(inference=inference, pods={"server": {"spec": NOT_ROOT}}))


def test_so_does_a_user_that_a_template_or_a_webhook_chooses():
    assert has_a_home(planned("template", inference={"template": {"spec": OWN_POD["spec"] | NOT_ROOT}}))
    assert has_a_home(planned())


@pytest.mark.parametrize("inference", [{"image": "example.com/mine:1"}, {"dataDirs": ["/a:/root/.cache"]}])
def test_root_keeps_a_home_that_may_hold_the_users_files(inference):
    assert "HOME" not in env_of(planned(inference=inference))


def test_a_read_only_container_gets_folders_to_write_to():
    read_only = {"securityContext": {"readOnlyRootFilesystem": True}}
    plan = planned(pods={"server": main(**read_only)})
    assert has_a_home(plan)
    assert "emptyDir" in mounts_of(plan)["/tmp"]
    own = main(**read_only, volumeMounts=[{"name": "mine", "mountPath": "/tmp"}])
    own["spec"]["volumes"] = [{"name": "mine", "emptyDir": {}}]
    assert mounts_of(planned(pods={"server": own}))["/tmp"]["name"] == "mine"


def test_a_user_that_the_engines_image_cannot_start_with_is_reported():
    alone = {"all": main(securityContext={"runAsNonRoot": True})}
    assert errors_in(stack(**ON_GKE, pods=alone)) == {("no-user-id", "pods.all")}
    assert ("no-user-id", "pods.all") in codes_of(planned(pods=alone).warnings)
    tgi = stack(inference={"engine": "tgi"}, pods={"server": {"spec": NOT_ROOT}})
    assert errors_in(tgi) == {("image-needs-root", "pods.server")}


def preamble_of(plan):
    """The words before the engine's own, with the Python that runs the tests."""
    command = container_of(plan)["command"]
    return [sys.executable, *command[1 : command.index("vllm")]]


def test_the_pod_chooses_its_driver_only_where_kernels_must_be_compiled():
    for kserve in (None, {}, {"modelFormat": "vLLM"}):
        plan = planned(resource=HOPPER, inference={"kserve": kserve})
        assert "libcuda.so" in str(container_of(plan))
        assert plan.server.record.command[:2] == ["vllm", "serve"]
    own_choice = {"env": {"VLLM_ENABLE_CUDA_COMPATIBILITY": "0"}}
    for other in (planned(), planned(resource=HOPPER, inference=own_choice)):
        assert container_of(other)["command"][0] == "vllm"
    for command, program in (("vllm serve Qwen/Qwen2.5-7B-Instruct", "python3"), ("./mine", "sh")):
        plan = planned(resource=HOPPER, inference={"command": command, "maxModelLen": None})
        assert container_of(plan)["command"][0] == program


def fake_driver(folder, cuda, status=0):
    folder.mkdir()
    source = (
        f"int cuInit() {{ return {status}; }} int cuDriverGetVersion(int *v) {{ *v = {cuda}; return 0; }}"
    )
    build = ["cc", "-shared", "-nostdlib", "-xc", "-", "-o", folder / "libcuda.so.1"]
    subprocess.run(build, input=source, text=True, check=True)


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler for the stand-in driver")
@pytest.mark.parametrize(
    ("driver", "compat", "chosen"),
    [
        (13000, (13020, 0), True),
        (13020, (13020, 0), False),
        (13000, (13020, 803), False),
        (13000, None, False),
    ],
    ids=["older driver", "recent driver", "unsupported GPU", "no libraries"],
)
def test_the_compatibility_libraries_are_loaded_if_they_are_newer_and_work(
    driver, compat, chosen, tmp_path, monkeypatch
):
    fake_driver(tmp_path / "driver", driver)
    if compat:
        fake_driver(tmp_path / "compat", *compat)
    monkeypatch.setattr(startup, "COMPAT_FOLDER", str(tmp_path / "compat"))
    command = [*preamble_of(planned(resource=HOPPER)), "printenv", "LD_LIBRARY_PATH"]
    env = os.environ | {"LD_LIBRARY_PATH": str(tmp_path / "driver")}
    path = subprocess.check_output(command, env=env, text=True).splitlines()[-1]
    assert path.split(":") == [str(tmp_path / each) for each in ("compat", "driver")[not chosen :]]


def test_no_engine_of_a_queued_replica_starts_before_its_last_node_has_come(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        monkeypatch.setattr(startup, "MEETING_PORT", free.getsockname()[1])
    command = [*preamble_of(plan_of(across_nodes(**FLEX_START))), "echo", "engine"]
    nodes = []

    def arrive(rank):
        group = {"LWS_WORKER_INDEX": rank, "LWS_GROUP_SIZE": "3", "LWS_LEADER_ADDRESS": "127.0.0.1"}
        nodes.append(subprocess.Popen(command, env=os.environ | group, stdout=subprocess.PIPE, text=True))
        nodes[-1].stdout.readline()

    try:
        arrive("1")
        arrive("0")
        with pytest.raises(subprocess.TimeoutExpired):
            nodes[1].wait(0.3)
        assert nodes[0].poll() is None
        arrive("2")
        assert [node.communicate(timeout=30)[0] for node in nodes] == ["engine\n"] * 3
    finally:
        for node in nodes:
            node.kill()


def test_a_pod_keeps_the_ram_that_its_engine_locks():
    offloading = {"inference": {"extraArgs": ["--cpu-offload-gb=8"]}}
    small = main(resources={key: {"memory": "9Gi"} for key in ("requests", "limits")})
    planned(pods={"server": small})
    assert errors_in(stack(**offloading, pods={"server": small})) == {("limit-too-low", "pods.server")}
