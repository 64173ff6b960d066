"""The flags that describe a load. Most commands give none, so the slow imports wait until they do."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from servefit.catalog import Model
from servefit.fit import Launch
from servefit.fit.counts import count
from servefit.fit.launch import AUTO
from servefit.problems import InputError, Problem, did_you_mean
from servefit.speed import Lengths, Load

if TYPE_CHECKING:
    from servefit.load.config.slo import Slo

Number = TypeVar("Number", int, float)
DEFAULT_LENGTHS = Lengths(512, 128)  # those of a load test
MOST_LOAD = 1_000_000
MOST_TOKENS = 100_000_000


def add_load_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "load", "With a load, speed is predicted, and machines are ranked by the price of carrying it."
    )
    amount = group.add_mutually_exclusive_group()
    amount.add_argument(
        "--rate", type=_within(float, 0.001, MOST_LOAD), metavar="N", help="requests per second"
    )
    amount.add_argument(
        "--users",
        type=_users,
        metavar="N",
        help="concurrent users; with a GPU or a type, a list such as 1,8,64",
    )
    for name, default in DEFAULT_LENGTHS._asdict().items():
        group.add_argument(
            f"--{name}-tokens",
            type=_within(count, 1, MOST_TOKENS),
            metavar="N",
            help=f"the mean of a request (default: {default})",
        )
    group.add_argument("--slo", action="append", metavar="KEY=LIMIT", help="as in ttftP95=2s,tpotP95=50ms")
    group.add_argument(
        "--write-stack", type=Path, metavar="FILE", help="write the recommendation to a new stack file"
    )


def _within(read: Callable[[str], Number], least: Number, most: Number) -> Callable[[str], Number]:
    def number(text: str) -> Number:
        try:
            if least <= (value := read(text)) <= most:
                return value
        except ValueError:
            pass
        kind = "a number" if read is float else "a whole number"
        raise argparse.ArgumentTypeError(f"{text!r:.40} is not {kind} from {least:,} to {most:,}")

    return number


def _users(text: str) -> list[int]:
    return list(map(_within(int, 1, MOST_LOAD), text.split(",")))


def read_load(args: argparse.Namespace, model: Model, launch: Launch) -> Load | None:
    """For a list of users, the load is the highest."""
    if not (args.rate or args.users):
        for name in ("prompt_tokens", "output_tokens", "slo", "write_stack"):
            if getattr(args, name):
                raise InputError(
                    Problem(f"--{name.replace('_', '-')}", "it needs a load. Add --rate or --users.")
                )
        return None
    if model.pooling and args.output_tokens:
        raise InputError(
            Problem("--output-tokens", f"{model.name} embeds text and writes no tokens. Remove it.")
        )
    output = 0 if model.pooling else args.output_tokens or DEFAULT_LENGTHS.output
    lengths = Lengths(args.prompt_tokens or DEFAULT_LENGTHS.prompt, output)
    is_given = launch.max_model_len not in (None, AUTO)
    context = launch.max_model_len if launch.max_model_len and is_given else model.max_context
    if sum(lengths) > context:
        limit = "--max-model-len" if is_given else f"the context of {model.name}"
        message = f"a request has {sum(lengths):,} tokens with its output, but {limit} is {context:,}."
        raise InputError(
            Problem("--prompt-tokens", f"{message} Shorten it{', or raise that limit' * is_given}.")
        )
    targets = tuple(read_slo(args.slo).targets) if args.slo else ()
    if model.pooling and (keys := [target.key for target in targets if target.metric != "latency"]):
        message = f"{model.name} embeds text and writes no tokens, so it has no {keys[0]}. Use latencyP95."
        raise InputError(Problem("--slo", message))
    return Load(args.rate or max(args.users), "rate" if args.rate else "users", lengths, targets)


def read_slo(flags: list[str]) -> "Slo":
    from pydantic import ValidationError

    from servefit.load.config.slo import Slo

    known = {name.replace("_", ""): field.alias or name for name, field in Slo.model_fields.items()}
    limits: dict[str, str] = {}
    for pair in ",".join(flags).split(","):
        name, _, limit = pair.partition("=")
        if not (key := known.get(re.sub(r"[\s_-]", "", name.lower()))):
            hint = did_you_mean(name, known.values()) or " Give one as in tpotP95=50ms."
            raise InputError(Problem("--slo", f"{name!r} is not a target.{hint}"))
        if limits.setdefault(key, limit) != limit:
            raise InputError(Problem("--slo", f"{key} is given twice with different limits. Keep one."))
    try:
        return Slo.model_validate(limits)
    except ValidationError as error:
        faults = (
            f"{each['loc'][0]}: {each['msg'].removeprefix('Value error, ')}." for each in error.errors()
        )
        raise InputError(*(Problem("--slo", fault) for fault in faults)) from None
