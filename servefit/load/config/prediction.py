"""The speed that a stack's plan predicted. It is stored with results, so its fields are a file format."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..result import Record


class Range(NamedTuple):
    low: float
    likely: float
    high: float


class PredictedPoint(Record):
    """Means, with a constant number of requests in the server."""

    in_flight: float
    requests_per_s: Range
    tpot_ms: Range


class Prediction(Record):
    """Of all replicas together. It is never a measurement, and no verdict rests on it."""

    prompt_tokens: float  # these two are the means of a request
    output_tokens: float
    users: Range  # these two are the most that is sustained within the targets
    rate: Range
    limit: str  # what sets that capacity, as a clause
    doubts: list[str] = []
    curve: list[PredictedPoint] = []  # from one request in each replica to the most that can run

    @classmethod
    def of(cls, context: Mapping[str, Any]) -> "Prediction | None":
        """From the context of a run's settings or result."""
        return cls.model_validate(stored) if (stored := context.get("prediction")) else None
