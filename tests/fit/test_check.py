from dataclasses import replace
from typing import get_args

import pytest

from servefit.catalog import Machine, with_overrides
from servefit.fit import ENGINES, VLLM_VERSION, EngineArgs, check_fit
from servefit.fit.launch import CACHE_BYTES, DTYPE_ALIASES, DTYPE_BYTES
from servefit.spec.inference import EngineOptions
from tests.fit.helpers import CATALOG, LLAMA_8B, check, model, node, text
from tests.stacks import codes_of

LAPTOP = Machine("local", cloud=None, gpu=None, gpu_count=0, vcpu=2, ram_gib=4)


@pytest.mark.parametrize(
    ("preset", "machine", "launch", "path", "code"),
    [
        (
            "falcon-40b",
            node("V100-16GB", 4),
            {"engine_version": "0.19.0"},
            "resource.instanceType",
            "weights-do-not-fit",
        ),
        ("falcon-40b", "Standard_NC64as_T4_v3", {}, "resource.instanceType", "weights-do-not-fit"),
        ("falcon-40b", "H200", {}, "resource.count", "too-few-gpus"),
        ("llama-2-70b", node("H100-80GB", 4), {}, "resource.count", "too-few-gpus"),
        (LLAMA_8B, "T4", {}, "resource.instanceType", "weights-do-not-fit"),
        (LLAMA_8B, "L4", {"max_model_len": 131072}, "inference.maxModelLen", "context-does-not-fit"),
        ("phi-2", "L4", {"max_model_len": 2049}, "inference.maxModelLen", "context-too-long"),
        (LLAMA_8B, node("L4", 4), {"tensor_parallel": 3}, "inference.tensorParallel", "indivisible"),
        ("phi-4", node("L4", 4), {"tensor_parallel": 4}, "inference.tensorParallel", "indivisible"),
        (
            "qwen3-14b",
            node("H200", 8),
            {"tensor_parallel": 5},
            "inference.tensorParallel",
            "indivisible",
        ),
        (
            "qwen3-235b-a22b-fp8",
            node("H200", 8),
            {"tensor_parallel": 8},
            "inference.tensorParallel",
            "indivisible",
        ),
        (LLAMA_8B, "L4", {"tensor_parallel": 2}, "inference.tensorParallel", "indivisible"),
        (LLAMA_8B, "L4", {"pipeline_parallel": 2}, "inference.pipelineParallel", "no-pipeline-layout"),
        (
            LLAMA_8B,
            "L4",
            {"gpu_memory_utilization": 1, "engine_version": "0.33"},
            "inference.gpuMemoryUtilization",
            "memory-share-too-high",
        ),
        ("qwen3-0.6b", "T4", {"dtype": "bfloat16"}, "inference.dtype", "gpu-lacks-dtype"),
        ("gemma-2-2b-instruct", "L4", {"dtype": "float16"}, "inference.dtype", "dtype-overflows"),
        ("gpt-oss-20b", "H200", {"dtype": "float16"}, "inference.dtype", "no-weight-kernel"),
        ("gpt-oss-20b", node("T4", 4), {}, "resource.instanceType", "no-weight-kernel"),
        ("gpt-oss-20b", "H200", {"engine_version": "0.9.2"}, "inference.engine", "no-weight-kernel"),
        ("gpt-oss-20b", "A100-80GB", {"kv_cache_dtype": "fp8"}, "inference.kvCacheDtype", "no-cache-kernel"),
        ("qwen3-0.6b", "T4", {"kv_cache_dtype": "fp8"}, "inference.kvCacheDtype", "no-cache-kernel"),
        (LLAMA_8B, "L4", {"quantization": "awq"}, "inference.quantization", "quantization-mismatch"),
        ("qwen3-8b-awq", "L4", {"quantization": "gptq"}, "inference.quantization", "quantization-mismatch"),
        (
            "qwen3-14b",
            "L4",
            {"quantization": "fp8", "engine_version": "0.11.0"},
            "inference.quantization",
            "weights-do-not-fit",
        ),
        ("qwen3-0.6b", "V100-32GB", {}, "resource.instanceType", "unsupported-gpu"),
        ("qwen3-0.6b", "B200", {"engine": "tgi"}, "resource.instanceType", "unsupported-gpu"),
        ("qwen3-0.6b", "Standard_ND96isr_MI300X_v5", {}, "resource.instanceType", "unsupported-gpu"),
        ("qwen3-0.6b", LAPTOP, {}, "resource.instanceType", "no-gpu"),
        (LLAMA_8B, LAPTOP, {"engine": "llama.cpp"}, "resource.instanceType", "weights-do-not-fit"),
    ],
)
def test_a_misfit_names_its_place_and_kind(preset, machine, launch, path, code):
    verdict = check(preset, machine, **launch)
    assert all(problem.misfit for problem in verdict.problems)
    assert (code, path) in codes_of(verdict.problems)


@pytest.mark.parametrize(
    ("preset", "machine", "launch", "figures"),
    [
        ("falcon-40b", node("V100-16GB", 4), {"engine_version": "0.19.0"}, ["63.0"]),
        (LLAMA_8B, "T4", {}, ["15.0 GiB", "14.6"]),
        (LLAMA_8B, "L4", {"max_model_len": 131072}, ["16.00 GiB"]),
        ("phi-2", "L4", {"max_model_len": 2049}, ["2,048"]),
        (LLAMA_8B, node("L4", 4), {"tensor_parallel": 3}, ["32 attention heads", "1 or 2 or 4"]),
        ("phi-4", node("L4", 4), {"tensor_parallel": 4}, ["10 KV heads"]),
        ("qwen3-235b-a22b-fp8", node("H200", 8), {"tensor_parallel": 8}, ["1,536", "128"]),
    ],
)
def test_a_misfit_shows_its_figures(preset, machine, launch, figures):
    message = text(check(preset, machine, **launch).problems)
    assert [figure for figure in figures if figure not in message] == []


def test_a_vocabulary_that_does_not_divide_is_refused():
    shape = {"num_attention_heads": 40, "num_key_value_heads": 5, "intermediate_size": 14335}
    odd = with_overrides(model(LLAMA_8B), shape)
    verdict = check_fit(odd, node("H200", 5), 1, EngineArgs(tensor_parallel=5))
    assert "128,256" in text(verdict.problems)


def test_all_causes_are_reported_together():
    verdict = check(LLAMA_8B, "T4", dtype="bfloat16", kv_cache_dtype="fp8", max_model_len=200_000)
    assert len({problem.path for problem in verdict.problems}) == 4


@pytest.mark.parametrize(
    "launch",
    [
        {"engine": "ollama"},
        {"dtype": "int3"},
        {"max_model_len": 0},
        {"gpu_memory_utilization": 90},
        {"gpu_memory_utilization": float("nan")},
        {"engine_version": "latest"},
        {"max_num_seqs": 64, "max_num_batched_tokens": 32},
    ],
)
def test_senseless_settings_are_bad_input_and_no_misfit(launch):
    (problem,) = check(LLAMA_8B, "L4", **launch).problems
    assert not problem.misfit


def test_every_open_setting_is_chosen():
    assert check(LLAMA_8B, "g2-standard-8").launch == EngineArgs(
        engine_version=VLLM_VERSION,
        max_model_len=16384,
        dtype="bfloat16",
        gpu_memory_utilization=0.92,
        max_num_seqs=256,
        max_num_batched_tokens=2048,
        tensor_parallel=1,
        pipeline_parallel=1,
    )
    assert check(LLAMA_8B, "H100-80GB").launch.max_model_len == 131072


@pytest.mark.parametrize(("preset", "dtype"), [("qwen3-0.6b", "float16"), ("gemma-2-2b-instruct", "float32")])
def test_a_gpu_without_bfloat16_gets_the_nearest_safe_type(preset, dtype):
    assert check(preset, "T4").launch.dtype == dtype


@pytest.mark.parametrize(
    ("preset", "machine", "nodes", "layout"),
    [
        (LLAMA_8B, "g2-standard-24", 4, (2, 1, 1)),
        ("llama-2-13b", node("L40S"), 2, (1, 2, 2)),  # its minimum is 2 GPUs
        ("falcon-7b", node("T4", 2), 1, (1, 2, 1)),  # 71 heads divide by nothing
        ("phi-4", node("T4", 4), 1, (2, 2, 1)),
        ("deepseek-r1", "a3-highgpu-8g", 3, (8, 2, 2)),
    ],
)
def test_the_layout_is_chosen(preset, machine, nodes, layout):
    verdict = check(preset, machine, nodes)
    assert verdict.fits
    assert (verdict.launch.tensor_parallel, verdict.launch.pipeline_parallel, verdict.nodes) == layout


@pytest.mark.parametrize(
    ("preset", "gpus", "launch", "bytes_per_token"),
    [
        (LLAMA_8B, 1, {}, 32 * 2 * 8 * 128 * 2),
        (LLAMA_8B, 1, {"kv_cache_dtype": "fp8"}, 32 * 2 * 8 * 128),
        (LLAMA_8B, 2, {"tensor_parallel": 1, "pipeline_parallel": 2}, 16 * 2 * 8 * 128 * 2),
        ("qwen3-30b-a3b", 4, {}, 48 * 2 * 1 * 128 * 2),
        ("qwen3-30b-a3b", 8, {}, 48 * 2 * 1 * 128 * 2),  # past its 4 KV heads, they are copied
        ("deepseek-r1", 8, {}, 61 * (512 + 64) * 2),  # every GPU holds all of a latent cache
    ],
)
def test_the_cost_of_a_token(preset, gpus, launch, bytes_per_token):
    verdict = check(preset, node("H200", gpus), **launch)
    assert verdict.kv_gib_per_gpu * 2**30 / verdict.kv_tokens == pytest.approx(bytes_per_token, rel=1e-4)


def test_windows_need_what_vllm_logged():
    """https://github.com/vllm-project/vllm/issues/27508"""
    verdict = check("gpt-oss-120b", "H200", engine_version="0.11.0", max_num_batched_tokens=1024)
    assert verdict.budget.request == pytest.approx(4.54, abs=0.005)


def test_from_0_34_utilization_is_a_cap_and_a_margin_stays_free():
    capped, whole = (check(LLAMA_8B, "L4", gpu_memory_utilization=share) for share in (0.92, 1))
    assert capped.budget.usable == pytest.approx(0.92 * capped.budget.total)
    assert whole.fits
    assert not whole.warnings
    assert capped.budget.usable < whole.budget.usable < whole.budget.total - 1


@pytest.mark.parametrize(
    ("version", "sequences"),
    [("0.7.3", 256), ("0.8.2", 1024), ("0.8.4", 256), ("0.8.5.post1", 1024), ("0.9.0", 256)],
)
def test_the_default_batch_of_an_a100_follows_the_release(version, sequences):
    assert check(LLAMA_8B, "A100-80GB", engine_version=version).launch.max_num_seqs == sequences


@pytest.mark.parametrize("kernel", ["awq", "awq_marlin", "marlin"])
def test_a_quantization_may_be_named_by_its_kernel(kernel):
    assert check("qwen3-8b-awq", "L4", quantization=kernel).fits


@pytest.mark.parametrize(
    ("preset", "machine", "launch", "warning"),
    [
        (LLAMA_8B, "L4", {"max_model_len": 26000}, "narrow-fit"),
        (
            LLAMA_8B,
            "H200",
            {"gpu_memory_utilization": 0.95, "engine_version": "0.19.0"},
            "warm-up-may-run-out",
        ),
        (
            LLAMA_8B,
            "Standard_NV36ads_A10_v5",
            {"gpu_memory_utilization": 0.92},
            "memory-share-may-not-be-free",
        ),
        (LLAMA_8B, "H200", {"engine_version": "9.0.0"}, "newer-than-known"),
        ("falcon-7b", "g2-standard-24", {}, "idle-gpus"),
        ("qwen3-0.6b", replace(node("L4"), ram_gib=8), {}, "small-host"),
    ],
)
def test_an_uncertain_fit_warns(preset, machine, launch, warning):
    verdict = check(preset, machine, **launch)
    assert verdict.fits
    assert warning in {each.code for each in verdict.warnings}


@pytest.mark.parametrize("engine", sorted(set(ENGINES) - {"vllm"}))
def test_other_engines_get_less_cache_and_say_so(engine):
    other, vllm = (check("qwen3-4b-instruct", "L40S", engine=name) for name in (engine, "vllm"))
    assert other.fits
    assert other.conservative
    assert ("conservative-estimate", "inference.engine") in codes_of(other.warnings)
    assert other.kv_tokens < vllm.kv_tokens


def test_the_demo_model_fits_a_small_computer():
    verdict = check("smollm2-135m-instruct", LAPTOP, engine="llama.cpp")
    assert verdict.fits
    assert verdict.gpus_per_node == 0


def test_a_load_beyond_the_cache_warns():
    verdict = check(LLAMA_8B, "L4")
    room = verdict.kv_tokens // 640
    assert verdict.load_warning(room, 640) is None
    assert f"about {room} " in verdict.load_warning(room + 1, 640).message
    assert verdict.load_warning(room + 1, 640, replicas=2) is None


def test_short_requests_do_not_enjoy_the_window():
    verdict = check("gemma-3-27b-instruct", "H200")
    assert verdict.load_warning(verdict.kv_tokens // 640 // 2, 640)


def test_llama_cpp_serves_no_more_than_its_slots():
    verdict = check("smollm2-135m-instruct", LAPTOP, engine="llama.cpp", max_num_seqs=2)
    assert verdict.load_warning(2, 100) is None
    assert verdict.load_warning(3, 100)


def test_every_preset_fits_some_machine():
    largest = CATALOG.machine("a3-ultragpu-8g")
    assert [name for name in CATALOG.presets if not check(name, largest, nodes=2).fits] == []


@pytest.mark.parametrize(
    ("machine", "version"),
    [
        ("g4-standard-24", "0.34.0"),
        ("g4-standard-48", VLLM_VERSION),
        ("Standard_NC144ds_xl_RTXPRO6000BSE_v6", VLLM_VERSION),
        ("Standard_NV36ads_A10_v5", "0.32.0"),
    ],
)
def test_the_release_is_one_that_the_machines_driver_is_known_to_run(machine, version):
    assert check("qwen3-4b", machine).launch.engine_version == version
    newest = check("qwen3-4b", machine, engine_version=VLLM_VERSION)
    codes = {problem.code for problem in (*newest.problems, *newest.warnings)}
    assert bool(codes & {"driver-too-old", "driver-may-be-too-old"}) == (version != VLLM_VERSION)


@pytest.mark.parametrize(
    ("key", "sized"),
    [("dtype", {*DTYPE_BYTES, *DTYPE_ALIASES}), ("kv_cache_dtype", {*CACHE_BYTES})],
)
def test_a_stack_file_takes_the_types_that_the_fit_sizes(key, sized):
    """Or else `fit --write-stack` would write a file that `check` rejects."""
    assert {*get_args(EngineOptions.model_fields[key].annotation)} - {"auto"} <= sized
    for value in sized:
        EngineOptions.model_validate({key: value}, by_name=True)
