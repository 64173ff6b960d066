"""What an engine gives: an image, a command line, a port, a health path and a protocol."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from servefit.catalog import Machine, Model
from servefit.fit import Launch, Verdict
from servefit.load.config.protocols import ProtocolName
from servefit.spec.inference import Inference

Fault = tuple[str, str]  # a key of `inference`, and a cause with its remedy


@dataclass(frozen=True)
class Start:
    """What an image and a command line are made from."""

    inference: Inference
    launch: Launch  # the values that the fit checked
    version: str
    model: Model | None
    machine: Machine | None
    verdict: Verdict | None
    weights: str  # a Hugging Face id or a path
    served_name: str
    host: str
    port: int
    gpus: int
    nodes: int = 1  # of one replica
    pooling: str | None = None  # "embed" or "classify" where the server generates no text
    extra_args: tuple[str, ...] = ()  # those that stand for no key


@dataclass(frozen=True)
class Argument:
    """One flag, as the engine reads it."""

    written: str
    name: str  # the one name for all its spellings; a switch that is turned off starts with --no-
    value: object = True
    known: bool = False  # the engine's parser has it
    is_default: bool = False
    fault: str | None = None


def _as_written(words: Sequence[str]) -> list[Argument]:
    """A flag and its values, for an engine whose parser servefit has no table of."""
    return [Argument(words[0], words[0].partition(".")[0].replace("_", "-"), " ".join(words[1:]) or True)]


@dataclass(frozen=True)
class Engine:
    version: str
    image: Callable[[Start], str]
    command: Callable[[Start], list[str]]
    port: int
    # Flags of `extraArgs` that stand for a key of `inference`, and so are taken into the fit.
    taken_flags: Mapping[str, str]
    # Flags that change what the fit or the probes rely on, each with its remedy. `*` matches any suffix.
    refused_flags: Mapping[str, str]
    # Keys of `inference` that the engine has no flag for.
    ignored_options: tuple[str, ...] = ()
    faults: Callable[[Start], Iterable[Fault]] = lambda start: ()
    cautions: Callable[[Start], Iterable[Fault]] = lambda start: ()
    spell: Callable[[list[str]], list[str]] = list  # the words for one flag and its values
    read: Callable[[Sequence[str]], list[Argument]] = _as_written
    # Why its parser would refuse a command line, given the environment.
    objections: Callable[[Sequence[str], Mapping[str, str]], Iterable[str]] = lambda command, env: ()
    flag_of_variable: Callable[[str], str | None] = lambda name: None  # where the environment sets flags too
    pooling_tasks: tuple[str, ...] = ()  # what it serves of the models that generate no text
    cached_tokens_flag: str | None = None  # without which its replies do not count their cached tokens
    runs_model_code: bool = False  # given --trust-remote-code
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

    def option_of(self, argument: Argument) -> str | None:
        """The key of `inference` that a flag sets, or turns off."""
        name = argument.name.replace("--no-", "--", 1) if argument.known else argument.name
        return self.taken_flags.get(name)

    def why_refused(self, flag: str) -> str | None:
        return next((why for pattern, why in self.refused_flags.items() if fnmatchcase(flag, pattern)), None)


def flags(values: Mapping[str, object]) -> list[str]:
    """A value of None or False leaves its flag out, and True leaves it bare."""
    words = []
    for flag, value in values.items():
        if value is not None and value is not False:
            words += [flag] if value is True else [flag, str(value)]
    return words


def refusing(reason: str, *names: str) -> dict[str, str]:
    return dict.fromkeys(names, reason)


def as_flag(variable: str) -> str:
    return "--" + variable.lower().replace("_", "-")


UNSIZED = "the fit cannot size what it does to memory; set `skipFit: true` to do without the fit"
OWN_KEY = "servefit sets it from the keys of `inference`"
UNREACHABLE = "the probes and the load test would no longer reach the server"
SECRET = "the secret would be stored as plain text"
