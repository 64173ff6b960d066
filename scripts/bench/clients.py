"""The clients that the benchmark compares: how to start each, and how to read what it measured."""

import functools
import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from .known_server import HERE
from .metronome import MODEL

STREAMS, PROMPT_TOKENS, OUTPUT_TOKENS = 64, 128, 256
TURNS = 5  # so each user of the long run holds one whole conversation
TOKENIZER = "openai-community/gpt2"
PEER_VERSION = "0.7.0"
LOG = "log.txt"


class Medians(NamedTuple):
    ttft_ms: float
    tpot_ms: float | None


class Client(NamedTuple):
    command: Callable[[str, int, Path], list[object]]  # from the address, the requests and a scratch folder
    medians: Callable[[Path], Medians]


def _floor(url: str, requests: int, _: Path) -> list[object]:
    port = url.rpartition(":")[2]
    return [sys.executable, HERE / "floor.py", port, STREAMS, requests, PROMPT_TOKENS, OUTPUT_TOKENS]


def _floor_medians(folder: Path) -> Medians:
    return Medians(float((folder / LOG).read_text()), None)


def _servefit(shape: list[object], url: str, requests: int, folder: Path) -> list[object]:
    return [
        *(Path(sys.executable).with_name("servefit"), "bench", url, "--tokenizer", TOKENIZER),
        *shape,
        *("--users", STREAMS, "--requests", requests, "--out", folder),
        *("--prompt-tokens", PROMPT_TOKENS, "--output-tokens", OUTPUT_TOKENS),
    ]


def _servefit_medians(folder: Path) -> Medians:
    (stage,) = json.loads((folder / "result.json").read_text())["stages"]
    return Medians(stage["ttft_ms"]["p50"], stage["tpot_ms"]["p50"])


def _peer(url: str, requests: int, folder: Path) -> list[object]:
    prompts = {"system_prompt_len": 28, "question_len": PROMPT_TOKENS - 28, "output_len": OUTPUT_TOKENS}
    config = {
        "api": {"type": "completion", "streaming": True},
        "server": {"type": "vllm", "model_name": MODEL, "base_url": url},
        "tokenizer": {"pretrained_model_name_or_path": TOKENIZER},
        "data": {"type": "shared_prefix", "shared_prefix": prompts},
        "load": {"type": "concurrent", "stages": [{"num_requests": requests, "concurrency_level": STREAMS}]},
        "storage": {"local_storage": {"path": str(folder)}},
    }
    (folder / "config.yml").write_text(json.dumps(config))
    program = subprocess.check_output([HERE / "get-peer", "inference-perf", PEER_VERSION], text=True).strip()
    return [program, "--config_file", folder / "config.yml"]


def _peer_medians(folder: Path) -> Medians:
    seconds = json.loads((folder / "summary_lifecycle_metrics.json").read_text())["successes"]["latency"]
    return Medians(
        *(1000 * seconds[key]["median"] for key in ("time_to_first_token", "time_per_output_token"))
    )


CLIENTS = {
    "floor": Client(_floor, _floor_medians),
    "servefit": Client(functools.partial(_servefit, ["--protocol", "openai-completions"]), _servefit_medians),
    f"servefit, conversations of {TURNS} turns": Client(
        functools.partial(_servefit, ["--turns", TURNS]), _servefit_medians
    ),
    f"inference-perf {PEER_VERSION}": Client(_peer, _peer_medians),
}
