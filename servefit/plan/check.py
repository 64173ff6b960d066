"""Plans a stack file without Pulumi or credentials."""

from dataclasses import dataclass
from pathlib import Path

from servefit.plan.context import Stack
from servefit.plan.plan import Plan, make_plan
from servefit.problems import InputError, Problem
from servefit.stackfile.config import parse_config, provider_config
from servefit.stackfile.file import read_stack_file
from servefit.stackfile.pitfalls import changed_text, empty_switches, lookalikes, plain_secrets


@dataclass(frozen=True)
class Checked:
    file: Path
    plan: Plan | None
    problems: tuple[Problem, ...]
    warnings: tuple[Problem, ...]
    exit_status: int


def check(path: Path) -> Checked:
    warnings = list(lookalikes(path))
    try:
        file = read_stack_file(path)
        warnings += [*file.warnings, *plain_secrets(file), *empty_switches(file)]
        spec = parse_config(file.config, file.secret_keys)
        warnings += changed_text(file, spec)
        stack = Stack(
            file.name,
            file.project,
            root=file.root,
            provider_config=provider_config(file.config),
            deploying=False,
        )
        plan = make_plan(spec, stack)
    except InputError as error:
        return Checked(path, None, error.problems, (*warnings, *error.warnings), error.exit_status)
    return Checked(path, plan, (), (*warnings, *plan.warnings), 0)
