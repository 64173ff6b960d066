"""`servefit fit` with a load, and no machine to judge."""

import argparse
import json
from collections.abc import Sequence

from servefit.catalog import Catalog, Machine, Preset
from servefit.cli.recommend.recommendation import recommend
from servefit.cli.recommend.stack import FLAG, next_steps, stack_config, write_stack
from servefit.cli.recommend.terminal import recommendation_lines
from servefit.fit import Launch
from servefit.problems import InputError, Problem
from servefit.speed import Load


def run_ranking(
    preset: Preset,
    launch: Launch,
    catalog: Catalog,
    machines: Sequence[Machine],
    load: Load,
    args: argparse.Namespace,
) -> int:
    _check_request(machines, args)
    found = recommend(preset, launch, catalog, machines, load, args.spot, args.nodes)
    best, file = found.best, args.write_stack
    problems: list[Problem] = []
    warnings: Sequence[Problem] = ()
    if best and file:
        warnings = write_stack(file, best, stack_config(best, preset, args, catalog))
    steps = next_steps(found.ranking, preset, file) if best else None
    if not best:
        problems.append(Problem("MODEL", "no machine is predicted to carry this load. `fell_out` says why."))
    if args.json:
        rest = {
            "stack_file": str(file) if best and file else None,
            "next_steps": steps.sentences if steps else [],
            "command": steps and steps.command,
            "problems": [each.as_json() for each in problems],
            "warnings": [each.as_json() for each in warnings],
        }
        print(json.dumps(found.as_json() | rest))
        return int(not best)
    print(*recommendation_lines(found), sep="\n")
    if file:
        print(f"\nWrote {file}." if best else f"\n{file} was not written.")
        print(*(f"Warning: {each}\n" for each in warnings), sep="", end="")
    if steps:
        print("", *steps.sentences, f"\n  {steps.command}", sep="\n")
    return int(not best)


def _check_request(machines: Sequence[Machine], args: argparse.Namespace) -> None:
    if args.gpu:
        raise InputError(Problem(FLAG, "a stack needs a machine type. Remove --gpu, or use --instance-type."))
    if len(args.users or ()) > 1:
        message = (
            "machines are ranked for one number of users. Give one, or name a --gpu or an --instance-type."
        )
        raise InputError(Problem("--users", message))
    if not any(machine.can_be_ordered(args.spot) and not machine.arm for machine in machines):
        one, how = machines[0], "Remove --spot" if args.spot else "Add --spot"
        if one.arm or not one.can_be_ordered(not args.spot):
            message = f"{one.name} has Arm CPUs or needs a reservation, so no stack is written for it. Name another."
        else:
            message = f"{one.name} is not sold {'as a spot machine' if args.spot else 'on demand'}. {how}."
        raise InputError(Problem("--instance-type", message))
    if args.spot and args.cloud and not any(machine.price(spot=True) for machine in machines):
        raise InputError(Problem("--spot", f"the catalog has no spot prices for {args.cloud}. Remove it."))
