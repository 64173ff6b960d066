"""`servefit check`: the plan of stack files, without Pulumi or credentials."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import yaml

from servefit.plan.check import Checked, check
from servefit.plan.describe import as_json, as_lines
from servefit.plan.manifests import PLACEHOLDER


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", type=Path, metavar="STACK_FILE", help="as in stacks/Pulumi.local.yaml"
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print an object, or a list for several files")
    form.add_argument(
        "--manifests", action="store_true", help="print the Kubernetes objects as YAML, without secrets"
    )


def run(args: argparse.Namespace) -> int:
    checked = [check(file) for file in args.files]
    if args.json:
        documents = [_document(each) for each in checked]
        print(json.dumps(documents[0] if len(documents) == 1 else documents, indent=1))
    elif args.manifests:
        for each in checked:
            _print_manifests(each)
    else:
        print("\n\n".join("\n".join(_lines(each)) for each in checked))
    return max(each.exit_status for each in checked)


def _print_manifests(checked: Checked) -> None:
    """Prints the YAML alone on standard output, and the rest on standard error."""
    from servefit.plan.objects import all_objects

    print("\n".join(_lines(checked)), file=sys.stderr)
    if not checked.plan:
        return
    # JSON undoes shared values, which YAML would write as aliases. Placeholders stay readable in any encoding.
    text = PLACEHOLDER.sub(r"<\1>", json.dumps(all_objects(checked.plan), ensure_ascii=False))
    if not (objects := json.loads(text)):
        print("  This stack has no Kubernetes objects.", file=sys.stderr)
    print(yaml.safe_dump_all(objects, explicit_start=True, sort_keys=False, width=100), end="")


def _document(checked: Checked) -> dict[str, Any]:
    plan = checked.plan
    return {
        "file": str(checked.file),
        "ok": checked.plan is not None,
        "problems": [problem.as_json() for problem in checked.problems],
        "warnings": [warning.as_json() for warning in checked.warnings],
        "plan": plan and as_json(plan) | {"prediction": plan.prediction and plan.prediction.model_dump()},
    }


def _lines(checked: Checked) -> list[str]:
    details = [
        *(as_lines(checked.plan) if checked.plan else ()),
        *(f"error: {problem}" for problem in checked.problems),
        *(f"warning: {warning}" for warning in checked.warnings),
    ]
    indented = ["  " + line.replace("\n", "\n  ") for line in details]
    return [f"{checked.file}: {'ok' if checked.plan else 'refused'}", *indented]
