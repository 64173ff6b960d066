"""What the server and a GPU exporter say of themselves, in Prometheus' text format. Pure."""

import contextlib
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Callable
from statistics import fmean

from ..result import Gauge, ServerMetrics
from ..worker.histogram import rounded

Sample = dict[str, float]

# Each figure, how its series (one for each engine or GPU) combine, and its name on each server.
# A colon in a name is read as an underscore, which routers and exporters put in its place.
# NAME/KIND is the series of Triton's TensorRT-LLM backend that has this kind as a label.
_SOURCES: dict[str, tuple[Callable[[list[float]], float], str]] = {
    "kv_cache_usage": (
        fmean,
        "vllm_kv_cache_usage_perc vllm_gpu_cache_usage_perc sglang_token_usage llamacpp_kv_cache_usage_ratio "
        "nv_trt_llm_kv_cache_block_metrics/fraction trtllm_kv_cache_utilization gpu_cache_usage_perc",
    ),
    "requests_running": (
        sum,
        "vllm_num_requests_running sglang_num_running_reqs llamacpp_requests_processing tgi_batch_current_size "
        "nv_trt_llm_request_metrics/scheduled trtllm_num_requests_running num_requests_running",
    ),
    "requests_waiting": (
        sum,
        "vllm_num_requests_waiting sglang_num_queue_reqs llamacpp_requests_deferred tgi_queue_size "
        "nv_trt_llm_request_metrics/waiting trtllm_num_requests_waiting num_requests_waiting "
        "nv_inference_pending_request_count",
    ),
    "preemptions": (sum, "vllm_num_preemptions_total sglang_num_retracted_requests_total"),
    "output_tokens": (
        sum,
        "vllm_generation_tokens_total sglang_generation_tokens_total llamacpp_tokens_predicted_total "
        "tgi_request_generated_tokens_sum nv_llm_output_token_len_sum",
    ),
    "requests": (sum, "vllm_request_success_total sglang_num_requests_total tgi_request_success"),
    "cache_hits": (
        sum,
        "vllm_prefix_cache_hits_total vllm_gpu_prefix_cache_hits_total sglang_cached_tokens_total",
    ),
    "cache_queries": (
        sum,
        "vllm_prefix_cache_queries_total vllm_gpu_prefix_cache_queries_total sglang_prompt_tokens_total",
    ),
    "kv_cache_capacity_tokens": (max, "vllm_cache_config_info sglang_max_total_num_tokens"),
    "blocks": (max, "nv_trt_llm_kv_cache_block_metrics/max trtllm_kv_cache_max_blocks"),
    "blocks_used": (max, "nv_trt_llm_kv_cache_block_metrics/used"),
    "block_tokens": (max, "nv_trt_llm_kv_cache_block_metrics/tokens_per trtllm_kv_cache_tokens_per_block"),
    "started": (max, "process_start_time_seconds"),
    "gpu_utilization": (fmean, "DCGM_FI_DEV_GPU_UTIL nv_gpu_utilization"),
    "gpu_memory_used_gib": (max, "DCGM_FI_DEV_FB_USED nv_gpu_memory_used_bytes"),
    "gpu_memory_free_gib": (min, "DCGM_FI_DEV_FB_FREE"),
    "gpu_memory_reserved_gib": (max, "DCGM_FI_DEV_FB_RESERVED"),
    "gpu_memory_total_gib": (max, "nv_gpu_memory_total_bytes"),
}
_UNITS = {
    "DCGM_FI_DEV_GPU_UTIL": 100,
    **{f"DCGM_FI_DEV_FB_{part}": 1024 for part in ("USED", "FREE", "RESERVED")},
    **{f"nv_gpu_memory_{part}_bytes": 1024**3 for part in ("used", "total")},
}
_KIND_LABELS = ("request_type", "kv_cache_block_type")
# SGLang's series that differ only in these repeat one figure, or break down a total that is among them.
_REPEATING_LABELS = {"tp_rank", "pp_rank", "moe_ep_rank", "priority"}
_NAMES = {name.partition("/")[0] for _, names in _SOURCES.values() for name in names.split()}
_ANY_NAME = "|".join(name.replace("_", "[_:]", 1) for name in sorted(_NAMES))
_WANTED_LINE = re.compile(rf"\n(?:ray_)?((?:{_ANY_NAME})[{{ \t].*)")
GAUGES = ("kv_cache_usage", "requests_running", "requests_waiting", "gpu_utilization", "gpu_memory_used_gib")
COUNTERS = ("requests", "preemptions", "output_tokens", "cache_hits", "cache_queries")
ANSWERED = "answered"  # in a sample for which the server replied, even if with no figure


def parse_sample(text: str) -> Sample:
    series = _read_series(text)
    sample = {}
    for figure, (combine, names) in _SOURCES.items():
        if name := next((name for name in names.split() if name in series), None):
            sample[figure] = combine(list(series[name].values())) / _UNITS.get(name, 1)
    if "sglang_num_running_reqs" in series:  # it exports this counter only once it has counted something
        sample.setdefault("preemptions", 0.0)
    blocks, used, size = (sample.pop(name, None) for name in ("blocks", "blocks_used", "block_tokens"))
    if blocks and used is not None:
        sample.setdefault("kv_cache_usage", used / blocks)
    if blocks and size:
        sample.setdefault("kv_cache_capacity_tokens", blocks * size)
    return sample


def _read_series(text: str) -> dict[str, dict[object, float]]:
    """By name, then by labels. Only the wanted lines are parsed: all of vLLM's would hold up the event loop."""
    from prometheus_client.parser import text_string_to_metric_families

    series: dict[str, dict[object, float]] = defaultdict(dict)
    for line in _WANTED_LINE.findall("\n" + text):
        with contextlib.suppress(ValueError, LookupError, StopIteration):
            found = next(iter(text_string_to_metric_families(line))).samples[0]
            name, labels = found.name.replace(":", "_"), found.labels
            value = _cache_tokens(labels) if name == "vllm_cache_config_info" else found.value
            if name.startswith("nv_trt_llm"):
                name += "/" + "".join(labels.get(label, "") for label in _KIND_LABELS)
            if math.isfinite(value):
                source = frozenset(pair for pair in labels.items() if pair[0] not in _REPEATING_LABELS)
                series[name][source] = max(value, series[name].get(source, value))
    return series


def _cache_tokens(labels: dict[str, str]) -> int:
    """Older versions give only the blocks, which overstate the cache of a windowed or hybrid model."""
    if (tokens := labels.get("kv_cache_size_tokens", "")).isdigit():
        return int(tokens)
    return int(labels["num_gpu_blocks"]) * int(labels["block_size"])


def was_reset(samples: list[Sample]) -> bool:
    """The server restarted, or the address reaches several."""
    if len({sample["started"] for sample in samples if "started" in sample}) > 1:
        return True
    return any(b < a for name in COUNTERS for a, b in itertools.pairwise(_values(samples, name)))


def summarize(first: Sample, during: list[Sample], last: Sample, reset: bool) -> ServerMetrics | None:
    """Counters are the growth from `first` to `last`, and gauges are of the samples `during` the window."""
    metrics = ServerMetrics()
    for name in GAUGES:
        if values := _values(during, name):
            setattr(metrics, name, Gauge(mean=rounded(fmean(values)), max=rounded(max(values))))
    # TGI and SGLang export a counter only once it has counted something.
    start = dict.fromkeys(COUNTERS, 0.0) | first if ANSWERED in first else first
    grown = {
        name: last[name] - start[name] for name in COUNTERS if name in start and name in last and not reset
    }
    metrics.preemptions, metrics.output_tokens = grown.get("preemptions"), grown.get("output_tokens")
    if grown.get("cache_queries"):
        metrics.prefix_cache_hit_rate = rounded(grown.get("cache_hits", 0) / grown["cache_queries"])
    known = first | last
    if "kv_cache_capacity_tokens" in known:
        metrics.kv_cache_capacity_tokens = int(known["kv_cache_capacity_tokens"])
    if "gpu_memory_total_gib" in known:
        metrics.gpu_memory_total_gib = rounded(known["gpu_memory_total_gib"])
    elif "gpu_memory_free_gib" in known:
        parts = (known.get(f"gpu_memory_{part}_gib", 0) for part in ("used", "free", "reserved"))
        metrics.gpu_memory_total_gib = rounded(sum(parts))
    return None if metrics == ServerMetrics() else metrics


def _values(samples: list[Sample], name: str) -> list[float]:
    return [sample[name] for sample in samples if name in sample]
