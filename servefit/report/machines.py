"""The answers of `servefit fit` about machines and predicted speed, as JSON and as lines of text."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from servefit.catalog import Machine
from servefit.fit import FitResult
from servefit.report.text import counted, dollars, rate_text, rounded
from servefit.sizing import Candidate, MachineRanking, Rejected, SizingRequest
from servefit.spec.clouds import ON_DEMAND, SPOT
from servefit.spec.flags import FlagNames
from servefit.speed import Speed, Unit

if TYPE_CHECKING:  # pydantic is slow to import
    from servefit.load.config.stages import Stage
    from servefit.load.result import StageResult

Json = dict[str, Any]
PRICE_NAMES = {ON_DEMAND: "on-demand", SPOT: "spot", "1y": "one-year", "3y": "three-year"}


def in_flags(verdict: FitResult, names: FlagNames) -> FitResult:
    problems, warnings = (tuple(map(names.in_flags, each)) for each in (verdict.problems, verdict.warnings))
    return replace(verdict, problems=problems, warnings=warnings)


def verdict_json(verdict: FitResult) -> Json:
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
        "fell_out": list(map(rejected_json, ranking.rejected)),
    }


def _about(machine: Machine) -> Json:
    return {"instance_type": machine.name, "cloud": machine.cloud, "hardware": machine.hardware}


def rejected_json(rejected: Rejected) -> Json:
    return _about(rejected.machine) | {"reason": rejected.reason}


def candidate_json(candidate: Candidate) -> Json:
    fleet = candidate.fleet
    return _about(candidate.machine) | {
        "nodes": fleet.nodes,
        "nodes_range": [each if math.isfinite(each) else None for each in candidate.nodes_range],
        "replicas": fleet.replicas,
        "nodes_per_replica": candidate.verdict.nodes,
        "launch": candidate.verdict.launch.as_json(),
        "usd_hour": candidate.price and candidate.price.usd_hour,
        "price_basis": candidate.price and candidate.price.basis,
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
    figures = [f"{rounded(rates.requests_per_s)} requests/s"]
    if rates.output_tokens_per_s:
        figures.append(f"{rounded(rates.output_tokens_per_s)} output tokens/s")
    figures += [f"{name} p95 {rounded(each.p95)} ms" for name, each in times.items() if each.p95]
    if stage.cached_share:
        figures.append(f"{stage.cached_share:.0%} cached")
    if stage.load.rate and rates.requests_per_s < stage.load.rate:
        figures.append("with a queue that keeps growing")
    return f"{stage.load}: {', '.join(figures)}"


def cheaper_by_the_hour(request: SizingRequest, ranking: MachineRanking) -> list[Rejected]:
    """Returns the machines of which one costs less than the best fleet, each with why it lost."""

    def usd_hour(rejected: Rejected) -> float:
        price = request.price_of(rejected.machine)
        return price.usd_hour if price else math.inf

    lost = [*ranking.rejected]
    for each in (each for each in ranking.candidates[1:] if each.fleet.nodes > 1):
        needs, why = (
            ("needs", f", as {each.capacity.reason}") if each.is_simulated else ("needs at least", "")
        )
        lost.append(
            Rejected(
                each.machine, f"the load {needs} {each.fleet.nodes:,} of them for {price_text(each)}{why}"
            )
        )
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
        amount = f"{amount_text(capacity.amount, request.unit)} ({span_text(*capacity.range)})"
        among = f"Each of {one.fleet.replicas:,} replicas" if one.fleet.replicas > 1 else "It"
        yield f"  {among} sustains about {amount}, where {capacity.reason}."
        yield f"  For {_level(request)} you need {counted(one.needed.replicas, 'replica')}."
        if one.machine.cloud and not request.job:
            yield f"  That takes {fleet_text(one)}, with room for {layout_text(one)}, for {price_text(one)}."
    else:
        yield f"  It misses a target at any load: {capacity.reason}."
    yield from (f"  {each}" for each in capacity.uncertainties)


def rejection_lines(rejected: Sequence[Rejected]) -> list[str]:
    """Returns for each GPU why its largest machine lost."""
    reasons = {_gpu(each.machine): each.reason for each in sorted(rejected, key=_gpu_memory)}
    gpus = defaultdict(list)
    for gpu, reason in reasons.items():
        gpus[reason].append(gpu)
    return [f"  {', '.join(names)}: {reason}." for reason, names in gpus.items()]


def _gpu_memory(rejected: Rejected) -> int:
    machine = rejected.machine
    return machine.gpu_count * machine.gpu.memory_mib if machine.gpu else 0


def _gpu(machine: Machine) -> str:
    """Returns the name of a machine's GPU. A slice, such as "1/4 A10", counts as its whole GPU."""
    return f"{machine.gpu.name.rpartition(' ')[2]} {machine.gpu.form}".rstrip() if machine.gpu else "No GPU"


def elsewhere_text(cheapest: Candidate, price: str) -> str:
    cloud = cheapest.machine.cloud
    return (
        f"On {cloud}, where servefit creates no machines, the cheapest is {fleet_text(cheapest)}, for {price}. "
        f"See --cloud {cloud}."
    )


def load_text(request: SizingRequest) -> str:
    return f"{_level(request)} with {_requests(request)}"


def _level(request: SizingRequest) -> str:
    load = request.loads[request.unit]
    return rate_text(load) if request.unit == "rate" else counted(int(load), "user")


def lengths_text(request: SizingRequest) -> str:
    assert request.traffic
    (prompt, output), batch = request.traffic.means[:2], request.traffic.workload.batch_size or 1
    if output:
        return f"{prompt:,.0f} prompt and {output:,.0f} output tokens"
    return f"{batch:,} texts of {prompt:,.0f} tokens" if batch > 1 else f"{prompt:,.0f} prompt tokens"


def _requests(request: SizingRequest) -> str:
    assert request.traffic
    tokens, slo = lengths_text(request), request.traffic.workload.slo
    targets = " and ".join(f"{each.key} {each.limit_ms:,g} ms" for each in (slo.targets if slo else ()))
    return f"{tokens}, within {targets}" if targets else f"{tokens}, with no latency target"


def amount_text(amount: float, unit: Unit) -> str:
    if unit == "rate":
        return f"{rounded(amount)} requests/s"
    return "1 user" if amount == 1 else f"{rounded(amount)} users"


def fleet_text(candidate: Candidate) -> str:
    return f"{candidate.fleet.nodes:,} x {candidate.machine.label}"


def layout_text(candidate: Candidate) -> str:
    launch = candidate.verdict.launch
    stages = f" PP{launch.pipeline_parallel}" if launch.pipeline_parallel != 1 else ""
    return f"{candidate.fleet.replicas:,} x TP{launch.tensor_parallel}{stages}"


def price_text(candidate: Candidate) -> str:
    if not (candidate.usd and (price := candidate.price)):
        return "an unknown price"
    way = f" at the {PRICE_NAMES[price.purchase]} price" if candidate.request.purchase != ON_DEMAND else ""
    region = f" of {price.region}" if way else f" at the price of {price.region}"
    period = "in all" if candidate.request.job else "a month"
    return f"{dollars(candidate.usd)} {period}{way}{region if price.unlisted_region else ''}"


def span_text(low: float, high: float) -> str:
    return rounded(low) if rounded(low) == rounded(high) else f"{rounded(low)} to {rounded(high)}"
