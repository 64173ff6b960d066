"""The verdict as a few lines of text. Every `pulumi up` imports this, so it stays light."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from servefit.load.config import summary
from servefit.load.config.context import PriceRecord, RunContext
from servefit.load.result import Result
from servefit.report.cost import (
    limit_shares,
    price_basis,
    replica_range,
    stage_price,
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
        details.append("Note: The best load was the highest tried, so the server may sustain more.")
    details += _replica_lines(result)
    if result.best and is_priced_at_most(result):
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


def is_priced_at_most(result: Result) -> bool:
    """Return whether the server scaled itself while its replicas went uncounted."""
    server = RunContext.of(result).server
    return bool(server and server.autoscaled and not (result.best and result.best.replica_counts))


def _replica_lines(result: Result) -> Iterator[str]:
    server, stage = RunContext.of(result).server, result.best or next(reversed(result.stages), None)
    if not stage:
        return
    shares = sorted(each.share for each in stage.replicas or () if each.share is not None)
    if len(shares) > 1:
        routing = f", with routing {server.routing}" if server else ""
        yield f"At {stage.load}{routing}, each replica got {shares[0]:.0%} to {shares[-1]:.0%} of the requests."
    if server and server.autoscaled and (ready := replica_range(stage)):
        yield (
            f"At {stage.load}, {ready} of at most {server.replicas} replicas served. Each stage is priced by the "
            "replicas that it had, without the time for which a cloud keeps an empty node."
        )
    starts = {
        each.name: each.start_s for stage in result.stages for each in stage.replicas or () if each.start_s
    }
    if starts:
        times = " to ".join(dict.fromkeys(f"{pick(starts.values()):,.0f}" for pick in (min, max)))
        yield f"A new replica took {times} s from its creation until it was ready to serve."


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
    kind, price = token_kind(result.run), stage_price(RunContext.of(result), price, result.best)
    cost = usd_per(1e6, tokens_per_s(result.run, result.best) if result.best else 0, price)
    if not price:
        return "Cost: unknown, as the run has no price. Give one with `servefit report --usd-hour`."
    if cost is None:
        return f"Cost: unknown, as no {kind} token was counted."
    return plain(
        f"Cost: {usd(cost)}{cost_spread(result, cost)} per million {kind} tokens, at {usd(price.usd_hour)} an hour "
        f"({price_basis(price)})."
    )
