import json
import shlex

import pytest

from servefit.cli.main import main


@pytest.fixture
def fit(capsys, tmp_path, monkeypatch):
    """Runs `servefit fit` in a new project, and returns its exit status with its JSON or its text."""
    main(["init", str(tmp_path)])
    capsys.readouterr()
    monkeypatch.chdir(tmp_path)

    def run(words):
        try:
            status = main(["fit", *shlex.split(words)])
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        return status, json.loads(out, parse_constant=pytest.fail) if "--json" in words else out + err

    return run
