"""The one table of the flags of `fit`, `bench` and `traffic`, each with the key of the stack file that it sets."""

# ruff: noqa: E501 - a table reads best with one row on each line

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from servefit.load.config.keys import dig, worded
from servefit.problems import Problem

# How a flag's text becomes its key's value. cli/flags.py has a reader for each.
Kind = (
    Literal["text", "choice", "number", "whole", "tokens", "context", "lengths"]
    | Literal["list", "search", "targets", "json", "on", "on-off"]
)
PROMPTS, STAGE = "loadTest.prompts", "loadTest.stages"


class CommandFlag(NamedTuple):
    name: str
    key: str  # one under `run` is a setting of `bench` that a stack chooses for itself
    metavar: str
    help: str = ""
    kind: Kind = "text"


# fmt: off
GROUPS = {
    "where": [
        CommandFlag("--instance-type", "resource.instanceType", "NAME", "a machine type, such as g2-standard-8"),
        CommandFlag("--nodes", "resource.nodesPerReplica", "N", "nodes a replica may span (default: 1)", "whole"),
        CommandFlag("--replicas", "inference.replicas", "N", "with a load: copies of the server (default: as many as it needs)", "whole"),
        CommandFlag("--routing", "inference.routing", "KIND", "between replicas: service (the default), least-busy or prefix", "choice"),
        CommandFlag("--acceptance-rate", "inference.acceptanceRate", "SHARE", "of drafted tokens, with speculative decoding (default: 0.6)", "number"),
        CommandFlag("--spot", "resource.spot", "", "use spot machines and prices", "on"),
    ],
    "how": [
        CommandFlag("--revision", "inference.revision", "NAME", "a branch or commit on Hugging Face; HF_TOKEN holds the token"),
        CommandFlag("--engine-version", "inference.engineVersion", "VERSION", "default: the one that servefit pins"),
        CommandFlag("--dtype", "inference.dtype", "DTYPE", "", "choice"),
        CommandFlag("--kv-cache-dtype", "inference.kvCacheDtype", "DTYPE", "", "choice"),
        CommandFlag("--quantization", "inference.quantization", "METHOD", "", "choice"),
        CommandFlag("--gpu-memory-utilization", "inference.gpuMemoryUtilization", "SHARE", "such as 0.9", "number"),
        CommandFlag("--enforce-eager", "inference.enforceEager", "", "", "on"),
        CommandFlag("--max-model-len", "inference.maxModelLen", "N", "such as 8192, 32k or auto", "context"),
        CommandFlag("--max-num-batched-tokens", "inference.maxNumBatchedTokens", "N", "", "tokens"),
        CommandFlag("--max-num-seqs", "inference.maxNumSeqs", "N", "", "whole"),
        CommandFlag("--tensor-parallel", "inference.tensorParallel", "N", "", "whole"),
        CommandFlag("--pipeline-parallel", "inference.pipelineParallel", "N", "", "whole"),
    ],
    "server": [
        CommandFlag("--engine", "inference.engine", "NAME", "the server: %(choices)s"),
        CommandFlag("--model", "inference.servedModelName", "NAME", "its name in requests (default: the first of /v1/models)"),
        CommandFlag("--protocol", "loadTest.protocol", "NAME", "such as openai-completions or openai-embeddings (default: openai-chat)"),
        CommandFlag("--request-type", "loadTest.requestType", "TYPE", "http, or grpc for jetstream"),
        CommandFlag("--sax-model", "loadTest.saxModel", "PATH", "the model's path in SAX"),
        CommandFlag("--stream", "loadTest.stream", "", "default: yes, where the protocol can", "on-off"),
        CommandFlag("--proxy", "loadTest.proxy", "URL", "reach it through http://[USER:PASSWORD@]HOST:PORT (default: directly)"),
        CommandFlag("--tokenizer", "loadTest.tokenizer", "NAME", "a Hugging Face id or a tokenizer.json, for exact lengths"),
        CommandFlag("--health-path", "run.target.healthPath", "PATH", "wait until this answers 200"),
        CommandFlag("--ready-timeout", "run.readyTimeout", "TIME", "how long to wait for that (default: 30m)"),
        CommandFlag("--metrics-url", "run.target.metricsUrl", "URL", "its Prometheus metrics, to sample beside the load"),
        CommandFlag("--gpu-metrics-url", "loadTest.gpuMetricsUrl", "URL", "those of a DCGM exporter"),
    ],
    "prompts": [
        CommandFlag("--prompt-tokens", f"{PROMPTS}.promptTokens", "N", "of a synthetic prompt, or MIN-MAX (default: 512, or 128 to embed)", "lengths"),
        CommandFlag("--output-tokens", f"{PROMPTS}.outputTokens", "N", "to ask for, or MIN-MAX (default: 128)", "lengths"),
        CommandFlag("--prompts", f"{PROMPTS}.file", "FILE", "prompts, logged requests or a trace: a path or a bucket URL"),
        CommandFlag("--format", f"{PROMPTS}.format", "NAME", "text, jsonl, sharegpt, csv or parquet (default: from the file extension)"),
        CommandFlag("--time-unit", f"{PROMPTS}.timeUnit", "UNIT", "of a trace's times: s, ms, us, ns or d"),
        CommandFlag("--column", f"{PROMPTS}.column", "NAME", "the column or key that holds the prompt"),
        CommandFlag("--columns", f"{PROMPTS}.columns", "FIELD=COLUMN,...", "which column holds a field, as in output_tokens=reply_len"),
        CommandFlag("--busiest", f"{PROMPTS}.busiest", "TIME", "use only the file's busiest stretch of this length, as in 10m"),
        CommandFlag("--start", f"{PROMPTS}.start", "WHEN", "leave out earlier requests: a date and time, or a time after the first request, as in 9h"),
        CommandFlag("--end", f"{PROMPTS}.end", "WHEN", "leave out requests from then on"),
        CommandFlag("--lengths-only", f"{PROMPTS}.lengthsOnly", "", "go by the logged lengths, and leave out the text", "on"),
        CommandFlag("--models", f"{PROMPTS}.models", "NAME[=WEIGHT],...", "a mix of models or adapters to ask for, or `logged` for the file's own"),
        CommandFlag("--max-num-prompts", "loadTest.maxNumPrompts", "N", "send only a random sample of the file (default: all)"),
        CommandFlag("--max-prompt-len", "loadTest.maxPromptLen", "N", "leave out longer prompts", "tokens"),
        CommandFlag("--max-output-len", "loadTest.maxOutputLen", "N", "the most tokens to ask for", "tokens"),
        CommandFlag("--shared-prefix-tokens", f"{PROMPTS}.sharedPrefixTokens", "N", "the same before every prompt", "tokens"),
        CommandFlag("--seed", f"{PROMPTS}.seed", "N", "repeats prompts, lengths and arrival times"),
        CommandFlag("--turns", "loadTest.turns", "N", "requests in each conversation (default: the file's, else 1)"),
        CommandFlag("--think-time", "loadTest.thinkTime", "TIME", "between a reply and the user's next request"),
        CommandFlag("--batch-size", "loadTest.batchSize", "N", "texts in each request of openai-embeddings"),
        CommandFlag("--best-of", "loadTest.bestOf", "N", "sequences for each request, or the beam's width"),
        CommandFlag("--use-beam-search", "loadTest.useBeamSearch", "", "with --best-of as its width", "on"),
        CommandFlag("--ignore-eos", f"{PROMPTS}.ignoreEos", "", "write all the tokens asked for (default: yes)", "on-off"),
        CommandFlag("--extra-body", "loadTest.extraBody", "JSON", "merged into every request; null removes a key", "json"),
    ],
    "load": [
        CommandFlag("--users", f"{STAGE}.users", "N,...", "users who each wait for their reply; a stage for each number", "list"),
        CommandFlag("--rate", f"{STAGE}.rate", "N,...", "requests per second; a stage for each number", "list"),
        CommandFlag("--replay", f"{STAGE}.replay", "SPEED,...", "send --prompts at its own times; 2 is twice as fast", "list"),
        CommandFlag("--duration", f"{STAGE}.duration", "TIME", "of each stage (default: 30s, and up to 5m for enough samples)"),
        CommandFlag("--requests", f"{STAGE}.requests", "N", "in each stage, over all users"),
        CommandFlag("--spawn-rate", f"{STAGE}.spawnRate", "N", "users started per second (default: within 5s of an automatic warm-up, else all at once)"),
        CommandFlag("--arrivals", f"{STAGE}.arrivals", "KIND", "poisson (the default) or constant"),
        CommandFlag("--slo", "loadTest.slo", "KEY=LIMIT", "as in ttftP95=500ms,tpotP95=50ms", "targets"),
        CommandFlag("--search", "loadTest.search", "BY[=MIN-MAX]", "for the most users, or rate, within the slo", "search"),
        CommandFlag("--warmup", "loadTest.warmup", "TIME", "not counted, at each stage's start (default: until settled, at most 3m)"),
        CommandFlag("--stop-timeout", "loadTest.stopTimeout", "TIME", "for requests in flight at a stage's end (default: until they end)"),
        CommandFlag("--request-timeout", "loadTest.requestTimeout", "TIME", "for a whole request (default: 10m)"),
        CommandFlag("--stall-timeout", "loadTest.stallTimeout", "TIME", "for a silent stream (default: 2m)"),
        CommandFlag("--workers", "run.workers", "N", "worker processes (default: 0, this process sends)"),
    ],
    "output": [
        CommandFlag("--out", "run.out", "DIR", "a folder or bucket URL for result.json and the records"),
        CommandFlag("--web-port", "run.webPort", "PORT", "serve Locust's page on 127.0.0.1"),
        CommandFlag("--metrics-port", "run.metricsPort", "PORT", "serve Prometheus metrics on 127.0.0.1"),
    ],
}
# fmt: on
FLAGS = {flag.name: flag for flags in GROUPS.values() for flag in flags}
LEVELS = ("users", "rate", "replay")  # the keys of a stage, of which it has one
SEARCH_KEYS = ("duration", "arrivals")  # the keys of a stage that a search has too


class FlagNames:
    """Says a command's flags where errors and suggestions have the keys of a stack file."""

    def __init__(self, command: str, flags: Iterable[CommandFlag], others: Mapping[str, str] = {}) -> None:
        self._command, self._names = command, {flag.key: flag.name for flag in flags} | dict(others)

    def in_flags(self, problem: Problem) -> Problem:
        """Returns the problem at the flag that sets its path, or else at the command."""
        steps = [step for step in re.split(r"\[\d+]|\.", problem.path) if step]
        paths = (".".join(steps[:length]) for length in range(len(steps), 0, -1))
        if not (path := next(filter(self._names.__contains__, paths), None)):
            place = self._command if steps[:1] in (["loadTest"], ["config"]) else problem.path
            return replace(problem, path=place, message=self.text(problem.message))
        inside = steps[path.count(".") + 1 :]  # such as the target of --slo
        message = self.text(problem.message)
        return replace(problem, path=self._names[path], message=": ".join([*inside, message]))

    def text(self, message: str) -> str:
        return worded(message, self._name_of)

    def _name_of(self, key: str) -> str:
        return next((name for path, name in self._names.items() if f".{path}".endswith(f".{key}")), key)


def flags_for(load_test: Mapping[str, Any]) -> list[str]:
    """Returns the words that give `bench` a test, from a `loadTest` section whose stages differ only in level."""
    stages, search = load_test.get("stages") or [], load_test.get("search") or {}
    stage = {key: search.get(key) for key in SEARCH_KEYS} | (dict(stages[0]) if stages else {})
    stage |= {key: [each[key] for each in stages if each.get(key)] for key in LEVELS}
    words = []
    for flag in FLAGS.values():
        value = dig({"loadTest": {**load_test, "stages": stage}}, *flag.key.split("."))
        if value is True or (value is False and flag.kind == "on-off"):
            words.append(flag.name if value else f"--no-{flag.name[2:]}")
        elif value is not False and value not in (None, [], {}):
            words += [flag.name, _written(flag.kind, value)]
    return words


def _written(kind: Kind, value: Any) -> str:
    if kind == "search":
        span = f"={value.get('min', 1):g}-{value.get('max', 256):g}" if value.keys() & {"min", "max"} else ""
        return f"{value.get('by', 'users')}{span}"
    if kind == "lengths" and isinstance(value, dict) and value.get("distribution", "uniform") == "uniform":
        return f"{value.get('min', 1)}-{value['max']}"
    if kind == "json" or (kind == "lengths" and isinstance(value, dict)):
        return json.dumps(value)
    if isinstance(value, dict):
        return ",".join(f"{key}={_written('text', each)}" for key, each in value.items() if each is not None)
    if isinstance(value, list):
        return ",".join(_written("text", each) for each in value)
    return f"{value:.12g}" if isinstance(value, float) else str(value)
