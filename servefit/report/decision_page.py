"""The answer of `servefit fit` as a page for whoever signs the bill."""

import math

from servefit.report import charts
from servefit.report import decision as words
from servefit.report.bill import hours_text, is_worth_scaling
from servefit.report.html import render
from servefit.report.machines import fleet_text
from servefit.report.text import dollars
from servefit.sizing.decision import Decision


def decision_page(decision: Decision) -> str:
    """The decision must have a best candidate."""
    best = decision.ranking.candidates[0]
    bill = decision.bill(decision.best_autoscaled or best)
    return render(
        "decision",
        subject=words.subject(decision),
        headline=words.headline(decision),
        confidence=words.confidence(decision),
        tiles=_tiles(decision),
        details=list(words.details(decision, best)),
        bill=bill,
        day_chart=charts.day_chart(bill) if bill.autoscaled else None,
        cost_chart=charts.cost_chart(bill) if bill.usd else None,
        bars=_bars(decision),
        table=words.table(decision),
        notes=list(words.notes(decision)),
        assumptions=list(words.assumptions(decision)),
    )


def _tiles(decision: Decision) -> list[tuple[str, str, str]]:
    best = decision.ranking.candidates[0]
    bill, period = decision.bill(best), "in all" if best.request.job else "a month"
    tiles = [("Machines", f"{best.fleet.nodes:,}", f"each with {best.machine.hardware}")]
    if best.usd:
        tiles.append(("The job" if bill.job else "Always on", dollars(best.usd), period))
    if bill.job:
        tiles.append(("Time", hours_text(bill.job.hours), "with the start"))
    scaled = decision.best_autoscaled
    if (day := decision.bill(scaled or best)).mix and is_worth_scaling(day):
        where = f", on {scaled.machine.name}" if scaled else ""
        tiles.append(("Autoscaled", dollars(day.mix.usd_month), f"{period}{where}"))
    if bill.usage.api_usd is not None:
        tiles.append(("The API", dollars(bill.usage.api_usd), period))
    return tiles


def _bars(decision: Decision) -> list[dict[str, object]]:
    """Returns each priced rival's label and figure, with its price and the range's ends as percentages."""
    priced = [each for each in words.rivals(decision) if each.usd]
    spans = [[each.usd or 0, *map(each.usd_at, reversed(each.capacity.range))] for each in priced]
    widest = max((end for span in spans for end in span if end < math.inf), default=1)
    bars: list[dict[str, object]] = []
    for each, span in zip(priced, spans, strict=True):
        low, high = dollars(span[1]), dollars(span[2]) if span[2] < math.inf else "any price"
        model = f"{decision.name_of(each)} on " if len(decision.requests) > 1 else ""
        length, left, right = (round(100 * min(1, end / widest), 1) for end in span)
        bars.append(
            {
                "length": length,
                "low": left,
                "high": right,
                "label": f"{model}{fleet_text(each)}",
                "figure": dollars(span[0]),
                "range": "" if low == high else f"{low} to {high}",
                "leads": each is priced[0] or each.too_close_to_call,
            }
        )
    return bars
