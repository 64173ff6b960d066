"""What a Pulumi program tells `servefit run` as data, since Pulumi's output reaches it only as text.

The run names a file in the environment, and the program and its providers append a line of JSON for each notice.
"""

import json
import os
from pathlib import Path
from typing import Literal, NamedTuple

VARIABLE = "SERVEFIT_NOTICES_FILE"

# "sold-out": a pool got no machines. The others end a destroy: the cloud lists nothing more, or gave no answer.
NoticeKind = Literal["sold-out", "nothing-left", "not-confirmed"]


class Notice(NamedTuple):
    kind: NoticeKind
    message: str  # as the user is shown it
    zones: tuple[str, ...] = ()  # others that may have the machine that is sold out


def post(notice: Notice) -> None:
    """Append a notice to the run's file. Under a plain `pulumi` command there is none."""
    if name := os.environ.get(VARIABLE):
        with Path(name).open("a", encoding="utf-8") as file:
            file.write(json.dumps(notice._asdict()) + "\n")


def read_notices(file: Path) -> dict[NoticeKind, Notice]:
    """Return the last notice of each kind."""
    # A killed program may leave half a line.
    lines = file.read_bytes().split(b"\n")[:-1] if file.exists() else []
    return {
        each["kind"]: Notice(each["kind"], each["message"], tuple(each["zones"]))
        for each in map(json.loads, lines)
    }
