import json
import subprocess
import sys

import pytest

from servefit.catalog.tables import FOLDER
from servefit.cli.main import main

LLAMA = "llama-3.1-8b-instruct"


@pytest.fixture
def fit(capsys, monkeypatch):
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)

    def run(words):
        status = main(["fit", *words.split()])
        return status, *capsys.readouterr()

    return run


def test_a_fit_as_json(fit):
    status, out, err = fit(f"{LLAMA} --gpu l4 --max-model-len 8192 --json")
    verdict = json.loads(out)
    assert (status, err, verdict["fits"], verdict["problems"], verdict["warnings"]) == (0, "", True, [], [])
    assert verdict["weights_gib_per_gpu"] == pytest.approx(14.99, abs=0.01)
    assert verdict["kv_tokens"] == pytest.approx(verdict["kv_gib_per_gpu"] * 8192, rel=0.01)


@pytest.mark.parametrize(("written", "length"), [("8k", 8000), ("8K", 8192), ("auto", 16384), ("-1", 16384)])
def test_a_context_may_be_written_as_in_vllm(fit, written, length):
    status, out, _ = fit(f"{LLAMA} --gpu L4 --max-model-len={written} --json")
    assert (status, json.loads(out)["launch"]["max_model_len"]) == (0, length)


def test_every_flag_reaches_the_launch(fit):
    launch = {"engine": "vllm", "engine_version": "0.19.0", "max_model_len": 1000, "dtype": "float16"}
    launch |= {
        "kv_cache_dtype": "fp8",
        "quantization": "fp8",
        "gpu_memory_utilization": 0.8,
        "max_num_seqs": 7,
    }
    launch |= {"max_num_batched_tokens": 512, "tensor_parallel": 2, "pipeline_parallel": 4}
    flags = " ".join(f"--{key.replace('_', '-')} {value}" for key, value in launch.items())
    verdict = json.loads(fit(f"{LLAMA} --gpu L4 --gpus 4 --nodes 2 {flags} --enforce-eager --json")[1])
    assert verdict["launch"] == launch | {"enforce_eager": True, "features": {}}
    assert (verdict["fits"], verdict["nodes"]) == (True, 2)


def test_a_misfit_shows_the_arithmetic_and_suggestions_in_flags(fit):
    status, out, _ = fit(f"{LLAMA} --instance-type g2-standard-8 --max-model-len 131072")
    assert status == 1
    assert "does not fit g2-standard-8 (1 x L4)" in out
    assert "20.27 GiB usable of 22.04 - 14.99 weights" in out
    assert "Shorten the context: --max-model-len" in out
    assert "█" not in out


@pytest.mark.parametrize(("length", "mark"), [(8192, "·"), (131072, "20.3 GiB usable")])
def test_a_terminal_gets_a_bar(fit, monkeypatch, length, mark):
    monkeypatch.setenv("FORCE_COLOR", "1")
    out = fit(f"{LLAMA} --gpu L4 --max-model-len {length}")[1]
    assert "█" * 20 in out
    assert mark in out


def test_without_a_machine_all_are_ranked(fit):
    status, out, _ = fit(f"{LLAMA} --cloud gcp --json")
    assert status == 0
    assert json.loads(out)["machines"][0]["instance_type"] == "g2-standard-4"
    assert "g2-standard-4" in fit(f"{LLAMA} --instance-type auto")[1]


def test_when_no_machine_fits_it_says_why(fit):
    status, out, _ = fit("phi-2 --max-model-len 4096")
    assert status == 1
    assert "more than the 2,048 tokens" in out


def test_a_folder_and_the_id_of_a_preset_give_the_presets_answer(fit, tmp_path):
    row = json.loads((FOLDER / "presets.json").read_bytes())[LLAMA]
    (tmp_path / "config.json").write_text(json.dumps(row["config"]))
    index = {"metadata": {"total_size": round(row["checkpoint_gib"] * 2**30)}, "weight_map": {}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    assert len({fit(f"{model} --gpu L4 --json") for model in (LLAMA, tmp_path, row["repo"])}) == 1


def test_an_unknown_architecture_never_fits(fit, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "mamba"}')
    (tmp_path / "model.safetensors").write_text("weights")
    status, _, err = fit(f"{tmp_path} --gpu H200")
    assert status == 2
    assert "cannot be sized" in err


@pytest.mark.parametrize(
    ("words", "path", "cause"),
    [
        ("--gpu H100", "--gpu", "H100-NVL-94GB"),
        ("--gpus 2", "--gpus", "together with --gpu"),
        ("--gpu L4 --gpus 0", "--gpus", "from 1 to"),
        ("--instance-type g2-standart-8", "--instance-type", "Did you mean g2-standard-8?"),
        ("--instance-type Standard_NC12s_v3", "--instance-type", "retired. Use Standard_NC40ads_H100_v5"),
        ("--gpu L4 --gpu-memory-utilization 90", "--gpu-memory-utilization", "most 1"),
        ("--max-model-len -2", "--max-model-len", "above 0"),
        ("--nodes 0", "--nodes", "least 1"),
        ("--dtype int8", "--dtype", "bfloat16"),
    ],
)
def test_bad_input_exits_2(fit, words, path, cause):
    status, out, err = fit(f"{LLAMA} {words} --json")
    assert status == 2
    assert [problem["path"] for problem in json.loads(out)["problems"]] == [path]
    assert cause in err


def test_a_preset_loads_no_slow_library():
    call = f"main(['fit', '{LLAMA}', '--json'])"
    script = f"import sys; from servefit.cli.main import main; {call}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"huggingface_hub", "pydantic", "rich"} & set(loaded.splitlines()[-1].split())
