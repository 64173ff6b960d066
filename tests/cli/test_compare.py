import json
from pathlib import Path

import pytest

from servefit.cli.main import main
from tests.report.results import LIST_PRICE, SERVER, experiment, knee, result_of, save, stage


@pytest.fixture
def compare(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    large = {"server": SERVER | {"machine": "a2-highgpu-1g", "gpu": "A100"}}
    save("l4", result_of())
    save("a100", result_of(knee(5), price=LIST_PRICE | {"usd_hour": 3.6}, **large))
    save("late", result_of([stage(1, 50, 900)]))

    def run(words):
        status = main(["compare", *words.split()])
        return status, capsys.readouterr().out

    return run


def test_the_recommendation_comes_first_then_the_workload_and_then_the_evidence(compare):
    names = [Path(save(name, result)).name for name, result in experiment(5).items()]
    status, out = compare(f"{names[2]} {names[4]} --rate 50 --headroom 30%")
    lines = out.splitlines()
    facts = [
        "at least 22 x g2-standard-8 (L4) with kvCacheDtype=fp8 for $13,651",
        *("$0.787", "$0.079", "servefit run llama --vary", "$171", "$16,075"),
        *("Model:    llama", "512 input and 100 output", "1 user, 8 users, 32 users", "500 ms (p95)"),
        *("$/month", "on demand, us-central1, 2026-08-01", names[2], "results/compare.html"),
    ]
    places = [out.index(fact) for fact in facts]
    assert (status, places) == (0, sorted(places)) and facts[0] in lines[0]
    first_row = (
        "1 g2-standard-8 (L4) kvCacheDtype=fp8 8 users 3.00 300.0 ±3.0% $0.787 $0.079 22+ $13,651 trusted"
    )
    assert first_row.split() in map(str.split, lines)
    assert facts[0] in Path("results/compare.html").read_text()


def test_fleets_at_a_price_of_your_own_as_json(compare):
    status, out = compare("a100 l4 --rate 26 --usd-hour l4=0.5 --json --no-html --csv all.csv")
    document = json.loads(out)
    assert (status, document["winner"]) == (0, "l4")
    assert [each["fleet"] for each in document["runs"]] == [
        {"replicas": 11, "nodes": 11, "usd_hour": 5.5},
        {"replicas": 3, "nodes": 3, "usd_hour": 10.8},
    ]
    assert [each["usd_month"] for each in document["runs"]] == pytest.approx([4015, 7884])
    assert document["warnings"][0].startswith("The prices have different bases: your price (l4); on demand")
    assert len(Path("all.csv").read_text().splitlines()) == 7


def test_it_fails_when_no_run_met_its_targets(compare):
    assert compare("late --no-html")[0] == 1


@pytest.mark.parametrize("rate", ["0", "nan", "inf", "fifty"])
def test_a_rate_must_be_a_number_above_zero(compare, capsys, rate):
    with pytest.raises(SystemExit, match="2"):
        compare(f"l4 --rate {rate}")
    assert "requests per second, such as 50" in capsys.readouterr().err
