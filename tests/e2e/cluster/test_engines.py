"""Real vLLM and SGLang, in the Deployment that servefit plans."""

import pyarrow.parquet

from servefit.plan.server.local import CPU_BLOCK_TOKENS
from tests.e2e.cluster.engines import on_the_cpu
from tests.e2e.cluster.stack import server_pods, tokens_served
from tests.stacks import config_of


def test_vllm_passes_its_probes_and_holds_conversations_with_two_workers(project):
    test = {
        "workers": 2,
        "turns": 2,
        "prompts": {"file": "questions.parquet", "outputTokens": 4},
        "stages": [{"users": 2, "requests": 8}],
    }
    # With the chat template, each question fills one block of the cache and a part of the next.
    questions = [f"{'Is the sea blue? ' * 22}Give {count} reasons." for count in range(8)]
    pyarrow.parquet.write_table(pyarrow.table({"prompt": questions}), project.folder / "questions.parquet")
    project.up(config_of(on_the_cpu("vllm"), inference={"maxModelLen": 512}, loadTest=test))

    (status,) = server_pods(project)[0]["status"]["containerStatuses"]
    assert (status["started"], status["ready"], status["restartCount"]) == (True, True, 0)
    (stage,) = project.outputs()["result"]["stages"]
    counters = ("prompt_tokens", "prefix_cache_hits", "generation_tokens")
    counted = [tokens_served(project, f"vllm:{name}_total", 8000) for name in counters]
    assert [stage["prompt_tokens"], stage["cached_prompt_tokens"], stage["output_tokens"]] == counted
    assert counted[1:] == [
        4 * CPU_BLOCK_TOKENS,
        8 * 4,
    ]  # only a second turn finds anything, its first turn's block
    assert [(turn["requests"], turn["cached_share"] > 0) for turn in stage["turns"]] == [
        (4, False),
        (4, True),
    ]
    assert stage["cached_share"] == stage["server"]["prefix_cache_hit_rate"]


def test_sglang_is_served_and_its_metrics_agree_with_the_result(project):
    project.up(config_of(on_the_cpu("sglang")))
    (stage,) = project.outputs()["result"]["stages"]
    assert (stage["requests"]["succeeded"], stage["requests"]["failed"]) == (6, 0)
    assert stage["output_tokens"] == stage["server"]["output_tokens"] == 6 * 8
    assert stage["server"]["preemptions"] == 0
