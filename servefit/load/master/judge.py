"""Whether a stage met its targets, and the run's verdict. Pure."""

import json
from collections.abc import Iterator

from ..config.slo import DEFAULT_MAX_ERROR_RATE, Slo
from ..config.workload import Workload
from ..result import (
    MAX_RESULT_BYTES,
    QUEUE_GROWTH,
    STATUS_REASONS,
    Check,
    Result,
    Run,
    SearchOutcome,
    StageResult,
    Verdict,
)
from .trend import Growth

MAX_REASONS = 10
# These concern only their own stage's figures, which the verdict may not rest on.
OWN_STAGE_KINDS = {
    *("too_few_samples", "unsettled", "uncertain", "load_not_reached", "not_served", "cut_off"),
    *("resent", "buffered", "less_work", "counts_differ", "uneven_load"),
}


def check_targets(stage: StageResult, slo: Slo | None, growth: Growth | None = None) -> None:
    if slo is None:
        return
    for target in slo.targets:
        observed = getattr(getattr(stage, f"{target.metric}_ms"), target.percentile)
        met = observed is not None and observed <= target.limit_ms
        stage.checks.append(Check(target=target.key, limit=target.limit_ms, observed=observed, met=met))
    errors = round(stage.error_rate, 9) if stage.requests.counted else None
    met = errors is not None and errors <= slo.max_error_rate
    stage.checks.append(Check(target="maxErrorRate", limit=slo.max_error_rate, observed=errors, met=met))
    if growth and growth.certain:
        limit, observed = round(growth.chance, 4), round(growth.share, 4)
        stage.checks.append(Check(target=QUEUE_GROWTH, limit=limit, observed=observed, met=False))
    stage.met = not stage.missed


def give_verdict(
    result: Result, workload: Workload, search: SearchOutcome | None, notes: list[str]
) -> Verdict:
    stages = [stage for stage in result.stages if "interrupted" not in {mark.kind for mark in stage.marks}]
    # A search may run a load again for more samples, and then the later stage stands.
    last = {str(stage.load): stage for stage in stages if stage.searched}
    stages = [stage for stage in stages if not stage.searched or last[str(stage.load)] is stage]
    best = _best(stages, search, result.run)
    # Of the probes, only the one that missed just above the answer bears on it.
    stages = [
        stage
        for stage in stages
        if not stage.probe
        or stage is best
        or (search and stage.load == search.lowest_missed)
        or any(mark.kind in ("server_disrupted", "worker_lost") for mark in stage.marks)
    ]
    is_answered = bool(search and search.highest_met)
    reasons = [
        f"stage {stage.index + 1}: {mark.message}"
        for stage in stages
        for mark in stage.marks
        if mark.kind not in OWN_STAGE_KINDS
        or stage is best
        or (not is_answered and _bears_on_verdict(stage, best, stages))
    ]
    if result.run.status != "completed":
        reasons.insert(0, STATUS_REASONS[result.run.status])
    if len(reasons) > MAX_REASONS:
        reasons[MAX_REASONS:] = [f"{len(reasons) - MAX_REASONS} more marks, which the stages list"]
    verdict = Verdict(
        met=bool(best) if workload.slo else None, trusted=not reasons, reasons=reasons, search=search
    )
    verdict.notes = [*notes, *_prompt_notes(result), *_reasoning_notes(stages, workload.slo)]
    if best:
        verdict.best_stage, verdict.load = best.index, best.load
        verdict.output_tokens_per_s = best.throughput.output_tokens_per_s
        verdict.prompt_tokens_per_s = best.throughput.prompt_tokens_per_s
        verdict.requests_per_s = best.throughput.requests_per_s
        verdict.uncertainty = best.throughput.uncertainty
        verdict.notes += _stage_notes(best, workload, result.run)
    return verdict


def _best(stages: list[StageResult], search: SearchOutcome | None, run: Run) -> StageResult | None:
    """Returns the search's answer, or else the stage with the most work among those within the targets."""
    sound = [stage for stage in stages if _within_targets(stage)]
    in_full = [stage for stage in sound if not stage.probe]
    if search and search.highest_met:
        return next((stage for stage in in_full if stage.searched and stage.load == search.highest_met), None)
    if not in_full and run.status != "completed":  # such a verdict is not trusted anyway
        in_full = sound
    return max(in_full, key=lambda stage: stage.tokens_per_s(run.embeds), default=None)


def _bears_on_verdict(stage: StageResult, best: StageResult | None, stages: list[StageResult]) -> bool:
    """A stage might have been the best, unless it is lighter than that, or heavier than a sure miss."""
    if best and _lighter(stage, best):
        return False
    return not any(_lighter(other, stage) and other.met is False and not other.marks for other in stages)


def _lighter(stage: StageResult, other: StageResult) -> bool:
    pairs = (stage.load.users, other.load.users), (stage.load.rate, other.load.rate)
    return any(own and theirs and own < theirs for own, theirs in pairs)


def _within_targets(stage: StageResult) -> bool:
    if stage.met is not None:
        return stage.met
    return stage.requests.succeeded > 0 and stage.error_rate <= DEFAULT_MAX_ERROR_RATE


def _prompt_notes(result: Result) -> Iterator[str]:
    prompts = result.run.prompts
    if prompts.filtered:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in prompts.filtered.items())
        yield f"{prompts.used:,} of the file's {prompts.read:,} prompts were used; left out: {reasons}."
    if prompts.shortened:
        yield f"Of those sent, {', '.join(f'{count:,} {reason}' for reason, count in prompts.shortened.items())}."
    yield from prompts.notes
    if not prompts.exact_lengths:
        yield "Prompt lengths are approximate; name the model's tokenizer to make them exact."


def _reasoning_notes(stages: list[StageResult], slo: Slo | None) -> Iterator[str]:
    unanswered = sum(stage.requests.unanswered for stage in stages)
    if unanswered and slo and any(target.metric == "first_answer" for target in slo.targets):
        yield (
            f"{unanswered:,} replies ended while the model was still reasoning, which misses any target for "
            "the first answer token; ask for more output tokens."
        )


def _stage_notes(stage: StageResult, workload: Workload, run: Run) -> Iterator[str]:
    succeeded, kinds = stage.requests.succeeded, {mark.kind for mark in stage.marks}
    if stage.requests.stopped_early > succeeded / 10 and "less_work" not in kinds:
        yield f"In the best stage, {stage.requests.stopped_early} of {succeeded} replies ended early."
    in_one_piece = stage.tpot_ms.count < succeeded / 2 and stage.output_tokens > 2 * succeeded
    if run.streamed and (in_one_piece or stage.requests.buffered > succeeded / 2) and "buffered" not in kinds:
        yield "Most replies' tokens were not seen as they were made; a proxy may be buffering the stream."
    if (worst := stage.worst_minute) and workload.slo:
        for target in workload.slo.targets:
            if (getattr(worst, f"{target.metric}_{target.percentile}_ms", None) or 0) > target.limit_ms:
                yield f"The replay met {target.key} as a whole, but not in its worst minute."
    server = stage.server
    if server and server.requests_running and server.requests_waiting:
        held = server.requests_running.mean + server.requests_waiting.mean
        if stage.mean_concurrency > 1.5 * held + 2:
            yield (
                f"In the best stage, the server's metrics showed {held:.3g} of the {stage.mean_concurrency:.3g} "
                "requests in flight. The others waited in front of it, or were on other replicas."
            )
    if resent := stage.requests.resent:
        yield f"In the best stage, {resent:,} of the requests had to be sent again after a connection closed."
    cached = (stage.cached_prompt_tokens or 0) / (stage.prompt_tokens or 1)
    if cached > 0.5 and not (workload.prompts.shared_prefix_tokens or run.prompts.shares_prefixes):
        yield f"{cached:.0%} of the prompt tokens came from the server's cache, any chat template's included."


def shrink(result: Result) -> None:
    """Shorten the stages' texts, and then their tables, until the result fits in a Kubernetes annotation."""
    for letters in (100, 30, 0):
        if _fits(result):
            return
        for stage in result.stages:
            for failure in stage.failures:
                failure.sample = failure.sample[:letters]
            for mark in stage.marks:
                mark.message = mark.message[:letters] or mark.kind
    for stage in sorted(result.stages, key=lambda stage: stage is result.best):
        if not _fits(result):
            stage.turns = stage.over_time = None  # the records of the requests still hold these
            stage.replicas = None


def _fits(result: Result) -> bool:
    return len(json.dumps(result.model_dump(mode="json"), separators=(",", ":"))) <= MAX_RESULT_BYTES
