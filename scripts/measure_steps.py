"""Times steps of three dense models in plain PyTorch with CUDA graphs, on random weights. It needs an NVIDIA GPU.

python3 scripts/measure_steps.py > tests/speed/measurements/h100-steps.csv
"""

from functools import partial

import torch
from torch.nn import functional

HEAD, KV_HEADS = 128, 8
# Layers, hidden size, the MLP's size, heads and vocabulary.
MODELS = {
    "llama-3.1-8b-instruct": (32, 4096, 14336, 32, 128256),
    "qwen3-4b": (36, 2560, 9728, 32, 151936),
    "qwen3-14b": (40, 5120, 17408, 40, 151936),
}
# Decoding requests and their context, or the tokens of one prompt.
DECODES = ((1, 1024), (8, 1024), (32, 1024), (128, 1024), (256, 512), (32, 4096))
STEPS = (*((*each, 0) for each in DECODES), (0, 0, 512), (0, 0, 2048), (0, 0, 8192))
torch._dynamo.config.recompile_limit = 100
random = partial(torch.randn, dtype=torch.bfloat16, device="cuda")


@torch.compile(dynamic=False)
def add_and_norm(hidden, residual):
    hidden = hidden + residual
    return functional.rms_norm(hidden, hidden.shape[-1:]), hidden


@torch.compile(dynamic=False)
def activate(both):
    gate, up = both.chunk(2, -1)
    return functional.silu(gate) * up


def attend(projected, heads, cache):
    if cache is not None:
        queries = projected[:, : heads * HEAD].reshape(-1, KV_HEADS, heads // KV_HEADS, HEAD)
        return functional.scaled_dot_product_attention(queries, *cache).flatten(1)
    parts = projected.view(1, len(projected), -1, HEAD).transpose(1, 2).split([heads, KV_HEADS, KV_HEADS], 1)
    scores = functional.scaled_dot_product_attention(*parts, is_causal=True, enable_gqa=True)
    return scores.transpose(1, 2).reshape(len(projected), -1)


def step(layers, table, heads, caches, tokens):
    hidden = residual = tokens
    for (project, out, widen, narrow), cache in zip(layers, caches, strict=True):
        hidden, residual = add_and_norm(hidden, residual)
        attended = attend(functional.linear(hidden, project), heads, cache)
        hidden, residual = add_and_norm(functional.linear(attended, out), residual)
        hidden = functional.linear(activate(functional.linear(hidden, widen)), narrow)
    return functional.linear(hidden[-1:] if caches[0] is None else hidden, table).argmax(-1)


def milliseconds(work, repeats):
    for _ in range(3):
        work()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        work()
    for _ in range(3):
        graph.replay()
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    for _ in range(repeats):
        graph.replay()
    end.record()
    torch.cuda.synchronize()
    return start.elapsed_time(end) / repeats


def measure(name, count, hidden, inner, heads, vocabulary):
    shapes = (
        ((heads + 2 * KV_HEADS) * HEAD, hidden),
        (hidden, heads * HEAD),
        (2 * inner, hidden),
        (hidden, inner),
    )
    layers = [[random(shape) * shape[1] ** -0.5 for shape in shapes] for _ in range(count)]
    table = random(vocabulary, hidden) * hidden**-0.5
    for decodes, context, prompt in STEPS:
        caches = [random(2, decodes, KV_HEADS, context, HEAD) if decodes else None for _ in layers]
        work = partial(step, layers, table, heads, caches, random(decodes or prompt, hidden))
        print(
            f"{name},{decodes},{context},{prompt},{milliseconds(work, 30 if prompt < 4000 else 8):.2f}",
            flush=True,
        )
        del caches, work
        torch.cuda.empty_cache()


if __name__ == "__main__":
    print("preset,decodes,context,prompt_tokens,ms")
    for name, sizes in MODELS.items():
        measure(name, *sizes)
