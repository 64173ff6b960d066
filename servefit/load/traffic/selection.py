"""Applies a test's settings to a file's requests, and says what they took from them. Pure."""

import bisect
import itertools
import math
import operator
import random
import re
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime

from ..config.errors import RunFailed
from ..config.prompts import Prompts
from ..config.section import parse_duration
from ..config.workload import Workload
from .clock import DAY_S, EPOCH, busiest, parse_date, seconds_of
from .rows import EMBEDS, RequestTable
from .scan import TrafficLog


class Selection:
    """The numbers of the rows that are still in, in order of time."""

    def __init__(self, log: TrafficLog, workload: Workload) -> None:
        """Leaves out the rows of another kind of API, and those outside the window. Raises RunFailed."""
        self.log, self._workload, prompts = log, workload, workload.prompts
        self.numbers: Sequence[int] = range(len(log.table))
        self.left_out = Counter(log.left_out)
        self.shortened = Counter(log.shortened)
        self.notes = [*log.notes]
        self._has_own_outputs = not (prompts.output_tokens or workload.embeds)
        has_window = prompts.busiest or prompts.start or prompts.end
        for name, is_needed in (
            ("output_tokens", self._has_own_outputs),
            ("time", workload.replays or has_window),
        ):
            if is_needed and name in log.errors:
                raise RunFailed(log.errors[name])
        if "time" in log.errors and log.has_times:
            self.notes.append(f"The times were not read: {log.errors['time']}")
        flags = log.table.column("flags")
        if len({each & EMBEDS for each in set(flags)}) > 1:
            reason = "that ask for no embedding" if workload.embeds else "that ask for embeddings"
            self.keep_if(lambda number: bool(flags[number] & EMBEDS) == workload.embeds, reason)
        if has_window and self.numbers:
            self._keep_window(prompts)

    def keep(self, numbers: Sequence[int], reason: str) -> None:
        if gone := len(self.numbers) - len(numbers):
            self.left_out[reason] += gone
            self.numbers = numbers

    def keep_if(self, is_kept: Callable[[int], bool], reason: str) -> None:
        self.keep(list(filter(is_kept, self.numbers)), reason)

    def limit(self, tokens_of: Callable[[int], int], rng: random.Random) -> None:
        """Applies maxPromptLen, to the tokens that `tokens_of` gives for a row, and then maxNumPrompts."""
        if longest := self._workload.max_prompt_len:
            self.keep_if(
                lambda row: tokens_of(row) <= longest, f"longer than maxPromptLen ({longest} tokens)"
            )
        if (most := self._workload.max_num_prompts) and most < len(self.numbers):
            self.keep(sorted(self.shuffled(rng)[:most]), f"beyond maxNumPrompts ({most})")

    def shuffled(self, rng: random.Random) -> list[int]:
        """Returns the rows in a random order, in which a conversation's stay together."""
        table, groups = self.log.table, dict[int, list[int]]()
        if not self.log.has_history:
            return rng.sample(self.numbers, len(self.numbers))
        sessions = table.column("session")
        for number in self.numbers:
            pieces = table.pairs("prefixes", number)
            is_own = pieces and pieces[-2] not in self.log.common
            group = (0, sessions[number]) if sessions[number] else (1, pieces[-2]) if is_own else (2, number)
            groups.setdefault(hash(group), []).append(number)
        return list(itertools.chain.from_iterable(rng.sample(list(groups.values()), len(groups))))

    def table(self) -> RequestTable:
        return self.log.table.take(self.numbers)

    def settle_outputs(self, table: RequestTable) -> RequestTable:
        """Caps the output lengths, or removes them where the test sets its own."""
        self._note_missing_outputs(table)
        cap = self._workload.max_output_len if self._has_own_outputs else 0
        if cap is None:
            return table

        def capped(later: Sequence[int]) -> list[int]:
            return [min(tokens, cap) if place % 2 else tokens for place, tokens in enumerate(later)]

        if cap:
            turns = zip(table.column("output_tokens"), table.lists("later"), strict=True)
            over = sum(output > cap or (bool(later) and max(later[1::2]) > cap) for output, later in turns)
            self.shortened += Counter({f"capped by maxOutputLen ({cap} tokens)": over})
        table.replace("output_tokens", map(min, table.column("output_tokens"), itertools.repeat(cap)))
        if table.has("later"):
            table.replace("later", map(capped, table.lists("later")))
        return table

    def _note_missing_outputs(self, table: RequestTable) -> None:
        """A dataset of prompts alone is expected to give no lengths."""
        missing = operator.countOf(table.column("output_tokens"), 0) if self._has_own_outputs else 0
        if missing and (missing < len(table) or not table.has("fewest_tokens")):
            usual = self._workload.output_length.max
            self.notes.append(f"{missing:,} requests give no output length, so each asks for {usual} tokens.")

    def _keep_window(self, prompts: Prompts) -> None:
        log = self.log
        times = [log.table.column("at")[number] for number in self.numbers]
        start, end = (
            usual if text is None else moment(text, times[0], log)
            for text, usual in ((prompts.start, -math.inf), (prompts.end, math.inf))
        )
        low, high = bisect.bisect_left(times, start), bisect.bisect_left(times, end)
        if low >= high:
            raise RunFailed(
                f"{prompts.file} has no request between that start and end. It runs from "
                f"{shown_time(times[0], log)} to {shown_time(times[-1], log)}."
            )
        if prompts.busiest:
            found, count = busiest(times[low:high], prompts.busiest)
            low, high = low + found, low + found + count
        self.keep(self.numbers[low:high], "outside the window")
        self.notes.append(
            f"The window runs from {shown_time(times[low], log)} to {shown_time(times[high - 1], log)}."
        )


def moment(text: str, first_s: float, log: TrafficLog) -> float:
    """Returns a window's bound on the file's clock. A time of day alone is the first that the file passes."""
    if not re.search(r"\d[-/:]\d|[a-z]{3}", text, re.IGNORECASE):
        try:
            return first_s + parse_duration(text)
        except ValueError as error:
            raise RunFailed(f"The window's start or end: {error}.") from None
    try:
        date = parse_date(text.strip())
    except ValueError:
        raise RunFailed(f"The window's bound {text!r} is no date; write it as 2026-01-05 09:00.") from None
    if not log.zone:
        raise RunFailed(
            f"The file has no dates, so give {text} as a time after its first request, such as 9h."
        )
    seconds = seconds_of(date if date.tzinfo else date.replace(tzinfo=log.zone))
    if date.date() != EPOCH.date():
        return seconds
    midnight = seconds_of(
        datetime.fromtimestamp(first_s, log.zone).replace(hour=0, minute=0, second=0, microsecond=0)
    )
    on_first_day = midnight + (seconds + log.zone.utcoffset(None).total_seconds()) % DAY_S
    is_on_next = on_first_day < first_s - 60 and on_first_day + DAY_S <= log.table.column("at")[-1] + 3600
    return on_first_day + DAY_S if is_on_next else on_first_day


def shown_time(seconds: float, log: TrafficLog) -> str:
    """Returns a date in the file's own zone, or else the time after its first request."""
    if log.zone and 0 < seconds < 1e10:
        return f"{datetime.fromtimestamp(seconds, log.zone):%Y-%m-%d %H:%M:%S}"
    minutes, rest = divmod(round(seconds - log.table.column("at")[0]), 60)
    return f"{minutes // 60}h{minutes % 60:02}m{rest:02}s"
