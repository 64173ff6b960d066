"""How each engine, and each release of vLLM, spends memory. docs/internals.md derives the figures."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from servefit.catalog import Gpu, Model
from servefit.load.config.engines import ENGINE_TRAITS

VLLM_VERSION = "0.35.0"
LAST_VLLM_FOR_VOLTA = "0.19.1"
LAST_VLLM_FOR_CUDA_12 = "0.32.0"
LAST_VLLM_FOR_CUDA_13_0 = "0.34.0"  # its wheel holds PTX 9.0, and the next one PTX 9.2
AMPERE, HOPPER, BLACKWELL, RTX_BLACKWELL = 8.0, 9.0, 10.0, 12.0  # compute capabilities
NCCL_GIB = (0.2, 1.5)  # its buffers under tensor parallel: before Hopper, and from it

Version = tuple[int, int, int]

_FLOORS = {"awq": 7.5, "gptq": 6.0, "fp8": 8.0, "fbgemm_fp8": 8.0, "compressed-tensors": 8.0, "modelopt": 8.9}
_FLOORS_WITH_MXFP4 = _FLOORS | {"mxfp4": 8.0, "auto-round": 7.5, "quark": 8.0, "torchao": 8.0}
_FLOORS_WITH_TURING = _FLOORS_WITH_MXFP4 | {"fp8": 7.5, "compressed-tensors": 7.5, "modelopt": 8.0}
_FLOORS_WITH_MXFP8 = _FLOORS_WITH_TURING | {"mxfp8": 8.0}


@dataclass(frozen=True, eq=False)
class MemoryModel:
    """The defaults describe vLLM's first engine, V0."""

    label: str = "vLLM"
    shipped_version: str | None = VLLM_VERSION
    release: Version | None = None  # of vLLM
    conservative: bool = False
    image_gib: int = 40  # compressed and unpacked, both on disk during the pull

    # What it runs on
    cuda: int = 12  # the oldest major version that it has an image for
    min_capability: float = 7.0
    max_capability: float = 9.0
    runs_on_cpu: bool = False
    quantization_floors: Mapping[str, float] = field(default_factory=lambda: _FLOORS)
    fp8_cache_floor: float = 7.0
    converts_e5m2: bool = True  # Triton's attention reads such a cache on a GPU without native FP8
    triton_before_ampere: bool = False  # such a GPU has no other attention backend
    sparse_on_rtx_blackwell: bool = False
    applies_yarn_factor: bool = True  # to the context limit
    any_dtype: bool = False  # it converts to whatever the device computes in
    falls_back_to_float16: bool = False
    rejects_unstable_float16: bool = False
    splits_tensors: bool = True
    splits_layers: bool = True
    spans_nodes: bool = True

    # What it chooses; None leaves a batch to the GPU's default
    utilization: float = 0.9
    sequences: int | None = 256
    batched_tokens: int | None = 2048
    large_batch_from_gib: float = math.inf  # any GPU this large gets the batch of an H100
    longest_chosen_context: float = math.inf
    caps_step: bool = False  # an unset step is at most the sequences times the context
    reads_whole_items: bool = False  # a step must hold an image or video whose tokens all see each other
    raises_step_for_items: bool = False

    # What it spends
    whole_prompts_up_to: float = 32768  # a longer context turns chunked prefill on
    chunks_every_model: bool = False  # also one with windows, images or latent attention
    sampler_bytes: float = 38  # per sequence and vocabulary entry
    runtime_scale: float = 1  # see overhead.RUNTIME_GIB
    collectives_gib: tuple[float, float] = NCCL_GIB  # what of tensor parallel counts against the cache
    counts_context: bool = False
    counts_graphs: bool = False
    tunes_kernels: bool = False  # a cold compile benchmarks its kernels on a copy of the embedding table
    keeps_tuning_copy: bool = False  # PyTorch cannot release that copy afterwards, and it counts twice
    stacks_encoder_peak: bool = True  # the logs show an image encoder's peak on top of the language model's
    quantizes_while_loading: bool = False
    keeps_ngrams_in_ram: bool = False
    weights_scale: float = 1

    # How it sizes the cache
    share_is_static: bool = False  # the share holds only weights and cache, and the overhead comes on top
    frees_windows: bool = False
    reads_cache_dtype: bool = False  # `auto` follows a checkpoint that asks for an 8-bit cache
    packs_sparse_cache: bool = False  # on Blackwell, `auto` gives some sparse models an 8-bit cache
    caches_state_prefixes: bool = False
    checkpoints_states: bool = False  # it saves a state in the middle of a prompt, in one more block
    needs_block_per_sequence: bool = False  # to capture the CUDA graphs of a model with recurrent states
    batches_in_flight: int = 1
    checks_free_memory: bool = False
    sizes_after_warmup: bool = False
    cache_per_sequence: bool = False


# Each entry holds from its release on.
Changes = tuple[tuple[Version, dict[str, Any]], ...]
VLLM_CHANGES: Changes = (
    ((0, 9, 0), {"falls_back_to_float16": True, "max_capability": math.inf}),
    ((0, 9, 1), {"rejects_unstable_float16": True}),
    ((0, 10, 1), {"quantization_floors": _FLOORS_WITH_MXFP4}),
    ((0, 11, 0), {"collectives_gib": (0.05, 0.42)}),  # NCCL now starts before memory is first measured
    ((0, 12, 0), {"tunes_kernels": True}),
    ((0, 14, 0), {"quantization_floors": _FLOORS_WITH_TURING, "quantizes_while_loading": True}),
    ((0, 15, 0), {"reads_cache_dtype": True}),
    ((0, 17, 0), {"sampler_bytes": 14.5}),
    ((0, 18, 0), {"runtime_scale": 2, "collectives_gib": (0.05, 1.85)}),
    ((0, 19, 0), {"stacks_encoder_peak": False}),
    ((0, 19, 1), {"caps_step": True}),  # the oldest release in which this was looked up
    ((0, 20, 0), {"needs_block_per_sequence": True, "reads_whole_items": True}),
    ((0, 20, 0), {"min_capability": 7.5, "utilization": 0.92, "counts_graphs": True}),
    ((0, 22, 0), {"raises_step_for_items": True}),
    ((0, 24, 0), {"converts_e5m2": False, "sparse_on_rtx_blackwell": True}),
    ((0, 26, 0), {"batches_in_flight": 2, "caches_state_prefixes": True}),
    ((0, 27, 0), {"runtime_scale": 3}),  # what PyTorch has reserved but not handed out now counts too
    ((0, 27, 0), {"keeps_tuning_copy": True}),
    ((0, 30, 0), {"applies_yarn_factor": False, "keeps_ngrams_in_ram": True}),
    ((0, 31, 0), {"keeps_tuning_copy": False}),  # large blocks are no longer split while it profiles
    ((0, 32, 0), {"checkpoints_states": True, "quantization_floors": _FLOORS_WITH_MXFP8}),
    ((0, 33, 0), {"cuda": 13}),
    ((0, 34, 0), {"sizes_after_warmup": True, "checks_free_memory": False}),
    ((0, 34, 0), {"quantization_floors": _FLOORS_WITH_MXFP8 | {"w4afp8": 9.0}}),
    ((0, 35, 0), {"packs_sparse_cache": True}),  # the oldest release in which this was looked up
)
# The second engine, which older GPUs got later.
V1_BEFORE_AMPERE: Version = (0, 10, 2)
V1_CHANGES: Changes = (
    ((0, 8, 0), {"whole_prompts_up_to": 0, "chunks_every_model": True, "fp8_cache_floor": 8.0}),
    ((0, 8, 0), {"sequences": 1024, "batched_tokens": None, "counts_context": True}),
    ((0, 8, 0), {"triton_before_ampere": True}),
    ((0, 8, 4), {"sequences": None}),
    ((0, 8, 5), {"large_batch_from_gib": 70}),
    ((0, 9, 0), {"large_batch_from_gib": math.inf}),
    ((0, 9, 1), {"frees_windows": True, "checks_free_memory": True, "counts_context": False}),
)
# Text models without experts got the second model runner early, while it still profiled less.
DENSE_CHANGES: Changes = (
    ((0, 25, 0), {"sampler_bytes": 6, "counts_graphs": False}),
    ((0, 29, 0), {"counts_graphs": True}),
    ((0, 33, 0), {"sampler_bytes": 14.5}),
)

# No logs were replayed for these, so each is charged the highest of vLLM's overheads, and 5% more weight.
_CAUTIOUS = MemoryModel(
    shipped_version=None,
    conservative=True,
    applies_yarn_factor=False,
    caches_state_prefixes=True,
    min_capability=7.5,
    max_capability=math.inf,
    quantization_floors=_FLOORS_WITH_MXFP4,
    fp8_cache_floor=8.9,
    sparse_on_rtx_blackwell=True,
    falls_back_to_float16=True,
    rejects_unstable_float16=True,
    splits_layers=False,
    spans_nodes=False,
    batched_tokens=8192,
    longest_chosen_context=8192,
    chunks_every_model=True,
    runtime_scale=3,
    collectives_gib=(1, 2),
    counts_context=True,
    counts_graphs=True,
    checks_free_memory=True,
    weights_scale=1.05,
)
# An engine that is not listed here is sized as _CAUTIOUS.
_KNOWN = {
    "vllm": MemoryModel(),
    "sglang": replace(
        _CAUTIOUS, cuda=13, image_gib=60, utilization=0.85, share_is_static=True, whole_prompts_up_to=0
    ),
    # It does not start with a step shorter than a prompt unless it can chunk that model on that GPU.
    "tgi": replace(
        _CAUTIOUS, max_capability=9.0, sequences=128, quantization_floors=_FLOORS, chunks_every_model=False
    ),
    "triton": replace(_CAUTIOUS, cuda=13, image_gib=60),
    "llama.cpp": replace(
        _CAUTIOUS,
        image_gib=10,
        min_capability=6.0,
        runs_on_cpu=True,
        quantization_floors={"mxfp4": 0, "gguf": 0},
        fp8_cache_floor=math.inf,
        any_dtype=True,
        splits_tensors=False,
        splits_layers=True,
        sequences=4,
        batched_tokens=2048,
        longest_chosen_context=4096,
        whole_prompts_up_to=0,
        counts_graphs=False,
        quantizes_while_loading=True,
        cache_per_sequence=True,
    ),
}
ENGINES = {name: replace(_KNOWN.get(name, _CAUTIOUS), label=row.label) for name, row in ENGINE_TRAITS.items()}


def parse_version(text: str | None) -> tuple[int, ...]:
    """Parses a version such as 0.19.0, v0.8.5.post1 or 0.10. Anything else is (), which is older than any."""
    match = re.match(r"v?(\d{1,4})\.(\d{1,4})(?:\.(\d{1,4}))?", (text or "").strip())
    return tuple(map(int, match.groups("0"))) if match else ()


@cache
def _vllm(version: Version, ampere_or_later: bool, dense: bool) -> MemoryModel:
    uses_v1 = ampere_or_later or version >= V1_BEFORE_AMPERE
    applying = VLLM_CHANGES + (V1_CHANGES if uses_v1 else ()) + (DENSE_CHANGES if dense else ())
    changes = sorted(applying, key=lambda change: change[0])
    settings = {key: value for since, change in changes if since <= version for key, value in change.items()}
    return MemoryModel(label=f"vLLM {'.'.join(map(str, version))}", release=version, **settings)


def on_cpu(engine: MemoryModel) -> MemoryModel:
    """Returns vLLM's CPU build. It is given a cache for its sequences, and not all the RAM that it would take."""
    return replace(
        engine,
        label=f"{engine.label} on a CPU",
        conservative=True,
        runs_on_cpu=True,
        utilization=0.8,
        sequences=8,
        longest_chosen_context=4096,
        runtime_scale=40,  # three processes that each load PyTorch
        counts_graphs=False,
        needs_block_per_sequence=False,
        sizes_after_warmup=False,
        cache_per_sequence=True,
        large_batch_from_gib=math.inf,
    )


def engine_for(name: str, version: str | None, gpu: Gpu, model: Model | None) -> MemoryModel:
    if name != "vllm":
        return ENGINES[name]
    release = parse_version(version) or parse_version(VLLM_VERSION)
    return _vllm(release, gpu.capability >= AMPERE, not (model and (model.experts or model.encoders)))
