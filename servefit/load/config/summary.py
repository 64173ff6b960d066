"""A result as plain lines of text. Pure."""

from datetime import timedelta

from ..result import Check, Distribution, Load, PromptReport, Result, SearchOutcome, Span, StageResult

REAL_SHARE = 0.05  # of a file; less than this is only noted
HEADINGS = ("stage", "load", "ok", "failed", "req/s")
TIMES = ("ttft p50", "ttft p95", "tpot p50", "tpot p95", "latency p95")
EMBEDDING_TIMES = ("latency p50", "latency p95", "latency p99")
_CUT_OFF_BY = {"interrupt": "the run's interruption", "lost worker": "the loss of a worker"}


def summary_lines(result: Result) -> list[str]:
    return [*stage_table(result), "", *verdict_lines(result)]


def stage_table(result: Result) -> list[str]:
    embeds = result.run.embeds
    times: tuple[str, ...] = EMBEDDING_TIMES if embeds else TIMES
    if any(stage.first_answer_ms for stage in result.stages):
        times = (*times, "first answer p95")
    rows = [(*HEADINGS, "input tokens/s" if embeds else "tokens/s", *times, "targets")]
    rows += [_row(stage, embeds, times) for stage in result.stages]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join([*map(str.rjust, row[:-1], widths), row[-1]]) for row in rows]
    thin = any("~" in line for line in lines)
    legend = ["Times are in ms."]
    if thin:
        legend.append("A ~ marks a percentile with too few samples.")
    if any(stage.probe for stage in result.stages):
        legend.append("A probe only steered the search, so its figures are rough.")
    lines.append(" ".join(legend))
    for stage in result.stages:
        notes = [f"{each.count} failed, {each.cause}: {each.sample}" for each in stage.failures]
        if stage.cut_off:
            notes += [
                f"{count} cut off by {_CUT_OFF_BY.get(key, key)}" for key, count in stage.cut_off.items()
            ]
        elif stage.requests.unfinished:
            notes.append(f"{stage.requests.unfinished} unfinished at its end, shown as failed")
        if stage.requests.resent:
            notes.append(f"{stage.requests.resent} sent again after a connection closed without a reply")
        notes += [mark.message for mark in stage.marks]
        lines += [f"Stage {stage.index + 1}: {note}" for note in notes]
    return lines


def verdict_lines(result: Result) -> list[str]:
    reasons = [f"Not to be trusted: {reason}" for reason in result.verdict.reasons]
    return [*reasons, *headline_lines(result), *detail_lines(result)]


def headline_lines(result: Result) -> list[str]:
    return [_headline(result), *_left_out_lines(result.run.prompts)]


def detail_lines(result: Result) -> list[str]:
    verdict, run = result.verdict, result.run
    lines = [f"Protocol: {run.protocol}, {'streamed' if run.streamed else 'not streamed'}."]
    if proxy := run.workload.get("proxy"):
        lines.append(f"Requests went through the proxy {proxy}, so every time includes its delay.")
    if verdict.search:
        lines.append(_search_line(verdict.search))
    if shown := result.best or next(reversed(result.stages), None):
        lines += _conversation_lines(shown, run.prompts)
    lines += [_worst_minute_line(stage, stage.worst_minute) for stage in result.stages if stage.worst_minute]
    return lines + [f"Note: {note}" for note in verdict.notes]


def token_rate(stage: StageResult, embeds: bool) -> str:
    return f"{stage.tokens_per_s(embeds):,.1f} {'input' if embeds else 'output'} tokens/s"


def plus_minus(uncertainty: float | None) -> str:
    """Returns the text that follows a figure, or nothing if its uncertainty is unknown."""
    return "" if uncertainty is None else f" ±{max(uncertainty, 0.001):.{0 if uncertainty >= 0.1 else 1}%}"


def _headline(result: Result) -> str:
    if best := result.best:
        which = (
            "Best load within the targets" if result.verdict.met else "Highest throughput (no targets set)"
        )
        rates = best.throughput
        return (
            f"{which}: {best.load}, {token_rate(best, result.run.embeds)}"
            f"{plus_minus(rates.uncertainty)}, "
            f"{rates.requests_per_s:,.2f} requests/s."
        )
    if not result.stages:
        return "No stage was finished."
    if result.verdict.met is None:
        return "No stage ran without too many failures."
    missed = [stage for stage in result.stages if stage.missed]
    if not missed:
        return "No load met the targets in a whole stage."
    nearest = min(missed, key=lambda stage: (len(stage.missed), stage.probe))
    return f"No stage met the targets. At {nearest.load}: {'; '.join(map(_miss, nearest.missed))}."


def _left_out_lines(prompts: PromptReport) -> list[str]:
    """The headline is not about the user's traffic if much of it was never sent."""
    lines = []
    for title, reasons in (("Left out", prompts.filtered), ("Left out in part", prompts.shortened)):
        if reasons and (share := sum(reasons.values()) / (prompts.read or 1)) >= REAL_SHARE:
            why = ", ".join(f"{count:,} {reason}" for reason, count in reasons.items())
            lines.append(f"{title}: {min(share, 1):.0%} of the file's {prompts.read:,} prompts ({why}).")
    return lines


def _conversation_lines(stage: StageResult, prompts: PromptReport) -> list[str]:
    lines = []
    times = [
        f"{turn.turn}{f'-{turn.last_turn}' if turn.last_turn else ''}: {turn.ttft_p50_ms:,.1f} ms"
        for turn in stage.turns or ()
        if turn.ttft_p50_ms is not None
    ]
    if times:
        lines.append(f"Median time to first token by turn, at {stage.load}: {', '.join(times)}.")
    if not prompts.shares_prefixes:
        return lines
    if stage.cached_share is not None:
        cached = f"{stage.cached_share:.0%} of the prompt tokens"
    elif stage.server and stage.server.prefix_cache_hit_rate is not None:
        cached = f"{stage.server.prefix_cache_hit_rate:.0%} of the prompt tokens, by the server's metrics"
    else:
        cached = (
            "unknown, as the server did not report cached tokens (vLLM needs --enable-prompt-tokens-details)"
        )
    return [*lines, f"Prefix cache hits, at {stage.load}: {cached}."]


def _worst_minute_line(stage: StageResult, worst: Span) -> str:
    times = {"time to first token": worst.ttft_p95_ms, "latency": worst.latency_p95_ms}
    figures = [f"{worst.requests:,} requests", f"{worst.failed:,} failed"]
    figures += [f"p95 {name} {value:,.1f} ms" for name, value in times.items() if value is not None]
    return f"Worst minute of the {stage.load}, from {timedelta(seconds=worst.start_s)}: {', '.join(figures)}."


def _miss(check: Check) -> str:
    if check.observed is None:
        return f"{check.target} could not be measured"
    if check.target == "maxErrorRate":
        return f"{check.observed:.1%} of requests failed, above {check.limit:.1%}"
    if check.target == "queueGrowth":
        return f"the queue kept growing, as the server fell behind the arrivals by {check.observed:.0%}"
    return f"{check.target} was {check.observed:,.1f} ms, above {check.limit:g} ms"


def _search_line(search: SearchOutcome) -> str:
    if search.server_failed_at:
        return f"Search: it ended when the server failed at {search.server_failed_at}, so it found no limit."
    met, missed = search.highest_met, search.lowest_missed
    endings = {
        "found": f"the targets hold at {met} and fail at {missed}",
        "none_met": f"even the lowest load, {missed}, misses the targets",
        "ceiling_not_reached": f"the targets still hold at {met}, the highest load tried; the server may sustain more",
        "out_of_stages": f"it ended early. The targets hold at {met} and fail at {missed}"
        if met
        else f"it ended early. The targets fail at {missed}",
    }
    line = f"Search: {endings[search.outcome]}."
    if not search.limit_range or not met:
        return line
    low, high = search.limit_range
    highest = Load(users=round(high)) if met.users else Load(rate=high)
    line += f" The limit is {highest if low == high else f'between {low:g} and {highest}'}."
    if search.headroom >= 0.01:
        line += f" It allows {search.headroom:.0%} for bursts that outlast a stage."
    return line


def _figure(stage: StageResult, heading: str) -> str:
    metric, _, percentile = heading.replace(" ", "_").rpartition("_")
    distribution = getattr(stage, f"{metric}_ms") or Distribution()
    value = getattr(distribution, percentile)
    if value is None:
        return "-"
    return f"~{value:,.1f}" if percentile in distribution.too_few_samples else f"{value:,.1f}"


def _row(stage: StageResult, embeds: bool, times: tuple[str, ...]) -> tuple[str, ...]:
    missed = ", ".join(check.target for check in stage.missed)
    targets = {None: "-", True: "met", False: f"missed {missed}"}[stage.met]
    return (
        str(stage.index + 1),
        str(stage.load),
        str(stage.requests.succeeded),
        str(stage.requests.errors),
        f"{stage.throughput.requests_per_s:,.2f}",
        f"{stage.tokens_per_s(embeds):,.1f}",
        *(_figure(stage, heading) for heading in times),
        f"{targets} (probe)" if stage.probe else targets,
    )
