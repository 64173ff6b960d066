"""What the master can be told about the server, beyond its health path. Pure."""

from typing import NamedTuple, Protocol


class ReplicaPod(NamedTuple):
    name: str
    metrics_url: str | None
    ready: bool = True  # it takes new requests
    start_s: float | None = None  # from its creation until it was ready, if that was during the test


class Watcher(Protocol):
    """Its methods may block on sockets. Only `replicas` is called while requests are timed."""

    def failure(self) -> str | None:
        """Why the server cannot come up, or has gone down. A text ends the wait for readiness."""

    def ready(self) -> bool:
        """Whether all of the server is up."""

    def disruptions(self) -> list[str]:
        """What happened to the server since the last call, such as a restart or a preemption."""

    def replicas(self) -> list[ReplicaPod] | None:
        """Returns the replicas as last seen, or None for a server that is read as a whole."""
