"""What the pods are told about the cluster. Pure."""

from typing import Any

from .section import Duration, Section
from .settings import RunSettings

RESULT_ANNOTATION = "servefit.dev/result"
KEEP_FOR_ANNOTATION = "servefit.dev/keep-for"


class Switch(Section):
    """Merge patches that stop a server and bring it back."""

    api_version: str
    resource: str  # as a Role names it, such as deployments/scale
    name: str
    on: dict[str, Any]
    off: dict[str, Any]

    @property
    def api_group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def plural(self) -> str:
        return self.resource.partition("/")[0]


class ReplicaMetrics(Section):
    """Where each replica has its own metrics."""

    labels: dict[str, str]  # of the pods that answer HTTP, in every revision
    port: int
    path: str = "/metrics"


class Watch(Section):
    """The server's pods."""

    name: str  # what the names of the server's objects start with
    labels: dict[str, str]
    ready_pods: int  # the test starts when this many are ready
    scheduling_timeout: Duration
    metrics: ReplicaMetrics | None = None  # None where the target's own address gives them
    autoscaled: bool = False


class JobSettings(Section):
    namespace: str
    job: str
    run: RunSettings
    watch: Watch | None = None  # None for an endpoint
    switch: Switch | None = None  # set with keepFor, which may have stopped the server


class KeepForSettings(Section):
    namespace: str
    job: str
    deadline: Duration  # of the Job
    keep_for: Duration
    switch: Switch
