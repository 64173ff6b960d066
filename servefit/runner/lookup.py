"""A stack's latest result, and whether it still describes the stack."""

from dataclasses import replace
from pathlib import Path

from pulumi import automation

from servefit.load.result import RESULT_FILE
from servefit.load.store import TIMELINE_FILE, StoreError
from servefit.problems import InputError
from servefit.report.reading import LoadedResult, input_error, read_path
from servefit.runner.collect import from_outputs, keep
from servefit.runner.project import Project, cause_of
from servefit.runner.state import State
from servefit.runner.trials import Trial, describes


def read_stack(project: Project, name: str) -> LoadedResult:
    """The stack's output, which is also saved in results/NAME, or else what that folder holds."""
    folder = project.results_folder(name)
    state, live, trouble = _ask_pulumi(project, name)
    saved = read_path(folder) if (folder / RESULT_FILE).exists() else None
    if live and _adds_to(saved, live):
        try:
            reading = keep(live, folder)
        except StoreError as error:
            reading = replace(live, remarks=(str(error),))
    elif saved:
        reading = replace(saved, remarks=(f"Read from {folder}. {trouble}",) if trouble else ())
    else:
        cause = trouble or f"Run `servefit run {name}`, or `pulumi up --stack {name}`."
        raise input_error(name, f"has no result, as a stack output or in {folder}. {cause}", code="no-result")
    return replace(reading, outdated=_outdated(project, name, state, reading))


def _ask_pulumi(project: Project, name: str) -> tuple[State | None, LoadedResult | None, str | None]:
    try:
        state = project.state(name)
        return state, from_outputs(name, project.stack(name).outputs()) if state else None, None
    except automation.CommandError as error:
        return None, None, f"Pulumi could not be asked: {cause_of(error)}"
    except InputError as error:
        return None, None, f"The stack's output was not read. {error}"


def _adds_to(saved: LoadedResult | None, live: LoadedResult) -> bool:
    if not saved:
        return True
    if saved.result.run.id != live.result.run.id:
        return saved.result.run.started_at < live.result.run.started_at
    has_timeline = saved.files and Path(saved.files, TIMELINE_FILE).exists()
    return saved.result.run.status != live.result.run.status or not has_timeline


def _outdated(project: Project, name: str, state: State | None, reading: LoadedResult) -> str | None:
    file = project.stack_file(name).name
    try:
        if describes(project, Trial(name, name), reading, state.deployed if state else None):
            return None
    except InputError as error:
        return f"It cannot be checked against {file}, which is refused ({error.problems[0]})"
    return f"It was measured with other settings than {file} gives now. Run the stack again."
