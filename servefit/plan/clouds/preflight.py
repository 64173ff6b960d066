"""What `up` checks on any cloud before it creates anything. Each cloud supplies the live figures."""

import shutil
import textwrap
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from servefit.plan.clouds.pools import Pool
from servefit.problems import Diagnostics

QUOTA_PATH = "quota"
CAUSE_LIMIT = 800  # a proxy may answer with a whole page


@dataclass(frozen=True)
class QuotaNeed:
    metric: str
    amount: int
    fallback: str | None = None  # what is used instead while this one's limit is 0
    optional: bool = False  # some accounts have no such limit


def summed(needs: Iterable[QuotaNeed]) -> tuple[QuotaNeed, ...]:
    totals: Counter[QuotaNeed] = Counter()
    for need in needs:
        totals[replace(need, amount=0)] += need.amount
    return tuple(replace(need, amount=amount) for need, amount in totals.items())


def unknown_quota(pool: Pool) -> QuotaNeed:
    """No cloud has a metric of this name, so `up` will say that it could not read it."""
    return QuotaNeed(f"{pool.machine_type} machines", pool.count)


@dataclass(frozen=True)
class Quota:
    limit: float
    used: float


def check_quota(
    diagnostics: Diagnostics,
    needs: Sequence[QuotaNeed],
    read: Callable[[], Mapping[str, Quota]],
    *,
    held: Iterable[QuotaNeed] = (),
    ignored: Collection[str] = (),
    place: str,
    suggestion: str,
) -> None:
    """Refuses a shortfall, and warns of what cannot be read.

    `read` gives the quotas by metric. `held` is what the stack's pools take of them already: a pool is either
    kept or deleted before its replacement is made, so that share is free to the stack. A shortfall
    of an `ignored` metric only warns.
    """
    overridden = {name.lower() for name in ignored}
    if not needs:
        return
    try:
        quotas = {metric.lower(): quota for metric, quota in read().items()}
    except Exception as error:  # Pulumi's invokes and the clouds' clients share no narrower type
        diagnostics.warn(
            QUOTA_PATH,
            f"could not be read in {place}, so it is not checked: {cause_of(error)}",
            code="not-checked",
        )
        return
    holding = _by_metric(held, quotas)
    optional = {need.metric for need in needs if need.optional}
    for metric, amount in _by_metric(needs, quotas).items():
        quota = quotas.get(metric.lower())
        if quota is None:
            if metric not in optional:
                diagnostics.warn(
                    QUOTA_PATH,
                    f"{metric} could not be read in {place}, so it is not checked.",
                    code="not-checked",
                )
            continue
        by_others = max(0.0, quota.used - holding[metric])
        if quota.limit >= 0 and amount > quota.limit - by_others:  # a negative limit is none
            shortfall = (
                f"this stack needs {amount} {metric} in {place}, where the limit is {quota.limit:g} and "
                f"{by_others:g} are in other use."
            )
            if metric.lower() in overridden:
                diagnostics.warn(
                    QUOTA_PATH,
                    f"{shortfall} `cluster.ignoreQuota` lets it try all the same.",
                    code="quota-exceeded",
                )
            else:
                override = f"If this reading is wrong, set `cluster.ignoreQuota: [{metric}]`."
                diagnostics.error(QUOTA_PATH, f"{shortfall} {override} {suggestion}", code="quota-exceeded")


def check_plugin(diagnostics: Diagnostics, program: str, suggestion: str) -> None:
    """Report a missing program, without which the cluster would be created, and then be out of reach."""
    if shutil.which(program) is None:
        diagnostics.error(
            "cluster",
            f"signing in to it needs {program}, which is not on PATH. {suggestion}",
            code="missing-program",
        )


def cause_of(error: Exception) -> str:
    """Return an error as one sentence, without the request's address that Google's libraries put first."""
    text = str(getattr(error, "message", error)).strip() or type(error).__name__
    if text.startswith(("GET ", "POST ")):
        text = text.partition(": ")[2]
    return textwrap.shorten(text, CAUSE_LIMIT).rstrip(".") + "."


def _by_metric(needs: Iterable[QuotaNeed], quotas: Mapping[str, Quota]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for need in needs:
        own = quotas.get(need.metric.lower())
        totals[need.fallback if need.fallback and not (own and own.limit) else need.metric] += need.amount
    return totals
