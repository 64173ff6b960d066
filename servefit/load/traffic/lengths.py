"""Finds the requests of a prompt file that are too long for the server, before any is sent. Pure."""

from pathlib import Path
from typing import NamedTuple

from ..config.errors import RunFailed
from ..config.slo import DEFAULT_MAX_ERROR_RATE
from ..config.workload import Workload
from ..result import PromptReport
from .pool import MAX_POOL_BYTES, Source, nothing_to_send, too_large_to_replay
from .rows import PromptPool, Rows
from .shaping import parts_of, prompt_text, usual_output
from .tokenizer import estimate_tokens, fewest_tokens


class Lengths(NamedTuple):
    kept: int  # the prompts that may be within maxPromptLen
    surely_too_long: int  # of those, with their output, for the server
    longest: int  # the estimated tokens of the longest request
    parts: tuple[str, ...]  # these two as in PromptPool
    span_s: float


def survey_lengths(
    workload: Workload,
    path: Path,
    server_limit: int,
    has_tokenizer: bool,
    *,
    turns: int | None = None,
    replay: bool = False,
    chat: bool = True,
) -> Lengths:
    """Reads the whole file without a tokenizer, and raises RunFailed for what the run would.

    `has_tokenizer` says whether the run will count tokens, or only estimate them as this does.
    """
    source = Source(workload, path, turns, replay, chat)
    least_output, most_output = usual_output(workload)
    likely, fewest = source.shaper(estimate_tokens), source.shaper(fewest_tokens)
    prefix, file = workload.prompts.shared_prefix_tokens, workload.prompts.file or str(path)
    kept = too_long = longest = size = 0
    first = last = 0.0
    parts: set[str] = set()
    for entry in source.entries():
        estimated = likely.to_row(entry)
        if not (row := estimated or (has_tokenizer and fewest.to_row(entry))):
            continue
        kept += 1
        first, last = min(first, row.at), max(last, row.at)
        if row.text is not None:
            parts |= parts_of(row)
        if replay and not workload.max_num_prompts and (size := size + len(row.to_line())) > MAX_POOL_BYTES:
            raise RunFailed(too_large_to_replay(file))
        longest = max(longest, tokens := prefix + row.longest_request(most_output))
        if estimated and 0 < server_limit < tokens and (least := fewest.to_row(entry)):
            too_long += server_limit < prefix + least.longest_request(least_output)
    if not kept and not workload.max_prompt_len:
        raise RunFailed(nothing_to_send(file, likely.filtered))
    return Lengths(kept, too_long, longest, tuple(sorted(parts)), last - first)


def check_server_limit(workload: Workload, pool: PromptPool, report: PromptReport, limit: int) -> str | None:
    """Raises RunFailed if the test is bound to fail. Gives a warning if only some requests may."""
    if not (report.longest_tokens and 0 < limit < report.longest_tokens):
        return None
    rows = Rows(pool.rows)
    least_output, most_output = usual_output(workload)
    room = limit - workload.prompts.shared_prefix_tokens
    maybe = surely = 0
    for row in map(rows.__getitem__, range(len(rows))):
        if row.longest_request(most_output) > room:
            maybe += 1
            is_counted = report.exact_lengths or row.text is None
            least = (
                row.tokens if is_counted else fewest_tokens(prompt_text(row.text, row.messages, row.fields))
            )
            surely += row.longest_request(least_output) - row.tokens + least > room
    is_hopeless = surely > len(rows) * (
        workload.slo.max_error_rate if workload.slo else DEFAULT_MAX_ERROR_RATE
    )
    message = (
        f"{surely if is_hopeless else maybe:,} of the {len(rows):,} prompts of {report.source} "
        f"{'take' if is_hopeless else 'may take'} more than the server's {limit:,} tokens with their output, and "
        f"the longest takes about {report.longest_tokens:,}. Set maxPromptLen or maxOutputLen, or give the "
        "server a longer context."
    )
    if is_hopeless:
        raise RunFailed(message)
    return message
