"""Embeddings, first answers and filtered files, through the verdict, the comparison and the gate."""

import pytest

from servefit.report import export
from servefit.report.gate import Rules, judge
from servefit.report.page import comparison_page, report_page
from servefit.report.ranking import rank
from servefit.report.recommendation import reasons
from servefit.report.verdict import verdict_lines
from tests.report.results import reading_of, stage, times


def embedding(name, tokens_per_s):
    throughput = {"prompt_tokens_per_s": tokens_per_s, "requests_per_s": tokens_per_s / 1000}
    stages = [stage(8, 0, 100, throughput=throughput, ttft_ms={}, tpot_ms={})]
    run = {"protocol": "openai-embeddings", "streamed": False, "id": name}
    return reading_of(name, stages, slo={"latencyP95": "5s"}, workload={"batchSize": 8}, **run)


def test_an_embedding_server_is_priced_ranked_and_gated_by_its_input_tokens():
    slow, fast = embedding("slow", 25_000), embedding("fast", 50_000)
    assert verdict_lines(slow.result)[1].startswith("Cost: $0.010 per million input tokens")
    ranking = rank([slow, fast])
    first = export.comparison(ranking)["runs"][0]
    assert (first["name"], first["priced_tokens"]) == ("fast", "input")
    assert first["usd_per_million_tokens"] == pytest.approx(0.005)
    assert judge(slow, Rules(fast)).failures == [
        "Capacity fell by 50.0%, from 50,000.0 to 25,000.0 input tokens/s."
    ]
    for page in (report_page(slow), comparison_page(ranking)):
        assert "per million input tokens" in page
        assert "in batches of 8" in page
        assert "output tokens" not in page


def test_a_first_answer_target_is_drawn_and_gated():
    def reasoning(p95):
        stages = [
            stage(8, 250, 100, first_answer_ms=times(p95)),
            stage(32, 300, 100, first_answer_ms=times(9000)),
        ]
        return reading_of("a", stages, slo={"firstAnswerP95": "5s"}, id=str(p95))

    page = report_page(reasoning(2000))
    assert "p95 target, 5,000 ms" in page
    assert 'bad">9,000<' in page
    assert (
        judge(reasoning(4000), Rules(reasoning(2000)))
        .failures[0]
        .startswith("At 8 users, firstAnswerP95 rose")
    )


def test_prompts_that_were_left_out_follow_the_headline_everywhere():
    prompts = {"source": "chat.jsonl", "read": 100, "used": 40, "filtered": {"too long": 60}}
    loaded = reading_of("a", prompts=prompts)
    line = verdict_lines(loaded.result)[1]
    assert line.startswith("Left out: 60% of the file's 100 prompts")
    assert reasons(rank([loaded]))[0] == line
    assert '<p class="banner">Left out: 60%' in report_page(loaded)
