"""`servefit list`: the presets, machines or GPUs of the catalog."""

import argparse
import json
from collections.abc import Callable
from functools import partial
from typing import Any

from servefit.catalog import Catalog, Gpu, Machine, Preset, Price
from servefit.problems import InputError, did_you_mean
from servefit.report.text import Table
from servefit.spec.clouds import FLEX_START, ON_DEMAND, ONE_YEAR, SELLERS, SPOT, THREE_YEARS

Row = dict[str, Any]
CLOUDS = {each.provider: each.name for each in SELLERS.values()}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit status 1: nothing matches."
    parser.add_argument("table", type=str.lower, choices=TABLES, help="what to list")
    parser.add_argument(
        "words",
        nargs="*",
        metavar="WORD",
        help="show only the rows whose text has every word, as in: gcp h100",
    )
    parser.add_argument("--location", help="a zone or region, for the machines' prices there")
    parser.add_argument("--json", action="store_true", help="print an array in place of the table")


def run(args: argparse.Namespace) -> int:
    row_of, headings, caption = TABLES[args.table]
    if args.location and row_of is not _machine:
        raise InputError.at("--location", "applies only to machines. Remove it.", code="no-effect")
    if args.location:
        row_of = partial(_machine, location=args.location)
    everything = [row_of(entry) for entry in getattr(Catalog(), args.table).values()]
    rows = [row for row in everything if all(_has(row, word, headings) for word in args.words)]
    if args.json:
        print(json.dumps(rows))
    elif rows:
        print(*_table(rows, headings).lines(), caption, sep="\n")
    else:
        hint = did_you_mean("-".join(args.words), [row["name"] for row in everything])
        print(f"None of the {len(everything)} {args.table} matches {' '.join(args.words)!r}.{hint}")
    return 0 if rows else 1


def _has(row: Row, word: str, headings: dict[str, str]) -> bool:
    word = CLOUDS.get(word.lower(), word.lower())
    return any(isinstance(row[key], str) and word in row[key].lower() for key in headings)


def _table(rows: list[Row], headings: dict[str, str]) -> Table:
    cells = [[_cell(row[key], 1 if key == "capability" else 2) for key in headings] for row in rows]
    wordy = [
        name for key, name in headings.items() if all(type(row[key]) not in (int, float) for row in rows)
    ]
    return Table(list(headings.values()), cells, wordy)


def _cell(value: object, digits: int) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return f"{value:,.{digits}f}" if isinstance(value, float) else f"{value:,}"
    return str(value or "-")


def _preset(preset: Preset) -> Row:
    model = preset.model
    return {
        "name": preset.name,
        "repo": model.repo,
        "weights_gib": round(float(model.weights_gib), 2),
        "max_context": model.max_context,
        "quantization": model.quantization.method if model.quantization else None,
        "gated": model.gated,
        "private": preset.private,
    }


def _machine(machine: Machine, location: str | None = None) -> Row:
    def listed(purchase: str) -> Price | None:
        price = machine.price_in(location, purchase) if machine.is_sold(purchase) else None
        return price if price and not price.stands_for else None

    prices = [listed(each) for each in (ON_DEMAND, SPOT, FLEX_START, ONE_YEAR, THREE_YEARS)]
    region = next((price.region for price in prices if price), None)
    # A row has the prices of one region, so that they can be compared.
    on_demand, spot, flex_start, one_year, three_years = (
        price if price and price.region == region else None for price in prices
    )
    sold = " or ".join(each.replace("-", " ") for each in (ON_DEMAND, SPOT) if machine.is_sold(each))
    return {
        "name": machine.name,
        "cloud": machine.cloud,
        "gpu": machine.gpu and machine.gpu.name,
        "gpu_count": machine.gpu_count,
        "gpu_memory_gib": machine.gpu and round(machine.gpu.memory_gib, 2),
        "vcpu": machine.vcpu,
        "ram_gib": machine.ram_gib and round(machine.ram_gib),
        "usd_hour": on_demand and on_demand.usd_hour,
        "usd_hour_date": on_demand and on_demand.date,
        "spot_usd_hour": spot and spot.usd_hour,
        "spot_date": spot and spot.date,
        "flex_start_usd_hour": flex_start and flex_start.usd_hour,
        "one_year_usd_hour": one_year and one_year.usd_hour,
        "three_years_usd_hour": three_years and three_years.usd_hour,
        "price_region": region,
        "sold": "retired" if machine.successor else sold or "by reservation",
        "successor": machine.successor,
    }


def _gpu(gpu: Gpu) -> Row:
    return {"name": gpu.name, "memory_gib": round(gpu.memory_gib, 2), "capability": gpu.capability or None}


# For each: an entry's row, the headings of the keys that the table shows, and its caption.
TABLES: dict[str, tuple[Callable[[Any], Row], dict[str, str], str]] = {
    "presets": (
        _preset,
        {
            "name": "Preset",
            "weights_gib": "Weights GiB",
            "max_context": "Context",
            "quantization": "Quantization",
            "gated": "Gated",
            "repo": "Hugging Face id",
        },
        "A gated model needs a Hugging Face token. `servefit fit PRESET` lists the machines that a preset fits.",
    ),
    "machines": (
        _machine,
        {
            "name": "Machine",
            "cloud": "Cloud",
            "gpu_count": "GPUs",
            "gpu": "GPU",
            "vcpu": "vCPU",
            "ram_gib": "RAM GiB",
            "usd_hour": "USD/h",
            "spot_usd_hour": "Spot",
            "flex_start_usd_hour": "Flex-start",
            "one_year_usd_hour": "1 year",
            "three_years_usd_hour": "3 years",
            "price_region": "Priced in",
            "sold": "Sold",
        },
        "These are hourly list prices for the whole machine. --location chooses the region, and --json adds dates.",
    ),
    "gpus": (
        _gpu,
        {"name": "GPU", "memory_gib": "Memory GiB", "capability": "Compute capability"},
        "The memory is what the driver reports, which is less than the marketed size.",
    ),
}
