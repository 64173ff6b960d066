"""How fast a fleet's replicas are predicted to be under a given traffic, by simulation. Pure."""

from servefit.speed.forecast import Capacity, Forecast, Speed, Unit
from servefit.speed.replica import Replica, replica_of

__all__ = ["Capacity", "Forecast", "Replica", "Speed", "Unit", "replica_of"]
