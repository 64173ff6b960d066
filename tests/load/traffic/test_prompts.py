import json
import statistics
from collections import Counter

import pytest

from servefit.load.config.errors import RunFailed
from servefit.load.config.workload import Workload
from servefit.load.traffic.maker import PromptMaker
from servefit.load.traffic.pool import build_pool
from servefit.load.traffic.tokenizer import load_tokenizer
from tests.load.runs import requests
from tests.load.servers import openai, serving


def count_words(text):
    return len(text.split())


def make(workload, number, count=count_words, **place):
    workload = Workload.model_validate(workload)
    pool, report = build_pool(workload, count, 1)
    maker = PromptMaker(workload, pool, 1, 0, **place)
    return [maker.make() for _ in range(number)], report


def test_lengths_are_exact_because_only_words_of_one_token_are_used():
    def count(text):
        return sum(1 + (len(word) > 4) for word in text.split())

    prompts, report = make({"prompts": {"promptTokens": {"min": 1, "max": 40}}}, 400, count)
    assert [count(prompt.text) for prompt in prompts] == [prompt.tokens for prompt in prompts]
    assert {prompt.tokens for prompt in prompts} == set(range(1, 41))
    assert report.exact_lengths
    assert not make({}, 0, count=None)[1].exact_lengths


@pytest.mark.parametrize("distribution", ["normal", "lognormal"])
def test_a_distribution_has_its_mean_and_deviation_within_its_bounds(distribution):
    length = {"min": 20, "max": 900, "distribution": distribution, "mean": 200, "stddev": 50}
    drawn = [prompt.tokens for prompt in make({"prompts": {"promptTokens": length}}, 1000)[0]]
    assert (statistics.mean(drawn), statistics.stdev(drawn)) == pytest.approx((200, 50), rel=0.03)
    assert 20 <= min(drawn) < max(drawn) <= 900


def test_a_shared_prefix_is_the_same_on_every_worker_and_the_rest_is_not():
    workload = {"prompts": {"promptTokens": 10, "sharedPrefixTokens": 30}}
    prompts = [prompt for worker in (0, 1) for prompt in make(workload, 5, worker=worker, workers=2)[0]]
    assert len({tuple(prompt.text.split()[:30]) for prompt in prompts}) == 1
    assert len({tuple(prompt.text.split()[30:36]) for prompt in prompts}) == 10
    assert {(prompt.tokens, count_words(prompt.text)) for prompt in prompts} == {(40, 40)}


@pytest.fixture
def file(tmp_path):
    records = [{"prompt": f"question {number}", "response": "word " * number} for number in range(1, 21)]
    records += [{"prompt": "long " * 9}] * 3 + [{"prompt": " "}]
    (path := tmp_path / "prompts.jsonl").write_text("\n".join(map(json.dumps, records)))
    return str(path)


def test_workers_use_a_files_prompts_equally_often_and_ask_for_their_replies_lengths(file):
    workload = {"prompts": {"file": file}, "maxPromptLen": 8, "maxOutputLen": 15}
    prompts = [prompt for worker in range(3) for prompt in make(workload, 20, worker=worker, workers=3)[0]]
    asked = Counter((int(prompt.text.split()[-1]), prompt.output_tokens) for prompt in prompts)
    assert asked == {(number, min(number, 15)): 3 for number in range(1, 21)}
    assert len({prompt.text for prompt in prompts}) == 60


def test_a_run_says_how_many_prompts_were_left_out_and_why(start, file, tokenizer):
    workload = requests(10, prompts={"file": file}, maxPromptLen=8, maxNumPrompts=5, tokenizer=tokenizer)
    with serving(openai) as server:
        result = start(server.url, workload).result()
    assert len({body["messages"][0]["content"].split()[-1] for body in server.bodies}) == 5
    assert result.verdict.notes[0] == (
        "5 of the file's 24 prompts were used; left out: "
        "1 with no prompt, 3 longer than maxPromptLen (8 tokens), 15 beyond maxNumPrompts (5)."
    )


def test_a_file_with_nothing_left_to_send(file):
    with pytest.raises(RunFailed, match=r"has no prompt to send: .* 23 longer than maxPromptLen"):
        make({"prompts": {"file": file}, "maxPromptLen": 1}, 1)


def test_a_prompt_file_at_an_object_store_url(file):
    assert make({"prompts": {"file": f"file://{file}"}}, 0)[1].used == 23
    with pytest.raises(RunFailed, match=r"Cannot read file://.*absent"):
        make({"prompts": {"file": f"file://{file}.absent.txt"}}, 0)


@pytest.mark.parametrize("name", ["absent.json", "prompts.jsonl", ""])
def test_a_tokenizer_that_cannot_be_loaded(file, tmp_path, name):
    with pytest.raises(RunFailed, match=r"Cannot load the tokenizer .* Give a tokenizer\.json"):
        load_tokenizer(str(tmp_path / name))
