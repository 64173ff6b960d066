"""Loads the shipped tables, and lays the user's additions over them."""

import csv
import re
from collections.abc import Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from servefit.catalog.architectures import model_from_config
from servefit.catalog.hardware import Gpu, GpuSpeed, Machine
from servefit.catalog.model import GIB, ModelError, Preset
from servefit.catalog.presets import shipped_presets
from servefit.problems import Diagnostics, did_you_mean
from servefit.spec.clouds import SELLERS

if TYPE_CHECKING:  # pydantic is slow to import, and the shipped tables do not need it
    from servefit.spec.catalog import CatalogAdditions, OwnGpuSpeed, OwnMachine

T = TypeVar("T")
FOLDER = Path(__file__).parent


@cache
def rows(table: str) -> list[dict[str, str]]:
    with (FOLDER / table).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def _speed(row: dict[str, str]) -> GpuSpeed:
    return GpuSpeed(
        bandwidth_gb_s=float(row["bandwidth_gb_s"]),
        tflops=float(row["tflops"]),
        fp8_tflops=float(row["fp8_tflops"]) if row["fp8_tflops"] else None,
        link_gb_s=float(row["link_gb_s"]),
        nvlink=row["link"] == "nvlink",
        power_limited=bool(row["power_limited"]),
        measured=bool(row["measured"]),
    )


@cache
def _gpus() -> dict[str, Gpu]:
    speeds = {row["name"]: _speed(row) for row in rows("gpu-speeds.csv")}
    return {
        row["name"]: Gpu(
            name=row["name"],
            memory_mib=int(row["memory_mib"]),
            capability=float(row["capability"]),
            sequences=int(row["sequences"]),
            batched_tokens=int(row["batched_tokens"]),
            speed=speeds.get(row["name"]),
        )
        for row in rows("gpus.csv")
    }


def _gpu_of(row: dict[str, str]) -> Gpu:
    gpu, fraction = _gpus()[row["gpu"]], float(row["gpu_fraction"])
    if fraction < 1:
        name, speed = f"1/{round(1 / fraction)} {gpu.name}", gpu.speed and gpu.speed.slice(fraction)
        gpu = Gpu(name, int(gpu.memory_mib * fraction), gpu.capability, speed=speed)
    elif gpu.name.endswith("-PCIe"):
        # A deployed load test records the GPU's name, and would run again if that changed.
        gpu = replace(gpu, name=gpu.name.removesuffix("-PCIe"), form="PCIe")
    return replace(gpu, virtual=bool(row["virtual_gpu"]))


def _machine(row: dict[str, str]) -> Machine:
    return Machine(
        name=row["name"],
        cloud=row["cloud"],
        gpu=_gpu_of(row),
        gpu_count=int(row["gpu_count"]),
        vcpu=int(row["vcpu"]),
        ram_gib=float(row["ram_gib"]) if row["ram_gib"] else None,
        cloud_type=row["cloud_type"],
        gke_accelerator=row["gke_accelerator"] or None,
        local_ssds=int(row["local_ssds"]),
        quota=row["quota"] or None,
        spot_quota=row["spot_quota"] or None,
        orders=tuple(row["orders"].split()),
        successor=row["successor"] or None,
        max_cuda=int(row["max_cuda"]),
        arm=bool(row["arm"]),
        is_listed=True,
        oldest_kubernetes=row["oldest_kubernetes"] or None,
        has_driver=not row["no_driver"],
    )


@cache
def _machines() -> dict[str, Machine]:
    return {row["name"]: _machine(row) for row in rows("machines.csv")}


def zones_with(machine: Machine) -> frozenset[str]:
    """Return the GCP zones that offered this machine when the table was made; empty when that is unknown."""
    return frozenset(
        zone
        for row in rows("gcp-zones.csv")
        if row["accelerator"] == machine.gke_accelerator
        and any(fnmatchcase(machine.cloud_type, pattern) for pattern in row["machine_types"].split())
        for zone in row["zones"].split()
    )


def region_for(machine: Machine) -> str:
    """Return a region that offers a cloud's machine, if possible the one whose price is shown by default."""
    seller = SELLERS[machine.cloud or ""]
    offered = sorted({seller.region_of(zone) for zone in zones_with(machine)}, reverse=True)  # US first
    price = machine.price_in(None)
    liked = (price and price.region, seller.usual_region, *offered)
    return next(region for region in liked if region and (region in offered or not offered))


def _find(table: Mapping[str, T], name: str) -> T | None:
    wanted = name.strip().lower()
    return next((value for key, value in table.items() if key.lower() == wanted), None)


def _put(table: dict[str, T], name: str, value: T) -> None:
    for key in [key for key in table if key.lower() == name.lower()]:
        del table[key]
    table[name] = value


def _own_speed(own: "OwnGpuSpeed") -> GpuSpeed:
    speed = GpuSpeed(own.bandwidth, own.tflops, own.fp8_tflops, power_limited=own.power_limited)
    return replace(speed, link_gb_s=own.nvlink, nvlink=True) if own.nvlink else speed


class Catalog:
    """An addition replaces the shipped entry of its name. Invalid additions raise one InputError."""

    def __init__(self, additions: "CatalogAdditions | None" = None, *found: Machine) -> None:
        self.gpus = dict(_gpus())
        self.machines = _machines() | {machine.name: machine for machine in found}
        self.presets = dict(shipped_presets())
        if additions:
            diagnostics = Diagnostics()
            self._add_presets(additions, diagnostics)
            for name, machine in additions.machines.items():
                self._add_machine(name, machine, diagnostics)
            self._add_prices(additions.prices, diagnostics)
            diagnostics.raise_errors()

    def preset(self, name: str) -> Preset | None:
        return _find(self.presets, name)

    def machine(self, name: str) -> Machine | None:
        return _find(self.machines, name)

    def gpu(self, name: str) -> Gpu | None:
        return _find(self.gpus, name)

    def gpu_hint(self, name: str) -> str:
        """Return a sentence with the GPUs that a name may mean, or nothing. It leaves out retired ones."""
        machines = [(each.gpu.name, each.successor) for each in self.machines.values() if each.gpu]
        retired = {gpu for gpu, _ in machines} - {gpu for gpu, successor in machines if not successor}
        names = [each for each in self.gpus if each not in retired]
        wanted = re.sub("^(nvidia)?(tesla)?", "", re.sub("[^a-z0-9]", "", name.lower()))
        alike = [each for each in names if wanted and wanted in each.lower().replace("-", "")]
        if not alike:
            return did_you_mean(name, names)
        return f" Did you mean {' or '.join(filter(None, [', '.join(alike[:-1]), alike[-1]]))}?"

    def _add_presets(self, additions: "CatalogAdditions", diagnostics: Diagnostics) -> None:
        for name, own in additions.presets.items():
            try:
                model = model_from_config(name, own.repo, own.config, own.checkpoint_size / GIB, own.gated)
            except ModelError as error:
                diagnostics.error(f"catalog.presets.{name}", str(error), code="model-unreadable")
            else:
                _put(self.presets, name, Preset(name, model, own.private, own.min_gpus, own.quantizes))
        for name, own in additions.presets.items():
            if own.quantizes and not self.preset(own.quantizes):
                hint = did_you_mean(own.quantizes, self.presets)
                diagnostics.error(
                    f"catalog.presets.{name}.quantizes",
                    f"{own.quantizes} is not a preset.{hint}",
                    code="unknown-preset",
                )

    def _add_machine(self, name: str, own: "OwnMachine", diagnostics: Diagnostics) -> None:
        gpu = self.gpu(own.gpu) if own.gpu else None
        if own.gpu_memory and own.gpu_capability:
            speed = gpu.speed if gpu else None
            gpu = Gpu(own.gpu or "GPU", own.gpu_memory >> 20, own.gpu_capability, speed=speed)
        elif own.gpu and not gpu:
            diagnostics.error(
                f"catalog.machines.{name}.gpu",
                f"{own.gpu} is not a known GPU.{self.gpu_hint(own.gpu)} "
                "For any other, give gpuMemory and gpuCapability too.",
                code="unknown-gpu",
            )
        if gpu and own.gpu_speed:
            gpu = replace(gpu, speed=_own_speed(own.gpu_speed))
        machine = Machine(
            name=name,
            cloud=own.cloud,
            gpu=gpu,
            gpu_count=own.gpu_count if gpu else 0,
            vcpu=own.vcpu,
            ram_gib=own.memory / GIB,
            cloud_type=own.cloud_type or name,
            gke_accelerator=own.gke_accelerator,
            local_ssds=own.local_ssds,
            max_cuda=own.max_cuda,
            own_usd_hour=own.usd_hour,
        )
        _put(self.machines, name, machine)

    def _add_prices(self, prices: Mapping[str, float], diagnostics: Diagnostics) -> None:
        for name, usd_hour in prices.items():
            if machine := self.machine(name):
                self.machines[machine.name] = replace(machine, own_usd_hour=usd_hour)
            else:
                hint = did_you_mean(name, self.machines) or " Describe it under catalog.machines."
                diagnostics.error(
                    f"catalog.prices.{name}", f"{name} is not a known machine.{hint}", code="unknown-machine"
                )
