import pytest

from tests.plan.serving.servers import container_of, served
from tests.stacks import plan_of, problems_in


def with_args(*words, **keys):
    return served({"maxModelLen": None, "extraArgs": list(words), **keys})


@pytest.mark.parametrize(
    ("engine", "words"),
    [
        ("vllm", ["--max-model-len=2048"]),
        ("vllm", ["--max_model_len", 2048]),
        ("vllm", ["--max-model-len 2048"]),
        ("sglang", ["--context-length=2048"]),
        ("tgi", ["--max-total-tokens=2048"]),
    ],
)
def test_a_flag_that_bears_on_memory_is_the_same_as_its_key(engine, words):
    by_flag, by_key = (
        plan_of(with_args(*words, engine=engine)),
        plan_of(with_args(engine=engine, maxModelLen=2048)),
    )
    assert by_flag.server.objects == by_key.server.objects
    assert by_flag.compute.launch.max_model_len == 2048


def test_a_flag_can_make_the_model_not_fit():
    assert "does not fit" in problems_in(with_args("--gpu-memory-utilization=0.5"))["resource.instanceType"]


def test_other_flags_are_passed_on_as_text():
    words = [
        "--no-enable-prefix-caching",
        "--max-logprobs=-1",
        "--override-generation-config",
        '{"stop": "a --b $(C)"}',
    ]
    command = container_of(plan_of(with_args(*words)))["command"]
    assert command[-5:] == [words[0], "--max-logprobs", "-1", words[2], '{"stop": "a --b $$(C)"}']


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (with_args("--max-model-len=2048", maxModelLen=4096), "Keep one"),
        (with_args("-tp=1", "--tensor-parallel-size=2"), "twice"),
        (with_args("--max-model-len=long"), "maxModelLen is wrong"),
        (with_args("--max-num-seqs"), "maxNumSeqs is wrong"),
        (with_args("--context=100000", engine="sglang"), "in full"),
        (with_args("--seed 1 --max-model-len 100000"), "own item"),
        (with_args("stray"), "follows no flag"),
        (with_args("--port=1"), "keys of `inference`"),
        (with_args("--kv-transfer-config.kv_role=kv_both"), "cannot size"),
        (with_args("--data_parallel_size_local=2"), "cannot size"),
        (with_args("--offload-group-size=4"), "cannot size"),
        (with_args("-dcp", 2), "cannot size"),
        (with_args("--ssl-keyfile=/a"), "no longer reach"),
        (with_args("--api-key=hunter2"), "plain text"),
        (with_args("--mem-fraction-static=0.9", engine="sglang"), "gpuMemoryUtilization"),
        (with_args("--lora-adapters=a", engine="tgi"), "cannot size"),
        (with_args("-ctk", "f32", engine="llama.cpp", gguf="/m.gguf"), "cannot size"),
        (with_args("--seed=1", command="serve"), "no effect"),
    ],
)
def test_a_flag_that_the_fit_or_the_probes_cannot_follow_is_refused(config, words):
    message = problems_in(config)["inference.extraArgs"]
    assert words in message
    assert "hunter2" not in message
