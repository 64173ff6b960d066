import pytest

from servefit.load.config.context import PriceRecord, StackRecord
from servefit.load.result import SearchOutcome
from servefit.report.cost import Fleet, MeasuredCapacity, RequiredLoad, cluster_usd_month, price_basis, quote
from servefit.report.text import usd
from servefit.report.verdict import verdict_lines
from tests.report.results import LIST_PRICE, SERVER, knee, reading_of, result_of, size_of, stage


def test_the_cost_is_that_of_the_best_stage_within_the_targets():
    # 250 tokens/s are 900,000 an hour, for $0.90. The faster third stage would give $0.83.
    assert reading_of("a").usd_per_million == pytest.approx(1.00)


def test_the_verdict_gives_the_load_the_cost_with_its_basis_and_the_trust():
    assert verdict_lines(result_of(price=LIST_PRICE | {"usd_hour": 0.27, "spot": True})) == [
        "Best load within the targets: 8 users, 250.0 output tokens/s, 2.50 requests/s.",
        "Cost: $0.30 per million output tokens, at $0.27 an hour (spot, us-central1, 2026-08-01).",
        "Trusted: the run finished, the generator kept up, and no disruption was seen.",
        "Protocol: openai-chat, streamed.",
    ]


@pytest.mark.parametrize(
    ("result", "said", "unsaid"),
    [
        (result_of(price=None), "Cost: unknown, as the run has no price", "$"),
        (result_of([stage(1, 0, 100)]), "no output token was counted", "$"),
        (result_of([stage(1, 50, 900)]), "No stage met the targets", "Cost"),
        (result_of(status="interrupted"), "Not to be trusted: the run was interrupted", "Trusted"),
        (result_of([], status="failed", failure="no GPU"), "The run failed: no GPU", "Cost"),
        (result_of(knee()[:2]), "The best load was the highest tried", "priced at its maximum"),
        (result_of(server=SERVER | {"autoscaled": True}), "priced at its maximum size", "highest tried"),
    ],
)
def test_the_verdict_says_what_qualifies_it(result, said, unsaid):
    text = "\n".join(verdict_lines(result))
    assert said in text
    assert unsaid not in text


@pytest.mark.parametrize(
    ("rate", "tested", "usd_hour", "fleet"),
    [
        (10, {}, 0.9, (4, 4, 3.6)),  # a replica sustains 2.5 requests/s
        (10.1, {}, 0.9, (5, 5, 4.5)),
        (0.01, {}, 0.9, (1, 1, 0.9)),
        (6, {"replicas": 2, "nodes": 2}, 2, (5, 5, 5)),  # 1.25 each, on nodes of $1
        (6, {"replicas": 4, "nodes": 1}, 4, (10, 3, 12)),  # 0.625 each, and four to a node
        (6, {"replicas": 1, "nodes": 2}, 60, (3, 6, 180)),  # each spans two nodes of $30
    ],
)
def test_a_fleet_has_whole_replicas_on_whole_nodes(rate, tested, usd_hour, fleet):
    run = reading_of("a", server=SERVER | tested, price={"usd_hour": usd_hour})
    assert size_of(run.quote(RequiredLoad(rate)).fleet) == fleet


def test_an_exact_multiple_needs_no_extra_replica():
    assert size_of(quote(RequiredLoad(2.1), MeasuredCapacity(0.7, 0.7, 0.7, False), Fleet(1, 1)).fleet) == (
        3,
        3,
        None,
    )


def test_a_rate_that_the_server_kept_up_with_needs_no_second_replica():
    kept, behind = (reading_of("a", [stage(1, speed, 100, load={"rate": 10})]) for speed in (997, 900))
    assert [each.quote(RequiredLoad(10)).fleet.nodes for each in (kept, behind)] == [1, 2]


def test_requests_and_months_have_their_prices():
    run = reading_of("a")  # 2.5 requests/s for $0.90 an hour
    assert run.usd_per_thousand_requests == pytest.approx(0.1)
    assert run.quote(RequiredLoad(10)).usd_month == pytest.approx(4 * 657)
    assert run.quote(RequiredLoad(10, headroom=0.3)).usd_month == pytest.approx(6 * 657)
    tested = run.quote(RequiredLoad(headroom=0.25))
    assert (tested.rate, tested.usd_month) == (2, pytest.approx(657))


@pytest.mark.parametrize(
    ("provider", "cluster", "usd_hour"),
    [
        ("gke", {}, 0.234),
        ("aks", {"cpuInstanceType": "standard_d4as_v5"}, 0.172),
        ("gke", {"cpuInstanceType": "of-the-users-catalog"}, None),
        ("gke", {"existing": "prod"}, None),
        ("kubernetes", {}, None),
    ],
)
def test_a_cluster_that_the_stack_created_has_a_fixed_cost(provider, cluster, usd_hour):
    stack = StackRecord(name="a", provider=provider, config={"cluster": cluster})
    assert cluster_usd_month(stack) == (usd_hour and pytest.approx(usd_hour * 730))


def test_a_price_says_where_it_comes_from():
    assert price_basis(PriceRecord(**LIST_PRICE)) == "on demand, us-central1, 2026-08-01"
    assert price_basis(PriceRecord(usd_hour=1)) == "your price"


def test_small_amounts_keep_the_digits_that_tell_them_apart():
    shown = {1234.5: "$1,234.50", 1: "$1.00", 0.9: "$0.90", 0.729: "$0.729", 0.0412: "$0.041"}
    shown |= {0.9999: "$1.00", 0.00001: "under $0.0001"}
    assert {amount: usd(amount) for amount in shown} == shown


def test_a_search_that_ended_with_the_server_names_no_limit():
    result = result_of(status="failed")
    result.verdict.search = SearchOutcome(outcome="none_met", server_failed_at={"users": 4})
    assert "Search: it ended when the server failed at 4 users, so it found no limit." in verdict_lines(
        result
    )
