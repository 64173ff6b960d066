"""The prediction for a planned server."""

from servefit.plan.capacity.advice import capacity_warnings
from servefit.plan.capacity.demand import Demand
from servefit.plan.capacity.forecast import Forecast
from servefit.plan.context import Context
from servefit.plan.model.source import Source
from servefit.plan.server.server import Server
from servefit.plan.sizing.compute import Compute
from servefit.speed import replica_of


def predict_capacity(
    context: Context, demand: Demand | None, source: Source, compute: Compute | None, server: Server
) -> Forecast | None:
    """Warns of what the load test asks too much of. None where nothing can be predicted."""
    spec, record, warnings = context.spec, server.record, context.diagnostics.warnings
    if not (demand and record and compute and compute.verdict):
        return None
    users = max((peak.amount for peak in demand.peaks if peak.unit == "users"), default=0)
    in_flight = 0 if demand.think_s else int(users) * demand.batch  # users who think hold no cache
    queueing = compute.verdict.load_warning(in_flight, round(sum(demand.lengths)), record.replicas)
    if queueing:
        warnings.append(queueing)
    if not (record.fit and source.model and compute.machine) or spec.inference.gpu_memory:
        return None
    if not (replica := replica_of(source.model, compute.machine, compute.verdict)):
        return None
    forecast = Forecast(demand, replica, record.replicas)
    warnings += capacity_warnings(forecast, compute, spec.resource.instance_type.lower() == "auto")
    return forecast
