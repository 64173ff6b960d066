"""The mean lengths of a prompt file's requests, by an estimate of their tokens."""

import itertools
from pathlib import Path
from typing import NamedTuple

from servefit.load.config.errors import RunFailed
from servefit.load.config.workload import Workload

MOST_ROWS = 50_000  # the plan reads the whole file once more, to check it


class Sample(NamedTuple):
    rows: int
    turns: float  # requests in a row
    prompt: float  # these four are means over all requests
    output: float
    history: float  # the part of the prompt that earlier turns make up
    shareable: float  # the part that other rows may have too
    longest: int  # with its output
    span_s: float  # of a replay


def sample_file(test: Workload, path: Path) -> Sample | None:
    """None for a file that the plan will refuse."""
    from servefit.load.traffic.pool import Source  # most stacks have no file
    from servefit.load.traffic.tokenizer import estimate_tokens

    usual = 0 if test.embeds else test.output_length.typical
    chat = test.protocol in (None, "openai-chat")
    requests = prompt = output = history = shareable = longest = 0
    times = []
    try:
        source = Source(test, path, test.turns, test.replays, chat)
        rows = filter(None, map(source.shaper(estimate_tokens).to_row, source.entries()))
        for row in itertools.islice(rows, MOST_ROWS):
            times.append(row.at)
            shareable += row.tokens if row.shares or row.blocks or row.system is not None else 0
            longest = max(longest, row.longest_request(0 if test.embeds else test.output_length.max))
            turns = [("", row.tokens + row.added_tokens, row.output_tokens), *(row.later or ())]
            so_far = 0
            for _, asked, answer in turns:
                requests, history, prompt = requests + 1, history + so_far, prompt + so_far + asked
                output += answer or usual
                so_far += asked + (answer or usual)
    except RunFailed:
        return None
    if not times:
        return None
    means = prompt / requests, output / requests, history / requests, shareable / requests
    return Sample(len(times), requests / len(times), *means, longest, max(times) - min(times))
