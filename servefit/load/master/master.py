"""The Locust master: one whole run, from waiting for the server to the verdict."""

import contextlib
import importlib.metadata
import json
import platform
import secrets
import signal
import time
from collections.abc import Callable, Iterator

import gevent
import gevent.util
import locust
from gevent.event import Event

from ..config.errors import RunFailed, without_url_secrets
from ..config.protocols import is_streamed
from ..config.settings import RunSettings
from ..result import Result, Run
from ..transport.address import Address
from .access import Access
from .judge import give_verdict
from .live import Live
from .loop import say
from .readiness import Prepared, get_ready
from .stage_runner import StageRunner
from .watcher import Watcher
from .workers import WorkerPool


def run_master(settings: RunSettings, watcher: Watcher | None = None, grant_wait_s: float = 0) -> Result:
    """Raises RunFailed, with any result so far. SIGINT, SIGTERM and SIGHUP keep the finished stages."""
    result, access = Result(run=_describe(settings)), Access(min(grant_wait_s, settings.ready_timeout))
    with (
        _interruptions() as interrupted,
        contextlib.closing(WorkerPool(settings)) as workers,
        contextlib.closing(Live(settings, workers.runner)) as live,
    ):
        if settings.workload.autostart:
            live.open()
        if prepared := _unless(interrupted, lambda: _prepare(settings, access, watcher, workers, result.run)):
            stages = StageRunner(settings, watcher, workers, live, prepared, interrupted)
            if settings.workload.autostart:
                try:
                    stages.run(result, access)
                except RunFailed as failure:
                    failure.result = result if result.stages else None
                    raise
                return result
            live.open()  # only now, so that whoever finds the page can use it
            say("Ready: start the users from the page.")
            stages.follow_page()
    result.run.status = "interrupted"
    result.verdict = give_verdict(result, settings.workload, None, [])
    return result


def _prepare(
    settings: RunSettings, access: Access, watcher: Watcher | None, workers: WorkerPool, run: Run
) -> Prepared:
    """The server starts meanwhile, so both waits share the one time limit."""
    began = time.monotonic()
    access.prove(settings, run.id)
    left = settings.ready_timeout - (time.monotonic() - began)
    return get_ready(settings.model_copy(update={"ready_timeout": left}), watcher, workers, run)


def _unless(interrupted: Event, work: Callable[[], Prepared]) -> Prepared | None:
    task = gevent.spawn(gevent.util.wrap_errors(RunFailed, work))
    gevent.wait([task, interrupted], count=1)
    if interrupted.is_set():
        task.kill()
        return None
    outcome: Prepared | RunFailed = task.get()
    if isinstance(outcome, RunFailed):
        raise outcome
    return outcome


@contextlib.contextmanager
def _interruptions() -> Iterator[Event]:
    interrupted = Event()
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        numbers.append(signal.SIGHUP)
    handlers = [gevent.signal_handler(number, interrupted.set) for number in numbers]
    try:
        yield interrupted
    finally:
        for handler in handlers:
            handler.cancel()


def _describe(settings: RunSettings) -> Run:
    workload, now = settings.workload, time.gmtime()
    versions = {"locust": locust.__version__, "python": platform.python_version()}
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):  # the image holds it uninstalled
        versions["servefit"] = importlib.metadata.version("servefit")
    run = Run(
        id=f"{time.strftime('%Y%m%d-%H%M%S', now)}-{secrets.token_hex(3)}",
        started_at=time.strftime("%Y-%m-%dT%H:%M:%SZ", now),
        url=str(Address.parse(settings.target.url)),
        protocol=settings.protocol,
        engine=settings.target.engine,
        streamed=is_streamed(workload, settings.protocol),
        workers=settings.workers,
        seed=secrets.randbelow(2**32) if workload.prompts.seed is None else workload.prompts.seed,
        workload=workload.model_dump(mode="json", exclude_none=True),
        versions=versions,
    )
    return Run.model_validate_json(without_url_secrets(json.dumps(run.model_dump() | settings.context)))
