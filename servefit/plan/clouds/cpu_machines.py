"""Checks the machine that the user chose for system pods and Locust."""

from servefit.catalog import Catalog, Machine
from servefit.catalog.clusters import cpu_machines
from servefit.catalog.hardware import Cloud
from servefit.problems import Diagnostics, did_you_mean

LEAST_VCPUS = 4  # what AKS asks of a system pool


def cpu_machine(catalog: Catalog, diagnostics: Diagnostics, cloud: Cloud, name: str) -> Machine:
    """The default stands in for one that is refused, so that planning can go on."""
    known = {machine.name.lower(): machine for machine in cpu_machines(cloud)}
    names = [machine.name for machine in known.values()]
    machine = catalog.machine(name) or known.get(name.lower())
    if machine and machine.cloud == cloud and not machine.gpu and machine.vcpu >= LEAST_VCPUS:
        return machine
    diagnostics.error(
        "cluster.cpuInstanceType",
        f"{name} is not a known {cloud} machine with {LEAST_VCPUS} or more vCPUs and no GPU."
        f"{did_you_mean(name, names)} Describe it under `catalog.machines`, or choose from: "
        f"{', '.join(names)}.",
    )
    return cpu_machines(cloud)[0]
