import argparse
import json
import re
import sys
from urllib.parse import parse_qs, urlsplit

import pytest

from servefit.cli import traffic
from servefit.load.traffic import files
from servefit.problems import InputError
from tests.load.servers import Refused, refusing, serving
from tests.stacks import codes_of

START = 1_772_442_000  # 2026-03-02 09:00 UTC
# Two hours at a request every ten seconds, and ten minutes of the second at one every second.
TIMES = [at for at in range(7200) if at % 10 == 0 or 4200 <= at < 4800]


@pytest.fixture
def command(capsys):
    def run(*words):
        traffic.add_arguments(parser := argparse.ArgumentParser())
        assert traffic.run(parser.parse_args(list(map(str, words)))) == 0
        printed = capsys.readouterr()
        return json.loads(printed.out) if "--json" in words else printed

    return run


@pytest.fixture
def log(tmp_path):
    rows = (f"{START + at},{n // 2},{400 + n % 2 * 200},{n % 2 * 400},30" for n, at in enumerate(TIMES))
    (path := tmp_path / "log.csv").write_text("\n".join(["created,session,isl,cached_tokens,osl", *rows]))
    return path


def test_it_says_what_a_log_holds(command, log):
    read = command(log, "--json")
    assert (read["requests"], read["sessions"], read["reusable_share"]) == (1260, 630, 0.4)
    assert (read["prompt_tokens"]["mean"], read["prompt_tokens"]["max"], read["output_tokens"]["p50"]) == (
        500,
        600,
        30,
    )
    assert (read["peak_rate"], read["peak_start"]) == (1, "2026-03-02 10:10:00")
    assert [hour["requests"] for hour in read["by_hour"]] == [360, 900]
    assert list(map(len, re.findall("#+", command(log).out))) == [16, 40]


def test_a_long_log_has_a_line_for_each_day(command, tmp_path):
    (path := tmp_path / "log.csv").write_text(
        "time,isl\n" + "".join(f"{START + 3600 * n},9\n" for n in range(50))
    )
    days = re.findall(r"2026-03-0\d  ([ @]{24})", command(path).out)
    assert days == [" " * 9 + "@" * 15, "@" * 24, "@" * 11 + " " * 13]


def test_a_window_is_written_as_a_trace(command, log, tmp_path):
    window = command(log, "--busiest", "10m", "--out", out := tmp_path / "peak.jsonl.gz", "--json")
    assert (window["requests"], window["left_out"]) == (600, {"outside the window": 660})
    assert command(out, "--json") | {"left_out": 0} == window | {"left_out": 0, "notes": []}


def test_a_file_of_prompts_has_no_rate(command, tmp_path):
    (path := tmp_path / "p.txt").write_text("one two\nsix ten\n")
    read = command(path, "--json")
    assert (read["requests"], read["peak_rate"], read["output_tokens"]["mean"]) == (2, None, None)
    assert "#" not in command(path).out


def test_only_a_terminal_shows_progress(command, log, monkeypatch):
    monkeypatch.setattr(files, "PROGRESS_AFTER_S", 0)
    assert not command(log).err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert re.search(r"log\.csv \[#+-*\] +\d+%", command(log).err)


@pytest.mark.parametrize(
    ("words", "code", "path"),
    [
        ("--busiest 10", "invalid-value", "--busiest"),
        ("--columns size=n", "invalid-value", "--columns"),
        ("--time-unit h", "invalid-value", "--time-unit"),
        ("--range 1h", "invalid-value", "--range"),
        ("--out trace.csv", "invalid-value", "--out"),
        ("--out /absent/trace.jsonl", "unreadable-traffic", "traffic"),
        ("--start 3h", "unreadable-traffic", "traffic"),
    ],
)
def test_bad_input(command, log, words, code, path):
    with pytest.raises(InputError) as raised:
        command(log, *words.split())
    assert codes_of(raised.value.problems) == {(code, path)}


def sglang_behind_prometheus(request):
    """Two requests a second for 100s, scraped every 10s, from a server that restarts halfway."""
    asked = {key: value[0] for key, value in parse_qs(urlsplit(request.path).query).items()}
    each = {
        "num_requests_total": 2,
        "prompt_tokens_total": 600,
        "generation_tokens_total": 90,
        "cached_tokens_total": 150,
    }
    rate = next(
        (rate for name, rate in each.items() if f'"sglang[:_]{name}",job="a"' in asked["query"]), None
    )
    if "step" in asked:
        times = range(int(asked["start"]), int(asked["end"]) + 1, int(asked["step"]))
    else:
        times = range(START, START + 101, 10)

    def counter(at):
        seconds = min(at - START, 100) // 10 * 10
        return str(rate * (seconds if seconds <= 50 else seconds - 50))

    series = {
        "metric": {"model_name": "m"},
        "values": [[at, counter(at)] for at in times if rate and at >= START],
    }
    return {"status": "success", "data": {"result": [series] if rate else []}}


def test_a_trace_from_counters_alone(command, monkeypatch):
    monkeypatch.setenv("PROMETHEUS_TOKEN", "s3cret")
    with serving(sglang_behind_prometheus) as server:
        read = command(
            server.url, "--selector", '{job="a"}', "--range", "10m", "--end", START + 200, "--json"
        )
    assert (read["requests"], read["prompt_tokens"]["mean"], read["output_tokens"]["mean"]) == (200, 300, 45)
    assert (read["reusable_share"], read["mean_rate"]) == (0.25, pytest.approx(2, rel=0.03))
    assert {request.headers["Authorization"] for request in server.requests} == {"Bearer s3cret"}


def denied(request):
    raise Refused(401, f"bad {request.headers['Authorization']}")


@pytest.mark.parametrize("answer", [denied, lambda _: "<html>", lambda _: {"data": {"result": []}}, None])
def test_a_server_that_gives_no_traffic(command, monkeypatch, answer):
    monkeypatch.setenv("PROMETHEUS_TOKEN", "s3cret")
    with serving(answer) if answer else refusing() as server, pytest.raises(InputError) as raised:
        command(server.url if answer else server)
    assert codes_of(raised.value.problems) == {("unreadable-traffic", "traffic")}
    assert "s3cret" not in str(raised.value)
