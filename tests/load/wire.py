"""Hands a reply to the real reader through a socket, one read at a time, with a clock that the test sets."""

import itertools
import select
from unittest.mock import patch

import gevent.socket

from servefit.load.config.workload import Workload
from servefit.load.master.loop import yield_to_loop
from servefit.load.protocols.call import Options, call_class
from servefit.load.traffic.maker import Prompt, PromptPool
from servefit.load.transport import http_reply
from servefit.load.worker.measure import CallMeasurer
from servefit.load.worker.messages import Row, Setup

HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
PROMPT = Prompt("Say it", 2, 16)


def chunk(piece):
    return b"%x\r\n%b\r\n" % (len(piece), piece)


def cut(data, points):
    edges = sorted({0, len(data), *(point % len(data) for point in points)})
    return [data[start:end] for start, end in itertools.pairwise(edges)]


def receive(reads, protocol="openai-chat", stream=True, parse_after=(), close=False):
    """Read number n arrives at second n + 1. Parsing waits to be woken, or for a read in `parse_after`."""
    call, reply = call_class(protocol)(Options(stream=stream), PROMPT), http_reply.Reply()
    ours, theirs = gevent.socket.socketpair()
    ours.setblocking(False)

    def parse():
        reply.wake.clear()
        call.feed(*reply.take())
        if reply.failure:
            raise reply.failure

    now = 0
    with ours, theirs, reply.listening(ours), patch.object(http_reply, "perf_counter", lambda: float(now)):
        for now, data in enumerate(reads, 1):
            theirs.sendall(data)
            while select.select([ours], [], [], 0)[0]:
                yield_to_loop()
            if reply.wake.is_set() or now in parse_after:
                parse()
        if close:
            theirs.close()
            reply.wake.wait(5)
            parse()
    assert reply.complete, "the reader was not woken at the reply's end"
    call.finish(reply.heard_at)
    return call


def receive_events(*events, **how):
    """Each event comes in a read of its own, from second 1."""
    reads = [chunk(event) for event in events]
    return receive([HEAD + reads[0], *reads[1:], chunk(b"")], **how)


def measure(call, window=(0, 1000), **workload):
    """The row and the gaps of a call that was sent at second 0."""
    setup = Setup(
        url="",
        protocol="openai-chat",
        options=call.options,
        workload=Workload.model_validate(workload),
        pool=PromptPool([]),
        seed=0,
        has_tokenizer=True,
    )
    return CallMeasurer(setup, 0, window).measure(call, Row(0, call.ended_at))
