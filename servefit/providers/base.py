"""What the providers share."""

import sys
from collections.abc import Mapping
from typing import Any, NoReturn

from pulumi.dynamic import DiffResult, ResourceProvider

Properties = dict[str, Any]


class StatelessProvider(ResourceProvider):
    serialize_as_secret_always = False  # it holds nothing


def fail(cause: str) -> NoReturn:
    """Pulumi prints whatever a provider raises, with a traceback that would only bury the cause."""
    sys.tracebacklimit = 0
    raise RuntimeError(cause) from None


def replace_if(**changed: bool) -> DiffResult:
    names = [name for name, is_changed in changed.items() if is_changed]
    return DiffResult(changes=bool(names), replaces=names, delete_before_replace=True)


def renew_if_changed(olds: Properties, news: Properties, *names: str) -> DiffResult:
    """Replace a resource that can exist twice, such as an image, when one of `names` has changed."""
    changed = [name for name, differs in differences(olds, news, *names).items() if differs]
    return DiffResult(changes=bool(changed), replaces=changed, delete_before_replace=False)


def differences(olds: Mapping[str, Any], news: Mapping[str, Any], *names: str) -> dict[str, bool]:
    return {name: olds.get(name) != news.get(name) for name in names}
