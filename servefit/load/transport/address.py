"""Where requests go, and the headers that go with them. Pure."""

import os
from typing import NamedTuple, Self
from urllib.parse import unquote, urlsplit

from ..config.errors import RunFailed
from ..config.headers import SHORTEST_TOKEN, parse_headers
from ..config.settings import API_KEY_VARIABLE, HEADERS_VARIABLE

# People paste the address of a route as often as that of the server.
_ROUTES = ("/v1/chat/completions", "/v1/completions", "/v1/embeddings", "/v1/models", "/v1/generate", "/v1")


class Address(NamedTuple):
    tls: bool
    host: str
    port: int
    authority: str
    path: str
    query: str
    proxy: str | None = None  # through which it is reached

    @classmethod
    def parse(cls, url: str, proxy: str | None = None) -> Self:
        parts = urlsplit(url)
        tls = parts.scheme == "https"
        port = parts.port or (443 if tls else 80)
        return cls(tls, parts.hostname or "", port, parts.netloc, parts.path, parts.query, proxy)

    def __str__(self) -> str:
        """Returns the address without its query, which may hold a secret."""
        return f"{'https' if self.tls else 'http'}://{self.authority}{self.path}"

    @property
    def origin(self) -> tuple[bool, str, int]:
        return self.tls, self.host, self.port

    @property
    def host_and_port(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def hide_query(self, text: str) -> str:
        """A server's error may repeat the request's query, or a token from it."""
        values = [pair.split("=", 1)[-1] for pair in self.query.split("&")]
        for secret in filter(None, [self.query, *(each for each in values if len(each) >= SHORTEST_TOKEN)]):
            text = text.replace(secret, "[hidden]").replace(unquote(secret), "[hidden]")
        return text

    def route(self, path: str) -> Self:
        """An API's path, under this address's prefix."""
        prefix = self.path.rstrip("/")
        pasted = next((route for route in (path, *_ROUTES) if prefix.endswith(route)), "")
        return self._replace(path=prefix.removesuffix(pasted) + path)


def secret_headers() -> dict[str, str]:
    """The API key and the user's headers. An Authorization header takes the place of the key."""
    key = os.environ.get(API_KEY_VARIABLE, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise RunFailed(
            f"{API_KEY_VARIABLE} holds a line break or a letter outside ASCII; set it to the key alone."
        )
    try:
        given = parse_headers(os.environ.get(HEADERS_VARIABLE, ""))
    except ValueError as error:
        raise RunFailed(f"{HEADERS_VARIABLE}: {error}.") from None
    return ({"Authorization": f"Bearer {key}"} if key else {}) | given
