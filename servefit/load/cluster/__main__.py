"""The image's entry point: `test SETTINGS_FILE` in the Job's pods, or `keep-for SETTINGS_JSON`."""

import os
import signal
import sys

from . import TERMINATED


def main(command: str, settings: str) -> int:
    # A container's first process ignores it by default.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(TERMINATED))
    if command == "keep-for":
        from ..config.cluster import KeepForSettings
        from .api import Api
        from .keep_for import run_timer

        timer = KeepForSettings.model_validate_json(settings)
        run_timer(Api(timer.namespace), timer)
    from .job import run_pod  # imports Locust, which must patch the standard library before it is used

    return run_pod(settings, int(os.environ["JOB_COMPLETION_INDEX"]))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
