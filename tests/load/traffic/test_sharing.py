"""Requests share what the log says, in what is sent, in what is predicted and in a trace with no text."""

import itertools
import operator
import random
from collections import Counter

import pytest

from servefit.load.config.errors import RunFailed
from servefit.load.config.workload import Workload
from servefit.load.traffic import pool
from servefit.load.traffic.maker import PromptMaker
from servefit.load.traffic.scan import scan
from servefit.load.traffic.selection import Selection
from servefit.load.traffic.stream import traffic_of
from servefit.load.traffic.summary import trace_lines
from servefit.load.traffic.words import WORDS
from tests.load.traffic.logs import count_words, said, unmarked_chat

KEYS = ("timestamp", "session_id", "prompt_tokens", "cached_tokens", "output_tokens")


def trace(*rows):
    return [dict(zip(KEYS, (at, *row, 5), strict=True)) for at, row in enumerate(rows)]


def shared_start(one, other):
    return sum(itertools.takewhile(bool, map(operator.eq, one, other)))


def hits(sequences):
    """How much of each a cache of all the earlier ones holds."""
    return [
        max((shared_start(each, earlier) for earlier in sequences[:at]), default=0)
        for at, each in enumerate(sequences)
    ]


def words_of(prompt):
    return [
        word for each in prompt.messages or [said("user", prompt.text)] for word in each["content"].split()
    ]


def tokens_of(request):
    shared = [(piece, at) for piece, size in request.prefixes for at in range(size)]
    return shared + [(random.random(), 0)] * (request.prompt_tokens - len(shared))


def predicted(loaded):
    return [request for each in traffic_of(loaded.workload, loaded.path).replay() for request in each]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (
            [("a", 400, 0), ("b", 300, 0), ("a", 500, 384), ("a", 700, 496), ("a", 800, 100)],
            [0, 0, 384, 496, 100],
        ),
        (
            [("a", 400, 200), ("b", 300, 200), ("b", 500, 300), ("a", 450, 400), ("", 250, 200)],
            [0, 200, 300, 400, 200],
        ),
        ([("", 400, 0), ("", 300, 128), ("", 300, 0), ("", 500, 128)], [0, 128, 0, 128]),
        ([("a", 400, None), ("a", 500, None), ("a", 200, None), ("b", 600, None)], [0, 400, 0, 0]),
        ([("a", 400, 0), ("a", 500, 420), ("a", 600, 0)], [0, 400, 0]),
    ],
    ids=["history", "a common prefix", "no sessions", "no cached tokens", "a cached reply"],
)
@pytest.mark.parametrize("order", [1, -1], ids=["oldest first", "newest first"])
def test_sessions_share_their_cached_tokens(load, rows, expected, order):
    loaded = load(trace(*rows)[::order], replay=True)
    assert hits(list(map(words_of, loaded.sent))) == pytest.approx(
        expected, abs=2
    )  # words may match by chance
    assert hits(list(map(tokens_of, predicted(loaded)))) == expected
    assert [prompt.session for prompt in loaded.sent] == [row[0] for row in rows]
    assert traffic_of(loaded.workload, loaded.path).means.reusable_tokens == sum(expected) / len(rows)


def conversations(sessions=6, turns=4, words=150):
    rng = random.Random(0)

    def text():
        return " ".join(rng.choices([word for word in WORDS if len(word) == 3], k=words))

    system = said("system", text())
    histories = [[system] for _ in range(sessions)]
    for at, (_, number) in enumerate(itertools.product(range(turns), range(sessions))):
        histories[number].append(said("user", text()))
        request = {"model": "m", "messages": list(histories[number])}
        yield {
            "timestamp": 1772442000 + at,
            "session_id": f"ann{number}@example.com",
            "request": request,
            "output_tokens": 9,
        }
        histories[number].append(said("assistant", text()))


def test_repeated_history_is_held_once_and_sent_whole(load):
    records = list(conversations(turns=12))
    loaded = load(records, replay=True)
    assert [unmarked_chat(prompt.messages) for prompt in loaded.sent] == [
        each["request"]["messages"] for each in records
    ]
    assert loaded.pool.size_bytes < loaded.path.stat().st_size / 5


def test_a_long_message_is_sent_whole_and_its_start_is_shared(load):
    start = "A long\ttemplate, with é and\n\nno end. " * 200 + "字" * 900
    records = [{"timestamp": at, "prompt": f"{start}{at}"} for at in range(20)]
    loaded = load(records)
    assert [prompt.text.split(" ", 6)[6] for prompt in loaded.sent] == [each["prompt"] for each in records]
    assert 0.8 < loaded.summary["reusable_share"] < 0.95


def test_texts_that_part_anywhere_are_sent_whole_and_predicted_to_a_chunk(load):
    rng, texts = random.Random(1), [[]]
    for _ in range(60):
        start = rng.choice(texts)[: rng.randrange(1500)]
        texts.append(start + rng.choices([word for word in WORDS if len(word) == 3], k=rng.randrange(1, 600)))
    loaded = load([{"timestamp": at, "prompt": " ".join(words)} for at, words in enumerate(texts[1:])])
    assert [words_of(prompt)[6:] for prompt in loaded.sent] == texts[1:]
    missed = map(operator.sub, hits(texts[1:]), hits(list(map(tokens_of, predicted(loaded)))))
    assert all(-12 <= tokens <= 130 for tokens in missed)


def test_a_trace_has_no_text_and_stands_for_its_log(load):
    log = load(list(conversations()), replay=True)
    lines = b"".join(trace_lines(Selection(scan(log.workload.prompts, log.path, None, True), log.workload)))
    assert b"ann" not in lines and not set(lines.decode().split()) & set(WORDS)
    copy = load(lines, "trace.jsonl", replay=True)
    assert copy.times == log.times and not copy.report.notes
    same = ("requests", "sessions", "prompt_tokens", "output_tokens", "reusable_share", "by_hour", "models")
    assert [copy.summary[key] for key in same] == [log.summary[key] for key in same]
    expected = hits(list(map(tokens_of, predicted(log))))
    assert hits(list(map(tokens_of, predicted(copy)))) == expected
    for loaded in log, copy:
        assert hits(list(map(words_of, loaded.sent))) == pytest.approx(expected, abs=14)
        next_stage = words_of(loaded.maker(stage=1).make())
        assert hits([words_of(loaded.first), next_stage])[1] == pytest.approx(150, abs=8)


def test_a_sample_keeps_conversations_whole(load):
    loaded = load(list(conversations()), workload={"maxNumPrompts": 8})
    assert list(Counter(prompt.session for prompt in loaded.sent).values()) == [4, 4]


def test_the_prediction_reads_the_lengths_that_are_sent():
    lengths = {"promptTokens": {"min": 9, "max": 99}, "outputTokens": {"max": 50}, "sharedPrefixTokens": 7}
    workload = Workload.model_validate({"prompts": lengths | {"models": "a=3,b"}, "turns": 3})
    maker, sent = PromptMaker(workload, pool.build_pool(workload, count_words, 4)[0], 4, 0), []
    for _ in range(200):
        sent.append(maker.make())
        while sent[-1].later:
            sent.append(maker.follow(sent[-1], "x", sent[-1].output_tokens))
    requests = itertools.chain.from_iterable(itertools.islice(traffic_of(workload).conversations(4), 200))
    assert [(each.prompt_tokens, each.output_tokens, each.turn, each.model) for each in requests] == [
        (each.tokens, each.output_tokens, each.turn, each.model) for each in sent
    ]
    assert set(Counter((each.session, each.model) for each in sent).values()) == {3}
    assert sum(each.model == "a" for each in sent) / len(sent) == pytest.approx(0.75, abs=0.08)


def test_a_logged_session_stays_with_one_model_of_a_mix(load):
    loaded = load(list(conversations(sessions=20, words=3)), prompts={"models": ["a", "b"]})
    sent = loaded.make(40, worker=0, workers=3) + loaded.make(40, worker=1, workers=3)
    assert len({(each.session, each.model) for each in sent}) == 20
    assert {each.model for each in sent} == {"a", "b"}


DAY = [
    {"timestamp": f"2026-03-02T{hour:02}:{minute:02}:30+01:00", "isl": hour + 1, "osl": 1}
    for hour in range(24)
    for minute in range(0, 60, 1 if hour == 14 else 20)
]


@pytest.mark.parametrize(
    ("window", "hour", "requests"),
    [
        ({"busiest": "10m"}, 14, 10),
        ({"start": "9h", "end": "10h"}, 9, 3),
        ({"start": "09:00", "end": "10:00"}, 9, 3),
        ({"start": "2026-03-02 09:00", "end": "2026-03-02T09:00:00Z"}, 9, 3),
        ({"start": "9h", "end": "2026-03-02 09:00:00 +0000 UTC"}, 9, 3),  # as Pulumi passes on a date
        ({"start": "15h", "busiest": "30m"}, 15, 2),
    ],
)
def test_a_window_is_replayed_from_its_first_request(load, window, hour, requests):
    loaded = load(DAY, prompts=window, replay=True)
    assert (loaded.lengths, loaded.times[0]) == ([(hour + 1, 1)] * requests, 0)
    assert loaded.report.filtered == {"outside the window": len(DAY) - requests}
    assert traffic_of(loaded.workload, loaded.path).size == requests


@pytest.mark.parametrize(
    ("start", "cause"), [("2026-03-04", "no request"), ("9", "unit"), ("teatime", "no date")]
)
def test_a_window_that_cannot_be_found(load, start, cause):
    with pytest.raises(RunFailed, match=cause):
        load(DAY, prompts={"start": start})


def test_a_file_is_read_once_for_any_number_of_plans(load, monkeypatch, tmp_path):
    loaded, scans = load(DAY), []
    monkeypatch.setenv("SERVEFIT_LOG_CACHE", str(tmp_path))
    monkeypatch.setattr(pool, "scan", lambda *given: scans.append(given) or scan(*given))
    for changes in {}, {"turns": 2}, {"max_prompt_len": 5}:
        traffic_of(loaded.workload.model_copy(update=changes), loaded.path)
        pool._known_logs.clear()  # as in the next process
    assert len(scans) == 1
    assert traffic_of(load(DAY[:3]).workload, loaded.path).size == 3
