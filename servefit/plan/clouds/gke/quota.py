"""What nodes take of Compute Engine's quotas and reservations."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from servefit.catalog import Catalog, Machine
from servefit.catalog.clusters import cpu_machines
from servefit.plan.clouds.pools import Pool
from servefit.plan.clouds.preflight import Quota, QuotaNeed, unknown_quota

ON_HYPERDISK = re.compile(r"g4|a4|a3-ultra|[cn]4")  # whose boot disks take no SSD quota
ALSO_NAMED = {"NVIDIA_L4_GPUS": "GPU_FAMILY:NVIDIA_L4"}  # a project may have it under either name


RESERVATION_PATH = "resource.reservation"
_NAME = "[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?"
_WRITTEN = re.compile(
    f"(?:projects/(?P<owner>[-a-z0-9.:]+)/reservations/)?(?P<name>{_NAME})"
    f"(?:/reservationBlocks/{_NAME}(?:/reservationSubBlocks/{_NAME})?)?"
)


class Reservation(NamedTuple):
    name: str
    owner: str | None  # the project of a shared one


def reservation_of(written: str | None) -> Reservation | None:
    match = _WRITTEN.fullmatch(written or "")
    return Reservation(match["name"], match["owner"]) if match else None


@dataclass(frozen=True)
class RunningNode:
    machine_type: str
    accelerator: str
    gpus: int
    spot: bool  # or flex-start, which takes the same quota
    disk_gib: int
    reservation: str | None = None


def pool_needs(pool: Pool) -> Iterator[QuotaNeed]:
    reservation = reservation_of(pool.reservation)
    # A project's own reservation holds the quota of its machines already. A shared one does not.
    if reservation is None or reservation.owner:
        yield from _machine_needs(pool)
    if not ON_HYPERDISK.match(pool.machine_type):
        yield QuotaNeed("SSD_TOTAL_GB", pool.disk_gib * pool.count)


def _machine_needs(pool: Pool) -> Iterator[QuotaNeed]:
    machine = pool.machine
    if machine is None:
        yield unknown_quota(pool)
    elif machine.gpu:
        gpus = machine.gpu_count * pool.count
        yield _need(pool, machine.quota, machine.spot_quota, gpus)
        yield QuotaNeed("GPUS_ALL_REGIONS", gpus, optional=True)
        if pool.machine_type.startswith("n1-"):  # the other GPU families take no CPU quota
            yield from _cpus(pool, machine, "CPUS")
    else:
        yield from _cpus(pool, machine, machine.quota)


def by_catalog_names(quotas: Mapping[str, Quota]) -> dict[str, Quota]:
    """Key the quotas by the catalog's names. Of a quota with two names, the one with more room counts."""
    merged = dict(quotas)
    for ours, other in ALSO_NAMED.items():
        if listed := [quotas[name] for name in (ours, other) if name in quotas]:
            merged[ours] = max(listed, key=lambda quota: (quota.limit < 0, quota.limit - quota.used))
    return merged


def held_by(nodes: Iterable[RunningNode], catalog: Catalog) -> Iterator[QuotaNeed]:
    machines = [*catalog.machines.values(), *cpu_machines("gcp")]
    for node in nodes:
        machine = next((each for each in machines if _is(each, node)), None)
        yield from pool_needs(
            Pool(
                "", node.machine_type, machine, 1, node.disk_gib, spot=node.spot, reservation=node.reservation
            )
        )


def _is(machine: Machine, node: RunningNode) -> bool:
    if machine.cloud_type != node.machine_type:
        return False
    gpus = machine.gke_accelerator or "", machine.gpu_count
    return not machine.takes_attached_gpus or gpus == (node.accelerator, node.gpus)


def _cpus(pool: Pool, machine: Machine, metric: str | None) -> Iterator[QuotaNeed]:
    yield _need(pool, metric, "PREEMPTIBLE_CPUS", machine.vcpu * pool.count)
    if not (pool.spot or pool.flex_start):
        yield QuotaNeed("CPUS_ALL_REGIONS", machine.vcpu * pool.count, optional=True)


def _need(pool: Pool, metric: str | None, spot_metric: str | None, amount: int) -> QuotaNeed:
    """Spot and flex-start machines take the usual quota while a project has no preemptible one."""
    if (pool.spot or pool.flex_start) and spot_metric:
        return QuotaNeed(spot_metric, amount, fallback=metric or unknown_quota(pool).metric)
    return QuotaNeed(metric, amount) if metric else unknown_quota(pool)


def reservation_mismatch(found: Mapping[str, Any], pool: Pool, needed: int) -> str | None:
    """Say why the reservation that Google describes as `found` cannot give the pool `needed` more nodes."""
    held = found.get("specificReservation") or {}
    about, machine = held.get("instanceProperties") or {}, pool.machine
    if (kind := about.get("machineType", "other machines")) != pool.machine_type:
        return f"holds {kind}, not {pool.machine_type}. Set `resource.instanceType` to what it holds."
    if machine and machine.takes_attached_gpus:
        gpus = [
            (each["acceleratorType"].rpartition("/")[2], each["acceleratorCount"])
            for each in about.get("guestAccelerators") or ()
        ]
        if gpus != ([(machine.gke_accelerator, machine.gpu_count)] if machine.gpu_count else []):
            has = " and ".join(f"{count} x {name}" for name, count in gpus) or "no GPU"
            return f"holds {kind} with {has}, not {machine.name}. Set `resource.instanceType` to match."
    if not found.get("specificReservationRequired"):
        return (
            "cannot be named, as matching machines use it automatically. Remove this key, and keep the zone."
        )
    if (free := int(held.get("count", 0)) - int(held.get("inUseCount", 0))) < needed:
        return (
            f"has {free} free machine(s), and the pool needs {needed}. Free some, or lower `resource.count`."
        )
    return None
