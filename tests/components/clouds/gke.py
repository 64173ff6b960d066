"""The GKE stack that the tests start from, and what the tests of both clouds take from each one's mocks."""

from servefit.testing import failing, gke
from servefit.testing.gke import ACCESS_TOKEN, DIGEST, KEPT_TOKEN, run
from tests.stacks import ON_A_CLUSTER, config_of

__all__ = ["DIGEST", "SECRETS", "failing", "run", "stack_with"]

SECRETS = (KEPT_TOKEN, ACCESS_TOKEN)
ON_GKE = ON_A_CLUSTER | {
    "cluster": {"provider": "gke", "location": "us-central1-a"},
    "loadTest": {"stages": [{"users": 2, "duration": "10s"}]},
}


def stack_with(**changes):
    return config_of(ON_GKE, **changes)


REGION = "/regions/[^/]+"


def error_text(config=None, **overrides):
    program = gke.run(config or stack_with(), **overrides)
    assert program.resources == []
    assert "changed nothing" in str(program.error)
    return str(program.error)


def warnings(config=None, **overrides):
    program = gke.run(config or stack_with(), **overrides)
    assert program.error is None
    return "\n".join(program.logs[1:-1])  # between the plan and the billing


def running(*machines, spot=False):
    model = {"provisioningModel": "SPOT" if spot else "STANDARD"}
    nodes = [{"machineType": f"zones/z/machineTypes/{name}", "scheduling": model} for name in machines]
    return {"items": {"zones/us-central1-a": {"instances": nodes}}}
