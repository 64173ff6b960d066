"""The autoscaler's day, and the bills that follow from it, on curves whose answer is known."""

from dataclasses import replace

import pytest

from servefit.sizing.bill import MONTH_S, ApiPrice, Bill, RequestTokens, Usage
from servefit.sizing.day import STEP_S, STEPS_AN_HOUR, Day
from servefit.sizing.fleet import BatchJob, Fleet, StartTime
from servefit.spec.autoscale import POLICY

NODE = Fleet(1, 1, capacity=10, usd_hour=2)
START = StartTime(300, 300)
TOKENS = RequestTokens(1000, 100, 800)


def hours(*rates):
    return Day([rate for rate in rates for _ in range(STEPS_AN_HOUR)])


def bill(day, node=NODE, start=START, api=None, **more):
    peak = node.with_nodes(node.for_load(day.peak_rate).nodes)
    return Bill(Usage(day.peak_rate, TOKENS, day, api=api), peak, node, start, (4, 8), **more)


def ramp(top=58):
    half = [1 + (top - 1) * step / (8 * STEPS_AN_HOUR) for step in range(8 * STEPS_AN_HOUR)]
    night = [1] * 4 * STEPS_AN_HOUR
    return Day([*night, *half, *reversed(half), *night])


def test_a_slow_rise_is_followed_without_a_miss_and_costs_less_than_its_peak():
    one = bill(ramp())
    by_hour = one.autoscaled.replicas_by_hour
    assert (len(by_hour), by_hour[0], max(by_hour), by_hour[-1]) == (24, 1, 6, 1)
    assert one.autoscaled.missed_s == 0
    least = one.usage.day.mean_rate / NODE.capacity * NODE.usd_month
    assert least < one.usd < 0.7 * one.peak.usd_month


@pytest.mark.parametrize("minutes", [5, 20])
def test_a_sudden_rise_misses_the_targets_for_at_least_the_start(minutes):
    day = bill(hours(1, 45, 45), start=StartTime(0, 60 * minutes)).autoscaled
    assert 60 * minutes - 60 <= day.missed_s <= 60 * minutes + 360
    assert day.missed_share == pytest.approx(day.missed_s / 7200, rel=0.05)


def test_replicas_go_one_at_a_time_after_the_window_and_their_nodes_later():
    day = bill(hours(45, 1)).autoscaled
    changes = [
        at * STEP_S - 3600 for at in range(1, len(day.replicas)) if day.replicas[at] != day.replicas[at - 1]
    ]
    assert changes == [POLICY.down_window_s + POLICY.down_period_s * step for step in range(4)]
    assert sum(day.nodes) - sum(day.replicas) == 4 * 600 / STEP_S


def test_replicas_that_share_a_node_are_billed_by_the_node():
    day = bill(ramp(), node=Fleet(4, 1, 40, 8)).autoscaled
    assert (set(day.nodes), max(day.replicas) > 4) == ({1, 2}, True)


@pytest.mark.parametrize("discount", [0.1, 0.37, 0.55, 0.9])
def test_no_other_number_of_committed_machines_is_cheaper(discount):
    price = 2 * (1 - discount)
    one = bill(ramp(), node=replace(NODE, usd_hour=price), on_demand_usd_hour=2)
    nodes = one.autoscaled.nodes
    costs = [
        730 * (base * price + 2 * sum(max(0, n - base) for n in nodes) / len(nodes)) for base in range(7)
    ]
    assert one.mix.usd_month == pytest.approx(min(costs)) == costs[one.mix.committed_nodes]


def test_an_api_bills_cached_tokens_at_their_own_price():
    assert ApiPrice(1, 4).usd_a_request(TOKENS) == pytest.approx(1400e-6)
    assert ApiPrice(1, 4, 0).usd_a_request(TOKENS) == pytest.approx(600e-6)


def test_a_steady_load_breaks_even_where_the_api_costs_one_machine():
    one = Bill(Usage(25, TOKENS, api=ApiPrice(1, 4)), NODE.for_load(25), NODE, START)
    assert one.break_even * 25 * MONTH_S * 1400e-6 == pytest.approx(NODE.usd_month)
    assert replace(one, usage=replace(one.usage, api=ApiPrice(0.01, 0.04))).break_even is None


def test_a_day_breaks_even_where_the_two_bills_meet():
    one = bill(ramp(), api=ApiPrice(0.1, 0.4))
    even, below = one.times(one.break_even), one.times(0.9 * one.break_even)
    assert even.usd == pytest.approx(even.usage.api_usd, rel=0.01)
    assert below.usd > below.usage.api_usd


def test_a_curve_keeps_its_shape_at_another_peak():
    day = ramp()
    scaled = day.with_peak(5800)
    assert scaled.peak_rate == pytest.approx(5800)
    assert scaled.mean_rate == pytest.approx(100 * day.mean_rate, rel=0.03)


@pytest.mark.parametrize("is_spot", [False, True])
def test_a_job_at_its_own_rate_ends_at_the_deadline(is_spot):
    job = BatchJob(10**6, 7200)
    cost = job.on(Fleet(1, 1, job.rate(START, is_spot), 3), START, is_spot)
    assert (cost.hours, cost.usd, bool(cost.preemption_hours)) == (
        pytest.approx(2),
        pytest.approx(6),
        is_spot,
    )
