"""Warnings about a stack file that Pulumi reads without complaint, but perhaps not as it was meant."""

import json
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from servefit.problems import Problem
from servefit.spec.stack import SECRET_KEYS, Spec
from servefit.stackfile.config import NAMESPACE
from servefit.stackfile.file import StackFile
from servefit.stackfile.pulumi_yaml import MAX_BYTES

_SWITCHES = (("loadTest",), ("loadTest", "search"), ("inference", "kserve"))  # on as soon as they are there
_LOOKALIKE = re.compile(r"(?:^|[-:]) *([\xa0\u2000-\u200f\u2018\u201c\u201e\u202f\u3000])")


def lookalikes(path: Path) -> Iterator[Problem]:
    """A web page's spaces and a word processor's quotes are ordinary text to YAML. The errors that follow hide that."""
    with suppress(OSError):
        text = (
            path.read_text("utf-8", "replace") if path.is_file() and path.stat().st_size <= MAX_BYTES else ""
        )
        for number, line in enumerate(text.split("\n"), start=1):
            if found := _LOOKALIKE.search(line.partition("#")[0]):
                place = f"line {number}, column {found.end()} has a {unicodedata.name(found[1]).lower()}"
                yield Problem(
                    str(path),
                    f"{place}, which YAML reads as ordinary text. Use plain spaces and quotes.",
                    code="lookalike-character",
                )
                return


def plain_secrets(file: StackFile) -> Iterator[Problem]:
    for key in SECRET_KEYS:
        if file.config.get(NAMESPACE + key) and NAMESPACE + key not in file.secret_keys:
            message = f"is in the file as plain text. Run `pulumi config set --secret {NAMESPACE}{key}`."
            yield Problem(key, message, code="plain-secret")


def empty_switches(file: StackFile) -> Iterator[Problem]:
    for key, *steps in _SWITCHES:
        with suppress(LookupError, TypeError, ValueError, RecursionError):
            if reduce(getitem, steps, json.loads(file.config[NAMESPACE + key] or "null")) is None:
                message = "is empty, which turns it off. Write {} after it to turn it on with its defaults."
                yield Problem(".".join([key, *steps]), message, code="empty-section")


def changed_text(file: StackFile, spec: Spec) -> Iterator[Problem]:
    """Only the file still shows that a label's 1.1 was written as 1.10."""
    read: Any = {NAMESPACE + key: value for key, value in spec.model_dump().items()}
    for steps, word in file.respelled.items():
        with suppress(LookupError, TypeError):
            value: Any = reduce(getitem, steps, read)
            if isinstance(value, str) or (word.isdecimal() and value != float(word) and type(value) is int):
                path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
                message = f"Pulumi reads {word} as {value}. To keep it as written, put it in quotes."
                yield Problem(path.removeprefix(f".{NAMESPACE}"), message, code="changed-text")
