"""Why a run gave no result, and why a request failed. Pure."""

import re

from ..result import Result
from .headers import without_secrets

MAX_DETAIL_LETTERS = 300
_URL = re.compile(r"""(\w{2,5}://|"healthPath": ?")([^\s"\\]*[^\s"\\.,:;)'])""")


class RunFailed(Exception):
    """The run could not start or go on. Its text is one line for the user, free of secrets."""

    result: Result | None = None  # if any stage had finished

    def __init__(self, cause: str) -> None:
        self.cause = " ".join(without_url_secrets(cause).split())
        super().__init__(self.cause)


class RequestFailed(Exception):
    """One request failed. Requests are counted by `cause`, and `detail` is kept as a sample."""

    def __init__(self, cause: str, detail: str) -> None:
        self.cause, self.detail = cause, detail
        super().__init__(f"{cause}: {detail}")


def without_url_secrets(text: str) -> str:
    """Text or JSON whose URLs have lost their query and their login, either of which may be a token."""

    def strip(url: re.Match[str]) -> str:
        start, rest = url[1], url[2].partition("?")[0]
        # In Azure's own schemes, the container's name stands where a login would.
        login = r"^[^/]*@" if start.lower().startswith("http") else r"^[^/:]*:[^/]*@"
        return start + re.sub(login, "", rest)

    return _URL.sub(strip, text)


def printable(text: str) -> str:
    """A server's words, fit for one line of a terminal, and without any secret that it echoed."""
    text = without_secrets(text)
    shown = "".join(letter if letter.isprintable() else " " for letter in text[: 4 * MAX_DETAIL_LETTERS])
    return " ".join(without_url_secrets(shown).split())[:MAX_DETAIL_LETTERS]
