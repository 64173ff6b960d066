"""A run or a comparison as one HTML file that needs nothing else."""

from collections.abc import Sequence
from dataclasses import dataclass

from markupsafe import Markup

from servefit.load.result import StageResult
from servefit.load.store import StoreError
from servefit.report import charts, repeat, tables
from servefit.report.charts import Curve
from servefit.report.cost import RequiredLoad
from servefit.report.gate import Gate
from servefit.report.html import render
from servefit.report.loaded import LoadedResult
from servefit.report.measured import measured_bill
from servefit.report.predicted import band_of, prediction_of
from servefit.report.ranking import ComparedRun, Comparison
from servefit.report.recommendation import caption, figure, monthly_lines, reasons, recommendation_parts
from servefit.report.text import METRICS
from servefit.report.verdict import verdict_text
from servefit.report.warnings import warnings_of
from servefit.report.workload import workload_facts


@dataclass(frozen=True)
class Memory:
    parts: dict[str, float]  # predicted GiB
    observed_gib: float | None
    predicted_tokens: int | None
    observed_tokens: int | None
    chart: Markup | None


@dataclass(frozen=True)
class Bar:
    """One run in the chart of what the runs are ranked by. Lengths are percentages of the widest."""

    entry: ComparedRun
    figure: str
    unit: str
    length: float
    low: float
    high: float


def report_page(loaded: LoadedResult, demand: RequiredLoad | None = None, gate: Gate | None = None) -> str:
    verdict = verdict_text(loaded.result)
    stages, best = loaded.result.stages, loaded.result.best
    percentiles = sorted({"p50", "p95", *(target.percentile for target in loaded.targets)}, reverse=True)
    curves = [
        Curve(loaded.result.run, stages, percentile, style, best if style == 0 else None, labelled=style == 0)
        for style, percentile in enumerate(percentiles)
    ]
    by_turn = [stage for stage in stages if stage.turns]
    bands = {metric: band_of(loaded.result, metric) for metric in _plotted([loaded])}
    return render(
        "report",
        loaded=loaded,
        verdict=verdict,
        gate=gate,
        change_table=gate and tables.change_table(gate),
        monthly=monthly_lines(loaded, demand or RequiredLoad()),
        day_chart=_day_chart(loaded, demand or RequiredLoad()),
        workload=workload_facts([loaded]),
        replays=[(stage, _replay_panels(loaded, stage)) for stage in stages if stage.over_time],
        conversations=[(stage, tables.turn_table(stage)) for stage in by_turn],
        turn_chart=charts.turn_chart(by_turn) if by_turn else None,
        replicas=[
            (stage, tables.replica_table(stage)) for stage in stages if stage.replicas and not stage.probe
        ],
        replica_chart=charts.replica_chart(stages) if _replicas_changed(stages) else None,
        details=[*verdict.details, *loaded.remarks],
        curves=curves,
        panels={
            METRICS[metric]: charts.latency_chart(metric, curves, _limits([loaded], metric), band)
            for metric, band in bands.items()
            if len(stages) > 1 or not stages[0].over_time  # a lone replay's course says more than one point
        },
        predicted=prediction_of(loaded.result) if any(bands.values()) else None,
        measured=_measured([loaded]),
        stage_table=tables.stage_table(loaded),
        failure_table=tables.failure_table(loaded),
        timeline=_timeline(loaded),
        memory=_memory(loaded),
        stack_file=repeat.stack_file(loaded),
        facts=repeat.facts(loaded),
    )


def comparison_page(ranking: Comparison) -> str:
    results = ranking.results

    def curves(percentile: str) -> list[Curve]:
        return [
            Curve(each.result.run, each.result.stages, percentile, style, each.result.best)
            for style, each in enumerate(results)
        ]

    panels = {}
    for metric in _plotted(results):
        limits = _limits(results, metric)
        for percentile in sorted({percentile for percentile, _ in limits}) or ["p95"]:
            drawn = [limit for limit in limits if limit[0] == percentile]
            panels[f"{METRICS[metric]}, {percentile}"] = charts.latency_chart(
                metric, curves(percentile), drawn
            )
    return render(
        "comparison",
        ranking=ranking,
        recommendation=recommendation_parts(ranking),
        reasons=reasons(ranking),
        workload=workload_facts(results),
        day_chart=ranking.winner and _day_chart(ranking.winner.loaded, ranking.demand),
        bars=_bars(ranking),
        table=tables.ranking_table(ranking),
        caption=caption(ranking),
        warnings=warnings_of(ranking),
        curves=curves(""),
        panels=panels,
    )


def _bars(ranking: Comparison) -> list[Bar]:
    entries = ranking.contenders
    widest = max((abs(end) for entry in entries for end in entry.span), default=0)
    if len(entries) < 2 or not widest:
        return []
    lengths = [[entry.cost or entry.loaded.tokens_per_s, *sorted(map(abs, entry.span))] for entry in entries]
    return [
        Bar(entry, *figure(entry), *(round(100 * each / widest, 1) for each in own))
        for entry, own in zip(entries, lengths, strict=True)
    ]


def _day_chart(loaded: LoadedResult, demand: RequiredLoad) -> Markup | None:
    bill = measured_bill(loaded, demand)
    return charts.day_chart(bill) if bill and bill.autoscaled else None


def _replay_panels(loaded: LoadedResult, stage: StageResult) -> dict[str, Markup]:
    return {
        METRICS[metric]: charts.replay_chart(metric, stage, _limits([loaded], metric))
        for metric in ("ttft", "latency")
        if any(getattr(span, f"{metric}_p95_ms") for span in stage.over_time or ())
    }


def _replicas_changed(stages: Sequence[StageResult]) -> bool:
    return len({(each.existing, each.ready) for stage in stages for each in stage.replica_counts or ()}) > 1


def _measured(results: Sequence[LoadedResult]) -> list[str]:
    stages = [stage for loaded in results for stage in loaded.result.stages]
    return [
        metric for metric in METRICS if any(getattr(getattr(s, f"{metric}_ms"), "count", 0) for s in stages)
    ]


def _plotted(results: Sequence[LoadedResult]) -> list[str]:
    """The gaps between chunks mostly repeat the time per token."""
    return [metric for metric in _measured(results) if metric != "itl" or _limits(results, metric)]


def _limits(results: Sequence[LoadedResult], metric: str) -> list[tuple[str, float]]:
    targets = {target for loaded in results for target in loaded.targets if target.metric == metric}
    return sorted((target.percentile, target.limit_ms) for target in targets)


def _timeline(loaded: LoadedResult) -> Markup | str:
    """The chart, or why there is none."""
    try:
        seconds = loaded.timeline()
    except StoreError as error:
        return error.cause
    stages = loaded.result.stages
    seconds = [second for second in seconds if 0 <= second.stage < len(stages)]
    return charts.timeline_chart(seconds, stages) if seconds else "Its file has no row of these stages."


def _memory(loaded: LoadedResult) -> Memory:
    fit = loaded.context.server.fit if loaded.context.server else None
    seen = [stage.server for stage in loaded.result.stages if stage.server]
    used = max((each.gpu_memory_used_gib.max for each in seen if each.gpu_memory_used_gib), default=None)
    total = next((each.gpu_memory_total_gib for each in seen if each.gpu_memory_total_gib), None)
    tokens = next((each.kv_cache_capacity_tokens for each in seen if each.kv_cache_capacity_tokens), None)
    parts = {}
    if fit:
        parts = {
            "weights": fit.weights_gib_per_gpu,
            "overhead": fit.overhead_gib_per_gpu,
            "room for the KV cache": fit.kv_gib_per_gpu,
        }
        total = total or fit.total_gib_per_gpu
    chart = charts.memory_chart(list(parts.values()), used, total) if parts or used else None
    return Memory(parts, used, fit.kv_tokens if fit else None, tokens, chart)
