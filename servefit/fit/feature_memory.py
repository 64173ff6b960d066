"""What the features add to one GPU's memory, and what they take from it. All of it is read from vLLM's source."""

import math
from dataclasses import replace

from servefit.catalog.model import GIB, Layer, Model
from servefit.fit import overhead
from servefit.fit.features import Features, Lora
from servefit.fit.launch import ResolvedArgs
from servefit.fit.weights import (
    draft_bytes,
    layer_value_bytes,
    layers_bytes,
    quantizes_on_load,
    stage_share,
    table_bytes,
    weights_gib,
)

ADAPTER_BYTES = 2  # in a file
SAMPLER_CHUNK_BYTES = 2**30  # the rejection sampler works through the logits in float32, this much at a time


def _expert_share(args: ResolvedArgs) -> float:
    """Returns the part of the routed experts that one GPU holds. They are split over the data-parallel ranks too."""
    experts, features = args.model.experts, args.features
    ranks = args.tensor * features.data_parallel
    if experts and features.expert_parallel:
        return math.ceil(experts.count / ranks) / experts.count
    return 1 / ranks


def _spread_experts_bytes(args: ResolvedArgs, routed_layers: int) -> float:
    """Returns what a GPU no longer holds, compared with tensor parallelism alone."""
    model = args.model
    if not model.experts or not routed_layers or _expert_share(args) == 1 / args.tensor:
        return 0
    unquantized = 1 if quantizes_on_load(args) else args.value_bytes
    value_bytes = layer_value_bytes(model) if model.quantization else unquantized
    layer_bytes = model.expert_parameters / model.experts.layers * value_bytes
    return routed_layers * layer_bytes * (1 / args.tensor - _expert_share(args))


def lora_values(model: Model, lora: Lora, layers: range, tensor: int = 1, expert_share: float = 1) -> float:
    """Counts the values of one slot. A linear layer gets two thin matrices, and tensor parallelism splits one."""
    hidden = model.hidden / (tensor if lora.fully_sharded else 1)
    queries = model.heads * model.head_dim / tensor
    keys = max(1, model.kv_heads / tensor) * model.head_dim
    values = 2 * (model.vocab / tensor + model.hidden) * lora.rank if lora.tables else 0
    for layer in model.stack[layers.start : layers.stop]:
        experts = model.experts if layer.routed else None
        width = experts.shared_width if experts else model.mlp_width
        mlp = model.mlp_matrices * (hidden + width / tensor) if width else 0
        values += lora.rank * (4 * hidden + 2 * queries + 2 * keys + mlp)
        if experts:
            each = experts.hidden / (tensor if lora.fully_sharded else 1) + experts.width * expert_share
            values += lora.expert_rank * experts.count * model.mlp_matrices * each
    return values


def adapter_gib(model: Model, lora: Lora) -> float:
    """Returns the most that one adapter's file can take."""
    return lora_values(model, lora, range(model.layers)) * ADAPTER_BYTES / GIB


def _slots_bytes(args: ResolvedArgs, layers: range) -> float:
    model, lora, share = args.model, args.features.lora, _expert_share(args)
    if not lora:
        return 0
    if model.experts and args.features.expert_parallel:  # fewer experts, each of them whole
        model = replace(model, experts=replace(model.experts, count=round(model.experts.count * share)))
        share = 1
    return lora.slots * lora_values(model, lora, layers, args.tensor, share) * args.value_bytes


def draft_layers(args: ResolvedArgs, layers: range) -> tuple[Layer, ...]:
    """Returns the draft's layers. They run on the last pipeline stage, and take their cache from its pool."""
    model, speculation = args.model, args.features.speculation
    if not speculation or layers.stop != model.layers:
        return ()
    if speculation.draft:
        return speculation.draft.stack
    return (model.draft_layer,) * model.draft_layers if speculation.method == "mtp" else ()


def _draft_args(args: ResolvedArgs, draft: Model) -> ResolvedArgs:
    return replace(args, model=draft, pipeline=1, asked=replace(args.asked, quantization=None))


def _draft_bytes(args: ResolvedArgs, layers: range) -> float:
    speculation, drafts = args.features.speculation, draft_layers(args, layers)
    if not speculation or not drafts:
        return 0
    draft, tensor = speculation.draft, speculation.draft_tensor or args.tensor
    if draft and speculation.is_standalone:
        return weights_gib(replace(_draft_args(args, draft), tensor=tensor), range(draft.layers)) * GIB
    # A head shares the model's embedding table, which a later stage has to load for it.
    table = table_bytes(args) if layers.start else 0
    if draft:  # its input projection, of up to three hidden states, is copied to every GPU
        projection = 3 * draft.hidden**2 * (1 - 1 / tensor) + draft.rope_values
        stored = draft.weights_gib * GIB / tensor * args.value_bytes / 2
        return table + stored + projection * args.value_bytes
    routed = sum(layer.routed for layer in drafts)
    return table + draft_bytes(args.model) / args.tensor - _spread_experts_bytes(args, routed)


def _spread_bytes(args: ResolvedArgs, layers: range) -> float:
    if not args.features.splits_experts:
        return 0
    routed = sum(layer.routed for layer in args.model.stack[layers.start : layers.stop])
    return _spread_experts_bytes(args, routed)


def offloaded_gib(args: ResolvedArgs, layers: range) -> float:
    """Returns the weights that move to RAM: only layers, and not those that are quantized while they load."""
    if not args.features.offload_gib or args.engine.runs_on_cpu or quantizes_on_load(args):
        return 0
    held = layers_bytes(args) * stage_share(args.model, layers) / args.tensor
    return min(args.features.offload_gib, (held - _spread_bytes(args, layers)) / GIB)


def added_weights_gib(args: ResolvedArgs, layers: range) -> float:
    """Returns the weights that the features add to a GPU, which is negative where weights leave it."""
    added = _slots_bytes(args, layers) + _draft_bytes(args, layers) - _spread_bytes(args, layers)
    return added / GIB - offloaded_gib(args, layers)


def added_activations_gib(args: ResolvedArgs, layers: range) -> float:
    model, features, added = args.model, args.features, 0.0
    if (speculation := features.speculation) and layers.stop == model.layers:
        logits = min(args.sequences * (speculation.tokens + 1), args.batched_tokens) * model.vocab
        added += logits * args.value_bytes + min(4 * logits, SAMPLER_CHUNK_BYTES)
    if model.experts and features.splits_experts:
        # The experts get the tokens of every rank, and under expert parallelism they have their full width.
        split = 1 if features.expert_parallel else args.tensor * features.data_parallel
        workspace = overhead.expert_workspace(replace(args, tensor=split)) * features.data_parallel
        gathered = 2 * model.hidden * (features.data_parallel - 1)
        values = workspace + gathered - overhead.expert_workspace(args)
        added += values * args.batched_tokens * args.value_bytes
    return added / GIB


def added_graphs_gib(args: ResolvedArgs, layers: range) -> float:
    speculation, drafts = args.features.speculation, draft_layers(args, layers)
    if not speculation or not drafts:
        return 0
    return overhead.graphs_gib(_draft_args(args, speculation.draft or args.model), range(len(drafts)))


def with_collectives(args: ResolvedArgs) -> ResolvedArgs:
    """Charges ranks that exchange their experts' tokens for NCCL, as tensor parallelism is charged."""
    exchanges = args.model.experts and args.features.data_parallel > 1
    return replace(args, tensor=max(2, args.tensor)) if exchanges else args


def adapters_in_ram_gib(args: ResolvedArgs) -> float:
    """Returns the RAM that one GPU's worker takes for its own copies of the adapters."""
    lora = args.features.lora
    return lora.slots_in_ram * adapter_gib(args.model, lora) if lora else 0


def download_gib(model: Model, features: Features) -> float:
    """Returns the size of the model with its draft and its adapters."""
    draft, lora = features.speculation and features.speculation.draft, features.lora
    adapters = lora.adapters * adapter_gib(model, lora) if lora else 0
    return model.weights_gib + (draft.weights_gib if draft else 0) + adapters
