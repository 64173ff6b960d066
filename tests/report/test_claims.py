"""A report claims only what its run showed."""

import json
import shlex

import pytest

from servefit.load.result import SearchOutcome
from servefit.report.cost import RequiredLoad
from servefit.report.gate import Rules, judge
from servefit.report.page import comparison_page, report_page
from servefit.report.ranking import rank
from servefit.report.recommendation import monthly_lines
from servefit.report.repeat import rate_command
from servefit.report.verdict import verdict_lines
from servefit.runner.variants import changes_for, parse_axis
from tests.report.results import BUSY, reading_of, stage
from tests.stacks import LOAD_TEST, config_of, plan_of


def at(rate, met=True, **more):
    return stage(1, 100 * rate, 100 if met else 900, load={"rate": rate}, **more)


def searched(name, answer, low, high, **more):
    run = reading_of(name, [at(answer, searched=True)], id=name, **more)
    found = SearchOutcome(outcome="found", highest_met={"rate": answer}, limit_range=(low, high))
    run.result.verdict.search = found
    return run


def nodes(quote):
    return quote.smallest.nodes, quote.fleet.nodes, quote.largest.nodes


def test_users_pass_no_gate_for_a_rate():
    users = reading_of("a", [stage(16, 1000, 100)])  # 10 requests/s
    (failure,) = judge(users, Rules(rate=9.5)).failures
    assert failure.endswith(rate_command(users, 9.5))
    assert judge(reading_of("b", [stage(16, 1000, 100), at(9.5)]), Rules(rate=9.5)).passed


def test_a_probe_passes_no_gate_and_sizes_no_fleet():
    run = reading_of("a", [at(5)])
    run.result.stages.append(reading_of("b", [at(9, probe=True)]).result.stages[0])
    assert not judge(run, Rules(rate=9)).passed
    assert nodes(run.quote(RequiredLoad(45))) == (9, 9, 9)


def test_a_fleet_from_users_is_a_lower_bound_with_the_command_that_sizes_it():
    users = reading_of("a", [stage(16, 1000, 100)])
    assert users.quote(RequiredLoad(100)).is_lower_bound
    text = " ".join(monthly_lines(users, RequiredLoad(100)))
    assert "at least 10 nodes" in text and rate_command(users) in text


@pytest.mark.parametrize(
    ("stages", "rate", "expected", "next_rate"),
    [
        ([at(4), at(8, False)], 6, (1, 2, 2), 6),
        ([at(4), at(8, False)], 8, (2, 2, 2), None),  # 8 itself was missed
        ([at(4), at(8, False)], 100, (13, 25, 25), 5.27),
        ([at(4), stage(16, 1000, 100)], 20, (2, 5, 5), 6.67),  # the users' 10 a second bound it
        ([at(4)], 6, (2, 2, 2), None),
    ],
)
def test_a_coarse_bracket_gives_both_ends_and_the_next_load(stages, rate, expected, next_rate):
    run = reading_of("a", stages)
    quote = run.quote(RequiredLoad(rate))
    assert (nodes(quote), quote.next_rate, quote.is_lower_bound) == (expected, next_rate, False)
    assert (rate_command(run, next_rate) in " ".join(monthly_lines(run, RequiredLoad(rate)))) == bool(
        next_rate
    )


def test_a_searchs_range_reaches_the_cost_the_fleet_and_the_page():
    run = searched("a", 10, 9.6, 12)  # $0.25 for a million tokens
    assert nodes(run.quote(RequiredLoad(120))) == (10, 12, 13)
    assert "$0.208 to $0.26" in " ".join(verdict_lines(run.result))
    assert "9.6 to 12" in report_page(run)


@pytest.mark.parametrize("load", [RequiredLoad(), RequiredLoad(100)])
def test_runs_whose_ranges_overlap_are_tied(load):
    assert len(rank([searched("a", 10, 9.6, 12), searched("b", 11.5, 11, 13)], load).tied) == 2
    assert not rank([searched("a", 10, 9.6, 11), searched("b", 14, 13.5, 15)], load).tied


@pytest.mark.parametrize(("answer", "passes"), [(8.8, True), (7.4, False)])
def test_the_gate_allows_for_the_searches_ranges_and_no_more(answer, passes):
    new, old = searched("new", answer, 0.96 * answer, 1.15 * answer), searched("old", 10, 9.6, 11.5)
    assert judge(new, Rules(baseline=old)).passed == passes


def test_a_stored_run_that_is_too_uncertain_passes_no_gate():
    new, old = (
        reading_of(name, [stage(8, speed, 100)], id=name) for name, speed in (("new", 185), ("old", 250))
    )
    old.result.best.throughput.uncertainty = 0.49
    assert old.result.verdict.trusted and not judge(new, Rules(baseline=old)).passed


def test_a_run_that_cannot_be_trusted_says_so_first_and_is_not_green():
    run = reading_of("a", [stage(8, 250, 100, marks=BUSY)])
    assert run.result.verdict.reasons[0] in verdict_lines(run.result)[0]
    page = report_page(run)
    assert page.index(run.result.verdict.reasons[0]) < page.index("8 users, 250")
    assert 'class="passed"' not in page + comparison_page(rank([run]))
    assert 'class="passed"' in report_page(reading_of("b"))


@pytest.mark.parametrize("rate", [9.5, None])
def test_the_command_for_a_stack_plans_that_load_with_the_settings_that_were_varied(rate):
    stack = {"name": "mine", "provider": "kubernetes", "varied": ["inference.maxNumSeqs"]}
    run = reading_of("a", stack=stack | {"config": {"inference": {"maxNumSeqs": 7}}})
    words = shlex.split(rate_command(run, rate))
    assert words[:3] == ["servefit", "run", "mine"]
    config = config_of(loadTest=LOAD_TEST | {"slo": {"ttftP95": "1s"}})
    variant = tuple(parse_axis(each)[0][0] for each in words[4::2])
    spec = plan_of(config | changes_for(config, variant)).spec
    test = json.loads(spec.load_test.model_dump_json(exclude_unset=True))
    assert spec.inference.max_num_seqs == 7
    assert (test.get("stages"), test.get("search")) == (
        ([{"rate": rate}], None) if rate else ([], {"by": "rate"})
    )


def test_the_command_for_a_bench_run_repeats_its_requests_and_targets():
    run = reading_of("a", workload={"prompts": {"promptTokens": 300}, "turns": 3})
    words = shlex.split(rate_command(run, 9.5))
    flags = dict(zip(words[3::2], words[4::2], strict=True))
    assert words[:3] == ["servefit", "bench", run.result.run.url]
    assert (flags["--rate"], flags["--turns"], flags["--prompt-tokens"].partition("-")[0]) == (
        "9.5",
        "3",
        "300",
    )
    assert "ttftP95=" in flags["--slo"] and "--users" not in flags
