"""Writes a run's files as it goes: the result, the timeline and a row for each request."""

import itertools
import math
from collections import Counter, defaultdict
from typing import NamedTuple

from ..result import RESULT_FILE, Result
from ..store import REQUESTS_FILE, TIMELINE_FILE, RunStore, Second, StoreError, to_csv
from ..worker.messages import UNFINISHED, Row
from .access import Access
from .loop import in_thread, say
from .server_metrics import GAUGES, Sample

PART_ROWS = 10_000
TIMES = ("ttft", "first_answer", "tpot", "latency")
COUNTS = ("prompt_tokens", "cached_tokens", "asked_tokens", "output_tokens")
HEADER = (
    "worker",
    "sent_s",
    "intended_s",
    "warmup",
    "outcome",
    *(f"{name}_ms" for name in TIMES),
    *COUNTS,
    "turn",
)


class _StageStart(NamedTuple):
    stage: int
    started_at: float
    second: int  # on the clock of the stages that handed their load to one another
    samples: dict[int, Sample]


class Records:
    """Once the run has begun, a failed write does not end it: the GPUs' time is already paid for."""

    def __init__(self, out: str | None, result: Result, access: Access) -> None:
        self._store = RunStore(out, result.run.id) if out else None
        self.problem: str | None = None
        # Up to the last time that the server was emptied.
        self._timeline = to_csv([list(Second.model_fields)])
        self._starts: list[_StageStart] = []  # these two since then
        self._seconds: defaultdict[int, Counter[str]] = defaultdict(Counter)
        self._lines: list[str] = []
        self._part = 0
        if store := self._store:
            result.run.location = store.location
            access.patiently(lambda: store.begin(result))  # one of a service's servers may lag behind another

    def begin_stage(self, stage: int, started_at: float, takes_over: bool) -> None:
        """A stage that takes over a load also ends requests whose tokens belong in the last stage's seconds."""
        if not takes_over:
            self._timeline += self._latest_timeline()
            self._starts.clear()
            self._seconds.clear()
        second = round(started_at - self._starts[0].started_at) if self._starts else 0
        self._starts.append(_StageStart(stage, started_at, second, {}))

    def add(self, stage: int, worker: int, row: Row) -> None:
        if not self._store:
            return
        self._add_to_timeline(row)
        times = (
            None if (seconds := getattr(row, name)) is None else round(seconds * 1000, 3) for name in TIMES
        )
        starts = (None if seconds is None else round(seconds, 6) for seconds in (row.sent, row.intended))
        counts = (None if row.cause else getattr(row, name) for name in COUNTS)
        cells = (worker, *starts, int(row.warmup), row.cause or "ok", *times, *counts, row.turn or 1)
        self._lines.append(to_csv([cells]))
        if len(self._lines) >= PART_ROWS:
            self._write_part(stage)

    def end_stage(self, stage: int, samples: dict[int, Sample]) -> None:
        if self._lines:
            self._write_part(stage)
        self._starts[-1].samples.update(samples)
        self._write(TIMELINE_FILE, self._timeline + self._latest_timeline())
        self._part = 0

    def _latest_timeline(self) -> str:
        rows, in_flight = [], 0
        for start, following in itertools.zip_longest(self._starts, self._starts[1:]):
            last = max([*self._seconds, *(start.second + second for second in start.samples)], default=-1)
            for second in range((following.second if following else last + 1) - start.second):
                counts = self._seconds[start.second + second]
                in_flight += counts["sent"] - counts["succeeded"] - counts["failed"] - counts[UNFINISHED]
                unix_time = round(start.started_at + second, 3)
                row = Second(stage=start.stage, second=second, unix_time=unix_time, in_flight=in_flight)
                row.sent, row.succeeded, row.failed = counts["sent"], counts["succeeded"], counts["failed"]
                row.output_tokens = counts["millitokens"] / 1000
                row.ttft_mean_ms = counts["ttft_us"] // counts["firsts"] / 1000 if counts["firsts"] else None
                sample = start.samples.get(second, {})
                gauges = {name: round(value, 4) for name, value in sample.items() if name in GAUGES}
                rows.append(list((row.model_dump() | gauges).values()))
        return to_csv(rows)

    def save(self, result: Result) -> bool:
        if self._store:
            result.run.location = self._store.location  # a later run may have moved this one
        saved = self._write(RESULT_FILE, result.model_dump_json(indent=1))
        if not saved:
            result.verdict.notes.append(f"This result was not stored. {self.problem}")
        return saved

    def _add_to_timeline(self, row: Row) -> None:
        seconds, row = self._seconds, row._replace(sent=max(row.sent + self._starts[-1].second, 0))
        seconds[int(row.sent)]["sent"] += 1
        seconds[int(row.end)][
            UNFINISHED if row.cause == UNFINISHED else "failed" if row.cause else "succeeded"
        ] += 1
        if row.cause:
            return
        first, last = row.sent + (row.ttft or 0), row.sent + (row.last_token or row.latency)
        if row.ttft is not None:
            seconds[int(first)].update(firsts=1, ttft_us=round(row.ttft * 1e6))
        for second in range(int(first), math.floor(last) + 1):
            share = (min(last, second + 1) - max(first, second)) / (last - first) if last > first else 1
            seconds[second]["millitokens"] += round(1000 * share * row.output_tokens)

    def _write_part(self, stage: int) -> None:
        self._write(
            REQUESTS_FILE.format(stage=stage, part=self._part), to_csv([HEADER]) + "".join(self._lines)
        )
        self._lines, self._part = [], self._part + 1

    def _write(self, name: str, text: str) -> bool:
        try:
            if store := self._store:
                in_thread(lambda: store.write(name, text))
        except StoreError as error:
            self.problem = error.cause[:500]
            say(error.cause)
            return False
        return True
