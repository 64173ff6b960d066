"""Measures the simulator: requests per CPU second, and the CPU seconds of `servefit fit`."""

import csv
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from servefit.catalog import Catalog
from servefit.fit import EngineArgs
from servefit.load.config.workload import Workload
from servefit.sizing import SizingRequest, choose

MODEL, MACHINE = "qwen3-32b-fp8", "a3-highgpu-1g"
SLO = "--slo ttftP95=1s,tpotP95=40ms"
CHAT = "--shared-prefix-tokens 1500 --prompt-tokens 56 --output-tokens 200 --turns 6 --think-time 5s"
TESTS = {
    "mixed lengths": {
        "prompts": {"promptTokens": {"min": 50, "max": 2000}, "outputTokens": {"min": 10, "max": 500}}
    },
    "conversations": {
        "prompts": {"promptTokens": 56, "outputTokens": 200, "sharedPrefixTokens": 1500},
        "turns": 6,
    },
}
DAY_REQUESTS = 300_000


def requests_per_cpu_s(test: dict[str, object]) -> float:
    """Return the speed of a long run near the replica's limit, with the making of its requests."""
    catalog = Catalog()
    request = SizingRequest(catalog.presets[MODEL].model, EngineArgs(), [catalog.machines[MACHINE]])
    best = choose(request.with_test(Workload.model_validate(test), {"rate": 1})).candidates[0]
    assert best.forecast
    began = time.process_time()
    outcome = best.forecast.alone._replace(requests=100_000).at_rate(0.8 * best.capacity.amount)
    return outcome.simulated / (time.process_time() - began)


def write_day(file: Path) -> None:
    draw, rows = random.Random(1), []
    for session in range(DAY_REQUESTS // 6):
        start, history = draw.triangular(0, 86_000, 50_000), 1500
        for turn in range(6):
            asked, reply = draw.randint(10, 120), draw.randint(40, 400)
            rows.append((round(start + 20 * turn, 3), session, history + asked, history, reply))
            history += asked + reply
    with file.open("w", newline="") as opened:
        header = "timestamp", "session_id", "prompt_tokens", "cached_tokens", "completion_tokens"
        csv.writer(opened).writerows([header, *sorted(rows)])


def cpu_s(words: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [str(Path(sys.executable).with_name("servefit")), "fit", MODEL, *words.split()]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    for name, test in TESTS.items():
        print(f"Simulating {name}: {requests_per_cpu_s(test):,.0f} requests a CPU second")
    with tempfile.TemporaryDirectory() as folder:
        write_day(log := Path(folder, "day.csv"))
        commands = {
            "A verdict": "--gpu H100-80GB",
            "Ranking for conversations": f"{CHAT} --rate 12 {SLO}",
            f"Ranking for a day's log of {DAY_REQUESTS:,} requests": f"--prompts {log} {SLO}",
        }
        for name, words in commands.items():
            print(f"{name}: {cpu_s(words):.2f} CPU seconds")


if __name__ == "__main__":
    main()
