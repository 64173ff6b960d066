import json

import pytest

from servefit.catalog import Gpu, Machine, model_from_config
from servefit.fit import EngineArgs, check_fit
from servefit.fit.features import Features, Speculation
from servefit.speed import replica_of
from tests.fit.helpers import CATALOG, node
from tests.speed.helpers import capacity_of, lengths_of, predict, replica

CHAT = lengths_of(512, 192)


# Public measurements, from the sources that docs/speed.md names.
@pytest.mark.parametrize(
    ("preset", "gpu", "gpus", "version", "lengths", "users", "figure", "measured"),
    [
        ("qwen2.5-7b-instruct", "L4", 1, "0.30.0", CHAT, 1, "output_tokens_per_s", 17.56),
        ("qwen2.5-7b-instruct-awq", "L4", 1, "0.30.0", CHAT, 16, "output_tokens_per_s", 467.7),
        ("qwen2.5-7b-instruct", "H100-80GB", 1, "0.30.0", CHAT, 256, "output_tokens_per_s", 9784),
        ("qwen3-32b", "L4", 8, "0.10.0", lengths_of(8192, 256), 16, "output_tokens_per_s", 31.89),
        ("qwen3-32b", "H100-80GB", 2, "0.12.0", lengths_of(4096, 512), 32, "tpot_ms", 35.75),
        ("qwen3-32b", "H100-80GB", 8, "0.12.0", lengths_of(1024, 1024), 8, "tpot_ms", 7.96),
        ("gpt-oss-120b", "H100-80GB", 2, "0.18.0", lengths_of(922, 922), 64, "tpot_ms", 14.83),
        ("qwen2.5-7b-instruct", "A100-80GB", 1, "0.30.0", lengths_of(4000, 1), 1, "idle_ttft_ms", 259.8),
    ],
)
def test_is_near_what_was_measured(preset, gpu, gpus, version, lengths, users, figure, measured):
    speed = predict(replica(preset, gpu, gpus, engine_version=version), lengths, users)
    assert getattr(speed, figure) == pytest.approx(measured, rel=0.2)
    assert not speed.uncertainties


def test_json_is_plain():
    entry = predict(replica("qwen3-8b"), CHAT, 8).as_json()
    assert json.loads(json.dumps(entry, allow_nan=False)) == entry
    assert entry["users"] == 8
    assert entry["output_tokens_per_s_range"][0] < entry["output_tokens_per_s"]


def test_users_beyond_the_batch_only_queue():
    one = replica("qwen3-8b", max_num_seqs=8)
    assert predict(one, CHAT, 100).running == 8
    full = predict(one, CHAT, 8).output_tokens_per_s
    assert predict(one, CHAT, 100).output_tokens_per_s == pytest.approx(full, rel=0.05)


def test_the_pcie_card_is_slower_than_the_sxm_one():
    names = ("Standard_NC48ads_A100_v4", "a2-ultragpu-2g")
    pcie, sxm = (predict(replica("qwen3-32b", name), lengths_of(3000, 300), 32) for name in names)
    assert pcie.output_tokens_per_s < 0.8 * sxm.output_tokens_per_s


@pytest.mark.parametrize(
    ("where", "subject"),
    [
        ({"engine": "sglang"}, "SGLang"),
        ({"engine_version": "0.8.5"}, "vLLM 0.8.5"),
        ({"gpu": "A10"}, "A10s"),
        ({"gpu": "g4-standard-24"}, "virtual GPU"),
        ({"gpus": 2, "pipeline_parallel": 2}, "pipeline"),
        ({"nodes": 2, "pipeline_parallel": 2}, "several nodes"),
        ({"gpus": 2, "features": Features(data_parallel=2)}, "data or expert parallelism"),
        ({"features": Features(speculation=Speculation("ngram", 3))}, "speculative decoding"),
        ({"features": Features(offload_gib=4)}, "offloaded weights"),
        ({"features": Features(runner="pooling")}, "embedding models"),
    ],
)
def test_what_was_not_measured_is_named_and_widens_the_range(where, subject):
    known, unknown = predict(replica("qwen3-8b"), CHAT, 8), predict(replica("qwen3-8b", **where), CHAT, 8)
    assert [subject in uncertainty for uncertainty in unknown.uncertainties] == [True]
    known_low, low = (one.requests_per_s_range[0] / one.requests_per_s for one in (known, unknown))
    assert low < 0.98 * known_low


def test_two_data_parallel_ranks_serve_twice_the_users():
    two = replica("qwen3-8b", gpus=2, features=Features(data_parallel=2))
    one = predict(replica("qwen3-8b"), CHAT, 16)
    assert predict(two, CHAT, 32).output_tokens_per_s == pytest.approx(2 * one.output_tokens_per_s, rel=0.05)


def test_offloaded_weights_cross_pcie_for_every_token():
    speed = predict(replica("qwen3-8b", features=Features(offload_gib=4)), CHAT, 1)
    assert speed.tpot_ms > 4 * 2**30 / 32e6


def test_nothing_is_predicted_without_figures_or_a_fit():
    assert replica("qwen3-0.6b", Machine("cpu", None, None, 0, 16, 64), engine="llama.cpp") is None
    assert replica("qwen3-0.6b", Machine("box", None, Gpu("new", 24000, 8.6), 1, 16, 64)) is None
    assert replica("qwen3-32b", "L4") is None


@pytest.mark.parametrize("preset", CATALOG.presets)
def test_every_preset_gets_a_prediction(preset):
    speed = predict(replica(preset, "H200", 8, nodes=2), lengths_of(256, 64), 16)
    assert 1 < speed.requests_per_s < 1000


@pytest.mark.parametrize(
    ("preset", "subject", "widens"),
    [
        ("llama-3.1-8b-instruct-w8a8", "INT8", True),
        ("gemma-4-31b-instruct-nvfp4", "NVFP4", True),
        ("mistral-small-4-119b-nvfp4", "NVFP4", True),
        ("deepseek-v3.2", "sparse attention", True),
        ("qwen3-vl-8b-instruct", "images or audio", False),
    ],
)
def test_a_family_that_was_not_measured_is_named(preset, subject, widens):
    [uncertainty] = [
        each for each in predict(replica(preset, "H200", 8), CHAT, 8).uncertainties if subject in each
    ]
    assert ("range is wider" in uncertainty) == widens


def test_an_a100_multiplies_int8_faster_than_16_bits_but_not_fp8():
    int8, plain, fp8 = (
        predict(
            replica(f"llama-3.3-70b-instruct{suffix}", "A100-80GB", 4), lengths_of(4000, 1), 1
        ).idle_ttft_ms
        for suffix in ("-w8a8", "", "-fp8")
    )
    assert int8 < plain < fp8


def from_config(gib, **config):
    shape = {
        "hidden_size": 1024,
        "num_hidden_layers": 24,
        "num_attention_heads": 16,
        "intermediate_size": 4096,
    }
    model = model_from_config("own", "own/own", {"vocab_size": 30592, **shape, **config}, gib)
    return replica_of(model, node("L4"), check_fit(model, node("L4"), 1, EngineArgs()))


def test_an_embedder_has_a_rate_of_requests_and_no_output_tokens():
    one = from_config(0.62, model_type="bert", architectures=["BertModel"], max_position_embeddings=512)
    speed = predict(one, lengths_of(500, 128), 64)
    assert (speed.output_tokens_per_s, speed.tpot_ms) == (0, 0)
    peak = 121e12 / (2 * 302e6 * 500)  # the L4's operations over those of one request
    assert 0.2 * peak < speed.requests_per_s < 0.7 * peak
    assert "embedding models" in speed.uncertainties[0]
    assert capacity_of(one, lengths_of(500, 128), "rate").amount == pytest.approx(
        speed.requests_per_s, rel=0.05
    )


def test_recurrent_layers_slow_down_less_as_the_context_grows():
    shared = {"max_position_embeddings": 32768, "num_key_value_heads": 16, "head_dim": 64}
    linear = {"linear_num_key_heads": 16, "linear_num_value_heads": 16, "linear_conv_kernel_dim": 4}
    linear |= {"linear_key_head_dim": 64, "linear_value_head_dim": 64, "full_attention_interval": 4}
    hybrid, plain = (
        from_config(0.9, model_type="qwen3_5_text", **shared, **linear),
        from_config(0.9, model_type="qwen3", **shared),
    )
    short, long = (
        [predict(one, lengths_of(n, 100), 1).tpot_ms for one in (hybrid, plain)] for n in (2000, 30000)
    )
    assert long[0] - short[0] == pytest.approx((long[1] - short[1]) / 4, rel=0.1)
    assert "recurrent state" in predict(hybrid, CHAT, 1).uncertainties[0]


def test_latent_attention_and_experts_add_time_that_more_gpus_do_not_save():
    """Eight H200s read what one token of DeepSeek R1 uses in about 1 ms. With four users, it took 19 ms."""
    one = replica("deepseek-r1", "H200", 8, engine_version="0.11.0")
    assert 11 < predict(one, lengths_of(228, 213), 4).tpot_ms < 25
