"""A model's folder in a cloud's storage, as a source for the reader."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

from servefit.catalog.model import ModelNotFound
from servefit.load.store import StoreError, explained, open_bucket
from servefit.load.store.logins import lacks_azure_login
from servefit.spec.buckets import AZURE_URLS, GOOGLE_URLS, folder_at

if TYPE_CHECKING:
    from obstore.store import ObjectStore

READ_BUCKET = "servefit:index:readBucket"  # what a program asks Pulumi's mocks in place of a bucket
MAX_OBJECTS = 20_000
RETRIES = {"max_retries": 2, "retry_timeout": timedelta(seconds=30)}
GOOGLE_LOGIN = "Run `gcloud auth application-default login`"
AZURE_LOGIN = "Run `az login`, or set the ARM_ variables"


class Bucket:
    def __init__(self, url: str) -> None:
        if not (folder := folder_at(url)):  # not quoted, since it may hold a signature
            raise ModelNotFound(
                f"write a bucket's folder like {GOOGLE_URLS.example} or {AZURE_URLS.example}, with letters, "
                "digits and - _ . / in the path. Write a model on Hugging Face as org/name."
            )
        self.url, self._folder = url, folder

    @functools.cached_property
    def files(self) -> dict[str, int]:
        """Returns each file's size, by its path within the folder."""
        found: dict[str, int] = {}
        with self._explained():
            for page in self._store.list(chunk_size=1000):
                found |= {each["path"]: each["size"] for each in page}
                if len(found) > MAX_OBJECTS:
                    break
        if not 0 < len(found) <= MAX_OBJECTS:
            count = f"over {MAX_OBJECTS:,}" if found else "no"
            raise ModelNotFound(f"{self.url} holds {count} files. Name the folder that holds config.json.")
        return found

    def read(self, name: str) -> bytes:
        with self._explained():
            return bytes(self._store.get(name).bytes())

    def sizes(self, names: Sequence[str]) -> list[int | None]:
        return [self.files.get(name) for name in names]

    def needs_token(self) -> bool:
        return False

    @functools.cached_property
    def _store(self) -> "ObjectStore":
        folder = self._folder
        if not folder.account:
            return open_bucket(f"gs://{folder.bucket}/{folder.path}", retry_config=RETRIES)
        if lacks_azure_login():  # obstore would wait for the answer of a managed identity
            raise PermissionError("no Azure credentials were found")
        url = f"az://{folder.bucket}@{folder.account}.blob.core.windows.net/{folder.path}"
        return open_bucket(url, retry_config=RETRIES)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Turns the store's errors into messages. None suggests `skipFit`, since the server needs the list of files."""
        login, role = (
            (AZURE_LOGIN, "Storage Blob Data Reader")
            if self._folder.account
            else (GOOGLE_LOGIN, "roles/storage.objectViewer")
        )
        try:
            with explained(f"read {self.url}"):
                yield
        except StoreError as error:
            cause = str(error).removesuffix(f" {login}.").rstrip(".")
            raise ModelNotFound(
                f"c{cause[1:]}. The fit reads the model's metadata with your credentials. {login}, check the "
                f"address, and make sure that you have {role} there."
            ) from None
