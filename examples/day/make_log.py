"""Writes support-chat.csv.gz, a made-up day of a support chat. No real traffic went into it.

Conversations begin at random, most often in the late morning and the afternoon. All start from one system
prompt, and each turn repeats the history. Run it with `python examples/day/make_log.py`.
"""

import gzip
import math
import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

FILE = Path(__file__).with_name("support-chat.csv.gz")
MIDNIGHT = datetime(2026, 3, 2, tzinfo=UTC)
DAY_S = 86_400
PEAK_CHATS_A_SECOND = 0.16
SYSTEM_TOKENS = 1200


def share_of_peak(hour: float) -> float:
    morning, afternoon = (math.exp(-(((hour - at) / width) ** 2)) for at, width in ((10.5, 2.4), (15.5, 3.2)))
    return min(1, 0.04 + 0.85 * morning + 0.75 * afternoon)


def requests(draw: random.Random) -> Iterator[tuple[int, int, int, int, int]]:
    """Yields each request's second, conversation, prompt tokens, cached tokens and output tokens."""
    begins, chat = 0.0, 0
    while (begins := begins + draw.expovariate(PEAK_CHATS_A_SECOND)) < DAY_S:
        if draw.random() > share_of_peak(begins / 3600):
            continue
        now, history, chat = begins, SYSTEM_TOKENS, chat + 1
        for _ in range(draw.choice((1, 2, 3, 3, 4, 5, 6, 8))):
            question, reply = (round(draw.lognormvariate(math.log(median), 0.5)) for median in (60, 160))
            if now < DAY_S:
                yield int(now), chat, history + question, history, reply
            now, history = now + draw.uniform(15, 60), history + question + reply


def text() -> str:
    rows = (
        ",".join([f"{MIDNIGHT + timedelta(seconds=second):%Y-%m-%dT%H:%M:%SZ}", *map(str, rest)])
        for second, *rest in sorted(requests(random.Random(1)))
    )
    return "\n".join(["timestamp,session_id,prompt_tokens,cached_tokens,completion_tokens", *rows, ""])


if __name__ == "__main__":
    FILE.write_bytes(gzip.compress(text().encode(), mtime=0))
