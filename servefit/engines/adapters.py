"""`inference.adapters`: where the server finds each LoRA adapter, and the flags that load them."""

from collections.abc import Mapping
from typing import Any

from servefit.catalog import ModelError
from servefit.catalog.hub import read_json
from servefit.engines.launcher import flags
from servefit.engines.model_files import ModelFiles
from servefit.engines.vllm_parser import spellings
from servefit.problems import Diagnostics
from servefit.spec.inference import Inference
from servefit.spec.mounts import Adapter

PATH = "inference.adapters"
FOLDER = "/servefit-adapters"  # of those that come in an image
CONFIG = "adapter_config.json"
MOST_CHOSEN_SLOTS = 8


def adapter_flags(
    inference: Inference, given: Mapping[str, Any], files: ModelFiles, diagnostics: Diagnostics
) -> list[str]:
    """Returns the flags that load the adapters, less those that `extraArgs` has `given`."""
    if not (adapters := inference.adapters):
        return []
    names = [inference.served_model_name, *(adapter.name for adapter in adapters)]
    for name in sorted({name for name in names if name and names.count(name) > 1}):
        diagnostics.error(PATH, f"two models are named {name}. Rename one of them.", code="duplicate-name")
    if "--lora-modules" in given or given.get("--enable-lora") is False:
        message = "`extraArgs` has --lora-modules or turns LoRA off. Remove that flag, or this key."
        diagnostics.error(PATH, message, code="flag-conflict")
    rank = max(_rank(each, f"{PATH}[{index}]", files, diagnostics) for index, each in enumerate(adapters))
    if rank > given.get("--max-lora-rank", rank):
        message = f"an adapter has rank {rank}, more than --max-lora-rank. Remove that flag."
        diagnostics.error(PATH, message, code="flag-conflict")
    slots = given.get("--max-loras", min(len(adapters), given.get("--max-cpu-loras") or MOST_CHOSEN_SLOTS))
    chosen = {
        "--enable-lora": True,
        "--max-lora-rank": min(size for size in _ranks() if size >= rank),
        "--max-loras": slots,
        "--max-cpu-loras": max(slots, len(adapters)),
    }
    words = flags({flag: value for flag, value in chosen.items() if flag not in given})
    return [*words, "--lora-modules", *(f"{each.name}={_place(each, files)}" for each in adapters)]


def _ranks() -> list[int]:
    return [size for size in spellings()["--max-lora-rank"].choices if isinstance(size, int)]


def _place(adapter: Adapter, files: ModelFiles) -> str:
    return files.place(adapter.model) if adapter.model else adapter.path or f"{FOLDER}/{adapter.name}"


def _rank(adapter: Adapter, path: str, files: ModelFiles, diagnostics: Diagnostics) -> int:
    """Returns the adapter's rank, or 1 after an error."""
    if "," in (place := _place(adapter, files)):
        diagnostics.error(
            path, "vLLM cannot read a path with a comma. Rename the folder.", code="bad-adapter"
        )
    try:
        return adapter.rank or _stored_rank(place, files.token)
    except ModelError as error:
        diagnostics.error(f"{path}.model", str(error), code="bad-adapter")
        return 1


def _stored_rank(place: str, token: str | None) -> int:
    config = read_json(place, CONFIG, token) or {}
    if type(rank := config.get("r")) is not int:
        raise ModelError(f"{place} has no {CONFIG} with a rank. Name a LoRA adapter.")
    if config.get("use_dora") or config.get("bias", "none") != "none" or not 1 <= rank <= max(_ranks()):
        cause = f"vLLM loads no adapter with DoRA, with biases or with a rank above {max(_ranks())}"
        raise ModelError(f"{cause}. Merge {place} into the model's weights.")
    return rank
