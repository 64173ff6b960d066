import pytest

from tests.plan.server.servers import container_of, served
from tests.stacks import codes_of, errors_in, plan_of, problems_in, warnings_in

PATH = "inference.command"
SERVE = "vllm serve Qwen/Qwen3-32B"


def config(command, machine="g2-standard-48", **keys):
    """On 4 L4s."""
    inference = {"preset": "qwen3-32b", "maxModelLen": None, "command": command, **keys}
    return served(inference, resource={"instanceType": machine})


@pytest.mark.parametrize(
    "command",
    [
        f"{SERVE} -tp 4 --max-model-len 8k",
        f"A=b exec /usr/bin/{SERVE} \\\n  --tensor_parallel_size=4 \\\n  --max-model-len '8000'\n",
        "vllm serve -tp 2 --max-model-len=8k --model Qwen/Qwen3-32B -tp 4",
        f"""{SERVE} -tp 4 --max-model-len 8000 --override-generation-config '{{"stop": "$a;"}}'""",
    ],
)
def test_its_flags_are_taken_into_the_fit(command):
    plan = plan_of(config(command))
    assert (plan.compute.launch.max_model_len, plan.compute.launch.tensor_parallel) == (8000, 4)
    assert plan.server.record.fit
    assert not plan.warnings
    assert container_of(plan)["command"] == ["sh", "-c", command]


@pytest.mark.parametrize(
    ("each", "said"),
    [
        (config(f"{SERVE} -tp 8"), "8 GPUs"),
        (config(f"{SERVE} -tp 4 -pp 2"), "8 GPUs"),
        (config(f"{SERVE} -tp 4 -dp 2"), "8 GPUs"),
        (config(f"{SERVE} -tp 4 --spec-method mtp --spec-tokens 1"), "MTP"),
        (config(f"{SERVE} -tp 4 --offload-group-size 2", gpus=2, quantization="fp8"), "4 GPUs"),
        (config("vllm serve other/model -tp 8"), "8 GPUs"),
        (config(f"{SERVE} -tp 8", image="example.com/vllm:mine"), "8 GPUs"),
        (config(f"{SERVE} -tp 3"), "3"),
        (config(f"{SERVE} -tp 4 --max-model-len 1m"), "1,000,000"),
        (config(f"{SERVE} -tp 4 --swap-space 4"), "--swap-space"),
        (config(f"{SERVE} -tp 4 --model other"), "model"),
    ],
)
def test_what_would_crash_is_refused(each, said):
    assert said in problems_in(each)[PATH]


def test_a_flag_left_out_counts_at_vllms_default():
    assert "--tensor-parallel-size 4" in problems_in(config(SERVE))["resource.instanceType"]
    small = {"preset": "llama-3.1-8b-instruct", "machine": "g2-standard-8"}
    llama = "vllm serve meta-llama/Llama-3.1-8B-Instruct"
    assert "--max-model-len" in problems_in(config(llama, **small))[PATH]
    shares = [
        plan_of(config(f"{llama} --max-model-len auto", engineVersion=version, **small)).compute.launch
        for version in (None, "0.19.1")
    ]
    assert [launch.gpu_memory_utilization for launch in shares] == [1, 0.9]


@pytest.mark.parametrize(
    ("each", "said"),
    [
        (config(f"{SERVE} --offload-group-size 2"), "--offload-group-size"),
        (config(f"{SERVE} --spec-model /draft --spec-tokens 2"), "/draft"),
        (config(f"{SERVE} -q bitsandbytes"), "--quantization"),
        (config(f"{SERVE} -tp 2 --kv-cache-dtype nvfp4"), "kvCacheDtype"),
        (config(f"{SERVE} -tp 8 --distributed-executor-backend ray"), "--distributed-executor-backend"),
        (config(f"{SERVE} --config /vllm.yaml --enable-auto-tool-choice"), "--config"),
        (config(f"VLLM_PP_LAYER_PARTITION=60,4 {SERVE} -tp 2 -pp 2"), "VLLM_PP_LAYER_PARTITION"),
        (config("vllm serve Qwen/Qwen3-32B-AWQ"), "`preset`"),
        (config(f"{SERVE} --swap-space 4", engineVersion="0.19.1"), "its flags"),
        (config(f"{SERVE} -tp $GPUS"), "any weights"),
        (config(f"ray start --head && {SERVE} -tp 8"), "any weights"),
        (config(f"{SERVE} -tp 4\nsleep 1"), "any weights"),
        (config(f"{SERVE} 'open"), "any weights"),
    ],
)
def test_what_the_fit_cannot_follow_runs_with_a_warning(each, said):
    plan = plan_of(each)
    assert said in warnings_in(plan)[PATH]
    assert (plan.server.record.fit, plan.compute.gpus) == (None, 4)


def test_it_outweighs_the_keys_but_leaves_the_pod_its_size():
    command = "vllm serve Qwen/Qwen2.5-7B-Instruct -tp 2 --max-model-len 2048"
    plan = plan_of(config(command, preset="qwen2.5-7b-instruct", maxModelLen=4096, cpu=40))
    assert (plan.compute.launch.max_model_len, plan.compute.gpus, plan.server.record.replicas) == (2048, 4, 1)
    assert ("flag-conflict", "inference.maxModelLen") in codes_of(plan.warnings)
    assert "2 of the 4" in warnings_in(plan)["resource.instanceType"]
    assert plan_of(config(f"{SERVE} -tp 2 -pp 2", "Standard_N_mine")).compute.gpus == 4


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ("--port 9000", "flag-hides-server"),
        ("--host localhost", "flag-hides-server"),
        ("--api-key hunter2", "plain-secret"),
    ],
)
def test_a_flag_that_hides_the_server_or_shows_a_secret_warns(flags, code):
    warnings = plan_of(config(f"{SERVE} -tp 4 --max-model-len 8k {flags}")).warnings
    assert codes_of(warnings) == {(code, PATH)}
    assert "hunter2" not in str(warnings)


def test_a_model_with_its_own_code_needs_the_flag_that_trusts_it():
    command, keys = (
        "vllm serve moonshotai/Kimi-K2-Thinking -tp 8 --max-model-len 8k",
        {"preset": "kimi-k2-thinking"},
    )
    assert errors_in(config(command, "a3-ultragpu-8g", **keys)) == {("flag-missing", PATH)}
    assert plan_of(config(f"{command} --trust-remote-code", "a3-ultragpu-8g", **keys)).server.record.fit
