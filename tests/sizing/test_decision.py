"""`servefit fit` for a day, a job, several models and each way of buying."""

import gzip
import runpy
from datetime import UTC, datetime
from pathlib import Path

import pytest

from servefit.cli.usage import job_of
from servefit.runner.project import Project
from servefit.runner.shortlist import shortlist

EXAMPLE = Path(__file__).parents[2] / "examples/day"
FILE = "stacks/Pulumi.mine.yaml"
L4 = "qwen3-4b --instance-type g2-standard-8"


def write_log():
    """Three quiet hours and one busy one, with 3,960 requests."""
    times = [*range(0, 3600, 30), *range(3600, 7200), *range(7200, 14400, 30)]
    Path("log.csv").write_text(
        "timestamp,prompt_tokens,output_tokens\n" + "".join(f"{at},4000,50\n" for at in times)
    )


def test_a_log_is_priced_autoscaled_and_against_an_api(fit):
    write_log()
    _, found = fit(f"{L4} --prompts log.csv --api-price 1,2 --json")
    assert found["api"]["usd_month"] == pytest.approx(3960 * 730 / 4 * 4100e-6, rel=0.01)
    _, found = fit(f"{L4} --prompts log.csv --rate 9 --commit 3y --html day.html --json")
    row, page = found["machines"][0], Path("day.html").read_text()
    day = row["autoscaled"]
    assert (len(day["replicas_by_hour"]), max(day["replicas_by_hour"])) == (4, row["replicas"])
    assert 0 < day["committed_nodes"] < row["nodes"]
    assert page.count("<svg") == 2


def test_a_job_ends_in_time_on_the_machine_with_the_lowest_total(fit):
    _, found = fit("all-minilm-l6-v2 --requests 50m --deadline 6h --cloud gcp --spot --json")
    priced = [each for each in found["machines"] if each["usd_hour"]]
    assert [each["job"]["usd"] for each in priced] == sorted(each["job"]["usd"] for each in priced)
    for row in priced:
        job = row["job"]
        working = job["hours"] - job["start_hours"] - job["preemption_hours"]
        assert job["hours"] <= 6 and working * 3600 * row["capacity"] == pytest.approx(50e6)
        assert job["usd"] == pytest.approx(job["hours"] * row["nodes"] * row["usd_hour"])
    assert set(found["unpriced"]) == {
        each["instance_type"] for each in found["machines"] if not each["usd_hour"]
    }


@pytest.mark.parametrize(("text", "hours"), [("72h", 72), ("1d 12h", 36), ("2027-01-04T18:00Z", 6)])
def test_a_deadline_is_a_duration_or_a_date(text, hours):
    assert job_of("1,500k", text, datetime(2027, 1, 4, 12, tzinfo=UTC)) == (1_500_000, hours * 3600)


@pytest.mark.parametrize(("day", "hours"), [("Friday", 84), ("mon", 156)])
def test_a_weekday_means_its_next_start(day, hours):
    assert job_of("50M", day, datetime(2027, 1, 4, 12)) == (50_000_000, hours * 3600)


def test_a_machine_without_the_commitments_price_is_named(fit):
    _, found = fit("qwen3-4b --rate 0.1 --commit 1y --json")
    azure = {each["instance_type"] for each in found["machines"] if each["cloud"] == "azure"}
    assert azure and azure <= set(found["unpriced"])
    assert "g2-standard-8" not in found["unpriced"]


def test_a_location_sets_the_cloud_the_prices_and_the_stacks_place(fit):
    _, found = fit(f"qwen3-4b --rate 0.1 --location europe-west4 --write-stack {FILE} --json")
    assert {each["cloud"] for each in found["machines"]} == {"gcp"}
    assert "europe-west4" in found["machines"][0]["price_basis"]
    assert Project.find().spec("mine").cluster.location == "europe-west4"


def test_a_frozen_series_is_listed_and_not_recommended(fit):
    _, found = fit("qwen3-32b --users 1 --cloud azure --json")
    best, *others = found["machines"]
    assert not best["frozen"]
    assert min(each["usd_month"] for each in others if each["frozen"]) < best["usd_month"]


def test_models_are_ranked_together_as_they_are_alone(fit):
    words = "--users 4 --cloud gcp --json"
    _, both = fit(f"qwen3-32b qwen3-4b {words} --write-stack {FILE}")
    for model in "qwen3-32b", "qwen3-4b":
        own = [(each["instance_type"], each["nodes"]) for each in both["machines"] if each["model"] == model]
        assert own == [
            (each["instance_type"], each["nodes"]) for each in fit(f"{model} {words}")[1]["machines"]
        ]
    assert both["machines"][0]["model"] == Project.find().spec("mine").inference.preset.name == "qwen3-4b"
    assert [
        each["model"] for each in fit("qwen3-32b qwen3-4b --gpu L4 --json")[1]["models"] if each["fits"]
    ] == ["qwen3-4b"]


@pytest.mark.parametrize(
    ("load", "key", "usual"),
    [
        ("--users 2000 --prompt-tokens 20 --output-tokens 100", "maxNumSeqs", "--max-num-seqs 256"),
        (
            "--users 100 --prompt-tokens 600 --output-tokens 20 --turns 8 --slo ttftP95=1s --think-time 9s",
            "routing",
            "--routing service",
        ),
    ],
)
def test_a_setting_that_saves_machines_is_written_and_never_overrides_a_flag(fit, load, key, usual):
    _, found = fit(f"{L4} {load} --write-stack {FILE} --json")
    tuned, fixed = found["machines"][0], fit(f"{L4} {load} {usual} --json")[1]["machines"][0]
    assert tuned["nodes"] < fixed["nodes"] and key not in fixed["settings"]
    plan = Project.find().plan("mine")
    assert plan.spec.inference.model_dump()[key] == tuned["settings"][key]
    assert plan.prediction.users.likely == tuned["capacity"]


def test_what_changes_the_output_is_shown_apart(fit):
    _, found = fit(f"{L4} --users 300 --prompt-tokens 3000 --output-tokens 500 --write-stack {FILE} --json")
    best, savings = found["machines"][0], found["savings"]
    assert {"kvCacheDtype": "fp8"} in [each["change"] for each in savings]
    assert all(each["usd_month"] < best["usd_month"] for each in savings)
    assert "fp8" not in Path(FILE).read_text()


@pytest.mark.parametrize("slo", ["--slo tpotP95=80ms", ""])
def test_the_next_command_rents_one_replica_of_each_finalist(fit, slo):
    _, found = fit(f"qwen3-8b --rate 150 {slo} --cloud gcp --write-stack {FILE} --json")
    project = Project.find()
    variants = shortlist(project, "mine", 2, 150, lambda _: None, one_replica=True)
    plans = [project.plan("mine", changes=project.changes("mine", each)) for each in variants]
    assert "--one-replica" in found["command"] and found["machines"][0]["nodes"] > 1
    assert plans[0].compute.instance_type == found["machines"][0]["instance_type"]
    assert [(each.compute.count, bool(each.spec.load_test.search)) for each in plans] == [(1, bool(slo))] * 2


@pytest.mark.parametrize(
    ("words", "code", "flag"),
    [
        ("--rate 1 --api-price 2", "invalid-value", "--api-price"),
        ("--rate 1 --api-price nan,1", "invalid-value", "--api-price"),
        ("--api-price 1,2", "load-missing", "--api-price"),
        ("--html a.html", "load-missing", "--html"),
        ("--rate 1 --spot --commit 1y", "conflicting-flags", "--commit"),
        ("--rate 1 --location mars", "unknown-location", "--location"),
        ("--rate 1 --location eastus --cloud gcp", "conflicting-flags", "--location"),
        ("--deadline 3h", "missing-value", "--deadline"),
        ("--requests 5m", "missing-value", "--requests"),
        ("--requests 0 --deadline 3h", "invalid-value", "--requests"),
        ("--requests 5 --deadline 3", "invalid-value", "--deadline"),
        ("--requests 5 --deadline 2001-01-01", "invalid-value", "--deadline"),
        ("--requests 5 --deadline 2m", "deadline-too-soon", "--deadline"),
        ("--requests 5 --deadline 3h --rate 1", "conflicting-flags", "--rate"),
    ],
)
def test_bad_input_is_an_error_at_its_flag(fit, words, code, flag):
    status, found = fit(f"qwen3-4b {words} --json")
    assert (status, [(each["code"], each["path"]) for each in found["problems"]]) == (2, [(code, flag)])


def test_the_sample_log_is_what_its_script_writes():
    script = runpy.run_path(str(EXAMPLE / "make_log.py"))
    assert gzip.decompress(script["FILE"].read_bytes()).decode() == script["text"]()
