"""Writes what is generated from the spec: the stack files' JSON Schema, and the tables of docs/config.md."""

import json
from pathlib import Path

from scripts.config_reference import reference
from servefit.stackfile.schema import stack_schema

ROOT = Path(__file__).parent.parent
MARK = "<!-- `make docs` writes all below from the models in servefit/spec. -->\n"


def generated() -> dict[Path, str]:
    page = ROOT / "docs/config.md"
    introduction = page.read_text(encoding="utf-8").partition(MARK)[0]
    return {
        ROOT / "servefit/spec/stack.schema.json": json.dumps(stack_schema(), indent=1) + "\n",
        page: f"{introduction}{MARK}\n{reference()}",
    }


if __name__ == "__main__":
    for file, text in generated().items():
        file.write_text(text, encoding="utf-8")
