"""The most that a replica could do, if its requests were all alike and never came in bursts.

A search starts from it, and a ranking simulates only the machines that could win by it.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from servefit.speed.scheduler import SimulatedServer
from servefit.speed.trace import TraceMeans

if TYPE_CHECKING:  # pydantic is slow to import
    from servefit.load.config.slo import LatencyTarget

HALVINGS = 10


class Bound:
    def __init__(self, server: SimulatedServer, means: TraceMeans) -> None:
        self._server, self._means, cache = server, means, server.cache
        self._new = means.new if cache.reuses_prefixes else means.prompt
        shared = means.common if cache.reuses_prefixes else 0
        self._steps = math.ceil((means.output - 1) / server.gained_tokens)
        read, growth = server.step.decoding_s(round(means.prompt), round(means.output), round(shared))
        self._read_s = read + growth / 2
        self._attention_s = server.step.attention_s(round(means.prompt - self._new), round(self._new))
        own = cache.held(means.prompt + means.output / 2) - shared * cache.per_token
        each_step = (self._new + self._steps * server.checked_tokens) / (
            self._steps + math.ceil(self._new / server.max_tokens)
        )
        limits = {
            "cache": cache.blocks / own if own else math.inf,
            "maxNumSeqs": server.max_sequences,
            "compute": server.max_tokens / each_step,
        }
        self.limit = min(limits, key=limits.__getitem__)
        self.most_running = max(1, limits[self.limit])

    def cycle_s(self, running: float) -> float:
        """Return the time in which each of this many requests is served once."""
        server, steps = self._server, self._steps
        decodes, prompts = running * server.checked_tokens, running * self._new
        plain = server.step.seconds(round(decodes), running, running * self._read_s) if steps else 0
        cycles = []
        # The prompts are read in as many steps as may be, or in as few.
        for mixed in (min(steps + 1, running), 1):
            mixed = max(mixed, prompts / server.max_tokens)
            share = min(1, steps / mixed)  # of these steps, those that also decode
            attention_s = share * running * self._read_s + running * self._attention_s / mixed
            step = server.step.seconds(math.ceil(share * decodes + prompts / mixed), running, attention_s)
            cycles.append(mixed * step + max(0, steps - mixed) * plain)
        return max(min(cycles), running * (server.per_request + server.per_prompt_token * self._means.prompt))

    def requests_per_s(self, running: float) -> float:
        running = min(max(1, running), self.most_running)
        return running / self.cycle_s(running)

    def most_within(self, targets: Sequence["LatencyTarget"]) -> float:
        """Return the most requests that could run at once within the targets, and at least one."""
        idle = self._server.step.seconds(math.ceil(self._new), 1, self._attention_s)
        limits = [each.limit_ms / 1000 for each in targets if each.metric == "latency"]
        limits += [
            idle + each.limit_ms / 1000 * self._means.output for each in targets if each.metric == "tpot"
        ]
        limit, low, high = min(limits, default=math.inf), 1.0, self.most_running
        if self.cycle_s(high) <= limit:
            return high
        for _ in range(HALVINGS):
            middle = math.sqrt(low * high)
            low, high = (middle, high) if self.cycle_s(middle) <= limit else (low, middle)
        return high
