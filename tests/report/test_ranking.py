from dataclasses import replace

import pytest

from servefit.report.cost import RequiredLoad
from servefit.report.page import comparison_page
from servefit.report.ranking import rank
from servefit.report.recommendation import caption, reasons, recommendation
from servefit.report.verdict import verdict_lines
from servefit.report.warnings import warnings_of
from tests.report.results import LIST_PRICE, SERVER, knee, reading_of, size_of, stage


def priced(usd_hour):
    return LIST_PRICE | {"usd_hour": usd_hour}


# At their best: 250, 1,000 and 2,500 tokens/s, and a hundredth of that in requests.
SMALL = reading_of("small", knee(1), price=priced(0.9))
MEDIUM = reading_of("medium", knee(4), price=priced(4.5))
LARGE = reading_of("large", knee(10), price=priced(7.2))


def names(ranking):
    return [entry.loaded.name for entry in ranking.entries]


def test_runs_are_ranked_by_the_cost_of_their_tokens():
    ranking = rank([SMALL, MEDIUM, LARGE])
    assert names(ranking) == ["large", "small", "medium"]
    assert [entry.cost for entry in ranking.entries] == pytest.approx([0.8, 1.0, 1.25])
    assert recommendation(ranking) == (
        "Rent 1 x g2-standard-8 (L4) as in run large for $5,256 a month to serve up to 25 requests/s "
        "within the targets; the uncertainty of the measurements is unknown."
    )
    assert caption(ranking).endswith("Prices: on demand, us-central1, 2026-08-01.")
    assert warnings_of(ranking) == []


@pytest.mark.parametrize(
    ("rate", "fleets"),
    [
        (6, {"small": (3, 3, 2.7), "medium": (1, 1, 4.5), "large": (1, 1, 7.2)}),
        (50, {"large": (2, 2, 14.4), "small": (20, 20, 18), "medium": (5, 5, 22.5)}),
    ],
)
def test_with_a_rate_they_are_ranked_by_the_price_of_a_fleet(rate, fleets):
    ranking = rank([MEDIUM, LARGE, SMALL], RequiredLoad(rate))
    assert [(entry.loaded.name, size_of(entry.quote.fleet)) for entry in ranking.entries] == list(
        fleets.items()
    )
    assert recommendation(ranking).startswith(
        f"Rent at least {ranking.winner.quote.fleet.nodes} x g2-standard-8 (L4) as in run {names(ranking)[0]} for $"
    )
    assert ranking.winner.quote.is_lower_bound and "lower bound" in warnings_of(ranking)[-1]


@pytest.mark.parametrize(
    ("cheap", "standing"),
    [
        (reading_of("cheap", [stage(8, 9000, 501)]), "missed the targets"),
        (reading_of("cheap", knee(100), status="interrupted"), "interrupted"),
        (reading_of("cheap", [], status="failed"), "no sound stage"),
        (replace(reading_of("cheap", knee(100)), outdated="Its file changed."), "out of date"),
    ],
)
def test_a_cheap_run_that_did_not_pass_never_wins(cheap, standing):
    ranking = rank([cheap, MEDIUM])
    assert [entry.standing for entry in ranking.entries] == ["trusted", standing]
    assert ranking.winner.loaded is MEDIUM
    assert rank([cheap]).winner is None


def test_a_winner_that_cannot_be_trusted_says_so_in_the_headline():
    marked = stage(8, 9000, 100, marks=[{"kind": "generator_cpu", "message": "a worker was busy"}])
    ranking = rank([SMALL, reading_of("busy", [marked])])
    assert recommendation(ranking).startswith("The best run cannot be trusted.")
    assert reasons(ranking)[-1].startswith("The best run that can be trusted is small, at $1.00 per million")
    assert "For busy: Not to be trusted: stage 1: a worker was busy." in warnings_of(ranking)


def test_runs_without_a_price_come_last_and_by_throughput():
    slow, fast = (reading_of(name, knee(scale), price=None) for name, scale in (("slow", 20), ("fast", 30)))
    ranking = rank([slow, fast, SMALL])
    assert names(ranking) == ["small", "fast", "slow"]
    assert warnings_of(ranking)[0].startswith("Without a price, and so ranked last: fast, slow.")
    assert recommendation(rank([slow, fast])).startswith(
        "Choose fast, which gives 7,500.0 output tokens/s within"
    )


def at_rates():
    return [each | {"load": {"rate": each["load"]["users"]}} for each in knee()]


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        ({"workload": {"prompts": {"outputTokens": 999}}}, "The workloads differ in prompts.outputTokens"),
        (
            {"workload": {"maxOutputLen": 9}},
            "The workloads differ in maxOutputLen: unset (small); 9 (other).",
        ),
        ({"streamed": False}, "The workloads differ in stream: true (small); false (other)."),
        ({"stages": at_rates()}, "The workloads differ in the kind of load: users (small); rate (other)."),
        ({"slo": {"ttftP95": "1s"}}, "The targets differ"),
        ({"server": SERVER | {"model": "qwen"}}, "The models differ"),
        ({"price": LIST_PRICE | {"spot": True}}, "The prices have different bases"),
        ({"price": LIST_PRICE | {"region": "eastus"}}, "The prices have different bases"),
        ({"price": LIST_PRICE | {"date": "2025-01-01"}}, "The prices have different bases"),
        ({"stages": knee()[:2]}, "Best at the highest load tried, and so perhaps cheaper than shown: other."),
        ({"server": SERVER | {"autoscaled": True}}, "These autoscale"),
    ],
)
def test_each_difference_gets_its_warning(change, warning):
    (found,) = warnings_of(rank([SMALL, reading_of("other", **change)]))
    assert found.startswith(warning)


def test_another_seed_is_the_same_workload():
    assert warnings_of(rank([SMALL, reading_of("other", seed=8, workload={"prompts": {"seed": 8}})])) == []


def measured(name, tokens_per_s, uncertainty=None, **more):
    best = stage(8, tokens_per_s, 100, **more)
    best["throughput"]["uncertainty"] = uncertainty
    return reading_of(name, [best, stage(32, 1, 3000)])


@pytest.mark.parametrize("rate", [None, 1000])
@pytest.mark.parametrize(("uncertainty", "tied"), [(0.03, ["b", "a"]), (0.01, []), (None, [])])
def test_runs_within_their_uncertainty_tie(uncertainty, tied, rate):
    runs = [measured(name, speed, uncertainty) for name, speed in (("a", 1000), ("b", 1040), ("c", 500))]
    ranking = rank(runs, RequiredLoad(rate))
    assert [entry.loaded.name for entry in ranking.tied] == tied
    assert ("a tie" in recommendation(ranking)) == bool(tied)


def test_throughput_and_cost_come_with_their_uncertainty():
    loaded = measured("a", 250, 0.034)
    headline, cost, *rest = verdict_lines(loaded.result)
    assert "250.0 output tokens/s ±3.4%" in headline
    assert cost.startswith("Cost: $1.00 ±3.4% per million")
    assert "Protocol: openai-chat, streamed." in rest
    assert "measured to ±3.4%" in recommendation(rank([loaded]))


def test_a_run_whose_replies_ended_early_does_not_win():
    cut = measured("cut", 900, output_tokens=800, requests={"succeeded": 100, "stopped_early": 100})
    ranking = rank([cut, measured("whole", 300, output_tokens=6400)], RequiredLoad(100))
    assert (names(ranking), ranking.entries[1].standing) == (["whole", "cut"], "replies ended early")


def test_every_doubt_and_note_of_every_run_is_shown():
    doubted = measured("doubted", 100, marks=[{"kind": "x", "message": f"doubt {n}"} for n in range(12)])
    doubted.result.verdict.notes.append("A note.")
    ranking = rank([LARGE, doubted])
    for shown in (" ".join(warnings_of(ranking)), comparison_page(ranking)):
        assert all(words in shown for words in ["doubted: A note.", *(f"doubt {n}." for n in range(12))])


def test_a_note_that_runs_share_is_shown_once():
    runs = [reading_of(name * 20, knee(scale), prompts={}) for scale, name in enumerate("abcd", 1)]
    assert [line[:28] for line in warnings_of(rank(runs))] == ["For all runs: Prompt lengths"]
    assert warnings_of(rank([*runs[1:], SMALL]))[0].startswith("For runs 1, 2, 3: ")


def test_unlike_workloads_put_the_recommendation_in_doubt():
    other = reading_of("other", knee(9), workload={"prompts": {"outputTokens": 1}})
    assert recommendation(rank([SMALL, other])).endswith("as the runs differ in their workloads or targets.")
