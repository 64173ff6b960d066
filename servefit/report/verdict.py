"""The verdict as a few lines of text. Every `pulumi up` imports this, so it stays light."""

from collections.abc import Sequence
from dataclasses import dataclass

from servefit.load.config import summary
from servefit.load.config.context import PriceRecord, RunContext
from servefit.load.result import Result
from servefit.report.cost import (
    limit_shares,
    price_basis,
    throughput_shares,
    token_kind,
    tokens_per_s,
    usd_per,
)
from servefit.report.predicted import slowness_note
from servefit.report.text import plain, usd

TRUSTED = "Trusted: the run finished, the generator kept up, and no disruption was seen."


@dataclass(frozen=True)
class VerdictText:
    headline: str  # of a run that cannot be trusted, it says that
    opening: list[str]  # what must be read with the headline
    details: list[str]


def verdict_lines(result: Result, price: PriceRecord | None = None, monthly: Sequence[str] = ()) -> list[str]:
    """Return the verdict with its cost. `price` replaces the recorded one, and `monthly` follows the cost."""
    text = verdict_text(result)
    cost = [_cost_line(result, price or RunContext.of(result).price), *monthly] if result.best else []
    return [
        text.headline,
        *text.opening,
        *cost,
        *([TRUSTED] if result.verdict.trusted else []),
        *text.details,
    ]


def verdict_text(result: Result) -> VerdictText:
    lines = [
        *(f"Not to be trusted: {reason}" for reason in result.verdict.reasons),
        *summary.headline_lines(result),
    ]
    details = summary.detail_lines(result)
    if result.run.failure:
        lines.append(f"The run failed: {result.run.failure}")
    if limit_not_reached(result) and not result.verdict.search:
        details.append("Note: The best load was the highest tried, so the server may carry more.")
    if result.best and is_autoscaled(result):
        details.append(
            "Note: The server scales itself, and is priced at its maximum size, so it may cost less."
        )
    if note := slowness_note(result):
        details.append(f"Note: {note}")
    headline, *opening = map(plain, lines)
    return VerdictText(headline, opening, list(map(plain, details)))


def cost_spread(result: Result, cost: float) -> str:
    """Return what follows the cost of tokens at the best load: a search's range, or else the uncertainty."""
    if not limit_shares(result):
        return summary.plus_minus(result.best.throughput.uncertainty if result.best else None)
    less, more = throughput_shares(result)
    return f" ({usd(cost / more)} to {usd(cost / less)})"


def is_autoscaled(result: Result) -> bool:
    server = RunContext.of(result).server
    return bool(server and server.autoscaled)


def limit_not_reached(result: Result) -> bool:
    """Return whether no stage pressed the server harder than the best one did."""
    best = result.best
    if not best:
        return False
    kind = "rate" if best.load.rate else "users"
    return not any(
        level > getattr(best.load, kind)
        if (level := getattr(stage.load, kind))
        else stage.mean_concurrency > best.mean_concurrency
        for stage in result.stages
    )


def _cost_line(result: Result, price: PriceRecord | None) -> str:
    kind = token_kind(result.run)
    cost = usd_per(1e6, tokens_per_s(result.run, result.best) if result.best else 0, price)
    if not price:
        return "Cost: unknown, as the run has no price. Give one with `servefit report --usd-hour`."
    if cost is None:
        return f"Cost: unknown, as no {kind} token was counted."
    return plain(
        f"Cost: {usd(cost)}{cost_spread(result, cost)} per million {kind} tokens, at {usd(price.usd_hour)} an hour "
        f"({price_basis(price)})."
    )
