"""Bring servefit/catalog/prices.csv up to date from the public price lists.

    .venv/bin/python scripts/refresh_prices.py
    .venv/bin/python scripts/refresh_prices.py gcp=Downloads/pricing.yml

It replaces the rows of each list that it reads, and keeps all others, such as those read from a price page.
"""

import argparse
import csv
import re
import sys
import urllib.request
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import yaml

from servefit.catalog import Catalog, Machine
from servefit.catalog.clusters import HOURS_PER_MONTH, cpu_machines
from servefit.catalog.prices import FILE
from servefit.spec.clouds import ON_DEMAND, ONE_YEAR, SPOT, THREE_YEARS

COLUMNS = ("machine", "purchase", "date", "usd_hour", "source", "notes")
Row = dict[str, str]


class Listed(NamedTuple):
    machine_type: str
    purchase: str
    region: str
    usd_hour: float
    date: str


def read_google(text: str) -> Iterator[Listed]:
    document = yaml.load(text, yaml.CSafeLoader)
    date = datetime.fromtimestamp(document["about"]["timestamp"], UTC).date().isoformat()
    hours = {
        "hour": (ON_DEMAND, 1),
        "hour_spot": (SPOT, 1),
        "month_1y": (ONE_YEAR, HOURS_PER_MONTH),
        "month_3y": (THREE_YEARS, HOURS_PER_MONTH),
    }
    for name, machine in document["compute"]["instance"].items():
        for region, usd in machine.get("cost", {}).items():
            for key, (purchase, count) in hours.items():
                if usd.get(key):
                    yield Listed(name, purchase, region, usd[key] / count, date)


def read_karpenter(text: str) -> Iterator[Listed]:
    """Read the Go maps of on-demand prices by region that Karpenter's providers are built with."""
    generated = re.search(r"generated at (\d{4}-\d\d-\d\d)", text)
    if not generated:
        raise ValueError("it does not say when it was generated")
    region = ""
    for found in re.finditer(r'"([\w-]+)"(?:\] = |: \{)|"([\w.-]+)":\s+([\d.]+)', text):
        region = found[1] or region
        if found[2] and float(found[3]):
            yield Listed(found[2], ON_DEMAND, region, float(found[3]), generated[1])


class PriceList(NamedTuple):
    url: str
    read: Callable[[str], Iterator[Listed]]


RAW = "https://raw.githubusercontent.com"
LISTS = {
    "gcp": PriceList(f"{RAW}/Cyclenerd/google-cloud-pricing-cost-calculator/master/pricing.yml", read_google),
    "azure": PriceList(
        f"{RAW}/Azure/karpenter-provider-azure/main/pkg/providers/pricing/zz_generated.pricing.go",
        read_karpenter,
    ),
    "aws": PriceList(
        f"{RAW}/aws/karpenter-provider-aws/main/pkg/providers/pricing/zz_generated.pricing_aws.go",
        read_karpenter,
    ),
}


def _is_priced_whole(machine: Machine) -> bool:
    """The lists keep retired machines, and Google's gives a part of a GPU less than Google charges for it."""
    is_google_slice = machine.cloud == "gcp" and bool(machine.gpu and machine.gpu.virtual)
    return not machine.successor and not is_google_slice


def rows_from(cloud: str, text: str) -> list[Row]:
    """Return a row for each of the catalog's machines and each way to buy it that the list prices."""
    machines = [*Catalog().machines.values(), *cpu_machines(cloud)]
    names = {each.name for each in machines if each.cloud == cloud and _is_priced_whole(each)}
    regions: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for each in sorted(LISTS[cloud].read(text)):
        if each.machine_type in names:
            usd_hour = round(each.usd_hour, 4)
            regions[each.machine_type, each.purchase, each.date].append(f"{each.region}={usd_hour}")
    if not regions:
        raise ValueError("it prices no machine of the catalog")
    return [
        dict(zip(COLUMNS, (*key, " ".join(prices), LISTS[cloud].url, ""), strict=True))
        for key, prices in regions.items()
    ]


def _text_of(place: str) -> str:
    if "://" not in place:
        return Path(place).read_text(encoding="utf-8")
    with urllib.request.urlopen(place, timeout=60) as response:
        return str(response.read().decode())


def main(arguments: list[str], file: Path = FILE) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("lists", nargs="*", metavar="CLOUD[=FILE]", help=f"default: {', '.join(LISTS)}")
    with file.open(encoding="utf-8", newline="") as stream:
        rows = list(csv.DictReader(stream))
    for cloud, _, place in (each.partition("=") for each in parser.parse_args(arguments).lists or LISTS):
        if cloud not in LISTS:
            parser.error(f"{cloud} has no price list; choose from {', '.join(LISTS)}")
        url = LISTS[cloud].url
        try:
            fresh = rows_from(cloud, _text_of(place or url))
        except (OSError, ValueError, LookupError, TypeError, yaml.YAMLError) as error:
            print(f"{place or url} cannot be read as the list of {cloud}: {error}", file=sys.stderr)
            return 1
        rows = [row for row in rows if row["source"] != url] + fresh
    with file.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.DictWriter(stream, COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(sorted(rows, key=lambda row: (row["machine"], row["purchase"], row["date"])))
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
