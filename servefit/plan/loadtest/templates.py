"""Renders a folder of Jinja2 templates into Kubernetes objects.

A value never enters the YAML text. `{{ value }}` leaves a token there, which is exchanged for the value once
the YAML is parsed. So no value can add a key, end a document or change its own type.
"""

import json
import re
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn

import jinja2
import yaml
from jinja2.sandbox import ImmutableSandboxedEnvironment
from markupsafe import Markup

from servefit.plan.manifests import Manifest
from servefit.problems import InputError, did_you_mean

ENDINGS = (".yaml", ".yml", ".j2", ".jinja", ".tpl", ".tftpl")
MAX_TEMPLATE_BYTES = 256 * 1024
MAX_VALUES = 100_000  # in one rendered file, with its YAML aliases spelled out
_TOKEN = re.compile("\ue000([0-9]+)\ue001")
_LINE_MARK = re.compile("\ue002([0-9]+)\ue003")
_TERRAFORM = re.compile(r"(?<!\$)\$\{(?!\{)[^}]*\}|%\{~?\s*(?:if|for)\b[^}]*\}")
_CLUSTER_WIDE = re.compile("Cluster.*|Namespace|PersistentVolume|PriorityClass|StorageClass")
_PACKAGE = Path(__file__).parents[2]
# Users copy the templates from there. The wheel has that folder inside the package, and a checkout beside it.
_BUILT_IN = (_PACKAGE / "components/templates", _PACKAGE.parent / "components/templates")


class _Quoted(str):
    """A scalar in quotes or in a block, which is text whatever value it holds."""


class _Loader(yaml.SafeLoader):
    """Reads as kubectl does: 0644 is octal, and a date or 1:30 is text."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        kind = node.tag.rpartition(":")[2]
        if isinstance(node, yaml.ScalarNode) and (kind in ("str", "timestamp", "value") or ":" in node.value):
            return _Quoted(node.value) if node.style else node.value
        return super().construct_object(node, deep)

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:  # PyYAML would keep the last without a word
                    raise yaml.MarkedYAMLError(problem="a key is there twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return node


def render_built_in(folder: str, variables: Mapping[str, Any]) -> tuple[Manifest, ...]:
    return render_folder(next(filter(Path.is_dir, _BUILT_IN)) / folder, variables)


def render_folder(folder: Path, variables: Mapping[str, Any]) -> tuple[Manifest, ...]:
    """Returns the folder's objects, or raises an InputError that names the file and the line."""
    files = sorted(
        file for file in folder.iterdir() if file.suffix.lower() in ENDINGS and file.name[0] not in "._"
    )
    objects: dict[tuple[str, str], Manifest] = {}
    for file in files:
        for body in _TemplateFile(file, variables).objects():
            if objects.setdefault((body["kind"], body["metadata"]["name"]), body) is not body:
                raise InputError.at(
                    file,
                    f"{body['kind']} {body['metadata']['name']} is there twice. Keep one.",
                    code="bad-template",
                )
    return tuple(objects.values())


class _TemplateFile:
    def __init__(self, file: Path, variables: Mapping[str, Any]) -> None:
        self._file, self._variables = file, variables
        self._values: list[Any] = []
        self._room = MAX_VALUES

    def objects(self) -> Iterator[Manifest]:
        marked = self._render(self._read()).split("\n")
        text = _LINE_MARK.sub("", "\n".join(marked))
        try:
            documents = [self._with_values(each) for each in yaml.load_all(text, _Loader) if each is not None]
        except (yaml.YAMLError, ValueError) as error:
            at = getattr(getattr(error, "problem_mark", None), "line", 0)
            line = next(iter(_LINE_MARK.findall("".join(marked[at:]))), None)
            self._fail(
                line, f"is not valid YAML once rendered: {getattr(error, 'problem', 'a bad character')}."
            )
        except RecursionError:
            self._fail(None, "is nested too deeply.")
        yield from (self._checked(number, body) for number, body in enumerate(documents, start=1))

    def _read(self) -> str:
        try:
            if self._file.stat().st_size > MAX_TEMPLATE_BYTES:
                self._fail(
                    None, f"is larger than {MAX_TEMPLATE_BYTES // 1024} KiB, the limit for a template."
                )
            source = self._file.read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            self._fail(None, f"cannot be read as UTF-8 text: {error}.")
        return source

    def _render(self, source: str) -> str:
        environment = ImmutableSandboxedEnvironment(
            undefined=jinja2.StrictUndefined,
            autoescape=True,  # so that what a macro or a block has rendered can be told from a value
            finalize=self._token,
            keep_trailing_newline=True,
            loader=jinja2.FileSystemLoader(self._file.parent, encoding="utf-8-sig"),
        )
        environment.filters["tojson"] = json.dumps  # Jinja's own marks its text as already rendered
        try:
            tree = environment.parse(source)
            for data in tree.find_all(jinja2.nodes.TemplateData):
                data.data = self._marked(data.data, data.lineno)
            return environment.from_string(tree).render(self._variables)
        except jinja2.TemplateSyntaxError as error:
            self._fail(error.lineno, f"{error.message}.")
        except InputError:
            raise
        except Exception as error:  # a template can do arithmetic, and so raise anything
            frames = [
                frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == "<template>"
            ]
            name = re.match("'(.*)' is undefined", str(error))
            self._fail(
                frames[-1].lineno if frames else None,
                f"{error}.{did_you_mean(name[1], self._variables) if name else ''}",
            )

    def _marked(self, text: str, first_line: int) -> str:
        """Ends each line with its number in the source, for errors in the rendered YAML."""
        lines = text.split("\n")
        for number, line in enumerate(lines, start=first_line):
            if found := _TERRAFORM.search(line):
                self._fail(
                    number,
                    f"{found[0]} is Terraform's syntax. Write {{{{ name }}}} or {{% if %}}. "
                    "For a shell's variable, write $${NAME}.",
                )
        ended = (f"{line}\ue002{number}\ue003\n" for number, line in enumerate(lines[:-1], start=first_line))
        return "".join([*ended, lines[-1]]).replace("$${", "${")

    def _token(self, value: Any) -> str:
        if isinstance(value, Markup):
            return value
        self._values.append(json.loads(json.dumps(value, default=str)))  # `str` raises for what is undefined
        return f"\ue000{len(self._values) - 1}\ue001"

    def _with_values(self, node: Any) -> Any:
        self._room -= 1
        if self._room < 0:
            self._fail(None, f"holds more than {MAX_VALUES:,} values once rendered.")
        if isinstance(node, dict):
            return {_as_text(self._with_values(key)): self._with_values(item) for key, item in node.items()}
        if isinstance(node, list):
            return [self._with_values(item) for item in node]
        if not isinstance(node, str):
            return node
        whole = None if isinstance(node, _Quoted) else _TOKEN.fullmatch(node)
        return self._values[int(whole[1])] if whole else self._inserted(node)

    def _inserted(self, text: str) -> str:
        return _TOKEN.sub(lambda token: _as_text(self._values[int(token[1])]), f"{text}")

    def _checked(self, number: int, body: Any) -> Manifest:
        metadata = body.get("metadata") if isinstance(body, dict) else None
        if not isinstance(metadata, dict) or not all(
            isinstance(text, str) and text
            for text in (body.get("apiVersion"), body.get("kind"), metadata.get("name"))
        ):
            self._fail(None, f"its object number {number} needs an apiVersion, a kind and a metadata.name.")
        owners = metadata.get("ownerReferences") or []
        if not isinstance(owners, list) or not all(isinstance(each, dict) for each in owners):
            self._fail(None, f"its object number {number} needs a list of mappings as ownerReferences.")
        if not _CLUSTER_WIDE.fullmatch(body["kind"]):
            metadata.setdefault("namespace", self._variables["namespace"])
        return dict(body)

    def _fail(self, line: object, message: str) -> NoReturn:
        raise InputError.at(
            f"{self._file}:{line}" if line else str(self._file), message, code="bad-template"
        ) from None


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)
