"""What a GPU spends on neither weights nor cache. vLLM measures these at start-up; this predicts them."""

from servefit.catalog.model import GIB
from servefit.fit.engines import HOPPER, NCCL_GIB
from servefit.fit.launch import ResolvedArgs
from servefit.fit.weights import table_bytes

# Kernels and library handles loaded outside PyTorch's allocator: before Hopper, and from it.
RUNTIME_GIB = (0.09, 0.13)
# The CUDA context grows with the GPU: from 0.1 GiB on a T4 to 0.5 on an H100.
CONTEXT_SHARE = 0.008
# All graphs share their activations; each layer adds its kernel launches. These are an H100's.
GRAPHS_GIB = 0.25
GRAPHS_GIB_PER_LAYER = 0.02
GRAPHS_SCALE = (0.4, 1)
EXPERT_GRAPHS_GIB = 0.6
LARGEST_GRAPH = 512  # in tokens, unless a flag sets it
SMALLEST_GRAPHS_SHARE = 0.25
LATENT_WORKSPACE_TOKENS = 65536
ENCODER_STATES = 6  # copies of the hidden states that are alive beside an encoder's MLP


def _generation(args: ResolvedArgs) -> int:
    return args.gpu.capability >= HOPPER


def context_gib(args: ResolvedArgs) -> float:
    return args.gpu.memory_gib * CONTEXT_SHARE


def taken_at_start_gib(args: ResolvedArgs) -> float:
    """Returns the memory that is gone before vLLM first measures, and so lies outside its share of the GPU."""
    return context_gib(args) + (NCCL_GIB[_generation(args)] if args.tensor > 1 else 0)


def runtime_gib(args: ResolvedArgs) -> float:
    engine, generation = args.engine, _generation(args)
    collectives = engine.collectives_gib[generation] if args.tensor > 1 else 0
    context = context_gib(args) if engine.counts_context else 0
    return RUNTIME_GIB[generation] * engine.runtime_scale + collectives + context


def graphs_gib(args: ResolvedArgs, layers: range) -> float:
    if args.asked.enforce_eager or not args.engine.counts_graphs:
        return 0
    largest = min(args.features.largest_graph or min(2 * args.sequences, LARGEST_GRAPH), args.batched_tokens)
    captured = max(min(1, SMALLEST_GRAPHS_SHARE + largest / LARGEST_GRAPH), largest / LARGEST_GRAPH)
    dense = (GRAPHS_GIB + GRAPHS_GIB_PER_LAYER * len(layers)) * GRAPHS_SCALE[_generation(args)]
    return (dense + (EXPERT_GRAPHS_GIB if args.model.experts else 0)) * captured


def expert_workspace(args: ResolvedArgs) -> float:
    """Counts the values per token in the two buffers of the fused expert kernels, which stay allocated."""
    model = args.model
    own_kernels = model.quantization and model.quantization.method == "mxfp4" and _generation(args)
    if not model.experts or own_kernels:
        return 0
    width, hidden = model.experts.width / args.tensor, model.experts.hidden
    return model.experts.per_token * (max(2 * width, hidden) + max(width, hidden))


def _encoder_bytes(args: ResolvedArgs) -> tuple[float, float]:
    """Returns the image encoder's peak on a whole batch of the largest images, and the store of its output."""
    encoders = args.model.encoders
    if not encoders:
        return 0, 0
    tokens = max(args.batched_tokens, encoders.item_tokens)
    if args.engine.stacks_encoder_peak:
        values = 2 * encoders.mlp_width + 2 * ENCODER_STATES * encoders.hidden
    else:
        values = 2 * encoders.mlp_width // args.tensor + ENCODER_STATES * encoders.hidden
    column = tokens * args.value_bytes
    return column * encoders.patches_per_token * values, column * args.model.hidden


def activations_gib(args: ResolvedArgs, layers: range) -> float:
    """Returns the peak of the profile run: the MLP, attention, sampler, compiler or encoder, which take turns."""
    model, engine = args.model, args.engine
    column = args.batched_tokens * args.value_bytes
    states = 2 * model.hidden * column  # hidden states and residual
    peaks = [model.mlp_matrices * model.dense_width / args.tensor * column + states]
    if model.latent_dim:  # a long prompt's keys and values are unpacked, a workspace at a time
        tokens = min(8 * args.length, LATENT_WORKSPACE_TOKENS)
        peaks.append(tokens * 2 * model.heads * model.head_dim / args.tensor * args.value_bytes + states)
    if layers.stop == model.layers and not model.pooling:
        peaks.append(args.sequences * model.vocab * engine.sampler_bytes)
    # With an encoder, the embedding table is read outside the compiled graph, so the compiler copies none.
    tunes = layers.start == 0 and engine.tunes_kernels and not args.asked.enforce_eager and not model.encoders
    peaks.append(table_bytes(args) if tunes else 0)
    kept = table_bytes(args) if tunes and engine.keeps_tuning_copy else 0
    encoder, store = _encoder_bytes(args) if layers.start == 0 else (0, 0)
    peak = max(peaks) + encoder if engine.stacks_encoder_peak else max(*peaks, encoder) + store
    return (peak + kept + states + expert_workspace(args) * column) / GIB
