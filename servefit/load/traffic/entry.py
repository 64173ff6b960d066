"""One request, as every format's reader gives it. Pure."""

from dataclasses import dataclass
from typing import Any

from .values import UNKNOWN, Json, to_length

FAILED = "that failed"
NO_MODEL_CALL = "that are no call to a language model"
NO_PROMPT = "with no prompt"
SUMMARY_ROW = "summary rows"


@dataclass(slots=True)
class FileEntry:
    format: str = ""
    messages: list[Json] | None = None  # in chat's form
    fields: Json | None = None  # the rest of the request's body, such as tools and temperature
    later: tuple[str, ...] = ()  # the user's next turns, to which the file has no answers
    others: tuple[str, ...] = ()  # more prompts, each of which is a request of its own
    is_logged: bool = False  # it was sent like this once, so it is never reshaped
    text_error: str = ""  # why its text cannot be sent, which matters only if it has no lengths either
    limit: int = 0
    reply: str = ""
    prompt_tokens: int = UNKNOWN  # with the cached ones
    output_tokens: int = UNKNOWN  # with the reasoning
    cached_tokens: int = UNKNOWN
    reasoning_tokens: int = UNKNOWN  # only where the record does not tell if `output_tokens` has them
    prefixes: list[int] | None = None  # pairs of an id and its tokens
    blocks: list[int] | None = None  # pairs of a first block and a count
    later_lengths: list[int] | None = None  # pairs of the tokens that each later turn asks and gets
    time: Any = None  # as the file writes it
    named_time_unit: str | None = None
    usual_time_unit: str = "s"
    session: str = ""
    model: str = ""
    embeds: bool = False
    left_out: str = ""  # why it is no request to send
    unused: tuple[str, ...] = ()  # its keys that went into nothing

    def count(self, prompt: Any, output: Any, cached: Any = None) -> None:
        """Takes the counts that a record gives. Gateways write zeros where they have none."""
        asked, written = to_length(prompt, "prompt"), to_length(output, "output")
        if asked > 0:
            self.prompt_tokens = asked
        if written > 0 or (written == 0 and asked > 0):
            self.output_tokens = written
        if cached is not None:
            self.cached_tokens = max(self.cached_tokens, to_length(cached, "cached"))


def total(*counts: Any) -> int | None:
    """Returns the sum of the counts that are given, or None if none is."""
    given = [tokens for count in counts if count is not None and (tokens := to_length(count, "token")) >= 0]
    return sum(given) if given else None
