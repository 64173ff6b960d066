"""Sizing requests for tests."""

from servefit.fit import EngineArgs
from servefit.load.config.workload import Workload
from servefit.sizing import SizingRequest, machines_for
from tests.fit.helpers import CATALOG, model

MACHINES = machines_for(CATALOG)


def request(preset, machines=MACHINES, launch=None, load=None, **fixed):
    """`load` holds a unit with its amount, and any keys of a load test."""
    machines = [CATALOG.machine(each) if isinstance(each, str) else each for each in machines]
    asked = SizingRequest(model(preset), launch or EngineArgs(), machines, **fixed)
    if not load:
        return asked
    loads = {unit: load[unit] for unit in ("rate", "users") if unit in load}
    test = Workload.model_validate({key: value for key, value in load.items() if key not in loads})
    return asked.with_test(test, loads)
