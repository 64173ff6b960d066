"""Finds what the texts of a file's requests share, and stores each shared text once. Pure.

Requests are paths in a tree whose nodes are tools, messages and chunks of long messages. A stored node is one
line of JSON, with the place of its parent's line and then its own text.
"""

import io
import itertools
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import orjson

from .chat import SYSTEM_ROLES, text_of
from .tokenizer import CountTokens, token_range
from .values import Json, to_json

CHUNK_LETTERS = 512  # sharing within a message is found to this many letters,
CHUNK_SHARE = 16  # or to this part of what comes before
# At least; about 50 MB of text, which is more than an hour at 12 requests a second.
REMEMBERED_NODES = 100_000
READ_BY_THE_MODEL = ("tools", "functions")


@dataclass(slots=True)
class TextNode:
    key: int = 0
    place: int = 0  # of its line
    fewest_tokens: int = 0  # these two are those of the whole path
    tokens: int = 0
    before: tuple[int, ...] = ()  # the path's whole pieces, as pairs of an id and its tokens
    piece: int = 0
    piece_tokens: int = 0
    is_tip: bool = False  # so its first child makes its piece longer
    ends_request: bool = False
    ahead: Sequence[int] = ()  # the hashes of the chunks that go on in its piece, and have no nodes yet

    @property
    def prefixes(self) -> tuple[int, ...]:
        return (*self.before, self.piece, self.piece_tokens) if self.piece_tokens else self.before


class StoredText(NamedTuple):
    """One request's text, as `TextTree.store` takes it and `load` gives it back."""

    messages: list[Json]
    fields: Json | None
    later: list[str]  # the user's next turns
    replies: list[str]  # to each turn, where only the text gives its length


def read_by_the_model(node: Any) -> str:
    """Returns the text of a stored node, but for its media."""
    if isinstance(node, str):
        return node
    if isinstance(node, list):
        return to_json(node[0]).decode()
    return text_of(node) + (to_json(calls).decode() if (calls := node.get("tool_calls")) else "")


class TextTree:
    def __init__(self, spool: IO[bytes] | None, new_piece: Callable[[], int]) -> None:
        """Without a `spool`, no text is kept."""
        self._spool, self._new_piece, self._root = spool, new_piece, TextNode()
        self._size = spool.write(b"\n") if spool else 0  # so that no line's place is 0
        self._recent: dict[int, TextNode] = {}
        self._older: dict[int, TextNode] = {}
        self.text_bytes = 0
        self.has_history = False  # a request went on from where an earlier one ended

    def add(self, messages: list[Json], fields: Json) -> tuple[TextNode, TextNode]:
        """Returns the last node of the tools and the system prompt, and the last of the whole request."""
        if len(self._recent) > REMEMBERED_NODES:
            self._older, self._recent = self._recent, {}
        node, recent = self._root, self._recent
        if tools := {key: fields[key] for key in READ_BY_THE_MODEL if key in fields}:
            node = self._child(node, hash(to_json(tools)), [tools])
        head = None
        for message in messages:
            role, content = message["role"], message.get("content")
            if head is None and role not in SYSTEM_ROLES:
                head, node.is_tip = node, False
            elif node.ends_request:
                self.has_history = True
            is_text = type(content) is str and len(message) == 2
            key = hash((node.key, role, content) if is_text else (node.key, to_json(message)))
            # Later messages follow a conversation's own first one, so they are shared whole or not at all.
            is_early = head is None or head is node
            node = recent.get(key) or (self._in_chunks if is_early else self._child)(node, key, message)
        return head or node, node

    def store(self, last: TextNode, text: StoredText) -> int:
        """Stores what the request has besides the path to `last`, and returns the place to load it from."""
        if not self._spool:
            return 0
        fields = {key: value for key, value in (text.fields or {}).items() if key not in READ_BY_THE_MODEL}
        settings = self._child(self._root, hash((to_json(fields),)), [fields]).place if fields else 0
        return self._write([last.place, settings, text.later, text.replies])

    def _in_chunks(self, parent: TextNode, key: int, message: Json) -> TextNode:
        content = message.get("content")
        if key in self._older or type(content) is not str or len(content) <= CHUNK_LETTERS:
            return self._child(parent, key, message)
        chunks = _chunks(content)
        opening = message | {"content": chunks[0]}
        own = (message["role"], chunks[0]) if len(message) == 2 else (to_json(opening),)
        node = self._child(parent, hash((parent.key, *own)), opening)
        for number, chunk in enumerate(itertools.islice(chunks, 1, None), 1):
            above, next_key = node, hash((node.key, chunk))
            if above.ahead and above.ahead[0] == hash(chunk):
                above.is_tip = True
                node = self._child(above, next_key, chunk)
                node.is_tip, node.ahead, above.ahead = False, above.ahead[1:], ()
            elif next_key in self._recent or next_key in self._older or not above.is_tip:
                node = self._child(above, next_key, chunk)
            else:  # most new text is never seen again, so it is one node until another request shares a part
                above.ahead = array("q", map(hash, chunks[number:]))
                return self._child(above, key, "".join(chunks[number:]))
        self._recent[key] = node
        return node

    def _child(self, parent: TextNode, key: int, text: Any) -> TextNode:
        if not (node := self._recent.get(key) or self._older.get(key)):
            fewest, tokens = token_range(own := text if type(text) is str else read_by_the_model(text))
            self.text_bytes += len(own)
            place = self._write([parent.place, text]) if self._spool else 0
            if parent.is_tip:
                parent.is_tip, before, piece, size = False, parent.before, parent.piece, parent.piece_tokens
            else:
                before, piece, size = parent.prefixes, self._new_piece(), 0
            fewest, whole = parent.fewest_tokens + fewest, parent.tokens + tokens
            node = TextNode(key, place, fewest, whole, before, piece, size + tokens, True)
        self._recent[key] = node
        return node

    def _write(self, line: list[Any]) -> int:
        assert self._spool
        place = self._size
        self._size += self._spool.write(to_json(line) + b"\n")
        return place


def _chunks(text: str) -> list[str]:
    """Cuts before a space if it can, where a tokenizer would cut too."""
    chunks, start = [], 0
    while start < len(text):
        least = start + (start // CHUNK_SHARE if start > CHUNK_SHARE * CHUNK_LETTERS else CHUNK_LETTERS)
        end = space if (space := text.find(" ", least, least + 64)) > 0 else least
        chunks.append(text[start:end])
        start = end
    return chunks


def load(texts: IO[bytes], place: int) -> StoredText:
    """Returns a request's text in new objects, which may be changed."""
    parent, settings, later, replies = _line(texts, place)
    fields, chunks = _line(texts, settings)[1][0] if settings else {}, []
    messages: list[Json] = []
    while parent:
        parent, node = _line(texts, parent)
        if isinstance(node, str):
            chunks.append(node)
        elif isinstance(node, list):
            fields |= node[0]
        else:
            messages.append(node | {"content": node["content"] + "".join(chunks[::-1])} if chunks else node)
            chunks = []
    return StoredText(messages[::-1], fields or None, later, replies)


def _line(texts: IO[bytes], place: int) -> Any:
    texts.seek(place)
    return orjson.loads(texts.readline())


class TextCopy:
    """Copies the texts of some requests from a spool, and counts the tokens of each shared text once."""

    def __init__(self, spool: IO[bytes], count: CountTokens) -> None:
        self._spool, self._count = spool, count
        self._copies: dict[int, int] = {0: 0}
        self._tokens: dict[int, int] = {0: 0}
        self.lines = io.BytesIO(b"\n")
        self.lines.seek(1)

    def measure(self, place: int) -> tuple[int, list[int], list[int]]:
        """Returns the tokens of a request's prompt, of its later turns, and of the replies that are text."""
        last, _, later, replies = _line(self._spool, place)
        tokens, path = self._path(last, self._tokens)
        for own, node in path:
            tokens = self._tokens[own] = tokens + self._count(read_by_the_model(node))
        return tokens, list(map(self._count, later)), [self._count(each) if each else 0 for each in replies]

    def copy(self, place: int) -> int:
        """Returns the request's place among the copies."""
        last, settings, later, _ = _line(self._spool, place)
        return self._write([self._copy_path(last), self._copy_path(settings), later, []])

    def _copy_path(self, last: int) -> int:
        parent, path = self._path(last, self._copies)
        for own, node in path:
            parent = self._copies[own] = self._write([parent, node])
        return parent

    def _path(self, place: int, known: dict[int, int]) -> tuple[int, list[tuple[int, Any]]]:
        """Returns what is known of the nearest known node, and the nodes from there to this one."""
        path = []
        while place not in known:
            parent, node = _line(self._spool, place)
            path.append((place, node))
            place = parent
        return known[place], path[::-1]

    def _write(self, line: list[Any]) -> int:
        place = self.lines.tell()
        self.lines.write(orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE))
        return place
