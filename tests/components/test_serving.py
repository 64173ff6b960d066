"""The server and its add-ons under Pulumi's mocks."""

import json

import pulumi
import pulumi_kubernetes
import pytest

from components import AddOns, InferenceServer, plan_stack
from servefit.plan.patches.workloads import pods_in
from servefit.spec.cluster import Cluster
from servefit.spec.inference import Inference, PresetChoice
from servefit.spec.kserve import Canary, KServe
from servefit.spec.resource import Resource
from servefit.spec.stack import Spec
from servefit.testing import READ_STATE, run_program
from tests.plan.server.servers import GKE, SERVER_ARGS, across_nodes, by_kserve, served
from tests.stacks import LOAD_TEST, TOKEN, plan_of

TRIAL = {"trafficPercent": 10, "preset": "qwen2.5-7b-instruct-awq"}
WITH_CANARY = {"mode": "Knative", "maxReplicas": 1, "canary": TRIAL}
TYPED = Spec(
    cluster=Cluster(provider="kubernetes"),
    resource=Resource(instance_type="g2-standard-8", count=2),
    inference=Inference(
        preset=PresetChoice(name="qwen2.5-7b-instruct"),
        max_model_len=4096,
        kserve=KServe(
            mode="Knative", max_replicas=1, canary=Canary(traffic_percent=10, preset=TRIAL["preset"])
        ),
    ),
)
KSERVE_CHARTS = ["cert-manager", "kserve-crd", "kserve-resources", "kserve-runtime-configs"]


def state_of(resources):
    stashes = [each for each in resources if each.type.endswith(":Stash")]
    return {READ_STATE: {"outputs": {each.urn: {"outputs": each.inputs} for each in stashes}}}


def weights_of(program):
    return program.one(":InferenceService").inputs["spec"]["predictor"]["containers"][0]["command"][2]


def releases_of(program):
    return [each.inputs["name"] for each in program.of_type(":Release")]


def directly(spec=TYPED, **options):
    return run_program({}, main=lambda: InferenceServer("chat", plan_stack(spec)), **options)


@pytest.mark.parametrize(
    ("config", "kind", "awaited"),
    [
        (by_kserve(), "InferenceService", 'jsonpath={.status.conditions[?(@.type=="Ready")].status}=True'),
        (across_nodes(), "LeaderWorkerSet", "condition=Available"),
    ],
)
def test_pulumi_waits_until_a_custom_kind_is_ready(config, kind, awaited):
    annotations = run_program(config).one(f":{kind}").inputs["metadata"]["annotations"]
    assert annotations["pulumi.com/waitFor"] == awaited
    assert int(annotations["pulumi.com/timeoutSeconds"]) > 1200


def test_a_server_comes_after_its_namespace_token_and_files_and_not_after_its_service():
    program = run_program(served({"configFiles": ["Pulumi.yaml"]}, hfToken=TOKEN))
    server = program.one(":Deployment")
    first = {program.one(kind).urn for kind in (":Namespace", ":Secret", ":ConfigMap")}
    assert first <= program.waits_for(server)
    assert program.one(":Service").urn not in program.waits_for(server)  # which waits for ready pods
    marks = server.inputs["spec"]["template"]["metadata"]["annotations"]
    assert marks["servefit.dev/secret"] == f"uid-{program.one(':Secret').name}"


def test_a_new_mode_ends_the_old_service_before_it_makes_the_next():
    request = run_program(by_kserve()).one(":InferenceService").request
    assert request.deleteBeforeReplace
    assert list(request.replaceOnChanges) == ['metadata.annotations["serving.kserve.io/deploymentMode"]']


def test_nothing_is_installed_on_the_users_cluster_unless_named():
    program = run_program(by_kserve({"mode": "Knative"}))
    assert releases_of(program) == []
    assert any("Needs cert-manager, knative, kserve" in line for line in program.logs)


def test_named_add_ons_come_in_order_before_the_server_and_outlast_destroy():
    program = run_program(
        by_kserve({"mode": "Knative"}, cluster={"install": ["kserve", "knative", "cert-manager"]})
    )
    steps = [each for each in program.resources if "AddOns$" in each.urn]
    steps.sort(key=lambda step: len(program.waits_for(step)))
    assert [step.inputs.get("kind") or step.inputs["name"] for step in steps] == [
        *("cert-manager", "knative-operator", "Namespace", "KnativeServing"),
        *KSERVE_CHARTS[1:],
    ]
    assert all(step.request.retainOnDelete for step in steps)
    assert {step.urn for step in steps} <= program.waits_for(program.one(":InferenceService"))
    assert not program.one(":InferenceService").request.retainOnDelete


@pytest.mark.parametrize(
    ("config", "charts"),
    [(served(**GKE), []), (by_kserve(**GKE), KSERVE_CHARTS), (across_nodes(**GKE), ["lws"])],
)
def test_a_new_cluster_gets_the_add_ons_needed_pinned_and_loses_them_with_it(config, charts):
    program = run_program({}, main=lambda: AddOns("add-ons", plan_of(config)))
    assert releases_of(program) == charts
    for release in program.of_type(":Release"):
        assert release.inputs["version"].lstrip("v").replace(".", "").isdigit()
        assert not release.request.retainOnDelete


def test_typed_arguments_build_what_the_stack_file_does():
    from_file, from_python = run_program(by_kserve(WITH_CANARY, resource={"count": 2})), directly()
    assert from_python.error is None
    assert sorted(map(json.dumps, from_python.manifests)) == sorted(map(json.dumps, from_file.manifests))


def test_typed_arguments_are_fit_checked_before_anything_is_registered():
    too_big = TYPED.model_copy(update={"inference": Inference(preset="qwen3-32b", kserve=KServe())})
    program = directly(too_big)
    assert "does not fit" in str(program.error)
    assert program.resources == []


def test_a_server_by_itself_is_guarded_and_starts_its_canary_on_the_second_update():
    first = directly()
    state = state_of(first.resources)
    assert weights_of(directly(invokes=state)) == f"{weights_of(first)}-AWQ"
    larger = TYPED.model_copy(update={"resource": Resource(instance_type="g2-standard-8", count=3)})
    assert "resource.count: cannot change" in str(directly(larger, invokes=state).error)


def test_two_servers_share_a_program_and_the_callers_provider():
    def main():
        options = pulumi.ResourceOptions(providers=[pulumi_kubernetes.Provider("mine")])
        for name in ("one", "two"):
            InferenceServer(name, plan_stack(TYPED, instance=name), opts=options)

    program = run_program({}, main=main)
    servers = program.of_type(":InferenceService")
    assert len({each.inputs["metadata"]["namespace"] for each in servers}) == 2
    assert all("::mine::" in each.request.provider for each in servers)
    assert len({each.urn for each in program.resources}) == len(program.resources)


def test_a_server_by_itself_creates_no_cloud():
    program = run_program({}, main=lambda: InferenceServer("chat", plan_of(served(**GKE))))
    assert "build a ServeFit" in str(program.error)
    assert program.resources == []


@pytest.mark.parametrize("failing", [":InferenceService", ":Job"])
def test_no_canary_starts_beside_a_revision_that_never_served(failing):
    config = by_kserve(WITH_CANARY, resource={"count": 2}, loadTest=LOAD_TEST)
    first = run_program(config)
    made = [each for each in first.resources if first.one(failing).urn not in first.waits_for(each)]
    assert weights_of(run_program(config, invokes=state_of(made))) == weights_of(first)
    assert weights_of(run_program(config, invokes=state_of(first.resources))).endswith("AWQ")


def test_a_server_by_itself_takes_the_keys_of_a_fleet():
    fleet = {
        "routing": "prefix",
        "autoscale": {"max": 3, "requests_per_replica": 8},
        "expose": "internal",
        "service_name": "chat",
        "pods": {"spec": {"priorityClassName": "server"}},
        "router_pods": {"spec": {"priorityClassName": "router"}},
    }

    def main():
        args = SERVER_ARGS | fleet | {"api_key": pulumi.Output.secret("sk-1")}
        pulumi.export("url", InferenceServer("mine", args).url)

    program = run_program({}, main=main)
    assert program.outputs["url"].startswith("http://chat.")
    pods = [each["spec"] for each in pods_in(program.manifests)]
    assert {(each["containers"][0]["name"], each["priorityClassName"]) for each in pods} == {
        ("server", "server"),
        ("router", "router"),
    }
    assert program.one(":Secret").inputs["stringData"]["value"] == {"SERVEFIT_API_KEY": "sk-1"}
    (server,) = (each for each in program.of_type(":Deployment") if not each.name.endswith("-router"))
    assert server.urn in program.waits_for(program.one(":ScaledObject"))
