"""vLLM's features in a stack. tests/fit/test_features.py has their arithmetic."""

import json

import pytest

from servefit.cli.main import main
from servefit.plan.describe import as_json
from servefit.spec.units import GIB, to_number
from tests.plan.server.servers import (
    across_nodes,
    by_kserve,
    container_of,
    flags_in,
    mounts_of,
    pod_of,
    runner_of,
    served,
)
from tests.stacks import errors_in, plan_of, problems_in, warnings_in

PATH = "inference.extraArgs"
L4S = {"instanceType": "g2-standard-48"}
A100 = {"instanceType": "a2-ultragpu-1g"}
YARN = {"rope_parameters": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}}
HEAD = {
    "model_type": "llama",
    "num_hidden_layers": 1,
    "hidden_size": 3584,
    "intermediate_size": 18944,
    "num_attention_heads": 28,
    "num_key_value_heads": 4,
    "vocab_size": 152064,
    "max_position_embeddings": 32768,
}


def with_args(*words, resource=None, **keys):
    return served({"extraArgs": list(words), **keys}, resource=resource or {})


def speculating(**config):
    return f"--speculative-config={json.dumps({'num_speculative_tokens': 3} | config)}"


def words_of(plan):
    container = container_of(plan)
    return [*container.get("command", []), *container.get("args", [])]


def folder_with(path, config, gib):
    (path / "config.json").write_text(json.dumps(config))
    (path / "model.safetensors.index.json").write_text(json.dumps({"metadata": {"total_size": gib * GIB}}))
    return str(path)


@pytest.mark.parametrize(
    "way",
    [
        served,
        lambda keys: by_kserve({}, keys),
        lambda keys: by_kserve({"modelFormat": "vLLM"}, keys),
        lambda keys: by_kserve({"modelFormat": "huggingface"}, keys),
        across_nodes,
    ],
)
def test_every_kind_of_server_is_sized_and_started_with_the_flags(way):
    words = ["--enable-lora", "--max-lora-rank", "8", "--spec-method", "ngram", "--spec-tokens", "2"]
    plain, plan = plan_of(way({})), plan_of(way({"extraArgs": words}))
    assert " ".join(words) in " ".join(words_of(plan))
    assert plan.server.record.fit.weights_gib_per_gpu > plain.server.record.fit.weights_gib_per_gpu
    assert plan.server.record.fit.kv_tokens < plain.server.record.fit.kv_tokens


@pytest.mark.parametrize(
    "words",
    [
        ["--enable-lora", "--max-loras=4", "--max_lora_rank=64"],
        ["-sc.method=ngram", "-sc.num_speculative_tokens=4"],
        ["-dp=2", "-tp=2"],
        ["--cpu-offload-g=2"],
    ],
)
def test_extra_args_a_command_and_the_fit_command_agree(words, capsys):
    words = [
        *words,
        "--gpu-memory-utilization=0.9",
        "--max-model-len=4096",
        *([] if "-tp=2" in words else ["-tp=1"]),
    ]
    by_args = plan_of(with_args(*words, resource=L4S)).server.record.fit
    command = f"vllm serve Qwen/Qwen2.5-7B-Instruct {' '.join(words)}"
    assert plan_of(served({"command": command}, resource=L4S)).server.record.fit == by_args
    assert main(["fit", "qwen2.5-7b-instruct", "--instance-type", "g2-standard-48", "--json", *words]) == 0
    assert json.loads(capsys.readouterr().out)["kv_tokens"] == by_args.kv_tokens
    assert (
        by_args != plan_of(with_args("--gpu-memory-utilization=0.9", "-tp=1", resource=L4S)).server.record.fit
    )


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--enable-expert-parallel"], "--enable-expert-parallel"),
        (["--lora-modules", "a=org/a"], "--enable-lora"),
        (["--enable-lora", "--lora-modules a=org/a b=org/b"], "NAME=PATH"),
        (["--enable-lora", "--max-loras=4", "--max-cpu-loras=2"], "--max-cpu-loras"),
        (["--enable-lora", "--max-loras=0"], "--max-loras"),
        (["--enable-lora", "--max-lora-rank=24"], "1, 8"),
        (["--cpu-offload-gb=nan"], "--cpu-offload-gb"),
        (["--cpu-offload-gb=-1"], "--cpu-offload-gb"),
        (["--spec-method=ngram"], "num_speculative_tokens"),
        (["--spec-tokens=2", speculating(method="ngram")], "--spec-tokens"),
        (["--speculative-config=[1]"], "JSON object"),
        ([speculating(method="ngram", num_speculative_tokens="3")], "num_speculative_tokens"),
        ([speculating(method="ngram", prompt_lookup_min=4, prompt_lookup_max=2)], "prompt_lookup_min"),
        ([speculating(method="ngram", prompt_lookup_mx=2)], "prompt_lookup_max"),
        ([speculating(method="eagle")], "`model`"),
        ([speculating(method="mtp")], "MTP"),
        ([speculating(method="dflash", model="org/a")], "skipFit"),
        ([speculating(model="/not/here")], "skipFit"),
        ([speculating(model="meta-llama/Llama-3.1-8B-Instruct")], "vocabulary"),
        ([speculating(method="ngram"), "--runner=pooling"], "speculate"),
        (["--hf-overrides=text"], "JSON object"),
        (['--hf-overrides={"hidden_size": "wide"}'], "hidden_size"),
        (["-dp=2", "--all2all-backend=deepep_low_latency"], "buffers"),
        (["-dp=2", "--data-parallel-external-lb"], "--data-parallel-external-lb"),
    ],
)
def test_what_vllm_refuses_or_the_fit_cannot_follow_is_refused(words, said, capsys):
    assert said in problems_in(with_args(*words, resource=A100))[PATH]
    status = main(["fit", "qwen2.5-7b-instruct", "--gpu", "A100-80GB", *words])
    error = capsys.readouterr().err
    assert status == 2
    assert said in error


def test_lora_with_speculation_gets_a_batch_that_vllm_takes():
    words = ["--enable-lora", speculating(method="ngram", num_speculative_tokens=15)]
    launch = plan_of(with_args(*words)).compute.launch
    assert launch.max_num_seqs * 16 <= launch.max_num_batched_tokens
    too_many = with_args(*words, maxNumSeqs=256, maxNumBatchedTokens=2048)
    assert "4,096 tokens" in problems_in(too_many)["inference.maxNumBatchedTokens"]


def test_data_parallel_ranks_share_out_the_gpus_of_a_pod():
    plan = plan_of(with_args("-dp=2", resource=L4S))
    assert (plan.compute.launch.tensor_parallel, plan.compute.gpus, plan.server.record.replicas) == (2, 4, 1)
    assert "8 GPUs" in problems_in(with_args("-dp=8", resource=L4S))[PATH]
    unlisted = plan_of(with_args("-dp=2", tensorParallel=2, resource={"instanceType": "Standard_N_mine"}))
    assert (unlisted.compute.gpus, flags_in(words_of(unlisted))["--tensor-parallel-size"]) == (4, "2")


@pytest.mark.parametrize("keys", [{}, {"skipFit": True}])
def test_data_parallel_ranks_span_nodes(keys):
    plan = plan_of(with_args("-dp=8", resource=L4S | {"count": 2}, **keys))
    flags = flags_in(words_of(plan))
    assert runner_of(plan)["kind"] == "LeaderWorkerSet"
    assert (flags["--nnodes"], flags["--tensor-parallel-size"], flags["--pipeline-parallel-size"]) == (
        "2",
        "1",
        "1",
    )
    assert plan.server.record.gpus_per_replica == 8


def test_offloading_moves_weights_into_the_pods_ram():
    def config(machine, *words, **keys):
        return with_args(*words, preset="qwen3-32b", resource={"instanceType": machine}, **keys)

    plan = plan_of(config("g2-standard-32", "--cpu-offload-gb=48"))
    assert to_number(container_of(plan)["resources"]["requests"]["memory"]) > 96 * GIB
    assert "slower" in warnings_in(plan)[PATH]
    assert "resource.instanceType" in problems_in(config("g2-standard-32"))
    assert "RAM" in problems_in(config("g2-standard-8", "--cpu-offload-gb=48"))["resource.instanceType"]
    assert (
        "offloads"
        in problems_in(config("g2-standard-32", "--cpu-offload-gb=48", memory="32Gi"))["inference.memory"]
    )


def test_an_offloaded_cache_gets_shared_memory():
    plan = plan_of(with_args("--kv-offloading-size=16"))
    assert to_number(mounts_of(plan)["/dev/shm"]["emptyDir"]["sizeLimit"]) == 17 * GIB
    assert plan.compute.verdict.kv_tokens == plan_of(served()).compute.verdict.kv_tokens
    assert "RAM" in problems_in(with_args("--kv-offloading-size=64"))["resource.instanceType"]


def test_a_context_is_extended_as_vllm_allows():
    def config(overrides, **keys):
        return with_args(f"--hf-overrides={json.dumps(overrides)}", maxModelLen=65536, resource=A100, **keys)

    allowed = {"env": {"VLLM_ALLOW_LONG_MAX_MODEL_LEN": "1"}}
    assert "32,768" in problems_in(config(YARN))["inference.maxModelLen"]
    for each in (config(YARN | {"max_position_embeddings": 131072}), config(YARN, **allowed)):
        plan = plan_of(each)
        assert (flags_in(words_of(plan))["--max-model-len"], plan.warnings) == ("65536", ())
    assert "nonsense" in warnings_in(plan_of(config({}, **allowed)))["inference.maxModelLen"]


@pytest.mark.parametrize(
    "config", [HEAD, {"speculators_model_type": "eagle3", "transformer_layer_config": HEAD}]
)
def test_an_eagle_head_is_read_from_its_files(config, tmp_path):
    words = [speculating(method="eagle3", model=folder_with(tmp_path, config, gib=1.5))]
    plan, plain = plan_of(with_args(*words, dataDirs=[str(tmp_path)])), plan_of(served())
    before, after = plain.compute.verdict.budget, plan.compute.verdict.budget
    assert after.weights - before.weights == pytest.approx(1.5, abs=0.01)
    assert after.request / before.request == pytest.approx(29 / 28)
    assert plan.compute.requests.ephemeral_gib > plain.compute.requests.ephemeral_gib
    assert ("weights-unreachable", PATH) in errors_in(with_args(*words))
    assert (
        json.loads(json.dumps(as_json(plan)))["launch"]["features"]["--speculative-config"]["method"]
        == "eagle3"
    )


def test_gpus_are_called_idle_only_if_no_other_replica_takes_them():
    assert not plan_of(served({"tensorParallel": 2}, resource=L4S)).warnings
    plan = plan_of(served({"tensorParallel": 2, "replicas": 1}, resource=L4S))
    assert "2 of the 4" in warnings_in(plan)["resource.instanceType"]


def test_changed_features_are_chosen_for_afresh():
    deployed = plan_of(with_args("-dp=4", resource=L4S)).deployed
    stored = type(deployed).read(deployed.model_dump_json())
    assert plan_of(with_args("-dp=4", resource=L4S), deployed=stored).compute.launch.tensor_parallel == 1
    assert plan_of(with_args(resource=L4S), deployed=stored).compute.launch.tensor_parallel == 4


def test_adapters_are_mounted_and_loaded():
    adapters = [
        {"name": "sql", "path": "/mnt/sql", "rank": 24},
        {"name": "help", "image": "example.com/help:1", "rank": 8},
    ]
    for config in (served({"adapters": adapters}), by_kserve({"mode": "Knative"}, {"adapters": adapters})):
        plan = plan_of(config)
        flags, (copier,) = flags_in(words_of(plan)), pod_of(plan)["initContainers"]
        assert (flags["--max-lora-rank"], flags["--max-loras"]) == ("32", "2")
        assert words_of(plan)[-2:] == ["sql=/mnt/sql", f"help={copier['command'][-1]}"]
        (mount,) = copier["volumeMounts"]
        assert mounts_of(plan)[mount["mountPath"]]["name"] == mount["name"]
    assert "init-containers" in warnings_in(plan)["inference.kserve.mode"]
    by_flags = plan_of(with_args("--enable-lora", "--max-lora-rank=32", "--max-loras=2"))
    assert plan.compute.verdict.budget == by_flags.compute.verdict.budget


SQL = {"name": "sql", "path": "/sql", "rank": 32}


@pytest.mark.parametrize(
    ("keys", "code"),
    [
        ({"adapters": [SQL, SQL]}, "duplicate-name"),
        ({"adapters": [{"name": "sql", "model": "docs", "rank": 8}]}, "weights-unreachable"),
        ({"adapters": [{"name": "sql", "model": "docs"}]}, "bad-adapter"),
        ({"adapters": [SQL], "extraArgs": ["--max-lora-rank=16"]}, "flag-conflict"),
        ({"adapters": [SQL], "extraArgs": ["--lora-modules=a=/a"]}, "flag-conflict"),
    ],
)
def test_adapters_that_would_not_load_are_refused(keys, code):
    assert code in {found for found, path in errors_in(served(keys)) if "adapters" in path}


@pytest.mark.parametrize(
    "keys",
    [
        {"adapters": [{"name": "sql", "path": "/sql"}]},
        {"adapters": [SQL | {"image": "example.com/a:1"}]},
        {"adapters": [SQL], "engine": "sglang"},
    ],
)
def test_an_adapter_needs_a_rank_one_source_and_vllm(keys):
    assert all("adapters" in path for path in problems_in(served(keys)))


def test_a_wider_recurrent_state_takes_more_cache_and_the_models_own_takes_no_more():
    def request_gib(preset, *words):
        return plan_of(with_args(*words, preset=preset, resource=A100)).compute.verdict.sequence_cache_gib

    wide = "--mamba-ssm-cache-dtype=float32"
    assert request_gib("granite-4.0-h-tiny", wide) > request_gib("granite-4.0-h-tiny")
    for preset in ("nemotron-nano-9b-v2", "qwen3.5-4b", "qwen3-8b"):
        assert request_gib(preset, wide) == request_gib(preset)


@pytest.mark.parametrize(
    ("key", "good", "bad"), [("draft_tensor_parallel_size", 2, 4), ("max_model_len", 4096, 4097)]
)
def test_a_drafts_sizes_must_agree_with_the_servers(key, good, bad):
    def config(value):
        words = speculating(model="Qwen/Qwen3-0.6B", **{key: value})
        return with_args(words, resource=L4S, preset="qwen3-8b", tensorParallel=2, maxModelLen=4096)

    plan_of(config(good))
    assert key in problems_in(config(bad))[PATH]


@pytest.mark.parametrize("nested", [False, True])
def test_an_eagle3_head_must_read_states_of_the_models_width(tmp_path, nested):
    def config(**more):
        layer = HEAD | {"hidden_size": 1792}
        head = folder_with(tmp_path, ({"transformer_layer_config": layer} if nested else layer) | more, gib=1)
        return with_args(speculating(method="eagle3", model=head), dataDirs=[str(tmp_path)])

    plan_of(config(target_hidden_size=3584))
    assert PATH in problems_in(config())


def test_a_model_cards_yarn_is_told_what_it_lacks(capsys):
    words = ["--max-model-len=65536", "--hf-overrides", json.dumps(YARN)]
    assert main(["fit", "qwen2.5-7b-instruct", "--gpu=H200", "--json", *words]) == 1
    assert "max_position_embeddings" in json.loads(capsys.readouterr().out)["warnings"][0]["message"]


@pytest.mark.parametrize(("gpus", "narrow"), [(8, True), (4, False)])
def test_a_narrow_miss_is_called_uncertain(capsys, gpus, narrow):
    words = [f"--gpus={gpus}", f"-dp={gpus}", "-ep", speculating(method="mtp", num_speculative_tokens=1)]
    assert main(["fit", "deepseek-r1", "--gpu=H200", "--json", *words]) == 1
    assert (
        any("skipFit" in each["message"] for each in json.loads(capsys.readouterr().out)["warnings"])
        == narrow
    )


@pytest.mark.parametrize(
    ("engine", "words", "expected"),
    [
        ("vllm", [], (True, None)),
        ("vllm", ["--no-enable-prefix-caching", "--async-scheduling"], (False, True)),
        (
            "vllm",
            ["--no_enable_prefix_caching", "--enable-prefix-caching", "--no-async-scheduling"],
            (True, False),
        ),
        ("sglang", ["--disable-radix-cache", "--disable-overlap-schedule"], (False, False)),
    ],
)
def test_the_schedulers_switches_reach_the_prediction(engine, words, expected):
    features = plan_of(with_args(*words, engine=engine, resource=A100)).compute.launch.features
    assert (features.prefix_caching, features.schedules_ahead) == expected


def test_an_acceptance_rate_changes_the_prediction_and_not_the_server():
    plain, plan = (
        plan_of(with_args(speculating(method="ngram"), acceptanceRate=rate)) for rate in (None, 0.9)
    )
    assert plan.compute.launch.features.speculation.acceptance == 0.9
    assert (plan.server.objects, plan.server.revision) == (plain.server.objects, plain.server.revision)
    assert errors_in(with_args(acceptanceRate=0.9)) == {("no-effect", "inference.acceptanceRate")}
