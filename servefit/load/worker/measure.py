"""Turns a finished call into its measurements. Pure."""

import bisect
import itertools
import operator
import re
from typing import NamedTuple

from ..config.errors import RequestFailed
from ..protocols.call import Call
from ..result import PERCENTILES
from .histogram import nearest_rank
from .messages import Row, Setup

BURST_GAP_SHARE = 0.1  # of the mean gap; chunks that are closer than this were held and released together
# A reply was held and then replayed if a token took under this many seconds, and all of them together
# took under this share of the wait for the first.
REPLAYS = ((0.0005, 1.0), (0.0025, 0.1))
TOLERANCE = 1.3  # a text's tokens are only estimated
_TOKEN = re.compile(r"[A-Za-z]{1,8}|[0-9]{1,3}|[^A-Za-z ]")


class Pacing(NamedTuple):
    """Whether a stream showed its tokens as they were made."""

    first_tokens: int = 1  # how many the server had made when the first output arrived
    unknown: bool = False  # the stream does not show the time per token
    in_bursts: bool = False  # most gaps between chunks are those of a buffer


class CallMeasurer:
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
        pacing = _read_pacing(call, gaps, stamps[0] - sent, last_token)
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


def _read_pacing(call: Call, gaps: list[float], first: float, last: float) -> Pacing:
    """`first` and `last` are the times of the first and the last token, since the request was sent."""
    chunks = len(call.stamps)
    tokens = (call.output_tokens or 0) // call.sequences or chunks
    # Reasoning that the usage counts and the stream lacks was done before the answer began.
    hidden = 0 if call.reasoning_chunks else min(call.reasoning_tokens or 0, max(tokens - chunks, 0))
    tokens -= hidden
    if tokens <= 2:  # the last may be the end-of-text token, which has no chunk
        return Pacing(hidden + 1)
    if not gaps:
        return Pacing(unknown=True)

    close = BURST_GAP_SHARE * (call.stamps[-1] - call.stamps[0]) / len(gaps)
    burst = next((count for count, gap in enumerate(gaps, 1) if gap > close), chunks)
    early, streamed = burst, chunks
    if tokens > chunks + 1 and call.texts:  # chunks hold several tokens, or some tokens were not streamed
        estimated = max(_estimate(call.texts), 1)
        streamed = min(max(chunks, estimated), tokens)
        early = max(burst, round(streamed * _estimate(call.texts[:burst]) / estimated))
    if early >= tokens or burst == chunks:
        return Pacing(unknown=True)

    per_token, ordered = (last - first) / (tokens - early), sorted(gaps)
    replayed = any(per_token < limit and last - first < share * first for limit, share in REPLAYS)
    # Tokens without text do no harm if the stream lasted long enough to have made them too.
    usual_gap = ordered[len(gaps) // 2]
    in_bursts = ordered[len(gaps) * 3 // 4] <= close
    seen_per_token = (last - first) / max(streamed - early, 1) if in_bursts else usual_gap * chunks / streamed
    unseen = tokens > TOLERANCE * streamed + 1 and per_token * TOLERANCE < seen_per_token
    return Pacing(hidden + early, replayed or unseen, in_bursts)


def _estimate(texts: list[str]) -> int:
    return len(_TOKEN.findall("".join(texts)))
