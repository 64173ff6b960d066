"""What takes the load generator too long for a unit test. These need only this machine's loopback."""

import signal

import psutil
import pytest

from scripts.bench.known_server import metronome, truth
from servefit.load.store import read_timeline
from tests.load.runs import marks, starter
from tests.load.servers import DONE_EVENT, MODEL, chat_event, serving, usage_event


@pytest.fixture
def start(tmp_path):
    with starter(tmp_path) as function:
        yield function


def test_a_search_by_users_finds_the_number_of_slots(start):
    """One more user than slots waits for a whole reply, which takes 2 s."""
    workload = {"search": {"duration": "1s"}, "slo": {"ttftP99": "1s"}}
    with metronome("--slots 23 --ttft-ms 40 --itl-ms 490") as url:
        search = start(url, workload, workers=2).result().verdict.search
    assert search.outcome == "found"
    assert 0.9 * 23 <= search.highest_met.users <= 23


def test_a_search_by_rate_finds_what_the_slots_can_serve(start):
    """Thirty slots, each held for a second, serve 30 requests a second. Beyond that, a queue grows."""
    search = {"by": "rate", "min": 10, "arrivals": "constant", "duration": "8s", "precision": 0.05}
    with metronome("--slots 30 --ttft-ms 40 --itl-ms 240") as url:
        found = start(url, {"search": search, "slo": {"ttftP90": "500ms"}}).result().verdict.search
    assert (found.outcome, found.highest_met.rate) == ("found", pytest.approx(30, rel=0.1))


@pytest.mark.parametrize("workers", [0, 2])
def test_probes_hand_their_load_over_and_lose_no_request(start, workers):
    with metronome("--slots 23 --ttft-ms 40 --itl-ms 240") as url:
        run = start(url, {"search": {}, "slo": {"ttftP95": "500ms"}}, workers=workers)
        run.process.wait(300)
        result, true = run.result(), truth(url)
    low, high = result.verdict.search.limit_range
    assert 0.9 * 23 <= result.verdict.load.users <= high < 1.5 * low
    assert result.stages[0].probe and not result.best.probe
    assert any(float(row["sent_s"]) < 0 for row in run.rows)
    counts = [stage.requests for stage in result.stages]
    assert (
        sum(each.counted + each.warmup for each in counts)
        == len(run.rows)
        == true["completed"]
        == true["arrivals"]
    )
    timeline = read_timeline(str(run.out))
    assert sum(second.output_tokens for second in timeline) == pytest.approx(
        true["completed_tokens"], rel=0.001
    )
    assert (sum(second.sent for second in timeline), timeline[-1].in_flight) == (true["arrivals"], 0)


def test_throughput_is_what_the_slots_served_in_the_window(start):
    workload = {"stages": [{"users": 20, "duration": "6s"}], "warmup": "1s"}
    with metronome("--slots 12 --ttft-ms 40 --itl-ms 90") as url:
        run = start(url, workload, workers=2)
        (stage,) = run.result().stages
    ends = [float(row["sent_s"]) + float(row["latency_ms"]) / 1000 for row in run.rows]
    served = sum(1 <= end <= 7 for end in ends)
    # At each edge of the window, each slot holds a request that counts only in part.
    assert stage.throughput.output_tokens_per_s * 6 == pytest.approx(5 * served, abs=5 * 12)
    assert 12 < stage.mean_concurrency <= 20


# Locust forgets a lost worker after a minute, and then sets every user count anew. Here that takes 2 s.
FORGETFUL = (
    "-c",
    "import locust.runners, runpy; locust.runners.HEARTBEAT_DEAD_INTERNAL = -2; "
    "runpy.run_module('servefit.load', run_name='__main__')",
)


def test_a_lost_worker_marks_its_stage_and_the_other_carries_the_next(start):
    stages = [{"users": 4, "duration": "6s"}, {"users": 4, "duration": "8s"}]
    with metronome("--ttft-ms 200") as url:
        run = start(url, {"stages": stages}, workers=2, python=FORGETFUL)
        run.until(lambda: truth(url)["completed"] > 30)
        psutil.Process(run.process.pid).children()[0].kill()
        result = run.result()
    lost, after = result.stages
    assert (marks(lost), marks(after), result.verdict.trusted) == (["worker_lost"], [], False)
    assert lost.requests.unfinished > 0
    assert after.requests.unfinished == 0
    assert 2 < after.mean_concurrency <= 4  # its own two users, and the lost worker's


def test_losing_every_worker_ends_the_run_with_the_stages_that_it_has(start):
    stages = [{"users": 1, "requests": 2}, {"users": 2, "duration": "1h"}, {"users": 3, "duration": "1h"}]
    with metronome() as url:
        run = start(url, {"stages": stages}, workers=1)
        run.until(lambda: truth(url)["completed"] > 30)
        psutil.Process(run.process.pid).children()[0].send_signal(signal.SIGSTOP)
        assert run.failure() == "Every worker was lost."
    assert [marks(stage) for stage in run.stored.stages] == [[], ["worker_lost"]]


def test_a_generator_that_cannot_keep_up_says_so(start):
    workload = {
        "stages": [{"rate": 2000, "duration": "2s"}],
        "prompts": {"promptTokens": 50_000, "outputTokens": 1},
    }
    reply = [chat_event({"content": "a"}), usage_event(1), DONE_EVENT]
    with serving(lambda _: iter(reply)) as server:
        result = start(server.url, workload, target={"model": MODEL}).result()
    assert {"cut_short", "generator_lag"} <= {mark.kind for mark in result.stages[0].marks}
    assert not result.verdict.trusted


@pytest.mark.parametrize("load", [{"users": 64}, {"rate": 300}], ids=["closed", "open"])
def test_ten_times_the_requests_take_no_more_memory(start, load):
    workload = {
        "stages": [load | {"requests": count} for count in (1000, 10_000)],
        "prompts": {"outputTokens": 32},
    }
    with metronome("--ttft-ms 20 --itl-ms 2") as url:
        few, many = start(url, workload, workers=1).result().stages
    assert many.requests.succeeded == 10_000
    assert many.generator.memory_mb < min(few.generator.memory_mb + 10, 150)
