"""`inference.adapters`: where the server finds each LoRA adapter, and the flags that load them."""

from collections.abc import Mapping, Sequence
from typing import Any

from servefit.catalog import ModelError
from servefit.catalog.hub import read_json
from servefit.engines.engine import flags
from servefit.engines.vllm_parser import spellings
from servefit.plan.context import Context
from servefit.plan.sizing.source import hub_token
from servefit.spec.mounts import Adapter

PATH = "inference.adapters"
FOLDER = "/servefit-adapters"  # of those that come in an image
CONFIG = "adapter_config.json"
MOST_CHOSEN_SLOTS = 8


def adapter_flags(context: Context, given: Mapping[str, Any]) -> list[str]:
    """What the flags of `extraArgs`, which are `given`, leave out."""
    adapters, diagnostics = context.spec.inference.adapters, context.diagnostics
    if not adapters:
        return []
    _check_names(context, adapters)
    if "--lora-modules" in given or given.get("--enable-lora") is False:
        diagnostics.error(
            PATH, "`extraArgs` has --lora-modules or turns LoRA off. Remove that flag, or this key."
        )
    rank = max(_rank(context, adapter, f"{PATH}[{index}]") for index, adapter in enumerate(adapters))
    if rank > given.get("--max-lora-rank", rank):
        diagnostics.error(PATH, f"an adapter has rank {rank}, more than --max-lora-rank. Remove that flag.")
    slots = given.get("--max-loras", min(len(adapters), given.get("--max-cpu-loras") or MOST_CHOSEN_SLOTS))
    chosen = {
        "--enable-lora": True,
        "--max-lora-rank": min(size for size in _ranks() if size >= rank),
        "--max-loras": slots,
        "--max-cpu-loras": max(slots, len(adapters)),
    }
    words = flags({flag: value for flag, value in chosen.items() if flag not in given})
    return [*words, "--lora-modules", *(f"{each.name}={_place(context, each)}" for each in adapters)]


def _ranks() -> list[int]:
    return [size for size in spellings()["--max-lora-rank"].choices if isinstance(size, int)]


def _check_names(context: Context, adapters: Sequence[Adapter]) -> None:
    names = [context.spec.inference.served_model_name, *(adapter.name for adapter in adapters)]
    for name in sorted({name for name in names if name and names.count(name) > 1}):
        context.diagnostics.error(PATH, f"two models are named {name}. Rename one of them.")


def _place(context: Context, adapter: Adapter) -> str:
    if adapter.model and (folder := context.stack.path(adapter.model)).is_dir():
        return str(folder)
    return adapter.model or adapter.path or f"{FOLDER}/{adapter.name}"


def _rank(context: Context, adapter: Adapter, path: str) -> int:
    """1 after a problem."""
    place, refuse = _place(context, adapter), context.diagnostics.error
    if "," in place:
        refuse(path, "vLLM cannot read a path with a comma. Rename the folder.")
    if adapter.image and context.computer:
        refuse(f"{path}.image", "`local` runs no images. Give the adapter's folder as `model`.")
    if adapter.model and place.startswith("/") and not context.computer:
        refuse(
            f"{path}.model",
            f"the server cannot see the folder {adapter.model} on this computer. Mount it with `data` or "
            "`dataDirs` and give its `path` in the container, or put it in an `image`.",
        )
    if adapter.rank:
        return adapter.rank
    try:
        config = read_json(place, CONFIG, hub_token(context))
    except ModelError as error:
        refuse(f"{path}.model", str(error))
        return 1
    rank = config and config.get("r")
    if not config or type(rank) is not int:
        refuse(f"{path}.model", f"{adapter.model} has no {CONFIG} with a rank. Name a LoRA adapter.")
    elif config.get("use_dora") or config.get("bias", "none") != "none" or not 1 <= rank <= max(_ranks()):
        cause = f"vLLM loads no adapter with DoRA, with biases or with a rank above {max(_ranks())}"
        refuse(f"{path}.model", f"{cause}. Merge {adapter.model} into the model's weights.")
    else:
        return rank
    return 1
