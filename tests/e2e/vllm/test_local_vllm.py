"""The `local` provider with real vLLM, on the CPU."""

import json
import os
import re
import subprocess
from dataclasses import replace

import psutil
import pytest

from servefit.plan.server.local import CPU_BLOCK_TOKENS
from servefit.spec.flags import flags_for
from tests.e2e.local import counted, fetch, server_of
from tests.e2e.project import ON_VLLM, SHORT_TEST, VLLM, WEIGHTS
from tests.speed.helpers import forecast, replica
from tests.stacks import ROOT, config_of

SERVER = {
    "model": str(WEIGHTS),
    "servedModelName": "smol",
    "maxModelLen": 2048,
    "extraArgs": ["--enable-prompt-tokens-details"],
}
STACK = {"inference": ON_VLLM | SERVER, "loadTest": SHORT_TEST}
COUNTERS = ("prompt_tokens", "prefix_cache_hits", "generation_tokens")


@pytest.fixture
def project(project):
    project.env |= {"PATH": f"{VLLM}/bin{os.pathsep}{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": ""}
    return project


def load(project, **test):
    project.up(config_of(STACK, loadTest=test))
    outputs = project.outputs()
    return outputs["url"], outputs["result"]["stages"][0]


def bench(url, *flags):
    """One user's stage, whose prompt, cached and output tokens must be those that vLLM counted meanwhile."""
    command = [ROOT / ".venv/bin/servefit", "bench", url, "--metrics-url", f"{url}/metrics", "--users", "1"]
    before = [counted(url, f"vllm:{name}_total") for name in COUNTERS]
    result = json.loads(subprocess.check_output([*command, "--tokenizer", WEIGHTS, "--json", *flags]))
    grown = [counted(url, f"vllm:{name}_total") - was for name, was in zip(COUNTERS, before, strict=True)]
    (stage,) = result["stages"]
    assert stage["failures"] == []
    assert [stage["prompt_tokens"], stage["cached_prompt_tokens"], stage["output_tokens"]] == grown
    assert stage["cached_share"] == stage["server"]["prefix_cache_hit_rate"]
    return stage


def check_conversations(url):
    stage = bench(url, "--turns", "3", "--requests", "6", "--prompt-tokens", "100", "--output-tokens", "8")
    assert [turn["requests"] for turn in stage["turns"]] == [2, 2, 2]
    # A new conversation finds nothing, and each later turn finds the whole blocks of its history.
    cached = [turn["cached_share"] * turn["mean_prompt_tokens"] for turn in stage["turns"]]
    assert list(map(round, cached)) == [0, CPU_BLOCK_TOKENS, 2 * CPU_BLOCK_TOKENS]


def check_predicted_hits(url):
    lengths = {"promptTokens": {"min": 100, "max": 300}, "outputTokens": 8, "sharedPrefixTokens": 300}
    test = {"prompts": lengths, "turns": 4}
    measured = bench(url, *flags_for(test), "--requests", "16", "--seed", "1")["cached_share"]
    scenario = forecast(
        replica("qwen3-0.6b"), test
    ).alone  # hits follow from the blocks, and not from the speed
    server = replace(scenario.server, cache=replace(scenario.server.cache, block_tokens=CPU_BLOCK_TOKENS))
    predicted = scenario._replace(server=server).with_users(1).cached_share
    print(f"Cached share: {predicted:.3f} predicted, {measured:.3f} measured")
    assert predicted == pytest.approx(measured, abs=0.05)


def check_logged_requests(url, file):
    system = {"role": "system", "content": "Answer in one short and plain sentence. " * 17}
    history = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hello to you."}]
    tool = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}
    rests = [
        {"max_tokens": 3, "temperature": 0.5, "stop": ["<never>"]},
        {"max_completion_tokens": 4, "min_tokens": 4},
        {"max_tokens": 5, "seed": 1, "logprobs": True},
        {"max_tokens": 2, "response_format": {"type": "json_object"}},
    ]
    common = {
        "model": "gpt-4o",
        "tools": [tool],
        "tool_choice": "none",
    }  # tools are part of the shared prefix
    bodies = [
        common | {"messages": [system, *history, {"role": "user", "content": f"Day {day}?"}]} | rest
        for day, rest in enumerate(rests)
    ]
    file.write_text("".join(json.dumps({"url": "/v1/chat/completions", "body": b}) + "\n" for b in bodies))
    stage = bench(url, "--prompts", file, "--requests", "4")
    assert stage["output_tokens"] == 3 + 4 + 5 + 2
    assert stage["prompt_tokens"] > 4 * CPU_BLOCK_TOKENS
    assert stage["cached_prompt_tokens"] == 3 * CPU_BLOCK_TOKENS  # the system prompt, after its first use


def test_every_figure_agrees_with_vllms_own(project):
    sent = made = 0
    for protocol in ("openai-completions", "openai-chat"):
        url, stage = load(project, protocol=protocol)
        sent, made = sent + stage["prompt_tokens"], made + stage["output_tokens"]
        assert stage["output_tokens"] == stage["server"]["output_tokens"] == 6 * 8
        assert counted(url, "vllm:prompt_tokens_total") == sent
        assert counted(url, "vllm:generation_tokens_total") == made

    logged = re.search(r"KV cache size: ([\d,]+)", (project.folder / ".servefit/test/server.log").read_text())
    predicted = project.outputs()["result"]["run"]["server"]["fit"]["kv_tokens"]
    assert stage["server"]["kv_cache_capacity_tokens"] == int(logged[1].replace(",", "")) >= predicted
    assert "smol" in fetch(f"{url}/v1/models")

    listening = [each for each in server_of(project).net_connections() if each.status == psutil.CONN_LISTEN]
    assert {each.laddr.ip for each in listening} == {"127.0.0.1"}

    check_conversations(url)
    check_predicted_hits(url)
    check_logged_requests(url, project.folder / "batch.jsonl")

    _, stage = load(project, useBeamSearch=True, bestOf=3, stages=[{"users": 1, "requests": 3}])
    assert stage["output_tokens"] == 3 * 8


def test_a_server_that_cannot_start_fails_up_with_vllms_own_cause(project):
    said = project.up(config_of(STACK, inference={"env": {"VLLM_CPU_KVCACHE_SPACE": "99999"}}), fails=True)
    assert "is less than requested memory for kv (99999.0 GiB)" in said
