"""Finds a stack's latest result, and keeps it in a folder, where it outlasts the stack and its bucket."""

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pulumi import automation

from servefit.load import store
from servefit.load.config.places import is_bucket
from servefit.load.result import RESULT_FILE, STATUS_REASONS
from servefit.load.store.folder import subfolder_name
from servefit.problems import InputError
from servefit.report.loaded import LoadedResult, input_error, parse, read_bucket, read_path
from servefit.runner.project import Project, cause_of
from servefit.runner.state import State
from servefit.runner.trials import Trial, describes

REQUESTS_FILE = re.compile(r"requests/stage-\d+-part-\d+\.csv")


def read_stack(project: Project, name: str) -> LoadedResult:
    """The stack's output, which is also saved in results/NAME, or else what that folder holds."""
    folder = project.results_folder(name)
    state, live, trouble = _ask_pulumi(project, name)
    saved = read_path(folder) if (folder / RESULT_FILE).exists() else None
    if live and _adds_to(saved, live):
        try:
            loaded = keep(live, folder)
        except store.StoreError as error:
            loaded = replace(live, remarks=(str(error),))
    elif saved:
        loaded = replace(saved, remarks=(f"Read from {folder}. {trouble}",) if trouble else ())
    else:
        cause = trouble or f"Run `servefit run {name}`, or `pulumi up --stack {name}`."
        raise input_error(name, f"has no result, as a stack output or in {folder}. {cause}", code="no-result")
    return replace(loaded, outdated=_outdated(project, name, state, loaded))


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
    has_timeline = saved.files and Path(saved.files, store.TIMELINE_FILE).exists()
    return saved.result.run.status != live.result.run.status or not has_timeline


def _outdated(project: Project, name: str, state: State | None, loaded: LoadedResult) -> str | None:
    file = project.stack_file(name).name
    try:
        if describes(project, Trial(name, name), loaded, state.deployed if state else None):
            return None
    except InputError as error:
        return f"It cannot be checked against {file}, which is refused ({error.problems[0]})"
    return f"It was measured with other settings than {file} gives now. Run the stack again."


def from_outputs(name: str, outputs: automation.OutputMap) -> LoadedResult | None:
    if not (output := outputs.get("result")) or not output.value:
        return None
    return _with_its_files(parse(name, f"the result of stack {name}", json.dumps(output.value).encode()))


def left_by_failure(project: Project, name: str, state: State, since: str) -> LoadedResult | None:
    """The stages that a failed or interrupted update finished. Whatever began before `since` is another run's."""
    for loaded in _leftovers(project, name, state):
        stack = loaded.context.stack
        if loaded.result.stages and loaded.result.run.started_at >= since and stack and stack.name == name:
            return _ended(loaded)
    return None


def keep(loaded: LoadedResult, folder: Path) -> LoadedResult:
    """Raises StoreError if the result itself cannot be written. Other files that are lost get a remark."""
    remarks, copy = loaded.remarks, store.RunStore(str(folder), loaded.result.run.id)
    if loaded.files != copy.location:
        copy.begin(loaded.result)
        try:
            for name in _file_names(loaded.files) if loaded.files else ():
                copy.write(name, store.read_file(loaded.files or "", name).decode(errors="replace"))
        except store.StoreError as error:
            remarks += (f"The timeline and the requests' records were not all copied. {error}",)
    place = str(folder) if copy.location == str(folder.resolve()) else copy.location
    return replace(loaded, name=folder.name, source=place, files=place, remarks=remarks)


def _leftovers(project: Project, name: str, state: State) -> Iterator[LoadedResult]:
    with contextlib.suppress(InputError):
        yield read_path(project.results_folder(name))
    for text in state.job_results():
        with contextlib.suppress(InputError):
            yield _with_its_files(parse(name, f"the Job of stack {name}", text.encode()))
    for url in state.buckets():
        with contextlib.suppress(InputError):
            yield read_bucket(url)


def _ended(loaded: LoadedResult) -> LoadedResult:
    """A cluster's test outlives the update that waited for it, but not the destroy that follows."""
    if loaded.result.run.status != "running":
        return loaded
    result = loaded.result.model_copy(deep=True)
    result.run.status = "interrupted"
    result.verdict.reasons[:1] = [STATUS_REASONS["interrupted"]]  # in place of that for "running"
    return replace(loaded, result=result)


def _with_its_files(loaded: LoadedResult) -> LoadedResult:
    """Each run has its own prefix in a bucket. A folder may be another computer's, or hold another run."""
    run = loaded.result.run
    if run.location and is_bucket(run.location):
        return replace(loaded, files=run.location)
    for folder in (Path(run.location), Path(run.location, subfolder_name(run.id))) if run.location else ():
        with contextlib.suppress(InputError):
            if read_path(folder).result.run.id == run.id:
                return replace(loaded, files=str(folder))
    return loaded


def _file_names(location: str) -> list[str]:
    with store.explained(f"list {location}"):
        if is_bucket(location):
            names = [each["path"] for each in store.open_bucket(location).list("requests").collect()]
        else:
            names = [f"requests/{file.name}" for file in Path(location).glob("requests/*")]
    return [store.TIMELINE_FILE, *filter(REQUESTS_FILE.fullmatch, names)]
