import pytest

from servefit.cli.main import main


@pytest.fixture
def report(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)

    def run(words):
        status = main(["report", *words.split()])
        return status, *capsys.readouterr()

    return run
