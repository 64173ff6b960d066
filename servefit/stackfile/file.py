"""Reads a stack file, and its project's Pulumi.yaml, into the flat config that Pulumi would hand the program."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from servefit.problems import InputError, Problem, did_you_mean
from servefit.stackfile.project import find_project, stack_name_of
from servefit.stackfile.pulumi_yaml import Document, Steps, as_text, read_yaml

ENCRYPTED = "[encrypted]"
_SECTIONS = ("config", "environment", "secretsprovider", "encryptedkey", "encryptionsalt")


@dataclass(frozen=True)
class StackFile:
    name: str
    project: str
    root: Path  # the project's folder
    config: dict[str, str]
    secret_keys: frozenset[str]  # those with an encrypted value anywhere inside
    respelled: Mapping[Steps, str]  # by a key of `config` and the steps into its value
    warnings: tuple[Problem, ...]


def read_stack_file(path: Path) -> StackFile:
    document = read_yaml(path)
    found, name = find_project(path.parent), stack_name_of(path)
    project = found.name if found else "servefit"

    values = _config(_sections(document, path), project, path)
    warnings = list(_unread(document, path))
    if found:
        for key, declaration in sorted(_config(found.settings, project, found.path).items()):
            _apply_default(values, key, declaration, project, found.path)
        expected = found.stack_file(name)
        if path.name.startswith("Pulumi.") and expected.resolve() != path.resolve():
            message = f"is not where Pulumi looks for it. Move it to {expected}."
            warnings.append(Problem(str(path), message, code="misplaced-stack-file"))
    return StackFile(
        name=name,
        project=project,
        root=found.root if found else path.parent.resolve(),
        config={key: "" if value is None else as_text(_masked(value)) for key, value in values.items()},
        secret_keys=frozenset(key for key, value in values.items() if _masked(value) != value),
        respelled={
            (_full_key(str(steps[1]), project), *steps[2:]): word
            for steps, word in document.respelled.items()
            if len(steps) > 1 and steps[0] == "config"
        },
        warnings=tuple(warnings),
    )


def _sections(document: Document, path: Path) -> dict[str, Any]:
    if not isinstance(document.value, dict | None):
        raise InputError.at(
            path,
            "is not a mapping. Start it with `config:`, and indent the keys below.",
            code="not-a-stack-file",
        )
    sections = document.value or {}
    if "config" not in sections and "kaito.sh/" in str(sections.get("apiVersion")):
        message = "is a KAITO resource and not a stack file. docs/migrating.md shows how to turn a Workspace into one."
        raise InputError.at(path, message, code="kaito-workspace")
    return sections


def _config(sections: dict[str, Any], project: str, path: Path) -> dict[str, Any]:
    written = sections.get("config")
    if not isinstance(written, dict | None):
        message = "`config:` must hold lines like `servefit:cluster: ...`, with a space after the last colon."
        raise InputError.at(path, message, code="not-a-stack-file")
    values = {}
    for name, value in (written or {}).items():
        key = _full_key(name, project)
        if key.count(":") > 1:
            start = ":".join(key.split(":")[:2])  # the rest may be a value
            raise InputError.at(
                path, f"the key {start}:... has a second colon. Write namespace:name.", code="unknown-key"
            )
        if key in values:
            raise InputError.at(path, f"{key} is given in two spellings. Keep one.", code="duplicate-key")
        values[key] = value
    return values


def _full_key(name: str, project: str) -> str:
    return name.replace(":config:", ":", 1) if ":" in name else f"{project}:{name}"


def _apply_default(values: dict[str, Any], key: str, declaration: Any, project: str, file: Path) -> None:
    """Pulumi.yaml gives a key's value only where the stack has none. There, a dotted key is a path."""
    if not isinstance(declaration, dict):
        declaration = {"value": declaration}
    own = key.startswith(f"{project}:")
    allowed = {"value", "description", "secret", *(("default", "type", "items") if own else ())}
    default = declaration.get("default", declaration.get("value"))
    if set(declaration) - allowed:
        raise InputError.at(
            file, f"in this file, Pulumi needs the content of {key} under `value:`.", code="not-a-project"
        )
    namespace, name = key.split(":")
    first, *rest = name.split(".")
    *parents, last = f"{namespace}:{first}", *rest
    for step in parents:
        if not isinstance(inner := values.get(step) or {}, dict):
            return
        values[step] = dict(inner)  # an alias may share it
        values = values[step]
    if last not in values and default is None:
        message = f"declares {key} without a value, and the stack gives it none. Set it, or remove it here."
        raise InputError.at(file, message, code="missing-value")
    values.setdefault(last, default)


def _unread(document: Document, path: Path) -> Iterator[Problem]:
    sections = document.value or {}
    if sections.get("environment"):
        message = "imports from Pulumi ESC, which this check does not read. `pulumi preview` checks them too."
        yield Problem("environment", message, code="not-checked")
    for key in sections:
        hint = did_you_mean(key, _SECTIONS) or (" Indent it under `config:`." if ":" in key else "")
        if key not in _SECTIONS and hint:  # any other may hold anchors
            yield Problem(
                ":".join(key.split(":")[:2]),
                f"is outside `config:`, so Pulumi ignores it.{hint}",
                code="ignored-text",
            )
    if document.ignored_from:
        message = (
            f"Pulumi ignores everything after the `---` in line {document.ignored_from}. Remove that line."
        )
        yield Problem(str(path), message, code="ignored-text")


def _masked(value: Any) -> Any:
    if isinstance(value, dict):
        encrypted = len(value) == 1 and isinstance(value.get("secure"), str)
        return ENCRYPTED if encrypted else {key: _masked(item) for key, item in value.items()}
    return [_masked(item) for item in value] if isinstance(value, list) else value
