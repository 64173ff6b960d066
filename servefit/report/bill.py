"""A bill as sentences and as JSON, the same for a predicted capacity and for a measured one."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any

from servefit.report.text import counted, dollars, rounded
from servefit.sizing.bill import Bill
from servefit.sizing.day import by_hour

MOST_HOURS_LISTED = 26
COUNT_NAMES = {10**12: "trillion", 10**9: "billion", 10**6: "million"}


def bill_json(bill: Bill) -> dict[str, Any]:
    """Returns the keys of a row: `autoscaled` for a day, and `job` for a batch job."""
    day, mix, job, usage = bill.autoscaled, bill.mix, bill.job, bill.usage
    return {
        "autoscaled": day
        and {
            "usd_month": mix and round(mix.usd_month, 2),
            "committed_nodes": mix.committed_nodes if mix else 0,
            "replicas_by_hour": day.replicas_by_hour,
            "nodes_by_hour": [max(hour) for hour in by_hour(day.nodes)],
            "mean_nodes": round(fmean(day.nodes), 3),
            "autoscale": autoscale_keys(bill),
            "start_minutes": round(bill.start.seconds / 60, 1),
            "meets_targets": not day.missed_s,
            "missed_minutes": day.missed_s / 60,
            "missed_share": round(day.missed_share, 5),
        },
        "job": job and usage.job and job._asdict() | {"deadline_hours": usage.job.deadline_s / 3600},
    }


def api_json(bill: Bill) -> dict[str, Any] | None:
    usage, factor = bill.usage, bill.break_even
    if usage.api_usd is None:
        return None
    usd, requests = ("usd", "requests") if usage.job else ("usd_month", "requests_month")
    return {
        usd: round(usage.api_usd, 2),
        requests: round(usage.requests),
        "is_cheaper": None if bill.usd is None else usage.api_usd < bill.usd,
        "break_even": factor
        and {
            requests: round(usage.requests * factor),
            "rate": usage.rate * factor,
            "times_this_load": factor,
        },
    }


def autoscale_keys(bill: Bill) -> dict[str, int]:
    day = bill.autoscaled
    return {"min": day.least, "max": day.most, "requestsPerReplica": day.requests_per_replica} if day else {}


def autoscale_text(bill: Bill) -> str:
    return f"autoscale: {{{', '.join(f'{key}: {value}' for key, value in autoscale_keys(bill).items())}}}"


def is_worth_scaling(bill: Bill) -> bool:
    """Says whether the autoscaler ever gives a machine back."""
    return bool(bill.autoscaled and min(bill.autoscaled.nodes) < bill.peak.nodes)


def bill_lines(bill: Bill) -> Iterator[str]:
    yield from _day_lines(bill)
    yield from _job_lines(bill)
    yield from _api_lines(bill)


def _day_lines(bill: Bill) -> Iterator[str]:
    day, mix, curve = bill.autoscaled, bill.mix, bill.usage.day
    if not (day and curve):
        return
    if not is_worth_scaling(bill):
        yield "Autoscaling saves nothing here, since it never gives a machine back."
        return
    price = f", for {dollars(mix.usd_month)} a month" if mix else ""
    if mix and bill.on_demand_usd_hour:
        price += f", with {mix.committed_nodes or 'none'} committed and the rest on demand"
    yield f"Autoscaled, it takes {min(day.nodes):,} to {counted(max(day.nodes), 'machine')}{price}."
    hours = day.replicas_by_hour
    if len(hours) > MOST_HOURS_LISTED:
        hours = [max(hours[hour::24]) for hour in range(24)]
    of_any_day = ", the most on any day" if len(hours) < len(day.replicas_by_hour) else ""
    yield f"Replicas by hour from the log's start{of_any_day}: {' '.join(map(str, hours))}."
    starts = f"With `{autoscale_text(bill)}` and {bill.start.seconds / 60:.0f} minutes to start a replica"
    if day.missed_s:
        share = f"{day.missed_share:.1%}" if day.missed_share >= 0.001 else "under 0.1%"
        minutes = counted(max(1, round(day.missed_s / 60)), "minute")
        yield f"{starts}, it misses the targets for {minutes} ({share} of the requests) while it catches up."
    else:
        yield f"{starts}, it keeps up."


def _job_lines(bill: Bill) -> Iterator[str]:
    if not ((job := bill.job) and bill.usage.job):
        return
    price = f" and {dollars(job.usd)}" if job.usd is not None else ""
    allowance = f" and {hours_text(job.preemption_hours)} for preemptions" if job.preemption_hours else ""
    yield (
        f"On {counted(bill.peak.nodes, 'machine')}, the job takes {hours_text(job.hours)}{price}, "
        f"counting {hours_text(job.start_hours)} to start{allowance}."
    )


def _api_lines(bill: Bill) -> Iterator[str]:
    usage = bill.usage
    if usage.api_usd is None:
        return
    period = "" if usage.job else " a month"
    costs = f"The API costs {dollars(usage.api_usd)}{period} for these {count_text(usage.requests)} requests"
    if bill.usd is None:
        yield f"{costs}."
        return
    costs += f", which is {'cheaper' if usage.api_usd < bill.usd else 'dearer'}."
    if factor := bill.break_even:
        volume = f"{count_text(usage.requests * factor)} requests{period}"
        yield f"{costs} They break even at {volume}, {rounded(factor)} times this load."
    else:
        yield f"{costs} It stays cheaper as the volume grows." if usage.api_usd < bill.usd else costs


def hours_text(hours: float) -> str:
    return f"{rounded(hours)} hours" if hours >= 1.5 else counted(max(1, round(hours * 60)), "minute")


def count_text(count: float) -> str:
    size = next((each for each in COUNT_NAMES if count >= each), None)
    return f"{rounded(count / size)} {COUNT_NAMES[size]}" if size else rounded(count)
