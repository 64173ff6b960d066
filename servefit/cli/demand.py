"""The flags of `report` and `compare` that price a measured capacity for a day, a job or against an API."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from servefit.catalog import Catalog
from servefit.cli.flags import add_flags, config_of, errors_in_flags, validated
from servefit.cli.usage import add_usage_arguments, api_price_of, job_of, purchase_of, reject_with_job
from servefit.load.config.errors import RunFailed
from servefit.load.config.workload import Workload
from servefit.load.traffic.stream import traffic_of
from servefit.report.cost import RequiredLoad
from servefit.report.loaded import LoadedResult, input_error
from servefit.report.measured import repriced, start_of
from servefit.sizing.bill import tokens_of
from servefit.sizing.day import day_of
from servefit.sizing.request import cloud_at
from servefit.spec.flags import FLAGS, FlagNames

OF_A_LOG = [FLAGS[name] for name in ("--prompts", "--format", "--time-unit", "--columns", "--start", "--end")]


def add_cost_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "cost", "With --prompts, the fleet is sized for the log, and autoscaled."
    )
    add_flags(group, OF_A_LOG)
    group.add_argument("--spot", action="store_true", help="use spot prices")
    add_usage_arguments(group)
    group.add_argument("--requests", metavar="N", help="of the batch job")


def read_demand(
    results: Sequence[LoadedResult], args: argparse.Namespace
) -> tuple[list[LoadedResult], RequiredLoad]:
    """Returns the runs at the prices that were asked for, and the load to size them for."""
    if given := [name for name in ("spot", "commit", "location") if getattr(args, name)]:
        if args.usd_hour:
            raise input_error(
                f"--{given[0]}", "--usd-hour sets the price already. Keep one.", code="conflicting-flags"
            )
        if args.location and not cloud_at(Catalog(), args.location):
            message = "is not a known region or zone, such as us-central1 or eastus."
            raise input_error("--location", message, code="unknown-location")
        purchase = purchase_of(args, args.spot) if args.spot or args.commit else None
        results = [repriced(each, purchase, args.location) for each in results]
    demand = RequiredLoad(args.rate, args.headroom, api=api_price_of(args))
    if args.requests is not None or args.deadline is not None:
        reject_with_job({"--rate": args.rate, "--commit": args.commit})
        job = job_of(args.requests, args.deadline)
        rate = max(job.rate(start_of(each), bool(each.price and each.price.spot)) for each in results)
        demand = replace(demand, rate=rate, job=job)
    with errors_in_flags(FlagNames("report", OF_A_LOG)):
        test = config_of(args).get("loadTest")
        return list(results), _with_log(demand, test, results[0]) if test else demand


def _with_log(demand: RequiredLoad, test: dict[str, object], loaded: LoadedResult) -> RequiredLoad:
    protocol = {"protocol": "openai-embeddings"} if loaded.result.run.embeds else {}
    workload = validated(Workload, test | protocol, "loadTest.")
    if not (file := workload.prompts.file):
        raise input_error(
            "--prompts", "is missing. Give the log that the other flags describe.", code="missing-value"
        )
    try:
        traffic = traffic_of(workload, Path(file).expanduser())
    except RunFailed as failure:
        raise input_error("--prompts", failure.cause, code="unreadable-prompts") from None
    if not (demand.rate or traffic.peak_rate):
        raise input_error(
            "--prompts", "the file has no times, so it needs a load. Add --rate.", code="load-missing"
        )
    day = None if demand.job else day_of(traffic)
    return replace(
        demand,
        rate=demand.rate or traffic.peak_rate * traffic.means.turns,
        day=day.with_peak(demand.rate) if day and demand.rate else day,
        tokens=tokens_of(traffic),
    )
