"""One replica's pool of KV cache blocks, in which finished requests stay until their room is needed."""

from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass

Prefixes = tuple[tuple[Hashable, int], ...]  # as in a Request
KEPT_STATES = 3  # of one conversation; vLLM evicts the older ones before anything else


@dataclass(frozen=True)
class CacheLayout:
    """How many blocks there are, and how a request takes them. Fractions stand for the mean over requests."""

    blocks: float
    block_tokens: int  # hits are multiples of this
    per_token: float  # in the layers that see the whole context
    per_window_token: float = 0
    window: float = 0
    per_request: float = 0  # for recurrent states, and the unfilled ends of blocks
    per_state: float = 0  # to keep one recurrent state for later requests
    reuses_prefixes: bool = True

    def held(self, tokens: float) -> float:
        """Return the blocks of a running request with this many tokens."""
        in_window = tokens if tokens < self.window else self.window
        return self.per_request + tokens * self.per_token + in_window * self.per_window_token

    def growth(self, tokens: int, added: int) -> float:
        """Return the further blocks that a request of this many tokens takes for `added` more."""
        in_window = min(added, self.window - tokens) if tokens < self.window else 0
        return added * self.per_token + in_window * self.per_window_token

    @property
    def needs_checkpoints(self) -> bool:
        """Tell whether a request can resume only where another has left its window or state."""
        return bool(self.per_window_token or self.per_state)


class _Piece:
    __slots__ = ("checkpoints", "extra", "tokens", "users")

    def __init__(self) -> None:
        self.tokens = self.users = 0
        self.checkpoints: list[int] = []  # positions in the prompt
        self.extra = 0.0  # the blocks that it holds beyond its tokens


class PrefixCache:
    """Tracks whole pieces of prompts and not single blocks. The least recently used piece loses its tail first."""

    def __init__(self, layout: CacheLayout) -> None:
        self.used = 0.0  # by running requests
        self._layout = layout
        self._per_token = layout.per_token
        self._has_checkpoints = layout.needs_checkpoints
        self._pieces: dict[Hashable, _Piece] = {}
        self._idle: OrderedDict[Hashable, float] = OrderedDict()  # the blocks that no running request uses
        self._idle_blocks = 0.0

    def acquire(self, prefixes: Prefixes, tokens: int, room: float) -> tuple[int, int] | None:
        """Hold a prompt's prefixes, and return its cached tokens and those that running requests share.

        Returns None if what they do not share exceeds `room` blocks. The caller adds the rest of the prompt to `used`.
        """
        self._evict()
        pieces, found, shared = self._pieces, 0, 0
        for key, size in prefixes:
            if not (piece := pieces.get(key)):
                break
            there = size if piece.tokens >= size else piece.tokens
            found += there
            if piece.users:
                shared += there
            if there < size:
                break
        if (tokens - shared) * self._per_token > room:
            return None
        for key, size in prefixes:
            if not (piece := pieces.get(key)):
                piece = pieces[key] = _Piece()
            if not piece.users:
                self._idle_blocks -= self._idle.pop(key, 0)
                self.used += piece.tokens * self._per_token
            if size > piece.tokens:
                self.used += (size - piece.tokens) * self._per_token
                piece.tokens = size
            piece.users += 1
        found = found if found < tokens else tokens - 1  # the last token gives the first of the reply
        found -= found % self._layout.block_tokens
        return self._resume(prefixes, tokens, found) if self._has_checkpoints else found, shared

    def release(self, prefixes: Prefixes, own: int, extends: bool) -> None:
        """Let go of a request's prefixes. Its `own` tokens after them stay cached too, in the last if it `extends`."""
        self._evict()
        idle, per_token = self._idle, self._per_token
        if extends:
            key, size = prefixes[-1]
            piece = self._pieces[key]
            end = own
            for _, each in prefixes:
                end += each
            unfilled = end % self._layout.block_tokens  # such a block is not kept
            if (added := size + own - unfilled - piece.tokens) > 0:
                piece.tokens += added
                self.used += added * per_token
            # Its first block also holds the end of the piece before it.
            if (extra := (end - own - size) % self._layout.block_tokens * per_token) > piece.extra:
                piece.extra = extra
            if self._layout.per_state:  # the state at the last block that the reply filled is kept too
                self._add_checkpoint(prefixes, end - unfilled, 0)
        elif idle:  # nothing hits it, but it pushes out what is older
            self._idle_blocks += (blocks := self._layout.held(own) - self._layout.per_request)
            idle[object()] = blocks
        for key, _ in reversed(prefixes):
            piece = self._pieces[key]
            piece.users -= 1
            if not piece.users:
                blocks = piece.tokens * per_token
                self.used -= blocks
                idle[key] = blocks = blocks + piece.extra
                self._idle_blocks += blocks

    def _evict(self) -> None:
        excess = self.used + self._idle_blocks - self._layout.blocks
        idle = self._idle
        while excess > 0 and idle:
            key = next(iter(idle))
            if (left := idle[key] - excess) > 0:
                idle[key] = left
                self._idle_blocks -= excess
                if piece := self._pieces.get(key):
                    # The oldest checkpoints were freed first, and the newest goes before any of the tokens.
                    piece.extra = piece.extra - excess if piece.extra > excess else 0
                    if not piece.extra:
                        piece.checkpoints.clear()
                        if left < piece.tokens * self._per_token:
                            piece.tokens = int(left / self._per_token)
                return
            self._idle_blocks -= idle.pop(key)
            self._pieces.pop(key, None)
            excess = -left

    def _resume(self, prefixes: Prefixes, tokens: int, found: int) -> int:
        """Return the last checkpoint within the cached tokens, and leave one there and one at the prompt's end."""
        known = (at for key, _ in prefixes for at in self._pieces[key].checkpoints if at <= found)
        start = max(known, default=0)
        self._add_checkpoint(prefixes, found, start)
        self._add_checkpoint(prefixes, tokens - 1 - (tokens - 1) % self._layout.block_tokens, found)
        return start

    def _add_checkpoint(self, prefixes: Prefixes, at: int, before: int) -> None:
        layout, end = self._layout, 0
        for key, size in prefixes:
            piece = self._pieces[key]
            if at <= end + max(size, piece.tokens):
                if at > before and at not in piece.checkpoints:
                    piece.checkpoints.append(at)
                    piece.extra += min(at - before, layout.window) * layout.per_window_token
                    if len(piece.checkpoints) <= KEPT_STATES:
                        piece.extra += layout.per_state
                return
            end += size
