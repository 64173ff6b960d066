"""From Pulumi's flat config to a spec. The program and `servefit check` both come through here."""

import difflib
import json
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from pydantic import ValidationError

from servefit.problems import InputError, Problem
from servefit.spec.stack import SECRET_KEYS, Spec
from servefit.spec.variables import HIDDEN
from servefit.stackfile.errors import problems_of
from servefit.stackfile.file import ENCRYPTED
from servefit.stackfile.keys import fields_of, nearest
from servefit.stackfile.pulumi_yaml import MAX_BYTES, TOO_DEEP, TOO_LARGE, texts_within_limits

NAMESPACE = "servefit:"
ENCRYPTED_HEADERS = f"X-Encrypted: {ENCRYPTED}"
_COMMON_NAMES = ("cluster", "resource", "catalog", "apiKey")  # as in kubernetes:cluster
_SHARED_NAMES = ("headers", "labels", "pods")  # a program may have its own, in any form
_UNUSABLE = re.compile("[\0\ud800-\udfff]")


def parse_config(config: Mapping[str, str], secret_keys: Collection[str] = ()) -> Spec:
    """Pulumi gives every value as text: a mapping or a list as JSON, and one left empty as ""."""
    own = {key.removeprefix(NAMESPACE): text for key, text in config.items() if key.startswith(NAMESPACE)}
    if sum(map(len, own.values())) > MAX_BYTES:
        raise InputError.at("config", TOO_LARGE, code="too-large")
    problems = list(_in_other_namespaces(config))
    if exposed := [key for key in own if NAMESPACE + key in secret_keys and key in _plain_keys()]:
        message = (
            "holds an encrypted value, which would reach manifests and the state as plain text. "
            f"Only {', '.join(SECRET_KEYS)} stay secret: use those, or write the value unencrypted."
        )
        raise InputError(*problems, *(Problem(key, message, code="misplaced-secret") for key in exposed))
    values = {key: _decode(key, text) for key, text in own.items()}
    texts_within_limits({"config": values}, "config")  # nested as in the file
    for key, value in values.items():
        texts = texts_within_limits(value, key)
        if any(text == HIDDEN or f"={HIDDEN}" in text for text in texts):
            message = f"holds {HIDDEN} in place of a value that a result leaves out. Write the real value."
            raise InputError.at(key, message, code="hidden-value")
        if any(map(_UNUSABLE.search, texts)):
            message = r"holds an escape such as \0 that is not a valid character. Use 'single quotes'."
            raise InputError.at(key, message, code="invalid-character")
    try:
        spec = Spec.model_validate(values, by_name=False)
    except ValidationError as error:
        raise InputError(*problems, *problems_of(error, Spec)) from None
    if problems:
        raise InputError(*problems)
    return spec


def provider_config(config: Mapping[str, str]) -> dict[str, str]:
    """The keys in other namespaces, such as gcp:project."""
    return {key: text for key, text in config.items() if not key.startswith(NAMESPACE)}


def _plain_keys() -> set[str]:
    return set(fields_of(Spec)) - set(SECRET_KEYS)


def _in_other_namespaces(config: Mapping[str, str]) -> Iterator[Problem]:
    """Ignoring one would drop a load test, or a limit on the price, silently."""
    known = fields_of(Spec)
    for key, text in provider_config(config).items():
        namespace, _, name = key.rpartition(":")
        meant = None
        if name.lower().partition(".")[0] == "servefit":
            meant = nearest(name.partition(".")[2], known) or "inference"
        elif difflib.get_close_matches(namespace.lower(), ["servefit"], cutoff=0.8):
            meant = nearest(name, known)
        elif name in known and name not in _SHARED_NAMES and NAMESPACE + name not in config:
            meant = name if name not in _COMMON_NAMES or text.startswith("{") else None
        if meant:
            yield Problem(
                key,
                f"is not read, because it lacks servefit's prefix. Did you mean {NAMESPACE}{meant}?",
                code="wrong-namespace",
            )


def _decode(key: str, text: str) -> object:
    if not text.lstrip().startswith(("{", "[")) or key not in _plain_keys():
        if key == "headers" and text == ENCRYPTED:  # only Pulumi can decrypt them, and it checks them then
            return ENCRYPTED_HEADERS
        if key in SECRET_KEYS and text.startswith("{"):
            raise InputError.at(
                key, f"is a mapping. Run `pulumi config set --secret {NAMESPACE}{key}`.", code="invalid-value"
            )
        return text.strip() or None
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except RecursionError:
        raise InputError.at(key, TOO_DEEP, code="too-large") from None
    except ValueError as error:
        message = f"is text that is not valid JSON ({error}). Write it as YAML, without quotes around it."
        raise InputError.at(key, message, code="invalid-json") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise ValueError("a key is there twice")
    return mapping
