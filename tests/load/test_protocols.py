"""Whole runs against a server of each protocol."""

import pytest

from servefit.load.config.protocols import PROTOCOLS, unsupported_options
from servefit.load.config.workload import Workload
from tests.load.runs import requests
from tests.load.servers import MODEL, SERVERS, Refused, openai, refusing, serving

SAX = {"saxModel": "/sax/test/tiny"}
BEAMS = {"useBeamSearch": True, "bestOf": 3}


@pytest.fixture
def speak(start, tokenizer):
    def run(protocol, **workload):
        workload |= SAX if protocol == "sax" else {}
        with serving(SERVERS[protocol]) as server:
            settings = requests(4, tokenizer=tokenizer, **workload)
            result = start(server.url, settings, target={"protocol": protocol, "model": MODEL}).result()
        return result.stages[0], server.bodies[0]

    return run


def test_every_protocol_has_a_server():
    assert SERVERS.keys() == PROTOCOLS.keys() - {"openai-embeddings"}  # which writes no tokens


@pytest.mark.parametrize(
    ("protocol", "stream"),
    [(name, stream) for name in SERVERS for stream in (True, False) if name != "sax" or not stream],
)
def test_tokens_are_counted(speak, protocol, stream):
    stage, _ = speak(protocol, stream=stream)
    assert (stage.requests.succeeded, stage.output_tokens, stage.prompt_tokens) == (4, 4 * 5, 4 * 12)
    assert stage.token_source == ("tokenizer" if protocol in ("triton", "sax", "vllm-generate") else "server")
    assert (stage.ttft_ms.count, stage.itl_ms.count) == ((4, 4 * 4) if stream else (0, 0))
    assert (stage.latency_ms.count, stage.failures) == (4, [])


@pytest.mark.parametrize(
    ("protocol", "options", "sent", "tokens"),
    [
        ("openai-chat", BEAMS, {"use_beam_search": True, "n": 3}, 5),  # of the 15 in all beams
        ("openai-completions", BEAMS, {"use_beam_search": True, "n": 3}, 5),
        ("tgi", {"bestOf": 2}, {"best_of": 2}, 5),
        ("triton", BEAMS, {"beam_width": 3, "min_tokens": 5}, 5),
        ("sax", BEAMS, {"use_beam_search": True, "best_of": 3, "model": "/sax/test/tiny"}, 5),
        ("vllm-generate", BEAMS, {"use_beam_search": True, "best_of": 3, "ignore_eos": True}, 5),
        ("vllm-generate", {"bestOf": 2}, {"best_of": 2, "stream": False}, 5),
    ],
)
def test_decoding_options_reach_the_server(speak, protocol, options, sent, tokens):
    stage, body = speak(protocol, **options)
    assert sent.items() <= body.get("parameters", body).items()
    assert (stage.requests.succeeded, stage.output_tokens) == (4, 4 * tokens)


def test_the_length_limits_set_synthetic_lengths_and_eos_can_be_left_on(speak):
    stage, body = speak("openai-completions", prompts={"ignoreEos": False}, maxPromptLen=20, maxOutputLen=7)
    assert (stage.prompt_tokens, stage.output_tokens, "ignore_eos" in body) == (4 * 20, 4 * 7, False)


@pytest.mark.parametrize(
    ("protocol", "engine", "workload", "keys"),
    [
        ("openai-chat", "vllm", {"bestOf": 2}, ["bestOf"]),
        ("openai-chat", "vllm", BEAMS, []),
        ("openai-chat", "llama.cpp", BEAMS, ["useBeamSearch"]),
        ("openai-chat", "sglang", BEAMS, ["useBeamSearch"]),
        ("openai-chat", "triton", BEAMS, ["useBeamSearch"]),
        ("openai-chat", "tgi", {"prompts": {"ignoreEos": True}}, ["prompts.ignoreEos"]),
        ("openai-chat", None, {"requestType": "grpc"}, ["requestType"]),
        ("openai-chat", None, SAX, ["saxModel"]),
        (
            "openai-chat",
            None,
            {"stream": False, "slo": {"ttftP95": "1s", "latencyP95": "9s"}},
            ["slo.ttftP95"],
        ),
        ("tgi", "vllm", {}, ["protocol"]),
        ("tgi", None, BEAMS, ["useBeamSearch"]),
        ("tgi", None, {"bestOf": 2, "stream": True}, ["stream"]),
        ("triton", None, {"bestOf": 2}, ["bestOf"]),
        ("jetstream", None, {"bestOf": 2}, ["bestOf"]),
        ("sax", None, {}, ["saxModel"]),
        ("sax", None, SAX | {"stream": True}, ["stream"]),
    ],
)
def test_an_option_that_would_be_ignored_is_refused(protocol, engine, workload, keys):
    refused = unsupported_options(Workload.model_validate(workload), protocol, engine)
    assert [key for key, _ in refused] == keys


def behind_gateway(request):
    if request.headers.get("Authorization") != "Bearer sk-right":
        raise Refused(401, {"error": {"message": f"Bad key: {request.headers.get('Authorization')}"}})
    request.path = request.path.removeprefix("/openai") if request.path.startswith("/openai/") else "/"
    return openai(request)


@pytest.mark.parametrize("stream", [True, False])
def test_https_with_a_key_and_a_path_prefix(start, certificate, stream):
    env = {"SSL_CERT_FILE": certificate, "SERVEFIT_API_KEY": "sk-right\n"}
    workload = requests(6, stream=stream, prompts={"outputTokens": 3000})  # several TLS records
    with serving(behind_gateway, certificate) as server:
        result = start(f"{server.url}/openai/v1/", workload, env=env, workers=1).result()
    assert (result.run.model, result.stages[0].output_tokens) == (MODEL, 6 * 3000)
    assert (
        len({request.client_port for request in server.requests if request.body}) < 6
    )  # some were used again


def test_an_unknown_certificate_is_not_trusted(start, certificate):
    with serving(openai, certificate) as server:
        assert "SSL_CERT_FILE" in start(server.url, requests(1)).failure()
    assert server.requests == []


def test_a_key_that_the_server_echoes_is_kept_nowhere(start):
    with serving(behind_gateway) as server:
        run = start(server.url, requests(2), target={"model": MODEL}, env={"SERVEFIT_API_KEY": "sk-wrong"})
        assert run.failure().startswith("Every request failed, with http_401: Bad key: Bearer [key]")
    assert run.stored.run.status == "failed"
    assert not any("sk-wrong" in path.read_text() for path in run.out.parent.rglob("*.*"))


def test_a_protocol_without_counts_needs_a_tokenizer_before_anything_is_sent(start):
    with serving(SERVERS["triton"]) as server:
        failure = start(server.url, requests(1), target={"protocol": "triton", "model": MODEL}).failure()
    assert "name the model's tokenizer" in failure
    assert server.requests == []


def test_a_server_that_is_not_there(start):
    with refusing() as url:
        assert "cannot connect to 127.0.0.1" in start(url, requests(1)).failure()


def test_the_run_waits_for_the_health_path(start):
    def loading(request):
        if request.path != "/health":
            return openai(request)
        if len(server.requests) < 3:
            raise Refused(503, {"error": "Loading model"})
        return "ok"

    with serving(loading) as server:
        start(server.url, requests(1), target={"healthPath": "/health"}).result()
    assert [request.path for request in server.requests][:4] == ["/health"] * 3 + ["/v1/models"]


@pytest.mark.parametrize(
    ("refusal", "named", "protocol"),
    [
        ("top_p must be in (0, 1], got 2.", None, "openai-chat"),
        ("you must provide a chat template", None, "openai-completions"),
        ("top_p must be in (0, 1], got 2.", "openai-completions", "openai-completions"),
    ],
)
def test_a_stack_tests_chat_if_the_model_has_a_template(start, refusal, named, protocol):
    def answer(request):
        if "top_p" in request.body:
            raise Refused(400, {"error": {"message": refusal}})
        return SERVERS[protocol](request)

    with serving(answer) as server:
        target = {"protocol": "openai-completions", "model": MODEL, "engine": "vllm"}
        context = {"stack": {"name": "a", "provider": "local"}, "server": {"replicas": 2}}
        result = start(server.url, requests(2, protocol=named), target=target, context=context).result()
    assert (result.run.protocol, "messages" in server.bodies[-1]) == (protocol, protocol == "openai-chat")
    notes = " ".join(result.verdict.notes)
    assert ("chat template" in notes) == ("chat template" in refusal)
    assert "metrics were not read" in notes
