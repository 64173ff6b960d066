import json

import pytest

from servefit.catalog import Catalog
from servefit.cli.main import main


def listed(capsys, words, status=0):
    assert main(["list", *words.split()]) == status
    return capsys.readouterr().out


@pytest.mark.parametrize("table", ["presets", "machines", "gpus"])
def test_the_whole_catalog_is_listed(capsys, table):
    names = list(getattr(Catalog(), table))
    assert [row["name"] for row in json.loads(listed(capsys, f"{table} --json"))] == names
    assert [line.split()[0] for line in listed(capsys, table).splitlines()[1:-1]] == names


def test_every_word_must_match_and_a_price_is_given_only_where_it_can_be_paid(capsys):
    rows = {row["name"]: row for row in json.loads(listed(capsys, "machines GCP h100 --json"))}
    assert {(row["cloud"], row["gpu"]) for row in rows.values()} == {("gcp", "H100-80GB")}
    spot_only, price = rows["a3-highgpu-1g"], Catalog().machine("a3-highgpu-1g").price_in(None, "spot")
    assert (spot_only["usd_hour"], spot_only["spot_usd_hour"]) == (None, price.usd_hour)


def test_no_match_says_so(capsys):
    assert "Did you mean g2-standard-8?" in listed(capsys, "machines g2-standrad-8", status=1)
    assert json.loads(listed(capsys, "gpus none --json", status=1)) == []


def test_a_provider_stands_for_its_cloud(capsys):
    assert listed(capsys, "machines GKE h100") == listed(capsys, "machines gcp h100")


def test_a_capability_is_written_as_nvidia_writes_it(capsys):
    assert listed(capsys, "gpus t4").splitlines()[1].endswith(" 7.5")


def test_a_location_gives_its_regions_prices_and_none_of_another_in_the_same_row(capsys):
    (row,) = json.loads(listed(capsys, "machines a3-highgpu-8g --location europe-west4-b --json"))
    machine = Catalog().machine(row["name"])
    assert (row["price_region"], row["flex_start_usd_hour"]) == ("europe-west4", None)
    assert row["usd_hour"] == machine.price_in("europe-west4").usd_hour > row["three_years_usd_hour"]
    assert main(["list", "gpus", "--location", "eastus"]) == 2
