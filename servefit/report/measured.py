"""The bill for a user's traffic at the capacity that a run measured."""

from collections.abc import Iterator
from dataclasses import replace

from servefit.catalog import Catalog, Machine
from servefit.load.config.context import PriceRecord
from servefit.load.result import StageResult
from servefit.report.bill import bill_lines
from servefit.report.cost import RequiredLoad, full_stages, measured_capacity, sustained_rate
from servefit.report.loaded import LoadedResult
from servefit.sizing.bill import Bill, RequestTokens, Usage
from servefit.sizing.fleet import StartTime, start_time
from servefit.spec.clouds import COMMITMENTS, ON_DEMAND, SPOT, Purchase

UNLIKE = 1.25  # lengths that differ by more than this factor need another test


def repriced(loaded: LoadedResult, purchase: Purchase | None, location: str | None) -> LoadedResult:
    """Returns the run at the list price of another purchase or place, or with a remark that it has none."""
    machine, server, stack = _machine(loaded), loaded.context.server, loaded.context.stack
    purchase = purchase or (SPOT if loaded.price and loaded.price.spot else ON_DEMAND)
    price = machine and machine.price_in(location or (stack.location if stack else None), purchase)
    if not (price and server):
        remark = f"No {purchase} price is listed for {loaded.machine}, so the run keeps its own."
        return replace(loaded, remarks=(*loaded.remarks, remark))
    return replace(loaded, price=PriceRecord.of(price, server.nodes))


def start_of(loaded: LoadedResult) -> StartTime:
    server = loaded.context.server
    return start_time(
        server.fit.weights_gib_per_gpu * server.gpus_per_replica if server and server.fit else 0
    )


def measured_bill(loaded: LoadedResult, demand: RequiredLoad) -> Bill | None:
    """Returns None unless the run has a capacity, and a day, a job or an API's price was given."""
    capacity, best, price = measured_capacity(loaded.result), loaded.result.best, loaded.price
    if not (capacity and best and (demand.day or demand.job or demand.api)):
        return None
    quote, tested = loaded.quote(demand), loaded.quote(RequiredLoad())
    assert quote and tested
    usable = replace(tested.fleet, capacity=tested.fleet.capacity / (1 + demand.headroom))
    peak = usable.with_nodes(quote.fleet.nodes)
    machine = _machine(loaded) if price and price.purchase in COMMITMENTS else None
    on_demand = machine.price_in(price.region) if machine and price else None
    return Bill(
        Usage(quote.rate, demand.tokens or _tokens(best), demand.day, demand.job, demand.api),
        peak,
        usable,
        start_of(loaded),
        _latencies_s(loaded, capacity.rate),
        on_demand.usd_hour if on_demand else None,
        bool(price and price.spot),
    )


def measured_lines(loaded: LoadedResult, demand: RequiredLoad) -> Iterator[str]:
    if not ((bill := measured_bill(loaded, demand)) and (best := loaded.result.best)):
        return
    yield from bill_lines(bill)
    if bill.autoscaled:
        yield "The capacity was measured, but the autoscaler's day is a prediction."
    tested, logged = _tokens(best), bill.usage.tokens
    if any(a and b and max(a / b, b / a) > UNLIKE for a, b in zip(tested[:2], logged[:2], strict=True)):
        yield (
            f"The log's requests have {logged.prompt:,.0f} prompt and {logged.output:,.0f} output tokens, "
            f"but the test's had {tested.prompt:,.0f} and {tested.output:,.0f}, "
            "so its capacity may not hold. Test with the log."
        )


def _machine(loaded: LoadedResult) -> Machine | None:
    server = loaded.context.server
    return Catalog().machine(server.machine) if server and server.machine else None


def _tokens(stage: StageResult) -> RequestTokens:
    count = stage.requests.succeeded or 1
    prompt = stage.prompt_tokens / count
    return RequestTokens(prompt, stage.output_tokens / count, prompt * (stage.cached_share or 0))


def _latencies_s(loaded: LoadedResult, rate: float) -> tuple[float, float] | None:
    """Returns the mean latency of the quickest stage, and of the one that set the capacity."""
    stages = [each for each in full_stages(loaded.result).values() if each.latency_ms.mean]
    if not stages:
        return None
    busy = min(stages, key=lambda each: abs(sustained_rate(each) - rate))
    return min(each.latency_ms.mean or 0 for each in stages) / 1000, (busy.latency_ms.mean or 0) / 1000
