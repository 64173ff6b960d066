"""Idle connections, which are turned over so that a balancer that chooses by connection keeps choosing."""

import contextlib
import math
from collections import deque
from collections.abc import Callable
from time import perf_counter

import gevent
from gevent.pool import Group
from gevent.socket import socket

from ..config.errors import RequestFailed
from .http_reply import NOT_YET

USES = 2  # of a connection, if its replacement is ready by then
CONNECT_EVERY_S = 0.01  # at most; each closed connection holds one of about 28,000 ports for a minute
CONNECT_WITHIN_S = 1.0
BATCH_S = 0.05  # connections that are opened together cost half as much


class ConnectionPool:
    """Opens a connection's replacement in the background during its last request, so no request waits for it."""

    def __init__(self, connect: Callable[[], socket]) -> None:
        self._connect = connect
        self._by_uses: list[deque[socket]] = [deque() for _ in range(USES + 1)]
        self._connecting = Group()
        self._next_connect_at = 0.0

    def add(self) -> None:
        with contextlib.suppress(RequestFailed):
            self.put(self._connect(), 0)

    def put(self, sock: socket, uses: int) -> None:
        self._by_uses[min(uses, USES)].append(sock)

    def take(self, renew: bool = True) -> tuple[socket | None, int]:
        """Returns an open connection, if there is one, and the number of requests that it has carried."""
        worn = self._by_uses[USES]
        for uses in (*reversed(range(USES)), USES):
            if sock := _first_open(self._by_uses[uses]):
                if not uses and worn:
                    worn.popleft().close()
                if uses >= USES - 1 and renew:
                    self._add_later()
                return sock, uses
        return None, 0

    def close(self) -> None:
        self._connecting.kill()
        for idle in self._by_uses:
            while idle:
                idle.pop().close()

    def _add_later(self) -> None:
        """The delay lets the request reach the server first."""
        now = perf_counter()
        if self._next_connect_at < now + CONNECT_WITHIN_S:
            self._next_connect_at = max(self._next_connect_at, now) + CONNECT_EVERY_S
            due = math.ceil(self._next_connect_at / BATCH_S) * BATCH_S
            self._connecting.add(gevent.spawn_later(due - now, self.add))


def _first_open(idle: deque[socket]) -> socket | None:
    while idle:
        sock = idle.popleft()
        sock.settimeout(0)
        with contextlib.suppress(OSError):
            try:
                sock.recv(1)
            except NOT_YET:
                return sock
        sock.close()
    return None
