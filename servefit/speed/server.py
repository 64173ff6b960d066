"""From a replica to the numbers that the simulator needs: the time of its steps, and the shape of its cache."""

import math

from servefit.catalog.model import GIB
from servefit.fit.cache import BLOCK_TOKENS, CacheCost
from servefit.fit.engines import parse_version
from servefit.fit.launch import DTYPE_BYTES
from servefit.speed import constants as assumed
from servefit.speed.prefix_cache import CacheLayout
from servefit.speed.replica import Replica
from servefit.speed.scheduler import SimulatedServer
from servefit.speed.step import StepTime
from servefit.speed.work import Matrices

FIRST_VLLM_TO_SCHEDULE_AHEAD = (0, 14, 0)


def server_of(replica: Replica, input_tokens: float = math.inf) -> SimulatedServer:
    """Return the replica as the simulator sees it. `input_tokens` is one input's length in a request with several."""
    launch, budget = replica.verdict.launch, replica.verdict.budget
    features, drafts = launch.features, launch.features.speculation
    ranks, step = features.data_parallel, _step_time(replica, input_tokens)
    blocks = ranks * budget.cache / budget.cost.block_gib if budget.cost.block_gib else math.inf
    return SimulatedServer(
        step=step,
        cache=layout_of(budget.cost, blocks, features.prefix_caching, drafts.tokens if drafts else 0),
        max_sequences=ranks * (launch.max_num_seqs or 1),
        max_tokens=round(step.batches * (launch.max_num_batched_tokens or launch.max_model_len or 1)),
        schedules_ahead=_schedules_ahead(replica),
        chunks_prompts=not features.whole_prompts,
        checked_tokens=1 + drafts.tokens if drafts else 1,
        gained_tokens=sum(drafts.acceptance**count for count in range(drafts.tokens + 1)) if drafts else 1,
        delay=replica.constants.delay_s,
        per_request=assumed.REQUEST_S / max(ranks, features.api_servers),
        per_prompt_token=replica.constants.prompt_token_s / max(ranks, features.api_servers),
    )


def layout_of(cost: CacheCost, blocks: float, prefix_caching: bool = True, drafts: int = 0) -> CacheLayout:
    paged = [group for group in cost.groups if group.block_tokens]
    windowed, states = [group for group in paged if group.window], len(cost.groups) - len(paged)
    keeps_states = cost.state_blocks > 1 + drafts
    # An engine that keeps states holds the further blocks only while it reads the prompt.
    state_blocks = states * (1 + drafts + keeps_states)
    return CacheLayout(
        blocks=blocks,
        block_tokens=round(max((group.block_tokens for group in paged), default=BLOCK_TOKENS)),
        per_token=sum(1 / group.block_tokens for group in paged if not group.window),
        per_window_token=sum(1 / group.block_tokens for group in windowed),
        window=max((group.window or 0 for group in windowed), default=0),
        per_request=state_blocks + (len(paged) + len(windowed)) / 2,
        per_state=states,
        reuses_prefixes=prefix_caching and bool(paged) and (keeps_states or not states),
    )


def _schedules_ahead(replica: Replica) -> bool:
    launch = replica.verdict.launch
    if launch.features.schedules_ahead is not None:
        return launch.features.schedules_ahead
    return launch.engine != "vllm" or parse_version(launch.engine_version) >= FIRST_VLLM_TO_SCHEDULE_AHEAD


def _step_time(replica: Replica, input_tokens: float) -> StepTime:
    work, gpu, constants, verdict = replica.work, replica.gpu, replica.constants, replica.verdict
    launch, features = verdict.launch, verdict.launch.features
    tensor, stages, ranks = launch.tensor_parallel or 1, launch.pipeline_parallel or 1, features.data_parallel
    bandwidth = gpu.bandwidth_gb_s * 1e9 * constants.bandwidth_share
    peak = 1e12 * tensor * (constants.power_limited_factor if gpu.power_limited else 1)
    # GPUs without FP8 still multiply 8-bit integers at twice their 16-bit rate.
    eight_bit_tflops = gpu.fp8_tflops or (2 * gpu.tflops if work.multiplies_int8 else 0)

    unpacking = constants.hopper_unpacking_factor if replica.has_hopper_cores else constants.unpacking_factor

    def multiply_s(matrices: Matrices) -> float:
        if matrices.in_8_bits and eight_bit_tflops:
            tflops = eight_bit_tflops * constants.fp8_factor
        else:
            tflops = gpu.tflops * (unpacking if matrices.packed else 1)
        return 2 * matrices.parameters / (tflops * peak * constants.compute_share)

    copies = 1 + work.unsplit_share * (tensor - 1)
    dense_bytes = (work.dense.bytes * copies + work.head.bytes) / tensor
    expert_bytes = work.experts.bytes / tensor / ranks
    # The share of the weights that lies in RAM crosses PCIe at every step.
    in_ram = min(1, verdict.budget.offloaded * GIB * stages / (dense_bytes + expert_bytes))
    byte_s = (1 - in_ram) / bandwidth + in_ram / (assumed.HOST_GB_S * 1e9)
    state_bytes = work.hidden * DTYPE_BYTES[launch.dtype]
    passes = assumed.ACTIVATION_PASSES * (work.layers + work.routed_experts * assumed.EXPERT_PASSES)
    latency, transfer = _communication_s(replica, state_bytes)
    kernels = work.kernels + (work.block_scale_kernels if gpu.fp8_tflops else 0)
    drafting = _drafted_bytes(replica) / tensor * byte_s

    cost, flops = verdict.budget.cost, gpu.tflops * peak * constants.attention_share
    layout = layout_of(cost, 0)
    block_s = cost.block_gib * GIB * stages / (gpu.bandwidth_gb_s * 1e9 * constants.cache_share)
    whole, windowed = (
        [each for each in work.attention if (each.span == math.inf) == kind] for kind in (True, False)
    )
    score_s = 1 / flops / (assumed.TRITON_ATTENTION if replica.attends_in_triton else 1)
    return StepTime(
        fixed=assumed.STEP_S + kernels * constants.kernel_s + latency + drafting,
        per_token=passes * state_bytes / bandwidth + transfer,
        per_sequence=multiply_s(work.head)
        + assumed.SAMPLING_S
        + (0 if _schedules_ahead(replica) else constants.scheduling_s),
        dense_read=dense_bytes * byte_s,
        dense_multiply=multiply_s(work.dense) * copies,
        experts_read=expert_bytes * byte_s,
        experts_multiply=multiply_s(work.experts) * work.expert_share / constants.experts_factor,
        expert_share=ranks * work.expert_share / (1 + (ranks - 1) * work.expert_share),
        expert_padding=constants.expert_padding,
        launching=kernels * assumed.LAUNCH_S if launch.enforce_eager else 0,
        batches=ranks * (1 + (stages - 1) * assumed.PIPELINE_FILL),
        read=max(layout.per_token * block_s, sum(each.decode_flops for each in whole) / flops),
        score=sum(each.prefill_flops for each in whole) * score_s,
        window=max((each.span for each in windowed), default=0),
        window_read=layout.per_window_token * block_s,
        window_score=sum(each.prefill_flops for each in windowed) * score_s,
        state_read=2 * layout.per_state * block_s,  # it is read and written
        shared_read=assumed.SHARED_READ,
        span=input_tokens,
    )


def _communication_s(replica: Replica, state_bytes: int) -> tuple[float, float]:
    """Return what a step spends on traffic between GPUs, and what each of its tokens adds."""
    work, gpu, constants, verdict = replica.work, replica.gpu, replica.constants, replica.verdict
    tensor, nodes = verdict.launch.tensor_parallel or 1, verdict.nodes
    link = gpu.link_gb_s * 1e9 * (constants.bandwidth_share if gpu.nvlink else constants.pcie_share / tensor)
    reduces = 2 * work.layers  # tensor parallelism needs two in every layer
    latency = reduces * constants.all_reduce_s * math.log2(tensor)
    transfer = reduces * 2 * (tensor - 1) / tensor * state_bytes / link
    crossings, copies = nodes - 1.0, 1.0  # a pipeline hands a token's state on once
    if tensor > verdict.gpus_per_node:
        crossings, copies = reduces, 2 * (nodes - 1) / nodes
    elif nodes > 1 and work.routed_experts and verdict.launch.features.data_parallel > 1:
        # Every layer sends the tokens of a node's ranks to the other nodes' experts, and back.
        crossings, copies = reduces, verdict.gpus_per_node / tensor * (nodes - 1)
    network = crossings * copies * state_bytes / (assumed.NETWORK_GB_S * 1e9)
    return latency + crossings * assumed.NETWORK_S, transfer + network


def _drafted_bytes(replica: Replica) -> float:
    """Return the weights that a step reads to draft its tokens."""
    work, drafts = replica.work, replica.verdict.launch.features.speculation
    if not drafts or (not drafts.draft and "ngram" in drafts.method):
        return 0
    one_layer = (work.dense.bytes + work.experts.bytes * work.expert_share) / work.layers + work.head.bytes
    return drafts.tokens * (drafts.draft.weights_gib * GIB if drafts.draft else one_layer)
