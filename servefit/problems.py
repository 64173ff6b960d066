"""What is wrong with the user's input, and where."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Problem:
    """A cause and a way out, at a config path, flag or file."""

    path: str
    message: str
    misfit: bool = False  # the input is sound, but the model does not fit the machine
    # Names the kind of problem for programs, and stays when the message is reworded.
    code: str = field(kw_only=True)

    def __str__(self) -> str:
        return f"{self.path}: {self.message}"

    def as_json(self) -> dict[str, str]:
        return {"code": self.code, "path": self.path, "message": self.message}


class InputError(Exception):
    """Bad input. Commands and the Pulumi program show it without a traceback."""

    def __init__(self, *problems: Problem, warnings: Iterable[Problem] = ()) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = problems
        self.warnings = tuple(warnings)

    @classmethod
    def at(cls, path: object, message: str, *, code: str) -> "InputError":
        """Returns the error for a single problem, at a key, a flag or a file."""
        return cls(Problem(str(path), message, code=code))

    @property
    def exit_status(self) -> int:
        return 1 if all(problem.misfit for problem in self.problems) else 2


@dataclass
class Diagnostics:
    """Gathers problems and warnings, so that the user sees them all at once."""

    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)

    def error(self, path: str, message: str, *, code: str, misfit: bool = False) -> None:
        self.problems.append(Problem(path, message, misfit, code=code))

    def warn(self, path: str, message: str, *, code: str) -> None:
        self.warnings.append(Problem(path, message, code=code))

    def raise_errors(self) -> None:
        if self.problems:
            raise InputError(*self.problems, warnings=self.warnings)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return " Did you mean X?" for the nearest known word, or nothing."""
    by_lowercase = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lowercase, n=1)
    return f" Did you mean {by_lowercase[nearest[0]]}?" if nearest else ""
