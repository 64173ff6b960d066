"""kaito-models.csv holds the figures of KAITO's model_catalog.yaml at its commit 056b8280."""

import csv
import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from servefit.catalog import Catalog, presets, read_model
from servefit.catalog.presets import FILE, StoredModel
from tests.catalog import fake_hub
from tests.stacks import ROOT

CATALOG = Catalog()
ROWS = json.loads(FILE.read_bytes())
KAITO = list(csv.DictReader(Path(__file__).with_name("kaito-models.csv").read_text().splitlines()))
KAITOS_FIRST = {
    **{"falcon-7b": 1, "falcon-7b-instruct": 1, "falcon-40b": 2, "falcon-40b-instruct": 2},
    **{"llama-2-7b": 1, "llama-2-7b-chat": 1, "llama-2-13b": 2, "llama-2-13b-chat": 2},
    **{"llama-2-70b": 8, "llama-2-70b-chat": 8},
}


@pytest.mark.parametrize("name", ROWS)
def test_a_preset_is_sourced_and_its_size_agrees_with_its_shape(name):
    row, preset = ROWS[name], CATALOG.preset(name)
    model = preset.model
    assert re.fullmatch(r"[a-z0-9][a-z0-9.-]*", name)
    assert re.fullmatch(r"[\w.-]+/[\w.-]+", model.repo)
    assert re.fullmatch(r"20\d\d-\d\d", row["read"])
    assert row["sources"]
    assert all(source.startswith("https://") for source in row["sources"])
    assert model.heads % model.kv_heads == 0
    assert not model.assumed
    bits = model.weights_gib * 2**33
    encoders = model.encoders.parameters if model.encoders else 0
    most = model.parameters + model.draft_parameters + encoders + model.table_parameters * model.tied
    if model.quantization:
        assert model.quantization.bits * model.parameters <= bits < 12 * most
    else:
        stored = 32 if model.model_type == "bert" else 16
        assert 0.99 * 16 * model.parameters < bits < 1.06 * stored * most
    if preset.quantizes:
        original = CATALOG.preset(preset.quantizes).model
        assert (model.layers, model.hidden, model.vocab) == (original.layers, original.hidden, original.vocab)
        assert model.weights_gib < 0.7 * original.weights_gib


def test_kaitos_first_presets_keep_their_gpu_counts_and_privacy():
    assert {name: CATALOG.preset(name).min_gpus for name in KAITOS_FIRST} == KAITOS_FIRST
    private = {name for name, preset in CATALOG.presets.items() if preset.private}
    assert private == {name for name in KAITOS_FIRST if name.startswith("llama")}


def test_every_model_of_kaito_has_a_preset_of_the_same_shape_and_size():
    by_repo = {preset.repo: preset.model for preset in CATALOG.presets.values()}
    for row in KAITO:
        model = by_repo[row["repo"]]
        shape = tuple(int(row[key]) for key in ("hidden", "layers", "heads", "context"))
        assert (model.hidden, model.layers, model.heads, model.max_context) == shape, row["repo"]
        if model.model_type != "gpt_oss":  # KAITO also counts a second copy of these weights
            assert model.weights_gib == pytest.approx(float(row["checkpoint_gib"]), abs=0.01), row["repo"]


def test_the_embedding_presets_and_no_others_generate_nothing():
    pooling = {name: preset.model.pooling for name, preset in CATALOG.presets.items() if preset.model.pooling}
    assert pooling == dict.fromkeys(filter(re.compile("embed|minilm|^e5-").search, ROWS), "embed")


def test_the_manual_counts_the_presets():
    assert f"There are {len(ROWS)} presets" in (ROOT / "docs/catalog.md").read_text()


def test_a_preset_is_read_only_when_it_is_used(monkeypatch):
    read, real = [], StoredModel.read
    monkeypatch.setattr(StoredModel, "read", lambda self, name: read.append(name) or real(self, name))
    unread = presets.shipped_presets.__wrapped__()
    assert all(preset.repo for preset in unread.values())
    assert unread["phi-4"].model is unread["phi-4"].model
    assert read == ["phi-4"]


@pytest.fixture
def refresh(server, tmp_path):
    file = tmp_path / "presets.json"
    file.write_bytes(FILE.read_bytes())
    environment = {
        "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
        "HF_HOME": str(tmp_path),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_TOKEN": fake_hub.TOKEN,
        "PYTHONPATH": str(ROOT),
    }

    def run(*arguments):
        command = [sys.executable, ROOT / "scripts/refresh_preset.py", "--file", file, *arguments]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        return done, file.read_text()

    return run


def test_the_script_adds_and_refreshes_a_preset_and_changes_no_other(refresh, monkeypatch, tmp_path):
    done, text = refresh("mine", "--repo", "org/gated", "--quantizes", "phi-4")
    assert done.stdout == "mine: 32 layers, 15.00 GiB.\n"
    assert text.startswith(FILE.read_text().removesuffix("\n}\n"))

    # The publisher's next revision names a draft layer that its index does not list.
    config = fake_hub.CONFIG | {"num_nextn_predict_layers": 1, "bos_token_id": 1}
    index = {"metadata": {"total_size": 16 * 2**30}, "weight_map": {"a": "1.safetensors"}}
    files = {"config.json": config, "model.safetensors.index.json": index}
    files["hf_quant_config.json"] = {"quantization": {"quant_algo": "FP8", "exclude_modules": ["lm_head"]}}
    folder = tmp_path / "copy"
    folder.mkdir()
    for name, document in files.items():
        monkeypatch.setitem(fake_hub.DOCUMENTS, name, document)
        (folder / name).write_text(json.dumps(document))
    monkeypatch.setitem(fake_hub.SHARDS, "1.safetensors", 16 * 2**30)
    for downloaded in tmp_path.glob("hub/*/*/*"):  # this server gives every revision the same commit
        downloaded.rename(tmp_path / f"old-{downloaded.name}")
    done, text = refresh("mine")
    assert done.stdout == "mine: 32 layers, 16.00 GiB (it was 15.00).\n"
    row = json.loads(text)["mine"]
    assert (row["quantizes"], row["sources"]) == ("phi-4", ["https://huggingface.co/org/gated"])
    assert "bos_token_id" not in row["config"]
    model = StoredModel(row).read("mine")
    assert model == replace(read_model(folder), name="mine", repo="org/gated", gated=True)
    assert (model.draft_layers, model.quantization.bits) == (0, 8)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["mine"], "give the Hugging Face id"),
        (["mine", "--repo", "org/missing"], "org/missing was not found"),
        (["phi-4", "--repo", "org/open"], "stacks expect phi-4 to serve microsoft/phi-4"),
    ],
)
def test_the_script_changes_nothing_when_it_fails(refresh, arguments, cause):
    done, text = refresh(*arguments)
    assert done.returncode
    assert cause in done.stderr
    assert "Traceback" not in done.stderr
    assert text == FILE.read_text()
