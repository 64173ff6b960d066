"""Volumes and files for the server's container, in Arena's `source:/path` spelling."""

from pathlib import PurePosixPath
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from servefit.load.config.section import Section
from servefit.spec.kubernetes import Image, ObjectName, matching


def _absolute(path: str) -> str:
    parts = PurePosixPath(path).parts
    if not path.startswith("/") or len(parts) < 2 or ".." in parts or ":" in path:
        raise ValueError(f"{path!r} is not an absolute path below /, such as /data/models")
    return str(PurePosixPath(path))


AbsolutePath = Annotated[str, AfterValidator(_absolute)]


class _MountSection(Section):
    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        return dict(zip(cls.model_fields, value.strip().split(":", 1), strict=False))


class Claim(_MountSection):
    """An existing PersistentVolumeClaim. You can also write it as `claim:/path`."""

    claim: ObjectName
    """The claim's name."""
    path: AbsolutePath
    """The mount path in the container."""


class HostDirectory(_MountSection):
    """A directory on the node. You can also write it as `/host[:/path]`."""

    host: AbsolutePath
    """The directory on the node."""
    path: AbsolutePath | None = None
    """The mount path in the container. Default: the same path."""


class ConfigFile(_MountSection):
    """A local file to put in the container. You can also write it as `file[:/path/file]`."""

    file: Annotated[str, matching(r"[^\0]+", "a file's path")]
    """The file on this computer, relative to the project."""
    path: AbsolutePath | None = None
    """The file's path in the container. Default: the same file name, in `/etc/servefit`."""


class Adapter(Section):
    """A LoRA adapter that is served beside the model. Give exactly one of `model`, `path` and `image`."""

    name: Annotated[str, matching(r"[A-Za-z0-9][-A-Za-z0-9_.]{0,62}", "a name such as sql-lora")]
    """The name that requests give as their model."""
    model: Annotated[str, matching(r"[^\0]+", "a Hugging Face id or a folder")] | None = None
    """A Hugging Face id, or on `local` a folder."""
    path: AbsolutePath | None = None
    """A folder in the container, which `data`, `dataDirs` or your image brings."""
    image: Image | None = None
    """An image that has the adapter in `/data`, and a `cp` command to copy it out."""
    rank: int | None = Field(None, ge=1, le=512)
    """The adapter's rank, which `path` and `image` need. Default: read from `model`."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(map(bool, (self.model, self.path, self.image))) != 1:
            raise ValueError("give exactly one of model, path and image")
        if not self.model and not self.rank:
            raise ValueError(
                "servefit cannot read this adapter, so give its rank: `r` in adapter_config.json"
            )
        return self
