"""The answers of `servefit fit` about machines and predicted speed, as JSON and as lines of text."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from servefit.catalog import Machine, Preset
from servefit.catalog.hardware import FROZEN_SERIES
from servefit.fit import Verdict
from servefit.report.text import counted, rate_text, usd
from servefit.sizing import Candidate, MachineRanking, Rejected, SizingRequest
from servefit.spec.flags import FlagNames
from servefit.speed import Speed

if TYPE_CHECKING:  # pydantic is slow to import
    from servefit.load.config.stages import Stage
    from servefit.load.result import StageResult

MOST_ROWS = 6
MOST_REASONS = 5
TEXT_COLUMNS = 4  # the others hold figures

Json = dict[str, Any]
Quantized = tuple[Preset, Candidate] | None


def in_flags(verdict: Verdict, names: FlagNames) -> Verdict:
    problems, warnings = (tuple(map(names.in_flags, each)) for each in (verdict.problems, verdict.warnings))
    return replace(verdict, problems=problems, warnings=warnings)


def verdict_json(verdict: Verdict) -> Json:
    return {
        "fits": verdict.fits,
        "weights_gib_per_gpu": round(verdict.weights_gib_per_gpu, 3),
        "overhead_gib_per_gpu": round(verdict.overhead_gib_per_gpu, 3),
        "kv_gib_per_gpu": round(verdict.kv_gib_per_gpu, 3),
        "kv_error_gib_per_gpu": round(verdict.budget.error, 3),
        "total_gib_per_gpu": round(verdict.total_gib_per_gpu, 3),
        "kv_tokens": verdict.kv_tokens,
        "sequence_cache_gib": round(verdict.sequence_cache_gib, 4),
        "gpus_per_node": verdict.gpus_per_node,
        "nodes": verdict.nodes,
        "conservative": verdict.conservative,
        "launch": verdict.launch.as_json(),
        "problems": [each.as_json() for each in verdict.problems],
        "warnings": [each.as_json() for each in verdict.warnings],
    }


def machines_json(ranking: MachineRanking, names: FlagNames) -> Json:
    """Returns a ranking that was made without a load."""

    def row(each: Candidate) -> Json:
        return (
            _about(each.machine)
            | {"usd_hour": each.fleet.usd_hour}
            | verdict_json(in_flags(each.verdict, names))
        )

    return {
        "fits": bool(ranking.best),
        "machines": list(map(row, ranking.candidates)),
        "other_clouds": list(map(row, ranking.elsewhere)),
    }


def prediction_json(ranking: MachineRanking, stages: Sequence["Stage"]) -> Json:
    """Returns what a load adds to the verdict on one machine."""
    one = ranking.nearest
    return {
        "speed": [speed.as_json() for speed in _speeds(one, stages)],
        "stages": [stage.model_dump(mode="json") for stage in _stages(one, stages)],
        "predicted_capacity": one
        and one.capacity.as_json() | {"replicas_needed": one.needed and one.needed.replicas},
        "machines": list(map(_candidate_json, ranking.candidates)),
        "fell_out": list(map(_rejected_json, ranking.rejected)),
    }


def recommendation_json(request: SizingRequest, ranking: MachineRanking, quantized: Quantized) -> Json:
    assert request.traffic
    prompt, output = map(round, request.traffic.means[:2])
    slo = request.traffic.workload.slo
    targets = {target.key: target.limit_ms for target in slo.targets} if slo else {}
    return {
        "fits": bool(ranking.best),
        "predicted": True,
        "load": {**request.loads, "prompt_tokens": prompt, "output_tokens": output, "slo_ms": targets},
        "machines": list(map(_candidate_json, ranking.candidates)),
        "fell_out": list(map(_rejected_json, _cheaper_by_the_hour(request, ranking))),
        "other_clouds": list(map(_candidate_json, ranking.elsewhere)),
        "quantized": quantized and {"preset": quantized[0].name} | _candidate_json(quantized[1]),
    }


def _about(machine: Machine) -> Json:
    return {"instance_type": machine.name, "cloud": machine.cloud, "hardware": machine.hardware}


def _rejected_json(rejected: Rejected) -> Json:
    return _about(rejected.machine) | {"reason": rejected.reason}


def _candidate_json(candidate: Candidate) -> Json:
    fleet = candidate.fleet
    return _about(candidate.machine) | {
        "nodes": fleet.nodes,
        "nodes_range": [each if math.isfinite(each) else None for each in candidate.nodes_range],
        "replicas": fleet.replicas,
        "nodes_per_replica": candidate.verdict.nodes,
        "launch": candidate.verdict.launch.as_json(),
        "usd_hour": candidate.price and candidate.price.usd_hour,
        "usd_month": fleet.usd_month and round(fleet.usd_month, 2),
        "usd_per_million_tokens": candidate.usd_per_million_tokens,
        "too_close_to_call": candidate.too_close_to_call,
        "simulated": candidate.is_simulated,
        "capacity": fleet.capacity,
        "replica_capacity": candidate.capacity.as_json(),
    }


def _speeds(one: Candidate | None, stages: Sequence["Stage"]) -> list[Speed]:
    return [one.forecast.speed(each.users) for each in stages if each.users] if one and one.forecast else []


def _stages(one: Candidate | None, stages: Sequence["Stage"]) -> list["StageResult"]:
    """Returns the stages on one replica, or on as many as were asked for."""
    from servefit.speed.stages import predict_stage

    if not (one and one.forecast):
        return []
    return [
        predict_stage(one.forecast, each, one.request.replicas or 1, at) for at, each in enumerate(stages)
    ]


def _stage_line(stage: "StageResult") -> str:
    rates, times = stage.throughput, {"first token": stage.ttft_ms, "each token": stage.tpot_ms}
    figures = [f"{_rounded(rates.requests_per_s)} requests/s"]
    if rates.output_tokens_per_s:
        figures.append(f"{_rounded(rates.output_tokens_per_s)} output tokens/s")
    figures += [f"{name} p95 {_rounded(each.p95)} ms" for name, each in times.items() if each.p95]
    if stage.cached_share:
        figures.append(f"{stage.cached_share:.0%} cached")
    if stage.load.rate and rates.requests_per_s < stage.load.rate:
        figures.append("with a queue that keeps growing")
    return f"{stage.load}: {', '.join(figures)}"


def _cheaper_by_the_hour(request: SizingRequest, ranking: MachineRanking) -> list[Rejected]:
    """Returns the machines of which one costs less than the best fleet, each with why it lost."""

    def usd_hour(rejected: Rejected) -> float:
        price = request.price_of(rejected.machine)
        return price.usd_hour if price else math.inf

    lost = [*ranking.rejected]
    for each in (each for each in ranking.candidates[1:] if each.fleet.nodes > 1):
        reason = f"the load needs at least {each.fleet.nodes:,} of them for {_monthly(each)}"
        if each.is_simulated:
            reason = (
                f"the load needs {each.fleet.nodes:,} of them for {_monthly(each)}, as {each.capacity.reason}"
            )
        lost.append(Rejected(each.machine, reason))
    if best := ranking.best:
        lost = [each for each in lost if usd_hour(each) < (best.fleet.usd_hour or math.inf)]
    return sorted(lost, key=usd_hour)


def prediction_lines(ranking: MachineRanking, stages: Sequence["Stage"]) -> Iterator[str]:
    if not (one := ranking.nearest):
        yield f"No speed is predicted for this machine, because {ranking.rejected[0].reason}."
        return
    request, capacity = one.request, one.capacity
    yield f"Predicted, not measured, for {counted(request.replicas or 1, 'replica')} with {_requests(request)}:"
    yield from (f"  {_stage_line(stage)}" for stage in _stages(one, stages))
    if one.needed:
        amount = f"{_amount(capacity.amount, request)} ({_span(*capacity.range)})"
        among = f"Each of {one.fleet.replicas:,} replicas" if one.fleet.replicas > 1 else "It"
        yield f"  {among} sustains about {amount}, where {capacity.reason}."
        yield f"  For {_level(request)} you need {counted(one.needed.replicas, 'replica')}."
        if one.machine.cloud:
            yield f"  That takes {_fleet(one)}, with room for {_layout(one)}, for {_monthly(one)}."
    else:
        yield f"  It misses a target at any load: {capacity.reason}."
    yield from (f"  {each}" for each in capacity.uncertainties)


def recommendation_lines(
    name: str, request: SizingRequest, ranking: MachineRanking, quantized: Quantized
) -> Iterator[str]:
    yield f"{name} for {load_text(request)}"
    yield "Every figure is a prediction, not a measurement.\n"
    shown = _rows(ranking.finalists)
    if best := ranking.best:
        yield from _headline(best)
        yield from _table(shown)
        yield from _notes(shown)
    else:
        has_targets = request.traffic and request.traffic.workload.slo
        ease = "Relax --slo" if has_targets else "Try shorter requests or other machines"
        yield f"No machine is predicted to sustain this load. {ease}, or widen the search with --nodes or --spot."
    if reasons := _reasons(request, ranking, shown):
        yield f"\nWhy {'other' if best else 'the'} GPUs were rejected:"
        yield from reasons
    if others := list(_alternatives(ranking, quantized)):
        yield from ("", *others)


def _rows(finalists: list[Candidate]) -> list[Candidate]:
    """Returns the cheapest few, and the cheapest on any cloud that has none among them."""
    rows = finalists[:MOST_ROWS]
    for each in finalists[MOST_ROWS:]:
        if all(row.machine.cloud != each.machine.cloud for row in rows):
            rows.append(each)
    return rows


def _headline(best: Candidate) -> Iterator[str]:
    capacity, (fewest, most) = best.capacity, best.nodes_range
    yield f"Recommended: {_fleet(best)} on {best.machine.cloud}, for {_monthly(best)}."
    yield f"Each replica sustains about {_amount(capacity.amount, best.request)}, where {capacity.reason}."
    if most == math.inf:
        yield "At the slow end of the prediction's range, it misses a target even when idle."
    elif fewest < most:
        yield f"Within the prediction's range, the load needs {fewest:,} to {most:,} of these machines."
    if newer := FROZEN_SERIES.get(best.machine.quota or ""):
        yield f"This series gets no new capacity, so it can be hard to get. That of {newer} does."
    yield ""


def _table(candidates: Sequence[Candidate]) -> Iterator[str]:
    unit = "Requests/s" if candidates[0].request.unit == "rate" else "Users"
    rows = [("Machines", "GPUs in each", "Cloud", "Replicas", unit, "$/month", "$/M tokens", "")]
    for each in candidates:
        fleet, per_million = each.fleet, each.usd_per_million_tokens
        rows.append(
            (
                f"{fleet.nodes:,} x {each.machine.name}",
                each.machine.hardware,
                each.machine.cloud or "",
                _layout(each),
                _span(*(fleet.replicas * end for end in each.capacity.range)),
                _rounded(fleet.usd_month) if fleet.usd_month else "unknown",
                usd(per_million).replace("$", "") if per_million else "unknown",
                "~" if each.too_close_to_call else "",
            )
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (f"{cell:{'<' if at < TEXT_COLUMNS else '>'}{widths[at]}}" for at, cell in enumerate(row))
        yield "  ".join(cells).rstrip()


def _notes(candidates: Sequence[Candidate]) -> Iterator[str]:
    best = candidates[0]
    assert best.forecast
    yield ""
    if any(each.too_close_to_call for each in candidates):
        yield "~ Too close to call: within the prediction's error, this may be the cheapest."
    if best.price:
        prices = "spot" if best.price.spot else "on-demand"
        tokens = "output" if best.forecast.traffic.means.output_tokens else "input"
        yield f"Prices are {prices} list prices of the GPU machines alone, and $/M counts {tokens} tokens at this load."
    else:
        yield "The catalog has no such price for any of these machines, so they are ranked by capacity instead."
    yield "TP and PP are the tensor-parallel and pipeline-parallel sizes of a replica."
    if not best.forecast.targets:
        yield "Without --slo, the machines are filled until requests queue, however slow the replies get."
    yield from best.capacity.uncertainties


def _reasons(request: SizingRequest, ranking: MachineRanking, shown: Sequence[Candidate]) -> list[str]:
    """Returns for each GPU that the table lacks its cheapest fleet, or else why its largest machine lost."""
    lost = _cheaper_by_the_hour(request, ranking)
    reasons = {_gpu(each.machine): each.reason for each in sorted(lost, key=_gpu_memory)}
    for each in reversed(ranking.candidates):
        if _gpu(each.machine) in reasons:
            reasons[_gpu(each.machine)] = (
                f"the load needs {'' if each.is_simulated else 'at least '}{_fleet(each)}, for {_monthly(each)}"
            )
    listed, gpus = {_gpu(each.machine) for each in shown}, defaultdict(list)
    for gpu in dict.fromkeys(_gpu(each.machine) for each in lost):
        if gpu not in listed:
            gpus[reasons[gpu]].append(gpu)
    lines = [f"  {', '.join(names)}: {reason}." for reason, names in gpus.items()]
    return [*lines[:MOST_REASONS], "  --json lists the others."] if shown and lines[MOST_REASONS:] else lines


def _gpu_memory(rejected: Rejected) -> int:
    machine = rejected.machine
    return machine.gpu_count * machine.gpu.memory_mib if machine.gpu else 0


def _gpu(machine: Machine) -> str:
    """Returns the name of a machine's GPU. A slice, such as "1/4 A10", counts as its whole GPU."""
    return f"{machine.gpu.name.rpartition(' ')[2]} {machine.gpu.form}".rstrip() if machine.gpu else "No GPU"


def _alternatives(ranking: MachineRanking, quantized: Quantized) -> Iterator[str]:
    if quantized:
        preset, candidate = quantized
        yield (
            f"The quantized {preset.name} needs only {_fleet(candidate)}, for {_monthly(candidate)}. "
            "Check the quality of its answers first."
        )
    if cheapest := next((each for each in ranking.elsewhere if each.price), None):
        yield elsewhere_text(cheapest, _monthly(cheapest))


def elsewhere_text(cheapest: Candidate, price: str) -> str:
    cloud = cheapest.machine.cloud
    return (
        f"On {cloud}, where servefit creates no machines, the cheapest is {_fleet(cheapest)}, for {price}. "
        f"See --cloud {cloud}."
    )


def load_text(request: SizingRequest) -> str:
    return f"{_level(request)} with {_requests(request)}"


def _level(request: SizingRequest) -> str:
    load = request.loads[request.unit]
    return rate_text(load) if request.unit == "rate" else counted(int(load), "user")


def _requests(request: SizingRequest) -> str:
    assert request.traffic
    (prompt, output), slo = request.traffic.means[:2], request.traffic.workload.slo
    tokens = f"{prompt:,.0f} prompt and {output:,.0f} output" if output else f"{prompt:,.0f} prompt"
    targets = " and ".join(f"{each.key} {each.limit_ms:,g} ms" for each in (slo.targets if slo else ()))
    return f"{tokens} tokens, within {targets}" if targets else f"{tokens} tokens, with no latency target"


def _amount(amount: float, request: SizingRequest) -> str:
    if request.unit == "rate":
        return f"{_rounded(amount)} requests/s"
    return "1 user" if amount == 1 else f"{_rounded(amount)} users"


def _fleet(candidate: Candidate) -> str:
    return f"{candidate.fleet.nodes:,} x {candidate.machine.label}"


def _layout(candidate: Candidate) -> str:
    launch = candidate.verdict.launch
    stages = f" PP{launch.pipeline_parallel}" if launch.pipeline_parallel != 1 else ""
    return f"{candidate.fleet.replicas:,} x TP{launch.tensor_parallel}{stages}"


def _monthly(candidate: Candidate) -> str:
    usd_month = candidate.fleet.usd_month
    return f"${_rounded(usd_month)} a month" if usd_month else "an unknown price"


def _rounded(value: float) -> str:
    """Returns at most three digits, since a prediction has no more that mean anything."""
    return f"{float(f'{value:.{2 if value < 10 else 3}g}'):,.10g}"


def _span(low: float, high: float) -> str:
    return _rounded(low) if _rounded(low) == _rounded(high) else f"{_rounded(low)} to {_rounded(high)}"
