"""docs/migrating.md and docs/serving.md say what the code does."""

import re

import pytest
from pydantic import BaseModel

from servefit.load.config.section import types_in
from servefit.plan.server.add_ons import VERSIONS
from servefit.spec.stack import Spec
from tests.plan.server.options import OPTIONS
from tests.plan.server.servers import LLAMA, TRITON, container_of, served
from tests.stacks import ROOT, plan_of

MIGRATING, SERVING = ((ROOT / "docs" / name).read_text() for name in ("migrating.md", "serving.md"))
ROWS = [line.split("|")[1:3] for line in MIGRATING.splitlines() if line.startswith("| ")]


def is_key(path, model=Spec):
    name, _, rest = path.replace("[0]", "").partition(".")
    field = next((each for each in model.model_fields.values() if each.alias == name), None)
    if field is None or not rest:
        return field is not None
    inner = [each for each in types_in(field.annotation) if isinstance(each, type)]
    return any(is_key(rest, each) for each in inner if issubclass(each, BaseModel))


def test_every_key_that_an_option_is_mapped_to_exists():
    keys = [key for _, ours in ROWS for key in re.findall("`(.+?)`", ours)]
    assert len(keys) > 80
    assert [key for key in [*keys, "inference.kserve.absent"] if not is_key(key)] == [
        "inference.kserve.absent"
    ]


def test_arenas_flags_are_those_of_the_option_table():
    mapped = {flag for theirs, _ in ROWS for flag in re.findall("`(--.+?)`", theirs)}
    assert mapped == {flag for option in OPTIONS for flag in re.findall(r"--\S+", option.flag)}


@pytest.mark.parametrize("keys", [{"engine": "vllm"}, {"engine": "sglang"}, {"engine": "tgi"}, TRITON, LLAMA])
def test_an_engines_row_is_what_is_planned(keys):
    plan = plan_of(served(keys))
    container, target = container_of(plan), plan.server.target
    port = container["ports"][0]["containerPort"]
    row = f"| `{keys['engine']}` | `{container['image']}` | {port} | `{target.health_path}` | `{target.protocol}`"
    assert row in SERVING


@pytest.mark.parametrize(("name", "version"), VERSIONS.items())
def test_an_add_ons_row_has_its_pinned_version(name, version):
    assert f"| `{name}` | {version.removeprefix('v')}" in SERVING
