import re

import pytest

from servefit.catalog import Catalog, allocatable, pod_room, zones_with
from servefit.catalog.clusters import cpu_machines
from servefit.catalog.tables import rows
from servefit.spec.clouds import CLOUD_OF, SELLERS
from tests.catalog.system_pods import requested_by_system_pods

CATALOG = Catalog()
DATE = re.compile(r"20\d\d-\d\d(-\d\d)?")
MARKETED_GB = {
    **{"T4": 16, "L4": 24, "A10": 24, "L40S": 48, "V100-16GB": 16, "V100-32GB": 32, "A100-40GB": 40},
    **{"A100-80GB": 80, "H100-80GB": 80, "H100-NVL-94GB": 94, "H200": 141, "B200": 180, "RTX-4090": 24},
}


@pytest.mark.parametrize("table", ["gpus.csv", "gpu-speeds.csv", "machines.csv"])
def test_rows_are_whole_dated_and_named_once(table):
    names = [row["name"].lower() for row in rows(table)]
    assert len(set(names)) == len(names)
    for row in rows(table):
        assert None not in (*row, *row.values())
        assert DATE.fullmatch(row["read"])
        assert row.get("source") or "https://" in row["spec_source"], row["name"]


def test_gpus_carry_less_than_their_marketed_memory():
    for name, marketed in MARKETED_GB.items():
        assert 0.9 * marketed < CATALOG.gpu(name).memory_gib < marketed
        assert 7 <= CATALOG.gpu(name).capability <= 10


@pytest.mark.parametrize("row", rows("machines.csv"), ids=lambda row: row["name"])
def test_machine(row):
    machine = CATALOG.machine(row["name"].upper())
    assert machine.cloud in SELLERS
    assert (machine.cloud == "azure") == machine.name.startswith("Standard_")
    assert (machine.cloud == "aws") == ("." in machine.name)
    assert 1 <= machine.gpu_count <= machine.vcpu
    assert bool(machine.gke_accelerator) == (machine.cloud == "gcp") or machine.reservation_only
    assert machine.least_ram_gib >= 1.5 * machine.vcpu
    left = allocatable(machine, 200)
    assert 0.9 * machine.vcpu < left.cpu < machine.vcpu
    assert 0.4 * machine.least_ram_gib < left.memory_gib < machine.least_ram_gib
    if machine.successor:
        successor = CATALOG.machine(machine.successor)
        assert successor.cloud == machine.cloud
        assert successor.is_sold("on-demand")
        assert not machine.orders


def test_every_gpu_that_is_ranked_has_a_speed():
    assert {row["name"] for row in rows("gpu-speeds.csv")} <= set(CATALOG.gpus)
    for machine in CATALOG.machines.values():
        assert machine.gpu.speed or machine.arm or machine.successor or not machine.gpu.capability, (
            machine.name
        )


def test_a_pcie_card_has_its_own_speed_and_keeps_the_name_that_stacks_recorded():
    pcie, sxm = CATALOG.machine("Standard_NC24ads_A100_v4"), CATALOG.machine("a2-ultragpu-1g")
    assert (pcie.gpu.name, pcie.hardware) == (sxm.gpu.name, "1 x A100-80GB PCIe")
    assert pcie.gpu.speed == CATALOG.gpu("A100-80GB-PCIe").speed != sxm.gpu.speed


def test_attached_gpus_are_ordered_as_a_plain_n1():
    machine = CATALOG.machine("n1-standard-16-t4x2")
    assert (machine.cloud_type, machine.gke_accelerator) == ("n1-standard-16", "nvidia-tesla-t4")


def test_a_slice_has_its_share_of_the_memory():
    third = CATALOG.machine("Standard_NV12ads_A10_v5").gpu
    assert third.virtual
    assert third.memory_gib == pytest.approx(CATALOG.gpu("A10").memory_gib / 3, rel=0.001)
    assert third.speed.bandwidth_gb_s == pytest.approx(200, rel=0.001)


def test_zones_are_well_formed_and_belong_to_machines():
    accelerators = {machine.gke_accelerator for machine in CATALOG.machines.values()}
    for row in rows("gcp-zones.csv"):
        assert row["accelerator"] in accelerators
        assert row["source"].startswith("https://")
        assert all(re.fullmatch(r"[a-z]+-[a-z]+\d+-[a-z]", zone) for zone in row["zones"].split())
    assert "us-central1-a" in zones_with(CATALOG.machine("g2-standard-8"))
    assert not zones_with(CATALOG.machine("Standard_NC4as_T4_v3"))


def test_gke_allocatable_follows_its_published_tiers():
    left = allocatable(CATALOG.machine("g2-standard-8"), 100)
    assert left.cpu == pytest.approx(7.91)
    assert left.memory_gib == pytest.approx(32 * 0.97 - 3.56 - 100 / 1024)
    assert left.disk_gib == pytest.approx(49)


def test_eks_allocatable_is_near_what_karpenter_lists():
    left = allocatable(CATALOG.machine("g6e.12xlarge"), 20)
    assert (left.cpu, left.disk_gib) == pytest.approx((47.81, 17))
    assert left.memory_gib == pytest.approx(360157 / 1024, rel=0.005)


@pytest.mark.parametrize("cloud", [each.name for each in CLOUD_OF.values()])
def test_every_machine_leaves_room_for_the_clouds_own_pods_and_a_margin(cloud):
    sold = [each for each in CATALOG.machines.values() if each.cloud == cloud and each.orders]
    for machine in (*sold, *cpu_machines(cloud)):
        node, room, (cpu, gib) = allocatable(machine, 0), pod_room(machine), requested_by_system_pods(machine)
        assert room.cpu + cpu + 0.1 <= node.cpu, machine.name
        assert room.memory_gib + gib + 0.1 <= node.memory_gib, machine.name


def test_a_name_that_is_part_of_several_gpus_lists_them_and_no_retired_one():
    assert all(name in CATALOG.gpu_hint("nvidia h100") for name in CATALOG.gpus if name.startswith("H100"))
    assert "P100" not in CATALOG.gpu_hint("H100") + CATALOG.gpu_hint("P10")
