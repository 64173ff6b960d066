"""Pins the constants that no replayed log depends on, each to a fact from vLLM's source or from another log."""

import pytest

from servefit.catalog import model_from_config, with_overrides
from servefit.catalog.model import GIB
from servefit.catalog.quantization import BITS
from servefit.fit import EngineArgs, check_fit
from servefit.fit.feature_memory import adapter_gib
from servefit.fit.features import Features, Lora, Speculation
from tests.fit.helpers import LLAMA_8B, check, model, node


def test_what_cuda_takes_at_the_start_covers_an_a100s():
    """The A100 logs of Gemma 4 in launches.csv show 78.84 of 79.25 GiB free, and vLLM keeps 1 GiB more."""
    budget = check(LLAMA_8B, "A100-80GB", gpu_memory_utilization=1, max_num_seqs=16).budget
    assert 0.41 <= budget.total - budget.usable - 1 < 0.7


def test_three_quarters_of_large_activations_stay_free():
    """vllm/v1/worker/extensible_kv_cache.py"""
    small, large = (
        check(LLAMA_8B, "H200", gpu_memory_utilization=1, max_num_seqs=count).budget for count in (1024, 2048)
    )
    assert small.usable - large.usable == pytest.approx(0.75 * (large.activations - small.activations))


def test_latent_attention_unpacks_at_most_64k_tokens():
    """vllm/model_executor/layers/attention/mla_attention.py"""
    short, full, long = (
        check(
            "deepseek-r1",
            node("B200", 8),
            max_model_len=length,
            max_num_seqs=8,
            enforce_eager=True,
            max_num_batched_tokens=512,
        ).budget.activations
        for length in (4096, 8192, 131072)
    )
    assert short < full == long


def test_deepseek_v4_has_blocks_of_256_tokens():
    """vllm/models/deepseek_v4/sparse_mla.py"""
    groups = check("deepseek-v4-flash", node("H200", 4)).budget.cost.groups
    assert [group.block_tokens for group in groups if not group.window] == [pytest.approx(256)]


def test_a_latent_hybrids_block_is_a_multiple_of_128_tokens():
    """Kimi Linear's state takes as much as 1,885 tokens of its latent cache."""
    config = {"model_type": "kimi_linear", "hidden_size": 2304, "num_hidden_layers": 4, "vocab_size": 1000}
    config |= {
        "num_attention_heads": 32,
        "kv_lora_rank": 512,
        "qk_rope_head_dim": 64,
        "model_max_length": 8192,
    }
    config["linear_attn_config"] = {"kda_layers": [1, 2, 3], "head_dim": 128, "short_conv_kernel_size": 4}
    verdict = check_fit(model_from_config("m", "m", config, 1), node("H200"), 1, EngineArgs())
    assert {group.block_tokens for group in verdict.budget.cost.groups} == {0, 1920}


@pytest.mark.parametrize(
    ("cache", "size"), [("bfloat16", 2), ("float16", 2), ("fp8_e4m3", 1), ("fp8_e5m2", 1)]
)
def test_the_bytes_of_a_cached_value(cache, size):
    dtype = "float16" if cache == "float16" else "auto"
    verdict = check(LLAMA_8B, "H200", kv_cache_dtype=cache, dtype=dtype, max_model_len=8192)
    assert verdict.sequence_cache_gib * GIB == 8192 * 32 * 2 * 8 * 128 * size


def test_an_adapters_file_has_16_bits_for_each_parameter_that_peft_counts():
    assert adapter_gib(model(LLAMA_8B), Lora(1, 1, 16, 16)) * GIB == 41_943_040 * 2


def test_the_rejection_sampler_converts_a_gibibyte_of_logits_at_a_time():
    plain, drafting = (
        check(LLAMA_8B, "H200", features=Features(speculation=each)).budget.activations
        for each in (None, Speculation("ngram", 7))
    )
    assert drafting - plain == pytest.approx(1024 * 8 * 128256 * 2 / GIB + 1)


def test_the_estimates_error_is_what_the_manual_says():
    budget = check(LLAMA_8B, "L4").budget
    assert budget.error == pytest.approx(0.25 + 0.4 * budget.overhead + 0.02 * budget.weights)


def test_vllm_0_8_5_gives_an_a100_the_batch_of_an_h100():
    launch = check(LLAMA_8B, "A100-80GB", engine_version="0.8.5").launch
    assert (launch.max_num_seqs, launch.max_num_batched_tokens) == (1024, 8192)


def test_vllms_first_engine_reads_prompts_whole_up_to_32k_tokens():
    steps = [
        check(LLAMA_8B, "H200", engine_version="0.7.3", max_model_len=length).launch.max_num_batched_tokens
        for length in (32768, 32769)
    ]
    assert steps == [32768, 2048]


@pytest.mark.parametrize("method", BITS)
def test_an_h200_loads_every_quantization_that_servefit_reads(method):
    packed = with_overrides(model(LLAMA_8B), {"quantization_config": {"quant_method": method}})
    assert check_fit(packed, node("H200"), 1, EngineArgs()).problems == ()
