"""Where weights that do not come from Hugging Face lie: in a bucket that the pod copies, or on a volume."""

from dataclasses import dataclass

from servefit.spec.buckets import Folder, folder_at
from servefit.spec.inference import Inference
from servefit.spec.units import GIB

COPIED_WEIGHTS = "/mnt/weights"
MODEL, CANARY_MODEL = "inference.model", "inference.kserve.canary.model"


@dataclass(frozen=True)
class Copy:
    """What a pod copies from a bucket before its server starts."""

    folder: Folder
    files: dict[str, int]  # sizes, by path within the folder

    @property
    def gib(self) -> float:
        return sum(self.files.values()) / GIB


def copied_folders(inference: Inference) -> dict[str, Folder]:
    """Returns the folders by the key that names each.

    Where another key brings the weights, a bucket is only read for the fit.
    """
    kserve = inference.kserve
    named = {} if inference.weights_path or inference.storage_uri else {MODEL: inference.model}
    if kserve and kserve.canary and not kserve.canary.storage_uri:
        named[CANARY_MODEL] = kserve.canary.model
    if inference.gguf or inference.triton:
        return {}
    return {key: folder for key, url in named.items() if (folder := folder_at(url))}


def is_mounted(inference: Inference, path: str) -> bool:
    mounts = [
        *(each.path for each in inference.data),
        *(each.path or each.host for each in inference.data_dirs),
    ]
    return any(f"{path}/".startswith(f"{mount}/") for mount in mounts)


def is_on_volume(inference: Inference, weights: str) -> bool:
    """Tells whether a volume holds the weights. Those in the user's image take the node's disk instead."""
    if inference.storage_uri:
        return inference.storage_uri.startswith("pvc://")
    if inference.triton:  # its repository may hold only the name of a model to download
        return False
    path = inference.gguf or weights
    # An engine's image holds no weights, so a patch of the pod must have mounted them.
    return is_mounted(inference, path) or (path.startswith("/") and not inference.own_image)
