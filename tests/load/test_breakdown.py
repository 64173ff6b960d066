"""Conversations at a rate, the tables by turn and by time, and the first token of an answer."""

from collections import Counter

import pytest

from servefit.load.config.headers import without_secrets
from servefit.load.config.workload import Workload
from servefit.load.master.breakdown import ByTurn, OverTime
from servefit.load.protocols.call import Options
from servefit.load.protocols.openai import Chat
from servefit.load.traffic.maker import PromptMaker
from servefit.load.traffic.pool import build_pool
from servefit.load.worker.conversation import Conversations
from servefit.load.worker.messages import Row
from tests.load.servers import DONE_EVENT, chat_event, usage_event
from tests.load.wire import measure, receive_events


def speakers_of(turns, think_s=0.0):
    workload = Workload.model_validate({"turns": turns, "prompts": {"promptTokens": 8}})
    return Conversations(PromptMaker(workload, build_pool(workload, None, 0)[0], 0, 0), think_s, 0, 1)


def talk(speaker, fails=False):
    call = Chat(Options(), speaker.say())
    call.add_output("half \ud83d", 1)
    speaker.hear(None if fails else call)
    return call.prompt.turn


def test_users_that_start_together_in_a_warm_up_end_up_at_every_turn():
    speakers = speakers_of(4)
    users = [speakers.new(warmup=True) for _ in range(8)]
    rounds = [Counter(map(talk, users)) for _ in range(12)]
    assert rounds[3:] == [{1: 2, 2: 2, 3: 2, 4: 2}] * 9


def test_an_arrival_continues_a_conversation_only_after_its_think_time():
    speakers, turns = speakers_of(3, think_s=2.5), []
    for now in range(10):
        turns.append(talk(speaker := speakers.take(now, warmup=False)))
        speakers.rest(speaker, now)
    assert turns == [1, 1, 1, 2, 2, 2, 3, 3, 3, 1]


@pytest.mark.parametrize(("warmup", "last_start"), [(None, 22.5), ("1m", 18), ("10s", 9), ("0s", 0)])
def test_a_warm_up_spreads_users_over_their_think_time(warmup, last_start):
    workload = Workload.model_validate({"thinkTime": "20s", "warmup": warmup, "stages": [{"users": 10}]})
    assert workload.ramp_s(workload.stages[0]) == pytest.approx(last_start)


def test_a_failure_ends_its_conversation():
    speaker = speakers_of(3).new(warmup=False)
    assert [talk(speaker, fails=number == 1) for number in range(4)] == [1, 2, 1, 2]


@pytest.mark.parametrize(
    ("begun", "ended", "incomplete"), [(1, 0, True), (5, 3, False), (42, 31, False), (57, 27, True)]
)
def test_a_stage_needs_most_of_its_conversations_to_end(begun, ended, incomplete):
    table = ByTurn()
    for turn in [1] * begun + [2] * ended:
        table.add(Row(0, 1, turn=turn, turns_left=2 - turn))
    assert table.incomplete == incomplete


def test_late_turns_share_a_row():
    table = ByTurn()
    for turn in range(1, 15):
        table.add(Row(0, 1, ttft=0.1, turn=turn, prompt_tokens=turn))
    *_, last = table.result()
    assert (last.turn, last.last_turn, last.requests, last.mean_prompt_tokens) == (10, 14, 5, 12)
    assert last.cached_share is None


@pytest.mark.parametrize(("failing", "worst"), [(1, 420), (10, 3000)])
def test_the_worst_minute_is_the_slowest_unless_many_failed_in_another(failing, worst):
    times = OverTime(streamed=True)
    for second in range(7200):
        cause = "http_503" if 3000 <= second < 3000 + failing else None
        times.add(Row(second, 9, second, cause=cause, ttft=5 if 420 <= second < 430 else 0.25))
    spans = times.spans()
    assert times.worst_minute().start_s == worst
    assert (len(spans), sum(s.requests for s in spans), sum(s.failed for s in spans)) == (60, 7200, failing)
    assert [span.ttft_p95_ms for span in spans[2:5]] == [250, 5000, 250]


@pytest.mark.parametrize(
    ("deltas", "first_answer"),
    [
        (["Yes", " it", " is"], 1),
        ([{"reasoning": "hm"}, {"reasoning_content": "m"}, "Yes"], 3),
        (["<think>", "hm", "</th", "ink>", "\n\n", "Yes"], 6),
        (["hm", "</think>Yes", "!"], 2),
        (["<think>", "hm", "m"], None),
        ([{"reasoning": "hm"}, {"reasoning": "m"}], None),
    ],
)
def test_the_first_answer_comes_after_any_reasoning(deltas, first_answer):
    events = [chat_event({"content": each} if isinstance(each, str) else each) for each in deltas]
    call = receive_events(*events, usage_event(len(deltas)), DONE_EVENT)
    row, _ = measure(call, slo={"firstAnswerP95": "1s"})
    assert (row.first_answer, row.unanswered) == (first_answer, first_answer is None)


def test_a_short_header_value_is_hidden_only_where_it_stands_alone(monkeypatch):
    monkeypatch.setenv("SERVEFIT_HEADERS", "X-Team: red\nCookie: id=abcdef12; a=b")
    assert without_secrets("red is not credited to abcdef12") == "[hidden] is not credited to [hidden]"
