import pytest

from servefit.catalog import Catalog
from servefit.fit import EngineArgs, check_fit
from tests.plan.server.servers import LLAMA, TRITON, container_of, flags_in, flags_of, served
from tests.stacks import LOAD_TEST, errors_in, plan_of, problems_in, warnings_in

A10 = {"instanceType": "Standard_NV36ads_A10_v5"}
TWO_GPUS = {"instanceType": "g2-standard-24"}
SET = {
    "maxNumSeqs": 32,
    "maxNumBatchedTokens": 2048,
    "gpuMemoryUtilization": 0.85,
    "kvCacheDtype": "fp8",
    "enforceEager": True,
}


@pytest.mark.parametrize(
    ("keys", "image", "program", "health", "protocol"),
    [
        ({}, "vllm/vllm-openai:v0.35.0", "vllm", "/health", "openai-completions"),
        ({"engine": "sglang"}, "lmsysorg/sglang:v1.0.1", "sglang", "/ready", "openai-completions"),
        (
            {"engine": "tgi"},
            "ghcr.io/huggingface/text-generation-inference:3.3.7",
            "/tgi-entrypoint.sh",
            "/health",
            "tgi",
        ),
        (
            TRITON,
            "nvcr.io/nvidia/tritonserver:26.07-vllm-python-py3",
            "tritonserver",
            "/v2/health/ready",
            "triton",
        ),
        (
            LLAMA,
            "ghcr.io/ggml-org/llama.cpp:server-cuda-b12407",
            "/app/llama-server",
            "/health",
            "openai-completions",
        ),
    ],
)
def test_an_engine_listens_where_it_is_probed_and_tested(keys, image, program, health, protocol):
    plan = plan_of(served(keys, loadTest=LOAD_TEST))
    container, target = container_of(plan), plan.run.settings.target
    flags = flags_in(container["command"])
    port = int(flags.get("--port") or flags["--http-port"])
    assert (container["image"], container["command"][0], target.protocol) == (image, program, protocol)
    assert container["readinessProbe"]["httpGet"] == {"path": health, "port": port}
    assert (target.health_path, container["ports"][0]["containerPort"]) == (health, port)
    assert "0.0.0.0" in container["command"]


@pytest.mark.parametrize(
    ("engine", "expected"),
    [
        (
            "vllm",
            "--max-model-len 4096 --kv-cache-dtype fp8 --gpu-memory-utilization 0.85 "
            "--max-num-seqs 32 --max-num-batched-tokens 2048 --tensor-parallel-size 2 "
            "--pipeline-parallel-size 1 --enforce-eager",
        ),
        (
            "sglang",
            "--context-length 4096 --dtype bfloat16 --kv-cache-dtype fp8_e4m3 --max-running-requests 32 --tp-size 2 "
            "--chunked-prefill-size 2048 --disable-decode-cuda-graph --disable-prefill-cuda-graph",
        ),
        (
            "tgi",
            "--max-total-tokens 4096 --dtype bfloat16 --kv-cache-dtype fp8_e4m3fn --cuda-memory-fraction 0.85 "
            "--max-batch-size 32 --max-batch-prefill-tokens 4096 --num-shard 2 --cuda-graphs 0",
        ),
    ],
)
def test_the_server_starts_with_the_values_checked(engine, expected):
    flags = flags_of(served(SET | {"engine": engine}, resource=TWO_GPUS))
    assert flags_in(expected.split()).items() <= flags.items()


def test_sglangs_share_leaves_out_what_it_spends_beside_weights_and_cache():
    config = served({"engine": "sglang"})
    budget = plan_of(config).compute.verdict.budget
    static = float(flags_of(config)["--mem-fraction-static"]) * budget.total
    assert static == pytest.approx(budget.usable - budget.overhead, abs=0.01 * budget.total)


def test_tgi_gets_no_type_for_quantized_weights_and_queues_an_overload():
    flags = flags_of(served({"engine": "tgi", "preset": "qwen2.5-7b-instruct-awq"}))
    assert "--dtype" not in flags
    assert int(flags["--max-concurrent-requests"]) > 10_000


@pytest.mark.parametrize(("engine", "raised"), [("vllm", False), ("sglang", False), ("tgi", True)])
def test_a_step_is_raised_only_where_prompts_may_not_be_chunked_and_the_user_is_told(engine, raised):
    plan = plan_of(served({"engine": engine, "maxNumBatchedTokens": 2048}))
    assert plan.compute.launch.max_num_batched_tokens == (4096 if raised else 2048)
    assert ("inference.maxNumBatchedTokens" in warnings_in(plan)) == raised


def test_tgi_gets_no_step_that_its_cache_could_not_hold():
    tight = {"engine": "tgi", "maxModelLen": 1024, "gpuMemoryUtilization": 0.77}
    assert ("step-too-large", "inference.maxNumBatchedTokens") in errors_in(served(tight))
    assert plan_of(served(tight | {"maxNumBatchedTokens": 1024})).compute.verdict.fits


def test_llama_cpp_gives_each_slot_the_whole_context():
    flags = flags_of(served(LLAMA | {"maxNumSeqs": 3}))
    assert (flags["--parallel"], flags["--ctx-size"], flags["--hf-repo"]) == ("3", "12288", LLAMA["gguf"])


def test_triton_serves_the_users_repository_unchecked():
    plan = plan_of(served(TRITON | {"triton": TRITON["triton"] | {"backend": "tensorrtllm"}}))
    assert container_of(plan)["image"].endswith("-trtllm-python-py3")
    assert (plan.server.target.model, plan.server.target.metrics_url, plan.server.record.fit) == (
        "chat",
        None,
        None,
    )
    assert "inference.triton" in warnings_in(plan)


@pytest.mark.parametrize(
    ("version", "tag"), [(None, "v0.32.0-cu129"), ("v0.24.0", "v0.24.0-cu129"), ("0.19.1", "v0.19.1")]
)
def test_an_older_driver_gets_a_vllm_built_for_it_and_checked_as_that(version, tag):
    plan = plan_of(served({"engineVersion": version}, resource=A10))
    assert container_of(plan)["image"] == f"vllm/vllm-openai:{tag}"
    assert plan.compute.launch.engine_version in tag


@pytest.mark.parametrize(
    "launch", [EngineArgs(engine_version="0.35.0"), EngineArgs("sglang"), EngineArgs("triton")]
)
def test_an_engine_with_no_image_for_the_driver_does_not_fit(launch):
    catalog = Catalog(None)
    verdict = check_fit(catalog.preset("qwen3-0.6b").model, catalog.machine(A10["instanceType"]), 1, launch)
    assert "CUDA 13" in verdict.problems[0].message


def test_an_unlisted_machine_uses_all_the_gpus_asked_for():
    assert (
        flags_of(served({"gpus": 2}, resource={"instanceType": "g9-unknown-8"}))["--tensor-parallel-size"]
        == "2"
    )


@pytest.mark.parametrize(
    ("keys", "path", "code"),
    [
        ({"engineVersion": "0.19"}, "engineVersion", "engine-version"),
        ({"engine": "sglang", "engineVersion": "0.5.19"}, "engineVersion", "engine-version"),
        ({"engine": "tgi", "dtype": "float32", "preset": "qwen3-0.6b"}, "dtype", "unsupported-dtype"),
        (
            {"engine": "tgi", "dtype": "float16", "preset": "qwen2.5-7b-instruct-awq"},
            "dtype",
            "unsupported-dtype",
        ),
        ({"engine": "tgi", "servedModelName": "a"}, "servedModelName", "no-effect"),
        ({"engine": "tgi", "env": {"SPECULATE": 2}}, "env.SPECULATE", "flag-not-estimated"),
        ({"engine": "tgi", "weightsPath": "/my models"}, "weightsPath", "value-with-spaces"),
        ({"env": {"VLLM_API_KEY": "a"}}, "env.VLLM_API_KEY", "plain-secret"),
        (TRITON | {"triton": None}, "triton", "missing-key"),
        (TRITON | {"maxNumSeqs": 8}, "maxNumSeqs", "no-effect"),
        (TRITON | {"port": 8002}, "port", "port-taken"),
        (LLAMA | {"gguf": None}, "gguf", "missing-key"),
        (LLAMA | {"enforceEager": True}, "enforceEager", "no-effect"),
        (
            LLAMA | {"env": {"LLAMA_ARG_CACHE_TYPE_K": "f32"}},
            "env.LLAMA_ARG_CACHE_TYPE_K",
            "flag-not-estimated",
        ),
    ],
)
def test_what_an_engine_would_ignore_or_stop_at_is_refused(keys, path, code):
    assert (code, f"inference.{path}") in errors_in(served(keys))


def test_an_engines_own_key_needs_that_engine_and_a_file_that_it_can_see():
    assert "inference.triton" in problems_in(served({"triton": TRITON["triton"]}))
    assert "inference.gguf" in problems_in(served(LLAMA | {"gguf": "~/model.gguf"}))


@pytest.mark.parametrize("preset", ["kimi-k2-thinking", "kimi-k2.5", "nemotron-nano-12b-v2-vl"])
def test_a_models_own_code_runs_only_when_the_user_says_so(preset):
    keys, machine = {"preset": preset}, {"instanceType": "a3-ultragpu-8g"}
    assert ("needs-remote-code", "inference.extraArgs") in errors_in(served(keys, resource=machine))
    assert flags_of(served(keys | {"extraArgs": ["--trust-remote-code"]}, resource=machine))[
        "--trust-remote-code"
    ]
    assert "--trust-remote-code" not in flags_of(served({"preset": "falcon-7b", "maxModelLen": None}))
