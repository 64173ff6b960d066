"""`servefit run` with variants and a limit on the cost, with a stand-in for Pulumi."""

import io
import json
import shlex
import sys
import time
from types import SimpleNamespace

import pytest

from servefit.catalog import Catalog
from servefit.cli.main import main
from servefit.fit import EngineArgs
from servefit.report.loaded import read_path
from servefit.runner import budget
from servefit.runner.progress import Progress
from servefit.runner.project import Project
from servefit.runner.variants import changes_for, name_of, parse_axis
from servefit.sizing import choose, machines_for
from servefit.stackfile.file import read_stack_file
from tests.cli.commands import A100, L4, errors_of, names_in, sell_out
from tests.runner import fake_pulumi
from tests.runner.fake_pulumi import fails_with
from tests.sizing.helpers import request

T4, H100 = "n1-standard-8-t4x1", "a3-highgpu-8g"
SLO = {"tpotP95": "50ms"}
SEQS = "--vary inference.maxNumSeqs=16,32"


@pytest.fixture
def pulumi(tmp_path, monkeypatch):
    pulumi = fake_pulumi.install(tmp_path, monkeypatch)
    pulumi.add_stack("a")
    return pulumi


@pytest.fixture
def run(capsys):
    def run(words):
        status = main(["run", *shlex.split(words), "--json", "--no-html"])
        out, err = capsys.readouterr()
        return status, json.loads(out), err

    return run


@pytest.fixture
def clock(monkeypatch):
    """The meter's, which moves only when a test moves it."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(budget, "time", SimpleNamespace(time=lambda: clock.now))

    def takes(minutes):
        return lambda *_: setattr(clock, "now", clock.now + minutes * 60)

    return takes


def settings_run(pulumi):
    return [(plan.compute.instance_type, plan.spec.inference.max_num_seqs) for plan in pulumi.plans]


def test_every_combination_that_fits_runs_with_one_pool_for_each_machine(pulumi, run, tmp_path):
    written = (tmp_path / "stacks/Pulumi.a.yaml").read_bytes()
    status, document, err = run(f"a {SEQS} --vary resource.instanceType={A100},{T4},{L4}")
    assert (status, settings_run(pulumi)) == (0, [(A100, 16), (A100, 32), (L4, 16), (L4, 32)])
    assert (pulumi.calls.count("destroy a"), pulumi.changing_calls[-1]) == (1, "destroy a")
    assert list(document["skipped"]) == [f"a-{T4}-maxNumSeqs-16", f"a-{T4}-maxNumSeqs-32"]
    before = err.partition("Checking")[0]
    assert all(said in before for said in (f"Skipping a-{T4}", "GiB", "Estimated time", "Estimated cost"))
    assert "(3 of 4). About " in err
    recorded = read_path(tmp_path / f"results/a-{L4}-maxNumSeqs-32").context.stack.config
    assert recorded["inference"]["maxNumSeqs"] == 32
    assert (tmp_path / "stacks/Pulumi.a.yaml").read_bytes() == written


def test_runs_of_one_server_follow_each_other(pulumi, run):
    run(f"a --vary 'loadTest.stages[0].users=1,2' {SEQS}")
    assert settings_run(pulumi) == [(L4, 16), (L4, 16), (L4, 32), (L4, 32)]
    assert [plan.run.test.stages[0].users for plan in pulumi.plans] == [1, 2, 1, 2]


def test_a_variant_is_planned_as_if_the_one_before_had_never_run(pulumi, tmp_path):
    pulumi.add_stack("a", resource={"instanceType": "auto"})
    project, config = Project.find(tmp_path), read_stack_file(tmp_path / "stacks/Pulumi.a.yaml").config
    large, small = (changes_for(config, each) for each in parse_axis("inference.preset=qwen3-32b,qwen3-8b"))
    before = project.plan("a", changes=large)
    alone, after = (project.plan("a", held, small) for held in (None, before.deployed.without_choices()))
    assert after.compute.instance_type != before.compute.instance_type
    assert (after.compute, after.run.settings_hash) == (alone.compute, alone.run.settings_hash)
    assert project.plan("a", before.deployed.without_choices(), large).cloud.pools.gpu.deployed


def test_a_second_command_tests_only_what_has_no_current_result(pulumi, run):
    words = f"a {SEQS} --instance-types {L4},{A100}"
    pulumi.during[f"up a {A100}"] = pulumi.interrupt_after_a_stage
    assert run(words)[0] == 130
    pulumi.signals, pulumi.during, pulumi.plans = 0, {}, []

    status, document, _ = run(f"a --instance-types {L4},{A100} {SEQS}")
    assert (status, settings_run(pulumi), len(names_in(document))) == (0, [(A100, 16), (A100, 32)], 4)

    pulumi.calls = []
    status, document, _ = run(words)
    assert (status, pulumi.calls, len(document["reused"]), document["spent_usd"]) == (0, [], 4, 0)
    assert run(f"{words} --rerun")[1]["reused"] == []
    pulumi.add_stack("a", inference={"maxModelLen": 2048})
    assert run(words)[1]["reused"] == []


def test_a_stack_without_variants_is_always_tested(pulumi, run):
    run("a"), run("a")
    assert len(pulumi.plans) == 2


def test_a_pool_stays_in_the_zone_that_had_machines_and_its_results_are_current(pulumi, run):
    tried = sell_out(pulumi, "a")
    assert (run(f"a {SEQS}")[0], tried) == (0, ["a", "b", "b"])
    assert len(run(f"a {SEQS}")[1]["reused"]) == 2


def test_a_machine_that_is_sold_out_everywhere_is_not_asked_for_again(pulumi, run):
    tried = sell_out(pulumi, "abc")
    status, document, _ = run(f"a {SEQS} --instance-types {L4},{A100}")
    assert (status, tried, len(document["runs"])) == (1, ["a", "b", "c"], 2)
    assert "sold out" in document["not_run_reasons"][f"a-{L4}-maxNumSeqs-32"]


def test_a_combination_of_sound_values_that_is_refused_is_skipped(pulumi, run):
    words = "a --vary inference.maxModelLen=1024,4096 --vary loadTest.prompts.promptTokens=100,2000"
    status, document, _ = run(words)
    assert (status, list(document["skipped"])) == (0, ["a-maxModelLen-1024-promptTokens-2000"])


def test_a_variant_that_changes_nothing_is_skipped(pulumi, run):
    status, document, _ = run("a --vary inference.kvCacheDtype=auto,null")
    assert (status, len(pulumi.plans)) == (0, 1)
    assert "a-kvCacheDtype-auto" in document["skipped"]["a-kvCacheDtype-null"]


def test_if_nothing_fits_nothing_is_created(pulumi, run):
    assert (run(f"a {SEQS} --instance-types {T4}")[0], pulumi.calls) == (1, [])


@pytest.mark.parametrize(
    ("words", "code", "named"),
    [
        ("--vary cluster.location=us-east1-b,us-west1-a", "fixed-key", "cluster.location"),
        ("--vary gcp:project=a,b", "fixed-key", "gcp:project"),
        ("--vary servefit:hfToken=hf_secret,b", "fixed-key", "hfToken"),
        ("--vary maxNumSeqs=1,2", "unknown-key", "inference.maxNumSeqs?"),
        ("--vary inference.maxNumSeq=1,2", "unknown-key", "maxNumSeqs"),
        ("--vary inference.kvCacheDtype=auto,fp9", "invalid-value", "kvCacheDtype"),
        ("--vary inference.maxNumSeqs", "missing-value", "inference.maxNumSeqs"),
        ("--vary inference.maxNumSeqs=1,,2", "invalid-yaml", "inference.maxNumSeqs"),
        ("--vary 'inference.maxNumSeqs=1,#2'", "invalid-yaml", "inference.maxNumSeqs"),
        ("--vary 'inference.maxNumSeqs=&a 1,*a'", "invalid-yaml", "inference.maxNumSeqs"),
        ("--vary inference.maxNumSeqs=1,1", "repeated-run", "a-maxNumSeqs-1"),
        ("--vary loadTest.stages.1.users=1,2", "unknown-key", "loadTest.stages.1.users"),
        ("--vary loadTest.stages.users=1,2", "unknown-key", "loadTest.stages.users"),
        ("--vary loadTest.autostart=true,false", "no-load-test", "a-autostart-false"),
        (f"--vary resource={{}} --instance-types {L4}", "conflicting-settings", "resource.instanceType"),
        (f"{SEQS} --vary loadTest.runId={','.join(map(str, range(101)))}", "too-large", "202"),
        (f"--shortlist 2 --vary resource.instanceType={L4}", "conflicting-settings", "resource.instanceType"),
        ("--max-usd 1", "over-price-limit", "--max-usd"),
        ("--max-usd 100 --instance-types g9-standard-8", "unknown-price", "a-g9-standard-8"),
    ],
)
def test_bad_input_is_refused_before_pulumi_is_asked(pulumi, run, words, code, named):
    status, document, err = run(f"a {words}")
    assert (status, pulumi.calls, {each for each, _ in errors_of(document)}) == (2, [], {code})
    assert named in err
    assert "hf_secret" not in err


def test_values_keep_their_spelling_and_name_a_folder_each():
    variants = parse_axis("""inference.x=0.10,0.5,true,null,"a,b",a/b,../..,[--a, 1],{k: v},é,ü""")
    values = [variant[0].value for variant in variants]
    assert values == ["0.10", 0.5, True, None, "a,b", "a/b", "../..", ["--a", 1], {"k": "v"}, "é", "ü"]
    names = {name_of("a", variant) for variant in variants}
    assert len(names) == len(values)
    assert all(name.isascii() and "/" not in name for name in names)


def ranking(**load):
    there = machines_for(Catalog(), "gcp", places=["us-central1-a"])
    load |= {"prompts": {"promptTokens": 3000, "outputTokens": 300}, "slo": SLO}
    return choose(
        request(
            "qwen3-32b", there, EngineArgs(max_model_len=4096), load, location="us-central1-a", finalists=3
        )
    ).finalists


def add_large_stack(pulumi, limit=None, **test):
    """Its own machine is too small for the model."""
    test = {"prompts": {"promptTokens": 3000, "outputTokens": 300}, "slo": SLO} | test
    pulumi.add_stack("a", inference={"preset": "qwen3-32b"}, loadTest=test, maxHourlyUsd=limit)


def test_the_shortlist_measures_the_best_predictions_as_they_were_predicted(pulumi, run):
    add_large_stack(pulumi, stages=[{"rate": 1}, {"rate": 9}])
    status, document, err = run("a --shortlist 3")
    assert (status, len(document["runs"]), err.startswith("Predicted")) == (0, 3, True)
    assert [
        (plan.compute.machine, plan.compute.count, plan.server.record.replicas) for plan in pulumi.plans
    ] == [(each.machine, each.fleet.nodes, each.fleet.replicas) for each in ranking(rate=9)[:3]]
    assert len(run("a --shortlist 3")[1]["reused"]) == 3


def test_a_search_needs_only_one_machine_of_each_choice(pulumi, run):
    add_large_stack(pulumi, stages=[], search={"by": "rate"})
    run(f"a --shortlist 1 --rate 200 {SEQS}")
    best = ranking(rate=200)[0]
    assert best.fleet.nodes > 1
    assert [(plan.compute.machine, plan.compute.count) for plan in pulumi.plans] == [(best.machine, 1)] * 2


def test_the_shortlist_passes_over_what_the_stack_refuses(pulumi, run):
    best = ranking(rate=9)[0]
    limit = best.price.usd_hour * best.fleet.nodes + 1
    add_large_stack(pulumi, str(limit), stages=[{"rate": 9}])
    status, _, err = run("a --shortlist 9")
    assert (status, "maxHourlyUsd" in err) == (0, True)
    assert pulumi.plans[0].compute.machine == best.machine
    assert max(plan.cloud.max_usd_hour for plan in pulumi.plans) <= limit


@pytest.mark.parametrize(
    ("test", "status", "code"),
    [
        ({"slo": {"tpotP95": "1ms"}}, 1, "no-machine-fits"),
        ({"prompts": {"file": "gs://bucket/prompts.txt"}}, 2, "no-shortlist"),
    ],
)
def test_a_shortlist_that_cannot_be_made_says_why(pulumi, run, test, status, code):
    add_large_stack(pulumi, **test)
    ended, document, _ = run("a --shortlist 3")
    assert (ended, pulumi.calls, [each for each, _ in errors_of(document)]) == (status, [], [code])


def test_what_was_spent_is_the_time_at_the_list_price(pulumi, run, clock):
    pulumi.during[f"up a {L4}"], pulumi.before["destroy a"] = clock(25), clock(10)
    _, document, err = run(f"a {SEQS}")
    hourly = pulumi.plans[0].cloud.max_usd_hour
    assert document["spent_usd"] == pytest.approx(hourly)
    assert f"up to ${hourly:.2f}." in err
    seconds, dollars = document["estimate"].values()
    assert 2 * pulumi.plans[0].run.deadline_s < seconds["highest"]
    assert dollars == pytest.approx({key: value / 3600 * hourly for key, value in seconds.items()})


def test_a_run_at_an_unknown_price_is_not_passed_off_as_free(pulumi, run, clock):
    pulumi.during[f"up a {L4}"] = clock(30)
    _, document, err = run(f"a --instance-types {L4},g9-standard-8")
    assert (document["estimate"]["usd"], document["spent_usd"]) == (None, None)
    assert err.count("plus 1 run at an unknown price") == 2


def test_a_costly_pool_is_paid_for_until_it_can_be_gone(pulumi, run, clock):
    pulumi.during[f"up a {L4}"] = clock(60)
    spent = run(f"a --instance-types {H100},{L4}")[1]["spent_usd"]
    costly, cheap = (plan.cloud.max_usd_hour for plan in pulumi.plans)
    assert spent == pytest.approx(costly / 4 + cheap * 3 / 4)


def test_no_run_starts_that_could_pass_the_limit(pulumi, run, clock):
    pulumi.during[f"up a {L4}"] = clock(120)
    status, document, _ = run(
        f"a --vary inference.maxNumSeqs=8,16,32 --instance-types {H100},{L4} --max-usd 6"
    )
    assert (status, settings_run(pulumi), pulumi.states["a"]) == (1, [(L4, 8), (L4, 16)], [])
    assert len(document["not_run_reasons"]) == len(document["not_run"]) == 4
    assert document["spent_usd"] < 6


def test_on_reaching_the_limit_the_stack_is_destroyed_and_nothing_more_starts(pulumi, run, clock):
    def hang(_):
        while not pulumi.stopping:
            clock(0.1)()
        fails_with("update canceled")()

    pulumi.add_stack("b")
    pulumi.during[f"up a {L4}"], pulumi.before["destroy a"] = hang, clock(29)
    status, document, _ = run("a b --max-usd 10")
    assert (status, pulumi.changing_calls) == (1, [f"up a {L4}", "destroy a"])
    assert document["failures"]["a"] == document["not_run_reasons"]["b"] == "--max-usd was reached"
    assert 9.9 < document["spent_usd"] <= 10


def test_a_limit_is_refused_for_a_stack_that_run_would_not_destroy(pulumi, run):
    pulumi.deploy("a")
    status, document, _ = run("a --max-usd 100")
    assert (status, pulumi.changing_calls, errors_of(document)) == (2, [], {("stack-is-up", "a")})


@pytest.mark.parametrize("on_a_terminal", [False, True])
def test_only_a_terminal_gets_a_status_line(monkeypatch, on_a_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: on_a_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(time, "time", lambda: 0.0)
    monkeypatch.setenv("TERM", "xterm")
    progress = Progress()
    with progress.shown():
        progress.begin("Bringing up [red]a", 600, 3600)
    assert "Bringing up [red]a. About 1 h 10 min left\n" in stream.getvalue()
    assert ("about 1 h 10 min left" in stream.getvalue()) == ("\x1b" in stream.getvalue()) == on_a_terminal
