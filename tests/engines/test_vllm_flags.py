"""Fixed cases. tests/e2e/vllm/test_parser.py compares generated ones with the real parser."""

import pytest

from tests.plan.serving.servers import across_nodes, by_kserve, container_of, flags_of, served
from tests.stacks import LOAD_TEST, plan_of, problems_in, warnings_in

PATH = "inference.extraArgs"


def with_args(*words, resource=None, **keys):
    return served({"maxModelLen": None, "extraArgs": list(words), **keys}, resource=resource or {})


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--swap-space=4"], "no flag --swap-space"),
        (["--enable-metrics"], "no flag --enable-metrics"),
        (["--enable-prefix-cahcing"], "Did you mean --enable-prefix-caching?"),
        (["-enable-prefix-caching"], "Did you mean --enable-prefix-caching?"),
        (["--guided-decoding-backend=xgrammar"], "--structured-outputs-config.backend"),
        (["--enable-log"], "in full"),
        (["--trust-remote-code=true"], "Write it alone, or write --no-trust-remote-code"),
        (["--seed"], "needs a value"),
        (["--seed", "1", "hunter2"], "no flag takes"),
        (["--apikey=hunter2"], "Did you mean --api-key?"),
        (["--seed=-1"], "at least 0"),
        (["--block-size=1k"], "a whole number"),
        (["--scheduling-policy=lifo"], "one of fcfs, priority"),
        (["--limit-mm-per-prompt=image=2"], "JSON"),
        (["--limit-mm-per-prompt=" + "[" * 5000], "JSON"),
        (["--structured-outputs-config.bakend=auto"], "Did you mean backend?"),
        (["--enable-auto-tool-choice"], "needs --tool-call-parser"),
        (["--enable-auto-tool-choice", "--tool-call-parser=hermez"], "Did you mean hermes?"),
        (["--reasoning-parser=deepseek-r1"], "Did you mean deepseek_r1?"),
        (["--enable-log-outputs", "--disable-log-requests"], "needs --enable-log-requests"),
        (["--max-num-seqs=8", "--max-num-active-seqs=9"], "at most --max-num-seqs"),
        (["--help"], "exits"),
    ],
)
def test_what_vllm_would_not_start_with_is_refused_and_elsewhere_a_warning(words, said):
    message = problems_in(with_args(*words))[PATH]
    assert said in message
    assert "hunter2" not in message
    for other in ({"engineVersion": "0.19.1"}, {"image": "example.com/vllm:mine"}):
        assert said in warnings_in(plan_of(with_args(*words, **other)))[PATH]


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
        ["--response-role=-x"],
        ["--override-generation-config.stop+", "a,b"],
        ["--enable-auto-tool-choice", "--tool-call-parser", "mine", "--tool-parser-plugin", "/mine.py"],
    ],
)
def test_a_sound_flag_that_changes_no_memory_is_passed_on(words):
    plan, plain = plan_of(with_args(*words)), plan_of(with_args())
    assert container_of(plan)["command"] == [*container_of(plain)["command"], *words]
    assert (plan.compute.verdict, plan.warnings) == (plain.compute.verdict, plain.warnings)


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
    ("config", "said"),
    [
        (with_args("--offload-group-size=2"), "cannot size"),
        (with_args("--offload-g=2"), "cannot size"),
        (with_args("--disable-extensible-kv-cache", gpuMemoryUtilization=1), "must be free"),
        (with_args("-e"), "--enable-expert-parallel needs"),
        (with_args("-cc.cudagraph_mm_encoder=true"), "cannot size"),
        (with_args("--seed=1", "--kv-transfer-config.kv_role+=a,b"), "cannot size"),
        (with_args("--disable-chunked-prefill"), "whole context"),
        (with_args("--no-enable-chunked-prefill"), "whole context"),
        (with_args("--disable_chunked_pre", engineVersion="0.19.1"), "whole context"),
        (with_args("-n2"), "keys of `inference`"),
        (with_args("--port=8000", port=9000), "keys of `inference`"),
        (with_args("--no-enforce-eager", enforceEager=True), "Keep one"),
        (across_nodes({"extraArgs": ["--nnodes=1"]}), "keys of `inference`"),
        (across_nodes({"extraArgs": ["--headless"]}), "keys of `inference`"),
        (across_nodes({"extraArgs": ["--api-server-count=2"]}), "--headless"),
    ],
)
def test_no_spelling_gets_past_the_guard(config, said):
    assert said in problems_in(config)[PATH]


def test_chunked_prefill_may_be_off_where_a_step_holds_the_context():
    config = with_args("--disable-chunked-prefill", maxModelLen=4096, maxNumBatchedTokens=4096)
    assert flags_of(config)["--disable-chunked-prefill"]


def test_a_large_share_warns_without_the_extensible_cache():
    plan = plan_of(with_args("--disable-extensible-kv-cache", gpuMemoryUtilization=0.95))
    assert "warm-up" in warnings_in(plan)["inference.gpuMemoryUtilization"]


def test_a_16_bit_cache_may_be_named():
    assert flags_of(with_args("--kv-cache-dtype=bfloat16"))["--kv-cache-dtype"] == "bfloat16"


def test_auto_goes_below_the_shortest_usual_context():
    tight = {"preset": "llama-3.1-8b-instruct", "gpuMemoryUtilization": 0.76}
    assert "4,096 tokens" in problems_in(with_args(**tight))["resource.instanceType"]
    plan = plan_of(with_args("--max-model-len=auto", **tight))
    assert 256 <= plan.compute.launch.max_model_len < 4096
    assert "only" in " ".join(warning.message for warning in plan.warnings)


def test_auto_yields_to_the_key_and_is_left_to_vllm_on_an_unknown_machine():
    assert flags_of(with_args("--max-model-len=auto", maxModelLen=2048))["--max-model-len"] == "2048"
    keys = {"maxModelLen": None, "extraArgs": ["--max-model-len=auto"]}
    unknown = served(keys, resource={"instanceType": "Standard_N_mine"}, loadTest=LOAD_TEST)
    assert flags_of(unknown)["--max-model-len"] == "-1"


def test_kserves_vllm_runtime_ignores_one_stray_word():
    def config(*words):
        return by_kserve({"modelFormat": "vLLM"}, {"extraArgs": words})

    assert "takes no value" in warnings_in(plan_of(config("--trust-remote-code=true")))[PATH]
    assert PATH in problems_in(config("--trust-remote-code=true", "--enable-prefix-caching=true"))
