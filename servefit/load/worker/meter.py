"""Turns a finished call into its measurements. Pure."""

import bisect
import itertools
import operator

from ..config.errors import RequestFailed
from ..protocols.call import Call
from ..result import PERCENTILES
from .histogram import nearest_rank
from .messages import Row, Setup
from .pacing import read_pacing


class Meter:
    """Measures the calls of a stage that began at `began`. Its `window` is in seconds since then."""

    def __init__(self, setup: Setup, began: float, window: tuple[float, float]) -> None:
        self._has_tokenizer, self._began, self.window = setup.has_tokenizer, began, window
        targets = setup.workload.slo.targets if setup.workload.slo else []
        self._gap_percent = max((PERCENTILES[t.percentile] for t in targets if t.metric == "itl"), default=0)
        self._limits_answer = any(target.metric == "first_answer" for target in targets)

    def measure(self, call: Call, row: Row) -> tuple[Row, list[float]]:
        """Complete the row of a call that succeeded. Also gives the gaps between its chunks."""
        uncounted = call.writes and not call.output_tokens
        if uncounted and not self._has_tokenizer:
            raise RequestFailed("uncounted", "the server reported no token counts; name a tokenizer")
        opens, closes = self.window
        row = row._replace(
            asked_tokens=call.prompt.output_tokens,
            may_stop_early=call.may_stop_early,
            prompt_tokens=call.prompt_tokens or call.prompt.tokens,
            cached_tokens=call.cached_tokens,
            output_tokens=call.output_tokens or 0,
            odd_usage=call.odd_usage,
            text=call.text().encode(errors="replace").decode() if uncounted else None,
        )
        if not call.options.stream:
            share = max(row.end - opens, 0) / row.latency if row.sent < opens else 1.0
            return row._replace(share=share), []

        sent = self._began + row.sent
        stamps = call.stamps or [call.last_token_at or sent + row.latency]
        gaps = list(map(operator.sub, stamps[1:], stamps))
        before, until = (bisect.bisect(stamps, self._began + edge) for edge in (opens, closes))
        reasoned = call.reasoning_chunks or (self._limits_answer and _chunks_in_think_tags(call.texts))
        unanswered = reasoned >= len(stamps)
        timed = (reasoned or self._limits_answer) and not unanswered
        limited = self._gap_percent and gaps
        last_token = max(stamps[-1], call.last_token_at or 0) - sent
        pacing = read_pacing(call, gaps, stamps[0] - sent, last_token)
        return row._replace(
            first_tokens=pacing.first_tokens,
            buffered=pacing.unknown or bool(limited and pacing.in_bursts),
            ttft=stamps[0] - sent,
            first_answer=stamps[reasoned] - sent if timed else None,
            unanswered=unanswered,
            sequences=call.sequences,
            last_token=last_token,
            gap=sorted(gaps)[nearest_rank(self._gap_percent, len(gaps)) - 1] if limited else None,
            share=(until - before) / len(stamps),
        ), gaps


def _chunks_in_think_tags(texts: list[str]) -> int:
    """A server with no reasoning parser leaves the reasoning in the text. Its template may hold the first tag."""
    text = "".join(texts)
    _, closed, answer = text.partition("</think>")
    if not closed:
        return len(texts) if text.lstrip().startswith("<think>") else 0
    return bisect.bisect(list(itertools.accumulate(map(len, texts))), len(text) - len(answer.lstrip()))
