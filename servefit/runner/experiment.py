"""What `servefit run` will try and in which order. All of it is checked before anything is created."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from pulumi import automation

from servefit.problems import Diagnostics, InputError, Problem
from servefit.report.loaded import LoadedResult, read_path
from servefit.report.text import plain, usd
from servefit.runner.budget import Estimate, Meter, estimate_run, total_of
from servefit.runner.project import Project, cause_of
from servefit.runner.trials import Trial, config_file, describes
from servefit.runner.variants import MACHINE_KEY, Axis, Variant, combine, name_of
from servefit.spec.stack import Spec

NO_TEST = Problem(
    "loadTest",
    "no test would run by itself, so there is nothing to collect. Add one, or use `pulumi up`.",
    code="no-load-test",
)
NO_PLAN = Problem(
    "inference.model",
    "only Pulumi can decrypt the token for this model, so this run's time and cost are unknown, and an "
    "earlier result is not reused. Set HF_TOKEN in the environment to have it planned first.",
    code="not-planned",
)


@dataclass
class Experiment:
    trials: list[Trial] = field(default_factory=list)  # those still to run, in order
    reused: list[LoadedResult] = field(default_factory=list)  # the current results of the others
    skipped: dict[str, str] = field(default_factory=dict)  # the cause, by variant


def plan_experiment(
    project: Project, stacks: Sequence[str], axes_of: Callable[[str], Sequence[Axis]], reuse: bool = True
) -> Experiment:
    """Needs no Pulumi. Raises one InputError with the problems of every stack."""
    diagnostics, experiment, names = Diagnostics(), Experiment(), list[str]()
    for stack in dict.fromkeys(stacks):
        try:
            spec = project.spec(stack)
            variants = combine(axes_of(stack))
            _check_swappable(spec, variants)
            names += [name_of(stack, variant) for variant in variants]
            trials = _plan_variants(project, stack, variants, diagnostics, experiment.skipped)
            for trial in _in_order(_without_repeats(trials, experiment.skipped)):
                if reuse and trial.changes and (loaded := _current_result(project, trial)):
                    experiment.reused.append(loaded)
                else:
                    experiment.trials.append(trial)
        except InputError as error:
            diagnostics.problems += _named(stack, error.problems)
    for name in dict.fromkeys(name for name in names if names.count(name) > 1):
        diagnostics.error(
            name, f"two of these runs would share results/{name}. Name each once.", code="repeated-run"
        )
    diagnostics.raise_errors()
    return experiment


def by_stack(trials: Iterable[Trial]) -> list[list[Trial]]:
    return [list(group) for _, group in itertools.groupby(trials, lambda trial: trial.stack)]


def time_and_cost(trials: Iterable[Trial]) -> tuple[Estimate, Estimate]:
    return total_of([trial.estimate for trial in group] for group in by_stack(trials))


def check_limit(trials: Sequence[Trial], meter: Meter) -> None:
    if meter.max_usd is None or not trials:
        return
    if unpriced := [trial for trial in trials if trial.estimate.usd_hour is None]:
        remedy = "Give it under `catalog.prices`." if unpriced[0].settings_hash else str(NO_PLAN)
        message = f"the price of {unpriced[0].name} is unknown, so the limit cannot be kept. {remedy}"
        raise InputError.at("--max-usd", message, code="unknown-price")
    cheapest = min(trials, key=lambda trial: meter.highest_total_with(trial.estimate))
    if not meter.allows(cheapest.estimate):
        most = usd(meter.highest_total_with(cheapest.estimate))
        message = (
            f"no run could start: even {cheapest.name} could cost {most} if every step is slow. Raise it."
        )
        raise InputError.at("--max-usd", message, code="over-price-limit")


def preview(project: Project, trials: Sequence[Trial], meter: Meter, say: Callable[[str], None]) -> None:
    """Finds what only Pulumi can: a missing secret, tool, login or quota. It creates stacks that are new."""
    diagnostics = Diagnostics()
    # A preview takes seconds, so the first run on each pool stands for the others.
    firsts: dict[object, Trial] = {}
    for trial in trials:
        firsts.setdefault((trial.stack, trial.estimate.pool if trial.settings_hash else trial.name), trial)
    for trial in firsts.values():
        if project.command.signals:
            return
        say(f"Checking {trial.name}")
        try:
            state = project.state(trial.stack)
            if state is None:
                project.pulumi("stack", "init", trial.stack, "--no-select")
            elif state.resources and (cause := must_be_down(trial, meter)):
                diagnostics.error(trial.stack, cause, code="stack-is-up")
                continue
            with config_file(project, trial) as file:
                project.pulumi("preview", "--stack", trial.stack, *(["--config-file", file] if file else []))
        except automation.CommandError as error:
            diagnostics.error(trial.name, cause_of(error), code="pulumi-failed")
    if diagnostics.problems and not project.command.signals:
        raise InputError(*dict.fromkeys(diagnostics.problems))


def must_be_down(trial: Trial, meter: Meter) -> str | None:
    """Why the trial cannot use a stack that has resources, since `run` never destroys such a stack."""
    if not trial.changes and meter.max_usd is None:
        return None
    why = "an experiment would replace its server" if trial.changes else "--max-usd could not destroy it"
    return (
        f"is up already, and {why}. "
        f"Run `pulumi destroy --stack {trial.stack}` first, or copy its file to a new stack's."
    )


def _check_swappable(spec: Spec, variants: Sequence[Variant]) -> None:
    swaps = any(setting.key == MACHINE_KEY for variant in variants for setting in variant)
    if swaps and (spec.cluster.is_local or spec.inference.endpoint or spec.resource.existing_pool):
        raise InputError.at(
            MACHINE_KEY, "this stack has no GPU pool of its own to swap.", code="no-pool-to-swap"
        )


def _plan_variants(
    project: Project,
    stack: str,
    variants: Sequence[Variant],
    diagnostics: Diagnostics,
    skipped: dict[str, str],
) -> list[Trial]:
    """A refused combination is skipped. A value that is never accepted, for more than a misfit, is an error."""
    trials, errors = {}, {}
    for variant in variants:
        varied = tuple(setting.key for setting in variant)
        trial = Trial(name_of(stack, variant), stack, project.changes(stack, variant), varied)
        try:
            trials[variant] = _planned(project, trial)
        except InputError as raised:
            errors[variant] = raised
    invalid = [variant for variant, error in errors.items() if error.exit_status == 2]
    accepted = {setting for variant in variants if variant not in invalid for setting in variant}
    fatal = [variant for variant in invalid if not variant or not accepted.issuperset(variant)]
    told: set[Problem] = set()
    for variant, error in errors.items():
        name = name_of(stack, variant)
        if variant in fatal or not (trials or fatal):
            diagnostics.problems += _named(name, [each for each in error.problems if each not in told])
            told.update(error.problems)
        else:
            # The lines after the first give advice.
            skipped[name] = " ".join(str(each).partition("\n")[0] for each in error.problems)
    return list(trials.values())


def _planned(project: Project, trial: Trial) -> Trial:
    spec = project.spec(trial.stack, trial.changes)
    if not spec.load_test or not spec.load_test.autostart:
        raise InputError(NO_TEST)
    try:
        plan = project.plan(trial.stack, changes=trial.changes)
    except InputError as error:
        if spec.hf_token and [problem.path for problem in error.problems] == [NO_PLAN.path]:
            return replace(trial, warnings=(NO_PLAN,))
        raise
    assert plan.run
    return replace(
        trial,
        estimate=estimate_run(plan),
        server_revision=plan.server.revision,
        settings_hash=plan.run.settings_hash,
        warnings=plan.warnings,
    )


def _without_repeats(trials: Sequence[Trial], skipped: dict[str, str]) -> list[Trial]:
    """Pulumi would not run a test again whose settings are the same."""
    firsts: dict[str, Trial] = {}
    for trial in trials:
        if (first := firsts.setdefault(trial.settings_hash or trial.name, trial)) is not trial:
            skipped[trial.name] = f"it has the same server and load test as {first.name}."
    return list(firsts.values())


def _in_order(trials: Sequence[Trial]) -> list[Trial]:
    """As they were given, except that runs on one pool follow each other, and so do those of one server."""
    pools, servers = [trial.estimate.pool for trial in trials], [trial.server_revision for trial in trials]
    return sorted(
        trials, key=lambda trial: (pools.index(trial.estimate.pool), servers.index(trial.server_revision))
    )


def _current_result(project: Project, trial: Trial) -> LoadedResult | None:
    with contextlib.suppress(InputError):
        loaded = read_path(project.results_folder(trial.name))
        if loaded.result.run.status == "completed" and describes(project, trial, loaded):
            return loaded
    return None


def _named(name: str, problems: Iterable[Problem]) -> list[Problem]:
    name = plain(name)
    return [each if each.path == name else replace(each, path=f"{name}: {each.path}") for each in problems]
