"""A cloud that has no machines left: what else the user can try."""

import re
from collections.abc import Iterable, Sequence

from servefit.catalog import Machine
from servefit.plan.clouds.pools import Pool
from servefit.plan.purchases import other_ways

MACHINES_NAMED = 3


def sold_out(pool: Pool, region: str, zones: Sequence[str], machines: Iterable[Machine]) -> str:
    """Return the advice for the server's pool. `machines` fit the model, cheapest first."""
    if pool.reservation:  # it holds one machine type in one place, so nothing else is worth trying
        return (
            f"The reservation {pool.reservation} is sold out of {pool.machine_type}. Free or add machines in it, "
            "lower `resource.count`, or remove `resource.reservation`."
        )
    # Another size with the same GPU draws on the same stock.
    by_gpu: dict[str, str] = {}
    for machine in machines:
        if not pool.machine or _gpu(machine) != _gpu(pool.machine):
            by_gpu.setdefault(_gpu(machine), machine.name)
    others = list(by_gpu.values())[:MACHINES_NAMED]
    lines = [_where_sold_out(pool, region)]
    if zones:
        lines.append(f"Other zones that offer it: {', '.join(zones)}. Set `resource.zones: [{zones[0]}]`.")
    if others:
        lines.append(f"Other machines that fit: {', '.join(others)}. Set `resource.instanceType`.")
    if ways := other_ways(pool.machine, pool.purchase):
        lines.append(f"Another way to buy it may find machines too. {ways}")
    return " ".join([*lines, "Or run `up` again later, or in another region."])


def cpus_sold_out(pool: Pool, region: str) -> str:
    return f"{_where_sold_out(pool, region)} Set another `cluster.cpuInstanceType`, or run `up` again later."


def _gpu(machine: Machine) -> str:
    """A slice, such as "1/4 A10", counts as its whole GPU."""
    return re.sub(r"^1/\d+ ", "", machine.gpu.name) if machine.gpu else ""


def _where_sold_out(pool: Pool, region: str) -> str:
    place = ", ".join(zone if zone.startswith(region) else f"{region} zone {zone}" for zone in pool.zones)
    place = f"One or more of {place}" if len(pool.zones) > 1 else place or region
    name = pool.machine.name if pool.machine else pool.machine_type
    return f"{place} is sold out of {'spot ' if pool.spot else ''}{name}."
