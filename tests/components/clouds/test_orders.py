"""Reservations and flex-start: what is read from each cloud first, and what is then sent to it."""

import pytest
from azure.mgmt.containerservice import models
from google.api_core.exceptions import Forbidden, NotFound

from components import aks as aks_parts
from components import gke as gke_parts
from components.inference_server import InferenceServer
from servefit.providers.azure_api import AzureError
from servefit.testing import READ_STATE, aks, gke
from tests.components.clouds.aks import BESIDE_PROPERTIES, GROUP, body_of, grants_in, on_aks
from tests.components.clouds.azure_models import faults
from tests.components.clouds.gke import stack_with

RESERVED = stack_with(resource={"reservation": "ours"}, loadTest=None)
OURS = "/projects/my-project/zones/us-central1-a/reservations/ours"
A100 = "Standard_NC24ads_A100_v4"
CONTRIBUTOR = "b24988ac-6180-42a0-ab88-20f7382dd24c"


def error_of(program):
    assert program.resources == []
    return str(program.error)


def gpu_pool_in(program, kind):
    assert program.error is None
    (pool,) = (each for each in program.of_type(kind) if each.urn.endswith("gpu-pool"))
    return pool


def reservation(used=0, named=True, **about):
    held = {
        "count": "1",
        "inUseCount": str(used),
        "instanceProperties": {"machineType": "g2-standard-8"} | about,
    }
    return {"specificReservationRequired": named, "specificReservation": held}


def running(**more):
    node = {"machineType": "g2-standard-8", **more}
    return {"/instances": {"items": {"zones/us-central1-a": {"instances": [node]}}}}


IN_OURS = running(reservationAffinity={"consumeReservationType": "SPECIFIC_RESERVATION", "values": ["ours"]})
FULL_QUOTA = {gke.REGION: gke.quotas({"NVIDIA_L4_GPUS": 1}, {"NVIDIA_L4_GPUS": 1})}


def test_only_the_gpu_pool_takes_the_reservation_although_that_has_used_up_the_quota():
    program = gke.run(RESERVED, api={OURS: reservation()} | FULL_QUOTA)
    gpus = gpu_pool_in(program, ":NodePool")
    assert gpus.inputs["nodeConfig"]["reservationAffinity"]["values"] == ["ours"]
    assert [
        each for each in program.of_type(":NodePool") if "reservationAffinity" in each.inputs["nodeConfig"]
    ] == [gpus]


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (NotFound("no"), "ours in us-central1-a is not in the project my-project"),
        (reservation(machineType="g2-standard-4"), "holds g2-standard-4, not g2-standard-8"),
        (reservation(named=False), "use it automatically"),
        (reservation(used=1), "has 0 free machine(s), and the pool needs 1"),
    ],
)
def test_a_reservation_that_cannot_carry_the_pool_is_refused(answer, words):
    assert words in error_of(gke.run(RESERVED, api={OURS: answer}))


def test_the_gpus_of_a_reserved_n1_machine_must_match():
    config = stack_with(
        resource={"reservation": "ours", "instanceType": "n1-standard-16-t4x2"}, loadTest=None
    )

    def run(count):
        gpus = [{"acceleratorType": "nvidia-tesla-t4", "acceleratorCount": count}]
        return gke.run(config, api={OURS: reservation(machineType="n1-standard-16", guestAccelerators=gpus)})

    assert "with 1 x nvidia-tesla-t4" in error_of(run(1))
    assert run(2).error is None


def test_the_stacks_own_nodes_leave_it_room_in_the_reservation_but_free_no_quota():
    assert gke.run(RESERVED, api={OURS: reservation(used=1)} | IN_OURS).error is None
    on_demand = stack_with(loadTest=None)
    assert gke.run(on_demand, api=FULL_QUOTA | running()).error is None
    assert "1 are in other use" in error_of(gke.run(on_demand, api=FULL_QUOTA | IN_OURS))


def test_a_shared_reservation_is_read_in_its_owners_project_and_may_be_unreadable():
    config = stack_with(resource={"reservation": "projects/owner/reservations/ours"}, loadTest=None)
    program = gke.run(config, api={OURS.replace("my-project", "owner"): Forbidden("denied")})
    assert program.error is None
    assert "ours could not be read in us-central1-a, so it is not checked: denied." in "".join(program.logs)


def test_running_flex_start_nodes_hold_the_preemptible_quota():
    metric = "PREEMPTIBLE_NVIDIA_L4_GPUS"
    config, full = (
        stack_with(resource={"flexStart": True}, loadTest=None),
        gke.quotas({metric: 1}, {metric: 1}),
    )
    assert metric in error_of(gke.run(config, api={gke.REGION: full}))
    nodes = running(scheduling={"provisioningModel": "FLEX_START"})
    assert gke.run(config, api={gke.REGION: full} | nodes).error is None


GKE_POOL = {
    "cluster_id": "projects/my-project/locations/us-central1-a/clusters/prod",
    "location": "us-central1-a",
    "instance_type": "g2-standard-8",
}


def test_a_pool_by_itself_checks_its_reservation():
    def main():
        gke_parts.GpuPool("chat", GKE_POOL | {"reservation": "ours"})

    assert "reservation: ours in us-central1-a has 0 free" in error_of(
        gke.run(main=main, api={OURS: reservation(used=1)})
    )


def test_a_server_waits_for_a_flex_start_pool_by_itself():
    def main():
        zones = {"zones": ["us-central1-a", "us-central1-b"]}
        pool = gke_parts.GpuPool("chat", GKE_POOL | zones | {"flex_start": True})
        placed = {key: getattr(pool, key) for key in ("node_selector", "tolerations", "instance_type")}
        waiting = {"flex_start": True, "scheduling_timeout": "10h"}
        InferenceServer("chat", {"preset": "qwen2.5-7b-instruct", "max_model_len": 4096, **placed, **waiting})

    program = gke.run(main=main)
    pool, server = gpu_pool_in(program, ":NodePool").inputs, program.one(":Deployment").inputs["spec"]
    assert (pool["initialNodeCount"], pool["autoscaling"]["totalMaxNodeCount"]) == (0, 1)
    assert server["template"]["spec"]["nodeSelector"]["cloud.google.com/gke-flex-start"] == "true"
    assert server["progressDeadlineSeconds"] > 10 * 3600


def reserving(*zones, size=A100, capacity=1, location="eastus"):
    one = {"sku": {"name": size, "capacity": capacity}, "location": location}
    return {"/ours/capacityReservations": {"value": [one | {"zones": [zone]} for zone in zones] or [one]}}


def reserved_on_aks(cluster=None, **resource):
    return on_aks(resource={"reservation": GROUP} | resource, cluster=cluster or {}, loadTest=None)


def test_an_aks_cluster_gets_an_identity_that_may_use_the_group_before_the_pool_is_made():
    subnet = f"{aks.SUBSCRIPTION}/resourceGroups/net/providers/Microsoft.Network/virtualNetworks/v/subnets/s"
    no_quota = {"/usages": aks.usages({"StandardNCADSA100v4Family": 0})}
    config = reserved_on_aks({"subnet": subnet}, zones=["1", "2"], count=2)
    program = aks.run(config, api=reserving("1", "2") | no_quota)
    pool, cluster = (
        gpu_pool_in(program, ":AgentPool"),
        body_of(program.one(":ManagedCluster"), BESIDE_PROPERTIES),
    )
    assert pool.inputs["capacityReservationGroupID"] == GROUP
    assert faults(models, models.AgentPool, body_of(pool)) == []
    (identity,) = cluster["identity"]["userAssignedIdentities"]
    assert (cluster["identity"]["type"], identity.endswith("-cluster")) == ("UserAssigned", True)
    cluster["identity"]["userAssignedIdentities"] = {identity: {}}  # as the provider sends its list
    assert faults(models, models.ManagedCluster, cluster) == []
    grants = grants_in(program)
    assert len({principal for principal, _ in grants}) == 1
    assert {scope for (_, role), scope in grants.items() if role == CONTRIBUTOR} == {
        GROUP.partition("/providers")[0]
    }
    assert {each.urn for each in program.of_type(":RoleAssignment")} <= program.waits_for(pool)


def test_the_identity_outlasts_the_reservation_and_its_role_does_not():
    identity = aks.run(reserved_on_aks(), api=reserving()).one(":UserAssignedIdentity")
    state = {"outputs": {identity.urn: {"type": identity.type, "outputs": {}}}}
    program = aks.run(on_aks(loadTest=None), invokes={READ_STATE: state})
    assert program.one(":ManagedCluster").inputs["identity"]["type"] == "UserAssigned"
    assert grants_in(program) == {}


@pytest.mark.parametrize(
    ("resource", "api", "words"),
    [
        ({}, {"/capacityReservations": AzureError("NotFound", 404)}, "ours does not exist"),
        ({}, reserving(size="Standard_NC4as_T4_v3"), f"reserves Standard_NC4as_T4_v3, not {A100}"),
        ({}, reserving(location="westus3"), "is in westus3"),
        ({}, reserving("2"), "Set `resource.zones: [2]`"),
        ({"zones": ["1"]}, reserving(), "Remove `resource.zones`"),
        ({"count": 2}, reserving(), "has room for 1 of the pool's 2 node(s)"),
        ({"reservation": GROUP.replace("0001", "0002")}, {}, f"is not in {aks.SUBSCRIPTION}"),
    ],
)
def test_a_group_that_cannot_carry_the_pool_is_refused(resource, api, words):
    assert words in error_of(aks.run(reserved_on_aks(**resource), api=api))


def test_the_users_aks_cluster_must_have_an_identity_of_its_own_and_is_granted_nothing():
    def main():
        where = {"cluster_id": aks.CLUSTER_ID, "location": "eastus"}
        aks_parts.GpuPool("chat", where | {"instance_type": A100, "reservation": GROUP})

    assert "--assign-identity" in error_of(aks.run(main=main, api=reserving()))
    theirs = {"/mine": aks.cluster() | {"identity": {"type": "UserAssigned"}}}
    program = aks.run(main=main, api=reserving() | theirs)
    assert program.one(":AgentPool").inputs["capacityReservationGroupID"] == GROUP
    assert grants_in(program) == {}
