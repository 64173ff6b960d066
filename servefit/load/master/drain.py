"""Tells from single requests whether the server is alive, and has finished the last stage's work. Pure."""

import math

from ..result import StageResult
from ..worker.messages import Row

ABANDONED = {"timeout", "stalled", "endless"}  # the server may still be working on these
DEAD_AFTER_FAILURES = 5
BUSY_CAUSES = {"http_429", "grpc_resource_exhausted"}  # only a server that is alive says so
SLOWER = 1.5
SLACK_MS = {"ttft": 100.0, "tpot": 5.0, "latency": 100.0}


def may_be_busy(stage: StageResult, causes: set[str]) -> bool:
    """A stage waits for its replies, so only requests that were given up can outlast it."""
    return bool(stage.requests.unfinished or causes & ABANDONED)


def is_idle(ping: Row, stages: list[StageResult]) -> bool:
    """Whether a single request was about as fast as the requests of the fastest stage."""
    if ping.cause:
        return False
    for metric in ("latency",) if ping.ttft is None else ("ttft", "tpot"):
        usual = min((getattr(stage, f"{metric}_ms").p90 or math.inf for stage in stages), default=math.inf)
        if (getattr(ping, metric) or 0) * 1000 > SLOWER * usual + SLACK_MS[metric]:
            return False
    return True


def is_dead(pings: list[Row]) -> bool:
    recent = pings[-DEAD_AFTER_FAILURES:]
    return len(recent) == DEAD_AFTER_FAILURES and all(p.cause and p.cause not in BUSY_CAUSES for p in recent)
