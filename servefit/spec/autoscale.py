"""`inference.autoscale`, and the policy by which it scales."""

from typing import NamedTuple, Self

from pydantic import Field, model_validator

from servefit.load.config.section import Duration, Section


class ScalingPolicy(NamedTuple):
    """How the replicas follow the load. The deployed autoscaler and the prediction both read it.

    The wanted replicas are the requests running and waiting, divided by `requestsPerReplica` and rounded up.
    """

    period_s: int = 15  # between two readings; Kubernetes' default, which a stack cannot set
    tolerance: float = 0.1  # nothing changes while the load is this near its target; likewise
    up_window_s: int = 30  # it grows at once to the fewest replicas that were wanted in this time
    down_window_s: int = 600  # it shrinks to the most that were wanted in this time
    down_step: int = 1  # but by at most this many
    down_period_s: int = 60  # in this time


POLICY = ScalingPolicy()


class Autoscale(Section):
    """Scales the replicas by their requests, through KEDA."""

    min: int = Field(1, ge=1, le=1000)
    """The fewest replicas. To scale to zero, use KServe's `mode: Knative`."""
    max: int = Field(ge=1, le=1000)
    """The most replicas. The price limit and the quota count all of them, and without a `resource.count` the
    pool gets the nodes for them."""
    requests_per_replica: int = Field(ge=1, le=100_000)
    """The requests, running and waiting, that each replica should have."""
    scale_down_after: Duration = Field(float(POLICY.down_window_s), le=3600)
    """How long the load must have been lower before a replica is removed."""

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.min > self.max:
            raise ValueError(f"min is {self.min} and max is {self.max}; lower min or raise max")
        return self
