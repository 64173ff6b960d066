"""The Pulumi project around the current folder: its stack files, and Pulumi's view of its stacks."""

import contextlib
import functools
import itertools
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from pulumi import automation

from servefit.load.config.prompts import LOG_CACHE_VARIABLE
from servefit.plan import Plan, Stack, make_plan
from servefit.plan.deployed import Deployed
from servefit.problems import InputError, did_you_mean
from servefit.report.text import plain
from servefit.runner.command import ShieldedCommand
from servefit.runner.state import State
from servefit.runner.variants import Variant, changes_for
from servefit.spec.stack import Spec
from servefit.stackfile.config import parse_config, provider_config
from servefit.stackfile.file import read_stack_file
from servefit.stackfile.project import ProjectFile, find_project

# The stack's own errors after a resource has failed. They may be listed before that resource's.
AFTERMATH = re.compile(
    "error: ((update|preview|destroy) failed|Resource monitor has terminated.*|.*rogram exited with non-zero.*)"
)


class _Workspace(automation.LocalWorkspace):
    """Leaves the user's selected stack alone: their next `pulumi destroy` must not hit another."""

    def select_stack(self, stack_name: str) -> None:
        pass  # every later command names its stack


class Project:
    def __init__(self, file: ProjectFile) -> None:
        self.file, self.root = file, file.root

    @classmethod
    def find(cls, folder: Path | None = None) -> "Project | None":
        file = find_project(folder or Path.cwd())
        return cls(file) if file else None

    def stack_file(self, name: str) -> Path:
        if name not in (known := self.file.stack_names):
            hint = did_you_mean(
                Path(name).name.removeprefix("Pulumi.").removesuffix(self.file.path.suffix), known
            )
            hint = hint or f" There are: {', '.join(known) or 'none'}."
            message = f"is not a stack with a file in {self.file.stacks_folder}.{hint}"
            raise InputError.at(plain(name), message, code="unknown-stack")
        return self.file.stack_file(name)

    def results_folder(self, name: str) -> Path:
        return Stack(name, root=self.root).results_folder

    def spec(self, name: str, changes: Mapping[str, str] = {}) -> Spec:
        file = read_stack_file(self.stack_file(name))
        return parse_config({**file.config, **changes}, file.secret_keys)

    def changes(self, name: str, variant: Variant, earlier: Mapping[str, str] = {}) -> dict[str, str]:
        """What turns the stack's config into that of a variant."""
        return {
            **earlier,
            **changes_for({**read_stack_file(self.stack_file(name)).config, **earlier}, variant),
        }

    def plan(self, name: str, deployed: Deployed | None = None, changes: Mapping[str, str] = {}) -> Plan:
        """Of the stack's file as it is now, with `changes` laid over its config."""
        file = read_stack_file(self.stack_file(name))
        config = {**file.config, **changes}
        others = provider_config(config)
        stack = Stack(
            name, file.project, root=self.root, provider_config=others, deployed=deployed, deploying=False
        )
        return make_plan(parse_config(config), stack)

    @functools.cached_property
    def command(self) -> ShieldedCommand:
        try:
            return ShieldedCommand()
        except FileNotFoundError:
            cause = "is not on PATH. Install it, or in a checkout use `scripts/with-tools servefit ...`."
        except (OSError, subprocess.CalledProcessError, automation.InvalidVersionError) as error:
            cause = f"cannot be used: {error}"
        raise InputError.at("pulumi", cause, code="missing-tool")

    def stack(self, name: str, env: Mapping[str, str] = {}) -> automation.Stack:
        workspace = _Workspace(str(self.root), env_vars=dict(env), pulumi_command=self.command)
        return automation.Stack.select(name, workspace)

    def state(self, name: str) -> State | None:
        """None if the backend has no such stack."""
        try:
            return State(self.stack(name).export_stack().deployment or {})
        except automation.StackNotFoundError:
            return None

    def pulumi(self, *words: str, on_output: automation.OnOutput | None = None) -> None:
        """For the flags that the Automation API lacks."""
        self.command.run(list(words), str(self.root), {}, on_output)


@contextlib.contextmanager
def logs_read_once() -> Iterator[None]:
    """Let this process and the Pulumi programs that it starts share what they read from a prompt file."""
    with tempfile.TemporaryDirectory(prefix="servefit-") as folder:
        os.environ[LOG_CACHE_VARIABLE] = folder
        try:
            yield
        finally:
            del os.environ[LOG_CACHE_VARIABLE]


def cause_of(error: automation.CommandError) -> str:
    """Pulumi's first error that says why. The exception holds its output only as text."""
    lines = [line.removeprefix(" stderr: ").strip() for line in str(error).splitlines()]
    errors = [index for index, line in enumerate(lines) if line.startswith("error:")]
    if not errors:
        return f"Pulumi ended with {lines[1]}"
    first = min(errors, key=lambda at: bool(AFTERMATH.fullmatch(lines[at])))
    said = itertools.takewhile(bool, lines[first:])
    return plain(" ".join(said).removeprefix("error: "))[:1500]
