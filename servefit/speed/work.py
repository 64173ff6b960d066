"""What a model asks of its GPUs for each token. This is the only file here that reads a model's layers."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from servefit.catalog import Model
from servefit.catalog.model import GIB, Quantization

WEIGHT_ONLY = ("gptq", "awq")  # these compute in 16 bits, also at 8
# The methods that were measured, or that run the same kernels as one that was.
MEASURED_METHODS = (*WEIGHT_ONLY, "fp8", "fbgemm_fp8", "mxfp4", "compressed-tensors", "modelopt")
NVFP4_BLOCK = 16
SCALE_BITS = 0.25  # for each 4-bit value
# About how many kernels a layer runs in a step.
LAYER_KERNELS = 10  # two norms, four matrices, the activation, the rotation, the cache's write and attention
ROUTING_KERNELS = 5  # the router, its choice, two that sort tokens by expert, and the sum
SHARED_EXPERT_KERNELS = 4
LATENT_KERNELS = 7  # projections into and out of the latent space, with their norms
BLOCK_SCALE_KERNELS = 4  # one scales the input of each FP8 matrix


@dataclass(frozen=True)
class Matrices:
    parameters: float = 0
    bytes: float = 0
    in_8_bits: bool = False  # a GPU that has an 8-bit rate multiplies them at it
    packed: bool = False  # stored in fewer than 16 bits


@dataclass(frozen=True)
class AttentionWork:
    """All the layers that see the same span of the context."""

    span: float  # in tokens
    prefill_flops: float  # for each pair of a token and one that it sees
    decode_flops: float


@dataclass(frozen=True)
class Work:
    layers: int
    hidden: int
    kernels: int  # of one step
    block_scale_kernels: int  # further ones, on a GPU that multiplies in FP8
    dense: Matrices  # those that every token passes through
    unsplit_share: float  # of those, the share that tensor parallelism copies to every GPU
    head: Matrices
    experts: Matrices
    routed_experts: int  # those that one token passes through, in all layers
    expert_share: float  # of the experts, the share that one token uses
    attention: tuple[AttentionWork, ...]
    has_latent_attention: bool
    generates: bool  # an embedder only reads its input
    multiplies_int8: bool
    has_encoders: bool
    unmeasured: tuple[str, ...]  # kinds of layer and formats of weights


@lru_cache(maxsize=64)
def work_of(model: Model, value_bytes: int, quantizes_on_load: bool, multiplies_fp4: bool) -> Work:
    quantization, experts = model.quantization, model.experts
    bits = quantization.bits if quantization else 8 if quantizes_on_load else 8 * value_bytes
    method = quantization.method if quantization else ""
    in_fp4 = multiplies_fp4 and (method == "mxfp4" or _is_nvfp4(quantization))  # it gets the FP8 rate
    in_8_bits = method not in WEIGHT_ONLY if bits == 8 else in_fp4
    each = (bits + SCALE_BITS * (bits < 8)) / 8

    def matrices(parameters: int, is_plain: bool = False) -> Matrices:
        if is_plain:
            return Matrices(parameters, parameters * value_bytes)
        return Matrices(parameters, parameters * each, in_8_bits, bits < 16)

    sparse, dense = model.expert_parameters, model.layer_parameters - model.expert_parameters
    # Many 4-bit checkpoints quantize only their experts, which shows in their size.
    rest = model.weights_gib * GIB - sparse * each - 2 * (model.parameters - model.layer_parameters)
    only_experts = bool(experts) and bits < 8 and rest > dense * (each + 2) / 2
    latent_layers = sum(any(each.latent for each in layer.attention) for layer in model.stack)
    in_blocks = bits == 8 and in_8_bits and bool(quantization and quantization.block > 1)
    return Work(
        layers=model.layers,
        hidden=model.hidden,
        kernels=_kernels(model) + latent_layers * LATENT_KERNELS,
        block_scale_kernels=model.layers * BLOCK_SCALE_KERNELS * in_blocks,
        dense=matrices(dense, is_plain=only_experts),
        unsplit_share=latent_layers * model.hidden * (model.query_rank + (model.latent_dim or 0)) / dense,
        head=matrices(0 if model.pooling else model.table_parameters, is_plain=True),
        experts=matrices(sparse),
        routed_experts=experts.layers * experts.per_token if experts else 0,
        expert_share=experts.per_token / experts.count if experts else 0,
        attention=_attention(model),
        has_latent_attention=bool(model.latent_dim),
        generates=not model.pooling,
        multiplies_int8=bool(quantization and quantization.int8),
        has_encoders=bool(model.encoders),
        unmeasured=tuple(_unmeasured(model)),
    )


def _kernels(model: Model) -> int:
    kernels = model.layers * LAYER_KERNELS
    if experts := model.experts:
        kernels += experts.layers * (ROUTING_KERNELS + SHARED_EXPERT_KERNELS * bool(experts.shared_width))
    return kernels


def _attention(model: Model) -> tuple[AttentionWork, ...]:
    plain = 4 * model.heads * model.head_dim
    if not model.has_cache:  # an encoder's tokens also see those that follow them
        return (AttentionWork(math.inf, 2 * plain * model.layers, 0),)
    found = []
    for cache, layers in Counter(each for layer in model.stack for each in layer.attention).items():
        # When decoding, latent attention uses its whole entry as the key and again as the value.
        decode = 2 * model.heads * cache.values * (2 if cache.latent else 1)
        prefill, entries = min(plain, decode) if cache.latent else decode, layers / cache.stride
        found.append(AttentionWork(cache.window or math.inf, entries * prefill, entries * decode))
    return tuple(found)


def _is_nvfp4(quantization: Quantization | None) -> bool:
    if not quantization or quantization.bits != 4:
        return False
    return quantization.method == "modelopt" or quantization.block == NVFP4_BLOCK


def _unmeasured(model: Model) -> Iterator[str]:
    if model.has_states:
        yield "layers with a recurrent state"
    if any(len(layer.attention) > 1 for layer in model.stack):
        yield "sparse attention"
    if _is_nvfp4(model.quantization):
        yield "NVFP4 weights"
    elif model.quantization and model.quantization.method not in MEASURED_METHODS:
        yield f"{model.quantization.method} weights"
