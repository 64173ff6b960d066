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
    assert all(figure in out for figure in ("g2-standard-8 (1 x L4)", "20.27", "22.04", "14.99"))
    assert "--max-model-len" in out.partition("Suggested")[2]
    assert "maxModelLen" not in out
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
    assert "2,048" in out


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
    assert "skipFit" in err


@pytest.mark.parametrize(
    ("words", "code", "hint"),
    [
        ("--gpu H100", "unknown-gpu", "H100-NVL-94GB"),
        ("--gpus 2", "invalid-value", "--gpu."),
        ("--gpus 0 --gpu L4", "invalid-value", "128"),
        ("--instance-type g2-standart-8", "unknown-machine", "g2-standard-8"),
        ("--instance-type Standard_NC12s_v3", "machine-retired", "Standard_NC40ads_H100_v5"),
        ("--gpu-memory-utilization 90 --gpu L4", "invalid-value", "1"),
        ("--max-model-len -2", "invalid-value", "0"),
        ("--max-model-len long", "invalid-value", "32k"),
        ("--nodes 0", "invalid-value", "1"),
        ("--dtype int8", "invalid-value", "bfloat16"),
    ],
)
def test_bad_input_exits_2_and_names_its_flag(fit, words, code, hint):
    status, out, err = fit(f"{LLAMA} {words} --json")
    assert status == 2
    assert [(each["code"], each["path"]) for each in json.loads(out)["problems"]] == [
        (code, words.split()[0])
    ]
    assert hint in err
    assert "P100" not in err


@pytest.mark.parametrize(
    "flags", ["", "--dtype half --max-model-len auto", "--engine sglang --max-num-seqs 8"]
)
def test_a_verdict_without_a_spec_is_the_same_as_with_one(fit, monkeypatch, flags):
    quick = fit(f"{LLAMA} --gpu L4 {flags} --json")
    monkeypatch.setattr("servefit.cli.fit._read_plain", lambda *_: None)
    assert fit(f"{LLAMA} --gpu L4 {flags} --json") == quick


def test_no_machine_is_recommended_on_a_cloud_where_servefit_creates_none(fit):
    ranking = json.loads(fit("qwen3-14b --json")[1])
    assert {each["cloud"] for each in ranking["machines"]} == {"gcp", "azure"}
    advice = " ".join(json.loads(fit("qwen3-14b --gpu L4 --json")[1])["ways_out"])
    assert ranking["machines"][0]["instance_type"] in advice
    assert ranking["other_clouds"][0]["instance_type"] not in advice


def test_a_preset_loads_no_slow_library():
    call = f"main(['fit', '{LLAMA}', '--json'])"
    script = f"import sys; from servefit.cli.main import main; {call}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"huggingface_hub", "pydantic", "rich"} & set(loaded.splitlines()[-1].split())
