"""One running server, and what each part of its steps costs."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from servefit.catalog import Machine, Model
from servefit.catalog.hardware import GpuSpeed
from servefit.catalog.model import GIB
from servefit.fit import Verdict
from servefit.fit.engines import parse_version
from servefit.fit.launch import DTYPE_BYTES
from servefit.fit.weights import as_loaded
from servefit.speed.constants import (
    ACTIVATION_PASSES,
    ATTENTION_FACTOR,
    EXPERT_PASSES,
    HOST_GB_S,
    LAUNCH_S,
    POWER_LIMITED_FACTOR,
    SAMPLING_S,
    SCHEDULING_S,
    STEP_S,
    TUNED,
    Constants,
)
from servefit.speed.uncertainty import Uncertainty, uncertainties_of
from servefit.speed.work import Matrices, Work, work_of

FIRST_VLLM_TO_SCHEDULE_AHEAD = (0, 14, 0)
BLACKWELL = 10.0


@dataclass(frozen=True)
class Replica:
    work: Work
    gpu: GpuSpeed
    verdict: Verdict
    uncertainties: tuple[Uncertainty, ...]
    constants: Constants = TUNED

    def cached_bytes(self, tokens: float) -> float:
        """Returns the cache that a request of this length takes on one GPU."""
        return self.verdict.budget.cost.decoding_gib(math.ceil(tokens)) * GIB


def replica_of(model: Model, machine: Machine, verdict: Verdict) -> Replica | None:
    """Returns None where nothing can be predicted: the model does not fit, or it has no GPU of a known speed."""
    if not (verdict.fits and verdict.gpus_per_node and machine.gpu and machine.gpu.speed):
        return None
    launch, has_fp4 = verdict.launch, machine.gpu.capability >= BLACKWELL
    model = as_loaded(model, launch.features)
    work = work_of(model, DTYPE_BYTES[launch.dtype], launch.quantization == "fp8", has_fp4)
    return Replica(work, machine.gpu.speed, verdict, uncertainties_of(work, machine.gpu, verdict))


class StepCosts(NamedTuple):
    """The seconds that a batch takes through all layers, for requests of given lengths."""

    fixed: float
    all_experts: float  # to read every expert
    expert_share: float  # that one token on every data-parallel rank touches
    per_decode: float
    per_prompt_token: float
    launching: float  # the CPU's time, where the GPU has to wait for it
    weights_at_peak: float  # to read one token's weights at the datasheet's bandwidth
    token_at_peak: float  # to multiply one token by its weights at the datasheet's peak

    def step_s(self, decoding: float, prompt_tokens: float = 0) -> float:
        touched = _touched(self.expert_share, max(1, decoding + prompt_tokens))
        batch = decoding * self.per_decode + prompt_tokens * self.per_prompt_token
        return max(self.launching, self.fixed + touched * self.all_experts + batch)

    def least_s(self, tokens: float) -> float:
        """Returns the time below which no step of this many tokens can be."""
        return max(self.weights_at_peak, tokens * self.token_at_peak)


def _touched(share: float, tokens: float) -> float:
    """Returns the share of the experts that tokens use, with their popularity taken as exponential."""
    return tokens * share / (1 + (tokens - 1) * share)


def step_costs(replica: Replica, prompt: float, output: float) -> StepCosts:
    work, gpu, constants, launch = replica.work, replica.gpu, replica.constants, replica.verdict.launch
    tensor, stages = launch.tensor_parallel or 1, launch.pipeline_parallel or 1
    bandwidth = gpu.bandwidth_gb_s * 1e9 * constants.bandwidth_share
    reached = 1e12 * constants.compute_share * (POWER_LIMITED_FACTOR if gpu.power_limited else 1)
    flops = gpu.tflops * reached * tensor

    # GPUs without FP8 still multiply 8-bit integers at twice their 16-bit rate.
    eight_bit_tflops = gpu.fp8_tflops or (2 * gpu.tflops if work.multiplies_int8 else 0)

    def multiply_s(matrices: Matrices) -> float:
        if matrices.in_8_bits and eight_bit_tflops:
            return 2 * matrices.parameters / (eight_bit_tflops * reached * tensor * constants.fp8_factor)
        return 2 * matrices.parameters / (flops * (constants.unpacking_factor if matrices.packed else 1))

    state_bytes = work.hidden * DTYPE_BYTES[launch.dtype]
    passes = ACTIVATION_PASSES * (work.layers + work.routed_experts * EXPERT_PASSES)
    latency, transfer = _all_reduce_s(replica, state_bytes)
    copies = 1 + work.unsplit_share * (tensor - 1)
    per_token = (
        multiply_s(work.dense) * copies
        + multiply_s(work.experts) * work.expert_share / constants.experts_factor
        + passes * state_bytes / bandwidth
        + 2 * work.layers * transfer
    )

    context, attention = prompt + output / 2, flops * ATTENTION_FACTOR
    decode_scores = sum(each.decode_flops * min(context, each.span) for each in work.attention)
    prompt_scores = sum(each.prefill_flops * min(prompt / 2, each.span) for each in work.attention)
    cache = max(replica.cached_bytes(context) * stages / bandwidth, decode_scores / attention)
    waits = (parse_version(launch.engine_version or "") or (0, 0, 0)) < FIRST_VLLM_TO_SCHEDULE_AHEAD
    sampling = multiply_s(work.head) + SAMPLING_S + SCHEDULING_S * waits

    ranks, speculation = launch.features.data_parallel, launch.features.speculation
    always, experts = (
        (work.dense.bytes * copies + work.head.bytes) / tensor,
        work.experts.bytes / tensor / ranks,
    )
    # The share of the weights that lies in RAM crosses PCIe at every step.
    in_ram = min(1, replica.verdict.budget.offloaded * GIB * stages / (always + experts))
    byte_s = (1 - in_ram) / bandwidth + in_ram / (HOST_GB_S * 1e9)
    tokens_a_read = 1 + (speculation.tokens if speculation else 0)
    active = work.dense.parameters + work.experts.parameters * work.expert_share
    peak = max(gpu.tflops, eight_bit_tflops * (work.dense.packed or work.experts.packed))
    kernels = work.kernels + work.block_scale_kernels * bool(gpu.fp8_tflops)
    return StepCosts(
        fixed=STEP_S + always * byte_s + kernels * constants.kernel_s + 2 * work.layers * latency,
        all_experts=experts * byte_s,
        expert_share=_touched(work.expert_share, ranks),
        per_decode=per_token + cache + sampling,
        per_prompt_token=per_token + prompt_scores / attention,
        launching=kernels * LAUNCH_S * launch.enforce_eager,
        weights_at_peak=(always + experts * work.expert_share) / (gpu.bandwidth_gb_s * 1e9) / tokens_a_read,
        token_at_peak=2 * active / (peak * 1e12 * tensor),
    )


def _all_reduce_s(replica: Replica, state_bytes: int) -> tuple[float, float]:
    """Returns an all-reduce's latency and its time for each token. Every layer needs two of them."""
    gpu, constants, tensor = replica.gpu, replica.constants, replica.verdict.launch.tensor_parallel or 1
    link = gpu.link_gb_s * 1e9 * (constants.bandwidth_share if gpu.nvlink else constants.pcie_share / tensor)
    return constants.all_reduce_s * math.log2(tensor), 2 * (tensor - 1) / tensor * state_bytes / link
