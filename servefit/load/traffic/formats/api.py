"""What a reader of one API's requests and replies consists of. Pure."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ..entry import FileEntry
from ..values import EMPTY, Json, plain

PartReader = Callable[[Json], Json | None]  # gives a chat part, a tool call, a tool's message, or nothing


class ApiRequest(NamedTuple):
    turns: list[Any]  # as the API writes them, the system prompt first
    fields: Json  # as chat names them
    limit: Any = None
    missing_text: str = ""  # what the model read that the request only refers to
    session: Any = None
    others: tuple[str, ...] = ()  # as in FileEntry


class ApiFormat(NamedTuple):
    """Every object that its functions get has plain keys."""

    name: str
    is_request: Callable[[Json], bool]
    read_request: Callable[[Json], ApiRequest]
    keys: frozenset[str]  # those of a request that it reads
    is_usage: Callable[[Json], bool]
    read_usage: Callable[[FileEntry, Json], None]
    turns_of_reply: Callable[[Json], list[Any]]
    parts: Mapping[str, PartReader]  # by a part's plain `type`; `.name` reads the object under that key


def renamed(body: Json, **sources: str) -> Json:
    """Returns chat's settings, each taken from the key that is named for it."""
    return {name: value for name, key in sources.items() if (value := body.get(plain(key))) not in EMPTY}


def system_turns(system: Any) -> list[Json]:
    return [{"role": "system", "content": system}] if system else []


def left_out(_: Json) -> None:
    """Reads a part that no chat template would show the model again, such as earlier reasoning."""
