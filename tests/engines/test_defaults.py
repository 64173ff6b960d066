"""servefit writes no value that vLLM would choose itself, since vLLM corrects only a flag that is absent."""

import pytest

from tests.plan.server.servers import by_kserve, container_of, flags_in, served
from tests.stacks import errors_in, plan_of

A100, H200S = {"instanceType": "a2-ultragpu-1g"}, {"instanceType": "a3-ultragpu-8g"}
CHOSEN_BY_VLLM = {"--max-num-batched-tokens", "--max-num-seqs", "--dtype", "--kv-cache-dtype"}
STEP = "--max-num-batched-tokens"


def flags_of(plan):
    container = container_of(plan)
    return flags_in([*container.get("command", []), *container.get("args", [])])


@pytest.mark.parametrize("preset", ["qwen2.5-7b-instruct", "gemma-4-26b-a4b-instruct", "gemma-3-4b-instruct"])
def test_vllms_own_choices_are_left_to_it_on_every_up(preset):
    config = served({"preset": preset}, resource=A100)
    first = plan_of(config)
    assert not CHOSEN_BY_VLLM & flags_of(first).keys()
    assert plan_of(config, deployed=first.deployed).server.objects == first.server.objects


def test_a_generic_step_that_an_earlier_release_deployed_is_not_kept():
    config = served({"preset": "gemma-4-26b-a4b-instruct"}, resource=A100)
    deployed = plan_of(config).deployed
    deployed.launch["max_num_batched_tokens"] = 2048
    assert STEP not in flags_of(plan_of(config, deployed=deployed))


@pytest.mark.parametrize("form", ["vLLM", "huggingface"])
def test_kserves_runtimes_get_none_either(form):
    assert not CHOSEN_BY_VLLM & flags_of(plan_of(by_kserve({"modelFormat": form}))).keys()


def test_what_the_user_set_is_written_though_it_is_the_default():
    assert flags_of(plan_of(served({"maxNumBatchedTokens": 2048})))[STEP] == "2048"


def test_fewer_sequences_than_vllm_would_choose_are_written():
    plan = plan_of(served({"preset": "nemotron-nano-9b-v2"}, resource={"instanceType": "g2-standard-8"}))
    assert int(flags_of(plan)["--max-num-seqs"]) == plan.compute.launch.max_num_seqs < 256


@pytest.mark.parametrize(
    ("flag", "step"), [("--no-enable-chunked-prefill", 16384), ("--performance-mode=throughput", 4096)]
)
def test_the_fit_follows_a_flag_that_changes_vllms_default(flag, step):
    plan = plan_of(served({"extraArgs": [flag], "maxModelLen": 16384}, resource=A100))
    assert (plan.compute.launch.max_num_batched_tokens, STEP in flags_of(plan)) == (step, False)


def test_a_commands_own_step_must_hold_the_context_without_chunked_prefill():
    command = f"vllm serve Qwen/Qwen2.5-7B-Instruct --no-enable-chunked-prefill {STEP} 2k"
    config = served({"command": command, "maxModelLen": None}, resource=A100)
    assert ("step-too-small", "inference.command") in errors_in(config)


@pytest.mark.parametrize(
    "words",
    [
        ["--max-cudagraph-capture-size=2048"],
        ["--cudagraph-capture-sizes", "1", "2048"],
        ['-cc={"max_cudagraph_capture_size": 2048}'],
        ["--compilation-config.cudagraph_capture_sizes+=1,2048"],
    ],
)
def test_larger_cuda_graphs_are_counted(words):
    plan, plain = (plan_of(served({"extraArgs": each}, resource=A100)) for each in (words, []))
    assert plan.compute.launch.features.largest_graph == 2048
    assert plan.compute.verdict.budget.graphs > plain.compute.verdict.budget.graphs


@pytest.mark.parametrize(("version", "needed"), [("0.35.0", True), ("0.14.0", True), ("0.13.0", False)])
def test_a_deprecated_weight_format_is_allowed_where_vllm_asks_for_that(version, needed):
    keys = {"preset": "llama-3.1-405b-instruct-fp8", "engineVersion": version}
    assert ("--allow-deprecated-quantization" in flags_of(plan_of(served(keys, resource=H200S)))) == needed


def test_a_command_must_allow_a_deprecated_weight_format_itself():
    def config(*more):
        command = " ".join(["vllm serve meta-llama/Meta-Llama-3.1-405B-Instruct-FP8 -tp 8", *more])
        keys = {"preset": "llama-3.1-405b-instruct-fp8", "command": command, "maxModelLen": None}
        return served(keys, resource=H200S)

    assert errors_in(config()) == {("flag-missing", "inference.command")}
    assert plan_of(config("--allow-deprecated-quantization")).server.record.fit
