"""The tables of a report, as text that the terminal and the page lay out. Pure."""

from servefit.load.config.summary import plus_minus
from servefit.load.result import Gauge, ServerMetrics, StageResult
from servefit.report.cost import Quote, replica_range, sustained_rate, tokens_per_s, usd_per
from servefit.report.gate import Gate
from servefit.report.loaded import LoadedResult
from servefit.report.ranking import ComparedRun, Comparison
from servefit.report.text import Table, table_of, usd, usd_month

Row = dict[str, str | None]  # by heading; None where the value is unknown


def ranking_table(ranking: Comparison) -> Table:
    rows = [_ranking_row(number, entry) for number, entry in enumerate(ranking.entries, 1)]
    same_hardware = len({row["hardware"] for row in rows}) == 1
    if same_hardware or all(entry.loaded.hardware in entry.label for entry in ranking.entries):
        rows = [row | {"hardware": None} for row in rows]
    if all(each.quote.fleet.replicas == each.quote.fleet.nodes for each in ranking.entries if each.quote):
        rows = [row | {"replicas": None} for row in rows]
    return table_of(
        rows, "run", "hardware", "result", chosen=0 if ranking.winner and not ranking.tied else None
    )


def change_table(gate: Gate) -> Table:
    """Each figure at the highest load, and at any other load where it fails."""
    highest = {change.figure: change for change in reversed(gate.changes)}
    rows: list[Row] = [
        {
            "figure": f"{change.figure}, {change.unit}",
            "load": change.load,
            "baseline": f"{change.baseline:,.1f}",
            "this run": f"{change.value:,.1f}",
            "change": f"{change.share:+.1%}",
            "uncertainty": plus_minus(change.uncertainty).strip(),
            "result": gate.outcome(change),
        }
        for change in gate.changes
        if change is highest[change.figure] or change.exceeds(gate.rules.max_regression)
    ]
    return table_of(rows, "figure", "load", "result")


def turn_table(stage: StageResult) -> Table:
    rows: list[Row] = [
        {
            "turn": f"{turn.turn} to {turn.last_turn}" if turn.last_turn else str(turn.turn),
            "requests": f"{turn.requests:,}",
            "mean input tokens": f"{turn.mean_prompt_tokens:,.0f}",
            "cached": _share(turn.cached_share),
            "first token p50, ms": None if turn.ttft_p50_ms is None else f"{turn.ttft_p50_ms:,.1f}",
            "first token p95, ms": None if turn.ttft_p95_ms is None else f"{turn.ttft_p95_ms:,.1f}",
        }
        for turn in stage.turns or ()
    ]
    return table_of(rows)


def replica_table(stage: StageResult) -> Table:
    def mean(gauge: Gauge | None) -> str | None:
        return f"{gauge.mean:,.1f}" if gauge else None

    rows: list[Row] = []
    for replica in stage.replicas or ():
        server = replica.server or ServerMetrics()
        rows.append(
            {
                "replica": replica.name,
                "share": _share(replica.share),
                "requests": None if replica.requests is None else f"{replica.requests:,}",
                "running, mean": mean(server.requests_running),
                "waiting, mean": mean(server.requests_waiting),
                "cached": _share(server.prefix_cache_hit_rate),
                "time to start, s": None if replica.start_s is None else f"{replica.start_s:,.0f}",
            }
        )
    return table_of(rows, "replica")


def cached_share(stage: StageResult) -> float | None:
    """Of the input tokens, by the replies' own counts or else by the server's metrics."""
    if stage.cached_share is None and stage.server:
        return stage.server.prefix_cache_hit_rate
    return stage.cached_share


def stage_table(loaded: LoadedResult) -> Table:
    rows = [_stage_row(loaded, stage) for stage in loaded.result.stages]
    return table_of(rows, "targets", chosen=loaded.result.verdict.best_stage)


def failure_table(loaded: LoadedResult) -> Table:
    causes: dict[str, list[tuple[int, int, str]]] = {}
    for stage in loaded.result.stages:
        found = [(each.cause, each.count, each.sample) for each in stage.failures]
        cut_off = stage.cut_off or {"the end of its stage": stage.requests.unfinished}
        found += [("unfinished", count, f"cut off by {cause}") for cause, count in cut_off.items() if count]
        for cause, count, sample in found:
            causes.setdefault(cause, []).append((count, stage.index + 1, sample))
    totals = {cause: sum(count for count, _, _ in seen) for cause, seen in causes.items()}
    rows = [
        [cause, f"{totals[cause]:,}", ", ".join(str(stage) for _, stage, _ in seen), seen[0][2]]
        for cause, seen in sorted(causes.items(), key=lambda item: -totals[item[0]])
    ]
    return Table(["cause", "requests", "stages", "example"], rows, ("cause", "stages", "example"))


def _dollars(amount: float | None) -> str | None:
    return None if amount is None else usd(amount)


def _share(share: float | None) -> str | None:
    return None if share is None else f"{share:.0%}"


def _yield_of(stage: StageResult | None, loaded: LoadedResult) -> Row:
    tokens = tokens_per_s(loaded.result.run, stage) if stage else 0
    price = None if stage and stage.probe else loaded.price_of(stage)
    return {
        "req/s": f"{stage.throughput.requests_per_s:,.2f}" if stage else None,
        "tokens/s": f"{tokens:,.1f}{plus_minus(stage.throughput.uncertainty)}" if stage else None,
        "$/M tokens": _dollars(usd_per(1e6, tokens, price)),
        "$/1k req": _dollars(usd_per(1000, sustained_rate(stage) if stage else 0, price)),
    }


def _ranking_row(number: int, entry: ComparedRun) -> Row:
    loaded, quote, best = entry.loaded, entry.quote, entry.loaded.result.best
    fleet = quote.fleet if quote and entry.demand.rate else None
    return {
        "#": str(number),
        "run": entry.label,
        "hardware": loaded.hardware,
        "best load": str(best.load) if best else None,
        **_yield_of(best, loaded),
        "replicas": f"{fleet.replicas:,}" if fleet else None,
        "nodes": _nodes(quote) if quote and fleet else None,
        "$/month": usd_month(quote.usd_month) if quote and quote.usd_month is not None else None,
        "result": entry.standing,
    }


def _nodes(quote: Quote) -> str:
    if quote.is_lower_bound:
        return f"{quote.fleet.nodes:,}+"
    return " to ".join(dict.fromkeys(f"{fleet.nodes:,}" for fleet in (quote.smallest, quote.largest)))


def _stage_row(loaded: LoadedResult, stage: StageResult) -> Row:
    requests, missed = stage.requests, ", ".join(check.target for check in stage.missed)
    return {
        "stage": str(stage.index + 1),
        "load": f"{stage.load} (probe)" if stage.probe else str(stage.load),
        "replicas": replica_range(stage),
        "ok": f"{requests.succeeded:,}",
        "failed": f"{requests.errors:,}",
        **_yield_of(stage, loaded),
        "cached": _share(cached_share(stage)),
        "requests within limits": f"{stage.goodput.share:.0%}" if stage.goodput else None,
        "targets": {None: None, True: "met", False: f"missed {missed}"}[stage.met],
    }
