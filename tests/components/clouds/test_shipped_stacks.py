"""The rules that hold for every shipped stack, on either cloud. Reports are those of other tools' users."""

import json
import re
from collections import Counter

import pulumi
import pytest

from servefit.plan.manifests import PLACEHOLDER
from servefit.spec.units import GIB, to_number
from servefit.stackfile.config import parse_config
from servefit.testing import READ_STATE
from tests.components.clouds.shipped import (
    CLOUDS,
    CONFIGS,
    PROVIDERS,
    STACKS,
    cloud_of,
    each_stack,
    pods_of,
    pools_of,
    program_of,
    revealed,
    server_of,
    tolerates,
    without_secrets,
)
from tests.stacks import SHIPPED, TOKEN, plan_of

in_both_phases = pytest.mark.parametrize("preview", [True, False], ids=["preview", "update"])
OTHER_MACHINES = {"llama-3.1-8b-aks": "Standard_NC80adis_H100_v5", "llama-3.1-8b-gke": "a2-highgpu-1g"}
on_each_cloud = pytest.mark.parametrize("stack", OTHER_MACHINES)
CLOUD_TYPES = ("azure-native:", "gcp:", "pulumi-python:")
PUBLIC = re.compile(r'allUsers|allAuthenticatedUsers|0\.0\.0\.0/0|"LoadBalancer"|"NodePort"|"Ingress"')
BROAD_ROLES = re.compile(r"roles/(owner|editor|viewer|.*[aA]dmin)\"|cluster-admin")


def of_the_cloud(program):
    return [each for each in program.resources if each.type.startswith(CLOUD_TYPES)]


def build_of(program):
    (found,) = (each for each in program.resources if each.type.endswith("Build"))
    return found


def stash_of(program):
    (found,) = (each for each in program.of_type(":Stash") if each.name.endswith("-deployed"))
    return found


def test_the_stacks_cover_both_clouds_and_eight_pairs_of_model_and_machine():
    specs = [parse_config(CONFIGS[stack]) for stack in STACKS]
    assert len({(spec.inference.preset.name, spec.resource.instance_type) for spec in specs}) >= 8
    assert all(Counter(PROVIDERS.values())[cloud] >= 4 for cloud in CLOUDS)
    assert len(STACKS) == len(SHIPPED) - 2  # all but the local ones


@each_stack
def test_a_stack_sets_keep_for_and_has_no_doubt_about_its_fit_or_place(stack):
    plan = plan_of(CONFIGS[stack], name=stack)
    assert plan.spec.keep_for is not None
    past_the_limit = f"loadTest.stages[{len(plan.spec.load_test.stages) - 1}]"  # a sweep ends there
    assert [
        each for each in plan.warnings if not each.path.startswith(("inference.kserve", past_the_limit))
    ] == []


@each_stack
@in_both_phases
def test_every_resource_has_a_urn_of_its_own_inside_the_component(stack, preview):
    program = program_of(stack, preview)
    root, urns = program.one(":ServeFit"), [each.urn for each in program.resources]
    assert len(set(urns)) == len(urns)
    components = {each.urn for each in program.resources if not each.request.custom}
    assert all(each.parent in components for each in program.resources if each is not root)


@each_stack
def test_the_preview_shows_all_that_the_update_creates_and_knows_no_image(stack):
    preview, update = program_of(stack, True), program_of(stack)
    assert {each.urn for each in preview.resources} == {each.urn for each in update.resources}
    assert "@sha256:" not in json.dumps(preview.manifests, default=str)
    assert "kubeconfig" not in preview.outputs


@each_stack
@in_both_phases
def test_the_gpus_come_after_all_else_of_the_cloud_and_before_the_server(stack, preview):
    program = program_of(stack, preview)
    (gpus,) = (each for each in program.resources if each.request.custom and each.name.endswith("gpu-pool"))
    assert build_of(program).urn in program.waits_for(gpus)
    assert {each.urn for each in of_the_cloud(program)} - program.waits_for(gpus) == {gpus.urn}
    assert gpus.urn in program.waits_for(server_of(program))
    assert gpus.urn in program.waits_for(stash_of(program))
    assert server_of(program).urn in program.waits_for(program.one(":Job"))


@each_stack
def test_every_object_goes_to_the_stacks_own_cluster(stack):
    program = program_of(stack)
    provider = program.one("pulumi:providers:kubernetes")
    objects = [each for each in program.resources if each.type.startswith("kubernetes:")]
    assert {each.request.provider.rpartition("::")[0] for each in objects} == {provider.urn}
    assert any("Cluster::" in urn for urn in program.waits_for(provider))


@each_stack
def test_pods_get_the_built_image_by_digest_and_no_placeholder(stack):
    program = program_of(stack)
    (container,) = pods_of(program.one(":Job"))[0]["containers"]
    assert container["image"].endswith(f"/servefit-load@{cloud_of(stack).DIGEST}")
    assert not PLACEHOLDER.search(json.dumps(program.manifests, ensure_ascii=False))
    assert program.outputs["resultsUrl"] in program.job_settings["run"]["out"]


@each_stack
@in_both_phases
def test_no_secret_is_in_plain_state_outputs_or_logs(stack, preview):
    program = program_of(stack, preview)
    outputs = {name: value for name, value in program.outputs.items() if name not in program.secret}
    plain = str([[without_secrets(each.inputs) for each in program.resources], outputs, program.logs])
    assert [secret for secret in (TOKEN, *cloud_of(stack).SECRETS) if secret in plain] == []
    if not preview:
        assert program.secret == {"kubeconfig"}
        assert without_secrets(program.one("providers:kubernetes").inputs)["kubeconfig"] == "[secret]"
        assert TOKEN in json.dumps([revealed(each.inputs) for each in program.of_type(":Secret")])


@each_stack
def test_nothing_is_public_and_no_role_is_broad(stack):
    program = program_of(stack)
    everything = json.dumps([each.inputs for each in program.resources])
    assert not PUBLIC.search(everything)
    assert not BROAD_ROLES.search(everything)
    assert not program.of_type(":ClusterRole") + program.of_type(":ClusterRoleBinding")
    stores = program.of_type(":Bucket") + program.of_type(":StorageAccount")
    assert stores
    for store in (each.inputs for each in stores):
        assert store.get("publicAccessPrevention") == "enforced" or store["allowBlobPublicAccess"] is False


@each_stack
def test_destroy_leaves_the_results_and_nothing_that_bills_by_the_hour(stack):
    program = program_of(stack)
    retained = [each for each in program.resources if each.request.retainOnDelete]
    kinds = {each.type.rpartition(":")[2] for each in retained}
    assert kinds in ({"Bucket"}, {"ResourceGroup", "StorageAccount", "BlobContainer", "RoleAssignment"})
    assert not any(each.request.protect for each in program.resources)
    assert any("bills" in line and "pulumi destroy" in line for line in program.logs)


@each_stack
def test_the_gpu_pool_starts_full_may_empty_and_is_never_held_twice(stack):
    _, gpus = pools_of(program_of(stack))
    count = parse_config(CONFIGS[stack]).resource.count
    assert (gpus.count, gpus.least, gpus.most) == (count, 0, count)
    assert gpus.resource.request.deleteBeforeReplace


@each_stack
def test_the_server_and_locust_can_each_run_only_on_their_own_pool(stack):
    program = program_of(stack)
    load, gpus = pools_of(program)
    for resource, own, other in ((server_of(program), gpus, load), (program.one(":Job"), load, gpus)):
        for pod in pods_of(resource):
            assert pod["nodeSelector"].items() <= own.labels.items()
            assert not pod["nodeSelector"].items() <= other.labels.items()
            assert all(tolerates(pod, taint) for taint in own.taints)
    assert gpus.taints  # or system pods would keep the pool from emptying


@each_stack
def test_the_weights_go_to_a_volume_that_the_disk_has_room_for(stack):
    """kubernetes-engine-samples 1581: they filled the boot disk, and the pod was evicted."""
    program, plan = program_of(stack), plan_of(CONFIGS[stack], name=stack)
    for pod in pods_of(server_of(program)):
        (container,) = pod["containers"]
        (home,) = (each["value"] for each in container["env"] if each["name"] == "HF_HOME")
        assert any(home.startswith(each["mountPath"]) for each in container["volumeMounts"])
        asked_gib = to_number(container["resources"]["requests"]["ephemeral-storage"]) / GIB
        room_gib = plan.compute.machine.local_ssds * 375 or pools_of(program)[1].disk_gib
        assert plan.compute.verdict.budget.weights * plan.compute.gpus < asked_gib < room_gib


@each_stack
def test_the_server_avoids_the_traps_of_service_links_updates_and_shared_memory(stack):
    """vllm 15613, LLMKube 192 and llm-d 352."""
    server = server_of(program_of(stack))
    if server.inputs["kind"] == "Deployment":
        strategy = server.inputs["spec"]["strategy"]
        assert strategy == {"type": "Recreate"} or strategy["rollingUpdate"]["maxSurge"] == 0
    for pod in pods_of(server):
        assert pod["enableServiceLinks"] is False
        (memory,) = (
            each["emptyDir"] for each in pod["volumes"] if each["emptyDir"].get("medium") == "Memory"
        )
        gpus = int(pod["containers"][0]["resources"]["limits"]["nvidia.com/gpu"])
        assert to_number(memory["sizeLimit"]) >= gpus * GIB


def inputs_by_urn(program):
    return {each.urn: each.inputs for each in of_the_cloud(program)}


def state_after(program):
    stash = stash_of(program)
    return {READ_STATE: {"outputs": {stash.urn: {"type": stash.type, "outputs": stash.inputs}}}}


@on_each_cloud
def test_a_second_update_asks_nothing_new_of_the_cloud(stack):
    first = program_of(stack)
    second = cloud_of(stack).run(CONFIGS[stack], stack=stack, invokes=state_after(first))
    assert inputs_by_urn(second) == inputs_by_urn(first)
    assert all(each in first.manifests for each in second.manifests)
    (size,) = pools_of(second)[1].resource.request.ignoreChanges  # which is now the autoscaler's
    assert size in ("count", "initialNodeCount")


@on_each_cloud
def test_another_machine_changes_only_the_gpu_pool(stack):
    first = program_of(stack)
    changes = {
        "servefit:resource": json.dumps({"instanceType": OTHER_MACHINES[stack]}),
        "servefit:allowChanges": '["instanceType"]',
    }
    second = cloud_of(stack).run(CONFIGS[stack] | changes, stack=stack, invokes=state_after(first))
    before, after = inputs_by_urn(first), inputs_by_urn(second)
    assert before.keys() == after.keys()
    assert [urn for urn in before if before[urn] != after[urn]] == [pools_of(first)[1].resource.urn]
    assert not pools_of(second)[1].resource.request.ignoreChanges  # so that the new pool starts full


@on_each_cloud
def test_an_update_after_destroy_does_not_meet_the_results_that_were_left(stack):
    later = cloud_of(stack).run(CONFIGS[stack], stack=stack, ending="9f8e7d6")
    assert later.outputs["resultsUrl"] != program_of(stack).outputs["resultsUrl"]
    (named_by_pulumi,) = (
        each
        for each in later.resources
        if each.request.retainOnDelete and each.type.endswith(("Bucket", "Group"))
    )
    assert not {"name", "resourceGroupName"} & named_by_pulumi.inputs.keys()


@on_each_cloud
def test_a_misfit_or_a_price_above_the_limit_creates_nothing(stack):
    too_large = {"servefit:inference": json.dumps({"preset": "llama-3.1-405b-instruct"})}
    for change in (too_large, {"servefit:maxHourlyUsd": "0.5"}):
        program = cloud_of(stack).run(CONFIGS[stack] | change, stack=stack)
        assert "changed nothing" in str(program.error)
        assert program.resources == []


def test_an_invoke_that_no_test_expects_fails_the_program():
    with pytest.raises(Exception, match="getSomethingElse"):
        CLOUDS["aks"].run({}, main=lambda: pulumi.runtime.invoke("azure-native:index:getSomethingElse", {}))
