"""Proves that a run's buckets can be used, and waits for grants that are still spreading."""

import time
from collections.abc import Callable

import gevent
import tenacity

from ..config.places import is_bucket
from ..config.settings import RunSettings
from ..store import AccessDenied, RunStore, check_readable, explained
from ..store.logins import login_for
from .loop import in_thread, say

GRANT_SPREADS_S = 600.0  # Azure allows itself 10 minutes, and Google 7 or more
RETRY_EVERY_S = 10.0


class Access:
    """For its first `wait_s` seconds, it takes a denial to mean a grant that has not arrived yet."""

    def __init__(self, wait_s: float) -> None:
        self._until = time.monotonic() + wait_s

    def prove(self, settings: RunSettings, run_id: str) -> None:
        """Raises StoreError. It leaves the previous run as it is."""
        out, prompts = settings.out, settings.workload.prompts.file
        # Signing in may start a program, which gevent allows only outside threads.
        if out and is_bucket(out) and settings.workload.autostart:
            self.patiently(RunStore(out, run_id).check_writable)
        if prompts and is_bucket(prompts):
            with explained(f"read {prompts}"):
                login_for(prompts)
            self.patiently(lambda: check_readable(prompts))

    def patiently(self, work: Callable[[], None]) -> None:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(AccessDenied),
            stop=lambda _: time.monotonic() >= self._until,
            wait=tenacity.wait_exponential(max=RETRY_EVERY_S),
            sleep=gevent.sleep,
            before_sleep=_tell,
            reraise=True,
        )
        retrying(in_thread, work)


def _tell(state: tenacity.RetryCallState) -> None:
    if state.attempt_number == 1 and state.outcome:
        say(f"Waiting for a new grant to take effect. {state.outcome.exception()}")
