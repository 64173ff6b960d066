"""An HTTP/1.1 client that connects ahead of its requests, and gives each piece of a reply its arrival time."""

import contextlib
import functools
import random
from collections.abc import Callable, Iterator
from time import perf_counter

import gevent
import gevent.socket
import orjson

from ..config.errors import RequestFailed
from ..config.proxy import LOGIN_HEADER
from ..protocols.call import REPLY_BYTES, Call, error_text
from .address import Address
from .connection import CONNECT_TIMEOUT_S, LOGIN_ADVICE, NEEDS_LOGIN, connect, proxy_login
from .http_reply import Reply
from .pool import ConnectionPool

# Starting a batch costs as much as parsing 200 tokens. The time is random, so that users do not all parse at once.
PARSE_EVERY_S = (5.0, 10.0)
STALE_WITHIN_S = 1.0
NEW_CONNECTIONS_AFTER_RESEND = 200
ERROR_BODY_BYTES = 16384

Sink = Callable[[list[float], list[bytes]], None]


class _Unanswered(RequestFailed):
    """A kept connection closed just after a request was written to it."""


class HttpClient:
    """Sends requests over the connections of a pool.

    A server that closes an idle connection as a request arrives looks like one that drops the request. So
    the request is sent once more, which is counted, and the next ones get connections that were never idle.
    On those, a dropped request fails.
    """

    def __init__(
        self, address: Address, headers: dict[str, str] | None, timeout: float, stall_timeout: float
    ) -> None:
        self._address, self._timeout, self._stall_timeout = address, timeout, stall_timeout
        usual = {"Host": address.authority, "User-Agent": "servefit", "Accept-Encoding": "identity"}
        sent = usual | (headers or {})
        sent.pop(LOGIN_HEADER, None)  # the server must never see it
        self._headers = "".join(f"{name}: {value}\r\n" for name, value in sent.items())
        self._origin = ""
        if address.proxy and not address.tls:
            self._origin = f"http://{address.authority}"
            self._headers += proxy_login()
        self._route = functools.cache(address.route)
        self._pool = ConnectionPool(self._connect)
        self._new_connections_due = 0

    def open(self) -> None:
        """Connects ahead of a request. If that fails, so will the request."""
        self._pool.add()

    def close(self) -> None:
        self._pool.close()

    def send(self, call: Call) -> None:
        body = orjson.dumps(call.whole_body())
        request = self._request("POST", self._route(call.path()), body, call.prompt.session)
        stall_timeout = self._stall_timeout if call.options.stream else self._timeout
        with _hiding_query(self._address):
            if is_new := self._new_connections_due > 0:
                self._new_connections_due -= 1
                self._pool.close()
                self._pool.add()
            idle, uses = self._pool.take(renew=not is_new)
            call.sent_at = perf_counter()
            try:
                ended_at = self._exchange(idle, uses, request, call.feed, call.sent_at, stall_timeout)
            except _Unanswered:
                if is_new:
                    raise
                call.resent += 1
                self._new_connections_due += NEW_CONNECTIONS_AFTER_RESEND
                ended_at = self._exchange(None, 0, request, call.feed, call.sent_at, stall_timeout)
            call.finish(ended_at)

    def fetch(self, address: Address, sent: object = None) -> bytes:
        """The body of the reply to a GET, or to a POST of `sent` as JSON."""
        body = bytearray()

        def gather(_: list[float], pieces: list[bytes]) -> None:
            body.extend(b"".join(pieces))
            if len(body) > REPLY_BYTES:
                raise RequestFailed("endless", f"the reply passed {REPLY_BYTES // 1024**2} MiB")

        method, content = ("GET", b"") if sent is None else ("POST", orjson.dumps(sent))
        with _hiding_query(address):
            self._exchange(
                None, 0, self._request(method, address, content), gather, perf_counter(), self._timeout
            )
        return bytes(body)

    def _request(self, method: str, address: Address, body: bytes, session: str = "") -> bytes:
        target = self._origin + (address.path or "/") + (f"?{address.query}" if address.query else "")
        content = f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n" if body else ""
        if session and "\nx-session-id:" not in self._headers.lower():
            content += f"X-Session-ID: {session}\r\n"
        return f"{method} {target} HTTP/1.1\r\n{self._headers}{content}\r\n".encode() + body

    def _connect(self) -> gevent.socket.socket:
        return connect(self._address, min(CONNECT_TIMEOUT_S, self._timeout))

    def _exchange(
        self,
        idle: gevent.socket.socket | None,
        uses: int,
        request: bytes,
        sink: Sink,
        began: float,
        stall_timeout: float,
    ) -> float:
        sock, reply = idle or self._connect(), Reply()
        reusable = False
        try:
            _write(sock, request, min(self._timeout, stall_timeout))
            with reply.listening(sock):
                self._await(reply, sink, began, stall_timeout)
            reusable = reply.keep_alive
            return reply.heard_at or began
        except RequestFailed as failure:
            stale = idle and not reply.heard_at and perf_counter() - began < STALE_WITHIN_S
            if stale and failure.cause == "disconnected":
                raise _Unanswered(failure.cause, failure.detail) from None
            raise
        finally:
            if reusable:
                self._pool.put(sock, uses + 1)
            else:
                sock.close()

    def _await(self, reply: Reply, sink: Sink, began: float, stall_timeout: float) -> None:
        too_long, error_body = began + self._timeout, b""
        while not reply.complete:
            too_quiet = (reply.heard_at or began) + stall_timeout
            left = min(too_long, too_quiet) - perf_counter()
            if left <= 0 and too_long <= too_quiet:
                raise RequestFailed("timeout", f"no whole reply within {self._timeout:g}s")
            if left <= 0:
                raise RequestFailed("stalled", f"the server sent nothing for {stall_timeout:g}s")
            try:
                reply.wake.wait(min(left, random.uniform(*PARSE_EVERY_S)))
            except gevent.GreenletExit:  # the reads so far tell whether it was cut off while streaming
                with contextlib.suppress(RequestFailed):
                    sink(*reply.take())
                raise
            reply.wake.clear()
            stamps, pieces = reply.take()
            _refuse_unreadable(reply)
            if reply.status >= 300:
                error_body += b"".join(pieces)
                if reply.complete or reply.failure or len(error_body) > ERROR_BODY_BYTES:
                    raise RequestFailed(f"http_{reply.status}", error_text(error_body) or "no text")
                continue
            sink(stamps, pieces)
            if reply.failure:
                raise reply.failure


def _refuse_unreadable(reply: Reply) -> None:
    if 300 <= reply.status < 400:
        place = reply.location.partition("?")[0] or "another address"
        advice = "servefit follows no redirect, so give the final address"
        raise RequestFailed(f"http_{reply.status}", f"the server redirects to {place}; {advice}")
    if reply.status == NEEDS_LOGIN:
        raise RequestFailed(f"http_{reply.status}", f"the proxy needs a valid login; {LOGIN_ADVICE}")
    if reply.status and reply.compression:
        raise RequestFailed(
            f"http_{reply.status}" if reply.status >= 400 else "compressed",
            f"the reply is compressed with {reply.compression}, although the request asked for no "
            "compression; turn it off in the server or its proxy",
        )


@contextlib.contextmanager
def _hiding_query(address: Address) -> Iterator[None]:
    try:
        yield
    except RequestFailed as failure:
        raise RequestFailed(failure.cause, address.hide_query(failure.detail)) from None


def _write(sock: gevent.socket.socket, request: bytes, timeout: float) -> None:
    try:
        sock.settimeout(timeout)
        sock.sendall(request)
        sock.settimeout(0)
    except TimeoutError:
        raise RequestFailed("stalled", f"the server did not take the request in {timeout:g}s") from None
    except OSError as error:
        raise RequestFailed("disconnected", error.strerror or str(error)) from None


def fetch(
    address: Address, headers: dict[str, str] | None, timeout: float = 5.0, sent: object = None
) -> bytes:
    with contextlib.closing(HttpClient(address, headers, timeout, timeout)) as client:
        return client.fetch(address, sent)
