"""Builds a trace from the counters and histograms that Prometheus has scraped from vLLM or SGLang."""

import bisect
import http.client
import itertools
import json
import math
import random
import statistics
import urllib.error
import urllib.request
from collections import Counter, defaultdict
from datetime import UTC
from typing import Any, NamedTuple
from urllib.parse import urlencode

from ..config.errors import RunFailed, printable
from ..config.prompts import MAX_TOKENS
from .files import MAX_LINES
from .rows import TableRow
from .scan import TrafficLog, share_by_sessions

MOST_STEPS = 2000
PATIENCE_S = 120


class EngineMetrics(NamedTuple):
    """Each name is a regular expression. Some collectors write `_` for the `:` after the engine's name."""

    name: str
    requests: str
    prompt_tokens: str
    output_tokens: str
    prompt_buckets: str
    output_buckets: str
    cache_hits: str
    cache_queries: str


ENGINE_METRICS = (
    EngineMetrics(
        "vLLM",
        "vllm[:_]request_prompt_tokens_count",
        "vllm[:_]request_prompt_tokens_sum",
        "vllm[:_]request_generation_tokens_sum",
        "vllm[:_]request_prompt_tokens_bucket",
        "vllm[:_]request_generation_tokens_bucket",
        "vllm[:_](gpu_)?prefix_cache_hits_total",
        "vllm[:_](gpu_)?prefix_cache_queries_total",
    ),
    EngineMetrics(
        "SGLang",
        "sglang[:_]num_requests_total",
        "sglang[:_]prompt_tokens_total",
        "sglang[:_]generation_tokens_total",
        "sglang[:_]prompt_tokens_histogram_bucket",
        "sglang[:_]generation_tokens_histogram_bucket",
        "sglang[:_]cached_tokens_total",
        "sglang[:_]prompt_tokens_total",
    ),
)

Increases = defaultdict[str, defaultdict[int, float]]  # by model, and by the step that they fell in


class PrometheusRange:
    """The series that a selector picks from a server, between two Unix times."""

    def __init__(self, url: str, selector: str, start: float, end: float, token: str | None) -> None:
        self._url, self._token = url.rstrip("/").removesuffix("/api/v1"), token
        self._labels = selector.strip().removeprefix("{").removesuffix("}")
        self.start, self.end = math.floor(start), math.ceil(end)
        self.step = max(math.ceil((end - start) / MOST_STEPS), 1)

    def increases(self, metric: str) -> Increases:
        """Takes differences of the raw counters, since `increase` extrapolates."""
        found: Increases = defaultdict(lambda: defaultdict(float))
        end = self.start + math.ceil((self.end - self.start) / self.step) * self.step
        for series in self._ask(
            "query_range", self._series(metric), start=self.start, end=end, step=self.step
        ):
            steps = found[series["metric"].get("model_name", "")]
            values = ((round((at - self.start) / self.step), float(value)) for at, value in series["values"])
            for (before, old), (after, new) in itertools.pairwise(values):
                grown = new - old if new >= old else new  # the server was restarted
                for step in range(before, after) if grown > 0 else ():
                    steps[step] += grown / (after - before)
        return found

    def scrape_interval(self, metric: str, step: int) -> float:
        """Returns the seconds between samples around this step, in which a step must not be finer."""
        at = self.start + (step + 1) * self.step
        found = self._ask("query", f"{self._series(metric)}[10m]", time=at)
        gaps = [new[0] - old[0] for series in found for old, new in itertools.pairwise(series["values"])]
        return float(statistics.median(gaps)) if gaps else 1

    def histograms(self, metric: str) -> defaultdict[str, dict[float, float]]:
        """Returns each model's number of requests up to each length."""
        query = f"sum by (model_name, le) (increase({self._series(metric)}[{self.end - self.start}s]))"
        found: defaultdict[str, dict[float, float]] = defaultdict(dict)
        for series in self._ask("query", query, time=self.end):
            labels = series["metric"]
            found[labels.get("model_name", "")][float(labels["le"])] = float(series["value"][1])
        return found

    def _series(self, metric: str) -> str:
        return f'{{__name__=~"{metric}",{self._labels}}}'

    def _ask(self, path: str, query: str, **more: float) -> Any:
        request = urllib.request.Request(f"{self._url}/api/v1/{path}?{urlencode({'query': query, **more})}")
        if self._token:
            request.add_unredirected_header("Authorization", f"Bearer {self._token}")
        try:
            with urllib.request.urlopen(request, timeout=PATIENCE_S) as reply:
                return json.load(reply)["data"]["result"]
        except urllib.error.HTTPError as error:
            said = error.read(2000).decode(errors="replace").replace(self._token or "\0", "***")
            advice = {400: "Check the selector.", 401: "Set PROMETHEUS_TOKEN.", 403: "Set PROMETHEUS_TOKEN."}
            reason = f"{error.code} {printable(said)}. {advice.get(error.code, 'Check the address.')}"
        except OSError as error:
            reason = f"{printable(str(getattr(error, 'reason', error)))}. Check the address."
        except (ValueError, LookupError, TypeError, http.client.HTTPException):
            reason = "an answer that is not of Prometheus's API. Give the address of Prometheus itself."
        raise RunFailed(f"{self._url} gave {reason}")


def read_prometheus(source: PrometheusRange) -> TrafficLog:
    """Returns requests with the rate, the lengths and the cache hits that the servers counted."""
    log, rows = TrafficLog(has_times=True, zone=UTC), []
    for engine in ENGINE_METRICS:
        busy = [step for steps in source.increases(engine.requests).values() for step in steps]
        if not busy:
            continue
        interval = max(round(source.scrape_interval(engine.requests, max(busy))), 1)
        source.step = math.ceil(source.step / interval) * interval
        rows += _rows(source, engine, log)
        log.notes.append(
            f"{engine.name} counts a request when it ends, and Prometheus tells only how many ended every "
            f"{source.step}s. Within that time they were made to arrive at random."
        )
    if not rows:
        raise RunFailed(
            "Prometheus has no request of vLLM or SGLang in that range. Check the range and the selector, and "
            "that it scrapes the servers' /metrics; SGLang needs --enable-metrics."
        )
    log.table.append(sorted(rows, key=lambda row: row.at))
    share_by_sessions(log, itertools.count(1).__next__)
    log.notes = list(dict.fromkeys(log.notes))
    return log


def _rows(source: PrometheusRange, engine: EngineMetrics, log: TrafficLog) -> list[TableRow]:
    requests, prompts, outputs, hits, queries = map(
        source.increases, (*engine[1:4], engine.cache_hits, engine.cache_queries)
    )
    if (total := sum(sum(steps.values()) for steps in requests.values())) > MAX_LINES:
        raise RunFailed(
            f"That range has {total:,.0f} requests, and {MAX_LINES:,} are allowed. Give a shorter one."
        )
    shapes = [source.histograms(metric) for metric in (engine.prompt_buckets, engine.output_buckets)]
    rng, rows = random.Random(0), []
    for model, steps in requests.items():
        log.table.models.append(printable(model))
        share = sum(hits[model].values()) / (sum(queries[model].values()) or 1)
        log.notes += _assumptions(
            all(any(shape[model].values()) for shape in shapes), share, model in queries
        )
        counted = 0.0
        for step in sorted(steps):
            count, counted = round(counted + steps[step]) - round(counted), counted + steps[step]
            lengths = [
                _lengths(
                    shape[model], count, sums[model][step] / steps[step] or _mean(sums[model], steps), rng
                )
                for shape, sums in zip(shapes, (prompts, outputs), strict=True)
            ]
            for prompt, output in zip(*lengths, strict=True):
                at = source.start + (step + rng.random()) * source.step
                cached = round(prompt * min(share, 1)) + 1 if model in queries else 0
                rows.append(TableRow(prompt, output, at, model=len(log.table.models) - 1, cached=cached))
    log.formats += Counter({f"Prometheus ({engine.name})": len(rows)})
    return rows


def _mean(sums: dict[int, float], counts: dict[int, float]) -> float:
    return sum(sums.values()) / sum(counts.values())


def _assumptions(has_histograms: bool, hit_share: float, has_cache: bool) -> list[str]:
    notes = [
        "Lengths follow the histograms' buckets and the true means. Prompt and output lengths were paired at random."
        if has_histograms
        else "There is no histogram of lengths, so every request has the mean lengths of its moment."
    ]
    if hit_share:
        notes.append(
            "The metrics tell no sessions, so all cache hits were taken to be a prefix that requests have in "
            "common. Real conversations need more cache for the same hits."
        )
    if not has_cache:
        notes.append("There is no counter of cache hits, so no request shares a prefix.")
    return notes


def _lengths(histogram: dict[float, float], count: int, mean: float, rng: random.Random) -> list[int]:
    """Returns lengths that are spread as the histogram is, and have this mean."""
    bounds = sorted(histogram)
    ranks = list(itertools.accumulate(map(histogram.__getitem__, bounds), max))
    drawn = [mean] * count
    if count and ranks and ranks[-1] > 0:
        edges = [1.0, *(bound if bound < math.inf else 2 * max(*bounds[-2:-1], mean, 1) for bound in bounds)]
        low, high = edges[bisect.bisect_right(ranks, 0)], edges[bisect.bisect_left(ranks, ranks[-1]) + 1]
        buckets = (
            bisect.bisect_right(ranks, (each + rng.random()) / count * ranks[-1]) for each in range(count)
        )
        drawn = [rng.uniform(edges[bucket], edges[bucket + 1]) for bucket in buckets]
        found = statistics.fmean(drawn)
        towards = min(low, mean) if found > mean else max(high, mean)  # so that none leaves the buckets
        scale = (mean - towards) / (found - towards) if found != towards else 0
        drawn = [towards + (each - towards) * scale for each in drawn]
    rng.shuffle(drawn)
    return [min(max(math.floor(each + rng.random()), 1), MAX_TOKENS) for each in drawn]
