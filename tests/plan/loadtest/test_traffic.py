"""What the plan settles about the traffic, and the errors that it finds before anything is created."""

import json

import pytest

from servefit.load.config.cluster import JobSettings
from tests.stacks import LOAD_TEST, codes_of, config_of, errors_in, plan_of, problems_in, warnings_in

LOGGED = {"messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]}
TRACE = [{"timestamp": at, "input_length": 20, "output_length": 2} for at in (100, 7300)]


def config_with(folder, rows, **test):
    (folder / "file.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return config_of(loadTest=LOAD_TEST | {"prompts": {"file": "file.jsonl"}} | test)


def test_whole_requests_and_conversations_are_sent_as_chat(tmp_path):
    for config in (config_with(tmp_path, [LOGGED]), config_of(loadTest=LOAD_TEST | {"turns": 2})):
        assert plan_of(config, root=tmp_path).run.settings.protocol == "openai-chat"


def test_a_protocol_that_would_lose_a_part_is_refused(tmp_path):
    config = config_with(tmp_path, [LOGGED], protocol="openai-completions")
    assert errors_in(config, root=tmp_path) == {("unsupported-request-part", "loadTest.prompts.file")}


def test_a_conversation_that_outgrows_the_context_is_refused():
    assert errors_in(config_of(loadTest=LOAD_TEST | {"turns": 7})) == {
        ("request-too-long", "loadTest.prompts")
    }
    assert plan_of(config_of(loadTest=LOAD_TEST | {"turns": 6})).run


def test_the_deadline_allows_for_the_whole_trace(tmp_path):
    prompts = {"file": "file.jsonl", "timeUnit": "s"}
    plan = plan_of(config_with(tmp_path, TRACE, prompts=prompts, stages=[{"replay": 0.5}]), root=tmp_path)
    (stage,) = JobSettings.model_validate_json(plan.job.variables["settings"]).run.workload.stages
    assert stage.duration == 14_401 and plan.run.deadline_s > 1800 + 14_400


@pytest.mark.parametrize(
    ("file", "speed"),
    [("gs://bucket/trace.csv", 1), ("file.jsonl", 0.001)],
)
def test_a_replay_without_a_bound_is_refused(tmp_path, file, speed):
    config = config_with(tmp_path, TRACE, prompts={"file": file, "timeUnit": "s"}, stages=[{"replay": speed}])
    assert errors_in(config, root=tmp_path) == {("unbounded-replay", "loadTest.stages")}


def test_an_image_is_told_only_of_the_keys_that_are_used():
    plain = plan_of(config_of(loadTest=LOAD_TEST | {"slo": {"ttftP95": "1s"}})).job.variables["settings"]
    assert not [key for key in ("turns", "thinkTime", "replay", "firstAnswer", "extraBody") if key in plain]
    extra = {"stream_options": None, "note": "{{ name }}"}
    plan = plan_of(config_of(loadTest=LOAD_TEST | {"extraBody": extra}))
    assert JobSettings.model_validate_json(plan.job.variables["settings"]).run.workload.extra_body == extra


def test_an_embedder_is_tested_for_embeddings_that_fit_its_context(tmp_path):
    sizes = {"hidden_size": 384, "intermediate_size": 1536, "num_attention_heads": 12, "num_hidden_layers": 6}
    bert = {
        "architectures": ["BertModel"],
        "model_type": "bert",
        "max_position_embeddings": 512,
        "vocab_size": 30522,
    }
    (tmp_path / "config.json").write_text(json.dumps(bert | sizes))
    (tmp_path / "model.safetensors.index.json").write_text('{"metadata": {"total_size": 90868376}}')
    model = {"preset": None, "maxModelLen": None, "model": str(tmp_path), "weightsPath": "/weights"}
    plan = plan_of(config_of(inference=model, loadTest=LOAD_TEST | {"batchSize": 8}))
    assert plan.run.settings.protocol == "openai-embeddings"
    assert "loadTest.prompts" not in warnings_in(plan)
    chat = config_of(inference=model, loadTest=LOAD_TEST | {"protocol": "openai-chat"})
    assert ("unsupported-option", "loadTest.protocol") in errors_in(chat)


DETAILS = "--enable-prompt-tokens-details"


@pytest.mark.parametrize(
    ("turns", "inference", "flags"),
    [
        (None, {}, []),
        (1, {}, []),
        (2, {}, [DETAILS]),
        (2, {"extraArgs": ["--enable_prompt_tokens_details"]}, ["--enable_prompt_tokens_details"]),
        (2, {"extraArgs": ["--no-enable-prompt-tokens-details"]}, ["--no-enable-prompt-tokens-details"]),
        (2, {"engine": "sglang"}, ["--enable-cache-report"]),
    ],
)
def test_only_a_test_of_conversations_asks_the_server_for_cached_tokens(turns, inference, flags):
    plan = plan_of(config_of(inference=inference, loadTest=LOAD_TEST | {"turns": turns}))
    assert [word for word in plan.server.record.command if word.endswith(("details", "report"))] == flags


def test_a_test_in_its_own_component_watches_the_server_as_it_was_deployed():
    alone, tested = config_of(), config_of(loadTest=LOAD_TEST | {"turns": 2})
    assert plan_of(tested, server_labels={}).server.watch == plan_of(alone).server.watch


def test_a_proxy_is_for_an_endpoint_and_its_login_is_a_secret():
    proxied = {"proxy": "http://proxy.example.com:3128/"}
    assert errors_in(config_of(loadTest=LOAD_TEST | proxied)) == {("no-effect", "loadTest.proxy")}
    stack = {"cluster": {"provider": "local"}, "inference": {"endpoint": "https://llm.example.com"}}
    assert plan_of(config_of(stack, loadTest=proxied)).run.settings.workload.proxy == proxied["proxy"][:-1]
    for url in ("http://ann:s3cret@proxy:3128", "ann:s3cret@proxy:3128", "http://ann:s3/cret@proxy:3128"):
        problem = problems_in(config_of(stack, loadTest={"proxy": url}))["loadTest.proxy"]
        assert "servefit:headers" in problem and "cret@" not in problem


ADAPTERS = {"adapters": [{"name": name, "path": f"/data/{name}", "rank": 8} for name in ("sql", "law")]}


def test_a_stack_tests_its_adapters_unless_it_says_which_models(tmp_path):
    def models(**test):
        plan = plan_of(config_of(inference=ADAPTERS, loadTest=LOAD_TEST | test), root=tmp_path)
        return plan.run.settings.workload.prompts.models, plan.run.settings.target.model

    mix, own = models()
    assert mix == {own: 1, "sql": 1, "law": 1}
    assert models(prompts={"models": {"sql": 3, own: 1}})[0] == {"sql": 3, own: 1}
    (tmp_path / "log.jsonl").write_text(json.dumps(LOGGED | {"model": "law"}))
    assert models(prompts={"file": "log.jsonl"})[0] is None
    config = config_of(inference=ADAPTERS, loadTest=LOAD_TEST | {"prompts": {"models": ["sq"]}})
    assert errors_in(config) == {("unknown-served-model", "loadTest.prompts.models")}


def test_a_replay_lasts_as_long_as_its_window(tmp_path):
    prompts = {"file": "file.jsonl", "timeUnit": "s", "start": "1h"}
    plan = plan_of(config_with(tmp_path, TRACE, prompts=prompts, stages=[{"replay": 1}]), root=tmp_path)
    assert plan.run.settings.workload.stages[0].duration == 1


def config_of_words(folder, words, **test):
    (folder / "prompts.txt").write_text("".join("sea " * count + "\n" for count in words))
    load_test = LOAD_TEST | {"prompts": {"file": "prompts.txt"}} | test
    return config_of(inference={"maxModelLen": 512}, loadTest=load_test)


@pytest.mark.parametrize(
    ("words", "test", "code"),
    [
        ([], {}, "unreadable-traffic"),
        ([50], {"maxPromptLen": 20}, "no-prompt-left"),
        ([10, 600], {}, "request-too-long"),
    ],
)
def test_a_file_that_cannot_be_sent_is_an_error(tmp_path, words, test, code):
    assert errors_in(config_of_words(tmp_path, words, **test), root=tmp_path) == {
        (code, "loadTest.prompts.file")
    }


def test_a_rare_long_prompt_is_a_warning(tmp_path):
    plan = plan_of(config_of_words(tmp_path, [10] * 200 + [600]), root=tmp_path)
    assert ("request-may-be-too-long", "loadTest.prompts.file") in codes_of(plan.warnings)


@pytest.mark.parametrize(("words", "protocol"), [(10, None), (370, "openai-completions")])
def test_completions_stay_where_a_chat_template_may_not_fit(tmp_path, words, protocol):
    assert (
        plan_of(config_of_words(tmp_path, [words]), root=tmp_path).run.settings.workload.protocol == protocol
    )
