"""The answer to "does it fit?"."""

from dataclasses import dataclass, field

from servefit.fit.budget import Budget
from servefit.fit.engines import ENGINES
from servefit.fit.launch import EngineArgs
from servefit.problems import Problem


@dataclass(frozen=True)
class FitResult:
    """The fit of one replica. On a machine without GPUs, "per GPU" means in RAM."""

    launch: EngineArgs  # the settings that the server runs with
    gpus_per_node: int
    nodes: int
    budget: Budget = field(default_factory=Budget)
    # Fields of `launch` that only predict vLLM's own choice. Their flags would switch its corrections off.
    defaults: frozenset[str] = frozenset()
    # Concurrent requests of the full length, times that length, over all data-parallel ranks.
    kv_tokens: int = 0
    sequence_cache_gib: float = 0  # one such request as if on one GPU, without padding
    conservative: bool = False
    problems: tuple[Problem, ...] = ()
    warnings: tuple[Problem, ...] = ()

    @property
    def fits(self) -> bool:
        return not self.problems

    @property
    def close_call(self) -> bool:
        """Tells whether the margin is within the estimate's error. A conservative estimate has its margin built in."""
        return self.fits and not self.conservative and self.budget.spare < self.budget.error

    @property
    def weights_gib_per_gpu(self) -> float:
        return self.budget.weights

    @property
    def overhead_gib_per_gpu(self) -> float:
        return self.budget.overhead

    @property
    def kv_gib_per_gpu(self) -> float:
        return max(0, self.budget.cache)

    @property
    def total_gib_per_gpu(self) -> float:
        return self.budget.total

    def load_warning(self, requests: int, tokens_each: int, replicas: int = 1) -> Problem | None:
        """Returns a warning if a load test would keep more tokens in flight than the cache holds."""
        if not self.fits or not self.budget.request:
            return None
        # With windows, a short request costs more per token than the long ones that kv_tokens counts.
        budget, slots = self.budget, self.launch.max_num_seqs or 1
        room = budget.cache / budget.cost.decoding_gib(max(1, tokens_each))
        has_slots = ENGINES[self.launch.engine].cache_per_sequence
        held = int(min(room, slots) if has_slots else room) * replicas * self.launch.features.data_parallel
        if requests <= held:
            return None
        return Problem(
            "loadTest.stages",
            f"{requests:,} concurrent requests x {tokens_each:,} tokens = {requests * tokens_each:,} tokens, "
            f"but the cache holds {held * tokens_each:,}. Requests beyond about {held:,} will queue.",
            code="load-exceeds-cache",
        )
