"""Charts as inline SVG. They hold no words of the user's: the page writes the legends."""

import io
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from servefit.load.result import Run, StageResult
from servefit.load.store import Second
from servefit.report.cost import token_kind, tokens_per_s
from servefit.report.predicted import Band
from servefit.sizing.bill import Bill
from servefit.sizing.day import STEPS_AN_HOUR

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")
GREY = "#b8c0cb"  # for the runs beyond the palette
MARKERS = {"o": "●", "s": "■", "^": "▲", "D": "◆"}
INK, FAINT, TARGET = "#55606e", "#e6e9ee", "#c62f3e"
LOG_SCALE_FROM = 20  # the ratio of the highest latency to the lowest
MAX_POINTS = 600
FARTHEST_BREAK_EVEN = 20  # times the load; a chart that reached further would hide the load itself
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "servefit",
    "font.size": 9,
    "text.color": INK,
    "axes.edgecolor": "#b8c0cb",
    "axes.labelcolor": INK,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": FAINT,
    "xtick.color": INK,
    "ytick.color": INK,
}
TRACKS: dict[str, Callable[[Second], float | None]] = {
    "output\ntokens/s": lambda second: second.output_tokens,
    "requests\nin flight": lambda second: second.in_flight,
    "first token,\nmean ms": lambda second: second.ttft_mean_ms,
    "failed\nper second": lambda second: second.failed,
    "waiting in\nthe server": lambda second: second.requests_waiting,
    "KV cache\nused, %": lambda second: second.kv_cache_usage and 100 * second.kv_cache_usage,
    "GPU\nbusy, %": lambda second: second.gpu_utilization and 100 * second.gpu_utilization,
}
THOUSANDS = FuncFormatter(lambda value, _: f"{value:,.10g}")


@dataclass(frozen=True)
class Curve:
    run: Run
    stages: Sequence[StageResult]
    percentile: str
    style: int  # picks its colour and its marker
    best: StageResult | None = None
    labelled: bool = False

    @property
    def stands_out(self) -> bool:
        return self.style < len(COLOURS)

    @property
    def colour(self) -> str:
        return COLOURS[self.style] if self.stands_out else GREY

    @property
    def marker(self) -> str:
        return list(MARKERS)[self.style % len(MARKERS) if self.stands_out else 0]


@matplotlib.rc_context(STYLE)  # type: ignore[arg-type]
def latency_chart(
    metric: str, curves: Sequence[Curve], limits: Sequence[tuple[str, float]], band: Band | None = None
) -> Markup:
    """`limits` are the targets to draw, each a percentile and milliseconds."""
    figure = Figure(figsize=(3.7, 2.9), layout="constrained")
    axes = figure.subplots()
    heights = [height for curve in reversed(curves) for height in _draw_curve(axes, metric, curve)]
    widest = axes.dataLim.x1 * 1.1 if axes.dataLim.x1 > 0 else 1
    if band:
        heights += _draw_band(axes, band)
    _scale_latency(axes, heights, limits)
    kinds = " or ".join(sorted({token_kind(curve.run) for curve in curves}))
    axes.set(xlabel=f"{kinds} tokens per second", xlim=(0, widest))
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    axes.xaxis.set_major_formatter(THOUSANDS)
    return _svg(figure)


@matplotlib.rc_context(STYLE)  # type: ignore[arg-type]
def replica_chart(stages: Sequence[StageResult]) -> Markup:
    """Draws the ready and the existing replicas through the run, in the first two colours."""
    figure = Figure(figsize=(7.4, 1.9), layout="constrained")
    axes, began, last = figure.subplots(), stages[0].started_at, stages[-1]
    counts = [
        (stage.started_at - began + each.at_s, each)
        for stage in stages
        for each in stage.replica_counts or ()
    ]
    end = max(last.started_at - began + last.warmup_s + last.duration_s, counts[-1][0])
    times, seen = zip(*counts, (end, counts[-1][1]), strict=True)
    axes.step(times, [each.existing for each in seen], where="post", color=COLOURS[1], linestyle="--")
    axes.step(times, [each.ready for each in seen], where="post", color=COLOURS[0])
    axes.set(xlabel="seconds into the run", ylabel="replicas", ylim=(0, None))
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    return _svg(figure)


@matplotlib.rc_context(STYLE)  # type: ignore[arg-type]
def replay_chart(metric: str, stage: StageResult, limits: Sequence[tuple[str, float]]) -> Markup:
    """A replay's p95 and p50 over time, in the first two colours, with its worst minute shaded."""
    figure = Figure(figsize=(3.7, 2.9), layout="constrained")
    axes, spans, heights = figure.subplots(), stage.over_time or [], []
    for colour, percentile in zip(COLOURS, ("p95", "p50"), strict=False):
        values = [getattr(span, f"{metric}_{percentile}_ms") for span in spans]
        middles = [span.start_s + span.duration_s / 2 for span in spans]
        axes.plot(middles, [math.nan if each is None else each for each in values], ".-", color=colour, ms=3)
        heights += [each for each in values if each is not None]
    if worst := stage.worst_minute:
        axes.axvspan(worst.start_s, worst.start_s + worst.duration_s, color=TARGET, alpha=0.12, linewidth=0)
    _scale_latency(axes, heights, limits)
    end = max((span.start_s + span.duration_s for span in spans), default=0)
    axes.set(xlabel="seconds into the replay", xlim=(0, end if end > 0 else 1))
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 3, 6, 10]))
    axes.xaxis.set_major_formatter(THOUSANDS)
    return _svg(figure)


@matplotlib.rc_context(STYLE)  # type: ignore[arg-type]
def turn_chart(stages: Sequence[StageResult]) -> Markup:
    """Draws each stage's median time to first token by turn, with a band up to the p95."""
    figure = Figure(figsize=(4.4, 2.9), layout="constrained")
    axes, heights, labels = figure.subplots(), [], dict[float, str]()
    for style, stage in enumerate(stages):
        turns = [each for each in stage.turns or () if each.ttft_p50_ms is not None]
        numbers, medians = [each.turn for each in turns], [each.ttft_p50_ms or 0 for each in turns]
        highs = [each.ttft_p95_ms or median for each, median in zip(turns, medians, strict=True)]
        colour, marker = COLOURS[style % len(COLOURS)], list(MARKERS)[style % len(MARKERS)]
        axes.plot(numbers, medians, marker=marker, color=colour, markersize=4)
        axes.fill_between(numbers, medians, highs, color=colour, alpha=0.12, linewidth=0)
        heights += [*medians, *highs]
        labels |= {each.turn: f"{each.turn}+" for each in turns if each.last_turn}
    _scale_latency(axes, heights, ())
    axes.set_xlabel("turn of the conversation")
    axes.xaxis.set_major_locator(MaxNLocator(10, integer=True, min_n_ticks=1))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda turn, _: labels.get(turn, f"{turn:g}")))
    return _svg(figure)


@matplotlib.rc_context(STYLE)  # type: ignore[arg-type]
def day_chart(bill: Bill) -> Markup:
    """Draws the load in the first colour, and in the second the replicas, as high as the load that they sustain."""
    day, scaled = bill.usage.day, bill.autoscaled
    assert day and scaled
    figure = Figure(figsize=(4.4, 2.9), layout="constrained")
    axes, each = figure.subplots(), bill.smallest.capacity / bill.smallest.replicas
    step = math.ceil(len(day.rates) / MAX_POINTS)
    starts = range(0, len(day.rates), step)
    edges = [start / STEPS_AN_HOUR for start in (*starts, len(day.rates))]
    rates = [max(day.sustained[start : start + step]) for start in starts]
    sustained = [each * max(scaled.replicas[start : start + step]) for start in starts]
    axes.stairs(rates, edges, color=COLOURS[0], fill=True, alpha=0.55, linewidth=0)
    axes.stairs(sustained, edges, color=COLOURS[1], baseline=None, linewidth=2)
    top = 1.08 * max(*rates, *sustained)
    axes.set(
        xlabel="hours from the log's start", ylabel="requests per second", xlim=(0, edges[-1]), ylim=(0, top)
    )
    axes.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 2.4, 4, 6, 10]))
    axes.yaxis.set_major_formatter(THOUSANDS)
    replicas = axes.twinx()
    replicas.set(ylabel="replicas", ylim=(0, top / each))
    replicas.grid(False)
    replicas.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    return _svg(figure)


@matplotlib.rc_context(STYLE)  # type: ignore[arg-type]
def cost_chart(bill: Bill) -> Markup:
    """Draws the price of the fleet for the peak, of the autoscaled one and of the API, in the first three colours."""
    figure = Figure(figsize=(4.4, 2.9), layout="constrained")
    axes, usage, even = figure.subplots(), bill.usage, bill.break_even
    most = max(2, 1.3 * even) if even and even < FARTHEST_BREAK_EVEN else 2
    millions = usage.requests / 1e6
    factors = [most * step / 200 for step in range(1, 201)]
    steady = replace(bill, usage=replace(usage, day=None))
    axes.plot(
        [each * millions for each in factors],
        [steady.times(each).usd or 0 for each in factors],
        color=COLOURS[0],
    )
    if bill.autoscaled:  # each point takes a pass through the day
        few = sorted({1.0, factors[0], *factors[19::20]})
        axes.plot(
            [each * millions for each in few], [bill.times(each).usd or 0 for each in few], color=COLOURS[1]
        )
    top = 1.15 * max(axes.dataLim.y1, usage.api_usd or 0)
    if usage.api_usd is not None:
        axes.plot([0, most * millions], [0, most * usage.api_usd], color=COLOURS[2])
    axes.axvline(millions, color=INK, linestyle=(0, (4, 3)), linewidth=1)
    axes.text(millions, 1.02, "your load", ha="center", transform=axes.get_xaxis_transform())
    period = "" if usage.job else " a month"
    axes.set(
        xlabel=f"million requests{period}",
        ylabel=f"dollars{period}",
        xlim=(0, most * millions),
        ylim=(0, top),
    )
    axes.xaxis.set_major_locator(MaxNLocator(5))
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter(THOUSANDS)
    return _svg(figure)


def _scale_latency(axes: Axes, heights: list[float], limits: Sequence[tuple[str, float]]) -> None:
    """Draws the targets, and fits the vertical axis to them and to the latencies."""
    for percentile, limit in limits:
        heights.append(limit)
        axes.axhline(limit, color=TARGET, linestyle=(0, (4, 3)), linewidth=1)
        axes.annotate(
            f"{percentile} target, {limit:,g} ms",
            (0, limit),
            xycoords=("axes fraction", "data"),
            xytext=(4, 4),
            textcoords="offset points",
            color=TARGET,
            size=8.5,
            bbox={"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1},
            zorder=2.5,  # over the lines, and under the points
        )
    low, high = min(heights, default=1), max(heights, default=1)
    if low > 0 and high > LOG_SCALE_FROM * low:
        axes.set(yscale="log", ylim=(low / 1.5, high * 1.7), ylabel="ms, log scale")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 3) if high < 1000 * low else (1,)))
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.tick_params(which="minor", length=0)
    else:
        axes.set(ylim=(0, high * 1.15 or 1), ylabel="ms")
    axes.yaxis.set_major_formatter(THOUSANDS)


@matplotlib.rc_context(STYLE)  # type: ignore[arg-type]
def timeline_chart(seconds: Sequence[Second], stages: Sequence[StageResult]) -> Markup:
    """The stages end to end, without the pauses between them."""
    tracks = {label: read for label, read in TRACKS.items() if any(map(read, seconds))}
    figure = Figure(figsize=(11, 0.6 + 1.0 * max(len(tracks), 1)), layout="constrained")
    panels = list(figure.subplots(max(len(tracks), 1), sharex=True, squeeze=False)[:, 0])
    step, start = math.ceil(len(seconds) / MAX_POINTS), 0
    for stage in stages:
        own = [second for second in seconds if second.stage == stage.index]
        groups = [own[index : index + step] for index in range(0, len(own), step)]
        edges = [start + index for index in (*range(0, len(own), step), len(own))]
        for axes, (label, read) in zip(panels, tracks.items(), strict=False):
            colour = TARGET if "failed" in label else COLOURS[0]
            means = [_mean(each, read) for each in groups]
            axes.stairs(means, edges, color=colour, fill=True, alpha=0.15, linewidth=0)
            axes.stairs(means, edges, color=colour, baseline=None, linewidth=1.3)
            axes.axvline(start, color="#b8c0cb", linewidth=0.8)
            axes.axvspan(start, start + min(stage.warmup_s, len(own)), color=FAINT, linewidth=0, zorder=0)
        if own:
            title = str(stage.load) if len(own) > len(seconds) / 13 else str(stage.index + 1)
            panels[0].text(
                start + len(own) / 2, 1.08, title, ha="center", transform=panels[0].get_xaxis_transform()
            )
        start += len(own)
    for axes, label in zip(panels, tracks, strict=False):
        axes.set_ylabel(label, rotation=0, ha="right", va="center")
        axes.set_ylim(0, axes.get_ylim()[1] * 1.15)
        axes.xaxis.grid(False)
        axes.yaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(THOUSANDS)
    panels[-1].set(xlabel="seconds of load", xlim=(0, start or 1))
    figure.align_ylabels()
    return _svg(figure)


@matplotlib.rc_context(STYLE)  # type: ignore[arg-type]
def memory_chart(predicted: Sequence[float], observed: float | None, total: float | None) -> Markup:
    """GiB of one GPU. The predicted parts take the first colours, in order."""
    figure = Figure(figsize=(11, 1.0 + 0.4 * (bool(predicted) + bool(observed))), layout="constrained")
    axes = figure.subplots()
    if observed:
        axes.bar_label(
            axes.barh("observed peak", observed, 0.6, color="#8793a3"),
            fmt="%.2f",
            label_type="center",
            color="white",
        )
    for index, gib in enumerate(predicted):
        axes.barh("predicted", gib, 0.6, left=sum(predicted[:index]), color=COLOURS[index])
    if total:
        axes.axvline(total, color=INK, linestyle=(0, (4, 3)), linewidth=1)
        axes.text(total, 1.04, f"all {total:.1f} GiB", ha="right", transform=axes.get_xaxis_transform())
    axes.set_xlabel("GiB")
    axes.yaxis.grid(False)
    return _svg(figure)


def _draw_band(axes: Axes, band: Band) -> list[float]:
    """Returns the latencies that must be in view. The measurements set the rest of the scale."""
    xs, ys = zip(*band.slow, *reversed(band.fast), strict=True)
    axes.fill(xs, ys, color=GREY, alpha=0.35, linewidth=0, zorder=1, gid="predicted")
    return [band.slow[0][1], band.fast[0][1]]


def _draw_curve(axes: Axes, metric: str, curve: Curve) -> list[float]:
    """Returns the latencies drawn. Stages are joined in order of load, which a search does not keep."""
    heights: list[float] = []
    for kind in ("users", "rate"):
        loaded = [stage for stage in curve.stages if getattr(stage.load, kind)]
        points = [
            (tokens_per_s(curve.run, stage), height, stage)
            for stage in sorted(loaded, key=lambda stage: getattr(stage.load, kind))
            if (height := getattr(getattr(stage, f"{metric}_ms"), curve.percentile, None)) is not None
        ]
        xs, ys = [x for x, _, _ in points], [y for _, y, _ in points]
        axes.plot(xs, ys, color=curve.colour, linewidth=1.5 if curve.stands_out else 0.7)
        heights += ys
        for x, y, stage in points if curve.stands_out else ():
            face = "white" if stage.met is False else curve.colour
            axes.plot(x, y, curve.marker, color=curve.colour, markerfacecolor=face, markersize=5, zorder=3)
            if stage is curve.best:
                axes.plot(x, y, "o", color=curve.colour, markerfacecolor="none", markersize=12, zorder=3)
            if curve.labelled:
                axes.annotate(
                    str(stage.index + 1), (x, y), xytext=(-11, 7), textcoords="offset points", size=8
                )
    return heights


def _mean(seconds: Sequence[Second], read: Callable[[Second], float | None]) -> float:
    known = [value for value in map(read, seconds) if value is not None and math.isfinite(value)]
    return fmean(known) if known else math.nan


def _svg(figure: Figure) -> Markup:
    text = io.StringIO()
    figure.savefig(
        text, format="svg", transparent=True, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    return Markup("<svg" + text.getvalue().partition("<svg")[2])
