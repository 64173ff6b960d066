import pytest

from servefit.engines.args import for_a_stack
from tests.plan.server.servers import container_of, flags_of, served
from tests.stacks import errors_in, plan_of, problems_in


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
    assert list(problems_in(with_args("--gpu-memory-utilization=0.5"))) == ["resource.instanceType"]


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
    ("config", "code"),
    [
        (with_args("--max-model-len=2048", maxModelLen=4096), "flag-conflict"),
        (with_args("-tp=1", "--tensor-parallel-size=2"), "flag-conflict"),
        (with_args("--max-model-len=long"), "flag-value"),
        (with_args("--max-num-seqs"), "flag-value"),
        (with_args("--context=100000", engine="sglang"), "flag-malformed"),
        (with_args("--seed 1 --max-model-len 100000"), "flag-malformed"),
        (with_args("stray"), "flag-malformed"),
        (with_args("--port=1"), "flag-reserved"),
        (with_args("--kv-transfer-config.kv_role=kv_both"), "flag-not-estimated"),
        (with_args("--data_parallel_size_local=2"), "flag-not-estimated"),
        (with_args("--offload-group-size=4"), "flag-not-estimated"),
        (with_args("-dcp", 2), "flag-not-estimated"),
        (with_args("--ssl-keyfile=/a"), "flag-hides-server"),
        (with_args("--api-key=hunter2"), "plain-secret"),
        (with_args("--mem-fraction-static=0.9", engine="sglang"), "flag-reserved"),
        (with_args("--enable-dp-attention", engine="sglang", skipFit=True), "flag-rejected"),
        (with_args("--lora-adapters=a", engine="tgi"), "flag-not-estimated"),
        (with_args("-ctk", "f32", engine="llama.cpp", gguf="/m.gguf"), "flag-not-estimated"),
    ],
)
def test_a_flag_that_the_fit_or_the_probes_cannot_follow_is_refused(config, code):
    assert (code, "inference.extraArgs") in errors_in(config)
    assert "hunter2" not in str(problems_in(config))


def test_flags_beside_a_command_are_refused():
    assert "inference.extraArgs" in problems_in(with_args("--seed=1", command="serve"))


@pytest.mark.parametrize(
    ("key", "flag", "value", "same"),
    [("dtype", "--dtype", "half", "float16"), ("kvCacheDtype", "--kv-cache-dtype", "bfloat16", "bfloat16")],
)
def test_a_key_takes_the_values_that_its_flag_does(key, flag, value, same):
    by_flag, by_key = plan_of(with_args(flag, value)), plan_of(with_args(**{key: value}))
    assert by_flag.server.objects == by_key.server.objects
    assert flags_of(with_args(**{key: value}))[flag] == same


def test_a_stack_keeps_the_flags_that_servefit_does_not_set_itself():
    words = ["--port", "9000", "--enable-lora", "--api-key=hunter2", "--max_loras=2", "--enable-eplb"]
    assert for_a_stack(words) == (
        ["--enable-lora", "--max_loras", "2", "--enable-eplb"],
        ["--port", "--api-key"],
    )
