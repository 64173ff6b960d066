"""Runs the stages and the search, on workers that are ready."""

import contextlib
import itertools
import time
from collections.abc import Iterable, Iterator

from gevent.event import Event
from gevent.queue import Empty

from ..config.errors import RunFailed, printable
from ..config.prediction import Prediction
from ..config.settings import RunSettings
from ..config.stages import WINDOW_CAP_S, Stage
from ..config.summary import token_rate
from ..config.workload import DRAIN_CAP_S, LEAST_WINDOW_S
from ..result import Mark, Result, StageResult
from ..worker.messages import MANUAL_STAGE, Report, Row
from . import drain
from .access import Access
from .judge import check_targets, give_verdict, shrink
from .live import Live
from .loop import in_slices, say, yield_to_loop
from .marks import generator_marks, shortfall_marks, stage_marks
from .readiness import Prepared
from .records import Records
from .sampler import Sampler
from .search import Searcher, Step, listed_step
from .stage_stats import StageStats
from .steady_state import SteadyStateDetector
from .watcher import Watcher
from .workers import WorkerPool

HALT_WITHIN_S = 3.0
SAY_EVERY_S = 15.0
DECIDE_EVERY_S = 0.5
PING = Stage(users=1, requests=1, warmup="0s")
PING_EVERY_S = 0.5


class StageRunner:
    def __init__(
        self,
        settings: RunSettings,
        watcher: Watcher | None,
        workers: WorkerPool,
        live: Live,
        prepared: Prepared,
        interrupted: Event,
    ) -> None:
        self._settings, self._workload, self._watcher = settings, prepared.workload, watcher
        self._workers, self._live, self._prepared, self._interrupted = workers, live, prepared, interrupted
        search = self._workload.search
        self._searcher = Searcher(self._workload, Prediction.of(settings.context)) if search else None
        self._any_success = self._halted = self._may_be_busy = self._load_is_on = False
        self._ping_indexes = itertools.count(MANUAL_STAGE - 1, -1)
        self._ping_until = 0.0

    def follow_page(self) -> None:
        """Show what the users that the web page starts are measuring, until interrupted."""
        in_flight = {}
        while not self._interrupted.is_set():
            with contextlib.suppress(Empty):
                worker, report = self._workers.reports.get(timeout=0.2)
                in_flight[worker] = report.in_flight
                self._live.show(MANUAL_STAGE, sum(in_flight.get(each, 0) for each in self._workers.members))
                for row in self._rows(report):
                    self._live.add(row)

    def run(self, result: Result, access: Access) -> None:
        """Fills in the result, and stores it after each stage and at any end."""
        records = Records(self._settings.out, result, access)
        try:
            for step in self._steps():
                if self._interrupted.is_set():
                    break
                self._run_stage(step, result, records)
                self._save(result, records)
            if not self._interrupted.is_set() and not self._any_success:
                raise RunFailed("No request was sent in any stage; lengthen them.")
            result.run.status = "interrupted" if self._interrupted.is_set() else "completed"
        except Exception as error:
            result.run.status, result.run.failure = "failed", str(error)[:2000]
            raise
        finally:
            if self._load_is_on:
                self._workers.halt()
            result.run.finished_at = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
            saved = self._save(result, records)
        if not saved:
            raise RunFailed(records.problem or "")

    def _steps(self) -> Iterator[Step]:
        yield from (listed_step(stage, self._workload) for stage in self._workload.stages)
        while self._searcher and (step := self._searcher.next_step()):
            yield step

    def _save(self, result: Result, records: Records) -> bool:
        notes = self._prepared.notes + (
            [f"Some files are missing. {records.problem}"] if records.problem else []
        )
        result.verdict = give_verdict(
            result, self._workload, self._searcher.outcome() if self._searcher else None, notes
        )
        shrink(result)
        return records.save(result)

    def _run_stage(self, step: Step, result: Result, records: Records) -> None:
        index, stage = len(result.stages), step.stage
        if self._watcher and not self._load_is_on:
            self._watcher.disruptions()
        if not self._workers.members:
            raise RunFailed("Every worker was lost.")
        drained = not self._may_be_busy or self._drain(result.stages)
        if self._interrupted.is_set():
            return
        say(f"Stage {index + 1}: {stage.load}, {_extent(step)}")
        pattern = step.pattern(result.run.seed, yield_to_loop)
        sampler = Sampler(self._settings, self._watcher)
        started_at = time.time()
        records.begin_stage(index, started_at, self._load_is_on)
        stats, lost = self._gather(index, step, pattern, result.run.streamed, records)

        outcome = stats.result()
        outcome.searched, outcome.started_at = step.searched, round(started_at, 3)
        outcome.server, reset = sampler.stop(outcome.warmup_s, outcome.warmup_s + outcome.duration_s)
        self._note(sampler.problems)
        check_targets(outcome, self._workload.slo, stats.growth())
        outcome.marks = list(self._marks(outcome, stage, stats, lost, reset))
        sampler.describe_replicas(outcome)
        if not drained:
            message = f"the server was still slow or failing {DRAIN_CAP_S:g}s after the last stage"
            outcome.marks.append(Mark(kind="not_drained", message=message))
        self._may_be_busy = drain.may_be_busy(outcome, set(stats.samples))
        self._ping_until = time.monotonic() + DRAIN_CAP_S
        cut_off = any(mark.kind == "interrupted" for mark in outcome.marks)
        if cut_off and not outcome.requests.succeeded + outcome.requests.failed:
            return
        result.stages.append(outcome)
        records.end_stage(index, sampler.by_second)
        say(_progress(outcome, result.run.embeds))
        self._any_success |= stats.any_success
        if not cut_off and not self._any_success and (outcome.requests.counted or stats.samples):
            raise RunFailed(self._why_none_succeeded(outcome, stats, lost))
        if step.searched and self._searcher and not cut_off:
            if not outcome.met and outcome.error_rate and (cause := self._why_dead(result.stages)):
                self._searcher.give_up(outcome)
                message = f"the server failed at {outcome.load} and did not recover ({cause})"
                outcome.marks.append(Mark(kind="server_disrupted", message=message))
                known = self._watcher and self._watcher.failure()
                raise RunFailed(f"The search found no limit: {message}. {known or 'See its log.'}")
            self._searcher.learn(outcome)

    def _drain(self, stages: list[StageResult]) -> bool:
        """Whether the server came to rest."""
        say("Waiting for the server to finish the last stage's requests")
        return any(drain.is_idle(ping, stages) for ping in self._pings())

    def _why_dead(self, stages: list[StageResult]) -> str | None:
        """A server that only sheds load answers again once the load is gone. This also drains it."""
        pings = []
        for ping in self._pings():
            pings.append(ping)
            if drain.is_idle(ping, stages):
                self._may_be_busy = False
                return None
            if drain.is_dead(pings):
                break
        else:
            if self._interrupted.is_set() or not pings or not all(ping.cause for ping in pings):
                return None
        return f"{pings[-1].cause}: {pings[-1].detail or 'no reply'}"

    def _pings(self) -> Iterator[Row]:
        """Single requests, one after another, that are in no stage."""
        while (left := self._ping_until - time.monotonic()) > 0 and not self._interrupted.is_set():
            index = next(self._ping_indexes)
            if not (members := self._workers.start(index, PING, stop_timeout=left)):
                return
            rows = [
                row
                for _, report in self._reports(index, set(members), left + HALT_WITHIN_S)
                for row in self._rows(report)
            ]
            if not self._halted:
                yield from rows
            self._interrupted.wait(PING_EVERY_S)

    def _note(self, problems: Iterable[str]) -> None:
        for problem in problems:
            if problem not in self._prepared.notes:
                self._prepared.notes.append(problem)
                say(f"  {problem}")

    def _gather(
        self, index: int, step: Step, pattern: list[float], streamed: bool, records: Records
    ) -> tuple[StageStats, int]:
        """Runs the stage. Also gives the number of workers that were lost."""
        workload, stage = self._workload, step.stage
        stats = StageStats(index, stage, workload, streamed)
        stats.lengths_were_even = not self._prepared.shares_prefixes  # such a file is sent in its own order
        detector = SteadyStateDetector(
            step, workload, stats, self._searcher.has_told_enough if self._searcher else None
        )
        # If the stage is cut off before it has settled, its opening is all that there is to keep.
        unwarmed = stage.model_copy(update={"warmup": 0.0})
        opening = (
            StageStats(index, unwarmed, workload, streamed) if workload.warms_up_by_itself(stage) else None
        )
        began = time.monotonic()
        members = self._workers.start(index, stage, pattern=pattern, takes_over=self._load_is_on)
        self._load_is_on = False
        working, say_at, decide_at, ended = set(members), SAY_EVERY_S, 0.0, 0
        for worker, report in self._reports(index, working, workload.stage_limit_s(stage)):
            if report.elapsed_s > stats.opens:
                opening = None
            stats.add_report(worker, report)
            self._note(report.notes)
            if opening:
                opening.add_report(worker, report)
            for row in self._rows(report):
                stats.add(row)
                detector.add(row)
                if opening:
                    opening.add(row._replace(warmup=False, share=1.0))
                records.add(index, members.index(worker), row)
                self._live.add(row)
            ended += len(report.rows)
            self._live.show(index, stats.in_flight)
            if (now := time.monotonic() - began) >= decide_at and not self._halted:
                decide_at = now + DECIDE_EVERY_S
                self._steer(detector, stats, members, now)
            if now >= say_at and report.stopped_sending_at is None:
                say_at += SAY_EVERY_S
                doing = "warming up" if now < stats.opens else f"{stats.in_flight:,} in flight"
                say(f"  {now:.0f}s: {ended:,} requests ended, {doing}")
        if working:
            self._load_is_on = False
        stats.is_open_ended = self._load_is_on
        return opening or stats, len(working)

    def _steer(
        self, detector: SteadyStateDetector, stats: StageStats, members: list[str], now: float
    ) -> None:
        decision = detector.decide(now)
        if decision == "moved":
            self._workers.move_window(members, stats.opens, stats.stops)
        elif decision == "hand over":
            self._workers.hand_over(members)
            self._load_is_on = True

    def _reports(self, index: int, working: set[str], limit_s: float) -> Iterator[tuple[str, Report]]:
        """Yields reports until each worker has sent its last, or is lost and so stays in `working`."""
        self._halted, deadline = False, time.monotonic() + limit_s
        while working.intersection(self._workers.members) and time.monotonic() < deadline:
            if self._interrupted.is_set() and not self._halted:
                self._halted, deadline = True, time.monotonic() + HALT_WITHIN_S
                self._workers.halt()
            try:
                worker, report = self._workers.reports.get(timeout=0.2)
            except Empty:
                continue
            if report.stage == index and worker in working:
                if report.stopped_sending_at is not None:
                    working.remove(worker)
                yield worker, report
        if working:
            self._workers.halt()

    def _rows(self, report: Report) -> Iterator[Row]:
        count = self._prepared.count_tokens
        for row in in_slices(report.rows):
            yield row._replace(output_tokens=max(count(row.text), 1)) if count and row.text else row

    def _marks(
        self, outcome: StageResult, stage: Stage, stats: StageStats, lost: int, reset: bool
    ) -> Iterator[Mark]:
        if self._halted:
            yield Mark(kind="interrupted", message="it was interrupted")
        else:
            yield from shortfall_marks(
                outcome, stage, any(each.fell_behind for each in stats.latest.values())
            )
        if not self._halted and not lost:
            yield from stage_marks(outcome, stage, self._workload, stats, self._prepared.shares_prefixes)
        if lost:
            yield Mark(
                kind="worker_lost", message=f"{lost} of the workers were lost, with their part of the load"
            )
        yield from generator_marks(outcome, self._workload.slo)
        events = self._watcher.disruptions() if self._watcher else []
        if reset and not events:
            events = ["the server's counters began again: it restarted, or several servers share its address"]
        if "refused" in stats.samples and not events:
            events = ["the server refused connections: it went down or restarted"]
        if events:
            yield Mark(kind="server_disrupted", message=printable("; ".join(events)))

    def _why_none_succeeded(self, outcome: StageResult, stats: StageStats, lost: int) -> str:
        causes = [(failure.cause, failure.sample) for failure in outcome.failures] or list(
            stats.samples.items()
        )
        if causes:
            cause = "Every request failed, with " + "; ".join(f"{name}: {text}" for name, text in causes[:2])
        elif lost:
            cause = "The workers were lost before any request ended"
        else:
            cause = (
                f"{' or '.join(outcome.cut_off) or 'stopTimeout'} cut off every request; allow them more time"
            )
        known = self._watcher and self._watcher.failure()
        return f"{cause.rstrip('.')}. {known or ''}"


def _extent(step: Step) -> str:
    stage = step.stage
    if step.probe:
        return "a probe"
    if stage.replay:
        return f"up to {stage.duration:,.0f}s"
    if stage.runs_until_sure:
        return f"{LEAST_WINDOW_S:g}s to {WINDOW_CAP_S:g}s"
    return f"{stage.requests:,} requests" if stage.requests else f"{stage.duration:g}s"


def _progress(stage: StageResult, embeds: bool) -> str:
    requests, ending = stage.requests, {None: "", True: ", targets met", False: ", targets missed"}[stage.met]
    return (
        f"  {requests.succeeded:,} succeeded, {requests.errors:,} failed, {token_rate(stage, embeds)}{ending}"
    )
