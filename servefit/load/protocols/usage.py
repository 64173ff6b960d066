"""Token counts, in the forms that servers of OpenAI's API give them. Pure."""

from typing import Any, NamedTuple

# Each count's places in a usage, OpenAI's first. The others are of its Responses API, Anthropic, DeepSeek,
# Moonshot, SGLang and llama.cpp's `timings`.
PROMPT = ("prompt_tokens", "input_tokens", "prompt_n")
OUTPUT = ("completion_tokens", "output_tokens", "predicted_n")
CACHED = (
    *("prompt_tokens_details.cached_tokens", "input_tokens_details.cached_tokens"),
    *("cache_read_input_tokens", "prompt_cache_hit_tokens", "cached_tokens", "cache_n"),
)
REASONING = (
    *("completion_tokens_details.reasoning_tokens", "output_tokens_details.reasoning_tokens"),
    "reasoning_tokens",
)


class TokenUsage(NamedTuple):
    """As OpenAI counts: the prompt includes the cached tokens, and the output includes the reasoning."""

    prompt: Any
    output: Any
    cached: Any
    reasoning: Any
    adds_up: bool = True


def usage_in(event: dict[str, Any]) -> Any:
    """Returns an event's usage, if it has one. Moonshot's is in the choice, and Groq's under a key of its own."""
    choice = (event.get("choices") or [{}])[0]
    return event.get("usage") or choice.get("usage") or (event.get("x_groq") or {}).get("usage")


def read_usage(usage: dict[str, Any]) -> TokenUsage:
    """Returns the counts. Any that are not numbers are left as they are, for the caller to reject."""
    counts = [_count(usage, places) for places in (PROMPT, OUTPUT, CACHED, REASONING, ("total_tokens",))]
    prompt, output, cached, reasoning, total = counts
    if not all(count is None or type(count) is int for count in counts):
        return TokenUsage(prompt, output, cached, reasoning)
    if total and prompt is not None and output is None:
        output = total - prompt if total > prompt else None
    if total and output is not None and prompt is None:
        prompt = total - output if total > output else None
    # What the total has beyond its parts. Without a total, a count can only show itself to be outside its whole.
    extra = total - prompt - output if total and prompt is not None and output is not None else None
    in_cache = (cached or 0) + (_count(usage, ("cache_creation_input_tokens",)) or 0)
    if prompt is not None and in_cache:
        by_name = "prompt_tokens" not in usage and ("cache_n" in usage or "cache_read_input_tokens" in usage)
        if extra in (in_cache, in_cache + (reasoning or 0)) or (not extra and (by_name or in_cache > prompt)):
            prompt, extra = prompt + in_cache, extra and extra - in_cache
    if output is not None and reasoning and (extra == reasoning or (extra is None and reasoning > output)):
        output, extra = output + reasoning, 0  # as xAI counts
    elif extra and extra > 0 and reasoning is None:
        # Gemini's total alone has its thinking. That is a guess for any other server, so the verdict says so.
        return TokenUsage(prompt, output + extra, cached, extra, adds_up=False)
    return TokenUsage(prompt, output, cached, reasoning, not extra and (reasoning or 0) <= (output or 0))


def _count(usage: Any, places: tuple[str, ...]) -> Any:
    """The first of these that is above 0, since gateways fill the names that they do not use with zeros."""
    found = None
    for place in places:
        outer, _, inner = place.partition(".")
        value = (usage.get(outer) or {}).get(inner) if inner else usage.get(outer)
        if (type(value) is float and value.is_integer()) or (type(value) is str and value.isdecimal()):
            value = int(value)
        if value:
            return value
        found = value if found is None else found
    return found
