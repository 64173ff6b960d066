import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from servefit.load.store import open_bucket
from servefit.problems import InputError
from servefit.report import export, terminal
from servefit.report.cost import RequiredLoad
from servefit.report.gate import Rules, judge
from servefit.report.loaded import MAX_FILE_BYTES, parse
from servefit.report.ranking import rank
from servefit.runner.find import find_results
from tests.report.results import knee, reading_of, replay_of_conversations, result_of, save
from tests.stacks import codes_of

RESULT = result_of([*knee(), replay_of_conversations()])
TEXT = RESULT.model_dump_json()
BASELINE = reading_of("old", [*knee(), replay_of_conversations()], id="old")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def errors_of(*sources, prices=()):
    with pytest.raises(InputError) as raised:
        find_results(sources, prices)
    assert raised.value.exit_status == 2
    return raised.value.problems


def changed(steps, value):
    document = parent = json.loads(TEXT)
    for step in steps[:-1]:
        parent = parent[step]
    parent[steps[-1]] = value
    return json.dumps(document).encode()


@pytest.mark.parametrize("source", ["l4", "l4/", "./l4/result.json"])
def test_a_folder_or_its_file(source):
    save("l4", result_of())
    (loaded,) = find_results([source])
    assert (loaded.name, loaded.result.best.load.users, len(loaded.timeline())) == ("l4", 8, 15)


def test_a_bucket_gives_its_latest_run_and_a_prefix_its_own(tmp_path):
    bucket = tmp_path.as_uri()
    first = save(bucket, result_of(id="first"))
    save(bucket, result_of(knee()[:1], id="second"))
    found = find_results([bucket, first])
    assert [(each.name, len(each.timeline())) for each in found] == [("second", 5), ("first", 15)]


def test_an_azure_bucket_is_read_with_the_login_of_az(tmp_path, monkeypatch):
    (tmp_path / "az").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    bucket = open_bucket("az://results@account.blob.core.windows.net/runs")  # opens no connection
    assert bucket.config["use_azure_cli"] == "true"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "saved.json").write_text(json.dumps(json.loads(TEXT), indent=2), encoding, newline="\r\n")
    assert find_results(["saved.json"])[0].result == RESULT


def test_keys_of_a_later_release_are_kept():
    assert parse("a", "a", changed(["stages", 0, "watts"], 300)).result.stages[0].watts == 300


@pytest.mark.parametrize(
    ("content", "code", "named"),
    [
        (b"", "not-a-result", "JSON"),
        (TEXT[:500].encode(), "not-a-result", "JSON"),
        (b"\x89PNG\r\n\x1a\n\xff", "not-a-result", "JSON"),
        (b"<!DOCTYPE html>", "not-a-result", "JSON"),
        (b"[" * 100_000, "not-a-result", "JSON"),
        (b" " * (MAX_FILE_BYTES + 1), "too-large", "4 MiB"),
        (b"[]", "not-a-result", "top level"),
        (b'{"benchmarks": []}', "not-a-result", "(run:"),
        (changed(["schema_version"], 2), "newer-format", "servefit"),
        (changed(["stages", 1, "throughput"], "fast"), "not-a-result", "stages.1.throughput"),
        (changed(["run", "price"], {"usd_hour": "cheap"}), "not-a-result", "usd_hour"),
        (changed(["run", "workload", "slo"], {"ttftP95": "soon"}), "not-a-result", "ttftP95"),
        (changed(["stages"], []), "damaged-result", "stages"),
        (changed(["stages", 1, "load"], {}), "damaged-result", "stage 2"),
        (changed(["stages", 1, "ttft_ms", "p95"], float("nan")), "damaged-result", "p95"),
        (changed(["run", "price", "usd_hour"], "inf"), "damaged-result", "usd_hour"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_or_foreign_file_is_refused_with_its_name_and_the_cause(tmp_path, content, code, named):
    (tmp_path / "given.json").write_bytes(content)
    (error,) = errors_of("given.json")
    assert (error.code, error.path, named in error.message) == (code, "given.json", True)


def places_in(value, steps=()):
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for step, child in children:
        yield (*steps, step)
        yield from places_in(child, (*steps, step))


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(list(places_in(json.loads(TEXT)))),
    st.sampled_from([None, "nan", "\ud800", [], {}, -1, 0, 1e308, 10**400, 1e-320]),
)
def test_a_result_with_any_value_changed_is_shown_or_refused(steps, value):
    with contextlib.suppress(InputError):
        loaded = parse("a", "a", changed(steps, value))
        ranking = rank([loaded], RequiredLoad(50))
        terminal.show_result(loaded, RequiredLoad(50))
        with contextlib.suppress(InputError):
            judge(loaded, Rules(BASELINE, rate=1, users=1))
        with contextlib.suppress(InputError):
            judge(BASELINE, Rules(loaded))
        terminal.show_ranking(ranking)
        assert json.loads(json.dumps(export.comparison(ranking), allow_nan=False))["runs"][0]["name"] == "a"
        assert export.stages_csv([loaded]).encode().count(b"\n") == len(loaded.result.stages) + 1


def test_all_that_cannot_be_found_is_named_at_once(tmp_path):
    save("results/l4", result_of())
    (tmp_path / "bucket").mkdir()
    bucket = (tmp_path / "bucket").as_uri()
    errors = errors_of("nowhere", "results", bucket, "x" * 5000, "nosuch://bucket")
    assert [(each.code, each.path) for each in errors] == [
        ("unknown-run", "nowhere"),
        ("unreadable-file", "results/result.json"),
        ("unreadable-file", bucket),
        ("unknown-run", "x" * 5000),
        ("unreadable-file", "nosuch://bucket"),
    ]
    assert "results/l4" in errors[1].message


def test_a_path_that_is_too_long_is_refused():
    assert codes_of(errors_of("./" + "x" * 5000)) == {("unreadable-file", "x" * 5000)}


def test_runs_of_the_same_name_are_told_apart_by_their_paths():
    for folder in ("monday/l4", "friday/l4"):
        save(folder, result_of())
    assert [each.name for each in find_results(["monday/l4", "friday/l4"])] == ["monday/l4", "friday/l4"]


def test_a_price_for_one_run_overrides_a_price_for_all():
    for folder in "ab":
        save(folder, result_of())
    found = find_results(["a", "b"], ["a=$1.80", "0.45"])
    assert [each.usd_per_million for each in found] == pytest.approx([2, 0.5])
    (error,) = errors_of("a", "b", prices=["c=1"])
    assert (error.code, error.path, "a, b" in error.message) == ("unknown-run", "--usd-hour", True)
    for text in ("0,85", "0", "-1", "nan", ""):
        assert codes_of(errors_of("a", prices=[text])) == {("invalid-value", "--usd-hour")}
