import pytest

from tests.plan.serving.options import REFUSED, TAKING_EFFECT, ids
from tests.plan.serving.servers import MINE, container_of, env_of, served
from tests.stacks import errors_in, plan_of, problems_in


@pytest.mark.parametrize(("option", "kind"), TAKING_EFFECT, ids=ids(TAKING_EFFECT))
def test_an_option_lands(option, kind):
    assert option.found(plan_of(option.config(kind))) == option.expected


@pytest.mark.parametrize(("option", "kind"), REFUSED, ids=ids(REFUSED))
def test_an_option_is_refused_where_it_would_not_act(option, kind):
    assert option.refused_at in problems_in(option.config(kind))


@pytest.mark.parametrize(
    ("keys", "path", "words"),
    [
        ({"name": "Chat"}, "name", "lowercase"),
        ({"name": "a" * 49}, "name", "up to 48"),
        ({"labels": ["team"]}, "labels", "key=value"),
        ({"env": ["A=1", "A=2"]}, "env", "twice"),
        ({"tolerations": ["a=b:Sometimes"]}, "tolerations[0].effect", "NoSchedule"),
        ({"tolerations": ["a=b:NoSchedule,Exists"]}, "tolerations[0]", "takes no value"),
        ({"data": ["weights"]}, "data[0].path", "required"),
        ({"data": ["weights:/"]}, "data[0].path", "absolute path"),
        ({"dataDirs": ["ssd"]}, "dataDirs[0].host", "absolute path"),
        ({"configFiles": ["absent.yaml"]}, "configFiles[0]", "cannot read"),
        ({"configFiles": ["docs"]}, "configFiles[0]", "cannot read"),
        ({"configFiles": [":/etc/a"]}, "configFiles[0].file", "path"),
        ({"gpus": -1}, "gpus", "0"),
        ({"gpus": 2}, "gpus", "more than"),
        ({"gpuMemory": 10, "gpuCore": 33}, "gpuCore", "multiple of 5"),
        ({"cpu": "lots"}, "cpu", "quantity"),
        ({"memory": "500Gi"}, "memory", "more than"),
        ({"replicas": 2}, "replicas", "need 2 nodes"),
        ({"istio": True}, "istio", "version"),
        ({"shell": "bash"}, "shell", "goes with `command`"),
        ({"port": 70000}, "port", "65,535"),
        ({"annotations": {"pulumi.com/skipAwait": True}}, "annotations", "how Pulumi waits"),
        ({"annotations": {"serving.kserve.io/stop": True}}, "annotations", "keepFor"),
        ({"annotations": {"autoscaling.knative.dev/maxScale": 99}}, "annotations", "replicas fit"),
        ({"labels": {"servefit.dev/server": "other"}}, "labels", "servefit sets it"),
        ({"labels": {"networking.knative.dev/visibility": ""}}, "labels", "expose"),
        ({"labels": {"version": "a"}, "version": "b"}, "labels", "inference.version"),
        ({"env": {"HF_TOKEN": "hf_abc"}}, "env", "plain text"),
        ({"env": {"CUDA_VISIBLE_DEVICES": "0"}}, "env", "which GPUs"),
    ],
)
def test_a_bad_value_is_refused(keys, path, words):
    problems = problems_in(served(keys, cluster=MINE))
    assert words in problems[f"inference.{path}"]
    assert "hf_abc" not in str(problems)


def test_two_mounts_cannot_share_a_path():
    config = served({"data": ["a:/data"], "dataDirs": ["/data"]}, cluster=MINE)
    assert errors_in(config) == {("mount-conflict", "inference")}


def test_kubernetes_expands_nothing_in_a_users_text():
    plan = plan_of(served({"command": "echo $(date) $$ $HOME", "env": {"PRICE": "$(PATH)"}}))
    assert container_of(plan)["command"][-1] == "echo $$(date) $$$ $HOME"
    assert env_of(plan)["PRICE"] == "$$(PATH)"
