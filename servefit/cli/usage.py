"""The flags that say what is paid for and how it is bought, which `fit`, `report` and `compare` share."""

import argparse
import calendar
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING

from servefit.problems import InputError
from servefit.sizing.fleet import BatchJob
from servefit.spec.clouds import COMMITMENTS, ON_DEMAND, SPOT, Purchase

if TYPE_CHECKING:  # it imports pydantic, which is slow
    from servefit.sizing.bill import ApiPrice

MOST_REQUESTS = 10**12
MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}
LONGEST_DEADLINE = timedelta(days=366)
_error = partial(InputError.at, code="invalid-value")


def add_usage_arguments(group: argparse._ActionsContainer) -> None:
    group.add_argument("--commit", type=str.lower, choices=COMMITMENTS, help="use a commitment's prices")
    group.add_argument("--location", metavar="REGION", help="use the prices of this region or zone")
    group.add_argument(
        "--api-price",
        metavar="IN,OUT[,CACHED]",
        help="compare with an API that charges these dollars for a million tokens",
    )
    group.add_argument(
        "--deadline",
        metavar="TIME",
        help="size a batch job of --requests N to end by then, as in 72h, friday or 2027-03-05T18:00",
    )


def purchase_of(args: argparse.Namespace, is_spot: bool) -> Purchase:
    if is_spot and args.commit:
        raise _error(
            "--commit", "a commitment does not cover spot machines. Keep one.", code="conflicting-flags"
        )
    return SPOT if is_spot else args.commit or ON_DEMAND


def api_price_of(args: argparse.Namespace) -> "ApiPrice | None":
    if args.api_price is None:
        return None
    from servefit.sizing.bill import ApiPrice

    with suppress(ValueError):
        prices = [float(each.strip().removeprefix("$")) for each in args.api_price.split(",")]
        if len(prices) in (2, 3) and all(0 <= each <= 1e6 for each in prices) and any(prices):
            return ApiPrice(*prices)
    message = (
        f"{args.api_price!r:.40} is not IN,OUT or IN,OUT,CACHED. Give the dollars for a million input and output "
        "tokens, as in 0.5,2, or 0.02,0 for embeddings."
    )
    raise _error("--api-price", message)


def reject_with_job(given: Mapping[str, object]) -> None:
    """Raises for the first of these flags that has a value."""
    for flag in filter(given.get, given):
        message = (
            "a batch job rents what its deadline needs, and only until then. Remove this, or --deadline."
        )
        raise _error(flag, message, code="conflicting-flags")


def job_of(requests: str | None, deadline: str | None, now: datetime | None = None) -> BatchJob:
    if requests is None or deadline is None:
        given, missing = (
            ("--deadline", "--requests N") if requests is None else ("--requests", "--deadline TIME")
        )
        raise _error(given, f"a batch job also needs {missing}.", code="missing-value")
    match = re.fullmatch(
        r"(\d{1,15}(?:\.\d{1,9})?(?:e\d\d?)?)([kmb]?)", re.sub(r"[,_ ]", "", requests.lower())
    )
    count = round(float(match[1]) * MULTIPLES[match[2]], 3) if match else math.nan
    if not 1 <= count <= MOST_REQUESTS or count % 1:
        raise _error("--requests", f"{requests!r:.40} is not a number of requests, such as 2000000 or 50m.")
    left = _time_left(deadline.strip().lower(), (now or datetime.now()).astimezone())
    if not left or not timedelta() < left <= LONGEST_DEADLINE:
        message = (
            f"{deadline!r:.40} is not a time in the coming year. Write 72h, 3d, friday or 2027-03-05T18:00."
        )
        raise _error("--deadline", message)
    return BatchJob(int(count), left.total_seconds())


def _time_left(text: str, now: datetime) -> timedelta | None:
    """A day without a time means its start, which is the safe reading."""
    import durationpy

    for weekday, name in enumerate(calendar.day_name):
        if text in (name.lower(), name.lower()[:3]):
            day = now + timedelta(days=(weekday - now.weekday() - 1) % 7 + 1)
            return day.replace(hour=0, minute=0, second=0, microsecond=0) - now
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(text.upper()).astimezone() - now
    with suppress(ValueError, OverflowError):
        if re.fullmatch(r"([\d.]+ ?[smhdw] ?)+", text):
            return durationpy.from_str(text.replace(" ", ""))
    return None
