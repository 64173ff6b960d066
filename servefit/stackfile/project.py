"""Finds the Pulumi project around a folder, and the stack files in it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from servefit.problems import InputError
from servefit.stackfile.pulumi_yaml import read_yaml

PROJECT_FILES = ("Pulumi.yaml", "Pulumi.yml")


@dataclass(frozen=True)
class ProjectFile:
    path: Path
    settings: dict[str, Any]

    @property
    def root(self) -> Path:
        return self.path.parent

    @property
    def name(self) -> str:
        return str(self.settings.get("name", "servefit"))

    @property
    def stacks_folder(self) -> Path:
        return self.root / str(self.settings.get("stackConfigDir") or "")

    @property
    def stack_names(self) -> list[str]:
        files = self.stacks_folder.glob(self.stack_file("*").name)
        return sorted(stack_name_of(file) for file in files)

    def stack_file(self, name: str) -> Path:
        """Return where Pulumi looks for a stack's file, which has the project file's suffix."""
        return self.stacks_folder / f"Pulumi.{name}{self.path.suffix}"


def find_project(folder: Path) -> ProjectFile | None:
    """Return the nearest project in this folder or above it."""
    folder = folder.resolve()
    paths = (above / name for above in (folder, *folder.parents) for name in PROJECT_FILES)
    if not (path := next(filter(Path.is_file, paths), None)):
        return None
    settings = read_yaml(path).value
    if not isinstance(settings, dict | None):
        message = "is not a Pulumi project file. It needs keys such as `name:` and `runtime:`."
        raise InputError.at(path, message, code="not-a-project")
    return ProjectFile(path, settings or {})


def stack_name_of(file: Path) -> str:
    return file.stem.removeprefix("Pulumi.")
