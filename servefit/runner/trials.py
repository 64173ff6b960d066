"""One `pulumi up` of a stack or of one of its variants, and the config that it is given."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from servefit.plan.deployed import Deployed
from servefit.problems import Problem
from servefit.report.loaded import LoadedResult
from servefit.runner.budget import UNKNOWN_RUN, RunEstimate
from servefit.runner.project import Project
from servefit.runner.variants import Setting


@dataclass(frozen=True)
class Trial:
    name: str  # of its folder in results/
    stack: str
    changes: dict[str, str] = field(default_factory=dict)  # to the stack's config, for this update alone
    varied: tuple[str, ...] = ()  # the keys that those changes set
    # The rest comes from its plan. A private model has none, as only Pulumi can decrypt the token.
    estimate: RunEstimate = UNKNOWN_RUN
    server_revision: str | None = None
    settings_hash: str | None = None
    warnings: tuple[Problem, ...] = ()


def in_zone(project: Project, trial: Trial, zone: str) -> Trial | None:
    """The same trial with its GPUs elsewhere. None if the user chose their zones."""
    if project.spec(trial.stack, trial.changes).resource.zones:
        return None
    moved = (Setting.of("resource.zones", [zone]),)
    changes = project.changes(trial.stack, moved, trial.changes)
    return replace(trial, changes=changes, varied=(*trial.varied, moved[0].key))


def describes(project: Project, trial: Trial, loaded: LoadedResult, deployed: Deployed | None = None) -> bool:
    """Whether the result was measured with the trial's settings. Raises an InputError if those are refused."""

    def matches(candidate: Trial, before: Deployed | None) -> bool:
        run = project.plan(candidate.stack, before, candidate.changes).run
        return run is not None and run.settings_hash == loaded.context.settings_hash

    if matches(trial, deployed):
        return True
    # After a stock-out, `servefit run` takes a zone that the stack's file does not name.
    record = loaded.context.stack
    zones = (record.config or {}).get("resource", {}).get("zones") if record else None
    moved = in_zone(project, trial, zones[0]) if zones else None
    return moved is not None and matches(moved, None)


@contextlib.contextmanager
def config_file(project: Project, trial: Trial) -> Iterator[str | None]:
    """A changed copy of the stack's file, so that the user's file stays as it is."""
    if not trial.changes:
        yield None
        return
    with tempfile.TemporaryDirectory(prefix="servefit-") as folder:
        file = str(shutil.copy(project.stack_file(trial.stack), Path(folder)))
        values = [word for key, text in trial.changes.items() for word in ("--plaintext", f"{key}={text}")]
        project.pulumi("config", "set-all", "--stack", trial.stack, "--config-file", file, *values)
        yield file
