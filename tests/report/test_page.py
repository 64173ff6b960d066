"""What the page says. tests/e2e/test_report_page.py has a browser show it."""

import pytest

from servefit.report.cost import RequiredLoad
from servefit.report.loaded import read_path
from servefit.report.page import comparison_page, report_page
from servefit.report.ranking import rank
from tests.report.results import (
    MARKUP,
    full_of_markup,
    knee,
    reading_of,
    replay_of_conversations,
    result_of,
    save,
    stage,
)


def test_failures_are_summed_by_cause_and_memory_is_set_against_the_prediction():
    def failing(users, count, gib):
        failures = [{"cause": "http_503", "count": count, "sample": "overloaded"}]
        server = {"gpu_memory_used_gib": {"mean": 1, "max": gib}, "kv_cache_capacity_tokens": 29_000}
        return stage(users, 50, 100, failures=failures, server=server)

    page = report_page(reading_of("a", [failing(1, 1000, 20.75), failing(2, 234, 19)]))
    for said in (">1,234<", ">1, 2<", "At most 20.00 GiB", "28,000", "20.75 GiB at the peak", "29,000"):
        assert said in page


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"stages": [], "status": "failed", "failure": "no GPU came"}, "no GPU came"),
        ({"stages": [stage(1, 0, 0, ttft_ms={}, tpot_ms={}, latency_ms={})]}, "No stage met the targets"),
        ({"slo": None, "server": None, "price": None}, "the fit of this server was not checked"),
    ],
)
def test_a_run_with_little_to_show_still_has_both_pages(changes, said):
    loaded = reading_of("bare", **changes)
    assert said in report_page(loaded)
    assert "bare" in comparison_page(rank([loaded], RequiredLoad(5)))


@pytest.mark.parametrize(
    "timeline",
    [b"", b"\xff\xfe", b"a,b\n1,2,3\n", b"x" * 200_000, b"stage,second,unix_time,in_flight\n9,0,0,1\n"],
    ids=["empty", "binary", "foreign", "one long cell", "another run's"],
)
def test_a_bad_timeline_costs_only_its_chart(tmp_path, timeline):
    save(tmp_path, result_of(knee()[:1], server=None))
    (tmp_path / "timeline.csv").write_bytes(timeline)
    page = report_page(read_path(tmp_path))
    assert "There is none." in page
    assert "Best load within the targets" in page


def test_a_long_timeline_is_thinned(tmp_path):
    save(tmp_path, result_of(), seconds=7200)
    assert len(report_page(read_path(tmp_path))) < 250_000


def test_markup_is_escaped():
    loaded = reading_of(MARKUP, **full_of_markup())
    for page in (report_page(loaded), comparison_page(rank([loaded, reading_of("other")]))):
        assert "&lt;script&gt;" in page
        assert "<script" not in page
        assert "<img" not in page


def test_a_replay_of_conversations_shows_its_course_and_its_turns():
    page = report_page(reading_of("a", [replay_of_conversations()]))
    for said in (
        "seconds into the replay",
        "began at 120 s",
        "was 910 ms",
        ">2 to 4<",
        ">61.5<",
        ">62%<",
        ">1,800<",
    ):
        assert said in page
