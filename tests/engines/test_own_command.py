import pytest

from tests.plan.serving.servers import container_of, served
from tests.stacks import plan_of, problems_in, warnings_in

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
        (config(f"{SERVE} -tp 8"), "lacks 8 GPUs"),
        (config(f"{SERVE} -tp 4 -pp 2"), "8 GPUs"),
        (config(f"{SERVE} -tp 4 -dp 2"), "need 8 GPUs"),
        (config(f"{SERVE} -tp 4 --spec-method mtp --spec-tokens 1"), "no MTP layers"),
        (config(f"{SERVE} -tp 4 --offload-group-size 2", gpus=2, quantization="fp8"), "its pod has 2"),
        (config("vllm serve other/model -tp 8"), "need 8 GPUs"),
        (config(f"{SERVE} -tp 8", image="example.com/vllm:mine"), "need 8 GPUs"),
        (config(f"{SERVE} -tp 3"), "cannot be divided"),
        (config(f"{SERVE} -tp 4 --max-model-len 1m"), "more than the"),
        (config(f"{SERVE} -tp 4 --swap-space 4"), "no flag --swap-space"),
        (config(f"{SERVE} -tp 4 --model other"), "no flag takes"),
    ],
)
def test_what_would_crash_is_refused(each, said):
    assert said in problems_in(each)[PATH]


def test_a_flag_left_out_counts_at_vllms_default():
    assert "Give the command --tensor-parallel-size 4" in problems_in(config(SERVE))["resource.instanceType"]
    small = {"preset": "llama-3.1-8b-instruct", "machine": "g2-standard-8"}
    llama = "vllm serve meta-llama/Llama-3.1-8B-Instruct"
    assert "Give the command --max-model-len" in problems_in(config(llama, **small))[PATH]
    shares = [
        plan_of(config(f"{llama} --max-model-len auto", engineVersion=version, **small)).compute.launch
        for version in (None, "0.19.1")
    ]
    assert [launch.gpu_memory_utilization for launch in shares] == [1, 0.9]


@pytest.mark.parametrize(
    ("each", "said"),
    [
        (config(f"{SERVE} --offload-group-size 2"), "cannot size --offload-group-size"),
        (config(f"{SERVE} --spec-model /draft --spec-tokens 2"), "draft model cannot be read"),
        (config(f"{SERVE} -q bitsandbytes"), "cannot size this --quantization"),
        (config(f"{SERVE} -tp 2 --kv-cache-dtype nvfp4"), "kvCacheDtype"),
        (config(f"{SERVE} -tp 8 --distributed-executor-backend ray"), "cannot size"),
        (config(f"{SERVE} --config /vllm.yaml --enable-auto-tool-choice"), "cannot size --config"),
        (config(f"VLLM_PP_LAYER_PARTITION=60,4 {SERVE} -tp 2 -pp 2"), "cannot size VLLM_"),
        (config("vllm serve Qwen/Qwen3-32B-AWQ"), "does not name the weights"),
        (config(f"{SERVE} --swap-space 4", engineVersion="0.19.1"), "does not take its flags"),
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
    assert "follows the flags" in warnings_in(plan)["inference.maxModelLen"]
    assert "2 of the 4 GPUs" in warnings_in(plan)["resource.instanceType"]
    assert plan_of(config(f"{SERVE} -tp 2 -pp 2", "Standard_N_mine")).compute.gpus == 4


@pytest.mark.parametrize(
    ("flags", "said"),
    [("--port 9000", "Set `port: 9000`"), ("--host localhost", "reach"), ("--api-key hunter2", "plain text")],
)
def test_a_flag_that_hides_the_server_or_shows_a_secret_warns(flags, said):
    message = warnings_in(plan_of(config(f"{SERVE} -tp 4 --max-model-len 8k {flags}")))[PATH]
    assert said in message
    assert "hunter2" not in message
