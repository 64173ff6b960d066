"""Names that every cloud and Kubernetes accept, whatever the stack is called."""

import hashlib
import json
import re
from pathlib import PurePath

from servefit.load.config.prompts import extensions

DIGEST_LENGTH = 6


def digest(value: object, length: int = 12) -> str:
    """Returns a stable fingerprint of JSON data."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


def unique_name(readable: str, identity: object, limit: int, separator: str = "-") -> str:
    """Returns a lowercase name that starts with a letter. Its digest keeps apart names that were cut."""
    slug = separator.join(re.findall("[a-z0-9]+", readable.lower()))
    if not slug[:1].isalpha():
        slug = f"s{slug}"
    stem = slug[: limit - DIGEST_LENGTH - len(separator)].rstrip("-")
    return stem + separator + digest(identity, DIGEST_LENGTH)


def plain_ending(file: PurePath) -> str:
    """Returns the extensions for a prompt file's copy, since they tell the format and the compression."""
    return re.sub("[^.0-9A-Za-z]", "", "".join(extensions(file.name)))
