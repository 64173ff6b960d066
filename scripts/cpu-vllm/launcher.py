"""`vllm` on a CPU, from vLLM's ordinary wheel. `scripts/get-vllm` installs this file under that name.

The wheel holds vLLM's CPU backend but not its C++ kernels, so the functions marked @kernel, and `attend`,
stand in for them. Everything else is vLLM's own: the parser, the API, the scheduler and the metrics.

With CPU_VLLM_SIZE_ONLY=1 it needs only a config.json. It then logs the size of the cache, but cannot generate.
"""

import os
import sys
from itertools import pairwise

DEFAULTS = {
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "TORCH_COMPILE_DISABLE": "1",
    "VLLM_CPU_KVCACHE_SPACE": "1",  # GiB
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",  # leaves a core for the load generator
}
KERNELS = {}

if any(word.startswith("--kv-cache-memory") for word in sys.argv):
    del DEFAULTS["VLLM_CPU_KVCACHE_SPACE"]  # which would override it
os.environ.update(DEFAULTS | os.environ)
os.environ.pop("CUDA_VISIBLE_DEVICES", None)  # if it is empty, vLLM expects Triton to find a GPU later
sys.dont_write_bytecode = False  # compiling takes minutes, in each of its three processes

import torch  # noqa: E402 - it reads the environment


def kernel(function):
    KERNELS[function.__name__] = function
    return function


def spans(requests, starts):
    """Each request of a batch, with the slice that its tokens take in the flat batch."""
    return zip(requests.tolist(), (slice(*ends) for ends in pairwise(starts.tolist())), strict=False)


@kernel
def gather_block_table_cpu(table, out, requests, counts, _rows):
    for row, request in enumerate(requests.tolist()):
        out[row, : counts[request]] = table[request, : counts[request]]


@kernel
def compute_slot_mapping_cpu(table, slots, requests, starts, positions, block_size, enabled, padding):
    slots.fill_(padding)
    for request, span in spans(requests, starts) if enabled else ():
        slots[span] = (
            table[request, positions[span] // block_size] * block_size + positions[span] % block_size
        )


@kernel
def compute_slot_mapping_kernel_impl(starts, positions, block_table, slots, block_size):  # for embedders
    for blocks, (start, stop) in zip(block_table, starts.unfold(0, 2, 1).tolist(), strict=False):
        at = positions[start:stop]
        slots[start:stop] = blocks[at // block_size] * block_size + at % block_size


@kernel
def prepare_prefill_inputs_cpu(inputs, _lookahead, requests, starts, tokens, prompt_lens, done):
    for request, span in spans(requests, starts):
        if done[request] < prompt_lens[request]:
            inputs[span] = tokens[request, done[request] :][: span.stop - span.start]


@kernel
def prepare_pos_seq_lens_cpu(requests, starts, done, positions, lens):
    lens.zero_()
    for row, (request, span) in enumerate(spans(requests, starts)):
        lens[row] = done[request] + span.stop - span.start
        positions[span] = torch.arange(done[request], lens[row])


@kernel
def combine_sampled_and_draft_tokens_cpu(inputs, requests, last, starts, lens, prompt_lens, *_drafts):
    ends = starts[1 : len(requests) + 1].long() - 1
    decoding = lens[: len(requests)] > prompt_lens[requests]
    inputs[ends[decoding]] = last[requests[decoding]].flatten().to(inputs.dtype)
    return ends


@kernel
def post_update_cpu(requests, done, last, counts, sampled, num_sampled, _rejected, starts, tokens, lens):
    if starts is None:  # on a pipeline's earlier stages, which have counted their tokens already
        starts = torch.zeros(len(requests) + 1, dtype=torch.long)
    for row, (request, span) in enumerate(spans(requests, starts)):
        if request < 0:
            continue
        done[request] += span.stop - span.start
        if num_sampled[row]:
            last[request] = tokens[request, lens[request]] = token = int(sampled[row, 0])
            lens[request] += 1
            if counts is not None:
                counts[request, token] += 1


@kernel
def gumbel_sample_cpu(logits, requests, temperatures, seeds, positions, apply_temperature, *_):
    chosen = logits.argmax(-1)
    for row, request in enumerate(requests.tolist()):
        if temperature := float(temperatures[request]):
            random = torch.Generator().manual_seed(hash((int(seeds[request]), int(positions[row]))))
            odds = (logits[row].float() / (temperature if apply_temperature else 1)).softmax(-1)
            chosen[row] = torch.multinomial(odds, 1, generator=random)
    return chosen


@kernel
def apply_logit_bias_cpu(logits, requests, positions, n_allowed, allowed, n_biased, biased, bias, *stopping):
    min_lens, n_stops, _, stops, _ = stopping
    for scores, request, position in zip(logits, requests.tolist(), positions.tolist(), strict=False):
        if n_allowed[request]:
            scores[
                ~torch.isin(torch.arange(len(scores)), allowed[request, : n_allowed[request]])
            ] = -torch.inf
        scores[biased[request, : n_biased[request]]] += bias[request, : n_biased[request]]
        if position + 1 < min_lens[request]:
            scores[stops[request, : n_stops[request]]] = -torch.inf


@kernel
def get_prompt_logprobs_token_ids_cpu(count, starts, requests, done, tokens):
    following = torch.zeros(count, dtype=torch.long)
    for request, span in spans(requests, starts):
        following[span] = tokens[request, done[request] + 1 :][: span.stop - span.start]
    return following


@kernel
def cpu_attn_reshape_and_cache(key, value, key_cache, value_cache, slots, *_):
    rows = (slots >= 0).nonzero().flatten()
    blocks, offsets = slots[rows] // key_cache.shape[2], slots[rows] % key_cache.shape[2]
    key_cache[blocks, :, offsets], value_cache[blocks, :, offsets] = key[rows], value[rows]


def attend(*, query, key_cache, value_cache, output, query_start_loc, seq_lens, block_table, scale, **other):
    if other["softcap"] or other["sliding_window"] > 0 or other["s_aux"] is not None:
        raise NotImplementedError("this launcher has only plain attention")
    for blocks, (length, span) in zip(block_table, spans(seq_lens, query_start_loc), strict=False):
        blocks = blocks[: -(-length // key_cache.shape[2])]
        key = key_cache[blocks].transpose(0, 1).flatten(1, 2)[None, :, :length]
        value = value_cache[blocks].transpose(0, 1).flatten(1, 2)[None, :, :length]
        seen = torch.arange(length) <= torch.arange(length - (span.stop - span.start), length)[:, None]
        output[span] = torch.nn.functional.scaled_dot_product_attention(
            query[span].transpose(0, 1)[None],
            key,
            value,
            seen if other["causal"] else None,
            scale=scale,
            enable_gqa=True,
        )[0].transpose(0, 1)


def patch_vllm():
    for name, function in KERNELS.items():
        setattr(torch.ops._C, name, function)
    torch.ops._C.init_cpu_memory_env = torch.ops._C.get_scheduler_metadata = lambda *_: None
    torch.compile = lambda function=None, **_: function or (lambda function: function)

    from vllm.platforms import CpuArchEnum, current_platform

    # On x86 vLLM insists on triton-cpu. On other processors it has a runner that needs no Triton.
    type(current_platform).get_cpu_architecture = classmethod(lambda _: CpuArchEnum.OTHER)

    from vllm import _cpu_ops
    from vllm.model_executor.custom_op import CustomOp

    _cpu_ops.cpu_attention_with_kv_cache = attend
    CustomOp.enabled = classmethod(lambda _: False)  # each layer then uses vLLM's own plain-torch version


def only_size():
    """Builds the model without weights, and plans its cache without allocating it."""
    from vllm.config import VllmConfig
    from vllm.model_executor.model_loader.base_loader import BaseModelLoader
    from vllm.utils.torch_utils import set_default_torch_dtype
    from vllm.v1.attention.backends.cpu_attn import CPUAttentionBackend, MultipleOf
    from vllm.v1.worker.cpu_worker import CompilationTimes, CPUWorker

    def build(loader, vllm_config, model_config):
        with set_default_torch_dtype(model_config.dtype), torch.device("meta"):
            model = loader.create_model(vllm_config, model_config)
        print(f"Parameters: {sum(each.nbytes for each in model.parameters()):,} bytes", flush=True)
        return model

    BaseModelLoader.load_model = build
    CPUWorker.determine_available_memory = lambda worker: worker.cache_config.kv_cache_memory_bytes
    CPUWorker.initialize_from_config = lambda *_: None
    CPUWorker.compile_or_warm_up_model = lambda _: CompilationTimes(0, 0)
    # As on one GPU: blocks of 16 tokens, two batches in flight, and states that are not forced to float32.
    torch.cpu._is_avx512_bf16_supported = lambda: False
    CPUAttentionBackend.get_supported_kernel_block_sizes = staticmethod(lambda *_, **__: [MultipleOf(16)])
    VllmConfig.max_in_flight_tokens = property(lambda self: 2 * self.scheduler_config.max_num_batched_tokens)


patch_vllm()  # also in the processes that vLLM spawns, which import this file
if os.environ.get("CPU_VLLM_SIZE_ONLY"):
    only_size()
if __name__ == "__main__":
    from vllm.entrypoints.cli.main import main

    sys.exit(main())
