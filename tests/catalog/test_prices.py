import csv
import re
import shutil

import pytest
import yaml

from scripts import refresh_prices
from servefit.catalog import Catalog
from servefit.catalog.clusters import cpu_machines
from servefit.catalog.prices import FILE
from servefit.catalog.tables import rows
from servefit.spec.catalog import CatalogAdditions
from servefit.spec.clouds import COMMITMENTS, FLEX_START, ON_DEMAND, ORDERS, SELLERS, SPOT

MACHINES = Catalog().machines | {each.name: each for cloud in SELLERS for each in cpu_machines(cloud)}
H100 = MACHINES["Standard_NC40ads_H100_v5"]


def regions_in(row):
    return [each.partition("=")[0] for each in row["usd_hour"].split()]


def test_every_price_is_dated_sourced_and_at_most_that_on_demand():
    """`ceiling_usd_hour` takes the on-demand price as the bound of every other."""
    for row in rows("prices.csv"):
        machine = MACHINES[row["machine"]]
        assert row["purchase"] in (*ORDERS, *COMMITMENTS)
        assert re.fullmatch(r"20\d\d-\d\d(-\d\d)?", row["date"])
        assert row["source"].startswith("https://")
        for region in regions_in(row):
            price, on_demand = machine.price_in(region, row["purchase"]), machine.price_in(region)
            assert (price.region, price.unlisted_region, price.stands_for) == (region, "", None)
            assert 0.01 < price.usd_hour / max(1, machine.gpu_count) < 60
            assert price.ceiling_usd_hour == price.usd_hour
            assert not on_demand or price.usd_hour <= on_demand.ceiling_usd_hour, (machine.name, region)


def test_a_location_gets_the_price_of_its_region():
    assert H100.price_in(None).region == "eastus"
    assert (
        H100.price_in("Japan East").usd_hour
        > H100.price_in("westeurope").usd_hour
        > H100.price_in("eastus").usd_hour
    )
    assert MACHINES["g2-standard-8"].price_in("europe-west4-a").region == "europe-west4"
    assert MACHINES["g6.xlarge"].price_in("us-east-1a").unlisted_region == ""


def test_an_unlisted_region_is_labelled_and_counted_at_the_dearest_price():
    (row,) = (
        row for row in rows("prices.csv") if (row["machine"], row["purchase"]) == (H100.name, ON_DEMAND)
    )
    price = H100.price_in("antarcticasouth")
    assert (price.region, price.unlisted_region) == ("eastus", "antarcticasouth")
    assert "antarcticasouth" in price.basis
    assert price.ceiling_usd_hour == max(H100.price_in(region).usd_hour for region in regions_in(row))


def test_a_discount_that_only_another_region_lists_is_counted_at_the_regions_on_demand_price():
    spot = H100.price_in("japaneast", SPOT)
    assert (spot.spot, spot.unlisted_region) == (True, "japaneast")
    assert spot.ceiling_usd_hour == H100.price_in("japaneast").usd_hour > spot.usd_hour


def test_the_on_demand_price_stands_in_for_an_unlisted_purchase_option_but_not_for_spot():
    price = H100.price_in("japaneast", "3y")
    assert (price.usd_hour, price.stands_for) == (H100.price_in("japaneast").usd_hour, "3y")
    assert MACHINES["Standard_ND96isr_H100_v5"].price_in("eastus", SPOT) is None


@pytest.mark.parametrize(
    ("name", "purchase", "discount"),
    [
        *[("g2-standard-8", "1y", 0.37), ("g2-standard-8", "3y", 0.55), ("g4-standard-48", "1y", 0.31)],
        *[
            ("a3-highgpu-8g", "3y", 0.56),
            ("a3-highgpu-8g", FLEX_START, 0.57),
            ("a3-ultragpu-8g", FLEX_START, 0.5),
        ],
    ],
)
def test_the_discounts_are_googles_published_ones(name, purchase, discount):
    price, on_demand = (MACHINES[name].price_in("us-central1", each) for each in (purchase, ON_DEMAND))
    assert 1 - price.usd_hour / on_demand.usd_hour == pytest.approx(discount, abs=0.01)


def test_the_newest_of_two_prices_counts():
    dates = [
        row["date"]
        for row in rows("prices.csv")
        if (row["machine"], row["purchase"]) == ("g2-standard-4", SPOT)
    ]
    assert len(dates) > 1
    assert MACHINES["g2-standard-4"].price_in("us-central1", SPOT).date == max(dates)


def test_a_users_price_holds_everywhere_and_a_users_machine_has_no_list_price():
    own = {"gpu": "L4", "vcpu": 8, "memory": "32Gi", "cloud": "gcp", "gkeAccelerator": "nvidia-l4"}
    catalog = Catalog(CatalogAdditions(prices={H100.name: 0}, machines={"g2-standard-8": own}))
    for purchase in (*ORDERS, *COMMITMENTS):
        price = catalog.machine(H100.name).price_in("antarcticasouth", purchase)
        assert (price.usd_hour, price.ceiling_usd_hour, price.unlisted_region) == (0, 0, "")
    assert catalog.machine("g2-standard-8").price_in("us-central1") is None


GOOGLE_LIST = {
    "about": {"timestamp": 1800000000},
    "compute": {
        "instance": {
            "g2-standard-4": {
                "cost": {"asia-east1": {"hour": 0.9, "month_1y": 365}, "us-west1": {"hour": 0.8}}
            },
            "m1-ultramem-40": {"cost": {"us-west1": {"hour": 6}}},
        }
    },
}
AZURE_LIST = """// generated at 2027-01-15T03:43:41Z
    prices["eastus"] = map[string]float64{
        "Standard_NC4as_T4_v3": 0.600000,
    }
    prices["westus2"] = map[string]float64{
        "Standard_NC4as_T4_v3":  0.700000,
        "Standard_NC8as_T4_v3":  0.000000,
    }
"""


def test_a_refresh_replaces_the_rows_of_the_lists_that_it_reads_and_no_others(tmp_path):
    file = tmp_path / "prices.csv"
    shutil.copy(FILE, file)
    (tmp_path / "google").write_text(yaml.safe_dump(GOOGLE_LIST))
    (tmp_path / "azure").write_text(AZURE_LIST)
    assert refresh_prices.main([f"gcp={tmp_path}/google", f"azure={tmp_path}/azure"], file) == 0
    read = {refresh_prices.LISTS[cloud].url for cloud in ("gcp", "azure")}
    now = list(csv.DictReader(file.read_text().splitlines()))
    assert [tuple(row.values())[:4] for row in now if row["source"] in read] == [
        ("Standard_NC4as_T4_v3", ON_DEMAND, "2027-01-15", "eastus=0.6 westus2=0.7"),
        ("g2-standard-4", "1y", "2027-01-15", "asia-east1=0.5"),
        ("g2-standard-4", ON_DEMAND, "2027-01-15", "asia-east1=0.9 us-west1=0.8"),
    ]
    kept = [[row for row in each if row["source"] not in read] for each in (now, rows("prices.csv"))]
    assert kept[0] == kept[1]


@pytest.mark.parametrize("cloud", SELLERS)
def test_a_list_that_cannot_be_read_changes_nothing(tmp_path, cloud):
    file = tmp_path / "prices.csv"
    shutil.copy(FILE, file)
    (tmp_path / "list").write_text("<html>Not found</html>")
    assert refresh_prices.main([f"{cloud}={tmp_path}/list"], file) == 1
    assert file.read_bytes() == FILE.read_bytes()
