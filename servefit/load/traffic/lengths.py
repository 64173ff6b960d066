"""Finds the requests of a prompt file that are too long for the server, before any is sent."""

import random
from pathlib import Path
from typing import NamedTuple

from ..config.errors import RunFailed
from ..config.slo import DEFAULT_MAX_ERROR_RATE
from ..config.workload import Workload
from ..result import PromptReport
from .pool import check_replay_size, known_log
from .rows import PromptPool, RequestTable, request_tokens
from .scan import nothing_to_send
from .selection import Selection


class FileSurvey(NamedTuple):
    kept: int  # the prompts that may be within maxPromptLen
    surely_too_long: int  # of those, with their output, for the server
    longest: int  # the estimated tokens of the longest request
    parts: tuple[str, ...]  # these two as in PromptPool
    span_s: float
    models: list[str]  # that it names


def survey_file(
    workload: Workload, path: Path, server_limit: int, has_tokenizer: bool, *, chat: bool = True
) -> FileSurvey:
    """Reads the whole file without a tokenizer, and raises RunFailed for what the run would.

    `has_tokenizer` says whether the run will count tokens, or only estimate them as this does.
    """
    log = known_log(workload, path, chat)
    selection = Selection(log, workload.model_copy(update={"max_num_prompts": None}))
    if not selection.numbers:
        raise nothing_to_send(workload.prompts.file, selection.left_out)
    tokens, fewest = log.table.column("tokens"), log.table.column("fewest_tokens")
    selection.limit(lambda row: (has_tokenizer and fewest[row]) or tokens[row], random.Random())
    if not workload.max_num_prompts:
        check_replay_size(
            selection, workload, log.text_bytes if len(selection.numbers) == len(log.table) else 0
        )
    table = selection.settle_outputs(selection.table())
    longest, times = max(request_tokens(table, workload), default=0), table.column("at") or [0]
    too_long = _count_above(server_limit, table, workload, True) if 0 < server_limit < longest else 0
    span_s = round(times[-1] - times[0], 4)
    return FileSurvey(len(table), too_long, longest, tuple(sorted(log.parts)), span_s, table.models[1:])


def _count_above(limit: int, table: RequestTable, workload: Workload, fewest: bool) -> int:
    return sum(tokens > limit for tokens in request_tokens(table, workload, fewest=fewest))


def check_server_limit(workload: Workload, pool: PromptPool, report: PromptReport, limit: int) -> str | None:
    """Raises RunFailed if the test is bound to fail. Returns a warning if only some requests may."""
    if not (report.longest_tokens and 0 < limit < report.longest_tokens):
        return None
    table = RequestTable(pool.rows)
    if report.exact_lengths and table.has("fewest_tokens"):
        table.replace("fewest_tokens", table.column("tokens"))
    maybe, surely = (_count_above(limit, table, workload, fewest) for fewest in (False, True))
    allowed = workload.slo.max_error_rate if workload.slo else DEFAULT_MAX_ERROR_RATE
    is_hopeless = surely > len(table) * allowed
    message = (
        f"{surely if is_hopeless else maybe:,} of the {len(table):,} prompts of {report.source} "
        f"{'take' if is_hopeless else 'may take'} more than the server's {limit:,} tokens with their output, and "
        f"the longest takes about {report.longest_tokens:,}. Set maxPromptLen or maxOutputLen, or give the "
        "server a longer context."
    )
    if is_hopeless:
        raise RunFailed(message)
    return message
