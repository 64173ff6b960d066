"""The memory of vLLM's features, against figures that were worked out apart from servefit."""

from dataclasses import replace

import pytest

from servefit.catalog.model import GIB
from servefit.fit import EngineArgs
from servefit.fit.features import Features, Lora, Speculation
from servefit.sizing import choose, machines_for
from tests.fit.helpers import CATALOG, LLAMA_8B, check, model, node, text
from tests.sizing.helpers import request

# What PEFT reports as trainable for Llama 3 8B at rank 16 on all its linear layers.
LLAMA_ADAPTER = 41_943_040
R1_EXPERTS_GIB = 58 * 256 * 3 * 7168 * 2048 / GIB


def added(preset, machine, nodes=1, launch=None, **features):
    """The GiB of weights that the features add to a GPU."""
    launch = {"max_model_len": 4096, **(launch or {})}
    after = check(preset, machine, nodes, features=Features(**features), **launch)
    return after.budget.weights - check(preset, machine, nodes, **launch).budget.weights


def lora(slots=1, rank=16, **more):
    return Lora(slots, slots, rank, rank, **more)


def test_lora_slots_are_the_size_of_full_adapters():
    assert added(LLAMA_8B, "L4", lora=lora(4, 64)) == pytest.approx(4 * 4 * LLAMA_ADAPTER * 2 / GIB)


def test_tensor_parallelism_splits_all_of_an_adapter_only_if_it_is_fully_sharded():
    even = LLAMA_ADAPTER * 2 / 4 / GIB
    assert added(LLAMA_8B, node("L4", 4), lora=lora(fully_sharded=True)) == pytest.approx(even)
    assert added(LLAMA_8B, node("L4", 4), lora=lora()) > 2 * even


def test_every_expert_gets_an_adapter():
    experts = 48 * 128 * 3 * (2048 + 768) * 16 * 2 / GIB
    assert added("qwen3-30b-a3b", "H100-80GB", lora=lora()) == pytest.approx(experts, rel=0.03)


def test_an_architecture_without_lora_is_refused():
    assert check("falcon-7b", "L4", features=Features(lora=lora())).problems[0].code == "no-lora"


def test_a_draft_model_adds_its_weights_and_its_cache():
    features = Features(speculation=Speculation("draft_model", 3, model("qwen3-0.6b")))
    plain, draft, both = (
        check(name, "H100-80GB", max_model_len=4096, **more).budget
        for name, more in (("qwen3-8b", {}), ("qwen3-0.6b", {}), ("qwen3-8b", {"features": features}))
    )
    assert both.weights == pytest.approx(plain.weights + draft.weights)
    assert both.request == pytest.approx(plain.request + draft.request)
    assert both.overhead > plain.overhead


def test_mtp_loads_the_checkpoints_own_layer():
    mtp, h200s = Speculation("mtp", 1), node("H200", 8)
    assert added("deepseek-r1", h200s, speculation=mtp) == pytest.approx(R1_EXPERTS_GIB / 58 / 8, rel=0.06)
    plain, more = (
        check("deepseek-r1", h200s, max_model_len=4096, features=Features(speculation=each))
        for each in (None, mtp)
    )
    assert more.budget.request / plain.budget.request == pytest.approx(62 / 61)


def test_eagle3_spans_stages_only_where_vllm_passes_its_hidden_states_on():
    def problems(name):
        head = replace(model("qwen3-0.6b"), hidden=model(name).hidden)
        eagle = Features(speculation=Speculation("eagle3", 3, head))
        return check(name, node("H100-80GB", 2), pipeline_parallel=2, features=eagle).problems

    assert not problems("qwen3-8b")
    assert problems("phi-4")[0].code == "speculation-over-stages"


def test_ranks_of_a_dense_model_are_copies():
    one, two = check(LLAMA_8B, "L4"), check(LLAMA_8B, node("L4", 2), features=Features(data_parallel=2))
    assert (two.budget, two.kv_tokens, two.gpus_per_node) == (one.budget, 2 * one.kv_tokens, 2)


def test_ranks_share_the_experts_and_not_the_latent_cache():
    asked = {"max_model_len": 4096, "max_num_batched_tokens": 2048}
    by_tensor = check("deepseek-r1", node("B200", 8), **asked)
    by_data = check(
        "deepseek-r1", node("B200", 8), features=Features(data_parallel=8, expert_parallel=True), **asked
    )
    whole = check("deepseek-r1", "B200", **asked).budget.weights
    assert by_data.fits
    assert by_data.budget.weights == pytest.approx(whole - R1_EXPERTS_GIB * 7 / 8, rel=0.01)
    assert 4 * by_tensor.kv_tokens < by_data.kv_tokens < 8 * by_tensor.kv_tokens


def test_whole_experts_need_no_width_that_divides():
    """1,536 / 8 is no multiple of the checkpoint's blocks of 128."""
    h100s, name = node("H100-80GB", 8), "qwen3-235b-a22b-fp8"
    assert check(name, h100s, tensor_parallel=8).problems[0].code == "indivisible"
    assert check(name, h100s, tensor_parallel=8, features=Features(expert_parallel=True)).fits
    assert "--enable-expert-parallel" in text(check(name, h100s, features=Features(data_parallel=8)).problems)


def test_offloading_takes_layers_alone_and_none_that_are_quantized_on_loading():
    assert added(LLAMA_8B, "L4", offload_gib=4) == pytest.approx(-4)
    tables = 2 * 128256 * 4096 * 2 / GIB
    assert check(LLAMA_8B, "L4", features=Features(offload_gib=100)).budget.weights == pytest.approx(
        tables, abs=0.05
    )
    assert added(LLAMA_8B, "L4", launch={"quantization": "fp8"}, offload_gib=4) == 0


def test_offloading_brings_smaller_machines_with_enough_ram_into_a_ranking():
    def names(**features):
        asked = request("qwen3-32b", machines_for(CATALOG, "gcp"), EngineArgs(features=Features(**features)))
        return {each.machine.name for each in choose(asked).candidates}

    assert {"g2-standard-8", "g2-standard-32"} & (names(offload_gib=48) - names()) == {"g2-standard-32"}


def test_text_only_leaves_out_the_encoder():
    """SigLIP has about 417 million parameters."""
    assert added("gemma-3-27b-instruct", "H100-80GB", text_only=True) == pytest.approx(
        -417e6 * 2 / GIB, rel=0.05
    )


def test_a_chat_model_that_embeds_drops_its_head():
    assert added(LLAMA_8B, "L4", runner="pooling") == pytest.approx(-128256 * 4096 * 2 / GIB, rel=0.01)
