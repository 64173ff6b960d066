"""The layers that vLLM cannot plan on a CPU, against sizes worked out from its source."""

import pytest

from servefit.catalog import model_from_config

BASE = {"model_type": "novel", "hidden_size": 1024, "num_attention_heads": 8, "num_key_value_heads": 2}
BASE |= {"num_hidden_layers": 4, "vocab_size": 1000, "max_position_embeddings": 8192}
LATENT = {"kv_lora_rank": 512, "qk_rope_head_dim": 64}
INDEXED = LATENT | {"index_topk": 2048, "index_head_dim": 128}
COMPRESSED = {"head_dim": 512, "qk_rope_head_dim": 64, "index_head_dim": 128, "sliding_window": 128}
COMPRESSED |= {"q_lora_rank": 64, "o_lora_rank": 64, "compress_ratios": [0, 0, 4, 128, 0]}
TOKENS = 4096
FULL, WINDOW = TOKENS * 1024, 100 * 1024


def read(change):
    return model_from_config("m", "m", BASE | change, 10)


@pytest.mark.parametrize(
    ("change", "size"),
    [
        ({}, 4 * FULL),
        ({"sliding_window": 100, "sliding_window_pattern": "LLLG"}, FULL + 3 * WINDOW),
        ({"sliding_window": 100, "global_attn_every_n_layers": 2}, 2 * FULL + 2 * WINDOW),
        ({"sliding_window": 100, "use_sliding_window": True, "max_window_layers": 3}, 3 * FULL + WINDOW),
        ({"sliding_window": 100, "sliding_window_pattern": 2, "use_sliding_window": False}, 4 * FULL),
        ({"model_type": "gemma2", "head_dim": 128, "sliding_window": None}, 4 * FULL),
        ({"per_layer_config": {"03": {"head_dim": 256}}}, 5 * FULL),
        ({"num_loops": 2}, 8 * FULL),
        (
            {"block_configs": [{"attention": {"no_op": True}}, {"attention": {"n_heads_in_group": 8}}] * 2},
            FULL,
        ),
        (INDEXED, 4 * TOKENS * (1152 + 132)),
        (INDEXED | {"indexer_types": ["full", "shared"] * 2}, TOKENS * (4 * 1152 + 2 * 132)),
        (
            {"sparse_attention_config": {"sparse_attention_freq": [0, 1, 1, 1], "sparse_index_dim": 128}},
            4 * FULL + 3 * TOKENS * 256,
        ),
        (COMPRESSED, 584 * (4 * 128 + 1024 + 32) + 132 * 1024 + 8 * 640 * 16 + 128 * 512 * 8),
        ({"layer_group_size": 4}, FULL + 3 * 8 * 128 * 128 * 2),
    ],
)
def test_what_one_sequence_holds(change, size):
    assert read(change).sequence_bytes(TOKENS) == size


def test_an_8_bit_cache_shrinks_neither_an_index_nor_a_state():
    assert read(INDEXED).sequence_bytes(1, cache_bytes=1) == 4 * (656 + 132)
    convolutions = read({"layer_types": ["conv"] * 4, "conv_L_cache": 3})
    assert convolutions.sequence_bytes(TOKENS, cache_bytes=1) == 4 * 2 * 1024 * 2


def test_tensor_parallel_splits_heads_but_copies_a_latent():
    assert [read({}).sequence_bytes(TOKENS, tensor=gpus) for gpus in (2, 8)] == [2 * FULL, 2 * FULL]
    assert read(LATENT).sequence_bytes(1, tensor=8) == 4 * 1152


def test_a_model_that_reads_its_prompt_both_ways_but_generates_keeps_its_cache():
    both_ways = {"use_bidirectional_attention": True}
    assert not read(both_ways).has_cache
    assert read(both_ways | {"architectures": ["NovelForConditionalGeneration"]}).has_cache


@pytest.mark.parametrize(("model_type", "head_dim"), [("qwen3", 128), ("gemma4", 512), ("llama", 32)])
def test_a_config_without_head_dim_means_its_familys_default(model_type, head_dim):
    model = read({"model_type": model_type, "num_attention_heads": 32})
    assert model.sequence_bytes(1) == 4 * 2 * 2 * head_dim * 2


def test_kv_heads_are_found_in_a_section_for_attention():
    assert read({"num_key_value_heads": None, "attn_config": {"kv_n_heads": 2}}).stack == read({}).stack


def test_short_convolutions_keep_a_padded_window_that_an_8_bit_cache_does_not_shrink():
    model = read({"sconv_kernel_size": 4})
    assert model.sequence_bytes(TOKENS, cache_bytes=1) == 4 * (FULL / 2 + 4 * 2 * 2048 * 2)


@pytest.mark.parametrize(
    ("change", "hidden", "warns"),
    [
        ({"vision_config": {"version": "radio"}, "vit_hidden_size": 1024}, 1024, False),
        ({"vision_config": {"params": {"model_name": "siglip"}}}, 1280, True),
        ({"img_processor": {"name": "clip_vision_model"}}, 1280, True),
        ({"model_type": "gemma4_unified", "vision_config": {"patch_size": 16}}, 0, False),
    ],
)
def test_an_image_encoder_of_unstated_shape_still_has_a_peak(change, hidden, warns):
    model = read(change)
    assert (model.encoders.hidden, bool(model.encoders.item_tokens)) == (hidden, bool(hidden))
    assert any("image encoder" in sentence for sentence in model.assumed) == warns


def test_hunyuans_ngram_tables_have_a_row_for_each_entry_of_each_head():
    sizes = {"engram_layer_head_vocab_sizes": {"2": [[101, 103], [107, 109]]}, "engram_n_head_per_ngram": 2}
    assert read(sizes | {"engram_n_embed_per_ngram": 64}).ngram_parameters == 420 * 32
