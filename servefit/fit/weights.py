"""The bytes of weights that one GPU holds."""

import json
import math
from dataclasses import replace
from itertools import accumulate, pairwise

from servefit.catalog import Model, as_pooler, with_overrides
from servefit.catalog.model import GIB
from servefit.fit.engines import HOPPER
from servefit.fit.features import Features
from servefit.fit.launch import ResolvedArgs

MXFP4_BYTES = 4.25 / 8  # a one-byte scale for every 32 values
# Sizes that mean float32 files, by the config's dtype. A larger one means parameters that were not counted.
FLOAT32_BYTES_PER_PARAMETER: dict[str | None, tuple[float, float]] = {
    "float32": (3, math.inf),
    None: (3, 5.5),
}
NGRAM_VALUE_BYTES = (2, 1, 4.5 / 8)  # 16 bits, FP8 and NVFP4


def stage_layers(layers: int, stages: int) -> list[range]:
    """Returns each stage's layers. vLLM deals the remainder backwards from the last stage but one."""
    counts = [layers // stages + (stages - 1 - layers % stages <= i < stages - 1) for i in range(stages)]
    return [range(start, stop) for start, stop in pairwise(accumulate(counts, initial=0))]


def quantizes_on_load(args: ResolvedArgs) -> bool:
    return args.asked.quantization == "fp8" and not args.model.quantization


def round_up(value: float, step: int) -> int:
    return int(-(-value // step) * step)


def _encoder_parameters(model: Model) -> int:
    return model.encoders.parameters if model.encoders else 0


def _stored_bytes(model: Model) -> int:
    """Returns the bytes of an unquantized parameter. A config may name no dtype, or one that the files lack."""
    each = model.weights_gib * GIB / (model.parameters + _encoder_parameters(model) + model.ngram_parameters)
    least, most = FLOAT32_BYTES_PER_PARAMETER.get(model.dtype, (3.95, 4.05))
    return 4 if least < each < most and not model.quantization else 2


def layer_value_bytes(model: Model) -> float:
    """Returns the stored bytes of a layer's parameter, with the scales of small groups."""
    packing = model.quantization
    if not packing:
        return _stored_bytes(model)
    return packing.bits / 8 + (1 / packing.block if packing.bits < 8 and packing.block > 1 else 0)


def _undescribed_bytes(model: Model) -> float:
    others = model.parameters - model.layer_parameters + _encoder_parameters(model)
    described = model.layer_parameters * layer_value_bytes(model) + others * _stored_bytes(model)
    return model.weights_gib * GIB - described


def ngram_bytes(model: Model) -> float:
    """Returns the size of the n-gram tables. They are quantized apart, so the checkpoint's size tells how."""
    if not model.ngram_parameters:
        return 0
    sizes = (model.ngram_parameters * each for each in NGRAM_VALUE_BYTES)
    return next((size for size in sizes if 0.9 * size <= _undescribed_bytes(model)), 0)


def _surplus_bytes(model: Model) -> float:
    """Returns what the checkpoint holds beyond the matrices and tables that its config describes."""
    return _undescribed_bytes(model) - ngram_bytes(model)


def draft_bytes(model: Model) -> float:
    """Returns the size of the stored layers that load only for speculation, or 0 if the files lack them."""
    size = model.draft_parameters * layer_value_bytes(model)
    return min(size, _surplus_bytes(model)) if _surplus_bytes(model) > 0.8 * size else 0


def encoder_bytes(args: ResolvedArgs) -> float:
    return _encoder_parameters(args.model) * args.value_bytes


def text_only(model: Model) -> Model:
    """Returns the model without its encoders. Quantized ones are smaller than their shape, so this takes off less."""
    size = max(0, _encoder_parameters(model) * _stored_bytes(model) + min(0, _surplus_bytes(model)))
    return replace(model, encoders=None, weights_gib=model.weights_gib - size / GIB)


def as_loaded(model: Model, features: Features) -> Model:
    """Returns the model once the flags have changed it. Raises ModelError if the overrides make it unreadable."""
    if features.overrides:
        model = with_overrides(model, json.loads(features.overrides))
    if (task := features.pooling(model)) and task != model.pooling:
        model = as_pooler(model, task)
    return text_only(model) if features.text_only else model


def layers_bytes(args: ResolvedArgs) -> float:
    """Returns all that is loaded but the embedding table, the head and the encoders, over all GPUs."""
    model, stored = args.model, _stored_bytes(args.model)
    surplus = _surplus_bytes(model) - draft_bytes(model)
    table = model.table_parameters * stored
    if model.tables == 1 and not model.encoders and 0.98 * table < surplus < 1.1 * table:
        surplus -= table  # the checkpoint stores a head that is tied or unused, and it is not loaded
    if not model.checkpoint.measured:
        surplus = max(0, surplus)
    copies = sum(layer.copied_parameters for layer in model.stack) * stored
    others = (surplus + copies + model.lookup_parameters * stored) * args.value_bytes / stored
    if model.quantization:
        matrices = model.layer_parameters * layer_value_bytes(model) + _mxfp4_padding(args)
        # An index can understate the size of packed weights.
        least = 0 if model.assumed else model.layer_parameters * model.quantization.bits / 8
        return max(least, matrices + others)
    return max(0, model.layer_parameters * (1 if quantizes_on_load(args) else args.value_bytes) + others)


def _mxfp4_padding(args: ResolvedArgs) -> float:
    """Returns the bytes that pad expert matrices to whole tiles: Triton's on Hopper, Marlin's elsewhere."""
    model = args.model
    if not (model.experts and model.quantization and model.quantization.method == "mxfp4"):
        return 0
    width = model.experts.width / args.tensor
    tile = 64 if args.gpu.capability == HOPPER else 128
    growth = round_up(model.hidden, 256) / model.hidden * round_up(width, tile) / width
    return model.expert_parameters * MXFP4_BYTES * (growth - 1)


def _copied_bytes(args: ResolvedArgs, layers: range) -> float:
    """Returns what one GPU holds beyond an even share, because tensor parallelism cannot split it."""
    model, tensor = args.model, args.tensor
    if tensor == 1:
        return 0
    rows = 0.0
    for layer in model.stack[layers.start : layers.stop]:
        if cache := layer.attention[0] if layer.attention else None:
            values = cache.values + (model.query_rank if cache.latent else 0)
            rows += values * max(0, 1 - cache.kv_heads / tensor)
        if layer.routed and model.experts:
            projections = 2 * model.experts.hidden if model.experts.hidden != model.hidden else 0
            rows += (model.experts.count + projections) * (1 - 1 / tensor)
    return rows * model.hidden * args.value_bytes


def stage_share(model: Model, layers: range) -> float:
    """Returns a stage's share of the layers' parameters. A layer with experts can dwarf its neighbour."""
    if len(layers) == model.layers:
        return 1
    experts = model.expert_parameters / model.experts.layers if model.experts else 0
    here = sum(
        layer.parameters + (experts if layer.routed else 0)
        for layer in model.stack[layers.start : layers.stop]
    )
    return here / max(1, model.layer_parameters)


def table_bytes(args: ResolvedArgs) -> float:
    """Returns one GPU's part of the embedding table, or of the head."""
    return args.model.table_parameters * args.value_bytes / args.tensor


def ngrams_in_ram_gib(args: ResolvedArgs) -> float:
    """Returns the RAM that one GPU's part of the n-gram tables takes. PyTorch pins it in a power of two."""
    size = ngram_bytes(args.model) / args.tensor if args.engine.keeps_ngrams_in_ram else 0
    return 2 ** math.ceil(math.log2(size)) / GIB if size else 0


def weights_gib(args: ResolvedArgs, layers: range) -> float:
    model = args.model
    first, last = layers.start == 0, layers.stop == model.layers
    tables = model.tables if first and last else first + (last and not model.pooling)
    split = layers_bytes(args) * stage_share(model, layers) + (encoder_bytes(args) if first else 0)
    if first and not args.engine.keeps_ngrams_in_ram:  # the tables serve the first few layers
        split += ngram_bytes(model)
    size = split / args.tensor + _copied_bytes(args, layers) + tables * table_bytes(args)
    return (size + model.rope_values * args.value_bytes) * args.engine.weights_scale / GIB
