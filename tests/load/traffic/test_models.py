"""Which model a request names, and which session, as a server sees them."""

import pytest

from tests.load.runs import requests
from tests.load.servers import MODEL, openai, serving
from tests.load.traffic.logs import write

ROWS = [("ann lee\r\n", "sql"), ("bob", "gpt-4o"), (None, MODEL)]


def with_adapter(request):
    if request.path == "/v1/models":
        return {"data": [{"id": MODEL}, {"id": "sql"}]}
    return openai(type(request)(request.path, request.headers, request.body | {"model": MODEL}, 0))


@pytest.mark.parametrize(
    ("models", "target", "expected"),
    [
        (None, {}, ["sql", MODEL, MODEL]),
        (None, {"model": MODEL}, [MODEL] * 3),
        ("logged", {}, ["sql", "gpt-4o", MODEL]),
        (["sql"], {}, ["sql"] * 3),
    ],
)
def test_a_logged_model_is_asked_for_if_the_server_has_it(start, tmp_path, models, target, expected):
    rows = [
        {"session": name, "model": model, "isl": 9, "osl": at} for at, (name, model) in enumerate(ROWS, 1)
    ]
    prompts = {"file": str(write(tmp_path / "t.jsonl", rows)), "models": models}
    with serving(with_adapter) as server:
        result = start(server.url, requests(3, users=1, prompts=prompts), target=target).result()
    sent = sorted((each for each in server.requests if each.body), key=lambda each: each.body["max_tokens"])
    assert [each.body["model"] for each in sent] == expected
    assert [each.headers.get("X-Session-ID") for each in sent] == ["ann%20lee", "bob", None]
    assert any("sql" in note for note in result.verdict.notes)


def test_each_conversation_has_one_id(start):
    with serving(openai) as server:
        start(server.url, requests(6, users=1, turns=3)).result()
    ids = [each.headers["X-Session-ID"] for each in server.requests if each.body]
    assert ids == [ids[0]] * 3 + [ids[3]] * 3 and ids[0] != ids[3]
