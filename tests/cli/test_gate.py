import itertools
import json
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from servefit.cli.main import main
from tests.report.results import BUSY, MARKUP, SERVER, full_of_markup, knee, result_of, save, stage

IDS = map(str, itertools.count())


@pytest.fixture
def gate(report):
    def run(flags="--baseline old", new=None, old=None):
        for name, changes in {"new": new, "old": old}.items():
            save(name, result_of(id=next(IDS), **(changes or {})))
        return report(f"new --no-html {flags}")

    return run


def steady(p95):
    return dict.fromkeys(("mean", "p50", "p90", "p95", "p99", "max"), p95) | {"count": 100}


def one(tokens_per_s=250, ttft=300, uncertainty=0.02, **more):
    only = stage(8, tokens_per_s, 100, ttft_ms=steady(ttft), **more)
    only["throughput"]["uncertainty"] = uncertainty
    return {"stages": [only]}


def test_what_changed_comes_before_the_verdict(gate):
    status, out, _ = gate(new=one(200, 345) | {"server": SERVER | {"image": "vllm:2"}}, old=one())
    assert status == 1
    assert out.startswith("""\
The gate failed. Capacity fell by 20.0%, from 250.0 to 200.0 output tokens/s.
At 8 users, ttftP95 rose by 15.0%, from 300.0 to 345.0 ms.
Since the baseline, the image changed from unknown to vllm:2.

figure                     load     baseline  this run  change  uncertainty  result
capacity, output tokens/s  8 users     250.0     200.0  -20.0%        ±2.8%  fails
ttftP95, ms                8 users     300.0     345.0  +15.0%        ±0.1%  fails
""")


@pytest.mark.parametrize(
    ("new", "flags", "status", "said"),
    [
        (one(225, 330), "", 0, "worse, within the limit"),
        (one(224), "", 1, "Capacity fell by 10.4%"),
        (one(ttft=331), "", 1, "ttftP95 rose by 10.3%"),
        (one(200), "--max-regression 25%", 0, "more than 25% worse"),
        (one(235), "--max-regression 0.05", 1, "Capacity fell by 6.0%"),
        (one(248), "--max-regression 0", 0, "within the uncertainty"),
        (one(224.8, uncertainty=0.1), "", 0, "chance could explain it"),
        (one(200, uncertainty=0.3), "", 1, "cannot be trusted"),
        (one(ttft=501), "--max-regression 500%", 1, "no load that met the targets"),
    ],
)
def test_a_change_fails_beyond_both_the_limit_and_the_uncertainty(gate, new, flags, status, said):
    found = gate(f"--baseline old {flags}", new, one())
    assert found[0] == status
    assert said in found[1]


@pytest.mark.parametrize(
    "unsound",
    [
        one(marks=BUSY),
        one() | {"status": "interrupted"},
        {"stages": [], "status": "failed", "failure": "no GPU came"},
        one(ttft=900),
    ],
)
def test_an_unsound_run_or_baseline_never_passes(gate, unsound):
    for flags in ("--baseline old", "--require-rate 1", "--require-users 1"):
        status, out, _ = gate(flags, unsound, one())
        assert (status, out[:24]) == (1, "The gate failed. The run")
    status, out, _ = gate("--baseline old", one(), unsound)
    assert (status, out[:29]) == (1, "The gate failed. The baseline")


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"workload": {"prompts": {"outputTokens": 9}}}, "prompts.outputTokens: 9 in the run, and unset in"),
        ({"stages": knee()[:2]}, "the loads: 1 user, 8 users in the run, and 1 user, 8 users, 32 users in"),
        ({"slo": {"ttftP95": "1s"}}, "the targets: ttftP95 1,000 ms"),
        ({"protocol": "tgi"}, "protocol: tgi in the run, and openai-chat in"),
        ({"prompts": {"read": 9, "used": 5}}, "the number of prompts: 5 in the run"),
    ],
)
def test_another_workload_is_refused_with_the_difference(gate, change, said):
    status, out, err = gate(new=change)
    assert (status, out) == (2, "")
    assert f"--baseline: the workloads differ in {said}" in err


def test_another_checkout_seed_or_timeout_is_the_same_workload(gate):
    new = {"workload": {"prompts": {"file": "/ci/7/chat.jsonl", "seed": 1}, "stopTimeout": "5s"}}
    assert gate(new=new, old={"workload": {"prompts": {"file": "chat.jsonl"}}})[0] == 0


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--baseline new", "is the run itself"),
        ("--baseline=", "is empty"),
        ("--baseline gone/", "cannot be read"),
        ("--max-regression 5%", "needs a run to compare with"),
    ],
)
def test_a_gate_that_would_check_nothing_is_refused(gate, flags, said):
    status, _, err = gate(flags)
    assert status == 2
    assert said in err


@pytest.mark.parametrize(
    "flag",
    ["--max-regression 10", "--headroom=-5%", "--headroom nan", "--require-users 2.5", "--require-rate 0"],
)
def test_a_bad_number_is_refused(gate, capsys, flag):
    with pytest.raises(SystemExit, match="2"):
        gate(flag)
    assert " is not a " in capsys.readouterr().err


AT_TEN = {"stages": [stage(1, 997, 100, load={"rate": 10})]}


@pytest.mark.parametrize(
    ("new", "flags", "headline"),
    [
        (
            {"stages": knee() + AT_TEN["stages"]},
            "--require-rate 10 --require-users 8",
            "passed. The run sustains at least 10 requests/s and 8 users.",
        ),
        (None, "--require-rate 2", "failed. The run has no rate stage"),
        (None, "--require-users 32", "failed. The run sustains 8 users, and must sustain 32."),
        (AT_TEN, "--require-rate 10", "passed. The run sustains at least 10 requests/s."),
        (
            AT_TEN,
            "--require-rate 11",
            "failed. The run sustains 10 requests/s, and must sustain 11. No higher load",
        ),
        (AT_TEN, "--require-users 1", "failed. The run has no stage with users"),
    ],
)
def test_a_required_load(gate, new, flags, headline):
    status, out, _ = gate(flags, new)
    assert out.startswith(f"The gate {headline}")
    assert status == headline.startswith("failed")


def test_the_gate_is_in_the_json_the_page_and_the_markdown(gate, capsys):
    status, out, _ = gate("--baseline old --json --markdown out/pr.md", one(200), one())
    document = json.loads(out)
    assert (status, document["ok"], document["gate"]["passed"]) == (1, False, False)
    assert [each["fails"] for each in document["gate"]["changes"]] == [True, False, False]
    text = Path("out/pr.md").read_text()
    assert text.startswith("### The gate failed. Capacity fell by 20.0%")
    assert "| capacity, output tokens/s | 8 users | 250.0 | 200.0 | -20.0% | ±2.8% | fails |" in text
    assert main(["report", "new", "--baseline", "old", "--exit-zero"]) == 0
    assert "<h1>The gate failed." in Path("new/report.html").read_text()


def test_markup_stays_text_in_the_markdown(gate):
    gate("--markdown pr.md", full_of_markup() | {"failure": f"{MARKUP} [a](b) @team\n# x"})
    html = MarkdownIt().render(Path("pr.md").read_text())
    assert "&lt;script&gt;" in html
    assert [tag for tag in ("<script", "<img", "<a ", "<h1", "@team") if tag in html] == []


@pytest.mark.parametrize("flag", ["--markdown", "--csv"])
def test_a_result_is_never_overwritten(gate, flag):
    assert gate(f"--baseline old {flag} old/result.json")[0] == 2
    assert json.loads(Path("old/result.json").read_text())["stages"]
