"""Pod templates and endpoints."""

import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from servefit.problems import InputError
from tests.plan.server.servers import GKE, container_of, env_of, mounts_of, pod_of, served
from tests.stacks import LOAD_TEST, codes_of, config_of, errors_in, plan_of, problems_in

SERVER = {
    "name": "jetstream",
    "image": "example.com/jetstream:1",
    "args": ["--model=$(MODEL)"],
    "env": [{"name": "MODEL", "value": "gemma"}],
    "ports": [{"name": "api", "containerPort": 9000}],
    "readinessProbe": {"httpGet": {"path": "/up", "port": "api"}},
    "resources": {"limits": {"nvidia.com/gpu": 1}, "requests": {"cpu": 2}},
    "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}],
}
TEMPLATE = {
    "metadata": {"labels": {"team": "ml"}, "annotations": {"note": "a"}},
    "spec": {
        "containers": [SERVER, {"name": "proxy", "image": "example.com/proxy:1"}],
        "initContainers": [{"name": "fetch", "image": "example.com/fetch:1"}],
        "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}],
        "nodeSelector": {"disk": "ssd"},
        "tolerations": [{"key": "team", "operator": "Exists"}],
        "imagePullSecrets": [{"name": "registry"}],
    },
}


def by_template(template=TEMPLATE, inference=None, **sections):
    return served(
        {"preset": None, "maxModelLen": None, "template": template, **(inference or {})}, **sections
    )


def with_server(**changes):
    return {"spec": {"containers": [SERVER | changes]}}


def at_endpoint(url="http://vllm.team:8000/v1", test=LOAD_TEST, **inference):
    return config_of(
        {}, cluster={"provider": "kubernetes"}, inference={"endpoint": url, **inference}, loadTest=test
    )


def test_a_template_stands_and_gets_only_the_defaults_that_it_lacks():
    plan = plan_of(by_template(loadTest=LOAD_TEST))
    container, pod = container_of(plan), pod_of(plan)
    assert {key: container[key] for key in SERVER} == SERVER
    assert pod["containers"][1] == TEMPLATE["spec"]["containers"][1]
    assert (pod["labels"]["team"], pod["enableServiceLinks"], list(mounts_of(plan))) == (
        "ml",
        False,
        ["/dev/shm"],
    )
    assert container["startupProbe"]["httpGet"] == {"path": "/up", "port": 9000}
    assert plan.run.settings.target.health_path == "/up"
    assert ("fit-not-checked", "inference.template") in codes_of(plan.warnings)
    assert plan.server.record.fit is None


def test_keys_of_inference_are_laid_over_a_template():
    plan = plan_of(by_template(inference={"env": {"MODEL": "llama"}, "cpu": 3}))
    assert (env_of(plan)["MODEL"], container_of(plan)["resources"]["requests"]["cpu"]) == ("llama", "3")


def test_a_template_without_gpus_gets_the_machines():
    assert container_of(plan_of(by_template(with_server(resources={}))))["resources"]["limits"] == {
        "nvidia.com/gpu": "1"
    }


def test_a_probe_on_another_port_is_not_asked_through_the_service():
    template = with_server(readinessProbe={"httpGet": {"path": "/up", "port": "admin"}})
    assert plan_of(by_template(template)).server.target.health_path is None


@pytest.mark.parametrize(
    ("config", "path", "code"),
    [
        (by_template({}), "template.spec", "missing-value"),
        (by_template("pod.yaml"), "template", "invalid-value"),
        (by_template({"spec": None}), "template.spec", "invalid-value"),
        (by_template({"spec": {"containers": []}}), "template.spec.containers", "invalid-value"),
        (by_template(TEMPLATE | {"kind": "Pod"}), "template.kind", "unknown-key"),
        (by_template(with_server(image=None)), "template.spec.containers[0].image", "invalid-value"),
        (by_template(with_server(args=[8000])), "template.spec.containers[0].args[0]", "invalid-value"),
        (
            by_template(with_server(env=[{"name": "A", "value": 1}])),
            "template.spec.containers[0].env[0].value",
            "invalid-value",
        ),
        (by_template(with_server(ports=[])), "port", "missing-value"),
        (by_template(with_server(resources={"limits": {"nvidia.com/gpu": 4}})), "template", "too-many-gpus"),
        (
            by_template({"spec": TEMPLATE["spec"] | {"restartPolicy": "Never"}}),
            "template.spec.restartPolicy",
            "invalid-value",
        ),
        (
            by_template(TEMPLATE | {"metadata": {"labels": {"servefit.dev/server": "a"}}}),
            "template.metadata.labels",
            "reserved-key",
        ),
        (by_template(inference={"nodeSelector": {"disk": "hdd"}}), "nodeSelector", "selector-conflict"),
        (by_template(inference={"image": "a:1"}), "image", "no-effect"),
        (by_template(inference={"kserve": {"mode": "Knative"}}), "kserve", "key-conflict"),
    ],
)
def test_a_bad_template_is_refused_at_its_place(config, path, code):
    assert (code, f"inference.{path}") in errors_in(config)


def places(value, path=()):
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    return [place for key, child in children for place in [(*path, key), *places(child, (*path, key))]]


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(
    st.sampled_from(places(TEMPLATE)),
    st.sampled_from([None, 1, 1.5, True, "", "a", [], [None], [[]], {}, {"a": []}]),
    st.booleans(),
)
def test_any_value_anywhere_in_a_template_gives_a_plan_or_an_error(place, value, on_gke):
    parent = template = copy.deepcopy(TEMPLATE)
    for key in place[:-1]:
        parent = parent[key]
    parent[place[-1]] = value
    try:
        plan = plan_of(by_template(template, **(GKE if on_gke else {})))
    except InputError as error:
        assert all(problem.path.startswith("inference.") for problem in error.problems)
    else:
        assert isinstance(container_of(plan)["image"], str)


def test_an_endpoint_creates_no_server_and_no_gpus():
    plan = plan_of(at_endpoint(servedModelName="chat"))
    assert (plan.compute, plan.server.objects, plan.server.watch, plan.add_ons.steps) == (None, (), None, ())
    assert (plan.run.settings.target.url, plan.run.settings.target.model) == (
        "http://vllm.team:8000/v1",
        "chat",
    )


@pytest.mark.parametrize(
    "url", ["", "vllm:8000", "ftp://vllm", "http://", "http://vllm:port", "http://[", 8000, [], {"a": 1}]
)
def test_an_endpoint_that_is_no_address_is_refused(url):
    assert list(problems_in(at_endpoint(url))) == ["inference.endpoint"]


@pytest.mark.parametrize("url", ["http://me:hunter2@vllm", "http://vllm?key=hunter2"])
def test_a_secret_in_an_endpoint_is_refused_and_not_repeated(url):
    message = problems_in(at_endpoint(url))["inference.endpoint"]
    assert "apiKey" in message
    assert "hunter2" not in message


def test_an_endpoint_needs_a_test_and_takes_no_server_options():
    assert set(problems_in(at_endpoint(test=None, gpus=1, kserve={}))) == {
        "loadTest",
        "inference.gpus",
        "inference.kserve",
    }
