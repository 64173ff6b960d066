"""Cuts a reply's body into JSON events, wherever the network happened to cut it. Pure."""

import codecs
import json
from typing import Any, Protocol

import orjson

from ..config.errors import RequestFailed

DONE = {"done": True}  # stands for `data: [DONE]`; compare it by identity


class Framing(Protocol):
    def feed(self, piece: bytes) -> list[Any]:
        """The events that this piece completes."""

    def close(self) -> list[Any]:
        """The events that the body's end completes."""


def parse(data: bytes) -> Any:
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        pass
    try:  # orjson refuses NaN and half a character, which servers do send
        return json.loads(data.decode(errors="replace"))
    except (ValueError, RecursionError):
        raise RequestFailed("malformed", f"not JSON: {data[:200].decode(errors='replace')}") from None


class WholeBody:
    """One JSON document."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def feed(self, piece: bytes) -> list[Any]:
        self._pieces.append(piece)
        return []

    def close(self) -> list[Any]:
        return [parse(b"".join(self._pieces))]


class ServerSentEvents:
    """An event is whole at its blank line. Lines end in LF, CRLF or CR."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data: list[bytes] = []
        self._is_error = False
        self._after_cr = False
        self.between_events = True

    def feed(self, piece: bytes) -> list[Any]:
        # Nearly every piece is exactly one event.
        if self.between_events and piece[:7] == b"data: {" and piece[-3:] == b"}\n\n":
            try:
                return [orjson.loads(piece[6:])]
            except orjson.JSONDecodeError:
                pass
        return self._feed_lines(piece) if piece else []

    def close(self) -> list[Any]:
        try:
            return [] if self.between_events else self._feed_lines(b"\n\n\n")
        except RequestFailed as failure:
            raise RequestFailed("truncated", f"the stream ended inside an event, {failure.detail}") from None

    def _feed_lines(self, piece: bytes) -> list[Any]:
        lines = (piece.removeprefix(b"\n") if self._after_cr else piece).splitlines(keepends=True)
        events = []
        for part in lines:
            self._line += part
            if part.endswith((b"\n", b"\r")):
                line = bytes(self._line).rstrip(b"\r\n").removeprefix(codecs.BOM_UTF8)
                self._line.clear()
                if line:
                    self._read_field(line)
                else:
                    events += self._dispatch()
        self._after_cr = piece.endswith(b"\r")
        self.between_events = not (self._line or self._data or self._is_error or self._after_cr)
        return events

    def _read_field(self, line: bytes) -> None:
        name, _, value = line.partition(b":")
        if name in (b"data", b"error"):  # llama.cpp has sent its errors as an `error` field
            self._data.append(value)
        elif name.startswith(b"{"):  # a bare object, as proxies send when they fail
            self._data.append(line)
        self._is_error |= name == b"error" or (name == b"event" and value.strip() == b"error")

    def _dispatch(self) -> list[Any]:
        data, is_error = b"\n".join(self._data).strip(), self._is_error
        self._data, self._is_error = [], False
        if is_error:
            return [{"error": data.decode(errors="replace") or "an error event"}]
        return [DONE if data == b"[DONE]" else parse(data)] if data else []


class JsonSequence:
    """JSON objects one after another, with nothing, white space or NUL between them."""

    def __init__(self) -> None:
        self._decode = codecs.getincrementaldecoder("utf-8")(errors="replace").decode
        self._parse = json.JSONDecoder().raw_decode
        self._text = ""

    def feed(self, piece: bytes) -> list[Any]:
        self._text += self._decode(piece)
        events = []
        while b"}" in piece and (text := self._text.lstrip("\0 \t\r\n")):
            try:
                event, end = self._parse(text)
            except (ValueError, RecursionError):  # the rest of it may yet come
                break
            events.append(event)
            self._text = text[end:]
        return events

    def close(self) -> list[Any]:
        if rest := self._text.strip("\0 \t\r\n"):
            raise RequestFailed("truncated", f"the stream ended inside an event, not JSON: {rest[:200]}")
        return []
