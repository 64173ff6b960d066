import pytest

from tests.plan.server.options import REFUSED, TAKING_EFFECT, ids
from tests.plan.server.servers import MINE, container_of, env_of, served
from tests.stacks import errors_in, plan_of, problems_in


@pytest.mark.parametrize(("option", "kind"), TAKING_EFFECT, ids=ids(TAKING_EFFECT))
def test_an_option_lands(option, kind):
    assert option.found(plan_of(option.config(kind))) == option.expected


@pytest.mark.parametrize(("option", "kind"), REFUSED, ids=ids(REFUSED))
def test_an_option_is_refused_where_it_would_not_act(option, kind):
    assert option.refused_at in problems_in(option.config(kind))


@pytest.mark.parametrize(
    ("keys", "path", "code"),
    [
        ({"name": "Chat"}, "name", "invalid-value"),
        ({"name": "a" * 49}, "name", "invalid-value"),
        ({"labels": ["team"]}, "labels", "invalid-value"),
        ({"env": ["A=1", "A=2"]}, "env", "invalid-value"),
        ({"tolerations": ["a=b:Sometimes"]}, "tolerations[0].effect", "invalid-value"),
        ({"tolerations": ["a=b:NoSchedule,Exists"]}, "tolerations[0]", "invalid-value"),
        ({"data": ["weights"]}, "data[0].path", "missing-value"),
        ({"data": ["weights:/"]}, "data[0].path", "invalid-value"),
        ({"dataDirs": ["ssd"]}, "dataDirs[0].host", "invalid-value"),
        ({"configFiles": ["absent.yaml"]}, "configFiles[0]", "unreadable-file"),
        ({"configFiles": ["docs"]}, "configFiles[0]", "unreadable-file"),
        ({"configFiles": [":/etc/a"]}, "configFiles[0].file", "invalid-value"),
        ({"gpus": -1}, "gpus", "invalid-value"),
        ({"gpus": 2}, "gpus", "too-many-gpus"),
        ({"gpuMemory": 10, "gpuCore": 33}, "gpuCore", "invalid-value"),
        ({"cpu": "lots"}, "cpu", "invalid-value"),
        ({"memory": "500Gi"}, "memory", "pod-too-large"),
        ({"replicas": 2}, "replicas", "too-few-nodes"),
        ({"istio": True}, "istio", "missing-value"),
        ({"shell": "bash"}, "shell", "no-effect"),
        ({"port": 70000}, "port", "invalid-value"),
        ({"annotations": {"pulumi.com/skipAwait": True}}, "annotations", "reserved-key"),
        ({"annotations": {"serving.kserve.io/stop": True}}, "annotations", "reserved-key"),
        ({"annotations": {"autoscaling.knative.dev/maxScale": 99}}, "annotations", "reserved-key"),
        ({"labels": {"servefit.dev/server": "other"}}, "labels", "reserved-key"),
        ({"labels": {"networking.knative.dev/visibility": ""}}, "labels", "reserved-key"),
        ({"labels": {"version": "a"}, "version": "b"}, "labels", "reserved-key"),
        ({"env": {"HF_TOKEN": "hf_abc"}}, "env", "reserved-key"),
        ({"env": {"CUDA_VISIBLE_DEVICES": "0"}}, "env", "reserved-key"),
    ],
)
def test_a_bad_value_is_refused(keys, path, code):
    config = served(keys, cluster=MINE)
    assert (code, f"inference.{path}") in errors_in(config)
    assert "hf_abc" not in str(problems_in(config))


def test_two_mounts_cannot_share_a_path():
    config = served({"data": ["a:/data"], "dataDirs": ["/data"]}, cluster=MINE)
    assert errors_in(config) == {("mount-conflict", "inference")}


def test_kubernetes_expands_nothing_in_a_users_text():
    plan = plan_of(served({"command": "echo $(date) $$ $HOME", "env": {"PRICE": "$(PATH)"}}))
    assert container_of(plan)["command"][-1] == "echo $$(date) $$$ $HOME"
    assert env_of(plan)["PRICE"] == "$$(PATH)"
