"""The pages of `servefit report` and `servefit compare`, in Chromium with no network."""

import pytest

from servefit.cli.main import main
from tests.e2e.browser import open_browser
from tests.report.results import (
    LIST_PRICE,
    MARKUP,
    experiment,
    full_of_markup,
    knee,
    replay_of_conversations,
    result_of,
    save,
)

CUT_OFF_LABELS = """[...e.querySelectorAll('text')].filter(label => {
  const inner = label.getBoundingClientRect(), outer = e.getBoundingClientRect();
  return ['left', 'top'].some(side => inner[side] < outer[side] - 1)
    || ['right', 'bottom'].some(side => inner[side] > outer[side] + 1);
}).map(label => label.textContent)"""


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with open_browser(tmp_path_factory.mktemp("profile")) as tab:
        yield tab


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder, stages = tmp_path_factory.mktemp("pages"), knee()
    stages[2]["failures"] = [{"cause": "http_503", "count": 17, "sample": "overloaded"}]
    stages[2]["server"] = {"gpu_memory_used_gib": {"mean": 20, "max": 20.6}}
    l4 = save(folder / "l4", result_of(stages))
    a100 = save(folder / "a100", result_of(knee(5), price=LIST_PRICE | {"usd_hour": 3.6}))
    markup = save(folder / "<i>markup", result_of(**full_of_markup()))
    twenty = [save(folder / name, result) for name, result in experiment(20).items()]
    replay = save(folder / "replay", result_of([replay_of_conversations()]))
    commands = {
        "twenty runs": ["compare", *twenty, "--rate", "50"],
        "gated replay": ["report", replay, "--require-rate", "2"],
        "report": ["report", l4],
        "comparison": ["compare", l4, a100, "--rate", "50"],
        "report of markup": ["report", markup],
        "comparison of markup": ["compare", markup, l4],
    }
    for name, words in commands.items():
        assert main([*words, "--html", str(folder / f"{name}.html")]) == 0
    return {name: folder / f"{name}.html" for name in commands}


def test_the_report_shows_the_verdict_first_and_then_the_evidence(tab, pages):
    tab.show(pages["report"])
    sections = [
        "verdict",
        "workload",
        "latency",
        "stages",
        "percentiles",
        "timeline",
        "memory",
        "failures",
        "repeat",
    ]
    assert tab.each("section", "e.id") == sections
    assert tab.each(".tile b") == ["8 users", "250.0", "$1.00", "Yes"]
    assert "on demand, us-central1, 2026-08-01" in tab.each("#verdict")[0]
    assert {"p95 target, 500 ms", "p95 target, 50 ms"} < set(tab.each("#latency text", "e.textContent"))
    assert tab.each("#percentiles td.bad") == ["3,000"]
    assert {"1 user", "8 users", "32 users"} < set(tab.each("#timeline text", "e.textContent"))
    assert {"predicted", "observed peak", "20.60"} < set(tab.each("#memory text", "e.textContent"))
    assert tab.each("#failures td") == ["http_503", "17", "3", "overloaded"]
    assert "seed: 7" in tab.each("#repeat pre")[0]


def test_the_comparison_ranks_the_runs_and_overlays_their_curves(tab, pages):
    tab.show(pages["comparison"])
    assert tab.each("section", "e.id") == [
        "verdict",
        "workload",
        "warnings",
        "bars",
        "ranking",
        "latency",
        "runs",
    ]
    assert tab.each("h1")[0].startswith(
        "Rent at least 4 x g2-standard-8 (L4) as in run a100 for $10,512 a month"
    )
    assert tab.each("#ranking td:nth-child(2)") == ["a100", "l4"]
    cheaper, other = tab.each(".fill", "e.getBoundingClientRect().width")
    assert cheaper / other == pytest.approx(14.4 / 18, abs=0.01)
    legend = set(tab.each(".legend b", "getComputedStyle(e).color"))
    charts = tab.each("#latency svg", "[...e.querySelectorAll('path')].map(p => getComputedStyle(p).stroke)")
    assert (len(legend), len(charts)) == (2, 3)
    assert all(legend < set(strokes) for strokes in charts)


@pytest.mark.parametrize(("width", "media"), [(1280, "screen"), (375, "screen"), (700, "print")])
@pytest.mark.parametrize(
    "name", ["report", "gated replay", "twenty runs", "report of markup", "comparison of markup"]
)
def test_a_page_needs_no_other_file_and_fits_the_screen(tab, pages, name, width, media):
    tab.show(pages[name], width, media=media)
    assert (tab.requests, tab.complaints) == ([pages[name].as_uri()], [])
    assert tab.evaluate("document.documentElement.scrollWidth") == width
    assert not any(tab.each(".cards", "e.scrollWidth > e.parentNode.clientWidth")) or "markup" in name
    assert min(tab.each("svg", "e.getBoundingClientRect().height")) > 60
    assert not any(tab.each("svg", CUT_OFF_LABELS))


@pytest.mark.parametrize(
    ("name", "places"),
    [
        ("report of markup", ["main > p", "#verdict", "#stages", "#failures", "#repeat dl"]),
        ("comparison of markup", ["#ranking", "#warnings", "#runs"]),
    ],
)
def test_markup_stays_text_even_without_the_policy(tab, pages, name, places):
    tab.show(pages[name], policy=False)
    assert tab.each("script, img, i") == []
    assert tab.evaluate("document.title").endswith("· servefit")
    assert [place for place in places if MARKUP not in tab.each(place)[0]] == []
