"""What the providers share."""

import sys
from typing import Any, NoReturn

from pulumi.dynamic import DiffResult, ResourceProvider

Properties = dict[str, Any]


class StatelessProvider(ResourceProvider):
    serialize_as_secret_always = False  # it holds nothing


def fail(cause: str) -> NoReturn:
    """Pulumi prints whatever a provider raises, with a traceback that would only bury the cause."""
    sys.tracebacklimit = 0
    raise RuntimeError(cause) from None


def replace_if_changed(
    olds: Properties, news: Properties, *names: str, delete_first: bool = True
) -> DiffResult:
    changed = [name for name in names if olds.get(name) != news.get(name)]
    return DiffResult(changes=bool(changed), replaces=changed, delete_before_replace=delete_first)
