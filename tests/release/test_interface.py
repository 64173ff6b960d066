"""What users wrote against a release, and the results that they stored with it."""

import json
import pkgutil
import re
import shutil

import pytest

from servefit.cli.main import main
from servefit.load.config.context import RunContext
from servefit.load.result import Result
from tests.release.observe import interface
from tests.release.released import RECORDS, REMOVED_NAMES, each_release
from tests.release.whole import lost


@each_release
@pytest.mark.parametrize("kind", ["config", "commands", "library"])
def test_every_name_is_still_there(commit, kind):
    released = json.loads((RECORDS / commit / "interface.json").read_text())[kind]
    gone = set(released) - set(interface()[kind])
    assert [name for name in gone if not re.fullmatch(REMOVED_NAMES, name)] == []


@each_release
def test_every_documented_import_works(commit):
    for name in json.loads((RECORDS / commit / "imports.json").read_text()):
        assert pkgutil.resolve_name(name)


@each_release
def test_a_result_opens_whole(commit):
    stored = json.loads((RECORDS / commit / "run/result.json").read_text())
    result = Result.model_validate(stored)
    context = {key: stored["run"].pop(key) for key in ("settings_hash", "stack", "server", "price")}
    assert lost(stored, result) == []
    assert lost(context, RunContext.of(result)) == []


@each_release
def test_a_stored_run_is_reported_and_compared(commit, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = shutil.copytree(RECORDS / commit / "run", tmp_path / "run")
    verdict = json.loads((run / "result.json").read_text())["verdict"]
    assert main(["report", "run"]) == 0
    assert f"{verdict['output_tokens_per_s']:.0f}" in capsys.readouterr().out
    assert list(run.glob("*.html"))
    shutil.copytree(run, tmp_path / "other")
    assert main(["compare", "run", "other"]) == 0
