import random
from collections import deque
from itertools import accumulate
from statistics import quantiles

import pytest

from servefit.speed import capacity_of, predict
from servefit.speed.constants import REQUEST_S
from servefit.speed.replica import step_costs
from tests.speed.helpers import means, replica, targets

LONG = means(3000, 300)


def simulate(one, lengths, rate, requests=1500):
    """Runs a scheduler step by step on random arrivals, and gives each request's times in seconds."""
    costs, draw = step_costs(one, *lengths[:2]), random.Random(1)
    arrivals = deque(accumulate(draw.expovariate(rate) for _ in range(requests)))
    places, chunk = capacity_of(one, lengths, "rate").most_running, one.verdict.launch.max_num_batched_tokens
    reading, decoding, times, now, step, read = deque(), deque(), [], 0, 0, 0
    while len(times) < requests:
        now = now if reading or decoding else max(now, arrivals[0])
        while arrivals and arrivals[0] <= now and len(reading) + len(decoding) < places:
            reading.append(arrivals.popleft())
        tokens = min(chunk - len(decoding), len(reading) * lengths.prompt_tokens - read)
        prompts, read = divmod(read + tokens, lengths.prompt_tokens)
        now += costs.step_s(len(decoding), tokens) + prompts * REQUEST_S
        step += 1
        while decoding and decoding[0][0] == step:
            _, sent, first = decoding.popleft()
            times.append(
                {
                    "ttft": first - sent,
                    "tpot": (now - first) / (lengths.output_tokens - 1),
                    "latency": now - sent,
                }
            )
        decoding += [(step + lengths.output_tokens - 1, reading.popleft(), now) for _ in range(prompts)]
    return times


@pytest.mark.parametrize(
    "slo", [{"tpotP95": "50ms"}, {"tpotP50": "50ms"}, {"ttftP95": "600ms"}, {"latencyP95": "10s"}]
)
def test_the_formula_agrees_with_a_simulated_scheduler(slo):
    one, [target] = replica("qwen3-32b", gpus=2), targets(**slo)
    capacity = capacity_of(one, LONG, "rate", [target])

    def percentile_ms(rate):
        times = [each[target.metric] for each in simulate(one, LONG, rate)]
        return 1000 * quantiles(times, n=100)[int(target.percentile[1:]) - 1]

    assert capacity.limit == target.key
    assert percentile_ms(0.8 * capacity.amount) < target.limit_ms < percentile_ms(1.1 * capacity.amount)


def test_the_most_users_meet_the_target_and_one_more_does_not():
    one = replica("qwen3-32b", gpus=2)
    users = capacity_of(one, LONG, "users", targets(tpotP95="50ms", ttftP95="10s")).amount
    assert predict(one, LONG, users).tpot_ms <= 50 < predict(one, LONG, users + 1).tpot_ms


@pytest.mark.parametrize(
    ("where", "lengths", "limit"),
    [
        ({"gpus": 1}, LONG, "cache"),
        ({"gpus": 8, "max_num_seqs": 16}, LONG, "maxNumSeqs"),
        ({"gpus": 8}, means(3000, 4), "compute"),
    ],
)
def test_without_a_target_the_server_itself_is_the_limit(where, lengths, limit):
    capacity = capacity_of(replica("qwen3-32b", **where), lengths, "users")
    assert (capacity.limit, capacity.amount) == (limit, capacity.most_running)


def test_a_target_that_one_user_misses_leaves_no_capacity():
    capacity = capacity_of(replica("qwen3-32b", "g2-standard-48"), LONG, "rate", targets(tpotP95="50ms"))
    assert (capacity.amount, capacity.range[1], capacity.limit) == (0, 0, "tpotP95")
    assert "on an idle server, against 50 ms" in capacity.reason
