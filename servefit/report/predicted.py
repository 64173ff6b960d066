"""A run's measurements beside the speed that its plan predicted. Pure."""

import itertools
import math
from typing import NamedTuple

from servefit.load.config.context import RunContext
from servefit.load.config.prediction import Prediction
from servefit.load.result import Result, StageResult

FAR_SLOWER = 1.4  # than the bottom of the range, and so at most half of the prediction
UNLIKE = 1.3  # requests that are this much longer than the predicted ones say nothing of the server
MOST_ERRORS = 0.05
# Marks of a stage whose throughput may be low for another reason than the server's speed.
NOT_THE_SERVER = ("generator", "worker_lost", "interrupted", "server_disrupted", "not_drained")


class Band(NamedTuple):
    """The two edges of a predicted range, each as tokens per second and mean milliseconds."""

    slow: list[tuple[float, float]]
    fast: list[tuple[float, float]]


def prediction_of(result: Result) -> Prediction | None:
    prediction = Prediction.of(result.run.context)
    return prediction if prediction and prediction.curve else None


def band_of(result: Result, metric: str) -> Band | None:
    """None for a metric that is not predicted under load."""
    prediction = prediction_of(result)
    if not prediction or metric not in ("tpot", "latency"):
        return None
    tokens, band = prediction.output_tokens or prediction.prompt_tokens, Band([], [])
    for point in prediction.curve:
        rates, tpot = point.requests_per_s, point.tpot_ms
        for edge, rate, tpot_ms in ((band.slow, rates.low, tpot.high), (band.fast, rates.high, tpot.low)):
            if rate > 0:
                edge.append((rate * tokens, tpot_ms if metric == "tpot" else 1000 * point.in_flight / rate))
    # A lighter load than one request in each replica is no faster.
    return Band(*([(0, edge[0][1]), *edge] for edge in band)) if all(band) else None


def slowness_note(result: Result) -> str | None:
    """Said only if most of the stages that can be compared are far below the range."""
    prediction, server = prediction_of(result), RunContext.of(result).server
    if not prediction or (server and server.autoscaled):
        return None
    compared = [
        (stage.throughput.requests_per_s / least, least, stage)
        for stage in result.stages
        if _is_comparable(stage, prediction) and (least := _least_rate(prediction, stage.mean_concurrency))
    ]
    slow = [each for each in compared if each[0] < 1 / FAR_SLOWER]
    if 2 * len(slow) <= len(compared):
        return None
    _, least, stage = min(slow, key=lambda each: each[0])
    return (
        f"The server was far slower than predicted. At {stage.load} it finished "
        f"{stage.throughput.requests_per_s:,.2f} requests/s, and the bottom of the predicted range is {least:,.2f}. "
        "Look in its log for preemptions or a slow fallback kernel, and check that it has the planned GPUs to "
        "itself. The prediction may also be wrong."
    )


def _is_comparable(stage: StageResult, prediction: Prediction) -> bool:
    done = stage.requests.succeeded
    return (
        done > 0
        and stage.error_rate <= MOST_ERRORS
        and stage.prompt_tokens / done <= UNLIKE * prediction.prompt_tokens + 64  # for a chat template
        and stage.output_tokens / done <= UNLIKE * prediction.output_tokens
        and not any(mark.kind.startswith(NOT_THE_SERVER) for mark in stage.marks)
    )


def _least_rate(prediction: Prediction, in_flight: float) -> float:
    """The bottom of the range. Beyond the curve's end, requests only wait."""
    points = [(0.0, 0.0), *((point.in_flight, point.requests_per_s.low) for point in prediction.curve)]
    for (before, rate_before), (after, rate_after) in itertools.pairwise(points):
        if before <= in_flight < after:
            return rate_before + (rate_after - rate_before) * (in_flight - before) / (after - before)
    return points[-1][1] if math.isfinite(in_flight) else 0
