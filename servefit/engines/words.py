"""Splits what users write into words: the items of `extraArgs`, and a `command` that is a plain `vllm serve`."""

import re
import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from servefit.spec.inference import Inference

_FLAG = re.compile(r"(--?[A-Za-z][-\w.]*\+?)(?:[= ]\s*(.*))?", re.DOTALL)
_ANOTHER_FLAG = re.compile(r"""[^"'{]*(^|\s)--[a-z]""")  # outside JSON and quotes
# Quoted and escaped text, and characters to which a shell gives no meaning.
_LITERAL = re.compile(
    r"""(?:'[^']*'|"(?:[^"\\$`]|\\[^$`\n])*"|\\.|[^\n'"\\$`|&;<>(){}*?\[#~])*+""", re.DOTALL
)
_LINE_BREAK = re.compile(r"""('[^']*'|"(?:[^"\\]|\\.)*"|\\[^\n])|\\\n""")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")


class ServeCommand(NamedTuple):
    words: list[str]  # after `vllm serve`
    env: dict[str, str]


def flag_groups(items: Sequence[str]) -> Iterator[list[str]]:
    """Yields each flag with its values, whether written `--a=1`, `--a 1` or as two items."""
    group: list[str] = []
    for item in items:
        if match := _FLAG.fullmatch(item.strip()):
            if group:
                yield group
            group = [part for part in match.groups() if part is not None]
        else:
            group.append(item)
    if group:
        yield group


def why_malformed(group: list[str]) -> str | None:
    if not _FLAG.fullmatch(group[0]):
        return f"{group[0]!r:.100} follows no flag. Write flags as --name=value."
    if any(map(_ANOTHER_FLAG.match, group[1:])):
        return f"the item with {group[0]} holds several flags. Give each its own item."
    return None


def serve_command(inference: Inference) -> ServeCommand | None:
    """Returns None for any other program, and where the shell would add or change something."""
    text = (inference.command or "").strip()
    if "vllm" not in text or not _LITERAL.fullmatch(text):
        return None
    words, env = shlex.split(_LINE_BREAK.sub(r"\1", text))[::-1], dict(inference.env)
    while words and (words[-1] == "exec" or _ASSIGNMENT.match(words[-1])):
        name, equals, value = words.pop().partition("=")
        env |= {name: value} if equals else {}
    words.reverse()
    if words[1:2] != ["serve"] or words[0].rpartition("/")[2] != "vllm" or "--" in words:
        return None
    return ServeCommand(words[2:], env)
