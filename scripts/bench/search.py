"""How many of a server's seconds a search takes, and whether its answer is true: servefit beside guidellm."""

import functools
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from .clients import TOKENIZER
from .known_server import HERE, metronome, truth
from .metronome import MODEL

GUIDELLM_VERSION = "0.8.1"
SERVER = "--itl-ms 25 --prefill-ms 50"
PROMPT_TOKENS, OUTPUT_TOKENS, TTFT_MS, TPOT_MS = 32, 64, 1000, 54
# guidellm has no default for these. Without a ramp and a warm-up, its opening burst misses the first-token target.
STAGE_S, RAMP_S, WARMUP_S = 40, 5, 10  # so it measures for 30 s, as servefit does
# A reply's 63 steps after its first token read the prompts of all other users: 25 + 50 * 36 / 63 is 53.6 ms.
# The rate is from a simulation of 100,000 Poisson arrivals at this server.
TRUE_LIMITS = {"users": 37, "rate": 8.0}


class Answer(NamedTuple):
    load: float | None
    limit_range: str
    stages: int


def _run(*command: object) -> None:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command[0]} did not finish its search:\n{(done.stdout + done.stderr)[-2000:]}")


def _servefit(by: str, url: str, folder: Path) -> Answer:
    _run(
        *(
            Path(sys.executable).with_name("servefit"),
            "bench",
            url,
            "--tokenizer",
            TOKENIZER,
            "--out",
            folder,
        ),
        *("--prompt-tokens", PROMPT_TOKENS, "--output-tokens", OUTPUT_TOKENS),
        *("--search", by, "--slo", f"ttftP95={TTFT_MS}ms,tpotP95={TPOT_MS}ms"),
    )
    result = json.loads((folder / "result.json").read_text())
    verdict = result["verdict"]
    low, high = verdict["search"]["limit_range"]
    for reason in verdict["reasons"]:
        print(f"The search by {by} is not trusted: {reason}", file=sys.stderr)
    trust = "" if verdict["trusted"] else ", not trusted"
    return Answer(verdict["load"][by], f"{low:g} to {high:g}{trust}", len(result["stages"]))


def _guidellm(url: str, folder: Path) -> Answer:
    program = subprocess.check_output([HERE / "get-peer", "guidellm", GUIDELLM_VERSION], text=True).strip()
    _run(
        *(program, "run", "--backend", f"kind=openai_http,target={url},model={MODEL}"),
        *("--tokenizer", f"kind=huggingface_auto,model={TOKENIZER}"),
        *("--data", f"kind=synthetic_text,prompt_tokens={PROMPT_TOKENS},output_tokens={OUTPUT_TOKENS}"),
        *(
            "--profile",
            f"kind=goodput,rampup_duration={RAMP_S},warmup={WARMUP_S}",
            "--constraint",
            f"kind=max_duration,seconds={STAGE_S}",
        ),
        *("--metrics", json.dumps({"kind": "generative", "slo": {"ttft_ms": TTFT_MS, "tpot_ms": TPOT_MS}})),
        *("--output", f"kind=json,path={folder / 'report.json'}", "--disable-progress"),
    )
    (found,) = json.loads((folder / "report.json").read_text())["conclusions"]
    met, missed = found["best_passing_streams"], found["lowest_failing_streams"]
    return Answer(met, f"{met} to {missed - 1}" if met and missed else "-", len(found["probes"]))


Search = Callable[[str, Path], Answer]
SEARCHES: list[tuple[str, str, Search]] = [
    ("servefit", "users", functools.partial(_servefit, "users")),
    ("servefit", "rate", functools.partial(_servefit, "rate")),
    (f"guidellm {GUIDELLM_VERSION}", "users", _guidellm),
]


def _row(name: str, by: str, search: Search) -> str:
    with metronome(SERVER) as url, tempfile.TemporaryDirectory() as folder:
        answer, true = search(url, Path(folder)), truth(url)
    seconds = true["last_end_unix"] - true["first_arrival_unix"]
    cells = name, by, TRUE_LIMITS[by], *answer, round(seconds)
    return f"| {' | '.join(map(str, cells))} |"


def compare_searches() -> None:
    """Prints the table, a row at a time."""
    print("Searching, for about twelve minutes", file=sys.stderr)
    print("\n| Search | By | True limit | Answer | Range | Stages | Server's seconds |")
    print("|---|---|---|---|---|---|---|")
    for search in SEARCHES:
        print(_row(*search), flush=True)
