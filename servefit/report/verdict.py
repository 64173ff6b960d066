"""The verdict as a few lines of text. Every `pulumi up` imports this, so it stays light."""

from collections.abc import Sequence

from servefit.load.config import summary
from servefit.load.config.context import PriceRecord, RunContext
from servefit.load.result import Result
from servefit.report.cost import price_basis, token_kind, tokens_per_s, usd_per
from servefit.report.predicted import slowness_note
from servefit.report.text import plain, usd

TRUSTED = "Trusted: the run finished, the generator kept up, and no disruption was seen."


def verdict_lines(result: Result, price: PriceRecord | None = None, monthly: Sequence[str] = ()) -> list[str]:
    """`price` takes the place of the one that the run recorded, and `monthly` follows the cost."""
    opening, caveats = finding_lines(result)
    cost = [_cost_line(result, price or RunContext.of(result).price), *monthly] if result.best else []
    return [*opening, *cost, *([TRUSTED] if result.verdict.trusted else []), *caveats]


def finding_lines(result: Result) -> tuple[list[str], list[str]]:
    """The headline with what must be read beside it, and then what else qualifies it."""
    lines = summary.verdict_lines(result)
    if result.run.failure:
        lines.append(f"The run failed: {result.run.failure}")
    if limit_not_reached(result) and not result.verdict.search:
        lines.append("Note: The best load was the highest tried, so the server may carry more.")
    if result.best and is_autoscaled(result):
        lines.append(
            "Note: The server scales itself, and is priced at its maximum size, so it may cost less."
        )
    if note := slowness_note(result):
        lines.append(f"Note: {note}")
    rest = next(index for index, line in enumerate(lines) if line.startswith("Protocol:"))
    return list(map(plain, lines[:rest])), list(map(plain, lines[rest:]))


def is_autoscaled(result: Result) -> bool:
    server = RunContext.of(result).server
    return bool(server and server.autoscaled)


def limit_not_reached(result: Result) -> bool:
    """Whether no stage pressed the server harder than the best one did."""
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
    spread = summary.plus_minus(result.best.throughput.uncertainty if result.best else None)
    return plain(
        f"Cost: {usd(cost)}{spread} per million {kind} tokens, at {usd(price.usd_hour)} an hour "
        f"({price_basis(price)})."
    )
