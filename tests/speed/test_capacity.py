"""Capacities and stages, of one replica and of several."""

import pytest

from servefit.fit.features import Features, Speculation
from servefit.load.config.stages import Stage
from servefit.speed.stages import predict_stage
from servefit.speed.uncertainty import OVERFLOW
from tests.speed.helpers import capacity_of, forecast, lengths_of, predict, replica

LONG = lengths_of(3000, 300)
CHAT = lengths_of(56, 200, sharedPrefixTokens=1500) | {"turns": 6, "thinkTime": "5s"}
AGENTS = lengths_of(2000, 200) | {"turns": 10, "thinkTime": "5s"}
SLO = {"ttftP95": "1s", "tpotP95": "40ms"}


def stage_of(one, test, replicas=1, routing="service", slo=None, **load):
    return predict_stage(forecast(one, test, slo, routing), Stage(**load), replicas)


@pytest.mark.parametrize("unit", ["rate", "users"])
@pytest.mark.parametrize(
    "slo", [{"tpotP95": "50ms"}, {"ttftP95": "600ms"}, {"latencyP95": "10s"}, {"itlP99": "30ms"}]
)
def test_a_stage_below_the_capacity_meets_the_target_and_one_above_misses_it(slo, unit):
    one, test = replica("qwen3-32b", gpus=2), lengths_of({"min": 1500, "max": 4500}, {"min": 150, "max": 450})
    capacity = capacity_of(one, test, unit, slo)
    loads = (0.85 * capacity.amount, 1.15 * capacity.amount)
    loads = loads if unit == "rate" else (int(loads[0]) or 1, int(loads[1]) + 1)
    assert capacity.limit in slo
    assert [stage_of(one, test, slo=slo, **{unit: load}).met for load in loads] == [True, False]


@pytest.mark.parametrize(
    ("where", "lengths", "limit"),
    [
        ({"gpus": 1}, LONG, "cache"),
        ({"gpus": 8, "max_num_seqs": 16}, LONG, "maxNumSeqs"),
        ({"gpus": 8}, lengths_of(3000, 4), "compute"),
    ],
)
def test_without_a_target_the_server_itself_is_the_limit(where, lengths, limit):
    one = replica("qwen3-32b", **where)
    users, rate = capacity_of(one, lengths, "users"), capacity_of(one, lengths, "rate")
    assert (users.limit, users.amount) == (limit, users.most_running)
    assert rate.amount == pytest.approx(predict(one, lengths, 2 * users.amount).requests_per_s, rel=0.1)


def test_a_target_that_one_user_misses_leaves_no_capacity():
    capacity = capacity_of(replica("qwen3-32b", "g2-standard-48"), LONG, "rate", {"tpotP95": "50ms"})
    assert (capacity.amount, capacity.range[1], capacity.limit) == (0, 0, "tpotP95")


def test_nothing_is_cached_with_the_cache_turned_off():
    on, off = (replica("qwen3-32b-fp8", features=Features(prefix_caching=each)) for each in (True, False))
    assert stage_of(on, CHAT, rate=1).cached_share == pytest.approx(1 - 56 / 2196, abs=0.01)
    assert stage_of(off, CHAT, rate=1).cached_share == 0
    assert capacity_of(off, CHAT, "rate", SLO).amount < capacity_of(on, CHAT, "rate", SLO).amount / 2


def test_conversations_lose_their_hits_when_the_cache_overflows():
    one = replica("qwen3-32b-fp8", gpus=2)
    few, many = (stage_of(one, AGENTS, users=users).cached_share for users in (8, 96))
    assert few == pytest.approx(1 - 2000 / 11900, abs=0.02) and many < 0.3
    assert str(OVERFLOW) in capacity_of(one, AGENTS, "rate").uncertainties


@pytest.mark.parametrize("routing", ["service", "least-busy", "prefix"])
def test_one_replica_stands_for_its_fleet(routing):
    """The search simulates few replicas, and a stage all of them."""
    one = replica("qwen3-32b-fp8", gpus=2)
    capacity = forecast(one, AGENTS, {"ttftP95": "3s"}, routing).capacity("rate", 8)
    whole = stage_of(one, AGENTS, 8, routing, rate=0.9 * 8 * capacity.amount)
    assert whole.cached_share == pytest.approx(capacity.cached_share, abs=0.12)
    assert whole.ttft_ms.p95 < 3000 and (whole.cached_share > 0.6) == (routing == "prefix")


def test_a_prefix_that_all_share_does_not_send_everything_to_one_replica():
    one, test = replica("qwen3-8b"), lengths_of(50, 200, sharedPrefixTokens=2000)
    routed, even = (stage_of(one, test, 4, routing, users=256) for routing in ("prefix", "least-busy"))
    assert routed.throughput.requests_per_s > 0.9 * even.throughput.requests_per_s


def test_speculation_gains_only_by_the_drafts_that_are_accepted():
    plain = predict(replica("qwen3-8b"), LONG, 1).tpot_ms
    few, most = (
        predict(
            replica("qwen3-8b", features=Features(speculation=Speculation("ngram", 3, acceptance=each))),
            LONG,
            1,
        )
        for each in (0.001, 1)
    )
    assert (few.tpot_ms, most.tpot_ms) == pytest.approx((plain, plain / 4), rel=0.05)


def test_experts_across_nodes_pay_for_the_network():
    experts = replica(
        "deepseek-r1",
        gpus=8,
        nodes=2,
        tensor_parallel=8,
        features=Features(data_parallel=2, expert_parallel=True),
    )
    pipeline = replica("deepseek-r1", gpus=8, nodes=2, tensor_parallel=8, pipeline_parallel=2)
    assert predict(experts, LONG, 64).requests_per_s < predict(pipeline, LONG, 64).requests_per_s


@pytest.mark.parametrize("think_time", [3600, 720 * 3600])
def test_users_who_pause_for_long_are_as_many_as_the_rate_allows(think_time):
    test = lengths_of(200, 50) | {"turns": 2, "thinkTime": f"{think_time}s"}
    one = forecast(replica("qwen3-8b", "L4"), test, {"tpotP95": "200ms"})
    rate = one.capacity("rate").amount
    assert one.capacity("users").amount == pytest.approx(rate * think_time, rel=0.2)


def test_a_fleet_too_large_to_simulate_whole_scatters_conversations_over_all_its_replicas():
    one, test = replica("qwen3-8b"), lengths_of(500, 100) | {"turns": 6}
    some, many = (stage_of(one, test, count, "least-busy", rate=count).cached_share for count in (16, 64))
    assert many < some / 2
