"""`servefit demo-model`: write the small model that the local stack serves."""

import argparse
import sys
from importlib.util import find_spec
from pathlib import Path

from servefit.problems import InputError

DEFAULT_PATH = "~/.cache/servefit/smollm2-135m-instruct.gguf"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path", nargs="?", default=DEFAULT_PATH, metavar="PATH", help="the file to write (%(default)s)"
    )


def run(args: argparse.Namespace) -> int:
    path = Path(args.path).expanduser()
    try:
        if path.exists():
            _require_gguf(path)
        else:
            _write(path)
    except OSError as error:
        raise InputError.at(
            path, f"{error.strerror or error}. Name a file you can write.", code="unwritable-file"
        ) from error
    return 0


def _require_gguf(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise InputError.at(
                path, "exists, and is not a GGUF file. Remove it or name another.", code="would-overwrite"
            )


def _write(path: Path) -> None:
    if not find_spec("gguf"):
        raise InputError.at(
            "demo-model", "needs the demo extra. In the checkout: pip install '.[demo]'", code="missing-extra"
        )
    from servefit import demo_model

    path.parent.mkdir(parents=True, exist_ok=True)
    print(f"Downloading {demo_model.REPOSITORY} (270 MB) and converting it to {path}", file=sys.stderr)
    try:
        files = demo_model.download()
    except Exception as error:  # the hub client passes on its HTTP library's errors, which vary by version
        message = f"could not be downloaded: {error}\nCheck the connection to Hugging Face and try again."
        raise InputError.at(demo_model.REPOSITORY, message, code="download-failed") from error
    demo_model.convert(files, path)
