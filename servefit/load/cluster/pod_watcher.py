"""Watches the server's pods for the master."""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NoReturn

from ..config.cluster import Switch, Watch
from ..master.watcher import ReplicaPod
from . import diagnosis
from .api import Api, ApiError, Object

PULL_PATIENCE_S = 45.0  # for a registry's hiccup, or a grant that is still spreading
FOLLOW_EVERY_S = 2.0


class PodWatcher:
    def __init__(
        self, api: Api, watch: Watch, switch: Switch | None, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._api, self._watch, self._switch, self._clock = api, watch, switch, clock
        self._pods: list[Object] = []
        self._restarts: dict[tuple[str, str], int] = {}  # by a pod's name and uid
        # A LeaderWorkerSet replaces a group at its first restart, so no one pod shows that it keeps crashing.
        self._crashes: dict[str, dict[str, tuple[str, str]]] = {}  # the time and the cause, by name and uid
        self._has_groups, self._follows_replicas = False, bool(watch.metrics or watch.autoscaled)
        self._replica_pods: list[Object] = []
        self._first_ready: set[tuple[str, str]] | None = None
        self._disrupted: set[tuple[str, str]] = set()
        self._troubled_since: dict[str, float] = {}
        self._seen: set[str] = set()

    def ready(self) -> bool:
        self._refresh()
        return self._all_ready()

    def failure(self) -> str | None:
        try:
            if self._switch:  # on every call: keepFor may still be acting on the previous Job
                self._api.turn(self._switch, on=True)
            self._refresh()
            return next(self._causes(), None)
        except ApiError as error:
            print(error, file=sys.stderr)
            return None

    def disruptions(self) -> list[str]:
        if not self._refresh():
            return []
        before, self._restarts = self._restarts, {_key(pod): diagnosis.restarts(pod) for pod in self._pods}
        gone = [
            f"the server's pod {name} {self._fate(name, uid)}"
            for name, uid in before.keys() - self._restarts.keys()
            if not self._was_scaled_away(name, uid)
        ]
        restarted = [
            f"the server's pod {_name(pod)} restarted: it {diagnosis.last_crash(pod)}"
            for pod in self._pods
            if diagnosis.restarts(pod) > before.get(_key(pod), sys.maxsize)
        ]
        return sorted(gone) + restarted

    def replicas(self) -> list[ReplicaPod] | None:
        if not self._follows_replicas:
            return None
        if self._first_ready is None:
            self._refresh()
            self._first_ready = {_key(pod) for pod in self._replica_pods if diagnosis.is_ready(pod)}
        return [self._replica(pod, is_new=_key(pod) not in self._first_ready) for pod in self._replica_pods]

    def follow(self) -> NoReturn:
        """Keeps reading the pods, since replicas come and go in a stage, and a group's crashed pod is soon gone."""
        while True:
            time.sleep(FOLLOW_EVERY_S)
            if self._has_groups or self._follows_replicas:
                self._refresh()

    def _replica(self, pod: Object, *, is_new: bool) -> ReplicaPod:
        metrics, address = self._watch.metrics, pod.get("status", {}).get("podIP", "")
        host = f"[{address}]" if ":" in address else address
        url = f"http://{host}:{metrics.port}{metrics.path}" if metrics and address else None
        ready = diagnosis.is_ready(pod) and not pod["metadata"].get("deletionTimestamp")
        return ReplicaPod(_name(pod), url, ready, diagnosis.start_seconds(pod) if ready and is_new else None)

    def _was_scaled_away(self, name: str, uid: str) -> bool:
        """Returns whether an autoscaler removed a pod that is gone, as far as nothing else is known to have."""
        is_lost = (name, uid) in self._disrupted or name in self._crashes or name in map(_name, self._pods)
        return self._watch.autoscaled and not is_lost

    def _fate(self, name: str, uid: str) -> str:
        if crash := self._crashes.get(name, {}).get(uid):
            return f"restarted with its group: it {crash[1]}"
        replaced = name in map(_name, self._pods)
        return "was replaced with its group" if replaced else "was preempted, evicted or deleted"

    def _all_ready(self) -> bool:
        return sum(map(diagnosis.is_ready, self._pods)) >= self._watch.ready_pods

    def _refresh(self) -> bool:
        try:
            pods = self._api.pods(self._watch.labels)
            serving = self._api.pods(self._watch.metrics.labels) if self._watch.metrics else pods
        except ApiError as error:
            print(error, file=sys.stderr)
            return False
        self._pods = [
            pod
            for pod in pods
            if not pod["metadata"].get("deletionTimestamp") and not self._ended_before(pod)
        ]
        self._replica_pods = [pod for pod in serving if not diagnosis.has_ended(pod)]
        self._disrupted |= {_key(pod) for pod in pods if diagnosis.is_disrupted(pod)}
        members = list(filter(_is_in_group, pods))
        self._has_groups |= bool(members)
        for pod in members:
            self._note_crash(pod)
        return True

    def _note_crash(self, pod: Object) -> None:
        name, uid = _key(pod)
        if uid in self._crashes.get(name, ()):
            return
        if crash := diagnosis.crash_before_restart(pod, partial(self._crash_log, pod)):
            self._crashes.setdefault(name, {})[uid] = crash

    def _repeated_crash(self) -> str | None:
        """Explains the earliest crash among the pods that crashed again once replaced. The others followed it."""
        repeated = [
            (*max(crashes.values()), name)
            for name, crashes in self._crashes.items()
            if len(crashes) >= diagnosis.CRASHES_TO_GIVE_UP
        ]
        if not repeated or self._all_ready():
            return None
        _, cause, name = min(repeated)
        return f"the server's pod {name} {cause}"

    def _ended_before(self, pod: Object) -> bool:
        """A failed pod lingers beside its replacement, and tells nothing of this run."""
        if not diagnosis.has_ended(pod):
            self._seen.add(_name(pod))
        return _name(pod) not in self._seen

    def _causes(self) -> Iterator[str]:
        patience, now = self._watch.scheduling_timeout, self._clock()
        troubles: dict[str, tuple[str, float]] = {}
        if cause := self._repeated_crash():
            yield cause
        for pod in self._pods:
            if cause := diagnosis.fatal(pod, partial(self._crash_log, pod)):
                yield f"the server's pod {_name(pod)} {cause}"
            elif cause := diagnosis.pull_failure(pod):
                troubles[f"pull {_name(pod)}"] = (f"the server's pod {_name(pod)} {cause}", PULL_PATIENCE_S)
            elif cause := diagnosis.unschedulable(pod):
                troubles[f"node {_name(pod)}"] = (f"the server's pod {_name(pod)} {cause}", patience)
            elif pod.get("status", {}).get("phase") == "Pending" and (
                event := self._warning(_name(pod), "FailedMount")
            ):
                troubles[f"mount {_name(pod)}"] = (
                    f"the server's pod {_name(pod)} cannot start: {event}",
                    patience,
                )
        if len(self._pods) < self._watch.ready_pods:
            event = self._warning(self._watch.name) or "Is its controller installed and running?"
            troubles["pods"] = (
                f"only {len(self._pods)} of the server's {self._watch.ready_pods} pods were created. {event}",
                patience,
            )
        self._troubled_since = {key: self._troubled_since.get(key, now) for key in troubles}
        yield from (
            cause for key, (cause, limit) in troubles.items() if now - self._troubled_since[key] >= limit
        )

    def _crash_log(self, pod: Object, container: Object) -> str:
        has_ended = "terminated" in container.get("state", {})
        try:
            return self._api.log(_name(pod), container["name"], previous=not has_ended)
        except ApiError:  # a user's own templates may not grant it; the status has the last lines
            return ""

    def _warning(self, name: str, reason: str | None = None) -> str | None:
        events = [
            event
            for event in self._api.warnings()
            if event["involvedObject"].get("name", "").startswith(name)
            and reason in (None, event.get("reason"))
        ]
        return max(events, key=lambda event: event.get("lastTimestamp") or "", default={}).get("message")


def _name(pod: Object) -> str:
    return str(pod["metadata"]["name"])


def _is_in_group(pod: Object) -> bool:
    return "leaderworkerset.sigs.k8s.io/name" in pod["metadata"].get("labels", ())


def _key(pod: Object) -> tuple[str, str]:
    """A group's pod has the name of the one that it replaces."""
    return _name(pod), pod["metadata"].get("uid", "")
