import json

import pytest

from servefit.cli.main import main
from servefit.problems import InputError
from servefit.runner.project import Project
from servefit.stackfile.file import read_stack_file
from servefit.stackfile.project import find_project

STACK = """config:
  servefit:cluster: {provider: kubernetes}
  servefit:resource: {instanceType: g2-standard-8}
  servefit:inference: {preset: qwen3-4b}
  servefit:loadTest: {image: example.com/locust:1, stages: [{users: 1}]}
"""


def project_with(folder, suffix, stack=STACK):
    (folder / f"Pulumi{suffix}").write_text("name: servefit\nruntime: python\nstackConfigDir: stacks\n")
    (folder / "stacks").mkdir()
    file = folder / f"stacks/Pulumi.mine{suffix}"
    file.write_text(stack)
    return file


@pytest.mark.parametrize("suffix", [".yaml", ".yml"])
def test_check_and_run_find_the_same_project(tmp_path, suffix):
    file = project_with(tmp_path, suffix)
    project = Project.find(tmp_path / "stacks")
    assert (project.file.stack_names, project.stack_file("mine")) == (["mine"], file)
    assert (read_stack_file(file).root, read_stack_file(file).warnings) == (project.root, ())


def test_a_project_file_must_be_a_mapping(tmp_path):
    (tmp_path / "Pulumi.yaml").write_text("- python\n")
    with pytest.raises(InputError) as raised:
        find_project(tmp_path)
    assert raised.value.problems[0].code == "not-a-project"


@pytest.mark.parametrize("key", ["headers", "apiKey", "hfToken"])
def test_an_encrypted_secret_passes_check_and_run(tmp_path, key):
    file = project_with(tmp_path, ".yaml", f"{STACK}  servefit:{key}: {{secure: 'v1:AAAA:BBBB'}}\n")
    assert main(["check", str(file)]) == 0
    assert Project.find(tmp_path).plan("mine").run


def test_a_kaito_workspace_is_recognised(tmp_path, capsys):
    file = tmp_path / "workspace.yaml"
    file.write_text(
        "apiVersion: kaito.sh/v1beta1\nkind: Workspace\nresource: {instanceType: Standard_NC24ads_A100_v4}\n"
    )
    assert main(["check", str(file), "--json"]) == 2
    (problem,) = json.loads(capsys.readouterr().out)["problems"]
    assert problem["code"] == "kaito-workspace" and "docs/migrating.md" in problem["message"]
