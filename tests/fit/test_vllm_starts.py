"""Compares the fit with what the real vLLM answered on stand-in GPUs. record_starts.py recorded the answers."""

import pytest

from servefit.catalog import with_overrides
from servefit.fit import VLLM_VERSION, EngineArgs, check_fit
from tests.fit.helpers import CATALOG, check, model, node
from tests.fit.record_starts import (
    COMMANDS,
    KERNELS,
    MACHINES,
    MOST_NODES,
    flags_of,
    kernel_questions,
    plan_for,
    read_rows,
)

KERNEL_CODES = {"no-weight-kernel", "no-cache-kernel", "no-attention-kernel"}
# vLLM reads this config only with the code in the model's repository, which a preset does not have.
UNANSWERED = "nemotron-nano-12b-v2-vl"
RECORD_AGAIN = "run `python -m tests.fit.record_starts`"


def recorded(file, gpu):
    return [row for row in read_rows(file) if row["gpu"] == gpu]


def answered(file, gpu):
    return [row for row in recorded(file, gpu) if row["preset"] != UNANSWERED]


def on_ample_gpus(row, cache):
    return check(row["preset"], node(row["gpu"], 8), nodes=16, kv_cache_dtype=cache, max_model_len=256)


def is_known_to_fail_later(row):
    """vLLM builds these, but then runs a kernel that fails, or ignores the cache type that was asked for."""
    checked, capability = model(row["preset"]), CATALOG.gpus[row["gpu"]].capability
    if capability < 8 and (checked.latent_dim or checked.model_type.startswith("gemma")):
        return True  # FlashAttention, or more shared memory than a T4 has
    if checked.quantization and checked.quantization.int8 and capability >= 10:
        return True  # CUTLASS has no INT8 there
    if row["cache"] == "bfloat16":
        return row["kv_cache_dtype"].startswith("fp8")
    return checked.model_type == "falcon" and row["cache"] != "auto"


@pytest.mark.parametrize("gpu", MACHINES)
def test_the_record_has_every_presets_planned_command(gpu):
    rows = answered(COMMANDS, gpu)
    planned = {
        row["preset"]: flags_of(plan_for(row["preset"], row["machine"], int(row["nodes"]))) for row in rows
    }
    assert {row["preset"]: row["flags"].split() for row in rows} == planned, RECORD_AGAIN
    others = CATALOG.presets.keys() - {*planned, UNANSWERED}
    assert [name for name in others if check(name, MACHINES[gpu][-1], MOST_NODES).fits] == [], RECORD_AGAIN
    asked = {(row["preset"], row["cache"]) for row in kernel_questions(gpu)}
    assert {(row["preset"], row["cache"]) for row in recorded(KERNELS, gpu)} == asked, RECORD_AGAIN
    assert {row["vllm"] for row in rows} == {VLLM_VERSION}, RECORD_AGAIN


@pytest.mark.parametrize("gpu", MACHINES)
def test_vllm_accepts_each_planned_command_and_chooses_what_the_fit_assumed(gpu):
    rows = answered(COMMANDS, gpu)
    assert {row["preset"]: row["error"] for row in rows if row["error"]} == {}
    keys, differences = ("max_model_len", "dtype", "max_num_seqs", "max_num_batched_tokens"), {}
    for row in rows:
        launch = check(row["preset"], row["machine"], int(row["nodes"])).launch
        assumed = {key: str(getattr(launch, key)) for key in keys}
        differences |= {
            (row["preset"], key): (assumed[key], row[key]) for key in keys if assumed[key] != row[key]
        }
    assert differences == {}


@pytest.mark.parametrize("gpu", MACHINES)
def test_a_model_fits_only_where_vllm_finds_its_kernels(gpu):
    false_fits, false_errors = [], []
    for row in answered(KERNELS, gpu):
        verdict = on_ample_gpus(row, row["cache"])
        if row["error"] and verdict.fits:
            false_fits.append(row)
        elif not row["error"] and KERNEL_CODES & {each.code for each in verdict.problems}:
            false_errors.append(row)
    assert false_fits == []
    assert [row for row in false_errors if not is_known_to_fail_later(row)] == []


@pytest.mark.parametrize("gpu", MACHINES)
def test_auto_gives_an_8_bit_cache_where_vllm_does(gpu):
    rows = [row for row in answered(KERNELS, gpu) if row["cache"] == "auto" and not row["error"]]
    rows = [row for row in rows if model(row["preset"]).has_cache]
    sized_as_fp8 = {
        row["preset"]
        for row in rows
        if on_ample_gpus(row, "auto").sequence_cache_gib == on_ample_gpus(row, "fp8").sequence_cache_gib
    }
    assert sized_as_fp8 == {row["preset"] for row in rows if row["kv_cache_dtype"].startswith("fp8")}


@pytest.mark.parametrize(
    ("preset", "gpu", "asked", "error"),
    [
        ("gemma-4-e2b-instruct", "T4", {}, "no-attention-kernel"),
        ("gemma-3-1b-instruct", "T4", {}, "no-attention-kernel"),
        ("qwen3.5-2b", "T4", {}, None),
        ("deepseek-v2-lite-chat", "T4", {}, "no-attention-kernel"),
        ("llama-3.1-8b-instruct-w8a8", "B200", {}, "no-weight-kernel"),
        ("falcon-7b", "H200", {"kv_cache_dtype": "fp8"}, "no-cache-kernel"),
        ("deepseek-v4-flash", "H200", {"dtype": "float16"}, "no-attention-kernel"),
        ("deepseek-v4-flash", "A100-80GB", {"engine": "sglang"}, "no-attention-kernel"),
        ("deepseek-v4-flash", "RTX-PRO-6000", {"engine_version": "0.23.0"}, "no-attention-kernel"),
        ("deepseek-v4-flash", "RTX-PRO-6000", {"engine_version": "0.24.0"}, None),
        # It ran: https://github.com/tsho/vllm-benchmark-scripts/tree/ba8d92a/vllm-bench-gpu/bench-results
        (
            "gemma-4-31b-instruct",
            "A100-80GB",
            {"engine_version": "0.19.1", "kv_cache_dtype": "fp8_e5m2"},
            None,
        ),
    ],
)
def test_rules_that_the_record_cannot_show(preset, gpu, asked, error):
    verdict = check(preset, node(gpu, 8), **asked)
    assert {each.code for each in verdict.problems} == ({error} if error else set())


@pytest.mark.parametrize(
    ("model_type", "gpu", "cache", "fits"),
    [
        ("qwen4_exp", "A100-80GB", "fp8", True),
        ("qwen4_exp", "H200", "fp8_e5m2", False),
        ("qwen4_exp", "T4", "auto", False),
        ("hy_v4_flash", "B200", "auto", True),
        ("hy_v4_flash", "RTX-PRO-6000", "auto", False),
    ],
)
def test_families_without_a_preset_have_their_own_limits(model_type, gpu, cache, fits):
    renamed = with_overrides(model("qwen3-0.6b"), {"model_type": model_type})
    assert check_fit(renamed, node(gpu), 1, EngineArgs(kv_cache_dtype=cache)).fits == fits
