import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.cli.commands import SERVEFIT
from tests.report.results import BUSY, SERVER, result_of, save, stage
from tests.runner import fake_pulumi


def test_the_verdict_comes_first_and_the_page_lies_beside_the_result(report):
    save("l4", result_of())
    status, out, err = report("l4 --csv out/stages.csv")
    assert (status, err) == (0, "")
    assert out.splitlines()[:2] == [
        "Best load within the targets: 8 users, 250.0 output tokens/s, 2.50 requests/s.",
        "Cost: $1.00 per million output tokens, at $0.90 an hour (on demand, us-central1, 2026-08-01).",
    ]
    assert "$1.00" in Path("l4/report.html").read_text()
    assert len(Path("out/stages.csv").read_text().splitlines()) == 4


def test_a_bucket_as_json_at_a_price_of_your_own(report, tmp_path):
    save(tmp_path.as_uri(), result_of())
    status, out, _ = report(f"{tmp_path.as_uri()} --json --usd-hour 1.8")
    document = json.loads(out)
    assert (status, document["ok"], document["usd_per_million_tokens"]) == (0, True, pytest.approx(2))
    assert "your price" in Path(document["html"]).read_text()


@pytest.mark.parametrize(
    ("result", "statuses"),
    [
        (result_of(), [0, 0, 0]),
        (result_of([stage(1, 50, 100, marks=BUSY)]), [0, 1, 0]),
        (result_of([stage(1, 50, 900)]), [1, 1, 0]),
        (result_of(status="interrupted"), [1, 1, 0]),
    ],
)
def test_a_missed_target_can_fail_a_job(report, result, statuses):
    save("l4", result)
    assert [report(f"l4 --no-html {flag}")[0] for flag in ("", "--strict", "--exit-zero")] == statuses


def test_the_terminal_obeys_nothing_in_a_name_or_an_error(report):
    text = "[bold]\x1b[2J\x07:smile:"
    failures = [{"cause": "http_500", "count": 1, "sample": text}]
    save("l4", result_of([stage(1, 50, 100, failures=failures)], server=SERVER | {"model": text}))
    assert report("l4 --no-html")[1].count("[bold] [2J :smile:") == 2


def test_a_file_that_cannot_be_written_is_named(report):
    save("l4", result_of())
    status, _, err = report("l4 --csv l4")
    assert (status, err) == (2, "l4: cannot be written: Is a directory. Name another file.\n")


@pytest.fixture
def pulumi(tmp_path, monkeypatch):
    pulumi = fake_pulumi.install(tmp_path, monkeypatch)
    pulumi.add_stack("llama")
    return pulumi


def test_the_result_of_a_stack_is_saved_and_outlasts_it(report, pulumi):
    pulumi.deploy("llama")
    live = json.loads(report("llama --json --no-html")[1])
    pulumi.run(["destroy", "--stack", "llama"], "", {})
    status, out, _ = report("llama --json --no-html")
    assert (status, json.loads(out)) == (0, live)
    assert Path("results/llama/timeline.csv").exists()


def test_a_result_of_other_settings_is_out_of_date(report, pulumi):
    pulumi.deploy("llama")
    pulumi.add_stack("llama", inference={"maxModelLen": 2048})
    status, out, _ = report("llama --no-html")
    assert status == 1
    assert out.startswith("OUT OF DATE. It was measured with other settings")


def test_when_pulumi_fails_the_saved_result_is_shown_with_a_remark(report, pulumi):
    pulumi.deploy("llama")
    report("llama --no-html")
    pulumi.before["export llama"] = fake_pulumi.fails_with("login expired")
    status, out, _ = report("llama --no-html")
    assert status == 0
    assert "Pulumi could not be asked: login expired" in out


def test_a_bucket_that_cannot_be_read_costs_only_the_timeline(report, pulumi):
    pulumi.deploy("llama")
    pulumi.bucket.rename("elsewhere")
    status, out, _ = report("llama --no-html")
    assert status == 0
    assert "were not all copied" in out


@pytest.mark.parametrize(
    ("name", "said"), [("llama", "Run `servefit run llama`"), ("lama", "Did you mean llama?")]
)
def test_a_stack_without_a_result(report, pulumi, name, said):
    status, _, err = report(name)
    assert status == 2
    assert said in err


def test_a_reader_that_leaves_early_changes_neither_the_page_nor_the_status(tmp_path):
    save(tmp_path, result_of(workload={"gpuMetricsUrl": "http://exporter/metrics?token=s3cret"}))
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([SERVEFIT, "report", tmp_path], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")
    page = (tmp_path / "report.html").read_text()
    assert "http://exporter/metrics" in page
    assert "s3cret" not in page
