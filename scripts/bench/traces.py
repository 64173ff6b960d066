"""How fast large traces and logs are read, and in how much memory. docs/prompts.md gives the figures."""

import contextlib
import itertools
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path

import psutil

from servefit.load.traffic.words import WORDS

from .known_server import metronome, truth

ROWS, ROWS_PER_S, WORKERS = 1_000_000, 20, 2
BLOCK_TOKENS = 512


def _requests(mean_tokens: int) -> Iterator[tuple[float, int, int]]:
    """The time, the prompt tokens and the output tokens of each."""
    rng = random.Random(0)
    for row in range(ROWS):
        yield (row + rng.random()) / ROWS_PER_S, rng.randrange(1, 2 * mean_tokens), rng.randrange(1, 400)


def _burstgpt() -> Iterator[str]:
    yield "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type"
    for at, asked, answered in _requests(700):
        yield f"{at:.0f},ChatGPT,{asked},{answered},{asked + answered},Conversation log"


def _azure() -> Iterator[str]:
    yield "TIMESTAMP,ContextTokens,GeneratedTokens"
    for at, asked, answered in _requests(2000):
        yield f"{datetime(2023, 11, 16) + timedelta(seconds=at):%F %T.%f}0,{asked},{answered}"


def _mooncake() -> Iterator[str]:
    new_ids = itertools.count(1)
    for at, asked, answered in _requests(10_000):
        ids = [0, *itertools.islice(new_ids, (asked - 1) // BLOCK_TOKENS)]
        row = {"timestamp": round(at * 1000), "input_length": asked, "output_length": answered}
        yield json.dumps(row | {"hash_ids": ids})


def _log(seconds: int, turns: int, words: int) -> Iterator[str]:
    """Whole requests at 12 a second, in conversations that each repeat their history."""
    rng = random.Random(0)
    text = " ".join(rng.choices(WORDS, k=1_000_000))

    def said(role: str, size: int) -> dict[str, str]:
        start = rng.randrange(len(text) - 5 * size)
        return {"role": role, "content": f"{rng.random()} {text[start : start + 5 * size]}"}

    system, histories = said("system", 1000), dict[int, list[dict[str, str]]]()
    for row in range(12 * seconds):
        messages = histories.setdefault(session := rng.randrange(200), [system])
        messages.append(said("user", words))
        usage = {
            "prompt_tokens": sum(len(each["content"]) for each in messages) // 5,
            "completion_tokens": 300,
        }
        request = {"model": "m", "messages": messages, "max_tokens": 4096}
        yield json.dumps({"timestamp": 1.8e9 + row / 12, "request": request, "response": {"usage": usage}})
        messages.append(said("assistant", 300))
        if len(messages) > 2 * turns:
            del histories[session]


TRACES = {
    "BurstGPT.csv": _burstgpt,
    "Azure.csv": _azure,
    "Mooncake.jsonl": _mooncake,
    "An hour of conversations.jsonl": lambda: _log(3600, turns=19, words=100),
}


def measure(file: Path) -> tuple[float, float, float, float]:
    """The seconds and CPU seconds until the first request, and the peak MB of the master and of a worker."""
    servefit = Path(sys.executable).with_name("servefit")
    flags = ["--prompts", file, "--replay", "1", "--duration", "2s", "--workers", str(WORKERS)]
    with metronome("--ttft-ms 10 --itl-ms 1") as url, tempfile.TemporaryFile("w+") as log:
        launched, cpu_s, peaks = time.time(), 0.0, dict[int, float]()
        master = psutil.Popen([servefit, "bench", url, *flags], stdout=log, stderr=subprocess.STDOUT)
        while master.poll() is None:
            with contextlib.suppress(psutil.Error, OSError, IndexError):  # one of them has just ended
                tree = [master, *master.children(recursive=True)]
                peaks |= {each.pid: _peak_mb(each.pid) for each in tree}
                if not truth(url)["first_arrival_unix"]:
                    cpu_s = sum(sum(each.cpu_times()[:2]) for each in tree)
            time.sleep(0.1)
        if master.returncode:
            log.seek(0)
            sys.exit(f"{file.name} was not replayed:\n{log.read()[-2000:]}")
        return truth(url)["first_arrival_unix"] - launched, cpu_s, peaks.pop(master.pid), max(peaks.values())


def _peak_mb(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def main() -> None:
    if sys.platform != "linux":
        sys.exit("The benchmark needs Linux.")
    print("| Trace | First request, s | CPU until then, s | Master, MB | Worker, MB |\n|---|---|---|---|---|")
    for name, lines in TRACES.items():
        with tempfile.TemporaryDirectory() as folder:
            with (file := Path(folder, name)).open("w") as out:
                out.writelines(f"{line}\n" for line in lines())
            print("| {} | {:.1f} | {:.1f} | {:.0f} | {:.0f} |".format(file.stem, *measure(file)), flush=True)


if __name__ == "__main__":
    main()
