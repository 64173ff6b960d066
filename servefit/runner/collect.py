"""Keeps a stack's results in a folder, where they outlast the stack and its bucket."""

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pulumi import automation

from servefit.load import store
from servefit.load.config.places import is_bucket
from servefit.load.result import STATUS_REASONS
from servefit.load.store.folder import subfolder_name
from servefit.problems import InputError
from servefit.report.reading import LoadedResult, parse, read_bucket, read_path
from servefit.runner.project import Project
from servefit.runner.state import State

REQUESTS_FILE = re.compile(r"requests/stage-\d+-part-\d+\.csv")


def from_outputs(name: str, outputs: automation.OutputMap) -> LoadedResult | None:
    if not (output := outputs.get("result")) or not output.value:
        return None
    return _with_its_files(parse(name, f"the result of stack {name}", json.dumps(output.value).encode()))


def left_by_failure(project: Project, name: str, state: State, since: str) -> LoadedResult | None:
    """The stages that a failed or interrupted update finished. Whatever began before `since` is another run's."""
    for reading in _leftovers(project, name, state):
        stack = reading.context.stack
        if reading.result.stages and reading.result.run.started_at >= since and stack and stack.name == name:
            return _ended(reading)
    return None


def keep(reading: LoadedResult, folder: Path) -> LoadedResult:
    """Raises StoreError if the result itself cannot be written. Other files that are lost get a remark."""
    remarks, copy = reading.remarks, store.RunStore(str(folder), reading.result.run.id)
    if reading.files != copy.location:
        copy.begin(reading.result)
        try:
            for name in _file_names(reading.files) if reading.files else ():
                copy.write(name, store.read_file(reading.files or "", name).decode(errors="replace"))
        except store.StoreError as error:
            remarks += (f"The timeline and the requests' records were not all copied. {error}",)
    place = str(folder) if copy.location == str(folder.resolve()) else copy.location
    return replace(reading, name=folder.name, source=place, files=place, remarks=remarks)


def _leftovers(project: Project, name: str, state: State) -> Iterator[LoadedResult]:
    with contextlib.suppress(InputError):
        yield read_path(project.results_folder(name))
    for text in state.job_results():
        with contextlib.suppress(InputError):
            yield _with_its_files(parse(name, f"the Job of stack {name}", text.encode()))
    for url in state.buckets():
        with contextlib.suppress(InputError):
            yield read_bucket(url)


def _ended(reading: LoadedResult) -> LoadedResult:
    """A cluster's test outlives the update that waited for it, but not the destroy that follows."""
    if reading.result.run.status != "running":
        return reading
    result = reading.result.model_copy(deep=True)
    result.run.status = "interrupted"
    result.verdict.reasons[:1] = [STATUS_REASONS["interrupted"]]  # in place of that for "running"
    return replace(reading, result=result)


def _with_its_files(reading: LoadedResult) -> LoadedResult:
    """Each run has its own prefix in a bucket. A folder may be another computer's, or hold another run."""
    run = reading.result.run
    if run.location and is_bucket(run.location):
        return replace(reading, files=run.location)
    for folder in (Path(run.location), Path(run.location, subfolder_name(run.id))) if run.location else ():
        with contextlib.suppress(InputError):
            if read_path(folder).result.run.id == run.id:
                return replace(reading, files=str(folder))
    return reading


def _file_names(location: str) -> list[str]:
    with store.explained(f"list {location}"):
        if is_bucket(location):
            names = [each["path"] for each in store.open_bucket(location).list("requests").collect()]
        else:
            names = [f"requests/{file.name}" for file in Path(location).glob("requests/*")]
    return [store.TIMELINE_FILE, *filter(REQUESTS_FILE.fullmatch, names)]
