"""The ways to buy a machine: the keys that choose them, and how long each makes the server wait."""

from servefit.catalog import Machine
from servefit.spec.clouds import FLEX_START, ON_DEMAND, RESERVATION, SELLERS, SPOT, Purchase
from servefit.spec.stack import Spec

KEYS = {SPOT: "spot", RESERVATION: "reservation", FLEX_START: "flexStart"}
FLEX_START_WAIT_S = 2 * 3600
FLEX_START_RUN_S = 7 * 24 * 3600  # the longest that Google allows

_SETTINGS = {
    SPOT: "`spot: true`",
    RESERVATION: "`reservation` to one of yours",
    FLEX_START: "`flexStart: true`",
}


def other_ways(machine: Machine | None, purchase: Purchase) -> str:
    """Return a sentence that tells how else the machine is sold, or nothing."""
    others = {*(machine.orders if machine else [ON_DEMAND])} - {purchase}
    if machine:  # the user's own machines count as sold in every way
        others &= {*SELLERS[machine.cloud].purchases} if machine.cloud else {ON_DEMAND, SPOT, RESERVATION}
    choice = " or ".join(text for way, text in _SETTINGS.items() if way in others)
    if purchase == ON_DEMAND:
        return choice and f"Set {choice}, under `resource`."
    ways = [f"replace it with {choice}"] if choice else []
    if ON_DEMAND in others:
        ways.append("remove it to buy on demand")
    return f"`resource.{KEYS[purchase]}` is set: {', or '.join(ways)}." if ways else ""


def queue_seconds(spec: Spec) -> int:
    """Return how long the server may wait for machines that come from a queue."""
    if not spec.resource.flex_start:
        return 0
    return round(spec.inference.scheduling_timeout or FLEX_START_WAIT_S)
