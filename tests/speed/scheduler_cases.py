"""Workloads that both vLLM's real scheduler and the simulator run. It imports nothing of servefit."""

import math
import random

# A step's seconds: fixed, for each token, for each token of a decode's context, and for each pair in a prompt.
STEP = {"fixed": 0.008, "per_token": 2.5e-5, "read": 4e-8, "score": 1e-9}
SHAPE = {"hidden_size": 512, "intermediate_size": 512, "num_attention_heads": 4, "num_key_value_heads": 2}
COMMON = SHAPE | {
    "head_dim": 128,
    "vocab_size": 32000,
    "max_position_embeddings": 32768,
    "torch_dtype": "bfloat16",
}
PLAIN = COMMON | {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "num_hidden_layers": 2}
WINDOWED = COMMON | {
    "architectures": ["Gemma3ForCausalLM"],
    "model_type": "gemma3_text",
    "num_hidden_layers": 6,
    "sliding_window": 512,
    "layer_types": ["sliding_attention"] * 5 + ["full_attention"],
}
HYBRID = COMMON | {
    "architectures": ["Qwen3NextForCausalLM"],
    "model_type": "qwen3_next",
    "num_hidden_layers": 4,
    "layer_types": ["linear_attention"] * 3 + ["full_attention"],
    **{"linear_num_key_heads": 4, "linear_num_value_heads": 8, "linear_conv_kernel_dim": 4},
    **{"linear_key_head_dim": 128, "linear_value_head_dim": 128},
    **{
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 128,
        "shared_expert_intermediate_size": 128,
    },
}
CHAT = {"prompt": 120, "output": 100, "turns": 5, "pause": 3, "prefix": 1200, "count": 160, "rate": 2}
MIXED = {"prompt": 700, "output": 120, "count": 1000, "rate": 30}
CASES = {
    "mixed lengths near the limit": {"config": PLAIN, "blocks": 12000, "traffic": MIXED},
    "the same, scheduled step by step": {"config": PLAIN, "blocks": 12000, "traffic": MIXED, "ahead": False},
    "few places": {"config": PLAIN, "blocks": 12000, "traffic": MIXED | {"rate": 18}, "sequences": 32},
    "prefixes that fit": {
        "config": PLAIN,
        "blocks": 12000,
        "traffic": {"prompt": 200, "output": 80, "prefix": 2000, "groups": 20, "count": 800, "rate": 30},
    },
    "conversations that overflow": {
        "config": PLAIN,
        "blocks": 15000,
        "traffic": CHAT | {"prompt": 600, "prefix": 300, "count": 400, "pause": 15, "rate": 1.5},
    },
    "preemption": {
        "config": PLAIN,
        "blocks": 2200,
        "traffic": {"prompt": 1500, "output": 400, "count": 400, "rate": 4},
    },
    "a windowed model": {"config": WINDOWED, "blocks": 120000, "traffic": CHAT},
    "a hybrid model": {"config": HYBRID, "blocks": 4000, "traffic": CHAT},
}
MAX_TOKENS, MAX_SEQUENCES, MAX_LENGTH = 2048, 256, 16384


def conversations(prompt, output, count, rate, turns=1, pause=0, prefix=0, groups=1):
    """Each is its start and its turns. A turn is the simulator's: lengths, prefixes, whether it extends, a pause."""
    draw, now = random.Random(7), 0

    def length(mean):
        return max(2, min(4 * mean, round(draw.lognormvariate(math.log(mean) - 0.18, 0.6))))

    for number in range(count):
        now += draw.expovariate(rate)
        shared = ((("group", draw.randrange(groups)), prefix),) if prefix else ()
        own, found = 0, []
        for _ in range(turns):
            own, reply = own + length(prompt), length(output)
            pieces = (*shared, (("conversation", number), own)) if turns > 1 else shared
            found.append((prefix + own, reply, pieces, turns > 1, pause))
            own += reply
        yield now, found


def figures(requests):
    """Of requests that are each (sent, first token, end, prompt, output, cached, preemptions)."""
    first = sorted(each[1] - each[0] for each in requests)
    per_token = sorted((each[2] - each[1]) / (each[4] - 1) for each in requests)
    return {
        "cached_share": sum(each[5] for each in requests) / sum(each[3] for each in requests),
        "ttft_p50": first[len(first) // 2],
        "ttft_p95": first[len(first) * 95 // 100],
        "tpot_mean": sum(per_token) / len(per_token),
        "tpot_p95": per_token[len(first) * 95 // 100],
        "preemptions": sum(each[6] for each in requests),
    }
