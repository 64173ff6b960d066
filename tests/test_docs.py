"""The manual's links lead somewhere, and its examples work."""

import gzip
import re
import shutil

import pytest
import yaml

from servefit.cli.main import main
from servefit.testing import aks, gke
from tests.buckets import fill_buckets
from tests.stacks import H100, LOAD_TEST, ROOT, config_of

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def examples(language):
    """Each with its page and line as the test's id."""
    return [
        pytest.param(block[2], id=f"{page.name}:{block.string.count(chr(10), 0, block.start()) + 1}")
        for page in PAGES
        for block in CODE.finditer(page.read_text(encoding="utf-8"))
        if block[1] == language
    ]


def prose(page):
    return CODE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    titles = re.findall("^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def broken_links(page):
    for link in re.findall(r"\]\((?!https://)(.*?)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_and_every_named_file_exists(page):
    assert list(broken_links(page)) == []
    named = re.findall(r"`((?:servefit|components|examples|scripts|tests)/[a-z0-9_./-]*)`", prose(page))
    assert [path for path in named if not (ROOT / path).exists()] == []


def test_a_broken_link_is_found(tmp_path):
    (page := tmp_path / "a.md").write_text("# `A` b's\n[](#a-bs) [](a.md#c) [](b.md)")
    assert list(broken_links(page)) == ["a.md#c", "b.md"]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in prose(PAGES[0])] == []


@pytest.mark.parametrize("code", examples("python"))
def test_a_python_example_runs(code, tmp_path, monkeypatch):
    if "def test_" in code:
        (tmp_path / "__main__.py").write_text(examples("python")[0].values[0])
        monkeypatch.chdir(tmp_path)
        exec(code, names := {})
        for name in re.findall(r"def (test_\w+)", code):
            names[name]()
        return
    run = aks.run if "components.aks" in code else gke.run
    config = config_of(loadTest=LOAD_TEST) if "plan_stack()" in code else {}
    for preview in (True, False):
        program = run(config, main=lambda: exec(code, {}), preview=preview)
        assert program.error is None
        assert any(each.type.startswith("servefit") for each in program.resources)


@pytest.mark.parametrize("text", [each for each in examples("yaml") if "servefit:" in each.values[0]])
def test_a_stack_example_passes_the_check(text, tmp_path, monkeypatch, capsys, with_gpus):
    """An example that shows only some sections gets the others from a stack on GKE."""
    with_gpus(H100)
    fill_buckets(monkeypatch)
    monkeypatch.setenv("HOME", str(tmp_path))
    shutil.copytree(ROOT / "components/templates/load-test", tmp_path / "my-templates")
    (tmp_path / "requests.jsonl.gz").write_bytes(gzip.compress(b'{"prompt": "Hello"}'))
    written = yaml.safe_load(text)
    around = {
        "gcp:project": "my-project",
        "servefit:cluster": {"provider": "gke", "location": "us-central1-a"},
        "servefit:resource": {"instanceType": "g2-standard-48"},
        "servefit:inference": {"preset": "qwen2.5-7b-instruct"},
        "servefit:loadTest": {},
    }
    stack = written if "config" in written else {"config": around | written}
    (tmp_path / "Pulumi.example.yaml").write_text(yaml.safe_dump(stack))
    monkeypatch.chdir(tmp_path)
    assert main(["check", "Pulumi.example.yaml"]) == 0, capsys.readouterr()
