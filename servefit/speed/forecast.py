"""What one replica is predicted to do with a test's traffic: its shared prefixes, batches and pauses."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from servefit.speed.capacity import Capacity, Unit, capacity_of
from servefit.speed.prediction import Speed, predict
from servefit.speed.replica import Replica

if TYPE_CHECKING:  # pydantic is slow to import
    from servefit.load.traffic.stream import Traffic


class Forecast:
    """Its figures count the test's own requests and users, where a request may hold a batch of sequences."""

    def __init__(self, replica: Replica, traffic: "Traffic") -> None:
        self.replica, self.traffic = replica, traffic
        self.batch = traffic.workload.batch_size or 1
        self.targets = traffic.workload.slo.targets if traffic.workload.slo else []
        # The heaviest, likely and lightest requests. A token in the prefix cache is not computed again,
        # but every output token still reads it.
        means = traffic.means
        new = max(1, means.prompt_tokens - means.reusable_tokens)
        prompts = means.prompt_tokens, math.sqrt(new * means.prompt_tokens), new
        self._bounds = [means._replace(prompt_tokens=tokens) for tokens in prompts]
        self._capacities: dict[Unit, Capacity] = {}

    def capacity(self, unit: Unit) -> Capacity:
        if unit not in self._capacities:
            self._capacities[unit] = self._capacity(unit)
        return self._capacities[unit]

    def speed(self, in_flight: float) -> Speed:
        """Returns the speed with a constant number of requests in the server."""
        slow, likely, fast = (predict(self.replica, each, in_flight * self.batch) for each in self._bounds)
        rates = slow.requests_per_s_range[0], fast.requests_per_s_range[1]
        return replace(
            likely,
            users=in_flight,
            running=likely.running / self.batch,
            requests_per_s=likely.requests_per_s / self.batch,
            requests_per_s_range=(rates[0] / self.batch, rates[1] / self.batch),
            output_tokens_per_s_range=(slow.output_tokens_per_s_range[0], fast.output_tokens_per_s_range[1]),
            tpot_ms_range=(fast.tpot_ms_range[0], slow.tpot_ms_range[1]),
        )

    def _capacity(self, unit: Unit) -> Capacity:
        found = {each: capacity_of(self.replica, each, unit, self.targets) for each in set(self._bounds)}
        slow, likely, fast = (found[each] for each in self._bounds)
        amounts = [each / self.batch for each in (slow.range[0], likely.amount, fast.range[1])]
        if unit == "users":
            amounts = [
                math.floor(busy + self._thinking(bound, busy)) if busy >= 1 else 0
                for bound, busy in enumerate(amounts)
            ]
        return replace(
            likely,
            amount=amounts[1],
            range=(min(amounts), max(amounts)),
            requests_per_s=likely.requests_per_s / self.batch,
            uncertainties=(*likely.uncertainties, *self._uncertainties()),
        )

    def _thinking(self, bound: int, in_flight: float) -> float:
        """Returns the users who pause while this many wait, at the slow end, the middle or the fast end."""
        if not (pause_s := self.traffic.workload.think_time):
            return 0
        speed = self.speed(in_flight)
        low, high = speed.requests_per_s_range
        return pause_s * (low, speed.requests_per_s, high)[bound]

    def _uncertainties(self) -> Iterator[str]:
        if self.traffic.means.reusable_tokens:
            yield "Hits in the prefix cache are only estimated, so the range runs from none to all that may occur."
        if self.traffic.workload.prompts.ignore_eos is False:
            yield "The prediction takes every reply to be as long as it may be."
