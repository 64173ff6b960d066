"""Turns a dataset's conversation into the requests that a test sends. Pure."""

from typing import NamedTuple

from .chat import MESSAGE_KEYS, SYSTEM_ROLES, media_in, text_of, written_by
from .entry import FileEntry
from .values import Json


class Dialogue(NamedTuple):
    messages: list[Json]  # of the first request
    later: list[str]  # the user's next turns
    replies: list[str]  # the file's, to each turn
    cuts: tuple[str, ...] = ()  # what was taken from it


def shape(entry: FileEntry, turns: int | None, is_chat: bool) -> Dialogue | None:
    """Returns None if nothing is asked. `turns` is the most that it may have, if the user set that."""
    messages, reply, cuts = entry.messages or [], entry.reply, []
    if entry.is_logged:
        is_blank = len(messages) == 1 and not str(messages[0].get("content") or "").strip()
        return None if is_blank else Dialogue(messages, [], [reply])
    messages = [{key: each[key] for key in MESSAGE_KEYS if key in each} for each in messages]
    while messages and messages[-1]["role"] == "assistant":
        reply = written_by(messages.pop()) or reply
    if (start := next((at for at, each in enumerate(messages) if each["role"] == "user"), None)) is None:
        return None
    # ShareGPT's long conversations were split anywhere, and many chat templates refuse such a start.
    opening = [message for message in messages[:start] if message["role"] in SYSTEM_ROLES]
    if len(opening) < start:
        cuts.append("stripped of an answer that came before any question")
    messages, turns = opening + messages[start:], turns if is_chat else 1
    exchanges = [("", reply), *((question, "") for question in entry.later)]
    if turns and not entry.later and _is_dialogue(messages):
        messages, exchanges = _split(messages, reply)
    if not is_chat and _is_dialogue(messages):
        messages = [{"role": "user", "content": "\n\n".join(map(text_of, messages))}]
    if turns and len(exchanges) > turns:
        exchanges = exchanges[:turns]
        cuts.append(f"cut after turn {turns}" + ("" if is_chat else ", as the protocol has no chat"))
    if len(messages) == 1 and not str(messages[0].get("content") or "").strip():
        return None
    return Dialogue(messages, [ask for ask, _ in exchanges[1:]], [said for _, said in exchanges], tuple(cuts))


def _is_dialogue(messages: list[Json]) -> bool:
    """Says whether the server's own answers can take the place of the file's."""
    return not media_in(messages) and not any(
        message["role"] in ("tool", "function") or message.get("tool_calls") for message in messages
    )


def _split(messages: list[Json], last_reply: str) -> tuple[list[Json], list[tuple[str, str]]]:
    """Returns the messages of the first request, and each of the user's turns with its answer."""
    asked = [at for at, message in enumerate(messages) if message["role"] == "user"]
    said = [*messages, {"role": "assistant", "content": last_reply}]
    exchanges = [
        (text_of(said[at]), text_of(said[at + 1]) if said[at + 1]["role"] == "assistant" else "")
        for at in asked
    ]
    return messages[: asked[0] + 1], exchanges
