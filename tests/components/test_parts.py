"""InferenceServer and LoadTest by themselves, with typed arguments."""

import json

import pulumi
import pulumi_kubernetes
import pytest

from components import (
    InferenceServer,
    InferenceServerArgs,
    LoadTest,
    LoadTestArgs,
    ServeFit,
    plan_stack,
)
from components.planning import stack_for
from servefit.plan import Stack
from servefit.plan.clouds.cloud import STACK_TAG
from servefit.plan.clouds.pools import POOL_LABEL
from servefit.spec.inference import Inference
from servefit.spec.load_test import LoadTest as LoadTestSpec
from servefit.stackfile.config import parse_config
from servefit.testing import READ_STATE, run_program
from tests.plan.server.servers import GKE, SERVER_ARGS, served
from tests.stacks import LOAD_TEST, ROOT, TOKEN, config_of, plan_of

SUPPLIED = {
    "image": "example.com/vllm:1",
    "namespace": "team",
    "node_selector": {"pool": "gpus"},
    "tolerations": [{"key": "team", "operator": "Equal", "value": "ml", "effect": "NoSchedule"}],
    "env": {"A": "b"},
}
TESTED = {"endpoint": "http://chat.team:8000", "image": "example.com/locust:1", "namespace": "team"}


def built(main, **options):
    program = run_program({}, main=main, **options)
    assert program.error is None
    assert len({each.urn for each in program.resources}) == len(program.resources)
    return program


def from_a_resource(values):
    """As Outputs of one resource, which a preview does not know."""
    source = pulumi.CustomResource("test:index:Source", "source")
    return {key: source.id.apply(lambda _, value=value: value) for key, value in values.items()}


def by_name(program):
    return {(each["kind"], each["metadata"]["name"]): each for each in program.manifests}


@pytest.mark.parametrize(
    ("part", "plain", "supplied", "kind"),
    [
        (InferenceServer, SERVER_ARGS, SUPPLIED, ":Deployment"),
        (InferenceServer, SERVER_ARGS | {"kserve": {}}, SUPPLIED, ":InferenceService"),
        (LoadTest, {}, TESTED | {"output_bucket": "gs://results/a", "served_model_name": 'a "b"'}, ":Job"),
    ],
)
def test_outputs_build_what_plain_values_do_and_are_waited_for(part, plain, supplied, kind):
    def later():
        part("chat", plain | from_a_resource(supplied))

    program = built(later)
    assert by_name(program) == by_name(built(lambda: part("chat", plain | supplied)))
    assert program.one(":Source").urn in program.waits_for(program.one(kind))

    preview = built(later, preview=True)
    assert {each.urn for each in preview.resources} == {each.urn for each in program.resources}
    assert ".invalid" not in json.dumps(preview.manifests, default=str)


def test_a_token_from_another_resource_is_in_the_secrets_alone():
    def main():
        server = InferenceServer("chat", SERVER_ARGS | from_a_resource({"hf_token": TOKEN}))
        LoadTest("chat", {"server": server, "image": "locust:1", "api_key": pulumi.Output.secret("sk-1")})

    program = built(main)
    secrets = [each.inputs["stringData"]["value"] for each in program.of_type(":Secret")]
    assert sorted(secrets, key=len) == [{"HF_TOKEN": TOKEN}, {"HF_TOKEN": TOKEN, "SERVEFIT_API_KEY": "sk-1"}]
    assert TOKEN not in json.dumps([each.inputs for each in program.resources if "Secret" not in each.type])


def test_a_test_of_a_server_knows_its_pods_and_price_and_stops_its_billing():
    def main():
        opts = pulumi.ResourceOptions(providers=[pulumi_kubernetes.Provider("mine")])
        server = InferenceServer(
            "chat", SERVER_ARGS | from_a_resource({"node_selector": {"pool": "gpus"}}), opts
        )
        LoadTest("chat", {"server": server, "image": "locust:1", "keep_for": "10m"})
        pulumi.export("url", server.url)

    program = built(main)
    (server,), (keeper,) = (
        [each for each in program.of_type(":Deployment") if owner in each.urn]
        for owner in ("InferenceServer", "KeepFor")
    )
    job = program.job_settings
    assert job["run"]["target"]["url"] == program.outputs["url"]
    assert job["watch"]["labels"].items() <= server.inputs["spec"]["template"]["metadata"]["labels"].items()
    assert job["switch"]["name"] == server.inputs["metadata"]["name"]
    assert job["run"]["context"]["price"]["usd_hour"] > 0
    assert server.urn in program.waits_for(program.one(":Job"))
    assert server.urn not in program.waits_for(keeper)
    assert program.one(":Namespace").urn in program.waits_for(keeper)
    assert all("::mine::" in each.request.provider for each in program.resources if "kind" in each.inputs)


def test_a_test_of_a_servers_url_waits_for_it():
    program = built(
        lambda: LoadTest("t", {"endpoint": InferenceServer("s", SERVER_ARGS).url, "image": "locust:1"})
    )
    assert program.one(":Deployment").urn in program.waits_for(program.one(":Job"))


@pytest.mark.parametrize(
    ("part", "args", "words"),
    [
        (InferenceServer, SERVER_ARGS | {"preset": "qwen3-32b"}, "instance_type: qwen3-32b does not fit"),
        (InferenceServer, SERVER_ARGS | {"maxModelLen": 1}, "Did you mean max_model_len?"),
        (InferenceServer, SERVER_ARGS | {"dtype": "int4"}, "dtype: "),
        (InferenceServer, {"preset": "qwen3-32b"}, "instance_type: `auto` cannot choose"),
        (LoadTest, {"endpoint": "http://a"}, "image: is required"),
        (LoadTest, {"image": "a:1"}, "give either"),
        (LoadTest, {"image": "a:1", "server": "http://a"}, "must be an InferenceServer"),
        (LoadTest, TESTED | {"keep_for": "1m"}, "keep_for: would have no effect"),
        (LoadTest, TESTED | {"stages": [{"user": 1}]}, "stages[0].user"),
    ],
)
def test_bad_arguments_are_refused_by_name_before_anything_is_registered(part, args, words):
    program = run_program({}, main=lambda: part("chat", args))
    assert f'the {part.__name__} "chat"' in str(program.error)
    assert words in str(program.error)
    assert program.resources == []


def test_a_misfit_is_refused_although_an_input_is_unknown_and_the_fit_takes_no_output():
    for plain, supplied, words in [
        ({"preset": "qwen3-32b"}, SUPPLIED, "not fit"),
        ({}, SERVER_ARGS, "plain value"),
    ]:
        program = run_program(
            {},
            preview=True,
            main=lambda p=plain, s=supplied: InferenceServer("a", SERVER_ARGS | p | from_a_resource(s)),
        )
        assert words in str(program.error)
        assert not [each for each in program.resources if "servefit:index" in each.urn]


def test_a_supplied_value_is_checked_like_a_written_one():
    address = {"endpoint": "http://me:password@chat"}
    program = run_program({}, main=lambda: LoadTest("a", TESTED | from_a_resource(address)))
    assert "endpoint: a login" in str(program.error)
    assert program.of_type(":Job") == []


def test_the_arguments_cover_the_stack_files_keys():
    assert Inference.model_fields.keys() - InferenceServerArgs.__annotations__ == {"endpoint"}
    assert LoadTestSpec.model_fields.keys() - LoadTestArgs.__annotations__ == {"registry"}


@pytest.mark.parametrize("how", ["provider", "providers", "parent"])
def test_the_whole_deploys_with_the_callers_kubernetes_provider(how):
    def main():
        mine = pulumi_kubernetes.Provider("mine")
        parent = pulumi.ComponentResource(
            "test:index:App", "app", None, pulumi.ResourceOptions(providers=[mine])
        )
        opts = pulumi.ResourceOptions(**{how: {"provider": mine, "providers": [mine], "parent": parent}[how]})
        ServeFit("all", plan_stack(parse_config(config_of(loadTest=LOAD_TEST))), opts)

    program = built(main)
    assert len(program.of_type("providers:kubernetes")) == 1
    assert {"::mine::" in each.request.provider for each in program.resources if "kind" in each.inputs} == {
        True
    }


def test_parts_of_one_plan_keep_its_keep_for_and_its_context():
    def main():
        plan = plan_stack(
            parse_config(config_of(cluster={"context": "test"}, loadTest=LOAD_TEST, keepFor="5m"))
        )
        InferenceServer("server", plan)
        LoadTest("test", plan)

    program = built(main)
    assert [each for each in program.of_type(":Deployment") if "KeepFor" in each.urn]
    assert all(each.request.provider for each in program.resources if "kind" in each.inputs)


@pytest.mark.parametrize("part", [InferenceServer, LoadTest])
def test_a_part_takes_no_plan_that_needs_a_cloud(part):
    program = run_program({}, main=lambda: part("part", plan_of(served(**GKE, loadTest={}))))
    assert program.error
    assert program.resources == []


def test_the_example_tests_the_service_that_it_makes():
    def name_it(args):
        is_theirs = (args.typ, args.name) == ("kubernetes:core/v1:Service", "chat")
        return {"metadata": args.inputs["metadata"] | {"name": "chat-1"}} if is_theirs else None

    config = {"example:namespace": "team", "example:locustImage": "locust:1"}
    main = ROOT / "examples/own_service/__main__.py"
    program = run_program(config, main=main, project="example", computed=name_it)
    assert program.job_settings["run"]["target"]["url"] == "http://chat-1"
    assert program.one(":Job").inputs["metadata"]["namespace"] == "team"


def test_a_failed_pool_is_told_apart_from_a_sound_one_of_the_same_program():
    def pool(instance, status):
        tags = {STACK_TAG: Stack("test", instance=instance).resource_name}
        outputs = {
            "name": f"gpu{status}",
            "provisioningState": status,
            "nodeLabels": {POOL_LABEL: "a"},
            "tags": tags,
        }
        return {"type": "azure-native:containerservice:AgentPool", "outputs": outputs}

    state, lost = {"urn:a": pool("a", "Failed"), "urn:b": pool("b", "Succeeded")}, []
    run_program(
        main=lambda: lost.extend(stack_for(instance, "aks").has_lost_its_gpus for instance in "ab"),
        invokes={READ_STATE: {"outputs": state}},
    )
    assert lost == [True, False]
