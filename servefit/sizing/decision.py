"""The whole answer for a load: the ranking of every model, each finalist's bill, and the savings on offer."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from servefit.catalog import Catalog, Preset
from servefit.sizing.bill import ApiPrice, Bill, bill_of, usage_of
from servefit.sizing.candidate import Candidate
from servefit.sizing.choose import MachineRanking, choose, together
from servefit.sizing.day import Day, day_of
from servefit.sizing.request import SizingRequest
from servefit.sizing.settings import chosen_settings
from servefit.sizing.suggest import CHEAPER, cheaper_in_fp8, cheaper_quantized


class Saving(NamedTuple):
    """A change that costs less and alters the output, so that it is never made unasked."""

    key: str  # of `inference`
    value: str
    candidate: Candidate


@dataclass(frozen=True)
class Decision:
    requests: Mapping[str, SizingRequest]  # by the user's name for each model; they differ in nothing else
    catalog: Catalog
    api: ApiPrice | None = None
    scales_the_day: bool = False  # the load was given apart from the log, which supplies only the curve
    _bills: dict[int, Bill] = field(default_factory=dict, init=False)

    @cached_property
    def rankings(self) -> dict[str, MachineRanking]:
        return {name: choose(request) for name, request in self.requests.items()}

    @cached_property
    def ranking(self) -> MachineRanking:
        first, *others = self.rankings.values()
        return together([first, *others]) if others else first

    @property
    def request(self) -> SizingRequest:
        """The request of the best candidate's model, or else of the first."""
        best = self.ranking.best
        return self.requests[self.name_of(best)] if best else next(iter(self.requests.values()))

    @cached_property
    def day(self) -> Day | None:
        request = self.request
        day = (
            day_of(request.traffic)
            if request.traffic and request.unit == "rate" and not request.job
            else None
        )
        return day.with_peak(request.loads["rate"]) if day and self.scales_the_day else day

    @cached_property
    def quantized(self) -> tuple[Preset, Candidate] | None:
        found = cheaper_quantized(self.request, self.ranking.best, self.catalog)
        return None if found and found[0].name in self.requests else found

    @cached_property
    def savings(self) -> list[Saving]:
        return sorted(self._savings(), key=lambda each: each.candidate.usd or 0)

    @cached_property
    def best_autoscaled(self) -> Candidate | None:
        """The candidate whose day costs least, if that is not the best for the peak. Small machines often are."""
        if not (self.day and (best := self.ranking.best) and (usd := self.bill(best).usd)):
            return None
        others = (each for each in self.ranking.candidates if each.is_simulated and not each.is_frozen)
        cheapest = min(others, key=lambda each: self.bill(each).usd or math.inf, default=best)
        return cheapest if (self.bill(cheapest).usd or math.inf) < CHEAPER * usd else None

    def name_of(self, candidate: Candidate) -> str:
        return next(name for name, each in self.requests.items() if each.model is candidate.request.model)

    def settings_of(self, candidate: Candidate) -> dict[str, str | int]:
        return chosen_settings(candidate, self._asked(candidate))

    def bill(self, candidate: Candidate) -> Bill:
        """Returns the bill of one of the ranking's candidates, or of a saving's."""
        if id(candidate) not in self._bills:
            self._bills[id(candidate)] = bill_of(candidate, usage_of(candidate, self.day, self.api))
        return self._bills[id(candidate)]

    def _asked(self, candidate: Candidate) -> SizingRequest:
        return next(
            (each for each in self.requests.values() if each.model is candidate.request.model), self.request
        )

    def _savings(self) -> Iterator[Saving]:
        if self.quantized:
            yield Saving("preset", self.quantized[0].name, self.quantized[1])
        if best := self.ranking.best:
            yield from (Saving(key, "fp8", each) for key, each in cheaper_in_fp8(best, not self.quantized))
