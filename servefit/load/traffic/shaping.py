"""Applies a test's settings to an entry of the prompt file, and says what they took from it. Pure."""

from collections import Counter

import orjson

from ..config.workload import Workload
from .chat import SYSTEM_ROLES, Json, media_in, text_of
from .entry import Entry
from .rows import Row
from .tokenizer import CountTokens

READ_BY_THE_MODEL = ("tools", "functions")


def prompt_text(text: str | None, messages: list[Json] | None, fields: Json | None) -> str:
    """All that a request gives the model to read, but for its media."""
    structured = [message["tool_calls"] for message in messages or () if message.get("tool_calls")]
    structured += [fields[key] for key in READ_BY_THE_MODEL if fields and key in fields]
    texts = map(text_of, messages) if messages else [text or ""]
    return "\n".join([*texts, *(orjson.dumps(each).decode() for each in structured)])


def usual_output(workload: Workload) -> tuple[int, int]:
    """The fewest and the most tokens that are asked for where the file gives no length."""
    length = workload.output_length
    return (0, 0) if workload.embeds else (length.min, length.max)


def parts_of(row: Row) -> set[str]:
    """What a protocol must carry for it, besides one user's text."""
    parts = set(row.fields or ())
    if row.messages:
        parts |= media_in(row.messages)
    if row.later or (row.messages and [message["role"] for message in row.messages] != ["user"]):
        parts.add("messages")
    return parts


class Shaper:
    """`turns` is the most that a conversation may have, and `chat` says whether the protocol has messages."""

    def __init__(self, workload: Workload, count: CountTokens, turns: int | None, chat: bool) -> None:
        self._count, self._chat, self._turns = count, chat, turns if chat else 1
        self._longest, self._cap = workload.max_prompt_len, workload.max_output_len
        self._has_own_outputs = not workload.prompts.output_tokens and any(usual_output(workload))
        self.filtered: Counter[str] = Counter()
        self.shortened: Counter[str] = Counter()

    def to_row(self, entry: Entry) -> Row | None:
        cuts: set[str] = set()
        if entry.tokens:
            row = Row(entry.tokens, self._output(entry.output_tokens, cuts), entry.at, entry.blocks)
        elif entry.is_empty:
            self.filtered["with no prompt"] += 1
            return None
        else:
            row = self._written(entry, cuts)
        if self._longest and row.tokens > self._longest:
            self.filtered[f"longer than maxPromptLen ({self._longest} tokens)"] += 1
            return None
        if cuts:
            self.shortened.update(cuts)
        return row

    def _written(self, entry: Entry, cuts: set[str]) -> Row:
        text, messages = entry.prompt, entry.messages
        exchanges = [(text, entry.reply), *((question, "") for question in entry.later)]
        if messages and not entry.is_logged:
            messages = _from_first_question(messages, cuts)
            if self._turns and not entry.later and _is_dialogue(messages):
                messages, exchanges = _split(messages, entry.reply)
            if not self._chat and _is_dialogue(messages):
                text, messages = "\n\n".join(map(text_of, messages)), None
            elif len(messages) == 1 and isinstance(messages[0].get("content"), str):
                text, messages = text_of(messages[0]), None
        if self._turns and len(exchanges) > self._turns:
            exchanges = exchanges[: self._turns]
            cuts.add(
                f"cut after turn {self._turns}" + ("" if self._chat else ", as the protocol has no chat")
            )
        outputs = [self._output(entry.output_tokens or self._reply(reply), cuts) for _, reply in exchanges]
        later = [
            (ask, self._count(ask), out) for (ask, _), out in zip(exchanges[1:], outputs[1:], strict=True)
        ]
        tokens = self._count(prompt_text(text, messages, entry.fields))
        return Row(
            tokens, outputs[0], entry.at, None, text, entry.is_logged, messages, entry.fields, later or None
        )

    def _reply(self, text: str) -> int:
        return self._count(text) if text and self._has_own_outputs else 0

    def _output(self, tokens: int, cuts: set[str]) -> int:
        if not self._has_own_outputs:
            return 0
        if self._cap and tokens > self._cap:
            cuts.add(f"capped by maxOutputLen ({self._cap} tokens)")
            return self._cap
        return tokens


def _from_first_question(messages: list[Json], cuts: set[str]) -> list[Json]:
    """ShareGPT's long conversations were split anywhere, and many chat templates refuse such a start."""
    first = next(at for at, message in enumerate(messages) if message["role"] == "user")
    opening = [message for message in messages[:first] if message["role"] in SYSTEM_ROLES]
    if len(opening) < first:
        cuts.add("stripped of an answer that came before any question")
    return opening + messages[first:]


def _is_dialogue(messages: list[Json]) -> bool:
    """Only then can the server's own answers take the place of the file's."""
    return not media_in(messages) and not any(
        message["role"] in ("tool", "function") or message.get("tool_calls") for message in messages
    )


def _split(messages: list[Json], last_reply: str) -> tuple[list[Json], list[tuple[str, str]]]:
    """The messages of the first request, and each of the user's turns with its answer."""
    asked = [at for at, message in enumerate(messages) if message["role"] == "user"]
    said = [*messages, {"role": "assistant", "content": last_reply}]
    exchanges = [
        (text_of(said[at]), text_of(said[at + 1]) if said[at + 1]["role"] == "assistant" else "")
        for at in asked
    ]
    return messages[: asked[0] + 1], exchanges
