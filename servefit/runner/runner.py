"""Up, collect and destroy, stack by stack."""

import contextlib
import shlex
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pulumi import automation

from servefit.load.store import StoreError
from servefit.plan.deployed import VARIANT_VARIABLE
from servefit.problems import InputError
from servefit.providers import notices
from servefit.report.loaded import LoadedResult
from servefit.report.text import plain, usd
from servefit.report.verdict import verdict_lines
from servefit.runner.budget import Meter
from servefit.runner.collect import from_outputs, keep, left_by_failure
from servefit.runner.experiment import by_stack, must_be_down, time_and_cost
from servefit.runner.progress import Progress
from servefit.runner.project import Project, cause_of
from servefit.runner.state import State
from servefit.runner.trials import Trial, config_file, in_zone

DESTROY_TRIES = 2
LIMIT_REACHED = "--max-usd was reached"


@dataclass(frozen=True)
class LeftUp:
    """A stack that may still bill."""

    stack: str
    reason: str
    resources: list[str]  # empty when the state cannot be read
    remedy: str
    max_usd_hour: float | None = None
    by_design: bool = False  # it was up before the run


@dataclass
class Outcome:
    results: list[LoadedResult] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)  # the cause, by trial
    not_run: list[str] = field(default_factory=list)
    reasons: dict[str, str] = field(default_factory=dict)  # why a trial was not run, by its name
    left_up: list[LeftUp] = field(default_factory=list)

    @property
    def leaked(self) -> bool:
        return any(not each.by_design for each in self.left_up)


class Runner:
    """Use it within `project.command.catching_signals()`. Its `outcome` holds even if `run` raises."""

    def __init__(self, project: Project, meter: Meter, progress: Progress) -> None:
        self._project, self._meter, self._progress = project, meter, progress
        self._say, self._relay = progress.say, progress.relay
        relayed = {"on_output": progress.relay, "on_error": progress.relay}
        self._output: dict[str, Any] = {"suppress_outputs": True, "show_secrets": False, **relayed}
        self._trials: Sequence[Trial] = ()
        self._zones: dict[str, str] = {}  # by pool: where it went after a stock-out
        self._sold_out: dict[str, str] = {}  # by pool: the trial that found it nowhere
        self._notices: dict[notices.NoticeKind, notices.Notice] = {}  # of the last update or destroy
        self.outcome = Outcome()

    def run(self, trials: Sequence[Trial]) -> None:
        self._trials, self.outcome.not_run = trials, [trial.name for trial in trials]
        self._project.command.limit_reached = self._meter.limit_reached
        for of_stack in by_stack(trials):
            # What made one destroy fail, such as a login that has expired, would leave the next stack up too.
            if not self._project.command.stopping and not self.outcome.leaked:
                self._run_stack(of_stack[0].stack, of_stack)
        if self._meter.limit_reached():
            for name in self.outcome.not_run:
                self.outcome.reasons.setdefault(name, LIMIT_REACHED)

    def _run_stack(self, stack: str, trials: list[Trial]) -> None:
        try:
            found = self._project.state(stack) or State({})  # read afresh: the check may be hours old
        except automation.CommandError as error:
            self._fail(trials[0], cause_of(error))
            return
        if found.resources and (cause := must_be_down(trials[0], self._meter)):
            self._fail(trials[0], f"{stack} {cause}")
            return
        ours, started = not found.resources, []
        try:
            for trial in trials:
                if not self._project.command.stopping and self._may_start(trial):
                    started.append(trial)
                    self._try(trial, ours)
        except automation.ConcurrentUpdateError as error:
            self._fail(started[-1], cause_of(error))
            ours = ours and len(started) > 1  # else all that it holds is the other update's
        finally:
            price = max(
                (trial.estimate.usd_hour for trial in started if trial.estimate.usd_hour), default=None
            )
            if ours and started:
                self._destroy(stack, price)
            elif found.resources:
                reason = "it was up before this run, so it was not destroyed"
                left = LeftUp(stack, reason, found.resources, self._remedy(stack), price, by_design=True)
                self.outcome.left_up.append(left)
            self._meter.hold(None)

    def _may_start(self, trial: Trial) -> bool:
        if trial.estimate.pool in self._sold_out:
            reason = f"its machine was sold out for {self._sold_out[trial.estimate.pool]}"
        elif not self._meter.allows(trial.estimate):
            most = usd(self._meter.highest_total_with(trial.estimate))
            reason = f"it could bring the total to {most}, which is above --max-usd"
        else:
            return True
        self.outcome.reasons[trial.name] = reason
        self._say(f"Not starting {trial.name}: {reason}")
        return False

    def _try(self, trial: Trial, may_move: bool) -> None:
        self.outcome.not_run.remove(trial.name)
        self._announce(trial)
        self._meter.hold(trial.estimate)
        try:
            loaded = self._up(trial, may_move)
            # A bucket may still hold the trial before, and the cluster's clock may differ from this one.
            if not loaded or loaded.result.run.id in {each.result.run.id for each in self.outcome.results}:
                self.outcome.failures.setdefault(trial.name, "the stack gave no new `result` output")
                return
            self.outcome.results.append(replace(loaded, name=trial.name))  # in case it cannot be written
            self._say(f"Collecting {trial.name}")
            self.outcome.results[-1] = keep(loaded, self._project.results_folder(trial.name))
        except InputError as error:
            self._fail(trial, str(error))
            return
        except StoreError as error:  # only from `keep`, so there is still a verdict to show
            self._fail(trial, str(error))
        for line in (*verdict_lines(self.outcome.results[-1].result), *self.outcome.results[-1].remarks):
            self._relay(line)

    def _announce(self, trial: Trial) -> None:
        estimate, place = trial.estimate, self._trials.index(trial)
        count = f" ({place + 1} of {len(self._trials)})" if len(self._trials) > 1 else ""
        price = f", at up to {usd(estimate.usd_hour)} an hour" if estimate.usd_hour else ""
        later_s = time_and_cost([trial, *self._pending()])[0].likely - estimate.time_after(None).likely
        step_s = estimate.time_after(self._meter.held).likely
        self._progress.begin(f"Bringing up {trial.name}{price}{count}", step_s, later_s)

    def _pending(self) -> list[Trial]:
        """Those that will start, as far as is known."""
        left = set() if self._project.command.stopping else {*self.outcome.not_run} - {*self.outcome.reasons}
        return [trial for trial in self._trials if trial.name in left and self._meter.allows(trial.estimate)]

    def _up(self, trial: Trial, may_move: bool) -> LoadedResult | None:
        began = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        try:
            done = self._update_where_in_stock(trial) if may_move else self._update(trial)
        except automation.ConcurrentUpdateError:
            raise
        except automation.CommandError as error:
            sold_out = self._notices.get("sold-out")  # a provider's own error does not say why
            cause = plain(sold_out.message) if sold_out else cause_of(error)
            cause = LIMIT_REACHED if self._meter.limit_reached() else cause
            self._fail(trial, "it was interrupted" if self._project.command.signals else cause)
            if sold_out and trial.estimate.pool:
                self._sold_out[trial.estimate.pool] = trial.name
            self._meter.failed()
            # The stack's outputs are still those of the trial before.
            return left_by_failure(self._project, trial.stack, self._state(trial.stack) or State({}), began)
        return from_outputs(trial.stack, done.outputs)

    def _update_where_in_stock(self, trial: Trial) -> automation.UpResult:
        """Only for a stack that the run destroys: one that stays must match its file."""
        pool, untried = trial.estimate.pool or trial.name, None
        attempt = (pool in self._zones and in_zone(self._project, trial, self._zones[pool])) or trial
        while True:
            try:
                return self._update(attempt)
            except automation.CommandError:
                named = list(self._notices["sold-out"].zones) if "sold-out" in self._notices else []
                untried = named if untried is None else [zone for zone in untried if zone in named]
                moved = in_zone(self._project, trial, untried[0]) if untried else None
                anew = replace(trial.estimate, pool=f"{pool} elsewhere")
                if not moved or self._project.command.stopping or not self._meter.allows(anew):
                    raise
                attempt, self._zones[pool] = moved, untried.pop(0)
                self._say(f"Sold out. Trying {trial.name} in {self._zones[pool]}")

    def _update(self, trial: Trial) -> automation.UpResult:
        self._notices, env = {}, {VARIANT_VARIABLE: " ".join(trial.varied)}
        with config_file(self._project, trial) as file, self._listening(trial.stack, env) as stack:
            return stack.up(config_file=file, **self._output)

    @contextlib.contextmanager
    def _listening(self, stack: str, env: Mapping[str, str] = {}) -> Iterator[automation.Stack]:
        """Yield the stack, and afterwards read the notices that its program left."""
        with tempfile.TemporaryDirectory(prefix="servefit-") as folder:
            file = Path(folder, "notices")
            try:
                yield self._project.stack(stack, {**env, notices.VARIABLE: str(file)})
            finally:
                self._notices = notices.read_notices(file)

    def _destroy(self, stack: str, max_usd_hour: float | None) -> None:
        state, cause, self._notices = self._state(stack), "", {}
        half_made = state.half_made if state else []
        for _ in range(DESTROY_TRIES):
            if state and state.is_empty:
                break
            step_s = self._meter.held.destroy.likely if self._meter.held else 0
            self._progress.begin(f"Destroying {stack}", step_s, time_and_cost(self._pending())[0].likely)
            try:
                with self._listening(stack) as selected:
                    # One stubborn resource must not keep the GPUs.
                    selected.destroy(continue_on_error=True, **self._output)
                state = State({})
            except automation.CommandError as error:
                state, cause = self._state(stack), cause_of(error)
        if not state or state.resources:
            reason, left = f"its destroy failed: {cause}", state.resources if state else []
            self.outcome.left_up.append(LeftUp(stack, reason, left, self._remedy(stack, cause), max_usd_hour))
        if "not-confirmed" in self._notices:
            self._say(f"{stack} is destroyed, but the cloud has not confirmed that nothing is left")
        if half_made and "nothing-left" in self._notices:
            self._say(f"Pulumi was killed while creating {', '.join(half_made)}. No cluster or pool is left")
        elif half_made:
            reason = "Pulumi was killed while creating these, so a destroy cannot know of them"
            remedy = "Look for them in the cloud's console, and delete them there."
            self.outcome.left_up.append(LeftUp(stack, reason, half_made, remedy))

    def _state(self, stack: str) -> State | None:
        try:
            return self._project.state(stack)
        except automation.CommandError:
            return None

    def _fail(self, trial: Trial, cause: str) -> None:
        self.outcome.failures[trial.name] = cause
        self.outcome.not_run = [name for name in self.outcome.not_run if name != trial.name]

    def _remedy(self, stack: str, cause: str = "") -> str:
        where = shlex.join(["--stack", stack, "--cwd", str(self._project.root)])
        forget = "PULUMI_K8S_DELETE_UNREACHABLE=true " if "unreachable" in cause else ""
        return f"To end it:  {forget}pulumi destroy {where}\nIf it is locked, first:  pulumi cancel {where}"
