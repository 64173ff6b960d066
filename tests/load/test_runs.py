"""Whole runs: stages, workers, interrupts and the files."""

import itertools
import signal
import threading
import time

import psutil
import pytest

from scripts.bench.known_server import metronome, truth
from servefit.load.store import read_result, read_timeline
from tests.load.runs import marks, requests
from tests.load.servers import MODEL, ROLE_EVENT, Refused, chat_event, openai, serving


def test_a_master_and_two_workers_count_what_the_server_counts(start):
    stages = [
        {"users": 5, "requests": 33},
        {"users": 6, "duration": "1s", "spawnRate": 20, "warmup": "300ms"},
        {"rate": 40, "duration": "1s"},
        {"rate": 50, "requests": 21, "arrivals": "constant"},
        {"users": 1, "requests": 3},  # fewer users than workers
    ]
    faults = (
        "--fail-every 7 --cut-every 11 --buried-error-every 13 --truncate-every 17 --error-frame-every 19"
    )
    with metronome(f"--ttft-ms 20 --itl-ms 5 {faults}") as url:
        run = start(url, {"stages": stages}, workers=2)
        result, true = run.result(), truth(url)
    counts, outcomes = [stage.requests for stage in result.stages], [row["outcome"] for row in run.rows]
    assert [counts[index].counted for index in (0, 3, 4)] == [33, 21, 3]
    assert sum(each.counted + each.warmup for each in counts) == len(outcomes) == true["arrivals"]
    assert sum(each.succeeded for each in counts) == sum(
        row["outcome"] == "ok" and row["warmup"] == "0" for row in run.rows
    )
    assert {cause: outcomes.count(cause) for cause in outcomes} == {
        "ok": true["completed"],
        "http_500": true["outcomes"]["fail"],
        "disconnected": true["outcomes"]["cut"],
        "error_object": true["outcomes"]["buried_error"] + true["outcomes"]["error_frame"],
        "truncated": true["outcomes"]["truncate"],
    }
    warm_tokens = sum(int(row["output_tokens"] or 0) for row in run.rows if row["warmup"] == "1")
    tokens = true["completed_tokens"]
    assert sum(stage.output_tokens for stage in result.stages) + warm_tokens == tokens
    timeline = read_timeline(str(run.out))
    assert sum(second.output_tokens for second in timeline) == pytest.approx(tokens, abs=0.5)
    assert (sum(second.sent for second in timeline), timeline[-1].in_flight) == (true["arrivals"], 0)


def test_an_open_loop_does_not_wait_for_replies(start):
    everyone = threading.Barrier(10)

    def answer(request):
        if request.body:
            everyone.wait(60)
        return openai(request)

    with serving(answer) as server:
        run = start(server.url, {"stages": [{"rate": 100, "requests": 10}]}, target={"model": MODEL})
        assert run.result().stages[0].requests.succeeded == 10


def test_requests_in_flight_at_the_end_are_waited_for(start):
    with metronome("--ttft-ms 1500") as url:
        (stage,) = start(url, {"stages": [{"users": 3, "duration": "1s"}]}).result().stages
    assert (stage.requests.succeeded, stage.requests.in_flight_at_end) == (3, 3)
    assert (stage.throughput.output_tokens_per_s, stage.output_tokens) == (0, 15)


@pytest.fixture
def hanging():
    """It answers three requests, and leaves the rest hanging."""
    over, answers = threading.Event(), threading.Semaphore(3)

    def hang():
        yield ROLE_EVENT
        over.wait()

    def answer(request):
        return openai(request) if not request.body or answers.acquire(blocking=False) else hang()

    with serving(answer) as server:
        yield server
        over.set()


def test_those_that_outlast_the_stop_timeout_are_unfinished(start, hanging):
    workload = {"stages": [{"users": 2, "duration": "2s"}], "stopTimeout": "100ms", "slo": {"ttftP95": "1m"}}
    result = start(hanging.url, workload).result()
    counts = result.stages[0].requests
    assert (counts.succeeded, counts.failed, counts.unfinished, result.verdict.met) == (3, 0, 2, False)


@pytest.mark.parametrize("setting", ["stopTimeout", "requestTimeout"])
def test_a_reply_that_is_cut_off_while_streaming_is_no_failure_and_the_setting_is_named(start, setting):
    numbers = itertools.count()

    def trickle():
        while True:
            yield chat_event({"content": "a"})
            time.sleep(0.05)

    with serving(lambda request: trickle() if next(numbers) == 3 else openai(request)) as server:
        workload = {"stages": [{"users": 1, "duration": "1s"}], setting: "1s", "slo": {"ttftP50": "1m"}}
        result = start(server.url, workload, target={"model": MODEL}).result()
    (stage,) = result.stages
    assert (stage.cut_off, stage.requests.errors, stage.met) == ({setting: 1}, 0, True)
    assert ("cut_off" in marks(stage), result.verdict.trusted) == (True, False)


def test_a_request_of_the_warm_up_that_waits_into_the_window_counts(start):
    with metronome("--ttft-ms 1500") as url:
        (stage,) = start(url, {"stages": [{"users": 3, "duration": "300ms", "warmup": "1s"}]}).result().stages
    assert (stage.requests.succeeded, stage.requests.warmup) == (3, 0)


def test_a_stalled_stream_fails_and_its_user_goes_on(start, hanging):
    (stage,) = start(hanging.url, requests(5, users=1, stallTimeout="1s")).result().stages
    assert [(each.cause, each.count) for each in stage.failures] == [("stalled", 2)]


TWO_STAGES = {"stages": [{"users": 1, "requests": 2}, {"users": 2, "duration": "1h"}]}


@pytest.mark.parametrize(("number", "workers"), [(signal.SIGINT, 0), (signal.SIGTERM, 2)])
def test_an_interrupt_keeps_the_stages_and_accounts_for_every_request(start, hanging, number, workers):
    run = start(hanging.url, TWO_STAGES, workers=workers)
    run.until(lambda: len(hanging.bodies) == 5)
    run.process.send_signal(number)
    result = run.result()
    assert (result.run.status, result.verdict.best_stage, result.verdict.trusted) == ("interrupted", 0, False)
    counts = [(stage.requests.succeeded, stage.requests.unfinished, marks(stage)) for stage in result.stages]
    assert counts == [(2, 0, []), (1, 2, ["interrupted"])]


def test_a_killed_master_leaves_its_finished_stages_and_no_worker(start, hanging):
    run = start(hanging.url, TWO_STAGES, workers=1)
    run.until(lambda: len(hanging.bodies) == 5)
    (worker,) = psutil.Process(run.process.pid).children()
    run.process.kill()
    deadline = time.monotonic() + 30
    while is_alive(worker):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    assert (run.stored.run.status, len(run.stored.stages), run.stored.verdict.trusted) == (
        "running",
        1,
        False,
    )


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_server_that_goes_down_marks_the_stage(start):
    with metronome("--ttft-ms 5 --itl-ms 0") as url:
        run = start(url, {"stages": [{"users": 2, "duration": "3s"}]})
        run.until(lambda: truth(url)["completed"])
    (stage,) = run.result().stages
    assert "server_disrupted" in marks(stage)  # others depend on what was in flight at that moment
    assert stage.failures[0].cause == "refused"


def test_a_search_runs_until_it_has_an_answer(start):
    workload = {"search": {"max": 5, "duration": "500ms"}, "slo": {"ttftP95": "1m"}}
    with metronome("--ttft-ms 20") as url:
        result = start(url, workload).result()
    assert [(stage.load.users, stage.searched) for stage in result.stages] == [
        (1, True),
        (4, True),
        (5, True),
    ]
    assert result.verdict.search.outcome == "ceiling_not_reached"


def test_runs_in_an_object_store_lie_side_by_side(start, tmp_path):
    (tmp_path / "bucket").mkdir()
    bucket = (tmp_path / "bucket").as_uri()
    with serving(openai) as server:
        for count in (1, 2):
            assert start(server.url, requests(count), out=bucket).process.wait() == 0
    latest = read_result(bucket)
    assert (latest.stages[0].requests.succeeded, latest.run.location) == (2, f"{bucket}/{latest.run.id}")
    assert len(list(tmp_path.glob("bucket/*/result.json"))) == 2


def test_a_place_that_cannot_be_written_fails_before_any_load(start, tmp_path):
    (tmp_path / "file").touch()
    with serving(openai) as server:
        assert "Cannot write" in start(server.url, requests(1), out=str(tmp_path / "file/out")).failure()
    assert server.bodies == []


def test_a_server_that_dies_ends_a_search_as_a_failure(start):
    def answer(request):
        if "Stage 2" in run.log:
            raise Refused(502, {"error": "no upstream"})
        return openai(request)

    workload = {"search": {"duration": "300ms"}, "slo": {"ttftP95": "1m"}}
    with serving(answer) as server:
        run = start(server.url, workload, target={"model": MODEL})
        assert "The search found no limit: the server failed at 4 users" in run.failure()
    verdict = run.stored.verdict
    assert (verdict.trusted, verdict.search.server_failed_at.users, len(run.stored.stages)) == (False, 4, 2)


def test_a_stage_waits_until_the_server_has_finished_abandoned_requests(start):
    slot, asked = threading.Lock(), itertools.count()

    def answer(request):
        with slot:
            time.sleep(1.5 * (bool(request.body) and next(asked) == 1))
            return openai(request)

    stages = [{"users": 1, "duration": "200ms"}, {"users": 1, "duration": "200ms"}]
    with serving(answer) as server:
        run = start(server.url, {"stages": stages, "stopTimeout": "300ms"}, target={"model": MODEL})
        first, second = run.result().stages
    assert (first.requests.unfinished, second.requests.unfinished) == (1, 0)
    assert "not_drained" not in marks(second)
