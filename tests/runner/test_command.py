"""Real signals, and a script in Pulumi's place."""

import contextlib
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from pulumi import automation

from servefit.problems import InputError
from servefit.runner.project import Project, cause_of

SCRIPT = f"""#!{sys.executable} -S
import os, signal, sys, time
if "version" in sys.argv:
    print("v3.260.0")
    sys.exit()
if "cancel" in sys.argv:
    open("cancelled", "w").write(sys.argv[-1])
    sys.exit()
if "killed" in sys.argv:
    os.kill(os.getpid(), signal.SIGKILL)
if "fail" in sys.argv:
    print("Updating\\n\\nDiagnostics:\\n  stack:\\n    error: update failed")
    print("    error: Resource monitor has terminated, shutting down\\n")
    print("  pool:\\n    error: no stock\\n    in the zone\\n\\nResources: 1")
    sys.exit(1)
got = []
signal.signal(signal.SIGINT, lambda *_: got.append(1))
print("own session", os.getsid(0) == os.getpid(), flush=True)
deadline = time.time() + 30
while "up" in sys.argv and not got and time.time() < deadline:
    time.sleep(0.01)
print("working", flush=True)
time.sleep(0.7)
print("signals", len(got))
open("ended", "w").write(str(len(got)))
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "Pulumi.yaml").write_text("name: any")
    (tmp_path / "pulumi").write_text(SCRIPT)
    (tmp_path / "pulumi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    return Project.find(tmp_path)


@pytest.mark.parametrize(
    ("verb", "ending", "passed_on"),
    [("up", signal.SIGINT, 1), ("up", signal.SIGTERM, 1), ("destroy", signal.SIGINT, 0)],
)
def test_an_update_is_asked_to_stop_once_and_a_destroy_never(project, verb, ending, passed_on):
    said = []

    def interrupt(line):
        said.append(line)
        if line.startswith(("own session", "working")):
            os.kill(os.getpid(), ending)

    with project.command.catching_signals():
        project.pulumi(verb, on_output=interrupt)
    assert {"own session True", f"signals {passed_on}"} <= set(said)
    assert project.command.signals


def test_the_cause_is_the_first_error_that_says_why(project):
    with pytest.raises(automation.CommandError) as failed:
        project.pulumi("fail")
    assert cause_of(failed.value) == "no stock in the zone"


def test_a_missing_pulumi_is_named(project):
    (project.root / "pulumi").unlink()
    with pytest.raises(InputError, match="pulumi: is not on PATH"):
        project.pulumi("up")


def test_the_lock_of_a_killed_update_is_taken_away(project):
    with pytest.raises(automation.CommandError):
        project.pulumi("up", "--stack", "killed")
    assert (project.root / "cancelled").read_text() == "killed"


def test_a_limit_that_is_reached_stops_an_update_as_a_signal_does(project):
    said = []
    project.command.limit_reached = lambda: "own session True" in said
    project.pulumi("up", on_output=said.append)
    assert said[-1] == "signals 1"


@pytest.mark.parametrize(("verb", "passed_on"), [("up", 1), ("destroy", 0)])
def test_pulumi_ends_in_good_order_when_the_run_is_killed(project, verb, passed_on):
    code = f"from servefit.runner.project import Project; Project.find().pulumi('{verb}', on_output=print)"
    with subprocess.Popen([sys.executable, "-uc", code], cwd=project.root, stdout=subprocess.PIPE) as run:
        assert run.stdout.readline().startswith(b"own session")
        while len(left := psutil.Process(run.pid).children()) < 2:
            time.sleep(0.01)
        run.kill()
    deadline = time.monotonic() + 20
    while any(map(is_alive, left)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(is_alive, left))
    assert (project.root / "ended").read_text() == str(passed_on)


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
