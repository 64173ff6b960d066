"""What a stack costs, and how its billing ends."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from servefit.catalog import Price
from servefit.plan.clouds.pools import Pools
from servefit.plan.compute.compute import Compute
from servefit.spec.clouds import CLOUD_OF, FLEX_START
from servefit.spec.stack import Spec


@dataclass(frozen=True)
class Costs:
    max_usd_hour: float | None
    notes: tuple[str, ...]
    billing: str


class _Item(NamedTuple):
    """The nodes of one machine type on a bill."""

    name: str
    price: Price | None
    nodes: int


def plan_costs(spec: Spec, compute: Compute | None, pools: Pools, nat_usd_hour: float) -> Costs:
    fee = 0.0 if spec.cluster.existing else CLOUD_OF[spec.cluster.provider].cluster_usd_hour
    cpus: Counter[tuple[str, Price | None]] = Counter()
    for pool in filter(None, (pools.system, pools.load)):
        price = pool.machine.price_in(spec.cluster.location) if pool.machine else None
        cpus[pool.machine_type, price] += pool.count
    others = [_Item(name, price, count) for (name, price), count in cpus.items()]
    items, fixed = [*_server_items(spec, compute), *others], fee + nat_usd_hour
    parts = [f"{count} x {name} {_at(price)}" for name, price, count in items]
    if fee:
        parts.append(f"${fee:.2f} for the cluster")
    if nat_usd_hour:
        parts.append(f"${nat_usd_hour:.3f} for NAT")
    notes = [
        f"Price: {_hourly(items, fixed)}, plus disks and traffic: {', '.join(parts)}.",
        _ceiling_note(items),
    ]
    billing = _billing(spec, pools, _hourly(items, fixed), _hourly(others, fixed))
    return Costs(_ceiling(items, fixed), tuple(filter(None, notes)), billing)


def server_usd_hour(spec: Spec, compute: Compute | None) -> float | None:
    """Returns what a spending limit counts for a stack without a cloud, or None if the price is unknown."""
    return 0.0 if spec.cluster.is_local else _ceiling(_server_items(spec, compute), 0.0)


def ceiling_note(spec: Spec, compute: Compute | None) -> str:
    """Return a sentence that says why a limit counts the server above its listed price, or nothing."""
    return _ceiling_note(_server_items(spec, compute))


def _server_items(spec: Spec, compute: Compute | None) -> list[_Item]:
    if not compute:
        return []
    price = (
        compute.machine.price_in(spec.cluster.location, spec.resource.purchase) if compute.machine else None
    )
    return [_Item(compute.instance_type, price, compute.count)]


def _ceiling(items: list[_Item], fixed: float) -> float | None:
    known = [price.ceiling_usd_hour * count for _, price, count in items if price]
    return round(fixed + sum(known), 4) if len(known) == len(items) else None


def _ceiling_note(items: list[_Item]) -> str:
    unlisted = [(name, price) for name, price, _ in items if price and price.unlisted_region]
    if not unlisted:
        return ""
    counted = " and ".join(f"{name} at ${price.ceiling_usd_hour:.3f}" for name, price in unlisted)
    return (
        f"With no price listed for {unlisted[0][1].unlisted_region}, spending limits count {counted}, the most "
        "that is known. Give your price under `catalog.prices`."
    )


def _at(price: Price | None) -> str:
    return f"at ${price.usd_hour:.3f} ({price.basis})" if price else "at an unknown price"


def _hourly(items: list[_Item], fixed: float) -> str:
    if (most := _ceiling(items, fixed)) is None:
        return "an unknown amount"
    listed = round(fixed + sum(price.usd_hour * count for _, price, count in items if price), 4)
    if listed < most:
        return f"about ${listed:.2f} to ${most:.2f} an hour"
    is_bound = any(price and price.stands_for == FLEX_START for _, price, _ in items)
    return f"up to ${most:.2f} an hour" if is_bound else f"${most:.2f} an hour"


def _billing(spec: Spec, pools: Pools, whole: str, rest: str) -> str:
    """Say what bills until when. `rest` is the cost without the server's nodes."""
    reserved, queued = spec.resource.reservation, spec.resource.flex_start
    text = f"Once created, this stack bills {whole}, even if `up` fails."
    if spec.keep_for is not None:
        empties = "its pool then empties" if pools.gpu else "your pool empties only if it autoscales"
        text += (
            f" {spec.keep_for / 60:g} min after the test the server stops, and {empties}."
            f" The rest, {rest}, bills until `pulumi destroy`."
        )
    elif reserved:
        text += f" `pulumi destroy` ends {rest} of that."
    elif pools.gpu:
        text += " Only `pulumi destroy` ends that, for the GPUs too."
    else:
        text += " `pulumi destroy` ends that, but for what you created yourself."
    if reserved:
        text += (
            " Your reservation bills for all its machines, used or not, until it ends or you delete it."
            " Neither `keepFor` nor `destroy` stops that."
        )
    if queued:
        text += (
            " Flex-start nodes bill from when they arrive, which can be days after `up` has given up on them,"
            " as long as the server waits for one."
        )
    if spec.load_test:
        text += " Results stay after `destroy`, at the `resultsUrl` output."
    return text
