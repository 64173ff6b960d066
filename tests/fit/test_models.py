"""Verdicts on the kinds of model that are more than a stack of attention layers."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from servefit.catalog import model_from_config, read_model, with_overrides
from servefit.fit import EngineArgs, check_fit, size_server
from servefit.fit.features import Features, Speculation
from servefit.fit.host import locked_gib
from tests.fit.helpers import LLAMA_8B, check, model, node, text
from tests.stacks import codes_of

PLANS = json.loads(Path(__file__).with_name("vllm-plans.json").read_bytes())
LLAMA = dict(model(LLAMA_8B).checkpoint.config)
LLAMA_GIB = model(LLAMA_8B).weights_gib
HEAD_GIB = 128256 * 4096 * 2 / 2**30
HYBRID = model_from_config("hybrid", "hybrid", PLANS["Qwen/Qwen3.8-27B"]["config"], 50.1)
ENCODER = PLANS["BAAI/bge-large-en"]["config"]


def judge(model, gpu="H100-80GB", gpus=1, **launch):
    return check_fit(model, node(gpu, gpus), 1, EngineArgs(**launch))


@pytest.fixture
def stored(tmp_path):
    def write(config, gib, tensors=(), config_file="config.json", **beside):
        index = {"metadata": {"total_size": gib * 2**30}, "weight_map": dict.fromkeys(tensors, "absent")}
        files = {config_file: config, "model.safetensors.index.json": index}
        for name, document in (files | {f"{name}.json": each for name, each in beside.items()}).items():
            (tmp_path / name).write_text(json.dumps(document))
        return read_model(tmp_path)

    return write


def test_a_hybrid_is_refused_more_sequences_than_its_cache_has_blocks():
    (problem,) = judge(HYBRID, max_num_seqs=1024, max_model_len=4096).problems
    assert (problem.code, problem.path) == ("states-do-not-fit", "inference.maxNumSeqs")
    assert judge(HYBRID, max_num_seqs=1024, max_model_len=4096, enforce_eager=True).fits


def test_the_default_sequences_of_a_hybrid_have_their_blocks():
    verdict = judge(HYBRID)
    assert verdict.fits
    assert not verdict.close_call
    blocks = verdict.budget.cache / verdict.budget.cost.block_gib
    assert blocks / 4 < verdict.launch.max_num_seqs < blocks < 1024
    assert check_fit(HYBRID, node("H100-80GB"), 1, verdict.launch).fits


def test_a_hybrids_blocks_are_those_of_a_public_log():
    """vLLM 0.27.1 logged 71.42 requests of 4,096 tokens in 41.03 GiB."""
    budget = judge(HYBRID, engine_version="0.27.1", max_model_len=4096).budget
    assert int(41.03 / budget.cost.block_gib) == 857
    assert 41.03 / budget.request == pytest.approx(71.42, rel=0.002)


def test_one_sequences_cache_is_given_as_if_on_one_gpu():
    for gpus in (1, 4):
        assert judge(HYBRID, gpus=gpus, max_model_len=4096).sequence_cache_gib * 2**30 == 422_379_520


def test_a_release_that_cannot_load_a_model_names_the_first_that_can():
    (problem,) = check("qwen3-8b", "H200", engine_version="0.8.3").problems
    assert (problem.code, "0.8.4" in problem.message) == ("engine-lacks-model", True)
    assert check("qwen3-8b", "H200", engine_version="0.8.4").fits


def test_a_removed_architecture_names_the_last_release_that_had_it():
    old = with_overrides(model(LLAMA_8B), {"architectures": ["AquilaForCausalLM"]})
    (problem,) = judge(old).problems
    assert (problem.code, "0.24.0" in problem.message) == ("engine-lacks-model", True)
    assert judge(old, engine_version="0.24.0").fits


def test_an_unseen_type_is_sized_like_its_layers_and_says_so():
    config = LLAMA | {"model_type": "novel", "architectures": ["NovelForCausalLM"], "sliding_window": 512}
    verdict = judge(model_from_config("m", "m", config, LLAMA_GIB))
    assert verdict.kv_tokens == judge(model(LLAMA_8B)).kv_tokens
    assert [each.code for each in verdict.warnings] == [
        "model-assumed",
        "model-assumed",
        "unknown-architecture",
    ]
    for part in ("'novel'", "32 layers", "window", "'NovelForCausalLM'"):
        assert part in text(verdict.warnings)


def test_uncounted_parameters_are_not_taken_for_float32(stored):
    unseen = stored(LLAMA | {"model_type": "novel", "specialists": 4}, 4 * LLAMA_GIB)
    assert judge(unseen).weights_gib_per_gpu == pytest.approx(4 * LLAMA_GIB, rel=0.01)


def test_modelopts_file_quantizes_the_weights_and_the_cache(stored):
    packing = {"quantization": {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}}
    packed = stored(LLAMA, 8.46, hf_quant_config=packing)
    assert judge(packed).weights_gib_per_gpu == pytest.approx(8.46, rel=0.01)
    assert judge(packed, max_model_len=8192).sequence_cache_gib == 0.5
    assert judge(packed, max_model_len=8192, kv_cache_dtype="bfloat16").sequence_cache_gib == 1


@pytest.mark.parametrize(
    ("change", "beside", "task"),
    [
        ({"architectures": ["LlamaForSequenceClassification"]}, {}, "classify"),
        ({"architectures": ["LlamaModel"]}, {}, "embed"),
        ({}, {"modules": [{"type": "sentence_transformers.models.Pooling"}]}, "embed"),
        ({"tie_word_embeddings": False}, {}, "embed"),
    ],
)
def test_a_model_without_a_head_says_so_and_pays_for_none(stored, change, beside, task):
    headless = stored(LLAMA | change, LLAMA_GIB - HEAD_GIB, **beside)
    assert headless.pooling == task
    verdict, whole = (
        judge(each, enforce_eager=True, max_model_len=4096) for each in (headless, model(LLAMA_8B))
    )
    assert whole.weights_gib_per_gpu - verdict.weights_gib_per_gpu == pytest.approx(HEAD_GIB, rel=0.01)
    assert verdict.overhead_gib_per_gpu < whole.overhead_gib_per_gpu


def test_an_encoder_needs_no_cache_and_loads_at_16_bits(stored):
    verdict = judge(stored(ENCODER, 1.2485, sentence_bert_config={"max_seq_length": 256}), "L4")
    assert verdict.launch.dtype == "float16"
    assert (verdict.fits, verdict.sequence_cache_gib, verdict.launch.max_model_len) == (True, 0, 256)
    assert verdict.weights_gib_per_gpu == pytest.approx(0.624, rel=0.01)
    assert verdict.load_warning(10_000, 256) is None


@pytest.mark.parametrize(("tensor", "unloaded"), [("model.layers.32.eh_proj.weight", 0.469), ("visual.w", 0)])
def test_draft_layers_are_left_out_only_if_the_checkpoint_has_them(stored, tensor, unloaded):
    drafted = stored(LLAMA | {"num_nextn_predict_layers": 1}, LLAMA_GIB + 0.469, [tensor])
    extra = judge(drafted).weights_gib_per_gpu - judge(model(LLAMA_8B)).weights_gib_per_gpu
    assert extra == pytest.approx(0.469 - unloaded, abs=0.01)


def test_older_releases_multiply_the_context_by_yarns_factor():
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}
    extended = with_overrides(model("qwen2.5-7b-instruct"), {"rope_scaling": yarn})
    assert judge(extended, engine_version="0.29.0").launch.max_model_len == 131072
    assert judge(extended, engine_version="0.30.0").launch.max_model_len == 32768


def test_a_config_without_a_context_limit_takes_any_with_a_warning():
    unlimited = with_overrides(model("qwen3-8b"), {"max_position_embeddings": None})
    verdict = judge(unlimited, max_model_len=65536)
    assert verdict.fits
    assert ("model-assumed", "inference.model") in codes_of(verdict.warnings)


def test_mistrals_own_format_is_read(stored):
    params = {"dim": 4096, "n_layers": 32, "n_heads": 32, "n_kv_heads": 8, "hidden_dim": 14336}
    read = stored(params | {"vocab_size": 128256}, LLAMA_GIB, config_file="params.json")
    assert (read.stack, read.parameters) == (model(LLAMA_8B).stack, model(LLAMA_8B).parameters)


@pytest.mark.parametrize("preset", ["qwen3-next-80b-a3b-instruct", "mimo-v2-flash"])
def test_a_draft_layer_that_the_config_omits_loads_only_for_speculation(preset):
    plain, drafting = (
        check(preset, node("H200", 4), features=Features(speculation=each))
        for each in (None, Speculation("mtp", 2))
    )
    assert drafting.fits
    assert drafting.budget.request > plain.budget.request or model(preset).has_states
    assert plain.weights_gib_per_gpu <= drafting.weights_gib_per_gpu < plain.weights_gib_per_gpu + 2


def test_a_config_or_an_index_that_shows_no_draft_layer_is_believed(stored):
    config, mtp = dict(model("qwen3-next-80b-a3b-instruct").checkpoint.config), Speculation("mtp", 1)
    for without in (
        stored(config | {"num_nextn_predict_layers": 0}, 148.4),
        stored(config, 148.4, ["lm_head"]),
    ):
        verdict = judge(without, "H200", 4, features=Features(speculation=mtp))
        assert codes_of(verdict.problems) == {("no-draft-layers", "inference.extraArgs")}


# Qwen3.8-Flash-Next's table, which takes 95 GiB at 16 bits: https://github.com/vllm-project/vllm/issues/53908
NGRAMS = {"ple_layer_ids": [2], "ple_embed_dim": 2560, "ngram_vocab_size_base": 20_000_000}
NGRAM_GIB = 95.37


@pytest.mark.parametrize(
    ("stored_gib", "pinned_gib"), [(NGRAM_GIB, 128), (NGRAM_GIB / 2, 64), (NGRAM_GIB * 9 / 32, 32)]
)
def test_an_ngram_table_takes_the_pods_ram_and_not_the_gpus(stored, stored_gib, pinned_gib):
    tabled = stored(LLAMA | NGRAMS, LLAMA_GIB + stored_gib)
    verdict, plain = judge(tabled, "H200", 4), judge(model(LLAMA_8B), "H200", 4)
    assert verdict.weights_gib_per_gpu == pytest.approx(plain.weights_gib_per_gpu, abs=0.01)
    assert pinned_gib < locked_gib(verdict) < pinned_gib + 20
    assert size_server(tabled, node("H200", 4), verdict).memory_mib > pinned_gib * 1024
    assert codes_of(check_fit(tabled, replace(node("H200"), ram_gib=32), 1, EngineArgs()).problems) == {
        ("too-little-ram", "resource.instanceType")
    }
    older = judge(tabled, "H200", 4, engine_version="0.29.0")
    assert older.weights_gib_per_gpu == pytest.approx(plain.weights_gib_per_gpu + stored_gib / 4, abs=0.01)


@pytest.mark.parametrize(("version", "needs_flag"), [("0.21.0", True), (None, False)])
def test_a_step_holds_one_of_gemma_4s_videos(version, needs_flag):
    asked = {"engine_version": version, "max_model_len": 8192}
    verdict = check("gemma-4-26b-a4b-instruct", "A100-80GB", **asked)
    assert verdict.launch.max_num_batched_tokens == 2496
    assert ("max_num_batched_tokens" not in verdict.defaults) == needs_flag
    short = asked | {"max_num_batched_tokens": 2048}
    assert codes_of(check("gemma-4-26b-a4b-instruct", "A100-80GB", **short).problems) == {
        ("step-too-small", "inference.maxNumBatchedTokens")
    }
    assert check("gemma-4-26b-a4b-instruct", "A100-80GB", features=Features(text_only=True), **short).fits


@pytest.mark.parametrize("preset", [LLAMA_8B, "mistral-7b-instruct", "qwen3-8b"])
def test_sglangs_share_holds_only_the_weights_and_the_cache(preset):
    """These ran: https://github.com/varad-more/inference-engine-benchmark-system/tree/9cafa6a/results_concurrency64"""
    verdict = check(preset, "A10G", engine="sglang", max_model_len=8192, gpu_memory_utilization=0.85)
    assert verdict.fits
    assert verdict.budget.weights + verdict.budget.cache == pytest.approx(0.85 * verdict.budget.total)


def test_sglangs_share_is_lowered_to_leave_room_for_its_overhead():
    verdict = check(LLAMA_8B, "A10G", engine="sglang", gpu_memory_utilization=0.97)
    assert verdict.budget.usable == verdict.budget.total
    assert ("memory-share-lowered", "inference.gpuMemoryUtilization") in codes_of(verdict.warnings)
