"""The tables of docs/config.md, from the same schema that editors use."""

import json
from collections.abc import Iterator

from servefit.load.config.section import MAX_DURATION_S
from servefit.load.config.settings import MAX_WORKERS
from servefit.load.config.stages import MAX_STAGES
from servefit.stackfile.pulumi_yaml import MAX_BYTES, MAX_DEPTH, MAX_VALUES
from servefit.stackfile.schema import Schema, spec_schema

_NAMES = {"string": "text", "integer": "integer", "number": "number", "boolean": "boolean"}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
_LIMITS = {
    "Size of a stack file, with its aliases expanded": f"{MAX_BYTES // 2**20} MiB, {MAX_VALUES:,} keys and values",
    "Depth of nesting": f"{MAX_DEPTH} levels",
    "Stages, including those of a search": MAX_STAGES,
    "Workers": MAX_WORKERS,
    "Any duration, and the length of a whole load test": f"{MAX_DURATION_S // 86400} days",
}


def reference() -> str:
    limits = ["## Limits", "", "| Item | Limit |", "|---|---|"]
    limits += [f"| {what} | {limit} |" for what, limit in _LIMITS.items()]
    schema = spec_schema()
    return "\n".join([*limits, *_Tables(schema["$defs"]).section("", schema)]) + "\n"


class _Tables:
    """One table for each model, headed by the first path that leads to it."""

    def __init__(self, models: dict[str, Schema]) -> None:
        self._models = models
        self._paths: dict[str, str] = {}

    def section(self, path: str, model: Schema) -> Iterator[str]:
        heading = f"{'###' if '.' in path else '##'} {path}" if path else "## Top-level keys"
        yield from (
            "",
            heading,
            "",
            model["description"],
            "",
            "| Key | Type | Default | Meaning |",
            "|---|---|---|---|",
        )
        known = set(self._paths)
        for key, field in model["properties"].items():
            meaning, _, default = field["description"].partition(" Default: ")
            if key in model.get("required", ()):
                default = "required"
            elif "default" in field:
                default = _code(field["default"])
            kind = self._type(field, f"{path}.{key}".lstrip("."))
            cells = (f"`{key}`", kind, default.removesuffix("."), meaning)
            yield f"| {' | '.join(cell.replace('|', '&#124;') for cell in cells)} |"
        for name in [name for name in self._paths if name not in known]:
            yield from self.section(self._paths[name], self._models[name])

    def _type(self, field: Schema, path: str) -> str:
        if name := field.get("$ref", "").rpartition("/")[2]:
            if "properties" not in self._models[name]:
                return "anything"
            anchor = self._paths.setdefault(name, path).replace(".", "").lower()
            return f"[section](#{anchor})" + (" or text" if "string" in self._models[name]["type"] else "")
        if "anyOf" in field:
            return " or ".join(self._type(form, path) for form in field["anyOf"])
        if "enum" in field or "const" in field:
            return ", ".join(map(_code, field.get("enum") or [field["const"]]))
        kind = field["type"] if isinstance(field["type"], str) else field["type"][0]
        if kind == "array":
            return f"list of {self._type(field['items'], path)}"
        if kind == "object":
            values = field.get("additionalProperties")
            return f"map of {self._type(values, path)}" if isinstance(values, dict) else "map"
        bounds = [f"{sign} {field[bound]:,}" for bound, sign in _BOUNDS.items() if bound in field]
        return f"{field.get('title') or _NAMES[kind]} {', '.join(bounds)}".strip()


def _code(value: object) -> str:
    return f"`{value if value and isinstance(value, str) else json.dumps(value)}`"
