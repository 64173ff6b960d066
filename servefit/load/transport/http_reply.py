"""Receives one HTTP reply with the least work per token.

The event loop only reads the socket and notes the time. The user's greenlet passes the reads through
httptools later, in batches, which is several times cheaper and makes no token wait for another's parsing.
"""

import contextlib
import io
import re
import ssl
from collections.abc import Callable, Iterator
from time import perf_counter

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
        self._sizes: list[int] = []
        self._times: list[float] = []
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
            self._watcher.start(self._reader(sock.recv, READ_BYTES))
        else:  # gevent's wrapper would cost as much as the read
            self._watcher.start(self._reader(sock._sock.recv, EVENT_READ_BYTES))
        try:
            yield
        finally:
            self._watcher.close()
            del self._parser, self._watcher  # they refer back to this reply

    def take(self) -> tuple[list[float], list[bytes]]:
        """The pieces of the body that came since the last call, after the time of each."""
        self._received.seek(0)
        reads, times = map(self._received.read, self._sizes[:]), self._times[:]
        del self._sizes[:], self._times[:], self._pieces[:]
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

    def _reader(self, recv: Callable[[int], bytes], size: int) -> Callable[[], None]:
        keep, sizes, times = self._received.write, self._sizes, self._times

        def on_readable() -> None:
            """Runs for every token. An early wake is harmless: only httptools says that the reply is over."""
            nonlocal size
            try:
                data = recv(size)
            except NOT_YET:
                return
            except OSError as error:
                self._disconnected(error)
                return
            if not data:
                self._disconnected(None)
                return
            times.append(perf_counter())
            sizes.append(length := keep(data))
            if length >= EVENT_READ_BYTES:
                size = READ_BYTES
            elif data.endswith(EVENT_CHUNK_END):
                return
            if length > BULK_READ_BYTES or self._may_end_with(data):
                self.wake.set()

        return on_readable
