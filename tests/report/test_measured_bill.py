"""`report` and `compare` price a measured capacity for a day, a job and against an API."""

import json

import pytest

from servefit.cli.main import main
from servefit.report.cost import measured_capacity
from tests.report.results import knee, result_of, save


@pytest.fixture
def ask(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "slow", result_of())
    save(tmp_path / "fast", result_of(knee(2), id="run-2"))
    times = [*range(0, 3600, 30), *range(3600, 7200), *range(7200, 14400, 30)]
    rows = "".join(f"{at},4000,50\n" for at in times)
    (tmp_path / "log.csv").write_text(f"timestamp,prompt_tokens,output_tokens\n{rows}")

    def run(words):
        main([*words.split(), "--json"])
        return json.loads(capsys.readouterr().out)

    return run


def test_a_day_is_autoscaled_at_the_measured_capacity(ask, tmp_path):
    found = ask("report slow --prompts log.csv --rate 100 --api-price 1,2")
    day = found["autoscaled"]
    assert (len(day["replicas_by_hour"]), max(day["replicas_by_hour"])) == (4, found["fleet"]["replicas"])
    assert day["usd_month"] < found["usd_month"]
    assert found["api"]["usd_month"] == pytest.approx(found["api"]["requests_month"] * 4100e-6)
    assert 'id="day"' in (tmp_path / found["html"]).read_text()
    fast, slow = ask("compare slow fast --prompts log.csv --rate 100")["runs"]
    assert fast["autoscaled"]["usd_month"] < slow["autoscaled"]["usd_month"] == day["usd_month"]


def test_a_log_alone_sets_the_rate(ask):
    assert ask("report slow --prompts log.csv --no-html")["month_rate"] == pytest.approx(1)


def test_a_job_ends_by_its_deadline(ask):
    found = ask("report slow --requests 1m --deadline 5h --no-html")
    job, rate = found["job"], found["fleet"]["replicas"] * measured_capacity(result_of()).rate
    assert job["hours"] <= 5 and (job["hours"] - job["start_hours"]) * 3600 * rate == pytest.approx(1e6)
    assert job["usd"] == pytest.approx(job["hours"] * found["fleet"]["usd_hour"])


def test_a_commitment_changes_the_price_and_the_mix(ask):
    words = "report slow --prompts log.csv --rate 100 --location us-central1 --no-html"
    usual, committed = ask(words), ask(f"{words} --commit 3y")
    assert committed["usd_month"] == pytest.approx(0.45 * usual["usd_month"], rel=0.02)
    assert committed["autoscaled"]["usd_month"] < usual["autoscaled"]["usd_month"]
