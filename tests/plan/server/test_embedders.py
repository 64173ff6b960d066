import json

import pytest

from tests.plan.server.servers import LLAMA, TRITON, flags_of, served
from tests.stacks import LOAD_TEST, errors_in, plan_of, problems_in

MINI_LM = {
    "architectures": ["BertModel"],
    "model_type": "bert",
    "hidden_size": 384,
    "intermediate_size": 1536,
    "max_position_embeddings": 512,
    "num_attention_heads": 12,
    "num_hidden_layers": 6,
    "type_vocab_size": 2,
    "vocab_size": 30522,
}


@pytest.fixture
def bert(tmp_path):
    def config(keys=None, architecture="BertModel", **sections):
        (tmp_path / "config.json").write_text(json.dumps(MINI_LM | {"architectures": [architecture]}))
        (tmp_path / "model.safetensors.index.json").write_text('{"metadata": {"total_size": 90868376}}')
        model = {"preset": None, "maxModelLen": None, "model": str(tmp_path), "weightsPath": "/weights"}
        return served(model | (keys or {}), **sections)

    return config


@pytest.mark.parametrize(
    ("keys", "flag"),
    [
        ({}, "--runner"),
        ({"kserve": {"modelFormat": "huggingface"}}, "--runner"),
        ({"engine": "sglang"}, "--is-embedding"),
        (LLAMA | {"weightsPath": None}, "--embeddings"),
    ],
)
def test_an_engine_is_told_to_embed(bert, keys, flag):
    assert flag in flags_of(bert(keys))
    assert plan_of(bert(keys)).server.embedder
    assert flag not in flags_of(served(keys))


@pytest.mark.parametrize("keys", [{"engine": "tgi"}, TRITON | {"weightsPath": None}])
def test_the_other_engines_refuse(bert, keys):
    assert "embedding model" in problems_in(bert(keys))["inference.engine"]


def test_a_flag_makes_an_embedder_of_a_chat_model():
    assert not plan_of(served()).server.embedder
    assert plan_of(served({"extraArgs": ["--convert=embed"]})).server.embedder
    command = "vllm serve Qwen/Qwen2.5-7B-Instruct --runner pooling --max-model-len 4096"
    assert plan_of(served({"command": command})).server.embedder


def test_an_embedder_cannot_be_made_to_generate(bert):
    assert (
        "generates no text" in problems_in(bert({"extraArgs": ["--runner=generate"]}))["inference.extraArgs"]
    )


def test_a_reranker_is_served_but_not_load_tested(bert):
    reranker = "BertForSequenceClassification"
    assert not plan_of(bert(architecture=reranker)).server.embedder
    assert ("classifier-not-testable", "loadTest") in errors_in(
        bert(architecture=reranker, loadTest=LOAD_TEST)
    )
