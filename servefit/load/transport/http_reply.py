"""Receives one HTTP reply with the least work per token.

The event loop only reads the socket and notes the time. The user's greenlet parses the reads later,
in batches, which is cheaper than event by event and makes no token wait for another's parsing.
"""

import contextlib
import io
import re
import socket
import ssl
from collections.abc import Iterator
from time import perf_counter
from typing import Any

import gevent
import gevent.socket
import gevent.ssl
import httptools
from gevent.event import Event

from ..config.errors import RequestFailed

EVENT_READ_BYTES = 479  # holds a usual event, and is the most that Python allocates without malloc
READ_BYTES = 16384  # a whole TLS record
BULK_READ_BYTES = 4096  # such reads are parsed at once, or a flood would fill the memory
CHUNKED_END = b"\r\n\r\n"
EVENT_CHUNK_END = b"\n\n\r\n"
COMPRESSION = re.compile(rb"gzip|deflate|compress|zstd|br", re.IGNORECASE)
NOT_YET = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Reply:
    """The methods named on_* are httptools' callbacks."""

    def __init__(self) -> None:
        self.wake = Event()  # set when the reply may have ended
        self.heard_at: float | None = None
        self.status = 0
        self.location = self.compression = ""
        self.complete = self.keep_alive = False
        self.failure: RequestFailed | None = None
        # Reads that were kept apart would lie among those of every other reply, and each would miss the CPU's cache.
        self._received = io.BytesIO()
        self._marks: list[Any] = []  # the time and then the size of each read
        self._chunked = self._sized = self._closed = False
        self._lost: RequestFailed | None = None
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append
        self._parser = httptools.HttpResponseParser(self)

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        self._chunked |= name == b"transfer-encoding" and value.lower().endswith(b"chunked")
        self._sized |= name == b"content-length"
        if name == b"location":
            self.location = value.decode(errors="replace")
        elif name in (b"content-encoding", b"transfer-encoding") and (found := COMPRESSION.search(value)):
            self.compression = found[0].decode()

    def on_headers_complete(self) -> None:
        self.status = self._parser.get_status_code()

    def on_message_complete(self) -> None:
        if self.status >= 200:
            self.complete, self.keep_alive = True, self._parser.should_keep_alive()

    @contextlib.contextmanager
    def listening(self, sock: gevent.socket.socket) -> Iterator[None]:
        self._watcher = gevent.get_hub().loop.io(sock.fileno(), 1)
        if isinstance(sock, gevent.ssl.SSLSocket):  # the loop would not hear of a record's unread part
            self._listen(sock, READ_BYTES)
        else:  # gevent's wrapper would cost as much as the read
            self._listen(sock._sock, EVENT_READ_BYTES)
        try:
            yield
        finally:
            self._watcher.close()
            del self._parser, self._watcher  # they refer back to this reply

    def take(self) -> tuple[list[float], list[bytes]]:
        """The pieces of the body that came since the last call, after the time of each."""
        self._received.seek(0)
        times, reads = self._marks[::2], map(self._received.read, self._marks[1::2])
        del self._marks[:], self._pieces[:]
        feed, pieces = self._parser.feed_data, self._pieces
        stamps: list[float] = []
        for data, now in zip(reads, times, strict=True):
            try:
                feed(data)
            except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
                self._lost, self._closed = RequestFailed("malformed", f"not HTTP/1.1: {error}"), False
                break
            finally:
                while len(stamps) < len(pieces):
                    stamps.append(now)
        self._received.seek(0)
        self.heard_at = times[-1] if times else self.heard_at
        if self._lost:
            self.keep_alive = False
            # A body with no framing ends with its connection.
            self.complete |= self._closed and self.status >= 200 and not (self._chunked or self._sized)
            self.failure = None if self.complete else self._lost
        return stamps, pieces

    def _may_end_with(self, data: bytes) -> bool:
        if data.endswith(EVENT_CHUNK_END):
            return False
        return self.status != 200 or self._sized or CHUNKED_END.endswith(data[-len(CHUNKED_END) :])

    def _disconnected(self, error: OSError | None) -> None:
        self._watcher.stop()
        self._closed = error is None
        reason = (error.strerror or str(error)) if error else "the server closed the connection too early"
        self._lost = RequestFailed("disconnected", reason)
        self.wake.set()

    def _listen(self, sock: socket.socket, size: int) -> None:
        # A reply's objects leave the CPU's cache between tokens. A closure or a bound method would add more of them.
        self._watcher.start(Reply._read, self, sock, size, self._received, self._marks)

    def _read(self, sock: socket.socket, size: int, received: io.BytesIO, marks: list[Any]) -> None:
        """Runs for every token. An early wake is harmless: only httptools says that the reply is over."""
        try:
            data = sock.recv(size)
        except NOT_YET:
            return
        except OSError as error:
            self._disconnected(error)
            return
        if not data:
            self._disconnected(None)
            return
        marks.append(perf_counter())
        marks.append(length := received.write(data))
        if length < EVENT_READ_BYTES and data.endswith(EVENT_CHUNK_END):
            return
        if length == size < READ_BYTES:
            self._listen(sock, READ_BYTES)
        if length > BULK_READ_BYTES or self._may_end_with(data):
            self.wake.set()
