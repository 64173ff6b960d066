"""`servefit check`."""

import json
import subprocess
import sys

import pytest

from servefit.cli.main import main
from tests.stackfile.readings import Reading
from tests.stacks import SHIPPED, TOKEN

FITS = """\
config:
  servefit:cluster:
    provider: kubernetes
  servefit:resource: {instanceType: g2-standard-8}
  servefit:inference:
    preset: qwen2.5-7b-instruct
    maxModelLen: 4096
"""
MISFIT = FITS.replace("7b", "72b")
MISTYPED = FITS.replace("maxModelLen", "maxModelLength")


@pytest.fixture
def checked(tmp_path, capsys):
    def run(text):
        status = main(["check", "--json", str(Reading(text, None).write(tmp_path))])
        return status, json.loads(capsys.readouterr().out)

    return run


def test_a_stack_that_fits(checked):
    status, document = checked(FITS)
    assert (status, document["ok"], document["problems"], document["warnings"]) == (0, True, [], [])
    assert document["plan"]["pool"]["instance_type"] == "g2-standard-8"


@pytest.mark.parametrize(
    ("text", "status", "path"),
    [
        (MISFIT, 1, "resource.instanceType"),
        (MISTYPED, 2, "inference.maxModelLength"),
        (MISFIT + "    gguf: x.gguf\n", 2, "inference.gguf"),
        ("", 2, "inference"),
    ],
)
def test_a_misfit_alone_exits_with_1_and_any_bad_input_with_2(checked, text, status, path):
    exited, document = checked(text)
    assert (exited, document["ok"], document["plan"]) == (status, False, None)
    assert path in [problem["path"] for problem in document["problems"]]
    assert all(set(problem) == {"code", "path", "message"} for problem in document["problems"])


def test_several_files_are_all_told_and_the_worst_decides(tmp_path, capsys):
    files = [tmp_path / name for name in ("missing", "misfit", "fits")]
    files[1].write_text(MISFIT)
    files[2].write_text(FITS)
    assert main(["check", "--json", *map(str, files)]) == 2
    documents = json.loads(capsys.readouterr().out)
    assert [(each["file"], each["ok"]) for each in documents] == [(str(f), f.name == "fits") for f in files]
    assert main(["check", *map(str, files[1:])]) == 1
    said = capsys.readouterr().out
    assert f"{files[1]}: refused\n  error: resource.instanceType: " in said
    assert f"{files[2]}: ok\n  Server: qwen2.5-7b-instruct" in said


def test_a_folder_is_refused(tmp_path, capsys):
    assert main(["check", "--json", str(tmp_path)]) == 2
    assert [each["path"] for each in json.loads(capsys.readouterr().out)["problems"]] == [str(tmp_path)]


@pytest.mark.parametrize(
    ("text", "code", "fact"),
    [
        (FITS + "    labels: {v: 1.10}\n", "changed-text", "as 1.1"),
        (FITS + "    port: 01000\n", "changed-text", "512"),
        (FITS + "    annotations: {day: 2026-01-05}\n", "changed-text", "00:00:00 +0000 UTC"),
        (FITS + "  servefit:loadTest:\n", "empty-section", "loadTest"),
        (FITS + "servefit:loadTest: {}\n", "ignored-text", "loadTest"),
        (FITS.replace("config", "Config"), "ignored-text", "Config"),
        (FITS + "---\nconfig: {}\n", "ignored-text", "line 8"),
        (FITS + "environment: [shared]\n", "not-checked", "environment"),
        (FITS + f"  servefit:hfToken: {TOKEN}\n", "plain-secret", "hfToken"),
        (FITS.replace("  ", "\xa0\xa0"), "lookalike-character", "line 2, column 1"),
        (FITS.replace("preset: ", "preset:\xa0"), "lookalike-character", "line 6, column 12"),
        (FITS + "    annotations: {a: \u201cb\u201d}\n", "lookalike-character", "line 8"),
    ],
    ids=lambda text: text[-25:],
)
def test_what_pulumi_would_read_otherwise_than_meant_is_warned_of(checked, text, code, fact):
    assert any(each["code"] == code and fact in str(each) for each in checked(text)[1]["warnings"])


def test_a_number_in_another_spelling_and_typography_in_text_are_no_cause_for_a_warning(checked):
    more = "    gpuMemoryUtilization: 0.90\n    annotations: {a: 'b\xa0\u201cc\u201d'}  # d: \u201ce\u201d\n"
    assert checked(FITS.replace("4096", "4_096") + more)[1]["warnings"] == []


def test_a_stack_file_where_pulumi_does_not_look_is_warned_of(tmp_path, capsys):
    path = Reading(FITS, None).write(tmp_path)
    assert main(["check", str(path.rename(tmp_path / path.name))]) == 0
    assert str(path) in capsys.readouterr().out


@pytest.mark.parametrize(
    "line",
    [
        "  servefit:hfToken: {}",
        "  servefit:hfToken: '{}",
        "  servefit:hfToken:{}",
        "  servefit:hfToken:{}:",
        "  servefit:hfToken={}:",
        "  servefit:hfToken {}: 1",
        "  servefit:hfToken: *{}",
        "  servefit:hfToken: !{}",
        "  servefit:hfToken: {{{}}}",
        "  servefit:hfToken: [{}]",
        "  servefit:hfToken: {{value: {}}}",
        '  servefit:hfToken: "{}\\0"',
        "  servefit:hfTokn: {}",
        "  servefit:hfTokenFrom: {}",
        "  servefit:hfTokenFrom: {{token:{}}}",
        "  other:hfToken: {}",
        "servefit:hfToken: {}",
        "servefit:hfToken:{}:",
        "    hfToken: {}",
        "    env: [HF_TOKEN {}]",
        "    env: HF_TOKEN={}",
        "    env: {{HF_TOKEN={}}}",
        "    env: {{HF_TOKEN:{}}}",
        "    env: {{HF_TOKEN: [{}]}}",
        "    endpoint: https://user:{}@example.com",
    ],
)
def test_a_token_is_never_repeated_wherever_it_was_put(checked, line):
    _, document = checked(FITS + line.format(TOKEN) + "\n")
    assert document["problems"] or document["warnings"]
    assert TOKEN not in json.dumps(document)


def test_the_shipped_stacks_are_checked_without_a_slow_import():
    program = "import sys; from servefit.cli.main import main; print(main(sys.argv[1:]), *sys.modules)"
    done = subprocess.run([sys.executable, "-c", program, "check", *SHIPPED], capture_output=True, text=True)
    status, *modules = done.stdout.splitlines()[-1].split()
    slow = "azure gevent google grpc huggingface_hub jinja2 locust matplotlib numpy obstore pulumi rich tokenizers"
    assert status == "0"
    assert set(slow.split()) & set(modules) == set()
