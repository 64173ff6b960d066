"""How an engine is started: its image, command line, port and health path, and the role of each flag."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from servefit.catalog import Machine, Model
from servefit.fit import EngineArgs, FitResult
from servefit.fit.engines import parse_version
from servefit.load.config.engines import ProtocolName
from servefit.problems import Problem
from servefit.spec.inference import Inference

# Kimi's tokenizer is its own. For the others, neither vLLM 0.35 nor its transformers has a config class.
WITH_OWN_CODE = (
    *("kimi_k2", "kimi_k25", "NemotronH_Nano_VL_V2", "nemotron-nas", "bailing_moe", "deepseek", "internlm2"),
    *("internvl_chat", "mimo", "mimo_v2", "minicpm", "new"),
)


@dataclass(frozen=True)
class Start:
    """What an image and a command line are made from."""

    inference: Inference
    launch: EngineArgs  # the values that the fit checked
    version: str
    model: Model | None
    machine: Machine | None
    verdict: FitResult | None
    weights: str  # a Hugging Face id or a path
    served_name: str
    host: str
    port: int
    gpus: int
    nodes: int = 1  # of one replica
    pooling: str | None = None  # "embed" or "classify" where the server generates no text
    extra_args: tuple[str, ...] = ()  # those that stand for no key

    @property
    def release(self) -> tuple[int, ...]:
        """The version in numbers. One that cannot be read is older than any."""
        return parse_version(self.version)


@dataclass(frozen=True)
class Argument:
    """One flag, as the engine reads it."""

    written: str
    name: str  # the one name for all its spellings; a switch that is turned off starts with --no-
    value: object = True
    known: bool = False  # the engine's parser has it
    is_default: bool = False
    error: str | None = None


def _as_written(words: Sequence[str]) -> list[Argument]:
    """Reads one flag and its values, for an engine whose parser servefit has no table of."""
    return [Argument(words[0], words[0].partition(".")[0].replace("_", "-"), " ".join(words[1:]) or True)]


@dataclass(frozen=True)
class FlagRole:
    """What servefit does with a flag. One that has no role is passed on to the engine."""

    key: str | None = None  # the key of `inference` that it stands for
    code: str = ""  # of the error that it causes
    reason: str = ""
    # Whether the flag causes no error after all, given its value and the model.
    is_harmless: Callable[[Any, Model | None], bool] = lambda value, model: False
    sets: tuple[str, bool] | None = None  # a field of the fit's Features, and its value
    unsized_in_command: bool = False  # with it, a `command` may leave its pod or take another share of memory

    def of(self, *flags: str) -> dict[str, "FlagRole"]:
        return dict.fromkeys(flags, self)

    @property
    def is_reserved(self) -> bool:
        """Whether the flag is an error even where the fit is skipped."""
        return self.code not in ("", UNSIZED.code)


FEATURE = FlagRole(reason="the fit sizes it")
UNSIZED = FlagRole(
    code="flag-not-estimated",
    reason="the fit cannot size what it does to memory; set `skipFit: true` to do without the fit",
)
OWN_KEY = FlagRole(code="flag-reserved", reason="servefit sets it from the keys of `inference`")
UNREACHABLE = FlagRole(
    code="flag-hides-server", reason="the probes and the load test would no longer reach the server"
)
SECRET = FlagRole(code="plain-secret", reason="the secret would be stored as plain text")


@dataclass(frozen=True)
class Launcher:
    version: str
    image: Callable[[Start], str]
    command: Callable[[Start], list[str]]
    port: int
    roles: Mapping[str, FlagRole]  # by flag; `*` matches any text
    # The key of `inference` that each stands for.
    taken_flags: Mapping[str, str] = field(default_factory=dict)
    ignored_options: tuple[str, ...] = ()  # keys of `inference` that the engine has no flag for
    own_key: str | None = None  # a key of `inference` that no other engine takes
    errors: Callable[[Start], Iterable[Problem]] = lambda start: ()
    warnings: Callable[[Start], Iterable[Problem]] = lambda start: ()
    format: Callable[[list[str]], list[str]] = list  # gives the words for one flag and its values
    read: Callable[[Sequence[str]], list[Argument]] = _as_written
    flag_of_variable: Callable[[str], str | None] = lambda name: None  # where the environment sets flags too
    timeout_variables: tuple[str, ...] = ()  # these hold the seconds after which it gives up starting
    # The flags that hold the seconds for which a replica's nodes wait for each other.
    timeout_flags: Callable[[Start], Sequence[str]] = lambda start: ()
    needs_root: Callable[[Start], bool] = lambda start: False  # its image keeps Python under /root
    needs_recent_driver: bool = False  # its image has Python, and a CUDA that may be newer than the driver
    pooling_tasks: tuple[str, ...] = ()  # what it serves of the models that generate no text
    cached_tokens_flag: str | None = None  # without which its replies do not count their cached tokens
    needs_own_code: Callable[[Model], bool] = lambda model: False  # and so --trust-remote-code
    # Its image finds the driver, and also needs folders that a cloud's LD_LIBRARY_PATH would drop.
    keeps_library_path: bool = False
    # The flags that join a node to the others, given the nodes, its rank and the leader's address.
    join: Callable[[int, str, str], list[str]] | None = None
    local_program: str | None = None  # set where the `local` provider can run it
    health_path: str = "/health"
    metrics_path: str | None = "/metrics"
    protocol: ProtocolName = "openai-completions"  # a run prefers chat, where the model has a template

    def command_line(self, start: Start) -> list[str]:
        return [*self.command(start), *start.extra_args]

    def role_of(self, flag: str) -> FlagRole:
        matches = (role for pattern, role in self.roles.items() if fnmatchcase(flag, pattern))
        return next(matches, FlagRole(self.taken_flags.get(flag)))

    def key_of(self, argument: Argument) -> str | None:
        """Returns the key of `inference` that a flag sets, or turns off."""
        name = argument.name.replace("--no-", "--", 1) if argument.known else argument.name
        return self.taken_flags.get(name)

    def has_flag(self, start: Start, flag: str) -> bool:
        """Tells whether the user has set this flag, or turned it off."""
        names = (each.name for word in start.extra_args for each in self.read([word]))
        return any(name.replace("--no-", "--", 1) == flag for name in names)


def flags(values: Mapping[str, object]) -> list[str]:
    """Returns the words for these flags. None or False leaves a flag out, and True leaves it bare."""
    words = []
    for flag, value in values.items():
        if value is not None and value is not False:
            words += [flag] if value is True else [flag, str(value)]
    return words


def runs_own_code(model: Model) -> bool:
    """Tells whether its tokenizer or its config is code in its repository, and not part of transformers."""
    return model.model_type in WITH_OWN_CODE


def as_flag(variable: str) -> str:
    return "--" + variable.lower().replace("_", "-")


def at_key(key: str, code: str, message: str) -> Problem:
    return Problem(f"inference.{key}", message, code=code)
