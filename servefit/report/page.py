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
from servefit.report.measured import measured_bill
from servefit.report.predicted import band_of, prediction_of
from servefit.report.ranking import ComparedRun, Comparison
from servefit.report.reading import LoadedResult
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


def report_page(reading: LoadedResult, demand: RequiredLoad | None = None, gate: Gate | None = None) -> str:
    verdict = verdict_text(reading.result)
    stages, best = reading.result.stages, reading.result.best
    percentiles = sorted({"p50", "p95", *(target.percentile for target in reading.targets)}, reverse=True)
    curves = [
        Curve(
            reading.result.run, stages, percentile, style, best if style == 0 else None, labelled=style == 0
        )
        for style, percentile in enumerate(percentiles)
    ]
    by_turn = [stage for stage in stages if stage.turns]
    bands = {metric: band_of(reading.result, metric) for metric in _plotted([reading])}
    return render(
        "report",
        reading=reading,
        verdict=verdict,
        gate=gate,
        change_table=gate and tables.change_table(gate),
        monthly=monthly_lines(reading, demand or RequiredLoad()),
        day_chart=_day_chart(reading, demand or RequiredLoad()),
        workload=workload_facts([reading]),
        replays=[(stage, _replay_panels(reading, stage)) for stage in stages if stage.over_time],
        conversations=[(stage, tables.turn_table(stage)) for stage in by_turn],
        turn_chart=charts.turn_chart(by_turn) if by_turn else None,
        replicas=[
            (stage, tables.replica_table(stage)) for stage in stages if stage.replicas and not stage.probe
        ],
        replica_chart=charts.replica_chart(stages) if _replicas_changed(stages) else None,
        details=[*verdict.details, *reading.remarks],
        curves=curves,
        panels={
            METRICS[metric]: charts.latency_chart(metric, curves, _limits([reading], metric), band)
            for metric, band in bands.items()
            if len(stages) > 1 or not stages[0].over_time  # a lone replay's course says more than one point
        },
        predicted=prediction_of(reading.result) if any(bands.values()) else None,
        measured=_measured([reading]),
        stage_table=tables.stage_table(reading),
        failure_table=tables.failure_table(reading),
        timeline=_timeline(reading),
        memory=_memory(reading),
        stack_file=repeat.stack_file(reading),
        facts=repeat.facts(reading),
    )


def comparison_page(ranking: Comparison) -> str:
    readings = ranking.readings

    def curves(percentile: str) -> list[Curve]:
        return [
            Curve(each.result.run, each.result.stages, percentile, style, each.result.best)
            for style, each in enumerate(readings)
        ]

    panels = {}
    for metric in _plotted(readings):
        limits = _limits(readings, metric)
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
        workload=workload_facts(readings),
        day_chart=ranking.winner and _day_chart(ranking.winner.reading, ranking.demand),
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
    lengths = [[entry.cost or entry.reading.tokens_per_s, *sorted(map(abs, entry.span))] for entry in entries]
    return [
        Bar(entry, *figure(entry), *(round(100 * each / widest, 1) for each in own))
        for entry, own in zip(entries, lengths, strict=True)
    ]


def _day_chart(reading: LoadedResult, demand: RequiredLoad) -> Markup | None:
    bill = measured_bill(reading, demand)
    return charts.day_chart(bill) if bill and bill.autoscaled else None


def _replay_panels(reading: LoadedResult, stage: StageResult) -> dict[str, Markup]:
    return {
        METRICS[metric]: charts.replay_chart(metric, stage, _limits([reading], metric))
        for metric in ("ttft", "latency")
        if any(getattr(span, f"{metric}_p95_ms") for span in stage.over_time or ())
    }


def _replicas_changed(stages: Sequence[StageResult]) -> bool:
    return len({(each.existing, each.ready) for stage in stages for each in stage.replica_counts or ()}) > 1


def _measured(readings: Sequence[LoadedResult]) -> list[str]:
    stages = [stage for reading in readings for stage in reading.result.stages]
    return [
        metric for metric in METRICS if any(getattr(getattr(s, f"{metric}_ms"), "count", 0) for s in stages)
    ]


def _plotted(readings: Sequence[LoadedResult]) -> list[str]:
    """The gaps between chunks mostly repeat the time per token."""
    return [metric for metric in _measured(readings) if metric != "itl" or _limits(readings, metric)]


def _limits(readings: Sequence[LoadedResult], metric: str) -> list[tuple[str, float]]:
    targets = {target for reading in readings for target in reading.targets if target.metric == metric}
    return sorted((target.percentile, target.limit_ms) for target in targets)


def _timeline(reading: LoadedResult) -> Markup | str:
    """The chart, or why there is none."""
    try:
        seconds = reading.timeline()
    except StoreError as error:
        return error.cause
    stages = reading.result.stages
    seconds = [second for second in seconds if 0 <= second.stage < len(stages)]
    return charts.timeline_chart(seconds, stages) if seconds else "Its file has no row of these stages."


def _memory(reading: LoadedResult) -> Memory:
    fit = reading.context.server.fit if reading.context.server else None
    seen = [stage.server for stage in reading.result.stages if stage.server]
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
