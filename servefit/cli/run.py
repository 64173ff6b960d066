"""`servefit run`: bring stacks or their variants up, collect their results, and destroy them whatever happens."""

import argparse
import json
import re
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from servefit.cli.compare import PAGE_FILE, add_ranking_arguments, compare
from servefit.cli.flags import positive
from servefit.cli.report import default_page, write
from servefit.problems import InputError
from servefit.report.page import report_page
from servefit.report.text import counted, usd
from servefit.runner.budget import Meter
from servefit.runner.experiment import Experiment, check_limit, plan_experiment, preview, time_and_cost
from servefit.runner.progress import Progress, duration
from servefit.runner.project import Project, logs_read_once
from servefit.runner.runner import LeftUp, Outcome, Runner
from servefit.runner.shortlist import shortlist
from servefit.runner.trials import Trial
from servefit.runner.variants import MACHINE_KEY, Axis, axis_of, parse_axis

LEFT_BILLING = 3
INTERRUPTED = 130
RULE = "!" * 79
_count = positive("a number of machines, such as 3", int, 999)
_dollars = positive("an amount of US dollars, such as 50")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "A stack that is up already is updated, and never destroyed. Exit status 1: a run failed or was not "
        f"started, or none met its targets; {LEFT_BILLING}: a destroy failed, and something may still bill; "
        f"{INTERRUPTED}: interrupted."
    )
    parser.add_argument("stacks", nargs="+", metavar="STACK", help="of the Pulumi project in this folder")
    parser.add_argument(
        "--max-usd", type=_dollars, metavar="USD", help="spend at most this much in all, at list prices"
    )
    variants = parser.add_argument_group("experiments", "Every combination is tested on one shared cluster.")
    variants.add_argument(
        "--vary",
        action="append",
        default=[],
        metavar="KEY=A,B",
        help="try each value of a config key, as in inference.maxNumSeqs=64,256; may be repeated",
    )
    machines = variants.add_mutually_exclusive_group()
    machines.add_argument(
        "--instance-types", type=_names, metavar="A,B,C", help=f"short for --vary {MACHINE_KEY}=A,B,C"
    )
    machines.add_argument(
        "--shortlist", type=_count, metavar="N", help="try the N machines that are predicted to be cheapest"
    )
    variants.add_argument(
        "--one-replica",
        action="store_true",
        help="rent only the nodes of one replica, and search for their capacity in place of the stages",
    )
    variants.add_argument(
        "--rerun", action="store_true", help="also test the combinations that have a current result"
    )
    add_ranking_arguments(parser)


@logs_read_once()
def run(args: argparse.Namespace) -> int:
    project = Project.find()
    if not project:
        message = "there is no Pulumi.yaml here or above. `servefit init` starts a project."
        raise InputError.at(Path.cwd(), message, code="no-project")
    axes = [axis_of(MACHINE_KEY, args.instance_types)] if args.instance_types else []
    axes += map(parse_axis, args.vary)
    meter, progress = Meter(args.max_usd), Progress()

    def axes_of(stack: str) -> list[Axis]:
        if not (args.shortlist or args.one_replica):
            return axes
        return [shortlist(project, stack, args.shortlist, args.rate, progress.tell, args.one_replica), *axes]

    experiment = plan_experiment(project, args.stacks, axes_of, reuse=not args.rerun)
    _introduce(experiment, meter, progress)
    check_limit(experiment.trials, meter)
    runner = Runner(project, meter, progress)
    try:
        with project.command.catching_signals():
            with progress.shown():
                preview(project, experiment.trials, meter, progress.say)
                runner.run(experiment.trials)
            passed = _conclude(project, experiment, runner.outcome, meter, progress, args)
    finally:
        for each in runner.outcome.left_up:  # last, so that it stays on the screen
            _warn(each, progress)
    if runner.outcome.leaked:
        return LEFT_BILLING
    return INTERRUPTED if project.command.signals else int(not passed)


def _introduce(experiment: Experiment, meter: Meter, progress: Progress) -> None:
    trials, tell = experiment.trials, progress.tell
    for warning in dict.fromkeys(warning for trial in trials for warning in trial.warnings):
        first, *others = (trial.name for trial in trials if warning in trial.warnings)
        tell(f"Warning: {first}{f' and {len(others)} more' if others else ''}: {warning}")
    for name, cause in experiment.skipped.items():
        tell(f"Skipping {name}: {cause}")
    for loaded in experiment.reused:
        when = loaded.result.run.started_at[:16].replace("T", " ")
        tell(f"Reusing {loaded.name}, measured at {when} UTC with the same settings. --rerun tests it again.")
    if not trials:
        return
    tell(f"{counted(len(trials), 'run')}, in this order:")
    for trial in trials:
        price = f", {usd(trial.estimate.usd_hour)} an hour" if trial.estimate.usd_hour else ""
        tell(f"  {trial.name}{price}{'' if meter.allows(trial.estimate) else ', which could pass --max-usd'}")
    seconds, dollars = time_and_cost(trials)
    if all(trial.settings_hash for trial in trials):
        tell(f"Estimated time: likely {duration(seconds.likely)}, at most {duration(seconds.highest)}.")
    if dollars.highest:
        amounts = f"likely {usd(dollars.likely)}, at most {usd(dollars.highest)}"
        limit = f" --max-usd limits it to {usd(meter.max_usd)}." if meter.max_usd else ""
        tell(f"Estimated cost at list prices: {amounts}{_plus_unpriced(trials)}.{limit}")
    elif _unpriced(trials):
        tell("The cost cannot be estimated, because the price is unknown. Give it under `catalog.prices`.")


def _conclude(
    project: Project,
    experiment: Experiment,
    outcome: Outcome,
    meter: Meter,
    progress: Progress,
    args: argparse.Namespace,
) -> bool:
    progress.tell("")
    document, problems = {"ok": False, "runs": []}, []
    try:
        if results := [*experiment.reused, *outcome.results]:
            document = compare(results, args, project.root / PAGE_FILE)
        for loaded in () if args.no_html else outcome.results:
            write(default_page(loaded), report_page(loaded))
    except InputError as error:  # a file that cannot be written must not hide the exit status of a leak
        problems = list(map(str, error.problems))
    problems += [f"{name} did not finish: {cause}" for name, cause in outcome.failures.items()]
    for name in outcome.not_run:
        problems.append(
            f"{name} was not run{f': {reason}' if (reason := outcome.reasons.get(name)) else ''}."
        )
    for line in (*(f"{name} was skipped: {cause}" for name, cause in experiment.skipped.items()), *problems):
        progress.tell(line)
    if (outcome.failures or outcome.not_run) and any(trial.changes for trial in experiment.trials):
        progress.tell("Run the command again to test the combinations that have no result yet.")
    started = [trial for trial in experiment.trials if trial.name not in outcome.not_run]
    if meter.spent_usd:
        spent = f"up to {usd(meter.spent_usd)}{_plus_unpriced(started)}"
        progress.tell(f"Spent at list prices, without disks and traffic: {spent}.")
    passed = bool(document["ok"]) and not problems and not outcome.leaked
    if args.json:
        seconds, dollars = time_and_cost(experiment.trials)
        rest = {
            "ok": passed,
            "failures": outcome.failures,
            "not_run": outcome.not_run,
            "not_run_reasons": outcome.reasons,
            "skipped": experiment.skipped,
            "reused": [loaded.name for loaded in experiment.reused],
            "estimate": {
                "seconds": asdict(seconds)
                if all(trial.settings_hash for trial in experiment.trials)
                else None,
                "usd": None if _unpriced(experiment.trials) else asdict(dollars),
            },
            "spent_usd": None if _unpriced(started) else meter.spent_usd,
            "left_up": list(map(asdict, outcome.left_up)),
        }
        print(json.dumps(document | rest))
    return passed


def _unpriced(trials: Iterable[Trial]) -> list[str]:
    return [trial.name for trial in trials if trial.estimate.usd_hour is None]


def _plus_unpriced(trials: Iterable[Trial]) -> str:
    names = _unpriced(trials)
    return f", plus {counted(len(names), 'run')} at an unknown price" if names else ""


def _warn(left: LeftUp, progress: Progress) -> None:
    price = f" UP TO {usd(left.max_usd_hour)} AN HOUR" if left.max_usd_hour else ""
    heading = f"STACK {left.stack} IS STILL UP, AND MAY BE BILLING{price}"
    resources = [f"  {each}" for each in left.resources or ["(its state could not be read)"]]
    for line in ("", RULE, heading, f"Why: {left.reason}", *resources, *left.remedy.splitlines(), RULE):
        progress.tell(line)


def _names(text: str) -> list[str]:
    if names := [name for name in re.split(r"[,\s]+", text) if name]:
        return names
    raise argparse.ArgumentTypeError("name at least one machine type")
