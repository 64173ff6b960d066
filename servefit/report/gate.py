"""Whether a run may pass a CI job: against a baseline, and against the load that it must carry. Pure."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from servefit.problems import InputError, Problem
from servefit.report.cost import carried_rate
from servefit.report.differences import differing_keys, request_shape, server_settings
from servefit.report.reading import Reading
from servefit.report.regression import CAPACITY, Change, changes, standing_stages, was_carried
from servefit.report.text import counted, plain, rate_text
from servefit.report.verdict import limit_not_reached
from servefit.report.workload import loads_text

DEFAULT_MAX_REGRESSION = 0.1
SAMPLE_TOLERANCE = 0.05  # the number of prompts sampled from a large file varies with the seed


@dataclass(frozen=True)
class Rules:
    baseline: Reading | None = None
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
        sentences = [f"The run carries at least {' and '.join(map(str, filter(None, loads)))}."] * any(loads)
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


def judge(reading: Reading, rules: Rules) -> Gate | None:
    """None if there is no rule. Raises an InputError if the run cannot be set against the baseline."""
    if not (rules.baseline or rules.rate or rules.users):
        return None
    found, failures, notes = [], list(_unsound(reading, "The run")), []
    if reading.outdated:
        failures.insert(0, f"The result is out of date. {reading.outdated}")
    if baseline := rules.baseline:
        _refuse_unlike(reading, baseline)
        found = changes(reading, baseline) if reading.result.stages else []
        failures += _unsound(baseline, "The baseline")
        failures += [_regression(each) for each in found if each.exceeds(rules.max_regression)]
        if not found and not failures:
            failures.append("The run and the baseline have no figure in common.")
        notes += [*_unproven(found, rules.max_regression), *_changed_settings(reading, baseline)]
    failures += _shortfalls(reading, rules)
    if not reading.targets and (rules.rate or rules.users):
        notes.append(
            "The run has no latency target, so a load counts as carried however slow its replies were."
        )
    return Gate(rules, list(map(plain, failures)), list(map(plain, notes)), found)


def _unsound(reading: Reading, subject: str) -> Iterator[str]:
    result = reading.result
    if result.run.status != "completed":
        cause = result.run.failure or f"its status is {result.run.status}"
        yield f"{subject} did not finish: {cause.rstrip('.')}."
    elif not result.verdict.trusted:
        yield f"{subject} cannot be trusted: {'; '.join(result.verdict.reasons) or 'it gives no reason'}."
    if not result.best:
        yield f"{subject} has no load that met the targets."


def _refuse_unlike(reading: Reading, baseline: Reading) -> None:
    if reading.result.run.id == baseline.result.run.id:
        message = (
            f"{baseline.name} is the run itself ({baseline.result.run.id}). Give an earlier run's result."
        )
        raise InputError(Problem("--baseline", plain(message)))
    pair = reading, baseline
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
        raise InputError(*(Problem("--baseline", plain(line)) for line in lines))


def _regression(change: Change) -> str:
    subject = "Capacity fell" if change.figure == CAPACITY else f"At {change.load}, {change.figure} rose"
    return f"{subject} by {change.worse_by:.1%}, from {change.baseline:,.1f} to {change.value:,.1f} {change.unit}."


def _unproven(found: list[Change], limit: float) -> Iterator[str]:
    doubtful = [each for each in found if limit < each.worse_by and not each.exceeds(limit)]
    if figures := [each.figure + f" at {each.load}" * (each.figure != CAPACITY) for each in doubtful]:
        yield (
            f"The change in {', '.join(figures)} is above {limit * 100:g}%, but chance could explain it. "
            "Longer stages would tell."
        )


def _changed_settings(reading: Reading, baseline: Reading) -> Iterator[str]:
    new, old = (
        {"the model": each.model or "unknown", "the image": (server and server.image) or "unknown"}
        for each in (reading, baseline)
        for server in [each.context.server]
    )
    if all(settings := [server_settings(each) for each in (reading, baseline)]):
        new, old = new | settings[0], old | settings[1]
    for key in differing_keys([new, old]):
        yield f"Since the baseline, {key} changed from {old.get(key, 'its default')} to {new.get(key, 'its default')}."


def _shortfalls(reading: Reading, rules: Rules) -> Iterator[str]:
    if not reading.result.best:
        return
    stages = standing_stages(reading).values()
    carried = list(filter(was_carried, stages))
    hint = " No higher load was tried." * limit_not_reached(reading.result)
    if rules.rate and (rate := max(map(carried_rate, carried), default=0)) < rules.rate:
        yield f"The run carries {rate_text(rate)}, and must carry {rules.rate:,g}.{hint}"
    if rules.users and not any(stage.load.users for stage in stages):
        yield "The run has no stage with users, so it cannot show how many it carries. Use --require-rate."
    elif (
        rules.users and (users := max((stage.load.users or 0 for stage in carried), default=0)) < rules.users
    ):
        yield f"The run carries {counted(users, 'user')}, and must carry {rules.users:,}.{hint}"
