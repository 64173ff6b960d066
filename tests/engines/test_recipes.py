"""vLLM's official recipes, through `servefit fit`.

recipes.csv holds the launches of https://github.com/vllm-project/recipes at commit 8959cf6 for the catalog's
models. scripts/record_recipes.py writes all but the `outcome`, which was set by reading each error.
"""

import csv
import json
import shlex
from pathlib import Path

import pytest

from servefit.catalog import ModelError
from servefit.cli.main import main
from servefit.engines import model_files

with Path(__file__).with_name("recipes.csv").open(newline="") as file:
    ROWS = list(csv.DictReader(file))
# For each outcome, the codes of its errors and a word that they name.
OUTCOMES = {
    "needs-draft-files": ({"flag-not-estimated"}, "no network"),  # these tests cannot read Hugging Face
    "dspark": ({"flag-not-estimated"}, "dspark"),
    "dflash": ({"flag-not-estimated"}, "dflash"),
    "context-parallel": ({"flag-not-estimated"}, "--decode-context-parallel-size"),
    "config-file": ({"flag-not-estimated"}, "--config"),
    "not-in-vllm-0.35": ({"flag-rejected"}, "0.35"),
}


@pytest.fixture
def fit(monkeypatch, capsys):
    def offline(*arguments):
        raise ModelError("no network")

    def run(row):
        for name in ("read_model", "read_checkpoint"):
            monkeypatch.setattr(model_files, name, offline)
        if row["env"]:
            monkeypatch.setenv(*row["env"].split("="))
        where = ["--gpu", row["gpu"], "--gpus", row["gpus"], "--json"]
        status = main(["fit", row["model"], *where, *shlex.split(row["flags"])])
        return status, json.loads(capsys.readouterr().out)["problems"]

    return run


def rows(fitting):
    chosen = [row for row in ROWS if (row["outcome"] == "fits") == fitting]
    return pytest.mark.parametrize("row", chosen, ids=[f"{row['recipe']}-{row['gpu']}" for row in chosen])


@rows(fitting=True)
def test_a_recipe_fits_its_gpus(row, fit):
    assert fit(row) == (0, [])


@rows(fitting=False)
def test_each_other_recipe_stops_for_its_known_reason(row, fit):
    status, problems = fit(row)
    outcomes = [OUTCOMES[name] for name in row["outcome"].split()]
    assert (status, {each["code"] for each in problems}) == (
        2,
        set().union(*(codes for codes, _ in outcomes)),
    )
    assert all(word in str(problems) for _, word in outcomes)
