import argparse
import base64
import json
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from servefit.cli import bench
from servefit.load.config.proxy import split_login
from servefit.problems import InputError
from servefit.spec.flags import flags_for
from tests.load.servers import openai, refusing, serving

URL = "http://127.0.0.1:8000"  # only parsed
SERVEFIT = Path(sys.executable).with_name("servefit")


def settings_of(words, url=URL):
    bench.add_arguments(parser := argparse.ArgumentParser())
    return bench.read_settings(parser.parse_args([url, *shlex.split(words)]))


@pytest.mark.parametrize(
    ("words", "workload"),
    [
        ("--prompt-tokens 2k-4K", {"prompts": {"promptTokens": {"min": 2000, "max": 4096}}}),
        ("--users 2,8", {"stages": [{"users": 2}, {"users": 8}]}),
        ("--users 8 --requests 9 --spawn-rate 2", {"stages": [{"users": 8, "requests": 9, "spawnRate": 2}]}),
        (
            "--rate 0.5,2 --duration 1m --arrivals Constant",
            {"stages": [{"rate": rate, "duration": "60s", "arrivals": "constant"} for rate in (0.5, 2)]},
        ),
        (
            "--search rate=2-50 --duration 9s --slo ttft_p95=500ms,tpotP95=50ms --slo max-error-rate=0.1",
            {
                "search": {"by": "rate", "min": 2, "max": 50, "duration": "9s"},
                "slo": {"ttftP95": "0.5s", "tpotP95": "0.05s", "maxErrorRate": 0.1},
            },
        ),
        (
            "--prompt-tokens 8-64 --output-tokens 5 --no-ignore-eos --seed 0",
            {
                "prompts": {
                    "promptTokens": {"min": 8, "max": 64},
                    "outputTokens": 5,
                    "ignoreEos": False,
                    "seed": 0,
                }
            },
        ),
        (
            "--protocol sax --sax-model /sax/a --best-of 2 --use-beam-search --no-stream --stop-timeout 0",
            {"saxModel": "/sax/a", "bestOf": 2, "useBeamSearch": True, "stream": False, "stopTimeout": "0s"},
        ),
    ],
)
def test_flags_mean_what_the_stack_files_keys_do(words, workload):
    given = settings_of(words).workload.model_dump(mode="json", exclude_defaults=True)
    assert {key: given.get(key) for key in workload} == workload
    assert ("stages" in given) != ("search" in given)
    assert settings_of(shlex.join(flags_for(given))).workload == settings_of(words).workload


@pytest.mark.parametrize(
    ("words", "flag", "hint"),
    [
        ("--duration 60", "--duration", "give a unit"),
        ("--users 0", "--users", "1"),
        ("--users 1,,2", "--users", "whole number"),
        ("--rate nan", "--rate", "number"),
        ("--rate 2 --spawn-rate 2", "bench", "--spawn-rate"),
        ("--prompt-tokens 64-8", "--prompt-tokens", "order"),
        ("--best-of 2", "--best-of", "--use-beam-search"),
        ("--best-of 2 --use-beam-search --engine llama.cpp", "--use-beam-search", "has no beam search"),
        ("--max-num-prompts 5", "bench", "give --prompts too"),
        ("--slo ttftP96=1s", "--slo", "ttftP9"),
        ("--slo ttftP95=500", "--slo", "give a unit"),
        ("--search users", "bench", "--slo"),
        ("--search users --slo ttftP95=1s --requests 5", "--search", "--duration"),
        ("--protocol grpc", "--protocol", "jetstream"),
        ("--users " + ",".join(["1"] * 41), "--users", "41 stages, and a run has at most 40"),
        ("--replay 2", "bench", "give --prompts too"),
        ("--replay 2 --prompts a.csv --requests 5", "bench", "follows its trace"),
        ("--replay 0 --prompts a.csv", "--replay", "0.001"),
        ("--turns 2 --protocol openai-completions", "--turns", "use openai-chat"),
        ("--rate 2 --think-time 1s", "bench", "--turns"),
        ("--batch-size 8", "--batch-size", "use openai-embeddings"),
        ("--protocol openai-embeddings --output-tokens 8", "--output-tokens", "writes no tokens"),
        ("--protocol openai-embeddings --slo ttftP95=1s", "--slo", "latencyP95"),
        ("--no-stream --slo firstAnswerP95=1s", "--slo", "streamed"),
        ("--extra-body {a:1}", "--extra-body", "is not JSON"),
        ("--extra-body []", "--extra-body", "object"),
        ("--extra-body '{\"a\":NaN}'", "--extra-body", "cannot be sent"),
        ("--extra-body '{\"max_tokens\":9}'", "--extra-body", "the output tokens"),
        ("--slo tpotP95=50ms,tpotP95=500ms", "--slo", "tpotP95"),
        ("--prompt-tokens 2x", "--prompt-tokens", "2k"),
        ("--workers 65", "--workers", "64"),
    ],
)
def test_an_error_names_the_flag(words, flag, hint):
    with pytest.raises(InputError) as raised:
        settings_of(words)
    (problem,) = raised.value.problems
    assert problem.path == flag
    assert hint in problem.message


@pytest.mark.parametrize("url", ["localhost:8000", "http://", "http://host:port", "https://me:secret@host"])
def test_a_bad_address_is_refused_without_being_shown(url):
    with pytest.raises(InputError, match="URL") as raised:
        settings_of("", url)
    assert "me:secret" not in str(raised.value)


@pytest.mark.parametrize(
    "header", ["s3cret", "X Team: s3cret", "A: s3cret\rB: 1", "A: s3creté", "Content-Length: s3cret"]
)
def test_a_bad_header_is_refused_without_being_shown(header):
    bench.add_arguments(parser := argparse.ArgumentParser())
    with pytest.raises(InputError, match="--header") as raised:
        bench.run(parser.parse_args([URL, "--header", header]))
    assert "s3cret" not in str(raised.value)


def run(url, words, folder):
    command = [SERVEFIT, "bench", url, "--users", "2", "--output-tokens", "3", *words.split()]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)


def test_the_table_and_the_files(tmp_path):
    with serving(openai) as server:
        done = run(server.url, "--requests 4 --out out --slo latencyP50=1m", tmp_path)
    assert (done.returncode, done.stdout.splitlines()[1].split()[:5]) == (0, ["1", "2", "users", "4", "0"])
    assert "Best load within the targets: 2 users" in done.stdout
    files = sorted(str(path.relative_to(tmp_path / "out")) for path in tmp_path.rglob("*.*"))
    assert files == ["requests/stage-00-part-0000.csv", "result.json", "timeline.csv"]


def test_a_missed_target_is_status_1_and_json_stands_alone(tmp_path):
    with serving(openai) as server:
        done = run(server.url, "--requests 4 --json --slo latencyP50=1us", tmp_path)
    assert (done.returncode, json.loads(done.stdout)["verdict"]["met"]) == (1, False)
    assert list(tmp_path.iterdir()) == []


def test_a_server_that_is_not_there_is_status_2_and_spares_the_last_result(tmp_path):
    (tmp_path / "result.json").write_text("earlier")
    with refusing() as url:
        done = run(url, "--out . --json", tmp_path)
    assert (done.returncode, json.loads(done.stdout)["ok"]) == (2, False)
    assert "cannot connect" in done.stderr
    assert (tmp_path / "result.json").read_text() == "earlier"


def test_a_result_that_cannot_be_stored_is_still_shown(tmp_path):
    def answer(request):
        if request.body:
            shutil.rmtree(tmp_path / "out", ignore_errors=True)
            (tmp_path / "out").touch()
        return openai(request)

    with serving(answer) as server:
        done = run(server.url, "--requests 1 --out out", tmp_path)
    assert (done.returncode, "Highest throughput" in done.stdout, "Cannot write" in done.stderr) == (
        2,
        True,
        True,
    )


def test_ctrl_c_prints_what_there_is():
    sending = threading.Event()

    def answer(request):
        if len(server.bodies) > 1:
            sending.set()
        return openai(request)

    with serving(answer) as server:
        command = [SERVEFIT, "bench", server.url, "--users", "1", "--duration", "2m"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            sending.wait(60)
            process.send_signal(signal.SIGINT)
            shown, _ = process.communicate()
    assert process.returncode == 130
    assert "Stage 1: it was interrupted" in shown


@pytest.mark.parametrize(
    "words",
    [
        *(
            f"--proxy {url}"
            for url in ("ann:s3cret@p:1", "socks5://ann:s3cret@p:1", "https://p:1", "http://p")
        ),
        "--proxy http://ann:s3cret@p:1/proxy.pac",
        "--proxy http://p:1 --protocol jetstream --request-type grpc",
    ],
)
def test_a_proxy_that_cannot_be_used_is_refused_without_its_password(words):
    with pytest.raises(InputError) as raised:
        settings_of(words)
    (problem,) = raised.value.problems
    assert problem.path == "--proxy" and "s3cret" not in problem.message


def test_a_proxys_login_may_hold_any_character():
    header = "Proxy-Authorization: Basic " + base64.b64encode("a@b:p:/@é".encode()).decode()
    assert split_login("http://a%40b:p:/@%C3%A9@p:1") == ("http://p:1", header)
