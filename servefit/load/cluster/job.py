"""One pod of the load test's Job: index 0 is the master, and the others are workers."""

import locust  # noqa: F401  isort: skip  # first, since it patches the standard library

import os
import socket
import sys
import time
import traceback
from pathlib import Path
from typing import NoReturn

import gevent

from ..config.cluster import RESULT_ANNOTATION, JobSettings
from ..config.errors import RunFailed
from ..config.summary import summary_lines
from ..master.access import GRANT_SPREADS_S
from ..master.master import run_master
from ..worker.process import run_worker
from . import TERMINATED
from .api import Api, ApiError
from .pod_watcher import PodWatcher

TERMINATION_LOG = Path("/dev/termination-log")  # Pulumi prints it
PUBLISH_TRIES = 10


def run_pod(settings_file: str, index: int) -> int:
    settings = JobSettings.model_validate_json(Path(settings_file).read_bytes())
    if index:
        _work(settings)
    try:
        return _lead(settings)
    except RunFailed as failure:
        print(failure.cause, file=sys.stderr)
        TERMINATION_LOG.write_text(failure.cause)
        return 1


def _lead(settings: JobSettings) -> int:
    api = Api(settings.namespace)
    watcher = PodWatcher(api, settings.watch, settings.switch) if settings.watch else None
    if watcher:
        gevent.spawn(watcher.follow)
    try:
        result = run_master(settings.run, watcher, GRANT_SPREADS_S)
    except RunFailed as failure:
        if not failure.result:
            raise
        result = failure.result  # the Job's annotation holds it even when the bucket does not
    print("\n".join(summary_lines(result)))
    _publish(api, settings.job, result.model_dump_json())
    if result.run.status == "failed":
        raise RunFailed(result.run.failure or "the run failed")
    return 0 if result.run.status == "completed" else TERMINATED


def _publish(api: Api, job: str, result: str) -> None:
    for tries_left in reversed(range(PUBLISH_TRIES)):
        try:
            api.annotate_job(job, {RESULT_ANNOTATION: result})
            return
        except ApiError as error:
            if not tries_left:
                raise RunFailed(
                    f"the result, which this pod's log shows, could not be stored: {error}"
                ) from None
            time.sleep(2)


def _work(settings: JobSettings) -> NoReturn:
    """A worker never ends by itself, which would fail the Job. So a replaced master finds it, too."""
    run = settings.run
    # The open port is for the readiness probe, which all the Job's pods share.
    with socket.create_server(("", run.web_port or 0)):
        try:
            run_worker(f"{settings.job}.{settings.namespace}.svc", run.master_port or 0)
        except RunFailed as failure:
            print(failure.cause, file=sys.stderr)
        except Exception:
            traceback.print_exc()
    time.sleep(5)
    os.execv(sys.executable, sys.orig_argv)
