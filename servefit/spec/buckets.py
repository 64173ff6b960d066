"""How a place in a cloud's storage is written."""

import re
from dataclasses import dataclass, field

_PATH = r"(?:/(?P<path>[-\w./=+ ]*))?"  # nothing that means something in a URL or an IAM condition
_CONTAINER = r"(?P<bucket>[-a-z0-9]{3,63})"
_HOST = r"(?P<account>[a-z0-9]{3,24})\.(?:blob|dfs)\.core\.windows\.net"


@dataclass(frozen=True)
class Folder:
    bucket: str  # on Azure, the container
    path: str
    account: str = ""  # on Azure
    cloud: str = field(default="", compare=False)  # as the catalog names it
    rclone_backend: str = field(default="", compare=False)  # with its options

    @property
    def prefix(self) -> str:
        """Return what the names of the folder's objects start with."""
        return f"{self.path}/" if self.path else ""


@dataclass(frozen=True)
class UrlRules:
    cloud: str
    patterns: tuple[str, ...]  # of a URL up to its path, with groups named as Folder's fields
    example: str
    rclone_backend: str  # a format for the pattern's groups

    def parse(self, url: str) -> Folder | None:
        match = next(filter(None, (re.fullmatch(pattern + _PATH, url) for pattern in self.patterns)), None)
        if not match:
            return None
        parts = match.groupdict() | {"path": (match["path"] or "").strip("/")}
        return Folder(**parts, cloud=self.cloud, rclone_backend=self.rclone_backend.format(**parts))


GOOGLE_URLS = UrlRules(
    "gcp", (r"gs://(?P<bucket>[a-z0-9][-a-z0-9_.]{1,220}[a-z0-9])",), "gs://BUCKET/FOLDER", "gcs"
)
AZURE_URLS = UrlRules(
    "azure",
    (f"(?:az|abfss?)://{_CONTAINER}@{_HOST}", f"https://{_HOST}/{_CONTAINER}"),
    "az://CONTAINER@ACCOUNT.blob.core.windows.net/FOLDER",
    "azureblob,account='{account}'",
)


def folder_at(url: str | None) -> Folder | None:
    """Return the folder that a URL names on any cloud, unless a file system would read its path differently."""
    folder = GOOGLE_URLS.parse(url or "") or AZURE_URLS.parse(url or "")
    return None if folder and folder.path and {"", ".", ".."} & {*folder.path.split("/")} else folder
