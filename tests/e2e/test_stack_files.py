"""`servefit check` reads a stack file as the real Pulumi does."""

import json

import pytest

from servefit.problems import InputError
from servefit.stackfile.config import parse_config
from servefit.stackfile.file import ENCRYPTED, read_stack_file
from servefit.stackfile.pulumi_yaml import as_yaml
from tests.e2e.project import Project
from tests.stackfile.readings import ONLY_PULUMI_READS, READINGS, WORDS, Reading, decoded
from tests.stacks import SHIPPED, TOKEN

PROGRAM = """
import json, pathlib
from pulumi.runtime import config
given = config.get_config_env() | config.CONFIG.get()
pathlib.Path("given.json").write_text(json.dumps([given, list(filter(config.is_config_secret, given))]))
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project"))
    (project.folder / "__main__.py").write_text(PROGRAM)
    return project


def given_to_the_program(project):
    """The config and its secret keys, or None if Pulumi refuses the file."""
    file = project.folder / "given.json"
    file.unlink(missing_ok=True)
    process = project.start("preview")
    print(process.communicate(timeout=300)[0])
    assert file.exists() == (process.returncode == 0)
    return json.loads(file.read_text()) if file.exists() else None


def assert_read_alike(project):
    try:
        ours = decoded(read_stack_file(project.file).config)
    except InputError:
        ours = None
    given = given_to_the_program(project)
    assert ours == (given and decoded(given[0]))
    return ours


@pytest.mark.parametrize("reading", READINGS.values(), ids=READINGS)
def test_a_file_is_read_or_refused_alike(project, reading):
    reading.write(project.folder)
    assert (assert_read_alike(project) is None) == (reading.config is None)


@pytest.mark.parametrize("reading", ONLY_PULUMI_READS.values(), ids=ONLY_PULUMI_READS)
def test_the_known_differences_are_refusals(project, reading):
    with pytest.raises(InputError, match="line 2"):
        read_stack_file(reading.write(project.folder))
    assert decoded(given_to_the_program(project)[0]) == decoded(reading.config)


def test_the_shipped_stacks_are_read_alike(project):
    for file in SHIPPED:
        Reading(file.read_bytes(), {}).write(project.folder)
        assert assert_read_alike(project)


def test_a_file_that_servefit_writes_keeps_its_texts(project):
    config = {"a:b": list(WORDS), "a:c": [1e-5, "http://x/y?z"]}
    Reading(as_yaml({"config": config}), config).write(project.folder)
    assert json.loads(assert_read_alike(project)) == config


def test_a_stack_made_with_pulumi_config_set(project):
    Reading("", {}).write(project.folder)
    values = {
        "inference.preset": "qwen2.5-7b-instruct",
        "inference.gpuMemoryUtilization": "0.85",
        "inference.maxModelLen": "4096",
        "inference.env.DEBUG": "true",
        "inference.env.CODE": "010",
        "inference.engineVersion": "0.10",
        "resource.spot": "True",
        "loadTest.runId": "2026-01-05",
        "loadTest.stages[0].rate": "2.5",
        "loadTest.stages[0].duration": "2m",
        "maxHourlyUsd": "1.50",
    }
    settings = [f"--plaintext=servefit:{path}={value}" for path, value in values.items()]
    project.pulumi("config", "set-all", "--path", *settings)
    spec = parse_config(read_stack_file(project.file).config)
    assert assert_read_alike(project)
    assert (spec.inference.gpu_memory_utilization, spec.inference.max_model_len) == (0.85, 4096)
    assert (spec.inference.env, spec.inference.engine_version) == ({"DEBUG": "true", "CODE": "010"}, "0.10")
    assert (spec.resource.spot, spec.max_hourly_usd, spec.load_test.run_id) == (True, 1.5, "2026-01-05")
    assert (spec.load_test.stages[0].rate, spec.load_test.stages[0].duration) == (2.5, 120)


def test_the_same_keys_are_secret(project):
    Reading("config:\n  a:plain: {secure: x, other: y}\n", {}).write(project.folder)
    project.pulumi("config", "set", "--secret", "servefit:hfToken", TOKEN)
    project.pulumi("config", "set", "--secret", "--path", "servefit:inference.env.KEY", TOKEN)
    ours = read_stack_file(project.file)
    config, secret_keys = given_to_the_program(project)
    assert ours.secret_keys == set(secret_keys) == {"servefit:hfToken", "servefit:inference"}
    assert decoded(ours.config) == decoded(config).replace(TOKEN, ENCRYPTED)
