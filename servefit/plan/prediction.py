"""What a planned server is predicted to sustain, in figures and in words, and where its test asks for more."""

from collections.abc import Iterator
from dataclasses import dataclass

from servefit.load.config.errors import RunFailed
from servefit.load.config.places import is_bucket
from servefit.load.config.prediction import PredictedPoint, Prediction, Range
from servefit.load.config.workload import Workload
from servefit.load.traffic.stream import Traffic, traffic_of
from servefit.plan.compute.compute import Compute
from servefit.plan.context import Context
from servefit.plan.model.source import Source
from servefit.plan.server.server import Server
from servefit.problems import Problem
from servefit.sizing.candidate import fleet_needed
from servefit.sizing.request import Peak, peaks_of
from servefit.speed import Capacity, Forecast, Unit, replica_of

CURVE_POINTS = 8


def predicted_traffic(context: Context, source: Source | None) -> Traffic | None:
    """Returns the test's traffic, or the default one without a test. None where it cannot be predicted."""
    test = context.spec.load_test or Workload.model_validate({"autostart": False})
    file = test.prompts.file
    if not (source and source.model) or test.best_of > 1 or is_bucket(file or ""):
        return None
    if source.pooling:
        test = test.model_copy(update={"protocol": "openai-embeddings"})
    try:
        return traffic_of(test, context.stack.path(file) if file else None)
    except RunFailed:  # the load test's own plan reports it
        return None


def predict_server(
    context: Context, traffic: Traffic | None, source: Source, compute: Compute | None, server: Server
) -> "PredictedServer | None":
    """Warns where the test asks for too much. Returns None where nothing can be predicted."""
    spec, record, warnings = context.spec, server.record, context.diagnostics.warnings
    if not (traffic and record and compute and compute.verdict):
        return None
    test, users = traffic.workload, peaks_of(traffic).get("users")
    if users and not test.think_time:  # users who think hold no cache
        in_flight, tokens = int(users.amount) * (test.batch_size or 1), round(sum(traffic.means[:2]))
        warnings += filter(None, [compute.verdict.load_warning(in_flight, tokens, record.replicas)])
    if not (record.fit and source.model and compute.machine) or spec.inference.gpu_memory:
        return None
    if not (replica := replica_of(source.model, compute.machine, compute.verdict)):
        return None
    predicted = PredictedServer(
        Forecast(replica, traffic, spec.inference.routing), record.replicas, compute, spec.resource.is_auto
    )
    warnings += predicted.warnings()
    return predicted


@dataclass(frozen=True)
class PredictedServer:
    forecast: Forecast  # of one replica
    replicas: int
    compute: Compute
    is_auto: bool

    @property
    def _units(self) -> list[Unit]:
        """Those in which the test has a limit. Without a target it has none for users, who only wait."""
        used = sorted(peaks_of(self.forecast.traffic))
        return [unit for unit in used if self.forecast.targets or unit == "rate"] or ["rate"]

    def capacity(self, unit: Unit) -> Range:
        one = self.forecast.capacity(unit, self.replicas)
        return Range(*(self.replicas * each for each in (one.range[0], one.amount, one.range[1])))

    def record(self) -> Prediction:
        forecast, one = self.forecast, self.forecast.capacity(self._units[0], self.replicas)
        means, pause = forecast.traffic.means, forecast.traffic.workload.think_time or 0
        most = one.most_running + pause * one.requests_per_s
        users = {max(1, round(most ** (step / (CURVE_POINTS - 1)))) for step in range(CURVE_POINTS)}
        return Prediction(
            prompt_tokens=_rounded(means.prompt_tokens * forecast.batch),
            output_tokens=_rounded(means.output_tokens),
            users=Range(*map(_rounded, self.capacity("users"))),
            rate=Range(*map(_rounded, self.capacity("rate"))),
            limit=one.reason,
            doubts=list(one.uncertainties),
            curve=list(map(self._point, sorted(users))),
        )

    def _point(self, users: int) -> PredictedPoint:
        speed = self.forecast.speed(users, self.replicas)
        rates = speed.requests_per_s_range[0], speed.requests_per_s, speed.requests_per_s_range[1]
        return PredictedPoint(
            in_flight=_rounded(speed.in_flight * self.replicas),
            requests_per_s=Range(*(_rounded(rate * self.replicas) for rate in rates)),
            tpot_ms=Range(*map(_rounded, (speed.tpot_ms_range[0], speed.tpot_ms, speed.tpot_ms_range[1]))),
        )

    def lines(self) -> list[str]:
        forecast, one = self.forecast, self.forecast.capacity(self._units[0], self.replicas)
        prompt, output = forecast.traffic.means[:2]
        amounts = " or ".join(map(self._estimate, self._units))
        within = " within the targets" if forecast.targets else ""
        tokens = (
            f"{prompt:,.0f} prompt and {output:,.0f} output"
            if output
            else f"{forecast.batch:,} x {prompt:,.0f}"
        )
        return [
            f"Predicted capacity{within} (not measured): {amounts}, for requests of {tokens} tokens, "
            f"as {self._cause(one)}.",
            *one.uncertainties,
        ]

    def warnings(self) -> Iterator[Problem]:
        """Yields one where the top of the range falls short, or the middle if `auto` chose for this load."""
        targets = self.forecast.targets
        choose_with = "`servefit fit`" if self.is_auto else "`servefit fit` or `instanceType: auto`"
        for unit, peak in peaks_of(self.forecast.traffic).items():
            one, capacity = self.forecast.capacity(unit, self.replicas), self.capacity(unit)
            is_target = any(target.key == one.limit for target in targets)
            minds_waiting = any(target.metric not in ("tpot", "itl") for target in targets)
            if unit == "users" and not (is_target or minds_waiting):
                continue  # the other users wait, which misses no target
            if peak.amount <= (capacity.likely if self.is_auto else capacity.high):
                continue
            load = _amount(peak.amount, unit)
            if is_target and not one.amount:
                most = f"at most {_amount(capacity.high, unit)}" if capacity.high else "no load"
                yield Problem(
                    f"loadTest.slo.{one.limit}",
                    f"is predicted to be missed: {one.reason}. At the top of the predicted range, the server "
                    f"sustains {most} within the targets, and the test asks for {load}. Relax this, or choose a "
                    f"faster machine with {choose_with}.",
                    code="target-out-of-reach",
                )
            else:
                yield Problem(
                    peak.path,
                    f"{load} is more than the server is predicted to sustain, which is {self._estimate(unit)}, "
                    f"as {self._cause(one)}. {self._remedy(one, peak)}, lower the load, or choose a faster "
                    f"machine with {choose_with}.",
                    code="load-above-capacity",
                )

    def _cause(self, one: Capacity) -> str:
        return f"{one.reason} in each replica" if self.replicas > 1 and one.amount else one.reason

    def _remedy(self, one: Capacity, peak: Peak) -> str:
        """Returns what the load needs, ending in a clause that the caller continues with other remedies."""
        compute = self.compute
        if not (likely := fleet_needed(self.forecast, compute.smallest(), one.unit, peak.amount)):
            return "A single request is too much for a replica. Make it smaller"
        low, high = self.forecast.capacity(one.unit, likely.replicas).range
        fewest = compute.smallest(high).for_load(peak.amount)
        if likely.nodes <= compute.count:
            return (
                f"The load needs about {likely.replicas:,} replicas, which the nodes can hold. Run that many"
            )
        most = f"to {compute.smallest(low).for_load(peak.amount).nodes:,}" if low else "or more"
        return (
            f"The load needs about {likely.nodes:,} nodes of {compute.instance_type} ({fewest.nodes:,} {most}), "
            f"and the stack has {compute.count:,}. Raise `resource.count`"
        )

    def _estimate(self, unit: Unit) -> str:
        low, likely, high = (float(f"{each:.2g}") for each in self.capacity(unit))
        return f"about {_amount(likely, unit)} ({low:,.10g} to {high:,.10g})" if high else "none"


def _amount(amount: float, unit: Unit) -> str:
    plural = "" if amount == 1 else "s"
    if unit == "users":
        return f"{amount:,.0f} user{plural}"
    return f"{float(f'{amount:.3g}'):,.10g} request{plural}/s"


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")
