"""The marks that say why a stage's figures cannot be trusted. Pure."""

from collections.abc import Iterator

from ..config.slo import DEFAULT_MAX_ERROR_RATE, Slo
from ..config.stages import Stage
from ..config.workload import WARMUP_CAP_S, Workload
from ..result import MOST_UNCERTAINTY, Mark, StageResult, samples_needed
from .stage_stats import StageStats

LEAST_REPLIES = 2.5  # a stage that lasts less than this many times a reply's time is mostly its opening
RATE_TOLERANCE = 0.05
LOST_SHARE, IDLE_SHARE = 0.03, 0.15  # of the users; the first is beyond what the error rate explains
TURNAROUND_S = 0.001  # from a reply to its user's next request, which counts beside a very quick server
LITTLE_TOLERANCE = 0.25
COUNT_TOLERANCE = 0.1
TEMPLATE_TOKENS = 64  # a chat template's opening, which any cache holds
BUSY_CPU_SHARE = 0.85
BUSY_FOR_S = 1.0  # in a shorter stage, starting the users is most of the work
LAG_FLOOR_MS = 10.0
LAG_SHARE = 0.1  # of a target's limit; without targets, of the median wait for a first token
MORE_WORKERS = "add workers, or give them more CPU"
LONGER = "lengthen the stage, or leave its length and warm-up to servefit"


def stage_marks(
    outcome: StageResult, stage: Stage, workload: Workload, stats: StageStats, shares_prefixes: bool = False
) -> Iterator[Mark]:
    """Yields the marks of a whole stage, whose targets have been checked."""
    if not stats.is_open_ended:
        yield from _served_marks(outcome, stage, workload, stats)
    if outcome.probe:  # nothing rests on its figures
        return
    yield from _load_marks(outcome, stage, workload, stats)
    if streaming := outcome.requests.still_streaming:
        settings = " and ".join(key for key in outcome.cut_off if key.endswith("Timeout"))
        yield Mark(
            kind="cut_off",
            message=f"{settings} cut off {streaming:,} replies that were still streaming; allow them more time",
        )
    if outcome.requests.succeeded:
        if why := _why_unsettled(outcome, stage, workload, stats):
            yield Mark(kind="unsettled", message=why)
        elif (
            uncertainty := outcome.throughput.uncertainty or 0
        ) > MOST_UNCERTAINTY and outcome.met is not False:
            yield Mark(
                kind="uncertain",
                message=f"its throughput is only known to ±{uncertainty:.0%}; give the stage a longer duration",
            )
        if why := _why_counts_differ(outcome, workload, stats):
            yield Mark(kind="counts_differ", message=why)
        if workload.slo:
            yield from _target_marks(outcome, workload.slo, stats)
        yield from _work_marks(outcome, workload, stats, shares_prefixes)
    requests = outcome.requests
    allowed = workload.slo.max_error_rate if workload.slo else DEFAULT_MAX_ERROR_RATE
    # A worker may meet one idle close. It then opens new connections, on which a drop is a failure.
    if requests.resent - len(stats.latest) > allowed * requests.counted:
        yield Mark(
            kind="resent",
            message=f"the server closed a connection without a reply {requests.resent:,} times in "
            f"{requests.counted:,} requests, and those requests were sent again",
        )


def _served_marks(
    outcome: StageResult, stage: Stage, workload: Workload, stats: StageStats
) -> Iterator[Mark]:
    """A few requests that hang hardly move the error rate, but each takes a user out of the load."""
    users = outcome.load.users
    if not users or outcome.met is False or not outcome.requests.succeeded:
        return
    lost, idle = stats.users_lost, 0.0
    # Otherwise, users may have been starting, thinking or done.
    if stats.has_fixed_window and workload.ramp_s(stage) <= stats.opens and not workload.think_time:
        idle = max(0, users - outcome.mean_concurrency - TURNAROUND_S * outcome.throughput.requests_per_s)
    if lost > max((LOST_SHARE + 2 * outcome.error_rate) * users, 0.5) or idle > IDLE_SHARE * users:
        served = users - lost - idle
        yield Mark(
            kind="not_served",
            message=f"the successful requests account for only {served:.3g} of its {users} users; the others "
            "waited on requests that failed, or were kept from sending",
        )


def _why_counts_differ(outcome: StageResult, workload: Workload, stats: StageStats) -> str | None:
    """Compares the output tokens with the server's own counter, which may miss each reply's first or last."""
    if not outcome.server or (counted := outcome.server.output_tokens) is None:
        return None
    requests = outcome.requests
    slack = COUNT_TOLERANCE * stats.all_tokens + requests.counted + requests.warmup
    figures = (
        f"the server's metrics counted {counted:,.0f} output tokens and its replies {stats.all_tokens:,}"
    )
    if counted < stats.all_tokens - stats.earlier_tokens - slack:
        return (
            f"{figures}, so the metrics cover only some of the replicas, as a router's do, or the replies' counts "
            "are wrong; give the metrics address of a single server, or none"
        )
    all_known = not (stats.samples or requests.unfinished or outcome.token_source != "server")
    if all_known and counted > (stats.all_tokens + slack) * workload.best_of:
        return f"{figures}, so other traffic shared the server; test it while nothing else uses it"
    return None


def _load_marks(outcome: StageResult, stage: Stage, workload: Workload, stats: StageStats) -> Iterator[Mark]:
    if not stage.users:
        return
    if outcome.load.users != stage.users:
        yield Mark(
            kind="load_not_reached",
            message=f"only {outcome.load.users} of its {stage.users} users started; {LONGER}",
        )
    elif (late := workload.ramp_s(stage) - stats.opens) > outcome.duration_s / 10:
        yield Mark(
            kind="load_not_reached",
            message=f"its users were still starting for {late:.3g}s of the {outcome.duration_s:.3g}s that "
            "were measured; lengthen the warm-up",
        )


def _why_unsettled(outcome: StageResult, stage: Stage, workload: Workload, stats: StageStats) -> str | None:
    if stage.replay:  # its load changes as the trace does
        return None
    if stats.turns.incomplete:
        return f"too few conversations reached their last turn; {LONGER}"
    if (growth := stats.growth()) or stats.ended_before_sure:
        if outcome.met is False:  # a longer stage would only miss by more
            return None
        if not (growth and growth.certain):
            return "its queue grew, but by no more than chance could explain; lengthen the stage"
        return f"its queue kept growing: the server fell behind the arrivals by {growth.share:.0%}"
    if drift := stats.trend.drift():
        return f"the server's times changed by {drift:+.0%} while they were measured; lengthen the warm-up"
    opening = [check.target for check in outcome.missed if stats.missed_only_at_first(check.target)]
    if opening and not (stats.settled and outcome.load.arrivals == "poisson"):  # where that is a burst
        return f"only its opening missed {', '.join(opening)}; lengthen the warm-up"
    if stats.settled:
        return _why_not_littles_law(outcome)
    if workload.warms_up_by_itself(stage):
        return f"it had not settled after {WARMUP_CAP_S:g}s; set a longer warm-up"
    why = _why_too_short(outcome, stage, stats)
    return why or (_why_not_littles_law(outcome) if stats.has_fixed_window and stats.opens else None)


def _why_not_littles_law(outcome: StageResult) -> str | None:
    """In a steady state, the requests in flight are the rate times the time that each takes."""
    expected = outcome.throughput.requests_per_s * (outcome.latency_ms.mean or 0) / 1000
    seen = outcome.mean_concurrency
    if outcome.met is False or outcome.requests.errors or abs(seen - expected) <= LITTLE_TOLERANCE * seen + 1:
        return None
    return (
        f"{seen:.3g} requests were in flight, where its rate and latency account for {expected:.3g}; {LONGER}"
    )


def _why_too_short(outcome: StageResult, stage: Stage, stats: StageStats) -> str | None:
    reply_s = (outcome.latency_ms.p50 or 0) / 1000
    if stage.users != 1 and outcome.warmup_s + outcome.duration_s < LEAST_REPLIES * reply_s:
        return f"it was too short to settle, as one reply takes {reply_s:.3g}s; {LONGER}"
    if stage.rate:
        rate = stats.served / outcome.duration_s
        if rate < stage.rate * (1 - RATE_TOLERANCE) - 1 / outcome.duration_s:
            return f"it was too short to show its rate: {rate:.3g} requests/s ended in it; {LONGER}"
    return None


def _target_marks(outcome: StageResult, slo: Slo, stats: StageStats) -> Iterator[Mark]:
    requests, growth = outcome.requests, stats.growth()
    thin = [
        f"{target.key} has {count:,} of the {needed} samples that it needs"
        for target in slo.targets
        if 0
        < (count := getattr(outcome, f"{target.metric}_ms").count)
        < (needed := samples_needed(target.percentile))
    ]
    if thin and not stats.clearly_missed(outcome) and not (growth and growth.certain):
        yield Mark(
            kind="too_few_samples",
            message=f"too few samples: {', '.join(thin)}; lengthen the stage, or target a lower percentile",
        )
    per_token = [target.key for target in slo.targets if target.metric in ("tpot", "itl")]
    if per_token and requests.buffered > requests.succeeded / 20:
        yield Mark(
            kind="buffered",
            message=f"{', '.join(per_token)} cannot be judged: the tokens of {requests.buffered:,} of "
            f"{requests.succeeded:,} replies were not seen as they were made; a proxy may be buffering the stream",
        )


def _work_marks(
    outcome: StageResult, workload: Workload, stats: StageStats, shares_prefixes: bool
) -> Iterator[Mark]:
    requests, prompts = outcome.requests, workload.prompts
    tenth, signs = requests.succeeded / 10, []
    # A tokenizer may count a whole reply a token short, so the tokens must be missing too.
    short = requests.stopped_early > tenth and outcome.output_tokens < 0.9 * stats.asked_tokens
    if short and prompts.ignore_eos is not False:
        signs.append(
            f"{requests.stopped_early:,} of {requests.succeeded:,} replies ended early, with "
            f"{outcome.output_tokens / stats.asked_tokens:.0%} of the tokens asked for in all "
            "(turn ignoreEos off if that is meant)"
        )
    if stats.cut_prompts > tenth:
        signs.append(
            f"the server counted far fewer tokens than were sent in {stats.cut_prompts:,} of "
            f"{requests.succeeded:,} prompts, so it may be truncating them"
        )
    cached = outcome.cached_prompt_tokens or 0
    if not shares_prefixes and (
        cached - requests.succeeded * (prompts.shared_prefix_tokens + TEMPLATE_TOKENS)
        > outcome.prompt_tokens / 2
    ):
        signs.append(
            f"{cached / outcome.prompt_tokens:.0%} of the prompt tokens came from the server's cache"
        )
    if stats.odd_usages > tenth:
        yield Mark(
            kind="counts_differ",
            message=f"the token counts of {stats.odd_usages:,} of {requests.succeeded:,} replies do not add up to "
            "their total; any excess was taken for reasoning, so the tokens per second may be wrong",
        )
    for sign in signs:
        yield Mark(kind="less_work", message=sign)


def generator_marks(stage: StageResult, slo: Slo | None = None) -> Iterator[Mark]:
    """Signs that the generator, not the server, set the figures."""
    own = stage.generator
    if own.cpu_share > BUSY_CPU_SHARE and stage.warmup_s + stage.duration_s >= BUSY_FOR_S:
        yield Mark(
            kind="generator_cpu", message=f"a worker used {own.cpu_share:.0%} of a core; {MORE_WORKERS}"
        )
    lag = max(own.loop_lag_p99_ms, (stage.send_lag_ms and stage.send_lag_ms.p99) or 0)
    if _lag_matters(lag, stage, slo):
        yield Mark(kind="generator_lag", message=f"a worker ran {lag:,.0f} ms late (p99); {MORE_WORKERS}")


def _lag_matters(lag_ms: float, stage: StageResult, slo: Slo | None) -> bool:
    if not slo or not slo.targets:
        return lag_ms > max(LAG_FLOOR_MS, LAG_SHARE * (stage.ttft_ms.p50 or stage.latency_ms.p50 or 0))
    gaps = max(stage.output_tokens / (stage.requests.succeeded or 1) - 1, 1)
    for target in slo.targets:
        observed = getattr(getattr(stage, f"{target.metric}_ms"), target.percentile)
        error = lag_ms / gaps if target.metric == "tpot" else lag_ms
        margin = abs(target.limit_ms - (observed or 0))
        # The range of a search's limit allows for a probe that was decided by a hair.
        is_large = error > LAG_SHARE * target.limit_ms and margin < target.limit_ms
        could_decide = is_large or (error > margin and not stage.probe)
        if could_decide and lag_ms > min(LAG_FLOOR_MS, target.limit_ms / 2):
            return True
    # A user that is late to its next request also lowers the load.
    return lag_ms > max(LAG_FLOOR_MS, (stage.latency_ms.p50 or 0) / 2)


def shortfall_marks(stage: StageResult, asked: Stage, fell_behind: bool) -> Iterator[Mark]:
    counted = stage.requests.counted
    if fell_behind:
        yield Mark(kind="cut_short", message=f"some requests that were due were never sent; {MORE_WORKERS}")
    elif not counted:
        yield Mark(kind="cut_short", message="no request was sent after the warm-up; lengthen the stage")
    elif asked.requests and not asked.duration and counted < asked.requests:
        yield Mark(kind="cut_short", message=f"only {counted} of its {asked.requests} requests were sent")
