"""GpuPool and LocustImage alone, a caller's providers, and mocks that answer nothing."""

import asyncio
import contextvars
import json
import runpy
import socket
from types import SimpleNamespace

import pulumi
import pulumi_azure_native
import pulumi_kubernetes
import pytest
from azure.mgmt.containerservice import models
from pulumi.runtime.stack import run_pulumi_func

from components import InferenceServer, ServeFit, plan_stack
from components.aks import GpuPool, LocustImage
from components.aks.account import Role
from servefit.providers.azure_api import AzureError
from servefit.testing import READ_STATE, aks
from tests.components.clouds.aks import (
    CLUSTER,
    EXISTING,
    FAMILY,
    REGISTRY,
    WITH_ENTRA,
    body_of,
    error_of,
    grants_in,
    on_aks,
    registries,
)
from tests.components.clouds.azure_models import faults
from tests.components.clouds.shipped import CONFIGS, PROVIDERS, pods_of, revealed, server_of, without_secrets
from tests.stacks import ROOT

A100, MODEL = "Standard_NC24ads_A100_v4", "qwen2.5-7b-instruct"
POOL = {"cluster_id": aks.CLUSTER_ID, "location": "eastus", "instance_type": A100, "preset": MODEL}
OTHER = "22222222-2222-2222-2222-222222222222"
in_both_phases = pytest.mark.parametrize("preview", [True, False], ids=["preview", "update"])


def later(value):
    return pulumi.Output.from_input(value)


def pool(opts=None, **changes):
    return GpuPool("chat", POOL | changes, opts)


def image(opts=None, **changes):
    made = LocustImage("chat", {"location": "eastus"} | changes, opts)
    pulumi.export("reference", made.reference)
    return made


def whole(opts=None):
    return ServeFit("servefit", plan_stack(), opts)


def serving_pool():
    gpus = pool()
    placed = {key: getattr(gpus, key) for key in ("node_selector", "tolerations", "env", "instance_type")}
    InferenceServer("chat", {"preset": MODEL, **placed})
    pulumi.export("name", gpus.pool_name)


@in_both_phases
def test_a_server_that_takes_the_pools_outputs_runs_on_it_and_waits_for_it(preview):
    program = aks.run(main=serving_pool, preview=preview, api={"/mine": CLUSTER})
    nodes, server = program.one(":AgentPool"), server_of(program)
    assert nodes.parent == program.one("servefit-aks:index:GpuPool").urn
    assert program.outputs["name"] == nodes.inputs["agentPoolName"]
    (pod,) = pods_of(server)
    assert pod["nodeSelector"] == nodes.inputs["nodeLabels"]
    assert "sku" in [each["key"] for each in pod["tolerations"]]
    assert nodes.urn in program.waits_for(server)
    keys = ("resourceGroupName", "resourceName", "vnetSubnetID", "podSubnetID", "minCount", "maxCount")
    assert [nodes.inputs[key] for key in keys] == ["theirs", "mine", "their-subnet", "for-pods", 0, 1]
    assert {program.one(":Sweep").urn, program.one(":DaemonSet").urn} <= program.waits_for(nodes)
    assert any("bills" in line for line in program.logs)


def test_a_pool_sends_what_azures_models_describe_and_takes_a_given_subnet():
    nodes = aks.run(main=lambda: pool(subnet_id=later("given"), spot=True)).one(":AgentPool")
    assert nodes.inputs["vnetSubnetID"] == "given"
    assert faults(models, models.AgentPool, body_of(nodes)) == []
    assert list(nodes.request.replaceOnChanges) == ["#initerror"]
    assert "chat-stock" in nodes.request.hooks.on_error


def test_a_cluster_that_the_preview_does_not_know_yet_is_no_obstacle():
    def main():
        pool(cluster_id=pulumi.CustomResource("test:index:Cluster", "new").id)

    program = aks.run(main=main, preview=True)
    assert program.error is None
    assert pulumi.contains_unknowns(program.one(":AgentPool").inputs["resourceName"])


@pytest.mark.parametrize(
    ("changes", "api", "words"),
    [
        ({"preset": "llama-3.3-70b-instruct"}, {}, "not fit"),
        ({}, {"/usages": aks.usages({FAMILY: 0})}, f"needs 24 {FAMILY}"),
        ({}, {"/skus": aks.skus(**{A100: aks.withheld()})}, f"instance_type: {A100} is withheld"),
        ({"cluster_id": "mine"}, {}, "cluster_id: 'mine' is not the resource id"),
        ({"cluster_id": aks.CLUSTER_ID.replace("0001", "0002")}, {}, "Pass a provider for the cluster's"),
        ({}, {"/mine": AzureError("ResourceNotFound: no", 404)}, "cluster_id: cannot be read"),
        ({"location": "westus3"}, {}, "location: mine is in eastus"),
    ],
)
def test_a_pool_that_cannot_work_is_refused_before_anything_is_registered(changes, api, words):
    assert words in error_of(aks.run(main=lambda: pool(**changes), api=api))


def test_a_malformed_id_that_is_known_later_is_refused_before_the_pool():
    program = aks.run(main=lambda: pool(cluster_id=later("mine")))
    assert "is not the resource id of an AKS cluster" in str(program.error)
    assert not program.of_type(":AgentPool")


def test_the_quota_that_a_standing_pool_takes_is_its_own():
    first = aks.run(main=pool)
    state = {
        each.urn: {"type": each.type, "outputs": revealed(each.inputs)}
        for each in first.of_type(":Sweep") + first.of_type(":Stash")
    }
    api = {
        "/usages": aks.usages({FAMILY: 24}, used={FAMILY: 24}),
        "/mine/agentPools": {"value": [{"properties": revealed(first.one(":AgentPool").inputs)}]},
    }
    assert FAMILY in error_of(aks.run(main=pool, api=api))
    again = aks.run(main=pool, api=api, invokes={READ_STATE: {"outputs": state}})
    assert "count" in again.one(":AgentPool").request.ignoreChanges


def test_the_device_plugin_takes_the_clusters_kubeconfig_and_needs_nothing_more(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    api = {
        "/mine": aks.cluster(securityProfile={}, identityProfile=None),
        "/listClusterUserCredential": {"kubeconfigs": [{"value": aks.encoded(WITH_ENTRA)}]},
    }
    program = aks.run(main=pool, api=api)
    provider = program.one("providers:kubernetes")
    assert program.one(":DaemonSet").request.provider.startswith(provider.urn)
    assert without_secrets(provider.inputs)["kubeconfig"] == "[secret]"
    assert "azurecli" in revealed(provider.inputs)["kubeconfig"]


def test_the_device_plugin_takes_the_callers_kubernetes_provider():
    def main():
        pool(pulumi.ResourceOptions(providers=[pulumi_kubernetes.Provider("theirs")]))

    program = aks.run(main=main, api={"/listClusterUserCredential": AzureError("Forbidden: no", 403)})
    assert program.one("providers:kubernetes").name == "theirs"
    assert "::theirs::" in program.one(":DaemonSet").request.provider


def test_an_image_gets_a_new_registry_that_its_readers_may_pull_from():
    program = aks.run(main=lambda: image(readers=["one", later("two")]))
    name = program.one(":Registry").inputs["registryName"]
    assert program.outputs["reference"] == f"{name}.azurecr.io/servefit-load@{aks.DIGEST}"
    grants = grants_in(program)
    pulls = {(each, role) for each in ("one", "two") for role in (Role.ACR_PULL, Role.REPOSITORY_READER)}
    assert grants.keys() == {*pulls, ("the-deployer", Role.REPOSITORY_WRITER)}
    assert all(scope.endswith(f"/registries/{name}") for scope in grants.values())
    assert aks.AZURE_TOKEN not in str([without_secrets(each.inputs) for each in program.resources])


@pytest.mark.parametrize("written", ["Images", "https://images-x1y2.azurecr.io/", REGISTRY])
def test_an_image_is_built_in_a_registry_that_exists(written):
    api = registries("AbacRepositoryPermissions")
    program = aks.run(main=lambda: image(registry=later(written), readers=["one"]), api=api)
    assert not program.of_type(":Registry") + program.of_type(":ResourceGroup")
    assert program.outputs["reference"].startswith("images-x1y2.azurecr.io/")
    assert grants_in(program) == {("one", Role.REPOSITORY_READER): REGISTRY}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"registry": "other"}, "registry: other is not in this subscription"),
        ({"location": "us-central1"}, "location: us-central1 is not an Azure region"),
        ({"readers": "one"}, "readers: must be a plain list"),
        ({"reader": []}, "Did you mean readers?"),
    ],
)
def test_an_image_that_cannot_be_built_is_refused_first(changes, words):
    assert words in error_of(aks.run(main=lambda: image(**changes), api=registries()))


@pytest.mark.parametrize("main", [whole, pool, image])
def test_no_step_on_azure_begins_once_the_run_is_interrupted(main, tmp_path, monkeypatch):
    made, hook = {}, pulumi.ResourceHook
    monkeypatch.setattr(pulumi, "ResourceHook", lambda name, call: made.setdefault(name, hook(name, call)))
    program = aks.run(on_aks(), main=main)
    monkeypatch.setenv("SERVEFIT_STOP_FILE", str(tmp_path))
    steps = [each.request.hooks for each in program.resources if each.type.startswith("azure-native:")]
    assert steps
    for hooks in steps:
        for (name,) in (hooks.before_create, hooks.before_update):
            with pytest.raises(InterruptedError):
                made[name](SimpleNamespace(type="azure-native:any"))


class Echo(pulumi.runtime.Mocks):
    """The mocks of Pulumi's testing guide."""

    def __init__(self):
        self.resources, self.calls, self.outputs, self.warnings = [], [], {}, []

    def new_resource(self, args):
        self.resources.append(args)
        return [args.name + "_id", args.inputs]

    def call(self, args):
        self.calls.append(args)
        return {}

    def of_type(self, suffix):
        return [each for each in self.resources if each.typ.endswith(suffix)]


@pytest.fixture
def echoed(monkeypatch, tmp_path):
    def run(main, config=None, preview=False):
        mocks = Echo()

        def export(name, value):
            later(value).apply(lambda known: mocks.outputs.update({name: known}))

        async def program():
            pulumi.runtime.settings.reset_options()
            pulumi.runtime.set_mocks(mocks, "servefit", "test", preview)
            pulumi.runtime.set_all_config(config or {})
            await run_pulumi_func(main)

        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a connection was opened"))
        monkeypatch.setattr(pulumi, "export", export)
        monkeypatch.setattr(pulumi.log, "warn", lambda text, *_, **__: mocks.warnings.append(text))
        contextvars.Context().run(asyncio.run, program())
        return mocks

    return run


@in_both_phases
@pytest.mark.parametrize("stack", [name for name, provider in PROVIDERS.items() if provider == "aks"])
def test_a_shipped_stack_runs_under_mocks_that_answer_nothing(echoed, stack, preview):
    mocks = echoed(lambda: runpy.run_path(str(ROOT / "__main__.py")), CONFIGS[stack], preview)
    assert len(mocks.of_type(":AgentPool")) == 2
    assert mocks.of_type(":Job")
    assert any("are not checked" in line for line in mocks.warnings)


@in_both_phases
def test_so_do_the_parts_and_no_object_goes_to_the_ambient_cluster(echoed, preview):
    mocks = echoed(lambda: (pool(cluster_id=later("cluster-id")), image(readers=["one"])), preview=preview)
    assert mocks.of_type(":AgentPool")[0].inputs["vmSize"] == A100
    assert "cluster.invalid" in json.dumps(mocks.of_type("providers:kubernetes")[0].inputs)
    assert preview or ".azurecr.io/servefit-load:" in mocks.outputs["reference"]


def on_a_parent(provider):
    opts = pulumi.ResourceOptions(providers=[provider])
    return pulumi.ResourceOptions(parent=pulumi.ComponentResource("test:index:Parent", "parent", None, opts))


@pytest.mark.parametrize(
    ("options", "cluster"),
    [
        (lambda provider: pulumi.ResourceOptions(provider=provider), {}),
        (lambda provider: pulumi.ResourceOptions(providers={"azure-native": provider}), EXISTING),
        (on_a_parent, {}),
    ],
)
def test_a_callers_provider_gets_every_call_and_decides_the_subscription(echoed, options, cluster):
    def main():
        opts = options(pulumi_azure_native.Provider("theirs", subscription_id=OTHER))
        whole(opts), pool(opts), image(opts, registry="images", readers=["one"])

    test = {"outputBucket": "az://out@data.blob.core.windows.net"}
    mocks = echoed(main, on_aks(cluster=cluster, loadTest=test) | {"azure-native:subscriptionId": "ambient"})
    sent = [each for each in mocks.calls if each.token.startswith("azure-native:")]
    sent += [each for each in mocks.resources if each.typ.startswith("azure-native:")]
    assert {each.provider.split("::")[3] for each in sent} == {"theirs"}
    roles = {each.inputs["roleDefinitionId"].split("/")[2] for each in mocks.of_type(":RoleAssignment")}
    assert roles == {OTHER}
    assert any("cannot use your Azure provider's credentials" in line for line in mocks.warnings)


@pytest.mark.parametrize(
    ("settings", "words"),
    [({"subscription_id": OTHER}, "needs 24"), ({"environment": "china"}, "only Azure's public cloud")],
)
def test_the_checks_follow_a_callers_provider(settings, words):
    def main():
        whole(pulumi.ResourceOptions(provider=pulumi_azure_native.Provider("theirs", **settings)))

    program = aks.run(on_aks(), main=main, api={f"/subscriptions/{OTHER}/.*/usages": aks.usages({FAMILY: 0})})
    assert words in str(program.error)
