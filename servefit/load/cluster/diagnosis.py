"""Reads from a pod's status why it will not serve. Pure."""

from collections.abc import Callable, Iterator
from datetime import datetime

from ..config.server_log import first_error
from .api import Object

LOG_CHARACTERS = 1500
HOPELESS = ("InvalidImageName", "ErrImageNeverPull", "CreateContainerConfigError", "CreateContainerError")
PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff")
CRASHES_TO_GIVE_UP = 2  # one may be a download that broke off


def is_ready(pod: Object) -> bool:
    return _condition(pod, "Ready").get("status") == "True"


def has_ended(pod: Object) -> bool:
    return pod.get("status", {}).get("phase") in ("Failed", "Succeeded")


def is_disrupted(pod: Object) -> bool:
    """Returns whether the pod is being preempted or evicted, or its node is going."""
    return _condition(pod, "DisruptionTarget").get("status") == "True"


def start_seconds(pod: Object) -> float:
    """Returns how long a ready pod took to become so."""
    created, ready = pod["metadata"]["creationTimestamp"], _condition(pod, "Ready")["lastTransitionTime"]
    return (datetime.fromisoformat(ready) - datetime.fromisoformat(created)).total_seconds()


def restarts(pod: Object) -> int:
    return sum(container.get("restartCount", 0) for container in _containers(pod))


def fatal(pod: Object, log_of: Callable[[Object], str]) -> str | None:
    """Returns a cause that waiting will not mend. `log_of` gives the log of a container that crashed."""
    status = pod.get("status", {})
    if status.get("phase") == "Failed" and status.get("reason") == "Evicted":
        return f"was evicted: {status.get('message')}"
    for container in _containers(pod):
        state = container.get("state", {})
        waiting, crashed_now = state.get("waiting", {}), bool(state.get("terminated", {}).get("exitCode"))
        if waiting.get("reason") in HOPELESS:
            return f"cannot start: {waiting['reason']}: {waiting.get('message')}"
        down = crashed_now or waiting.get("reason") in ("CrashLoopBackOff", "RunContainerError")
        if down and container.get("restartCount", 0) + 1 >= CRASHES_TO_GIVE_UP:
            return _ending(container, log_of(container))
    return None


def pull_failure(pod: Object) -> str | None:
    for container in _containers(pod):
        waiting = container.get("state", {}).get("waiting", {})
        if waiting.get("reason") in PULL_FAILURES:
            return f"cannot pull its image {container.get('image')}: {waiting.get('message')}"
    return None


def unschedulable(pod: Object) -> str | None:
    scheduled = _condition(pod, "PodScheduled")
    return f"is unschedulable: {scheduled.get('message')}" if scheduled.get("status") == "False" else None


def last_crash(pod: Object) -> str | None:
    return next(filter(None, map(_ending, _containers(pod))), None)


def crash_before_restart(pod: Object, log_of: Callable[[Object], str]) -> tuple[str, str] | None:
    """Returns when and why a container ended before its restart. Its present state may be the pod's deletion."""
    for container in _containers(pod):
        if container.get("restartCount") and (ended := container.get("lastState", {}).get("terminated")):
            before: Object = container | {"state": {}}
            return ended.get("finishedAt", ""), str(_ending(before, log_of(before)))
    return None


def _ending(container: Object, whole_log: str = "") -> str | None:
    states = (container.get("state", {}), container.get("lastState", {}))
    ended = next((state["terminated"] for state in states if "terminated" in state), None)
    if ended is None or (ended.get("reason") == "Completed" and not container.get("restartCount")):
        return None
    if ended.get("reason") == "OOMKilled":
        return f"ran out of memory in {container['name']}. Raise `inference.memory`, or use a larger machine"
    if error := first_error(whole_log):
        return f"exited with status {ended.get('exitCode')}: {error}"
    log = ended.get("message", "").strip()[-LOG_CHARACTERS:]
    return f"exited with status {ended.get('exitCode')}." + (
        f" Its last lines: {' | '.join(log.splitlines())}" if log else ""
    )


def _containers(pod: Object) -> Iterator[Object]:
    for kind in ("initContainerStatuses", "containerStatuses"):
        yield from pod.get("status", {}).get(kind, [])


def _condition(pod: Object, kind: str) -> Object:
    return next((each for each in pod.get("status", {}).get("conditions", []) if each["type"] == kind), {})
