"""`servefit init`. tests/e2e/test_wheel.py follows the steps that it prints."""

import json
import re
import runpy
import shlex
from types import SimpleNamespace

import pytest

from servefit.cli import init
from servefit.cli.main import main
from servefit.plan.check import check
from servefit.stackfile.file import read_stack_file
from servefit.testing import run_program
from tests.stacks import ROOT

LOCAL = "stacks/Pulumi.local.yaml"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_project_builds_the_shipped_local_stack(tmp_path):
    assert main(["init", str(tmp_path)]) == 0
    file = read_stack_file(tmp_path / LOCAL)
    assert (file.config, file.warnings) == (read_stack_file(ROOT / LOCAL).config, ())
    program = run_program(file.config, main=lambda: runpy.run_path(str(tmp_path / "__main__.py")))
    shipped = run_program(file.config)
    assert program.one(":LoadRun")
    assert {each.urn for each in program.resources} == {each.urn for each in shipped.resources}
    assert program.outputs == shipped.outputs


def test_the_stack_file_points_editors_to_the_schema(tmp_path):
    main(["init", str(tmp_path)])
    (name,) = re.findall(r"^# yaml-language-server: \$schema=(.*)", (tmp_path / LOCAL).read_text())
    assert (tmp_path / "stacks" / name).read_bytes() == (
        ROOT / "servefit/spec/stack.schema.json"
    ).read_bytes()


@pytest.mark.parametrize(
    ("folder", "name"),
    [
        ("gpus", "gpus"),
        ("it's $my: café", "it-s-my-caf"),
        ("010", "010"),
        ("模型", "servefit"),
        ("a" * 200, "a" * 100),
    ],
    ids=lambda text: text[:10],
)
def test_any_folder_gives_a_project_name_that_pulumi_takes(tmp_path, monkeypatch, capsys, folder, name):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert main(["init", f"~/new/{folder}/"]) == 0
    assert check(tmp_path / "new" / folder / LOCAL).plan.stack.project == name
    (line,) = re.findall("^ +(cd .*)", capsys.readouterr().out, re.MULTILINE)
    assert shlex.split(line) == ["cd", str(tmp_path / "new" / folder)]


@pytest.mark.parametrize("name", [*init.SOURCES, "Pulumi.yml", "stacks"])
def test_a_file_in_the_way_stops_everything(tmp_path, capsys, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    assert main(["init", str(tmp_path)]) == 2
    assert name in capsys.readouterr().err
    assert contents(tmp_path) == {tmp_path / name: b"mine"}


def test_a_broken_link_is_not_written_through(tmp_path):
    (tmp_path / "requirements.txt").symlink_to("elsewhere")
    assert main(["init", str(tmp_path)]) == 2
    assert contents(tmp_path) == {}


def test_other_files_may_be_there(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    assert main(["init", "."]) == 0
    assert set(contents(tmp_path)) == {tmp_path / name for name in (*init.SOURCES, "notes.txt")}


@pytest.mark.parametrize(
    ("origin", "requirement"),
    [
        (None, "==1.2"),
        ({"url": "file:///a%20b/servefit.whl", "archive_info": {}}, " @ file:///a%20b/servefit.whl"),
        (
            {"url": "file:///src", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            " @ git+file://localhost/src@abc",
        ),
    ],
)
def test_the_project_requires_servefit_from_where_this_one_came(tmp_path, monkeypatch, origin, requirement):
    installed = SimpleNamespace(version="1.2", read_text=lambda _: origin and json.dumps(origin))
    monkeypatch.setattr(init, "distribution", lambda _: installed)
    main(["init", str(tmp_path)])
    assert (tmp_path / "requirements.txt").read_text().splitlines()[-1] == f"servefit[demo]{requirement}"
