"""One request and the reading of its reply. Each protocol is a subclass. Pure."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

from ..config.engines import ProtocolName
from ..config.errors import RequestFailed
from ..config.protocols import PROTOCOLS
from ..traffic.maker import Prompt
from .framing import Framing, ServerSentEvents, WholeBody, parse

REPLY_BYTES = 16 * 1024**2
REPLY_BYTES_PER_TOKEN = 1024


@dataclass(frozen=True)
class Options:
    """What all the requests of a run share."""

    model: str | None = None
    stream: bool = True
    ignore_eos: bool = False
    always_ignore_eos: bool = False  # even where a request's format or tools say where its reply ends
    best_of: int = 1
    beam_search: bool = False
    length_key: str = "max_tokens"  # of a chat request; a server that lacks the newer name would ignore it
    extra_body: dict[str, Any] = field(default_factory=dict)


class Call:
    """A subclass gives `path`, `body` and `read`. Times are those at which the bytes were received."""

    stream_framing: ClassVar[Callable[[], Framing]] = ServerSentEvents
    writes: ClassVar[bool] = True  # its reply is made of tokens
    always_streams: ClassVar[bool] = False
    end_marker: ClassVar[str | None] = None  # without which a stream is truncated

    def __init__(self, options: Options, prompt: Prompt, *others: Prompt) -> None:
        """`others` are the rest of a batch, for a protocol that takes one."""
        self.options, self.prompt = options, prompt
        self.sent_at = self.ended_at = 0.0
        self.stamps: list[float] = []  # of each chunk that carried output
        self.texts: list[str] = []
        self.reasoning_chunks = 0  # before the answer began
        self.reasoning_letters = 0
        self.sequences = 1  # that the server was asked to write side by side
        self.may_stop_early = False  # by the request's own terms
        self.last_token_at: float | None = None  # where the server tells; that token may have no text
        self.output_tokens: int | None = None
        self.prompt_tokens: int | None = None
        self.cached_tokens: int | None = None
        self.reasoning_tokens: int | None = None  # of the output tokens, whether or not they were streamed
        self.odd_usage = False  # its counts did not add up in any known way
        self.resent = 0
        self.saw_end = False
        self._framing = type(self).stream_framing() if options.stream or self.always_streams else WholeBody()
        self._room = self.byte_limit()

    def path(self) -> str:
        raise NotImplementedError

    def body(self) -> dict[str, Any]:
        raise NotImplementedError

    def read(self, event: Any, now: float) -> None:
        raise NotImplementedError

    def whole_body(self) -> dict[str, Any]:
        body = _patched(self.body(), self.options.extra_body)
        if type(copies := body.get("n")) is int and not self.options.beam_search:
            self.sequences = max(copies, 1)
        self.may_stop_early = bool(body.get("stop")) or body.get("ignore_eos") is False or self.may_stop_early
        return body

    def options_after(self, failure: RequestFailed) -> Options | None:
        """Other options, if the server refused this request only for the name of a key."""
        return None

    def byte_limit(self) -> int:
        return REPLY_BYTES + REPLY_BYTES_PER_TOKEN * self.prompt.output_tokens * self.options.best_of

    def text(self) -> str:
        return "".join(self.texts)

    def answer(self) -> str:
        """The reply as a client puts it in a conversation's history, which is without the reasoning."""
        return self.text()[self.reasoning_letters :]

    def answer_tokens(self) -> int:
        tokens = self.output_tokens or len(self.stamps)
        return round(tokens * (1 - self.reasoning_letters / (len(self.text()) or 1)))

    def add_output(self, text: str, now: float) -> None:
        self.stamps.append(now)
        self.texts.append(text)

    def count_bytes(self, received: int) -> None:
        self._room -= received
        if self._room < 0:
            raise RequestFailed("endless", f"the reply passed {self.byte_limit() / 1024**2:.0f} MiB")

    def feed(self, stamps: list[float], pieces: list[bytes]) -> None:
        """Take pieces of the body, each with its time."""
        self.count_bytes(sum(map(len, pieces)))
        self._read_pieces(stamps, pieces)

    def _read_pieces(self, stamps: list[float], pieces: list[bytes]) -> None:
        for now, piece in zip(stamps, pieces, strict=True):
            self.accept(self._framing.feed(piece), now)

    def accept(self, events: list[Any], now: float) -> None:
        for event in events:
            try:
                if "error" in event and event["error"] not in (None, "", False):
                    raise RequestFailed("error_object", error_text(event))
                self.read(event, now)
            except (AttributeError, LookupError, TypeError, RecursionError):
                raise RequestFailed("malformed", f"not of this protocol: {event!s:.200}") from None

    def finish(self, now: float) -> None:
        """The body has ended. Raises unless it was a whole reply."""
        self.ended_at = now
        self.accept(self._framing.close(), now)
        if self.end_marker and self.options.stream and not self.saw_end:
            raise RequestFailed("truncated", f"the stream ended without {self.end_marker}")
        counts = (self.output_tokens, self.prompt_tokens, self.cached_tokens, self.reasoning_tokens)
        if not all(count is None or (type(count) is int and 0 <= count < 2**31) for count in counts):
            raise RequestFailed("malformed", f"these are not token counts: {counts!s:.200}")
        if set(map(type, self.texts)) - {str}:
            raise RequestFailed("malformed", "the output is not text")
        if self.is_empty():
            raise RequestFailed("empty", "the reply held no output")

    def is_empty(self) -> bool:
        return not self.output_tokens and not self.text()


def _patched(body: dict[str, Any], patch: dict[str, Any]) -> dict[str, Any]:
    """Objects are merged, and null removes a key."""
    merged = body | patch
    for key, value in patch.items():
        if value is None:
            del merged[key]
        elif isinstance(value, dict) and isinstance(body.get(key), dict):
            merged[key] = _patched(body[key], value)
    return merged


def error_text(reply: Any) -> str:
    """The message in a server's error, which each server nests in its own way."""
    if isinstance(reply, bytes):
        try:
            reply = parse(reply)
        except RequestFailed:
            return str(reply.decode(errors="replace"))
    while isinstance(reply, dict) and (
        inner := reply.get("error") or reply.get("message") or reply.get("detail")
    ):
        reply = inner
    return str(reply)


def call_class(protocol: ProtocolName) -> type[Call]:
    module, name = PROTOCOLS[protocol].codec.split(".")
    found: type[Call] = getattr(importlib.import_module(f".{module}", __package__), name)
    return found
