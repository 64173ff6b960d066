"""One worker's part of a stage: when its users start, and when its requests are due. Pure."""

import itertools
import random
from collections.abc import Iterator, Sequence

from ..config.stages import Stage
from ..config.workload import Workload

ROUNDING_S = 1e-9


def user_starts(stage: Stage, workload: Workload, worker: int, workers: int) -> list[float]:
    spawn_rate = workload.spawn_rate(stage)
    return [user / spawn_rate for user in range(worker, stage.users or 0, workers)]


def request_quota(stage: Stage, worker: int, workers: int) -> int | None:
    """Returns this worker's requests in a closed loop, where they are dealt out to the users in turn."""
    if not (stage.requests and stage.users):
        return None
    each, extra = divmod(stage.requests, stage.users)
    return sum(each + (user < extra) for user in range(worker, stage.users, workers))


def arrivals(
    stage: Stage, workload: Workload, seed: str, worker: int, workers: int, pattern: Sequence[float] = ()
) -> Iterator[float]:
    """Yields this worker's turns of the times that all workers draw, so their number changes nothing."""
    return itertools.islice(_all_arrivals(stage, workload, seed, pattern), worker, None, workers)


def _all_arrivals(stage: Stage, workload: Workload, seed: str, pattern: Sequence[float]) -> Iterator[float]:
    rate, warmup_s, counted = stage.rate or 1.0, workload.warmup_s(stage), 0
    if stage.arrivals == "constant":
        times: Iterator[float] = (number / rate for number in itertools.count())
    else:
        # Each round is the same, so a window of whole rounds holds the same requests wherever it opens.
        size = len(pattern) or round(workload.arrival_round_s(stage) * rate)
        times = (
            (done + share) * size / rate
            for done in itertools.count()
            for share in pattern or _scattered(size, seed)
        )
    for due in times:
        if due + ROUNDING_S >= warmup_s + stage.sending_limit_s or counted == stage.requests:
            return
        counted += due >= warmup_s
        yield due


def _scattered(count: int, seed: str) -> Iterator[float]:
    """Yields zero, then uniform points up to 1 in order: a Poisson process whose number of arrivals is known."""
    rng, left = random.Random(seed), 1.0
    yield 0.0
    for to_come in range(count - 1, 0, -1):
        left *= rng.random() ** (1 / to_come)
        yield 1 - left
