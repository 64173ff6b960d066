"""What a machine costs, by region and by purchase option."""

import csv
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from servefit.spec.clouds import (
    FLEX_START,
    ON_DEMAND,
    ONE_YEAR,
    RESERVATION,
    SPOT,
    THREE_YEARS,
    Purchase,
    Seller,
)

FILE = Path(__file__).with_name("prices.csv")

_NAMES = {
    ON_DEMAND: "on demand",
    SPOT: "spot",
    RESERVATION: "a reservation",
    FLEX_START: "flex-start",
    ONE_YEAR: "a one-year commitment",
    THREE_YEARS: "a three-year commitment",
}


@dataclass(frozen=True)
class Price:
    """US dollars per hour for one whole machine. A price of the user's own has no region or date."""

    usd_hour: float
    region: str = ""  # where it is listed
    date: str = ""
    purchase: Purchase = ON_DEMAND  # what it is listed for
    stands_for: Purchase | None = None  # the purchase option that was asked for, if it has no price
    unlisted_region: str = ""  # the region that was asked for, if it has no price
    dearest_usd_hour: float = 0.0  # the most that the machine is known to cost in place of a missing price

    @property
    def spot(self) -> bool:
        return self.purchase == SPOT

    @property
    def ceiling_usd_hour(self) -> float:
        """Return the price that a spending limit counts."""
        return max(self.usd_hour, self.dearest_usd_hour)

    @property
    def basis(self) -> str:
        """Say which price this is, as in "spot, us-central1, 2026-07-30"."""
        name = _NAMES[self.purchase]
        if not self.region and not self.date:
            return "your price" if self.purchase == ON_DEMAND else f"your price, {self.purchase}"
        if self.stands_for:
            name = f"on-demand price for {_NAMES[self.stands_for]}"
        listed = ", ".join(filter(None, [name, self.region, self.date]))
        return f"{listed}; none is listed for {self.unlisted_region}" if self.unlisted_region else listed


def list_price(seller: Seller, name: str, location: str | None, purchase: Purchase) -> Price | None:
    region = seller.region_of(location) if location else ""
    on_demand, listed = _listed(name, ON_DEMAND), _listed(name, purchase)
    # Spot has no stand-in: at the on-demand price it would be ranked as several times too dear.
    prices = listed or ({} if purchase == SPOT else on_demand)
    if not prices:
        return None
    price = prices.get(region) or prices.get(seller.usual_region) or min(prices.values(), key=_usd_hour)
    if not listed:
        price = replace(price, stands_for=purchase)
    if not region or region == price.region:
        return price
    # No purchase option costs more than on demand, so the region's own on-demand price is a bound.
    dearest = on_demand.get(region) or max([*prices.values(), *on_demand.values()], key=_usd_hour)
    return replace(price, unlisted_region=region, dearest_usd_hour=dearest.usd_hour)


def _usd_hour(price: Price) -> float:
    return price.usd_hour


@cache
def _rows() -> dict[tuple[str, Purchase], list[dict[str, str]]]:
    found = defaultdict(list)
    with FILE.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            found[row["machine"], row["purchase"]].append(row)
    return found


@cache
def _listed(name: str, purchase: Purchase) -> dict[str, Price]:
    """Return the newest price in each region. A row is parsed only when it is asked for."""
    return {
        region: Price(float(usd_hour), region, row["date"], purchase)
        for row in sorted(_rows().get((name, purchase), ()), key=lambda row: row["date"])
        for region, usd_hour in (each.split("=") for each in row["usd_hour"].split())
    }
