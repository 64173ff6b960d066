"""A test's stages as the simulator predicts them, in the shape that a result gives the measured ones."""

from collections.abc import Sequence
from dataclasses import replace

from servefit.load.config.stages import Stage
from servefit.load.result import PERCENTILES, Check, Distribution, Load, Requests, StageResult, Throughput
from servefit.speed.forecast import QUEUE_GROWTH, Forecast
from servefit.speed.simulation import SimulatedStage, Simulation, percentile

MOST_REPLICAS = 16  # a larger fleet is simulated by this many of its replicas, at their share of the load


def predict_stage(forecast: Forecast, stage: Stage, replicas: int = 1, index: int = 0) -> StageResult:
    """Return the figures of all replicas together. The counts are those of the simulated sample."""
    count = replicas if stage.replay else min(replicas, MOST_REPLICAS)
    # Only a prefix router keeps a conversation within the replicas that are simulated.
    between_groups = forecast if forecast.routing == "prefix" else replace(forecast, routing="service")
    scenario = between_groups.among(-(-replicas // count))._replace(routing=forecast.routing, replicas=count)
    share = count / replicas
    if stage.users:
        outcome = scenario.with_users(users := max(1, round(stage.users * share)), scenario.requests // 3)
        rate = scenario.requests_per_s(outcome, users) * stage.users / users
    elif stage.rate:
        outcome = scenario._replace(arrivals=stage.arrivals or "poisson").at_rate(stage.rate * share)
        falls_behind = outcome.queue_growth > QUEUE_GROWTH * len(outcome.jobs)
        rate = outcome.replies / outcome.seconds / share if falls_behind else stage.rate
    else:
        outcome = Simulation(scenario.server, count, forecast.routing).replay(
            scenario.trace.replay(stage.replay or 1)
        )
        rate = len(outcome.jobs) / outcome.seconds
    jobs, generates = outcome.jobs, forecast.replica.work.generates
    prompt, output = sum(job.prompt for job in jobs), sum(job.output for job in jobs) if generates else 0
    times = {metric: outcome.times(metric) for metric in ("ttft", "tpot", "itl", "latency")}
    checks = _checks(forecast, outcome)
    return StageResult(
        index=index,
        load=Load(users=stage.users, rate=stage.rate, arrivals=stage.arrivals, replay=stage.replay),
        requests=Requests(succeeded=len(jobs)),
        output_tokens=output,
        prompt_tokens=prompt,
        cached_prompt_tokens=sum(job.cached for job in jobs),
        cached_share=round(outcome.cached_share, 4),
        throughput=Throughput(
            requests_per_s=round(rate, 4),
            output_tokens_per_s=round(rate * output / len(jobs), 1),
            prompt_tokens_per_s=round(rate * prompt / len(jobs), 1),
        ),
        mean_concurrency=round(rate * sum(times["latency"]) / len(jobs), 2),
        met=all(check.met for check in checks) and rate >= (stage.rate or 0) if forecast.targets else None,
        checks=checks,
        **{f"{metric}_ms": _distribution(each) for metric, each in times.items()},
    )


def _checks(forecast: Forecast, outcome: SimulatedStage) -> list[Check]:
    figures = (
        (each, 1000 * percentile(outcome.times(each.metric), each.percentile)) for each in forecast.targets
    )
    return [
        Check(target=each.key, limit=each.limit_ms, observed=round(ms, 2), met=ms <= each.limit_ms)
        for each, ms in figures
    ]


def _distribution(seconds: Sequence[float]) -> Distribution:
    if not seconds:
        return Distribution()
    figures = {name: percentile(seconds, name) for name in PERCENTILES}
    figures |= {"mean": sum(seconds) / len(seconds), "max": seconds[-1]}
    return Distribution(count=len(seconds), **{name: round(1000 * each, 2) for name, each in figures.items()})
