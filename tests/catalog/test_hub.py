"""The Hugging Face tests run the real client against a loopback server that answers as the Hub does."""

import json
import socket
import subprocess
import sys

import pytest

from servefit.catalog import ModelError, hub, read_model
from tests.catalog.fake_hub import CONFIG, DOCUMENTS, GIB, SHARDS, TOKEN

# The client reads its endpoint on import, so it gets a process of its own.
READER = """
import json, sys
from servefit.catalog import ModelError, read_model
for arguments in json.loads(sys.argv[1]):
    try:
        model = read_model(*arguments)
        print(f"{model.weights_gib} GiB, gated {model.gated}")
    except ModelError as error:
        print(error)
"""


def ask(port, home, *calls):
    environment = {
        "HF_ENDPOINT": f"http://127.0.0.1:{port}",
        "HF_HOME": str(home),
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }
    command = [sys.executable, "-B", "-c", READER, json.dumps(calls)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert TOKEN not in done.stdout + done.stderr
    return done.stdout.splitlines()


def test_a_repo_is_sized_without_its_weights(server, tmp_path):
    answers = ask(server.server_port, tmp_path, ["org/open"], ["org/gated", f"{TOKEN}\n"])
    assert answers == ["15.0 GiB, gated False", "15.0 GiB, gated True"]
    downloads = {
        path.rpartition("/")[2] for method, path in server.seen if method == "GET" and "/resolve/" in path
    }
    assert downloads == set(DOCUMENTS)


def test_each_failure_says_which_it_is(server, tmp_path):
    calls = {
        "is gated. Accept its terms": ["org/gated"],
        "is gated": ["org/gated", f"{TOKEN}_expired"],
        "was not found": ["org/missing", TOKEN],
        "has no revision nope": ["org/open", None, "nope"],
        "unreachable (HTTP 503)": ["org/down", TOKEN],
    }
    for cause, answer in zip(calls, ask(server.server_port, tmp_path, *calls.values()), strict=True):
        assert cause in answer


def test_a_refused_connection_is_unreachable(tmp_path):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        (answer,) = ask(silent.getsockname()[1], tmp_path, ["org/open", TOKEN])
    assert "Hugging Face is unreachable" in answer


@pytest.fixture
def folder(tmp_path):
    for name, document in DOCUMENTS.items():
        (tmp_path / name).write_text(json.dumps(document))
    return tmp_path


def sparse(path, size):
    with path.open("wb") as file:
        file.truncate(size)


def test_shards_count_before_the_stated_total(folder):
    assert read_model(folder).weights_gib == 30
    for name, size in SHARDS.items():
        sparse(folder / name, size)
    assert read_model(folder).weights_gib == 15


def test_one_file_needs_no_index(folder):
    (folder / "model.safetensors.index.json").unlink()
    with pytest.raises(ModelError, match=r"size of .* is unknown"):
        read_model(folder)
    sparse(folder / "model.safetensors", 15 * GIB)
    assert read_model(folder).weights_gib == 15


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_reads_the_same(folder, encoding):
    clean = read_model(folder)
    (folder / "config.json").write_text(json.dumps(CONFIG, indent=2), encoding=encoding, newline="\r\n")
    assert read_model(folder) == clean


@pytest.mark.parametrize(
    ("content", "cause"),
    [("", "not valid JSON"), ("[" * 10**5, "not valid JSON"), ("[]", "not a JSON object")],
    ids=["empty", "deep", "list"],
)
def test_a_broken_config_is_named(folder, content, cause):
    (folder / "config.json").write_text(content)
    with pytest.raises(ModelError, match=f"config.json of .* is {cause}"):
        read_model(folder)


def test_a_huge_config_is_not_read(folder):
    sparse(folder / "config.json", hub.MAX_JSON_BYTES + 1)
    with pytest.raises(ModelError, match="over 128 MiB"):
        read_model(folder)


def test_a_wrong_path_is_explained(folder):
    (folder / "empty").mkdir()
    causes = {"config.json": "is a file", "absent": "neither a folder nor", "empty": "no config.json"}
    for name, cause in causes.items():
        with pytest.raises(ModelError, match=cause):
            read_model(folder / name)
