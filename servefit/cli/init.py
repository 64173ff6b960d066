"""`servefit init`: a small Pulumi project that uses the installed servefit."""

import argparse
import json
import os
import re
import shlex
import sys
from importlib.metadata import distribution
from pathlib import Path
from string import Template

from servefit.problems import InputError

PACKAGE = Path(__file__).parents[1]
MAX_PROJECT_NAME = 100  # Pulumi's limit
SOURCES = {
    "Pulumi.yaml": "starter/Pulumi.yaml.in",
    "__main__.py": "starter/main.py.in",
    "requirements.txt": "starter/requirements.txt.in",
    ".gitignore": "starter/gitignore.in",
    "stacks/Pulumi.local.yaml": "starter/Pulumi.local.yaml.in",
    "stacks/stack.schema.json": "spec/stack.schema.json",
}
NEXT_STEPS = """\
Wrote a Pulumi project to {folder}.
Its `local` stack serves a small model on this computer and load-tests it. It needs `pulumi` and llama.cpp's
`llama-server` on PATH, and no account:

    cd {folder}
    {python} -m venv .venv
    . .venv/bin/activate
    pip install -r requirements.txt
    servefit demo-model
    export PULUMI_BACKEND_URL="file://$PWD" PULUMI_CONFIG_PASSPHRASE=demo
    pulumi stack init local
    pulumi up --suppress-outputs
    servefit report results/local
    pulumi destroy

The `export` keeps the state in that folder. For a stack with secrets or cloud resources, use your own Pulumi
login and passphrase in its place."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="where to write it; nothing is overwritten")


def run(args: argparse.Namespace) -> int:
    folder = Path(os.path.abspath(os.path.expanduser(args.folder)))  # noqa: PTH100, PTH111 - these never raise
    if taken := [name for name in (*SOURCES, "Pulumi.yml", "Pulumi.json") if os.path.lexists(folder / name)]:
        message = f"already has {', '.join(taken)}, so nothing was written. Name a new folder."
        raise InputError.at(folder, message, code="would-overwrite")
    values = {"name": json.dumps(_project_name(folder)), "source": _installed_from()}
    texts = {name: (PACKAGE / source).read_text(encoding="utf-8") for name, source in SOURCES.items()}
    _write(folder, {name: Template(text).safe_substitute(values) for name, text in texts.items()})
    print(NEXT_STEPS.format(folder=shlex.quote(str(folder)), python=shlex.quote(sys.executable)))
    return 0


def _project_name(folder: Path) -> str:
    """The folder's, so that two projects in one backend do not share their stacks."""
    return re.sub(r"[^A-Za-z0-9_.]+", "-", folder.name)[:MAX_PROJECT_NAME].strip("-.") or "servefit"


def _installed_from() -> str:
    """What follows the name in a requirement for this very servefit. pip records it, less any password."""
    installed = distribution("servefit")
    origin = json.loads(installed.read_text("direct_url.json") or "null")
    if not origin:
        return f"=={installed.version}"
    if vcs := origin.get("vcs_info"):
        url = origin["url"].replace("file:///", "file://localhost/")  # Python 3.11's pip demands a host here
        return f" @ {vcs['vcs']}+{url}@{vcs['commit_id']}"
    return f" @ {origin['url']}"


def _write(folder: Path, files: dict[str, str]) -> None:
    """All of them or none."""
    written = []
    try:
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("x", encoding="utf-8") as file:
                written.append(folder / name)
                file.write(text)
    except OSError as error:
        for path in written:
            path.unlink()
        message = f"cannot be written: {error.strerror}. Name a folder that you can write to."
        raise InputError.at(error.filename or folder, message, code="unwritable-file") from None
