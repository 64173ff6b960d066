"""The test cluster, through kubectl. `scripts/e2e exec` makes it reachable."""

import json
import subprocess
import time

DRY_RUN = "--dry-run=server"


def _run(words, given):
    """`given` is an object for standard input."""
    return subprocess.run(
        ["kubectl", *words], input=given and json.dumps(given), text=True, capture_output=True, timeout=300
    )


def succeeds(*words, given=None):
    return _run(words, given).returncode == 0


def output_of(*words):
    """Returns what kubectl prints, which is nothing if it fails."""
    return _run(words, None).stdout


def kubectl(*words, given=None, fails=False):
    done = _run(words, given)
    assert bool(done.returncode) == fails, done.stdout + done.stderr
    return done.stderr if fails else done.stdout


def get(kind, namespace, *words):
    return json.loads(kubectl("get", kind, f"--namespace={namespace}", "--output=json", *words))


def list_of(objects):
    return {"apiVersion": "v1", "kind": "List", "items": list(objects)}


def apply(body, *words, fails=False):
    return kubectl("apply", "--server-side", "--validate=strict", "-f-", *words, given=body, fails=fails)


def wait_for(find, limit_s=300):
    """Returns what `find` gives, once that is true."""
    deadline = time.monotonic() + limit_s
    while not (found := find()):
        assert time.monotonic() < deadline, f"waited {limit_s} s"
        time.sleep(1)
    return found
