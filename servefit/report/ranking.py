"""Runs in order of cost within their targets. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from servefit.report.cost import Quote, RequiredLoad, throughput_shares
from servefit.report.differences import RunLabel, labels_of
from servefit.report.loaded import LoadedResult

SHORT_REPLIES = 0.8  # of the mean length in the run with the longest


@dataclass(frozen=True)
class ComparedRun:
    loaded: LoadedResult
    variant: RunLabel
    demand: RequiredLoad
    did_less: bool  # its replies ended early, so its figures are those of a lighter workload

    @property
    def label(self) -> str:
        return self.variant.label

    @cached_property
    def quote(self) -> Quote | None:
        return self.loaded.quote(self.demand)

    @property
    def cost(self) -> float | None:
        """What it is ranked by: a month of the stated load, or without one a million tokens."""
        if not self.demand.rate:
            return self.loaded.usd_per_million
        return self.quote.usd_month if self.quote else None

    @property
    def span(self) -> tuple[float, float]:
        """The best and the worst that it may be ranked by, given its uncertainty. Lower is better."""
        less, more = throughput_shares(self.loaded.result)
        if self.cost is None:
            return -self.loaded.tokens_per_s * more, -self.loaded.tokens_per_s * less
        if self.demand.rate and self.quote:
            return self.quote.smallest.usd_month or 0, self.quote.largest.usd_month or 0
        return self.cost / more, self.cost / less

    @property
    def group(self) -> tuple[bool, bool, bool]:
        """Only the runs of one group can be set against each other."""
        return not self.loaded.passed, self.did_less, self.cost is None

    @property
    def standing(self) -> str:
        result = self.loaded.result
        if self.loaded.outdated:
            return "out of date"
        if not result.best:
            return "missed the targets" if result.stages and result.verdict.met is False else "no sound stage"
        if result.run.status != "completed":
            return result.run.status
        if self.did_less:
            return "replies ended early"
        return "trusted" if result.verdict.trusted else "not trusted"


@dataclass(frozen=True)
class Comparison:
    entries: list[ComparedRun]
    demand: RequiredLoad

    @property
    def results(self) -> list[LoadedResult]:
        return [entry.loaded for entry in self.entries]

    @property
    def winner(self) -> ComparedRun | None:
        return next((entry for entry in self.entries if entry.loaded.passed), None)

    @property
    def vouched_for(self) -> bool:
        return bool(self.winner and self.winner.loaded.vouched_for)

    @property
    def contenders(self) -> list[ComparedRun]:
        """The winner, and then the runs that can be set against it."""
        winner = self.winner
        return [entry for entry in self.entries if winner and entry.group == winner.group]

    @property
    def tied(self) -> list[ComparedRun]:
        """The winner and the runs that cannot be told from it. It is empty if the winner stands alone."""
        contenders = self.contenders
        close = [entry for entry in contenders if entry.span[0] <= contenders[0].span[1]]
        return close if len(close) > 1 else []


def rank(results: Sequence[LoadedResult], demand: RequiredLoad | None = None) -> Comparison:
    """By the price of tokens or, given a rate, of the fleet that sustains it. Then by throughput."""
    demand = demand or RequiredLoad()
    longest = max((loaded.reply_tokens for loaded in results if loaded.passed), default=0)
    entries = [
        ComparedRun(loaded, variant, demand, _did_less(loaded, longest))
        for loaded, variant in zip(results, labels_of(results), strict=True)
    ]
    entries.sort(key=lambda entry: (entry.group, entry.cost or 0, -entry.loaded.tokens_per_s))
    return Comparison(entries, demand)


def _did_less(loaded: LoadedResult, longest_replies: float) -> bool:
    best = loaded.result.best
    ended_early = bool(best and best.requests.stopped_early > best.requests.succeeded / 10)
    return ended_early and loaded.reply_tokens < SHORT_REPLIES * longest_replies
