"""InferenceServices under KServe's real controller and webhooks. Knative does not run, so its tests play it."""

import json

import pytest

from tests.e2e.cluster.engines import beside_other_tests, on_the_cpu
from tests.e2e.cluster.kube import DRY_RUN, apply, get, kubectl, list_of, wait_for
from tests.e2e.cluster.stack import namespace_of, server_of, server_pods, tokens_served, uids
from tests.e2e.project import COMMAND_LIMIT_S
from tests.plan.server.options import ALL, OPTIONS
from tests.plan.server.servers import by_kserve, runner_of
from tests.stacks import config_of, plan_of

pytestmark = pytest.mark.usefixtures("add_ons")


@pytest.fixture
def standard(llama):
    """A stack that tests llama.cpp as a custom container."""
    return beside_other_tests(llama | {"inference": llama["inference"] | {"kserve": {}}})


def in_default_namespace(body):
    return body | {"metadata": body["metadata"] | {"namespace": "default"}}


@pytest.mark.parametrize("kind", ALL)
def test_the_objects_of_every_option_are_accepted(kind):
    plans = [plan_of(option.config(kind)) for option in OPTIONS if kind in option.kinds]
    objects = [in_default_namespace(each) for plan in plans for each in plan.server.objects]
    said = apply(list_of(objects), DRY_RUN, "--output=name")
    assert len(said.split()) == len(objects)
    assert said.count("deployment.apps/" if kind == "Deployment" else "inferenceservice.") == len(plans)


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({"maxReplica": 1}, "maxReplica"),
        ({"scaleMetric": "gpu"}, "Unsupported value"),
        ({"minReplicas": 2}, "admission webhook"),
    ],
)
def test_the_same_check_rejects_a_wrong_field(wrong, words):
    service = in_default_namespace(runner_of(plan_of(by_kserve())))
    service["spec"]["predictor"] |= wrong
    assert words in apply(service, DRY_RUN, fails=True)


def test_kserve_life_with_a_test_keep_for_and_a_crash(project, standard):
    project.up(config_of(standard))
    assert project.outputs()["result"]["stages"][0]["output_tokens"] == tokens_served(project) == 6 * 8
    pods = uids(server_pods(project))
    project.up(None, "--refresh", "--expect-no-changes")

    generation = server_of(project)["metadata"]["generation"]
    project.up(config_of(standard, keepFor="1h"))
    project.up(config_of(standard, loadTest=None))
    assert (uids(server_pods(project)), server_of(project)["metadata"]["generation"]) == (pods, generation)

    for run in (1, 2):  # the second finds the service stopped
        project.up(config_of(standard, keepFor="1s", loadTest={"runId": run}))
        assert project.outputs()["result"]["stages"][0]["requests"]["succeeded"] == 6
        wait_for(lambda: not server_pods(project))

    said = project.up(config_of(standard, inference={"extraArgs": ["--no-such-flag"]}), fails=True)
    assert "invalid argument: --no-such-flag" in said


def test_runtime_of_kserve_serves_the_planned_weights_with_real_vllm(project):
    project.up(config_of(on_the_cpu("vllm"), inference={"kserve": {"modelFormat": "vLLM"}}))
    (stage,) = project.outputs()["result"]["stages"]
    assert stage["output_tokens"] == tokens_served(project, "vllm:generation_tokens_total", 8080) == 6 * 8
    (container,) = server_pods(project)[0]["spec"]["containers"]
    assert "--model=/mnt/models" in container["args"]  # from the runtime


def service_of(project):
    namespace = namespace_of(project)
    return next(iter(get("inferenceservices", namespace)["items"]), None) if namespace else None


def patch_status(kind, metadata, conditions):
    kubectl(
        *("patch", kind, metadata["name"], f"--namespace={metadata['namespace']}", "--subresource=status"),
        *("--type=merge", f"--patch={json.dumps({'status': {'conditions': conditions}})}"),
    )


def start_up(project, config):
    """Returns once Pulumi has made a new InferenceService."""
    before = service_of(project)
    project.configure(config)
    process = project.start("up", "--yes", "--skip-preview")

    def is_new():
        assert process.poll() is None, process.stdout.read()
        now = service_of(project)
        return now and (not before or now["metadata"]["uid"] != before["metadata"]["uid"])

    wait_for(is_new)
    return process


def finish(project, process):
    text, _ = process.communicate(timeout=COMMAND_LIMIT_S)
    assert process.returncode == 0, text
    return service_of(project)


def up_on_knative(project, config):
    """Reports the new service as ready, as KServe would with Knative."""
    process = start_up(project, config)
    patch_status("inferenceservice", service_of(project)["metadata"], [{"type": "Ready", "status": "True"}])
    return finish(project, process)


def progress_of(project):
    found = get("deployments", namespace_of(project))["items"]
    conditions = [each for deployment in found for each in deployment["status"].get("conditions", ())]
    return next((each for each in conditions if each["type"] == "Progressing"), {})


def test_slow_start_outlasts_kserves_deadline_and_a_new_mode_replaces_the_service(project, standard):
    gate = f"example.com/{project.stack}"
    inference = {"nodeSelector": {gate: "open"}, "istio": True, "version": "v1", "name": "chat"}
    process = start_up(project, config_of(standard, inference=inference, loadTest=None))

    def deadline_passes():
        """KServe's Deployment has 600 seconds, which no field changes, so the test moves its clock."""
        if (progress := progress_of(project)).get("reason") == "ReplicaSetUpdated":
            long_ago = progress | {"lastUpdateTime": "2020-01-01T00:00:00Z"}
            patch_status("deployment", server_of(project)["metadata"], [long_ago])
        return progress.get("reason") == "ProgressDeadlineExceeded"

    wait_for(deadline_passes)
    assert process.poll() is None
    try:
        kubectl("label", "node", "test-node", f"{gate}=open")
        finish(project, process)
    finally:
        kubectl("label", "node", "test-node", f"{gate}-")
    assert tokens_served(project) == 0
    assert project.outputs()["url"] == f"http://chat-predictor.{namespace_of(project)}.svc:80"
    assert server_pods(project)[0]["metadata"]["labels"]["service.istio.io/canonical-name"] == "chat"

    inference |= {"kserve": {"mode": "Knative"}}
    replaced = up_on_knative(project, config_of(standard, inference=inference, loadTest=None))
    assert replaced["metadata"]["annotations"]["serving.kserve.io/deploymentMode"] == "Knative"


def test_canary_follows_the_stable_revision_and_is_rolled_back(project):
    def config(**canary):
        return by_kserve({"mode": "Knative", "maxReplicas": 1, **canary}, resource={"count": 2})

    def serving(service):
        predictor = service["spec"]["predictor"]
        return predictor["containers"][0]["command"][2], predictor.get("canaryTrafficPercent")

    trial = config(canary={"preset": "qwen2.5-7b-instruct-awq", "trafficPercent": 10})
    stable = up_on_knative(project, trial)
    assert serving(stable)[0] == "Qwen/Qwen2.5-7B-Instruct"

    project.up()
    assert serving(service_of(project)) == ("Qwen/Qwen2.5-7B-Instruct-AWQ", 10)
    assert service_of(project)["metadata"]["uid"] == stable["metadata"]["uid"]

    assert serving(up_on_knative(project, config())) == ("Qwen/Qwen2.5-7B-Instruct", None)
