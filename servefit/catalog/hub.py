"""Reads a model's config and the size of its checkpoint, from a folder, a bucket or Hugging Face."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from servefit.catalog import mistral_format
from servefit.catalog.architectures import MODULES_FILE, model_from_checkpoint
from servefit.catalog.context import SENTENCE_FILE, TOKENIZER_FILE
from servefit.catalog.model import GIB, Checkpoint, Model, ModelError, ModelNotFound
from servefit.catalog.quantization import MODELOPT_FILE
from servefit.load.config.places import is_bucket

if TYPE_CHECKING:
    from servefit.catalog.bucket import Bucket

CHECKPOINTS = ("model.safetensors", "pytorch_model.bin", "consolidated.safetensors")
MAX_JSON_BYTES = 128 * 2**20  # the index of a model with hundreds of experts runs to tens of MiB
MAX_SHARDS = 2000
TEMPLATES_FOLDER = "additional_chat_templates"
# The same weights in another format, and what training leaves behind.
OTHER_WEIGHTS = re.compile(
    r"(pytorch_model|consolidated|optimizer|rng_state|scheduler).*\.(safetensors|bin|pt|pth)(\.index\.json)?"
    r"|.*\.(gguf|onnx|onnx_data|h5|msgpack|ot|nemo|tflite)"
)
REPO_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)


class _Folder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def files(self) -> dict[str, int]:
        paths = filter(Path.is_file, self.path.rglob("*"))
        return {path.relative_to(self.path).as_posix(): path.stat().st_size for path in paths}

    def read(self, name: str) -> bytes:
        return (self.path / name).read_bytes()

    def sizes(self, names: Sequence[str]) -> list[int | None]:
        return [path.stat().st_size if path.is_file() else None for path in map(self.path.joinpath, names)]

    def needs_token(self) -> bool:
        return False


class _Repo:
    """huggingface_hub is imported on use, because presets and folders should not wait for it."""

    def __init__(self, repo: str, token: str | None, revision: str | None) -> None:
        self.repo, self.token, self.revision = repo, token, revision

    def read(self, name: str) -> bytes:
        from huggingface_hub import hf_hub_download
        from huggingface_hub.utils.tqdm import disable_progress_bars

        with self._explained(), disable_progress_bars():
            file = hf_hub_download(self.repo, name, token=self.token, revision=self.revision)
        return Path(file).read_bytes()

    def sizes(self, names: Sequence[str]) -> list[int | None]:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(self._size, names))

    def needs_token(self) -> bool:
        from huggingface_hub.errors import RepositoryNotFoundError

        with self._explained():
            try:
                self._head("config.json", token=False)
            except RepositoryNotFoundError:  # gated or private
                return True
        return False

    def _head(self, name: str, token: str | bool | None) -> int | None:
        from huggingface_hub import get_hf_file_metadata, hf_hub_url

        return get_hf_file_metadata(hf_hub_url(self.repo, name, revision=self.revision), token=token).size

    def _size(self, name: str) -> int | None:
        from huggingface_hub.errors import HfHubHTTPError, RepositoryNotFoundError, RevisionNotFoundError

        with self._explained():
            try:
                return self._head(name, self.token) or 0
            except (RepositoryNotFoundError, RevisionNotFoundError):
                raise
            except HfHubHTTPError as error:  # a mirror's 404 does not say what is missing
                if error.response.status_code == 404:
                    return None
                raise

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Turns the library's errors into messages. Its own are dropped, since they can quote a request's headers."""
        from huggingface_hub import errors

        try:
            yield
        except errors.GatedRepoError:
            raise ModelNotFound(
                f"{self.repo} is gated. Accept its terms at https://huggingface.co/{self.repo}, then give a "
                "token of that account: `pulumi config set --secret servefit:hfToken`, or HF_TOKEN."
            ) from None
        except errors.RevisionNotFoundError:
            raise ModelNotFound(
                f"{self.repo} has no revision {self.revision}. Name a branch or commit."
            ) from None
        except (errors.RepositoryNotFoundError, errors.HFValidationError):
            raise ModelNotFound(
                f"{self.repo} was not found, as a folder or on Hugging Face. Check the spelling; a private "
                "model needs a valid token (servefit:hfToken, or HF_TOKEN)."
            ) from None
        except Exception as error:  # the transport's errors differ between the library's releases
            status = getattr(getattr(error, "response", None), "status_code", None)
            raise ModelError(
                f"Hugging Face is unreachable ({f'HTTP {status}' if status else type(error).__name__}), so "
                f"{self.repo} cannot be read. Try again, or use a preset or a folder, which need no network."
            ) from None


_Source: TypeAlias = "_Folder | _Repo | Bucket"


def read_model(id_or_folder: str | Path, token: str | None = None, revision: str | None = None) -> Model:
    checkpoint, gated = read_checkpoint(id_or_folder, token, revision)
    return model_from_checkpoint(str(id_or_folder), str(id_or_folder), checkpoint, gated)


def read_checkpoint(
    id_or_folder: str | Path, token: str | None = None, revision: str | None = None
) -> tuple[Checkpoint, bool]:
    """Returns what the files say, and whether it takes a token to read them."""
    name = str(id_or_folder)
    with _opened(name, token, revision) as source:
        config = _read_object(source, "config.json", name)
        if config is None and (params := _read_object(source, mistral_format.FILE, name)):
            config = mistral_format.as_config(params)
        if config is None:
            raise ModelError(
                f"no config.json was found for {name}. Check the spelling; for a GGUF file or an adapter, "
                "name the model it was made from."
            )
        size, tensors = _weights(source, name)
        beside = _beside(source, config, name)
        return Checkpoint(config, size / GIB, beside, tensors, measured=True), source.needs_token()


def read_json(name: str, file: str, token: str | None = None) -> dict[str, Any] | None:
    if is_bucket(name):
        raise ModelNotFound(
            "a server takes only its model from a bucket. Name a Hugging Face id or a folder."
        )
    with _opened(name, token, None) as source:
        return _read_object(source, file, name)


def files_to_serve(folder: str) -> dict[str, int]:
    """Returns the sizes of the files that a server needs of a folder or a bucket, which may hold much more."""
    with _opened(folder, None, None) as source:
        assert not isinstance(source, _Repo)
        files = source.files
        chosen = next((each for each in CHECKPOINTS if {each, f"{each}.index.json"} & files.keys()), None)
        if chosen is None:
            raise ModelNotFound(
                f"{folder} holds no weights. Name the folder with model.safetensors or its index and shards."
            )
        shards = _shards(_read_object(source, f"{chosen}.index.json", folder) or {})
        if missing := [shard for shard in shards if shard not in files]:
            raise ModelNotFound(
                f"{folder} lacks {missing[0]:.200}, which its index names. Upload all {len(shards)} shards."
            )
        modules = _read_json(source, MODULES_FILE, folder)
    folders = ["", TEMPLATES_FOLDER]
    if isinstance(modules, list):  # an embedding model's pooling and dense layers
        folders += [each.get("path", "") for each in modules if isinstance(each, dict)]

    def is_needed(path: str) -> bool:
        parent, _, file = path.rpartition("/")
        is_spare = not parent and OTHER_WEIGHTS.fullmatch(file) and not file.startswith(chosen)
        return path in shards or (parent in folders and path.isprintable() and not is_spare)

    # Storage with real folders lists each as an empty object.
    return {path: size for path, size in sorted(files.items()) if size and is_needed(path)}


@contextmanager
def _opened(name: str, token: str | None, revision: str | None) -> Iterator[_Source]:
    try:
        yield _source(name, token.strip() if token else None, revision)
    except OSError as error:
        raise ModelNotFound(f"{name:.200} cannot be read: {error.strerror}. Check the path.") from None


def _beside(source: _Source, config: dict[str, Any], name: str) -> dict[str, Any]:
    """Returns the other files that vLLM reads before it sizes a model."""
    files = [MODULES_FILE, SENTENCE_FILE]
    if not config.get("quantization_config"):
        files.append(MODELOPT_FILE)
    if config.get("position_embedding_type") == "absolute":
        files.append(TOKENIZER_FILE)
    present = [file for file, size in zip(files, source.sizes(files), strict=True) if size is not None]
    return {file: _read_json(source, file, name) for file in present}


def _source(name: str, token: str | None, revision: str | None) -> _Source:
    if is_bucket(name):
        if revision:
            raise ModelNotFound("a bucket has no revisions. Remove the revision, and name its folder.")
        from servefit.catalog.bucket import Bucket  # slow to import, as huggingface_hub is

        return Bucket(name)
    path = Path(name).expanduser() if name.startswith("~/") else Path(name)
    if name and path.is_dir():
        return _Folder(path)
    if path.is_file():
        raise ModelNotFound(f"{name} is a file. Name the folder that holds config.json.")
    if not REPO_ID.fullmatch(name):
        raise ModelNotFound(f"{name!r} is neither a folder nor a Hugging Face id, such as Qwen/Qwen3-8B.")
    return _Repo(name, token, revision)


def _read_json(source: _Source, file: str, name: str) -> Any:
    size = source.sizes([file])[0]  # asked first, as a download retries an unreachable host for a minute
    if size is None:
        return None
    if size > MAX_JSON_BYTES:
        raise ModelError(f"{file} of {name} is over {MAX_JSON_BYTES >> 20} MiB. Check that it is that file.")
    content = source.read(file)
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ModelError(
            f"{file} of {name} is not valid JSON ({error}). Fix it or download it again."
        ) from None


def _read_object(source: _Source, file: str, name: str) -> dict[str, Any] | None:
    document = _read_json(source, file, name)
    if document is not None and not isinstance(document, dict):
        raise ModelError(f"{file} of {name} is not a JSON object. Fix it or download it again.")
    return document


def _weights(source: _Source, name: str) -> tuple[float, frozenset[str]]:
    """Returns the size of the weights in bytes, and the names of their tensors if an index lists them."""
    for checkpoint in CHECKPOINTS:
        index = _read_object(source, f"{checkpoint}.index.json", name)
        size = _indexed_bytes(source, index) if index else source.sizes([checkpoint])[0]
        if size:
            names = index.get("weight_map") if index else None
            return size, frozenset(names if isinstance(names, dict) else ())
    raise ModelError(
        f"the size of {name} is unknown: it needs model.safetensors, or model.safetensors.index.json with "
        "its shards or a total_size. Add one, or state the size in a preset under servefit:catalog."
    )


def _shards(index: dict[str, Any]) -> list[str]:
    weight_map = index.get("weight_map")
    return sorted(set(map(str, weight_map.values()))) if isinstance(weight_map, dict) else []


def _indexed_bytes(source: _Source, index: dict[str, Any]) -> float | None:
    """Returns the size of the shards, or else the index's total, which a quantized checkpoint can misstate."""
    shards, metadata = _shards(index), index.get("metadata")
    if 0 < len(shards) <= MAX_SHARDS and all(sizes := source.sizes(shards)):
        return sum(filter(None, sizes))
    total = metadata.get("total_size") if isinstance(metadata, dict) else None
    return total if isinstance(total, int | float) and 0 < total < 2**50 else None
