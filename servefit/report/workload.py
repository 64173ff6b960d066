"""The workload and the targets of runs, in words. Pure."""

from collections.abc import Sequence
from statistics import median

from servefit.report.loaded import LoadedResult
from servefit.report.text import METRICS, counted, plain

VARIES = "The runs differ in this; see the warnings."


def workload_facts(results: Sequence[LoadedResult]) -> dict[str, str]:
    """What the runs have in common, by heading."""
    tested = [loaded for loaded in results if loaded.result.stages] or results
    facts = {}
    for heading, describe in {"Model": _model, "Requests": _requests, "Targets": _targets}.items():
        texts = set(map(describe, tested))
        facts[heading] = texts.pop() if len(texts) == 1 else VARIES
        if heading == "Requests":
            facts[heading] += _lengths(tested) if facts[heading] != VARIES else ""
            facts["Loads"] = "; ".join(dict.fromkeys(map(loads_text, tested))) + "."
    return {heading: plain(text) for heading, text in facts.items()}


def loads_text(loaded: LoadedResult) -> str:
    """The loads that were asked for. Those that a search chose depend on the server."""
    stages, search = loaded.result.stages, loaded.result.run.workload.get("search")
    loads = [f"{stage.load}{_arrivals(stage.load.arrivals)}" for stage in stages if not stage.searched]
    if isinstance(search, dict):
        span = f"from {search.get('min')} to {search.get('max')} ".replace(".0 ", " ")
        unit = "req/s" if search.get("by") == "rate" else "users"
        loads.append(f"a search {span}{unit}{_arrivals(search.get('arrivals'))}")
    return ", ".join(loads) or "none"


def _arrivals(kind: str | None) -> str:
    return " at even intervals" if kind == "constant" else ""


def _model(loaded: LoadedResult) -> str:
    return loaded.model or "unknown"


def _requests(loaded: LoadedResult) -> str:
    run = loaded.result.run
    source = run.prompts.source.rpartition("/")[2]
    parts = ["Synthetic prompts" if source == "synthetic" else f"Prompts from {source}"]
    if run.prompts.filtered:
        parts[0] += f" ({sum(run.prompts.filtered.values()):,} of its {run.prompts.read or 0:,} left out)"
    for key, phrase, noun in (
        ("turns", "in conversations of", "turn"),
        ("batchSize", "in batches of", "input"),
    ):
        if isinstance(count := run.workload.get(key), int) and count > 1:
            parts.append(f"{phrase} {counted(count, noun)}")
    return f"{' '.join(parts)}, sent as {run.protocol}{' and streamed' if run.streamed else ''}."


def _lengths(results: Sequence[LoadedResult]) -> str:
    sizes = [
        (stage.prompt_tokens / count, stage.output_tokens / count)
        for loaded in results
        for stage in loaded.result.stages
        if (count := stage.requests.succeeded) and stage.prompt_tokens
    ]
    if not sizes:
        return ""
    prompt, output = map(median, zip(*sizes, strict=True))
    reply = f" and {output:,.0f} output" if output else ""
    return f" A request had about {prompt:,.0f} input{reply} tokens."


def _targets(loaded: LoadedResult) -> str:
    if not loaded.slo:
        return "None were set."
    limits = [
        f"{METRICS[target.metric].lower()} within {target.limit_ms:,g} ms ({target.percentile})"
        for target in loaded.targets
    ]
    text = ", ".join([*limits, f"at most {loaded.slo.max_error_rate * 100:g}% of requests failing"])
    return f"{text[0].upper()}{text[1:]}."
