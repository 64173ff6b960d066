"""Where a run's files go, in a folder or a bucket, and how to read them back. Pure.

result.json                        the summary, written again after every stage
timeline.csv                       a row for each second of each stage
requests/stage-NN-part-NNNN.csv    a row for each request
latest                             in a bucket, beside the runs' prefixes: the newest run's id
ID/                                in a folder: the files of an earlier run
"""

import contextlib
import csv
import html
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from ..config.errors import RunFailed, without_url_secrets
from ..config.places import is_bucket
from ..result import RESULT_FILE, Record, Result
from .folder import RunFolder
from .logins import login_for

if TYPE_CHECKING:
    from obstore.store import ObjectStore

TIMELINE_FILE = "timeline.csv"
LATEST_FILE = "latest"
REQUESTS_FILE = "requests/stage-{stage:02}-part-{part:04}.csv"
PROBE_FILE = ".probe"
# Entra ID's codes for a federated credential that it does not know, or not yet.
UNKNOWN_TRUST = r"AADSTS70021|AADSTS70025"


class Second(Record):
    """One row of the timeline. Counts include the warm-up; the server's figures are null where unknown."""

    stage: int
    second: int  # since the stage began
    unix_time: float
    sent: int = 0
    succeeded: int = 0
    failed: int = 0
    in_flight: int = 0  # at the second's end
    output_tokens: float = 0
    ttft_mean_ms: float | None = None
    kv_cache_usage: float | None = None
    requests_running: float | None = None
    requests_waiting: float | None = None
    gpu_utilization: float | None = None
    gpu_memory_used_gib: float | None = None


class StoreError(RunFailed):
    """A file could not be read or written."""


class AccessDenied(StoreError):
    """A bucket refused, as it also does for some minutes after access was granted."""


def open_bucket(url: str, **options: Any) -> "ObjectStore":
    from obstore.store import from_url

    bucket: ObjectStore = from_url(url, **login_for(url), **options)
    return bucket


@contextlib.contextmanager
def explained(action: str) -> Iterator[None]:
    """Turn the errors of files and buckets into one line."""
    from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError

    try:
        yield
    except (OSError, ValueError, csv.Error, BaseError) as error:
        reason = getattr(error, "strerror", None) or _reason(str(error))
        denied = isinstance(error, PermissionDeniedError | UnauthenticatedError) or re.search(
            UNKNOWN_TRUST, reason
        )
        # A signed address carries its secret in the query.
        cause = re.sub(r"\?\S+", "", f"Cannot {action}: {reason}")
        raise (AccessDenied if denied else StoreError)(cause) from None


def _reason(text: str) -> str:
    """The service's status, code and words, where it answered. The rest of an answer may repeat a signature."""
    text = text.partition("\n\nDebug source")[0]
    status = re.search(r"status code: (\d+)", text)
    said = re.findall("<(?:Code|Message|Details)>([^<\n]*)", text)
    if status and said:
        return html.unescape(f"{status[1]} {said[0]}: {' '.join(said[1:])}")
    return text


def check_readable(url: str) -> None:
    folder, _, name = url.rpartition("/")
    with explained(f"read {url}"):
        open_bucket(folder).get(name)  # the answer to a HEAD would hold no error code


def read_file(location: str, name: str) -> bytes:
    with explained(f"read {name} in {location}"):
        if is_bucket(location):
            return bytes(open_bucket(location).get(name).bytes())
        return Path(location, name).read_bytes()


def find_run(location: str) -> str:
    """The place of the files: `location` itself, or the latest run under a bucket URL."""
    if is_bucket(location):
        with explained(f"read {location}"), contextlib.suppress(FileNotFoundError):
            latest = bytes(open_bucket(location).get(LATEST_FILE).bytes()).decode().strip()
            return f"{location.rstrip('/')}/{latest}"
    return location


def read_result(location: str) -> Result:
    """From a folder, a run's prefix in a bucket, or the bucket URL that runs were given."""
    try:
        return Result.model_validate_json(read_file(find_run(location), RESULT_FILE))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise StoreError(f"{RESULT_FILE} in {location} is not a result: {place} {first['msg']}") from None


def read_timeline(location: str) -> list[Second]:
    content = read_file(find_run(location), TIMELINE_FILE)
    with explained(f"read {TIMELINE_FILE} in {location}"):
        rows = csv.DictReader(io.StringIO(content.decode()))
        return [Second.model_validate({key: cell for key, cell in row.items() if cell}) for row in rows]


def to_csv(rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


class RunStore:
    """Writes one run's files."""

    def __init__(self, out: str, run_id: str) -> None:
        self._out, self._run_id = out, run_id
        self._folder = RunFolder(Path(out), run_id)
        with explained(f"write to {out}"):
            self._bucket = open_bucket(out) if is_bucket(out) else None

    @property
    def location(self) -> str:
        if self._bucket:
            return f"{without_url_secrets(self._out).rstrip('/')}/{self._run_id}"
        return str(self._folder.path.resolve())

    def check_writable(self) -> None:
        """For a bucket, whose rights show only in use."""
        self.write(PROBE_FILE, "")
        with contextlib.suppress(StoreError), explained("delete"):  # a run needs no right to delete
            if self._bucket:
                self._bucket.delete(f"{self._run_id}/{PROBE_FILE}")

    def begin(self, result: Result) -> None:
        """Become the newest run. Earlier runs keep their files."""
        text = result.model_dump_json(indent=1)
        with explained(f"write {RESULT_FILE} to {self._out}"):
            if self._bucket:
                self._bucket.put(f"{self._run_id}/{RESULT_FILE}", text.encode())
                self._bucket.put(LATEST_FILE, self._run_id.encode())
            else:
                self._folder.begin(text)

    def write(self, name: str, text: str) -> None:
        with explained(f"write {name} to {self._out}"):
            if self._bucket:
                self._bucket.put(f"{self._run_id}/{name}", text.encode())
            else:
                self._folder.write(name, text)
