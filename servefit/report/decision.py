"""The answer of `servefit fit` for a load: one screen of text, and all of it as JSON."""

import math
from collections.abc import Iterator, Sequence

from servefit.catalog.hardware import FROZEN_SERIES
from servefit.load.config.stages import Stage
from servefit.report import machines
from servefit.report.bill import api_json, bill_json, bill_lines, count_text, hours_text, is_worth_scaling
from servefit.report.machines import (
    PRICE_NAMES,
    Json,
    fleet_text,
    layout_text,
    load_text,
    price_text,
    span_text,
)
from servefit.report.text import Table, counted, dollars, plain, rounded, table_of, usd
from servefit.sizing import Candidate
from servefit.sizing.decision import Decision
from servefit.sizing.fleet import SPOT_LIFE_S
from servefit.spec.clouds import ON_DEMAND
from servefit.spec.flags import FLAGS

MOST_ROWS = 4
RIVAL = 2  # a machine that costs more than this many times the best is none
MOST_NAMED = 3
MUCH_REUSE = 0.3
FLAG_OF = {flag.key.removeprefix("inference."): flag.name for flag in FLAGS.values()}


def decision_json(decision: Decision) -> Json:
    request, ranking, quantized = decision.request, decision.ranking, decision.quantized
    assert request.traffic
    prompt, output = map(round, request.traffic.means[:2])
    slo = request.traffic.workload.slo
    targets = {target.key: target.limit_ms for target in slo.targets} if slo else {}

    def row(each: Candidate) -> Json:
        return {"model": decision.name_of(each)} | row_json(decision, each)

    return {
        "fits": bool(ranking.best),
        "predicted": True,
        "load": {**request.loads, "prompt_tokens": prompt, "output_tokens": output, "slo_ms": targets},
        "machines": list(map(row, ranking.candidates)),
        "fell_out": [
            {"model": name} | machines.rejected_json(each)
            for name, own in decision.rankings.items()
            for each in machines.cheaper_by_the_hour(request, own)
        ],
        "other_clouds": list(map(row, ranking.elsewhere)),
        "quantized": quantized and {"preset": quantized[0].name} | row_json(decision, quantized[1]),
        "savings": [
            {"change": {key: value}} | row_json(decision, each) for key, value, each in decision.savings
        ],
        "unpriced": [each.machine.name for each in _unpriced(decision)],
        "api": ranking.best and api_json(decision.bill(decision.best_autoscaled or ranking.best)),
        "best_autoscaled": decision.best_autoscaled and row(decision.best_autoscaled),
        "assumptions": list(assumptions(decision)) if ranking.best else [],
    }


def named_machine_json(decision: Decision, stages: Sequence[Stage]) -> Json:
    """Returns what a load adds to the verdict on one machine."""
    ranking = decision.ranking
    return machines.prediction_json(ranking, stages) | {
        "machines": [
            {"model": decision.name_of(each)} | row_json(decision, each) for each in ranking.candidates
        ],
        "api": ranking.best and api_json(decision.bill(ranking.best)),
    }


def named_machine_lines(decision: Decision, stages: Sequence[Stage]) -> Iterator[str]:
    yield from machines.prediction_lines(decision.ranking, stages)
    if best := decision.ranking.best:
        lines = (*settings_lines(decision, best), *bill_lines(decision.bill(best)), *_frozen_lines(decision))
        yield from (f"  {each}" for each in lines)


def row_json(decision: Decision, candidate: Candidate) -> Json:
    more = {"settings": decision.settings_of(candidate), "frozen": candidate.is_frozen}
    return machines.candidate_json(candidate) | more | bill_json(decision.bill(candidate))


def decision_lines(decision: Decision) -> Iterator[str]:
    yield from (subject(decision), "")
    if best := decision.ranking.best:
        yield from (headline(decision), confidence(decision), *details(decision, best), "")
        yield from table(decision).lines()
        yield from ("", *notes(decision), f"Main assumption: {next(assumptions(decision))}")
        return
    request = decision.request
    has_targets = request.traffic and request.traffic.workload.slo
    ease = "Relax --slo" if has_targets else "Try shorter requests or other machines"
    yield f"No machine is predicted to sustain this load. {ease}, or widen the search with --nodes or --spot."
    for name, ranking in decision.rankings.items():
        yield from (
            "",
            f"Why the GPUs were rejected for {name}:",
            *machines.rejection_lines(ranking.rejected),
        )


def subject(decision: Decision) -> str:
    request, names = decision.request, plain(" or ".join(decision.requests))
    if job := request.job:
        within = hours_text(job.deadline_s / 3600)
        return f"{names} for {count_text(job.requests)} requests in {within}, with {machines.lengths_text(request)}"
    return f"{names} for {'a peak of ' if decision.day else ''}{load_text(request)}"


def headline(decision: Decision) -> str:
    best = decision.ranking.candidates[0]
    bill, what = decision.bill(best), f"{fleet_text(best)} on {best.machine.cloud}"
    if len(decision.requests) > 1:
        what = f"{plain(decision.name_of(best))} on {what}"
    if (scaled := decision.best_autoscaled) and (mix := decision.bill(scaled).mix):
        model = f"{plain(decision.name_of(scaled))} on " if len(decision.requests) > 1 else ""
        return (
            f"Recommended: {what}, for {price_text(best)}. "
            f"To autoscale, take {model}up to {fleet_text(scaled)}, for {dollars(mix.usd_month)} a month."
        )
    if bill.mix and is_worth_scaling(bill):
        return f"Recommended: {what}, for {price_text(best)}, or {dollars(bill.mix.usd_month)} autoscaled."
    return f"Recommended: {what}, for {price_text(best)}."


def confidence(decision: Decision) -> str:
    best, *others = rivals(decision)
    fewest, most = best.nodes_range
    if most == math.inf:
        span = "At the slow end of its range, the machine misses a target even when idle"
    elif fewest == most and not (best.request.job and best.price):
        span = f"Over its whole range, the load needs {counted(int(most), 'machine')}"
    elif best.request.job:
        low, high = (best.usd_at(end) for end in reversed(best.capacity.range))
        span = f"The job may cost {dollars(low)} to {dollars(high)}, and at" if best.price else "At"
        span += f" the slow end the deadline needs {counted(int(most), 'machine')}"
    else:
        span = f"The load may need {fewest:,} to {most:,} of these machines"
    ties = sum(each.too_close_to_call for each in others)
    close = f" {counted(ties, 'rival')} may be cheaper." if ties else ""
    return f"This is a prediction, not a measurement. {span}.{close}"


def details(decision: Decision, one: Candidate) -> Iterator[str]:
    capacity = one.capacity
    yield (
        f"Each replica sustains about {machines.amount_text(capacity.amount, one.request.unit)}, "
        f"where {capacity.reason}."
    )
    if not decision.best_autoscaled:
        yield from settings_lines(decision, one)
    if scaled := decision.best_autoscaled:
        yield f"The lines below are for `--instance-type {scaled.machine.name}`."
        yield from settings_lines(decision, scaled)
    yield from bill_lines(decision.bill(scaled or one))


def settings_lines(decision: Decision, one: Candidate) -> Iterator[str]:
    if settings := decision.settings_of(one):
        keys = ", ".join(f"`{key}: {value}`" for key, value in settings.items())
        yield f"That is with {keys}, which changes no output."


def rivals(decision: Decision) -> list[Candidate]:
    """Returns the best, each other model's best, and the few others that cost not much more."""
    best, *others = finalists = decision.ranking.finalists
    of_each = {decision.name_of(each): each for each in reversed(finalists)}
    near = [
        each for each in others if each.too_close_to_call or (each.usd or math.inf) <= RIVAL * (best.usd or 0)
    ]
    shown = [*of_each.values(), *(near or others[:1])[: MOST_ROWS - 1]]
    shown.append(decision.best_autoscaled or best)
    return [each for each in decision.ranking.candidates if any(each is one for one in shown)]


def table(decision: Decision) -> Table:
    rows = [_row(decision, each) for each in rivals(decision)]
    return table_of(rows, "Model", "Machines", "Cloud", "Replicas", chosen=0)


def _row(decision: Decision, one: Candidate) -> dict[str, str]:
    fleet, bill, per_million = one.fleet, decision.bill(one), one.usd_per_million_tokens
    job, is_steady = bill.job, not (bill.job or decision.day)
    return {
        "Model": plain(decision.name_of(one)) if len(decision.requests) > 1 else "",
        "Machines": fleet_text(one),
        "Cloud": one.machine.cloud or "",
        "Replicas": layout_text(one),
        "Requests/s" if one.request.unit == "rate" else "Users": span_text(
            *(fleet.replicas * end for end in one.capacity.range)
        ),
        "Hours": rounded(job.hours) if job else "",
        "$" if job else "$/month": rounded(one.usd) if one.usd else "unknown",
        "Autoscaled": rounded(bill.mix.usd_month) if bill.mix else "",
        "$/M tokens": usd(per_million).replace("$", "") if per_million and is_steady else "",
        "": "close" if one.too_close_to_call else "",
    }


def _frozen_lines(decision: Decision) -> Iterator[str]:
    ranking = decision.ranking
    best = ranking.candidates[0]
    frozen = next((each for each in ranking.candidates if each.is_frozen and each.is_simulated), None)
    if frozen is best:
        yield f"This series takes no new capacity. That of {FROZEN_SERIES[best.machine.quota or '']} does."
    elif frozen and (frozen.usd or math.inf) < (best.usd or 0):
        yield f"{fleet_text(frozen)} would cost {price_text(frozen)}, but its series takes no new capacity."


def notes(decision: Decision) -> Iterator[str]:
    """Yields what else the reader may want to choose, and what could not be ranked."""
    ranking = decision.ranking
    best = ranking.candidates[0]
    others = (
        each for each in ranking.candidates[1:] if each.machine.gpu != best.machine.gpu and not each.is_frozen
    )
    if len(rivals(decision)) == 1 and (other := next(others, None)) and other.usd:
        yield f"Any other kind of GPU costs at least {price_text(other)}."
    yield from _frozen_lines(decision)
    for name, own in decision.rankings.items():
        if not own.best:
            yield f"No machine is predicted to sustain this load with {plain(name)}. Give it alone to see why."
    for key, value, each in decision.savings:
        change = f"The preset {value}" if key == "preset" else f"{FLAG_OF[key]} {value}"
        yield f"{change} changes the output, and needs {fleet_text(each)}, for {_both_prices(decision, each)}."
    if unpriced := _unpriced(decision):
        names = list(dict.fromkeys(each.machine.name for each in unpriced))
        more = f" and {len(names) - MOST_NAMED} more" if names[MOST_NAMED:] else ""
        fate = "the nearest listed price counts" if unpriced[0].price else "they rank last"
        yield f"No {_price_name(decision)} is listed for {', '.join(names[:MOST_NAMED])}{more}, so {fate}."
    cheapest = next((each for each in ranking.elsewhere if each.price), None)
    if cheapest and cheapest.is_simulated and (cheapest.usd or 0) < (best.usd or math.inf):
        yield machines.elsewhere_text(cheapest, price_text(cheapest))


def assumptions(decision: Decision) -> Iterator[str]:
    """Yields what the answer rests on, the weightiest first."""
    best, day = decision.ranking.candidates[0], decision.day
    assert best.forecast
    request, traffic = best.request, best.forecast.traffic
    prompts, cached = traffic.workload.prompts, best.capacity.cached_share or 0
    if not (prompts.file or prompts.prompt_tokens):
        yield (
            f"A request has the default {machines.lengths_text(request)}. "
            "Give yours with --prompt-tokens or --prompts."
        )
    if not (best.forecast.targets or request.job):
        yield "Without --slo, the machines are filled until requests queue, however slow the replies get."
    if cached >= MUCH_REUSE:
        yield (
            f"The prefix cache supplies {cached:.0%} of the prompt tokens. "
            "With less reuse, the load needs more machines."
        )
    if day:
        scaled = f", at {rounded(day.scale)} times their load," if decision.scales_the_day else ""
        yield (
            f"The log's {hours_text(day.hours)}{scaled} repeat all month, "
            f"with a mean of {rounded(day.mean_rate)} requests/s."
        )
    elif not request.job:
        yield "The load lasts all month. Give a day's log with --prompts to price an autoscaled fleet."
    yield from best.capacity.uncertainties
    yield from _about_prices(decision)


def _about_prices(decision: Decision) -> Iterator[str]:
    best, day = decision.ranking.candidates[0], decision.day
    request, bill = best.request, decision.bill(best)
    if request.job:
        yield "The job keeps every replica full, and the machines are given back when it ends."
    if day or request.job:
        yield (
            f"A replica takes {hours_text(bill.start.seconds / 3600)} to start, "
            "and the cloud has a machine for it."
        )
    if bill.is_spot:
        lost = f", which is taken to happen every {SPOT_LIFE_S // 3600} hours" if request.job else ""
        yield f"The cloud may take a spot machine back at any time{lost}."
    if api := decision.api:
        reuse = (
            ""
            if api.cached is None
            else f", and ${api.cached:g} for those that a cache of any size would hold"
        )
        yield (
            f"The API charges ${api.input:g} for a million input tokens and ${api.output:g} for output{reuse}, "
            "and counts tokens alike."
        )
    if best.price:
        yield (
            f"The price is the list price of the GPU machines alone ({best.price.basis}). "
            "The cluster, disks, traffic and staff are extra."
        )


def _both_prices(decision: Decision, one: Candidate) -> str:
    bill = decision.bill(one)
    scaled = f", or {dollars(bill.mix.usd_month)} autoscaled" if bill.mix and is_worth_scaling(bill) else ""
    return f"{price_text(one)}{scaled}"


def _unpriced(decision: Decision) -> list[Candidate]:
    """Returns those that lack the price that was asked for. Without such a request, it is no news."""
    request = decision.request
    if request.purchase == ON_DEMAND and not request.location:
        return []
    lacking = (
        each
        for each in decision.ranking.candidates
        if not each.price or each.price.stands_for or each.price.unlisted_region
    )
    return list({each.machine.name: each for each in lacking}.values())


def _price_name(decision: Decision) -> str:
    request = decision.request
    return f"{PRICE_NAMES[request.purchase]} price{f' in {request.location}' if request.location else ''}"
