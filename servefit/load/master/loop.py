"""Keeps slow work from holding up the event loop, which stamps tokens and answers heartbeats."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from time import perf_counter
from typing import TypeVar

import gevent

T = TypeVar("T")
SLICE_S = 0.0005


def say(line: str) -> None:
    with contextlib.suppress(OSError):  # a closed terminal or a full disk must not end the run
        print(line, file=sys.stderr, flush=True)


def yield_to_loop() -> None:
    """Let sockets be read. gevent.sleep(0) would only let other greenlets run."""
    hub = gevent.get_hub()
    with hub.loop.timer(0) as timer:
        hub.wait(timer)


def in_slices(items: Iterable[T]) -> Iterator[T]:
    """Yields the items, and lets sockets be read whenever the work on them has taken `SLICE_S`."""
    began = perf_counter()
    for item in items:
        yield item
        if perf_counter() - began >= SLICE_S:
            yield_to_loop()
            began = perf_counter()


def in_thread(work: Callable[[], T]) -> T:
    def attempt() -> list[T] | Exception:  # gevent would print the traceback of an exception
        try:
            return [work()]
        except Exception as error:
            return error

    outcome: list[T] | Exception = gevent.get_hub().threadpool.apply(attempt)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome[0]
