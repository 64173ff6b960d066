import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from servefit.catalog import Catalog, ModelError, UnknownArchitecture, model_from_config
from servefit.catalog.tables import FOLDER
from servefit.fit import EngineArgs, check_fit

ROWS = json.loads((FOLDER / "presets.json").read_bytes())
LLAMA = ROWS["llama-3.1-8b-instruct"]["config"]
MACHINE = Catalog().machine("a3-highgpu-8g")


def read(config, gib=15):
    return model_from_config("m", "m", config, gib)


def test_a_nested_config_falls_back_on_its_familys_defaults():
    text = {"model_type": "gemma3_text", "hidden_size": 2560, "intermediate_size": 10240}
    text |= {"num_hidden_layers": 34, "sliding_window": 1024}
    model = read({"model_type": "gemma3", "dtype": "bfloat16", "text_config": text}, 8)
    assert (model.heads, model.kv_heads, model.head_dim, model.max_context) == (8, 4, 256, 131072)
    assert (model.window, sum(not layer.attention[0].window for layer in model.stack), model.dtype) == (
        1024,
        5,
        "bfloat16",
    )


def test_dtype_wins_over_torch_dtype():
    assert read(LLAMA).dtype == "bfloat16"
    assert read(LLAMA | {"dtype": "float16"}).dtype == "float16"


@pytest.mark.parametrize(("kind", "context"), [("linear", 4 * 131072), ("yarn", 131072), ("llama3", 131072)])
def test_rope_scaling_extends_the_context_as_in_vllm(kind, context):
    assert read(LLAMA | {"rope_scaling": {"rope_type": kind, "factor": 4.0}}).max_context == context


def test_compressed_tensors_give_their_bits_and_groups():
    groups = {"group_0": {"weights": {"num_bits": 4, "group_size": 128}}}
    config = LLAMA | {"quantization_config": {"quant_method": "compressed-tensors", "config_groups": groups}}
    quantization = read(config, 5.3).quantization
    assert (quantization.bits, quantization.block) == (4, 128)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model_type": "novel", "ssm_rank": 16}, "what ssm_rank means"),
        ({"model_type": None}, "no model_type"),
        ({"layer_types": ["spiking"] * 32}, "layers of type spiking"),
        ({"is_encoder_decoder": True}, "cross-attention"),
        ({"layer_types": ["linear_attention"] * 32}, "linear_attention"),
        ({"quantization_config": {"quant_method": "bitsandbytes"}}, "bitsandbytes"),
        ({"model_type": "qwen3", "hidden_size": None}, "no hidden_size"),
        ({"hidden_size": "4096"}, "not a number"),
        ({"num_hidden_layers": 10**9}, "from 1 to 1024"),
    ],
)
def test_what_cannot_be_sized_is_never_guessed(change, cause):
    with pytest.raises(UnknownArchitecture, match=cause):
        read(LLAMA | change)


def test_a_checkpoint_of_git_lfs_pointers_is_noticed():
    with pytest.raises(ModelError, match="git lfs pull"):
        read(LLAMA, gib=1e-6)


KEYS = sorted({key for row in ROWS.values() for key in row["config"]} | {"text_config", "rope_parameters"})
values = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 100) | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from([*KEYS, "factor"]), inner),
    max_leaves=3,
)


@settings(derandomize=True, deadline=None, database=None, max_examples=600)
@given(st.sampled_from(sorted(ROWS)), st.dictionaries(st.sampled_from(KEYS), values, max_size=3))
def test_a_damaged_config_gives_a_verdict_or_a_message(name, damage):
    try:
        model = read(ROWS[name]["config"] | damage, ROWS[name]["checkpoint_gib"])
    except ModelError as error:
        assert "cannot be sized" in str(error) or "Check the size" in str(error)
    else:
        assert check_fit(model, MACHINE, 2, EngineArgs()).weights_gib_per_gpu > 0
