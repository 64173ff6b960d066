"""The Locust image's build context: `servefit/load`, the same from a checkout as from a wheel."""

import gzip
import hashlib
import io
import tarfile
from pathlib import Path

CONTEXT = Path(__file__).parent.parent / "load"
IMAGE_NAME = "servefit-load"
SHIPPED = ("*.py", "requirements.txt", "Dockerfile")


def content_tag(folder: Path = CONTEXT) -> str:
    """Hash the files and not the archive, whose bytes depend on the zlib at hand."""
    digest = hashlib.sha256()
    for name, content in _files(folder).items():
        digest.update(f"{name}\0{len(content)}\0".encode() + content)
    return digest.hexdigest()[:16]


def archive(folder: Path = CONTEXT) -> bytes:
    """A tar.gz with the Dockerfile at its top, and no times, owners or modes of this computer."""
    plain = io.BytesIO()
    with tarfile.open(fileobj=plain, mode="w") as tar:
        for name, content in _files(folder).items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return gzip.compress(plain.getvalue(), mtime=0)


def _files(folder: Path) -> dict[str, bytes]:
    paths = {path.relative_to(folder).as_posix(): path for kind in SHIPPED for path in folder.rglob(kind)}
    # Editors leave hidden files, such as .#worker.py.
    return {name: paths[name].read_bytes() for name in sorted(paths) if "/." not in f"/{name}"}
