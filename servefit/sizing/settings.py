"""Settings that change no output and may save a machine: the routing and the limits of a batch."""

import math
from collections.abc import Iterator
from dataclasses import replace

from servefit.sizing.candidate import Candidate
from servefit.sizing.request import SizingRequest
from servefit.speed.trace import trace_of

LIKELY_GAIN = 1.25  # the most capacity that is looked for in most changes of a setting
MOST_SEQUENCES = 2048
STEP_TOKENS = (512, 2048, 8192)
SEQUENCES_FACTOR = 4
LONG_PROMPT = 512  # tokens that no cache holds; with fewer, a step's size seldom matters


def with_routing(request: SizingRequest) -> SizingRequest:
    """Returns the request with a prefix router, if that is open and requests come back to their own prefixes."""
    is_open = request.tunes_routing and request.launch.features.prefix_caching
    if is_open and request.traffic and trace_of(request.traffic).scatters:
        return replace(request, routing="prefix", tunes_routing=False)
    return request


def other_settings(candidate: Candidate) -> Iterator[SizingRequest]:
    """Yields the request with each setting that eases what limits the candidate, if it could save a machine."""
    request, fleet = candidate.request, candidate.fleet
    is_open = (request.tunes_batches or request.tunes_routing) and candidate.needed
    if not is_open or fleet.nodes <= candidate.verdict.nodes:
        return
    asked, running, limit = request.launch, candidate.verdict.launch, candidate.capacity.limit
    fixed = replace(request, tunes_batches=False, tunes_routing=False)
    tokens, sequences = running.max_num_batched_tokens or 0, running.max_num_seqs or 0
    tunes_batches = request.tunes_batches and running.engine in ("vllm", "sglang")
    more = min(MOST_SEQUENCES, tokens, SEQUENCES_FACTOR * sequences)
    if tunes_batches and limit == "maxNumSeqs" and not asked.max_num_seqs and more > sequences:
        yield replace(fixed, launch=replace(asked, max_num_seqs=more))
    if candidate.nodes_at(_hoped_capacity(candidate)) >= fleet.nodes:
        return
    assert candidate.forecast
    fills_steps = limit == "compute" or candidate.forecast.alone.trace.means().new >= LONG_PROMPT
    if (
        tunes_batches
        and fills_steps
        and not asked.max_num_batched_tokens
        and limit not in ("maxNumSeqs", "cache")
    ):
        is_too_large = limit.startswith(("tpot", "itl"))  # a small step keeps tokens coming evenly
        sizes = [each for each in STEP_TOKENS if each != tokens and (each < tokens) == is_too_large]
        for size in (each for each in sizes[:2] if each >= (asked.max_num_seqs or 0)):
            yield replace(fixed, launch=replace(asked, max_num_batched_tokens=size))
    if request.tunes_routing and any(target.key == limit for target in candidate.forecast.targets):
        yield replace(fixed, routing="least-busy")


def least_usd(candidate: Candidate) -> float:
    """Returns the lowest price that other settings are hoped to bring, which is infinite if it has none."""
    if not (candidate.usd and any(other_settings(candidate))):
        return math.inf if candidate.usd is None else candidate.usd
    return min(candidate.usd, candidate.usd_at(_hoped_capacity(candidate)))


def _hoped_capacity(candidate: Candidate) -> float:
    assert candidate.forecast
    forecast, capacity = candidate.forecast, candidate.capacity
    if capacity.limit == "maxNumSeqs":
        return SEQUENCES_FACTOR * capacity.amount
    if capacity.limit.startswith(("tpot", "itl")) and forecast.alone.trace.means().new >= LONG_PROMPT:
        # Long prompts stall the other replies, which a small step cures, so only the bound limits the gain.
        return replace(forecast, is_bound=True).capacity(capacity.unit, candidate.fleet.replicas).amount
    return LIKELY_GAIN * capacity.amount


def chosen_settings(candidate: Candidate, asked: SizingRequest) -> dict[str, str | int]:
    """Returns the keys of `inference` that the ranking has set for the candidate, with their values."""
    request, keys = candidate.request, dict[str, str | int]()
    if request.routing != asked.routing and candidate.fleet.replicas > 1:
        keys["routing"] = request.routing
    for key, name in ("maxNumSeqs", "max_num_seqs"), ("maxNumBatchedTokens", "max_num_batched_tokens"):
        if getattr(request.launch, name) != getattr(asked.launch, name):
            keys[key] = getattr(request.launch, name)
    return keys
