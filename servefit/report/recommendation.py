"""What a ranking advises, in words. Pure."""

from collections.abc import Iterator

from servefit.load.config.summary import headline_lines, plus_minus
from servefit.report.cost import Quote, RequiredLoad, cluster_usd_month, price_basis
from servefit.report.loaded import LoadedResult
from servefit.report.measured import measured_bill, measured_lines
from servefit.report.ranking import ComparedRun, Comparison
from servefit.report.repeat import rate_command
from servefit.report.text import counted, dollars, plain, rate_text, usd, usd_month
from servefit.report.warnings import names_of, unlike_tests


def recommendation(ranking: Comparison) -> str:
    """One sentence: what to rent, how many, for what load, at what price, and how sure that is."""
    return " ".join(recommendation_parts(ranking)).strip()


def recommendation_parts(ranking: Comparison) -> tuple[str, str]:
    """The advice, and how sure it is."""
    if not (winner := ranking.winner):
        return "No run finished with a load within its targets.", ""
    loaded, quote, demand = winner.loaded, winner.quote, ranking.demand
    within = " within the targets" if loaded.slo else ""
    least = "at least " if quote and quote.is_lower_bound else ""
    if quote and quote.usd_month is not None:
        stack = loaded.context.stack
        verb = "Rent" if loaded.context.server and not (stack and stack.provider == "local") else "Run"
        advice = f"{verb} {least}{_fleet(winner, quote)} for {usd_month(quote.usd_month)} a month"
        advice += f" to serve {_load(quote, demand, within)}"
        if demand.job and (bill := measured_bill(loaded, demand)) and bill.usd:
            advice = f"{verb} {_fleet(winner, quote)} for {dollars(bill.usd)} in all to meet the deadline"
    else:
        advice = f"Choose {winner.label}, which gives {' '.join(figure(winner))}{within} but has no price"
        if quote and demand.rate:
            advice += (
                f", and run {least}{counted(quote.fleet.replicas, 'replica')} for {_load(quote, demand)}"
            )
    if not loaded.result.verdict.trusted:
        return plain(f"The best run cannot be trusted. {advice}"), "only if a repeat of that run confirms it."
    return plain(f"{advice};"), plain(f"{_confidence(ranking, winner)}.")


def reasons(ranking: Comparison) -> list[str]:
    """The lines that follow the recommendation."""
    if not (winner := ranking.winner):
        return []
    loaded = winner.loaded
    _, *lines = headline_lines(loaded.result)  # such as that much of its prompt file was left out
    if unit_costs := _unit_costs(loaded):
        lines.append(f"At full load it costs {unit_costs}.")
    if (quote := winner.quote) and quote.next_rate:
        lines.append(f"The run leaves open whether it takes {_nodes(quote)}.")
    lines += _next_test(loaded, quote) if quote else []
    lines += [*measured_lines(loaded, ranking.demand), *_other_bills(ranking), *_fixed_cost(loaded)]
    others = ranking.contenders[1:]
    trusted = [entry for entry in others if entry.loaded.result.verdict.trusted]
    if trusted and not loaded.result.verdict.trusted:
        lines.append(
            f"The best run that can be trusted is {trusted[0].label}, at {' '.join(figure(trusted[0]))}."
        )
    elif others:
        lines.append(f"The next choice is {others[0].label}, at {' '.join(figure(others[0]))}.")
    return list(map(plain, lines))


def monthly_lines(loaded: LoadedResult, demand: RequiredLoad) -> list[str]:
    """For one run, whose verdict already gives the cost of its tokens."""
    return [*([] if demand.job else _peak_lines(loaded, demand)), *measured_lines(loaded, demand)]


def _other_bills(ranking: Comparison) -> Iterator[str]:
    """The ranking is by the peak's fleet, and another run may cost less autoscaled or for a job."""
    demand = ranking.demand
    bills = {each.label: measured_bill(each.loaded, demand) for each in ranking.contenders}
    prices = {label: bill.usd for label, bill in bills.items() if bill and bill.usd}
    if len(prices) > 1 and (demand.day or demand.job):
        listed = "; ".join(
            f"{label}, {dollars(prices[label])}" for label in sorted(prices, key=prices.__getitem__)[:4]
        )
        yield f"The cheapest {'for the job' if demand.job else 'for an autoscaled month'}: {listed}."


def _peak_lines(loaded: LoadedResult, demand: RequiredLoad) -> list[str]:
    if not (quote := loaded.quote(demand)) or (quote.usd_month is None and not demand.rate):
        return []
    serving = f"Serving {_load(quote, demand)} takes {_nodes(quote)}"
    if quote.usd_month is None or loaded.usd_per_thousand_requests is None:
        return [f"{serving}.", *_next_test(loaded, quote)]
    ends = [quote.fleet] if quote.is_lower_bound else [quote.smallest, quote.largest]
    price = " to ".join(dict.fromkeys(usd_month(fleet.usd_month or 0) for fleet in ends))
    line = f"At full load, 1,000 requests cost {usd(loaded.usd_per_thousand_requests)}."
    return [f"{line} {serving}, for {price} a month.", *_next_test(loaded, quote), *_fixed_cost(loaded)]


def _nodes(quote: Quote) -> str:
    fewest, most = quote.smallest.nodes, quote.largest.nodes
    if quote.is_lower_bound:
        return f"at least {counted(quote.fleet.nodes, 'node')}"
    return (
        counted(most, "node")
        if fewest == most
        else f"{fewest:,} {'or' if most == fewest + 1 else 'to'} {most:,} nodes"
    )


def _next_test(loaded: LoadedResult, quote: Quote) -> Iterator[str]:
    if quote.is_lower_bound:
        yield (
            "That is a lower bound: users wait for their replies, while requests at a rate also arrive in bursts. "
            f"To size the fleet, run: {rate_command(loaded)}"
        )
    elif quote.next_rate:
        yield f"To narrow that, test {rate_text(quote.next_rate)} next: {rate_command(loaded, quote.next_rate)}"


def figure(entry: ComparedRun) -> tuple[str, str]:
    """What the run is ranked by, and its unit."""
    if entry.cost is None:
        return f"{entry.loaded.tokens_per_s:,.1f}", f"{entry.loaded.token_kind} tokens/s"
    if entry.demand.rate:
        return usd_month(entry.cost), "a month"
    return usd(entry.cost), f"per million {entry.loaded.token_kind} tokens"


def caption(ranking: Comparison) -> str:
    """What the table's figures rest on. Price bases that differ get a warning instead."""
    bases = {price_basis(loaded.price) for loaded in ranking.results if loaded.price}
    parts = ["Each run is at its best load."]
    if rate := ranking.demand.rate:
        parts.append(f"Fleets are sized for {rate_text(rate)}{_headroom(ranking.demand)}.")
    elif bases:
        parts.append(
            "A month is that of the tested nodes; give your load with --rate to size a fleet for it."
        )
    if len(bases) == 1:
        parts.append(f"Prices: {bases.pop()}.")
    return plain(" ".join(parts))


def _fleet(winner: ComparedRun, quote: Quote) -> str:
    loaded, fleet, settings = winner.loaded, quote.fleet, winner.variant.short_settings
    server = loaded.context.server
    machine = loaded.machine if server and server.machine else f"the server of {loaded.name}"
    replicas = f" running {counted(fleet.replicas, 'replica')}" if fleet.replicas != fleet.nodes else ""
    setup = f" with {settings}" if settings else ""
    if server and server.machine and winner.variant.needs_name:
        setup += f" as in run {loaded.name}"
    return f"{fleet.nodes:,} x {machine}{replicas}{setup}"


def _load(quote: Quote, demand: RequiredLoad, within: str = "") -> str:
    return f"{'' if demand.rate else 'up to '}{rate_text(quote.rate)}{within}{_headroom(demand)}"


def _headroom(demand: RequiredLoad) -> str:
    return f" with {demand.headroom * 100:g}% headroom" if demand.headroom else ""


def _unit_costs(loaded: LoadedResult) -> str:
    costs = {
        f"per million {loaded.token_kind} tokens": loaded.usd_per_million,
        "per 1,000 requests": loaded.usd_per_thousand_requests,
    }
    return " and ".join(f"{usd(cost)} {unit}" for unit, cost in costs.items() if cost is not None)


def _fixed_cost(loaded: LoadedResult) -> Iterator[str]:
    if fixed := cluster_usd_month(loaded.context.stack):
        yield f"The cluster itself adds a fixed {usd_month(fixed)} a month. Disks and traffic are extra."
    elif loaded.price:
        yield "The cluster itself, disks and traffic are extra."


def _confidence(ranking: Comparison, winner: ComparedRun) -> str:
    loaded, contenders = winner.loaded, ranking.contenders
    if any(unlike_tests(Comparison(contenders, ranking.demand))):
        return "this is uncertain, as the runs differ in their workloads or targets"
    spread = plus_minus(loaded.uncertainty).strip()
    if rivals := ranking.tied[1:]:
        others = names_of(ranking, rivals) if rivals[1:] else rivals[0].label
        return f"it is a tie with {others}, within the runs' uncertainty"
    if any(entry.loaded.uncertainty is None for entry in contenders):
        return "the uncertainty of the measurements is unknown"
    if len(contenders) == 1:
        return f"its throughput was measured to {spread}, and there is no other run to set against it"
    best = "fastest" if winner.cost is None else "cheapest" if ranking.demand.rate else "cheapest per token"
    return f"it is clearly the {best}, and its throughput was measured to {spread}"
