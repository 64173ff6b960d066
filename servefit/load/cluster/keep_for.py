"""Stops the server `keepFor` after the test. It acts on what it sees, so it can itself be restarted."""

import math
import time
from datetime import datetime
from typing import NoReturn

from ..config.cluster import KEEP_FOR_ANNOTATION, KeepForSettings
from .api import Api, ApiError, Object

POLL_S = 3


def stop_time(settings: KeepForSettings, job: Object | None, missing_since: float) -> float:
    """Returns when to stop the server. A Job that never came, because `up` died first, gets its deadline too."""
    if job is None:
        return missing_since + settings.deadline + settings.keep_for
    endings = [
        _seconds(condition["lastTransitionTime"])
        for condition in job.get("status", {}).get("conditions", [])
        if condition["type"] in ("Complete", "Failed") and condition["status"] == "True"
    ]
    return (
        min([*endings, _seconds(job["metadata"]["creationTimestamp"]) + settings.deadline])
        + settings.keep_for
    )


class KeepForTimer:
    def __init__(self, api: Api, settings: KeepForSettings, now: float) -> None:
        self._api, self._settings = api, settings
        self._job_seen, self._annotation_seen = now, -math.inf

    def act(self, now: float) -> str:
        """Stops the server if it is time, and says how things stand."""
        job, server = _find_job(self._api, self._settings.job), self._read_server()
        if job:
            self._job_seen = now
        due = stop_time(self._settings, job, self._job_seen)
        if KEEP_FOR_ANNOTATION in server.get("metadata", {}).get("annotations", {}):
            self._annotation_seen = now
        elif server:
            # An `up` that removes `keepFor` starts the server first, and deletes this pod last.
            due = max(due, self._annotation_seen + self._settings.deadline)
        if now < due:
            return f"The server stops at {time.strftime('%F %T UTC', time.gmtime(due))} at the latest."
        # A needless patch could land just after such an `up` has started the server.
        if not _holds(server, self._settings.switch.off):
            self._api.turn(self._settings.switch, on=False)
        return "The server is stopped."

    def _read_server(self) -> Object:
        """Returns an empty object if the server cannot be read, which must not keep it running."""
        try:
            return self._api.server(self._settings.switch)
        except ApiError:
            return {}


def run_timer(api: Api, settings: KeepForSettings) -> NoReturn:
    timer, said = KeepForTimer(api, settings, time.time()), ""
    while True:
        try:
            news = timer.act(time.time())
        except ApiError as error:
            news = str(error)
        if news != said:
            print(said := news)
        time.sleep(POLL_S)


def _holds(found: Object, patch: Object) -> bool:
    return all(
        _holds(found.get(key, {}), value) if isinstance(value, dict) else found.get(key) == value
        for key, value in patch.items()
    )


def _find_job(api: Api, name: str) -> Object | None:
    try:
        return api.job(name)
    except ApiError as error:
        if error.status == 404:
            return None
        raise


def _seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()
