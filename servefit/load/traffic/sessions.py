"""Works out what requests without text share, from their sessions and cached tokens. Pure."""

from array import array
from collections.abc import Callable, Iterator

from .rows import HAS_PREFIXES, HAS_TEXT, IN_BLOCKS, Pairs, RequestTable, first_tokens, in_pairs


def shared_by_sessions(table: RequestTable, new_piece: Callable[[], int]) -> Iterator[Pairs]:
    """Yields each row's prefixes. The table is in order of time, and rows that have some keep them.

    A request shares its cached tokens with the one before it in its session. Those of a session's first
    request, or of one that stands alone, are a prefix that all have in common, whose id is negative.
    """
    wanted = _wanted_by_the_next(table)
    last: dict[int, Pairs] = {}
    for number, row in enumerate(table):
        if row.flags & (HAS_TEXT | HAS_PREFIXES | IN_BLOCKS):
            yield row.prefixes
            continue
        earlier, reach = last.pop(row.session, None), min(abs(wanted[number]), row.tokens)
        if earlier is None:
            cached = max(min(row.cached - 1, row.tokens), reach if wanted[number] < 0 else 0, 0)
            pieces = [-1, cached] if cached else []
        else:
            pieces = first_tokens(earlier, row.cached - 1 if row.cached else row.tokens)
        if (own := reach - sum(pieces[1::2])) > 0:
            if earlier and pieces == earlier and pieces[-2] > 0:
                pieces[-1] += own
            else:
                pieces += new_piece(), own
        if wanted[number] > 0:
            last[row.session] = pieces
        yield pieces


def _wanted_by_the_next(table: RequestTable) -> "array[int]":
    """Returns how many of each row's tokens the next of its session finds cached.

    It is negative for the request that fills the cache with the common prefix, if it has no later one.
    """
    wanted, before = array("i", bytes(4 * len(table))), dict[int, int]()
    tokens, filler = table.column("tokens"), None
    is_filled = False
    rows = zip(table.column("session"), table.column("cached"), table.column("flags"), strict=True)
    for number, (session, cached, flags) in enumerate(rows):
        if flags & HAS_TEXT:
            continue
        if (earlier := before.get(session)) is not None:
            grew = tokens[number] > tokens[earlier]
            wanted[earlier] = cached - 1 if cached else tokens[earlier] if grew else 0
        elif not is_filled and cached > 1:
            is_filled = True
            if filler is not None and not wanted[filler]:
                wanted[filler] = 1 - cached
        elif not is_filled:
            filler = number
        if session:
            before[session] = number
    return wanted


def reusable_tokens(table: RequestTable) -> int:
    """Returns the prompt tokens that a cache of any size would find in one pass through the table."""
    if not table.has("prefixes"):
        return 0
    longest: dict[int, int] = {}
    found = 0
    for model, prefixes in zip(table.column("model"), table.lists("prefixes"), strict=True):
        key = model
        for piece, size in in_pairs(prefixes):
            seen = longest.get(key := hash((key, 2 * piece)), 0)
            found += min(seen, size)
            longest[key] = max(seen, size)
            key += size
    return found
