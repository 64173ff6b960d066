"""Adds up one GPU's memory."""

from dataclasses import dataclass, field
from functools import lru_cache

from servefit.fit import feature_memory, overhead
from servefit.fit.cache import CacheCost, cache_cost
from servefit.fit.launch import ResolvedArgs
from servefit.fit.weights import ngrams_in_ram_gib, stage_layers, weights_gib

# From vLLM's extensible cache: it leaves the larger of these free, whatever the utilization.
MARGIN_GIB = 1
MARGIN_OF_ACTIVATIONS = 0.75
VIRTUAL_GPU_UTILIZATION = 0.82  # what KAITO found that Azure's virtual A10 leaves free
NO_CACHE_GIB = 1e-9  # lets a stage whose layers cache nothing be compared with the others


@dataclass(frozen=True)
class Budget:
    """GiB on one GPU."""

    total: float = 0
    usable: float = 0
    weights: float = 0
    activations: float = 0
    runtime: float = 0
    graphs: float = 0
    request: float = 0  # the cache of one request of the full length
    states: float = 0  # a block for each sequence, without which a model with recurrent states does not start
    needed: float = 0  # the least cache with which the engine starts
    cost: CacheCost = field(default_factory=CacheCost)
    # In RAM, for this GPU
    offloaded: float = 0
    adapters: float = 0
    ngrams: float = 0  # only the GPUs of the first pipeline stage have these

    @property
    def overhead(self) -> float:
        return self.activations + self.runtime + self.graphs

    @property
    def cache(self) -> float:
        return self.usable - self.weights - self.overhead

    @property
    def spare(self) -> float:
        return self.cache - self.needed

    @property
    def error(self) -> float:
        """Returns how far off the cache may be, which is more than any excess in the replayed logs."""
        return 0.25 + 0.4 * self.overhead + 0.02 * self.weights

    def __str__(self) -> str:
        terms = {"weights": self.weights, "activations": self.activations, "runtime": self.runtime}
        spent = " - ".join(f"{gib:.2f} {name}" for name, gib in terms.items())
        graphs = f" - {self.graphs:.2f} CUDA graphs" if self.graphs else ""
        return f"{self.usable:.2f} GiB usable of {self.total:.2f} - {spent}{graphs} = {self.cache:.2f} GiB"


def _stage_budget(args: ResolvedArgs, layers: range) -> Budget:
    total = args.gpu.memory_gib
    activations = overhead.activations_gib(args, layers) + feature_memory.added_activations_gib(args, layers)
    linked, speculation = feature_memory.with_collectives(args), args.features.speculation
    runtime = overhead.runtime_gib(linked)
    graphs = overhead.graphs_gib(args, layers) + feature_memory.added_graphs_gib(args, layers)
    usable = total * args.utilization
    if args.engine.share_is_static:
        free = total * VIRTUAL_GPU_UTILIZATION if args.gpu.virtual else total
        usable = min(usable + activations + runtime + graphs, free)
    if args.engine.sizes_after_warmup:
        margin = max(MARGIN_GIB, MARGIN_OF_ACTIVATIONS * activations)
        usable = min(usable, total - overhead.taken_at_start_gib(linked) - margin)
    cost = cache_cost(
        args, layers, feature_memory.draft_layers(args, layers), speculation.tokens if speculation else 0
    )
    request = cost.peak_gib(args.length)
    requests = args.sequences if args.engine.cache_per_sequence else 1
    captures = args.engine.needs_block_per_sequence and not args.asked.enforce_eager
    states = args.sequences * cost.block_gib if captures and args.model.has_states else 0
    return Budget(
        total=total,
        usable=usable,
        weights=weights_gib(args, layers) + feature_memory.added_weights_gib(args, layers),
        activations=activations,
        runtime=runtime,
        graphs=graphs,
        request=request,
        states=states,
        needed=max(states, requests * request + cost.block_gib),  # one block is never handed out
        cost=cost,
        offloaded=feature_memory.offloaded_gib(args, layers),
        ngrams=ngrams_in_ram_gib(args),
        adapters=feature_memory.adapters_in_ram_gib(args),
    )


@lru_cache(maxsize=1024)  # a ranking meets the same GPUs in many machines
def budget_of(args: ResolvedArgs) -> Budget:
    """Returns the budget of the pipeline stage with the least room, which sets the cache for all."""
    stages = stage_layers(args.model.layers, min(args.pipeline, args.model.layers))
    # Of the middle stages, one of each mix of layers is enough.
    middle = {args.model.stack[one.start : one.stop]: one for one in stages[1:-1]}
    budgets = [_stage_budget(args, layers) for layers in (stages[0], *middle.values(), *stages[1:][-1:])]
    return min(budgets, key=lambda one: one.cache / (one.needed or NO_CACHE_GIB))
