"""Token counts in the forms that servers give them."""

import pytest

from tests.load.servers import DONE_EVENT, chat_event, sse
from tests.load.wire import receive_events

OPENAI = {"prompt_tokens": 20, "completion_tokens": 4, "total_tokens": 24}
THOUGHT = {"completion_tokens_details": {"reasoning_tokens": 9}}
LAST = {"delta": {}, "finish_reason": "length"}


def counts(*endings, chunk_usage=None):
    chunk = {"choices": [{"delta": {"content": "a"}}], "usage": chunk_usage}
    call = receive_events(*[sse(chunk)] * 4, *map(sse, endings), DONE_EVENT)
    return call.prompt_tokens, call.output_tokens, call.cached_tokens, call.reasoning_tokens, call.odd_usage


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        (OPENAI, (20, 4, None, None, False)),
        ({"input_tokens": 20, "output_tokens": 4, "prompt_tokens": 0}, (20, 4, None, None, False)),
        ({"prompt_tokens": "20", "completion_tokens": 4.0}, (20, 4, None, None, False)),
        ({"prompt_tokens": 20, "total_tokens": 24}, (20, 4, None, None, False)),
        (OPENAI | {"prompt_cache_hit_tokens": 16}, (20, 4, 16, None, False)),
        (OPENAI | {"cache_read_input_tokens": 16}, (20, 4, 16, None, False)),
        (OPENAI | {"cache_read_input_tokens": 16, "total_tokens": 40}, (36, 4, 16, None, False)),
        ({"input_tokens": 20, "output_tokens": 4, "cache_read_input_tokens": 16}, (36, 4, 16, None, False)),
        (OPENAI | THOUGHT | {"completion_tokens": 13, "total_tokens": 33}, (20, 13, None, 9, False)),
        (OPENAI | THOUGHT | {"total_tokens": 33}, (20, 13, None, 9, False)),
        (THOUGHT | {"prompt_tokens": 20, "completion_tokens": 4}, (20, 13, None, 9, False)),
        (OPENAI | {"total_tokens": 33}, (20, 13, None, 9, True)),
        (OPENAI | {"total_tokens": 5}, (20, 4, None, None, True)),
    ],
)
def test_counts_are_read_as_openai_means_them_or_flagged(usage, expected):
    assert counts({"choices": [], "usage": usage}) == expected


@pytest.mark.parametrize(
    "endings",
    [
        [{"choices": [LAST | {"usage": OPENAI}]}],
        [{"choices": [LAST], "x_groq": {"usage": OPENAI}}],
        [{"choices": [LAST], "timings": {"prompt_n": 15, "cache_n": 5, "predicted_n": 4}}],
        [{"usage": {"prompt_tokens": 20}}, {"usage": {"completion_tokens": 4}}],
        [{"usage": OPENAI}, {"usage": dict.fromkeys(OPENAI, 0)}],
    ],
)
def test_counts_are_found_wherever_the_stream_has_them(endings):
    assert counts(*endings)[:2] == (20, 4)


def test_counts_for_each_chunk_alone_are_added_up_and_running_totals_are_not():
    assert counts(chunk_usage={"completion_tokens": 1})[1] == 4
    totals = [
        sse({"choices": [{"delta": {"content": "a"}}], "usage": {"completion_tokens": n}}) for n in (1, 2, 3)
    ]
    assert receive_events(*totals, chat_event({}, "length"), DONE_EVENT).output_tokens == 3
