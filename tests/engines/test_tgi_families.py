import json

import pytest

from servefit.catalog import Catalog
from servefit.cli.main import main
from servefit.spec.units import GIB
from tests.plan.server.servers import served
from tests.stacks import errors_in, plan_of

LACKS = ("engine-lacks-model", "inference.engine")
A100 = {"instanceType": "a2-ultragpu-1g"}


@pytest.mark.parametrize(
    "preset", ["qwen3.5-4b", "gemma-4-e4b-instruct", "mistral-small-3.1-24b-instruct", "qwen3-8b-awq"]
)
def test_what_tgi_cannot_load_is_refused_and_ranked_nowhere(preset, capsys):
    assert LACKS in errors_in(served({"engine": "tgi", "preset": preset}, resource=A100))
    assert main(["fit", preset, "--engine", "tgi", "--json"]) == 1
    assert not json.loads(capsys.readouterr().out)["machines"]


@pytest.mark.parametrize("preset", ["qwen2.5-7b-instruct-awq", "qwen3-8b", "gemma-3-4b-instruct"])
def test_its_own_families_and_those_of_its_transformers_pass(preset):
    assert plan_of(served({"engine": "tgi", "preset": preset}, resource=A100)).compute.verdict.fits


def own_model(folder, **config):
    model = Catalog().preset("qwen2.5-7b-instruct").model
    (folder / "config.json").write_text(json.dumps(dict(model.checkpoint.config) | config))
    index = {"metadata": {"total_size": int(model.weights_gib * GIB)}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return {"engine": "tgi", "preset": None, "model": str(folder), "weightsPath": "/weights"}


def test_a_family_with_its_own_code_needs_the_users_trust(tmp_path):
    keys = own_model(tmp_path, model_type="internlm2", auto_map={"AutoModelForCausalLM": "code.Model"})
    assert errors_in(served(keys, resource=A100)) == {("needs-remote-code", "inference.extraArgs")}
    assert plan_of(served(keys | {"extraArgs": ["--trust-remote-code"]}, resource=A100)).compute.verdict.fits


def test_a_family_that_only_transformers_runs_stays_on_one_gpu(tmp_path):
    keys = own_model(tmp_path, model_type="stablelm") | {"tensorParallel": 2}
    assert LACKS in errors_in(served(keys, resource={"instanceType": "a2-ultragpu-2g"}))
