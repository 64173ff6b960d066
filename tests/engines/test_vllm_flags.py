"""Fixed cases. tests/e2e/vllm/test_parser.py compares generated ones with the real parser."""

import json

import pytest

from servefit.cli.main import main
from tests.plan.server.servers import across_nodes, by_kserve, container_of, flags_of, served
from tests.stacks import LOAD_TEST, codes_of, errors_in, plan_of, problems_in, warnings_in

PATH = "inference.extraArgs"
REJECTED = ("flag-rejected", PATH)


def with_args(*words, resource=None, **keys):
    return served({"maxModelLen": None, "extraArgs": list(words), **keys}, resource=resource or {})


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["--swap-space=4"], "--swap-space"),
        (["--enable-metrics"], "--enable-metrics"),
        (["--enable-prefix-cahcing"], "--enable-prefix-caching"),
        (["-enable-prefix-caching"], "--enable-prefix-caching"),
        (["--guided-decoding-backend=xgrammar"], "--structured-outputs-config.backend"),
        (["--enable-log"], "--enable-log-"),
        (["--trust-remote-code=true"], "--no-trust-remote-code"),
        (["--seed"], "--seed"),
        (["--seed", "1", "hunter2"], "--seed"),
        (["--apikey=hunter2"], "--api-key"),
        (["--seed=-1"], " 0"),
        (["--block-size=1k"], "--block-size"),
        (["--scheduling-policy=lifo"], "fcfs, priority"),
        (["--limit-mm-per-prompt=image=2"], "JSON"),
        (["--limit-mm-per-prompt=" + "[" * 5000], "JSON"),
        (["--structured-outputs-config.bakend=auto"], "backend"),
        (["--enable-auto-tool-choice"], "--tool-call-parser"),
        (["--enable-auto-tool-choice", "--tool-call-parser=hermez"], "hermes"),
        (["--reasoning-parser=deepseek-r1"], "deepseek_r1"),
        (["--enable-log-outputs", "--disable-log-requests"], "--enable-log-requests"),
        (["--max-num-seqs=8", "--max-num-active-seqs=9"], "--max-num-seqs"),
        (["--help"], "--help"),
    ],
)
def test_what_vllm_would_not_start_with_is_refused_and_elsewhere_a_warning(words, named):
    assert errors_in(with_args(*words)) == {REJECTED}
    message = problems_in(with_args(*words))[PATH]
    assert named in message
    assert "hunter2" not in message
    for other in ({"engineVersion": "0.19.1"}, {"image": "example.com/vllm:mine"}):
        assert REJECTED in codes_of(plan_of(with_args(*words, **other)).warnings)


@pytest.mark.parametrize(
    ("version", "status", "kind"), [("0.11.0", 0, "warnings"), ("0.35.0", 2, "problems")]
)
def test_the_fit_command_also_only_warns_for_another_version(version, status, kind, capsys):
    words = ["qwen3-32b-fp8", "--gpu=H100-80GB", "--engine-version", version, "--swap-space", "4", "--json"]
    assert main(["fit", *words]) == status
    assert "flag-rejected" in [each["code"] for each in json.loads(capsys.readouterr().out)[kind]]


@pytest.mark.parametrize(
    ("flag", "status", "kind", "code"),
    [
        ("--mem-fraction-static=0.5", 2, "problems", "flag-reserved"),
        ("--typo", 0, "warnings", "flag-unchecked"),
    ],
)
def test_the_fit_command_ignores_no_flag_of_another_engine_silently(flag, status, kind, code, capsys):
    assert main(["fit", "qwen3-8b", "--gpu=H100-80GB", "--engine=sglang", flag, "--json"]) == status
    assert code in [each["code"] for each in json.loads(capsys.readouterr().out)[kind]]


def test_the_version_that_counts_is_the_one_that_will_run():
    old_driver = {"instanceType": "Standard_NV72ads_A10_v5"}
    assert "version 0.32.0" in warnings_in(plan_of(with_args("--swap-space=4", resource=old_driver)))[PATH]
    deployed = plan_of(with_args()).deployed
    deployed.launch["engine_version"] = "0.19.1"
    assert "version 0.19.1" in warnings_in(plan_of(with_args("--swap-space=4"), deployed=deployed))[PATH]


@pytest.mark.parametrize(
    "words",
    [
        ["--async-scheduling"],
        ["--disable-log-requests"],
        ["--cpu-offload-gb", "0"],
        ["--cpu_offload_gb", "0.0"],
        ["-dp", "1"],
        ["--disable-lora"],
        ["--no-enable-extensible-kv-cache"],
        ["--enable-sliding-window"],
        ["--hf-overrides", "{}"],
        ["--speculative-config", "None"],
        ["--nnodes", "1"],
        ["--enable-prefix-cach"],
        ["-O3"],
        ["--disable-sliding-window"],
        ["--disable-hybrid-kv-cache-manager"],
        ["-cc.pass_config.fuse_allreduce_rms", "true"],
        ["--response-role=-x"],
        ["--override-generation-config.stop+", "a,b"],
        ["--enable-auto-tool-choice", "--tool-call-parser", "mine", "--tool-parser-plugin", "/mine.py"],
    ],
)
def test_a_sound_flag_that_changes_no_memory_is_passed_on(words):
    plan, plain = plan_of(with_args(*words)), plan_of(with_args())
    assert container_of(plan)["command"] == [*container_of(plain)["command"], *words]
    assert (plan.compute.verdict.budget, plan.warnings) == (plain.compute.verdict.budget, plain.warnings)


@pytest.mark.parametrize(
    ("word", "keys"),
    [
        ("--max-model-len=32k", {"maxModelLen": 32000}),
        ("--max-model-len=2.5k", {"maxModelLen": 2500}),
        ("--max-model=4K", {"maxModelLen": 4096}),
        ("--max-model-len=auto", {}),
        ("--max-model-len=-1", {}),
        ("--max-num-batched-tokens=4k", {"maxNumBatchedTokens": 4000}),
        ("--dtype=half", {"dtype": "float16"}),
        ("-qfp8", {"quantization": "fp8"}),
        ("--quantization=None", {}),
        ("--device-memory-util=0.95", {"gpuMemoryUtilization": 0.95}),
        ("--no-enforce-eager", {}),
        ("--enforce-eager=true", {"enforceEager": True}),
        ("--enforce-eager=false", {}),
        ("--host=0.0.0.0", {}),
        ("--port=8000", {}),
    ],
)
def test_any_spelling_is_the_same_as_the_key(word, keys):
    assert plan_of(with_args(word)).server.objects == plan_of(with_args(**keys)).server.objects


@pytest.mark.parametrize(
    ("config", "code"),
    [
        (with_args("--offload-group-size=2"), "flag-not-estimated"),
        (with_args("--offload-g=2"), "flag-not-estimated"),
        (with_args("--disable-extensible-kv-cache", gpuMemoryUtilization=1), "memory-share-too-high"),
        (with_args("--disable-sliding-window", preset="gemma-3-4b-instruct"), "flag-not-estimated"),
        (with_args("--disable-hybrid-kv-cache-manager", preset="qwen3.5-4b"), "flag-not-estimated"),
        (with_args("-cc.cudagraph_mm_encoder=true"), "flag-not-estimated"),
        (with_args("--seed=1", "--kv-transfer-config.kv_role+=a,b"), "flag-not-estimated"),
        (with_args("--disable-chunked-prefill", maxNumBatchedTokens=2048), "step-too-small"),
        (with_args("--no-enable-chunked-prefill", "--max-num-batched-tokens=2k"), "step-too-small"),
        (
            with_args("--disable_chunked_pre", engineVersion="0.19.1", maxNumBatchedTokens=2048),
            "step-too-small",
        ),
        (with_args("-n2"), "flag-reserved"),
        (with_args("--port=8000", port=9000), "flag-reserved"),
        (with_args("--no-enforce-eager", enforceEager=True), "flag-conflict"),
        (across_nodes({"extraArgs": ["--nnodes=1"]}), "flag-reserved"),
        (across_nodes({"extraArgs": ["--headless"]}), "flag-reserved"),
        (across_nodes({"extraArgs": ["--api-server-count=2"]}), "flag-rejected"),
    ],
)
def test_no_spelling_gets_past_the_guard(config, code):
    assert (code, PATH) in errors_in(config)


def test_a_short_flag_reaches_the_fit():
    assert "--enable-expert-parallel" in problems_in(with_args("-e"))[PATH]


def test_chunked_prefill_may_be_off_where_a_step_holds_the_context():
    config = with_args("--disable-chunked-prefill", maxModelLen=4096, maxNumBatchedTokens=4096)
    assert flags_of(config)["--disable-chunked-prefill"]


def test_a_large_share_warns_without_the_extensible_cache():
    plan = plan_of(with_args("--disable-extensible-kv-cache", gpuMemoryUtilization=0.95))
    assert ("memory-share-high", "inference.gpuMemoryUtilization") in codes_of(plan.warnings)


def test_a_16_bit_cache_may_be_named():
    assert flags_of(with_args("--kv-cache-dtype=bfloat16"))["--kv-cache-dtype"] == "bfloat16"


def test_auto_goes_below_the_shortest_usual_context():
    tight = {"preset": "llama-3.1-8b-instruct", "gpuMemoryUtilization": 0.76}
    assert "4,096 tokens" in problems_in(with_args(**tight))["resource.instanceType"]
    plan = plan_of(with_args("--max-model-len=auto", **tight))
    assert 256 <= plan.compute.launch.max_model_len < 4096
    assert "inference.maxModelLen" in warnings_in(plan)


def test_auto_yields_to_the_key_and_is_left_to_vllm_on_an_unknown_machine():
    assert flags_of(with_args("--max-model-len=auto", maxModelLen=2048))["--max-model-len"] == "2048"
    keys = {"maxModelLen": None, "extraArgs": ["--max-model-len=auto"]}
    unknown = served(keys, resource={"instanceType": "Standard_N_mine"}, loadTest=LOAD_TEST)
    assert flags_of(unknown)["--max-model-len"] == "-1"


def test_kserves_vllm_runtime_has_the_same_parser():
    assert errors_in(by_kserve({"modelFormat": "vLLM"}, {"extraArgs": ["--trust-remote-code=true"]})) == {
        REJECTED
    }
