"""The steady state of a server that batches continuously, in closed form."""

import math
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from servefit.catalog.model import GIB
from servefit.speed.constants import PIPELINE_FILL, REQUEST_S
from servefit.speed.replica import Replica, step_costs

if TYPE_CHECKING:  # pydantic is slow to import
    from servefit.load.traffic.stream import RequestMeans


class SteadyState(NamedTuple):
    """Means, with a constant number of requests in the server. Times are in seconds."""

    running: float
    requests_per_s: float
    tpot: float
    prefill: float  # the steps that read one prompt
    plain_step: float
    mixed_step: float  # one that also reads prompts
    mixed_share: float  # of the steps
    prefill_share: float  # of the time


class Batching:
    """A request takes some steps to read its prompt, and then one for each further token."""

    def __init__(self, replica: Replica, means: "RequestMeans", speedup: float = 1) -> None:
        """`speedup` moves the prediction to an end of its range, but never past the datasheet's peaks."""
        launch = replica.verdict.launch
        self.prompt = prompt = max(1, means.prompt_tokens)
        self.output = output = max(1, means.output_tokens) if replica.work.generates else 1
        self.costs = step_costs(replica, prompt, output)
        self._speedup, self._request_s = speedup, REQUEST_S / speedup
        self._prompt_token_s = max(self.costs.per_prompt_token / speedup, self.costs.token_at_peak)
        self._chunk = launch.max_num_batched_tokens or prompt
        self._prompt_steps = math.ceil(prompt / self._chunk)
        self._steps = self._prompt_steps + output - 1
        # Each data-parallel rank, and each stage of its pipeline, runs a batch at once.
        ranks = launch.features.data_parallel
        self._batches = ranks * (1 + ((launch.pipeline_parallel or 1) - 1) * PIPELINE_FILL)
        cached = replica.cached_bytes(prompt + output / 2)
        limits = {
            "cache": ranks * replica.verdict.budget.cache * GIB / cached if cached else math.inf,
            "maxNumSeqs": ranks * (launch.max_num_seqs or math.inf),
            "compute": self._batches * self._steps * self._chunk / (prompt + output - 1),
        }
        self.limit = min(limits, key=limits.__getitem__)
        self.most_running = max(1, limits[self.limit])

    def _step_s(self, decoding: float, prompt_tokens: float = 0) -> float:
        seconds = self.costs.step_s(decoding, prompt_tokens) / self._speedup
        return max(seconds, self.costs.least_s(decoding + prompt_tokens))

    @cached_property
    def most_requests_per_s(self) -> float:
        return self.at(self.most_running).requests_per_s

    def at(self, requests: float) -> SteadyState:
        """Returns the state with this many requests in the server, of which some may have to queue."""
        running = min(max(1, requests), self.most_running)
        batches = min(running, self._batches)
        batch, steps, prompt, output = running / batches, self._steps, self.prompt, self.output
        mixed = min(steps, batch * self._prompt_steps)
        plain = steps - mixed
        # The decodes that the steps without a prompt leave over go to those with one.
        mixed_step = self._step_s(batch * (output - 1 - plain) / mixed, batch * prompt / mixed)
        plain_step = self._step_s(batch)
        cycle = mixed * mixed_step + plain * plain_step + batch * self._request_s
        prefill = self._prompt_steps * mixed_step + self._request_s
        return SteadyState(
            running=running,
            requests_per_s=running / cycle,
            tpot=(cycle - prefill) / (output - 1) if output > 1 else 0,
            prefill=prefill,
            plain_step=plain_step,
            mixed_step=mixed_step,
            mixed_share=(mixed - self._prompt_steps) / (output - 1) if output > 1 else 0,
            prefill_share=batch * prompt * self._prompt_token_s / cycle,
        )
