"""With a stand-in for Pulumi. tests/e2e/test_run.py has the real engine."""

import json

import pytest

from servefit.cli.main import main
from servefit.report.loaded import read_path
from servefit.runner import runner
from tests.cli.commands import A100, BIG_L4, L4, errors_of, names_in, sell_out
from tests.report.results import save
from tests.runner import fake_pulumi
from tests.runner.fake_pulumi import CLUSTER, LOCKED, fails_with, result_for

STOCK_OUT = "ZONE_RESOURCE_POOL_EXHAUSTED"


@pytest.fixture
def pulumi(tmp_path, monkeypatch):
    pulumi = fake_pulumi.install(tmp_path, monkeypatch)
    pulumi.add_stack("a")
    pulumi.add_stack("b", resource={"instanceType": A100})
    return pulumi


@pytest.fixture
def run(capsys):
    def run(words):
        status = main(["run", *words.split(), "--json", "--no-html"])
        out, err = capsys.readouterr()
        return status, json.loads(out), err

    return run


def test_all_are_checked_then_each_is_run_and_destroyed_and_they_are_compared(pulumi, tmp_path, capsys):
    assert main(["run", "b", "a"]) == 0
    out, err = capsys.readouterr()
    assert [call for call in pulumi.calls if call.startswith(("preview", "up", "destroy"))] == [
        *(f"preview b {A100}", f"preview a {L4}"),
        *(f"up b {A100}", "destroy b", f"up a {L4}", "destroy a"),
    ]
    assert out.index(L4) < out.index(A100)
    assert "Bringing up a, at up to $" in err
    assert not pulumi.bucket.exists()
    kept = {str(file.relative_to(tmp_path / "results/a")) for file in tmp_path.glob("results/a/**/*.*")}
    assert kept == {"result.json", "timeline.csv", "requests/stage-00-part-0000.csv", "report.html"}
    assert (tmp_path / "results/compare.html").exists()


def test_the_problems_of_every_stack_are_told_before_pulumi_is_asked(pulumi, run):
    pulumi.add_stack("large", inference={"preset": "llama-3.3-70b-instruct"})
    pulumi.add_stack("idle", loadTest=None)
    status, document, err = run("a large idle lagre")
    assert (status, pulumi.calls) == (2, [])
    assert {each["path"].partition(":")[0] for each in document["problems"]} == {"large", "idle", "lagre"}
    assert "large?" in err


def test_a_failed_preview_of_the_last_stack_keeps_the_first_from_starting(pulumi, run):
    pulumi.before[f"preview b {A100}"] = fails_with("no quota for A100")
    status, document, _ = run("a b")
    assert (status, pulumi.changing_calls) == (2, [])
    assert document["problems"] == [{"code": "pulumi-failed", "path": "b", "message": "no quota for A100"}]


def test_a_failed_stack_is_destroyed_and_the_next_one_runs(pulumi, run):
    pulumi.during[f"up a {L4}"] = fails_with("the server crashed")
    status, document, _ = run("a b")
    assert pulumi.changing_calls == [f"up a {L4}", "destroy a", f"up b {A100}", "destroy b"]
    assert (status, document["failures"], names_in(document)) == (1, {"a": "the server crashed"}, ["b"])


def test_a_stack_is_destroyed_even_after_a_bug(pulumi, monkeypatch):
    monkeypatch.setattr(runner, "keep", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        main(["run", "a"])
    assert pulumi.states["a"] == []


def test_results_that_cannot_be_saved_are_still_shown(pulumi, run, tmp_path):
    (tmp_path / "results").write_text("a file in the folder's place")
    status, document, _ = run("a")
    assert (status, names_in(document), pulumi.states["a"]) == (1, ["a"], [])
    assert "Cannot write" in document["failures"]["a"]


def test_an_interrupt_keeps_the_finished_stages_destroys_and_starts_nothing_more(pulumi, run, tmp_path):
    pulumi.during[f"up a {L4}"] = pulumi.interrupt_after_a_stage
    status, document, _ = run("a b")
    assert (status, document["not_run"], pulumi.changing_calls) == (130, ["b"], [f"up a {L4}", "destroy a"])
    kept = read_path(tmp_path / "results/a")
    assert (len(kept.result.stages), kept.result.run.status, kept.passed) == (1, "interrupted", False)
    assert kept.result.verdict.reasons == ["the run was interrupted"]


def test_an_earlier_result_does_not_pass_for_that_of_a_failed_run(pulumi, run, tmp_path):
    def fail_beside_an_old_result(plan):
        save(tmp_path / "results/a", result_for(plan, started_at="2020-01-01T00:00:00Z"))
        fails_with(STOCK_OUT)()

    pulumi.during[f"up a {L4}"] = fail_beside_an_old_result
    assert run("a")[1]["runs"] == []


@pytest.mark.parametrize("trouble", [None, "fails", "is interrupted"])
def test_a_stack_that_had_resources_is_never_destroyed(pulumi, run, trouble):
    pulumi.deploy("a")
    if trouble:
        pulumi.during[f"up a {L4}"] = (
            fails_with("no") if trouble == "fails" else pulumi.interrupt_after_a_stage
        )
    status, document, err = run("a")
    assert status == {None: 0, "fails": 1, "is interrupted": 130}[trouble]
    assert pulumi.changing_calls == [f"up a {L4}"]
    (left,) = document["left_up"]
    assert (left["stack"], left["by_design"], left["reason"] in err) == ("a", True, True)


def test_nor_is_one_that_came_up_while_another_ran(pulumi, run):
    pulumi.before["destroy a"] = lambda: pulumi.deploy("b")
    run("a b")
    assert "destroy b" not in pulumi.calls


def test_nor_one_that_another_update_holds(pulumi, run):
    def lose_the_race():
        pulumi.deploy("a")
        fails_with(LOCKED)()

    pulumi.before[f"up a {L4}"] = lose_the_race
    status, document, _ = run("a")
    assert (status, document["failures"], pulumi.changing_calls) == (1, {"a": LOCKED}, [f"up a {L4}"])


def test_nor_one_whose_state_cannot_be_read(pulumi, run):
    pulumi.before["destroy a"] = lambda: pulumi.before.update({"export b": fails_with("login expired")})
    assert run("a b")[1]["failures"] == {"b": "login expired"}
    assert pulumi.changing_calls == [f"up a {L4}", "destroy a"]


def test_a_failed_destroy_ends_the_run_with_what_bills_and_the_command(pulumi, run, tmp_path):
    pulumi.before["destroy a"] = fails_with("permission denied")
    status, document, err = run("a b")
    assert pulumi.changing_calls == [f"up a {L4}", "destroy a", "destroy a"]
    assert (status, document["ok"], document["not_run"], names_in(document)) == (3, False, ["b"], ["a"])
    assert err.endswith("!!!\n")
    last_words = err.split("!" * 79)[-2]
    assert "STACK a IS STILL UP, AND MAY BE BILLING UP TO $" in last_words
    for said in ("permission denied", CLUSTER["type"], f"pulumi destroy --stack a --cwd {tmp_path}"):
        assert said in last_words


def test_a_destroy_that_fails_once_is_tried_again(pulumi, run):
    pulumi.before["destroy a"] = lambda: pulumi.before.pop("destroy a") and fails_with("timeout")()
    status, document, _ = run("a")
    assert (status, document["left_up"], pulumi.states["a"]) == (0, [], [])


def test_a_backend_that_goes_away_counts_as_a_failed_destroy(pulumi, run):
    gone = dict.fromkeys(("export a", "destroy a"), fails_with("login expired"))
    pulumi.during[f"up a {L4}"] = lambda _: pulumi.before.update(gone)
    status, document, err = run("a")
    (left,) = document["left_up"]
    assert (status, left["resources"], left["remedy"] in err) == (3, [], True)


def test_instance_types_share_one_stack_and_outlast_a_stock_out(pulumi, run, tmp_path):
    written = (tmp_path / "stacks/Pulumi.a.yaml").read_bytes()
    pulumi.during[f"up a {BIG_L4}"] = fails_with(STOCK_OUT)
    status, document, _ = run(f"a --instance-types {A100},{BIG_L4},{L4}")
    assert pulumi.changing_calls == [f"up a {A100}", f"up a {BIG_L4}", f"up a {L4}", "destroy a"]
    assert (status, document["failures"]) == (1, {f"a-{BIG_L4}": STOCK_OUT})
    assert names_in(document) == [f"a-{L4}", f"a-{A100}"]
    for machine in (L4, A100):
        assert read_path(tmp_path / f"results/a-{machine}").context.server.machine == machine
    assert (tmp_path / "stacks/Pulumi.a.yaml").read_bytes() == written


@pytest.mark.parametrize(
    ("words", "error"),
    [
        (f"a --instance-types {L4},L4", ("unknown-machine", "a-l4: resource.instanceType")),
        (f"a --instance-types {L4},{L4.upper()}", ("repeated-run", f"a-{L4}")),
        (f"up --instance-types {A100}", ("stack-is-up", "up")),
        (f"remote --instance-types {A100}", ("no-pool-to-swap", "remote: resource.instanceType")),
    ],
)
def test_instance_types_that_cannot_be_tried_are_refused(pulumi, run, words, error):
    pulumi.add_stack("up")
    pulumi.deploy("up")
    endpoint = {"endpoint": "http://127.0.0.1:8000", "preset": None, "maxModelLen": None}
    pulumi.add_stack("remote", resource=None, inference=endpoint)
    status, document, _ = run(words)
    assert (status, pulumi.changing_calls) == (2, [])
    assert error in errors_of(document)


def test_warnings_come_before_anything_is_created(pulumi, run):
    before, _, _ = run("a --instance-types g2-standrad-8")[2].partition("Checking")
    assert "Warning" in before
    assert "g2-standard-8" in before


def test_outside_a_project_it_says_how_to_start_one(tmp_path, monkeypatch, run):
    monkeypatch.chdir(tmp_path)
    status, document, err = run("a")
    assert (status, errors_of(document)) == (2, {("no-project", str(tmp_path))})
    assert "servefit init" in err


def test_a_sold_out_zone_gives_way_to_the_next_and_the_result_is_current(pulumi, run, tmp_path):
    written, tried = (tmp_path / "stacks/Pulumi.a.yaml").read_bytes(), sell_out(pulumi, "ab")
    status, document, _ = run("a")
    assert (status, document["failures"], tried) == (0, {}, ["a", "b", "c"])
    assert (tmp_path / "stacks/Pulumi.a.yaml").read_bytes() == written
    assert main(["report", "a", "--no-html"]) == 0


def test_each_zone_is_tried_once_and_the_stock_out_is_the_cause(pulumi, run):
    tried = sell_out(pulumi, "abc")
    status, document, _ = run("a")
    assert (status, tried, pulumi.states["a"]) == (1, ["a", "b", "c"], [])
    assert document["failures"]["a"].startswith(f"us-central1-c is sold out of {L4}.")


@pytest.mark.parametrize("why", ["the user chose the zone", "the stack was up"])
def test_the_gpus_stay_in_their_zone(pulumi, run, why):
    if why == "the stack was up":
        pulumi.deploy("a")
    else:
        pulumi.add_stack("a", resource={"zones": ["us-central1-a"]})
    tried = sell_out(pulumi, "a")
    assert (run("a")[0], tried) == (1, ["a"])


def test_a_destroy_that_kubernetes_stopped_gets_a_command_that_passes_it(pulumi, run):
    pulumi.before["destroy a"] = fails_with("configured Kubernetes cluster is unreachable")
    assert "PULUMI_K8S_DELETE_UNREACHABLE=true pulumi destroy" in run("a")[2]
