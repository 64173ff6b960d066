"""Opens a connection to a server, directly or through an HTTP proxy."""

import contextlib
import functools
import os
import re
import ssl
from time import perf_counter
from typing import Any

import gevent.socket
import gevent.ssl

from ..config.errors import RequestFailed
from ..config.proxy import LOGIN_HEADER
from .address import Address, secret_headers

CONNECT_TIMEOUT_S = 10.0
PROXY_HEAD_BYTES = 65536
NEEDS_LOGIN = 407
LOGIN_ADVICE = f"give its login in --proxy, or as a {LOGIN_HEADER} header in servefit:headers"


@functools.cache
def _tls_context() -> ssl.SSLContext:
    context: ssl.SSLContext = gevent.ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_default_certs()
    return context


def connect(address: Address, timeout: float = CONNECT_TIMEOUT_S) -> gevent.socket.socket:
    """Through a proxy, an https server gets a tunnel. An http server's requests are given to the proxy itself."""
    peer = Address.parse(address.proxy) if address.proxy else address
    cause, sock = "connect", None
    try:
        sock = _connect_to_any(_resolve(peer.host, peer.port, int(perf_counter())), timeout)
        sock.setsockopt(gevent.socket.IPPROTO_TCP, gevent.socket.TCP_NODELAY, 1)
        if address.proxy and address.tls:
            _open_tunnel(sock, address, timeout)
        return _tls_context().wrap_socket(sock, server_hostname=address.host) if address.tls else sock
    except ssl.SSLCertVerificationError as error:
        reason = f"{error.verify_message}; SSL_CERT_FILE can name the authority to trust"
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or str(error)
        # Only the server's own refusal shows that it is down.
        cause = "refused" if isinstance(error, ConnectionRefusedError) and not address.proxy else cause
    if sock:
        sock.close()
    raise RequestFailed(cause, f"cannot connect to {_way_to(address, sock is not None)}: {reason}")


@functools.lru_cache(maxsize=64)
def _resolve(host: str, port: int, second: int) -> list[Any]:
    """Returns a host's addresses. They serve for one `second`, since a look-up costs more than a connection."""
    return list(gevent.socket.getaddrinfo(host, port, type=gevent.socket.SOCK_STREAM))


def _connect_to_any(addresses: list[Any], timeout: float) -> gevent.socket.socket:
    (family, kind, protocol, _, place), *others = addresses
    try:
        with contextlib.ExitStack() as on_failure:
            sock = on_failure.enter_context(gevent.socket.socket(family, kind, protocol))
            sock.settimeout(timeout)
            sock.connect(place)
            on_failure.pop_all()
    except OSError:
        if not others:
            raise
        return _connect_to_any(others, timeout)
    return sock


def proxy_login() -> str:
    """A line for the head of a request that the proxy reads, or nothing."""
    login = secret_headers().get(LOGIN_HEADER)
    return f"{LOGIN_HEADER}: {login}\r\n" if login else ""


def _open_tunnel(sock: gevent.socket.socket, address: Address, timeout: float) -> None:
    place, head, deadline = address.host_and_port, b"", perf_counter() + timeout
    sock.sendall(f"CONNECT {place} HTTP/1.1\r\nHost: {place}\r\n{proxy_login()}\r\n".encode())
    # In TLS the client speaks first, so nothing follows this head.
    while b"\r\n\r\n" not in head and len(head) < PROXY_HEAD_BYTES and perf_counter() < deadline:
        if not (data := sock.recv(PROXY_HEAD_BYTES)):
            break
        head += data
    if not (status := re.match(rb"HTTP/1\.[01] (\d{3})([ -~]{0,100})", head)):
        raise OSError("it did not answer as an HTTP proxy")
    if not status[1].startswith(b"2"):
        advice = f"; {LOGIN_ADVICE}" if int(status[1]) == NEEDS_LOGIN else ""
        raise OSError(f"it answered {(status[1] + status[2]).decode()}{advice}")


def _way_to(address: Address, reached_peer: bool) -> str:
    if address.proxy:
        proxy = f"the proxy {address.proxy}"
        return f"{address.authority} through {proxy}" if reached_peer else proxy
    variable = "HTTPS_PROXY" if address.tls else "HTTP_PROXY"
    if reached_peer or not (os.environ.get(variable) or os.environ.get(variable.lower())):
        return address.authority
    return f"{address.authority} (a test ignores {variable}, and takes --proxy or loadTest.proxy)"
