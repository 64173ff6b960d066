"""The releases that today's code must stay compatible with."""

import subprocess
from pathlib import Path

import pytest

from tests.stacks import ROOT

RECORDS = Path(__file__).parent / "records"
COMMITS = sorted(folder.name for folder in RECORDS.glob("*"))
PRODUCT = ("Pulumi.yaml", "__main__.py", "components", "servefit", "stacks")
# What CHANGELOG.md tells users to change in their programs, and the names that go with it.
UPGRADE_STEPS = {"plan=plan, site=None": "args=plan", "plan, None, opts": "plan, opts"}
REMOVED_NAMES = r"Site(\(.*)?|(InferenceServer|LoadTest)\((plan|rest)=\)|\w+\(site=\)"

each_release = pytest.mark.parametrize("commit", COMMITS)


def cases_of(commit):
    """Stack files and programs. Beside each lies the record of what the release made of it."""
    return sorted(file for file in (RECORDS / commit / "cases").iterdir() if file.suffix in (".yaml", ".py"))


def upgraded(program, folder):
    """Writes a copy of a user's program with the changelog's steps taken."""
    text = program.read_text()
    for old, new in UPGRADE_STEPS.items():
        text = text.replace(old, new)
    (folder / program.name).write_text(text)
    return folder / program.name


def unpack(commit, folder):
    """Writes the release's project into `folder`."""
    archive = subprocess.run(["git", "archive", commit, *PRODUCT], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this clone lacks the release {commit}. Run `git fetch --unshallow`.")
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder
