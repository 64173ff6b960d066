"""Labels and network policies on the clouds' resources."""

import inspect

import pulumi_azure_native
import pulumi_gcp
import pytest

from components import aks as aks_parts
from components import gke as gke_parts
from servefit.testing import aks, gke
from tests.components.clouds.aks import on_aks
from tests.components.clouds.gke import stack_with
from tests.release.observe import described
from tests.stacks import TOKEN

LABELS = {"cost-center": "ml-42"}
CLOUDS = {"gke": (gke.run, stack_with), "aks": (aks.run, on_aks)}
GKE_POOL = {"cluster_id": "prod", "location": "us-central1-a", "instance_type": "g2-standard-8"}
AKS_POOL = {"cluster_id": aks.CLUSTER_ID, "location": "eastus", "instance_type": "Standard_NC24ads_A100_v4"}
each_cloud = pytest.mark.parametrize("cloud", CLOUDS)


def takes_labels(resource):
    """By its class in the SDK. No compute resource that a stack creates takes any, and they are slow to import."""
    package, module, kind = resource.type.split(":")
    if package == "kubernetes":
        return True
    if package not in ("gcp", "azure-native") or module.startswith("compute/"):
        return False
    sdk = pulumi_gcp if package == "gcp" else pulumi_azure_native
    arguments = getattr(
        getattr(sdk, module.partition("/")[0].replace("serviceAccount", "serviceaccount")), f"{kind}Args"
    )
    return bool(
        {"labels", "tags", "resource_labels", "node_config"} & set(inspect.signature(arguments).parameters)
    )


def labels_of(resource):
    inputs = resource.inputs
    holders = (inputs, inputs.get("nodeConfig", {}), inputs.get("metadata", {}))
    return next(
        (each[key] for each in holders for key in ("resourceLabels", "tags", "labels") if key in each), {}
    )


def without_labels(value):
    if isinstance(value, list):
        return [without_labels(each) for each in value]
    if isinstance(value, dict):
        return {key: without_labels(each) for key, each in value.items() if key not in LABELS}
    return value


def assert_labelled(program, least):
    assert program.error is None
    taking = list(filter(takes_labels, program.resources))
    assert len(taking) >= least
    assert [each.type for each in taking if not LABELS.items() <= labels_of(each).items()] == []


@each_cloud
def test_all_that_takes_labels_has_them_and_nothing_else_changes(cloud):
    run, config = CLOUDS[cloud]
    plain, labelled = (run(config(labels=each, keepFor="1m", hfToken=TOKEN)) for each in (None, LABELS))
    assert_labelled(labelled, 20)
    before, after = (
        {each.urn: without_labels(described(each)) for each in program.resources}
        for program in (plain, labelled)
    )
    assert before == after


@pytest.mark.parametrize(
    ("run", "parts", "pool"),
    [(gke.run, gke_parts, GKE_POOL), (aks.run, aks_parts, AKS_POOL)],
)
def test_a_pool_and_an_image_take_labels(run, parts, pool):
    def image(labels):
        return run({}, main=lambda: parts.LocustImage("a", {"location": pool["location"], "labels": labels}))

    assert_labelled(run({}, main=lambda: parts.GpuPool("a", pool | {"labels": LABELS})), 1)
    assert_labelled(image(LABELS), 2)
    assert "labels: example.com/team=ml cannot" in str(image({"example.com/team": "ml"}).error)


@pytest.mark.parametrize(
    ("cloud", "kind", "plugin"),
    [("gke", ":Cluster", "ADVANCED_DATAPATH"), ("aks", ":ManagedCluster", "cilium")],
)
def test_a_new_cluster_gets_a_plugin_that_enforces_the_policies(cloud, kind, plugin):
    run, config = CLOUDS[cloud]
    for wanted in (False, True):
        program = run(config(cluster={"networkPolicy": wanted}))
        assert (plugin in str(program.one(kind).inputs)) == wanted
        assert len(program.of_type(":NetworkPolicy")) == 2 * wanted
