"""Each replica's part in a stage."""

import pytest

from servefit.load.master.replicas import ReplicaLog
from servefit.load.master.watcher import ReplicaPod
from servefit.load.result import StageResult
from tests.load.runs import marks
from tests.load.servers import openai, serving


def stage_of(*readings, concurrency=8):
    """Each reading gives the replicas' counts of requests. A replica that is starting has None."""
    log = ReplicaLog()
    for second, counts in enumerate(readings):
        replicas = [ReplicaPod(name, "url", ready=count is not None) for name, count in counts.items()]
        wanted = log.wanted(replicas)
        samples = {name: {"requests": counts[name], "requests_waiting": 2, "answered": 1} for name in wanted}
        combined = log.add(second, replicas, samples)
    requests = {"succeeded": combined["requests"] if not log.was_reset else 1}
    stage = StageResult(
        index=0, load={"users": 8}, duration_s=len(readings), requests=requests, mean_concurrency=concurrency
    )
    log.describe(stage)
    return stage


def test_a_replica_counts_from_the_stages_start_or_its_own_and_after_it_has_gone():
    stage = stage_of({"a": 1000}, {"a": 1100, "b": None}, {"a": 1150, "b": 50}, {"b": 150})
    assert [(each.name, each.requests, each.share) for each in stage.replicas] == [
        ("a", 150, 0.5),
        ("b", 150, 0.5),
    ]
    assert [(each.at_s, each.existing, each.ready) for each in stage.replica_counts] == [
        (0, 1, 1),
        (1, 2, 1),
        (2, 2, 2),
        (3, 1, 1),
    ]
    assert (stage.requests.succeeded, marks(stage)) == (300, [])


@pytest.mark.parametrize(
    ("readings", "concurrency", "is_uneven"),
    [
        ([{"a": 0, "b": 0}, {"a": 375, "b": 625}], 24, True),  # 9 and 15 users, each pinned by a connection
        ([{"a": 0, "b": 0}, {"a": 460, "b": 540}], 24, False),
        ([{"a": 0, "b": 0}, {"a": 3, "b": 7}], 24, False),  # chance
        ([{"a": 0, "b": 0}, {"a": 0, "b": 100}], 1, False),  # one user cannot keep two replicas busy
        ([{"a": 0}, {"a": 500, "b": None}, {"a": 1000, "b": 0}], 24, True),  # the new replica gets nothing
        ([{"a": 0}, {"a": 900, "b": None}, {"a": 950, "b": 50}], 24, False),  # it only came late
    ],
)
def test_uneven_load_is_marked(readings, concurrency, is_uneven):
    assert marks(stage_of(*readings, concurrency=concurrency)) == (["uneven_load"] if is_uneven else [])


def test_a_replica_that_restarted_leaves_the_shares_unknown():
    stage = stage_of({"a": 50, "b": 50}, {"a": 90, "b": 3})
    assert [(each.requests, each.share) for each in stage.replicas] == [(40, None), (None, None)]


def test_a_run_reads_every_replica_and_adds_them_up(start):
    def replica(part):
        def metrics(_):
            done = part * sum(each.path.endswith("completions") for each in server.requests)
            return (
                f"vllm:request_success_total {done}\nvllm:generation_tokens_total {5 * done}\n"
                "vllm:num_requests_waiting 2\n"
            )

        return serving(metrics)

    with serving(openai) as server, replica(0.25) as first, replica(0.75) as second:
        workload = {"stages": [{"rate": 20, "requests": 40, "arrivals": "constant"}]}
        (stage,) = (
            start(server.url, workload, target={"replicaMetricsUrls": [first.url, second.url]})
            .result()
            .stages
        )
    assert [(each.requests, each.share) for each in stage.replicas] == [(10, 0.25), (30, 0.75)]
    assert (stage.server.output_tokens, stage.server.requests_waiting.mean) == (5 * 40, 4)
