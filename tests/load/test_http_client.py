import contextlib
import gzip
import itertools
import threading
import time
from collections import Counter

import gevent
import pytest

from servefit.load.config.errors import RequestFailed, without_url_secrets
from servefit.load.protocols.call import Options
from servefit.load.protocols.openai import Chat
from servefit.load.transport.address import Address
from servefit.load.transport.connection import connect
from servefit.load.transport.http_client import HttpClient
from tests.load.servers import MODEL, ROLE_EVENT, Raw, Refused, chat_event, openai, refusing, serving
from tests.load.wire import HEAD, PROMPT, chunk


def send(url, times=1, timeout=60, stall_timeout=60, stream=True):
    with contextlib.closing(HttpClient(Address.parse(url), None, timeout, stall_timeout)) as client:
        for _ in range(times):
            client.send(call := Chat(Options(MODEL, stream=stream), PROMPT))
    return call


def test_connections_are_turned_over_every_second_request_and_opened_ahead_of_it(monkeypatch):
    with (
        serving(openai) as server,
        contextlib.closing(HttpClient(Address.parse(server.url), None, 60, 60)) as client,
    ):
        request, inline = gevent.getcurrent(), []
        client.open()

        def watched(*arguments):
            inline.append(gevent.getcurrent() is request)
            return connect(*arguments)

        monkeypatch.setattr("servefit.load.transport.http_client.connect", watched)
        for _ in range(8):
            client.send(Chat(Options(MODEL), PROMPT))
            client._pool._connecting.join()
    assert list(Counter(request.client_port for request in server.requests).values()) == [2] * 4
    assert inline == [False] * 4


def test_a_server_that_closes_each_connection_unannounced_fails_no_request():
    with serving(lambda request: Raw([HEAD, *map(chunk, openai(request)), chunk(b"")])) as server:
        assert send(server.url, times=30).output_tokens == PROMPT.output_tokens
    assert len(server.requests) == 30


def test_a_server_that_drops_a_request_unanswered():
    with serving(lambda _: Raw()) as server, pytest.raises(RequestFailed, match="disconnected"):
        send(server.url)
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("status", "body", "failure"),
    [
        (429, {"error": "Model is overloaded"}, "http_429: Model is overloaded"),
        (400, {"error": {"message": "too long"}}, "http_400: too long"),
        (502, "<html>Bad Gateway</html>", "http_502: <html>Bad Gateway"),
        (307, "", "http_307: the server redirects to another address"),
        (500, itertools.repeat(b"x" * 1000), "http_500: xxx"),
    ],
)
def test_a_status_is_the_cause(status, body, failure):
    def refuse(_):
        raise Refused(status, body)

    with serving(refuse) as server, pytest.raises(RequestFailed, match=failure):
        send(server.url)


def test_a_dropped_request_is_resent_once_and_counted_and_later_ones_fail():
    numbers, outcomes = itertools.count(1), []
    with serving(lambda request: openai(request) if next(numbers) % 4 else Raw()) as server:
        client = HttpClient(Address.parse(server.url), None, 60, 60)
        for _ in range(11):
            try:
                client.send(call := Chat(Options(MODEL), PROMPT))
                outcomes.append("resent" if call.resent else "ok")
            except RequestFailed as failure:
                outcomes.append(failure.cause)
        client.close()
    assert [each for each in outcomes if each != "ok"] == ["resent", "disconnected", "disconnected"]
    assert len(server.requests) == 12


@pytest.mark.parametrize(
    ("head", "failure"),
    [
        (b"200 OK\r\nContent-Encoding: gzip", "compressed: the reply is compressed with gzip"),
        (b"502 Bad\r\ncontent-encoding: br", "http_502: the reply is compressed with br"),
        (b"308 Moved\r\nLocation: https://there/v1?key=k", "http_308: .* redirects to https://there/v1; "),
    ],
)
def test_a_reply_that_cannot_be_read_names_the_cause(head, failure):
    body = gzip.compress(ROLE_EVENT)
    reply = Raw([b"HTTP/1.1 %b\r\nContent-Length: %d\r\n\r\n%b" % (head, len(body), body)])
    with serving(lambda _: reply) as server, pytest.raises(RequestFailed, match=failure):
        send(server.url)


def test_an_error_that_repeats_the_query_loses_it():
    def refuse(request):
        raise Refused(404, f"Cannot POST {request.path} with the key s3cret/+")

    with serving(refuse) as server, pytest.raises(RequestFailed) as raised:
        send(f"{server.url}?v=1&key=s3cret%2F%2B")
    assert raised.value.detail == "Cannot POST /v1/chat/completions?[hidden] with the key [hidden]"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("Cannot read https://me:pw@host/a?sig=1: denied.", "Cannot read https://host/a: denied."),
        ('{"a": "HTTP://token@host?", "b": "why?"}', '{"a": "HTTP://host", "b": "why?"}'),
        ("az://results@account/a?sig=1", "az://results@account/a"),
        ('{"healthPath": "/health?key=1"}', '{"healthPath": "/health"}'),
    ],
)
def test_a_url_loses_its_login_and_its_query(text, shown):
    assert without_url_secrets(text) == shown


def test_a_closed_port():
    with refusing() as url, pytest.raises(RequestFailed, match="refused: cannot connect"):
        send(url)


@pytest.mark.parametrize(
    ("limits", "failure"),
    [
        ({"stall_timeout": 0.2}, "stalled: the server sent nothing for 0.2s"),
        ({"stall_timeout": 0.05, "timeout": 0.3, "stream": False}, "timeout"),  # silent until its end anyway
    ],
)
def test_a_silent_server(limits, failure):
    over = threading.Event()

    def silent(_):
        yield ROLE_EVENT
        over.wait()

    with serving(silent) as server, pytest.raises(RequestFailed, match=failure):
        send(server.url, **limits)
    over.set()


def test_a_stream_that_trickles_for_ever():
    def trickle(_):
        while True:
            yield chat_event({"content": "a"})
            time.sleep(0.01)

    with (
        serving(trickle) as server,
        pytest.raises(RequestFailed, match=r"timeout: no whole reply within 0\.3s"),
    ):
        send(server.url, timeout=0.3)


@pytest.mark.parametrize(
    "piece", [chat_event({"content": "a" * 50_000}), b"x" * 50_000], ids=["events", "one line"]
)
def test_a_flood(piece):
    with (
        serving(lambda _: itertools.repeat(piece)) as server,
        pytest.raises(RequestFailed, match=r"endless.* 16 MiB"),
    ):
        send(server.url)


@pytest.mark.parametrize(
    ("url", "path"),
    [
        ("http://host", "/v1/completions"),
        ("http://host/v1/", "/v1/completions"),
        ("http://host/v1/chat/completions", "/v1/completions"),
        ("http://host/openai/v1?key=secret", "/openai/v1/completions"),
        ("http://host/models/av1", "/models/av1/v1/completions"),
    ],
)
def test_the_address_as_people_paste_it(url, path):
    assert str(Address.parse(url).route("/v1/completions")) == f"http://host{path}"
