"""What all commands share."""

import json
import os
import subprocess

import pytest

from servefit.cli import check
from servefit.cli.main import COMMANDS, main
from servefit.problems import InputError, Problem
from tests.cli.commands import SERVEFIT
from tests.stacks import SHIPPED


def exit_of(*words):
    with pytest.raises(SystemExit) as stop:
        main(words)
    return stop.value.code


def raising(error):
    def run(_args):
        raise error

    return run


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(capsys, command):
    assert exit_of(command, "--help") == 0
    assert f"usage: servefit {command}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "told"),
    [
        ([], "start a Pulumi project"),
        (["chekc"], "Did you mean check?"),
        (["check", "--json"], "STACK_FILE"),
        (["check", "a", "--other"], "--other"),
    ],
)
def test_bad_usage_exits_with_2_and_prints_only_to_standard_error(capsys, words, told):
    assert exit_of(*words) == 2
    out, err = capsys.readouterr()
    assert out == ""
    assert told in err


@pytest.mark.parametrize(("misfit", "status"), [(True, 1), (False, 2)])
def test_a_refusal_is_an_exit_status_and_with_json_a_document(monkeypatch, capsys, misfit, status):
    monkeypatch.setattr(check, "run", raising(InputError(Problem("a", "b", misfit, code="kind"))))
    assert main(["check", "any"]) == status
    assert capsys.readouterr() == ("", "a: b\n")
    assert main(["check", "any", "--json"]) == status
    document = {"ok": False, "problems": [{"code": "kind", "path": "a", "message": "b"}], "warnings": []}
    assert json.loads(capsys.readouterr().out) == document


def test_ctrl_c_gives_no_traceback(monkeypatch):
    monkeypatch.setattr(check, "run", raising(KeyboardInterrupt()))
    assert main(["check", "any"]) == 130


def test_a_closed_pipe_is_no_failure():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([SERVEFIT, "check", SHIPPED[0]], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_terminal_that_is_not_utf8_gives_no_traceback(tmp_path):
    env = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run([SERVEFIT, "check", "café"], cwd=tmp_path, env=env, capture_output=True)
    assert (done.returncode, done.stderr) == (2, b"")
    assert done.stdout.startswith(rb"caf\xe9: refused")
