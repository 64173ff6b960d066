"""`__main__.py` under Pulumi's mocks. tests/components/clouds does the same for the cloud stacks."""

import json
import time

import pytest
from pulumi.runtime.mocks import MockMonitor

from servefit.load.config.cluster import RESULT_ANNOTATION
from servefit.load.result import Result, Run
from servefit.testing import READ_STATE, run_program
from tests.stacks import LOAD_TEST, ROOT, TOKEN, config_of, plan_of, shipped_config

TESTED = config_of(loadTest=LOAD_TEST, keepFor="10m", hfToken=TOKEN)


def result_of(settings_hash):
    run = Run(id="1", started_at="", url="", protocol="", seed=0, workload={}, settings_hash=settings_hash)
    return Result(run=run).model_dump_json()


def job_leaves(result):
    def computed(args):
        if args.typ.endswith(":Job"):
            return {"metadata": {"annotations": {RESULT_ANNOTATION: result}}}
        return None

    return computed


@pytest.mark.parametrize("preview", [True, False])
def test_the_local_stack_tests_its_server_once_it_is_ready(preview):
    program = run_program(shipped_config(ROOT / "stacks/Pulumi.local.yaml"), stack="local", preview=preview)
    assert program.error is None
    assert program.manifests == []
    assert {program.one(":LocalProcess").urn, program.one(":Ready").urn} <= program.waits_for(
        program.one(":LoadRun")
    )
    assert "127.0.0.1" in program.one(":LocalProcess").inputs["command"]


@pytest.mark.parametrize(
    "config", [config_of(inference={"preset": "qwen2.5-72b-instruct"}), config_of(resorce={"count": 1}), {}]
)
def test_a_misfit_or_an_error_registers_nothing(config):
    program = run_program(config)
    assert "changed nothing" in str(program.error)
    assert program.resources == []


def test_the_guard_reads_what_the_last_update_recorded():
    stash = run_program(config_of()).one(":Stash")
    state = {READ_STATE: {"outputs": {stash.urn: {"type": stash.type, "outputs": stash.inputs}}}}
    assert run_program(config_of(), invokes=state).error is None
    changed = run_program(config_of(resource={"count": 2}), invokes=state, preview=True)
    assert "resource.count: cannot change" in str(changed.error)
    assert changed.resources == []


def test_the_state_is_not_read_while_the_engine_writes_the_stack_to_it(monkeypatch):
    events, register = [], MockMonitor.RegisterResource

    def write_slowly(monitor, request):
        if request.type == "pulumi:pulumi:Stack":
            time.sleep(0.5)
            events.append("written")
        return register(monitor, request)

    monkeypatch.setattr(MockMonitor, "RegisterResource", write_slowly)
    run_program(config_of(), invokes={READ_STATE: lambda _: events.append("read") or {"outputs": {}}})
    assert events == ["written", "read"]


def test_without_a_load_test_the_stack_only_serves_and_pulumi_waits():
    program = run_program(config_of())
    assert sorted(each["kind"] for each in program.manifests) == ["Deployment", "Namespace", "Service"]
    assert "pulumi.com/waitFor" not in program.one(":Deployment").inputs["metadata"]["annotations"]
    assert "result" not in program.outputs


def test_keep_for_runs_before_the_server_and_the_server_before_the_test():
    program = run_program(TESTED)
    keeper, server = program.of_type(":Deployment")
    assert "KeepFor" in keeper.urn
    assert keeper.urn in program.waits_for(server)
    assert server.urn in program.waits_for(program.one(":Job"))
    assert len({each.urn for each in program.resources}) == len(program.resources)


def test_a_token_is_only_ever_a_secret():
    program = run_program(TESTED)
    holders = [each for each in program.resources if TOKEN in json.dumps(each.inputs)]
    assert holders == program.of_type(":Secret") != []
    assert all(each.inputs["stringData"]["value"] == {"HF_TOKEN": TOKEN} for each in holders)
    assert TOKEN not in json.dumps([program.outputs, program.logs])


def test_pods_may_change_only_objects_that_their_role_names():
    rules = [rule for role in run_program(TESTED).of_type(":Role") for rule in role.inputs["rules"]]
    assert rules
    assert all(rule["verbs"] in (["list"], ["get"]) or len(rule["resourceNames"]) == 1 for rule in rules)
    assert not any("secrets" in rule["resources"] for rule in rules)


def test_the_result_is_shown_only_for_the_settings_that_gave_it():
    current = result_of(plan_of(TESTED).run.settings_hash)
    program = run_program(TESTED, computed=job_leaves(current))
    assert program.outputs["result"] == json.loads(current)
    assert program.outputs["verdict"][0] in program.logs[-1]
    assert run_program(TESTED, computed=job_leaves(result_of("other"))).outputs["result"] is None


def test_an_existing_namespace_and_account_are_not_created():
    program = run_program(
        config_of(cluster={"namespace": "mine", "serviceAccount": "me"}, loadTest=LOAD_TEST)
    )
    assert not program.of_type(":Namespace") + program.of_type(":ServiceAccount")
    assert {each["metadata"]["namespace"] for each in program.manifests} == {"mine"}
    assert program.one(":Job").inputs["spec"]["template"]["spec"]["serviceAccountName"] == "me"


def test_an_endpoint_is_tested_and_nothing_serves():
    endpoint = {"cluster": {"provider": "kubernetes"}, "inference": {"endpoint": "http://mine:8000"}}
    program = run_program(config_of(endpoint, loadTest=LOAD_TEST))
    assert not program.of_type(":Deployment") + program.of_type(":InferenceServer")
    settings = program.job_settings
    assert settings["run"]["target"]["url"] == "http://mine:8000"


def test_the_job_has_an_owner_that_is_replaced_for_each_run_and_no_more_often():
    def owner(load_test=LOAD_TEST, **more):
        program = run_program(config_of(loadTest=load_test, **more))
        (reference,) = program.one(":Job").inputs["metadata"]["ownerReferences"]
        (found,) = (each for each in program.resources if f"uid-{each.name}" == reference["uid"])
        return found.inputs

    assert owner() == owner(keepFor="1h") != owner(LOAD_TEST | {"runId": 2})


def test_an_edited_template_keeps_its_urn(tmp_path):
    urns = set()
    for value in ("one", "two"):
        (tmp_path / "own.yaml").write_text(
            f"apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: own}}\ndata: {{a: {value}}}"
        )
        program = run_program(config_of(loadTest=LOAD_TEST | {"templatesPath": str(tmp_path)}))
        assert program.one(":ConfigMap").inputs["data"] == {"a": value}
        assert not program.of_type(":Job")
        urns.add(program.one(":ConfigMap").urn)
    assert len(urns) == 1
