"""How fast one replica is predicted to be under a given traffic. Pure."""

from servefit.speed.capacity import Capacity, Unit, capacity_of
from servefit.speed.forecast import Forecast
from servefit.speed.prediction import Speed, predict
from servefit.speed.replica import Replica, replica_of

__all__ = ["Capacity", "Forecast", "Replica", "Speed", "Unit", "capacity_of", "predict", "replica_of"]
