"""Whether a run may pass a CI job: against a baseline, and against the load that it must sustain. Pure."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from servefit.load.result import MOST_UNCERTAINTY
from servefit.problems import InputError, Problem
from servefit.report.cost import full_stages, kept_its_rate, measured_capacity, was_sustained
from servefit.report.differences import differing_keys, request_shape, server_settings
from servefit.report.loaded import LoadedResult
from servefit.report.regression import CAPACITY, Change, changes
from servefit.report.repeat import rate_command
from servefit.report.text import counted, plain, rate_text
from servefit.report.verdict import limit_not_reached
from servefit.report.workload import loads_text

DEFAULT_MAX_REGRESSION = 0.1
SAMPLE_TOLERANCE = 0.05  # the number of prompts sampled from a large file varies with the seed


@dataclass(frozen=True)
class Rules:
    baseline: LoadedResult | None = None
    max_regression: float = DEFAULT_MAX_REGRESSION
    rate: float | None = None
    users: int | None = None


@dataclass(frozen=True)
class Gate:
    rules: Rules
    failures: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return not self.failures

    @property
    def headline(self) -> str:
        if self.failures:
            return f"The gate failed. {self.failures[0]}"
        rules = self.rules
        loads = [rules.rate and rate_text(rules.rate), rules.users and counted(rules.users, "user")]
        required = " and ".join(map(str, filter(None, loads)))
        sentences = [f"The run sustains at least {required}."] if required else []
        if rules.baseline:
            sentences.append(
                f"Nothing is clearly more than {rules.max_regression * 100:g}% worse than in {rules.baseline.name}."
            )
        return plain(" ".join(["The gate passed.", *sentences]))

    @property
    def details(self) -> list[str]:
        return [*self.failures[1:], *self.notes]

    def outcome(self, change: Change) -> str:
        if change.exceeds(self.rules.max_regression):
            return "fails"
        if abs(change.share) <= change.uncertainty:
            return "within the uncertainty"
        return "worse, within the limit" if change.worse_by > 0 else "better"


def judge(loaded: LoadedResult, rules: Rules) -> Gate | None:
    """None if there is no rule. Raises an InputError if the run cannot be set against the baseline."""
    if not (rules.baseline or rules.rate or rules.users):
        return None
    found, failures, notes = [], list(_errors_of(loaded, "The run")), []
    if loaded.outdated:
        failures.insert(0, f"The result is out of date. {loaded.outdated}")
    if baseline := rules.baseline:
        _check_comparable(loaded, baseline)
        found = changes(loaded, baseline) if loaded.result.stages else []
        failures += _errors_of(baseline, "The baseline")
        failures += [_regression(each) for each in found if each.exceeds(rules.max_regression)]
        if not found and not failures:
            failures.append("The run and the baseline have no figure in common.")
        notes += [*_unproven(found, rules.max_regression), *_changed_settings(loaded, baseline)]
    failures += _shortfalls(loaded, rules)
    if not loaded.targets and (rules.rate or rules.users):
        notes.append(
            "The run has no latency target, so a load counts as sustained however slow its replies were."
        )
    return Gate(rules, list(map(plain, failures)), list(map(plain, notes)), found)


def _errors_of(loaded: LoadedResult, subject: str) -> Iterator[str]:
    result = loaded.result
    if result.run.status != "completed":
        cause = result.run.failure or f"its status is {result.run.status}"
        yield f"{subject} did not finish: {cause.rstrip('.')}."
    elif not result.verdict.trusted:
        yield f"{subject} cannot be trusted: {'; '.join(result.verdict.reasons) or 'it gives no reason'}."
    elif result.best and not kept_its_rate(result.best) and (loaded.uncertainty or 0) > MOST_UNCERTAINTY:
        # Earlier releases trusted such a run, and its uncertainty would hide any loss.
        yield f"{subject} cannot be trusted: its throughput is known only to ±{loaded.uncertainty:.0%}."
    if not result.best:
        yield f"{subject} has no load that met the targets."


def _check_comparable(loaded: LoadedResult, baseline: LoadedResult) -> None:
    if loaded.result.run.id == baseline.result.run.id:
        message = (
            f"{baseline.name} is the run itself ({baseline.result.run.id}). Give an earlier run's result."
        )
        raise InputError.at("--baseline", plain(message), code="baseline-is-the-run")
    pair = loaded, baseline
    if not all(each.result.stages and each.result.run.status == "completed" for each in pair):
        return  # the gate fails for that, and a test that was cut short lacks stages
    new, old = (
        request_shape(each) | {"the loads": loads_text(each), "the targets": each.targets_text}
        for each in pair
    )
    counts = [each.result.run.prompts.used or 0 for each in pair]
    if not math.isclose(counts[0], counts[1], rel_tol=SAMPLE_TOLERANCE):
        new["the number of prompts"], old["the number of prompts"] = (f"{count:,}" for count in counts)
    lines = [
        f"the workloads differ in {key}: {new.get(key, 'unset')} in the run, "
        f"and {old.get(key, 'unset')} in the baseline."
        for key in differing_keys([new, old])
    ]
    if lines:
        lines[-1] += " Repeat the baseline's test, or record a new baseline."
        raise InputError(*(Problem("--baseline", plain(line), code="workloads-differ") for line in lines))


def _regression(change: Change) -> str:
    subject = "Capacity fell" if change.figure == CAPACITY else f"At {change.load}, {change.figure} rose"
    return f"{subject} by {change.worse_by:.1%}, from {change.baseline:,.1f} to {change.value:,.1f} {change.unit}."


def _unproven(found: list[Change], limit: float) -> Iterator[str]:
    unproven = [each for each in found if limit < each.worse_by and not each.exceeds(limit)]
    if figures := [
        CAPACITY if each.figure == CAPACITY else f"{each.figure} at {each.load}" for each in unproven
    ]:
        yield (
            f"The change in {', '.join(figures)} is above {limit * 100:g}%, but chance could explain it. "
            "Longer stages would tell."
        )


def _changed_settings(loaded: LoadedResult, baseline: LoadedResult) -> Iterator[str]:
    new, old = (
        {"the model": each.model or "unknown", "the image": (server and server.image) or "unknown"}
        for each in (loaded, baseline)
        for server in [each.context.server]
    )
    if all(settings := [server_settings(each) for each in (loaded, baseline)]):
        new, old = new | settings[0], old | settings[1]
    for key in differing_keys([new, old]):
        yield f"Since the baseline, {key} changed from {old.get(key, 'its default')} to {new.get(key, 'its default')}."


def _shortfalls(loaded: LoadedResult, rules: Rules) -> Iterator[str]:
    if not loaded.result.best:
        return
    stages = full_stages(loaded.result).values()
    hint = " No higher load was tried." if limit_not_reached(loaded.result) else ""
    if rules.rate:
        yield from _rate_shortfall(loaded, rules.rate, hint)
    users = max((stage.load.users or 0 for stage in stages if was_sustained(stage)), default=0)
    if rules.users and not any(stage.load.users for stage in stages):
        yield "The run has no stage with users, so it cannot show how many it sustains. Use --require-rate."
    elif rules.users and users < rules.users:
        search = loaded.result.verdict.search
        if search and search.limit_range and search.highest_met and search.highest_met.users:
            hint = " Its limit lies between {:g} and {:g}.".format(*search.limit_range)
        yield f"The run sustains {counted(users, 'user')}, and must sustain {rules.users:,}.{hint}"


def _rate_shortfall(loaded: LoadedResult, rate: float, hint: str) -> Iterator[str]:
    capacity, command = measured_capacity(loaded.result), rate_command(loaded, rate)
    if not capacity or capacity.is_upper_bound:
        yield f"The run has no rate stage that met the targets, and users cannot stand in for one. Run: {command}"
    elif capacity.rate < rate:
        if rate <= capacity.high:
            hint = f" Its limit may be as high as {rate_text(capacity.high)}. To find out, run: {command}"
        yield f"The run sustains {rate_text(capacity.rate)}, and must sustain {rate:,g}.{hint}"
