"""The three guides' commands work, one after the other, and print what the guides quote. Pulumi is a stand-in."""

import re
import shlex
import shutil
from pathlib import Path

from servefit.cli.main import main
from tests.runner import fake_pulumi
from tests.stacks import ROOT

GUIDES = [ROOT / "docs" / name for name in ("recommendation.md", "finalists.md", "production.md")]
CONSOLE = re.compile(r"^```console\n(.*?)^```", re.DOTALL | re.MULTILINE)


def sessions(page):
    """Returns each command of a page's console blocks, with the lines of output that follow it."""
    found = []
    for block in CONSOLE.findall(page.read_text(encoding="utf-8")):
        for line in block.replace("\\\n", "").splitlines():
            if line.startswith("$ "):
                found.append((shlex.split(line[2:]), []))
            elif line not in ("", "..."):
                found[-1][1].append(line)
    return found


def expanded(word):
    return sorted(map(str, Path().glob(word))) if "*" in word else [word]


def test_the_guides_lead_from_a_log_to_a_production_stack(tmp_path, monkeypatch, capsys):
    pulumi = fake_pulumi.install(tmp_path, monkeypatch)
    shutil.copytree(ROOT / "examples/day", tmp_path / "examples/day")
    for page in GUIDES:
        assert sessions(page)
        for (program, *words), quoted in sessions(page):
            assert program == "servefit"
            arguments = [path for word in words for path in expanded(word)]
            status, printed = main(arguments), capsys.readouterr()
            assert status == 0, (arguments, printed)
            assert [line for line in quoted if line not in printed.out.splitlines()] == [], printed.out
    assert [plan.compute.count for plan in pulumi.plans] == [1, 1, 1]
    assert pulumi.changing_calls[-1] == "destroy chat"
    assert "autoscale" in (tmp_path / "stacks/Pulumi.production.yaml").read_text()


def test_the_readme_quotes_the_first_guides_answer():
    command, quoted = sessions(ROOT / "README.md")[0]
    (in_guide,) = [lines for words, lines in sessions(GUIDES[0]) if words[: len(command)] == command]
    assert quoted and set(quoted) <= set(in_guide)
